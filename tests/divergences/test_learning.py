import numpy as np
import pytest
from scipy.spatial.distance import cdist
from scipy.stats import spearmanr

from streamdiv import UserError, pairwise_divergences
from streamdiv.divergences import cluster, embed, group_anomaly_scores


def compute_hellinger_matrix(means, n=150, seed=0):
    rng = np.random.default_rng(seed)
    return pairwise_divergences([rng.normal(mean, 1, n) for mean in means], kind="hellinger")


def test_anomalous_group_of_typical_points_scores_highest():
    groups = np.random.default_rng(0).normal(size=(30, 200, 2))
    groups[7, :, 1] = 0.9 * groups[7, :, 0] + 0.43 * groups[7, :, 1]
    scores = group_anomaly_scores(pairwise_divergences(groups, kind="kl"))
    assert scores[7] > 3 * np.delete(scores, 7).max()


@pytest.mark.parametrize("neighbor_count", [1, 3, 19])
def test_anomaly_score_is_the_mean_of_the_smallest_off_diagonal_divergences(neighbor_count):
    matrix = np.random.default_rng(0).normal(size=(20, 20)).round(1)
    expected = [np.sort(np.delete(row, index))[:neighbor_count].mean() for index, row in enumerate(matrix)]
    np.testing.assert_allclose(group_anomaly_scores(matrix, neighbor_count), expected, atol=1e-12)


@pytest.mark.parametrize(("method", "max_mean"), [("classical", 2), ("mds", 2), ("isomap", 12)])
def test_embedding_recovers_the_parameter(method, max_mean):
    means = np.linspace(0, max_mean, 40)
    assert abs(spearmanr(embed(compute_hellinger_matrix(means, 400), 1, method)[:, 0], means).statistic) > 0.97


def test_classical_scaling_is_exact_for_points_in_a_plane():
    points = np.random.default_rng(0).normal(size=(12, 2))
    coordinates = embed(cdist(points, points))
    np.testing.assert_allclose(cdist(coordinates, coordinates), cdist(points, points), atol=1e-6)


def test_cluster_count_is_inferred_and_singletons_are_labeled_minus_one():
    assert cluster(compute_hellinger_matrix([4] * 6 + [0] * 12 + [-9, 20])).tolist() == [1] * 6 + [0] * 12 + [-1, -1]


@pytest.mark.parametrize("groups", [6, 12, 60])
def test_identically_distributed_groups_are_rarely_split(groups):
    assert sum(cluster(compute_hellinger_matrix([0] * groups, 60, seed)).any() for seed in range(40)) <= 4


def test_clusters_closer_than_noise_are_merged():
    matrix = compute_hellinger_matrix([0] * 8 + [2] * 4)
    assert cluster(matrix).any()
    assert not cluster(matrix, noise=0.8).any()


@pytest.mark.parametrize("method", ["average", "spectral"])
def test_n_clusters_sets_the_cluster_count(method):
    assert cluster(compute_hellinger_matrix([0] * 5 + [2] * 8), 2, method).tolist() == [1] * 5 + [0] * 8


@pytest.mark.parametrize("groups", [1, 2, 5])
def test_zero_matrix_gives_one_cluster_at_the_origin(groups):
    assert cluster(np.zeros((groups, groups))).tolist() == [0] * groups
    assert embed(np.zeros((groups, groups))).tolist() == [[0, 0]] * groups


def test_invalid_matrices_are_rejected():
    with pytest.raises(UserError, match="square"):
        embed(np.zeros((2, 3)))
    with pytest.raises(UserError, match="fewer than the 3 groups"):
        group_anomaly_scores(np.zeros((3, 3)))
