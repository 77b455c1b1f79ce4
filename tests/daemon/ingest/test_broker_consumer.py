"""Brokers that restrict their clients."""

import shutil
import ssl

import pytest
from paho.mqtt.client import DISCONNECT

from streamdiv.cli.output.daemon import build_status_rows
from streamdiv.core.errors import UserError
from streamdiv.daemon.degradation import monitor
from streamdiv.daemon.ingest import broker_consumer
from streamdiv.daemon.service import Daemon
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.web.metrics import render_metrics
from tests.daemon.helpers import build_config, wait_for_status, wait_until
from tests.mqtt.mock_broker import MockBroker, write_packet

SESSION_TAKEN_OVER = b"\x8e\0"


@pytest.fixture(autouse=True)
def shorten_delays(monkeypatch):
    monkeypatch.setattr(broker_consumer, "_MIN_RECONNECT_SECONDS", 0)
    monkeypatch.setattr(monitor, "POLL_SECONDS", 0.05)


@pytest.mark.parametrize(("version", "acknowledges_sys"), [("5", False), ("3.1.1", False), ("5", True)])
async def test_daemon_starts_where_sys_and_long_subscribe_packets_disconnect(tmp_path, version, acknowledges_sys):
    subscriptions = [{"topic": f"plant{index}/{{sensor}}"} for index in range(10)]
    async with MockBroker(acknowledges_sys=acknowledges_sys).serve() as broker:
        config = build_config(tmp_path, broker.url, mqtt_version=version, subscriptions=subscriptions)
        async with Daemon(config) as daemon:
            status = await daemon.get_status()
    assert (status.health.ok, status.brokers[0].sessions_lost, status.brokers[0].warnings) == (True, 0, [])
    assert broker.filters == [f"plant{index}/+" for index in range(10)]


async def test_reduced_qos_and_session_expiry_are_reported(tmp_path, caplog):
    async with (
        MockBroker(granted_qos=0, SessionExpiryInterval=3600).serve() as broker,
        Daemon(build_config(tmp_path, broker.url)) as daemon,
    ):
        status = await daemon.get_status()
    for text in (caplog.text, str(list(build_status_rows(status.model_dump(mode="json"))))):
        assert "grants only QoS 0 for sensors/+/+" in text
        assert "session expiry of 1h" in text
    assert f'streamdiv_broker_warnings{{broker="{broker.url}",name="main"}} 2' in render_metrics(status).decode()


async def test_broker_without_wildcards_is_named_as_the_cause(tmp_path):
    async with MockBroker(WildcardSubscriptionAvailable=0).serve() as broker:
        with pytest.raises(UserError, match="does not support wildcards"):
            async with Daemon(build_config(tmp_path, broker.url)):
                pass


async def test_alpn_is_offered(certificates):
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificates.server_cert, certificates.server_key)
    context.set_alpn_protocols(["x-amzn-mqtt-ca"])
    async with (
        MockBroker().serve(context) as broker,
        connect(BrokerSettings(broker=broker.url, ca_file=certificates.ca, alpn="x-amzn-mqtt-ca")),
    ):
        assert broker.alpn == "x-amzn-mqtt-ca"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ({"broker": "mqtts://localhost:443", "cert_file": "client.pem"}, ["x-amzn-mqtt-ca", "mqtt"]),
        ({"broker": "mqtts://localhost:443"}, ["mqtt"]),
        ({"broker": "mqtts://localhost"}, []),
        ({"broker": "wss://localhost"}, []),
    ],
)
def test_alpn_is_the_default_for_mqtt_on_port_443(keys, expected):
    assert BrokerSettings(**keys).select_alpn_protocols() == expected


async def test_two_daemons_on_copies_of_one_state_name_the_client_id(tmp_path, mosquitto, caplog):
    async with Daemon(build_config(tmp_path / "a", mosquitto.url)) as daemon:
        client_id = daemon._writer.state.client_id
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    async with Daemon(build_config(tmp_path / "a", mosquitto.url)) as daemon:
        async with Daemon(build_config(tmp_path / "b", mosquitto.url)):
            status = await wait_for_status(daemon, lambda status: status.degradations)
        assert status.degradations[0].cause == "client-id-conflict"
    assert f"another client appears to use the client id {client_id}" in caplog.text


async def test_reported_takeover_is_a_conflict_at_once(tmp_path):
    async with MockBroker().serve() as broker, Daemon(build_config(tmp_path, broker.url)) as daemon:
        write_packet(broker.subscriber, DISCONNECT, SESSION_TAKEN_OVER)
        assert "client id" in await wait_until(daemon._writer.brokers[0].get_client_id_conflict)


async def test_two_logins_on_one_host_have_distinct_metric_series(tmp_path, start_mosquitto):
    url = start_mosquitto(users={"a": "1", "b": "2"}).url
    keys = {"brokers": {"second": {"broker": url.replace("//", "//b:2@")}}, "subscriptions": [{}, {"broker": "second"}]}
    async with Daemon(build_config(tmp_path, url.replace("//", "//a:1@"), **keys)) as daemon:
        lines = render_metrics(await daemon.get_status()).decode().splitlines()
    series = [line.rpartition(" ")[0] for line in lines if not line.startswith("#")]
    assert len(set(series)) == len(series)
    assert sum(name.startswith("streamdiv_connected{") for name in series) == 2


async def test_invalid_stored_filter_does_not_prevent_subscribing(tmp_path, mosquitto):
    async with Daemon(build_config(tmp_path, mosquitto.url)) as daemon:
        daemon._writer.state.sessions["main"].filters = ["sensors/+x/+"]
    async with Daemon(build_config(tmp_path, mosquitto.url)) as daemon:
        await wait_for_status(daemon, lambda status: status.connected)
