"""The quarantine: corrupt rows, and journal entries that a detector cannot process. They are kept for diagnosis."""

import logging
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any

from streamdiv.core.times import to_datetime, to_micros
from streamdiv.store.database import Database, Transaction
from streamdiv.store.records import CorruptRowError, QuarantineRecord, StoreError, parse_alert

log = logging.getLogger(__name__)

MAX_RECORDS = 100
"""Older records are deleted, and stay counted. A journal entry can have a few megabytes."""
_MAX_REASON_LENGTH = 300
_BODY_COLUMNS = {"incidents": "latest_alert", "sink_checkpoints": "state_json", "scores": "peaks"}
"""Where it is not `body`."""


def run_transaction[Result](database: Database, query: Callable[[Transaction], Result], *, write: bool) -> Result:
    """Run `query` in a transaction. For each corrupt row that it finds, quarantine the row and run it again."""
    previous_row = None
    while True:
        try:
            with database.begin_write() if write else database.begin_read() as transaction:
                return query(transaction)
        except CorruptRowError as error:
            if previous_row == (error.table, error.key):  # its key is corrupt too
                raise StoreError(f"a row of {error.table} is corrupt; restore the state from a backup") from error
            previous_row = error.table, error.key
            with database.begin_write() as transaction:
                _quarantine_row(transaction, error)


def _quarantine_row(transaction: Transaction, error: CorruptRowError) -> None:
    table, column, key = error.table, _BODY_COLUMNS.get(error.table, "body"), tuple(error.key.values())
    condition = " AND ".join(f"{name} = ?" for name in error.key)
    row = transaction.execute(f"SELECT {column} FROM {table} WHERE {condition}", key).fetchone()
    if row is None:  # another thread has deleted it
        return
    replacement = _find_replacement(transaction, error)
    if replacement == row[0]:  # another thread has repaired it
        return
    if replacement is None:
        transaction.execute(f"DELETE FROM {table} WHERE {condition}", key)
    else:
        transaction.execute(f"UPDATE {table} SET {column} = ? WHERE {condition}", (replacement, *key))
    outcome = "restored from a copy" if replacement else "removed"
    body = row[0] if isinstance(row[0], bytes) else str(row[0]).encode()
    save_record(transaction, table, "/".join(map(str, key)), f"corrupt, and {outcome}: {error}", body)


def _find_replacement(transaction: Transaction, error: CorruptRowError) -> str | None:
    """Return a new body for the corrupt row, which is empty if the row must stay without one. None deletes it."""
    match error.table:
        case "incidents":
            return _find_intact_alert(transaction, "id = ?", error.key["id"])
        case "outbox":  # positions must not be reused
            condition = "(id, seq) IN (SELECT id, seq FROM outbox WHERE position = ?)"
            return _find_intact_alert(transaction, condition, error.key["position"]) or ""
        case "sink_checkpoints":  # the position is still valid
            return ""
    return None


def _find_intact_alert(transaction: Transaction, condition: str, parameter: Any) -> str | None:
    rows = transaction.execute(f"SELECT id, body FROM alerts WHERE {condition} ORDER BY seq DESC", (parameter,))
    for incident_id, body in rows.fetchall():
        with suppress(ValueError):
            return parse_alert(body, incident_id).model_dump_json()
    return None


def save_record(transaction: Transaction, table: str, key: str, reason: str, body: bytes) -> None:
    """Store and log a record, unless it is stored already, as after a replay of the journal."""
    duplicates = "SELECT 1 FROM quarantine WHERE table_name = ? AND row_key = ? AND body = ?"
    if transaction.execute(duplicates, (table, key, body)).fetchone():
        return
    number, reason = count_records(transaction) + 1, reason[:_MAX_REASON_LENGTH].replace("\0", "")
    row = (number, to_micros(datetime.now(UTC)), table, key, reason, body)
    transaction.execute("INSERT INTO quarantine VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (number) DO NOTHING", row)
    transaction.execute("DELETE FROM quarantine WHERE number <= ?", (number - MAX_RECORDS,))
    log.error("quarantined %s %s: %s", table, key, reason, extra={"event": "quarantined", "table": table, "key": key})


def count_records(transaction: Transaction) -> int:
    """Return the number of records in the lifetime of the store."""
    return int(transaction.execute("SELECT coalesce(max(number), 0) FROM quarantine").fetchone()[0])


def get_latest_record(transaction: Transaction) -> QuarantineRecord | None:
    rows = transaction.execute("SELECT time, table_name, row_key, reason FROM quarantine ORDER BY number DESC LIMIT 1")
    row = rows.fetchone()
    return QuarantineRecord(time=to_datetime(row[0]), table=row[1], key=row[2], reason=row[3]) if row else None
