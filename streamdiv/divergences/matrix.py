"""Divergence estimates for one pair of samples, or for all pairs."""

import itertools
import math
import os
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import cache, partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from streamdiv.core.errors import UserError
from streamdiv.divergences.estimators import Balls, Estimator, Kind, SearchResult, create_estimator
from streamdiv.divergences.neighbors import NeighborIndex
from streamdiv.divergences.ties import Resolutions, Sample
from streamdiv.numerics.jit import kernel
from streamdiv.numerics.points import Array, as_points, get_column_names, require_finite
from streamdiv.numerics.rounding import Resolution, parse_resolution

type Samples = Iterable[ArrayLike] | Mapping[Any, ArrayLike]
type _MapFunction = Callable[..., Iterator[Any]]
type _Indexes = tuple[NeighborIndex, ...]
type _Block = dict[int, Sample]  # samples with equal resolutions, by their index in the matrix

_BATCH_POINT_COUNT = 8_192  # small samples are concatenated into queries of about this many points
_MIN_SEARCHES_FOR_THREADS = 200_000  # below this, a thread pool costs more than it saves


def divergence(
    x: ArrayLike,
    y: ArrayLike,
    kind: Kind = "l2",
    k: int = 5,
    *,
    alpha: float = 0.5,
    resolution: Resolution = "auto",
    corrected: bool = True,
    raw: bool = False,
) -> float:
    """Estimate the divergence of the distribution of `x` from that of `y`, using k-th nearest neighbor distances.

    Args:
        x, y: Arrays or data frames, (n, d) and (m, d), or 1-D if d is 1. Each needs more than `k` points.
        kind: "l2", "l2_one_sided" (the paper's formula), "kl", "renyi" or "hellinger".
        k: The rank of the neighbor. A larger `k` gives less variance and more bias.
        alpha: The order of "renyi".
        resolution: The quantization step, for all axes or for each. Tied values are dithered over it.
            "auto" estimates it from the data, and 0 disables dithering.
        corrected: Whether to correct the bias at a distribution's edges and tails.
        raw: Whether to return the unclamped estimate, which may be negative and is squared for L2 and Hellinger.

    >>> rng = np.random.default_rng(0)
    >>> round(divergence(rng.normal(0, 1, 20_000), rng.normal(1, 1, 20_000), "kl"), 1)
    0.5
    """
    estimator = create_estimator(kind, k, alpha, corrected)
    first, second = _load_samples([("x", x), ("y", y)], k, resolution)
    resolutions = _choose_resolutions(first.resolutions, second.resolutions)
    xs, ys = (_create_index(first, resolutions, k),), (_create_index(second, resolutions, k),)
    estimates = _estimate_block(xs, ys, estimator, partial(_compute_mean_terms, estimator, map))
    return float(_finish_estimates(estimates, [first], [second], estimator, raw)[0, 0])


def pairwise_divergences(
    samples: Samples,
    others: Samples | None = None,
    kind: Kind = "l2",
    k: int = 5,
    *,
    alpha: float = 0.5,
    resolution: Resolution = "auto",
    corrected: bool = True,
    raw: bool = False,
    threads: int | None = None,
) -> Array:
    """Return the matrix whose `[i, j]` is `divergence(samples[i], others[j])`; `others` defaults to `samples`.

    Samples may differ in size. A mapping supplies its values. Large matrices use `threads` threads, by default one
    per core. The other arguments are those of `divergence`.
    """
    estimator = create_estimator(kind, k, alpha, corrected)
    if threads is not None and threads < 1:
        raise UserError(f"threads must be at least 1, not {threads}")
    named_samples = _name_samples(samples, "samples")
    all_samples = _load_samples(
        named_samples + ([] if others is None else _name_samples(others, "others")), k, resolution
    )
    rows = all_samples[: len(named_samples)]
    columns = rows if others is None else all_samples[len(named_samples) :]
    search_count = len(columns) * sum(sample.columns.shape[1] for sample in rows)
    with _open_mapper(threads if search_count > _MIN_SEARCHES_FOR_THREADS else 1) as map_function:
        matrix = _compute_matrix(rows, columns, estimator, map_function)
    return _finish_estimates(matrix, rows, columns, estimator, raw)


