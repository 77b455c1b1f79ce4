"""Selection of the columns that hold the timestamp."""

import re
from collections.abc import Iterable
from string import digits

from streamdiv.core.errors import UserError
from streamdiv.core.text import format_truncated_list
from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.errors import NoReadingsError
from streamdiv.inputs.files.schema.columns import ColumnPool
from streamdiv.inputs.files.time_patterns import TIME_SUFFIX, UNSIGNED_NUMBER, has_time_of_day, is_timestamp

_EPOCH_TIMESTAMP = re.compile(r"\d{9,}([.,]\d+)?")
_NUMERIC_DATE = re.compile(r"(19|20)\d{6}|[3-6]\d{4}")  # YYYYMMDD, or a spreadsheet serial date
_UTC_NAME = re.compile(r"utc|gmt(?! ?[+-])", re.IGNORECASE)
_BARE_TIME_OF_DAY = re.compile(r"(^|[ T])\d\d?(:\d\d){1,2}$")
_MIN_UNNAMED_TIME_ROWS = 10  # a shorter table with dates is more likely a cover sheet


def take_time_columns(pool: ColumnPool) -> list[int]:
    """Remove the time columns from `pool` and return them, the date first."""
    table = pool.table
    if not (columns := _find_time_columns(pool)):
        if (named_column := next(filter(pool.has_time_name, pool.unassigned), None)) is not None:
            example = next((cell for cell in pool.get_filled_cells(named_column) if not is_timestamp(cell)), "")
            # Without digits, the column is prose or a list of column names, and the file has no readings to lose.
            has_digits = pool.matches_majority(named_column, re.compile(r"\d\D{0,12}\d").search)
            raise (UserError if has_digits and not all(map(pool.has_text, pool.unassigned)) else NoReadingsError)(
                f"{table.label}: {example!r} in column {table.names[named_column]} is not a timestamp; "
                "expected a format such as 2026-03-01 10:00:00"
            )
        raise NoReadingsError(
            f"{table.label} has no time column among {format_truncated_list(table.names)}; pass --column time=NAME"
        )
    is_unnamed = len(columns) == 1 and not pool.has_time_name(columns[0])
    if table.file.is_optional and is_unnamed and len(table.sample[0]) < _MIN_UNNAMED_TIME_ROWS:
        raise NoReadingsError(f"{table.label} has only a few dates, and no column with a name such as `time`")
    columns += _find_suffix_column(pool, columns[-1])
    pool.remove_columns(columns)
    _reject_side_by_side_tables(pool, columns[0])
    return columns


def _find_suffix_column(pool: ColumnPool, time_column: int) -> list[int]:
    """Return the next column if it has the AM, PM or time zone that `time_column` lacks."""
    column = time_column + 1
    is_incomplete = not _UTC_NAME.search(pool.keys[time_column]) and pool.matches_majority(
        time_column, _BARE_TIME_OF_DAY.search
    )
    has_suffixes = column in pool.unassigned and all(map(TIME_SUFFIX.fullmatch, pool.get_filled_cells(column) or [""]))
    return [column] if is_incomplete and has_suffixes and pool.keys[column] not in vocabulary.IDENTIFIER else []


def _reject_side_by_side_tables(pool: ColumnPool, time_column: int) -> None:
    """Reject a header such as `Time,A,Time,B`, in which B does not belong to the first column's timestamps."""
    table = pool.table
    for column in pool.unassigned:
        has_same_name = pool.keys[column].rstrip(digits) == pool.keys[time_column].rstrip(digits) != ""
        if (
            has_same_name
            and column > time_column + 1
            and pool.get_filled_cells(column)
            and table.sample[column] != table.sample[time_column]
        ):
            raise UserError(
                f"{table.label} has several tables side by side, each with its own time column; "
                "save each as a separate file"
            )


def _find_time_columns(pool: ColumnPool) -> list[int]:
    """Return one column with the whole timestamp, or the date columns followed by the time-of-day columns."""
    ranked = _sort_by_priority(pool, pool.unassigned)
    time_of_day_columns = [column for column in ranked if pool.has_times_of_day(column)]
    dated_columns = [
        column for column in ranked if column not in time_of_day_columns and pool.matches_majority(column, is_timestamp)
    ]
    datetime_columns = [column for column in dated_columns if any(map(has_time_of_day, pool.get_filled_cells(column)))]
    named_datetime_columns = list(filter(pool.has_time_name, datetime_columns))
    if single_column := named_datetime_columns[:1] or _find_numeric_time_column(pool, _EPOCH_TIMESTAMP):
        return single_column
    date_only_columns = [
        column
        for column in dated_columns
        if column not in datetime_columns and (pool.has_time_name(column) or not datetime_columns)
    ]
    split_dates = (
        columns
        for fields in vocabulary.DATE_FIELDS
        if len(columns := _find_field_columns(pool, fields, [])) == len(fields)
    )
    date_columns = date_only_columns[:1] or _find_numeric_time_column(pool, _NUMERIC_DATE) or next(split_dates, [])
    if not date_columns:
        return datetime_columns[:1] or _find_numeric_time_column(pool, UNSIGNED_NUMBER)
    # Any other column that is named as a time is the time of day. Omitting it would put every reading at midnight.
    named_columns = [
        column
        for column in ranked
        if pool.has_time_name(column) and pool.get_filled_cells(column) and column not in dated_columns + date_columns
    ]
    return date_columns + (
        [column for column in time_of_day_columns if column in named_columns][:1]
        or _find_field_columns(pool, vocabulary.TIME_PARTS[3:], date_columns)
        or time_of_day_columns[:1]
        or named_columns[:1]
    )


def _sort_by_priority(pool: ColumnPool, columns: list[int]) -> list[int]:
    """Sort known time names first, interval bounds last among them, then UTC first, then as in `vocabulary.TIME`."""

    def compute_rank(column: int) -> tuple[bool, bool, bool, int]:
        name = pool.table.names[column]
        key = vocabulary.make_time_key(name)
        is_known = key in vocabulary.TIME
        is_bound = name.casefold().endswith(("_start", "_end"))
        return not is_known, is_bound, not _UTC_NAME.search(name), vocabulary.TIME.index(key) if is_known else 0

    return sorted(columns, key=compute_rank)


def _find_field_columns(pool: ColumnPool, fields: Iterable[tuple[str, ...]], excluded: list[int]) -> list[int]:
    """Return a column for each of `fields`, such as the year and the month, up to the first that is absent."""
    columns: list[int] = []
    for keys in fields:
        matches = [
            column for column in pool.unassigned if pool.keys[column] in keys and column not in excluded + columns
        ]
        if not matches:
            break
        columns.append(matches[0])
    return columns


def _find_numeric_time_column(pool: ColumnPool, pattern: re.Pattern[str]) -> list[int]:
    """Return at most one column that is named as a time, and either matches `pattern` or has no rows."""
    matches = [
        column
        for column in filter(pool.has_time_name, pool.unassigned)
        if pool.matches_majority(column, pattern.fullmatch) or not pool.table.sample[column]
    ]
    return _sort_by_priority(pool, matches)[:1]
