"""The evidence that is kept for an incident: one record, out of those of all its alerts."""

import math
import zlib

from streamdiv.core.alerts import Alert
from streamdiv.detection.results import Evidence
from streamdiv.store.database import Transaction
from streamdiv.store.records import detect_corruption


def select_evidence(peak: Evidence | None, resolution: Evidence | None) -> Evidence | None:
    """Return an incident's evidence, given that of its highest-scoring alert and that of its resolving alert, if any.

    The traces in `resolution` cover more of the fault, but its window may be normal again, so the densities always
    come from `peak`.
    """
    if peak and resolution and resolution.traces:
        return resolution.model_copy(update={"densities": peak.densities})
    return peak


def save_evidence(transaction: Transaction, alert: Alert, evidence: Evidence) -> None:
    """Store `evidence` for the incident of `alert`, unless the stored evidence has a higher score."""
    score = alert.score
    if alert.status == "resolved":
        peak = load_evidence(transaction, alert.id)
        if (selected := select_evidence(peak, evidence)) and selected is not peak:
            score, evidence = math.inf, selected
    transaction.execute(
        "INSERT INTO evidence VALUES (?, ?, ?) ON CONFLICT (id) "
        "DO UPDATE SET score = excluded.score, body = excluded.body WHERE excluded.score >= evidence.score",
        (alert.id, score, zlib.compress(evidence.model_dump_json().encode())),
    )


def load_evidence(transaction: Transaction, incident_id: str) -> Evidence | None:
    row = transaction.execute("SELECT body FROM evidence WHERE id = ?", (incident_id,)).fetchone()
    with detect_corruption("evidence", id=incident_id):
        return Evidence.model_validate_json(zlib.decompress(row[0])) if row else None
