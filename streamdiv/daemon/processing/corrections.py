"""An operator's corrections as journal entries: how they are encoded, applied to a detector, and listed."""

import hashlib

from pydantic import TypeAdapter

from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_datetime
from streamdiv.detection.detector import Detector
from streamdiv.detection.results import Output
from streamdiv.store import corrections
from streamdiv.store.database import Transaction
from streamdiv.store.journal import Entry
from streamdiv.store.records import Correction

CORRECTION_KINDS = frozenset({"accept", "dismiss", "reset", "undo"})
DISMISS_BODY = TypeAdapter(list[Alert])
"""All alerts of the incident, because a detector forgets a resolved one."""
RESET_BODY = TypeAdapter(tuple[str, str])
"""The sensor's name and group. The body of `accept` is an incident id, and that of `undo` a correction id."""


def apply_correction(detector: Detector, entry: Entry) -> Output:
    """Raise `UserError` if `entry` no longer applies, as when its incident has resolved since it was written."""
    match entry.kind:
        case "accept":
            return detector.accept_incident(entry.body.decode(), correction_id=_compute_id(entry))
        case "dismiss":
            return detector.dismiss_incident(DISMISS_BODY.validate_json(entry.body))
        case "reset":
            return detector.reset_sensor(*RESET_BODY.validate_json(entry.body), correction_id=_compute_id(entry))
    detector.undo_correction(entry.body.decode())
    return Output()


def record_correction(transaction: Transaction, entry: Entry) -> None:
    if entry.kind == "undo":
        corrections.delete_correction(transaction, entry.body.decode())
    else:
        is_in_force = entry.kind == "dismiss" and DISMISS_BODY.validate_json(entry.body)[0].kind == "anomaly"
        corrections.save_correction(transaction, describe_correction(entry), is_retained=is_in_force)


def describe_correction(entry: Entry) -> Correction:
    correction_id, site, time = _compute_id(entry), entry.site, to_datetime(entry.time)
    match entry.kind:
        case "dismiss":
            alert = DISMISS_BODY.validate_json(entry.body)[0]
            return Correction(id=alert.id, kind="dismiss", time=time, site=site, incident=alert.id)
        case "reset":
            sensor, group = RESET_BODY.validate_json(entry.body)
            return Correction(id=correction_id, kind="reset", time=time, site=site, group=group, sensor=sensor)
    return Correction(
        id=correction_id, kind="accept", time=time, site=site, incident=entry.body.decode(errors="replace")
    )


def _compute_id(entry: Entry) -> str:
    return "c" + hashlib.sha256(ascii((entry.site, entry.kind, entry.time, entry.body)).encode()).hexdigest()[:9]
