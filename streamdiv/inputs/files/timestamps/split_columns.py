"""Concatenation of a timestamp that is split across several columns."""

import re
from typing import NamedTuple

from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.formats.table import Table
from streamdiv.inputs.files.time_patterns import TIME_SUFFIX, is_timestamp
from streamdiv.inputs.tabular.names import make_name_key
from streamdiv.inputs.tabular.sql import Database

_YEAR = re.compile(r"((19|20)?\d\d|\d)([.,]0)?")
_NUMERIC_DATE = re.compile(r"\d{5}|\d{8}")  # a spreadsheet serial date, or YYYYMMDD


class _Component(NamedTuple):
    """One column of a split timestamp."""

    text_sql: str
    sample: list[str]

    @property
    def double_sql(self) -> str:
        return f"try_cast(replace({self.text_sql}, ',', '.') AS DOUBLE)"

    @property
    def integer_sql(self) -> str:
        return f"try_cast({self.double_sql} AS INTEGER)"

    def matches_pattern(self, pattern: str) -> bool:
        return all(re.fullmatch(pattern, cell) for cell in self.sample)


def join_time_columns(database: Database, table: Table, columns: list[int]) -> tuple[str, list[str]]:
    """Return SQL for the timestamp as text, and its values in the sample. `columns` starts with those of the date."""
    first_cells = table.sample[columns[0]]
    if len(columns) == 1:
        return table.build_text_sql(columns[0]), first_cells
    # Infer the format only from rows that have a date, which excludes a row of totals.
    year_rows = [row for row, cell in enumerate(first_cells) if _YEAR.fullmatch(cell)]
    date_rows = [row for row, cell in enumerate(first_cells) if is_timestamp(cell) or _NUMERIC_DATE.fullmatch(cell)]
    if make_name_key(table.names[columns[1]]) in vocabulary.DAY_OF_YEAR:
        date_column_count, rows = 2, year_rows
    else:
        is_date_split = len(columns) >= 3 and len(year_rows) >= len(date_rows)
        date_column_count, rows = (3, year_rows) if is_date_split else (1, date_rows)
    components = [
        _Component(
            f"trim({table.build_text_sql(column)})", [cell for row in rows if (cell := table.sample[column][row])]
        )
        for column in columns
    ]
    has_suffix = any(map(TIME_SUFFIX.fullmatch, components[-1].sample))
    suffixes = [components.pop().text_sql] if has_suffix else []
    dates, times = components[:date_column_count], components[date_column_count:]
    date_sql = dates[0].text_sql if len(components) == 1 else _build_date_sql(dates)
    parts = [date_sql, *([_build_time_of_day_sql(times)] if times else []), *suffixes]
    text_sql = "(" + " || ' ' || ".join(parts) + ")"
    query = f"SELECT coalesce({text_sql}, '') FROM {table.build_rows_sql(columns)} LIMIT {len(first_cells)}"
    examples = database.execute(query).fetchall()
    return text_sql, [example for (example,) in examples]


def _build_date_sql(components: list[_Component]) -> str:
    first = components[0]
    if len(components) == 2:
        return f"try(make_date({first.integer_sql}, 1, 1) + {components[1].integer_sql} - 1)::VARCHAR"
    if len(components) == 3:
        century = 2000 if first.matches_pattern(r"\d\d?") else 0
        return f"printf('%d-%02d-%02d', {century} + {', '.join(component.integer_sql for component in components)})"
    if first.matches_pattern(r"\d{5}"):
        return f"try(DATE '1899-12-30' + {first.integer_sql})::VARCHAR"
    # A workbook appends midnight to each date.
    return f"regexp_replace({first.text_sql}, '[ T]00:00(:00)?$', '')"


def _build_time_of_day_sql(components: list[_Component]) -> str:
    first = components[0]
    if len(components) > 1 or first.matches_pattern(r"([01]?\d|2[0-4])([.,]0)?"):
        fields = [*(component.integer_sql for component in components), "0", "0"]
        return f"printf('%d:%02d:%02d', {', '.join(fields[:3])})"
    is_short = first.matches_pattern(".{1,4}")
    if first.matches_pattern(r"\d{1,6}"):  # 930 or 93000 for 09:30
        return f"printf('%0{4 if is_short else 6}d', {first.integer_sql})"
    if first.matches_pattern(r"0([.,]\d+)?") and not is_short:  # a fraction of the day
        return f"try(TIME '00:00' + to_seconds(round({first.double_sql} * 86400)))::VARCHAR"
    # A workbook prepends a date in 1899 or 1900 to each time of day.
    return rf"regexp_replace({first.text_sql}, '^(1899|1900)-\d\d-\d\d.', '')"
