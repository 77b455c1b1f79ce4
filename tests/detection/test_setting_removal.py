"""Removing or replacing a setting leaves nothing behind that depended on it."""

from dataclasses import replace

import numpy as np
import pytest

from streamdiv import Detector, Layout, Sensor
from streamdiv.detection.settings import DetectionSettings
from streamdiv.simulation import Fault
from tests.detection.scenarios import (
    DetectorRun,
    build_readings,
    create_hours,
    draw_noise,
    get_hours,
    run_detector,
    simulate_network,
)

SETTINGS = DetectionSettings(window="1h")
READINGS = simulate_network(length="30h", faults=[Fault(kind="offset", groups=[5], start="28h", length="2h", size=10)])
TABLE = Layout([Sensor(sensor.name, f"zone-{index % 4}") for index, sensor in enumerate(READINGS.sensors)])


def remove_table(readings, layout, site="default"):
    """Learn for 16 hours with `layout`, and restart without it."""
    detector = run_detector(readings[get_hours(readings) < 16], layout=layout, site=site, finish=False).detector
    run = DetectorRun(Detector.restore(detector.snapshot()))
    return run.add_output(run.detector.reconfigure(SETTINGS, Layout())[0])


@pytest.mark.parametrize("reports_group", [True, False])
def test_sensors_return_to_their_reported_groups_without_a_silence(reports_group):
    sensors = tuple(sensor if reports_group else Sensor(sensor.name) for sensor in READINGS.sensors)
    readings = replace(READINGS, sensors=sensors)
    run = remove_table(readings, TABLE).add_readings(readings[get_hours(readings) >= 16])
    status = run.detector.get_status()
    assert (run.silences, status.sensors) == ([], len(sensors))
    assert {group.name for group in status.groups} == {sensor.group or sensor.name for sensor in sensors}
    assert run.alerted_groups
    assert all(group.startswith("group-5") for group in run.alerted_groups)


def test_site_that_only_the_table_defined_is_left_without_a_silence():
    run = remove_table(READINGS, Layout([Sensor(sensor.name, site="north") for sensor in READINGS.sensors]), "north")
    for second in range(0, 7200, 20):
        run.add_output(run.detector.heartbeat(int(READINGS.time[-1]) + second * 10**6))
    assert (run.alerts, run.detector.sensors) == ([], [])


def test_removing_an_alias_restores_the_reported_name():
    layout = Layout([Sensor("boiler", "cellar")], {"group-1-1": "boiler"})
    run = remove_table(READINGS, layout).add_readings(READINGS[get_hours(READINGS) >= 16])
    assert run.silences == []
    assert {sensor.name for sensor in run.detector.sensors} == {sensor.name for sensor in READINGS.sensors}


def test_valid_range_can_be_removed_at_any_moment_of_a_violation():
    times = create_hours(0.25, period=1)
    values = draw_noise(times, 3)
    values[600:660, 0] += 100
    readings = build_readings(times, level=values)
    detector = run_detector(readings[:1800], window="48s", features={"level": {"valid_range": (-9, 9)}}, finish=False)
    for stop in range(1803, 1983, 3):
        detector.add_readings(readings[stop - 3 : stop])
        run = DetectorRun(Detector.restore(detector.detector.snapshot()))
        run.add_output(run.detector.reconfigure(DetectionSettings(window="48s"), Layout())[0])
        run.add_readings(readings[stop : stop + 150])
        assert all(np.isfinite(feature.expected or 0) for alert in run.alerts for feature in alert.features)
    assert detector.alerts


@pytest.mark.parametrize(
    ("change", "expected"),
    [
        ({"timezone": "Asia/Tokyo"}, ["the daily and weekly patterns, since the timezone changed"]),
        ({"timezone": "UTC"}, []),
        ({"features": {"*": {"kind": "angle"}}}, [f"the features whose kind changed: {READINGS.features[0]}"]),
    ],
)
def test_reconfiguration_names_what_it_resets(change, expected):
    detector = run_detector(READINGS[:2000], finish=False).detector
    assert detector.reconfigure(DetectionSettings(window="1h", **change), Layout())[1] == expected
