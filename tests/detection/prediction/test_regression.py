import numpy as np
import pytest

from streamdiv.detection.prediction.history import HISTORY_POINTS
from streamdiv.detection.prediction.regression import REGRESSIONS, apply_site_regression, fit_regression
from tests.detection.helpers import create_row

X = np.linspace(10, 20, HISTORY_POINTS)
Y = 2 * X + 3 + np.random.default_rng(0).normal(0, 0.05, HISTORY_POINTS)


def predict_values(x, y, inputs, mask=True):
    """Fit `y` on `x`, and return the predictions for `inputs`."""
    row, arrays = create_row(REGRESSIONS), np.array(np.broadcast_arrays(x, y, mask, 0), np.float32)
    fit_regression(row, 0, *arrays)
    return [apply_site_regression(row, float(value)) for value in inputs]


def test_linear_relation_is_recovered_and_extrapolated():
    assert predict_values(X, Y, [10, 15, 25]) == pytest.approx([23, 33, 53], abs=0.05)


def test_outliers_do_not_move_fit():
    y = Y + 50 * (np.arange(HISTORY_POINTS) % 40 == 0)
    assert predict_values(X, y, [10, 20]) == pytest.approx([23, 43], abs=0.1)


def test_masked_and_missing_points_are_ignored():
    x, y = np.where(X < 12, np.nan, X), np.where(X > 16, 0, Y)
    assert predict_values(x, y, [13, 15], mask=X <= 16) == pytest.approx([29, 33], abs=0.05)


def test_constant_history_predicts_equal_change():
    assert predict_values(0 * X, 0 * X + 1, [0, 100]) == pytest.approx([1, 101])
