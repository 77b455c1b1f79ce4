"""Warm starts and configuration changes."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from streamdiv import Detector, Layout, Sensor, UserError
from streamdiv.core.times import DAY
from streamdiv.detection.settings import DetectionSettings
from streamdiv.simulation import Fault
from tests.detection.scenarios import DetectorRun, get_hours, run_detector, simulate_network, to_hours

READINGS = simulate_network(length="30h", faults=[Fault(kind="offset", groups=[5], start="22h", length="2h", size=10)])
BEFORE, AFTER = READINGS[get_hours(READINGS) < 20], READINGS[get_hours(READINGS) >= 20]


@cache
def create_snapshot():
    return run_detector(BEFORE, finish=False).detector.snapshot()


def restore_and_reconfigure(settings=None, layout=None):
    run = DetectorRun(Detector.restore(create_snapshot()))
    output, resets = run.detector.reconfigure(settings or DetectionSettings(), layout or Layout())
    return run.add_output(output), resets


def test_invalid_setting_error_names_key():
    with pytest.raises(UserError, match=r"window: .*'soon' is not a duration"):
        Detector(window="soon")


@pytest.mark.parametrize("days_later", [0, 90])
def test_warm_start_alerts_without_warmup(days_later):
    run = DetectorRun(Detector.warm_start(run_detector(BEFORE).detector.snapshot()))
    live = READINGS[get_hours(READINGS) > 21]
    run.add_readings(replace(live, time=live.time + days_later * DAY))
    assert [(alert.groups, int(to_hours(alert.time)) % 24) for alert in run.alerts if alert.seq == 0] == [
        (["group-5"], 22)
    ]
    assert run.detector.counts.accepted == len(live)


def test_budget_change_keeps_models():
    run, resets = restore_and_reconfigure(DetectionSettings(false_alarm_every="30d"))
    assert resets == []
    assert np.isfinite(run.add_readings(AFTER).get_scores()).all()
    assert run.alerted_groups == {"group-5"}


def test_window_change_restarts_learning_and_keeps_counts():
    run, resets = restore_and_reconfigure(DetectionSettings(window="30m"))
    assert resets == ["everything, since the window changed from 1h to 30m"]
    run.add_readings(AFTER)
    assert np.isnan(run.get_scores(until=22)).all()
    assert np.isfinite(run.get_scores(since=27)).all()
    assert run.detector.counts.accepted == len(READINGS)


def test_aliases_and_renamed_groups_keep_models():
    rows = [Sensor(f"new-{sensor.name}", f"new-{sensor.group}") for sensor in READINGS.sensors]
    run, resets = restore_and_reconfigure(
        layout=Layout(rows, {sensor.name: f"new-{sensor.name}" for sensor in READINGS.sensors})
    )
    run.add_readings(replace(AFTER, sensors=tuple(rows)))
    assert resets == []
    assert np.isfinite(run.get_scores()).all()
    assert (run.alerted_groups, run.silences) == ({"new-group-5"}, [])


def test_moving_sensor_to_new_group_warms_up_only_that_group():
    run, resets = restore_and_reconfigure(layout=Layout([Sensor("group-1-1", "annex")]))
    run.add_readings(AFTER)
    assert resets == ["the alert levels of the new groups: annex"]
    assert np.isfinite(run.get_scores("group-1")).all()
    assert np.isnan(run.get_scores("annex", until=21)).all()
    assert np.isfinite(run.get_scores("annex", since=27)).all()


def test_sensor_moved_to_another_site_is_removed():
    run, resets = restore_and_reconfigure(layout=Layout([Sensor("group-1-1", "yard", "north")]))
    run.add_readings(AFTER[AFTER.sensor != 0])
    assert resets == ["the sensors that moved to another site: 1"]
    assert (len(run.detector.sensors), run.silences) == (26, [])
