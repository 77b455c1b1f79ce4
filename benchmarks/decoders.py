"""The throughput of each message format's decoder, and of `replay`.

The decoders' baseline is what a user would write for that one format: `json.loads` or `str.split`, and a dictionary of
values for each reading. It checks nothing, has no limits and builds no arrays. Sparkplug's parses the protobuf and
looks up the aliases. `replay`'s baseline is a loop that awaits aiomqtt's `publish` at QoS 1 for each reading. It needs
Mosquitto.
"""

import asyncio
import json
import tempfile
import time
from collections.abc import Callable
from datetime import datetime
from itertools import batched
from pathlib import Path
from typing import Any

import aiomqtt

from benchmarks.harness import measure_best_time, report_comparison, run_cli
from streamdiv.core.times import SECOND, to_datetime
from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import Decoder, Message
from streamdiv.inputs.messages.sparkplug.protobuf import Payload
from streamdiv.offline.simulation_files import write_simulation
from streamdiv.simulation import Scenario, Simulation
from tests.brokers import Mosquitto
from tests.inputs.messages.devices import DEVICES, encode_payload, format_iso_time
from tests.inputs.messages.sparkplug.encoding import EdgeNode

START = 1_798_900_000
BaselineDecoder = Callable[[str, bytes], Any]


def extract_numbers(members: dict[str, Any]) -> dict[str, float]:
    return {name: float(value) for name, value in members.items() if isinstance(value, int | float)}


def create_json_baseline(time_key: str | None, *path: str) -> BaselineDecoder:
    def decode_json(topic: str, payload: bytes) -> Any:
        node = json.loads(payload)
        timestamp = datetime.fromisoformat(node.pop(time_key)).timestamp() if time_key else time.time()
        for key in path:
            node = node[key]
        return topic.split("/"), timestamp, extract_numbers(node)

    return decode_json


def decode_bare_baseline(topic: str, payload: bytes) -> Any:
    levels = topic.split("/")
    return levels[0], time.time(), {levels[2]: float(payload)}


def decode_senml_baseline(topic: str, payload: bytes) -> Any:
    pack = json.loads(payload)
    return pack[0]["bn"], pack[0]["bt"], {record["n"]: record["v"] for record in pack}


def decode_lines_baseline(topic: str, payload: bytes) -> Any:
    series, fields, timestamp = payload.decode().rsplit(" ", 2)
    pairs = (field.split("=") for field in fields.split(","))
    return (
        dict(t.split("=") for t in series.split(",")[1:]),
        int(timestamp),
        {k: float(v) for k, v in pairs if v[0] != '"'},
    )


def create_native_generator(features: int) -> Callable[[int, float, float], list[tuple[str, bytes]]]:
    def build_messages(number: int, seconds: float, value: float) -> list[tuple[str, bytes]]:
        payload = {"time": f"{format_iso_time(seconds)}Z"} | {f"feature{n}": value + n for n in range(features)}
        return [(f"sensors/group{number // 10}/sensor{number}", encode_payload(payload))]

    return build_messages


def time_decoder(
    case: str,
    build_messages: Callable[..., Any],
    settings: Subscription,
    baseline: BaselineDecoder,
    batch_size: int = 500,
) -> None:
    # Distinct timestamps keep the timestamp cache from inflating the result.
    schedule = [(n % 2000, START + n / 2000) for n in range(20_000)]
    messages = [
        Message(*build_messages(n, seconds, round(20 + n / 700, 2))[0], round(seconds * SECOND))
        for n, seconds in schedule
    ]
    batches = [messages[start : start + batch_size] for start in range(0, len(messages), batch_size)]
    decoder = Decoder(DecoderSettings(subscriptions=(settings,)))

    def run_decoder() -> None:
        reading_count = sum(
            len(readings) for message_batch in batches for readings in decoder.decode(message_batch).readings
        )
        assert reading_count == len(messages)

    def run_baseline() -> None:
        for message_batch in batches:
            _ = [baseline(message.topic, message.payload) for message in message_batch]

    elapsed = measure_best_time(run_decoder, clock=time.process_time)
    baseline_elapsed = measure_best_time(run_baseline, clock=time.process_time)
    report_comparison(f"decode {case}", elapsed, "plain loop", baseline_elapsed, count=len(messages), unit="messages")


