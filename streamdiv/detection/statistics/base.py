"""The base class of the stages that compute statistics."""

from typing import ClassVar, NamedTuple

from streamdiv.detection.stage import Context, Stage
from streamdiv.detection.state.ring_buffer import SLOT_RECORDS
from streamdiv.detection.state.tables import Floats, Indices, Table, TableSpec
from streamdiv.detection.state.topology import GROUP_FEATURES, SERIES
from streamdiv.numerics.jit import inline_kernel


class StatisticInputs(NamedTuple):
    group_features: Table
    series_by_group_feature: Indices
    series: Table
    slot_records: Table


@inline_kernel
def get_member_range(inputs: StatisticInputs, row: int) -> slice:
    """Return the range of `series_by_group_feature` that holds the series of the group feature `row`."""
    group_feature = inputs.group_features[row]
    return slice(group_feature.first_member, group_feature.first_member + group_feature.member_count)


class StatisticStage(Stage):
    """Writes `raw_scores`, which has a row per group feature and a column per statistic of this stage.

    A raw score grows with the evidence of a fault, on any scale; it is NaN where it is unknown.
    """

    is_per_slot: ClassVar[bool] = False
    """If so, its tasks run in every slot and keep the maximum since the last tick. Otherwise they run at ticks."""
    inputs: StatisticInputs
    raw_scores: Floats

    def __init__(self, context: Context, raw_score_table: TableSpec, columns: slice) -> None:
        super().__init__(context)
        self._raw_score_table, self._columns = raw_score_table, columns

    def bind_tables(self) -> None:
        state, members = self.state, self.index.series_by_group_feature
        self.inputs = StatisticInputs(state[GROUP_FEATURES], members, state[SERIES], state[SLOT_RECORDS])
        self.raw_scores = state[self._raw_score_table][:, self._columns]
