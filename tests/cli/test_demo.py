import asyncio
import re
import socket
import tempfile

import httpx

import streamdiv
from streamdiv.cli.demo import Demo
from streamdiv.offline.evaluation.alert_intervals import AlertIndex
from streamdiv.offline.evaluation.events import convert_to_events
from streamdiv.offline.scan import scan_site
from streamdiv.simulation import Fault, Scenario, Simulation, load_scenario
from streamdiv.web.settings import WebSettings

FAULT = Fault(kind="offset", groups=[2], start="6h", length="1h", size=25)
SHORT = Scenario(description="Short", groups=5, sensors_per_group=1, length="7h", faults=[FAULT])
FREE_PORT = WebSettings(http="127.0.0.1:0")


def test_demo_scenario_has_no_missed_faults_or_false_incidents():
    simulation, detector = Simulation(load_scenario("demo")), streamdiv.Detector(window="30m")
    alerts = scan_site(simulation, detector).alerts
    results = [
        event.match_alerts({"default": AlertIndex(alerts, detector.window)})
        for event in convert_to_events(simulation.truth)
    ]
    assert [result.groups_named for result in results] == [3, 1, 4, 1]
    assert {incident for result in results for incident in result.incidents} == {alert.id for alert in alerts}


async def test_demo_accepts_every_published_reading_avoids_a_used_port_and_leaves_no_files(
    tmp_path, monkeypatch, capsys
):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("STREAMDIV_STATE", str(tmp_path / "state"))
    with socket.create_server(("127.0.0.1", 0)) as occupied_socket:
        address = f"127.0.0.1:{occupied_socket.getsockname()[1]}"
        await Demo(SHORT, WebSettings(http=address), rate_multiplier=10).run(stay=False)
    output = capsys.readouterr().out
    assert "Dashboard: http://127.0.0.1:" in output
    assert address not in output
    assert re.search(r"06:00 +injected +group-2: temperature offset of \+5 for 1h\n06:\d\d +found +group-2", output)
    assert "Faults injected: 1. Found: 1." in output
    reading_count = 5 * (7 * 60 + 30 + 1)  # 5 sensors, once a minute, through the first window after the scenario
    assert f"Readings published: {reading_count:,}. Accepted: {reading_count:,}." in output
    assert not list(tmp_path.iterdir())


async def test_demo_with_stay_serves_incidents_and_charts_scores_until_cancelled(monkeypatch, capsys):
    monkeypatch.setenv("TTY_COMPATIBLE", "1")
    monkeypatch.setenv("TERM", "xterm")
    demo_task, output = asyncio.create_task(Demo(SHORT, FREE_PORT, rate_multiplier=10).run(stay=True)), ""
    async with asyncio.timeout(300), httpx.AsyncClient(trust_env=False) as client:
        while "Ctrl-C stops" not in (output := output + capsys.readouterr().out):
            assert not demo_task.done(), demo_task.result()
            await asyncio.sleep(0.05)
        incidents = (await client.get(re.search(r"http://[\d.:]+/", output)[0] + "api/incidents")).json()
        demo_task.cancel()
        await demo_task
    assert ["group-2"] in [incident["groups"] for incident in incidents]
    assert "1 is the alert threshold" in output
    assert re.search("[▅▆▇█]", output)
