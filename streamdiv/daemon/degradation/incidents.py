"""Degradations as incidents, so that they reach the sinks through the outbox, and can be muted and accepted."""

from datetime import datetime
from hashlib import blake2b

from pydantic import TypeAdapter

from streamdiv.core.alerts import Alert, Reason
from streamdiv.core.times import to_micros
from streamdiv.daemon.status import Degradation
from streamdiv.store import incidents, mutes
from streamdiv.store.database import Transaction
from streamdiv.store.metadata import parse_metadata, write_metadata

_DEGRADATIONS = TypeAdapter(list[Degradation])


def load_degradations(transaction: Transaction) -> list[Degradation]:
    return parse_metadata(transaction, "degradations", _DEGRADATIONS.validate_json) or []


def save_degradations(
    transaction: Transaction, degradations: list[Degradation], alerts: list[Alert], now: datetime
) -> list[Alert]:
    """Store the active `degradations` and the `alerts` about their changes. Return the alerts as stored."""
    write_metadata(transaction, "degradations", _DEGRADATIONS.dump_json(degradations).decode())
    active_mutes = mutes.list_active(transaction, to_micros(now))
    return [stored for alert in alerts if (stored := incidents.record_alert(transaction, alert, None, active_mutes))]


def make_incident_id(degradation: Degradation, now: datetime) -> str:
    return blake2b(repr((degradation.cause, degradation.site, now.isoformat())).encode(), digest_size=5).hexdigest()


def build_alert(degradation: Degradation, default_site: str, now: datetime, reason: Reason | None = None) -> Alert:
    """Return the alert that opens or updates the incident or, with `reason`, resolves it. The store numbers it.

    Subscribers validate `kind` and `basis` against fixed lists. `silence` is the kind that means missing data.
    """
    return Alert(
        id=degradation.incident or make_incident_id(degradation, now),
        seq=0,
        kind="silence",
        status="resolved" if reason else "firing",
        time=now,
        started=degradation.since or now,
        site=degradation.site or default_site,
        score=0 if reason else 1,
        groups=degradation.subjects if degradation.cause == "unscored-groups" else [],
        sensors=[],
        basis="rhythm",
        features=[],
        summary=f"{'No longer reported' if reason else 'Detection is degraded'}: {degradation.summary}",
        reason=reason,
        degradation=degradation.cause,
    )
