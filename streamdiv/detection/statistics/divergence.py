"""How far a group's window is from its peers' current windows and from its own earlier ones.

A window's values of one signal are dithered and reduced to quantiles. The divergence of this window sample is the
second smallest kNN estimate of KL from it to the other samples, so a group is anomalous only if it is far from its
nearest neighbors too. The estimate grows slowly once samples no longer overlap, so the raw score adds the mean shift.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.stage import RowSelection
from streamdiv.detection.state.partitions import Partition
from streamdiv.detection.state.plan import Plan, Task
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, holds_slot
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Entity, Floats, Indices, Row, Table, define_table
from streamdiv.detection.statistics.base import StatisticInputs, StatisticStage, get_member_range
from streamdiv.detection.statistics.outputs import FLATLINE, RESIDUAL, SAMPLE_SIZE, SIGNAL_COUNT, WINDOW_SAMPLES
from streamdiv.divergences.kernels import (
    compute_dither,
    compute_mean_log,
    estimate_kl,
    find_distances_between,
    find_distances_within,
    update_nearest_divergences,
)
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel, noinline_kernel
from streamdiv.numerics.prefetch import prefetch
from streamdiv.numerics.robust import sort_by_rank
from streamdiv.numerics.simd import WIDTH


class DivergenceParameters(NamedTuple):
    k: int = 3
    """The neighbor whose distance is used; a larger one blurs a sample of 32."""
    span_slots: tuple[int, ...] = (18, 18, WINDOW_SLOTS, WINDOW_SLOTS)
    """By signal. A shift shows in few samples; a change of step size needs more."""
    weight: float = 0.8
    """Of the divergence, relative to the mean shift."""
    min_values: int = 7
    """With fewer values there is no score."""
    target_values: int = 20
    """With fewer values the span is extended, up to two windows."""
    max_values: int = 192
    """A larger group is subsampled, which bounds the cost of sorting."""
    max_prefetched_series: int = 16
    """Most of the records of a larger group are not sampled."""
    dither_width: float = 0.9
    """Uniform noise with a quarter of a signal's deviation, because quantized values have zero distances."""
    reference_count: int = 12
    """Earlier window samples that are kept."""
    reference_lag_slots: int = 2 * WINDOW_SLOTS
    """The age at which one is used, so that a fault is not compared with its own onset."""
    reference_interval_slots: int = 9 * HOP_SLOTS
    """Between references, once all are filled. Usual windows then sample every time of day."""
    gross_shift: float = 2.8
    """A mean residual of about eight deviations. Beyond it the score grows quickly, even with few readings."""
    max_peer_divergence: float = 1.5
    """A peer that is farther from its own references is excluded, or a widespread fault would mask itself."""


PARAMETERS = DivergenceParameters()
_MAX_CODE, _MIN_STEP = 255, 1e-6

REFERENCE_SAMPLES = define_table(  # a ring buffer of earlier window samples
    Entity.GROUP_FEATURE,
    "reference_samples",
    slot=np.full(PARAMETERS.reference_count, NEVER, np.int64),
    size=np.zeros((PARAMETERS.reference_count, SIGNAL_COUNT), np.int8),
    # A point is low + step * code. Floats would be a third of the memory of a sensor that is its own group.
    codes=np.zeros((PARAMETERS.reference_count, SIGNAL_COUNT, SAMPLE_SIZE), np.uint8),
    low=np.zeros((PARAMETERS.reference_count, SIGNAL_COUNT), np.float32),
    step=np.zeros((PARAMETERS.reference_count, SIGNAL_COUNT), np.float32),
    stored_count=np.int32(0),
)


class SampleTables(NamedTuple):
    windows: Table
    references: Table


class DivergenceScratch(NamedTuple):
    values: Floats
    sorted_values: Floats
    reference: Floats
    distances: Floats
    nearest: Floats


def allocate_scratch() -> DivergenceScratch:
    sizes = PARAMETERS.max_values + WIDTH, PARAMETERS.max_values, SAMPLE_SIZE, SAMPLE_SIZE, 2
    return DivergenceScratch(*(np.zeros(size, np.float32) for size in sizes))


@noinline_kernel
def _compare_sample(
    window: Row, signal: int, other: Floats, other_size: int, distances: Floats, nearest: Floats
) -> None:
    """Add the divergence from `window` to the sample `other` to the `nearest` two."""
    size = window.size[signal]
    find_distances_between(window.points[signal, :size], other[:other_size], PARAMETERS.k, distances)
    divergence = estimate_kl(window.mean_log_distance[signal], compute_mean_log(distances, size), size, other_size, 1)
    update_nearest_divergences(nearest, divergence)


