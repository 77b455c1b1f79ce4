import asyncio
import re
from contextlib import aclosing, asynccontextmanager
from datetime import timedelta

import pytest

import streamdiv
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.embedded import find_free_port
from streamdiv.mqtt.settings import BrokerSettings
from tests.sinks.helpers import make_alert, run_dispatcher, run_in_background, wait_until


@asynccontextmanager
async def run_subscriber(url, **options):
    received, ready = [], asyncio.Event()

    async def collect_alerts():
        async with aclosing(streamdiv.subscribe(url, on_connect=ready.set, **options)) as alerts:
            async for alert in alerts:
                received.append(alert)

    async with run_in_background(collect_alerts()):
        await wait_until(ready.is_set)
        yield received


async def publish_payloads(url, *payloads):
    async with connect(BrokerSettings(broker=url)) as client:
        for payload in payloads:
            await client.publish_checked("streamdiv/alerts/default/anomaly", payload)


async def test_late_subscriber_receives_open_incidents_then_new_alerts(broker_url):
    async with run_dispatcher(broker=broker_url) as dispatcher:
        await dispatcher.commit_alerts(
            make_alert("a"), make_alert("b"), make_alert("a", 1, "resolved"), make_alert("b", 1)
        )
        async with (
            run_subscriber(broker_url) as open_and_new,
            run_subscriber(broker_url, include_open=False) as only_new,
        ):
            new = [make_alert("b", 2, "resolved"), make_alert("c")]
            await dispatcher.commit_alerts(*new)
            await wait_until(lambda: new[-1] in open_and_new and new[-1] in only_new)
    assert (open_and_new, only_new) == ([make_alert("b", 1), *new], new)


async def test_duplicates_and_non_alerts_are_skipped(broker_url, caplog):
    first, second, last = (alert.model_dump_json() for alert in (make_alert(), make_alert(seq=1), make_alert("z")))
    async with run_subscriber(broker_url) as received:
        await publish_payloads(
            broker_url, first, first, b"\xff", second, first, "{}", second, last[:-1] + ', "newer": 1}'
        )
        await wait_until(lambda: make_alert("z") in received)
    assert received == [make_alert(), make_alert(seq=1), make_alert("z")]
    assert caplog.text.count("not alerts") == 1


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_alert_published_while_reconnecting_is_not_missed(mosquitto, version):
    async with run_subscriber(mosquitto.url, mqtt_version=version) as received:
        mosquitto.restart()
        await publish_payloads(mosquitto.url, make_alert().model_dump_json())
        assert await wait_until(lambda: received) == [make_alert()]


async def test_subscriber_with_client_id_receives_alerts_published_between_runs(mosquitto):
    async with run_subscriber(mosquitto.url, client_id="pager"):
        pass
    await publish_payloads(mosquitto.url, make_alert().model_dump_json())
    async with run_subscriber(mosquitto.url, client_id="pager") as received:
        assert await wait_until(lambda: received) == [make_alert()]


async def test_subscriber_without_client_id_leaves_no_session(mosquitto):
    async with run_subscriber(mosquitto.url):
        client_id = (await wait_until(lambda: re.search(r" as (streamdiv\w+)", mosquitto.log.read_text())))[1]
    async with connect(
        BrokerSettings(broker=mosquitto.url), client_id=client_id, session_expiry=timedelta(1)
    ) as successor:
        assert not successor.session_present


async def test_first_connection_failure_is_raised():
    with pytest.raises(streamdiv.UserError, match="connection refused"):
        await anext(streamdiv.subscribe(f"mqtt://127.0.0.1:{find_free_port()}"))
    with pytest.raises(streamdiv.UserError, match="broker: the broker's URL must be"):
        await anext(streamdiv.subscribe("localhost"))
