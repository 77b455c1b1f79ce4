import asyncio

import numpy as np

from streamdiv.core.readings import Readings, Sensor
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.embedded import run_embedded_broker
from streamdiv.mqtt.publisher import publish_readings
from streamdiv.mqtt.settings import BrokerSettings


async def test_embedded_broker_delivers_acknowledged_messages_after_the_publisher_disconnects():
    count = 1000
    readings = Readings(np.arange(count), np.zeros(count, np.int32), np.ones((count, 1)), (Sensor("a"),), ("t",))
    async with run_embedded_broker() as url, connect(broker := BrokerSettings(broker=url)) as subscriber:
        await subscriber.subscribe_checked(["sensors/#"])
        assert await publish_readings(broker, [readings]) == count
        async with asyncio.timeout(15):
            payloads = {(await anext(subscriber.messages)).payload for _ in range(count)}
    assert len(payloads) == count
