"""The outbox: alerts awaiting delivery, and each sink's checkpoint in it."""

import json
from collections.abc import Callable, Collection

from streamdiv.core.alerts import Alert
from streamdiv.store.database import Transaction
from streamdiv.store.records import detect_corruption, parse_alert

MAX_ALERTS = 100_000


def append_alert(transaction: Transaction, site: str, incident_id: str, seq: int, body: str) -> None:
    transaction.execute(
        "INSERT INTO outbox VALUES (?, ?, ?, ?, ?) ON CONFLICT (id, seq) DO NOTHING",
        (get_last_position(transaction) + 1, site, incident_id, seq, body),
    )


def get_last_position(transaction: Transaction) -> int:
    return int(transaction.execute("SELECT coalesce(max(position), 0) FROM outbox").fetchone()[0])


def read_alerts(transaction: Transaction, after: int, limit: int) -> list[tuple[int, Alert | None]]:
    """Return (position, alert) pairs. The alert is None if it was corrupt, and had no intact copy."""
    rows = transaction.execute(
        "SELECT position, id, body FROM outbox WHERE position > ? ORDER BY 1 LIMIT ?", (after, limit)
    )
    entries = []
    for position, incident_id, body in rows.fetchall():
        with detect_corruption("outbox", position=position):
            entries.append((position, parse_alert(body, incident_id) if body else None))
    return entries


def load_checkpoint(
    transaction: Transaction, sink: str, validate_state: Callable[[str], object] = json.loads
) -> tuple[int, str] | None:
    """Return the position and the state of `sink`. `validate_state` raises `ValueError` for a corrupt state."""
    row = transaction.execute("SELECT position, state_json FROM sink_checkpoints WHERE name = ?", (sink,)).fetchone()
    if row and row[1]:
        with detect_corruption("sink_checkpoints", name=sink):
            validate_state(row[1])
    return (row[0], row[1]) if row else None


def save_checkpoint(transaction: Transaction, sink: str, position: int, state_json: str) -> None:
    transaction.execute(
        "INSERT INTO sink_checkpoints VALUES (?, ?, ?) "
        "ON CONFLICT (name) DO UPDATE SET position = excluded.position, state_json = excluded.state_json",
        (sink, position, state_json),
    )


def prune_checkpoints(transaction: Transaction, configured_sinks: Collection[str]) -> None:
    """Delete the checkpoints of all other sinks, so that no alerts are retained for them."""
    for (name,) in transaction.execute("SELECT name FROM sink_checkpoints").fetchall():
        if name not in configured_sinks:
            transaction.execute("DELETE FROM sink_checkpoints WHERE name = ?", (name,))


def prune_alerts(transaction: Transaction) -> list[str]:
    """Delete the alerts that every sink has passed, and all but the newest `MAX_ALERTS`.

    Return the sinks that lose undelivered alerts. The latest alert of each open incident is kept for sinks that are
    added later, and the last row is kept so that numbering continues from it.
    """
    last_position = get_last_position(transaction)
    positions = dict(transaction.execute("SELECT name, position FROM sink_checkpoints").fetchall())
    cutoff = max(min(positions.values(), default=last_position), last_position - MAX_ALERTS)
    transaction.execute(
        "DELETE FROM outbox WHERE position <= ? AND position < ? AND position NOT IN "
        "(SELECT max(position) FROM outbox WHERE id IN (SELECT id FROM incidents WHERE open = 1) GROUP BY id)",
        (cutoff, last_position),
    )
    return [name for name, position in positions.items() if position < cutoff]
