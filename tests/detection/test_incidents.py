"""Grouping faults into incidents, and resolving them."""

from dataclasses import replace

import numpy as np
import pytest

from streamdiv import Sensor, UserError
from streamdiv.simulation import Fault, Feature
from tests.detection.scenarios import (
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    run_detector,
    simulate_network,
    to_hours,
)


def create_offset_fault(groups, start="24h", length="3h", size=8):
    return Fault(kind="offset", groups=groups, start=start, length=length, size=size)


@pytest.mark.parametrize("seed", range(3))
def test_adjacent_faults_are_one_incident(seed):
    run = run_detector(simulate_network(groups=16, seed=seed, faults=[create_offset_fault([5, 6, 7])]))
    assert len({alert.id for alert in run.alerts}) == 1
    assert [alert.seq for alert in run.alerts] == list(range(len(run.alerts)))
    widest = max(run.alerts, key=lambda alert: len(alert.groups))
    assert widest.groups == sorted(run.alerted_groups) == ["group-05", "group-06", "group-07"]
    assert (widest.place.x, widest.place.y, widest.place.radius) == pytest.approx((10, 10, 12), abs=3)
    assert run.alerts[-1].reason == "recovered"


def test_distant_faults_are_separate_incidents():
    run = run_detector(simulate_network(groups=16, faults=[create_offset_fault([1, 16])]))
    assert sorted(alert.groups for alert in run.opened) == [["group-01"], ["group-16"]]


def test_adjacent_incidents_merge_into_oldest():
    faults = [
        create_offset_fault([5], "24h", "5h"),
        create_offset_fault([7], "25h", "4h"),
        create_offset_fault([6], "26h"),
    ]
    run = run_detector(simulate_network(groups=16, faults=faults))
    first, second = run.opened
    (merged,) = [alert for alert in run.alerts if alert.reason == "merged"]
    assert (merged.id, merged.into) == (second.id, first.id)
    assert run.alerts[run.alerts.index(merged) + 1].groups == ["group-05", "group-06", "group-07"]


def test_plume_is_one_moving_incident():
    plume = Fault(kind="plume", groups=[5, 6, 7, 8], start="24h", length="10h", size=12)
    run = run_detector(simulate_network(groups=16, faults=[plume]))
    assert len(run.opened) == 1
    assert (run.alerts[0].groups, run.alerts[-1].groups) == (["group-05"], ["group-08"])
    assert run.alerts[-1].place.x - run.alerts[0].place.x > 25


@pytest.mark.parametrize("faulty_count", [4, 16])
def test_widespread_fault_is_attributed_without_groups_or_positions(faulty_count):
    groups = list(range(1, faulty_count // 4 + 1))  # their sensors share slow variation, and so predict each other
    features = {"level": Feature(local=0.1)}
    readings = simulate_network(
        groups=10, sensors_per_group=4, features=features, faults=[create_offset_fault(groups, size=10)]
    )
    run = run_detector(replace(readings, sensors=tuple(Sensor(sensor.name) for sensor in readings.sensors)))
    assert run.alerted_groups == {sensor.name for sensor in readings.sensors[:faulty_count]}
    assert [alert.reason for alert in run.alerts if alert.reason not in (None, "merged")] == ["recovered"]


def test_site_wide_change_has_site_scope():
    features = {"level": Feature(swing=0, weather=0)}
    run = run_detector(simulate_network(features=features, faults=[create_offset_fault(list(range(1, 10)), size=20)]))
    (alert,) = run.opened
    assert (alert.scope, alert.groups, alert.basis, alert.features[0].change) == ("site", [], "past", "higher")
    assert run.alerts[-1].reason == "recovered"


def test_score_near_threshold_is_one_incident_and_becomes_new_normal():
    run = run_detector(simulate_network(length="66h", faults=[create_offset_fault([5], length="42h", size=2.2)]))
    scores = run.get_scores("group-5", 25, 45)
    assert np.count_nonzero(np.diff(scores >= 1)) > 5
    assert (len(run.opened), run.alerts[-1].reason) == (1, "new-normal")
    assert run.get_scores("group-5", 62).max() < 0.6
    assert {row.group for row in run.detector.list_series_totals() if row.new_normal_difference} == {"group-5"}


def test_accepted_change_does_not_alert_again_but_next_fault_does():
    readings = simulate_network(
        length="50h", faults=[create_offset_fault([5], length="26h"), create_offset_fault([5], start="45h")]
    )
    run = run_detector(readings[get_hours(readings) < 26], finish=False)
    (incident,) = run.detector.list_open_incidents()
    run.add_output(run.detector.accept_incident(incident.id))
    assert (run.alerts[-1].reason, run.detector.list_open_incidents()) == ("accepted", [])
    with pytest.raises(UserError, match="no open incident"):
        run.detector.accept_incident(incident.id)
    run.add_readings(readings[get_hours(readings) >= 26])
    assert [int(to_hours(alert.time)) for alert in run.opened] == [24, 45]


def test_anomaly_stays_open_while_group_is_silent():
    faults = [create_offset_fault([5], length="12h"), Fault(kind="dropout", groups=[5], start="26h", length="10h")]
    run = run_detector(simulate_network(faults=faults))
    assert [(alert.kind, alert.groups) for alert in run.detector.list_open_incidents()] == [
        ("anomaly", ["group-5"]),
        ("silence", ["group-5"]),
    ]
    status = run.detector.get_status().groups[4]
    assert (status.state, round(to_hours(status.unscored_since))) == ("silent", 26)


def test_simultaneous_silences_are_one_incident():
    times = create_hours(20, period=300)
    values = draw_noise(times, 50)
    values[(times[:, 0] > 12) & (times[:, 0] < 16), :40] = np.nan
    run = run_detector(build_readings(times, 5, level=values))
    opened, resolved = run.alerts
    assert (opened.kind, len(opened.sensors), to_hours(opened.started), resolved.reason) == (
        "silence",
        40,
        12,
        "recovered",
    )
    assert to_hours(opened.time) < 13
    assert np.isfinite(run.get_scores("g9", 12, 16)).all()


def test_nightly_gap_is_learned_as_normal_interval():
    times = create_hours(24 * 6, period=300)
    values = draw_noise(times, 6)
    values[times[:, 0] % 24 > 16, 0] = np.nan
    values[times[:, 0] > 24 * 4 + 8, 0] = np.nan
    days = [
        int(to_hours(alert.started) // 24)
        for alert in run_detector(build_readings(times, level=values)).silences
        if alert.seq == 0
    ]
    assert days == [0, 1, 4]
