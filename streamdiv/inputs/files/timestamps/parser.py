"""Generation of the SQL that parses a table's timestamps."""

import re
from collections import Counter
from collections.abc import Iterable
from statistics import median
from typing import NamedTuple

from streamdiv.core.errors import UserError
from streamdiv.core.times import DAY, EPOCH_UNITS, SECOND, infer_epoch_unit, to_micros
from streamdiv.inputs.file_settings import DateOrder
from streamdiv.inputs.files.formats.table import Table
from streamdiv.inputs.files.time_patterns import COMPACT_TIMESTAMP, UNSIGNED_NUMBER
from streamdiv.inputs.files.timestamps.declarations import (
    parse_declared_date_order,
    parse_declared_zone,
    resolve_zone_abbreviation,
)
from streamdiv.inputs.files.timestamps.formats import TimestampFormat, infer_timestamp_format
from streamdiv.inputs.files.timestamps.split_columns import join_time_columns
from streamdiv.inputs.tabular.sql import Database, quote_literal

_NULL_SQL = "NULL::BIGINT"
_SERIAL_DATE_1970, _SERIAL_DATE_2100 = 25_569, 73_051  # spreadsheets count days from 30 December 1899
_MAX_COARSE_SERIAL_DECIMALS = 8  # 1e-8 days is 0.9 ms, so such a serial date is rounded to whole seconds
_MIN_TIME, _MAX_TIME = -25_567 * DAY, 84_000 * DAY  # 1900 and 2199
_MAX_FORMATS = 24  # each format is tried on every row that the earlier ones reject
_MASK_DIGITS = str.maketrans("123456789", "000000000")
_HOUR_24 = "([ T])24:00"
# Patterns that `strptime` cannot parse, and their replacements. Each is applied only if an example contains it.
_REWRITES = {
    r"([.,]\d{6})\d+": r"\1",
    _HOUR_24: r"\100:00",
    "(?i)(\\d[ \u00a0\u202f]?[ap])(\\.[ \u00a0\u202f]?m\\.?)?( |$)": r"\1m\3",
}


class _TimeExpressions(NamedTuple):
    """SQL expressions for microseconds since the epoch. Each is null for a row that it cannot parse."""

    utc: str = _NULL_SQL
    local: str = _NULL_SQL


