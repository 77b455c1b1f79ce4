"""Shared helpers: a small simulated network with one fault, and functions that send it to a daemon and wait."""

import asyncio
import inspect
import json
import time
from functools import cache

import numpy as np

from streamdiv.config import Config
from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_micros
from streamdiv.daemon.codec import drop_unused_sensors, encode_readings
from streamdiv.detection.detector import Detector
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.pipeline import PipelinedClient
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.simulation import Fault, Feature, Scenario, Simulation
from streamdiv.store.journal import Entry

WINDOW = "12m"


@cache
def simulate_readings():
    """Return 3,600 readings with one fault, whose incident opens and resolves."""
    fault = Fault(kind="offset", groups=[2], start="210m", length="40m", size=12)
    stationary = {"temperature": Feature(swing=0, weather=0)}
    scenario = Scenario(
        groups=6, sensors_per_group=2, period="1m", length="5h", features=stationary, autocorrelation=0, faults=[fault]
    )
    return Simulation(scenario).readings()


@cache
def compute_expected_alerts():
    """Return the anomaly alerts of a detector that gets all the readings in one call."""
    alerts = select_anomalies(Detector(window=WINDOW).update(simulate_readings()).alerts)
    assert len({alert.id for alert in alerts}) == 1
    assert (alerts[0].groups, alerts[-1].status) == (["group-2"], "resolved")
    return alerts


def find_mid_incident_index():
    """Return the index of a reading at which the incident is open."""
    middle = (to_micros(compute_expected_alerts()[0].time) + to_micros(compute_expected_alerts()[-1].time)) // 2
    return int(np.searchsorted(simulate_readings().time, middle))


def select_anomalies(alerts):
    return [alert for alert in alerts if alert.kind == "anomaly"]


def build_entries(readings, batch_rows=100):
    batches = (
        drop_unused_sensors(readings[start : start + batch_rows]) for start in range(0, len(readings), batch_rows)
    )
    return [Entry("default", "readings", 0, encode_readings(batch)) for batch in batches]


def build_config(directory, broker, **keys):
    sinks = {"jsonl": {"path": directory / "alerts.jsonl"}} | keys.pop("sinks", {})
    defaults = {"state": directory / "state", "window": WINDOW, "http": "127.0.0.1:0", "sinks": sinks}
    return Config.from_keys(broker=broker, **defaults | keys)


def read_delivered_alerts(directory):
    path = directory / "alerts.jsonl"
    lines = path.read_text().split("\n")[:-1] if path.exists() else []
    return select_anomalies(map(Alert.model_validate_json, lines))


def build_message(seconds, sensor="t1", **values):
    return f"sensors/hall/{sensor}", json.dumps({"time": 1_772_409_600 + seconds, "temperature": 20.5} | values)


async def publish_messages(url, messages, *, qos=1, retain=False):
    is_sequential = qos == 0 or retain
    options = {} if is_sequential else {"client_type": PipelinedClient, "max_inflight_messages": 0}
    async with connect(BrokerSettings(broker=url), **options) as client:
        for topic, payload in messages:
            if is_sequential:
                await client.publish(topic, payload, qos=qos, retain=retain)
                continue
            if client.is_window_full:
                await client.wait_for_window()
            client.enqueue_message(topic, payload.encode() if isinstance(payload, str) else payload)
        if not is_sequential:
            await client.flush()


async def wait_until(condition, timeout_seconds=120):
    """Return the first truthy result of `condition`. The timeout allows for compilation on a busy machine."""
    deadline = time.monotonic() + timeout_seconds
    while True:
        value = condition()
        if value := await value if inspect.isawaitable(value) else value:
            return value
        assert time.monotonic() < deadline, f"the condition was not met within {timeout_seconds} s"
        await asyncio.sleep(0.03)


async def wait_for_status(daemon, condition):
    async def check_status():
        status = await daemon.get_status()
        return condition(status) and status

    return await wait_until(check_status)


async def wait_until_processed(daemon, message_count):
    """Return the status once `message_count` messages in total have been received and processed."""
    await wait_for_status(daemon, lambda status: status.messages >= message_count)
    writer, consumer = daemon._writer, daemon._consumer
    await wait_until(lambda: writer._commit_start_time is None and consumer.position == writer.last_position)
    return await daemon.get_status()


async def inject_entries(daemon, entries):
    """Write `entries` to the journal, bypassing the broker, and wait until they are processed."""
    await daemon._consumer.wait_for_position(await daemon._writer.commit_entries(entries))


async def inject_readings(daemon, readings):
    await inject_entries(daemon, build_entries(readings))
