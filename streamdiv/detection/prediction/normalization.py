"""The stage that turns each sample into dimensionless signals, so that any two series can be compared.

Each signal is relative to the site's volatility in that slot: noon is noisy for every solar inverter.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.health.outputs import HEALTH, PASSED
from streamdiv.detection.ingest.outputs import CLOCK
from streamdiv.detection.prediction.outputs import BASELINES, PREDICTIONS, SCALES
from streamdiv.detection.prediction.scales import (
    RESIDUALS,
    SCALE_STATES,
    STEP_RESIDUALS,
    ScaleTables,
    compute_ratio,
    update_clipped_mean,
)
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.stage import Stage
from streamdiv.detection.state.index import FeatureMembers
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS
from streamdiv.detection.state.slots import FOREVER, HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Entity, Floats, Indices, Row, Table, TableSpec, define_record
from streamdiv.detection.state.topology import COVARIATE_COUNT, SERIES
from streamdiv.divergences.kernels import compute_dither
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel, noinline_kernel
from streamdiv.numerics.prefetch import prefetch_ahead
from streamdiv.numerics.robust import clip, compute_asinh, compute_median


class NormalizationParameters(NamedTuple):
    min_samples: int = HOP_SLOTS
    """Samples before the usual sizes are meaningful."""
    max_volatility_series: int = 256
    """A larger site's volatility is estimated from a regular subsample."""


PARAMETERS = NormalizationParameters()
_SIGMA_PER_MEAN_ABS = 1.25  # for a Gaussian

_VOLATILITY = define_record(  # the site's medians of the `recent_` fields of `SCALE_STATES`
    residual=np.float32(1), step_residual=np.float32(1), log_step=np.float32(0), log_step_residual=np.float32(0)
)
_NEUTRAL = RING_BUFFER_SLOTS  # the index of an entry that is never written
SITE_VOLATILITY = TableSpec(Entity.FEATURE, "volatility", np.array([_VOLATILITY] * (RING_BUFFER_SLOTS + 1)))


class NormalizerTables(NamedTuple):
    site_volatility: Table
    slot_records: Table
    clocks: Table


@leaf_kernel
def measure_site_volatility(
    rows: Indices, tables: ScaleTables, members: FeatureMembers, site_volatility: Table, scratch: Floats, slot: int
) -> None:
    """Fill the entry for `slot` of each feature whose site median series is in `rows`."""
    residuals, step_residuals, log_steps, log_step_residuals = scratch[0], scratch[1], scratch[2], scratch[3]
    for row in rows:
        feature_range, count = members.ranges[row], 0
        stride = 1 + feature_range.count // PARAMETERS.max_volatility_series
        for position in range(feature_range.first, feature_range.first + feature_range.count, stride):
            source = members.series[position]
            state, is_recent = tables.scale_states[source], slot - tables.samples[source].slot <= HOP_SLOTS
            if state.sample_count > PARAMETERS.min_samples and not tables.series[source].is_alerted and is_recent:
                residuals[count] = state.recent_residual
                step_residuals[count] = max(state.recent_step_residual, state.step_ratios[2])
                log_steps[count], log_step_residuals[count] = state.recent_log_step, state.recent_log_step_residual
                count += 1
        volatility = site_volatility[tables.series[row].feature, slot % RING_BUFFER_SLOTS]
        volatility.residual = volatility.step_residual = 1.0
        volatility.log_step = volatility.log_step_residual = 0.0
        if count >= 3 and feature_range.group_count != 2:  # of two groups, a faulty one would move the median
            volatility.residual = compute_median(residuals, count)
            volatility.step_residual = compute_median(step_residuals, count)
            volatility.log_step = compute_median(log_steps, count)
            volatility.log_step_residual = compute_median(log_step_residuals, count)


@inline_kernel
def _compute_median_of_three(a: float, b: float, c: float) -> float:
    return max(min(a, b), min(max(a, b), c))


@inline_kernel
def _apply_dead_band(difference: float, tolerance: float) -> float:
    """Return the part of `difference` beyond `tolerance`."""
    return math.copysign(max(abs(difference) - tolerance, 0.0), difference)


@inline_kernel
def _compute_quantization_tolerance(state: Row) -> float:
    """One quantization step is no evidence, unless such steps are so frequent that they average out."""
    step_rate = compute_ratio(state.mean_abs_step, state.resolution) * (1 - state.saturated_fraction)
    step_rate = step_rate * min(state.sample_count / (4 * WINDOW_SLOTS), 1.0) * min(state.activity_ratio, 1.0)
    return float(state.resolution * clip(1 - 5 * step_rate, 0.2, 1.0))


