import asyncio
from datetime import timedelta

import pytest
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.receiver import Receiver
from streamdiv.mqtt.settings import BrokerSettings

VERSIONS = ["3.1.1", "5"]


def connect_receiver(url, version, queue):
    return connect(
        BrokerSettings(broker=url, mqtt_version=version),
        client_id="receiver",
        session_expiry=timedelta(hours=1),
        client_type=Receiver,
        on_message=lambda _, *message: queue.put_nowait(message),
    )


async def receive_messages(queue, count):
    return [await asyncio.wait_for(queue.get(), 60) for _ in range(count)]


@pytest.mark.parametrize("version", VERSIONS)
async def test_messages_arrive_as_they_were_published(mosquitto, version):
    long_properties = Properties(PacketTypes.PUBLISH)
    long_properties.UserProperty = ("note", "x" * 300)
    sent = [("a/küche", b"", 0, None), ("a/b", bytes(range(256)) * 1000, 1, None), ("a/c", b"\0", 2, long_properties)]
    queue = asyncio.Queue()
    async with (
        connect(BrokerSettings(broker=mosquitto.url)) as sender,
        connect_receiver(mosquitto.url, version, queue) as receiver,
    ):
        await sender.publish("a/old", b"1", qos=1, retain=True)
        await receiver.subscribe_checked(["a/#"])
        for topic, payload, qos, properties in sent:
            await sender.publish(topic, payload, qos=qos, properties=properties)
        received = [
            (topic, payload, retained, message_id > 0)
            for topic, payload, retained, message_id in await receive_messages(queue, 4)
        ]
    assert received == [
        ("a/old", b"1", True, True),
        *((topic, payload, False, qos > 0) for topic, payload, qos, _ in sent),
    ]


@pytest.mark.parametrize("version", VERSIONS)
async def test_only_unacknowledged_messages_are_redelivered(mosquitto, version):
    queue = asyncio.Queue()
    async with (
        connect(BrokerSettings(broker=mosquitto.url)) as sender,
        connect_receiver(mosquitto.url, version, queue) as receiver,
    ):
        await receiver.subscribe_checked(["a"])
        for payload in "01234":
            await sender.publish_checked("a", payload)
        receiver.acknowledge_messages([message_id for *_, message_id in await receive_messages(queue, 5)][:3])
        assert await receiver.count_in_flight() == 2
    async with connect_receiver(mosquitto.url, version, queue):
        assert [payload for _, payload, *_ in await receive_messages(queue, 2)] == [b"3", b"4"]


@pytest.mark.parametrize("version", VERSIONS)
async def test_unacknowledged_message_is_redelivered_after_a_broker_restart(mosquitto, version):
    queue = asyncio.Queue()
    async with connect_receiver(mosquitto.url, version, queue) as receiver:
        assert not receiver.session_present
        await receiver.subscribe_checked(["readings"])
        await receiver.publish_checked("readings", "first")
        await receive_messages(queue, 1)
    mosquitto.restart()
    async with connect_receiver(mosquitto.url, version, queue) as receiver:
        assert receiver.session_present
        assert [payload for _, payload, *_ in await receive_messages(queue, 1)] == [b"first"]
