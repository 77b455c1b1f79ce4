"""Incidents and their alerts. Each alert is released to the outbox unless a mute withholds it."""

from collections.abc import Sequence
from datetime import datetime

from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_micros
from streamdiv.detection.results import Evidence
from streamdiv.store import mutes, outbox
from streamdiv.store.database import Transaction
from streamdiv.store.evidence import load_evidence, save_evidence
from streamdiv.store.records import Incident, Mute, detect_corruption, parse_alert

MAX_RESOLVED_INCIDENTS = 1000
MAX_ALERTS_PER_INCIDENT = 50
_NONE_RELEASED = -1
"""The `released_seq` of an incident that has no alert in the outbox yet."""


def record_alert(
    transaction: Transaction, alert: Alert, evidence: Evidence | None, active_mutes: Sequence[Mute]
) -> Alert | None:
    """Store `alert`, and return it as stored. Return None if it does not continue its incident's history."""
    stored = _renumber_alert(alert, get_latest_alert(transaction, alert.id))
    if stored is None:
        return None
    body = stored.model_dump_json()
    transaction.execute(
        "INSERT INTO incidents VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT (id) "
        "DO UPDATE SET open = excluded.open, time = excluded.time, latest_alert = excluded.latest_alert",
        (alert.id, alert.site, int(alert.status != "resolved"), to_micros(alert.time), _NONE_RELEASED, body),
    )
    transaction.execute(
        "INSERT INTO alerts VALUES (?, ?, ?) ON CONFLICT (id, seq) DO UPDATE SET body = excluded.body",
        (alert.id, stored.seq, body),
    )
    if evidence is not None:
        save_evidence(transaction, alert, evidence)
    _release_alerts(transaction, stored, active_mutes)
    transaction.execute(
        "DELETE FROM alerts WHERE id = ? AND seq > 0 AND seq <= ?", (alert.id, stored.seq - MAX_ALERTS_PER_INCIDENT + 1)
    )
    return stored


def _renumber_alert(alert: Alert, previous: Alert | None) -> Alert | None:
    """Make `alert` follow `previous`, so that each incident fires once and resolves once.

    A journal replay by a newer release may produce a different sequence of alerts.
    """
    if previous is None:
        return None if alert.status == "resolved" else alert.model_copy(update={"seq": 0, "status": "firing"})
    if previous.status == "resolved":
        return None
    status = "resolved" if alert.status == "resolved" else "updated"
    return alert.model_copy(update={"seq": previous.seq + 1, "status": status})


def _release_alerts(transaction: Transaction, latest: Alert, active_mutes: Sequence[Mute]) -> None:
    """Append the incident's unreleased alerts to the outbox, unless it is muted.

    The resolution of an incident whose opening was released is never muted.
    """
    (released_seq,) = transaction.execute("SELECT released_seq FROM incidents WHERE id = ?", (latest.id,)).fetchone()
    can_withhold = latest.status != "resolved" or released_seq == _NONE_RELEASED
    if can_withhold and _find_mute_end(transaction, latest, active_mutes):
        return
    rows = transaction.execute(
        "SELECT seq, body FROM alerts WHERE id = ? AND seq > ? ORDER BY 1", (latest.id, released_seq)
    )
    for seq, body in rows.fetchall():
        outbox.append_alert(transaction, latest.site, latest.id, seq, body)
    transaction.execute("UPDATE incidents SET released_seq = ? WHERE id = ?", (latest.seq, latest.id))


def _find_mute_end(transaction: Transaction, latest: Alert, active_mutes: Sequence[Mute]) -> datetime | None:
    """Between its episodes a recurring incident names no group, so mutes apply to the last alert that named any."""
    if active_mutes and not latest.groups:
        rows = transaction.execute("SELECT id, seq, body FROM alerts WHERE id = ? ORDER BY seq DESC", (latest.id,))
        latest = next((alert for row in rows.fetchall() if (alert := _parse_past_alert(*row)).groups), latest)
    return mutes.find_mute_end(latest, active_mutes)


def release_unmuted(transaction: Transaction, now: int) -> None:
    """Delete the expired mutes, and release the alerts of the open incidents that are no longer muted."""
    mutes.delete_expired(transaction, now)
    active_mutes = mutes.list_active(transaction, now)
    for alert in list_open_alerts(transaction):
        _release_alerts(transaction, alert, active_mutes)


def get_latest_alert(transaction: Transaction, incident_id: str) -> Alert | None:
    row = transaction.execute("SELECT latest_alert FROM incidents WHERE id = ?", (incident_id,)).fetchone()
    return _parse_latest_alert(incident_id, row[0]) if row else None


def _parse_latest_alert(incident_id: str, body: str) -> Alert:
    with detect_corruption("incidents", id=incident_id):
        return parse_alert(body, incident_id)


def _parse_past_alert(incident_id: str, seq: int, body: str) -> Alert:
    with detect_corruption("alerts", id=incident_id, seq=seq):
        return parse_alert(body, incident_id)


def list_open_alerts(transaction: Transaction) -> list[Alert]:
    """Return the latest alert of each open incident."""
    rows = transaction.execute("SELECT id, latest_alert FROM incidents WHERE open = 1 ORDER BY time, id")
    return [_parse_latest_alert(*row) for row in rows.fetchall()]


def count_open(transaction: Transaction) -> int:
    return int(transaction.execute("SELECT count(*) FROM incidents WHERE open = 1").fetchone()[0])


def list_incidents(
    transaction: Transaction, now: int, site: str | None, limit: int, open_only: bool, history: bool
) -> list[Incident]:
    """Return open incidents before resolved ones, each newest first. With `history`, include their alerts."""
    rows = transaction.execute(
        "SELECT id, latest_alert FROM incidents WHERE site = coalesce(?, site) AND open >= ? "
        "ORDER BY open DESC, time DESC, id LIMIT ?",
        (site, int(open_only), limit),
    )
    alerts = [_parse_latest_alert(*row) for row in rows.fetchall()]
    active_mutes = mutes.list_active(transaction, now)
    return [_build_incident(transaction, alert, active_mutes, history) for alert in alerts]


def get_incident(transaction: Transaction, now: int, incident_id: str) -> Incident | None:
    """Return the incident with its alerts and evidence."""
    if (latest := get_latest_alert(transaction, incident_id)) is None:
        return None
    incident = _build_incident(transaction, latest, mutes.list_active(transaction, now), history=True)
    incident.evidence = load_evidence(transaction, incident_id)
    return incident


def _build_incident(transaction: Transaction, latest: Alert, active_mutes: Sequence[Mute], history: bool) -> Incident:
    incident = Incident(latest=latest)
    if latest.status != "resolved":
        incident.muted_until = _find_mute_end(transaction, latest, active_mutes)
    if history:
        rows = transaction.execute(
            "SELECT id, seq, body FROM alerts WHERE id = ? AND seq < ? ORDER BY seq", (latest.id, latest.seq)
        )
        incident.alerts = [*(_parse_past_alert(*row) for row in rows.fetchall()), latest]
    return incident


def prune_resolved(transaction: Transaction) -> None:
    """Delete all but the newest `MAX_RESOLVED_INCIDENTS` resolved incidents."""
    transaction.execute(
        "DELETE FROM incidents WHERE open = 0 AND id NOT IN "
        "(SELECT id FROM incidents WHERE open = 0 ORDER BY time DESC, id LIMIT ?)",
        (MAX_RESOLVED_INCIDENTS,),
    )
    for table in ("alerts", "evidence"):
        transaction.execute(f"DELETE FROM {table} WHERE id NOT IN (SELECT id FROM incidents)")
