"""Partitioning of each axis into local regions, and selection of a bandwidth for each region.

1. The cells are sorted along the axis and merged into a few dozen bins.
2. Dynamic programming finds the partition of the bins with the highest penalized Gaussian likelihood.
3. Each region's standard deviation is corrected for the roughness of its density relative to a Gaussian.
4. Silverman's rule converts that scale to a bandwidth.

Regularization affects two steps. An edge on one axis divides the regions of all other axes, so the penalty per region
in step 2 grows with the dimension. A kernel is averaged only with those in its *box*, the Cartesian product of its
regions on all axes, so step 4 uses the point count of the box instead of the region.
"""

import math

import numpy as np

from streamdiv.density.arrays import WEIGHT_SUM, KdeArrays, KdeArrayTuple
from streamdiv.density.bins import (
    COUNT,
    LOWER_EDGE,
    MEAN,
    RADIX_BUCKETS,
    VARIANCE,
    Integers,
    Moments,
    get_moments,
    merge_cells_into_bins,
    merge_moments,
    sort_cells,
)
from streamdiv.density.grid import compute_effective_size, find_region, fit_grid, get_cell_width
from streamdiv.numerics import simd
from streamdiv.numerics.jit import inline_kernel, kernel, noinline_kernel
from streamdiv.numerics.points import Array
from streamdiv.numerics.simd import WIDTH, Vector

_MAX_QUANTILES = 48  # partitioning time is quadratic in the number of bins
_CELLS_PER_QUANTILE = 4
_MIN_REGION_POINTS = 8  # fewer give no usable variance
_SMALL_REGION_DIVISOR = 10  # a region with less than 1/10 of the points must differ in density from its neighbors
_REGION_PARAMETERS = 3  # weight, mean and variance; the BIC penalty of a region counts one more for each axis
_PENALTY_GROWTH = 1.5  # per retry, while the best partition has too many regions
_BOX_HASH_MULTIPLIER = 1_000_003

# Roughness estimation. Lengths are in units of the region's standard deviation.
_QUADRATURE_NODES, _QUADRATURE_STEP = 16, 1 / 3
_PILOT_FACTOR = 0.7  # the pilot bandwidth is this × scale × count^(-1/7)
_PILOT_CELL_WIDTHS, _MAX_PILOT_FLOOR = 0.55, 1.5  # the pilot spans about half a cell, up to this limit
_MIN_SCALE = 0.4
# (Initial scale, maximum scale, iterations). An interior region is truncated on both sides, so its density can be far
# smoother than its width suggests. Its fixed-point iteration converges from above.
_INTERIOR_SCALE_SEARCH = 4.0, 6.0, 4
_OUTER_SCALE_SEARCH = 1.0, 1.2, 1
_MAX_SQUARED_DISTANCE = 1e4  # keeps the Gaussian's second derivative from evaluating to infinity times zero


def refit_model(kde: KdeArrays, row: int, min_bandwidth: float) -> None:
    """Recompute the regions, bandwidths and grid of the model in `row`. No bandwidth is below `min_bandwidth`."""
    if kde.cell_count[row]:
        fit_regions(kde[:], row, np.full(kde.grid_level.shape[1], min_bandwidth), True)
        fit_grid(kde[:], row)


