"""A k-d tree that is searched with one SIMD vector of queries at a time.

The tree is implicit: each leaf is 16 consecutive points, and node i has the children 2i and 2i + 1. The queries come
from the leaves of another sample's tree, so they are close together and visit nearly the same nodes.
"""

import numpy as np

from streamdiv.divergences.kernels import Floats, Rank, update_nearest_distances
from streamdiv.numerics import simd
from streamdiv.numerics.jit import inline_kernel, kernel
from streamdiv.numerics.points import Array
from streamdiv.numerics.simd import WIDTH, Vector

_EXTENT_SAMPLE_SIZE = 128  # points sampled from a node to find its widest axis
_LEAF_SIZE = 16
_MAX_DEPTH = 64


@inline_kernel
def _count_leaves(n: int) -> int:
    leaf_count = 1
    while leaf_count * _LEAF_SIZE < n:
        leaf_count *= 2
    return leaf_count


@inline_kernel
def _partition_columns(points: Array, axis: int, low: int, high: int, split: int) -> None:
    """Reorder columns `low` to `high` by quickselect, so that none before `split` exceeds one after it on `axis`."""
    keys = points[axis]
    while low < high:
        pivot, i, j = keys[split], low, high
        while i <= j:
            while keys[i] < pivot:
                i += 1
            while pivot < keys[j]:
                j -= 1
            if i <= j:
                for row in range(len(points)):
                    points[row, i], points[row, j] = points[row, j], points[row, i]
                i, j = i + 1, j - 1
        low, high = i if j < split else low, j if split < i else high


@kernel
def sort_into_tree_order(columns: Array) -> Array:
    """Return a copy of `columns` (d, n) in tree order. Each node is split along its widest axis."""
    points, n = columns.copy(), columns.shape[1]
    node_size = _count_leaves(n) * _LEAF_SIZE
    while node_size > _LEAF_SIZE:
        for start in range(0, n - node_size // 2, node_size):
            stop, widest_axis, max_extent = min(start + node_size, n), 0, 0.0
            for axis in range(len(points)):
                low, high = np.inf, -np.inf
                for i in range(start, stop, 1 + node_size // _EXTENT_SAMPLE_SIZE):
                    low, high = min(low, points[axis, i]), max(high, points[axis, i])
                if high - low > max_extent:
                    widest_axis, max_extent = axis, high - low
            _partition_columns(points, widest_axis, start, stop - 1, start + node_size // 2)
        node_size //= 2
    return points


@kernel
def compute_bounding_boxes(points: Floats) -> Floats:
    """Return the minimum and maximum coordinate of each node, as (nodes, d, 2). An empty node gets (∞, −∞)."""
    d, n = points.shape
    leaf_count = _count_leaves(n)
    bounds = np.empty((2 * leaf_count, d, 2), np.float32)
    for node in range(2 * leaf_count - 1, 0, -1):
        for axis in range(d):
            low, high = np.inf, -np.inf
            if node >= leaf_count:
                for i in range((node - leaf_count) * _LEAF_SIZE, min((node - leaf_count + 1) * _LEAF_SIZE, n)):
                    low, high = min(low, points[axis, i]), max(high, points[axis, i])
            else:
                for child in 2 * node, 2 * node + 1:
                    low, high = min(low, bounds[child, axis, 0]), max(high, bounds[child, axis, 1])
            bounds[node, axis, 0], bounds[node, axis, 1] = low, high
    return bounds


@inline_kernel
def _compute_squared_box_distances(x: Floats, i: int, bounds: Floats, node: int) -> Vector:
    remaining = x.shape[1] - i
    squared_distance = simd.select_less(simd.lane_indices(0), remaining, 0, np.inf)
    for axis in range(len(x)):
        query = simd.load_masked(x, (axis, i), remaining)
        distance = simd.maximum(simd.maximum(bounds[node, axis, 0] - query, query - bounds[node, axis, 1]), 0)
        squared_distance += distance * distance
    return squared_distance


@kernel
def search_tree(x: Floats, y: Floats, bounds: Floats, k: Rank, out: Floats) -> None:
    """Compute the same as `search_brute_force`, for a `y` in tree order with the bounding boxes `bounds`."""
    leaf_count = len(bounds) // 2
    stack = np.empty(_MAX_DEPTH, np.int64)
    for i in range(0, x.shape[1], WIDTH):
        nearest = simd.broadcast_tuple(k, np.inf)
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if simd.find_first_less(_compute_squared_box_distances(x, i, bounds, node), nearest[-1]) == WIDTH:
                continue
            if node >= leaf_count:
                start = (node - leaf_count) * _LEAF_SIZE
                nearest = update_nearest_distances(x, i, y, start, min(start + _LEAF_SIZE, y.shape[1]), nearest)
            else:
                left_distances = _compute_squared_box_distances(x, i, bounds, 2 * node)
                difference = left_distances - _compute_squared_box_distances(x, i, bounds, 2 * node + 1)
                # Visit first the child that is nearer to most of the queries.
                votes = simd.select_less(0, difference, 1, simd.select_less(difference, 0, -1, 0))
                nearer_child = 2 * node + (simd.reduce_sum(votes) > 0)
                stack[depth], stack[depth + 1] = nearer_child ^ 1, nearer_child
                depth += 2
        simd.store_masked(out, (i,), x.shape[1] - i, simd.sqrt(nearest[-1]))
