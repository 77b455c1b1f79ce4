"""Inference of each column's number format, and the SQL that parses it. A cell in another format is invalid."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import NamedTuple

from streamdiv.core.errors import UserError
from streamdiv.core.units import is_unit
from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.files import vocabulary
from streamdiv.inputs.files.formats.table import Table
from streamdiv.inputs.tabular.separators import (
    AMBIGUOUS_NUMBER,
    GROUP_SEPARATORS,
    OTHER_SEPARATOR,
    SPACES,
    deduce_decimal_separator,
)
from streamdiv.inputs.tabular.sql import quote_literal

_ASCII_EQUIVALENTS = {"−": "-", "–": "-", "．": ".", "－": "-"} | {
    chr(0xFF10 + digit): str(digit) for digit in range(10)
}
_TO_ASCII = str.maketrans(_ASCII_EQUIVALENTS)
_MASK_DIGITS = str.maketrans("23456789", "11111111")  # cells with the same mask have the same format
_NUMBER = re.compile(
    rf"\(?[-+]?(?P<digits>[.,]?\d(?:[\d.,{GROUP_SEPARATORS}]*\d)?\.?(?:[eE][-+]?\d+)?)[-)]?\s*(?P<unit>\D.*)?"
)
_BOOLEANS = {"true": 1, "on": 1, "false": 0, "off": 0}
_MAJORITY_SAMPLE_SIZE = 100  # enough for a majority vote, and cheap for thousands of columns


class NumberFormat(NamedTuple):
    decimal_separator: str = "."
    is_formatted: bool = False
    """Some cells have thousands separators, a unit, non-ASCII characters or an accounting-style sign."""
    unit: str = ""
    has_booleans: bool = False


class _NumberParts(NamedTuple):
    digits: str
    """The digits with their separators and exponent."""
    unit: str


def is_mostly_numeric(cells: list[str]) -> bool:
    """Return whether at least half of the non-missing `cells` are numbers or booleans; True if there are none."""
    masks = Counter(
        cell.translate(_MASK_DIGITS)
        for cell in cells[:_MAJORITY_SAMPLE_SIZE]
        if cell.casefold() not in vocabulary.MISSING_MARKERS
    )
    numeric_count = sum(count for mask, count in masks.items() if _split_number(mask) or mask.casefold() in _BOOLEANS)
    return 2 * numeric_count >= masks.total()


class NumberParser:
    def __init__(self, table: Table, columns: list[int], settings: FileSettings) -> None:
        self._table = table
        self._configured_separator = {"point": ".", "comma": ",", None: None}[settings.decimal]
        self._examples = {column: dict[str, str]() for column in columns if table.types[column] == "text"}
        """For each text column, one cell for each digit mask."""
        self.text_markers = {*vocabulary.MISSING_MARKERS, *(text.strip().lower() for text in settings.missing)}
        self._numeric_markers_sql = ["'nan'::DOUBLE"]
        for marker in settings.missing:
            with suppress(ValueError):
                self._numeric_markers_sql.append(f"'{float(marker.replace(',', '.').replace('−', '-'))}'::DOUBLE")
        self.formats: dict[int, NumberFormat] = {}
        self.ambiguity_message = ""
        """Set while the cells seen so far do not determine the decimal separator."""
        self.learn_formats({column: table.sample[column] for column in self._examples})

    def learn_formats(self, cells_by_column: Mapping[int, Iterable[str]]) -> bool:
        """Add example cells, and return whether the format of any column changed."""
        for column, cells in cells_by_column.items():
            self._examples[column] |= {cell.translate(_MASK_DIGITS): cell.strip() for cell in cells}
        numbers = {
            column: [parts for cell in examples.values() if (parts := _split_number(cell))]
            for column, examples in self._examples.items()
        }
        votes = {
            column: Counter(filter(None, (deduce_decimal_separator(parts.digits) for parts in numbers[column])))
            for column in numbers
        }
        table_separators = {separator for column_votes in votes.values() for separator in column_votes}
        previous_formats, self.formats, self.ambiguity_message = self.formats, {}, ""
        for column in numbers:
            separator = self._configured_separator or self._infer_decimal_separator(
                column, [parts.digits for parts in numbers[column]], votes[column], table_separators
            )
            self.formats[column] = self._infer_format(column, numbers[column], separator)
        return self.formats != previous_formats

    def build_parse_sql(self, column: int) -> str:
        """Return SQL for the column's number: null for a missing cell, infinity for an invalid one."""
        cell = f"c{column}"
        if column not in self.formats:
            if self._table.types[column] == "number":
                return f"{cell}::DOUBLE"
            return f"CASE WHEN {cell} IS NOT NULL THEN 'inf'::DOUBLE END"
        number_format = self.formats[column]
        options = [_build_plain_sql(cell, number_format.decimal_separator)]
        if number_format.is_formatted:
            options.append(_build_formatted_sql(cell, number_format))
        if number_format.has_booleans:
            cases = " ".join(f"WHEN {word!r} THEN {value}" for word, value in _BOOLEANS.items())
            options.append(f"CASE lower(trim({cell})) {cases} END")
        # One literal is much faster to plan than a list of them.
        markers = f"string_split({quote_literal(chr(1).join(sorted(self.text_markers)))}, chr(1))"
        options.append(f"CASE WHEN NOT list_contains({markers}, lower(trim({cell}))) THEN 'inf'::DOUBLE END")
        return f"coalesce({', '.join(options)})"

    def build_missing_filter_sql(self, number_sql: str) -> str:
        """Return SQL that replaces NaN and the numeric missing-value markers with null."""
        is_present = " AND ".join(f"{number_sql} != {marker}" for marker in self._numeric_markers_sql)
        return f"CASE WHEN {is_present} THEN {number_sql} END"

    def _infer_decimal_separator(
        self, column: int, numbers: list[str], votes: Counter[str], table_separators: set[str]
    ) -> str:
        """Decide by the column's own `votes`, or else by the other columns. Set `ambiguity_message` if neither does."""
        separators = set(votes) or table_separators
        ambiguous = sorted(filter(AMBIGUOUS_NUMBER.fullmatch, numbers))
        ambiguous_commas = [digits for digits in ambiguous if "," in digits]
        has_semicolons = self._table.header.delimiter == ";"
        # 987 next to 1,234 suggests a thousands separator.
        has_hundreds = any(re.fullmatch(r"[1-9]\d\d", digits) for digits in numbers)
        contradicts_table = separators == {","} and not votes and ambiguous_commas and has_hundreds
        if len(separators) == 1 and not contradicts_table:
            return min(separators)
        if has_semicolons and not separators and ambiguous_commas == ambiguous != [] and not has_hundreds:
            return ","  # locales with a decimal comma delimit with semicolons
        separator = "," if votes[","] > votes["."] else "."
        # The point in 1.234 is a decimal point unless the context suggests a thousands separator.
        if unresolved := ambiguous if separator == "," or (has_semicolons and has_hundreds) else ambiguous_commas:
            self.ambiguity_message = (
                f"{self._describe_column(column)}: {unresolved[0]} may have a decimal or a thousands separator; "
                "pass --decimal point or --decimal comma"
            )
        return separator

    def _infer_format(self, column: int, numbers: list[_NumberParts], decimal_separator: str) -> NumberFormat:
        cells = self._examples[column].values()
        units = sorted({parts.unit for parts in numbers if parts.unit})
        if len(units) > 1 and 2 * len(numbers) > len(cells):
            raise UserError(
                f"{self._describe_column(column)} mixes units ({', '.join(units[:3])}); export its numbers unformatted"
            )
        plain_number = re.compile(rf"[-+]?\d*{re.escape(decimal_separator)}?\d*([eE][-+]?\d+)?", re.ASCII)
        return NumberFormat(
            decimal_separator,
            is_formatted=any(not plain_number.fullmatch(cell) and _split_number(cell) for cell in cells),
            unit=units[0] if units else "",
            has_booleans=any(cell.casefold() in _BOOLEANS for cell in cells),
        )

    def _describe_column(self, column: int) -> str:
        return f"{self._table.label}, column {self._table.names[column]}"


