"""The stage that tracks the usual size of each series' residuals and steps, and their recent size relative to that."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.health.outputs import HEALTH, PASSED
from streamdiv.detection.prediction.outputs import BASELINES, PREDICTIONS, SCALES
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.stage import RowSelection, Stage
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import INFINITY, Entity, Indices, Row, Table, define_table
from streamdiv.detection.state.topology import COVARIATE_COUNT, SERIES
from streamdiv.divergences.kernels import compute_dither
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel
from streamdiv.numerics.robust import clip


class ScaleParameters(NamedTuple):
    memory_samples: int = 24 * WINDOW_SLOTS
    """The memory of the usual sizes."""
    unfamiliar_weight: float = 0.25
    """A sample outside the fitted range, as on the first morning of a solar plant, adds this much to the count."""
    recent_rate: float = 0.25
    """The weight of the newest sample in a recent mean."""
    collapsed_step: float = 1e-3
    """Of the usual step. Even a panel's noise at night is larger than this."""
    collapsed_samples: int = 4 * WINDOW_SLOTS
    """After this many smaller steps in a row, the usual sizes are from garbage, and would take weeks to decay."""
    max_ratio: float = 1e9
    """Ratios are clipped to this, so that all later results stay finite."""


PARAMETERS = ScaleParameters()
RESIDUALS, STEP_RESIDUALS = range(2)  # what the covariates of a series may explain

# A step residual is the part of a step that the peers do not explain.
SCALE_STATES = define_table(
    Entity.SERIES,
    "scale_state",
    sample_count=np.int32(0),
    minimum=INFINITY,  # of the good samples
    maximum=-INFINITY,
    saturated_fraction=np.float32(0),
    learning_rate=np.float32(0),  # for the current sample
    mean_abs_step_residual=np.float32(0),
    mean_abs_step=np.float32(0),
    collapsed_count=np.int32(0),
    mean_log_step_residual=np.float32(0),
    mean_log_step=np.float32(0),
    step_product=np.float32(0),  # the moments of the regression of steps on expected steps
    step_square=np.float32(0),
    # Means over the last few samples, relative to the usual sizes.
    recent_residual=np.float32(1),
    recent_step_residual=np.float32(1),
    recent_log_step_residual=np.float32(0),
    recent_log_step=np.float32(0),
    activity_ratio=np.float32(1),  # the step size over a quarter window
    # The last five samples, oldest first.
    step_residuals=np.zeros(5, np.float32),  # signed, in the feature's units
    step_ratios=np.ones(5, np.float32),  # their relative sizes
    earlier_step_ratio=np.float32(1),  # the mean of `step_ratios` before those
    # The current sample.
    has_step=np.False_,
    resolution=np.float32(0),
    log_step=np.float32(0),
    # By RESIDUALS and STEP_RESIDUALS: the standardized value, and its regression on the covariates.
    standardized=np.zeros(2, np.float32),
    covariate_weights=np.zeros((2, COVARIATE_COUNT), np.float32),
    mean_abs_unexplained=np.ones(2, np.float32),
)


class ScaleTables(NamedTuple):
    series: Table
    samples: Table
    health: Table
    baselines: Table
    predictions: Table
    scales: Table
    scale_states: Table


@inline_kernel
def update_clipped_mean(mean: float, size: float, floor: float, rate: float) -> float:
    """Update a running mean of sizes, which one outlier cannot move far."""
    limit = 4 * max(mean, floor)
    return mean + rate * ((min(size, limit) if limit > 0 and rate < 0.15 else size) - mean)


@inline_kernel
def compute_ratio(size: float, scale: float) -> float:
    return clip(size / scale, -PARAMETERS.max_ratio, PARAMETERS.max_ratio) if scale > 0 else 0.0


@inline_kernel
def _estimate_resolution(sample: Row, site_sample: Row) -> float:
    """A series that has hardly moved has not shown its resolution, but the rest of the site may have."""
    resolution = sample.resolution if sample.is_resolution_known else min(sample.resolution, site_sample.resolution)
    return float(resolution if resolution < np.inf else 0.0)


@inline_kernel
def _is_saturated(sample: Row, state: Row, baseline: Row, residual: float, tolerance: float) -> bool:
    """Return whether `sample` is at a limit of its range and expected there, like solar power at night."""
    margin = 0.01 * (state.maximum - state.minimum)
    is_at_floor = sample.value == baseline.floor or (sample.value <= state.minimum + margin and sample.step == 0)
    is_at_ceiling = sample.value == baseline.ceiling or (sample.value >= state.maximum - margin and sample.step == 0)
    return bool((is_at_floor and residual >= -tolerance) or (is_at_ceiling and residual <= tolerance))


