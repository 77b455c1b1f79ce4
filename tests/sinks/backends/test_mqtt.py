import asyncio
import json

import pytest

from streamdiv.core.alerts import Alert
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.settings import BrokerSettings
from tests.mqtt.mock_broker import MockBroker
from tests.sinks.helpers import MemoryOutbox, make_alert, make_tick, read_retained_messages, run_dispatcher, wait_until


async def test_alerts_are_published_at_qos_1_with_a_link(broker_url):
    async with asyncio.timeout(60), connect(BrokerSettings(broker=broker_url)) as client:
        await client.subscribe_checked(["streamdiv/alerts/#"])
        async with run_dispatcher(broker=broker_url, dashboard_url="https://gateway.example/sd/") as dispatcher:
            await dispatcher.commit_alerts(make_alert(site="Küche/#+\0%"))
        message = await anext(client.messages)
    assert (message.topic.value, message.qos) == ("streamdiv/alerts/Küche%2F%23%2B%00%25/anomaly", 1)
    assert Alert.model_validate_json(message.payload) == make_alert(
        site="Küche/#+\0%", url="https://gateway.example/sd/#/incident/a1"
    )


async def test_open_incidents_are_retained_again_after_a_broker_restart(start_mosquitto):
    broker = start_mosquitto()
    async with run_dispatcher(broker=broker.url) as dispatcher:
        await dispatcher.commit_alerts(
            make_alert("a"), make_alert("b"), make_alert("b", 1), make_alert("a", 1, "resolved")
        )
        expected = {"streamdiv/open/default/b": make_alert("b", 1).model_dump_json()}
        assert await read_retained_messages(broker.url, "#") == expected
        broker.restart()
        await wait_until(lambda: dispatcher.get_statuses()[0].failures and not dispatcher.get_statuses()[0].error)
        assert await read_retained_messages(broker.url, "#") == expected


async def test_stale_retained_incident_is_cleared_after_a_broker_crash(mosquitto):
    async with run_dispatcher(broker=mosquitto.url) as dispatcher:
        await dispatcher.commit_alerts(make_alert())
        mosquitto.restart()
        await dispatcher.commit_alerts(make_alert(seq=1, status="resolved"))
        await wait_until(lambda: dispatcher.get_statuses()[0].delivered == 2)
        failures = dispatcher.get_statuses()[0].failures
        mosquitto.stop(9)
        mosquitto.start()
        await wait_until(
            lambda: dispatcher.get_statuses()[0].failures > failures and not dispatcher.get_statuses()[0].error
        )
        assert await read_retained_messages(mosquitto.url, "#") == {}


async def test_alert_rejected_by_the_broker_is_not_counted_as_delivered(start_mosquitto):
    async with run_dispatcher(broker=start_mosquitto(acl="topic read #\n").url) as dispatcher:
        await dispatcher.commit_alerts(make_alert())
        (status,) = dispatcher.get_statuses()
    assert (status.position, status.delivered) == (0, 0)
    assert "Not authorized" in status.error


async def test_alerts_are_delivered_when_the_acl_denies_retained_topics(start_mosquitto):
    async with run_dispatcher(broker=start_mosquitto(acl="topic streamdiv/alerts/#\n").url) as dispatcher:
        await dispatcher.commit_alerts(make_alert())
        assert dispatcher.get_statuses()[0].delivered == 1


async def test_scores_are_published_when_enabled(broker_url):
    sinks = {"wall": {"type": "mqtt", "prefix": "wall", "scores": True, "groups": ["a", "b"]}}
    async with asyncio.timeout(60), connect(BrokerSettings(broker=broker_url)) as client:
        await client.subscribe_checked(["+/scores/#"])
        async with run_dispatcher(broker=broker_url, sinks=sinks) as dispatcher:
            dispatcher.publish_scores("north", [make_tick(1, a=0.25, b=float("nan"), c=3), make_tick(2, a=1)])
            messages = [await anext(client.messages) for _ in range(2)]
    assert [message.topic.value for message in messages] == ["wall/scores/north"] * 2
    expected = {"time": "2024-05-06T13:00:00Z", "site": "north", "scores": {"a": 0.25, "b": None}}
    assert json.loads(messages[0].payload) == expected


MANY_SENSORS = [f"sensor-{index}" for index in range(1000)]


@pytest.mark.parametrize(
    ("restriction", "warning", "is_truncated"),
    [("retain_available false", "retain", False), ("max_qos 0", "QoS 0", False), ("max_packet_size 4000", "", True)],
)
async def test_limits_in_the_connack_are_obeyed(start_mosquitto, restriction, warning, is_truncated):
    url = start_mosquitto(config=restriction).url
    async with asyncio.timeout(60), connect(BrokerSettings(broker=url)) as client:
        await client.subscribe_checked(["streamdiv/alerts/#"])
        async with run_dispatcher(broker=url, sinks={"homeassistant": {}}) as dispatcher:
            await dispatcher.commit_alerts(make_alert(sensors=MANY_SENSORS))
            statuses = dispatcher.get_statuses()
        assert [(status.delivered, status.failures) for status in statuses] == [(1, 0), (1, 0)]
        received = json.loads((await anext(client.messages)).payload)
    assert warning in " ".join(statuses[0].warnings)
    assert ("omitted" in received) == is_truncated
    assert len(received["sensors"]) + received.get("omitted", {"sensors": 0})["sensors"] == len(MANY_SENSORS)


async def test_alert_that_cannot_fit_the_packet_size_becomes_a_dead_letter(start_mosquitto):
    outbox = MemoryOutbox()
    async with run_dispatcher(outbox, broker=start_mosquitto(config="max_packet_size 4000").url) as dispatcher:
        await dispatcher.commit_alerts(make_alert("long", summary="x" * 5000), make_alert("short"))
        assert dispatcher.get_statuses()[0].delivered == 1
    assert "maximum packet size of 4,000 bytes" in outbox.dead_letters["long", 0]


@pytest.mark.parametrize(("limit", "sensor_count"), [({"allows_retain": False}, 2), ({"max_payload": 8000}, 1000)])
async def test_undeclared_limits_are_inferred_from_disconnects(limit, sensor_count):
    async with MockBroker(**limit).serve() as broker, run_dispatcher(broker=broker.url, mqtt_version="3.1.1") as sinks:
        await sinks.commit_alerts(make_alert(sensors=MANY_SENSORS[:sensor_count]))
        await wait_until(lambda: sinks.get_statuses()[0].delivered)
    topic, payload = broker.messages[-1]
    assert (topic, Alert.model_validate_json(payload).id) == ("streamdiv/alerts/default/anomaly", "a1")


async def test_undeclared_size_limit_of_mosquitto_blocks_no_later_alert(start_mosquitto):
    async with run_dispatcher(broker=start_mosquitto(config="message_size_limit 8000").url) as dispatcher:
        await dispatcher.commit_alerts(make_alert("a", sensors=MANY_SENSORS), make_alert("b"))
        await wait_until(lambda: dispatcher.get_statuses()[0].position == 2)
        assert dispatcher.get_statuses()[0].delivered
