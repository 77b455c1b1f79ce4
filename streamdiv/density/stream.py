"""The compiled kernels of `LocalRegionKDE`, which take the user's units and a `KdeArrays` with one model.

`transform` holds an origin and a unit for each axis. They map the user's values to model coordinates of order 1.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamdiv.density.arrays import KdeArrays, KdeArrayTuple
from streamdiv.density.grid import (
    add_point,
    compute_effective_size,
    decay_weights,
    find_most_likely_cell,
    find_region,
    rebuild_grid,
    refine_grid,
    remove_point,
    update_kernel_width,
)
from streamdiv.density.scoring import compute_log_kernel_mean, compute_log_kernel_mean_fast
from streamdiv.numerics.jit import inline_kernel, kernel, noinline_kernel
from streamdiv.numerics.points import Array

ORIGIN, UNIT = 0, 1
_ROW = 0
_MAX_DECAY_PERIOD = 1e18  # points; makes an infinite half-life fit in int64
# The log of each unit-variance kernel's peak, indexed by `power`: Gaussian for 0, otherwise (1 − u²)^power.
_LOG_KERNEL_PEAKS = np.log([math.tau**-0.5, 3 / 4 / 5**0.5, 15 / 16 / 7**0.5, 35 / 32 / 3])


@inline_kernel
def _transform_point(transform: Array, values: Array, point: Array) -> int:
    """Write `values` in model coordinates to `point`, and return the number of values that are not NaN."""
    observed_count = 0
    for axis in range(len(point)):
        point[axis] = (values[axis] - transform[ORIGIN, axis]) / transform[UNIT, axis]
        observed_count += not math.isnan(values[axis])
    return observed_count


@noinline_kernel
def _add_point(kde: KdeArrays, point: Array, weight: float) -> None:
    """Call `add_point` without inlining it, so that it is compiled once."""
    add_point(kde, _ROW, point, weight)


@kernel
def learn_points(
    arrays: KdeArrayTuple,
    transform: Array,
    points: Array,
    learned_count: int,
    half_life: float,
    window: Array,
    recent: Array,
) -> None:
    """Add `points` to a model that has already learned `learned_count` points.

    `window` and `recent` are ring buffers of points in the user's units. `window` is empty if the model has none.
    """
    kde, point = KdeArrays(*arrays), np.empty(points.shape[1])
    decay_period = int(min(max(half_life, 1.0), _MAX_DECAY_PERIOD))
    for values in points:
        if len(window) and learned_count >= len(window):
            _transform_point(transform, window[learned_count % len(window)], point)
            remove_point(kde, _ROW, point)
        observed_count = _transform_point(transform, values, point)
        imputation_cell = find_most_likely_cell(kde, _ROW, point) if observed_count < len(point) else 0
        for axis in range(len(point)):
            recent[learned_count % len(recent), axis] = value = values[axis]
            if math.isnan(value):  # imputed here, so that the window stores the exact point to remove later
                value = kde.cell_mean[0, axis, imputation_cell] * transform[UNIT, axis] + transform[ORIGIN, axis]
                point[axis] = (value - transform[ORIGIN, axis]) / transform[UNIT, axis]
            if len(window):
                window[learned_count % len(window), axis] = value
        # Increasing the weight of new points avoids decaying all cells for every point.
        if learned_count % decay_period == 0:
            decay_weights(kde, _ROW, 0.5 ** (decay_period / half_life))
        _add_point(kde, point, 2 ** (learned_count % decay_period / half_life))
        learned_count += 1


@kernel
def update_grid(kde: KdeArrays, transform: Array, window: Array, force_relearn: bool) -> None:
    """Refine the grid if occupancy allows, and rebuild it.

    The points in `window` are learned again if `force_relearn` is set or the grid was refined, since `remove_point`
    requires the grid on which a point was added, or a coarser one.
    """
    if not ((refine_grid(kde, _ROW) or force_relearn) and len(window)):
        rebuild_grid(kde, _ROW)
        return
    decay_weights(kde, _ROW, 0.0)
    point = np.empty(window.shape[1])
    for values in window:
        _transform_point(transform, values, point)
        _add_point(kde, point, 1.0)


@kernel
def compute_log_densities(
    arrays: KdeArrayTuple, transform: Array, points: Array, power: int, whitening: Array
) -> Array:
    """Return the log-density at each of `points`, marginalizing NaN coordinates.

    `whitening` is empty for a product kernel. Otherwise it must be computed for the axes that are not NaN.
    """
    kde, log_peak = KdeArrays(*arrays), _LOG_KERNEL_PEAKS[power]
    results, point = np.empty(len(points)), np.empty(points.shape[1])
    log_normalizer, was_complete = 0.0, False
    for i, values in enumerate(points):
        is_complete = _transform_point(transform, values, point) == len(point)
        if not (is_complete and was_complete):
            log_normalizer, was_complete = 0.0, is_complete
            for axis in range(len(point)):
                if not math.isnan(values[axis]):
                    diagonal = whitening[axis, axis] if len(whitening) else 1
                    log_normalizer += log_peak + math.log(diagonal / transform[UNIT, axis])
        log_mean = compute_log_kernel_mean_fast(kde, _ROW, point, whitening) if is_complete and not power else np.nan
        if math.isnan(log_mean):
            log_mean = compute_log_kernel_mean(kde, _ROW, point, 0, power, whitening)
        results[i] = log_normalizer + log_mean
    return results


@kernel
def compute_within_box_covariance(kde: KdeArrays, boxes: NDArray[np.int64]) -> tuple[Array, float]:
    """Return the weighted scatter matrix about the box means, in bandwidth units, and its degrees of freedom."""
    axis_count = kde.grid_level.shape[1]
    weights, means = np.zeros(len(boxes)), np.zeros((len(boxes), axis_count))
    for cell, box in enumerate(boxes):
        weights[box] += kde.cell_weight[0, cell]
        for axis in range(axis_count):
            means[box, axis] += kde.cell_weight[0, cell] * kde.cell_mean[0, axis, cell]
    covariance, residuals, degrees_of_freedom = (
        np.zeros((axis_count, axis_count)),
        np.empty(axis_count),
        compute_effective_size(kde, _ROW),
    )
    for cell, box in enumerate(boxes):
        degrees_of_freedom -= cell == box
        weight = kde.cell_weight[0, cell]
        for a in range(axis_count if weight else 0):
            bandwidth = np.float64(kde.region_bandwidth[0, a, find_region(kde, _ROW, a, cell)])
            residuals[a] = (kde.cell_mean[0, a, cell] - means[box, a] / weights[box]) / bandwidth
            covariance[a, a] += weight * (residuals[a] ** 2 + kde.cell_variance[0, a, cell] / bandwidth**2)
            for b in range(a):
                covariance[b, a] = covariance[a, b] = covariance[a, b] + weight * residuals[a] * residuals[b]
    return covariance, degrees_of_freedom


@kernel
def update_kernel_widths(kde: KdeArrays) -> None:
    for axis in range(kde.grid_level.shape[1]):
        for cell in range(kde.cell_count[0]):
            update_kernel_width(kde, _ROW, axis, cell)
