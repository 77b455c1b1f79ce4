"""Anomaly scores, embeddings and clusters of groups, computed from a matrix of their pairwise divergences."""

from importlib import import_module
from types import ModuleType
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdiv.core.errors import UserError
from streamdiv.divergences.kernels import update_nearest_divergences
from streamdiv.numerics.jit import kernel
from streamdiv.numerics.points import Array, as_points, require_finite

_MAX_CLUSTERS = 16  # bounds the number of cuts of the dendrogram that are tested
_MIN_SEPARATION_RATIO = 2.5  # of the mean distance to the nearest other cluster to the mean distance within a cluster
_MIN_WITHIN_PAIRS = 6  # nonzero distances within clusters, to estimate the noise from them
_MAX_BETWEEN_DEVIATION = 0.15  # with fewer pairs: the relative scatter allowed in the distances between two clusters
_NOISE_MARGIN = 1.5  # times the largest distance known to be noise


def as_distances(divergences: ArrayLike) -> Array:
    """Return `divergences` made symmetric, non-negative and zero on the diagonal, for `metric="precomputed"`."""
    matrix = _validate_matrix(divergences)
    distances = np.maximum((matrix + matrix.T) / 2, 0)
    np.fill_diagonal(distances, 0)
    return distances


def group_anomaly_scores(divergences: ArrayLike, neighbours: int = 3) -> Array:
    """Return each group's mean divergence from its `neighbours` nearest other groups.

    More than `neighbours` groups with the same anomaly mask each other.
    """
    matrix = _validate_matrix(divergences)
    if not 1 <= neighbours < len(matrix):
        raise UserError(f"neighbours must be at least 1 and fewer than the {len(matrix)} groups, not {neighbours}")
    nearest = np.full((len(matrix), neighbours), np.inf)
    _find_nearest_divergences(np.require(matrix, requirements=["C", "W"]), nearest)
    return np.asarray(nearest.mean(axis=1))


@kernel
def _find_nearest_divergences(matrix: Array, nearest: Array) -> None:
    """Merge the off-diagonal values of each row of `matrix` into the same row of `nearest`."""
    for group in range(len(matrix)):
        for other in range(len(matrix)):
            if other != group and matrix[group, other] < nearest[group, -1]:
                update_nearest_divergences(nearest[group], matrix[group, other])


def embed(
    divergences: ArrayLike,
    dimensions: int = 2,
    method: Literal["classical", "mds", "isomap"] = "classical",
    neighbours: int = 10,
) -> Array:
    """Return deterministic coordinates (groups, `dimensions`) whose distances approximate `divergences`.

    "classical" is Torgerson's scaling. "mds" refines it to minimize the squared error. "isomap" uses shortest paths
    through each group's `neighbours` nearest groups, which suits a family whose distant members do not overlap.
    "mds" and "isomap" require scikit-learn.
    """
    distances = as_distances(divergences)
    if dimensions < 1:
        raise UserError(f"dimensions must be at least 1, not {dimensions}")
    if method == "classical":
        return _compute_classical_scaling(distances, dimensions)
    if method == "mds":
        initial = _compute_classical_scaling(distances, dimensions)
        return np.asarray(
            _import_sklearn("manifold").smacof(distances, n_components=dimensions, init=initial, n_init=1)[0]
        )
    if method == "isomap":
        isomap = _import_sklearn("manifold").Isomap(
            n_neighbors=min(neighbours, len(distances) - 1),
            n_components=dimensions,
            metric="precomputed",
            eigen_solver="dense",
        )
        return np.asarray(isomap.fit_transform(distances))
    raise UserError(f"method must be classical, mds or isomap, not {method!r}")


def cluster(
    divergences: ArrayLike,
    n_clusters: int | None = None,
    method: Literal["average", "spectral"] = "average",
    noise: float = 0.0,
) -> NDArray[np.intp]:
    """Return a cluster label for each group. Labels are ordered by cluster size, with 0 for the largest.

    Without `n_clusters`, average linkage is cut into the largest number of well-separated clusters, which may be one,
    and a singleton gets the label −1. Clusters closer than `noise` are merged; with fewer than ten groups, that level
    cannot be estimated reliably from the matrix. With `n_clusters`, scikit-learn clusters the groups by `method`.
    """
    distances = as_distances(divergences)
    if method not in ("average", "spectral"):
        raise UserError(f"method must be average or spectral, not {method!r}")
    if n_clusters is None:
        if method == "spectral":
            raise UserError("method='spectral' requires n_clusters")
        labels = _relabel_by_size(_find_separated_clusters(distances, noise))
        return np.where((np.bincount(labels)[labels] == 1) & (len(labels) > 1), -1, labels)
    if not 1 <= n_clusters <= len(distances):
        raise UserError(f"n_clusters must be from 1 to the number of groups, {len(distances)}, not {n_clusters}")
    if method == "average":
        model = _import_sklearn("cluster").AgglomerativeClustering(n_clusters, metric="precomputed", linkage="average")
        return _relabel_by_size(model.fit_predict(distances))
    model = _import_sklearn("cluster").SpectralClustering(n_clusters, affinity="precomputed", random_state=0)
    return _relabel_by_size(model.fit_predict(np.exp(-((distances / (distances.mean() or 1)) ** 2))))


