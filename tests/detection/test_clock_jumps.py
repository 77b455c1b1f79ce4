"""Jumps of the clocks of a whole site, brief and lasting. None loses what was learned."""

from dataclasses import replace
from functools import cache

import numpy as np
import pytest

from streamdiv import Detector, Sensor
from streamdiv.core.times import DAY, HOUR, SECOND, to_micros
from streamdiv.detection.ingest.duplicates import HORIZON
from streamdiv.detection.pipeline import Pipeline
from streamdiv.simulation import Fault
from tests.detection.scenarios import (
    MINUTE,
    START,
    DetectorRun,
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    run_detector,
    simulate_network,
)

YEAR = 365 * DAY
SENSOR_COUNT = 27
# The fault comes three hours after the jumps at hour 20: too soon for a detector that has to warm up again.
READINGS = simulate_network(length="26h", faults=[Fault(kind="offset", groups=[5], start="23h", length="2h", size=10)])
LIVE = READINGS[get_hours(READINGS) >= 20]
HOURS = get_hours(LIVE)


@cache
def create_snapshot():
    return run_detector(READINGS[get_hours(READINGS) < 20], finish=False).detector.snapshot()


def run_with_clock_errors(errors, host_errors=None, is_stamped=False, readings=LIVE):
    """Add `errors` to the times of `readings`. With `host_errors`, send heartbeats from a host clock with those."""
    run, changes = DetectorRun(Detector.restore(create_snapshot())), []
    shifted = replace(readings, time=readings.time + errors, stamped=np.full(len(readings), is_stamped))
    host_errors = None if host_errors is None else np.broadcast_to(host_errors, len(readings))
    for now in range(readings.time[0], readings.time[-1] + 1, 25 * SECOND):
        start, stop = np.searchsorted(readings.time, [now, now + 25 * SECOND])
        outputs = [] if host_errors is None else [run.detector.heartbeat(now + int(host_errors[start]))]
        for output in [*outputs, run.detector.update(shifted[start:stop])]:
            run.add_output(output)
            changes += output.clock_changes
    return run, [change.step_seconds * SECOND for change in changes]


