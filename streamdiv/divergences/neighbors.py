"""k-th nearest neighbor distances, using the fastest search for a sample's size and dimension."""

import math
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from streamdiv.divergences import tree
from streamdiv.divergences.kernels import Floats, encode_rank, find_distances_between, search_brute_force
from streamdiv.numerics.jit import kernel, leaf_kernel
from streamdiv.numerics.points import Array

if TYPE_CHECKING:
    from scipy.spatial import KDTree

_MIN_MERGE_POINTS = 300  # in one dimension; with fewer points, a SIMD scan of all of them is faster
_MIN_TREE_POINTS = 125  # multiplied by 2^d, since a tree prunes less with each dimension
_MAX_SIMD_K = 32  # the SIMD searches keep k vectors in registers
_MIN_RELATIVE_DISTANCE = 2e-5  # float32 resolves a distance to 1% if it is this fraction of the coordinates
_MAX_FLOAT32_COORDINATE = 1e17  # so that sums of squares fit in float32


class NeighborIndex:
    """A searchable sample (d, n). If d is 1, the sample and all queries must be sorted.

    `within_distances` holds each point's distance to its k-th neighbor among the other points. Searches run in
    float32, centered on the sample's median, unless that loses too much precision in those distances.
    """

    def __init__(self, columns: Array, k: int) -> None:
        self.d, self.n = columns.shape
        has_tree = self.d > 1 and self.n >= _MIN_TREE_POINTS * 2**self.d
        self.columns, self.k = tree.sort_into_tree_order(columns) if has_tree else columns, k
        self.low, self.high = np.empty(self.d), np.empty(self.d)
        self._extent = _find_bounds(columns, self.low, self.high) or 1.0
        self._columns32: Floats | None = None
        if k <= _MAX_SIMD_K and (self.d > 1 or self.n < _MIN_MERGE_POINTS):
            self._center = _find_medians(columns)
            self._columns32 = _convert_to_float32(self.columns, self._center, self._extent)
            self._boxes = tree.compute_bounding_boxes(self._columns32) if has_tree else None
            self.within_distances = self._find_kth_distances(self.columns, k + 1)
            if _are_distances_resolved(self.within_distances, self._columns32, self._extent):
                return
            self._columns32 = None
        self.within_distances = self._find_kth_distances(self.columns, k + 1)

    def find_distances(self, queries: Array) -> Array:
        """Return the distance from each column of `queries` to its k-th neighbor in the sample."""
        return self._find_kth_distances(queries, self.k)

    def _find_kth_distances(self, queries: Array, k: int) -> Array:
        if self._columns32 is not None:
            is_own = queries is self.columns
            columns32 = self._columns32 if is_own else _convert_to_float32(queries, self._center, self._extent)
            out = np.empty(queries.shape[1], np.float32)
            if self.d == 1:
                find_distances_between(columns32[0], self._columns32[0], k, out)
            elif self._boxes is None:
                search_brute_force(columns32, self._columns32, encode_rank(k), out)
            else:
                tree.search_tree(columns32, self._columns32, self._boxes, encode_rank(k), out)
            return _convert_to_float64(out, self._extent)
        if self.d == 1:
            return _search_sorted(queries[0], self.columns[0], k)
        return np.asarray(self._float64_tree.query(queries.T, [k])[0])[:, 0]

    @cached_property
    def _float64_tree(self) -> KDTree:
        from scipy.spatial import KDTree

        return KDTree(self.columns.T, leafsize=24, balanced_tree=False)

    def compute_inside_fractions(self, queries: Array, radii: Array) -> Array:
        """Return the fraction of each ball inside the sample's bounding box, or infinity if its center is outside."""
        return _compute_inside_fractions(queries, radii, self.low, self.high, self.n)


def _find_medians(columns: Array) -> Array:
    """Return the upper median of each axis. `np.median` takes ten times as long on a small sample."""
    partitioned, middle = columns.copy(), columns.shape[1] // 2
    partitioned.partition(middle)
    return partitioned[:, middle].copy()


@leaf_kernel
def _find_bounds(columns: Array, lows: Array, highs: Array) -> float:
    """Write the minimum and the maximum of each axis to `lows` and `highs`. Return the widest range."""
    extent = 0.0
    for axis in range(len(columns)):
        low, high = np.inf, -np.inf
        for value in columns[axis]:
            low, high = min(low, value), max(high, value)
        lows[axis], highs[axis], extent = low, high, max(extent, high - low)
    return extent


@leaf_kernel
def _are_distances_resolved(distances: Array, columns32: Floats, extent: float) -> bool:
    """Return whether float32 is precise enough for each point's distance, given the size of its coordinates."""
    is_resolved = True
    for axis in range(len(columns32)):
        for i in range(len(distances)):
            is_resolved &= distances[i] > _MIN_RELATIVE_DISTANCE * extent * (abs(columns32[axis, i]) + 1e-10)
    return is_resolved


@kernel
def _convert_to_float64(distances32: Floats, extent: float) -> Array:
    distances = np.empty(len(distances32))
    for i in range(len(distances)):
        distances[i] = distances32[i] * extent
    return distances


@kernel
def _convert_to_float32(columns: Array, center: Array, extent: float) -> Floats:
    columns32 = np.empty(columns.shape, np.float32)
    for axis in range(len(columns)):
        origin, scale = center[axis], 1 / extent
        for i in range(columns.shape[1]):
            value = (columns[axis, i] - origin) * scale
            columns32[axis, i] = min(max(value, -_MAX_FLOAT32_COORDINATE), _MAX_FLOAT32_COORDINATE)
    return columns32


@kernel
def _search_sorted(queries: Array, ascending: Array, k: int) -> Array:
    """Return k-th neighbor distances by sliding a window over `ascending`. `queries` is a series of sorted runs."""
    out = np.empty(len(queries))
    first, previous = 0, -np.inf
    for i, query in enumerate(queries):
        if query < previous:
            first = 0
        while first + k < len(ascending) and ascending[first + k] - query <= query - ascending[first]:
            first += 1
        out[i], previous = max(query - ascending[first], ascending[first + k - 1] - query), query
    return out


@kernel
def _compute_inside_fractions(queries: Array, radii: Array, low: Array, high: Array, n: int) -> Array:
    # A plane t radii from the center cuts off about (1 − slope × t)² / 2 of a ball. `slope` makes the mean exact.
    d = len(queries)
    slope = math.sqrt(math.pi) / 3 * math.exp(math.lgamma(d / 2 + 1.5) - math.lgamma(d / 2 + 1))
    fractions = np.ones(len(radii))
    for axis in range(d):
        margin = (high[axis] - low[axis]) / (n - 1)  # the support extends slightly beyond the sample
        if margin == 0:
            continue
        lower_bound, upper_bound = low[axis] - margin, high[axis] + margin
        for i in range(len(radii)):
            scale = slope / radii[i]
            below = min(scale * (queries[axis, i] - lower_bound), 1.0)
            above = min(scale * (upper_bound - queries[axis, i]), 1.0)
            axis_fraction = (below * (2 - below) + above * (2 - above)) / 2
            fractions[i] = max(fractions[i] * axis_fraction, 1e-300) if min(below, above) >= 0 else np.inf
    return fractions
