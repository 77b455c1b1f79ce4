"""Dead letters: the alerts that a sink has rejected, kept so that an operator can resend them."""

from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_datetime
from streamdiv.store.database import Transaction
from streamdiv.store.records import DeadLetter, detect_corruption, parse_alert

_SELECTION = "sink = coalesce(?, sink) AND id = coalesce(?, id)"
"""Matches a sink and an incident id, either of which may be NULL for all."""


def save_dead_letter(transaction: Transaction, sink: str, alert: Alert, reason: str, now: int, max_count: int) -> None:
    """Store `alert`, and delete the oldest dead letters of `sink` beyond `max_count`."""
    (position,) = transaction.execute("SELECT coalesce(max(position), 0) + 1 FROM dead_letters").fetchone()
    transaction.execute(
        "INSERT INTO dead_letters VALUES (?, ?, ?, ?, ?, ?, 0, ?) "
        "ON CONFLICT (sink, id, seq) DO UPDATE SET time = excluded.time, reason = excluded.reason, resending = 0",
        (position, sink, alert.id, alert.seq, now, reason, alert.model_dump_json()),
    )
    transaction.execute(
        "DELETE FROM dead_letters WHERE sink = ? AND position <= "
        "(SELECT position FROM dead_letters WHERE sink = ? ORDER BY position DESC LIMIT 1 OFFSET ?)",
        (sink, sink, max_count),
    )


def list_dead_letters(transaction: Transaction, sink: str | None, incident_id: str | None) -> list[DeadLetter]:
    """Return the selected dead letters, in the order of their first rejection."""
    rows = transaction.execute(
        f"SELECT position, sink, id, time, reason, resending, body FROM dead_letters WHERE {_SELECTION} ORDER BY 1",
        (sink, incident_id),
    )
    letters = []
    for position, sink_name, alert_id, time, reason, resending, body in rows.fetchall():
        with detect_corruption("dead_letters", position=position):
            alert, rejected_at = parse_alert(body, alert_id), to_datetime(time)
            letters.append(
                DeadLetter(sink=sink_name, rejected_at=rejected_at, reason=reason, resending=resending, alert=alert)
            )
    return letters


def count_by_sink(transaction: Transaction) -> dict[str, int]:
    return dict(transaction.execute("SELECT sink, count(*) FROM dead_letters GROUP BY sink").fetchall())


def request_resend(transaction: Transaction, sink: str, incident_id: str | None) -> int:
    """Mark the selected dead letters for resending, and return their number."""
    statement = f"UPDATE dead_letters SET resending = 1 WHERE {_SELECTION}"
    return transaction.execute(statement, (sink, incident_id)).rowcount


def delete_dead_letters(
    transaction: Transaction, sink: str | None, incident_id: str | None, seq: int | None = None
) -> int:
    """Delete the selected dead letters, and return their number."""
    statement = f"DELETE FROM dead_letters WHERE {_SELECTION} AND seq = coalesce(?, seq)"
    return transaction.execute(statement, (sink, incident_id, seq)).rowcount
