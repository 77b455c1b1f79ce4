"""Conversion of compressed files, archives and workbooks to files that DuckDB can read."""

import bz2
import codecs
import csv
import gzip
import lzma
import tarfile
import zipfile
import zlib
from collections.abc import Callable, Iterable, Iterator
from compression import zstd
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any

from streamdiv.core.errors import UserError
from streamdiv.inputs.files.formats.input_file import (
    InputFile,
    find_input_files,
    is_data_file,
    is_hidden_file,
    replace_invalid_utf8,
    strip_extensions,
)
from streamdiv.inputs.files.formats.text_files import (
    CHUNK_SIZE,
    INFLUX_PREFIXES,
    inspect_text,
    normalize_text,
    split_influx_tables,
)
from streamdiv.inputs.tabular.encoding import detect_encoding
from streamdiv.inputs.tabular.limits import ExpansionLimit
from streamdiv.inputs.tabular.workbooks import WORKBOOK_SUFFIXES, read_sheets

_DECOMPRESSORS_BY_MAGIC: dict[bytes, Callable[[Path], Any]] = {
    b"\x1f\x8b": gzip.open,
    b"BZh": bz2.open,
    b"\xfd7zXZ": lzma.open,
    b"\x28\xb5\x2f\xfd": zstd.open,
}
_PARQUET_MAGIC = b"PAR1"
_XLS_MAGIC = b"\xd0\xcf\x11\xe0"
_ZIP_MAGIC = b"PK\x03\x04"
_TAR_MAGIC, _TAR_MAGIC_OFFSET = b"ustar", 257
_TEXT_PREFIX_LENGTH = 200  # enough to recognize JSON after leading whitespace
_MAX_NESTING_DEPTH = 4  # stops an archive that contains itself
_READ_ERRORS = (
    OSError,
    EOFError,
    RuntimeError,
    zlib.error,
    zstd.ZstdError,
    lzma.LZMAError,
    zipfile.BadZipFile,
    tarfile.TarError,
)


