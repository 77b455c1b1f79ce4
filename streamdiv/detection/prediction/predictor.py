"""The stage that predicts each sample from its peers and the site median."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.health.outputs import HEALTH
from streamdiv.detection.prediction.history import HISTORIES, get_value
from streamdiv.detection.prediction.outputs import BASELINES, PREDICTIONS, PREDICTOR_COUNT
from streamdiv.detection.prediction.peer_selection import RefitTables, allocate_refit_scratch, refit_series
from streamdiv.detection.prediction.regression import REGRESSIONS, apply_regressions, apply_site_regression
from streamdiv.detection.sampling.outputs import SAMPLES, store_sample
from streamdiv.detection.stage import RowSelection, Stage, Step
from streamdiv.detection.state.index import FeatureMembers
from streamdiv.detection.state.partitions import Partition
from streamdiv.detection.state.plan import Plan, Task
from streamdiv.detection.state.ring_buffer import (
    RING_BUFFER_SLOTS,
    SLOT_RECORDS,
    get_good_value,
    holds_slot,
    reset_slot_record,
)
from streamdiv.detection.state.tables import NO_ROW, Floats, Indices, Row, Table, define_record
from streamdiv.detection.state.topology import COUNTER, SERIES
from streamdiv.numerics import simd
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel, noinline_kernel, pin_signature
from streamdiv.numerics.prefetch import prefetch, prefetch_ahead
from streamdiv.numerics.robust import clip, compute_median, compute_median_by_rank
from streamdiv.numerics.simd import WIDTH, Vector


class PredictorParameters(NamedTuple):
    max_site_errors: float = 12.0
    """A series this many mean absolute errors from its regression on the site median is not used as a peer."""
    max_alerted_fraction: float = 0.7
    """When more of a feature's series are under alert, the site has changed, and they predict each other again."""
    max_median_series: int = 384
    """A larger site's median is taken over a regular subsample."""
    prefetch_distance: int = 4
    """Series ahead whose peers are prefetched."""


PARAMETERS = PredictorParameters()
_CACHED_SLOTS = 2  # the current slot and the previous one
_NO_CACHE = np.empty((0, 0), np.float32)
_FEATURE_SUMMARY = define_record(
    resolution=np.float32(0),  # the finest of its series
    excludes_alerted=np.True_,
)


class PredictorTables(NamedTuple):
    series: Table
    samples: Table
    health: Table
    slot_records: Table
    histories: Table
    baselines: Table
    regressions: Table
    predictions: Table


@leaf_kernel
def sample_site_medians(
    rows: Indices, tables: PredictorTables, members: FeatureMembers, summaries: Table, values: Floats, slot: int
) -> None:
    """Sample the site median series `rows`, and fill their `summaries`. `values` is scratch."""
    series, samples = tables.series, tables.samples
    for row in rows:
        feature_range, summary, site_sample = members.ranges[row], summaries[row], samples[row]
        stride = 1 + feature_range.count // len(values)
        sources = members.series[feature_range.first : feature_range.first + feature_range.count]
        resolution, alerted_count = np.inf, 0
        for source in sources[::stride]:
            resolution = min(resolution, samples[source].resolution)
            alerted_count += series[source].is_alerted
            prefetch(tables.slot_records, (source, slot % RING_BUFFER_SLOTS))
            prefetch(tables.health, (source,))
            prefetch(tables.baselines, (source,))
        is_local = alerted_count * stride <= PARAMETERS.max_alerted_fraction * len(sources)
        summary.excludes_alerted = is_local or feature_range.group_count == 2
        count, has_new_sample = 0, False
        for source in sources[::stride]:
            record = tables.slot_records[source, slot % RING_BUFFER_SLOTS]
            is_excluded = (series[source].is_alerted and summary.excludes_alerted) or tables.health[source].is_on_off
            if not is_excluded and holds_slot(record, slot) and not math.isnan(get_good_value(record)):
                values[count] = record.value - tables.baselines[source].site_offset
                count, has_new_sample = count + 1, has_new_sample or samples[source].is_current
        site_sample.is_current, site_sample.resolution, summary.resolution = False, resolution, resolution
        if has_new_sample:
            is_contiguous = slot - site_sample.slot < RING_BUFFER_SLOTS
            store_sample(site_sample, compute_median(values, count), 0.0, slot, is_contiguous)
        tables.predictions[row].is_eligible_peer = count > 1  # the last series that reports would predict itself
        value = site_sample.value if count else np.nan
        reset_slot_record(tables.slot_records[row, slot % RING_BUFFER_SLOTS], slot, value)


