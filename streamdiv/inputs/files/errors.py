"""The file reader's exception type, and translation of DuckDB's errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import duckdb

from streamdiv.core.errors import UserError

MAX_LINE_BYTES = 500_000
"""The longest line of a text file. DuckDB's buffers are sized in proportion."""
EXTRA_CELLS_MESSAGE = "more cells than the header has; quote any cell that contains the delimiter"
LINE_LIMIT_MESSAGE = f"the line exceeds the limit of {MAX_LINE_BYTES:,} bytes"

_CAUSES_BY_MESSAGE = {
    "Expected Number of Columns": EXTRA_CELLS_MESSAGE,
    "unterminated quote": "unterminated quote, or text after a closing quote",
    "Maximum line size": LINE_LIMIT_MESSAGE,
}


class NoReadingsError(UserError):
    """The file is empty or is not a table of readings. Such a file is skipped if it is in a directory or archive."""


@contextmanager
def translate_duckdb_errors(label: str) -> Iterator[None]:
    """Re-raise DuckDB's data errors as a one-line `UserError` that names `label`, and unwrap `KeyboardInterrupt`."""
    try:
        yield
    except RuntimeError as error:
        raise error.__cause__ if isinstance(error.__cause__, KeyboardInterrupt) else error from None
    except duckdb.ParserException, duckdb.BinderException, duckdb.CatalogException:
        raise  # a bug in the generated SQL, not in the file
    except duckdb.Error as error:
        message = str(error)
        first_line = re.sub(r'^[\w ]+ Error: | in file "[^"]*"', "", message.partition("\n")[0])
        cause = next((cause for fragment, cause in _CAUSES_BY_MESSAGE.items() if fragment in message), first_line)
        line = re.search(r"Error on Line: (\d+)", message)
        raise UserError(f"{label}, line {line[1]}: {cause}" if line else f"cannot read {label}: {cause}") from None
