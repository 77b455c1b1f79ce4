"""Dismissals and resets are journaled, so they apply after a restart and after a crash."""

import numpy as np
import pytest

from streamdiv.core.errors import UserError
from streamdiv.core.readings import Sensor
from streamdiv.core.times import HOUR
from streamdiv.daemon.sensor_lookup import select_sensor
from streamdiv.daemon.service import Daemon
from streamdiv.detection.detector import Detector
from streamdiv.simulation import Fault, Feature, Scenario, Simulation
from tests.daemon.helpers import WINDOW, build_config, inject_readings, select_anomalies


def simulate_recurring_event(hour):
    """Return the readings before and after `hour`. An event occurs at 4 h and 8 h, and three times as large at 12 h."""
    sizes = {"4h": 10, "8h": 10, "12h": 30}
    faults = [Fault(kind="offset", groups=[2], start=start, length="40m", size=size) for start, size in sizes.items()]
    features = {"temperature": Feature(swing=0, weather=0)}
    scenario = Scenario(
        groups=6, sensors_per_group=2, period="1m", length="13h", features=features, autocorrelation=0, faults=faults
    )
    readings = Simulation(scenario).readings()
    split_index = int(np.searchsorted(readings.time, readings.time[0] + hour * HOUR))
    return readings[:split_index], readings[split_index:]


async def list_offset_hours(daemon):
    anomalies = select_anomalies(incident.alerts[0] for incident in await daemon.list_incidents(history=True))
    return sorted(alert.time.hour for alert in anomalies)


@pytest.mark.parametrize(
    ("hour", "is_undone", "is_replayed", "expected_hours"),
    [(4.5, False, False, [4, 12]), (6, False, True, [4, 12]), (6, True, True, [4, 8, 12])],
)
async def test_dismissal_lasts(tmp_path, broker_url, hour, is_undone, is_replayed, expected_hours):
    config, (before, after) = build_config(tmp_path, broker_url), simulate_recurring_event(hour)
    async with Daemon(config) as daemon:
        await inject_readings(daemon, before)
        (incident,) = await daemon.list_incidents()
        await daemon.dismiss_incident(incident.latest.id)
        correction = await daemon.dismiss_incident(incident.latest.id)
        assert await daemon.list_incidents(open_only=True) == []
        if is_undone:
            await daemon.undo_correction(correction.id)
    if is_replayed:
        (snapshot_path,) = (tmp_path / "state").glob("snapshot-*")
        snapshot_path.unlink()
    async with Daemon(config) as daemon:
        await inject_readings(daemon, after)
        assert await daemon.list_corrections() == ([] if is_undone else [correction])
        assert await list_offset_hours(daemon) == expected_hours


def test_end_of_a_dismissed_event_does_not_alert():
    detector, (before, after) = Detector(window=WINDOW), simulate_recurring_event(6)
    detector.dismiss_incident(detector.update(before).alerts)
    assert {alert.time.hour for alert in detector.update(after).alerts} == {12}


@pytest.mark.parametrize("is_replayed", [False, True])
async def test_reset_ends_the_fault_and_is_undone_after_a_restart(tmp_path, broker_url, is_replayed):
    config, (before, after) = build_config(tmp_path, broker_url), simulate_recurring_event(4.5)
    async with Daemon(config) as daemon:
        await inject_readings(daemon, before)
        (incident,) = await daemon.list_incidents()
        first = await daemon.reset_sensor(None, None, incident.latest.sensors[0])
        await inject_readings(daemon, after[:24])
        second = await daemon.reset_sensor(None, None, incident.latest.sensors[1])
    if is_replayed:
        (snapshot_path,) = (tmp_path / "state").glob("snapshot-*")
        snapshot_path.unlink()
    async with Daemon(config) as daemon:
        assert (await daemon.get_incident(incident.latest.id)).latest.reason == "accepted"
        assert await daemon.list_corrections() == [second, first.model_copy(update={"undoable": False})]
        with pytest.raises(UserError, match=f"cannot be undone: the later correction {second.id}"):
            await daemon.undo_correction(first.id)
        await daemon.undo_correction(second.id)
        await daemon.undo_correction(first.id)
    async with Daemon(config) as daemon:
        assert await daemon.list_corrections() == []
        await inject_readings(daemon, after[24:])
        assert await list_offset_hours(daemon) == [4, 4, 8, 12]


def test_ambiguous_sensor_name_needs_its_site_or_group():
    sensors = [Sensor("t1", group, site) for site, group in (("north", "hall"), ("north", "lab"), ("south", "lab"))]
    assert select_sensor(sensors, None, "hall", "t1") == sensors[0]
    assert select_sensor(sensors, "south", None, "t1") == sensors[2]
    for site, message in (None, "its site: north, south"), ("north", "its group: hall, lab"), ("east", "no site"):
        with pytest.raises(UserError, match=message):
            select_sensor(sensors, site, None, "t1")
