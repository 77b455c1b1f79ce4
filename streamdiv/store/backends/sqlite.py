"""The database of a state directory."""

import sqlite3
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path

from streamdiv.store.database import Transaction
from streamdiv.store.records import StoreError
from streamdiv.store.schema import FORMAT, SCHEMA, check_format, migrate_schema

_COLUMN_TYPES = {"int64": "INTEGER", "bytes": "BLOB"}
_PRAGMAS = (
    "journal_mode = WAL",
    "synchronous = FULL",  # with NORMAL, a power failure loses the last commits
    "fullfsync = ON",  # on macOS, a plain fsync does not flush the drive's cache
    "journal_size_limit = 8000000",  # truncates the write-ahead log after a burst
)


class SqliteDatabase:
    def __init__(self, path: Path) -> None:
        """Open the database at `path`, creating or migrating its tables if necessary."""
        self._write_lock, self._read_lock = threading.Lock(), threading.Lock()
        self._writer, self._reader = _open_connection(path), _open_connection(path)
        try:
            self._initialize_schema(path)
        except BaseException:
            self.close()
            raise

    def _initialize_schema(self, path: Path) -> None:
        (stored_format,) = self._writer.execute("PRAGMA user_version").fetchone()
        check_format(stored_format, path.parent)
        for pragma in _PRAGMAS:
            self._writer.execute(f"PRAGMA {pragma}")
        if stored_format == FORMAT:
            return
        with self.begin_write() as transaction:
            if stored_format:
                migrate_schema(transaction, stored_format, _COLUMN_TYPES)
            else:
                for statement in SCHEMA:
                    transaction.execute(statement.format_map(_COLUMN_TYPES))
            transaction.execute(f"PRAGMA user_version = {FORMAT}")

    def begin_write(self) -> AbstractContextManager[Transaction]:
        return _begin_transaction(self._writer, self._write_lock, "BEGIN IMMEDIATE")

    def begin_read(self) -> AbstractContextManager[Transaction]:
        return _begin_transaction(self._reader, self._read_lock, "BEGIN")

    def close(self) -> None:
        with self._read_lock, closing(self._reader), self._write_lock:
            self._writer.close()


@contextmanager
def read_database(path: Path) -> Iterator[Transaction | None]:
    """Start a transaction that changes nothing, even beside a running daemon. Yield None for an earlier format."""
    # Without a write-ahead log no daemon is running, and `immutable` keeps SQLite from creating one.
    mode = "mode=ro" if path.with_name(f"{path.name}-wal").exists() else "immutable=1"
    try:
        connection = _open_connection(f"{path.absolute().as_uri()}?{mode}")
    except sqlite3.Error as error:
        raise StoreError(str(error)) from error
    with closing(connection), _begin_transaction(connection, threading.Lock(), "BEGIN") as transaction:
        (stored_format,) = transaction.execute("PRAGMA user_version").fetchone()
        check_format(stored_format, path.parent)
        yield transaction if stored_format == FORMAT else None


def _open_connection(location: Path | str) -> sqlite3.Connection:
    """Open a path, or a URI that is given as a string."""
    connection = sqlite3.connect(location, isolation_level=None, check_same_thread=False, uri=isinstance(location, str))
    connection.text_factory = partial(bytes.decode, errors="replace")  # a corrupt value must not fail its whole query
    return connection


@contextmanager
def _begin_transaction(connection: sqlite3.Connection, lock: threading.Lock, statement: str) -> Iterator[Transaction]:
    try:
        with lock, connection:
            connection.execute(statement)
            yield connection
    except sqlite3.IntegrityError, sqlite3.ProgrammingError:
        raise  # bugs, which a retry cannot fix
    except sqlite3.DatabaseError as error:
        is_corrupt = getattr(error, "sqlite_errorname", "").startswith("SQLITE_CORRUPT")
        advice = "; restore the state directory from a backup, or delete it to restart learning" if is_corrupt else ""
        raise StoreError(f"{error}{advice}") from error
