"""Delimited text, including exported worksheets, as a `Table`."""

import csv
import tempfile
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import batched, islice
from pathlib import Path

from streamdiv.core.errors import UserError
from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.files.errors import EXTRA_CELLS_MESSAGE, LINE_LIMIT_MESSAGE, MAX_LINE_BYTES, NoReadingsError
from streamdiv.inputs.files.formats.aligned import detect_space_dialect
from streamdiv.inputs.files.formats.header import Header, parse_header
from streamdiv.inputs.files.formats.input_file import InputFile
from streamdiv.inputs.files.formats.table import COLUMNS_PER_QUERY, SAMPLE_ROW_COUNT, Table, check_column_count
from streamdiv.inputs.tabular.csv_text import DELIMITER_NAMES
from streamdiv.inputs.tabular.names import normalize_name
from streamdiv.inputs.tabular.sql import quote_file_path, quote_literal

# The sample of a very wide table is cut short, but must reach past the header.
_MAX_SAMPLE_CHARACTERS = 300_000
_MIN_SAMPLE_LINES = 20
_MAX_UNSPLIT_COLUMNS = 5 * COLUMNS_PER_QUERY  # up to this width, repeated scans are faster than a copy


def open_delimited_table(file: InputFile, temp_directory: Path, settings: FileSettings) -> Table:
    lines = _read_sample_lines(file)
    if not (text := "".join(lines)).strip():
        raise NoReadingsError(f"{file.label} is empty")
    headers = (parse_header(lines, delimiter, settings) for delimiter in DELIMITER_NAMES if delimiter in text)
    header = max(
        filter(None, headers), key=lambda header: (header.fits_data, sum(map(bool, header.names))), default=None
    )
    delimiter_name = header and DELIMITER_NAMES[header.delimiter]
    if file.kind == "text" and not (header and header.fits_data) and (result := detect_space_dialect(lines, settings)):
        dialect, space_header = result
        if not header or space_header.fits_data:
            file, header, delimiter_name = (
                _copy_lines(file, temp_directory, dialect.convert_line),
                space_header,
                "spaces",
            )
    if not header:
        problem = (
            f"no row with one cell for each of the {len(settings.header)} names in --header"
            if settings.header
            else "no header with a time column and value columns (name them with --header, such as time,sensor,temp)"
        )
        raise NoReadingsError(f"{file.label} has {problem}; it begins {normalize_name(text)[:50]!r}")
    check_column_count(file.label, width := len(header.names))
    if not all(_is_complete_row(line, header.delimiter) for line in lines[: header.skip_line_count]):
        # DuckDB's `skip` counts rows rather than lines, and would skip data.
        file = _copy_lines(file, temp_directory, blank_line_count=header.skip_line_count)
    return Table(
        file=file,
        format_description="a workbook" if file.kind == "sheet" else f"{file.encoding} text with {delimiter_name}",
        header=header,
        types=["text"] * width,
        sample=[[row[column] if column < len(row) else "" for row in header.sample_rows] for column in range(width)],
        select_columns=_prepare_selection(file, header, temp_directory),
    )


def check_quotes(table: Table, row_count: int) -> None:
    """Raise `UserError` for an unterminated quote, at which DuckDB silently stops reading.

    The file is parsed again only if the `row_count` that DuckDB returned is less than the number of data lines.
    """
    file, header = table.file, table.header
    if file.kind != "text" or not file.has_quotes or 0 < file.line_count <= header.skip_line_count + row_count:
        return
    with file.path.open(encoding="utf-8-sig", newline="") as stream:
        data_lines = islice(stream, header.skip_line_count, None)
        reader = csv.reader(data_lines, delimiter=header.delimiter, skipinitialspace=True)
        parsed_line_count = 0
        try:
            for row in reader:
                is_multiline = reader.line_num - parsed_line_count > 1
                if is_multiline and any(cell.count(header.delimiter) >= len(row) for cell in row):
                    break  # the quoted cell contains whole rows
                parsed_line_count = reader.line_num
            else:
                return
        except csv.Error:
            pass  # the quoted cell exceeds the field size limit
    raise UserError(f"{table.label}, line {header.skip_line_count + parsed_line_count + 1}: unterminated quote")


