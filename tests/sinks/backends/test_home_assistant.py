import asyncio
import json
import re

from aiomqtt import Topic

from streamdiv.sinks.settings import SinkSettings
from streamdiv.sinks.test_alert import send_test_alerts
from tests.sinks.helpers import MemoryOutbox, make_alert, make_tick, read_retained_messages, run_dispatcher, wait_until

SINKS = {"homeassistant": {}, "mqtt": {"enabled": False}}


async def read_entity_states(url):
    """Return each entity's state by name, following the discovery messages as Home Assistant does."""
    payloads, states = await read_retained_messages(url, "#"), {}
    for topic, payload in payloads.items():
        if topic.startswith("homeassistant/"):
            assert re.fullmatch(r"homeassistant/binary_sensor/[\w-]+/[\w-]+/config", topic, re.ASCII)
            entity = json.loads(payload)
            is_online = payloads[entity["availability_topic"]] == "online"
            states[entity["name"]] = (
                json.loads(payloads[entity["state_topic"]])["state"] if is_online else "unavailable"
            )
    return states


async def test_entity_states_track_incidents_across_restarts(start_mosquitto):
    broker, outbox = start_mosquitto(), MemoryOutbox()
    names = ["Any incident", "hall 2", "hall/2", "Küche"]
    async with run_dispatcher(outbox, broker=broker.url, sinks=SINKS) as dispatcher:
        dispatcher.publish_scores("default", [make_tick(**dict.fromkeys(names[1:], 0.0))])
        await dispatcher.commit_alerts()
        assert await read_entity_states(broker.url) == dict.fromkeys(names, "OFF")
        await dispatcher.commit_alerts(make_alert("a", groups=["hall 2"]), make_alert("b", groups=["Küche"]))
        await dispatcher.commit_alerts(
            make_alert("a", 1, groups=["hall/2", "Küche"]), make_alert("b", 1, "resolved", groups=["Küche"])
        )
        expected = dict.fromkeys(names, "ON") | {"hall 2": "OFF"}
        assert await read_entity_states(broker.url) == expected
        broker.restart()
        await wait_until(lambda: dispatcher.get_statuses()[0].failures and not dispatcher.get_statuses()[0].error)
        assert await read_entity_states(broker.url) == expected
    async with asyncio.timeout(60):
        while await read_entity_states(broker.url) != dict.fromkeys(names, "unavailable"):  # noqa: ASYNC110
            await asyncio.sleep(0.02)
    async with run_dispatcher(outbox, broker=broker.url, sinks=SINKS) as dispatcher:
        await dispatcher.commit_alerts(make_alert("a", 2, "resolved", groups=["hall/2", "Küche"]))
        assert await read_entity_states(broker.url) == dict.fromkeys(names, "OFF")


async def test_synthetic_alert_does_not_change_a_running_daemons_entities(mosquitto):
    async with run_dispatcher(broker=mosquitto.url, sinks=SINKS) as dispatcher:
        await dispatcher.commit_alerts(make_alert())
        before = await read_retained_messages(mosquitto.url, "#")
        assert await send_test_alerts(SinkSettings(broker=mosquitto.url, sinks=SINKS)) == {"homeassistant": None}
        assert await read_retained_messages(mosquitto.url, "#") == before


async def test_own_topics_cover_all_published_topics(mosquitto):
    settings = {"broker": mosquitto.url, "sinks": {"homeassistant": {"prefix": "a/b"}, "mqtt": {"prefix": "c"}}}
    async with run_dispatcher(**settings) as dispatcher:
        await dispatcher.commit_alerts(make_alert())
        topics = await read_retained_messages(mosquitto.url, "#")
    assert len(topics) == 6
    assert all(
        any(Topic(topic).matches(own_topic) for own_topic in SinkSettings(**settings).own_topics) for topic in topics
    )
