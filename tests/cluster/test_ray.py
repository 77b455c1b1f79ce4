"""The commands with `--cluster`, on two Ray nodes, against the same work in one process."""

import asyncio
import json
import subprocess
from dataclasses import replace

import numpy as np
import pytest

from streamdiv.cluster.connection import connect_to_ray
from streamdiv.config import Config
from streamdiv.core.errors import UserError
from streamdiv.core.times import HOUR, to_datetime
from streamdiv.daemon.service import Daemon
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.embedded import find_free_port
from streamdiv.mqtt.publisher import publish_readings
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.simulation import Fault, Scenario, Simulation
from tests.cluster.servers import COMMAND, PASSWORD, run_coordinator, wait_until
from tests.sinks.helpers import run_in_background

SITES = ["north", "süd"]
TOPIC = "plants/{site}/{group}/{sensor}"


@pytest.fixture(scope="module")
def readings():
    """Each site has one fault from hour 20 to 24, and one that is still active at the end."""
    parts = []
    for seed, site in enumerate(SITES):
        faults = [
            Fault(kind="offset", groups=[2 + seed], start="20h", length="4h", size=12),
            Fault(kind="offset", groups=[5], start="30h", length="4h", size=12),
        ]
        scenario = Scenario(
            groups=6, sensors_per_group=2, period="5m", length="34h", seed=seed, site=site, faults=faults
        )
        parts.append(Simulation(scenario).readings())
    first, second = parts
    combined = replace(
        first,
        time=np.concatenate([first.time, second.time]),
        sensor=np.concatenate([first.sensor, second.sensor + len(first.sensors)]),
        values=np.concatenate([first.values, second.values]),
        sensors=first.sensors + second.sensors,
    )
    return combined[np.argsort(combined.time, kind="stable")]


def test_scan_output_matches_single_process(cluster, readings, tmp_path):
    rows = zip(readings.time.tolist(), readings.sensor.tolist(), readings.values[:, 0].tolist(), strict=True)
    lines = [
        f"{to_datetime(time).isoformat()},{sensor.site},{sensor.group},{sensor.name},{value!r}"
        for time, index, value in rows
        for sensor in [readings.sensors[index]]
    ]
    (tmp_path / "plants.csv").write_text("\n".join(["time,site,group,sensor,temperature", *lines]))
    for out, options in (("standalone", []), ("cluster", ["--cluster", cluster.address])):
        subprocess.run(
            [*COMMAND, "scan", "plants.csv", "--window", "1h", "--annotate", "--out", out, *options],
            cwd=tmp_path,
            check=True,
        )
    alerts = (tmp_path / "cluster" / "alerts.jsonl").read_text().splitlines()
    assert {json.loads(line)["site"] for line in alerts} == set(SITES)
    for name in ("alerts.jsonl", "scores.parquet", "annotated.parquet"):
        assert (tmp_path / "cluster" / name).read_bytes() == (tmp_path / "standalone" / name).read_bytes()


@pytest.mark.parametrize("address", ["local", "ray://127.0.0.1:10001", f"127.0.0.1:{find_free_port()}"])
def test_invalid_address_is_a_user_error(address):
    with pytest.raises(UserError, match=r"--cluster takes|cannot reach the Ray cluster"), connect_to_ray(address):
        pass


