import math

import numpy as np
import pytest

from streamdiv.detection.calibration.tail_model import (
    TAIL_MODELS,
    add_to_histogram,
    compute_tail_quantile,
    fit_tail_models,
)

LEVELS = (np.arange(20_000) + 0.5) / 20_000


def fit_tail(scores):
    models = TAIL_MODELS.allocate_array(1)
    for score in scores:
        add_to_histogram(models[0, 0], score)
    fit_tail_models(np.zeros(1, np.intp), models)
    return models[0, 0]


@pytest.mark.parametrize("scale", [1, 2])
def test_exponential_tail_is_extrapolated_beyond_sample(scale):
    model = fit_tail(-scale * np.log(LEVELS))
    assert compute_tail_quantile(model, math.log(1e6)) == pytest.approx(scale * math.log(1e6), rel=0.1)


def test_heavy_tail_quantiles_grow_faster_than_exponential():
    model = fit_tail(3 * (LEVELS**-0.3 - 1))
    first, second, third = (compute_tail_quantile(model, neg_log_alpha) for neg_log_alpha in (5.0, 10.0, 15.0))
    assert third - second > 1.2 * (second - first) > 0