@leaf_kernel
def select_eligible_peers(
    rows: Indices, tables: PredictorTables, summaries: Table, peer_value_cache: Floats, slot: int
) -> None:
    """Mark the `rows` that are near the site median and not under alert, and copy their values to the cache.

    Peers are scattered over the site, so prediction is fast only if what it reads of them is packed together.
    """
    for row in rows:
        series, prediction, regressions = tables.series[row], tables.predictions[row], tables.regressions[row]
        if series.site_series != row:
            summary = summaries[series.site_series]
            expected = apply_site_regression(regressions, tables.samples[series.site_series].value)
            error = abs(tables.slot_records[row, slot % RING_BUFFER_SLOTS].value - expected)
            is_outlier = error > PARAMETERS.max_site_errors * max(regressions.error[0], summary.resolution)
            prediction.is_eligible_peer = not (is_outlier or (series.is_alerted and summary.excludes_alerted))
        for lag in range(_CACHED_SLOTS):
            peer_value_cache[row, lag] = _get_eligible_value(tables, row, slot - lag)


@inline_kernel
def _get_eligible_value(tables: PredictorTables, row: int, slot: int) -> float:
    is_eligible = tables.predictions[row].is_eligible_peer
    return get_value(tables.slot_records, tables.histories, row, slot) if is_eligible else np.nan


@inline_kernel
def _get_peer_value(tables: PredictorTables, peer_value_cache: Floats, peer: int, slot: int, lag: int) -> float:
    if lag < peer_value_cache.shape[1]:
        return float(peer_value_cache[peer, lag])
    return _get_eligible_value(tables, peer, slot - lag)


@inline_kernel
def _prefetch_peers(tables: PredictorTables, peer_value_cache: Floats, row: int, slot: int) -> None:
    sample, predictors = tables.samples[row], tables.baselines[row].predictors
    for index in range(PREDICTOR_COUNT if sample.is_current else 0):
        prefetch(peer_value_cache, (predictors[index], 0))
        if sample.stride >= _CACHED_SLOTS:
            prefetch(tables.slot_records, (predictors[index], (slot - sample.stride) % RING_BUFFER_SLOTS))


@noinline_kernel
def _compute_error_ratio(baseline: Row, regressions: Row, values: Floats) -> float:
    """Return how much less exact a prediction is from only the predictors that have `values`."""
    total_precision = precision = 0.0
    for index in range(PREDICTOR_COUNT):
        if baseline.predictors[index] != NO_ROW and 0 < regressions.error[index] < np.inf:
            total_precision = max(total_precision, 1 / regressions.error[index])
            precision = precision if math.isnan(values[index]) else max(precision, 1 / regressions.error[index])
    return total_precision / precision if precision > 0 else 1.0


@inline_kernel
def _clip_vector(values: Vector, low: float, high: float) -> Vector:
    """Clip `values`, keeping NaN."""
    return simd.minimum(high, simd.maximum(low, values))