async def test_alerts_match_single_process_when_node_is_killed(cluster, postgres, mosquitto, readings, tmp_path):
    broker, config, log = BrokerSettings(broker=mosquitto.url), tmp_path / "streamdiv.toml", tmp_path / "log"
    config.write_text(f'broker = "{mosquitto.url}"\ntopic = "{TOPIC}"\nwindow = "1h"\n[cluster]\nsites = {SITES}\n')
    standalone_config = Config.from_keys(
        broker=mosquitto.url,
        topic=TOPIC,
        window="1h",
        state=tmp_path / "state",
        sinks={"mqtt": {"prefix": "standalone"}},
    )
    alerts_by_prefix = {"streamdiv": {}, "standalone": {}}

    async def collect_alerts(client):
        async for message in client.messages:
            alert = json.loads(message.payload)
            assert (
                alerts_by_prefix[message.topic.value.split("/")[0]].setdefault((alert["id"], alert["seq"]), alert)
                == alert
            )

    async def publish_hours(first_hour, last_hour, speed=None):
        hours = (readings.time - readings.time[0]) / HOUR
        await publish_readings(
            broker, [readings[(hours >= first_hour) & (hours < last_hour)]], topic=TOPIC, speed=speed
        )

    async def are_both_sites_firing():
        return {alert["site"] for alert in alerts_by_prefix["streamdiv"].values()} == set(SITES)

    async with connect(broker) as client:  # a reading of a site that is not configured
        await client.publish_checked(
            "plants/east/hall/t1", '{"time": "2026-03-02T00:00:00Z", "temperature": 20}', retain=True
        )

    async with (
        connect(broker) as client,
        run_in_background(collect_alerts(client)),
        Daemon(standalone_config) as standalone,
        run_coordinator(cluster, postgres, config, log) as coordinator,
    ):
        await client.subscribe_checked(["+/alerts/+/anomaly"])
        await publish_hours(0, 10)
        postgres.crash()
        await publish_hours(10, 22)
        postgres.start()
        await wait_until(are_both_sites_firing)
        assert cluster.list_actors_on_last_node()
        async with run_in_background(publish_hours(22, 34, speed=12 * 3600 / 3)) as publishing:
            await asyncio.sleep(0.3)
            cluster.kill_last_node()
            await publishing

        async def is_all_delivered():
            statuses = [await coordinator.get_status(), (await standalone.get_status()).model_dump(mode="json")]
            return all(
                status["connected"]
                and sum(s["readings"]["accepted"] for s in status["sites"] if s["site"] in SITES) >= len(readings)
                and not status["journal"]["lag_seconds"]
                and not status["sinks"][0]["pending"]
                for status in statuses
            )

        await wait_until(is_all_delivered)
        await client.publish_checked("end", "")  # its acknowledgment follows all earlier messages
        await asyncio.sleep(0.1)
        assert "its worker was lost" in log.read_text()
        assert alerts_by_prefix["streamdiv"] == alerts_by_prefix["standalone"]
        for site in SITES:
            assert {a["status"] for a in alerts_by_prefix["streamdiv"].values() if a["site"] == site} >= {
                "firing",
                "resolved",
            }
        status = await coordinator.get_status()
        assert status["readings"]["accepted"] == len(readings)
        assert [site["site"] for site in status["sites"]] == SITES
        assert status["brokers"][0]["sessions_lost"] == 0

        await check_api(coordinator.http)
        assert [rejected["example"] for rejected in status["rejected"]] == ["'plants/east/hall/t1'"]

        async with run_coordinator(cluster, postgres, config, tmp_path / "second-log") as successor:
            assert await asyncio.wait_for(coordinator.wait(), 120) == 2
            assert "has taken over" in log.read_text()
            status = await successor.get_status()
            assert status["readings"]["accepted"] == len(readings)
            assert [mute["group"] for mute in status["mutes"]] == ["group-1"]
            successor.terminate()
            assert await asyncio.wait_for(successor.wait(), 120) == 0
    logs = log.read_text() + (tmp_path / "second-log").read_text()
    assert PASSWORD not in logs
    assert "Traceback" not in logs


async def check_api(http):
    """Each route reaches the right site, and an unknown name gets the same response as from a daemon."""

    async def call_api(method, path, **options):
        return (await http.request(method, path, **options)).raise_for_status().json()

    assert (await http.get("/healthz")).status_code == 200
    metrics = (await http.get("/metrics")).text
    incidents = await call_api("GET", "/api/incidents?open=1")
    for site in SITES:
        assert f'streamdiv_sensors{{site="{site}"}} 12' in metrics
        for view in ("scores", "sensors", "distributions"):
            assert "group-5" in json.dumps(await call_api("GET", f"/api/{view}", params={"site": site}))
        incident = next(
            incident["id"] for incident in incidents if (incident["site"], incident["kind"]) == (site, "anomaly")
        )
        await call_api("POST", f"/api/incidents/{incident}/mute", json={"duration": "1h"})
        await call_api("DELETE", f"/api/mutes/{incident}")
        await call_api("POST", f"/api/incidents/{incident}/accept", json={})
        assert '"accepted"' in json.dumps(await call_api("GET", f"/api/incidents/{incident}"))
        assert (await call_api("POST", f"/api/incidents/{incident}/dismiss", json={}))["site"] == site
        await call_api("DELETE", f"/api/corrections/{incident}")
        series = (await call_api("GET", "/api/series", params={"site": site}))[0]
        target = {"site": site, "sensor": series["sensor"]}
        assert (await call_api("GET", "/api/history", params=target | {"feature": series["feature"]}))["value"]
        await call_api("POST", "/api/resets", json=target)
    corrections = [(each["site"], each["kind"]) for each in await call_api("GET", "/api/corrections")]
    assert corrections[::-1] == [(site, kind) for site in SITES for kind in ("accept", "reset")]
    await call_api("POST", "/api/mutes", json={"duration": "1h", "group": "group-1"})
    assert (await http.post("/api/mutes", json={"duration": "1h", "group": "nowhere"})).status_code == 400
    assert (await http.get("/api/incidents/unknown")).status_code == 404
