"""The first pass over a whole table: statistics of each series, and formats that the sample did not contain."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import batched
from typing import Any, NamedTuple

from streamdiv.core.errors import UserError
from streamdiv.core.text import format_truncated_list
from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.errors import translate_duckdb_errors
from streamdiv.inputs.files.formats.delimited import check_quotes
from streamdiv.inputs.files.formats.table import COLUMNS_PER_QUERY, Table
from streamdiv.inputs.files.schema.numbers import NumberParser
from streamdiv.inputs.files.schema.roles import assign_roles
from streamdiv.inputs.files.time_patterns import is_timestamp
from streamdiv.inputs.files.timestamps.parser import TimestampParser
from streamdiv.inputs.tabular.names import make_name_key
from streamdiv.inputs.tabular.sql import Database, quote_literal

# A table may lose this many rows (totals, means and other footers) or this percentage, whichever is more.
MAX_FOOTER_ROWS = 10
MAX_DROPPED_ROW_PERCENT = 1
MAX_COMPARED_COLUMNS = 100  # keeps the SQL for a very wide table short

# These bound the results that are fetched into Python.
_MAX_SERIES = 1_000_000
_MAX_UNTIMED_EXAMPLES = 1_000
_MAX_INVALID_EXAMPLES = 20_000

_DATE_ORDER_DESCRIPTIONS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


class ColumnStats(NamedTuple):
    """Statistics of one column within one series."""

    filled_count: int
    invalid_count: int
    minimum: float | None
    maximum: float | None

    @property
    def valid_count(self) -> int:
        return self.filled_count - self.invalid_count


@dataclass(frozen=True)
class Series:
    """The rows that have a timestamp and equal values in every key column."""

    keys: dict[str, str | None]
    row_count: int
    local_time_count: int
    """The number of rows whose timestamp has no time zone."""
    span: tuple[int, int]
    stats: dict[int, ColumnStats]


class TableProfile:
    def __init__(self, database: Database, table: Table, settings: FileSettings, timezone: str | None) -> None:
        # Text that is configured as missing is not evidence of a column's role.
        markers = {marker.strip().lower() for marker in settings.missing if not re.search(r"\d", marker)}
        sample = [["" if cell.lower() in markers else cell for cell in cells] for cells in table.sample]
        self.table = table = replace(table, sample=sample)
        self.roles = assign_roles(table, settings.columns)
        with translate_duckdb_errors(table.label):
            self.timestamps = TimestampParser(database, table, self.roles.time, timezone)
        self._numeric_columns = [*self.roles.values, *self.roles.position.values()]
        self.numbers = NumberParser(table, self._numeric_columns, settings)
        self.series: list[Series] = []
        self.untimed_row_count = 0
        """The number of rows that have values but no parsable timestamp."""
        self.untimed_example = ""
        self.invalid_examples: dict[int, str] = {}
        self.inferred_markers: dict[int, str] = {}
        """For each column that has mostly one word and otherwise numbers, that word. It is a missing value."""
        self._database, self._timezone = database, timezone

    @property
    def span(self) -> tuple[int, int]:
        return min(series.span[0] for series in self.series), max(series.span[1] for series in self.series)

    @property
    def row_count(self) -> int:
        """The number of rows that have a timestamp."""
        return sum(series.row_count for series in self.series)

    def get_column_stats(self, column: int) -> list[ColumnStats]:
        """Return the statistics of `column` in each series in which it has a number."""
        return [stats for series in self.series if (stats := series.stats[column]).valid_count]

    def is_text_column(self, column: int) -> bool:
        """Return whether a value column has cells but no number, or is mostly invalid and not known to be a feature."""
        if not (all_stats := self.get_column_stats(column)):
            return any(series.stats[column].filled_count for series in self.series)
        is_feature = column in self.roles.kept or vocabulary.split_quantity(self.table.names[column])
        return not is_feature and sum(stats.invalid_count - stats.valid_count for stats in all_stats) > 0

    def build_rows_sql(self, columns: Sequence[int], text_columns: Iterable[int] = ()) -> str:
        """Return SQL for `time`, `is_local`, the keys, `text_columns`, and the cell cN and value vN of `columns`."""
        numbers = self.numbers
        rows_sql = self.timestamps.build_rows_sql([*self.roles.keys.values(), *columns, *text_columns])
        parsed = "".join(f", {numbers.build_parse_sql(column)} AS n{column}" for column in columns)
        filtered = "".join(f", {numbers.build_missing_filter_sql(f'n{column}')} AS v{column}" for column in columns)
        return f"(SELECT *{filtered} FROM (SELECT *{parsed} FROM {rows_sql}))"

    def run_pass(self) -> bool:
        """Compute `series`. Return whether the pass found new formats, in which case it must be repeated."""
        with translate_duckdb_errors(self.table.label):
            unparsed_row_count = self._aggregate_series()
            has_new_timestamp_formats = unparsed_row_count > 0 and self._learn_timestamp_formats()
            has_new_number_formats = self._learn_number_formats()
        return has_new_timestamp_formats or has_new_number_formats

    def check_formats(self) -> None:
        """Raise `UserError` if the decimal separator is ambiguous, or too many timestamps cannot be parsed."""
        if self.numbers.ambiguity_message:
            raise UserError(self.numbers.ambiguity_message)
        # A cell with the syntax of a timestamp is not a footer; the date order is probably wrong.
        footer_rows = 1 if is_timestamp(self.untimed_example) else MAX_FOOTER_ROWS
        row_count = self.row_count
        if self.untimed_row_count > min(row_count, max(footer_rows, row_count * MAX_DROPPED_ROW_PERCENT / 100)):
            order = f" with date order {self.timestamps.date_order}" if self.timestamps.date_order else ""
            cause = f"cannot be parsed{order}, such as {self.untimed_example!r}" if self.untimed_example else "is empty"
            raise UserError(
                f"{self.table.label}: in {self.untimed_row_count:,} rows the timestamp ({self.timestamps.name}) {cause}"
            )

    def describe_timestamps(self) -> str:
        """Return the report's text on the unit, date order and time zone of the timestamps."""
        timestamps = self.timestamps
        local_time_count = sum(series.local_time_count for series in self.series)
        if not local_time_count:
            zone = "" if timestamps.numeric_description else "with an explicit zone"
        elif timestamps.declared_zone:
            zone = f"in {timestamps.declared_zone}, from the header"
        else:
            zone = f"with no zone, assumed {self._timezone or 'UTC (override with --timezone)'}"
        if 0 < local_time_count < self.row_count:
            zone = f"some with an explicit zone, some {zone}"
        date_order = _DATE_ORDER_DESCRIPTIONS.get(timestamps.date_order or "")
        return ", ".join(filter(None, [timestamps.numeric_description, date_order, zone]))

    def _aggregate_series(self) -> int:
        """Set `series`, and return the number of rows without a parsable timestamp."""
        series_by_keys: dict[tuple[str | None, ...], Series] = {}
        key_count = len(self.roles.keys)
        for columns in list(batched(self._numeric_columns, COLUMNS_PER_QUERY, strict=False)) or [()]:
            groups = self._query_groups(columns)
            for row_count, local_time_count, first_time, last_time, *cells in groups:
                if first_time is not None:
                    keys = dict(zip(self.roles.keys, cells, strict=False))
                    series = Series(keys, row_count, local_time_count, (first_time, last_time), {})
                    aggregates = map(
                        ColumnStats._make, batched(cells[key_count:], len(ColumnStats._fields), strict=True)
                    )
                    series = series_by_keys.setdefault(tuple(keys.values()), series)
                    series.stats.update(zip(columns, aggregates, strict=True))
        total_row_count = sum(row_count for row_count, *_ in groups)
        check_quotes(self.table, total_row_count)
        self.series, self.untimed_row_count = list(series_by_keys.values()), 0
        return total_row_count - self.row_count

    def _query_groups(self, columns: Sequence[int]) -> list[tuple[Any, ...]]:
        key_columns = self.roles.keys.values()
        expressions = [
            "count(*), count_if(is_local), min(time), max(time)",
            *map(self.table.build_text_sql, key_columns),
            *(
                f"count(v{column}), coalesce(count_if(isinf(v{column})), 0), min(v{column}), max(v{column})"
                for column in columns
            ),
        ]
        # Grouping by the raw cells lets DuckDB use a Parquet file's dictionaries.
        groups = self._database.execute(f"""
            SELECT {", ".join(expressions)} FROM {self.build_rows_sql(columns)}
            GROUP BY time IS NULL{"".join(f", c{column}" for column in key_columns)} LIMIT {_MAX_SERIES + 1}
        """).fetchall()
        if len(groups) > _MAX_SERIES:
            raise UserError(
                f"{self.table.label} has more than {_MAX_SERIES:,} sensors; "
                "if the wrong column was selected, pass --column sensor=NAME"
            )
        return groups

    def _learn_timestamp_formats(self) -> bool:
        table, time_column = self.table, self.roles.time[0]
        columns = self.roles.values[:MAX_COMPARED_COLUMNS]
        has_value = " OR ".join(f"isfinite(v{column})" for column in columns) or "false"
        heading = quote_literal(table.names[time_column].lower())
        is_not_header = f"lower(trim({table.build_text_sql(time_column)})) IS DISTINCT FROM {heading}"
        text_columns = range(len(table.names))[:MAX_COMPARED_COLUMNS]
        cells = ", ".join(map(table.build_text_sql, text_columns))
        self._database.execute(f"""
            CREATE OR REPLACE TABLE untimed AS
            SELECT {self.timestamps.text_sql} AS text, [{cells}] AS cells,
                   ({has_value}) AND {is_not_header} AS has_value
            FROM {self.build_rows_sql(columns, text_columns)} WHERE time IS NULL
        """)
        ((self.untimed_row_count, self.untimed_example),) = self._database.execute(
            "SELECT count(*), coalesce(arg_min(text, rowid), '') FROM untimed WHERE has_value"
        ).fetchall()
        self._reject_second_table()
        examples = self._database.execute(rf"""
            SELECT min(text) FROM untimed GROUP BY regexp_replace(text, '\d', '0', 'g'), contains(text, '24:00')
            ORDER BY count(*) DESC, 1 LIMIT {_MAX_UNTIMED_EXAMPLES}
        """).fetchall()
        return self.timestamps.learn_formats(text.strip() for (text,) in examples if text)

    def _reject_second_table(self) -> None:
        """Reject a later header with different columns. A repetition of the same header is harmless."""
        header_keys = [make_name_key(name) for name in self.table.names]
        time_key = header_keys[self.roles.time[0]]
        query = f"SELECT DISTINCT cells FROM untimed WHERE has_value IS NOT TRUE LIMIT {_MAX_UNTIMED_EXAMPLES}"
        for (row,) in self._database.execute(query).fetchall():
            keys = [make_name_key(cell or "") for cell in row]
            if keys != header_keys[: len(keys)] and time_key in filter(None, keys) and sum(map(bool, keys)) > 1:
                raise UserError(
                    f"{self.table.label} has a second table with different columns "
                    f"({format_truncated_list(filter(None, row))}); save each table as a separate file"
                )

    def _learn_number_formats(self) -> bool:
        columns = [
            column
            for column in self.numbers.formats
            if any(series.stats[column].invalid_count for series in self.series)
        ]
        examples_by_column: dict[int, list[str]] = {column: [] for column in columns}
        for batch in batched(columns, COLUMNS_PER_QUERY, strict=False):
            cells = ", ".join(f"CASE WHEN isinf(v{column}) THEN ({column}, c{column}) END" for column in batch)
            # Fetch two examples of each pattern of invalid cell. Masking digits and long words limits the patterns.
            groups = self._database.execute(rf"""
                SELECT cell[1], min(cell[2]), max(cell[2])
                FROM (SELECT unnest([{cells}]) AS cell FROM {self.build_rows_sql(batch)} WHERE time IS NOT NULL)
                WHERE cell IS NOT NULL
                GROUP BY 1, regexp_replace(regexp_replace(left(cell[2], 30), '[1-9]', '1', 'g'), '\pL{{6,}}', 'a', 'g')
                ORDER BY count(*) DESC, 2 LIMIT {_MAX_INVALID_EXAMPLES}
            """).fetchall()
            for column, *examples in groups:
                examples_by_column[column] += examples
        self.invalid_examples = {column: examples[0] for column, examples in examples_by_column.items() if examples}
        return bool(columns) and (
            self.numbers.learn_formats(examples_by_column) or self._learn_markers(examples_by_column)
        )

    def _learn_markers(self, examples_by_column: dict[int, list[str]]) -> bool:
        """Infer a missing-value marker from each column that has varying numbers, and is text because of one word."""
        markers = {
            column: examples[0].strip()
            for column, examples in examples_by_column.items()
            if len(set(examples)) == 1
            and self.is_text_column(column)
            and not self.numbers.formats[column].has_booleans
            and any(stats.minimum != stats.maximum for stats in self.get_column_stats(column))
        }
        self.inferred_markers |= markers
        self.numbers.text_markers.update(map(str.lower, markers.values()))
        return bool(markers)
