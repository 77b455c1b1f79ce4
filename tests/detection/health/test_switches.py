"""Switches: their recognition, and the checks of their durations, periods and levels."""

from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from streamdiv import Detector
from streamdiv.detection.health.states import STATE_EVIDENCE, recognize_switch
from streamdiv.detection.health.switches import OWNERS
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.snapshots.archive import load_snapshot
from streamdiv.detection.state.tables import NO_ROW
from streamdiv.simulation import Home
from tests.detection.helpers import create_row
from tests.detection.scenarios import (
    DetectorRun,
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    run_detector,
    to_hours,
)

TIMES = create_hours(4 * 24, period=60)
HOURS = TIMES[:, 0]
NOISE = draw_noise(TIMES, 1)[:, 0]
IS_FAULTY = (HOURS >= 72) & (HOURS < 90)
IS_COOLING = HOURS % 1 < 0.4
FRIDGE = np.where(IS_COOLING, 90 + 2 * NOISE, 0).round()
WASHER = np.where((HOURS - 3) % 20 < 1.5, 150 * np.exp(NOISE) + 2000 * ((HOURS - 3) % 20 < 0.3), 0.8 + 0.1 * NOISE)
FAN = np.array([1, 2, 3, 2])[(2 * HOURS).astype(int) % 4]
SUNLIGHT = np.maximum(-np.cos(HOURS / 24 * 2 * np.pi) - 0.2, 0)


def run_signals(**features):
    return run_detector(build_readings(TIMES, **{name: values[:, None] for name, values in features.items()}))


@pytest.mark.parametrize(
    ("values", "is_load", "expected"),
    [
        pytest.param(FRIDGE + 1, True, True, id="standby"),
        pytest.param(FRIDGE + 1900 * (HOURS % 3 == 1), True, True, id="inrush"),
        pytest.param(WASHER, True, True, id="washing machine"),
        pytest.param(FAN, False, True, id="fan speed"),
        pytest.param(FAN * (40 + NOISE), True, True, id="fan power"),
        pytest.param(FAN * (40 + NOISE), False, False, id="operating points"),
        pytest.param(SUNLIGHT * (900 + 9 * NOISE), True, False, id="solar power"),
        pytest.param((2 + 0.4 * NOISE).round(), False, False, id="quantized noise"),
        pytest.param(300 + 200 * np.sin(HOURS) + NOISE, True, False, id="varying load"),
        pytest.param((50 + NOISE) * ~IS_FAULTY, True, False, id="one outage"),
    ],
)
def test_switch_is_recognized(values, is_load, expected):
    evidence, sample = create_row(STATE_EVIDENCE), create_row(SAMPLES)
    for value in values:
        sample["step"], sample["value"] = value - sample["value"], value
        is_switch = recognize_switch(evidence, sample, is_load)
    assert is_switch == expected


@pytest.mark.parametrize(("kind", "values", "expected"), [("level", FRIDGE, "level"), ("switch", WASHER, "switch")])
def test_kind_overrides_recognition(kind, values, expected):
    readings = build_readings(TIMES, value=values[:, None])
    runs = run_detector(readings), run_detector(readings, features={"value": {"kind": kind}})
    recognized, configured = (run.detector.list_series_totals()[0].signal_type for run in runs)
    assert recognized != configured == expected


@pytest.mark.parametrize("value", [0, 91])
def test_appliance_alerts_only_when_it_stops_cycling(value):
    kettle = 2000 * (np.convolve(np.random.default_rng(0).random(len(HOURS)) < 0.004, np.ones(3), "same") > 0)
    values = np.column_stack([np.where(IS_FAULTY, value, FRIDGE), kettle, WASHER, 0 * HOURS])
    opened, resolved = run_detector(build_readings(TIMES, power=values)).alerts
    assert (opened.sensors, opened.features[0].check) == (["s00"], "duration")
    assert 72 < to_hours(opened.time) < 74
    usual_seconds = 60 * (24 if value else 36)
    assert usual_seconds < opened.features[0].expected < 1.5 * usual_seconds
    assert "power stopped cycling: no switch for " in opened.summary
    assert (resolved.reason, int(to_hours(resolved.time))) == ("recovered", 90)


def test_state_of_a_polled_switch_does_not_grow_in_a_gap():
    is_lost = (HOURS > 72.5) & (HOURS < 80)
    values = np.column_stack([HOURS % 0.2 < 0.1, HOURS % 0.2 < 0.1]) * 1.0
    values[is_lost, 0] = np.nan
    assert {alert.kind for alert in run_detector(build_readings(TIMES, running=values)).alerts} == {"silence"}


def test_few_state_signal_that_stays_in_one_state_is_reported():
    (alert,) = run_signals(speed=np.where(IS_FAULTY, 3, FAN)).opened
    assert 72 < to_hours(alert.time) < 74
    assert "speed stopped cycling" in alert.summary


