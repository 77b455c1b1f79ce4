"""Order statistics and scalar transforms for use in kernels."""

import math

import numpy as np
from numpy.typing import NDArray

from streamdiv.numerics import simd
from streamdiv.numerics.jit import inline_kernel, noinline_kernel
from streamdiv.numerics.simd import WIDTH, Vector

_MAX_SMALL_COUNT = 16  # up to this many values, counting all ranks is faster than a bisection


@inline_kernel
def _count_less(values: NDArray[np.float32], count: int, limits: Vector) -> Vector:
    """Return how many of `values[:count]` are less than each of `limits`."""
    even = odd = simd.broadcast(0)  # two sums, so that an addition need not wait for the previous one
    for i in range(count // 2):
        even += simd.select_less(values[2 * i], limits, 1, 0)
        odd += simd.select_less(values[2 * i + 1], limits, 1, 0)
    return even + odd + simd.select_less(values[count - 1] if count % 2 else np.float32(np.inf), limits, 1, 0)


@noinline_kernel
def sort_by_rank(values: NDArray[np.float32], count: int, out: NDArray[np.float32]) -> None:
    """Sort `values[:count]` into `out` by counting ranks, which beats a branching sort up to a few hundred values.

    The last `WIDTH` elements of `values` are overwritten as scratch space.
    """
    for i in range(count):
        out[i] = -np.inf
    ranks = values[len(values) - WIDTH :]
    for block in range(0, count, WIDTH):
        simd.store_masked(ranks, (0,), WIDTH, _count_less(values, count, simd.load(values, (block,))))
        for i in range(min(WIDTH, count - block)):
            out[int(ranks[i])] = values[block + i]
    for i in range(1, count):  # equal values have the same rank, which leaves gaps to fill
        out[i] = max(out[i], out[i - 1])


@inline_kernel
def find_range(values: NDArray[np.float32], count: int) -> tuple[float, float]:
    """Return the minimum and the maximum of `values[:count]`, ignoring NaN."""
    low, high = simd.broadcast(np.inf), simd.broadcast(-np.inf)
    for i in range(0, count, WIDTH):
        vector = simd.load_or_nan(values, (i,), count - i)
        low, high = simd.minimum(vector, low), simd.maximum(vector, high)
    return simd.reduce_min(low), simd.reduce_max(high)


@inline_kernel
def _select_adjacent_ranks(values: NDArray[np.float32], count: int, rank: int) -> tuple[float, float]:
    """Return the values of `rank` and `rank + 1`, by bisecting their range. Unlike quickselect, this vectorizes."""
    low, high = find_range(values, count)
    while low < high:
        middle = np.float32(low / 2 + high / 2)
        pivot = middle if middle > low else high
        less_count, below, above = simd.broadcast(0), simd.broadcast(-np.inf), simd.broadcast(np.inf)
        for i in range(0, count, WIDTH):
            vector = simd.load_or_nan(values, (i,), count - i)
            less_count += simd.select_less(vector, pivot, 1, 0)
            below = simd.maximum(simd.select_less(vector, pivot, vector, np.nan), below)
            above = simd.minimum(simd.select_less(vector, pivot, np.nan, vector), above)
        excess = simd.reduce_sum(less_count) - np.float32(rank + 1)
        if excess == 0:
            return simd.reduce_max(below), simd.reduce_min(above)
        low, high = (low, simd.reduce_max(below)) if excess > 0 else (simd.reduce_min(above), high)
    return low, low


@noinline_kernel
def compute_quantile(values: NDArray[np.float32], count: int, fraction: float) -> float:
    """Return the `fraction` quantile of `values[:count]`, or NaN if `count` is 0."""
    if count == 0:
        return math.nan
    position = fraction * (count - 1)
    rank = int(position)
    below, above = _select_adjacent_ranks(values, count, rank)
    return float(below if position == rank else below + (position - rank) * (np.float64(above) - below))


@inline_kernel
def compute_median(values: NDArray[np.float32], count: int) -> float:
    """Return the median of `values[:count]`."""
    return compute_small_median(values[:count]) if count <= _MAX_SMALL_COUNT else compute_quantile(values, count, 0.5)


@noinline_kernel
def compute_small_median(values: NDArray[np.float32]) -> float:
    """Return the median of a few `values`, ignoring NaN. Return NaN if no value remains."""
    return compute_median_by_rank(values, len(values))


@inline_kernel
def compute_median_by_rank(values: NDArray[np.float32], size: int) -> float:
    """Compute `compute_small_median(values[:size])` inline, which has no loop if `size` is a constant."""
    count = 0
    for i in range(size):
        count += values[i] == values[i]
    lower = upper = simd.broadcast(-np.inf)
    for i in range(0, size, WIDTH):
        vector = simd.load_or_nan(values, (i,), size - i)
        ranks = _count_less(values, size, vector)
        lower = simd.maximum(simd.select_less(ranks, (count + 1) // 2, vector, np.nan), lower)
        upper = simd.maximum(simd.select_less(ranks, count // 2 + 1, vector, np.nan), upper)
    return float((simd.reduce_max(lower) + simd.reduce_max(upper)) / 2) if count else math.nan


@inline_kernel
def compute_abs(values: Vector) -> Vector:
    return simd.maximum(values, 0 - values)


@inline_kernel
def select_finite(values: Vector, if_finite: Vector, otherwise: Vector) -> Vector:
    return simd.select_less(values, np.inf, if_finite, otherwise)


@inline_kernel
def clip(value: float, low: float, high: float) -> float:
    return min(max(value, low), high)


@inline_kernel
def compute_asinh(value: float) -> float:
    """Return the inverse hyperbolic sine of `value`, which is linear near zero and logarithmic far from it."""
    return math.copysign(math.log(np.float32(abs(value) + math.sqrt(value * value + 1))), value)
