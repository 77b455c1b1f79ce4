import math

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import cdist
from scipy.special import gamma

from benchmarks.divergences import compute_gaussian_divergence, estimate_per_seed
from streamdiv import UserError, divergence, pairwise_divergences

KINDS = ["l2", "l2_one_sided", "kl", "renyi", "hellinger"]


def compute_ball_volumes(x, y, k):
    d = x.shape[1]
    unit_ball_volume = math.pi ** (d / 2) / gamma(d / 2 + 1)
    rho, nu = np.sort(cdist(x, x))[:, k], np.sort(cdist(x, y))[:, k - 1]
    return (len(x) - 1) * unit_ball_volume * rho**d, len(y) * unit_ball_volume * nu**d


def evaluate_published_formula(x, y, kind, k, alpha):
    (p, q), (q_y, p_y) = compute_ball_volumes(x, y, k), compute_ball_volumes(y, x, k)

    def estimate_integral(alpha):
        return gamma(k) ** 2 / gamma(k - alpha + 1) / gamma(k + alpha - 1) * np.mean((p / q) ** (1 - alpha))

    return {
        "l2": (k - 1) * (np.mean(1 / p - 1 / q) + np.mean(1 / q_y - 1 / p_y)),
        "l2_one_sided": np.mean((k - 1) / p + p / q**2 * (k - 2) * (k - 1) / k - 2 * (k - 1) / q),
        "kl": np.mean(np.log(q / p)),
        "renyi": math.log(estimate_integral(alpha)) / (alpha - 1),
        "hellinger": 1 - estimate_integral(0.5),
    }[kind]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("d", "n"), [(1, 40), (1, 500), (2, 600), (6, 80)])
def test_uncorrected_estimate_is_the_published_formula(kind, d, n):
    rng = np.random.default_rng(n)
    x, y = rng.normal(size=(n, d)), rng.normal(0.7, 1.3, (n + 13, d))
    actual = divergence(x, y, kind, alpha=0.8, corrected=False, raw=True)
    assert actual == pytest.approx(evaluate_published_formula(x, y, kind, 5, 0.8), rel=1e-3)


@pytest.mark.parametrize("d", [1, 2, 3])
def test_estimates_match_closed_forms(d):
    for shift in 1, 10:
        assert estimate_per_seed("normal", shift, d).mean() == pytest.approx(
            compute_gaussian_divergence("l2", d, shift), rel=0.05
        )
    for shift in 0.25, 2:
        assert estimate_per_seed("uniform", shift, d).mean() == pytest.approx(math.sqrt(2 * min(shift, 1)), rel=0.05)
    for kind, alpha in ("kl", 1), ("hellinger", 0.5), ("renyi", 0.2), ("renyi", 0.5), ("renyi", 0.9):
        actual = estimate_per_seed("normal", 1, d, kind=kind, alpha=alpha).mean()
        assert actual == pytest.approx(compute_gaussian_divergence(kind, d, 1, alpha), rel=0.1)


@pytest.mark.parametrize("kind", ["l2", "kl", "renyi", "hellinger"])
def test_error_decreases_with_sample_size(kind):
    errors = [
        np.abs(estimate_per_seed("normal", 1, 2, n, kind=kind) - compute_gaussian_divergence(kind, 2, 1)).mean()
        for n in (60, 400, 2500)
    ]
    assert errors[0] > 1.5 * errors[1] > 1.5**2 * errors[2]


def test_one_sided_l2_is_half_the_squared_distance_for_disjoint_samples():
    actual = estimate_per_seed("normal", 10, 2, seed_count=3, kind="l2_one_sided", raw=True).mean()
    assert actual == pytest.approx(compute_gaussian_divergence("l2", 2, 10) ** 2 / 2, rel=0.05)


def test_raw_estimates_scatter_around_zero():
    raw = estimate_per_seed("normal", 0, 1, 200, raw=True)
    assert raw.min() < 0 < raw.max()
    np.testing.assert_allclose(estimate_per_seed("normal", 0, 1, 200), np.sqrt(np.maximum(raw, 0)))


