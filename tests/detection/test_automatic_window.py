"""An automatic window that the first readings make too short is chosen again."""

from datetime import timedelta

import numpy as np
import pytest

from streamdiv import Detector, Layout, Readings, Sensor
from streamdiv.core.times import HOUR, SECOND
from streamdiv.detection.settings import DetectionSettings
from tests.detection.scenarios import START, DetectorRun, get_hours, run_detector, to_hours


def build_site(seconds_by_sensor, seed=0):
    """Return unit noise at each sensor's times. A sensor's feature is its name up to the first hyphen."""
    names = list(seconds_by_sensor)
    features = tuple(dict.fromkeys(name.partition("-")[0] for name in names))
    seconds = np.concatenate(list(seconds_by_sensor.values()))
    indices = np.repeat(np.arange(len(names), dtype=np.int32), [len(each) for each in seconds_by_sensor.values()])
    columns = np.array([features.index(name.partition("-")[0]) for name in names])[indices]
    values = np.full((len(seconds), len(features)), np.nan)
    values[np.arange(len(seconds)), columns] = np.random.default_rng(seed).normal(20, 1, len(seconds))
    times = START + (seconds * SECOND).astype(np.int64)
    return Readings(times, indices, values, tuple(map(Sensor, names)), features)[np.argsort(times, kind="stable")]


def schedule_sensors(prefix, count, period, hours, first_second=0):
    return {f"{prefix}-{i}": np.arange(first_second + i * period / 30, hours * 3600, period) for i in range(count)}


def add_offset(readings, name, start_hour, end_hour, size):
    hours, index = get_hours(readings), readings.sensors.index(Sensor(name))
    readings.values[(readings.sensor == index) & (hours >= start_hour) & (hours < end_hour)] += size


def test_one_fast_meter_does_not_blind_the_rooms():
    readings = build_site(schedule_sensors("meter", 1, 2, 72) | schedule_sensors("room", 12, 300, 72, first_second=100))
    add_offset(readings, "room-3", 60, 72, 10)
    run = DetectorRun(Detector())
    output = run.detector.update(readings)
    run.add_output(output)
    assert [(change.previous, change.current) for change in output.window_changes] == [
        (timedelta(minutes=2), timedelta(hours=4))
    ]
    assert [(alert.groups, int(to_hours(alert.time))) for alert in run.opened] == [(["room-3"], 60)]
    assert {group.state for group in run.detector.get_status().groups} == {"scored"}
    assert run.detector.counts.accepted == len(readings)


def test_new_window_does_not_depend_on_batches_or_restores():
    readings = build_site(schedule_sensors("meter", 1, 2, 3) | schedule_sensors("room", 12, 300, 3, first_second=100))
    run = DetectorRun(Detector())
    for start in range(0, len(readings), 311):
        run.detector = Detector.restore(run.add_readings(readings[start : start + 311]).detector.snapshot())
    assert run.detector.window == timedelta(hours=4)
    assert run.full_output == run_detector(readings, window=None, finish=False).full_output


def test_hourly_sensors_are_kept_until_they_show_their_period():
    readings = build_site(schedule_sensors("meter", 1, 2, 10) | schedule_sensors("tank", 4, 3600, 10, first_second=100))
    assert run_detector(readings, window=None).detector.window == timedelta(days=2)


def create_mixed_site(hours):
    """Return rooms every 5 minutes, with a meter every 2 s that joins in their second hour."""
    meter = schedule_sensors("meter", 1, 2, hours, first_second=7200)
    return build_site(schedule_sensors("room", 12, 300, hours) | meter)


def test_fast_sensor_is_scored_at_its_own_window():
    readings = create_mixed_site(6)
    add_offset(readings, "meter-0", 5, 5.05, 10)  # within one slot of the site
    run = run_detector(readings, window=None)
    assert run.detector.window == timedelta(hours=4)
    opened, resolved = run.alerts
    assert (opened.sensors, resolved.reason) == (["meter-0"], "recovered")
    assert 0 <= (to_hours(opened.time) - 5) * 3600 < 60
    assert not (run.get_scores("meter-0", until=4) >= 1).any()
    assert run.get_scores("meter-0", since=4).max() > 1
    assert run.detector.counts.accepted == len(readings)


@pytest.mark.parametrize(("period", "hours"), [(900, 120), (3600, 480)])
def test_slow_minority_is_scored_at_its_own_window(period, hours):
    readings = build_site(schedule_sensors("room", 9, 75, hours) | schedule_sensors("tank", 2, period, hours))
    add_offset(readings, "tank-1", 0.9 * hours, hours, 10)
    run = run_detector(readings, window=None)
    assert run.detector.window == timedelta(hours=1)
    (alert,) = (alert for alert in run.opened if "tank-1" in alert.groups)
    assert 0 < (to_hours(alert.time) - 0.9 * hours) * 3600 / period <= 12
    assert {group.state for group in run.detector.get_status().groups} == {"scored"}
    assert run.detector.get_evidence(alert.id).traces[0].sensor == "tank-1"


def test_tiers_do_not_depend_on_batches_or_restores():
    readings = create_mixed_site(5)
    add_offset(readings, "meter-0", 4.5, 4.6, 10)
    run = DetectorRun(Detector())
    for start in range(0, len(readings), 997):
        run.detector = Detector.restore(run.add_readings(readings[start : start + 997]).detector.snapshot())
    assert run.alerts
    assert run.full_output == run_detector(readings, window=None, finish=False).full_output


