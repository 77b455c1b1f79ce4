"""Division of a table's first rows into titles, column names, units and data."""

import csv
import re
from collections.abc import Iterable
from dataclasses import dataclass, field

from streamdiv.core.units import is_unit
from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.time_patterns import is_timestamp
from streamdiv.inputs.tabular.names import make_name_key, normalize_name

type Row = list[str]

# These bound the search in a file that has no header, or thousands of columns.
_MAX_TITLE_ROWS = 400
_MAX_ROWS_ABOVE, _MAX_ROWS_BELOW = 3, 5  # further header rows around the row of names
_MAX_TIMESTAMP_ROWS = 20  # titles may contain dates, but more rows than this are data
_MAX_TIMESTAMP_COLUMN = 50
_NUMBER = re.compile(r"[-+]?\d[\d.,]*([eE][-+]?\d+)?")
_TOA5_UNIT_PREFIX = ["TS", "RN"]  # Campbell's units for the timestamp and the record number


@dataclass(frozen=True)
class Header:
    names: Row
    units: Row = field(default_factory=list)
    other_rows: list[Row] = field(default_factory=list)
    """The rows next to `names` that may distinguish columns of equal name, the most probable first."""
    title_rows: list[Row] = field(default_factory=list)
    delimiter: str = ""
    line_index: int | None = None
    """The line that has the names; None if they are not from a line of the file."""
    skip_line_count: int = 0
    """The number of lines before the first data row."""
    sample_rows: list[Row] = field(default_factory=list)

    @property
    def fits_data(self) -> bool:
        """Whether most of the rows below are data rows that have no cells beyond the last name."""
        width = len(self.names)
        fitting_count = sum(len(row) > 1 and not any(row[width:]) and _has_data(row) for row in self.sample_rows)
        return 2 * fitting_count > len(self.sample_rows)


def parse_header(lines: list[str], delimiter: str, settings: FileSettings) -> Header | None:
    """Return the header in `lines`. `settings.header` applies unless a row names a time column."""
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        numbered_rows = [(reader.line_num, [cell.strip() for cell in row]) for row in reader]
    except csv.Error:
        return None
    line_numbers = [line_number for line_number, row in numbered_rows if any(row)]
    rows = [row for _, row in numbered_rows if any(row)]
    index = _find_names_index(rows, settings)
    if settings.header and (index is None or not has_time_name(rows[index], settings)):
        first_index = next((index for index, row in enumerate(rows) if _fills_columns(row, settings.header)), None)
        if first_index is None:
            return None
        skip_line_count = line_numbers[first_index] - 1
        return Header(
            settings.header, delimiter=delimiter, skip_line_count=skip_line_count, sample_rows=rows[first_index:]
        )
    if index is None:
        return None
    data_index, width = _find_data_index(rows, index), len(rows[index])
    names, *rows_below = (_normalize_row(row, width) for row in rows[index:data_index])
    rows_above = [_normalize_row(row, width) for row in reversed(rows[:index][-_MAX_ROWS_ABOVE:])]
    units = next(filter(_is_unit_row, rows_below), [""] * width)
    if rows_above and _has_names_above(names, rows_above[0]):
        pairs = zip(rows_above.pop(0), units := names, strict=True)
        names = [lower if not upper or has_time_name([lower], settings) else upper for upper, lower in pairs]
    return Header(
        names=names,
        units=[unit.strip("()[]") for unit in units],
        other_rows=[row for row in rows_below + rows_above if row is not units],
        title_rows=rows[:index],
        delimiter=delimiter,
        line_index=line_numbers[index] - 1,
        skip_line_count=line_numbers[data_index - 1],
        sample_rows=rows[data_index:],
    )


def has_time_name(row: Iterable[str], settings: FileSettings) -> bool:
    """Return whether `row` names a known or configured time column, or the columns of a split date."""
    keys = set(map(vocabulary.make_time_key, row))
    configured_keys = (vocabulary.make_time_key(name) for name, role in settings.columns.items() if role == "time")
    return not keys.isdisjoint([*vocabulary.TIME, *filter(None, configured_keys)]) or any(
        all(map(keys.intersection, fields)) for fields in vocabulary.DATE_FIELDS
    )


