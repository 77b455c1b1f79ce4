"""The database tables, and the migrations from earlier formats.

All SQL in this package runs on both SQLite and PostgreSQL, apart from the `?` placeholder and the two column types
in braces.
"""

import json
from collections.abc import Mapping
from typing import Any

from streamdiv.core.errors import UserError
from streamdiv.store.database import Transaction

FORMAT = 3
"""Databases and snapshots share one sequence of format numbers. Format 2 changed only snapshots."""

_FORMAT_3_TABLES = (
    """CREATE TABLE dead_letters (
        position {int64} PRIMARY KEY, sink TEXT NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL, time {int64} NOT NULL,
        reason TEXT NOT NULL, resending INTEGER NOT NULL, body TEXT NOT NULL, UNIQUE (sink, id, seq))""",
    """CREATE TABLE quarantine (
        number {int64} PRIMARY KEY, time {int64} NOT NULL, table_name TEXT NOT NULL, row_key TEXT NOT NULL,
        reason TEXT NOT NULL, body {bytes} NOT NULL)""",
    """CREATE TABLE corrections (
        id TEXT PRIMARY KEY, time {int64} NOT NULL, retained INTEGER NOT NULL, body TEXT NOT NULL)""",
    """CREATE TABLE history_segments (
        number {int64} PRIMARY KEY, site TEXT NOT NULL, tier INTEGER NOT NULL, start_time {int64} NOT NULL,
        end_time {int64} NOT NULL, row_count {int64} NOT NULL, byte_count {int64} NOT NULL)""",
    "CREATE INDEX history_segments_by_tier ON history_segments (tier, site)",
    """CREATE TABLE history_blocks (
        segment {int64} NOT NULL, last_key {int64} NOT NULL, first_key {int64} NOT NULL, first_row {int64} NOT NULL,
        body {bytes} NOT NULL, PRIMARY KEY (segment, last_key, first_key, first_row))""",
)

SCHEMA = (
    "CREATE TABLE metadata (name TEXT PRIMARY KEY, body TEXT NOT NULL)",
    """CREATE TABLE journal (
        position {int64} PRIMARY KEY, site TEXT NOT NULL, kind TEXT NOT NULL, time {int64} NOT NULL,
        body {bytes} NOT NULL, checksum {int64}, skipping_sites TEXT)""",
    """CREATE TABLE incidents (
        id TEXT PRIMARY KEY, site TEXT NOT NULL, open INTEGER NOT NULL, time {int64} NOT NULL,
        released_seq INTEGER NOT NULL, latest_alert TEXT NOT NULL)""",
    "CREATE INDEX incidents_by_time ON incidents (open, time)",
    "CREATE TABLE alerts (id TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (id, seq))",
    "CREATE TABLE evidence (id TEXT PRIMARY KEY, score DOUBLE PRECISION NOT NULL, body {bytes} NOT NULL)",
    """CREATE TABLE outbox (
        position {int64} PRIMARY KEY, site TEXT NOT NULL, id TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL,
        UNIQUE (id, seq))""",
    "CREATE TABLE sink_checkpoints (name TEXT PRIMARY KEY, position {int64} NOT NULL, state_json TEXT NOT NULL)",
    "CREATE TABLE mutes (id TEXT PRIMARY KEY, end_time {int64} NOT NULL, body TEXT NOT NULL)",
    """CREATE TABLE scores (
        site TEXT NOT NULL, step {int64} NOT NULL, time {int64} NOT NULL, group_names {bytes} NOT NULL,
        peaks {bytes} NOT NULL, PRIMARY KEY (site, step, time))""",
    *_FORMAT_3_TABLES,
)

_FORMAT_3_STATEMENTS = (
    *_FORMAT_3_TABLES,
    "ALTER TABLE journal ADD COLUMN checksum {int64}",  # NULL in the existing entries
    "ALTER TABLE journal ADD COLUMN skipping_sites TEXT",
    "ALTER TABLE notes RENAME TO metadata",
    "ALTER TABLE incidents RENAME COLUMN released TO released_seq",
    "ALTER TABLE incidents RENAME COLUMN latest TO latest_alert",
    "ALTER TABLE sinks RENAME TO sink_checkpoints",
    "ALTER TABLE sink_checkpoints RENAME COLUMN memo TO state_json",
    "ALTER TABLE mutes RENAME COLUMN ends TO end_time",
    "ALTER TABLE scores RENAME COLUMN names TO group_names",
    "UPDATE metadata SET name = 'ingest-state' WHERE name = 'ledger'",
    "UPDATE metadata SET name = 'decoder-state' WHERE name = 'decoder'",
    "UPDATE metadata SET name = 'processed-position' WHERE name = 'stored-until'",
)
_FORMAT_3_INGEST_KEYS = {
    "messages": "message_count",
    "last_message": "last_message_time",
    "refused": "discarded_counts",
    "rejected": "rejections",
    "setup": "setup_digest",
}
_FORMAT_3_SESSION_KEYS = {"last_heard": "last_caught_up_time", "lost": "lost_count", "dropped": "dropped_count"}


def check_format(stored_format: int, location: object) -> None:
    """Raise `UserError` if the database at `location` was written by a newer release."""
    if stored_format > FORMAT:
        raise UserError(
            f"{location} has state format {stored_format}, and this streamdiv reads up to {FORMAT}; upgrade streamdiv"
        )


def migrate_schema(transaction: Transaction, stored_format: int, column_types: Mapping[str, str]) -> None:
    """Convert the tables from `stored_format` to `FORMAT`. The caller records the new format in `transaction`."""
    if stored_format < 3:
        _migrate_to_format_3(transaction, column_types)


def _migrate_to_format_3(transaction: Transaction, column_types: Mapping[str, str]) -> None:
    for statement in _FORMAT_3_STATEMENTS:
        transaction.execute(statement.format_map(column_types))
    if row := transaction.execute("SELECT body FROM metadata WHERE name = 'ingest-state'").fetchone():
        state = _rename_keys(json.loads(row[0]), _FORMAT_3_INGEST_KEYS)
        for broker, session in state["sessions"].items():
            state["sessions"][broker] = _rename_keys(session, _FORMAT_3_SESSION_KEYS)
        transaction.execute("UPDATE metadata SET body = ? WHERE name = 'ingest-state'", (json.dumps(state),))


def _rename_keys(document: dict[str, Any], new_keys: dict[str, str]) -> dict[str, Any]:
    return {new_keys.get(key, key): value for key, value in document.items()}
