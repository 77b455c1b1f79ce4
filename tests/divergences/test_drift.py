import pickle

import numpy as np
import pytest
from river import compose, drift, naive_bayes

from streamdiv.divergences import DivergenceDrift


def find_drift_indices(detector, stream):
    return [i for i, x in enumerate(stream) if detector.update(x) or detector.drift_detected]


@pytest.mark.parametrize("decimals", [9, 0])
def test_stationary_stream_reports_no_drift(decimals):
    assert find_drift_indices(DivergenceDrift(), np.random.default_rng(0).normal(size=10_000).round(decimals)) == []


@pytest.mark.parametrize(
    ("before", "after"),
    [
        (lambda z: z, lambda z: z + 1.5),
        (lambda z: z, lambda z: z / 3),
        (lambda z: z, lambda z: np.sign(z) * 0.97 + z / 20),  # the same mean and deviation
        (lambda z: z > 1.3, lambda z: z > -0.3),
        (lambda z: 0 * z, lambda z: z),
        (lambda z: 0 * z, lambda z: 0 * z + 1),
    ],
)
def test_change_is_detected_once_within_125_points(before, after):
    noise = np.random.default_rng(1).normal(size=(2, 1200))
    (index,) = find_drift_indices(DivergenceDrift(), np.r_[before(noise[0]), after(noise[1])].tolist())
    assert 1200 < index <= 1325


def test_correlation_change_is_detected_in_a_pipeline():
    a, noise = np.random.default_rng(2).normal(size=(2, 1300))
    b = np.where(np.arange(1300) < 1000, 0.95 * a + 0.31 * noise, noise) * 1000
    model, detections = compose.Select("a", "b") | DivergenceDrift(), []
    for i in range(1300):
        model.learn_one({"a": a[i], "b": b[i], "name": "hall"})
        if model["DivergenceDrift"].drift_detected:
            detections.append((1000 < i < 1125, model.score_one({"a": 0, "b": 0}) > 6))
    assert detections == [(True, True)]


def test_drift_retrains_a_river_classifier():
    model = drift.DriftRetrainingClassifier(naive_bayes.GaussianNB(), DivergenceDrift(), train_in_background=False)
    for i, x in enumerate(np.random.default_rng(3).normal(size=1500)):
        model.learn_one({"x": x}, bool(x > 0) == (i < 1200))
    assert model.predict_one({"x": 1.0}) is False


def test_clone_resets_state_and_pickle_preserves_it():
    stream = np.random.default_rng(4).normal(np.repeat([0, 2], 700)).tolist()
    detector = DivergenceDrift(window_size=80)
    find_drift_indices(detector, [*stream[:650], np.nan])
    restored, clone = pickle.loads(pickle.dumps(detector)), detector.clone()
    assert find_drift_indices(restored, stream[650:]) == find_drift_indices(detector, stream[650:]) != []
    assert (clone.window_size, clone.score) == (80, 0)
