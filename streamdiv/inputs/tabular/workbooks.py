"""Reading Excel and OpenDocument workbooks as rows of text."""

import re
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from datetime import datetime, time, timedelta
from pathlib import Path

from streamdiv.core.errors import UserError
from streamdiv.inputs.tabular.limits import check_workbook_size

WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}


def read_sheets(path: Path, label: str) -> Iterator[tuple[str, Iterator[list[str]]]]:
    """Yield the name and the rows of each non-empty worksheet. `label` names the file in errors."""
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        if zipfile.is_zipfile(path):
            check_workbook_size(path, label)
        with CalamineWorkbook.from_path(path) as workbook:
            for name in workbook.sheet_names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.height:
                    yield name, (_format_row(row) for row in sheet.iter_rows())
    except (CalamineError, OSError, EOFError, RuntimeError, zipfile.BadZipFile, zlib.error) as error:
        raise UserError(f"cannot read the workbook {label}: {error}") from None


def _format_row(row: Sequence[object]) -> list[str]:
    return [] if row.count("") == len(row) else list(map(_format_cell, row))


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):
        # Pad 1.234 to 1.2340, so that the point cannot be mistaken for a thousands separator.
        return re.sub(r"(\.\d{3})$", r"\g<1>0", repr(cell).removesuffix(".0"))
    if isinstance(cell, timedelta) and timedelta(0) <= cell <= timedelta(days=1):
        return "24:00:00" if cell.days else str(cell)
    if isinstance(cell, datetime | time):
        return cell.isoformat()
    return str(cell).replace("\r", " ").replace("\n", " ")