def time_sparkplug(metric_count: int) -> None:
    """Time data that has only aliases, from 20 nodes of 100 devices that publish every 10 seconds."""
    names = [f"metric{number}" for number in range(metric_count)]
    devices = {f"device{number}": dict.fromkeys(names, 0.0) for number in range(100)}
    nodes = [EdgeNode(f"node{number}") for number in range(20)]
    births = [Message(*pair, START * SECOND) for node in nodes for pair in node.build_births(START, **devices)]
    messages = []
    for number in range(26_000):
        seconds, values = START + (number + 1) / 200, dict.fromkeys(names, 20 + number / 700)
        pair = nodes[number % 20].build_data(seconds, f"device{number // 20 % 100}", **values)
        messages.append(Message(*pair, round(seconds * SECOND)))
    warm_up, messages = messages[:6000], messages[6000:]  # three scans, from which the intervals are learned
    name_by_alias = dict(enumerate(names * len(devices)))

    def time_run() -> float:
        decoder = Decoder(DecoderSettings(subscriptions=(Subscription(preset="sparkplug"),)))
        decoder.decode(births + warm_up)
        start_time = time.process_time()
        results = [decoder.decode(batch) for batch in batched(messages, 500, strict=True)]
        elapsed = time.process_time() - start_time
        assert sum(len(readings) for result in results for readings in result.readings) == len(messages)
        return elapsed

    def run_baseline() -> None:
        for message in messages:
            payload = Payload.FromString(message.payload)
            _ = message.topic.split("/"), {name_by_alias[m.alias]: m.double_value for m in payload.metrics}

    report_comparison(
        f"decode sparkplug, {metric_count} metrics",
        min(time_run() for _ in range(3)),
        "plain loop",
        measure_best_time(run_baseline, clock=time.process_time),
        count=len(messages),
        unit="messages",
    )


def time_replay(directory: Path) -> None:
    simulation = Simulation(Scenario(groups=20, sensors_per_group=10, features=3, period="1m", length="8h"))
    write_simulation(simulation, directory / "recording.parquet")
    readings = simulation.readings()
    sample = readings[:10_000]

    async def publish_each(port: int) -> None:
        async with aiomqtt.Client("127.0.0.1", port) as client:
            for timestamp, index, values in zip(sample.time, sample.sensor, sample.values.tolist(), strict=True):
                payload = {
                    "time": to_datetime(timestamp).isoformat(),
                    **dict(zip(sample.features, values, strict=True)),
                }
                sensor = sample.sensors[index]
                await client.publish(f"sensors/{sensor.group}/{sensor.name}", json.dumps(payload), qos=1)

    with Mosquitto(directory) as broker:
        command = ("replay", directory / "recording.parquet", "--broker", broker.url, "--speed", "max")
        elapsed = measure_best_time(lambda: run_cli(*command), repeats=2)
        baseline_elapsed = (
            measure_best_time(lambda: asyncio.run(publish_each(broker.port)), repeats=2) * len(readings) / len(sample)
        )
    report_comparison(
        "replay at QoS 1, with start-up",
        elapsed,
        "aiomqtt loop",
        baseline_elapsed,
        count=len(readings),
        unit="readings",
    )


def main() -> None:
    time_decoder("our format, 3 features", create_native_generator(3), Subscription(), create_json_baseline("time"))
    time_decoder("our format, 30 features", create_native_generator(30), Subscription(), create_json_baseline("time"))
    time_decoder(
        "our format, batches of one",
        create_native_generator(3),
        Subscription(),
        create_json_baseline("time"),
        batch_size=1,
    )
    for preset, topic, baseline in (
        ("zigbee2mqtt", None, create_json_baseline(None)),
        ("tasmota", None, create_json_baseline("Time", "DS18B20")),
        ("esphome", None, decode_bare_baseline),
        ("things-stack", None, create_json_baseline("received_at", "uplink_message", "decoded_payload")),
        ("rtl_433", None, create_json_baseline("time")),
        ("shelly", None, create_json_baseline(None, "params", "temperature:0")),
        ("senml", "#", decode_senml_baseline),
        ("influx", "#", decode_lines_baseline),
    ):
        settings = Subscription(preset=preset, topic=topic) if topic else Subscription(preset=preset)
        time_decoder(preset, DEVICES[preset].build_messages, settings, baseline)
    time_sparkplug(3)
    time_sparkplug(30)
    with tempfile.TemporaryDirectory() as directory:
        time_replay(Path(directory))


if __name__ == "__main__":
    main()
