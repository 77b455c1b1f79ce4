"""The alert latency of `run`, and its restart time after `kill -9`, with 10,000 sensors.

Each sensor reports 3 features every 5 s, in real time, and a fault starts in some group three times a second. A second
detector then processes the same readings, to find the message that closed each alert's tick. Latency is measured from
just before that message is published until a subscriber receives the alert. An argument sets the duration in seconds.
"""

import asyncio
import signal
import sys
import tempfile
import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.harness import report_figure
from streamdiv.core.readings import Readings
from streamdiv.core.times import SECOND
from streamdiv.detection.detector import Detector
from streamdiv.mqtt.publisher import publish_readings
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.mqtt.subscriber import subscribe
from streamdiv.simulation import Fault, Scenario, Simulation
from tests.brokers import Mosquitto
from tests.daemon.process import DaemonProcess

SENSOR_COUNT, PERIOD_SECONDS, WINDOW = 10_000, 5, "1m"
WARMUP_SECONDS = 12 * 60
BATCH_ROWS = 40  # 20 ms of readings


def simulate_readings(seconds: int) -> Readings:
    """Return readings whose times are spread evenly over each period."""
    faults = [
        Fault(
            kind="offset",
            groups=[1 + n * 37 % 1000],
            start=f"{WARMUP_SECONDS - 10 + n / 3:.3f}s",
            length="30s",
            size=20,
        )
        for n in range(3 * seconds)
    ]
    length = f"{WARMUP_SECONDS + seconds}s"
    scenario = Scenario(
        groups=1000, sensors_per_group=10, period=f"{PERIOD_SECONDS}s", length=length, features=3, faults=faults
    )
    readings = Simulation(scenario).readings()
    return replace(readings, time=readings.time + readings.sensor * (PERIOD_SECONDS * SECOND // SENSOR_COUNT))


async def publish_and_record(url: str, batches: list[Readings]) -> tuple[list[float], dict[tuple[str, int], float]]:
    send_times, receive_times = [], {}

    async def generate_paced_batches():
        start_time = time.perf_counter()
        for index, batch in enumerate(batches):
            await asyncio.sleep(start_time + index * BATCH_ROWS * PERIOD_SECONDS / SENSOR_COUNT - time.perf_counter())
            send_times.append(time.perf_counter())
            yield batch

    async def record_alerts() -> None:
        async for alert in subscribe(url):
            receive_times[alert.id, alert.seq] = time.perf_counter()

    subscriber_task = asyncio.create_task(record_alerts())
    await publish_readings(BrokerSettings(broker=url), generate_paced_batches())
    await asyncio.sleep(3)
    subscriber_task.cancel()
    return send_times, receive_times


def main() -> None:
    readings = simulate_readings(int(sys.argv[1]) if sys.argv[1:] else 30)
    first_live_index = WARMUP_SECONDS // PERIOD_SECONDS * SENSOR_COUNT
    warm_detector = Detector(window=WINDOW)
    warm_detector.update(readings[:first_live_index])
    snapshot = warm_detector.snapshot()
    batches = [readings[start : start + BATCH_ROWS] for start in range(first_live_index, len(readings), BATCH_ROWS)]
    with tempfile.TemporaryDirectory() as directory, Mosquitto(Path(directory, "broker")) as broker:
        Path(directory, "default.snapshot").write_bytes(snapshot)
        with DaemonProcess(directory, broker.url, f'window = "{WINDOW}"\nwarm_start = "."') as daemon:
            daemon.wait_until_connected()
            send_times, receive_times = asyncio.run(publish_and_record(broker.url, batches))
            daemon.stop(signal.SIGKILL)
            start_time = time.perf_counter()
            daemon.start().wait_for_status(lambda status: status["connected"] and not status["journal"]["lag_seconds"])
            restart_seconds = time.perf_counter() - start_time

    reference, latencies = Detector.warm_start(snapshot), []
    for batch, send_time in zip(batches, send_times, strict=True):
        anomalies = (alert for alert in reference.update(batch).alerts if alert.kind == "anomaly")
        latencies += [receive_times.get((alert.id, alert.seq), np.inf) - send_time for alert in anomalies]
    report_figure(f"latency of {len(latencies)} alerts, median", np.median(latencies), "s")
    report_figure("latency, 99th percentile", np.quantile(latencies, 0.99, method="higher"), "s", at_most=1)
    report_figure(
        f"ready again after kill -9, from a {len(snapshot) / 1e6:.0f} MB snapshot", restart_seconds, "s", at_most=10
    )


if __name__ == "__main__":
    main()