@inline_kernel
def _compute_residual_scale(tables: ScaleTables, row: int, expected: float, volatility: Row) -> float:
    state, baseline, size = tables.scale_states[row], tables.baselines[row], tables.scales[row].mean_abs_residual
    if tables.predictions[row].predictor_count == 0:  # its own past says little about a slowly varying series
        autocorrelation = max(1 - compute_ratio(state.mean_abs_step_residual, size) ** 2 / 2, 0.0)
        size = max(size, baseline.mean_abs_deviation) * (
            1 + 10 * (baseline.low_frequency_fraction * autocorrelation) ** 3
        )
    factor = 0.1 + 0.65 * volatility.residual + 0.25 * state.activity_ratio
    extrapolation = max(baseline.minimum - expected, expected - baseline.maximum, 0.0)
    tolerance = _compute_quantization_tolerance(state)
    return float(
        _SIGMA_PER_MEAN_ABS
        * max(
            size * factor * tables.predictions[row].error_ratio, 0.1 * extrapolation, tolerance, 0.4 * state.resolution
        )
    )


@inline_kernel
def _measure_step_change(state: Row, volatility: Row, covariate_step_ratio: float) -> float:
    """Return the lasting part of the middle one of the last five steps, relative to the steps around it."""
    steps = state.step_residuals
    after = _compute_median_of_three(steps[2], steps[2] + steps[3], steps[2] + steps[3] + steps[4])
    before = _compute_median_of_three(0.0, -steps[1], -steps[1] - steps[0])
    tolerance = max(_compute_quantization_tolerance(state), state.resolution / 2)
    lasting = _apply_dead_band(_compute_median_of_three(0.0, steps[2], after - before), tolerance)
    own_ratio = 0.6 * state.earlier_step_ratio + 0.15 * (state.step_ratios[3] + state.step_ratios[4])
    factor = 0.1 + own_ratio + 0.5 * volatility.step_residual + 0.4 * covariate_step_ratio
    return compute_ratio(lasting, max(3 * state.mean_abs_step_residual * factor, 0.7 * state.resolution))


@inline_kernel
def _draw_noise(salt: int, stream: int, slot: int) -> float:
    """Return deterministic noise with about the spread of a healthy signal."""
    return float(1.6 * (compute_dither(salt, 10 + stream, slot) + compute_dither(salt, 20 + stream, slot)))


@noinline_kernel
def _regress_on_covariates(states: Table, row: int, covariates: Table, target: int) -> float:
    """Return the standardized error of the regression of `target` on the covariates, after one gradient step."""
    state, explained, energy = states[row], 0.0, 0.0
    for i in range(COVARIATE_COUNT):
        x = 0.0 if covariates[i] == NO_ROW else states[covariates[i]].standardized[target]
        explained, energy = explained + state.covariate_weights[target, i] * x, energy + x * x
    error = state.standardized[target] - explained
    gradient = 2 * min(state.learning_rate, 1 / HOP_SLOTS) * clip(error, -2.0, 2.0) / (1 + energy / 4)
    for i in range(COVARIATE_COUNT):
        if covariates[i] != NO_ROW:
            state.covariate_weights[target, i] += gradient * states[covariates[i]].standardized[target]
    size = state.mean_abs_unexplained[target]
    state.mean_abs_unexplained[target] = update_clipped_mean(size, abs(error), 0.1, state.learning_rate)
    return float(error / max(size, 0.1))


