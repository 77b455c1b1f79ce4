"""The files in deploy/, against the programs that read them."""

import asyncio
import getpass
import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from datetime import timedelta
from pathlib import Path

import pytest

from streamdiv.config import load_config
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.embedded import find_free_port
from streamdiv.mqtt.errors import BrokerRefusedError
from streamdiv.mqtt.settings import BrokerSettings
from tests.brokers import require_program, wait_for_port

DEPLOY = Path(__file__).parent.parent / "deploy"


@pytest.fixture
def shipped_broker(tmp_path):
    """Return a context manager that runs the shipped Mosquitto setup, with the container's paths and port replaced."""
    programs = [str(Path(require_program(name)).parent) for name in ("mosquitto", "mosquitto_passwd")]
    port, log = find_free_port(), tmp_path / "log"
    for file in (DEPLOY / "mosquitto").iterdir():
        text = re.sub("/mosquitto/config|/mosquitto/data|/tmp", str(tmp_path), file.read_text())
        text = text.replace("listener 1883", f"user {getpass.getuser()}\nlistener {port} 127.0.0.1")
        (tmp_path / file.name).write_text(text)
    environment = {f"{account}_PASSWORD": f"{account}%s\\n $x" for account in ("DAEMON", "SENSORS", "ALERTS")}

    def get_login(username):
        password = environment[f"{'DAEMON' if username == 'streamdiv' else username.upper()}_PASSWORD"]
        return BrokerSettings(broker=f"mqtt://127.0.0.1:{port}", username=username, password=password)

    @contextmanager
    def run_broker():
        path = {"PATH": os.pathsep.join(programs)}
        with log.open("a") as output:
            command = [shutil.which("sh"), tmp_path / "start.sh"]
            with subprocess.Popen(command, env=environment | path, stdout=output, stderr=output) as process:
                try:
                    wait_for_port(port, process, log)
                    yield get_login
                finally:
                    process.terminate()

    return run_broker


async def test_broker_persists_long_qos_0_queue_across_restart(shipped_broker):
    session = {"client_id": "daemon", "session_expiry": timedelta(hours=1)}
    with shipped_broker() as get_login:
        async with connect(get_login("streamdiv"), **session) as daemon:
            await daemon.subscribe_checked(["sensors/#"])
        async with connect(get_login("sensors")) as device:
            for number in range(1500):
                await device.publish("sensors/hall/t1", number)
            await device.publish_checked("sensors/hall/t1", "1500")
    with shipped_broker() as get_login:
        async with asyncio.timeout(60), connect(get_login("streamdiv"), **session) as daemon:
            assert [int((await anext(daemon.messages)).payload) for _ in range(1501)] == list(range(1501))


async def test_only_daemon_may_publish_alerts(shipped_broker):
    with shipped_broker() as get_login:
        with pytest.raises(BrokerRefusedError):
            async with connect(BrokerSettings(broker=get_login("alerts").broker)):
                pass
        for username in ("sensors", "alerts"):
            async with connect(get_login(username)) as client:
                with pytest.raises(BrokerRefusedError):
                    await client.publish_checked("streamdiv/alerts/default/anomaly", "forged")
        async with (
            asyncio.timeout(60),
            connect(get_login("streamdiv")) as daemon,
            connect(get_login("alerts")) as subscriber,
        ):
            await subscriber.subscribe_checked(["streamdiv/alerts/#"])
            await daemon.publish_checked("streamdiv/alerts/default/anomaly", "real")
            assert (await anext(subscriber.messages)).payload == b"real"


def test_example_configuration_loads():
    assert load_config(DEPLOY / "config" / "streamdiv.toml").list_sources()


def test_prometheus_rules_pass_their_tests():
    subprocess.run([require_program("promtool"), "test", "rules", DEPLOY / "prometheus" / "rules_test.yml"], check=True)


def test_prometheus_rules_use_only_exported_metrics():
    exported = (DEPLOY.parent / "streamdiv" / "web" / "metrics.py").read_text()
    used = set(re.findall(r"streamdiv_(\w+)", (DEPLOY / "prometheus" / "rules.yml").read_text()))
    assert used
    assert [name for name in used if f'"{name}"' not in exported] == []


def test_systemd_unit_is_valid(tmp_path):
    unit = tmp_path / "streamdiv.service"
    unit.write_text((DEPLOY / unit.name).read_text().replace("/opt/streamdiv/bin/streamdiv", sys.executable))
    result = subprocess.run([require_program("systemd-analyze"), "verify", unit], capture_output=True, text=True)
    assert result.returncode == 0
    assert unit.name not in result.stderr  # an unknown key is only a warning
