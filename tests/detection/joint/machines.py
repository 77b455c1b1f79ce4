"""A lone machine whose features follow one load."""

import numpy as np
from scipy.signal import lfilter

from tests.detection.scenarios import build_readings, create_hours, draw_noise, run_detector

WARMUP = "20h"


def simulate_machine(length=48, feature_count=6, seed=0):
    """Return the hours, and features by name whose noise is a tenth of their deviation."""
    times = create_hours(length)
    load = lfilter([0.6], [1, -0.8], draw_noise(times, 1, seed), axis=0)
    noise = 0.1 * draw_noise(times, feature_count, seed + 1)
    return times, {f"f{i:02}": 50 + load + noise[:, [i]] for i in range(feature_count)}


def mask_hours(times, start, end=np.inf):
    return (start <= times) & (times < end)


def run_machine(times, features, /, **settings):
    return run_detector(build_readings(times, **features), **{"warmup": WARMUP} | settings)


def list_features(run):
    return {feature.name for alert in run.anomalies for feature in alert.features}
