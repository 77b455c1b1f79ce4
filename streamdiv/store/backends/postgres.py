"""The PostgreSQL storage backend: one schema for each site, fenced so that only its current owner can write.

Each owner has an epoch. `claim_site` increments it, and every write transaction first locks and checks it, so a write
either commits before the claim or does not commit at all.
"""

import hashlib
import re
import threading
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, closing, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict

from streamdiv.core.errors import UserError
from streamdiv.store.database import Cursor, Store, Transaction
from streamdiv.store.records import StoreError
from streamdiv.store.schema import FORMAT, SCHEMA, check_format, migrate_schema

_CHUNK_BYTES = 16 * 2**20
"""A snapshot may exceed PostgreSQL's limit of 1 GB for a value."""
_COLUMN_TYPES = {"int64": "BIGINT", "bytes": "BYTEA"}
_POSTGRES_SCHEMA = (
    "CREATE TABLE owner (site TEXT NOT NULL, format INTEGER NOT NULL, epoch BIGINT NOT NULL)",
    """CREATE TABLE snapshots (
        position BIGINT, part TEXT, start BIGINT, body BYTEA NOT NULL, crc BIGINT NOT NULL,
        PRIMARY KEY (position, part, start))""",
    "ALTER TABLE snapshots ALTER body SET STORAGE EXTERNAL",  # compression would use the shared server's CPU
)
_CLIENT_TIMEOUTS = {"connect_timeout": 10, "keepalives_idle": 10, "keepalives_interval": 5, "tcp_user_timeout": 30_000}
_SESSION_SETTINGS = (
    # An owner that hangs or disappears inside a transaction must not block its successor.
    "SET idle_in_transaction_session_timeout = '30s'",
    "SET tcp_keepalives_idle = 10",
    "SET tcp_keepalives_interval = 5",
    "SET tcp_user_timeout = '30s'",
    # Readings are acknowledged after the commit, so it must be durable. A stricter setting is left unchanged.
    "SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'",
)


class SupersededError(Exception):
    """The site has a newer owner. Unlike `StoreError`, this is permanent."""


def hash_site(site: str) -> str:
    return hashlib.sha256(site.encode()).hexdigest()[:16]


def format_schema_name(deployment: str, site: str) -> str:
    """Return a readable, unique identifier within PostgreSQL's limit of 63 bytes."""
    slug = re.sub(r"[^a-z0-9]+", "_", site.lower())[:24]
    return f"{deployment}_{slug}_{hash_site(site)}"


def claim_site(url: str, deployment: str, site: str, expected_epoch: int | None = None) -> int:
    """Fence out the site's owner, create or migrate its schema, and return the new epoch.

    Raise `SupersededError` if `expected_epoch` is given and is not the current epoch.
    """
    schema = format_schema_name(deployment, site)
    with closing(_Session(url, schema)) as session, session.begin_transaction() as transaction:
        transaction.execute("SELECT pg_advisory_xact_lock(hashtext(?))", (schema,))
        if transaction.execute("SELECT to_regclass('owner')").fetchone()[0] is None:
            transaction.execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
            for statement in (*SCHEMA, *_POSTGRES_SCHEMA):
                transaction.execute(statement.format_map(_COLUMN_TYPES))
            transaction.execute("INSERT INTO owner VALUES (?, ?, 0)", (site, FORMAT))
        stored_format, epoch = transaction.execute("SELECT format, epoch FROM owner FOR UPDATE").fetchone()
        check_format(stored_format, schema)
        if expected_epoch is not None and epoch != expected_epoch:
            raise SupersededError(f"site {site} has a newer owner")
        migrate_schema(transaction, stored_format, _COLUMN_TYPES)
        transaction.execute("UPDATE owner SET epoch = epoch + 1, format = ?", (FORMAT,))
        return int(epoch) + 1


@contextmanager
def open_site(url: str, deployment: str, site: str, epoch: int) -> Iterator[Store]:
    """Open the store of `site` for the owner that got `epoch` from `claim_site`."""
    schema = format_schema_name(deployment, site)
    with closing(PostgresDatabase(url, schema, epoch)) as database:
        yield Store(database, SnapshotTable(url, schema, epoch))


