"""Event time: duplicate, late and batched readings, and wrong clocks."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from streamdiv import Detector, Readings, Sensor, UserError
from streamdiv.core.times import DAY, HOUR, SECOND
from streamdiv.simulation import Fault
from tests.detection.scenarios import (
    MINUTE,
    START,
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    mask_groups,
    run_detector,
    simulate_network,
    to_hours,
)


def send_heartbeats(run, start, seconds):
    for second in range(0, seconds, 10):
        run.add_output(run.detector.heartbeat(start + second * SECOND))


@pytest.mark.parametrize(("period", "window"), [("1s", 60), ("30s", 1800), ("5m", 4 * 3600), ("1h", 2 * 86400)])
def test_window_is_chosen_from_reporting_period(period, window):
    readings = simulate_network(period=period, length="1d" if period != "1s" else "1m", jitter=0.3, loss=0.1)
    assert run_detector(readings[:500], window=None).detector.window == timedelta(seconds=window)


def test_recording_too_short_to_score_has_one_tick():
    run = run_detector(Readings.from_rows([(START + SECOND, "single", {"level": 1.0})]), window=None)
    assert [(tick.time, tick.groups) for tick in run.ticks] == [(START + HOUR // 4, ("single",))]
    assert run_detector().ticks == []


def test_duplicates_are_counted_and_ignored():
    readings = simulate_network(length="12h")
    run = run_detector(readings[:9000], readings[8000:])
    assert (run.detector.counts.accepted, run.detector.counts.duplicate) == (len(readings), 1000)
    assert run.full_output == run_detector(readings).full_output


def test_invalid_values_are_counted_and_other_features_are_used():
    readings = simulate_network(features=2, length="16h")
    readings.values[[5000, 12000, 15000], 0] = np.inf, -np.inf, 1e308
    run = run_detector(readings)
    assert (run.detector.counts.accepted, run.detector.counts.invalid) == (len(readings), 3)
    assert run.alerts == []
    assert np.isfinite(run.get_scores(since=10)).all()


def test_sensor_index_out_of_range_raises_user_error():
    readings = simulate_network(length="1h")
    with pytest.raises(UserError, match="sensor index"):
        Detector().update(replace(readings, sensor=readings.sensor + 1))


def test_same_name_in_two_groups_is_two_sensors():
    rows = [(START, Sensor("t1", group), {"level": 1.0}) for group in ("hall", "yard")]
    assert run_detector(Readings.from_rows(rows)).detector.counts.accepted == 2


@pytest.mark.parametrize("since", [0, 12])
def test_bad_clocks_are_reported_and_do_not_affect_other_sensors(since):
    readings = simulate_network(length="24h")
    clock_errors = np.select([readings.sensor == 0, readings.sensor == 3], [DAY, -START]) * (
        get_hours(readings) >= since
    )
    run = run_detector(replace(readings, time=readings.time + clock_errors))
    offsets = {bad_clock.sensor: bad_clock.offset_seconds for bad_clock in run.detector.get_status().bad_clocks}
    assert offsets == pytest.approx({"group-1-1": 86400, "group-2-1": -START / SECOND}, rel=0.01)
    assert run.alerts == []
    assert [tick.time for tick in run.ticks] == list(range(START, START + 24 * HOUR + 1, HOUR // 4))
    assert np.isfinite(run.get_scores(since=10)).all()


def test_outlier_timestamp_of_single_sensor_is_ignored():
    readings = simulate_network(groups=1, sensors_per_group=1, length="16h")
    readings.time[600] += 3000 * DAY
    run = run_detector(readings)
    assert (run.ticks[-1].time, run.detector.counts.late) == (START + 16 * HOUR, 0)


def test_learning_restarts_when_site_clock_is_set_back():
    readings = simulate_network(length="24h")
    now = get_hours(readings)
    run = run_detector(
        replace(readings, time=readings.time + 400 * DAY)[now < 2], readings[(now >= 2) & (now < 3)], finish=False
    )
    send_heartbeats(run, START + 3 * HOUR, 10)
    run.add_readings(readings[now >= 3])
    assert np.isfinite(run.get_scores(since=12, until=24)).sum() > 400


@pytest.mark.parametrize("delivery", ["in bursts", "sensor by sensor", "steadily"])
def test_gateway_with_six_hour_delay_is_scored_on_arrival(delivery):
    readings = simulate_network(
        length="48h", faults=[Fault(kind="offset", groups=[9], start="31h", length="2h", size=10)]
    )
    is_late = mask_groups(readings, "group-8", "group-9") & (get_hours(readings) > 0.5)
    arrival = readings.time + 6 * HOUR if delivery == "steadily" else -(-readings.time // (6 * HOUR)) * 6 * HOUR
    arrival = np.where(is_late, arrival + (delivery == "sensor by sensor") * readings.sensor, readings.time)
    order = np.argsort(arrival, kind="stable")
    readings, arrival = readings[order], arrival[order]
    run = run_detector(readings[arrival < START + 35 * HOUR], finish=False)
    assert np.isfinite(run.get_scores("group-1", 34, 34.5)).tolist() == [True, True]
    assert run.anomalies == []
    run.add_readings(readings[(arrival >= START + 35 * HOUR) & (arrival < START + 47 * HOUR)])
    (alert,) = run.opened
    assert (alert.groups, alert.delayed, int(to_hours(alert.time))) == (["group-9"], True, 31)
    assert np.isfinite(run.get_scores("group-8", 20, 40)).sum() == 80
    assert run.detector.counts.late == 0
    assert [alert for alert in run.silences if to_hours(alert.time) > 13] == []


def test_reading_behind_its_group_cursor_is_counted_as_late():
    readings = simulate_network(length="6h")
    run = run_detector(readings[np.arange(len(readings)) != 1000], readings[1000:1001])
    assert run.detector.counts.late == 1


def test_heartbeats_detect_silence_of_whole_site():
    readings = simulate_network(length="3h")
    run = run_detector(readings[get_hours(readings) < 2], finish=False)
    send_heartbeats(run, 0, 10 * 60)
    assert run.alerts == []
    send_heartbeats(run, 10 * MINUTE, 30 * 60)
    (alert,) = run.alerts
    assert (alert.kind, len(alert.sensors)) == ("silence", 27)
    run.add_readings(readings[get_hours(readings) > 2.7])
    assert [alert.reason for alert in run.alerts] == [None, "recovered"]


@pytest.mark.parametrize("stamped", [True, False])
def test_heartbeats_close_slots_only_for_readings_stamped_on_arrival(stamped):
    readings = simulate_network(length="2h")
    run = run_detector(replace(readings, stamped=np.full(len(readings), stamped)), finish=False)
    send_heartbeats(run, START + 2 * HOUR, 15 * 60)
    assert (run.ticks[-1].time == START + 2 * HOUR) == stamped


def test_transient_ids_expire_and_established_sensors_keep_models():
    times = create_hours(80, period=300)
    values = 20 + 0.2 * draw_noise(times, 6)
    values[times[:, 0] > 78, 0] += 3
    established, run, sizes = build_readings(times, level=values), run_detector(finish=False), []
    for hour in range(80):
        run.add_readings(established[np.floor(get_hours(established)) == hour])
        now = START + hour * HOUR + 56 * MINUTE
        run.add_readings(Readings.from_rows((now, f"transient-{hour}-{i}", {"level": 1.0}) for i in range(300)))
        sizes.append(sum(array.nbytes for array in run.detector._state.arrays.values()))
    assert sizes[-1] == pytest.approx(sizes[40], rel=0.1)
    assert [alert.groups for alert in run.alerts] == [["g0"]]


@pytest.mark.parametrize(("limit", "sensors", "features"), [({"max_sensors": 20}, 20, 2), ({"max_features": 1}, 27, 1)])
def test_readings_beyond_limits_are_shed(limit, sensors, features):
    status = run_detector(simulate_network(features=2, length="1h"), **limit).detector.get_status()
    assert (status.sensors, len(status.features)) == (sensors, features)
    assert status.readings.shed == 48 * (7 if sensors == 20 else 27)