def _name_samples(samples: Samples, name: str) -> list[tuple[str, ArrayLike]]:
    if isinstance(samples, str) or get_column_names(samples) is not None or not isinstance(samples, Iterable):
        raise UserError(f"{name} must be a list of samples, not one {type(samples).__name__}")
    items = samples.items() if isinstance(samples, Mapping) else enumerate(samples)
    return [(f"{name}[{key!r}]", sample) for key, sample in items]


def _load_samples(named_samples: list[tuple[str, ArrayLike]], k: int, resolution: Resolution) -> list[Sample]:
    """Validate the named samples, and put the columns of data frames in a common order."""
    samples: list[Sample] = []
    column_order = resolutions = None
    for name, sample in named_samples:
        points, names = as_points(sample, name), get_column_names(sample)
        require_finite(points, name)
        n, d = points.shape
        if n <= k:
            raise UserError(f"{name} has too few points: {n}, and k={k} needs at least {k + 1}")
        if not samples:
            resolutions = parse_resolution(resolution, d)
        elif d != len(samples[0].columns):
            raise UserError(f"{name} has {d} dimensions, but {named_samples[0][0]} has {len(samples[0].columns)}")
        column_order = column_order or names
        if column_order and names and names != column_order and set(names) == set(column_order):
            points = points[:, [names.index(column) for column in column_order]]
        samples.append(Sample(points, k, resolutions))
    return samples


@contextmanager
def _open_mapper(threads: int | None) -> Iterator[_MapFunction]:
    if threads == 1:
        yield map
    else:
        with ThreadPoolExecutor(threads or os.process_cpu_count()) as pool:
            yield pool.map


def _choose_resolutions(first: Resolutions, second: Resolutions) -> Resolutions:
    """A pair of samples uses the finer of its two resolutions."""
    return tuple(map(min, first, second, strict=True))


def _create_index(sample: Sample, resolutions: Resolutions, k: int) -> NeighborIndex:
    index = NeighborIndex(sample.dither_ties(resolutions), int(k))
    if np.count_nonzero(index.within_distances) < index.n:
        raise UserError('tied points give a neighbor distance of zero; use resolution="auto" or a larger value')
    return index


def _compute_matrix(
    rows: list[Sample], columns: list[Sample], estimator: Estimator, map_function: _MapFunction
) -> Array:
    """Return the raw estimates, computed in blocks of samples with equal resolutions."""
    index_cache: dict[tuple[int, Resolutions], NeighborIndex] = {}
    compute_means = cache(partial(_compute_mean_terms, estimator, map_function))

    def get_index(sample: Sample, resolutions: Resolutions) -> NeighborIndex:
        key = id(sample), tuple(resolutions[axis] for axis in sample.tied_axes)
        if key not in index_cache:
            index_cache[key] = _create_index(sample, resolutions, estimator.k)
        return index_cache[key]

    matrix = np.empty((len(rows), len(columns)))
    blocks = itertools.product(_group_by_resolutions(rows).items(), _group_by_resolutions(columns).items())
    for (x_resolutions, x_block), (y_resolutions, y_block) in blocks:
        resolutions = itertools.repeat(_choose_resolutions(x_resolutions, y_resolutions))
        xs, ys = (tuple(map_function(get_index, block.values(), resolutions)) for block in (x_block, y_block))
        matrix[np.ix_(list(x_block), list(y_block))] = _estimate_block(xs, ys, estimator, compute_means)
    return matrix


def _estimate_block(
    xs: _Indexes, ys: _Indexes, estimator: Estimator, compute_means: Callable[[_Indexes, _Indexes], Array]
) -> Array:
    x_means = compute_means(xs, ys)
    y_means = compute_means(ys, xs).swapaxes(1, 2) if estimator.is_two_sided else x_means
    return estimator.combine_means(x_means, y_means)


