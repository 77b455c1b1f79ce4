"""The state of many kernel density estimates, stored as plain arrays that compiled kernels can update."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdiv.numerics.simd import MAX_WIDTH

WEIGHT_SUM, SQUARED_WEIGHT_SUM = 0, 1  # the columns of `KdeArrays.weight_sums`
_SPARE_BLOCKS = 4  # of `MAX_WIDTH` cells, allocated beyond the values' own so that a refit can refine the grid


class KdeArrays(NamedTuple):
    """Independent models of equal capacity, one per row. A row of zeros is an empty model.

    A model stores only the occupied cells of its grid, packed at the start of the row. Each cell has the weight, mean
    and variance of its points. Coordinates should be of order 1.
    """

    cell_count: NDArray[np.int32]  # (models,) the number of occupied cells
    weight_sums: NDArray[np.float64]  # (models, 2) the sum of the point weights, and the sum of their squares
    grid_level: NDArray[np.int32]  # (models, axes) the grid level; each increment doubles the cell width
    cell_hash: NDArray[np.float32]  # (models, cells) a hash of the cell's grid coordinates
    cell_weight: NDArray[np.float32]  # (models, cells)
    cell_mean: NDArray[np.float32]  # (models, axes, cells) the mean of the cell's points
    cell_variance: NDArray[np.float32]  # (models, axes, cells)
    inverse_kernel_width: NDArray[np.float32]  # (models, axes, cells) the reciprocal of the cell's kernel width
    region_upper_edge: NDArray[np.float32]  # (models, axes, regions) infinite for the last one in use
    region_bandwidth: NDArray[np.float32]  # (models, axes, regions)


type KdeArrayTuple = tuple[NDArray[Any], ...]
"""`KdeArrays` as a plain tuple, `kde[:]`, which takes half the time to pass from Python to a kernel."""


def allocate_kde_arrays(model_count: int, axis_count: int, max_cells: int = 64, max_regions: int = 4) -> KdeArrays:
    """Allocate `model_count` empty models, each with capacity for `max_cells` cells and `max_regions` per axis."""
    if max_cells < MAX_WIDTH or max_cells % MAX_WIDTH:
        raise ValueError(f"max_cells must be a positive multiple of {MAX_WIDTH}, not {max_cells}")
    if not 1 <= max_regions <= MAX_WIDTH:
        raise ValueError(f"max_regions must be from 1 to {MAX_WIDTH}, not {max_regions}")
    return KdeArrays(
        cell_count=np.zeros(model_count, np.int32),
        weight_sums=np.zeros((model_count, 2)),
        grid_level=np.zeros((model_count, axis_count), np.int32),
        cell_hash=np.zeros((model_count, max_cells), np.float32),
        cell_weight=np.zeros((model_count, max_cells), np.float32),
        cell_mean=np.zeros((model_count, axis_count, max_cells), np.float32),
        cell_variance=np.zeros((model_count, axis_count, max_cells), np.float32),
        inverse_kernel_width=np.zeros((model_count, axis_count, max_cells), np.float32),
        region_upper_edge=np.zeros((model_count, axis_count, max_regions), np.float32),
        region_bandwidth=np.zeros((model_count, axis_count, max_regions), np.float32),
    )


def create_kde_from_values(values: NDArray[np.float64]) -> KdeArrays:
    """Create a single one-dimensional model with one cell per value. Call `refit_model` before evaluating it."""
    count = len(values)
    kde = allocate_kde_arrays(1, 1, MAX_WIDTH * (count // MAX_WIDTH + _SPARE_BLOCKS))
    kde.cell_count[0] = kde.weight_sums[0] = count
    kde.cell_mean[0, 0, :count], kde.cell_weight[0, :count] = values, 1
    return kde