@leaf_kernel
def predict_samples(
    rows: Indices, tables: PredictorTables, peer_value_cache: Floats, scratch: Floats, uses_peers: bool, slot: int
) -> None:
    """Predict each sample as the median of its regressions or, without any, as the series' own median."""
    values, steps = scratch[0], scratch[1]
    for position, row in enumerate(rows):
        prefetch_ahead(tables.baselines, rows, position)
        prefetch_ahead(tables.regressions, rows, position)
        _prefetch_peers(
            tables, peer_value_cache, rows[min(position + PARAMETERS.prefetch_distance, len(rows) - 1)], slot
        )
        sample, baseline, prediction = tables.samples[row], tables.baselines[row], tables.predictions[row]
        prediction.residual = np.nan
        if not sample.is_current or baseline.point_count == 0:
            continue
        prediction.predictor_count = 0
        for index in range(PREDICTOR_COUNT):
            peer, values[index], steps[index] = baseline.predictors[index], np.nan, np.nan
            if peer != NO_ROW and uses_peers:
                values[index] = _get_peer_value(tables, peer_value_cache, peer, slot, 0)
                steps[index] = _get_peer_value(tables, peer_value_cache, peer, slot, sample.stride)
                prediction.predictor_count += not math.isnan(values[index])
        expected, prediction.expected_step, prediction.error_ratio = baseline.median, 0.0, 1.0
        if 0 < prediction.predictor_count < PREDICTOR_COUNT:
            prediction.error_ratio = _compute_error_ratio(baseline, tables.regressions[row], values)
        if prediction.predictor_count:
            # A quantized series can stay at an extreme without saturating there, as it shows by passing it.
            floor, ceiling = min(baseline.floor, sample.value), max(baseline.ceiling, sample.value)
            for start in range(0, PREDICTOR_COUNT, WIDTH):
                current = apply_regressions(tables.regressions[row], values, start)
                previous = apply_regressions(tables.regressions[row], steps, start)
                step = _clip_vector(current, floor, ceiling) - _clip_vector(previous, floor, ceiling)
                simd.store_masked(values, (start,), PREDICTOR_COUNT - start, current)
                simd.store_masked(steps, (start,), PREDICTOR_COUNT - start, step)
            expected_step = compute_median_by_rank(steps, PREDICTOR_COUNT)
            prediction.expected_step = 0.0 if math.isnan(expected_step) else expected_step
            expected = clip(compute_median_by_rank(values, PREDICTOR_COUNT), floor, ceiling)
            expected = max(expected, 0.0) if sample.signal_type == COUNTER else expected
        tables.slot_records[row, slot % RING_BUFFER_SLOTS].expected = expected
        prediction.residual = sample.value - expected


def _allocate_prediction_scratch() -> Floats:
    return np.zeros((2, PREDICTOR_COUNT), np.float32)


class Predictor(Stage):
    tables = BASELINES, REGRESSIONS, PREDICTIONS

    def bind_tables(self) -> None:
        state = self.state
        self._tables = PredictorTables(
            *state.get_tables(SERIES, SAMPLES, HEALTH, SLOT_RECORDS, HISTORIES, *self.tables)
        )
        self._summaries = np.zeros(len(state.series), _FEATURE_SUMMARY.dtype)
        self._peer_value_cache = np.full((len(state.series), _CACHED_SLOTS), np.nan, np.float32)
        self._median_scratch = np.zeros(PARAMETERS.max_median_series, np.float32)
        predictors = state[BASELINES]["predictors"]
        predictors[~state.series.is_used[predictors]] = NO_ROW

    def plan_tasks(self, plan: Plan) -> None:
        index, tables, summaries = self.index, self._tables, self._summaries
        cache = self._peer_value_cache if plan.is_on_time else _NO_CACHE

        def create_selection_task(partition: Partition) -> Task:
            return bind_kernel(select_eligible_peers, partition.series, tables, summaries, cache)

        def create_task(partition: Partition) -> Task:
            scratch = partition.get_scratch(_allocate_prediction_scratch)
            return bind_kernel(predict_samples, partition.series, tables, cache, scratch, "conditioning" in self.parts)

        if plan.is_on_time:
            arguments = tables, index.feature_members, summaries, self._median_scratch
            plan.add_site_task(bind_kernel(sample_site_medians, index.site_series, *arguments))
            if plan.executor is index.executor:
                plan.add_tasks(create_selection_task)
                plan.add_barrier()
            else:  # a group that waits for late readings is still a peer
                for partition in index.executor.partitions:
                    plan.add_site_task(create_selection_task(partition))
        plan.add_tasks(create_task)

    def learn(self, step: Step) -> None:
        predictors = self.state[BASELINES]["predictors"].copy()
        tables = RefitTables(predictors, *self.state.get_tables(SERIES, HISTORIES, BASELINES, REGRESSIONS))

        def refit_partition(partition: Partition) -> None:
            scratch = partition.get_scratch(allocate_refit_scratch)
            pin_signature(refit_series)(partition.series, tables, self.index.feature_members, scratch, step.slot)

        step.executor.map_items(refit_partition, step.executor.partitions)

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        # The offset carries over, so that the site median does not jump.
        offsets, residuals = self.state[BASELINES]["site_offset"], self.state[PREDICTIONS]["residual"]
        new_offsets = 0 if has_new_type else offsets[rows.series] + np.nan_to_num(residuals[rows.series])
        self.state.reset_rows(rows.series, *self.tables)
        offsets[rows.series] = new_offsets