def _finish_estimates(
    matrix: Array, rows: list[Sample], columns: list[Sample], estimator: Estimator, raw: bool
) -> Array:
    _zero_identical_pairs(matrix, rows, columns)
    if raw:
        return matrix
    return np.sqrt(np.maximum(matrix, 0)) if estimator.is_squared else np.maximum(matrix, 0)


def _group_by_resolutions(samples: list[Sample]) -> dict[Resolutions, _Block]:
    blocks: dict[Resolutions, _Block] = defaultdict(dict)
    for i, sample in enumerate(samples):
        blocks[sample.resolutions][i] = sample
    return blocks


def _zero_identical_pairs(matrix: Array, rows: list[Sample], columns: list[Sample]) -> None:
    """Set the divergence of identical samples to 0. The estimators assume that samples are independent."""
    indices_by_content = defaultdict(list)
    for j, sample in enumerate(columns):
        indices_by_content[sample.columns.tobytes()].append(j)
    for i, sample in enumerate(rows):
        if identical := indices_by_content.get(sample.columns.tobytes()):
            matrix[i, identical] = 0


def _compute_mean_terms(estimator: Estimator, map_function: _MapFunction, xs: _Indexes, ys: _Indexes) -> Array:
    """Return the estimator's terms averaged over each of `xs` against each of `ys`, as (terms, xs, ys)."""
    batches = [_Batch(samples, estimator) for samples in _split_into_batches(xs)]

    def compute_column(y: NeighborIndex) -> Array:
        return _concatenate([batch.compute_means(y) for batch in batches])

    return np.array(list(map_function(compute_column, ys))).transpose(1, 2, 0)


def _concatenate(arrays: Sequence[Array]) -> Array:
    """Join `arrays` along their last axis, without copying a single one."""
    return arrays[0] if len(arrays) == 1 else np.concatenate(arrays, axis=-1)


def _split_into_batches(samples: _Indexes) -> Iterator[_Indexes]:
    start = point_count = 0
    for end, sample in enumerate(samples, 1):
        point_count += sample.n
        if point_count >= _BATCH_POINT_COUNT or end == len(samples):
            yield samples[start:end]
            start, point_count = end, 0


class _Batch:
    """Concatenated samples, so that one search and one NumPy pass process all of them."""

    def __init__(self, samples: _Indexes, estimator: Estimator) -> None:
        self.samples, self.estimator = samples, estimator
        self.sizes = np.array([x.n for x in samples])
        self.points = _concatenate([x.columns for x in samples])
        self.within_distances = _concatenate([x.within_distances for x in samples])
        balls = [self._measure_balls(x, x.columns, x.within_distances, x.n - 1) for x in samples]
        self.within = Balls(*map(_concatenate, zip(*balls, strict=True)))

    def compute_means(self, y: NeighborIndex) -> Array:
        radii = self.within_distances if self.samples == (y,) else y.find_distances(self.points)
        if np.count_nonzero(radii) < len(
            radii
        ):  # k points of y coincide with a point of x, which gives no density estimate for y
            radii = np.where(radii > 0, radii, self.within_distances)
        between = self._measure_balls(y, self.points, radii, y.n)
        result = SearchResult(self.within, between, self.sizes, y.n, y.d)
        return np.array(self.estimator.compute_means(result))

    def _measure_balls(self, sample: NeighborIndex, centers: Array, radii: Array, count: int) -> Balls:
        """Return the log radii of the balls, and the logs of `count` times their volumes."""
        log_radii = np.log(radii)
        log_volumes = _compute_log_volumes(log_radii, sample.d, count)
        if self.estimator.clips_balls:
            log_volumes += np.log(sample.compute_inside_fractions(centers, radii))
        return Balls(log_radii, log_volumes)


@kernel
def _compute_log_volumes(log_radii: Array, d: int, count: int) -> Array:
    log_volumes, offset = np.empty(len(log_radii)), math.log(count) + d / 2 * math.log(math.pi) - math.lgamma(d / 2 + 1)
    for i in range(len(log_radii)):
        log_volumes[i] = log_radii[i] * d + offset
    return log_volumes