@inline_kernel
def _update_step_residual(state: Row, step: float, expected_step: float) -> None:
    gain = clip(state.step_product / state.step_square, 0.0, 1.3) if state.step_square > 0 else 1.0
    step_residual, limit = step - gain * expected_step, 3 * (abs(expected_step) + state.mean_abs_step)
    state.step_product += state.learning_rate * (clip(step, -limit, limit) * expected_step - state.step_product)
    state.step_square += state.learning_rate * (expected_step * expected_step - state.step_square)

    scale = state.mean_abs_step_residual + state.resolution / 2
    ratio = compute_ratio(abs(step_residual) + state.resolution / 2, scale)
    state.standardized[STEP_RESIDUALS] = compute_ratio(step_residual, scale)
    state.mean_abs_step_residual = update_clipped_mean(
        state.mean_abs_step_residual, abs(step_residual), state.resolution, state.learning_rate
    )
    state.recent_step_residual += PARAMETERS.recent_rate * (ratio - state.recent_step_residual)
    for i in range(4):
        state.step_residuals[i], state.step_ratios[i] = state.step_residuals[i + 1], state.step_ratios[i + 1]
    state.step_residuals[4], state.step_ratios[4] = step_residual, ratio
    state.earlier_step_ratio += 0.1 * (state.step_ratios[0] - state.earlier_step_ratio)


@inline_kernel
def _update_step_size(state: Row, sample: Row, salt: int) -> None:
    quantum = state.resolution  # which hides whether a series is constant
    dithered = abs(sample.abs_step + quantum / 2 * compute_dither(salt, -1, sample.slot))
    ratio = compute_ratio(dithered, state.mean_abs_step + quantum / 5)
    state.mean_abs_step = update_clipped_mean(
        state.mean_abs_step, sample.abs_step, state.resolution, state.learning_rate
    )
    if sample.abs_step > 0:
        is_collapsed = sample.abs_step < PARAMETERS.collapsed_step * state.mean_abs_step
        state.collapsed_count = state.collapsed_count + 1 if is_collapsed else 0
    state.activity_ratio += (min(ratio, 5.0) - state.activity_ratio) / 12
    state.log_step = math.log(np.float32(ratio + 0.07)) - state.mean_log_step
    state.recent_log_step += PARAMETERS.recent_rate * (state.log_step - state.recent_log_step)
    state.mean_log_step += state.learning_rate * state.log_step


@leaf_kernel
def update_scales(rows: Indices, tables: ScaleTables, slot: int) -> None:
    """Measure each new sample of `rows` against the series' usual sizes, and learn from it."""
    for row in rows:
        series, sample, baseline = tables.series[row], tables.samples[row], tables.baselines[row]
        scale, state, residual = tables.scales[row], tables.scale_states[row], tables.predictions[row].residual
        state.has_step, scale.step_change = False, 0.0
        state.standardized[RESIDUALS] = state.standardized[STEP_RESIDUALS] = 0.0
        health = tables.health[row]
        if sample.is_current and health.sample_check == PASSED:
            state.minimum, state.maximum = min(state.minimum, sample.value), max(state.maximum, sample.value)
        if math.isnan(residual) or health.sample_check > PASSED:
            continue
        resolution = state.resolution = _estimate_resolution(sample, tables.samples[series.site_series])
        scale.is_saturated = _is_saturated(sample, state, baseline, residual, resolution + 2 * scale.mean_abs_residual)
        state.sample_count = min(state.sample_count + 1, PARAMETERS.memory_samples)
        state.saturated_fraction += (scale.is_saturated - state.saturated_fraction) / state.sample_count
        # Nothing predicts when a whole site leaves saturation, as at dawn or in rain.
        scale.is_saturated |= series.site_series == row and state.saturated_fraction > 0.05
        scale.is_saturated |= health.is_on_off  # which leaves it to the duration check
        is_learned = health.sample_check == PASSED and not series.is_learning_suspended and not scale.is_saturated
        margin = baseline.mean_abs_deviation
        is_familiar = baseline.minimum - margin <= sample.value <= baseline.maximum + margin
        count = scale.effective_sample_count
        weight = (
            (1.0 if is_familiar else PARAMETERS.unfamiliar_weight) if is_learned else 0.125 * (count < WINDOW_SLOTS / 2)
        )
        scale.effective_sample_count = min(count + weight, 1.5 * PARAMETERS.memory_samples)
        # Later samples weigh more, because their regressions have converged.
        state.learning_rate = 1.5 / (scale.effective_sample_count + 0.5) if is_learned else 0.0
        ratio = compute_ratio(abs(residual) + resolution, scale.mean_abs_residual + resolution)
        state.recent_residual += PARAMETERS.recent_rate * (ratio - state.recent_residual)
        scale.mean_abs_residual = update_clipped_mean(
            scale.mean_abs_residual, abs(residual), resolution, state.learning_rate
        )
        for i in range(0 if health.is_step_valid else len(state.step_residuals)):
            state.step_residuals[i] = 0  # the jump to a spike is no lasting step
        if health.is_step_valid and not math.isnan(sample.step):
            state.has_step = True
            _update_step_residual(state, sample.step, tables.predictions[row].expected_step)
            _update_step_size(state, sample, series.salt)


class ScaleEstimator(Stage):
    tables = SCALES, SCALE_STATES

    def bind_tables(self) -> None:
        self._tables = ScaleTables(
            *self.state.get_tables(SERIES, SAMPLES, HEALTH, BASELINES, PREDICTIONS, *self.tables)
        )

    def plan_tasks(self, plan: Plan) -> None:
        plan.add_tasks(lambda partition: bind_kernel(update_scales, partition.series, self._tables))

    def find_collapsed_series(self) -> Indices:
        """Return the series that have long varied far less than they learned to, and must start again."""
        return np.flatnonzero(self._tables.scale_states["collapsed_count"] >= PARAMETERS.collapsed_samples)

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        self.state.reset_rows(rows.series, *self.tables)
