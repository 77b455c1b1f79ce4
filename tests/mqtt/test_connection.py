import asyncio
import traceback
from contextlib import closing

import pytest

from streamdiv.core.errors import UserError
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.embedded import find_free_port, run_embedded_broker
from streamdiv.mqtt.errors import BrokerError, BrokerRefusedError
from streamdiv.mqtt.settings import BrokerSettings

PASSWORD = "s3cr3t/p@ss"


async def echo_message(url, **settings):
    """Send a message through the broker and back, and return the MQTT version that was used."""
    async with asyncio.timeout(30), connect(BrokerSettings(broker=url, **settings)) as client:
        await client.subscribe_checked(["echo"])
        await client.publish_checked("echo", "hello")
        assert (await anext(client.messages)).payload == b"hello"
        return client.version


async def test_connect_prefers_version_5(mosquitto):
    assert await echo_message(mosquitto.url) == "5"
    assert await echo_message(mosquitto.url, mqtt_version="3.1.1") == "3.1.1"


async def test_connect_falls_back_for_an_older_broker():
    async with run_embedded_broker() as url:
        assert await echo_message(url) == "3.1.1"
        with pytest.raises(BrokerError):
            await echo_message(url, mqtt_version=5)


@pytest.mark.parametrize("disconnects", [True, False])
async def test_connect_falls_back_when_version_5_gets_no_answer(disconnects):
    async def answer_only_3_1_1(reader, writer):
        if b"MQTT\x04" in await reader.read(1000):
            writer.write(b"\x20\x02\x00\x00")
        elif disconnects:
            writer.close()
        await reader.read(1000)
        writer.close()

    async with await asyncio.start_server(answer_only_3_1_1, "127.0.0.1", 0) as server:
        settings = BrokerSettings(broker=f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        async with connect(settings) as client:
            assert client.version == "3.1.1"


async def test_connect_with_nothing_listening():
    with pytest.raises(BrokerError, match=r"cannot reach the broker at mqtt://127.0.0.1:\d+: connection refused"):
        await echo_message(f"mqtt://127.0.0.1:{find_free_port()}")


async def test_connect_to_a_server_that_never_answers():
    async def read_without_answering(reader, writer):
        with closing(writer):  # also keeps `writer` referenced: collecting it would close the connection
            await reader.read()

    async with await asyncio.start_server(read_without_answering, "127.0.0.1", 0) as server:
        settings = BrokerSettings(broker=f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}")
        with pytest.raises(BrokerError, match="timed out"):
            async with connect(settings, timeout=0.1):
                pass


@pytest.mark.parametrize("version", ["5", "3.1.1"])
async def test_login(start_mosquitto, tmp_path, version):
    url = start_mosquitto(users={"plant": PASSWORD}).url
    (tmp_path / "password").write_text(PASSWORD + "\r\n")
    await echo_message(url, mqtt_version=version, username="plant", password=PASSWORD)
    await echo_message(url, mqtt_version=version, username="plant", password_file=tmp_path / "password")
    await echo_message(url.replace("//", "//plant:s3cr3t%2Fp%40ss@"), mqtt_version=version)
    with pytest.raises(BrokerRefusedError, match="STREAMDIV_PASSWORD"):
        await echo_message(url, mqtt_version=version)
    wrong_password_url = url.replace("//", "//plant:wr0ng@")
    with pytest.raises(BrokerRefusedError, match="refused the login") as error_info:
        await echo_message(wrong_password_url, mqtt_version=version)
    assert "wr0ng" not in "".join(traceback.format_exception(error_info.value))


async def test_tls_with_a_password(start_mosquitto, certificates):
    url = start_mosquitto(tls=certificates, users={"plant": PASSWORD}).url
    login = {"username": "plant", "password": PASSWORD}
    await echo_message(url, ca_file=certificates.ca, **login)
    for ca_file in (None, certificates.other_ca):
        with pytest.raises(BrokerRefusedError, match=r"certificate .* is not trusted"):
            await echo_message(url, ca_file=ca_file, **login)
    with pytest.raises(BrokerRefusedError, match="Hostname mismatch"):
        await echo_message(url.replace("127.0.0.1", "localhost"), ca_file=certificates.ca, **login)
    with pytest.raises(BrokerError, match="require TLS"):
        await echo_message(url.replace("mqtts", "mqtt"), **login)


async def test_tls_with_a_client_certificate(start_mosquitto, certificates):
    url = start_mosquitto(tls=certificates, client_certificates=True).url
    await echo_message(
        url, ca_file=certificates.ca, cert_file=certificates.client_cert, key_file=certificates.client_key
    )
    with pytest.raises(BrokerError, match="client certificate"):
        await echo_message(url, ca_file=certificates.ca)
    with pytest.raises(BrokerError, match="client certificate"):
        await echo_message(
            url, ca_file=certificates.ca, cert_file=certificates.other_cert, key_file=certificates.other_key
        )
    with pytest.raises(UserError, match="the key does not match the certificate"):
        await echo_message(url, cert_file=certificates.client_cert, key_file=certificates.other_key)


async def test_connect_with_the_wrong_transport(mosquitto, certificates):
    with pytest.raises(BrokerError, match="use TLS"):
        await echo_message(mosquitto.url.replace("mqtt", "mqtts"))
    with pytest.raises(BrokerError, match="websocket"):
        await echo_message(mosquitto.url.replace("mqtt", "ws"))
    with pytest.raises(UserError, match="not encrypted"):
        await echo_message(mosquitto.url, ca_file=certificates.ca)


async def test_websockets(start_mosquitto, certificates):
    await echo_message(start_mosquitto(websockets=True).url)
    tls_url = start_mosquitto(websockets=True, tls=certificates).url
    await echo_message(tls_url + "/mqtt", ca_file=certificates.ca)
    with pytest.raises(BrokerRefusedError, match="not trusted"):
        await echo_message(tls_url, ca_file=certificates.other_ca)


async def test_rejected_publish_raises(start_mosquitto):
    url = start_mosquitto(acl="topic read #\n").url
    with pytest.raises(BrokerRefusedError, match="refused a message to 'echo': Not authorized"):
        await echo_message(url)


async def test_lost_connection_raises_from_the_context_manager(mosquitto):
    async def wait_for_a_message():
        async with asyncio.timeout(30), connect(BrokerSettings(broker=mosquitto.url)) as client:
            mosquitto.stop()
            await anext(client.messages)

    with pytest.raises(BrokerError, match="lost the connection"):
        await wait_for_a_message()
