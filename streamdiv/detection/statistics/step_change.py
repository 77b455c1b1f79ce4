"""A lasting step that a group's sensors take together. It can alert between ticks."""

from streamdiv.detection.prediction.outputs import SCALES
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.tables import Floats, Indices, Table
from streamdiv.detection.statistics.base import StatisticInputs, StatisticStage, get_member_range
from streamdiv.numerics.jit import bind_kernel, leaf_kernel
from streamdiv.numerics.robust import compute_asinh


@leaf_kernel
def score_step_changes(rows: Indices, inputs: StatisticInputs, scales: Table, raw_scores: Floats, slot: int) -> None:
    for row in rows:
        members, total = inputs.series_by_group_feature[get_member_range(inputs, row)], 0.0
        for member in members:
            total += compute_asinh(scales[member].step_change) if scales[member].step_change else 0.0
        raw_scores[row, 0] = max(raw_scores[row, 0], abs(total) / max(len(members), 1))


class StepChange(StatisticStage):
    is_per_slot = True

    def plan_tasks(self, plan: Plan) -> None:
        tables = self.inputs, self.state[SCALES], self.raw_scores
        plan.add_tasks(lambda partition: bind_kernel(score_step_changes, partition.group_features, *tables))
