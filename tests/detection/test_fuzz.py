"""Under random input and operations, the detector emits valid alerts and finite results, and can be restored."""

import math
from collections import defaultdict

import numpy as np
import pytest

from streamdiv import Alert, Detector, Layout, Readings, Sensor
from streamdiv.core.times import DAY, SECOND
from streamdiv.detection.settings import DetectionSettings
from tests.detection.scenarios import START, DetectorRun

FEATURES = ("a", "b", "c", "d", "e")


def run_random_history(seed):
    """Run a few hundred windows with random faults, clock errors, gaps, restores and reconfigurations."""
    rng = np.random.default_rng(seed)
    sensor_count = int(rng.choice([1, 2, 3, 7, 20]))
    groups = rng.integers(0, max(sensor_count // int(rng.choice([1, 3])), 1), sensor_count)
    sensors = tuple(
        Sensor(f"s{sensor}", f"g{group}", x=sensor if seed % 2 else None, y=0) for sensor, group in enumerate(groups)
    )
    settings = DetectionSettings(window="48s" if seed % 3 else None, features={"b": {"valid_range": (-1e3, 1e3)}})
    run, now, shape = DetectorRun(Detector(settings)), START, (sensor_count, len(FEATURES))
    levels, noise_scales, delivery_rates, clock_offsets = (
        np.zeros(shape),
        np.ones(shape),
        np.ones(shape),
        np.zeros(sensor_count, np.int64),
    )
    for _ in range(60):
        sensor, feature = rng.integers(sensor_count), rng.integers(len(FEATURES))
        match rng.integers(14):
            case 0:
                levels[sensor, feature] = rng.choice([-1, 1]) * 10.0 ** rng.integers(-3, 16)
            case 1:
                noise_scales[sensor, feature] = rng.choice([0, 1e-30, 1e14])
            case 2:
                delivery_rates[sensor] = rng.choice([0, 0.05, 1])
            case 3:
                delivery_rates[:, feature] = rng.choice([0, 1])
            case 4:
                clock_offsets[sensor] = rng.choice([0, -300 * SECOND, 300 * SECOND, DAY, -START])
            case 5:
                now += rng.choice([100 * SECOND, 40 * DAY])
            case 6:
                for incident in run.detector.list_open_incidents()[:1]:
                    run.add_output(run.detector.accept_incident(incident.id))
            case 7:
                moved_sensor = Sensor(f"s{sensor}", f"g{rng.integers(3)}", rng.choice([None, None, "elsewhere"]))
                run.add_output(run.detector.reconfigure(settings, Layout([moved_sensor]))[0])
            case 8:
                run.detector = Detector.restore(run.detector.snapshot())
            case 9:
                levels[:] = 0 if rng.random() < 0.7 else 50
            case 10:
                for second in range(0, 200, 20):
                    run.add_output(run.detector.heartbeat(int(now) + second * SECOND))
        step_count = int(rng.choice([5, 50, 400]))
        values = levels + noise_scales * rng.normal(size=(step_count, *shape))
        values[:, :, 2], values[:, :, 3] = values[:, :, 2] > 0, np.abs(values[:, :, 3]) + now / 1e5 % 1e9
        values[rng.random(values.shape) > delivery_rates] = np.nan
        times = (now + SECOND * np.arange(step_count)[:, None] + clock_offsets).ravel()
        index, stamped = np.tile(np.arange(sensor_count), step_count), np.full(len(times), seed % 4 == 0)
        run.add_readings(Readings(times, index, values.reshape(-1, len(FEATURES)), sensors, FEATURES, stamped))
        now += step_count * SECOND
        run.detector.get_status().model_dump_json()
    return run.add_output(run.detector.finish())


@pytest.mark.parametrize("seed", range(6))
def test_random_history_gives_valid_alert_sequences(seed):
    run, alerts_by_id = run_random_history(seed), defaultdict(list)
    for alert in run.alerts:
        assert Alert.model_validate_json(alert.model_dump_json()) == alert
        alerts_by_id[alert.id].append(alert)
    assert alerts_by_id
    for history in alerts_by_id.values():
        assert [alert.seq for alert in history] == list(range(len(history)))
        assert history[0].status == "firing"
        assert {alert.status for alert in history[1:-1]} <= {"updated"}
        assert [alert.time for alert in history] == sorted(alert.time for alert in history)
    open_ids = {history[0].id for history in alerts_by_id.values() if history[-1].status != "resolved"}
    assert open_ids == {alert.id for alert in run.detector.list_open_incidents()}
    assert not any(np.isinf(tick.scores).any() for tick in run.ticks)
    assert all(math.isfinite(row.summed_difference) for row in run.detector.list_series_totals())
    assert all(
        np.isfinite(sample).all()
        for samples in run.detector.get_window_samples().values()
        for sample in samples.values()
    )
