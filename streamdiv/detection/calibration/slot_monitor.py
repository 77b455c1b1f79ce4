"""The stage that scores the per-slot statistics without waiting for the tick."""

from typing import NamedTuple

import numpy as np

from streamdiv.detection.calibration.calibrator import SCORE_BASELINES, TICK_STATES
from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.prediction.outputs import SCALES
from streamdiv.detection.stage import Stage, Step
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.slots import HOP_SLOTS
from streamdiv.detection.state.tables import Indices, Table
from streamdiv.detection.state.topology import GROUP_FEATURES
from streamdiv.detection.statistics.table import PER_SLOT_STATISTICS, RAW_SCORES
from streamdiv.numerics.jit import bind_kernel, leaf_kernel


class MonitorTables(NamedTuple):
    group_features: Table
    scales: Table
    raw_scores: Table
    scores: Table
    tick_states: Table


@leaf_kernel
def check_thresholds(rows: Indices, members: Indices, tables: MonitorTables, slot: int) -> bool:
    """Track the activity of `rows`. Return whether a per-slot statistic of one not under alert is at its threshold."""
    is_exceeded = False
    for row in rows:
        group_feature, tick = tables.group_features[row], tables.tick_states[row]
        tick.effective_sample_count = 0
        for member in members[group_feature.first_member : group_feature.first_member + group_feature.member_count]:
            tick.effective_sample_count = max(tick.effective_sample_count, tables.scales[member].effective_sample_count)
            tick.active_slot = tick.active_slot if tables.scales[member].is_saturated else slot
        if not (group_feature.is_alerted or tables.scores[row].is_joint) and slot - tick.active_slot < HOP_SLOTS:
            for statistic in PER_SLOT_STATISTICS:
                is_exceeded |= tables.raw_scores[row, statistic] >= tables.scores[row].thresholds[statistic]
    return is_exceeded


class SlotMonitor(Stage):
    def bind_tables(self) -> None:
        self._tables = MonitorTables(*self.state.get_tables(GROUP_FEATURES, SCALES, RAW_SCORES, SCORES, TICK_STATES))

    def plan_tasks(self, plan: Plan) -> None:
        members = self.index.series_by_group_feature
        plan.add_tasks(lambda partition: bind_kernel(check_thresholds, partition.group_features, members, self._tables))

    def score_exceedances(self, step: Step) -> Indices:
        """Score the group features that cannot wait for the tick, and return them."""
        scores, raw_scores, rows = self._tables.scores, self._tables.raw_scores, step.executor.group_features
        rows = rows[~(self._tables.group_features["is_alerted"][rows] | scores["is_joint"][rows])]
        rows = rows[(raw_scores[rows] >= scores["thresholds"][rows])[:, PER_SLOT_STATISTICS].any(axis=1)]
        centers = self.state[SCORE_BASELINES]["center"][rows]
        values = ((raw_scores[rows] - centers) / (scores["thresholds"][rows] - centers))[:, PER_SLOT_STATISTICS]
        scores["by_statistic"][rows[:, None], PER_SLOT_STATISTICS], scores["score"][rows] = values, values.max(axis=1)
        return np.asarray(rows)
