"""What is wrong in a group feature with a high score: which sensors, in what way, and since when."""

from typing import NamedTuple

import numpy as np

from streamdiv.core.alerts import Change
from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.incidents.models import Finding
from streamdiv.detection.prediction.outputs import BASELINES, PREDICTIONS, SCALES
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, RecentSlots, compute_nan_mean, read_recent_slots
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import Indices, State, Table
from streamdiv.detection.state.topology import ANGLE, GROUP_FEATURES
from streamdiv.detection.statistics.outputs import (
    CONDITIONAL_RESIDUAL,
    FLATLINE,
    JITTER,
    OUTLIER,
    RESIDUAL,
    SIGNAL_COUNT,
    STEP_CHANGE,
)
from streamdiv.detection.statistics.table import compute_symptom_scores


class DiagnosisParameters(NamedTuple):
    min_attribution: float = 0.4
    """A sensor is named if it contributes this fraction of what the worst one does."""
    sudden_samples: int = 3
    """The samples that a per-slot statistic needs, and that describe its fault. The joint model needs one fewer."""
    healthy_abs_residual: float = 0.5
    """About the mean absolute normalized residual of a healthy series."""
    repair_residual: float = 1.8
    """A step back from a residual of this size, three deviations, is a repair and no fault."""
    stuck_fraction: float = 0.9
    """A series is stuck if this fraction of its steps is zero."""


PARAMETERS = DiagnosisParameters()


