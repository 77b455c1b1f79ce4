"""The history of a running daemon, through its HTTP API."""

from contextlib import asynccontextmanager

import httpx
import numpy as np
import pytest

from streamdiv.core.times import to_datetime
from streamdiv.daemon.service import Daemon
from streamdiv.detection.detector import Detector
from streamdiv.web.server import serve_http
from tests.daemon.helpers import WINDOW, build_config, find_mid_incident_index, inject_readings, simulate_readings


@asynccontextmanager
async def run_daemon_with_client(config):
    async with (
        Daemon(config) as daemon,
        serve_http(daemon, config.web) as url,
        httpx.AsyncClient(base_url=url, trust_env=False) as client,
    ):
        yield daemon, client


async def test_history_equals_the_annotations_across_a_restart(tmp_path, broker_url):
    readings, split_index, config = simulate_readings(), find_mid_incident_index(), build_config(tmp_path, broker_url)
    sensor = next(sensor for sensor in readings.sensors if sensor.group == "group-2")
    expected_rows = [
        (slot.time[row], slot.value[row], slot.expected[row], slot.flag[row])
        for slot in Detector(window=WINDOW, annotate=True).update(readings).annotations
        for row, index in enumerate(slot.sensor)
        if slot.sensors[index].name == sensor.name
    ]
    times, values, expected, flags = map(list, zip(*expected_rows, strict=True))
    async with Daemon(config) as daemon:
        await inject_readings(daemon, readings[:split_index])
    async with run_daemon_with_client(config) as (daemon, client):
        await inject_readings(daemon, readings[split_index:])

        async def get_history(**query):
            query = {"sensor": sensor.name, "feature": "temperature"} | query
            return (await client.get("/api/history", params=query)).json()

        history = await get_history()
        assert (history["value"], history["flag"]) == (values, flags)
        assert set(flags) >= {1, 2, 3}
        assert np.array(history["expected"], float) == pytest.approx(expected, abs=0.01, nan_ok=True)
        since, until = (to_datetime(times[index]).isoformat() for index in (10, 19))
        assert (await get_history(group="group-2", since=since, until=until))["value"] == values[10:20]
        thinned = (await get_history(points=20))["value"]
        assert (len(thinned) <= 20, min(thinned), max(thinned)) == (True, min(values), max(values))
        assert (await get_history(sensor="unknown"))["time"] == []
        assert "since" in (await get_history(since="yesterday"))["error"]
        series = (await client.get("/api/series", params={"group": "group-2"})).json()
        assert [totals["group"] for totals in series] == ["group-2"] * 2


async def test_zero_retention_records_nothing(tmp_path, broker_url):
    async with Daemon(build_config(tmp_path, broker_url, history="0s")) as daemon:
        await inject_readings(daemon, simulate_readings()[:1000])
        sensor_name = simulate_readings().sensors[0].name
        assert not len(await daemon.get_history("default", None, sensor_name, "temperature", None, None))


async def test_open_incident_has_its_current_peak(tmp_path, broker_url):
    readings, detector = simulate_readings()[: find_mid_incident_index()], Detector(window=WINDOW)
    last_alert = detector.update(readings).alerts[-1]
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        await inject_readings(daemon, readings)
        (incident,) = await daemon.list_incidents()
    assert incident.latest.peak == detector.list_open_incidents()[0].peak > last_alert.peak