def _prepare_selection(file: InputFile, header: Header, temp_directory: Path) -> Callable[[Sequence[int]], str]:
    """Split a wide file by columns. Otherwise each of its many queries would scan all columns, at quadratic cost."""
    width = len(header.names)
    if width <= _MAX_UNSPLIT_COLUMNS:
        return lambda _: _build_read_csv_sql(file, header, range(width))
    blocks = list(batched(range(width), COLUMNS_PER_QUERY, strict=False))
    directory = Path(tempfile.mkdtemp(dir=temp_directory))
    parts = [replace(file, path=directory / str(block[0]), has_quotes=True) for block in blocks]
    with ExitStack() as stack:
        lines = islice(stack.enter_context(file.path.open(encoding="utf-8-sig")), header.skip_line_count, None)
        reader = csv.reader(lines, delimiter=header.delimiter, skipinitialspace=True)
        streams = (stack.enter_context(part.path.open("w", encoding="utf-8", newline="")) for part in parts)
        writers = [csv.writer(stream, lineterminator="\n") for stream in streams]
        try:
            for row in reader:
                if any(row[width:]):
                    raise csv.Error(EXTRA_CELLS_MESSAGE)
                for writer, block in zip(writers, blocks, strict=True):
                    writer.writerow(row[block[0] : block[-1] + 1] or [""])
        except csv.Error as error:
            raise UserError(f"{file.label}, line {header.skip_line_count + reader.line_num}: {error}") from None
    part_header = replace(header, delimiter=",", skip_line_count=0)
    scans = [_build_read_csv_sql(part, part_header, block) for part, block in zip(parts, blocks, strict=True)]

    def select_columns(columns: Sequence[int]) -> str:
        indices = sorted({column // COLUMNS_PER_QUERY for column in columns})
        return f"(FROM {' POSITIONAL JOIN '.join(scans[index] for index in indices)})"

    return select_columns


def _build_read_csv_sql(file: InputFile, header: Header, column_indices: Sequence[int]) -> str:
    columns = ", ".join(f"c{column}: VARCHAR" for column in column_indices)
    # DuckDB can pad short rows in parallel only if no quoted cell can contain a line ending.
    return f"""read_csv(
        {quote_file_path(file.path)}, columns = {{{columns}}},
        auto_detect = false, header = false, skip = {header.skip_line_count},
        delim = {quote_literal(header.delimiter)}, quote = '"', escape = '"', null_padding = true, compression = 'none',
        parallel = {not file.has_quotes}, max_line_size = {MAX_LINE_BYTES}, buffer_size = {8 * MAX_LINE_BYTES},
        hive_partitioning = false
    )"""


def _read_sample_lines(file: InputFile) -> list[str]:
    lines: list[str] = []
    length = 0
    with file.path.open(encoding="utf-8-sig", newline="") as stream:
        while len(lines) < SAMPLE_ROW_COUNT and (length < _MAX_SAMPLE_CHARACTERS or len(lines) < _MIN_SAMPLE_LINES):
            lines.append(stream.readline(MAX_LINE_BYTES))
            length += len(lines[-1])
            if len(lines[-1]) == MAX_LINE_BYTES:
                raise UserError(f"{file.label}, line {len(lines)}: {LINE_LIMIT_MESSAGE}")
    return [line for line in lines if line]


def _is_complete_row(line: str, delimiter: str) -> bool:
    try:
        next(csv.reader([line], delimiter=delimiter, skipinitialspace=True, strict=True))
    except csv.Error:
        return False
    return True


def _copy_lines(
    file: InputFile, temp_directory: Path, convert_line: Callable[[str], str] = str, blank_line_count: int = 0
) -> InputFile:
    """Return a copy in which the first `blank_line_count` lines are empty, and the others are converted."""
    with (
        file.path.open(encoding="utf-8-sig") as original,
        tempfile.NamedTemporaryFile("w", encoding="utf-8", newline="", dir=temp_directory, delete=False) as copy,
    ):
        copy.write("\n" * blank_line_count)
        copy.writelines(map(convert_line, islice(original, blank_line_count, None)))
    return replace(file, path=Path(copy.name))
