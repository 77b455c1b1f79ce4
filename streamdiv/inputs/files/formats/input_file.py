"""Input files, and their discovery from the paths that the user specifies."""

import glob
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from streamdiv.core.errors import UserError
from streamdiv.inputs.tabular.workbooks import WORKBOOK_SUFFIXES

_ARCHIVE_SUFFIXES = {".gz", ".bz2", ".xz", ".zst", ".zip", ".tar", ".tgz"}
_TABLE_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".log", ".jsonl", ".ndjson", ".json", ".parquet", ".pq"}
_SUPPORTED_SUFFIXES = _TABLE_SUFFIXES | WORKBOOK_SUFFIXES | _ARCHIVE_SUFFIXES
_SCAN_OUTPUT_NAMES = {"alerts.jsonl", "scores.parquet", "incidents.csv", "ranking.csv", "report.html"}
_DOCUMENT_NAME = re.compile(r"(?i).*read[-_ ]?me.*|licen[cs]es?|copying|notice|changelog|citation")


@dataclass(frozen=True)
class InputFile:
    path: Path
    """The file to read, which may be a temporary copy."""
    label: str
    """Its name in messages."""
    stem_path: Path
    """The original path without extensions. It names the sensor if the content does not."""
    is_optional: bool = False
    """True inside a directory, an archive or a workbook, where a file without readings is skipped."""
    kind: Literal["text", "sheet", "json", "parquet"] = "text"
    encoding: str = "UTF-8"
    """The original encoding."""
    line_count: int = 0
    """0 if unknown."""
    has_quotes: bool = False


def find_input_files(path: Path) -> list[InputFile]:
    """Expand a file, a directory or a glob pattern."""
    if path.is_dir():
        files = [
            InputFile(child, str(child), strip_extensions(child.absolute()), is_optional=True)
            for child in sorted(path.rglob("*"))
            if child.is_file() and not is_hidden_file(child.relative_to(path)) and not _is_scan_output(child)
        ]
        if not any(is_data_file(file.path) for file in files):
            raise UserError(f"the directory {path} contains no CSV, JSON Lines, Parquet or workbook files")
        return files
    if path.exists():
        return [InputFile(path, str(path), strip_extensions(path.absolute()))]
    # Windows shells do not expand patterns.
    if matches := sorted(glob.glob(str(path))):  # noqa: PTH207
        return [file for match in matches if Path(match).exists() for file in find_input_files(Path(match))]
    raise UserError(f"file not found: {path}")


def is_hidden_file(path: Path) -> bool:
    """Return whether a relative `path` is hidden, or is a simulator truth file."""
    is_hidden = any(part.startswith((".", "~$", "__MACOSX")) for part in path.parts if part != "..")
    return is_hidden or path.name.endswith(".truth.csv")


def is_data_file(path: Path) -> bool:
    """Return whether `path` has a supported extension and is not documentation, which may contain example rows."""
    return path.suffix.lower() in _SUPPORTED_SUFFIXES and not _DOCUMENT_NAME.fullmatch(path.stem)


def strip_extensions(path: Path) -> Path:
    while path.suffix.lower() in _SUPPORTED_SUFFIXES:
        path = path.with_suffix("")
    return replace_invalid_utf8(path)


def replace_invalid_utf8(path: Path) -> Path:
    return Path(str(path).encode(errors="surrogateescape").decode(errors="replace"))


def _is_scan_output(path: Path) -> bool:
    return path.name in _SCAN_OUTPUT_NAMES and path.with_name("report.html").exists()
