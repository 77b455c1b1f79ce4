"""Summarizing a series' own history."""

from typing import NamedTuple

import numpy as np

from streamdiv.detection.prediction.outputs import HISTORY_STRIDE
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import Floats, Row
from streamdiv.numerics.jit import noinline_kernel
from streamdiv.numerics.robust import compute_quantile, find_range


class BaselineParameters(NamedTuple):
    min_points: int = WINDOW_SLOTS // HISTORY_STRIDE
    """One window: the least history to fit."""
    mature_points: int = 12 * WINDOW_SLOTS // HISTORY_STRIDE
    """A fit on this much history is stable. It is not replaced by one on less than half as much."""
    outlier_cutoff: float = 20.0
    """Points this many typical distances from the site median are masked; they would drag a regression to them."""
    typical_distance_quantile: float = 0.6
    """Above the median, so that the distance is not zero for a series that often equals the site median."""
    max_two_level_fraction: float = 0.9
    """A series with more points than this at its two extremes is constant or binary, not saturated."""
    saturation_divisor: int = 32
    """An extreme value is a saturation limit if more than one point in this many, plus two, equals it."""


PARAMETERS = BaselineParameters()


@noinline_kernel
def _mask_outliers(baseline: Row, y: Floats, site_y: Floats, mask: Floats, scratch: Floats) -> None:
    count = 0
    for i in range(len(y)):
        scratch[count] = y[i] - site_y[i]
        count += baseline.floor < y[i] < baseline.ceiling and site_y[i] == site_y[i]
    offset = compute_quantile(scratch, count, 0.5)
    for i in range(count):
        scratch[i] = abs(scratch[i] - offset)
    cutoff = PARAMETERS.outlier_cutoff * compute_quantile(scratch, count, PARAMETERS.typical_distance_quantile)
    for i in range(len(y) if cutoff > 0 else 0):
        mask[i] = mask[i] and not abs(y[i] - site_y[i] - offset) > cutoff


@noinline_kernel
def fit_baseline(baseline: Row, y: Floats, site_y: Floats, mask: Floats, scratch: Floats) -> bool:
    """Summarize the history `y` in `baseline`, and set `mask` to 1 at its usable points.

    Return False, and leave `baseline` unchanged, if `y` has too few points.
    """
    count = 0
    for i in range(len(y)):
        mask[i] = y[i] == y[i]
        scratch[count] = y[i]
        count += y[i] == y[i]
    if count < max(PARAMETERS.min_points, min(baseline.point_count, PARAMETERS.mature_points) // 2):
        return False
    low, high = find_range(scratch, count)
    low_count = high_count = 0
    for i in range(count):
        low_count, high_count = low_count + (scratch[i] == low), high_count + (scratch[i] == high)
    is_analog = low_count + high_count < PARAMETERS.max_two_level_fraction * count
    saturation_count = 2 + count / PARAMETERS.saturation_divisor
    baseline.point_count, baseline.minimum, baseline.maximum = count, low, high
    baseline.floor = low if is_analog and low_count > saturation_count else -np.inf
    baseline.ceiling = high if is_analog and high_count > saturation_count else np.inf
    baseline.median = compute_quantile(scratch, count, 0.5)
    _mask_outliers(baseline, y, site_y, mask, scratch)
    deviation_sum = difference_sum = pair_count = 0.0
    for i in range(len(y)):
        deviation_sum += abs(y[i] - baseline.median) if mask[i] else 0.0
    for i in range(len(y) - 2):
        if mask[i] and mask[i + 2]:
            difference_sum, pair_count = difference_sum + abs(y[i + 2] - y[i]), pair_count + 1
    baseline.mean_abs_deviation, baseline.low_frequency_fraction = deviation_sum / count, 0.0
    if deviation_sum > 0 and pair_count > 0:  # the autocorrelation at a lag of two points
        variogram = (difference_sum / pair_count / baseline.mean_abs_deviation) ** 2 / 2
        baseline.low_frequency_fraction = max(1 - variogram, 0.0)
    return True