def _find_names_index(rows: list[Row], settings: FileSettings) -> int | None:
    """Return the index of the row that most probably has the column names; the first wins a tie."""
    scores = {}
    timestamp_row_count = 0
    all_data_rows = list(filter(_has_data, rows)) or [[]]
    typical_row = all_data_rows[len(all_data_rows) * 3 // 4]  # after the titles, and before any totals
    data_width = max((index for index, cell in enumerate(typical_row, 1) if cell), default=0)
    for index, row in enumerate(rows[:_MAX_TITLE_ROWS]):
        if _has_timestamp(row):
            timestamp_row_count += 1
            if timestamp_row_count > _MAX_TIMESTAMP_ROWS:
                break
        elif (filled_count := sum(map(bool, row))) > 1 or (len(row) > 1 and not row[0]):
            names_time = has_time_name(row[:_MAX_TIMESTAMP_COLUMN] + row[-_MAX_TIMESTAMP_COLUMN:], settings)
            data_rows = list(filter(_has_data, rows[index + 1 : index + 2 + _MAX_ROWS_BELOW]))
            if names_time or (any(map(_has_timestamp, data_rows)) and not _NUMBER.fullmatch(row[0])):
                time_names = (name for name, cell in zip(row, typical_row, strict=False) if is_timestamp(cell))
                fits_data = names_time and len(row) >= data_width
                scores[index] = (
                    bool(data_rows),
                    fits_data,
                    fits_data and has_time_name(time_names, settings),
                    names_time or not _is_unit_row(row),
                    not row[0].startswith("# "),
                    filled_count,
                )
    return max(scores, key=scores.__getitem__, default=None)


def _find_data_index(rows: list[Row], names_index: int) -> int:
    """Return the index of the first data row. Numeric sensor ids below repeated names are not data."""
    names, indices = rows[names_index], range(names_index + 1, min(len(rows), names_index + 1 + _MAX_ROWS_BELOW))
    for index in indices:
        first_cell, *cells = row = rows[index]
        is_id_row = len(set(names)) < len(names) and not first_cell[:1].isdigit() and all(map(str.isdecimal, cells))
        if _has_timestamp(row) or (_has_data(row) and not is_id_row):
            return index
    return indices.stop


def _fills_columns(row: Row, names: Row) -> bool:
    """Return whether `row` is mostly data, and has a cell for each of `names` and no others."""
    data_count = sum(_has_data([cell]) for cell in row)
    return len(row) >= len(names) and not any(row[len(names) :]) and data_count > 1


def _has_names_above(row: Row, upper_row: Row) -> bool:
    """Return whether `row` is such as `Time,°C,%`, and `upper_row` has a distinct name above each unit."""
    names = [upper for upper, cell in zip(upper_row, row, strict=True) if _is_unit(cell)]
    return (
        2 * len(names) >= sum(map(bool, row))
        and all(map(make_name_key, names))
        and (len(names) > 1 or not upper_row[0])
    )


def _is_unit_row(row: Row) -> bool:
    """Return whether at least a third of the filled cells are units."""
    return row[:2] == _TOA5_UNIT_PREFIX or 3 * sum(map(_is_unit, row)) >= sum(map(bool, row)) > 0


def _is_unit(cell: str) -> bool:
    """Accept any text in square brackets. A single letter is too ambiguous."""
    is_known = is_unit(cell.strip("()")) and not (len(cell) == 1 and cell.isalpha())
    return is_known or (cell.startswith("[") and cell.endswith("]"))


def _has_data(row: Row) -> bool:
    return any(map(_NUMBER.fullmatch, row)) or _has_timestamp(row)


def _has_timestamp(row: Row) -> bool:
    return any(map(is_timestamp, row[:_MAX_TIMESTAMP_COLUMN]))


def _normalize_row(row: Row, width: int) -> Row:
    return [normalize_name(cell).replace("（", "(").replace("）", ")") for cell in (row + [""] * width)[:width]]
