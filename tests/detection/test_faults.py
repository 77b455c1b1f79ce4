"""Faults are detected, attributed and diagnosed correctly."""

import numpy as np
import pytest

from streamdiv.simulation import Fault, Feature, Simulation, load_scenario
from tests.detection.scenarios import (
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    mask_groups,
    run_detector,
    simulate_network,
    to_hours,
)


def create_fault(kind="offset", groups=(5,), start="24h", length="3h", **options):
    return Fault(kind=kind, groups=list(groups), start=start, length=length, **options)


@pytest.mark.parametrize(
    ("kind", "size", "change"),
    [("offset", 6, "higher"), ("offset", -6, "lower"), ("noise", 4, "noisier"), ("stuck", None, "stuck")],
)
def test_fault_is_attributed_only_to_faulty_group(kind, size, change):
    run = run_detector(simulate_network(features=3, faults=[create_fault(kind, size=size, feature="feature2")]))
    (opened,), last = run.opened, run.anomalies[-1]
    assert run.alerted_groups == {"group-5"}
    assert 24 < to_hours(opened.time) <= 24.75
    assert to_hours(opened.started) == pytest.approx(24, abs=0.25)
    assert (last.features[0].name, last.features[0].change, last.basis) == ("feature2", change, "peers")
    assert (last.status, last.reason) == ("resolved", "recovered")
    assert 27 < to_hours(last.time) <= 28.5


@pytest.mark.parametrize("sensors", [4, 20])
@pytest.mark.parametrize(
    ("kind", "size", "change"),
    [("offset", 4.5, "higher"), ("drift", -10, "lower"), ("noise", 4, "noisier"), ("stuck", None, "stuck")],
)
def test_single_faulty_sensor_is_detected_within_group(sensors, kind, size, change):
    run = run_detector(
        simulate_network(sensors_per_group=sensors, length="30h", faults=[create_fault(kind, size=size, sensors=[3])])
    )
    (opened,), last = run.opened, run.anomalies[-1]
    assert 24 < to_hours(opened.time) <= (26 if kind == "drift" else 25)
    assert [name.rpartition("-")[2].lstrip("0") for name in last.sensors] == ["3"]
    assert (run.alerted_groups, last.features[0].change, last.reason) == ({"group-5"}, change, "recovered")


@pytest.mark.parametrize("state", [0, 1])
def test_switch_that_stops_cycling_is_detected(state):
    times, rng = create_hours(40), np.random.default_rng(0)
    running = (times / rng.uniform(0.25, 1.4, 12) + rng.random(12)) % 1 < 0.4
    running[times[:, 0] > 36, 4] = state
    (alert,) = run_detector(build_readings(times, 3, running=running)).opened
    assert (alert.groups, alert.sensors[0]) == (["g1"], "s04")
    assert 36 < to_hours(alert.time) < 38


@pytest.mark.parametrize("kind", ["second-mode", "relation"])
def test_fault_with_unchanged_mean_and_variance_is_detected(kind):
    faults = [create_fault(kind, start="5h", length="40m", feature="current")]
    run = run_detector(*Simulation(load_scenario("factory", length="6h", faults=faults)), window="10m")
    assert run.alerted_groups == {"line-5"}
    assert run.anomalies[-1].features[0].change in ("shape", "relation")


def test_observed_and_expected_are_in_feature_units():
    readings = simulate_network(faults=[create_fault(size=15, sensors=[2])])
    (alert,) = run_detector(readings, features={"temperature": {"unit": "°C"}}, timezone="Asia/Tokyo").opened
    (feature,) = alert.features
    assert alert.sensors == ["group-5-2"]
    assert feature.observed - feature.expected == pytest.approx(3, abs=0.5)
    assert alert.summary.startswith(f"group-5: temperature {feature.observed:g} °C, expected {feature.expected:g} °C")
    assert alert.summary.endswith("since 3 Mar 09:00 JST")


