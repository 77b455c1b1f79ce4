"""Limits that reject a small file which would take far more memory or disk space to read than its size suggests."""

import re
import zipfile
from collections.abc import Iterator
from functools import cache, reduce
from pathlib import Path

from streamdiv.core.errors import UserError

# Readings compress by 5 to 50 times. Any file may expand to `_MIN_LIMIT_BYTES`, which takes under a second.
_MAX_RATIO = 250
_MIN_LIMIT_BYTES = 32_000_000
# Calamine allocates every cell of the rectangle around a sheet's contents, including the empty ones.
_MAX_SPARSE_SHEET_CELLS = 5_000_000
_MAX_CELLS_PER_FILLED_CELL = 20

_XLSX_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^<>]*?\br="([A-Z]{1,3})(\d{1,9})"[^<>]*(?<!/)><(?!/)')
_ODS_TAG = re.compile(rb"<table:(table|table-row|(?:covered-)?table-cell)(?=[\s/>])([^<>]*)>")
_ODS_REPEAT_COUNT = re.compile(rb'-repeated="(\d{1,9})"')


class ExpansionLimit:
    """Counts the bytes that are extracted from the file at `path`, at all levels of nesting."""

    def __init__(self, path: Path, label: str) -> None:
        self._remaining_bytes = max(_MIN_LIMIT_BYTES, _MAX_RATIO * path.stat().st_size)
        self._label = label

    def add_bytes(self, byte_count: int) -> None:
        self._remaining_bytes -= byte_count
        if self._remaining_bytes < 0:
            raise UserError(
                f"{self._label} expands to more than the limit of {_MAX_RATIO} times its size; "
                "if it is valid, pass its contents uncompressed"
            )


def check_workbook_size(path: Path, label: str) -> None:
    """Check a zip-based workbook. Sheets are measured by their cells, because a declared dimension is often wrong."""
    with zipfile.ZipFile(path) as archive:
        ExpansionLimit(path, label).add_bytes(sum(member.file_size for member in archive.infolist()))
        for name in archive.namelist():
            if re.fullmatch(r"xl/worksheets/[^/]*\.xml", name):
                _check_extent(_iter_xlsx_cells(archive.read(name)), label)
            elif name == "content.xml":
                _check_extent(_iter_ods_cells(archive.read(name)), label)


def _check_extent(cells: Iterator[tuple[int, int]], label: str) -> None:
    height = width = filled_count = 0
    for row, column in cells:
        height, width, filled_count = max(height, row), max(width, column), filled_count + 1
    if height * width > max(_MAX_SPARSE_SHEET_CELLS, _MAX_CELLS_PER_FILLED_CELL * filled_count):
        raise UserError(
            f"{label} has a nearly empty sheet that extends to row {height:,} and column {width:,}; "
            "delete the cells outside the table"
        )


def _iter_xlsx_cells(xml: bytes) -> Iterator[tuple[int, int]]:
    """Yield the 1-based row and column of each filled cell."""
    return ((int(match[2]), _parse_column_letters(match[1])) for match in _XLSX_FILLED_CELL.finditer(xml))


@cache
def _parse_column_letters(letters: bytes) -> int:
    return reduce(lambda number, letter: 26 * number + letter - ord("A") + 1, letters, 0)


def _iter_ods_cells(xml: bytes) -> Iterator[tuple[int, int]]:
    """Yield the 1-based row and column at which each run of equal filled cells ends."""
    row = column = 0
    for tag, attributes in map(re.Match.groups, _ODS_TAG.finditer(xml)):
        count = int(match[1]) if (match := _ODS_REPEAT_COUNT.search(attributes)) else 1
        if tag == b"table":
            row = 0
        elif tag == b"table-row":
            row, column = row + count, 0
        else:
            column += count
            if b"value-type" in attributes:
                yield row, column
