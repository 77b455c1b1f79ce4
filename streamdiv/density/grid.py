"""Updates of a model's sparse grid, which has a bounded number of cells.

All functions are callable from other kernels, and none allocates. `row` selects the model in `kde`.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.density.arrays import SQUARED_WEIGHT_SUM, WEIGHT_SUM, KdeArrays, KdeArrayTuple
from streamdiv.numerics import simd
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, noinline_kernel
from streamdiv.numerics.simd import WIDTH

MAX_COORDINATE = 1e15  # coordinates are clipped to this magnitude, so that their squares fit in float32
_MIN_LEVEL = -40
_INITIAL_BANDWIDTH = 0.5  # applies until the first refit
_TARGET_CELL_WIDTH = 0.25  # relative to the kernel width; narrower cells are not refined
_MIN_CELL_WEIGHT = 0.02  # relative to a typical point's weight; cells that decay below it are dropped
_MIN_MODEL_WEIGHT = 1e-12  # a model whose total weight decays below this is cleared
# Occupancy is the fraction of the cell capacity in use. Refining can double it, hence the gap between the limits.
_MAX_OCCUPANCY_AFTER_COARSENING = 0.9
_MAX_OCCUPANCY_TO_REFINE = 0.4
_TWO_LN2 = 1.386  # converts log2(weight) to the scale of squared standardized distances

# Cells are 2^level / 4 wide. Their edges are offset from zero by a third of a cell, with alternating sign. Each grid
# then nests in the next one, and no edge exists at every level, so coarsening can always merge cells.
_LEVELS = np.arange(_MIN_LEVEL, 64)
_CELLS_PER_UNIT = 4 * 0.5**_LEVELS
_EDGE_OFFSETS = np.where(_LEVELS % 2, 1 / 3, 2 / 3)


@inline_kernel
def get_cell_width(kde: KdeArrays, row: int, axis: int) -> float:
    return float(1 / _CELLS_PER_UNIT[kde.grid_level[row, axis] - _MIN_LEVEL])


@inline_kernel
def find_region(kde: KdeArrays, row: int, axis: int, cell: int) -> int:
    """Return the index of the region on `axis` that contains the mean of `cell`."""
    max_regions = kde.region_upper_edge.shape[2]
    for block in range(0, max_regions, WIDTH):
        edges = simd.load_or_nan(kde.region_upper_edge, (row, axis, block), max_regions - block)
        lane: int = simd.find_first_less(kde.cell_mean[row, axis, cell], edges)
        if lane < WIDTH:
            return block + lane
    return int(max_regions - 1)


@inline_kernel
def update_kernel_width(kde: KdeArrays, row: int, axis: int, cell: int) -> None:
    """Set the kernel width of `cell` on `axis` to √(its region's bandwidth² + the variance of its points)."""
    bandwidth = kde.region_bandwidth[row, axis, find_region(kde, row, axis, cell)]
    if bandwidth == 0:
        bandwidth = np.float32(_INITIAL_BANDWIDTH)
    kde.inverse_kernel_width[row, axis, cell] = np.float32(1) / np.sqrt(
        bandwidth * bandwidth + kde.cell_variance[row, axis, cell]
    )


@inline_kernel
def _find_matching_cell(kde: KdeArrays, row: int, cell: int) -> int:
    """Return the first cell with the same grid coordinates as `cell`. If that is `cell` itself, store its hash."""
    axis_count = kde.grid_level.shape[1]
    hash_bits = np.uint64(0)
    for axis in range(axis_count):
        level = kde.grid_level[row, axis] - _MIN_LEVEL
        coordinate = np.floor(kde.cell_mean[row, axis, cell] * _CELLS_PER_UNIT[level] + _EDGE_OFFSETS[level])
        coordinate_bits = np.float64(coordinate).view(np.uint64)
        hash_bits = (hash_bits ^ (hash_bits >> np.uint64(29)) ^ coordinate_bits) * np.uint64(0x9E3779B97F4A7C15)
    key = np.float32(np.int64(hash_bits >> np.uint64(40)))  # 24 bits, which float32 represents exactly
    for block in range(0, cell, WIDTH):
        difference = simd.load(kde.cell_hash, (row, block)) - key
        candidate = block + simd.find_first_less(difference * difference, 0.5)
        if candidate < min(block + WIDTH, cell):
            is_near = True  # rules out a hash collision between distant cells
            for axis in range(axis_count):
                distance = abs(kde.cell_mean[row, axis, candidate] - kde.cell_mean[row, axis, cell])
                is_near &= distance <= 2 * get_cell_width(kde, row, axis)
            if is_near:
                return int(candidate)
    kde.cell_hash[row, cell] = key
    return cell


@inline_kernel
def _merge_cell(kde: KdeArrays, row: int, cell: int) -> bool:
    """Merge `cell` into an earlier cell with the same grid coordinates. Return True if there is none to merge with."""
    target = _find_matching_cell(kde, row, cell)
    if target != cell:
        weight = kde.cell_weight[row, target] + kde.cell_weight[row, cell]
        fraction = kde.cell_weight[row, cell] / weight
        complement = np.float32(1) - fraction
        kde.cell_weight[row, target], kde.cell_weight[row, cell] = weight, 0
        for axis in range(kde.grid_level.shape[1]):
            difference = kde.cell_mean[row, axis, cell] - kde.cell_mean[row, axis, target]
            kde.cell_mean[row, axis, target] += fraction * difference
            within_variance = (
                complement * kde.cell_variance[row, axis, target] + fraction * kde.cell_variance[row, axis, cell]
            )
            kde.cell_variance[row, axis, target] = within_variance + fraction * complement * difference * difference
    for axis in range(kde.grid_level.shape[1]):
        update_kernel_width(kde, row, axis, target)
    return target == cell


@noinline_kernel
def rebuild_grid(kde: KdeArrays, row: int) -> None:
    """Drop the cells whose weight has decayed, merge those with equal grid coordinates, and update kernel widths."""
    min_weight = _MIN_CELL_WEIGHT * kde.weight_sums[row, SQUARED_WEIGHT_SUM] / kde.weight_sums[row, WEIGHT_SUM]
    kept_count, total_weight = 0, 0.0
    for cell in range(kde.cell_count[row]):
        weight, kde.cell_weight[row, cell] = kde.cell_weight[row, cell], 0
        if weight > min_weight:
            total_weight += weight
            kde.cell_weight[row, kept_count] = weight
            for axis in range(kde.grid_level.shape[1]):
                kde.cell_mean[row, axis, kept_count] = kde.cell_mean[row, axis, cell]
                kde.cell_variance[row, axis, kept_count] = kde.cell_variance[row, axis, cell]
            kept_count += _merge_cell(kde, row, kept_count)
    kde.cell_count[row], kde.weight_sums[row, WEIGHT_SUM] = kept_count, total_weight


@noinline_kernel
def _compute_relative_cell_width(kde: KdeArrays, row: int, axis: int) -> float:
    """Return the weighted mean ratio of cell width to kernel width on `axis`."""
    weighted_sum = simd.broadcast(0)
    for block in range(0, kde.cell_count[row], WIDTH):
        weighted_sum += simd.load(kde.cell_weight, (row, block)) * simd.load(
            kde.inverse_kernel_width, (row, axis, block)
        )
    return float(get_cell_width(kde, row, axis) * simd.reduce_sum(weighted_sum) / kde.weight_sums[row, WEIGHT_SUM])


@noinline_kernel
def _coarsen_grid(kde: KdeArrays, row: int) -> None:
    """Free cells by repeatedly doubling the cell width on the axis where it is smallest relative to the kernels."""
    rebuild_grid(kde, row)
    while kde.cell_count[row] > _MAX_OCCUPANCY_AFTER_COARSENING * kde.cell_weight.shape[1]:
        finest_axis, min_ratio = 0, np.inf
        for axis in range(kde.grid_level.shape[1]):
            ratio = _compute_relative_cell_width(kde, row, axis)
            if ratio < min_ratio and get_cell_width(kde, row, axis) < 8 * MAX_COORDINATE:
                finest_axis, min_ratio = axis, ratio
        kde.grid_level[row, finest_axis] += 1
        rebuild_grid(kde, row)


@noinline_kernel
def refine_grid(kde: KdeArrays, row: int) -> bool:
    """Halve the cell width on the coarsest axis, if occupancy allows. After a True result, call `rebuild_grid`."""
    if kde.cell_count[row] < _MAX_OCCUPANCY_TO_REFINE * kde.cell_weight.shape[1]:
        coarsest_axis, max_ratio = 0, 0.0
        for axis in range(kde.grid_level.shape[1]):
            ratio = _compute_relative_cell_width(kde, row, axis)
            if ratio > max_ratio:
                coarsest_axis, max_ratio = axis, ratio
        if max_ratio > _TARGET_CELL_WIDTH and kde.grid_level[row, coarsest_axis] > _MIN_LEVEL:
            kde.grid_level[row, coarsest_axis] -= 1
            return True
    return False


@leaf_kernel
def fit_grid(arrays: KdeArrayTuple, row: int) -> None:
    """Refine the grid if occupancy allows, and update every cell's kernel width from its region."""
    kde = KdeArrays(*arrays)
    refine_grid(kde, row)
    rebuild_grid(kde, row)


@noinline_kernel
def find_most_likely_cell(kde: KdeArrays, row: int, point: NDArray[Any]) -> int:
    """Return the cell whose weighted kernel is highest at the coordinates of `point` that are not NaN."""
    best_cell, best_cost = 0, np.inf
    for block in range(0, kde.cell_count[row], WIDTH):
        weight = simd.load(kde.cell_weight, (row, block))
        cost = simd.select_less(0, weight, -_TWO_LN2 * simd.log2(weight), np.inf)
        for axis in range(len(point)):
            if not math.isnan(point[axis]):
                difference = simd.load(kde.cell_mean, (row, axis, block)) - point[axis]
                z = difference * simd.load(kde.inverse_kernel_width, (row, axis, block))
                cost += z * z
        block_cost = simd.reduce_min(cost)
        if block_cost < best_cost:
            best_cell, best_cost = block + simd.find_first_less(simd.select_less(block_cost, cost, 1, 0), 1), block_cost
    return best_cell


@leaf_kernel
def add_point(kde: KdeArrays, row: int, point: NDArray[Any], weight: float) -> None:
    """Add `point` with `weight`. NaN coordinates are imputed from the most likely cell; an all-NaN point is skipped."""
    missing_count = 0
    for axis in range(len(point)):
        missing_count += math.isnan(point[axis])
    if missing_count == len(point) or not weight > 0:
        return
    if kde.cell_count[row] == kde.cell_weight.shape[1]:
        _coarsen_grid(kde, row)
    cell = kde.cell_count[row]
    imputation_cell = find_most_likely_cell(kde, row, point) if missing_count else 0
    for axis in range(len(point)):
        if math.isnan(point[axis]):
            kde.cell_mean[row, axis, cell] = kde.cell_mean[row, axis, imputation_cell]
        else:
            kde.cell_mean[row, axis, cell] = min(max(point[axis], -MAX_COORDINATE), MAX_COORDINATE)
        kde.cell_variance[row, axis, cell] = 0
    kde.cell_weight[row, cell] = weight
    kde.weight_sums[row, WEIGHT_SUM] += weight
    kde.weight_sums[row, SQUARED_WEIGHT_SUM] += weight * weight
    kde.cell_count[row] += _merge_cell(kde, row, cell)


@inline_kernel
def remove_point(kde: KdeArrays, row: int, point: NDArray[Any]) -> None:
    """Remove a `point` without NaN that was added with weight 1. The grid must not have been refined since then."""
    if kde.cell_count[row] == kde.cell_weight.shape[1]:
        _coarsen_grid(kde, row)
    scratch_cell = kde.cell_count[row]
    for axis in range(len(point)):
        kde.cell_mean[row, axis, scratch_cell] = min(max(point[axis], -MAX_COORDINATE), MAX_COORDINATE)
    target = _find_matching_cell(kde, row, scratch_cell)
    if target == scratch_cell or kde.cell_weight[row, target] < 1:
        return
    kde.cell_weight[row, target] -= 1
    kde.weight_sums[row, WEIGHT_SUM] -= 1
    kde.weight_sums[row, SQUARED_WEIGHT_SUM] -= 1
    if kde.cell_weight[row, target] > 0:
        fraction = 1 / kde.cell_weight[row, target]
        for axis in range(len(point)):
            difference = kde.cell_mean[row, axis, scratch_cell] - kde.cell_mean[row, axis, target]
            kde.cell_mean[row, axis, target] -= fraction * difference
            reduced_variance = kde.cell_variance[row, axis, target] - fraction * difference * difference
            kde.cell_variance[row, axis, target] = max((1 + fraction) * reduced_variance, 0)
            update_kernel_width(kde, row, axis, target)


@leaf_kernel
def decay_weights(kde: KdeArrays, row: int, factor: float) -> None:
    """Multiply all weights by `factor`. Clear the model if its total weight falls below `_MIN_MODEL_WEIGHT`."""
    if kde.weight_sums[row, WEIGHT_SUM] * factor < _MIN_MODEL_WEIGHT:
        factor = 0.0
    for block in range(0, kde.cell_count[row], WIDTH):
        simd.store_masked(kde.cell_weight, (row, block), WIDTH, simd.load(kde.cell_weight, (row, block)) * factor)
    kde.weight_sums[row, WEIGHT_SUM] *= factor
    kde.weight_sums[row, SQUARED_WEIGHT_SUM] *= factor * factor
    if factor == 0:
        kde.cell_count[row] = 0


@leaf_kernel
def compute_effective_size(kde: KdeArrays, row: int) -> float:
    """Return Kish's effective sample size, (Σw)² / Σw², or 0 for an empty model."""
    return (
        float(kde.weight_sums[row, WEIGHT_SUM] ** 2 / kde.weight_sums[row, SQUARED_WEIGHT_SUM])
        if kde.cell_count[row]
        else 0.0
    )