def assert_fault_is_found(run, final_error=0):
    (alert,) = run.opened
    assert alert.groups == ["group-5"]
    assert 23 * HOUR <= to_micros(alert.time) - final_error - START <= 23.5 * HOUR
    assert run.ticks[-1].time - final_error - START == pytest.approx(26 * HOUR, abs=20 * MINUTE)
    assert run.ticks[-1].time % (HOUR // 4) == 0
    assert np.isfinite(run.ticks[-1].scores[1:]).all()  # one test leaves the first group with a wrong clock


@pytest.mark.parametrize("host_errors", [None, 0])
@pytest.mark.parametrize(("error", "count_name"), [(YEAR, "invalid"), (-YEAR, "late"), (-3 * HOUR, "late")])
def test_two_wrong_times_from_every_sensor_are_counted_and_ignored(error, count_name, host_errors):
    is_wrong = (HOURS >= 20.5) & (HOURS < 20.5 + 150 / 3600)
    run, steps = run_with_clock_errors(error * is_wrong, host_errors)
    counts = run.detector.counts
    assert getattr(counts, count_name) == is_wrong.sum() == 2 * SENSOR_COUNT
    assert counts.accepted == len(READINGS) - 2 * SENSOR_COUNT
    assert (steps, run.silences, run.detector.get_status().bad_clocks) == ([], [], [])
    assert_fault_is_found(run)


def test_accepted_count_never_decreases_when_a_jump_turns_out_brief():
    detector, accepted_counts = Detector.restore(create_snapshot()), []
    readings = LIVE[: 6 * SENSOR_COUNT]
    readings = replace(readings, time=readings.time + YEAR * (np.arange(len(readings)) < 2 * SENSOR_COUNT))
    for index in range(len(readings)):
        detector.update(readings[index : index + 1])
        accepted_counts.append(detector.counts.accepted)
    assert detector.counts.invalid == 2 * SENSOR_COUNT
    assert accepted_counts == sorted(accepted_counts)


@pytest.mark.parametrize("error", [-HOUR, -YEAR])
def test_host_clock_that_steps_back_is_followed(error):
    errors = error * (HOURS >= 20.5)
    run, steps = run_with_clock_errors(errors, errors, is_stamped=True)
    assert steps == pytest.approx([error], abs=10 * MINUTE)
    assert run.silences == []
    assert_fault_is_found(run, error)


@pytest.mark.parametrize("error", [YEAR, -YEAR, HOUR, -HOUR])
def test_host_clock_that_is_wrong_for_an_hour_loses_nothing(error):
    errors = error * ((HOURS >= 20.5) & (HOURS < 21.5))
    run, _ = run_with_clock_errors(errors, errors, is_stamped=True)
    assert run.silences == []
    assert_fault_is_found(run)


@pytest.mark.parametrize(("host_errors", "expected_steps"), [(None, [-YEAR]), (0, [YEAR, -YEAR])])
def test_site_that_is_a_year_ahead_for_an_hour_returns(host_errors, expected_steps):
    run, steps = run_with_clock_errors(YEAR * ((HOURS >= 20.5) & (HOURS < 21.5)), host_errors)
    assert steps == pytest.approx(expected_steps, abs=10 * MINUTE)
    assert run.detector.counts.late < 8 * SENSOR_COUNT
    assert run.detector.get_status().silent == []
    assert_fault_is_found(run)


@pytest.mark.parametrize("host_errors", [None, 0])
@pytest.mark.parametrize("error", [-YEAR, -3 * HOUR, -START])
def test_device_clocks_that_go_back_for_good_are_followed(error, host_errors):
    run, steps = run_with_clock_errors(error * (HOURS >= 20.5), host_errors)
    assert steps == pytest.approx([error], abs=2 * MINUTE)
    assert run.silences == []
    assert_fault_is_found(run, error)
    status = Detector.restore(run.detector.snapshot()).get_status()
    assert (status.clock_change.step_seconds * SECOND, status.bad_clocks) == (steps[0], [])


@pytest.mark.parametrize("error", [YEAR, -YEAR])
def test_site_follows_a_majority_that_changes_gradually(error):
    run, steps = run_with_clock_errors(error * ((20.2 + LIVE.sensor / 20 <= HOURS) & (LIVE.sensor < 24)))
    assert steps == pytest.approx([error], abs=10 * MINUTE)
    assert {sensor.group for sensor in run.detector.get_status().bad_clocks} == {"group-9"}
    assert "group-5" in run.alerted_groups
    assert run.ticks[-1].time - error - START == pytest.approx(26 * HOUR, abs=20 * MINUTE)


def test_minority_that_goes_back_is_named_and_not_followed():
    run, steps = run_with_clock_errors(-DAY * ((HOURS >= 20.5) & (LIVE.sensor < 3)))
    assert (steps, run.silences) == ([], [])
    assert {sensor.group for sensor in run.detector.get_status().bad_clocks} == {"group-1"}
    assert_fault_is_found(run)


def test_return_is_followed_when_no_slot_of_the_jump_had_closed():
    readings = READINGS[get_hours(READINGS) < 23]
    is_ahead = (get_hours(readings) >= 20) & (get_hours(readings) < 20.2)
    run = run_detector(replace(readings, time=readings.time + DAY * is_ahead), grace="15m", finish=False)
    assert run.ticks[-1].time - START == pytest.approx(23 * HOUR, abs=30 * MINUTE)
    assert np.isfinite(run.ticks[-1].scores).all()


def test_outage_is_not_a_clock_change():
    readings = READINGS[get_hours(READINGS) >= 20]
    readings = replace(readings, time=readings.time + 5 * HOUR * (HOURS >= 20.5))
    run, steps = run_with_clock_errors(0, 0, readings=readings)
    assert steps == []
    assert [alert.reason for alert in run.silences] == [None, "recovered"]
    assert_fault_is_found(run, 5 * HOUR)


def test_replay_to_a_live_detector_is_not_a_clock_change():
    times = create_hours(110)
    readings = build_readings(times, level=draw_noise(times, SENSOR_COUNT))
    assert len(readings) > 2 * HORIZON  # so that its start is not recognized as duplicates
    detector = run_detector(readings, finish=False).detector
    for second in 0, 5:
        detector.heartbeat(START + 110 * HOUR + second * SECOND)
    output = detector.update(readings[:5000])
    assert (output.clock_changes, output.ticks, detector.counts.late) == ([], [], 5000)


def test_times_from_before_a_step_keep_their_clock():
    readings = LIVE[(LIVE.sensor != 0) | (HOURS < 20.5)]
    run, _ = run_with_clock_errors(-YEAR * (get_hours(readings) >= 22), readings=readings)
    (silent,) = run.detector.get_status().silent
    assert to_micros(silent.since) - START == pytest.approx(20.5 * HOUR, abs=2 * MINUTE)


def test_annotations_keep_event_time_across_a_step():
    readings = replace(LIVE, time=LIVE.time - YEAR * (HOURS >= 22))
    output = Detector.restore(create_snapshot(), annotate=True).update(readings)
    times = np.concatenate([annotations.time for annotations in output.annotations])
    assert np.isin(readings.time, times).mean() > 0.95
    assert np.isin(times[times >= LIVE.time[0]], readings.time).all()


def test_repeated_round_trips_to_1970_do_not_exhaust_the_time_range():
    times = create_hours(60)
    readings = build_readings(times, level=draw_noise(times, 1))
    hours = get_hours(readings)
    run = run_detector(replace(readings, time=readings.time - START * ((hours % 0.5 >= 0.25) & (hours < 58))))
    assert run.ticks[-1].time == START + 60 * HOUR


def test_replacement_of_a_lone_sensor_that_was_ahead_is_followed():
    times = create_hours(12)
    readings = build_readings(times, level=draw_noise(times, 1))
    is_replaced = get_hours(readings) >= 6
    run = run_detector(
        replace(readings, time=readings.time + YEAR)[~is_replaced],
        replace(readings, sensors=(Sensor("new", "g0"),))[is_replaced],
    )
    assert run.ticks[-1].time == START + 12 * HOUR


@pytest.mark.parametrize("error", [-YEAR, -YEAR - 7 * MINUTE, -3 * HOUR + 7 * MINUTE])
def test_step_raises_no_alert_on_counters(error):
    times = create_hours(26)
    readings = build_readings(times, energy=np.cumsum(10 + 0.2 * draw_noise(times, 6), axis=0))
    run = run_detector(replace(readings, time=readings.time + error * (get_hours(readings) >= 20)))
    assert run.detector.get_status().clock_change
    assert run.alerts == []


def test_outage_right_after_the_clocks_were_briefly_behind_is_followed():
    errors = np.select([HOURS < 20.5, HOURS < 20.52], [0, -YEAR], 40 * DAY)
    run = DetectorRun(Detector.restore(create_snapshot())).add_readings(replace(LIVE, time=LIVE.time + errors))
    assert run.ticks[-1].time > START + 40 * DAY + 25 * HOUR


def test_jump_that_begins_too_far_ahead_is_followed():
    errors = np.select([HOURS >= 20.55, HOURS >= 20.5], [10 * HOUR, DAY])
    assert_fault_is_found(run_with_clock_errors(errors)[0], 10 * HOUR)


def test_replacement_whose_clock_is_behind_is_followed():
    times = create_hours(30)
    readings = build_readings(times, level=draw_noise(times, 1))
    is_replaced = get_hours(readings) >= 20
    replacement = replace(readings[is_replaced], sensors=(Sensor("new", "g0"),))
    run = run_detector(readings[~is_replaced], replace(replacement, time=replacement.time - 15 * HOUR), finish=False)
    assert run.ticks[-1].time - START == pytest.approx(15 * HOUR, abs=HOUR)
    assert run.detector.counts.late < len(replacement) / 3


def test_group_whose_clock_is_behind_does_not_repeat_the_slots_in_between(monkeypatch):
    times, slots = create_hours(40), []
    switch = np.full((len(times), 4), np.nan)
    switch[::8, :1] = (np.arange(len(times))[::8, None] // 8) % 2
    readings = build_readings(times, level=draw_noise(times, 4) + np.array([np.nan, 0, 0, 0]), switch=switch)
    readings = readings[(readings.sensor > 0) | (get_hours(readings) < 10) | (get_hours(readings) > 30)]
    is_late = (readings.sensor == 0) & (get_hours(readings) > 30)
    process_slot = Pipeline.process_slot
    monkeypatch.setattr(
        Pipeline, "process_slot", lambda self, step: slots.append(step.slot) or process_slot(self, step)
    )
    run_detector(replace(readings, time=readings.time - 19 * HOUR * is_late), features={"switch": {"kind": "switch"}})
    assert len(slots) < 2 * len(times)
