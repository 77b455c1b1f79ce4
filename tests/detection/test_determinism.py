"""The output depends on the sequence of readings, and on nothing else."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdiv import Detector, Readings
from streamdiv.core.times import HOUR
from streamdiv.detection.state import partitions
from streamdiv.simulation import Fault, Feature
from tests.detection.scenarios import (
    MINUTE,
    START,
    get_hours,
    mask_groups,
    replace_values,
    run_detector,
    simulate_network,
)

FAULTS = [
    Fault(kind="offset", groups=[1, 2], start="11h", length="2h", size=12),
    Fault(kind="dropout", groups=[4], start="12h", length="2h"),
]


@cache
def create_ordered_readings():
    features = {"pressure": Feature(level=1000, resolution=0.1), "flow": Feature()}
    return simulate_network(
        groups=6, sensors_per_group=2, length="16h", features=features, jitter=0.5, loss=0.05, faults=FAULTS
    )


@cache
def create_disordered_readings():
    """Add reordered, duplicate and invalid readings, a late gateway, a sensor that joins late and a bad clock."""
    readings, rng = create_ordered_readings(), np.random.default_rng(0)
    readings = readings[(readings.sensor != 5) | (get_hours(readings) > 3)]
    arrival = readings.time + rng.integers(0, 3 * MINUTE, len(readings))
    arrival = np.where(mask_groups(readings, "group-6"), -(-arrival // (3 * HOUR)) * 3 * HOUR, arrival)
    order = np.argsort(arrival, kind="stable")
    readings = readings[np.repeat(order, np.where(rng.random(len(order)) < 0.02, 2, 1))]
    values = np.where(rng.random(readings.values.shape) < 0.01, np.inf, readings.values)
    is_ahead = (readings.sensor == 9) & (get_hours(readings) > 9)
    return replace(readings, values=values, time=readings.time + 24 * HOUR * is_ahead)


@cache
def run_single_batch(window):
    run = run_detector(create_disordered_readings(), window=window)
    assert {alert.kind for alert in run.alerts} == {"anomaly", "silence"}
    return run


def reindex_names(readings):
    """Return `readings` with their own sensor and feature tables, as a decoder would."""
    present, index = np.unique(readings.sensor, return_inverse=True)
    sensors = tuple(readings.sensors[i] for i in present)
    return Readings(readings.time, index, readings.values[:, ::-1], sensors, readings.features[::-1])


@settings(max_examples=12, deadline=None, derandomize=True)
@given(st.lists(st.tuples(st.floats(0, 1), st.booleans()), min_size=1, max_size=6), st.sampled_from(["1h", None]))
def test_output_is_independent_of_batch_boundaries_and_restores(cuts, window):
    readings, run = create_disordered_readings(), run_detector(finish=False, window=window)
    points = sorted((int(fraction**2 * len(readings)), should_restore) for fraction, should_restore in cuts)
    for (start, should_restore), (end, _) in pairwise([(0, False), *points, (len(readings), False)]):
        if should_restore:
            run.detector = Detector.restore(run.detector.snapshot())
        run.add_readings(reindex_names(readings[start:end]))
    run.add_output(run.detector.finish())
    assert run.full_output == run_single_batch(window).full_output
    assert run.detector.get_status() == run_single_batch(window).detector.get_status()


def test_output_is_unchanged_by_single_reading_batches():
    readings = create_disordered_readings()
    assert (
        run_detector(*(readings[i : i + 1] for i in range(len(readings)))).full_output
        == run_single_batch("1h").full_output
    )


def test_output_is_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(partitions, "_MIN_PARTITION_SERIES", 1)
    run = run_detector(create_disordered_readings(), threads=3)
    assert len(run.detector._pipeline.index.executor.partitions) > 3
    assert run.full_output == run_single_batch("1h").full_output


def test_detector_does_not_wait_for_unstarted_workers(monkeypatch):
    """A forked process inherits the pool but not its threads."""
    monkeypatch.setattr(partitions, "_MIN_PARTITION_SERIES", 1)
    release = threading.Event()
    with ThreadPoolExecutor(1) as busy_pool:
        monkeypatch.setattr(partitions, "_get_thread_pool", lambda: busy_pool)
        blocker = busy_pool.submit(release.wait, 120)
        run = run_detector(create_disordered_readings(), threads=2)
        assert blocker.running()
        release.set()
    monkeypatch.undo()  # the reference run may not be cached yet, and needs a pool that is open
    assert run.full_output == run_single_batch("1h").full_output


def test_output_is_independent_of_order_within_grace_period():
    readings = create_ordered_readings()
    arrival = readings.time + np.random.default_rng(1).integers(0, 4 * MINUTE, len(readings))
    shuffled, ordered = run_detector(readings[np.argsort(arrival)], grace="5m"), run_detector(readings, grace="5m")
    assert ordered.opened
    assert shuffled.full_output == ordered.full_output


@pytest.mark.parametrize("hour", [9.1, 11.3, 13.6])
def test_truncation_does_not_change_earlier_output(hour):
    readings, cut = create_ordered_readings(), START + hour * HOUR - MINUTE * 2
    short, full = run_detector(readings[get_hours(readings) < hour]), run_detector(readings)
    assert [tick for tick in short.full_output[0] if tick[0] < cut] == [
        tick for tick in full.full_output[0] if tick[0] < cut
    ]
    assert [alert for alert in short.alerts if alert.time.timestamp() * 1e6 < cut] == [
        alert for alert in full.alerts if alert.time.timestamp() * 1e6 < cut
    ]


@pytest.mark.parametrize(("factor", "shift"), [(100, 0), (1e-3, 0), (1.8, 32)])
def test_alerts_are_independent_of_units(factor, shift):
    first, second = (
        run_detector(create_ordered_readings()),
        run_detector(replace_values(create_ordered_readings(), create_ordered_readings().values * factor + shift)),
    )
    alert_keys = [
        [(alert.id, alert.status, alert.time, alert.groups, alert.sensors) for alert in run.alerts]
        for run in (first, second)
    ]
    assert alert_keys[0] == alert_keys[1]
    assert np.nanmedian(np.abs(first.get_scores() - second.get_scores())) < 0.005