@inline_kernel
def _normalize_step(tables: ScaleTables, row: int, record: Row, volatility: Row) -> None:
    """Write the `flatline` and `jitter` of `record`, and the series' `step_change`."""
    states, state, covariates = tables.scale_states, tables.scale_states[row], tables.series[row].covariate_indices
    # A disturbance that the sensor's other features share is more likely real than a sensor fault.
    count = log_sum = ratio_sum = 0.0
    for covariate in covariates:
        if covariate != NO_ROW and states[covariate].has_step:
            other = states[covariate]
            count, log_sum = count + 1, log_sum + other.recent_log_step_residual - volatility.log_step_residual
            ratio_sum += (other.step_ratios[1] + other.step_ratios[2] + other.step_ratios[3]) / 3
    tables.scales[row].step_change = (1 / tables.predictions[row].error_ratio) * _measure_step_change(
        state, volatility, ratio_sum / count if count else 1.0
    )
    coarseness = compute_ratio(state.resolution, 2 * state.mean_abs_step_residual + state.resolution)
    unexplained = _regress_on_covariates(states, row, covariates, STEP_RESIDUALS)
    log_size = math.log(np.float32(abs(unexplained) + 0.2 + coarseness)) - state.mean_log_step_residual
    state.recent_log_step_residual += (log_size - state.recent_log_step_residual) / 3
    state.mean_log_step_residual += state.learning_rate * log_size
    # A coarse sensor is often constant, and without peers nothing shows that it should have moved.
    is_coarse = state.mean_abs_step < state.resolution and not tables.predictions[row].predictor_count
    weight = max(state.mean_abs_step / state.resolution, 0.25) if is_coarse else 1.0
    record.flatline = 2 * weight * (0.7 * volatility.log_step - state.log_step)
    record.jitter = 2 * (log_size - volatility.log_step_residual - max(compute_ratio(log_sum, count), 0.0) / 2)


@leaf_kernel
def normalize_samples(
    rows: Indices, tables: ScaleTables, own: NormalizerTables, max_volatility_age: int, slot: int
) -> None:
    """Write the scale and the signals of each new sample of `rows` to its slot record."""
    position, has_volatility = slot % RING_BUFFER_SLOTS, own.clocks[0].closed_slot - slot < max_volatility_age
    for index, row in enumerate(rows):
        prefetch_ahead(tables.scale_states, rows, index)
        series, state, scale = tables.series[row], tables.scale_states[row], tables.scales[row]
        record, residual = own.slot_records[row, position], tables.predictions[row].residual
        if math.isnan(residual) or state.sample_count < PARAMETERS.min_samples:
            continue
        tolerance = _compute_quantization_tolerance(state)
        uses_site = has_volatility and series.site_series != row
        volatility = own.site_volatility[series.feature, position if uses_site else _NEUTRAL]
        record.scale = _compute_residual_scale(tables, row, record.expected, volatility)
        if record.check > PASSED:
            continue
        state.standardized[RESIDUALS] = compute_ratio(_apply_dead_band(residual, tolerance), record.scale)
        record.residual = compute_asinh(state.standardized[RESIDUALS])
        if scale.is_saturated:  # zeros would be learned as normal, and then any activity would look anomalous
            record.residual = _draw_noise(series.salt, 0, slot)
            record.flatline = 1.5 * _draw_noise(series.salt, 2, slot)
            record.jitter = 1.5 * _draw_noise(series.salt, 3, slot)
            scale.step_change = _draw_noise(series.salt, 4, slot) / 3
        elif state.has_step:
            _normalize_step(tables, row, record, volatility)

    for row in rows:
        series, record = tables.series[row], own.slot_records[row, position]
        if not math.isnan(record.residual) and series.covariate_indices[0] != NO_ROW:
            unexplained = _regress_on_covariates(tables.scale_states, row, series.covariate_indices, RESIDUALS)
            record.conditional_residual = compute_asinh(unexplained / _SIGMA_PER_MEAN_ABS)
            if tables.scales[row].is_saturated:
                record.conditional_residual = record.residual


class Normalizer(Stage):
    tables = (SITE_VOLATILITY,)

    def bind_tables(self) -> None:
        state = self.state
        self._inputs = ScaleTables(
            *state.get_tables(SERIES, SAMPLES, HEALTH, BASELINES, PREDICTIONS, SCALES, SCALE_STATES)
        )
        self._tables = NormalizerTables(*state.get_tables(SITE_VOLATILITY, SLOT_RECORDS, CLOCK))
        self._scratch = np.zeros((4, 2 * PARAMETERS.max_volatility_series), np.float32)

    def plan_tasks(self, plan: Plan) -> None:
        if plan.is_on_time:
            arguments = self._inputs, self.index.feature_members, self._tables.site_volatility, self._scratch
            plan.add_site_task(bind_kernel(measure_site_volatility, self.index.site_series, *arguments))
        max_age = (FOREVER if plan.is_on_time else RING_BUFFER_SLOTS) if "conditioning" in self.parts else NEVER
        plan.add_tasks(
            lambda partition: bind_kernel(normalize_samples, partition.series, self._inputs, self._tables, max_age)
        )
