"""The default storage backend: a state directory with a SQLite database and snapshot files."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path

from streamdiv.core.errors import UserError
from streamdiv.store.backends.sqlite import SqliteDatabase
from streamdiv.store.database import Store
from streamdiv.store.records import StoreError
from streamdiv.store.snapshots import SnapshotFiles

DATABASE_NAME = "state.sqlite"
_LOCK_TIMEOUT_SECONDS = 0.5


@contextmanager
def open_directory(directory: Path) -> Iterator[Store]:
    """Open the store in `directory`, creating it if necessary, and lock it against other daemons."""
    with ExitStack() as stack:
        try:
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            stack.enter_context(_lock_directory(directory))
            database = stack.enter_context(closing(SqliteDatabase(directory / DATABASE_NAME)))
        except (OSError, sqlite3.Error, StoreError) as error:
            cause = error.strerror if isinstance(error, OSError) else error
            raise UserError(f"cannot use {directory} as the state directory: {cause}") from None
        yield Store(database, SnapshotFiles(directory))


@contextmanager
def _lock_directory(directory: Path) -> Iterator[None]:
    # SQLite's file locks are portable, and are released however the process exits.
    path = directory / "lock"
    lock = sqlite3.connect(path, timeout=_LOCK_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
    with closing(lock):
        try:
            lock.execute("PRAGMA journal_mode = OFF")
            lock.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError as error:
            if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
                raise UserError(f"another streamdiv is using {directory}; stop it, or choose another --state") from None
            raise
        yield
