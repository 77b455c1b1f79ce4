"""Faults that the health checks have found. Each concerns one series."""

import math

from streamdiv.core.alerts import CHECKS, Basis, Change, Check, Reason
from streamdiv.core.times import SECOND
from streamdiv.detection.health.outputs import (
    DURATION,
    FLATLINE,
    HEALTH,
    IMPLAUSIBLE,
    LONG_USE,
    OUT_OF_RANGE,
    PERIOD_SHIFT,
    STOPPED_CYCLING,
    compute_health_score,
)
from streamdiv.detection.incidents.models import FaultState, Finding, Incident
from streamdiv.detection.incidents.summary import is_opening
from streamdiv.detection.ingest.outputs import SiteClock
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import Row, State
from streamdiv.detection.state.topology import SERIES
from streamdiv.numerics.jit import pin_signature


def describe_health_fault(state: State, row: int, slot: int) -> Finding:
    """Describe the latest health fault of the series `row`."""
    health, series = state[HEALTH][row], state[SERIES][row]
    check, observed, expected = int(health["check"]), float(health["observed"]), float(health["expected"])
    record = state[SLOT_RECORDS][row, health["failed_slot"] % RING_BUFFER_SLOTS]
    is_predicted = record["slot"] == health["failed_slot"].astype("int32") and not math.isnan(record["expected"])
    if is_predicted and health["has_peers"] and record["check"] == check:
        expected = float(record["expected"])  # its own regressions are more exact than the site median
    basis: Basis = "range" if check == OUT_OF_RANGE else "peers" if health["has_peers"] else "past"
    change: Change = "stuck" if check == FLATLINE else "higher" if observed > expected else "lower"
    feature = state.feature_names[int(series["feature"])]
    if check == DURATION:
        change, slot_seconds = (
            _classify_duration_fault(health, feature),
            SiteClock(state).window / WINDOW_SLOTS / SECOND,
        )
        observed = observed if health["symptom"] == PERIOD_SHIFT else slot - int(health["onset_slot"])
        observed, expected = observed * slot_seconds, expected * slot_seconds
    score = pin_signature(compute_health_score)(check, int(health["onset_slot"]), slot)
    return Finding(
        group_feature=int(series["group_feature"]),
        feature=feature,
        change=change,
        basis=basis,
        observed=observed,
        expected=observed if math.isnan(expected) else expected,
        score=score,
        weight=score,
        onset_slot=int(health["onset_slot"]),
        attribution={row: 1.0},
        check=_get_check_name(check),
        is_recurring=bool(health["episode_count"] > 1),
    )


def _get_check_name(check: int) -> Check | None:
    return CHECKS[IMPLAUSIBLE if check == OUT_OF_RANGE else check]


def _classify_duration_fault(health: Row, feature: str) -> Change:
    """Return `higher` for on or open, `lower` for off or closed, and `noisier` or `shape` for a changed period."""
    if health["symptom"] == STOPPED_CYCLING:
        return "stuck"
    if health["symptom"] == PERIOD_SHIFT:
        return "noisier" if health["observed"] < health["expected"] else "shape"
    # Contacts report either 0 or 1 for open, so their brief state is taken as the open one.
    is_active = health["symptom"] == LONG_USE if is_opening(feature) else health["is_overdue_on"]
    return "higher" if is_active else "lower"


def open_health_fault(pipeline: Pipeline, row: int, slot: int) -> FaultState:
    """Start to track the health fault of the series `row`, and discard what was learned from its samples."""
    finding = describe_health_fault(pipeline.state, row, slot)
    if finding.basis != "range":
        pipeline.invalidate_samples(row, finding.onset_slot, slot)
    return FaultState(group=int(pipeline.state[SERIES]["group"][row]), finding=finding, score=finding.score)


def advance_health_fault(pipeline: Pipeline, fault: FaultState, slot: int) -> Reason | None:
    """Count the tick at `slot`. Return why `fault` is over, if it is."""
    known, health = fault.finding, pipeline.state[HEALTH][fault.finding.worst_series]
    if not health["is_failing"] and slot >= health["end_slot"]:
        fault.is_changed |= not fault.is_dormant
        fault.score, fault.is_dormant = 0.0, True
        if slot < health["close_slot"]:
            return None
        return "new-normal" if health["is_new_normal"] else "recovered"
    check, is_recurring = int(health["check"]), int(health["episode_count"]) > 1
    fault.score = pin_signature(compute_health_score)(check, int(health["onset_slot"]), slot)
    is_new_symptom = check == DURATION and _classify_duration_fault(health, known.feature) != known.change
    if (
        fault.is_dormant
        or (_get_check_name(check), is_recurring) != (known.check, known.is_recurring)
        or is_new_symptom
    ):
        fault.finding = describe_health_fault(pipeline.state, known.worst_series, slot)
        fault.is_changed, fault.is_dormant = True, False
    return None


def remove_failed_series(pipeline: Pipeline, fault: FaultState, incident: Incident) -> list[FaultState]:
    """Take the series of the new health `fault` out of the statistical faults of `incident`, since it explains them.

    Return those that have no series left.
    """
    if not fault.finding.check or fault.finding.basis == "range":
        return []
    row = fault.finding.worst_series
    explained = {row, int(pipeline.state[SERIES]["site_series"][row])}
    others = [
        other for other in incident.faults if not other.finding.check and explained & other.finding.attribution.keys()
    ]
    for finding in (other.finding for other in others):
        finding.attribution = {series: part for series, part in finding.attribution.items() if series not in explained}
    return [other for other in others if not other.finding.attribution]
