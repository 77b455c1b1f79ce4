import numpy as np
import pytest

from streamdiv.detection.prediction.baseline import fit_baseline
from streamdiv.detection.prediction.history import HISTORY_POINTS
from streamdiv.detection.prediction.outputs import BASELINES
from tests.detection.helpers import create_row

SINE = np.sin(np.arange(HISTORY_POINTS) / 10)
NOISE = np.random.default_rng(0).normal(size=HISTORY_POINTS)


def fit_history(history):
    """Return the baseline of `history`, or None, and the mask of its usable points."""
    baseline, (site_history, mask, scratch) = create_row(BASELINES), np.zeros((3, HISTORY_POINTS), np.float32)
    is_fitted = fit_baseline(baseline, history.astype(np.float32), site_history, mask, scratch)
    return baseline if is_fitted else None, mask


def test_gross_outlier_is_masked():
    history = 20 + NOISE
    history[[5, 9]] = 1e6, np.nan
    baseline, mask = fit_history(history)
    assert np.flatnonzero(mask == 0).tolist() == [5, 9]
    assert baseline["median"] == pytest.approx(20, abs=0.2)


def test_short_history_is_not_fitted():
    assert fit_history(np.where(np.arange(HISTORY_POINTS) < 2, NOISE, np.nan))[0] is None


@pytest.mark.parametrize(
    ("history", "limits"),
    [
        pytest.param(np.maximum(SINE, 0), (0, np.inf), id="floor"),
        pytest.param(np.minimum(SINE, 0.5), (-np.inf, 0.5), id="ceiling"),
        pytest.param(NOISE, (-np.inf, np.inf), id="noise"),
        pytest.param(SINE > 0, (-np.inf, np.inf), id="binary"),
    ],
)
def test_saturation_limits_are_found(history, limits):
    assert fit_history(history)[0][["floor", "ceiling"]].item() == limits


def test_low_frequency_fraction_separates_cycle_from_noise():
    assert fit_history(NOISE)[0]["low_frequency_fraction"] < 0.2 < 0.8 < fit_history(SINE)[0]["low_frequency_fraction"]
