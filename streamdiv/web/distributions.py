"""A 2-D embedding of the groups' windows by their pairwise divergences, for finding outliers by eye."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_FEATURES = 12
MAX_GROUPS = 60
"""Every pair of groups is compared, so the cost is quadratic in this."""
MIN_GROUPS = 3
MIN_READINGS = 8
NOISE_FLOOR = 0.2
"""Bhattacharyya distances up to this occur between healthy groups, so they are raised to it before clustering."""
MAX_HELLINGER_DISTANCE = 0.99
"""Keeps the Bhattacharyya distance between disjoint windows finite."""
OUTLIER_LABEL = -1
_QUANTILES = [0.05, 0.25, 0.5, 0.75, 0.95]

type Samples = Mapping[str, NDArray[Any]]


def build_distribution_view(windows: Mapping[str, Samples]) -> list[dict[str, Any]]:
    """Embed each feature that at least `MIN_GROUPS` groups have, in descending order of its highest outlier score."""
    usable_windows = {
        feature: {group: sample for group, sample in samples.items() if len(sample) >= MIN_READINGS}
        for feature, samples in windows.items()
    }
    quantiles_by_feature = {
        feature: _compute_quantiles(samples)
        for feature, samples in usable_windows.items()
        if len(samples) >= MIN_GROUPS
    }
    top_scores = {name: _compute_outlier_scores(quantiles).max() for name, quantiles in quantiles_by_feature.items()}
    features = sorted(top_scores, key=lambda feature: -top_scores[feature])[:MAX_FEATURES]
    return [
        {"feature": feature} | _embed_groups(usable_windows[feature], quantiles_by_feature[feature])
        for feature in features
    ]


def _embed_groups(samples: Samples, quantiles: NDArray[np.float64]) -> dict[str, Any]:
    # Imported lazily: the report of a recording that is too short to score needs no compiled kernels.
    from streamdiv.divergences import cluster, embed, pairwise_divergences

    names = list(samples)
    selected_indices = _select_groups(_compute_outlier_scores(quantiles))
    distances = pairwise_divergences([samples[names[index]] for index in selected_indices], kind="hellinger")
    # The Hellinger distance saturates at 1. The Bhattacharyya distance derived from it keeps distant groups apart.
    bhattacharyya_distances = -np.log1p(-(np.minimum(distances, MAX_HELLINGER_DISTANCE) ** 2))
    labels = cluster(np.maximum(bhattacharyya_distances, NOISE_FLOOR))
    # Groups with a common fault form a cluster, so a minor cluster of at most a third of the groups counts as outliers.
    cluster_sizes = np.bincount(labels + 1)[labels + 1]
    is_outlier = (labels == OUTLIER_LABEL) | ((labels > 0) & (cluster_sizes <= len(labels) / 3))
    labels = np.where(is_outlier, OUTLIER_LABEL, labels)
    points = zip(selected_indices, embed(distances).round(4).tolist(), labels.tolist(), strict=True)
    groups = [
        {"name": names[index], "x": x, "y": y, "cluster": label, "quantiles": quantiles[index].round(3).tolist()}
        for index, (x, y), label in points
    ]
    return {"groups": groups}


def _compute_quantiles(samples: Samples) -> NDArray[np.float64]:
    """Return one row of `_QUANTILES` per group. For samples this small, `np.quantile` costs ten times the sort."""
    probabilities = np.array(_QUANTILES)
    return np.array(
        [np.sort(sample)[(probabilities * len(sample)).astype(int)] for sample in samples.values()], np.float64
    )


def _compute_outlier_scores(quantiles: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return each group's mean absolute deviation from the median quantiles, a cheap proxy for its divergence."""
    return np.asarray(np.abs(quantiles - np.median(quantiles, axis=0)).mean(axis=1))


def _select_groups(outlier_scores: NDArray[np.float64]) -> list[int]:
    """Return at most `MAX_GROUPS` indices: a third with the highest scores, the rest evenly spaced in rank."""
    if len(outlier_scores) <= MAX_GROUPS:
        return list(range(len(outlier_scores)))
    ranked_indices, outlier_count = np.argsort(-outlier_scores, kind="stable"), MAX_GROUPS // 3
    sampled_ranks = np.linspace(outlier_count, len(ranked_indices) - 1, MAX_GROUPS - outlier_count).astype(int)
    return sorted([*ranked_indices[:outlier_count].tolist(), *ranked_indices[sampled_ranks].tolist()])
