"""In-memory reader for manually edited tables with known column names, such as the sensors table."""

import csv
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from streamdiv.core.errors import UserError
from streamdiv.inputs.tabular.csv_text import DELIMITER_NAMES, unescape_csv_cell
from streamdiv.inputs.tabular.encoding import detect_encoding
from streamdiv.inputs.tabular.names import make_name_key, normalize_name
from streamdiv.inputs.tabular.workbooks import WORKBOOK_SUFFIXES, read_sheets

_MAX_FILE_BYTES = 100_000_000  # the file is held in memory once for each candidate delimiter
_MAX_HEADER_ROW = 50  # leaves room for titles above the header
_COMMENT_PREFIXES = ("#", "```")
_ABSORBED_ROW = re.compile(r"\n.*[,;\t]")
_END_MARKER = "\0"  # a last line that becomes part of a cell if a quote is not closed


class SmallTable(NamedTuple):
    header: list[str]
    columns: dict[str, int]
    """The column index of each role that the header has."""
    rows: list[tuple[int, dict[str, str]]]
    """Each data row's 1-based number, and its non-empty cells by role."""


def read_small_table(path: Path, keys_by_role: Mapping[str, Sequence[str]], required: str) -> SmallTable:
    """Read a CSV file or a workbook. The header is the row that has the `required` role and the most other roles.

    `keys_by_role` lists each role's accepted column names, as `make_name_key` returns them, in order of priority.
    """
    candidates = [
        (rows, row_number, columns)
        for rows in _parse_candidate_tables(path)
        for row_number, row in enumerate(rows[:_MAX_HEADER_ROW], 1)
        if required in (columns := _match_columns(row, keys_by_role))
    ]
    if not candidates:
        example = ",".join(list(keys_by_role)[:2])
        raise UserError(f"{path} has no header with a `{required}` column; expected a header such as {example}")
    rows, header_row_number, columns = max(candidates, key=lambda candidate: len(candidate[2]))
    data_rows = list(_parse_data_rows(path, rows, header_row_number, columns))
    return SmallTable(rows[header_row_number - 1], columns, data_rows)


def _parse_data_rows(
    path: Path, rows: list[list[str]], header_row_number: int, columns: dict[str, int]
) -> Iterator[tuple[int, dict[str, str]]]:
    header = rows[header_row_number - 1]
    for row_number, row in enumerate(rows[header_row_number:], header_row_number + 1):
        if any(map(str.strip, row[len(header) :])):
            raise UserError(
                f"{path}, row {row_number}: more cells than the header has; quote any cell that contains the delimiter"
            )
        raw_cells = {role: row[column] for role, column in columns.items() if column < len(row)}
        if row == [_END_MARKER]:
            break
        # A quoted cell may have line breaks, but one that continues with a delimiter has absorbed other rows.
        if any(cell.endswith(_END_MARKER) for cell in row) or any(map(_ABSORBED_ROW.search, raw_cells.values())):
            raise UserError(f"{path}, row {row_number}: unterminated quote")
        cells = {role: unescape_csv_cell(text) for role, cell in raw_cells.items() if (text := normalize_name(cell))}
        is_comment = len(row) == 1 < len(header) and row[0].startswith(_COMMENT_PREFIXES)
        if cells and row != header and not is_comment:
            yield row_number, cells


def _parse_candidate_tables(path: Path) -> list[list[list[str]]]:
    """Return one list of rows for each worksheet, or for each delimiter that occurs in a text file."""
    try:
        if path.stat().st_size > _MAX_FILE_BYTES:
            raise UserError(f"{path} exceeds the size limit of {_MAX_FILE_BYTES // 10**6} MB")
        if path.suffix.lower() in WORKBOOK_SUFFIXES:
            return [list(rows) for _, rows in read_sheets(path, str(path))]
        data = path.read_bytes()
        text = data.decode(detect_encoding(data, str(path))).removeprefix("\ufeff").replace(_END_MARKER, "")
        return [
            list(
                csv.reader(
                    io.StringIO(f"{text}\n{_END_MARKER}", newline=None), delimiter=delimiter, skipinitialspace=True
                )
            )
            for delimiter in DELIMITER_NAMES
            if delimiter in text or delimiter == ","
        ]
    except (OSError, csv.Error) as error:
        raise UserError(f"cannot read {path}: {getattr(error, 'strerror', error)}") from None


def _match_columns(row: list[str], keys_by_role: Mapping[str, Sequence[str]]) -> dict[str, int]:
    """Return the column index of each role that `row` names, ignoring units in brackets."""
    row_keys = [make_name_key(cell.partition("(")[0].partition("[")[0]) for cell in row]
    return {
        role: row_keys.index(key) for role, keys in keys_by_role.items() for key in reversed(keys) if key in row_keys
    }
