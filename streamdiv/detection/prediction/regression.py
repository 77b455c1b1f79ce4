"""Robust linear regression of one series on each of its predictors.

The arrays of points have one length, which is a multiple of the SIMD width.
"""

from typing import NamedTuple

import numpy as np

from streamdiv.detection.prediction.outputs import PREDICTOR_COUNT
from streamdiv.detection.state.slots import NEVER
from streamdiv.detection.state.tables import Entity, Floats, Row, define_table
from streamdiv.numerics import simd
from streamdiv.numerics.jit import inline_kernel, noinline_kernel
from streamdiv.numerics.robust import compute_abs, select_finite
from streamdiv.numerics.simd import WIDTH, Vector


class RegressionParameters(NamedTuple):
    reweighting_passes: int = 2
    """Passes of iteratively reweighted least squares; more change little."""
    outlier_cutoff: float = 5.0
    """Mean absolute errors at which a point's weight reaches zero: four standard deviations of a Gaussian."""
    min_relative_variance: float = 1e-12
    """A smaller variance over the squared mean is float32 rounding."""


PARAMETERS = RegressionParameters()

REGRESSIONS = define_table(  # x is a predictor, and y the series
    Entity.SERIES,
    "regressions",
    slope=np.zeros(PREDICTOR_COUNT, np.float32),
    x_mean=np.zeros(PREDICTOR_COUNT, np.float32),
    y_mean=np.zeros(PREDICTOR_COUNT, np.float32),
    x_min=np.zeros(PREDICTOR_COUNT, np.float32),
    x_max=np.zeros(PREDICTOR_COUNT, np.float32),
    extrapolation_slope=np.zeros(PREDICTOR_COUNT, np.float32),  # outside that range
    error=np.full(PREDICTOR_COUNT, np.inf, np.float32),  # the mean absolute error
    refit_slot=np.int64(NEVER),
)


class Moments(NamedTuple):
    weight: float
    x_mean: float
    y_mean: float
    x_variance: float
    y_variance: float
    covariance: float


@inline_kernel
def apply_regressions(regressions: Row, values: Floats, start: int) -> Vector:
    """Return the predictions that follow from one vector of the predictors' `values`, from index `start` on."""
    index, count = (start,), PREDICTOR_COUNT - start
    x = simd.load_masked(values, index, count)
    low, high = simd.load_masked(regressions.x_min, index, count), simd.load_masked(regressions.x_max, index, count)
    clipped = simd.minimum(simd.maximum(x, low), high)
    centered = clipped - simd.load_masked(regressions.x_mean, index, count)
    inside = simd.load_masked(regressions.slope, index, count) * centered
    outside = simd.load_masked(regressions.extrapolation_slope, index, count) * (x - clipped)
    return simd.load_masked(regressions.y_mean, index, count) + inside + outside


@inline_kernel
def apply_site_regression(regressions: Row, site_median: float) -> float:
    clipped = min(max(site_median, regressions.x_min[0]), regressions.x_max[0])
    inside = regressions.slope[0] * (clipped - regressions.x_mean[0])
    return float(regressions.y_mean[0] + inside + regressions.extrapolation_slope[0] * (site_median - clipped))


@inline_kernel
def _find_inlier(x: Floats, y: Floats, weights: Floats) -> int:
    """Return the index of the first point that has no NaN and most of its weight, or 0."""
    for i in range(0, len(y), WIDTH):
        total = simd.load(x, (i,)) + simd.load(y, (i,))
        lane: int = simd.find_first_less(0.5, select_finite(total, simd.load(weights, (i,)), 0))
        if lane < WIDTH:
            return i + lane
    return 0


