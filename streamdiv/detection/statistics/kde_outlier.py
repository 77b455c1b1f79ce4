"""Each sensor's negative log density under its group's local-region KDE. It can alert between ticks.

A feature block has one KDE of its sensors' residuals. A slot is scored at once, but learned only a window later, when
it is known not to be the onset of a fault.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.density.arrays import KdeArrays, KdeArrayTuple
from streamdiv.density.grid import add_point, compute_effective_size, decay_weights
from streamdiv.density.regions import refit_model
from streamdiv.density.scoring import compute_log_density
from streamdiv.detection.stage import RowSelection, Step
from streamdiv.detection.state.partitions import Partition
from streamdiv.detection.state.plan import Plan, Task
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS, holds_slot
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Entity, Floats, Indices, Table, define_table
from streamdiv.detection.state.topology import BLOCK_FEATURE_COUNT, FEATURE_BLOCKS, GROUP_FEATURES, SERIES
from streamdiv.detection.statistics.base import StatisticStage
from streamdiv.detection.statistics.outputs import KDE_TABLES, get_kde_models
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel, pin_signature
from streamdiv.numerics.robust import clip


class KdeOutlierParameters(NamedTuple):
    min_points: int = WINDOW_SLOTS // 2
    """The effective size at which a KDE is used."""
    min_bandwidth: float = 0.3
    """In units of the normalized residual, so that quantized values do not become spikes of density."""
    recent_samples: int = 16
    """Two more of this many samples must score as high, since one alone is a glitch."""
    points_per_slot: int = 2
    """The most that a KDE learns, which bounds the cost of a large group."""
    refit_interval_slots: int = 4 * WINDOW_SLOTS
    """One window until the KDE has learned that many points."""
    decay_size: int = 16 * WINDOW_SLOTS
    """The effective size above which each refit multiplies the weights by `decay_factor`."""
    decay_factor: float = 0.85
    gross_residual: float = math.asinh(12)
    """Far from its data a density is flat, so beyond these deviations the score grows with the residual itself."""
    gross_margin: float = math.log(2)
    """Or beyond twice the largest learned residual, if that is more: a concentration has real peaks."""
    tail_index: float = 3.0
    """Where residuals have a heavy tail, it is taken as a power law with this index, as Student's t with 3 degrees."""
    heavy_residual_range: tuple[float, float] = (math.asinh(3.5), math.asinh(5))
    """The largest learned residual of a Gaussian, and one that a Gaussian does not reach."""
    reference_neg_log_alpha: float = 5.0
    """Such a tail passes `gross_residual` in about one tick in exp(this). The budget raises the limit from there."""
    max_residual_decay: float = 0.01 / WINDOW_SLOTS
    """Per learned point, so that one extreme value is forgotten in about 100 windows."""


PARAMETERS = KdeOutlierParameters()
_GAUSSIAN_MAX, _HEAVY_MAX = PARAMETERS.heavy_residual_range

RECENT_SCORES = define_table(
    Entity.SERIES, "recent_outlier_scores", values=np.zeros(PARAMETERS.recent_samples, np.float32), position=np.int32(0)
)


MAX_RESIDUALS = define_table(Entity.GROUP_FEATURE, "max_residual", learned=np.float32(0))


class OutlierTables(NamedTuple):
    blocks: Table
    block_points: Table
    series: Table
    slot_records: Table
    recent_scores: Table
    max_residuals: Table


@inline_kernel
def _find_second_largest(values: Floats) -> float:
    largest = second = 0.0
    for value in values:
        largest, second = max(largest, value), max(second, min(largest, value))
    return second


@inline_kernel
def _compute_raw_score(negative_log_density: float, size: float, max_size: float, gross_size: float) -> float:
    """Return one feature's part of its sensor's score, which grows slowly up to `gross_size` and quickly beyond."""
    if negative_log_density == 0 and size < gross_size:
        return 0.0
    part = math.sqrt(negative_log_density) * size / max(max_size, 1e-9)
    return float(part**0.8 + (4 * math.expm1(size - gross_size) if size > gross_size else 0.0))


@inline_kernel
def _score_block(
    block: int, tables: OutlierTables, models: KdeArrays, point: Floats, raw_scores: Floats, slot: int, margin: float
) -> None:
    first = tables.blocks[block].first_point
    is_ready = compute_effective_size(models, block) >= PARAMETERS.min_points
    for index in range(first, first + tables.blocks[block].point_count):
        max_size, dimension_count = -1.0, 0
        for axis in range(BLOCK_FEATURE_COUNT):
            row = tables.block_points[index, axis]
            point[axis] = np.nan if row == NO_ROW else tables.slot_records[row, slot % RING_BUFFER_SLOTS].residual
            dimension_count += not math.isnan(point[axis])
            if abs(point[axis]) > max_size:
                max_size = abs(point[axis])
        if max_size < 0:
            continue
        excess = max(-compute_log_density(models, block, point) - dimension_count, 0.0) if is_ready else 0.0
        for axis in range(BLOCK_FEATURE_COUNT):
            if not math.isnan(point[axis]):
                row = tables.block_points[index, axis]
                owner, recent = tables.series[row].group_feature, tables.recent_scores[row]
                learned = tables.max_residuals[owner].learned
                heaviness = clip((learned - _GAUSSIAN_MAX) / (_HEAVY_MAX - _GAUSSIAN_MAX), 0.0, 1.0)
                gross_size = max(PARAMETERS.gross_residual, learned + PARAMETERS.gross_margin) + heaviness * margin
                score = _compute_raw_score(excess, abs(point[axis]), max_size, gross_size)
                if score > raw_scores[owner, 0]:
                    raw_scores[owner, 0] = max(raw_scores[owner, 0], min(score, _find_second_largest(recent.values)))
                recent.values[recent.position] = score
                recent.position = (recent.position + 1) % PARAMETERS.recent_samples


