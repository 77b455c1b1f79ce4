"""Compiled neighbor searches for small samples, and the formulas that the library shares with the detector.

The kernels are callable from other kernels, and none allocates. Samples are finite float32 arrays, contiguous along
their last axis, with more than k points.
"""

import math

import numpy as np
from numpy.typing import NDArray

from streamdiv.numerics import simd
from streamdiv.numerics.jit import inline_kernel, leaf_kernel
from streamdiv.numerics.simd import WIDTH, Vector

type Floats = NDArray[np.float32]
type Rank = tuple[int, ...]

_LN2 = math.log(2)


def encode_rank(k: int) -> Rank:
    """Encode `k` as a tuple's length. Numba specializes on it, and can then keep the k nearest in registers."""
    return (0,) * k


@inline_kernel
def _find_kth_distance(queries: Vector, y: Floats, k: int) -> Vector:
    # In one dimension the k nearest are consecutive in the sorted `y`: the range whose farther end is closest.
    nearest = simd.broadcast(np.inf)
    for i in range(len(y) - k + 1):
        nearest = simd.minimum(nearest, simd.maximum(queries - y[np.uintp(i)], y[np.uintp(i + k - 1)] - queries))
    return nearest


@leaf_kernel
def find_distances_between(x: Floats, y: Floats, k: int, out: Floats) -> None:
    """Write the distance from each value of `x` to its k-th neighbor in the sorted `y` to `out`."""
    for i in range(0, len(x), WIDTH):
        simd.store_masked(out, (i,), len(x) - i, _find_kth_distance(simd.load_masked(x, (i,), len(x) - i), y, k))


@leaf_kernel
def find_distances_within(x: Floats, k: int, out: Floats) -> None:
    """Write the distance from each value of the sorted `x` to its k-th neighbor among the other values to `out`."""
    find_distances_between(x, x, k + 1, out)


@inline_kernel
def update_nearest_distances(
    x: Floats, i: int, y: Floats, start: int, stop: int, nearest: tuple[Vector, ...]
) -> tuple[Vector, ...]:
    """Merge the squared distances from `x[:, i : i + WIDTH]` to `y[:, start:stop]` into the ascending `nearest`."""
    d, remaining = len(x), x.shape[1] - i
    # The first three axes stay in registers. The compiler hoists the tests of `d` out of the loop.
    first = simd.load_masked(x, (0, i), remaining)
    second = simd.load_masked(x, (min(1, d - 1), i), remaining)
    third = simd.load_masked(x, (min(2, d - 1), i), remaining)
    for j in range(np.uintp(start), np.uintp(stop)):
        difference = first - y[0, j]
        squared_distance = difference * difference
        if d > 1:
            difference = second - y[1, j]
            squared_distance += difference * difference
        if d > 2:
            difference = third - y[2, j]
            squared_distance += difference * difference
        for axis in range(3, d):
            difference = simd.load_masked(x, (axis, i), remaining) - y[axis, j]
            squared_distance += difference * difference
        nearest = simd.insert_sorted(nearest, squared_distance)
    return nearest


@leaf_kernel
def search_brute_force(x: Floats, y: Floats, k: Rank, out: Floats) -> None:
    """Write the distance from each column of `x` (d, n) to its k-th neighbor in `y` (d, m) to `out`."""
    for i in range(0, x.shape[1], WIDTH):
        nearest = update_nearest_distances(x, i, y, 0, y.shape[1], simd.broadcast_tuple(k, np.inf))
        simd.store_masked(out, (i,), x.shape[1] - i, simd.sqrt(nearest[-1]))


@leaf_kernel
def compute_mean_log(distances: Floats, n: int) -> float:
    """Return the mean natural log of `distances[:n]`. Zero counts as 2^-127, so that the result is finite."""
    logs = simd.broadcast(0)
    for i in range(0, n, WIDTH):
        logs += simd.select_less(simd.lane_indices(i), n, simd.log2(simd.load_masked(distances, (i,), n - i)), 0)
    return float(simd.reduce_sum(logs) * _LN2 / n)


@leaf_kernel
def estimate_kl(log_within: float, log_between: float, n: int, m: int, d: int) -> float:
    """Return the uncorrected k-NN estimate of KL(x ‖ y), for `n` and `m` points in `d` dimensions.

    `log_within` and `log_between` are the means over x of the log distance to the k-th neighbor in x and in y.
    """
    return d * (log_between - log_within) + (0.0 if m == n - 1 else math.log(m / (n - 1)))


@leaf_kernel
def compute_dither(a: int, b: int, c: int) -> float:
    """Hash the integers `a`, `b` and `c` to a uniformly distributed value in (-0.5, 0.5)."""
    bits = np.uint64(a) * np.uint64(0x9E3779B97F4A7C15) + np.uint64(b)
    for salt in np.uint64(c), np.uint64(0x632BE59BD9B4E019):  # two rounds of SplitMix64's mixer
        bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
        bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
        bits = (bits ^ (bits >> np.uint64(31))) + salt
    return (np.int64(bits >> np.uint64(12)) + 0.5) * 2.0**-52 - 0.5


@leaf_kernel
def update_nearest_divergences(nearest: NDArray[np.floating], divergence: float) -> None:
    """Insert `divergence` into the ascending array `nearest`, and drop the largest value.

    Fill `nearest` with infinity, then call this once per other group to get a group's smallest divergences.
    """
    for index in range(len(nearest) - 1, 0, -1):
        nearest[index] = min(nearest[index], max(nearest[index - 1], divergence))
    nearest[0] = min(nearest[0], divergence)
