"""Evaluation of a model's density.

All functions are callable from other kernels, and none allocates or modifies `kde`. `row` selects the model.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.density.arrays import WEIGHT_SUM, KdeArrays
from streamdiv.density.grid import MAX_COORDINATE
from streamdiv.numerics import simd
from streamdiv.numerics.jit import inline_kernel, leaf_kernel
from streamdiv.numerics.points import Array
from streamdiv.numerics.simd import WIDTH, Vector

_LN2 = math.log(2)
_MAX_FAST_AXES = 4
_MAX_FAST_SQUARED_DISTANCE = 50  # to the nearest cell, in kernel widths; `simd.exp2` returns zero from 89 on
_MIN_FAST_DENSITY = 1e-20  # below this, the float32 sum is too close to underflow
_LOG_ZERO = -3e38  # finite, so that the difference of two such values is not NaN


@inline_kernel
def _compute_z_scores(kde: KdeArrays, row: int, axis: int, block: int, value: float) -> Vector:
    """Return the signed distances from `value` to the `WIDTH` cells from `block` on, over their kernel widths."""
    return (simd.load(kde.cell_mean, (row, axis, block)) - value) * simd.load(
        kde.inverse_kernel_width, (row, axis, block)
    )


@inline_kernel
def _compute_log2_kernels(
    kde: KdeArrays,
    row: int,
    block: int,
    point: NDArray[Any],
    first_axis: int,
    power: int | None,
    whitening: Array | None,
) -> Vector:
    """Return log2(weight × unnormalized kernel) at `point` for the `WIDTH` cells from `block` on."""
    weight = simd.load(kde.cell_weight, (row, block))
    height, log2_terms, square_sum = weight, simd.broadcast(0), simd.broadcast(0)
    for i in range(len(point)):
        if not math.isnan(point[i]):
            z = _compute_z_scores(kde, row, first_axis + i, block, point[i])
            height *= simd.load(kde.inverse_kernel_width, (row, first_axis + i, block))
            if whitening is not None and len(whitening):
                z *= whitening[i, i]
                for j in range(i):
                    if whitening[i, j]:
                        z += _compute_z_scores(kde, row, first_axis + j, block, point[j]) * whitening[i, j]
            if power is not None and power:
                parabola = 1 - z * z * (1 / (2 * power + 3))
                log2_terms = simd.select_less(0, parabola, log2_terms + simd.log2(parabola) * power, _LOG_ZERO)
            else:
                square_sum += z * z
        if i % 4 == 3 and i + 1 < len(point):  # a longer product could overflow
            log2_terms, height = log2_terms + simd.log2(height), simd.broadcast(1)
    log2_terms += simd.log2(height) - simd.minimum(square_sum, MAX_COORDINATE**2) * (0.5 / _LN2)
    return simd.select_less(0, weight, log2_terms, _LOG_ZERO)


@inline_kernel
def compute_log_kernel_mean(
    kde: KdeArrays, row: int, point: NDArray[Any], first_axis: int, power: int | None, whitening: Array | None
) -> float:
    """Return the log of the weighted mean of the unnormalized kernels at `point`, or NaN for an empty model.

    `point[i]` is the coordinate on axis `first_axis + i`. The kernel has unit variance. It is (1 − u²)^`power`, or
    Gaussian if `power` is 0 or None. The lower triangular `whitening` matrix makes a Gaussian kernel correlated.
    Numba removes the code for an argument that is None.
    """
    if kde.cell_count[row] == 0:
        return np.nan
    # A running log-sum-exp in each lane prevents underflow far from the data.
    lane_max, total = simd.broadcast(_LOG_ZERO), simd.broadcast(0)
    for block in range(0, kde.cell_count[row], WIDTH):
        log2_terms = _compute_log2_kernels(kde, row, block, point, first_axis, power, whitening)
        new_lane_max = simd.maximum(lane_max, log2_terms)
        ratio = simd.exp2(simd.minimum(lane_max, log2_terms) - new_lane_max)
        total = simd.select_less(lane_max, log2_terms, total * ratio + 1, total + ratio)
        lane_max = new_lane_max
    overall_max = simd.reduce_max(lane_max)
    if overall_max < _LOG_ZERO / 2:
        return -np.inf
    return float(
        math.log(simd.reduce_sum(total * simd.exp2(lane_max - overall_max)) / kde.weight_sums[row, WEIGHT_SUM])
        + overall_max * _LN2
    )


@inline_kernel
def compute_log_kernel_mean_fast(kde: KdeArrays, row: int, point: NDArray[Any], whitening: NDArray[Any]) -> float:
    """Compute `compute_log_kernel_mean` several times as fast, or return NaN if this path does not apply.

    It applies to a Gaussian kernel, at most four axes, and a `point` near the data that has no NaN.
    """
    axis_count, is_correlated = len(point), len(whitening) > 0
    if axis_count > _MAX_FAST_AXES:
        return np.nan
    x0, x1, x2, x3 = point[0], point[min(1, axis_count - 1)], point[min(2, axis_count - 1)], point[axis_count - 1]
    total, min_square_sum = simd.broadcast(0), simd.broadcast(np.inf)
    for block in range(0, kde.cell_count[row], WIDTH):
        weight = simd.load(kde.cell_weight, (row, block))
        z0 = z1 = z2 = _compute_z_scores(kde, row, 0, block, x0)
        height, square_sum = weight * simd.load(kde.inverse_kernel_width, (row, 0, block)), z0 * z0
        if axis_count > 1:
            z = z1 = _compute_z_scores(kde, row, 1, block, x1)
            if is_correlated:
                z = z0 * whitening[1, 0] + z * whitening[1, 1]
            height, square_sum = height * simd.load(kde.inverse_kernel_width, (row, 1, block)), square_sum + z * z
        if axis_count > 2:
            z = z2 = _compute_z_scores(kde, row, 2, block, x2)
            if is_correlated:
                z = z0 * whitening[2, 0] + z1 * whitening[2, 1] + z * whitening[2, 2]
            height, square_sum = height * simd.load(kde.inverse_kernel_width, (row, 2, block)), square_sum + z * z
        if axis_count > 3:
            z = _compute_z_scores(kde, row, 3, block, x3)
            if is_correlated:
                z = z0 * whitening[3, 0] + z1 * whitening[3, 1] + z2 * whitening[3, 2] + z * whitening[3, 3]
            height, square_sum = height * simd.load(kde.inverse_kernel_width, (row, 3, block)), square_sum + z * z
        total += height * simd.exp2(square_sum * (-0.5 / _LN2))
        min_square_sum = simd.minimum(min_square_sum, simd.select_less(0, weight, square_sum, np.inf))
    mean = simd.reduce_sum(total) / kde.weight_sums[row, WEIGHT_SUM]
    is_accurate = simd.reduce_min(min_square_sum) < _MAX_FAST_SQUARED_DISTANCE and _MIN_FAST_DENSITY < mean < np.inf
    return math.log(mean) if is_accurate else np.nan


@leaf_kernel
def compute_log_density(kde: KdeArrays, row: int, point: NDArray[Any]) -> float:
    """Return the log-density at `point`, marginalizing its NaN coordinates. Return NaN for an empty model."""
    observed_count = last_observed = 0
    for i in range(len(point)):
        if not math.isnan(point[i]):
            observed_count, last_observed = observed_count + 1, i
    log_mean, no_whitening = np.nan, kde.cell_mean[row, :0]
    if observed_count == last_observed + 1:
        log_mean = compute_log_kernel_mean_fast(kde, row, point[:observed_count], no_whitening)
    if math.isnan(log_mean):
        log_mean = compute_log_kernel_mean(kde, row, point, 0, None, None)
    return log_mean - observed_count * math.log(math.tau) / 2


@leaf_kernel
def compute_log_marginal(kde: KdeArrays, row: int, axis: int, values: NDArray[Any], out: NDArray[Any]) -> None:
    """Write the marginal log-density on `axis` at each of `values` to `out`."""
    for i in range(len(values)):
        out[i] = compute_log_kernel_mean(kde, row, values[i : i + 1], axis, None, None) - math.log(math.tau) / 2
