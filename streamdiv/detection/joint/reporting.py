"""Giving a block's score to its group features, and telling incident tracking which series explain it."""

import numpy as np

from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.joint.attribution import attribute_score, find_deviating_members
from streamdiv.detection.joint.model import JointModel
from streamdiv.detection.joint.outputs import DEVIATING, JOINT_SERIES, NORMAL, UNINVOLVED
from streamdiv.detection.state.tables import Indices, State, Table
from streamdiv.detection.state.topology import SERIES
from streamdiv.detection.statistics.table import find_statistic

_MAX_UNNAMED_SCORE = 0.3  # well below the recovery threshold, since other series explain the score


def raise_scores(state: State, rows: Indices, score: float) -> None:
    """Raise the scores of the group features of the series `rows` to `score`. Several blocks may share one."""
    scores, owners = state[SCORES]["score"], state[SERIES]["group_feature"][rows]
    scores[owners] = np.fmax(scores[owners], max(score, 0))


def report_score(
    state: State, model: JointModel, score: float, scores: Table, spans: Table, slot: int, *, is_sudden: bool = False
) -> Indices:
    """Report `score`, which follows from the `scores` by statistic. Return the group features that explain it."""
    block, rows, joint = model.block, model.get_own_series(), state[JOINT_SERIES]
    joint["is_named"][rows], joint["status"][rows] = False, NORMAL
    if score < 1 and not block["open_ticks"]:
        raise_scores(state, rows, score)
        return rows[:0]
    members, symptom = attribute_score(block, scores, spans, model.is_accepted, is_sudden, slot)
    named = np.intersect1d(block["members"][members], rows)
    deviating = np.intersect1d(block["members"][find_deviating_members(block, model.is_accepted)], rows)
    joint["is_named"][named], joint["status"][rows] = True, UNINVOLVED
    joint["status"][np.append(named, deviating)] = DEVIATING
    raise_scores(state, rows, min(score, _MAX_UNNAMED_SCORE))
    raise_scores(state, named, score)
    owners, by_statistic = state[SERIES]["group_feature"][named].astype(np.intp), state[SCORES]["by_statistic"]
    by_statistic[owners] = np.nan
    by_statistic[owners, find_statistic(symptom)] = score  # the diagnosis takes its symptom from here
    return np.asarray(owners)
