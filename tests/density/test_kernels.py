"""The kernels as the detector uses them: many small models in one set of arrays."""

import numpy as np
import pytest
from scipy import stats

from streamdiv.density.arrays import allocate_kde_arrays
from streamdiv.density.grid import add_point, compute_effective_size, decay_weights
from streamdiv.density.regions import refit_model
from streamdiv.density.scoring import compute_log_density, compute_log_marginal


def learn_points(kde, row, points):
    for i, point in enumerate(points):
        add_point(kde, row, point, 1.0)
        if i % 200 == 199:
            refit_model(kde, row, 0.05)


def test_models_are_independent_and_zero_rows_are_empty():
    kde, points = allocate_kde_arrays(3, 2), np.random.default_rng(0).normal(size=(1000, 2))
    learn_points(kde, 1, points)
    assert not any(array[[0, 2]].any() for array in kde)
    assert np.isnan(compute_log_density(kde, 0, points[0]))
    assert compute_effective_size(kde, 1) == pytest.approx(1000)
    assert compute_log_density(kde, 1, np.array([0.5, 0.5])) == pytest.approx(2 * stats.norm.logpdf(0.5), abs=0.3)


def test_axes_that_are_always_nan_are_marginalized():
    kde, queries, log_densities = allocate_kde_arrays(1, 4), np.linspace(-2, 2, 9), np.empty(9)
    learn_points(kde, 0, np.random.default_rng(1).normal(size=(2000, 4)) * [np.nan, 1, 1, np.nan])
    compute_log_marginal(kde, 0, 1, queries, log_densities)
    np.testing.assert_allclose(np.exp(log_densities), stats.norm.pdf(queries), atol=0.06)
    assert compute_log_density(kde, 0, np.array([np.nan, queries[2], np.nan, np.nan])) == pytest.approx(
        log_densities[2]
    )


def test_grid_is_refined_after_wide_data_decays():
    kde, rng = allocate_kde_arrays(1, 2), np.random.default_rng(2)
    learn_points(kde, 0, rng.normal(0, 1000, (400, 2)))
    for _ in range(60):
        decay_weights(kde, 0, 0.7)
        learn_points(kde, 0, rng.normal(rng.choice([-2, 2], (200, 1)), 0.3, (200, 2)))
    assert compute_log_density(kde, 0, np.array([2.0, 2.0])) > compute_log_density(kde, 0, np.zeros(2)) + 10


def test_scattered_and_infinite_points_fit_in_max_cells():
    kde, rng = allocate_kde_arrays(1, 6, max_cells=16), np.random.default_rng(3)
    learn_points(kde, 0, np.r_[rng.choice([-np.inf, np.inf], (200, 6)), rng.standard_cauchy((200, 6)) ** 5])
    assert kde.cell_weight.sum() == 400
    assert np.isfinite(compute_log_density(kde, 0, np.zeros(6)))
