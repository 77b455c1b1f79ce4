"""Each group's score at a tick: the highest of its features' scores and of its series' health scores."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.calibration.outputs import GROUP_SCORES, SCORES, cap_score
from streamdiv.detection.health.outputs import HEALTH, read_health_score
from streamdiv.detection.sampling.outputs import SERIES_SETTINGS
from streamdiv.detection.state.index import Index
from streamdiv.detection.state.tables import NO_ROW, Indices, State, Table
from streamdiv.detection.state.topology import GROUP_FEATURES, SERIES
from streamdiv.numerics.jit import leaf_kernel, pin_signature


class GroupScoreTables(NamedTuple):
    reported_groups: Indices
    series_by_group_feature: Indices
    group_features: Table
    series: Table
    settings: Table
    health: Table
    scores: Table
    group_scores: Table


@leaf_kernel
def combine_scores(rows: Indices, tables: GroupScoreTables, out: Table, flags: Table, slot: int) -> None:
    """Fill `out` by group from the group features `rows`, and mark in `flags` the groups that are new at `slot`."""
    is_new, has_context, has_monitored = flags[0], flags[1], flags[2]
    for row in rows:
        group_feature, group, score = tables.group_features[row], tables.reported_groups[row], tables.scores[row].score
        highest = np.fmax(out[group], cap_score(score) if tables.scores[row].is_minor and score >= 1 else score)
        for member in tables.series_by_group_feature[group_feature.first_member :][: group_feature.member_count]:
            highest = np.fmax(highest, read_health_score(tables.health[member], slot))
            if tables.series[member].sensor != NO_ROW:
                has_context[group] |= tables.settings[member].is_context
                has_monitored[group] |= not tables.settings[member].is_context
        out[group] = highest
    for group, stored in enumerate(tables.group_scores):
        if has_context[group] and not has_monitored[group]:  # it has nothing to score, and is never anomalous
            out[group] = 0
        is_new[group] = not math.isnan(out[group]) and stored.slot < slot
        if is_new[group]:
            stored.score, stored.slot = out[group], slot


def record_group_scores(state: State, index: Index, rows: Indices, slot: int) -> tuple[Table, Table]:
    """Store the score of each group that has some of the group features `rows`.

    Return the scores by group row, NaN for the other groups, and a mask of those not scored at `slot` before.
    """
    tables = state.get_tables(GROUP_FEATURES, SERIES, SERIES_SETTINGS, HEALTH, SCORES, GROUP_SCORES)
    scores, flags = np.full(len(state.groups), np.nan), np.zeros((3, len(state.groups)), bool)
    pin_signature(combine_scores)(
        rows, GroupScoreTables(index.reported_groups, index.series_by_group_feature, *tables), scores, flags, slot
    )
    return scores, flags[0]