@noinline_kernel
def compute_moments(x: Floats, y: Floats, weights: Floats) -> Moments:
    """Return the weighted moments of the points at which neither `x` nor `y` is NaN."""
    origin = _find_inlier(x, y, weights)  # sums about a point of the sample are accurate in one pass
    sum_w = sum_x = sum_y = sum_xx = sum_yy = sum_xy = simd.broadcast(0)
    for i in range(0, len(y), WIDTH):
        a, b = simd.load(x, (i,)) - x[origin], simd.load(y, (i,)) - y[origin]
        total = a + b
        a, b, w = (
            select_finite(total, a, 0),
            select_finite(total, b, 0),
            select_finite(total, simd.load(weights, (i,)), 0),
        )
        sum_w, sum_x, sum_y = sum_w + w, sum_x + w * a, sum_y + w * b
        sum_xx, sum_yy, sum_xy = sum_xx + w * a * a, sum_yy + w * b * b, sum_xy + w * a * b
    weight = np.float64(simd.reduce_sum(sum_w))
    x_shift, y_shift = simd.reduce_sum(sum_x) / weight, simd.reduce_sum(sum_y) / weight
    x_mean, x_variance = x[origin] + x_shift, simd.reduce_sum(sum_xx) / weight - x_shift * x_shift
    y_mean, y_variance = y[origin] + y_shift, simd.reduce_sum(sum_yy) / weight - y_shift * y_shift
    epsilon = PARAMETERS.min_relative_variance
    if not (x_variance > epsilon * x_mean * x_mean and y_variance > epsilon * y_mean * y_mean):
        return Moments(weight, x_mean, y_mean, 0.0, 0.0, 0.0)
    covariance = simd.reduce_sum(sum_xy) / weight - x_shift * y_shift
    return Moments(float(weight), x_mean, y_mean, x_variance, y_variance, covariance)


@noinline_kernel
def _reweight_points(x: Floats, y: Floats, mask: Floats, weights: Floats, moments: Moments, slope: float) -> float:
    """Set `weights` by each point's distance from the line. Return the mean absolute error under the old weights."""
    x_mean, y_mean = moments.x_mean, moments.y_mean
    sum_w = sum_error = simd.broadcast(0)
    for i in range(0, len(y), WIDTH):
        error = compute_abs(simd.load(y, (i,)) - y_mean - (simd.load(x, (i,)) - x_mean) * slope)
        w = simd.load(weights, (i,))
        sum_w, sum_error = sum_w + select_finite(error, w, 0), sum_error + select_finite(error, w * error, 0)
    mean_error = simd.reduce_sum(sum_error) / simd.reduce_sum(sum_w)
    inverse_cutoff = 1 / (PARAMETERS.outlier_cutoff * mean_error) if mean_error > 0 else 0.0
    for i in range(0, len(y), WIDTH):
        error = (simd.load(y, (i,)) - y_mean - (simd.load(x, (i,)) - x_mean) * slope) * inverse_cutoff
        simd.store_masked(weights, (i,), WIDTH, simd.maximum(1 - error * error, 0) * simd.load(mask, (i,)))
    return float(mean_error)


@noinline_kernel
def fit_regression(regressions: Row, index: int, x: Floats, y: Floats, mask: Floats, weights: Floats) -> None:
    """Fit regression `index` on the points where `mask` is 1. `weights` is scratch."""
    for i in range(0, len(y), WIDTH):
        simd.store_masked(weights, (i,), WIDTH, simd.load(mask, (i,)))
    error = 0.0
    for iteration in range(PARAMETERS.reweighting_passes + 1):
        moments = compute_moments(x, y, weights)
        slope = moments.covariance / moments.x_variance if moments.x_variance > 0 else 0.0
        if iteration < PARAMETERS.reweighting_passes:
            error = _reweight_points(x, y, mask, weights, moments, slope)
    low, high = simd.broadcast(np.inf), simd.broadcast(-np.inf)
    for i in range(0, len(y), WIDTH):
        inliers = simd.select_less(0, simd.load(weights, (i,)), simd.load(x, (i,)), np.nan)
        low, high = simd.minimum(inliers, low), simd.maximum(inliers, high)
    regressions.slope[index], regressions.error[index] = slope, error
    regressions.x_mean[index], regressions.y_mean[index] = moments.x_mean, moments.y_mean
    regressions.x_min[index], regressions.x_max[index] = simd.reduce_min(low), simd.reduce_max(high)
    # The prior slope is 1, since sensors of one feature move alike. So the first dawn at a solar plant is expected.
    r_squared = slope * moments.covariance / moments.y_variance if slope > 0 else 0.0
    regressions.extrapolation_slope[index] = r_squared * slope + 1 - r_squared