@pytest.mark.parametrize(
    ("faulty", "text"),
    [(90 * (HOURS % 0.25 < 0.1), "power cycles every 15m; usually every 59m"), (1.5 * FRIDGE, "implausible at 135")],
    ids=["period", "level"],
)
def test_shift_of_the_period_or_the_level_is_reported(faulty, text):
    opened, resolved = run_signals(power=np.where(IS_FAULTY, faulty, FRIDGE)).alerts
    assert 72 < to_hours(opened.time) < 76
    assert text in opened.summary
    assert (resolved.reason, int(to_hours(resolved.time))) in (("recovered", 90), ("recovered", 91))


def test_lasting_shift_becomes_the_new_normal():
    opened, resolved = run_signals(power=np.where(HOURS > 30, 90 * (HOURS % 0.2 < 0.1), FRIDGE)).alerts
    assert (opened.features[0].change, resolved.reason) == ("noisier", "new-normal")


def test_pause_is_normal_only_at_its_usual_time_of_day():
    times = create_hours(16 * 24, period=60)
    is_working = (times % 24 > 6) & (times % 24 < 22) & ~((times > 15 * 24 + 11) & (times < 15 * 24 + 16))
    run = run_detector(build_readings(times, running=is_working & (times % 0.5 < 0.2)))
    *nights, stop = (to_hours(alert.time) for alert in run.opened)
    assert len(nights) <= 2
    assert all(hours < 3 * 24 for hours in nights)
    assert 11 < stop - 15 * 24 < 13


def test_models_are_allocated_only_for_the_states_of_switches():
    run = run_signals(power=FRIDGE, speed=FAN, level=NOISE, valve=0 * HOURS)
    state = load_snapshot(run.detector.snapshot())[1]
    assert np.count_nonzero(state[OWNERS] != NO_ROW) == 2 + 3


HOME = Home(rooms=6, days=24, holidays=((12, 18),))


@pytest.mark.parametrize("period", [None, timedelta(minutes=2)], ids=["on change", "polled"])
def test_healthy_home_stays_within_budget_and_a_holiday_is_at_most_one_incident(period):
    run = run_detector(HOME._replace(loss=0).generate_readings(period), window=None)
    hours = [to_hours(alert.time) for alert in run.alerts if alert.status == "firing"]
    assert len(hours) <= 4  # one a week
    assert sum(12 * 24 < hour < 18 * 24 + 12 for hour in hours) <= 1
    assert {group.state for group in run.detector.get_status().groups if "motion" in group.name} == {"scored"}


def mask_sensor(readings, name):
    return np.array([sensor.name == name for sensor in readings.sensors])[readings.sensor]


@pytest.mark.parametrize("open_value", [0, 1])
def test_door_that_reports_on_change_is_found_open_and_a_dead_sensor_unused(open_value):
    readings = HOME._replace(holidays=(), days=14, loss=0).generate_readings()
    hours, is_door = get_hours(readings), mask_sensor(readings, "cupboard-1")
    opening = hours[is_door & (hours > 240) & (readings.values[:, 0] == 1)][0]
    is_lost = (is_door & (hours > opening)) | (mask_sensor(readings, "motion-2") & (hours > 200))
    values = np.where(is_door[:, None] & (open_value == 0), 1 - readings.values, readings.values)
    first_alerts = {
        alert.sensors[0]: alert for alert in run_detector(replace(readings, values=values)[~is_lost]).opened
    }
    assert "contact open for 3" in first_alerts["cupboard-1"].summary
    assert to_hours(first_alerts["cupboard-1"].time) - opening == pytest.approx(0.5, abs=0.1)
    assert 200 < to_hours(first_alerts["motion-2"].time) < 200 + 4 * 24


def test_gateway_outage_of_event_driven_switches_is_one_silence():
    readings = HOME._replace(holidays=(), days=16, loss=0).generate_readings()
    hours = get_hours(readings)
    opened, resolved = run_detector(readings[(hours < 243) | (hours > 15 * 24)]).silences
    assert len(opened.sensors) > 10
    assert (resolved.reason, to_hours(resolved.time) < 15.5 * 24) == ("recovered", True)


def test_restored_detector_continues_with_its_duration_models():
    readings = build_readings(TIMES, power=np.where(IS_FAULTY, 0, FRIDGE)[:, None])
    whole, first = run_detector(readings), run_detector(readings[:4000], finish=False)
    second = DetectorRun(Detector.restore(first.detector.snapshot())).add_readings(readings[4000:])
    assert first.alerts + second.alerts == whole.alerts != []


def test_machines_that_stop_together_are_one_incident():
    is_on = ((TIMES / [0.7, 1.0, 1.3, 1.6] + [0, 0.3, 0.6, 0.9]) % 1 < 0.3) & (TIMES < 60)
    blank = np.full((len(TIMES), 2), np.nan)
    features = {"running": np.hstack([is_on[:, :2], blank]), "power": np.hstack([blank, 90 * is_on[:, 2:]])}
    run = run_detector(build_readings(TIMES, **features))
    assert len(run.opened) == 1
    assert sorted(run.alerts[-1].sensors) == ["s00", "s01", "s02", "s03"]
