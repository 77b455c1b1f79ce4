import asyncio
import json
from dataclasses import replace

import numpy as np
import pytest

from streamdiv.core.readings import Sensor
from streamdiv.core.times import to_datetime
from streamdiv.daemon.service import Daemon
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.sinks import annotation_queue
from streamdiv.sinks.annotation_queue import AnnotationQueue
from tests.daemon.helpers import build_config, find_mid_incident_index, inject_readings, simulate_readings
from tests.sinks.helpers import run_dispatcher
from tests.store.test_history import make_annotations


def test_values_of_one_sensor_and_time_form_one_reading():
    slot = replace(
        make_annotations(0, length=2, period=1, sensor_count=4),
        sensor=np.array([0, 1, 0, 1] * 2),
        feature=np.array([0, 0, 1, 1] * 2),
        features={0: "level", 1: "flow"},
        expected=np.full(8, 21.4, np.float32),
    )
    queue = AnnotationQueue()
    queue.append_slot("north", slot)
    readings = queue.pop_readings(3) + queue.pop_readings(3)
    assert [(reading.time, reading.sensor) for reading in readings] == [(0, "t0"), (0, "t1"), (1, "t0"), (1, "t1")]
    assert [value["value"] for value in readings[1].features.values()] == slot.value[[1, 3]].tolist()
    assert readings[1].features["flow"]["expected"] == 21.4


async def test_full_queue_drops_the_oldest_and_warns(broker_url, monkeypatch):
    monkeypatch.setattr(annotation_queue, "MAX_QUEUED_VALUES", 2)
    slots = [replace(make_annotations(time, 1, 1, 1), sensors={0: Sensor("a/#", "hall")}) for time in range(5)]
    async with (
        asyncio.timeout(60),
        run_dispatcher(broker=broker_url, sinks={"mqtt": {"annotations": True}}) as dispatcher,
        connect(BrokerSettings(broker=broker_url)) as client,
    ):
        await client.subscribe_checked(["streamdiv/annotations/#"])
        dispatcher.publish_annotations("north", slots)
        message = await anext(client.messages)
        await dispatcher.drain(timeout=60)
    assert message.topic.value == "streamdiv/annotations/north/hall/a%2F%23"
    assert json.loads(message.payload)["time"].endswith(".000003Z")
    assert "annotations were dropped" in dispatcher.get_statuses()[0].warnings[0]


async def test_daemon_publishes_annotations_only_where_enabled(tmp_path, broker_url):
    sinks = {"mqtt": {}, "lake": {"type": "mqtt", "prefix": "lake", "annotations": True, "groups": ["group-2"]}}
    config, readings = build_config(tmp_path, broker_url, sinks=sinks), simulate_readings()[: find_mid_incident_index()]
    async with asyncio.timeout(120), Daemon(config) as daemon, connect(config.messages) as client:
        await client.subscribe_checked(["+/annotations/#"])
        await inject_readings(daemon, readings)
        rows = await daemon.get_history("default", "group-2", "group-2-1", "temperature", None, None)
        messages = [await anext(client.messages) for _ in range(2 * len(rows))]
    assert {message.topic.value for message in messages} == {
        f"lake/annotations/default/group-2/group-2-{number}" for number in (1, 2)
    }
    payloads = [json.loads(message.payload) for message in messages if message.topic.value.endswith("-1")]
    values = [payload["features"]["temperature"] for payload in payloads]
    assert payloads[0]["time"] == f"{to_datetime(rows['time'][0]):%Y-%m-%dT%H:%M:%SZ}"
    assert [(value["value"], value["flag"]) for value in values] == rows[["value", "flag"]].tolist()
    assert (values[0]["expected"], values[-1]["expected"]) == (None, pytest.approx(rows["expected"][-1]))
