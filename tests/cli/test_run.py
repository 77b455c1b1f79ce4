"""`run`, `check`, and the commands that call a running daemon's HTTP API."""

import asyncio
import json
import logging
import signal
import sys
from datetime import UTC, datetime, timedelta

import pytest

from streamdiv.cli.main import main
from streamdiv.daemon.service import Daemon
from streamdiv.mqtt.embedded import find_free_port
from streamdiv.web.server import serve_http
from streamdiv.web.settings import WebSettings
from tests.daemon.helpers import (
    build_config,
    build_message,
    compute_expected_alerts,
    find_mid_incident_index,
    inject_readings,
    publish_messages,
    simulate_readings,
    wait_for_status,
)
from tests.daemon.process import ForkedDaemonProcess
from tests.sinks.helpers import run_http_server
from tests.web.live_daemon import run_live_daemon


@pytest.fixture
def run_cli(monkeypatch, capsys, tmp_path):
    """A function that runs a command in this process, and returns its exit code, stdout and stderr."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(logging.root, "handlers", [])
    monkeypatch.setattr(logging, "captureWarnings", lambda _: None)

    def run_command(*arguments):
        monkeypatch.setattr(sys, "argv", ["streamdiv", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit_info:
            main()
        return exit_info.value.code or 0, *capsys.readouterr()

    yield run_command
    logging.getLogger("streamdiv").setLevel(logging.NOTSET)


def get_usage_error(result):
    code, output, stderr = result
    assert (code, output, stderr.count("\n")) == (2, "", 1)
    return stderr


def test_run_reports_an_invalid_key_address_or_login_in_one_line(run_cli, tmp_path, start_mosquitto):
    (tmp_path / "wrong.toml").write_text('windw = "1h"')
    url_with_login = start_mosquitto(users={"me": "right"}).url.replace("//", "//me:hunter2@")
    run = ("run", "--http", "127.0.0.1:0")
    assert "did you mean `window`" in get_usage_error(run_cli(*run, "--config", "wrong.toml"))
    assert "no broker is set" in get_usage_error(run_cli(*run))
    assert "mqtt://" in get_usage_error(run_cli(*run, "--broker", "localhost"))
    assert "connection refused" in get_usage_error(run_cli(*run, "--broker", f"mqtt://127.0.0.1:{find_free_port()}"))
    assert "absent.csv" in get_usage_error(run_cli(*run, "--broker", url_with_login, "--sensors", "absent.csv"))
    message = get_usage_error(run_cli(*run, "--broker", url_with_login))
    assert "refused the login" in message
    assert "hunter2" not in message


def test_run_refuses_a_second_daemon_logs_json_and_stops_cleanly(run_cli, tmp_path, broker_url):
    with ForkedDaemonProcess(tmp_path, broker_url, 'log_format = "json"') as daemon:
        daemon.wait_until_connected()
        asyncio.run(publish_messages(broker_url, [build_message(0), ("sensors/hall/t1", "\n{")]))
        daemon.wait_for_status(lambda status: status["readings"]["accepted"] == status["readings"]["invalid"] == 1)
        assert "another streamdiv is using" in get_usage_error(run_cli("run", "--config", daemon.config_path))
        assert daemon.stop() == 0
    events = [json.loads(line).get("event") for line in daemon.log_path.read_text().splitlines()]
    assert {"connected", "ready", "rejected", "stopped"} <= set(events)
    assert list((tmp_path / "state").glob("snapshot-*"))


def test_check_prints_the_effective_configuration_and_creates_no_state(run_cli, tmp_path, broker_url):
    (tmp_path / "sensors.csv").write_text("sensor,group\nt1,hall\nt2,hall\n")
    (tmp_path / "good.toml").write_text(f'broker = "{broker_url}"\nsensors = "sensors.csv"')
    code, output, _ = run_cli("check", "--config", "good.toml", "--connect")
    assert code == 0
    assert all(label in output for label in ("sensors/+/+", "sensors 2, groups 1", "Connected", "is valid"))
    assert not (tmp_path / "streamdiv-state").exists()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('username = "me"\npassword_file = "absent"', "absent"),
        ('state = "bad.toml/state"', "not a writable directory"),
        ('warm_start = "."', "no *.snapshot file"),
        ('[sinks.webhook]\nurl_file = "absent"', "sinks.webhook"),
    ],
)
def test_check_reports_startup_errors(run_cli, tmp_path, text, message):
    (tmp_path / "bad.toml").write_text(f'broker = "mqtt://127.0.0.1:{find_free_port()}"\n{text}')
    assert message in get_usage_error(run_cli("check", "bad.toml"))


async def test_status_incidents_mute_and_correction_commands(run_cli, tmp_path, broker_url):
    config, incident = build_config(tmp_path, broker_url), compute_expected_alerts()[0].id
    async with Daemon(config) as daemon, serve_http(daemon, WebSettings(http="127.0.0.1:0")) as url:

        async def run_client(*arguments):
            return await asyncio.to_thread(run_cli, *arguments, "--http", url.split("/")[2])

        async def get_client_output(*arguments):
            code, output, stderr = await run_client(*arguments)
            assert code == 0, stderr
            return output

        await inject_readings(daemon, simulate_readings()[: find_mid_incident_index()])
        assert f"{find_mid_incident_index():,} accepted" in await get_client_output("status")
        assert json.loads(await get_client_output("status", "--json"))["open_incidents"] == 1
        assert (await get_client_output("incidents")).splitlines()[1].split()[:2] == [incident, "open"]

        assert "specify either a target" in get_usage_error(await run_client("mute"))
        assert "not a duration" in get_usage_error(await run_client("mute", incident, "--for", "long"))
        assert "no incident" in get_usage_error(await run_client("accept", "nothing"))
        await get_client_output("mute", incident, "--for", "2h")
        await get_client_output("mute", "--group", "group-4")
        assert (await get_client_output("incidents")).splitlines()[1].split()[1] == "muted"
        await get_client_output("mute", "--end", incident)
        assert [line.split()[1:3] for line in (await get_client_output("status")).splitlines() if "Muted" in line] == [
            ["group", "group-4"]
        ]

        await get_client_output("accept", incident)
        assert "accepted" in (await get_client_output("incidents", incident)).splitlines()[-1]
        assert await get_client_output("incidents", "--open") == ""

        start = f"{datetime.now(UTC) + timedelta(days=2):%Y-%m-%d} 08:00"
        output = await get_client_output("mute", "--feature", "temperature", "--from", start, "--every", "7d")
        assert f"feature temperature from {start}:00 UTC until {start[:10]} 09:00:00 UTC, every 7d" in output
        assert "no feature 'tmp'" in get_usage_error(await run_client("mute", "--feature", "tmp"))
        assert "from: " in get_usage_error(await run_client("mute", "--all", "--from", "saturday"))

        assert "no incident" in get_usage_error(await run_client("dismiss", "nothing"))
        assert "no sensor" in get_usage_error(await run_client("reset", "--sensor", "nothing"))
        await get_client_output("dismiss", incident)
        hint = await get_client_output("reset", "--sensor", simulate_readings().sensors[0].name)
        lines = (await get_client_output("corrections")).splitlines()
        assert [line.split()[1] for line in lines[1:]] == ["reset", "dismiss", "accept"]
        await get_client_output(*hint.partition("To undo: streamdiv")[2].split())
        await get_client_output("corrections", "--undo", incident)
        assert [line.split()[1] for line in (await get_client_output("corrections")).splitlines()[1:]] == ["accept"]
        assert "no correction" in get_usage_error(await run_client("corrections", "--undo", incident))
    assert "no daemon answers" in get_usage_error(await run_client("status"))


def test_check_says_that_a_new_window_restarts_learning(run_cli, tmp_path, broker_url):
    check = ("check", "--broker", broker_url, "--state", tmp_path / "state", "--window")
    expected = "learning restarts for everything, since the window changed from 12m to 1h"
    with run_live_daemon(tmp_path, broker_url) as live:
        live.inject_readings(simulate_readings()[:300])
        assert expected in run_cli(*check, "1h")[1]
    files = {path: path.read_bytes() for path in (tmp_path / "state").iterdir()}
    assert expected in run_cli(*check, "1h")[1]
    assert "learning restarts" not in run_cli(*check, "12m")[1]
    assert {path: path.read_bytes() for path in (tmp_path / "state").iterdir()} == files


def test_dead_letters_persist_and_can_be_listed_resent_and_discarded(run_cli, tmp_path, broker_url):
    expected = compute_expected_alerts()
    with run_http_server() as server:
        server.status = 400
        sinks = {name: {"type": "webhook", "url": server.url} for name in ("pager", "chat")}
        with run_live_daemon(tmp_path, broker_url, sinks=sinks) as live:
            live.inject_readings(simulate_readings())
            live.run(wait_for_status(live.daemon, lambda status: not any(sink.pending for sink in status.sinks)))
        server.status = 200
        with run_live_daemon(tmp_path, broker_url, sinks=sinks) as live:
            http = ("--http", live.url.removeprefix("http://").rstrip("/"))
            assert f"REJECTED: {len(expected)} alerts" in run_cli("status", *http)[1]
            assert run_cli("dead-letters", *http)[1].count("400 Bad Request") == 2 * len(expected)
            assert "no sink 'page'" in get_usage_error(run_cli("dead-letters", "--sink", "page", "--resend", *http))
            assert f"Discarded {len(expected)}" in run_cli("dead-letters", "--sink", "chat", "--discard", *http)[1]
            assert f"Resending {len(expected)}" in run_cli("dead-letters", expected[0].id, "--resend", *http)[1]
            live.run(wait_for_status(live.daemon, lambda status: not any(sink.dead_letters for sink in status.sinks)))
            assert json.loads(run_cli("dead-letters", "--json", *http)[1]) == []
    assert [request.json["seq"] for request in server.requests] == [alert.seq for alert in expected]
