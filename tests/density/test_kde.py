import pickle

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.density import estimate_with_local_regions, estimate_with_scipy, measure_errors
from benchmarks.mixtures import MARRON_WAND, create_general_mixtures, create_multiscale_mixtures
from streamdiv import LocalRegionKDE, UserError


def fit_kde(points, batch_size=None, **options):
    kde = LocalRegionKDE(**options)
    for start in range(0, len(points), batch_size or len(points)):
        kde.learn_many(points[start : start + (batch_size or len(points))])
    return kde


def draw_normal(*shape, seed=0):
    return np.random.default_rng(seed).normal(size=shape)


@pytest.mark.parametrize(
    ("truth", "min_error_ratio"),
    [
        *((MARRON_WAND[name], 1 / 1.15) for name in ("Gaussian", "bimodal", "trimodal")),
        *((MARRON_WAND[name], 4) for name in ("kurtotic", "smooth comb")),
        *((create_multiscale_mixtures(d)["three widths"], 4) for d in (2, 4)),
        *((create_general_mixtures(3)[name], 1 / 1.15) for name in ("overlapping", "correlated 0.9")),
    ],
)
def test_error_ratio_to_scipy_meets_target(truth, min_error_ratio):
    assert (
        measure_errors(truth, estimate_with_scipy, seed_count=3)[0]
        > min_error_ratio * measure_errors(truth, estimate_with_local_regions, seed_count=3)[0]
    )


def test_regularization_reduces_variance():
    enabled, disabled = (
        measure_errors(create_general_mixtures(3)["corners"], estimate_with_local_regions, 500, regularised=flag)
        for flag in (True, False)
    )
    assert disabled[1] > 1.5 * enabled[1]
    assert disabled[0] > 1.2 * enabled[0]


def create_polynomial_kernel(power):
    radius = np.sqrt(2 * power + 3)
    return stats.beta(power + 1, power + 1, -radius, 2 * radius).pdf


@pytest.mark.parametrize(
    ("kernel", "pdf", "d"),
    [
        *(("gaussian", stats.norm.pdf, d) for d in (2, 3, 4, 6)),
        ("epanechnikov", create_polynomial_kernel(1), 2),
        ("biweight", create_polynomial_kernel(2), 3),
        ("triweight", create_polynomial_kernel(3), 2),
    ],
)
def test_density_equals_the_product_kernel_formula(kernel, pdf, d):
    points = create_multiscale_mixtures(d)["narrow and broad"].draw_sample(300, np.random.default_rng(0))
    kde, queries = fit_kde(points, kernel=kernel, correlated=False), points[:50] + 0.1 * draw_normal(50, d)
    widths = np.empty_like(points)
    for axis in range(d):
        _, highs, bandwidths, _ = np.transpose(kde.regions(axis))
        widths[:, axis] = bandwidths[np.searchsorted(highs, points[:, axis])]
    expected = (pdf((queries[:, None] - points) / widths) / widths).prod(axis=2).mean(axis=1)
    np.testing.assert_allclose(kde.density(queries), expected, rtol=0.02)


def test_correlated_kernel_matches_multivariate_normal_near_and_far_from_data():
    points = create_general_mixtures(4)["correlated 0.9"].draw_sample(300, np.random.default_rng(0))
    kde = fit_kde(points, local=False)
    widths = [kde.regions(axis)[0].bandwidth for axis in range(4)]
    covariance = np.outer(widths, widths) * np.corrcoef(points.T)
    queries = np.r_[points[:5], np.add(points[:5], [3, -3, 0, 0]), points[:5] * [1, np.nan, 1, 1]]
    for query, actual in zip(queries, kde.log_density(queries), strict=True):
        is_observed = ~np.isnan(query)
        logs = stats.multivariate_normal(query[is_observed], covariance[is_observed][:, is_observed]).logpdf(
            points[:, is_observed]
        )
        assert actual == pytest.approx(np.logaddexp.reduce(logs) - np.log(300), rel=0.01, abs=0.01)


@pytest.mark.parametrize(
    "options", [{}, {"cells": 32}, {"window": 700}, {"half_life": 300}, {"kernel": "epanechnikov"}, {"local": False}]
)
def test_density_integrates_to_one_and_to_its_marginal(options):
    points = draw_normal(3000, 2) @ [[1, 0.7], [0, 0.7]] * np.tile([[0.4], [1]], (1500, 1)) + np.tile(
        [[0], [4]], (1500, 1)
    )
    kde, grid = fit_kde(points, 100, **options), np.linspace(-6, 12, 181)
    joint_density = kde.density(np.dstack(np.meshgrid(grid, grid, indexing="ij")).reshape(-1, 2)).reshape(181, 181)
    assert joint_density.sum() * 0.1**2 == pytest.approx(1, abs=0.003)
    np.testing.assert_allclose(joint_density.sum(axis=1) * 0.1, kde.marginal(0, grid), atol=0.003)


@pytest.mark.parametrize("options", [{"window": 1000}, {"half_life": 300}])
@pytest.mark.parametrize(("mean", "deviation"), [(6, 1), (1e7, 0.01), (-3, 500)])
def test_density_tracks_a_distribution_shift(options, mean, deviation):
    kde = fit_kde(np.r_[draw_normal(3000, 2), mean + deviation * draw_normal(5000, 2, seed=1)], 50, **options)
    grid = np.linspace(-3, 3, 25)
    np.testing.assert_allclose(kde.marginal(1, mean + deviation * grid) * deviation, stats.norm.pdf(grid), atol=0.07)


