"""Each cause is its own incident, and an alert's words agree with its numbers."""

import numpy as np
import pytest

from streamdiv.simulation import Fault
from tests.detection.scenarios import build_readings, create_hours, draw_noise, run_detector, simulate_network, to_hours


def create_fault(kind="offset", groups=(5,), start="24h", length="6h", **fields):
    return Fault(kind=kind, groups=list(groups), start=start, length=length, **fields)


def create_rooms(length, seed=0, level=20, noise=0.2):
    times = create_hours(length)
    return times, level + 10 * noise * np.sin(times / 24 * 2 * np.pi) + noise * draw_noise(times, 8, seed)


def test_brief_peak_is_higher_and_its_end_is_no_fault():
    times, values = create_rooms(40, level=50, noise=4)
    values[(times[:, 0] > 30) & (times[:, 0] < 30.1), 3] = 670 + draw_noise(times, 1)[:4, 0]
    alerts = run_detector(build_readings(times, pm25=values)).alerts
    assert {(alert.groups[0], alert.features[0].change) for alert in alerts} == {("g3", "higher")}
    assert all(alert.features[0].observed > alert.features[0].expected for alert in alerts)


def test_summary_follows_a_growing_difference():
    times, values = create_rooms(46)
    values[:, 2] += 8 * np.clip((times[:, 0] - 28) / 3, 0, 1)
    (feature,) = run_detector(build_readings(times, temperature=values)).alerts[-1].features
    assert feature.observed - feature.expected == pytest.approx(8, rel=0.35)


def test_low_room_and_stuck_neighbor_are_two_incidents():
    run = run_detector(simulate_network(faults=[create_fault(size=-10), create_fault("stuck", groups=[6])]))
    last_alerts = {alert.id: alert for alert in run.anomalies}.values()
    assert sorted((alert.groups, alert.features[0].change) for alert in last_alerts) == [
        (["group-5"], "lower"),
        (["group-6"], "stuck"),
    ]


def test_later_fault_in_another_feature_is_its_own_incident():
    faults = [
        create_fault(size=10, length="10h", feature="feature1"),
        create_fault(size=10, start="29h", feature="feature2"),
    ]
    run = run_detector(simulate_network(features=2, faults=faults))
    assert [(alert.features[0].name, int(to_hours(alert.time))) for alert in run.opened] == [
        ("feature1", 24),
        ("feature2", 29),
    ]


def test_offset_of_a_coarse_sensor_is_not_stuck():
    times, values = create_rooms(44, noise=0.03)
    values[times[:, 0] > 30, 1] += 1.2
    alerts = run_detector(build_readings(times, temperature=values.round(1))).alerts
    assert {alert.features[0].change for alert in alerts} == {"higher"}


def test_counter_alert_gives_a_rate_that_is_possible():
    times = create_hours(36)
    rate = 5 + 0.2 * draw_noise(times, 8)
    rate[times[:, 0] > 30, 2] = 0.1
    (alert,) = run_detector(
        build_readings(times, total=np.cumsum(rate / 48, axis=0)), features={"total": {"unit": "kWh"}}
    ).opened
    assert alert.summary.startswith("g2: total 0.1 kWh/h, expected ")
    assert alert.features[0].expected == pytest.approx(5, abs=0.3)


def test_momentary_zero_of_a_counter_does_not_alert():
    times = create_hours(36)
    totals = 40_000 + np.cumsum((12 + 0.1 * draw_noise(times, 8)) / 48, axis=0)
    totals[30 * 48, 2] = 0
    assert run_detector(build_readings(times, total=totals)).alerts == []


@pytest.mark.parametrize(
    ("name", "settings", "count"), [("temperature", {}, 0), ("temperature", {"min_change": 0}, 1), ("level", {}, 1)]
)
def test_difference_below_the_usual_accuracy_does_not_alert_by_default(name, settings, count):
    times, values = create_rooms(36, noise=0.02)
    values[times[:, 0] > 30, 4] += 0.2
    run = run_detector(build_readings(times, **{name: values}), features={name: settings})
    assert len(run.opened) == count
    assert (run.get_scores("g4", since=30).max() >= 1) == bool(count)


@pytest.mark.parametrize("settings", [{"min_change": 1.5}, {"direction": "lower"}, {"valid_range": (19, 23)}])
def test_setting_never_adds_a_statistical_alert(settings):
    faults = [create_fault(size=6, length="2h"), create_fault(size=-12, groups=[1], start="28h", length="2h")]
    readings = simulate_network(tails=3, autocorrelation=0.9, faults=faults)
    default, limited = (
        run_detector(readings, false_alarm_every="6h", features={"temperature": s}) for s in ({}, settings)
    )
    onsets = [
        {(alert.started, *alert.groups[:1]) for alert in run.opened if alert.basis != "range"}
        for run in (default, limited)
    ]
    assert onsets[1] <= onsets[0]
    assert len(onsets[0]) >= 2


def test_standing_difference_is_found_among_widely_spread_peers():
    times, values = create_rooms(30, level=390, noise=5)
    values += [-280, -60, -40, -10, 10, 30, 60, 80]
    totals = run_detector(build_readings(times, co2=values)).detector.list_series_totals()
    assert [row.sensor for row in totals if row.standing_difference] == ["s00"]