def _validate_matrix(divergences: ArrayLike) -> Array:
    matrix = as_points(divergences, "divergences")
    if matrix.shape[0] != matrix.shape[1]:
        raise UserError(f"divergences must be a square matrix, not {matrix.shape}")
    require_finite(matrix, "divergences")
    return matrix


def _import_sklearn(module: str) -> ModuleType:
    try:
        return import_module(f"sklearn.{module}")
    except ImportError:
        raise UserError("this method needs scikit-learn: pip install scikit-learn") from None


def _compute_classical_scaling(distances: Array, dimensions: int) -> Array:
    squares = distances**2
    gram = (squares.mean(axis=0) + squares.mean(axis=1, keepdims=True) - squares - squares.mean()) / 2
    eigenvalues, eigenvectors = np.linalg.eigh(gram)
    axes = (eigenvectors * np.sqrt(np.maximum(eigenvalues, 0)))[:, ::-1][:, :dimensions]
    axes = axes * np.where((axes**3).sum(axis=0) < 0, -1, 1)  # an eigenvector's sign is arbitrary
    return np.pad(axes, ((0, 0), (0, dimensions - axes.shape[1])))


def _find_separated_clusters(distances: Array, noise: float) -> NDArray[np.intp]:
    """Return the labels of the finest cut of average linkage in which all clusters are well separated."""
    # Estimates between similar samples are often zero. Two groups at zero from a third differ only by noise.
    is_zero = (distances == 0).astype(np.float32)
    noise = max(noise, _NOISE_MARGIN * distances[is_zero @ is_zero > 0].max())
    labels, sizes = np.arange(len(distances)), np.ones(len(distances))
    between = distances + np.diag(np.full(len(distances), np.inf))
    for cluster_count in range(len(distances), 1, -1):
        a, b = np.unravel_index(between.argmin(), between.shape)
        is_candidate = cluster_count <= min(_MAX_CLUSTERS, len(distances) // 2 + 1)
        if is_candidate and between[a, b] > noise and _is_well_separated(distances, _relabel_by_size(labels)):
            break
        between[a] = between[:, a] = (sizes[a] * between[a] + sizes[b] * between[b]) / (sizes[a] + sizes[b])
        between[b] = between[:, b] = np.inf
        labels[labels == b], sizes[a] = a, sizes[a] + sizes[b]
    return labels


def _is_well_separated(distances: Array, labels: NDArray[np.intp]) -> bool:
    membership = np.eye(labels.max() + 1)[labels]
    sizes, sums = membership.sum(axis=0), membership.T @ distances @ membership
    pair_counts = sizes * (sizes - 1)
    if not pair_counts.any():
        return False
    # A small cluster can be compact by chance, so the pooled mean is a lower bound.
    within = np.maximum(sums.diagonal() / np.maximum(pair_counts, 1), sums.trace() / pair_counts.sum())
    between = sums / np.outer(sizes, sizes)
    np.fill_diagonal(between, np.inf)
    is_same_cluster = labels[:, None] == labels
    if np.count_nonzero(distances[is_same_cluster]) < 2 * _MIN_WITHIN_PAIRS:
        # Too few within-cluster distances to estimate the noise. Use the scatter of the between-cluster ones.
        deviations = np.abs(distances / between[labels][:, labels] - 1)[~is_same_cluster]
        if deviations.max() > _MAX_BETWEEN_DEVIATION:
            return False
    return bool((between.min(axis=1) > _MIN_SEPARATION_RATIO * within).all())


def _relabel_by_size(labels: NDArray[np.intp]) -> NDArray[np.intp]:
    _, first, inverse, sizes = np.unique(labels, return_index=True, return_inverse=True, return_counts=True)
    return np.argsort(np.lexsort((first, -sizes)))[inverse]