class TimestampParser:
    """`columns` is a single column, a date and a time of day, or separate fields from the year downward."""

    def __init__(self, database: Database, table: Table, columns: list[int], default_zone: str | None) -> None:
        self.table = table
        self.name = " + ".join(table.names[column] or f"column {column + 1}" for column in columns)
        self.date_order: DateOrder | None = None
        self.formats: dict[TimestampFormat, str] = {}
        """An example of each text format, the most frequent first."""
        self.numeric_description = ""
        """Such as "seconds since 1970"; empty if the timestamps are not numeric."""
        self.text_sql, examples = join_time_columns(database, table, columns)
        headings = [f"{self.name} {unit}" for unit in table.header.units] or [self.name] * len(table.names)
        self.declared_zone = parse_declared_zone(headings[columns[-1]], default_zone)
        self.declared_order = parse_declared_date_order(headings[columns[0]])
        self._columns, self._default_zone = columns, default_zone
        self._rewrites: set[str] = set()
        self._non_text_expressions = (
            self._build_non_text_expressions(columns[0], examples) if len(columns) == 1 else None
        )
        self.learn_formats(examples)

    @property
    def candidate_orders(self) -> list[DateOrder]:
        """The date orders that the ambiguous formats permit."""
        return sorted({order for timestamp_format in self.formats for order in timestamp_format.candidate_orders})

    def learn_formats(self, examples: Iterable[str]) -> bool:
        """Add the formats of `examples`, and return whether the generated SQL changed."""
        if self._non_text_expressions:
            return False
        previous_state = len(self.formats), len(self._rewrites)
        text = "\n".join(examples)
        masks = text.translate(_MASK_DIGITS).split("\n")
        examples_by_mask = dict(zip(masks, text.split("\n"), strict=True))
        for mask, _ in Counter(masks).most_common():
            example = examples_by_mask[mask]
            if (timestamp_format := infer_timestamp_format(example)) and len(self.formats) < _MAX_FORMATS:
                self.formats.setdefault(timestamp_format, example)
        self._rewrites.update(pattern for pattern in _REWRITES if re.search(pattern, text, re.MULTILINE))
        return previous_state != (len(self.formats), len(self._rewrites))

    def build_rows_sql(self, columns: Iterable[int] = (), date_order: DateOrder | None = None) -> str:
        """Return SQL for the table's `columns` plus `time`, which is null if it cannot be parsed, and `is_local`."""
        utc, local = self._non_text_expressions or self._build_text_expressions(date_order or self.date_order)
        # The fallback is evaluated only for the rows that the primary expression cannot parse.
        most_frequent = next(iter(self.formats), None)
        is_primary_local = utc == _NULL_SQL or (most_frequent is not None and not most_frequent.zone)
        primary, fallback = (local, utc) if is_primary_local else (utc, local)
        return f"""(
            SELECT *, CASE WHEN parsed_time BETWEEN {_MIN_TIME} AND {_MAX_TIME} THEN parsed_time END AS time FROM (
                SELECT *, coalesce(primary_time, {fallback}) AS parsed_time,
                       (primary_time IS NULL) != {is_primary_local} AS is_local
                FROM (SELECT *, {primary} AS primary_time FROM {self.table.build_rows_sql([*self._columns, *columns])})
            )
        )"""

    def _build_non_text_expressions(self, column: int, examples: list[str]) -> _TimeExpressions | None:
        """Return the expressions for a native timestamp column or a mostly numeric one; otherwise None."""
        cell_type, cell = self.table.types[column], f"c{column}"
        if cell_type == "instant":
            return _TimeExpressions(utc=f"epoch_us({cell})")
        if cell_type == "local":
            return _TimeExpressions(local=f"epoch_us({cell})")
        numbers = [text for text in examples if UNSIGNED_NUMBER.fullmatch(text)]
        if 2 * len(numbers) <= sum(map(bool, examples)):
            return None
        if cell_type == "text" and all(re.fullmatch(r"\d([.,]\d{1,6})?E\+\d\d", text) for text in numbers):
            raise UserError(
                f"{self.table.label}: a spreadsheet has rounded the timestamps to {numbers[0]}; "
                "export them at full precision"
            )
        if len(set(map(len, numbers))) == 1 and all(map(COMPACT_TIMESTAMP.fullmatch, numbers)):
            strptime_format = "%Y%m%d%H%M%S"[: len(numbers[0]) - 2]
            return _TimeExpressions(local=f"epoch_us(try_strptime({self.text_sql}, '{strptime_format}'))")
        number_sql = f"{cell}::DOUBLE" if cell_type == "number" else f"try_cast(replace({cell}, ',', '.') AS DOUBLE)"
        values = [float(text.replace(",", ".")) for text in numbers]
        if min(values) >= _SERIAL_DATE_1970 and median(values) < _SERIAL_DATE_2100:
            self.numeric_description = "spreadsheet serial dates"
            return _TimeExpressions(local=_build_serial_date_sql(number_sql, numbers))
        unit = infer_epoch_unit(median(values))
        self.numeric_description = f"{unit.name if unit else 'numbers'} since 1970"
        return _TimeExpressions(utc=_build_epoch_sql(number_sql))

    def _build_text_expressions(self, date_order: DateOrder | None) -> _TimeExpressions:
        text_sql, carry_sql = self.text_sql, ""
        for pattern in sorted(self._rewrites):
            text_sql = f"regexp_replace({text_sql}, '{pattern}', '{_REWRITES[pattern]}')"
        if _HOUR_24 in self._rewrites:
            carry_sql = f" + regexp_matches({self.text_sql}, '{_HOUR_24}')::BIGINT * {DAY}"
        utc_options, local_options = [], []
        # %Y would parse 24 as the year 24, so formats with two-digit years are tried first.
        for timestamp_format in sorted(self.formats, key=lambda candidate: candidate.year_directive != "%y"):
            if strptime_format := timestamp_format.build_strptime_format(date_order):
                micros_sql = f"epoch_us(try_strptime({text_sql}, {quote_literal(strptime_format)})){carry_sql}"
                if timestamp_format.zone:
                    utc_options.append(f"{micros_sql} - {self._resolve_utc_offset(timestamp_format)}")
                else:
                    local_options.append(micros_sql)
        return _TimeExpressions(_build_coalesce_sql(utc_options), _build_coalesce_sql(local_options))

    def _resolve_utc_offset(self, timestamp_format: TimestampFormat) -> int:
        """Return the offset in microseconds that remains to be subtracted; `strptime` itself applies `%z`."""
        if timestamp_format.zone == "%z":
            return 0
        offset = resolve_zone_abbreviation(timestamp_format.zone, self._default_zone)
        if offset is None:
            raise UserError(
                f"{self.table.label}: the time zone {timestamp_format.zone} in {self.formats[timestamp_format]!r} "
                "is ambiguous; pass --timezone with a name such as America/Chicago"
            )
        return to_micros(offset)


def _build_serial_date_sql(number_sql: str, examples: list[str]) -> str:
    decimal_count = max(len(re.sub(r"^\d+.?", "", text)) for text in examples)
    resolution = SECOND // 1000 if decimal_count > _MAX_COARSE_SERIAL_DECIMALS else SECOND
    ticks_sql = f"({number_sql} - {_SERIAL_DATE_1970}) * {DAY // resolution}"
    return f"try_cast({ticks_sql} AS DECIMAL(15))::BIGINT * {resolution}"


def _build_epoch_sql(number_sql: str) -> str:
    """Return SQL that selects the unit for each row, so that one column may mix units."""
    cases = " ".join(f"WHEN {number_sql} < {unit.limit} THEN {unit.microseconds}::DOUBLE" for unit in EPOCH_UNITS)
    return f"try_cast({number_sql} * CASE {cases} END AS BIGINT)"


def _build_coalesce_sql(expressions: list[str]) -> str:
    return f"coalesce({', '.join(expressions)})" if expressions else _NULL_SQL
