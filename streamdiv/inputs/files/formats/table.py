"""The format-independent view of a file."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from streamdiv.core.errors import UserError
from streamdiv.inputs.files.formats.header import Header
from streamdiv.inputs.files.formats.input_file import InputFile
from streamdiv.inputs.files.workspace import add_progress_counter

CellType = Literal["text", "number", "instant", "local"]
"""`instant` and `local` are native timestamps, with and without a time zone."""

SAMPLE_ROW_COUNT = 500  # only a first estimate depends on the sample; `TableProfile` then checks every row
COLUMNS_PER_QUERY = 200  # DuckDB needs about 200 KB for each column that a query parses
_MAX_COLUMNS = 10_000
_MIN_PROGRESS_LINES = 500_000  # a shorter file is read too quickly to need progress within it


def check_column_count(label: str, column_count: int) -> None:
    if column_count > _MAX_COLUMNS:
        raise UserError(f"{label} has {column_count:,} columns; the limit is {_MAX_COLUMNS:,}")


@dataclass
class Table:
    file: InputFile
    format_description: str
    """Such as "UTF-8 text with semicolons"."""
    header: Header
    types: list[CellType]
    sample: list[list[str]]
    """Each column's first cells as text, including the empty ones."""
    select_columns: Callable[[Sequence[int]], str]
    """Returns a relation with all rows and at least the given columns, which are named c0, c1 and so on."""

    @property
    def names(self) -> list[str]:
        return self.header.names

    @property
    def label(self) -> str:
        return self.file.label

    @property
    def progress_row_count(self) -> int:
        """The approximate row count if the file is long enough to report progress within it; otherwise 0."""
        return self.file.line_count if self.file.line_count > _MIN_PROGRESS_LINES else 0

    def build_rows_sql(self, columns: Iterable[int]) -> str:
        sql = self.select_columns(sorted(set(columns)))
        return add_progress_counter(sql) if self.progress_row_count else sql

    def build_text_sql(self, column: int) -> str:
        """Return the SQL expression for `column` as text."""
        return f"c{column}" if self.types[column] == "text" else f"c{column}::VARCHAR"
