"""`run`, durable and at QoS 1, compared with a plain aiomqtt loop that feeds River and stores nothing.

The messages are those of 2,000 sensors in groups of 10, with 3 features at 1 Hz, a 5-minute window, and a detector that
is past its warm-up. Each subscriber is suspended while Mosquitto queues them, so the publisher does not compete for
CPU, and is timed until it has processed the last. The peer scores and learns each message with one
`MinMaxScaler | HalfSpaceTrees`. `mosquitto_sub`, which only receives, is the upper bound.

Set MOSQUITTO to a Mosquitto 2.0.20 or later: older ones do not enforce their in-flight window.
"""

import asyncio
import json
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path

from benchmarks.harness import report_comparison, report_figure
from streamdiv.core.readings import Readings, Sensor
from streamdiv.detection.detector import Detector
from streamdiv.mqtt.message_format import encode_readings
from streamdiv.simulation import Scenario, Simulation
from tests.brokers import MOSQUITTO, Mosquitto, find_program
from tests.daemon.helpers import publish_messages
from tests.daemon.process import DaemonProcess

Messages = list[tuple[str, bytes]]

TIMED_COUNT = 40_000
WARMUP_COUNT = 2_000  # not timed: these load the kernels and register each sensor
WINDOW = "5m"
PEER_SCRIPT = """
import asyncio, json, sys, aiomqtt
from river import anomaly, preprocessing

async def main(port, count):
    model = preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0)
    async with aiomqtt.Client("127.0.0.1", port) as client:
        await client.subscribe("sensors/#", qos=1)
        print(flush=True)
        async for message in client.messages:
            values = json.loads(message.payload)
            del values["time"]
            model.score_one(values)
            model.learn_one(values)
            if not (count := count - 1):
                return print(flush=True)

asyncio.run(main(*map(int, sys.argv[1:])))
"""


def strip_locations(readings: Readings) -> Readings:
    return replace(readings, sensors=tuple(Sensor(sensor.name, sensor.group) for sensor in readings.sensors))


def write_warm_start(directory: Path) -> Readings:
    """Write the snapshot of a warmed-up detector to `directory`, and return the readings that follow."""
    scenario = Scenario(groups=200, sensors_per_group=10, period="1s", length="51m", features=3)
    simulation, detector = Simulation(scenario), Detector(window=WINDOW)
    for batch in simulation.generate_batches(steps=60):
        readings = strip_locations(batch)
        if batch.time[-1] < simulation.end - 60 * 10**6:
            detector.update(readings)
    assert detector.get_status().scoring_begins is None
    (directory / "default.snapshot").write_bytes(detector.snapshot())
    return readings[: WARMUP_COUNT + TIMED_COUNT]


def format_messages(readings: Readings, format_payload: Callable[[int, dict[str, float]], str]) -> Messages:
    topics = [topic for topic, _ in encode_readings(readings)]
    rows = (dict(zip(readings.features, row, strict=True)) for row in readings.values.tolist())
    return list(
        zip(topics, map(str.encode, map(format_payload, readings.time.tolist(), rows, strict=True)), strict=True)
    )


def format_senml(micros: int, values: dict[str, float]) -> str:
    first, *others = ({"n": name, "v": value} for name, value in values.items())
    return json.dumps([{"bt": micros / 1e6} | first, *others])


def format_influx(micros: int, values: dict[str, float]) -> str:
    return f"air {','.join(f'{name}={value}' for name, value in values.items())} {micros}000"


def measure_backlog(
    child: subprocess.Popen[bytes], url: str, messages: Iterable[object], wait_until_done: Callable[[], object]
) -> float:
    child.send_signal(signal.SIGSTOP)
    try:
        asyncio.run(publish_messages(url, messages))
    finally:
        child.send_signal(signal.SIGCONT)
    start_time = time.perf_counter()
    wait_until_done()
    return time.perf_counter() - start_time


def measure_daemon(directory: Path, messages: Messages, configuration: str, broker_settings: str = "") -> float:
    run_directory = Path(tempfile.mkdtemp(dir=directory))
    configuration = f'window = "{WINDOW}"\nwarm_start = ".."\n{configuration}'
    with (
        Mosquitto(run_directory / "broker", config=broker_settings) as broker,
        DaemonProcess(run_directory, broker.url, configuration) as daemon,
    ):
        daemon.wait_until_connected()
        asyncio.run(publish_messages(broker.url, messages[:WARMUP_COUNT]))
        daemon.wait_for_status(lambda status: status["readings"]["accepted"] == WARMUP_COUNT)
        return measure_backlog(
            daemon.child,
            broker.url,
            messages[WARMUP_COUNT:],
            lambda: daemon.wait_for_status(lambda status: status["readings"]["accepted"] == len(messages)),
        )


def measure_peer(directory: Path, messages: Messages) -> float:
    with Mosquitto(directory / "peer") as broker:
        command = [sys.executable, "-c", PEER_SCRIPT, str(broker.port), str(len(messages))]
        with subprocess.Popen(command, stdout=subprocess.PIPE) as peer:
            peer.stdout.readline()
            return measure_backlog(peer, broker.url, messages, peer.stdout.readline)


def measure_upper_bound(directory: Path, messages: Messages) -> float:
    program = find_program(str(Path(MOSQUITTO).parents[1] / "bin" / "mosquitto_sub"), "mosquitto_sub")
    if program is None:
        sys.exit("the upper bound needs mosquitto_sub (Debian package mosquitto-clients)")
    with Mosquitto(directory / "upper-bound", config="log_type subscribe") as broker:
        command = [program, *f"-h 127.0.0.1 -p {broker.port} -t sensors/# -q 1 -C {len(messages)}".split()]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as subscriber:
            while "sensors/#" not in broker.log.read_text():
                time.sleep(0.02)
            return measure_backlog(subscriber, broker.url, messages, subscriber.wait)


def main() -> None:
    print(subprocess.run([MOSQUITTO, "-h"], capture_output=True, text=True, check=False).stdout.splitlines()[0])
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        readings = write_warm_start(directory)
        json_messages = list(encode_readings(readings))
        peer_seconds = measure_peer(directory, json_messages[WARMUP_COUNT:])
        cases = {
            "JSON, MQTT 5": (json_messages, ""),
            "JSON, MQTT 3.1.1": (json_messages, 'mqtt_version = "3.1.1"'),
            "the same, 1,000 in flight": (json_messages, 'mqtt_version = "3.1.1"', "max_inflight_messages 1000"),
            "SenML, MQTT 5": (format_messages(readings, format_senml), '[[subscriptions]]\nformat = "senml"'),
            "line protocol, MQTT 5": (format_messages(readings, format_influx), '[[subscriptions]]\nformat = "influx"'),
        }
        for case, setup in cases.items():
            seconds = measure_daemon(directory, *setup)
            report_comparison(
                f"run, {case}", seconds, "aiomqtt + River", peer_seconds, count=TIMED_COUNT, unit="messages", target=2
            )
        report_figure(
            "mosquitto_sub, upper bound",
            TIMED_COUNT / measure_upper_bound(directory, json_messages[WARMUP_COUNT:]),
            "messages/s",
        )


if __name__ == "__main__":
    main()
