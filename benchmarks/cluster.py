"""The resource use of a site on a cluster, on which the sizing in docs/cluster.md is based.

A site of 10,000 sensors with 3 features each reports every 5 s, in real time, alongside a site of 10. Both start warm,
with a window of a minute. It needs PostgreSQL, Mosquitto and a network namespace, in which it starts Ray.
"""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import psutil
import psycopg

from benchmarks.harness import report_figure
from streamdiv import Detector
from streamdiv.core.readings import Readings
from streamdiv.core.times import SECOND
from streamdiv.mqtt.publisher import publish_readings
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.simulation import Scenario, Simulation
from streamdiv.store.backends.postgres import format_schema_name
from tests.brokers import Mosquitto
from tests.cluster.servers import PostgresServer, RayCluster, run_coordinator, wait_until

SLOW = True

TOPIC = "{site}/{group}/{sensor}"
GROUPS = {"large": 1000, "small": 1}
PERIOD_SECONDS, STARTUP_SECONDS, MEASURED_SECONDS = 5, 15, 30


def main() -> None:
    if os.environ.get("CLUSTER_TESTS") != "isolated":
        sys.exit(subprocess.call(["tests/cluster/isolate.sh", sys.executable, "-m", "benchmarks.cluster"]))
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        live = {site: write_warm_start(site, directory) for site in GROUPS}
        with PostgresServer() as postgres, Mosquitto(directory / "broker") as broker, RayCluster(directory) as cluster:
            config_path = directory / "streamdiv.toml"
            config_path.write_text(
                f'broker = "{broker.url}"\ntopic = "{TOPIC}"\nwindow = "1m"\nwarm_start = "."\nlog_level = "error"\n'
                f"[cluster]\nsites = {list(GROUPS)}\n"
            )
            asyncio.run(measure_costs(cluster, postgres, broker, config_path, live))


def write_warm_start(site: str, directory: Path) -> Readings:
    """Save a warm start from the first 15 minutes. Return the remaining readings, spread evenly over each period."""
    length = f"{900 + STARTUP_SECONDS + MEASURED_SECONDS}s"
    scenario = Scenario(
        groups=GROUPS[site], sensors_per_group=10, features=3, period=f"{PERIOD_SECONDS}s", length=length, site=site
    )
    simulation = Simulation(scenario)
    readings = simulation.readings()
    readings.time[:] += readings.sensor.astype(int) * (PERIOD_SECONDS * SECOND // len(readings.sensors))
    is_history = readings.time < simulation.start + 900 * SECOND
    detector = Detector(window="1m", site=site)
    detector.update(readings[is_history])
    (directory / f"{site}.snapshot").write_bytes(detector.snapshot())
    return readings[~is_history]


async def measure_costs(
    cluster: RayCluster, postgres: PostgresServer, broker: Mosquitto, config_path: Path, live: dict[str, Readings]
) -> None:
    def run_query(sql: str) -> Any:
        with psycopg.connect(postgres.url) as connection:
            return connection.execute(sql).fetchall()[0][0]

    async with run_coordinator(cluster, postgres, config_path, config_path.with_name("log")) as coordinator:
        processes = list(psutil.process_iter())  # only those in this PID namespace
        actors = sorted(
            (p for p in processes if "SiteActor" in "".join(p.cmdline())), key=lambda p: p.memory_info().rss
        )
        components = {"small": actors[:1], "large": actors[1:], "broker": [psutil.Process(broker.process.pid)]}
        components["database"] = [process for process in processes if process.name() == "postgres"]

        def read_usage() -> dict[str, float]:
            cpu_seconds = {
                name: sum(sum(p.cpu_times()[:4]) for p in group if p.is_running()) for name, group in components.items()
            }
            return cpu_seconds | {
                "wal": float(run_query("SELECT pg_current_wal_lsn() - '0/0'")),
                "time": time.monotonic(),
            }

        async def is_all_processed() -> bool:
            return bool((await coordinator.get_status())["readings"]["accepted"] >= sum(map(len, live.values())))

        settings = BrokerSettings(broker=broker.url)
        publishing = asyncio.gather(
            *(publish_readings(settings, [part], speed=1, topic=TOPIC) for part in live.values())
        )
        await asyncio.sleep(STARTUP_SECONDS)
        before, initial_message_count = read_usage(), (await coordinator.get_status())["messages"]
        await publishing
        await wait_until(is_all_processed)
        usage_delta = {name: value - before[name] for name, value in read_usage().items()}
        message_count = (await coordinator.get_status())["messages"] - initial_message_count
        small, large = (actor.memory_info().rss for actor in actors)

    report_figure("Cluster: a small site's CPU", 100 * usage_delta["small"] / usage_delta["time"], "% of a core")
    report_figure("Cluster: a small site's memory", small / 1e6, "MB")
    report_figure("Cluster: a large site's CPU per reading", 1e6 * usage_delta["large"] / message_count, "µs")
    report_figure("Cluster: a large site's additional memory per sensor", (large - small) / 10_000 / 1e3, "KB")
    report_figure("Cluster: PostgreSQL's CPU per reading", 1e6 * usage_delta["database"] / message_count, "µs")
    report_figure("Cluster: PostgreSQL's WAL per reading", usage_delta["wal"] / message_count, "bytes")
    report_figure("Cluster: Mosquitto's CPU per reading", 1e6 * usage_delta["broker"] / message_count, "µs")
    schema = format_schema_name("streamdiv", "large")
    journal = run_query(f"SELECT sum(length(body)) FROM {schema}.journal WHERE kind = 'readings'")
    snapshot = run_query(f"SELECT sum(length(body)) FROM {schema}.snapshots GROUP BY position ORDER BY position DESC")
    report_figure("Cluster: journal per reading", journal / len(live["large"]), "bytes")
    report_figure("Cluster: snapshot per sensor", snapshot / 10_000 / 1e3, "KB")


if __name__ == "__main__":
    main()
