"""A model's marginal on one axis as a few dozen ordered bins. Region edges can lie only between bins."""

import numpy as np
from numpy.typing import NDArray

from streamdiv.density.arrays import WEIGHT_SUM, KdeArrays
from streamdiv.density.grid import compute_effective_size
from streamdiv.numerics.jit import inline_kernel, noinline_kernel
from streamdiv.numerics.points import Array

type Integers = NDArray[np.int64]
type Moments = tuple[float, float, float]  # count, mean, variance

COUNT, MEAN, VARIANCE, LOWER_EDGE = range(4)  # the columns of a bin; `LOWER_EDGE` is midway to the previous bin
RADIX_BUCKETS = 256


@noinline_kernel
def sort_cells(kde: KdeArrays, row: int, axis: int, scratch: Integers) -> None:
    """Write the cell indices, sorted by their mean on `axis`, to `scratch[0]`. `scratch` needs four rows.

    This radix sort runs and compiles faster than `argsort`.
    """
    keys, bucket_offsets = scratch[2], scratch[3]
    for cell in range(kde.cell_count[row]):
        bits = np.float32(kde.cell_mean[row, axis, cell]).view(np.int32)
        scratch[0, cell], keys[cell] = cell, ~bits if bits < 0 else bits + 2**31
    for byte in range(4):
        for bucket in range(RADIX_BUCKETS):
            bucket_offsets[bucket] = 0
        for cell in range(kde.cell_count[row]):
            bucket_offsets[keys[cell] >> 8 * byte & 255] += 1
        offset = 0
        for bucket in range(RADIX_BUCKETS):
            bucket_offsets[bucket], offset = offset, offset + bucket_offsets[bucket]
        for i in range(kde.cell_count[row]):
            cell = scratch[byte % 2, i]
            bucket = keys[cell] >> 8 * byte & 255
            scratch[1 - byte % 2, bucket_offsets[bucket]] = cell
            bucket_offsets[bucket] += 1


@noinline_kernel
def merge_cells_into_bins(
    kde: KdeArrays, row: int, axis: int, order: Integers, quantile_count: int, bins: Array
) -> int:
    """Merge the cells, sorted by `order`, into `bins`, and return the number of bins.

    A bin is closed once it holds 1 / `quantile_count` of the points or spans that fraction of their range.
    """
    centers, sample_size = kde.cell_mean[row, axis], compute_effective_size(kde, row)
    max_span = (centers[order[kde.cell_count[row] - 1]] - centers[order[0]]) / quantile_count
    last_bin, first_center, previous_center = -1, 0.0, -np.inf
    for i in range(kde.cell_count[row]):
        cell = order[i]
        count, center = (
            kde.cell_weight[row, cell] * sample_size / kde.weight_sums[row, WEIGHT_SUM],
            np.float64(centers[cell]),
        )
        if count == 0:
            continue
        is_full = (
            last_bin < 0 or bins[last_bin, COUNT] >= sample_size / quantile_count or center - first_center > max_span
        )
        if is_full and center > previous_center and last_bin + 1 < len(bins):
            last_bin, first_center = last_bin + 1, center
            bins[last_bin, COUNT], bins[last_bin, MEAN], bins[last_bin, VARIANCE] = 0, center, 0
            bins[last_bin, LOWER_EDGE] = (previous_center + center) / 2
        merged = merge_moments(
            get_moments(bins, last_bin), (count, center, np.float64(kde.cell_variance[row, axis, cell]))
        )
        bins[last_bin, COUNT], bins[last_bin, MEAN], bins[last_bin, VARIANCE] = merged
        previous_center = center
    return last_bin + 1


@inline_kernel
def get_moments(bins: Array, index: int) -> Moments:
    return bins[index, COUNT], bins[index, MEAN], bins[index, VARIANCE]


@inline_kernel
def merge_moments(a: Moments, b: Moments) -> Moments:
    """Return the count, mean and variance of the union of two sets."""
    fraction, difference = b[0] / (a[0] + b[0]), b[1] - a[1]
    return (
        a[0] + b[0],
        a[1] + fraction * difference,
        (1 - fraction) * (a[2] + fraction * difference * difference) + fraction * b[2],
    )
