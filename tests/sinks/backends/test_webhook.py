import base64
import logging
import math
import subprocess
import time
from email.utils import formatdate

import pytest

from streamdiv.core.alerts import Alert
from streamdiv.mqtt.embedded import find_free_port
from streamdiv.sinks.backends.webhook import WebhookSink
from streamdiv.sinks.base import SinkError
from streamdiv.sinks.settings import WebhookSettings
from tests.brokers import require_program
from tests.sinks.helpers import MemoryOutbox, make_alert, run_dispatcher, run_http_server, wait_until


def compute_signature_with_openssl(key, request):
    signed = f"{request.headers['webhook-id']}.{request.headers['webhook-timestamp']}.".encode() + request.body
    command = [require_program("openssl"), "dgst", "-sha256", "-hmac", key, "-binary"]
    return "v1," + base64.b64encode(subprocess.check_output(command, input=signed)).decode()


@pytest.mark.parametrize("secret", ["open sesame", "whsec_b3BlbiBzZXNhbWU=", "whsec_b3BlbiBzZXNhbWU"])
async def test_request_is_signed(secret):
    with run_http_server() as server:
        async with run_dispatcher(
            sinks={"webhook": {"url": server.url, "secret": secret, "token": "t0ken"}}
        ) as dispatcher:
            await dispatcher.commit_alerts(make_alert(seq=3))
    (request,) = server.requests
    assert Alert.model_validate_json(request.body) == make_alert(seq=3)
    assert request.headers["webhook-signature"] == compute_signature_with_openssl("open sesame", request)
    assert (request.headers["webhook-id"], request.headers["authorization"]) == ("a1-3", "Bearer t0ken")
    assert abs(int(request.headers["webhook-timestamp"]) - time.time()) < 120


@pytest.mark.parametrize("status", [307, 401, 404, 503])
async def test_non_2xx_response_is_retried_without_logging_secrets(status, caplog, tmp_path):
    caplog.set_level(logging.DEBUG)
    token = tmp_path / "token"
    token.write_text("old-s3cr3t\n")
    with run_http_server() as server:
        server.status = status
        sink = {"url": f"{server.url}/hook/s3cr3t?key=s3cr3t", "token_file": token}
        async with run_dispatcher(sinks={"webhook": sink}) as dispatcher:
            await dispatcher.commit_alerts(make_alert("a"), make_alert("b"))
            assert dispatcher.get_statuses()[0].error.startswith(f"{server.url} answered {status}")
            token.write_text("new-s3cr3t\n")
            failures = dispatcher.get_statuses()[0].failures
            await wait_until(lambda: dispatcher.get_statuses()[0].failures > failures)
            server.status = 200
            await wait_until(lambda: dispatcher.get_statuses()[0].delivered == 2)
    assert [request.json["id"] for request in server.requests] == ["a", "b"]
    assert server.requests[0].headers["authorization"] == "Bearer new-s3cr3t"
    assert "s3cr3t" not in caplog.text


async def test_server_certificate_is_verified(certificates):
    with run_http_server(tls=certificates) as server:
        sinks = {
            "with_ca": {"type": "webhook", "url": server.url, "ca_file": certificates.ca},
            "without_ca": {"type": "webhook", "url": server.url},
            "unreachable": {"type": "webhook", "url": f"http://plant:s3cr3t@127.0.0.1:{(port := find_free_port())}"},
        }
        async with run_dispatcher(sinks=sinks) as dispatcher:
            await dispatcher.commit_alerts(make_alert())
            with_ca, without_ca, unreachable = dispatcher.get_statuses()
    assert (with_ca.delivered, len(server.requests)) == (1, 1)
    assert "certificate is not trusted" in without_ca.error
    assert unreachable.error == f"cannot reach http://127.0.0.1:{port}: connection refused"


@pytest.mark.parametrize("status", [400, 413, 422])
async def test_rejected_alert_does_not_block_later_alerts(status):
    outbox = MemoryOutbox()
    with run_http_server() as server:
        server.select_status = lambda alert: status if alert["id"] == "a" else 200
        async with run_dispatcher(outbox, sinks={"webhook": {"url": server.url}}) as dispatcher:
            await dispatcher.commit_alerts(*map(make_alert, "abcdef"))
    assert [request.json["id"] for request in server.requests] == list("bcdef")
    assert list(outbox.dead_letters) == [("a", 0)]


@pytest.mark.parametrize(
    ("status", "header", "expected_seconds"),
    [(429, "120", 120), (503, "DATE", 600), (429, "soon", 0), (429, "9" * 400, 86_400), (410, "", math.inf)],
)
async def test_response_sets_the_retry_delay(status, header, expected_seconds):
    with run_http_server() as server:
        server.status = status
        server.response_headers["retry-after"] = header.replace("DATE", formatdate(time.time() + 600, usegmt=True))
        sink = WebhookSink(WebhookSettings(url=server.url))
        with pytest.raises(SinkError, match=str(status)) as raised:
            async with sink.open_connection():
                await sink.send_alert(make_alert())
    assert raised.value.retry_after_seconds == pytest.approx(expected_seconds, rel=0.1)


async def test_only_a_configured_proxy_is_used(monkeypatch):
    with run_http_server() as server, run_http_server() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        sinks = {
            "direct": {"type": "webhook", "url": f"{server.url}/direct"},
            "proxied": {"type": "webhook", "url": f"{server.url}/proxied", "proxy": proxy.url},
        }
        async with run_dispatcher(sinks=sinks) as dispatcher:
            await dispatcher.commit_alerts(make_alert())
    assert [request.path for request in server.requests] == ["/direct"]
    assert [request.path for request in proxy.requests] == [f"{server.url}/proxied"]