@inline_kernel
def _prefetch_window(inputs: StatisticInputs, members: Indices, slot: int) -> None:
    """Prefetch the records of `members` in the window up to `slot`. Each slot is in another page of memory."""
    for age in range(WINDOW_SLOTS):
        for member in members:
            prefetch(inputs.slot_records, (member, (slot - age) % RING_BUFFER_SLOTS))


@inline_kernel
def _collect_values(inputs: StatisticInputs, members: Indices, signal: int, span: int, slot: int, out: Floats) -> int:
    """Write the dithered values of `signal` to `out`, subsampling a large group. Return their count."""
    count = 0
    stride = 1 + len(members) * span // (PARAMETERS.max_values - PARAMETERS.target_values)
    first = slot % stride  # counted down, which saves a division per slot
    for earlier in range(slot, slot - 2 * WINDOW_SLOTS, -1):
        if slot - earlier >= span and count >= PARAMETERS.target_values:
            break
        if slot - earlier >= WINDOW_SLOTS // 2 and count == 0:  # older values do not describe the present
            break
        position, first = first, first - 1 if first else stride - 1
        while position < len(members):
            record = inputs.slot_records[members[position], earlier % RING_BUFFER_SLOTS]
            value = (record.residual, record.conditional_residual, record.flatline, record.jitter)[signal]
            if holds_slot(record, earlier) and not math.isnan(value) and count < PARAMETERS.max_values:
                dither = compute_dither(inputs.series[members[position]].salt, signal, earlier)
                out[count], count = value + PARAMETERS.dither_width * dither, count + 1
            position += stride
    return count


@leaf_kernel
def sample_windows(
    rows: Indices, inputs: StatisticInputs, tables: SampleTables, scratch: DivergenceScratch, slot: int
) -> None:
    """Build the window samples of the group features `rows`, and compare each with its own references."""
    for row in rows:
        window, references, members = (
            tables.windows[row],
            tables.references[row],
            inputs.series_by_group_feature[get_member_range(inputs, row)],
        )
        _prefetch_window(inputs, members[: PARAMETERS.max_prefetched_series], slot)
        window.slot, has_peers = slot, inputs.group_features[row].peers[0] != NO_ROW
        for signal in range(SIGNAL_COUNT):
            span = PARAMETERS.span_slots[signal] if has_peers else WINDOW_SLOTS
            count = _collect_values(inputs, members, signal, span, slot, scratch.values)
            size = window.size[signal] = min(count, SAMPLE_SIZE) if count >= PARAMETERS.min_values else 0
            nearest = window.reference_divergences[signal]
            nearest[0] = nearest[1] = np.inf
            if size == 0:
                continue
            sort_by_rank(scratch.values, count, scratch.sorted_values)
            mean = np.float32(0)
            for i in range(size):
                window.points[signal, i] = scratch.sorted_values[int((i + 0.5) * count / size)]
                mean = np.float32(mean + window.points[signal, i] / size)
            find_distances_within(window.points[signal, :size], PARAMETERS.k, scratch.distances)
            window.mean[signal], window.mean_log_distance[signal] = mean, compute_mean_log(scratch.distances, size)
            min_age = min(PARAMETERS.reference_lag_slots, references.stored_count * HOP_SLOTS)
            for i in range(PARAMETERS.reference_count):
                if nearest[1] <= 0:  # the score uses no lower value
                    break
                if references.size[i, signal] and slot - references.slot[i] >= min_age:
                    low, step = references.low[i, signal], references.step[i, signal]
                    for j in range(SAMPLE_SIZE):
                        scratch.reference[j] = low + step * np.float32(references.codes[i, signal, j])
                    _compare_sample(
                        window, signal, scratch.reference, references.size[i, signal], scratch.distances, nearest
                    )


@inline_kernel
def _compute_raw_score(signal: int, divergence: float, mean: float, is_alone: bool) -> float:
    weighted = PARAMETERS.weight * max(divergence, 0.0)
    if signal >= FLATLINE:  # one-sided: larger steps are scored as jitter, and less jitter is no fault
        return weighted * (mean > -0.3) + max(mean, -0.5)
    if is_alone:  # its scale already allows for slow variation, so a shift counts in full
        return weighted + math.sinh(abs(mean))
    return weighted + abs(mean) + 2 * max(abs(mean) - PARAMETERS.gross_shift, 0.0) ** 2