@kernel
def fit_regions(arrays: KdeArrayTuple, row: int, min_bandwidths: Array, is_regularized: bool) -> Integers:
    """Set the region edges and bandwidths of a non-empty model. Return, for each cell, the first cell in its box."""
    kde = KdeArrays(*arrays)
    cell_count, axis_count = kde.cell_count[row], len(min_bandwidths)
    sample_size = compute_effective_size(kde, row)
    penalty = (_REGION_PARAMETERS + axis_count) / 2 * math.log(sample_size + 1) if is_regularized else 0.0
    quantile_count = min(kde.cell_weight.shape[1] // _CELLS_PER_QUANTILE, _MAX_QUANTILES)
    bins = np.empty((2 * quantile_count + 2, 4))
    scratch = np.empty((3, max(2 * quantile_count + 3, cell_count, kde.region_upper_edge.shape[2])))
    integer_scratch = np.empty((4, max(2 * cell_count + 1, RADIX_BUCKETS)), np.int64)
    for axis in range(axis_count):
        sort_cells(kde, row, axis, integer_scratch)
        bin_count = merge_cells_into_bins(kde, row, axis, integer_scratch[0], quantile_count, bins)
        _partition_axis(kde, row, axis, bins[:bin_count], min_bandwidths[axis], penalty, scratch)
    _assign_boxes(kde, row, integer_scratch)
    _set_bandwidths(kde, row, min_bandwidths, is_regularized, integer_scratch[0], scratch)
    return integer_scratch[0, :cell_count]


@noinline_kernel
def _partition_axis(
    kde: KdeArrays, row: int, axis: int, bins: Array, min_bandwidth: float, penalty: float, scratch: Array
) -> None:
    """Set the region edges on `axis`, and store each region's scale in `kde.region_bandwidth` for `_set_bandwidths`."""
    # Element i describes the best partition of the first i bins.
    cost, last_region_start, region_counts = scratch[0], scratch[1], scratch[2]
    cost[0] = region_counts[0] = 0
    max_regions = kde.region_upper_edge.shape[2]
    small_region_count = compute_effective_size(kde, row) / _SMALL_REGION_DIVISOR
    while True:
        for stop in range(1, len(bins) + 1):
            cost[stop], last_region_start[stop], region_counts[stop] = np.inf, 0, 1
            range_moments = 0.0, bins[stop - 1, MEAN], 0.0
            for first in range(stop - 1, -1, -1):
                range_moments = merge_moments(range_moments, get_moments(bins, first))
                count, variance = range_moments[0], range_moments[2]
                # The negative log-likelihood of a Gaussian with this variance and a mixing weight ∝ count.
                region_cost = count / 2 * math.log((variance + min_bandwidth * min_bandwidth) / count**2)
                total_cost = cost[first] + penalty + region_cost
                if total_cost < cost[stop] and count >= _MIN_REGION_POINTS and (first == 0 or max_regions > 1):
                    if count < small_region_count and _has_neighboring_density(bins, first, stop, range_moments):
                        continue
                    cost[stop], last_region_start[stop] = total_cost, first
                    region_counts[stop] = region_counts[first] + 1
        if region_counts[len(bins)] <= max_regions:
            break
        penalty = _PENALTY_GROWTH * penalty + 1

    stop = len(bins)
    for region in range(max_regions - 1, -1, -1):
        kde.region_upper_edge[row, axis, region] = bins[stop, LOWER_EDGE] if stop < len(bins) else np.inf
        kde.region_bandwidth[row, axis, region] = 0
        if region < region_counts[len(bins)]:
            first = int(last_region_start[stop])
            width = get_cell_width(kde, row, axis)
            kde.region_bandwidth[row, axis, region] = _estimate_region_scale(bins, first, stop, min_bandwidth, width)
            stop = first


@noinline_kernel
def _has_neighboring_density(bins: Array, first: int, stop: int, range_moments: Moments) -> bool:
    """Return whether `bins[first:stop]` is within a factor of 2 of the density of the bins on both sides.

    Such a range is an arbitrary slice of a wider mode, so its small variance is not evidence of a peak.
    """
    if first == 0 or stop + 1 >= len(bins):
        return False
    left_density = bins[first - 1, COUNT] / (bins[first, LOWER_EDGE] - bins[first - 1, LOWER_EDGE])
    right_density = bins[stop, COUNT] / (bins[stop + 1, LOWER_EDGE] - bins[stop, LOWER_EDGE])
    density = range_moments[0] / math.sqrt(12 * range_moments[2])  # of a uniform distribution
    return bool(density / 2 < min(left_density, right_density) and max(left_density, right_density) < 2 * density)


@inline_kernel
def _compute_curvature(bins: Array, range_moments: Moments, pilot: float, nodes: Vector) -> Vector:
    """Return the second derivative at `nodes` of a KDE with the bandwidth `pilot`, standardized by `range_moments`."""
    count, mean, variance = range_moments
    curvature = simd.broadcast(0)
    for i in range(len(bins)):
        precision = 1 / (pilot**2 + bins[i, VARIANCE] / variance)
        difference = nodes - (bins[i, MEAN] - mean) / math.sqrt(variance)
        squared_distance = simd.minimum(difference * difference * precision, _MAX_SQUARED_DISTANCE)
        height = bins[i, COUNT] / count * precision * math.sqrt(precision / math.tau)
        curvature += (squared_distance - 1) * simd.exp2(squared_distance * (-0.5 / math.log(2))) * height
    return curvature


@noinline_kernel
def _estimate_region_scale(bins: Array, first: int, stop: int, min_bandwidth: float, grid_width: float) -> float:
    """Return the standard deviation of the Gaussian with the same roughness, ∫f''², as `bins[first:stop]`."""
    range_moments = 0.0, bins[first, MEAN], 0.0
    for i in range(first, stop):
        range_moments = merge_moments(range_moments, get_moments(bins, i))
    count, mean, deviation = range_moments[0], range_moments[1], math.sqrt(range_moments[2])
    if deviation <= min_bandwidth:
        return deviation
    # Lengths below are in units of `deviation`. Roughness is summed over the quadrature nodes inside the region.
    low = (bins[first, LOWER_EDGE] - mean) / deviation
    high = (bins[stop, LOWER_EDGE] - mean) / deviation if stop < len(bins) else np.inf
    # A narrower pilot kernel would measure ties and grid cells as roughness.
    min_pilot = max(min_bandwidth / deviation, min(_PILOT_CELL_WIDTHS * grid_width / deviation, _MAX_PILOT_FLOOR))
    is_interior = first > 0 and stop < len(bins)
    scale, max_scale, iterations = _INTERIOR_SCALE_SEARCH if is_interior else _OUTER_SCALE_SEARCH
    for _ in range(iterations):
        pilot = max(_PILOT_FACTOR * scale * count ** (-1 / 7), min_pilot)
        roughness = simd.broadcast(0)
        for block in range(0, _QUADRATURE_NODES, WIDTH):
            nodes = (simd.lane_indices(block) - (_QUADRATURE_NODES - 1) / 2) * _QUADRATURE_STEP
            curvature = _compute_curvature(bins, range_moments, pilot, nodes)
            roughness += simd.select_less(low, nodes, simd.select_less(nodes, high, curvature * curvature, 0), 0)
        # The roughness that this pilot kernel is expected to measure in a Gaussian sample, including sampling noise.
        gaussian_roughness = 3 / (8 * math.sqrt(math.pi)) * ((scale**2 + pilot**2) ** -2.5 + 1 / (count * pilot**5))
        ratio = (1 / _QUADRATURE_STEP) * gaussian_roughness / simd.reduce_sum(roughness)
        scale = min(max(scale * ratio**0.2, _MIN_SCALE), max_scale)
    return float(deviation * scale)


@noinline_kernel
def _assign_boxes(kde: KdeArrays, row: int, scratch: Integers) -> None:
    """Write, for each cell, the first cell in its box to `scratch[0]`. Rows 1 and 2 are used as a hash table."""
    boxes, box_hashes, first_cells = scratch[0], scratch[1], scratch[2]
    for slot in range(len(first_cells)):
        first_cells[slot] = -1
    for cell in range(kde.cell_count[row]):
        box_hash = 0
        for axis in range(kde.grid_level.shape[1]):
            box_hash = box_hash * _BOX_HASH_MULTIPLIER + find_region(kde, row, axis, cell)
        slot = box_hash % len(first_cells)
        while first_cells[slot] >= 0 and box_hashes[slot] != box_hash:
            slot = (slot + 1) % len(first_cells)
        if first_cells[slot] < 0:
            box_hashes[slot], first_cells[slot] = box_hash, cell
        boxes[cell] = first_cells[slot]


@noinline_kernel
def _set_bandwidths(
    kde: KdeArrays, row: int, min_bandwidths: Array, is_regularized: bool, boxes: Integers, scratch: Array
) -> None:
    """Convert each region's scale in `kde.region_bandwidth` to a bandwidth, by Silverman's rule."""
    axis_count = len(min_bandwidths)
    points_per_weight = compute_effective_size(kde, row) / kde.weight_sums[row, WEIGHT_SUM]
    box_counts, region_counts, log_count_sums = scratch[0], scratch[1], scratch[2]
    for cell in range(kde.cell_count[row]):
        box_counts[cell] = 0
        box_counts[boxes[cell]] += kde.cell_weight[row, cell] * points_per_weight
    for axis in range(axis_count):
        for region in range(kde.region_upper_edge.shape[2]):
            region_counts[region] = log_count_sums[region] = 0
        for box in range(kde.cell_count[row]):
            if box_counts[box] > 0:
                region = find_region(kde, row, axis, box)
                region_counts[region] += box_counts[box]
                log_count_sums[region] += box_counts[box] * math.log(box_counts[box])
        for region in range(kde.region_upper_edge.shape[2]):
            count = max(region_counts[region], 1.0)
            if is_regularized:  # the geometric mean of the box count over the region's points
                count = max(math.exp(log_count_sums[region] / count), 1.0)
            bandwidth = kde.region_bandwidth[row, axis, region] * (count * (axis_count + 2) / 4) ** (
                -1 / (axis_count + 4)
            )
            kde.region_bandwidth[row, axis, region] = max(bandwidth, min_bandwidths[axis])
