"""Conversion of text whose columns are separated by spaces to tab-delimited text."""

import re
from bisect import bisect
from statistics import median
from typing import NamedTuple

from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.files.formats.header import Header, has_time_name, parse_header
from streamdiv.inputs.files.time_patterns import MERIDIEM

_TIME_OF_DAY = rf"\d\d?:\d\S*(?:{MERIDIEM})?"
_NUMERIC_PREFIX = re.compile(r"[-+]?\.?\d")
# A comment sign before the names is not a cell.
_CELL_PATTERNS = [
    re.compile(rf'(?!^#\s)(?:"[^"]*"|{pattern})', re.IGNORECASE)
    for pattern in (
        rf"{_TIME_OF_DAY}|\S+",  # a date and a time are two cells
        rf"(?:\d+[-/.]\w+[-/.]\d+ +)?{_TIME_OF_DAY}|\S+",  # they are one cell
        r"\S+(?: \S+)*",  # any cell may contain single spaces
    )
]


class SpaceDialect(NamedTuple):
    cell_pattern: re.Pattern[str]
    boundaries: tuple[float, ...] = ()
    """The offset at which each column after the first starts; empty if the columns are not aligned."""

    def convert_line(self, line: str) -> str:
        """Assign the cells to columns in order or, if there is not one for each column, by their offsets."""
        cells = self.cell_pattern.findall(line)
        if self.boundaries and len(cells) != len(self.boundaries) + 1:
            cells = self.split_by_offset(line)
        return "\t".join(cells) + "\n"

    def split_by_offset(self, line: str) -> list[str]:
        """Assign each word to the column in which it ends."""
        columns: list[list[str]] = [[] for _ in range(len(self.boundaries) + 1)]
        for match in _CELL_PATTERNS[0].finditer(line):
            columns[bisect(self.boundaries, match.end() - 1)].append(match[0])
        return [" ".join(words) for words in columns]


def _is_table(header: Header, settings: FileSettings) -> bool:
    """Distinguish a table from prose: it has a named time column, and most rows have a time and a number."""
    numeric_row_count = sum(sum(map(bool, map(_NUMERIC_PREFIX.match, row))) > 1 for row in header.sample_rows)
    has_time = header.line_index is None or has_time_name(header.names, settings)
    return has_time and 2 * numeric_row_count >= len(header.sample_rows)


def detect_space_dialect(lines: list[str], settings: FileSettings) -> tuple[SpaceDialect, Header] | None:
    """Return the dialect in which the most rows have one cell for each name, and the header of the converted lines."""
    candidates = []
    for dialect in map(SpaceDialect, _CELL_PATTERNS):
        header = parse_header(list(map(dialect.convert_line, lines)), "\t", settings)
        if header and _is_table(header, settings):
            data_lines = lines[header.skip_line_count :]
            full_lines = [line for line in data_lines if len(dialect.cell_pattern.findall(line)) == len(header.names)]
            candidates.append((full_lines, dialect, header))
    if not candidates:
        return None
    full_lines, dialect, header = max(candidates, key=lambda candidate: (len(candidate[0]), candidate[2].fits_data))
    if header.line_index is None or not full_lines:
        return dialect, header
    starts = (
        [match.start() for match in dialect.cell_pattern.finditer(line)]
        for line in [lines[header.line_index], *full_lines]
    )
    columns = list(zip(*starts, strict=False))[1:]
    aligned = dialect._replace(
        boundaries=tuple(min(name_start, median(cell_starts)) for name_start, *cell_starts in columns)
    )
    aligned_count = sum(aligned.split_by_offset(line) == dialect.cell_pattern.findall(line) for line in full_lines)
    if 2 * aligned_count <= len(full_lines):
        return dialect, header
    return aligned, parse_header(list(map(aligned.convert_line, lines)), "\t", settings) or header