class Unpacker:
    """Writes converted copies to `temp_directory`. `encoding` overrides encoding detection."""

    def __init__(self, temp_directory: Path, encoding: str | None) -> None:
        self._temp_paths = (temp_directory / f"unpacked-{number}" for number in count())
        self._encoding = encoding
        self.skipped_labels: list[str] = []
        """The files in directories and archives that were not opened, because of their names."""

    def unpack_paths(self, paths: Iterable[Path]) -> Iterator[InputFile]:
        """Yield a Parquet file or a normalized text file for each table in `paths`."""
        unique_files = {file.path.resolve(): file for path in paths for file in find_input_files(path)}
        for file in unique_files.values():
            if file.is_optional and not is_data_file(file.path):
                self.skipped_labels.append(file.label)
                continue
            try:
                # A pipe can be read only once, and DuckDB accepts only UTF-8 paths.
                is_readable = file.path.is_file() and replace_invalid_utf8(file.path.absolute()) == file.path.absolute()
                path = file.path if is_readable else self._copy_stream(file.path.open("rb"))
                limit = ExpansionLimit(path, file.label)
                yield from self._unpack_file(replace(file, path=path), file.path.name, limit, depth=0)
            except _READ_ERRORS as error:
                raise UserError(f"cannot read {file.label}: {getattr(error, 'strerror', None) or error}") from None

    def _unpack_file(self, file: InputFile, file_name: str, limit: ExpansionLimit, depth: int) -> Iterator[InputFile]:
        if depth > _MAX_NESTING_DEPTH:
            raise UserError(f"{file.label} has more than {_MAX_NESTING_DEPTH} nested levels of compression or archives")
        with file.path.open("rb") as stream:
            prefix = stream.read(tarfile.BLOCKSIZE)
        decompress = next(
            (opener for magic, opener in _DECOMPRESSORS_BY_MAGIC.items() if prefix.startswith(magic)), None
        )
        is_zip = prefix.startswith(_ZIP_MAGIC)
        if decompress:
            decompressed = replace(file, path=self._copy_stream(decompress(file.path), limit))
            yield from self._unpack_file(decompressed, Path(file_name).stem, limit, depth + 1)
        elif prefix.startswith(_PARQUET_MAGIC):
            yield replace(file, kind="parquet")
        elif prefix.startswith(_XLS_MAGIC) or (is_zip and Path(file_name).suffix.lower() in WORKBOOK_SUFFIXES):
            yield from self._export_sheets(file)
        elif is_zip or prefix.startswith(_TAR_MAGIC, _TAR_MAGIC_OFFSET):
            for member_path, stream in _open_archive_members(file.path):
                label, stem_path = f"{file.label}/{member_path}", file.stem_path / strip_extensions(member_path)
                if not is_data_file(member_path):
                    self.skipped_labels.append(label)
                    continue
                member = InputFile(self._copy_stream(stream, limit), label, stem_path, is_optional=True)
                yield from self._unpack_file(member, member_path.name, limit, depth + 1)
        else:
            yield from self._classify_text(self._convert_to_utf8(file))

    def _copy_stream(self, stream: Any, limit: ExpansionLimit | None = None) -> Path:
        """Copy a binary `stream` to a temporary file, and close it."""
        with stream, (path := next(self._temp_paths)).open("wb") as copy:
            while chunk := stream.read(CHUNK_SIZE):
                if limit:
                    limit.add_bytes(len(chunk))
                copy.write(chunk)
        return path

    def _export_sheets(self, file: InputFile) -> list[InputFile]:
        """Write each worksheet as a CSV file."""
        paths = {}
        for sheet, rows in read_sheets(file.path, file.label):
            paths[sheet] = next(self._temp_paths)
            with paths[sheet].open("w", encoding="utf-8", newline="") as copy:
                csv.writer(copy, lineterminator="\n").writerows(filter(None, rows))
        file = replace(file, kind="sheet", has_quotes=True)
        if len(paths) == 1:
            return [replace(file, path=path) for path in paths.values()]
        return [
            replace(
                file,
                path=path,
                label=f"{file.label}, sheet {sheet}",
                stem_path=file.stem_path / sheet,
                is_optional=True,
            )
            for sheet, path in paths.items()
        ]

    def _convert_to_utf8(self, file: InputFile) -> InputFile:
        properties = inspect_text(file.path)
        file = replace(file, line_count=properties.line_count, has_quotes=properties.has_quotes)
        if not properties.needs_normalization and not self._encoding:
            return file
        encoding = self._encoding or detect_encoding(properties.non_utf8_sample, file.label)
        path = next(self._temp_paths)
        normalize_text(file.path, encoding, path)
        display_name = encoding.upper().replace("_", "-")
        return replace(file, path=path, encoding=display_name, line_count=inspect_text(path).line_count)

    def _classify_text(self, file: InputFile) -> list[InputFile]:
        """Distinguish JSON, InfluxDB annotated CSV and other delimited text."""
        with file.path.open(encoding="utf-8-sig") as stream:
            prefix = stream.read(_TEXT_PREFIX_LENGTH).lstrip()
        if "".join(prefix.split()).startswith(("{", "[{")):
            return [replace(file, kind="json", path=self._strip_bom(file.path))]
        if prefix.startswith(INFLUX_PREFIXES):
            return [replace(file, path=path, line_count=0) for path in split_influx_tables(file.path, self._temp_paths)]
        return [file]

    def _strip_bom(self, path: Path) -> Path:
        with path.open("rb") as stream:
            return self._copy_stream(stream) if stream.read(len(codecs.BOM_UTF8)) == codecs.BOM_UTF8 else path


def _open_archive_members(path: Path) -> Iterator[tuple[Path, Any]]:
    """Yield the path and a binary stream of each file that is not hidden in a zip or tar archive."""
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as zip_archive:
            for name in zip_archive.namelist():
                if not name.endswith("/") and not is_hidden_file(Path(name)):
                    yield Path(name), zip_archive.open(name)
    else:
        with tarfile.open(path) as tar_archive:
            for member in tar_archive:
                if member.isfile() and not is_hidden_file(Path(member.name)):
                    yield Path(member.name), tar_archive.extractfile(member)
