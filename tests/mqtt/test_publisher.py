import asyncio
import time

import numpy as np
import pytest

from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import DAY, SECOND
from streamdiv.inputs.messages import Decoder, Message
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.errors import BrokerError, BrokerRefusedError
from streamdiv.mqtt.publisher import publish_readings
from streamdiv.mqtt.settings import BrokerSettings
from tests.inputs.messages.helpers import to_rows

SENSORS = (Sensor("a/b+#", "hall/1"), Sensor("alone"), Sensor("$SYS \t é", "%2F", "north", 1.5, -2.0))


def make_readings(count, step=SECOND):
    values = np.random.default_rng(0).normal(size=(count, 3))
    values[::7, 0], values[::11, 1] = np.nan, np.inf
    indices = np.arange(count, dtype=np.int32) % len(SENSORS)
    return Readings(np.arange(count) * step, indices, values, SENSORS, ("temperature", "time", "rssi"))


async def test_readings_arrive_exactly_and_in_order(broker_url):
    broker, readings, progress = BrokerSettings(broker=broker_url), make_readings(600, step=SECOND + 1), []
    async with asyncio.timeout(60), connect(broker) as subscriber:
        await subscriber.subscribe_checked(["sensors/+/+"])
        assert (
            await publish_readings(broker, [readings[:7], readings[7:7], readings[7:]], on_progress=progress.append)
            == 600
        )
        received = [await anext(subscriber.messages) for _ in range(600)]
    assert {message.qos for message in received} == {1}
    assert to_rows(
        Decoder().decode(Message(message.topic.value, message.payload, 0) for message in received).readings
    ) == to_rows([readings])
    assert (progress, progress[-1]) == (sorted(progress), 600)


async def test_speed_paces_the_readings(broker_url):
    async def generate_batches():
        yield make_readings(4, step=60 * SECOND)

    start_time = time.monotonic()
    await publish_readings(BrokerSettings(broker=broker_url), generate_batches(), speed=600)
    assert 0.29 <= time.monotonic() - start_time < 60


async def test_lost_connection_interrupts_pacing(mosquitto):
    waiting = asyncio.Event()
    broker = BrokerSettings(broker=mosquitto.url)
    publish_task = asyncio.create_task(
        publish_readings(broker, [make_readings(2, step=DAY)], speed=1, on_progress=lambda _: waiting.set())
    )
    async with asyncio.timeout(60):
        await waiting.wait()
        mosquitto.stop()
        with pytest.raises(BrokerError, match="lost the connection"):
            await publish_task


async def test_rejected_message_raises(start_mosquitto):
    broker = start_mosquitto(acl="topic read #\n")
    with pytest.raises(BrokerRefusedError, match="Not authorized"):
        await publish_readings(BrokerSettings(broker=broker.url), [make_readings(3)])


async def test_readings_are_published_to_a_broker_with_only_qos_0(start_mosquitto):
    broker, readings = BrokerSettings(broker=start_mosquitto(config="max_qos 0").url), make_readings(600)
    async with asyncio.timeout(60), connect(broker) as client:
        await client.subscribe_checked(["#"])
        assert await publish_readings(broker, [readings]) == len(readings)
        assert {(await anext(client.messages)).qos for _ in range(len(readings))} == {0}
