"""Healthy networks with difficult signals do not alert."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import numpy as np
import pytest

from streamdiv import Detector
from streamdiv.simulation import Feature
from tests.detection.scenarios import (
    START,
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    run_detector,
    simulate_network,
    to_hours,
)


def assert_scored_without_alerts(run, since=10):
    assert run.alerts == []
    assert np.isfinite(run.get_scores(since=since)).all()
    assert len(run.get_scores(since=since))


@pytest.mark.parametrize("sensors", [1, 2, 6])
def test_constant_signal_does_not_alert(sensors):
    times = create_hours(24)
    run = run_detector(build_readings(times, level=np.full((len(times), sensors), 21.5)))
    assert_scored_without_alerts(run)
    assert run.get_scores(since=10).max() < 0.4


@pytest.mark.parametrize("sensors", [1, 6])
def test_quantized_sine_does_not_alert(sensors):
    times = create_hours(48)
    assert_scored_without_alerts(
        run_detector(
            build_readings(
                times, level=np.round(20 + 2 * np.sin(times / 24 * 2 * np.pi) + 0.04 * draw_noise(times, sensors), 1)
            )
        )
    )


@pytest.mark.parametrize("sensors", [1, 6])
@pytest.mark.parametrize("step", [0.1, 1.0])
def test_single_quantization_step_does_not_alert(sensors, step):
    times = create_hours(30)
    values = np.full((len(times), sensors), 21.0)
    values[times[:, 0] > 20, 0] += step
    assert_scored_without_alerts(run_detector(build_readings(times, level=values)))


def test_first_dawn_at_solar_plant_does_not_alert():
    times = create_hours(72)
    sun = np.maximum(np.sin((times - 11) / 12 * np.pi), 0)  # the first dawn is after the warm-up
    power = (
        100
        * sun
        * np.linspace(0.9, 1.1, 12)
        * (1 + 0.02 * draw_noise(times, 12))
        * (1 + 0.1 * draw_noise(times, 1, seed=1))
    )
    assert_scored_without_alerts(run_detector(build_readings(times, 2, power=power.round(1))))


def test_site_wide_rain_is_not_attributed_to_a_group():
    times = create_hours(72)
    showers = ((times > 30) & (times < 33)) | ((times > 55) & (times < 56))
    run = run_detector(
        build_readings(times, 2, rain=0.2 * np.random.default_rng(0).poisson(3.0 * showers, (len(times), 12)))
    )
    assert run.alerted_groups == set()
    assert np.isfinite(run.get_scores(since=10)).all()


def test_budget_is_met_with_strong_autocorrelation():
    run = run_detector(
        simulate_network(length="10d", autocorrelation=0.95, groups=6, sensors_per_group=2), false_alarm_every="2d"
    )
    assert len(run.opened) <= 5


def test_larger_budget_raises_scores():
    readings = simulate_network(length="20h")
    loose, strict = (run_detector(readings, false_alarm_every=every).get_scores(since=10) for every in ("3h", "365d"))
    assert loose.mean() > 1.5 * strict.mean()


@pytest.mark.parametrize("seed", range(6))
def test_cold_start_does_not_alert(seed):
    assert_scored_without_alerts(
        run_detector(simulate_network(length="3h", period="1m", seed=seed), window="12m"), since=2
    )


def test_status_reports_warmup_progress():
    readings = simulate_network(length="12h")
    run = run_detector(readings[get_hours(readings) < 3], finish=False)
    status = run.detector.get_status()
    assert {group.state for group in status.groups} == {"warming up"}
    assert 0.2 < status.groups[0].progress < 0.7
    predicted_start = to_hours(status.scoring_begins)
    run.add_readings(readings[get_hours(readings) >= 3])
    assert np.isnan(run.get_scores(until=predicted_start - 2)).all()
    assert np.isfinite(run.get_scores(since=predicted_start + 1)).all()
    assert {group.state for group in run.detector.get_status().groups} == {"scored"}


def test_configured_warmup_delays_scores():
    run = run_detector(simulate_network(length="24h"), warmup="20h")
    assert np.isnan(run.get_scores(until=19.9)).all()
    assert np.isfinite(run.get_scores(since=20.3)).all()


def test_restart_after_long_gap_does_not_alert():
    readings = simulate_network(length="60h")
    run = run_detector(readings[get_hours(readings) < 20], finish=False)
    run.add_output(run.detector.heartbeat(START))
    run.detector = Detector.restore(run.detector.snapshot())
    assert_scored_without_alerts(run.add_readings(readings[get_hours(readings) > 50]), since=51)


def test_mixed_reporting_rates_do_not_alert():
    readings = simulate_network(period="15s", length="24h")
    every = np.array([1, 4, 20] * 9)[readings.sensor]
    assert_scored_without_alerts(run_detector(readings[(readings.time - START) // 15_000_000 % every == 0]))


def test_added_series_do_not_alert_and_a_removed_feature_is_one_silence():
    readings = simulate_network(features=2, length="48h")
    readings.values[get_hours(readings) < 20, 1] = np.nan
    readings.values[get_hours(readings) > 40, 0] = np.nan
    run = run_detector(readings[(readings.sensor % 4 > 0) | (get_hours(readings) > 14)])
    (silence,) = run.alerts
    assert (silence.kind, silence.features[0].name, round(to_hours(silence.started))) == ("silence", "feature1", 40)
    assert np.isfinite(run.get_scores(since=10)).all()


def test_counter_reset_does_not_alert():
    times = create_hours(48)
    rate = 5 + 2 * np.sin(times / 24 * 2 * np.pi) + 0.2 * draw_noise(times, 8)
    total = np.cumsum(rate / 48, axis=0) + 1000 * np.arange(8)
    total[times[:, 0] > 30, 3] -= total[times[:, 0] <= 30, 3][-1]
    assert_scored_without_alerts(run_detector(build_readings(times, 2, energy=total)), since=12)


@pytest.mark.parametrize("kind", ["auto", "angle"])
def test_angle_wraparound_does_not_alert(kind):
    times = create_hours(48)
    direction = (60 * np.sin(times / 5) + 5 * draw_noise(times, 8)) % 360
    assert_scored_without_alerts(
        run_detector(build_readings(times, 2, wind=direction), features={"wind": {"kind": kind}}), since=12
    )


def test_random_switches_do_not_alert():
    times = create_hours(72)
    flips = np.random.default_rng(0).random((len(times), 8)) < 0.1
    assert_scored_without_alerts(run_detector(build_readings(times, 2, running=np.cumsum(flips, axis=0) % 2)), since=14)


def test_rare_switch_pulses_stay_within_budget():
    times = create_hours(96)
    pulses = np.random.default_rng(0).random((len(times), 24)) < 0.02
    assert len(run_detector(build_readings(times, motion=pulses)).opened) <= 2  # the budget is two


@pytest.mark.parametrize("days", [range(7), range(5), [2]], ids=["daily", "working days", "weekly"])
def test_seasonal_pattern_is_suppressed_across_dst_change(days):
    times, zone = create_hours(33 * 24, period=300), ZoneInfo("Europe/Berlin")  # DST begins on day 27
    local = [(datetime.fromtimestamp(START / 1e6, UTC) + timedelta(hours=h)).astimezone(zone) for h in times[:, 0]]
    values = 20 + 0.2 * draw_noise(times, 6)
    values[:, 0] += [3 * (14 <= time.hour < 16 and time.weekday() in days) for time in local]
    values[(times[:, 0] > 32 * 24) & (times[:, 0] < 32 * 24 + 2), 0] += 3  # the same increase, at night
    run = run_detector(build_readings(times, heat=values), timezone="Europe/Berlin", window="2h")
    assert [round(to_hours(alert.time) / 24) for alert in run.opened if to_hours(alert.time) > 15 * 24] == [32]


def drop_unchanged_readings(readings):
    return readings[np.diff(readings.values.reshape(-1, 27), axis=0, prepend=np.nan).ravel() != 0]


def test_on_change_series_are_scored_continuously():
    readings = simulate_network(
        features={"level": Feature(swing=1, weather=0.2, noise=0.03, resolution=0.1)},
        autocorrelation=0.95,
        length="48h",
    )
    assert len(drop_unchanged_readings(readings)) < 0.25 * len(readings)
    assert_scored_without_alerts(run_detector(drop_unchanged_readings(readings)), since=14)


def test_on_change_series_with_few_readings_rarely_time_out():
    features = {"level": Feature(swing=2, weather=0.5, noise=0.05, resolution=0.5)}
    recordings = [
        drop_unchanged_readings(simulate_network(features=features, autocorrelation=0.9, length="24h", seed=s))
        for s in range(8)
    ]
    assert sum(alert.status == "firing" for start in recordings for alert in run_detector(start).silences) <= 2


def test_irregular_unquantized_series_is_not_classified_as_on_change():
    rng, times = np.random.default_rng(0), create_hours(96, period=600)
    values = np.where(rng.random((len(times), 6)) < 0.2, np.nan, 20 + 0.2 * draw_noise(times, 6))
    # One in twenty of this sensor's changes is close to its smallest, which can happen by chance.
    sent = np.flatnonzero(~np.isnan(values[:, 0]))
    values[sent, 0] = 20 + rng.uniform(0.05, 0.3, len(sent)) * (-1) ** np.arange(len(sent))
    values[sent[1::20], 0] = values[sent[:-1:20], 0] + 0.01
    assert run_detector(build_readings(times, heat=values)).alerts == []


@pytest.mark.parametrize("seed", range(6))
def test_quantized_plateau_is_not_classified_as_saturation(seed):
    features = {"level": Feature(swing=1, weather=0.2, noise=0.03, resolution=0.1)}
    assert_scored_without_alerts(
        run_detector(simulate_network(features=features, autocorrelation=0.95, length="14h", seed=seed))
    )