def test_window_holds_exactly_the_latest_points():
    points = draw_normal(4321, 2)
    kde = fit_kde(points, 7, window=1500, cells=64)
    arrays, (origin, unit) = kde._model.kde, kde._model.transform
    assert arrays.cell_weight.sum() == 1500
    mean = arrays.cell_mean[0] @ arrays.cell_weight[0] / 1500
    variance = (arrays.cell_mean[0] ** 2 + arrays.cell_variance[0]) @ arrays.cell_weight[0] / 1500 - mean**2
    np.testing.assert_allclose(origin + unit * mean, points[-1500:].mean(axis=0), atol=1e-4)
    np.testing.assert_allclose(unit**2 * variance, points[-1500:].var(axis=0), atol=1e-4)


def test_memory_is_bounded():
    sizes = [len(pickle.dumps(fit_kde(draw_normal(n, 3), 500))) for n in (1000, 50_000)]
    assert sizes[1] < sizes[0] + 200


def test_regions_separate_the_modes():
    narrow, broad = fit_kde(
        create_multiscale_mixtures(1)["narrow and broad"].draw_sample(2000, np.random.default_rng(0))
    ).regions()
    assert 0.5 < narrow.high == broad.low < 2.5
    assert broad.bandwidth / narrow.bandwidth == pytest.approx(5, rel=0.25)
    assert narrow.share == pytest.approx(0.5, abs=0.03)


def test_quantized_values_give_a_smooth_density_unless_resolution_is_zero():
    points, grid = np.round(2 * draw_normal(5000)) / 2, np.linspace(-2, 2, 33)
    np.testing.assert_allclose(fit_kde(points).density(grid), stats.norm.pdf(grid), atol=0.04)
    assert fit_kde(points, resolution=0).density([0.0]) > 10


@pytest.mark.parametrize("batch_size", [1, None])
@pytest.mark.parametrize(("offset", "unit", "first"), [(1.7e9, 1e-2, 0), (0, 1e-30, 0), (0, 1e30, 0), (0, 1, 1e12)])
def test_density_is_robust_to_scale_offset_and_initial_outlier(batch_size, offset, unit, first):
    kde, grid = fit_kde(offset + unit * np.r_[first, draw_normal(2000)], batch_size), np.linspace(-2, 2, 9)
    np.testing.assert_allclose(kde.density(offset + unit * grid) * unit, stats.norm.pdf(grid), atol=0.06)


def test_sorted_batch_is_fitted_as_well_as_a_shuffled_one():
    points, grid = MARRON_WAND["discrete comb"].draw_sample(3000, np.random.default_rng(0)), np.linspace(-3, 3, 99)
    np.testing.assert_allclose(fit_kde(np.sort(points, 0)).density(grid), fit_kde(points).density(grid), atol=0.02)


def test_scores_are_finite_and_increase_with_distance():
    for points in draw_normal(500), np.full(500, 21.5):
        scores = fit_kde(points).score_many([21.5, 30, 1e3, 1e6])
        assert np.isfinite(scores).all()
        assert (np.diff(scores) > 0).all()


def test_frames_and_dictionaries_are_matched_by_name():
    points = draw_normal(400, 2) + np.array([0, 50])
    kde = fit_kde(pd.DataFrame(points, columns=["t", "h"]))
    assert kde.score_one({"h": 50.5, "t": 0.2}) == -kde.log_density([0.2, 50.5])[0]
    assert kde.density(pd.DataFrame({"h": [50.5], "t": [0.2]})) == kde.density([[0.2, 50.5]])
    assert kde.score_one({"h": 50.5, "t": None}) == pytest.approx(-np.log(kde.marginal("h", 50.5)[0]))


@pytest.mark.parametrize("options", [{}, {"window": 500}])
def test_missing_values_and_late_features_are_learned(options):
    kde = LocalRegionKDE(**options)
    for i, (a, b) in enumerate(draw_normal(1500, 2)):
        kde.learn_one({"a": a if i % 5 else None} | ({"b": 100 + b} if i > 300 else {}))
    grid = np.linspace(-2, 2, 5)
    np.testing.assert_allclose(kde.marginal("a", grid), stats.norm.pdf(grid), atol=0.09)
    np.testing.assert_allclose(kde.marginal("b", 100 + grid), stats.norm.pdf(grid), atol=0.09)


@pytest.mark.parametrize(
    ("invalid_call", "message"),
    [
        (lambda: LocalRegionKDE().density([1.0]), "the model has no points"),
        (lambda: LocalRegionKDE(window=9, half_life=9), "window and half_life are mutually exclusive"),
        (lambda: LocalRegionKDE(kernel="box"), "kernel must be"),
        (lambda: LocalRegionKDE(resolution=-1), "resolution"),
        (lambda: fit_kde(draw_normal(9, 2)).density(draw_normal(4, 3)), "3 dimensions, but the model has 2"),
        (lambda: fit_kde(draw_normal(9, 2)).density(pd.DataFrame(draw_normal(4, 3))), "unknown feature 2"),
        (lambda: fit_kde(draw_normal(9, 2)).learn_one({0: 1.0, 1: np.inf}), "infinite"),
        (lambda: fit_kde(draw_normal(9, 2)).score_one({0: 1.0, 1: "warm"}), "real numbers"),
        (lambda: fit_kde(draw_normal(9, 2)).regions("t"), "unknown feature 't'"),
    ],
)
def test_invalid_call_error_names_the_cause(invalid_call, message):
    with pytest.raises(UserError, match=message):
        invalid_call()
