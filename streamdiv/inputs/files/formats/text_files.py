"""Inspection and normalization of text files. DuckDB requires UTF-8 with uniform line endings."""

from collections.abc import Iterator
from itertools import groupby
from pathlib import Path
from typing import NamedTuple

from streamdiv.inputs.tabular.encoding import is_utf8

CHUNK_SIZE = 1 << 20
INFLUX_PREFIXES = ("#group", "#datatype", ",result,table")

_PROBE_BYTES = 4096
_UTF16_BOMS = (b"\xff\xfe", b"\xfe\xff")
_MAX_ENCODING_SAMPLE_LINES = 500


class TextProperties(NamedTuple):
    """The defaults apply to a file that is not UTF-8, which is not inspected further."""

    non_utf8_sample: bytes
    """Input for encoding detection; empty if the file is UTF-8."""
    needs_normalization: bool = True
    line_count: int = 0
    has_quotes: bool = True


def inspect_text(path: Path) -> TextProperties:
    line_count = cr_count = crlf_count = 0
    has_quotes = has_nuls = False
    with path.open("rb") as stream:
        prefix = stream.read(_PROBE_BYTES)
        if prefix.count(0) > len(prefix) // 4 or prefix.startswith(_UTF16_BOMS):  # UTF-16 or UTF-32
            return TextProperties(prefix)
        stream.seek(0)
        while chunk := stream.read(CHUNK_SIZE) + stream.readline(CHUNK_SIZE):
            if not is_utf8(chunk):
                non_ascii_lines = [line for line in chunk.splitlines() if not line.isascii()]
                return TextProperties(b"\n".join(non_ascii_lines[:_MAX_ENCODING_SAMPLE_LINES]))
            line_count += chunk.count(b"\n")
            has_quotes = has_quotes or b'"' in chunk
            has_nuls = has_nuls or b"\0" in chunk
            if b"\r" in chunk:
                cr_count += chunk.count(b"\r")
                crlf_count += chunk.count(b"\r\n")
    has_uniform_endings = cr_count == 0 or cr_count == crlf_count == line_count
    return TextProperties(b"", has_nuls or not has_uniform_endings, line_count, has_quotes)


def normalize_text(source: Path, encoding: str, target: Path) -> None:
    """Copy `source` as UTF-8 with LF endings. Drop byte-order marks, and the NULs that power loss leaves on a card."""
    with (
        source.open(encoding=encoding, errors="replace") as original,
        target.open("w", encoding="utf-8", newline="\n") as copy,
    ):
        while text := original.read(CHUNK_SIZE):
            copy.write(text.replace("\0", "").replace("\ufeff", ""))


def split_influx_tables(source: Path, temp_paths: Iterator[Path]) -> list[Path]:
    """Split InfluxDB annotated CSV into one file for each distinct header, and drop the annotation rows.

    InfluxDB writes an empty line and a new header whenever the columns change.
    """
    paths_by_header: dict[str, Path] = {}
    with source.open(encoding="utf-8-sig") as stream:
        for has_content, block in groupby(stream, key=lambda line: bool(line.strip(",;\t\n "))):
            lines = (line for line in block if not line.lstrip('"').startswith("#"))
            if not has_content or not (first_line := next(lines, "")):
                continue
            # A block without a header continues the previous table.
            if "time" in first_line.casefold() or not paths_by_header:
                path = paths_by_header.setdefault(first_line, next(temp_paths))
            with path.open("a", encoding="utf-8", newline="\n") as copy:
                is_repeated_header = copy.tell() and first_line in paths_by_header
                copy.write("" if is_repeated_header else first_line)
                copy.writelines(lines)
    return list(paths_by_header.values())
