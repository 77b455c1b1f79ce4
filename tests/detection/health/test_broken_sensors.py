"""Sensors that are plainly broken are named, and working ones are not."""

import numpy as np
import pytest

from streamdiv import Alert
from tests.detection.scenarios import build_readings, create_hours, draw_noise, run_detector, to_hours


def create_climate(length, level=20.0, swing=3.0, sensor_count=8, seed=0):
    """Return times every 5 minutes, and values that follow one daily cycle."""
    times = create_hours(length, period=300)
    values = level + swing * np.sin(times / 24 * 2 * np.pi) + swing / 20 * draw_noise(times, sensor_count, seed)
    return times, values.round(1)


def create_solar(length, sensor_count=10):
    times = create_hours(length, period=300)
    sun = np.maximum(np.sin((times - 6) / 12 * np.pi), 0)
    return times, (100 * sun * (1 + 0.02 * draw_noise(times, sensor_count))).round(1)


def select_hours(times, start, stop=np.inf):
    return (times[:, 0] >= start) & (times[:, 0] < stop)


def run_network(times, **features):
    return run_detector(build_readings(times, **features), window="4h")


def get_diagnosis(alert):
    return alert.sensors, alert.features[0].name, alert.features[0].check


def test_flatline_from_the_start_alerts_and_its_repair_does_not():
    times, values = create_climate(120)
    values[select_hours(times, 0, 72), 3] = -1
    run = run_network(times, level=values)
    opened, resolved = run.alerts
    assert get_diagnosis(opened) == (["s03"], "level", "flatline")
    assert to_hours(opened.time) < 8
    assert (resolved.reason, int(to_hours(resolved.time))) == ("recovered", 73)


@pytest.mark.parametrize("sensor_count", [1, 8])
def test_frozen_site_is_one_incident(sensor_count):
    times, values = create_climate(100, sensor_count=sensor_count)
    values[select_hours(times, 60, 80)] = values[60 * 12]
    run = run_network(times, level=values)
    opened, *others = run.opened
    assert {alert.id for alert in others} == {alert.id for alert in run.alerts if alert.into == opened.id}
    assert {len(alert.sensors) for alert in run.alerts if alert.features[0].check == "flatline"} >= {sensor_count}
    assert 60 < to_hours(opened.time) < 65
    assert 80 < to_hours(run.alerts[-1].time) < 83


def test_saturation_is_a_fault_only_while_the_peers_are_far_from_it():
    times, values = create_climate(120, level=85, swing=25)
    values[select_hours(times, 48), 2] = 100
    run = run_network(times, humidity=values.clip(0, 99.9))
    assert {tuple(alert.sensors) for alert in run.alerts} - {()} == {("s02",)}
    assert "flatline" in {alert.features[0].check for alert in run.alerts}


def test_rail_to_rail_flipping_alerts():
    times, values = create_climate(72, level=60, swing=15)
    rows = select_hours(times, 30)
    values[rows, 1] = np.random.default_rng(0).choice([1, 99.9], rows.sum())
    run = run_network(times, humidity=values)
    assert run.alerted_groups == {"g1"}
    assert to_hours(run.opened[0].time) < 32
    assert run.alerts[-1].features[0].check in ("spikes", "implausible", "outage")


def test_implausible_values_alert_in_the_first_window():
    times, values = create_climate(48)
    values[:, 5] += 47 * np.random.default_rng(0).poisson(1.0, len(times))
    run = run_network(times, temperature=values)
    (opened,) = run.opened
    assert opened.sensors == ["s05"]
    assert to_hours(opened.time) < 4
    assert run.alerts[-1].status != "resolved"


@pytest.mark.parametrize(("name", "value", "check"), [("temperature", -127, "implausible"), ("level", -9999, "outage")])
def test_error_code_alerts_and_trains_nothing(name, value, check):
    times, values = create_climate(100)
    values[select_hours(times, 10, 50), 0] = value
    values[select_hours(times, 90), 0] += 2
    first, second = run_network(times, **{name: values}).opened
    assert get_diagnosis(first) == (["s00"], name, check)
    assert (second.sensors, int(to_hours(second.started)), second.features[0].change) == (["s00"], 90, "higher")


