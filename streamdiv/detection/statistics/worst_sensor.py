"""The statistics of a group's worst sensor, whose fault would be diluted in a sample of the whole group."""

import math

import numpy as np

from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, holds_slot
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import Floats, Indices, Table
from streamdiv.detection.statistics.base import StatisticInputs, StatisticStage, get_member_range
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel

_MIN_SAMPLES = WINDOW_SLOTS // 2  # a mean of fewer is padded with zeros, which bounds its variance


@inline_kernel
def _compute_window_means(slot_records: Table, row: int, slot: int) -> tuple[float, float, float]:
    """Return a series' mean residual, flatline and jitter over the last window."""
    residual = flatline = jitter = 0.0
    count = 0
    for earlier in range(slot - WINDOW_SLOTS + 1, slot + 1):
        record = slot_records[row, earlier % RING_BUFFER_SLOTS]
        if holds_slot(record, earlier) and not math.isnan(record.flatline):
            residual, flatline, jitter = residual + record.residual, flatline + record.flatline, jitter + record.jitter
            count += 1
    count = max(count, _MIN_SAMPLES)
    return residual / count, flatline / count, jitter / count


@inline_kernel
def _compute_excess(maximum: float, total: float, count: int) -> float:
    """Return how far `maximum` is above both zero and the mean of the other values."""
    return min(maximum, maximum - (total - maximum) / (count - 1))


@leaf_kernel
def score_worst_sensors(rows: Indices, inputs: StatisticInputs, raw_scores: Floats, slot: int) -> None:
    """Write the residual, flatline and jitter scores of those `rows` that have several sensors."""
    for row in rows:
        members = inputs.series_by_group_feature[get_member_range(inputs, row)]
        count = len(members)
        raw_scores[row, 0] = raw_scores[row, 1] = raw_scores[row, 2] = np.nan
        if count < 2:
            continue
        residual_sum = flatline_sum = jitter_sum = 0.0
        max_residual = max_negated = max_flatline = max_jitter = -np.inf
        for member in members:
            residual, flatline, jitter = _compute_window_means(inputs.slot_records, member, slot)
            residual_sum, flatline_sum, jitter_sum = (
                residual_sum + residual,
                flatline_sum + flatline,
                jitter_sum + jitter,
            )
            max_residual, max_negated = max(max_residual, residual), max(max_negated, -residual)
            max_flatline, max_jitter = max(max_flatline, flatline), max(max_jitter, jitter)
        raw_scores[row, 0] = max(
            _compute_excess(max_residual, residual_sum, count), _compute_excess(max_negated, -residual_sum, count)
        )
        raw_scores[row, 1] = _compute_excess(max_flatline, flatline_sum, count)
        raw_scores[row, 2] = _compute_excess(max_jitter, jitter_sum, count)


class WorstSensor(StatisticStage):
    def plan_tasks(self, plan: Plan) -> None:
        plan.add_tasks(
            lambda partition: bind_kernel(score_worst_sensors, partition.group_features, self.inputs, self.raw_scores)
        )