def _split_number(cell: str) -> _NumberParts | None:
    match = _NUMBER.fullmatch(cell if cell.isascii() else cell.translate(_TO_ASCII))
    if not match or (match["unit"] and not is_unit(match["unit"])):
        return None
    return _NumberParts(match["digits"], match["unit"] or "")


def _build_plain_sql(cell: str, decimal_separator: str) -> str:
    if decimal_separator == ".":
        return f"try_cast({cell} AS DOUBLE)"
    return f"CASE WHEN NOT contains({cell}, '.') THEN try_cast(replace({cell}, ',', '.') AS DOUBLE) END"


def _build_formatted_sql(cell: str, number_format: NumberFormat) -> str:
    """Return SQL that converts to ASCII, strips the unit, moves the sign to the front and removes digit grouping."""
    originals, replacements = "".join(_ASCII_EQUIVALENTS), "".join(_ASCII_EQUIVALENTS.values())
    text = f"translate({cell}, {quote_literal(originals)}, {quote_literal(replacements)})"
    text = f"trim(replace({text}, {quote_literal(number_format.unit)}, ''), {quote_literal(SPACES)})"
    text = rf"regexp_replace({text}, '^\((.*)\)$|^(.*)-$', '-\1\2')"
    decimal_separator = number_format.decimal_separator
    group_separators = GROUP_SEPARATORS + OTHER_SEPARATOR[decimal_separator]
    grouped_pattern = quote_literal(rf"[-+]?[1-9]\d{{0,2}}([{group_separators}]\d{{3}})+([{decimal_separator}]\d*)?")
    ungrouped = f"translate({text}, {quote_literal(group_separators)}, '')"
    digits = f"CASE WHEN regexp_full_match({text}, {grouped_pattern}) THEN {ungrouped} ELSE {text} END"
    return f"try_cast(replace({digits}, ',', '.') AS DOUBLE)"
