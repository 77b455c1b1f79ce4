"""The daemon's memory and disk over a simulated year of 200 sensors that report every five minutes.

Each week five sensors are replaced by new ones in a new group, and two groups have a fault. Readings and heartbeats are
written directly to the journal, an hour at a time; the rest of the pipeline is real, including delivery over MQTT.
Both figures compare the peak of the last quarter with that of the second. It takes a few minutes.
"""

import asyncio
import resource
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import report_figure
from streamdiv.config import Config
from streamdiv.core.readings import Sensor
from streamdiv.daemon.codec import encode_readings
from streamdiv.daemon.service import Daemon
from streamdiv.simulation import Fault, Scenario, Simulation
from streamdiv.store.journal import ALL_SITES, Entry
from tests.brokers import Mosquitto

SLOW = True
GROUP_COUNT, WEEK_COUNT = 40, 52


def generate_hourly_entries() -> Iterator[list[Entry]]:
    faults = [
        Fault(kind="offset", groups=[1 + n * 7 % GROUP_COUNT], start=f"{84 * n}h", length="6h", size=10)
        for n in range(1, 2 * WEEK_COUNT)
    ]
    scenario = Scenario(
        groups=GROUP_COUNT, sensors_per_group=5, period="5m", length=f"{7 * WEEK_COUNT}d", features=3, faults=faults
    )
    simulation = Simulation(scenario)
    for hour, readings in enumerate(simulation.generate_batches(steps=12)):
        if hour % 168 == 0:
            generations = [(hour // 168 + index // 5) // GROUP_COUNT for index in range(5 * GROUP_COUNT)]
            sensors = tuple(
                Sensor(f"{sensor.name}.{generation}", f"{sensor.group}.{generation}")
                for sensor, generation in zip(simulation.sensors, generations, strict=True)
            )
        now = int(readings.time[-1])
        yield [
            Entry("default", "readings", now, encode_readings(replace(readings, sensors=sensors))),
            Entry(ALL_SITES, "heartbeat", now),
        ]


async def simulate_year(directory: Path, broker: str) -> tuple[list[float], list[float]]:
    """Return the peak memory and the peak disk use of each quarter, in MB."""
    memory, disk = [0.0] * 4, [0.0] * 4
    async with Daemon(Config.from_keys(broker=broker, state=directory)) as daemon:
        for hour, entries in enumerate(generate_hourly_entries()):
            position = await daemon._writer.commit_entries(entries)
            if hour % 24 == 23:
                await daemon._consumer.wait_for_position(position)
                quarter, units_per_mb = 4 * hour // (168 * WEEK_COUNT), 1e6 if sys.platform == "darwin" else 1e3
                memory[quarter] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / units_per_mb
                files = [path for path in directory.iterdir() if path.suffix != ".draft"]  # noqa: ASYNC240
                disk[quarter] = max(disk[quarter], sum(path.stat().st_size for path in files if path.exists()) / 1e6)
        status = await daemon.get_status()
    report_figure("readings accepted", status.readings.accepted)
    report_figure("alerts delivered", status.sinks[0].delivered)
    report_figure("sensors known at the end", status.sites[0].sensors)
    return memory, disk


def main() -> None:
    with tempfile.TemporaryDirectory() as directory, Mosquitto(Path(directory, "broker")) as broker:
        memory, disk = asyncio.run(simulate_year(Path(directory, "state"), broker.url))
    for name, peaks in (("memory", memory), ("disk", disk)):
        by_quarter = ", ".join(f"{peak:.0f}" for peak in peaks)
        report_figure(f"{name}, growth; MB by quarter: {by_quarter}", 100 * (peaks[3] / peaks[1] - 1), "%", at_most=10)


if __name__ == "__main__":
    main()
