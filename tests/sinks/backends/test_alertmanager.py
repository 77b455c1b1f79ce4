import asyncio
import subprocess
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace

import httpx
import pytest

from streamdiv.mqtt.embedded import find_free_port
from streamdiv.sinks.settings import SinkSettings
from streamdiv.sinks.test_alert import send_test_alerts
from tests.brokers import require_program, wait_for_port
from tests.sinks.helpers import MemoryOutbox, make_alert, run_dispatcher, run_http_server, wait_until

RESOLVE_TIMEOUT = 3


@pytest.fixture
def alertmanager(tmp_path):
    """Run Alertmanager without cluster peers, sending its notifications to a local HTTP server."""
    program, port, log = require_program("prometheus-alertmanager", "alertmanager"), find_free_port(), tmp_path / "log"
    with run_http_server() as receiver, log.open("w") as output:
        (tmp_path / "config.yml").write_text(
            f"global: {{resolve_timeout: {RESOLVE_TIMEOUT}s}}\n"
            "route: {receiver: test, group_by: [incident], group_wait: 100ms, group_interval: 100ms}\n"
            f"receivers: [{{name: test, webhook_configs: [{{url: '{receiver.url}'}}]}}]\n"
        )
        flags = f"--config.file=config.yml --storage.path=. --web.listen-address=127.0.0.1:{port}"
        command = [program, *flags.split(), "--cluster.listen-address="]
        with subprocess.Popen(command, cwd=tmp_path, stderr=output) as process:
            try:
                wait_for_port(port, process, log)
                url = f"http://127.0.0.1:{port}"
                yield SimpleNamespace(
                    url=url,
                    list_firing=lambda: httpx.get(f"{url}/api/v2/alerts", timeout=60).json(),
                    list_notifications=lambda: [
                        (r.json["groupLabels"]["incident"], r.json["status"]) for r in receiver.requests
                    ],
                )
            finally:
                process.kill()


async def test_alert_is_received_kept_firing_and_resolved(alertmanager):
    outbox = MemoryOutbox()
    settings = {
        "sinks": {"alertmanager": {"url": alertmanager.url, "resend_every": "200ms", "labels": {"team": "plant"}}},
        "dashboard_url": "http://gateway.example",
    }
    async with run_dispatcher(outbox, **settings) as dispatcher:
        await dispatcher.commit_alerts(make_alert(), make_alert(seq=1, groups=["cellar", "attic"], score=4))
    async with run_dispatcher(outbox, **settings) as dispatcher:  # the alert must keep firing after a restart
        await asyncio.sleep(RESOLVE_TIMEOUT + 1)
        (firing,) = alertmanager.list_firing()
        assert alertmanager.list_notifications() == [("a1", "firing")]
        await dispatcher.commit_alerts(make_alert(seq=2, status="resolved"))
        assert alertmanager.list_firing() == []
        await wait_until(lambda: alertmanager.list_notifications() == [("a1", "firing"), ("a1", "resolved")])
        assert dispatcher.get_statuses()[0].failures == 0
    labels = {"alertname": "StreamdivAnomaly", "site": "default", "kind": "anomaly", "incident": "a1", "team": "plant"}
    assert firing["labels"] == labels
    assert (firing["annotations"]["groups"], firing["annotations"]["score"]) == ("cellar, attic", "4.00")
    assert firing["generatorURL"] == "http://gateway.example/#/incident/a1"


async def test_alert_with_a_future_timestamp_fires_and_resolves(alertmanager):
    future_times = dict.fromkeys(["time", "started"], datetime.now(UTC) + timedelta(days=1))
    async with run_dispatcher(sinks={"alertmanager": {"url": alertmanager.url + "/api/v2/alerts"}}) as dispatcher:
        await dispatcher.commit_alerts(make_alert(**future_times))
        assert len(alertmanager.list_firing()) == 1
        await dispatcher.commit_alerts(make_alert(seq=1, status="resolved", **future_times))
        assert alertmanager.list_firing() == []


async def test_synthetic_alert_fires_long_enough_to_notify(alertmanager):
    assert await send_test_alerts(SinkSettings(sinks={"alertmanager": {"url": alertmanager.url}})) == {
        "alertmanager": None
    }
    ((_, status),) = await wait_until(alertmanager.list_notifications)
    assert status == "firing"