class PostgresDatabase:
    def __init__(self, url: str, schema: str, epoch: int) -> None:
        self._writer, self._reader, self._epoch = _Session(url, schema), _Session(url, schema, read_only=True), epoch

    @contextmanager
    def begin_write(self) -> Iterator[Transaction]:
        with self._writer.begin_transaction() as transaction:
            if transaction.execute("SELECT epoch FROM owner FOR SHARE").fetchone()[0] != self._epoch:
                raise SupersededError("the site has a newer owner")
            yield transaction

    def begin_read(self) -> AbstractContextManager[Transaction]:
        return self._reader.begin_transaction()

    def close(self) -> None:
        self._writer.close()
        self._reader.close()


class SnapshotTable:
    """Each call opens its own connection, so that a large snapshot does not block the journal."""

    def __init__(self, url: str, schema: str, epoch: int) -> None:
        self._url, self._schema, self._epoch = url, schema, epoch

    def _open_database(self) -> AbstractContextManager[PostgresDatabase]:
        return closing(PostgresDatabase(self._url, self._schema, self._epoch))

    def list_positions(self) -> list[int]:
        with self._open_database() as database, database.begin_read() as transaction:
            rows = transaction.execute("SELECT DISTINCT position FROM snapshots ORDER BY 1 DESC")
            return [position for (position,) in rows]

    def save_snapshot(self, position: int, parts: Mapping[str, bytes]) -> None:
        with self._open_database() as database, database.begin_write() as transaction:
            transaction.execute("DELETE FROM snapshots WHERE position = ?", (position,))
            for part, data in parts.items():
                crc = zlib.crc32(data)
                for start in range(0, len(data) or 1, _CHUNK_BYTES):
                    row = (position, part, start, data[start : start + _CHUNK_BYTES], crc)
                    transaction.execute("INSERT INTO snapshots VALUES (?, ?, ?, ?, ?)", row)

    def load_snapshot(self, position: int) -> dict[str, bytes] | None:
        parts = {}
        with self._open_database() as database, database.begin_read() as transaction:
            checksums = transaction.execute("SELECT DISTINCT part, crc FROM snapshots WHERE position = ?", (position,))
            for part, crc in checksums.fetchall():
                chunks = transaction.execute(
                    "SELECT body FROM snapshots WHERE position = ? AND part = ? ORDER BY start", (position, part)
                )
                parts[part] = b"".join(body for (body,) in chunks)
                if zlib.crc32(parts[part]) != crc:
                    return None
        return parts or None

    def delete_snapshot(self, position: int) -> None:
        with self._open_database() as database, database.begin_write() as transaction:
            transaction.execute("DELETE FROM snapshots WHERE position = ?", (position,))


class _Session:
    """One connection that runs one transaction at a time. It connects lazily, and reconnects after a failure."""

    def __init__(self, url: str, schema: str, *, read_only: bool = False) -> None:
        self._options: dict[str, Any] = {"application_name": schema} | _CLIENT_TIMEOUTS | _parse_url(url)
        self._schema, self._read_only = schema, read_only
        self._lock = threading.Lock()
        self._connection: psycopg.Connection[Any] | None = None

    @contextmanager
    def begin_transaction(self) -> Iterator[Transaction]:
        try:
            with self._lock:
                if self._connection is None or self._connection.closed:
                    self._connection = self._open_connection()
                with self._connection.transaction():
                    yield _PlaceholderAdapter(self._connection)
        except psycopg.Error as error:
            raise StoreError("PostgreSQL: " + str(error).partition("\n")[0]) from error

    def _open_connection(self) -> psycopg.Connection[Any]:
        connection = psycopg.connect(autocommit=True, **self._options)
        connection.execute("; ".join([f"SET search_path = {self._schema}", *_SESSION_SETTINGS]))
        levels = psycopg.IsolationLevel
        connection.isolation_level = levels.REPEATABLE_READ if self._read_only else levels.READ_COMMITTED
        connection.read_only = self._read_only
        return connection

    def close(self) -> None:
        with self._lock:
            if self._connection is not None:
                self._connection.close()


class _PlaceholderAdapter:
    """Translates SQLite's `?` placeholders to psycopg's `%s`."""

    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def execute(self, sql: str, parameters: Sequence[Any] = (), /) -> Cursor:
        return self._connection.execute(sql.replace("%", "%%").replace("?", "%s"), parameters, binary=True)


def _parse_url(url: str) -> dict[str, Any]:
    # libpq's errors could leak the password: they quote unparsable input, and a host name that holds part of it.
    try:
        options = conninfo_to_dict(url)
    except psycopg.Error:
        options = {}
    if not options or any("@" in str(options.get(key, "")) for key in ("host", "port", "dbname")):
        raise UserError("cluster.database: expected postgresql://user:password@host/name, with a percent-encoded login")
    return options