def test_recurring_spikes_are_one_incident_and_a_single_spike_is_none():
    times, values = create_climate(120)
    values[40 * 12 : 100 * 12 : 60, 3], values[70 * 12, 6] = -60, -60
    (opened,) = run_network(times, temperature=values).opened
    assert (*get_diagnosis(opened), opened.recurring) == (["s03"], "temperature", "spikes", True)


def test_real_peaks_of_a_concentration_fail_no_check():
    times, values = create_climate(96, level=450, swing=30)
    for start in 30, 50, 70, 90:
        values[:, 2] += 2000 * select_hours(times, start) * np.exp(-np.maximum(times[:, 0] - start, 0) * 6)
    assert {alert.features[0].check for alert in run_network(times, co2=values).alerts} <= {None}


def test_daily_outage_is_one_recurring_incident_after_its_first_return():
    times, values = create_solar(24 * 8)
    values[(times[:, 0] % 24 >= 10) & (times[:, 0] % 24 < 13), 4] = 0
    run = run_network(times, power=values)
    assert [(alert.sensors, int(to_hours(alert.time)), alert.recurring) for alert in run.opened] == [
        (["s04"], 10, False),
        (["s04"], 34, True),
    ]
    assert [alert.groups for alert in run.alerts[-2:]] == [["g4"], []]
    assert all(Alert.model_validate_json(alert.model_dump_json()) == alert for alert in run.alerts)
    (totals,) = [totals for totals in run.detector.list_series_totals() if totals.failed_seconds]
    lost = create_solar(24 * 8)[1][:, 4].sum() - values[:, 4].sum()
    assert totals.incident_difference == pytest.approx(-lost / 12, rel=0.1)


def test_working_inverters_are_not_named_when_most_are_down():
    times, values = create_solar(24 * 4)
    values[select_hours(times, 82, 85), :7] = 0
    run = run_network(times, power=values)
    (opened,) = run.opened
    assert (
        opened.sensors == [f"s{index:02}" for index in range(7)] == sorted({s for a in run.alerts for s in a.sensors})
    )
    assert opened.features[0].expected == pytest.approx(90, rel=0.1)


def test_loads_that_cycle_have_no_outages():
    times, values = create_climate(96, level=50, swing=20)
    is_on = (times / np.linspace(0.7, 1.9, 8)) % 1 < 0.6
    assert {alert.features[0].check for alert in run_network(times, power=values * is_on).alerts} <= {None}


def test_accepted_constant_does_not_alert_again():
    times, values = create_climate(120)
    values[:, 3] = 12
    readings = build_readings(times, level=values)
    run = run_detector(readings[: len(readings) // 4], window="4h", finish=False)
    run.add_output(run.detector.accept_incident(run.opened[0].id)).add_readings(readings[len(readings) // 4 :])
    assert [alert.reason for alert in run.alerts] == [None, "accepted"]


def test_low_feature_that_then_stops_is_an_anomaly_and_then_a_silence_that_ends_on_time():
    times, values = create_climate(130)
    low = create_climate(130, seed=1)[1]
    low[select_hours(times, 60, 70), 2] -= 3
    low[select_hours(times, 70, 110.3), 2] = np.nan
    run = run_network(times, level=values, flow=low)
    assert [(alert.features[0].name, alert.features[0].change) for alert in run.opened] == [("flow", "lower")]
    opened, resolved = run.silences
    assert (opened.sensors, opened.features[0].name) == (["s02"], "flow")
    assert to_hours(resolved.time) == pytest.approx(110.3, abs=0.1)


def test_silence_by_day_alerts_although_the_night_is_silent_too():
    times, values = create_solar(24 * 6)
    values[values == 0] = np.nan
    values[select_hours(times, 24 * 5 + 9, 24 * 5 + 15), 3] = np.nan
    (opened,) = [
        alert for alert in run_network(times, power=values).silences if alert.sensors == ["s03"] and not alert.seq
    ]
    assert to_hours(opened.time) <= 24 * 5 + 11
