"""The state machine of one fault: whether it may be learned from, and when it is over."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.core.alerts import Reason
from streamdiv.detection.calibration.outputs import SCORES, set_minor
from streamdiv.detection.health.outputs import HEALTH, QUANTITIES
from streamdiv.detection.incidents.models import FaultState, Finding
from streamdiv.detection.ingest.outputs import SENSOR_CLOCKS
from streamdiv.detection.joint.outputs import DEVIATING, JOINT_SERIES, NEW_NORMAL, NORMAL, accept_operating_point
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.prediction.outputs import BASELINES
from streamdiv.detection.sampling.outputs import INTERVALS, resolve_series_settings
from streamdiv.detection.state.ring_buffer import compute_nan_mean, read_recent_slots
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW
from streamdiv.detection.state.topology import SERIES
from streamdiv.detection.totals import add_accepted_shift


class LifecycleParameters(NamedTuple):
    severe_score: float = 2.0
    """A fault with this score against its peers never becomes the new normal."""
    severe_residual: float = 2.6
    """Nor does one with this mean residual, about seven deviations. With few readings the score lags behind it."""
    recovery_score: float = 0.6
    """Well below 1, so that a score near the threshold is one incident."""
    recovery_ticks: int = 2
    sustained_ticks: int = 5
    """A mild fault that ends sooner may have been a false alarm, and is learned from."""
    new_normal_ticks: int = 12 * WINDOW_SLOTS // HOP_SLOTS
    """A mild fault, or one that only its own past shows, becomes the new normal when it has lasted this long."""
    max_omitted_slots: int = 2 * WINDOW_SLOTS
    """A fault expires when its feature is missing for longer than any statistic looks back."""
    rediagnosis_ratio: float = 1.25
    """A finding replaces the previous one if its score is this many times higher."""
    repair_fraction: float = 0.25
    """Unless its deviation is under this fraction of the previous one: scores lag, so it describes the repair."""
    max_idle_fraction: float = 0.25
    """A series that read too low cannot recover while more of its samples than this are at its floor."""


PARAMETERS = LifecycleParameters()


def update_finding(
    pipeline: Pipeline, fault: FaultState, finding: Finding, slot: int, is_dismissed: bool = False
) -> None:
    """Apply a new `finding` on the group feature of `fault`."""
    known = fault.finding
    has_stuck = finding.change != known.change and finding.stuck_value is not None and known.stuck_value is None
    has_moved = known.change == "stuck" and finding.change in ("higher", "lower") and finding.stuck_value is None
    is_repair = finding.change != "stuck" and finding.deviation < PARAMETERS.repair_fraction * known.deviation
    has_grown = finding.score > PARAMETERS.rediagnosis_ratio * known.score and not is_repair
    has_grown |= finding.deviation > Finding.GROWTH_RATIO * known.deviation
    has_spread = finding.score >= PARAMETERS.severe_score and finding.worst_series not in known.attribution
    if finding is known or has_stuck or has_moved or has_grown or has_spread:
        fault.finding = finding.model_copy(update={"onset_slot": min(finding.onset_slot, known.onset_slot)})
        fault.is_changed = True
        pipeline.set_alert(finding.group_feature, list(finding.attribution))
    if fault.is_minor and not is_dismissed and _is_significant(pipeline, finding, slot):
        fault.finding = finding.model_copy(update={"onset_slot": fault.finding.onset_slot})
        fault.is_minor, fault.is_changed = False, True
    set_minor(pipeline.state, finding.group_feature, fault.is_minor)
    fault.finding.stuck_value, fault.score, fault.recovered_ticks = finding.stuck_value, finding.score, 0
    if _is_severe(pipeline, fault, slot):
        pipeline.suspend_learning(finding.group_feature, fault.finding.onset_slot)


def advance_fault(pipeline: Pipeline, fault: FaultState, slot: int) -> Reason | None:
    """Count the tick at `slot`. Return why `fault` is over, if it is."""
    finding = fault.finding
    score = float(pipeline.state[SCORES]["score"][finding.group_feature])
    if _is_feature_missing(pipeline, finding):
        return "expired"
    if np.isnan(score):
        return None
    fault.score, fault.tick_count = score, fault.tick_count + 1
    if pipeline.state[SCORES]["is_joint"][finding.group_feature]:
        return _advance_joint_fault(pipeline, fault)
    if score >= PARAMETERS.recovery_score or _is_shifted(pipeline, finding, slot):
        fault.recovered_ticks = 0
        # Only peers, or a constant value, can show that a lasting change is still wrong.
        is_confirmed = finding.basis == "peers" or finding.stuck_value is not None
        fault.mild_ticks = max(fault.mild_ticks + (-1 if is_confirmed and _is_severe(pipeline, fault, slot) else 1), 0)
        if fault.tick_count >= PARAMETERS.sustained_ticks:
            pipeline.suspend_learning(finding.group_feature, finding.onset_slot)
    elif _is_observable(pipeline, finding, slot):
        fault.recovered_ticks += 1
    if fault.recovered_ticks >= PARAMETERS.recovery_ticks:
        return "recovered"
    return "new-normal" if fault.mild_ticks >= PARAMETERS.new_normal_ticks else None


def end_fault(pipeline: Pipeline, fault: FaultState, slot: int, reason: Reason) -> None:
    finding = fault.finding
    if finding.check:
        if reason == "accepted" or (reason == "new-normal" and finding.check != "duration"):
            pipeline.accept_health_fault(finding.worst_series, slot)
        return
    pipeline.set_alert(finding.group_feature, [])
    set_minor(pipeline.state, finding.group_feature, False)
    if reason in ("accepted", "new-normal"):
        if finding.change in ("higher", "lower"):
            add_accepted_shift(pipeline.state, list(finding.attribution), finding.observed - finding.expected)
        members = pipeline.index.get_members(finding.group_feature)
        if pipeline.state[SCORES]["is_joint"][finding.group_feature]:
            accept_operating_point(pipeline.state, members, slot)
        else:
            pipeline.reset_series(members, slot)


def _advance_joint_fault(pipeline: Pipeline, fault: FaultState) -> Reason | None:
    """Follow the episode of the joint model. A series may also recover while the fault of another goes on."""
    statuses = pipeline.state[JOINT_SERIES]["status"][list(fault.finding.attribution)]
    if (statuses == NEW_NORMAL).any():
        return "new-normal"
    if (statuses == DEVIATING).any():
        fault.recovered_ticks = 0
    else:
        fault.recovered_ticks += PARAMETERS.recovery_ticks if (statuses == NORMAL).all() else 1
    return "recovered" if fault.recovered_ticks >= PARAMETERS.recovery_ticks else None


def _is_significant(pipeline: Pipeline, finding: Finding, slot: int) -> bool:
    """Return whether `finding` matters to the user. Only reporting depends on this, so no setting adds an alert."""
    settings, health = (
        resolve_series_settings(pipeline.state, pipeline.settings, finding.worst_series),
        pipeline.state[HEALTH][finding.worst_series],
    )
    if health["is_failing"] or health["end_slot"] > slot:  # its health fault says more
        return False
    if finding.change == "stuck":
        return True
    if finding.change not in ("higher", "lower"):
        has_full_window = slot - health["failed_slot"] > WINDOW_SLOTS  # a shape cannot be told from a few samples
        return bool(has_full_window) and finding.deviation >= (settings.min_change or 0)
    shift = math.copysign(finding.observed - finding.expected, 1 if finding.change == "higher" else -1)
    return is_significant_shift(pipeline, finding.worst_series, shift)


def is_significant_shift(pipeline: Pipeline, row: int, shift: float) -> bool:
    """Return whether a `shift` of the series `row` has a direction and a size that matter to the user."""
    state, settings = pipeline.state, resolve_series_settings(pipeline.state, pipeline.settings, row)
    accuracy = state[QUANTITIES]["accuracy"][state[SERIES]["feature"][row]]
    is_large = abs(shift) >= (accuracy if settings.min_change is None else settings.min_change)
    return bool(is_large) and settings.direction in ("both", "higher" if shift > 0 else "lower")


def _is_severe(pipeline: Pipeline, fault: FaultState, slot: int) -> bool:
    is_stuck = fault.finding.stuck_value is not None
    return fault.score >= PARAMETERS.severe_score or is_stuck or _is_shifted(pipeline, fault.finding, slot)


def _is_shifted(pipeline: Pipeline, finding: Finding, slot: int) -> bool:
    recent = read_recent_slots(pipeline.state, np.array(list(finding.attribution)), slot, WINDOW_SLOTS // 2)
    return abs(float(compute_nan_mean(recent.residual))) >= PARAMETERS.severe_residual


def _is_feature_missing(pipeline: Pipeline, finding: Finding) -> bool:
    """Return whether the sensor has long sent only its other features. A silence reports that."""
    state, row = pipeline.state, finding.worst_series
    sensor, intervals = state[SERIES]["sensor"][row], state[INTERVALS][row]
    omitted_slots = state[SENSOR_CLOCKS]["last_reading_slot"][sensor] - intervals["last_reading_slot"]
    return bool(sensor != NO_ROW and not intervals["is_on_change"] and omitted_slots > PARAMETERS.max_omitted_slots)


def _is_reporting(pipeline: Pipeline, finding: Finding, slot: int) -> bool:
    return bool(slot - pipeline.state[INTERVALS]["last_reading_slot"][finding.worst_series] < WINDOW_SLOTS)


def _is_observable(pipeline: Pipeline, finding: Finding, slot: int) -> bool:
    """Return whether a low score is evidence of recovery. It is not while the sensor is silent, stuck or idle."""
    values = read_recent_slots(pipeline.state, np.array([finding.worst_series]), slot, WINDOW_SLOTS // 2).value
    values = values[values == values]
    if not len(values):
        return _is_reporting(pipeline, finding, slot)
    if (values == finding.stuck_value).all():
        return False
    idle_fraction = (values == pipeline.state[BASELINES]["floor"][finding.worst_series]).mean()
    return finding.change != "lower" or bool(idle_fraction <= PARAMETERS.max_idle_fraction)