@pytest.mark.parametrize("parts", [["conditioning", "density"], ["conditioning", "divergence", "density"]])
def test_gross_fault_alerts_within_three_readings(parts):
    faults = [create_fault("noise", start="24h2m", size=100, sensors=[1])]
    (alert,) = run_detector(simulate_network(sensors_per_group=12, length="25h", faults=faults), parts=parts).opened
    assert to_hours(alert.time) <= 24 + (150 + 2 * 75) / 3600 + 1e-6


def test_score_increases_with_fault_size():
    peaks = [
        run_detector(simulate_network(length="26h", faults=[create_fault(size=size)])).get_scores("group-5", 24).max()
        for size in (5, 50, 5000)
    ]
    assert 1 < peaks[0] < peaks[1] / 1.5 < peaks[2] / 2.25


@pytest.mark.parametrize("period", ["75s", "12m"])
def test_long_fault_stays_open_and_is_not_learned(period):
    faults = [create_fault(size=20, length="70h")]
    run = run_detector(simulate_network(length="100h", period=period, groups=6, sensors_per_group=1, faults=faults))
    assert len(run.opened) == 1
    assert np.median(run.get_scores("group-5", 84, 94)) > max(0.8 * np.median(run.get_scores("group-5", 26, 36)), 1)
    assert run.anomalies[-1].reason == "recovered"
    assert to_hours(run.anomalies[-1].time) > 94


def test_repeated_fault_alerts_every_time():
    starts = [20, 29, 38, 47, 56]
    run = run_detector(
        simulate_network(
            length="62h", faults=[create_fault(start=f"{start}h", length="2h", size=4) for start in starts]
        )
    )
    assert [int(to_hours(alert.time)) for alert in run.opened] == starts


def test_fault_during_warmup_does_not_mask_later_fault():
    faults = [create_fault(start="3h", length="100m", size=20), create_fault(start="16h", size=6)]
    (alert,) = [
        alert
        for alert in run_detector(simulate_network(length="20h", faults=faults)).opened
        if to_hours(alert.time) > 8
    ]
    assert (alert.groups, int(to_hours(alert.time))) == (["group-5"], 16)


def test_three_day_inverter_outage_is_one_incident():
    times = create_hours(24 * 7, period=300)
    power = 100 * np.maximum(np.sin((times - 6) / 12 * np.pi), 0) * (1 + 0.02 * draw_noise(times, 10))
    power[(times[:, 0] > 58) & (times[:, 0] < 130), 4] = 0
    run = run_detector(build_readings(times, power=power.round(1)))
    assert (len(run.opened), run.alerted_groups, run.anomalies[-1].reason) == (1, {"g4"}, "recovered")
    assert 130 < to_hours(run.anomalies[-1].time) < 134
    lost = next(row.summed_difference for row in run.detector.list_series_totals() if row.sensor == "s04")
    assert lost == pytest.approx(-3 * 100 * 24 / np.pi, rel=0.1)


def test_degraded_inverter_is_not_resolved_at_night():
    times = create_hours(24 * 6, period=300)
    power = 100 * np.maximum(np.sin((times - 6) / 12 * np.pi), 0) * (1 + 0.02 * draw_noise(times, 10))
    power[times[:, 0] > 58, 4] *= 0.6
    assert [
        alert.status
        for alert in run_detector(build_readings(times, power=power.round(1))).anomalies
        if alert.status != "updated"
    ] == ["firing"]


@pytest.mark.parametrize(("groups", "sensors"), [(1, 1), (1, 4), (2, 1), (2, 3), (3, 1), (3, 3)])
def test_fault_is_detected_at_small_site(groups, sensors):
    features = {"level": Feature(swing=0.1 if groups == 1 else 2, weather=0)}
    faults = [create_fault(groups=[groups], size=10)]
    run = run_detector(simulate_network(groups=groups, sensors_per_group=sensors, features=features, faults=faults))
    assert run.alerted_groups == {f"group-{groups}"}
    assert [int(to_hours(alert.time)) for alert in run.opened] == [24]
    assert 27 < to_hours(run.anomalies[-1].time) < 29