@inline_kernel
def _encode_reference(references: Row, position: int, signal: int, points: Floats) -> None:
    """Store the sorted `points`, rounded to far less than the distances between them."""
    references.size[position, signal] = len(points)
    if len(points):
        step = max((points[-1] - points[0]) / _MAX_CODE, _MIN_STEP)
        references.low[position, signal], references.step[position, signal] = points[0], step
        for i, point in enumerate(points):
            references.codes[position, signal, i] = int((point - points[0]) / step + 0.5)


@inline_kernel
def _store_reference(window: Row, references: Row, slot: int) -> None:
    count = PARAMETERS.reference_count
    interval = WINDOW_SLOTS // 2 if references.stored_count < count else PARAMETERS.reference_interval_slots
    if window.size[RESIDUAL] and slot - references.slot[(references.stored_count - 1) % count] >= interval:
        position = references.stored_count % count
        references.slot[position], references.stored_count = slot, references.stored_count + 1
        for signal in range(SIGNAL_COUNT):
            _encode_reference(references, position, signal, window.points[signal, : window.size[signal]])


@leaf_kernel
def encode_references(references: Table, points: Floats) -> None:
    """Store `points`, which are by group feature, reference and signal, and whose sizes `references` already has."""
    for row, reference in enumerate(references):
        for position in range(PARAMETERS.reference_count):
            for signal in range(SIGNAL_COUNT):
                sample = points[row, position, signal, : reference.size[position, signal]]
                _encode_reference(reference, position, signal, sample)


@leaf_kernel
def score_windows(
    rows: Indices,
    group_features: Table,
    tables: SampleTables,
    scratch: DivergenceScratch,
    raw_scores: Floats,
    weight: float,
    slot: int,
) -> None:
    """Compare the window samples of `rows` with their peers' and write `raw_scores`. `weight` scales the divergence."""
    nearest = scratch.nearest
    for row in rows:
        group_feature, window = group_features[row], tables.windows[row]
        for signal in range(SIGNAL_COUNT):
            raw_scores[row, signal] = np.nan
            nearest[0], nearest[1] = window.reference_divergences[signal, 0], window.reference_divergences[signal, 1]
            if nearest[1] == np.inf:
                continue
            for peer in group_feature.peers:
                if nearest[1] <= 0:
                    break
                if peer != NO_ROW and tables.windows[peer].slot == slot and not group_features[peer].is_alerted:
                    other = tables.windows[peer]
                    if other.reference_divergences[signal, 1] < PARAMETERS.max_peer_divergence:
                        _compare_sample(
                            window, signal, other.points[signal], other.size[signal], scratch.distances, nearest
                        )
            is_alone = group_feature.peers[0] == NO_ROW and not group_feature.is_site_wide
            raw_scores[row, signal] = _compute_raw_score(signal, weight * nearest[1], window.mean[signal], is_alone)
        if not group_feature.is_learning_suspended:
            _store_reference(window, tables.references[row], slot)


class WindowDivergence(StatisticStage):
    tables = WINDOW_SAMPLES, REFERENCE_SAMPLES

    def bind_tables(self) -> None:
        super().bind_tables()
        self._tables = SampleTables(*self.state.get_tables(*self.tables))

    def plan_tasks(self, plan: Plan) -> None:
        def create_sampling_task(partition: Partition) -> Task:
            scratch = partition.get_scratch(allocate_scratch)
            return bind_kernel(sample_windows, partition.group_features, self.inputs, self._tables, scratch)

        def create_scoring_task(partition: Partition) -> Task:
            scratch, weight = partition.get_scratch(allocate_scratch), float("divergence" in self.parts)
            arguments = self.inputs.group_features, self._tables, scratch, self.raw_scores, weight
            return bind_kernel(score_windows, partition.group_features, *arguments)

        plan.add_tasks(create_sampling_task)
        plan.add_barrier()
        plan.add_tasks(create_scoring_task)

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        self.state.reset_rows(rows.group_features, *self.tables)

    def discard_since(self, rows: RowSelection, slot: int) -> None:
        for references in (self.state[REFERENCE_SAMPLES][row] for row in rows.group_features):
            references["size"][references["slot"] >= slot] = 0