def diagnose_fault(state: State, row: int, members: Indices, slot: int) -> Finding | None:
    """Describe the fault of the group feature `row`, whose series are `members`, at `slot`, if it has one."""
    feature = state.feature_names[int(state[GROUP_FEATURES]["feature"][row])]
    scores = compute_symptom_scores(state[SCORES]["by_statistic"][row])
    symptom = int(scores.argmax())
    recent = read_recent_slots(state, members, slot)
    sampled = np.flatnonzero((recent.residual == recent.residual).any(axis=0))
    is_sudden = symptom >= SIGNAL_COUNT and scores[:SIGNAL_COUNT].max() < 1
    is_step = is_sudden and symptom == STEP_CHANGE
    sudden_samples = PARAMETERS.sudden_samples - bool(state[SCORES]["is_joint"][row])
    sudden_start = sampled[-sudden_samples:][0] if len(sampled) else RING_BUFFER_SLOTS - 1
    start = sudden_start if is_sudden else min(sudden_start, RING_BUFFER_SLOTS - WINDOW_SLOTS // 2)

    evidence, step_changes = _select_evidence(recent, symptom), state[SCALES]["step_change"][members]
    contributions = _compute_contributions(evidence[:, start:], step_changes, symptom)
    order = np.argsort(-contributions, kind="stable")
    order = order[contributions[order] >= PARAMETERS.min_attribution * contributions[order[0]]]
    recent, worst = RecentSlots(*(field[order] for field in recent)), members[order[0]]
    onset = sudden_start if is_step else _estimate_onset(compute_nan_mean(evidence[order], axis=0), sampled, start)
    start = max(start, min(onset, sudden_start))

    values = np.where(recent.residual[:, start:] == recent.residual[:, start:], recent.value[:, start:], np.nan)
    expected_values = np.where(values == values, recent.expected[:, start:], np.nan)
    worst_values = values[0][values[0] == values[0]]
    has_enough = len(worst_values) > PARAMETERS.sudden_samples
    is_constant = has_enough and worst_values.min() == worst_values.max()
    is_stuck = has_enough and np.mean(np.diff(worst_values[len(worst_values) // 3 :]) == 0) > PARAMETERS.stuck_fraction
    is_at_limit = is_constant and worst_values[0] in state[BASELINES][["floor", "ceiling"]][worst].tolist()
    observed, expected = float(compute_nan_mean(values)), float(compute_nan_mean(expected_values))
    change = _classify_change(recent, scores, start, is_stuck and not is_at_limit, is_step)
    if is_step:
        earlier = slice(max(start - PARAMETERS.sudden_samples, 0), start)
        before, after = compute_nan_mean(recent.residual[0, earlier]), compute_nan_mean(recent.residual[0, start:])
        if np.nansum(np.abs(recent.check[0, earlier])) or abs(float(before)) > max(
            abs(float(after)), PARAMETERS.repair_residual
        ):
            return None
        offsets = np.where(recent.check == 0, recent.value - recent.expected, np.nan)[:, earlier]
        expected += float(compute_nan_mean(offsets))  # an offset from before the step is no part of the fault
    if change in ("higher", "lower"):
        change = "higher" if observed > expected else "lower"
    if state[SAMPLES]["signal_type"][members[0]] == ANGLE:
        observed, expected = observed % 360, expected % 360
    return Finding(
        group_feature=row,
        feature=feature,
        change=change,
        basis="peers" if state[PREDICTIONS]["predictor_count"][worst] else "past",
        observed=observed,
        expected=expected,
        score=float(state[SCORES]["score"][row]),
        # A broken relation shows in both of its features, so the other symptoms tell which one is faulty.
        weight=float(np.delete(scores, CONDITIONAL_RESIDUAL).max() + 0.5 * scores[CONDITIONAL_RESIDUAL]),
        onset_slot=slot - (RING_BUFFER_SLOTS - 1 - onset),
        attribution=dict(
            zip(members[order].tolist(), (contributions[order] / contributions[order[0]]).tolist(), strict=True)
        ),
        deviation=float(np.sqrt(compute_nan_mean((values - expected_values) ** 2))),
        stuck_value=float(worst_values[0]) if is_constant else None,
    )


def _select_evidence(recent: RecentSlots, symptom: int) -> Table:
    """Return, by series and slot, a number that is positive where `symptom` shows and about zero elsewhere."""
    if symptom in (FLATLINE, JITTER):
        return recent.flatline if symptom == FLATLINE else recent.jitter
    residuals = recent.conditional_residual if symptom == CONDITIONAL_RESIDUAL else recent.residual
    return np.asarray(np.abs(residuals) - PARAMETERS.healthy_abs_residual)


def _compute_contributions(evidence: Table, step_changes: Table, symptom: int) -> Table:
    if symptom == STEP_CHANGE and step_changes.any():
        return np.asarray(np.abs(step_changes))
    contributions: Table = np.maximum(compute_nan_mean(evidence, axis=1), 0) + 1e-9
    # Over a few samples some healthy sensor is always high. Undoing the asinh separates it from an outlier.
    return np.sinh(contributions) if symptom == OUTLIER else contributions


def _estimate_onset(evidence: Table, sampled: Indices, start: int) -> int:
    """Return the change point from which `evidence` is best described by its strength since `start`."""
    if not len(sampled):
        return start
    strength = np.quantile(evidence[sampled[sampled >= start]], 0.75, method="higher")
    cusum = np.cumsum((np.minimum(evidence[sampled], 1.5 * strength) - strength / 2)[::-1])
    return int(sampled[-1 - cusum.argmax()])


def _classify_change(recent: RecentSlots, scores: Table, start: int, is_stuck: bool, is_step: bool) -> Change:
    symptom, residuals = scores.argmax(), recent.residual[:, start:]
    flatline, jitter = compute_nan_mean(recent.flatline[:, start:]), compute_nan_mean(recent.jitter[:, start:])
    shift, rms = float(compute_nan_mean(residuals)), float(np.sqrt(compute_nan_mean(residuals**2)))
    if is_stuck and not is_step and (flatline > 1 or symptom == FLATLINE):
        return "stuck"
    if is_step or (abs(shift) > 0.7 * rms and (abs(shift) > 0.8 or symptom == RESIDUAL)):
        return "higher" if shift > 0 else "lower"
    # Its steps have their usual size, but its other features no longer explain them.
    has_covariates = not np.isnan(recent.conditional_residual).all()
    if has_covariates and symptom in (CONDITIONAL_RESIDUAL, JITTER) and abs(flatline) < 0.5 and scores[RESIDUAL] < 0.5:
        return "relation"
    return "noisier" if jitter > 0.8 and flatline < -0.2 and scores[JITTER] > 0.3 * scores.max() else "shape"
