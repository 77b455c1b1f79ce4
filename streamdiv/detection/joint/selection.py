"""Choosing which series share a block."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from streamdiv.detection.joint.block import MAX_BLOCK_SIZE
from streamdiv.detection.state.tables import Indices, Table


class SelectionParameters(NamedTuple):
    max_predictors: int = 16
    """The members of a block that it does not score: context, and the group's series in older blocks."""
    max_clustered_series: int = 1024
    """More are clustered in parts, since the cost is quadratic."""


PARAMETERS = SelectionParameters()


def cluster_series(values: Table) -> Iterator[Indices]:
    """Divide the rows of `values`, by series and slot, into blocks whose series are correlated."""
    if len(values) <= MAX_BLOCK_SIZE:
        yield np.arange(len(values))
        return
    from scipy.cluster.hierarchy import linkage, to_tree  # slow to import, and seldom needed

    for part in np.array_split(np.arange(len(values)), -(-len(values) // PARAMETERS.max_clustered_series)):
        distances = 1 - _compute_similarities(values[part], values[part])[np.triu_indices(len(part), 1)]
        nodes: list[Any] = [to_tree(linkage(distances.clip(0), "ward"))]
        block: list[int] = []
        while nodes:  # the largest clusters that fit, packed in the tree's order
            node = nodes.pop()
            if node.count > MAX_BLOCK_SIZE:
                nodes += node.left, node.right
                continue
            if len(block) + node.count > MAX_BLOCK_SIZE:
                yield part[np.sort(block)]
                block = []
            block += node.pre_order()
        yield part[np.sort(block)]


def select_predictors(own_values: Table, candidate_values: Table) -> Indices:
    """Return the rows of `candidate_values` that are most correlated with any row of `own_values`."""
    similarities = _compute_similarities(candidate_values, own_values).max(axis=1)
    count = min(PARAMETERS.max_predictors, MAX_BLOCK_SIZE - len(own_values))
    return np.sort(np.argsort(-similarities, kind="stable")[:count])


def _compute_similarities(first: Table, second: Table) -> Table:
    """Return the mean absolute correlation of the levels and of the steps. Levels alone correlate by chance."""
    levels = _normalize_rows(first) @ _normalize_rows(second).T
    steps = _normalize_rows(np.diff(first)) @ _normalize_rows(np.diff(second)).T
    return np.asarray((np.abs(levels) + np.abs(steps)) / 2)


def _normalize_rows(values: Table) -> Table:
    centered = values - values.mean(axis=1, keepdims=True)
    norms = np.linalg.norm(centered, axis=1, keepdims=True)
    return np.asarray(centered / np.where(norms > 0, norms, 1))
