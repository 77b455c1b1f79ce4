"""Each fast neighbor search, compared with sorting all pairwise distances."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from streamdiv import divergence
from streamdiv.divergences import kernels
from streamdiv.divergences.neighbors import NeighborIndex


def compute_kth_distances(x, y, k):
    return np.sort(cdist(x.T, y.T))[:, k - 1]


def draw_columns(rng, d, n):
    columns = rng.normal(size=(d, n))
    return np.sort(columns) if d == 1 else columns


@pytest.mark.parametrize(
    ("d", "n", "k"),
    [(1, 6, 5), (1, 100, 5), (1, 700, 5), (2, 17, 5), (3, 256, 5), (9, 90, 5), (2, 513, 5), (3, 1500, 5), (2, 99, 40)],
)
def test_distances_match_reference(d, n, k):
    rng = np.random.default_rng(n)
    index, queries = NeighborIndex(draw_columns(rng, d, n), k), 2 * draw_columns(rng, d, 203)
    np.testing.assert_allclose(
        index.within_distances, compute_kth_distances(index.columns, index.columns, k + 1), rtol=1e-4
    )
    np.testing.assert_allclose(
        index.find_distances(queries), compute_kth_distances(queries, index.columns, k), rtol=1e-4
    )


def test_tree_order_is_a_permutation():
    columns = np.random.default_rng(0).integers(0, 9, (2, 777)).astype(float)
    assert sorted(map(tuple, NeighborIndex(columns, 5).columns.T)) == sorted(map(tuple, columns.T))


@pytest.mark.parametrize("d", [1, 2])
@pytest.mark.parametrize("shift", [np.full(200, 1e9), np.repeat([0, 1e8], 100), np.r_[np.zeros(199), 1e12]])
def test_distances_keep_precision_far_from_zero(d, shift):
    index = NeighborIndex(draw_columns(np.random.default_rng(1), d, 200) + shift, 5)
    np.testing.assert_allclose(
        index.within_distances, compute_kth_distances(index.columns, index.columns, 6), rtol=1e-4
    )


def test_kernels_match_the_uncorrected_library_kl():
    rng = np.random.default_rng(2)
    x, y, out = (
        draw_columns(rng, 1, 37).astype("f4")[0],
        draw_columns(rng, 1, 50).astype("f4")[0] + 1,
        np.empty(64, "f4"),
    )
    kernels.find_distances_within(x, 3, out)
    log_within = kernels.compute_mean_log(out, 37)
    kernels.find_distances_between(x, y, 3, out)
    expected = divergence(x, y, "kl", 3, corrected=False, raw=True)
    assert kernels.estimate_kl(log_within, kernels.compute_mean_log(out, 37), 37, 50, 1) == pytest.approx(
        expected, abs=1e-4
    )


def test_dither_is_uniform_and_independent_along_each_argument():
    values = np.array([[[kernels.compute_dither(a, b, c) for c in range(20)] for b in range(20)] for a in range(20)])
    assert np.abs(np.sort(values.ravel()) - np.linspace(-0.5, 0.5, 8000)).max() < 0.02
    for axis in range(3):
        assert abs(np.corrcoef(values.ravel(), np.roll(values, 1, axis).ravel())[0, 1]) < 0.04