def test_stopped_counter_is_detected():
    times = create_hours(36)
    rate = 5 + 0.2 * draw_noise(times, 8)
    rate[times[:, 0] > 30, 2] = 0
    (alert,) = run_detector(build_readings(times, energy=np.cumsum(rate / 48, axis=0))).opened
    assert alert.groups == ["g2"]
    assert (alert.features[0].observed, alert.features[0].expected) == pytest.approx((0, 5), abs=0.3)


def test_offset_from_start_is_standing_difference():
    run = run_detector(simulate_network(faults=[create_fault(start="0s", length="36h", size=40, sensors=[1])]))
    assert run.alerts == []
    standing_differences = {
        row.sensor: row.standing_difference for row in run.detector.list_series_totals() if row.standing_difference
    }
    assert standing_differences == {"group-5-1": pytest.approx(8, abs=1.5)}


@pytest.mark.parametrize(
    ("feature_settings", "alerts"),
    [
        ({}, 1),
        ({"min_change": 3}, 0),
        ({"min_change": 0.5}, 1),
        ({"direction": "lower"}, 0),
        ({"direction": "higher"}, 1),
    ],
)
def test_min_change_and_direction_filter_alerts(feature_settings, alerts):
    readings = simulate_network(length="27h", faults=[create_fault(size=10)])  # an offset of 2 °C
    assert len(run_detector(readings, features={"temperature": feature_settings}).opened) == alerts


def test_valid_range_alerts_during_warmup():
    readings = simulate_network(length="4h")
    readings.values[mask_groups(readings, "group-2") & (abs(get_hours(readings) - 1.25) < 0.25)] = -127
    opened, resolved = run_detector(readings, features={"temperature": {"valid_range": (-40, 85)}}).alerts
    assert to_hours(opened.time) == pytest.approx(1, abs=0.05)
    assert opened.summary.startswith("group-2: temperature -127, below its limit of -40")
    assert (opened.basis, resolved.reason) == ("range", "recovered")


def test_evidence_compares_fault_with_expected_range():
    run = run_detector(simulate_network(faults=[create_fault(size=15, sensors=[2], length="8h")]))
    evidence = run.evidence[run.anomalies[-1].id, run.anomalies[-1].seq]
    (trace,), densities = evidence.traces, evidence.densities
    during = np.array([to_hours(time) >= 24 for time in evidence.times])
    assert 0.3 < during.mean() < 0.7
    assert (np.array(trace.observed) > trace.high)[during].all()
    assert (np.array(trace.observed) < trace.high)[~during].mean() > 0.9
    assert not any(peer.sensor.startswith("group-5") for peer in evidence.peers)
    assert densities.difference[np.argmax(densities.window)] == pytest.approx(3, abs=0.8)
    assert np.trapezoid(densities.reference, densities.difference) == pytest.approx(1, abs=0.05)


def test_stuck_feature_reported_on_change_is_detected():
    readings = simulate_network(features=2, length="27h", faults=[create_fault("stuck", feature="feature1")])
    values = readings.values.reshape(-1, 27, 2)
    unchanged = (np.diff(values, axis=0, prepend=np.nan) == 0) | (np.random.default_rng(0).random(values.shape) < 0.04)
    values[unchanged] = np.nan
    (alert,) = run_detector(readings).opened
    assert (alert.groups, alert.features[0].name, alert.features[0].change) == (["group-5"], "feature1", "stuck")


@pytest.mark.parametrize("budget", ["7d", "3650d"])
def test_gross_fault_alerts_at_any_budget(budget):
    faults = [create_fault(groups=[2], sensors=[1], start="22s", length="8s", size=40)]
    readings = simulate_network(
        groups=3, sensors_per_group=2, period="85ms", length="30s", autocorrelation=0, faults=faults
    )
    (alert,) = run_detector(readings, window="2s", false_alarm_every=budget).opened
    assert alert.sensors == ["group-2-1"]
    assert to_hours(alert.time) * 3600 < 22.5