def test_silent_sensor_of_a_tier_is_reported_once():
    readings = create_mixed_site(10)
    is_lost = (readings.sensor == 12) & (get_hours(readings) > 5) & (get_hours(readings) < 9)
    alerts = run_detector(readings[~is_lost], window=None).alerts
    assert [(alert.kind, alert.status) for alert in alerts] == [("silence", "firing"), ("silence", "resolved")]


@pytest.mark.parametrize(
    "correct",
    [
        lambda detector, alert: detector.accept_incident(alert.id, correction_id=alert.id),
        lambda detector, alert: detector.dismiss_incident([alert]),
        lambda detector, alert: detector.reset_sensor("meter-0", correction_id=alert.id),
    ],
    ids=["accept", "dismiss", "reset"],
)
def test_corrections_reach_a_tier(correct):
    readings = create_mixed_site(5)
    add_offset(readings, "meter-0", 4.99, 5, 10)
    detector = run_detector(readings, window=None, finish=False).detector
    (alert,) = detector.list_open_incidents()
    assert [(each.id, each.reason) for each in correct(detector, alert).alerts] == [(alert.id, "accepted")]
    assert (detector.list_open_incidents(), detector.find_undo_refusal(alert.id)) == ([], None)
    detector.undo_correction(alert.id)
    assert detector.find_undo_refusal(alert.id)


def test_configuring_the_window_removes_the_tiers():
    readings = create_mixed_site(5)
    add_offset(readings, "meter-0", 4.99, 5, 10)
    detector = run_detector(readings, window=None, finish=False).detector
    output, _ = detector.reconfigure(DetectionSettings(window="4h"), Layout())
    assert ([alert.reason for alert in output.alerts], detector.list_open_incidents()) == (["expired"], [])


@pytest.mark.parametrize("seed", range(6))
def test_spacing_inside_bursts_does_not_set_the_window(seed):
    seconds = (3600 * np.arange(24 * 21)[:, None] + 10 * np.arange(20)).ravel()
    readings = build_site({f"probe-{i}": seconds for i in range(6)}, seed)
    add_offset(readings, "probe-2", 24 * 19, 24 * 20, 3)
    run = run_detector(readings, window=None)
    assert [alert.groups for alert in run.opened if to_hours(alert.time) > 24 * 19] == [["probe-2"]]


def test_nights_and_random_events_do_not_change_the_window():
    seconds = np.arange(0, 14 * 86400, 60)
    inverters = {f"inverter-{i}": seconds[seconds % 86400 < 8 * 3600] for i in range(2)}
    intervals = np.random.default_rng(0).exponential(1800, (6, 600))
    doors = {f"door-{i}": 3600 + np.cumsum(each) for i, each in enumerate(intervals)}
    output = Detector().update(build_site(inverters | doors))
    assert output.window_changes == []
    assert output.ticks[1].time - output.ticks[0].time == HOUR // 4


@pytest.mark.parametrize(("period", "day_hours", "window_hours"), [(300, 6, 4), (900, 12, 12), (3600, 8, 48)])
def test_days_shorter_than_two_windows_are_not_bursts(period, day_hours, window_hours):
    seconds = np.arange(0, 30 * 86400, period)
    readings = build_site({f"inverter-{i}": seconds[seconds % 86400 < day_hours * 3600] for i in range(4)})
    assert run_detector(readings, window=None).detector.window == timedelta(hours=window_hours)


def test_configured_window_is_never_changed():
    readings = build_site(schedule_sensors("meter", 1, 2, 3) | schedule_sensors("room", 12, 300, 3))
    assert run_detector(readings, window="2m").detector.window == timedelta(minutes=2)


def test_names_that_came_once_do_not_delay_the_choice():
    strays = {f"stray-{i}": np.array([float(i)]) for i in range(5)}
    assert run_detector(build_site(schedule_sensors("room", 1, 1, 0.5) | strays), window=None, finish=False).ticks


def test_fast_sensor_with_slower_peers_stays_with_them():
    readings = build_site(schedule_sensors("room", 12, 300, 48) | {"room-fast": np.arange(7200, 48 * 3600, 20)})
    add_offset(readings, "room-fast", 45, 48, 10)
    (alert,) = run_detector(readings, window=None).opened
    assert (alert.sensors, alert.basis) == (["room-fast"], "peers")


@pytest.mark.parametrize(("first_period", "first_hours"), [(2, 2), (1800, 12)], ids=["fast", "slow"])
def test_sensor_whose_rate_changes_leaves_its_tier_and_every_value_is_annotated_once(first_period, first_hours):
    change = 3600 * (1 + first_hours)
    seconds = np.concatenate([np.arange(3600, change, first_period), np.arange(change, 40 * 3600, 75)])
    readings = build_site(schedule_sensors("room", 5, 75, 40) | {"meter-0": seconds})
    add_offset(readings, "meter-0", 38, 40, 10)
    detector, is_early = Detector(annotate=True), get_hours(readings) < 1 + first_hours
    output = detector.update(readings[is_early])
    assert len(detector._tiers) == 1
    detector = Detector.restore(detector.snapshot(), annotate=True)
    output.extend(detector.update(readings[~is_early]))
    output.extend(detector.finish())
    assert detector._tiers == {}
    assert [round(to_hours(alert.time)) for alert in output.alerts if alert.kind == "anomaly" and not alert.seq] == [38]
    values = np.concatenate([each.value for each in output.annotations])
    assert np.array_equal(np.sort(values), np.sort(np.nansum(readings.values, axis=1)))


def test_heartbeat_before_the_window_is_chosen_moves_no_sensor():
    detector = Detector()
    detector.update(build_site(schedule_sensors("room", 2, 1, 5 / 3600)))
    assert (detector.heartbeat(START + 5 * SECOND).alerts, detector.window) == ([], None)
