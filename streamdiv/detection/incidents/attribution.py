"""Findings for the group features with high scores, except those that only reflect a change elsewhere."""

import numpy as np

from streamdiv.detection.calibration.outputs import SCORES, override_score
from streamdiv.detection.incidents.diagnosis import diagnose_fault
from streamdiv.detection.incidents.fault_lifecycle import PARAMETERS as LIFECYCLE_PARAMETERS
from streamdiv.detection.incidents.models import Finding
from streamdiv.detection.joint.outputs import JOINT_SERIES
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.sampling.outputs import SAMPLES, SERIES_SETTINGS
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, compute_nan_mean, read_recent_slots
from streamdiv.detection.state.slots import HOP_SLOTS
from streamdiv.detection.state.tables import Indices
from streamdiv.detection.state.topology import GROUP_FEATURES, SERIES, SITE_GROUP
from streamdiv.detection.statistics.outputs import FLATLINE
from streamdiv.detection.statistics.table import compute_symptom_scores


def find_faults(pipeline: Pipeline, rows: Indices, slot: int) -> list[Finding]:
    """Diagnose the group features `rows`. The score of one that is not at fault is lowered."""
    state, severe_score, findings = pipeline.state, LIFECYCLE_PARAMETERS.severe_score, []
    table = state[GROUP_FEATURES]
    changing_features = table["feature"][table["is_site_wide"] & (table["is_alerted"] | (state[SCORES]["score"] >= 1))]
    for row in rows.tolist():
        members = pipeline.index.get_members(row)
        members = members[~state[SERIES_SETTINGS]["is_context"][members]]
        if state[SCORES]["is_joint"][row]:  # the model has already told a faulty series from those that it predicts
            members = members[state[JOINT_SERIES]["is_named"][members]]
            if not len(members):
                continue
        finding = diagnose_fault(state, row, members, slot) if len(members) else None
        is_candidate = not table["is_alerted"][row] and table["group"][row] != SITE_GROUP
        if finding is None:
            override_score(state, row, 0.0)
        elif is_candidate and _is_caused_by_peer(pipeline, finding, slot):
            override_score(state, row, _get_flatline_score(pipeline, row))
        elif is_candidate and finding.score < severe_score and table["feature"][row] in changing_features:
            override_score(state, row, finding.score / severe_score)  # a change of the whole site is never uniform
        else:
            findings.append(finding)
    return findings


def find_reported_group(pipeline: Pipeline, finding: Finding, slot: int) -> int:
    """Return the group to name. A site median stands for one group if no other reports, or one of two has moved."""
    state, index = pipeline.state, pipeline.index
    if (group := int(index.reported_groups[finding.group_feature])) != SITE_GROUP:
        return group
    rows = index.sensor_series[state[SERIES]["site_series"][index.sensor_series] == finding.worst_series]
    groups = np.unique(state[SERIES]["group"][rows[state[SAMPLES]["slot"][rows] > slot - RING_BUFFER_SLOTS]])
    if len(groups) == 2 and finding.change in ("higher", "lower"):
        owners = state[SERIES]["group_feature"][rows[np.isin(state[SERIES]["group"][rows], groups)]]
        shifts = {owner: _measure_shift(pipeline, owner, finding.onset_slot, slot) for owner in set(owners.tolist())}
        moved = [owner for owner, shift in shifts.items() if shift > abs(finding.observed - finding.expected) / 2]
        groups = state[GROUP_FEATURES]["group"][moved]
    return int(groups[0]) if len(groups) == 1 else SITE_GROUP


def _get_flatline_score(pipeline: Pipeline, row: int) -> float:
    """Return the one score of a group feature that its peers do not affect."""
    return float(compute_symptom_scores(pipeline.state[SCORES]["by_statistic"][row])[FLATLINE])


def _is_caused_by_peer(pipeline: Pipeline, finding: Finding, slot: int) -> bool:
    """Two groups predict each other, so a fault shows in both. It belongs to the one whose values changed."""
    if pipeline.index.feature_members.ranges["group_count"][finding.worst_series] != 2:
        return False
    own, peer = finding.group_feature, pipeline.state[GROUP_FEATURES]["peers"][finding.group_feature, 0]
    if _get_flatline_score(pipeline, own) >= 1:
        return False
    own_shift, peer_shift = (_measure_shift(pipeline, row, finding.onset_slot, slot) for row in (own, peer))
    return _get_flatline_score(pipeline, peer) >= 1 or peer_shift > own_shift


def _measure_shift(pipeline: Pipeline, row: int, onset_slot: int, slot: int) -> float:
    """Return the largest change of a mean value in the group feature `row`, from before `onset_slot` to after it."""
    values = read_recent_slots(pipeline.state, pipeline.index.get_members(row), slot).value
    split = max(RING_BUFFER_SLOTS - 1 - slot + onset_slot, 1)
    before, after = values[:, max(split - HOP_SLOTS // 2, 0) : split], values[:, split:]
    return float(np.abs(compute_nan_mean(after, axis=1) - compute_nan_mean(before, axis=1)).max())