def create_edge_case_samples(d):
    rng = np.random.default_rng(d)
    continuous = [rng.normal(i / 2, 1, (n, d)) for i, n in enumerate([30, 77, 600])]
    return [
        *continuous,
        continuous[1].round(1),
        continuous[2].round(),
        np.maximum(continuous[2] - 1, 0),
        np.ones((40, d)),
        continuous[0].copy(),
    ]


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("d", [1, 2])
def test_matrix_entries_equal_single_pair_divergences(kind, d):
    samples = create_edge_case_samples(d)
    matrix = pairwise_divergences(samples, kind=kind)
    assert np.isfinite(matrix).all()
    assert not matrix.diagonal().any()
    np.testing.assert_allclose(matrix, [[divergence(x, y, kind) for y in samples] for x in samples], 1e-6, 1e-9)
    np.testing.assert_allclose(pairwise_divergences(samples[:3], samples[2:], kind), matrix[:3, 2:], 1e-6, 1e-9)
    if kind in ("l2", "hellinger"):
        np.testing.assert_allclose(matrix, matrix.T, 1e-6, 1e-9)


def test_result_does_not_depend_on_thread_count():
    samples = np.random.default_rng(0).normal(size=(50, 200, 2))
    np.testing.assert_array_equal(pairwise_divergences(samples, threads=3), pairwise_divergences(samples, threads=1))


def test_no_samples_give_an_empty_matrix():
    assert pairwise_divergences([]).shape == (0, 0)


@pytest.mark.parametrize("unit", [1e-25, 1e25])
def test_kl_does_not_depend_on_the_unit(unit):
    x, y = np.random.default_rng(0).normal([[[0]], [[1]]], 1, (2, 300, 3))
    assert divergence(x * unit, y * unit, "kl") == pytest.approx(divergence(x, y, "kl"), rel=1e-4)


@pytest.mark.parametrize("kind", KINDS)
def test_axes_of_extremely_different_scales_give_finite_estimates(kind):
    x, y = np.random.default_rng(0).normal(size=(2, 60, 3)) * [1e-12, 1e12, 0] + [0, 0, 5e24]
    assert np.isfinite(divergence(x, y, kind, raw=True))


def test_frames_are_matched_by_column_name():
    x, y = np.random.default_rng(0).normal([0, 9], 1, (2, 100, 2))
    first, second = pd.DataFrame(x, columns=["a", "b"]), pd.DataFrame(y, columns=["a", "b"])
    assert divergence(first, second[["b", "a"]], raw=True) == divergence(x, y, raw=True)
    assert pairwise_divergences({"p": first["a"], "q": second["b"]})[0, 1] == divergence(x[:, 0], y[:, 1])


VALID_SAMPLE = np.arange(20.0)


@pytest.mark.parametrize(
    ("x", "options", "message"),
    [
        (np.r_[VALID_SAMPLE, np.nan], {}, "x has NaN in row 20"),
        (np.r_[VALID_SAMPLE, np.inf], {}, "infinite"),
        (np.ma.masked_less(VALID_SAMPLE, 1), {}, "NaN"),
        (VALID_SAMPLE[:5], {}, "too few points: 5"),
        (VALID_SAMPLE.reshape(10, 2), {}, "y has 1 dimensions, but x has 2"),
        (VALID_SAMPLE.reshape(5, 2, 2), {}, "shape"),
        (["warm"] * 9, {}, "real numbers"),
        (VALID_SAMPLE, {"kind": "js"}, "kind must be"),
        (VALID_SAMPLE, {"k": 1}, "k must be an integer of at least 2 for kind='l2'"),
        (VALID_SAMPLE, {"kind": "renyi", "alpha": 5}, "alpha"),
        (VALID_SAMPLE, {"resolution": -1}, "resolution"),
        (np.zeros(20), {"resolution": 0}, "tied points"),
    ],
)
def test_invalid_input_error_names_the_cause(x, options, message):
    with pytest.raises(UserError, match=message):
        divergence(x, VALID_SAMPLE, **options)