@inline_kernel
def _learn_block(block: int, tables: OutlierTables, models: KdeArrays, point: Floats, slot: int) -> None:
    first, count, earlier = tables.blocks[block].first_point, tables.blocks[block].point_count, slot - WINDOW_SLOTS
    for turn in range(min(count, PARAMETERS.points_per_slot)):
        index, is_healthy = first + (slot * PARAMETERS.points_per_slot + turn) % count, True
        for axis in range(BLOCK_FEATURE_COUNT):
            row, point[axis] = tables.block_points[index, axis], 0.0
            if row != NO_ROW:
                record = tables.slot_records[row, earlier % RING_BUFFER_SLOTS]
                point[axis] = record.residual
                is_healthy &= holds_slot(record, earlier) and record.check == 0 and not math.isnan(record.scale)
                is_healthy &= not tables.series[row].is_learning_suspended
        if is_healthy:
            add_point(models, block, point, 1.0)
            for axis in range(BLOCK_FEATURE_COUNT):
                if tables.block_points[index, axis] != NO_ROW and not math.isnan(point[axis]):
                    maximum = tables.max_residuals[tables.series[tables.block_points[index, axis]].group_feature]
                    maximum.learned = max(maximum.learned - PARAMETERS.max_residual_decay, abs(point[axis]))


@leaf_kernel
def score_outliers(
    blocks: Indices,
    tables: OutlierTables,
    arrays: KdeArrayTuple,
    point: Floats,
    raw_scores: Floats,
    margin: float,
    slot: int,
) -> None:
    """Score `slot` of each sensor in `blocks`, and learn the slot one window earlier. `point` is scratch."""
    models = KdeArrays(*arrays)
    for block in blocks:
        _score_block(block, tables, models, point, raw_scores, slot, margin)
        _learn_block(block, tables, models, point, slot)


@leaf_kernel
def decay_due_models(rows: Indices, blocks: Table, arrays: KdeArrayTuple, slot: int) -> int:
    """Decay the KDEs that are due for a refit, move them to the front of `rows`, and return their count."""
    models, count = KdeArrays(*arrays), 0
    for block in rows:
        size = compute_effective_size(models, block)
        is_young = models.weight_sums[block, 0] < PARAMETERS.refit_interval_slots
        interval = WINDOW_SLOTS if is_young else PARAMETERS.refit_interval_slots
        if (slot + blocks[block].salt * HOP_SLOTS) % interval == 0 and size > HOP_SLOTS:
            decay_weights(models, block, PARAMETERS.decay_factor if size > PARAMETERS.decay_size else 1.0)
            rows[count], count = block, count + 1
    return count


def _allocate_point() -> Floats:
    return np.zeros(BLOCK_FEATURE_COUNT, np.float32)


class KdeOutlier(StatisticStage):
    tables = RECENT_SCORES, MAX_RESIDUALS, *KDE_TABLES
    is_per_slot = True

    def bind_tables(self) -> None:
        super().bind_tables()
        state = self.state
        self._models = get_kde_models(state)
        excess_nats = self.compute_neg_log_alpha() - PARAMETERS.reference_neg_log_alpha if self.clock.window else 0.0
        self._tail_margin = max(excess_nats, 0.0) / PARAMETERS.tail_index
        self._tables = OutlierTables(
            state[FEATURE_BLOCKS],
            self.index.block_points,
            *state.get_tables(SERIES, SLOT_RECORDS, RECENT_SCORES, MAX_RESIDUALS),
        )

    def plan_tasks(self, plan: Plan) -> None:
        def create_task(partition: Partition) -> Task:
            point = partition.get_scratch(_allocate_point)
            arguments = self._tables, self._models[:], point, self.raw_scores, self._tail_margin
            return bind_kernel(score_outliers, partition.feature_blocks, *arguments)

        if "density" in self.parts:
            plan.add_tasks(create_task)

    def learn(self, step: Step) -> None:
        def refit_partition(partition: Partition) -> None:
            blocks = partition.feature_blocks.copy()
            due_count = pin_signature(decay_due_models)(blocks, self._tables.blocks, self._models[:], step.slot)
            for block in blocks[:due_count].tolist():
                refit_model(self._models, block, PARAMETERS.min_bandwidth)

        step.executor.map_items(refit_partition, step.executor.partitions)

    def initialize_rows(self, rows: RowSelection) -> None:
        """A block that has gained an axis starts again."""
        self.state.reset_rows(self.state[GROUP_FEATURES]["block"][rows.group_features], *KDE_TABLES)

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        self.state.reset_rows(rows.series, RECENT_SCORES)
