import asyncio
import random
import time
import tomllib
from contextlib import ExitStack, aclosing, asynccontextmanager

import pytest

from streamdiv import Detector, subscribe
from streamdiv.cli.commands.init import command as init
from streamdiv.config import load_config
from streamdiv.core.errors import UserError
from streamdiv.daemon.service import Daemon
from streamdiv.inputs.tabular.sensors_table import read_layout
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.pipeline import PipelinedClient
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.simulation import Fault, Scenario, Simulation
from tests.brokers import MOSQUITTO, Mosquitto
from tests.inputs.messages.devices import DEVICES, encode_payload

FAULTY_INDEX = 4


class DeviceSimulator:
    """Publishes in real time, because many device formats have no timestamp."""

    def __init__(self, device, device_count):
        self.device, self.device_count, self.fault_offset = device, device_count, 0

    @asynccontextmanager
    async def start_publishing(self, url):
        async with connect(BrokerSettings(broker=url)) as client:
            for topic, payload in self.device.unrelated_messages:
                await client.publish_checked(topic, encode_payload(payload), retain=True)
        async with connect(BrokerSettings(broker=url), client_type=PipelinedClient, max_inflight_messages=0) as client:
            task = asyncio.create_task(self._publish_forever(client))
            try:
                yield self
            finally:
                task.cancel()

    async def _publish_forever(self, client):
        rng = random.Random(0)
        while True:
            for index in range(self.device_count):
                value = round(20 + index / 4 + rng.gauss(0, 0.2) + self.fault_offset * (index == FAULTY_INDEX), 2)
                for topic, payload in self.device.build_messages(index, time.time(), value):
                    client.enqueue_message(topic, payload)
            await client.flush()
            await asyncio.sleep(0.08)


async def run_init_with_retry(**options):
    """Retry with longer durations, because CPU load may starve the publisher during a short one."""
    for duration in ("1s", "4s"):
        try:
            return await asyncio.to_thread(init, duration=duration, **options)
        except UserError:
            continue
    return await asyncio.to_thread(init, duration="20s", **options)


async def run_init_and_wait_for_alert(device, url, directory):
    async with (
        asyncio.timeout(150),
        DeviceSimulator(device, device_count=FAULTY_INDEX).start_publishing(url) as simulator,
    ):
        await run_init_with_retry(broker=url, output_directory=directory)
        simulator.device_count += 2  # the faulty device is one that `init` did not sample
        config = load_config(directory / "streamdiv.toml", window="2s", state=directory / "state")
        async with Daemon(config) as daemon, aclosing(subscribe(url)) as alerts:
            while not is_warmed_up(await daemon.get_status(), simulator.device_count):  # noqa: ASYNC110
                await asyncio.sleep(0.5)
            simulator.fault_offset = 8
            async for alert in alerts:
                if alert.kind == "anomaly" and alert.features[0].observed > 23:  # no healthy reading is that high
                    break
            return alert, await daemon.get_status()


def is_warmed_up(status, device_count):
    states = {group.state for site in status.sites for group in site.groups}
    return states == {"scored"} and status.readings.accepted >= 200 * device_count


@pytest.fixture(scope="module")
def outcomes(tmp_path_factory):
    """Run all formats concurrently, each on its own broker, because most of the time is spent waiting."""
    if not MOSQUITTO:
        pytest.skip("needs mosquitto, which is not installed")

    # Compiling later would stall the publishers, which share this process.
    fault = Fault(kind="offset", groups=[1], start="9h", length="1h")
    Detector(window="20m").update(Simulation(Scenario(groups=3, period="1m", length="12h", faults=[fault])).readings())

    async def run_all_formats(environments):
        runs = (run_init_and_wait_for_alert(DEVICES[name], *environment) for name, environment in environments.items())
        return dict(zip(environments, await asyncio.gather(*runs, return_exceptions=True), strict=True))

    with ExitStack() as stack:
        directories = {name: tmp_path_factory.mktemp(name) for name in DEVICES}
        environments = {
            name: (stack.enter_context(Mosquitto(directory / "broker")).url, directory)
            for name, directory in directories.items()
        }
        return asyncio.run(run_all_formats(environments))


@pytest.mark.parametrize("name", DEVICES)
def test_generated_config_detects_an_injected_fault(name, outcomes):
    if isinstance(outcomes[name], BaseException):
        raise outcomes[name]
    (alert, status), device = outcomes[name], DEVICES[name]
    assert alert.sensors[0] == device.sensor.format(FAULTY_INDEX)
    assert (alert.features[0].name, alert.features[0].change) == (device.feature, "higher")
    [site] = status.sites
    assert (site.sensors, site.features, status.readings.invalid) == (FAULTY_INDEX + 2, [device.feature], 0)


async def test_init_prints_a_traffic_summary_and_publishes_nothing(broker_url, tmp_path, capsys):
    async with connect(BrokerSettings(broker=broker_url)) as observer:
        await observer.publish("zigbee2mqtt/[red]shed", '{"co2": 410, "linkquality": 80}', qos=1, retain=True)
        await observer.subscribe_checked(["#"])
        await anext(observer.messages)
        await run_init_with_retry(broker=broker_url, output_directory=tmp_path / "site")
        await observer.publish("the-end", qos=1)
        assert (await anext(observer.messages)).topic.value == "the-end"
    output = " ".join(capsys.readouterr().out.split())
    assert "[red]shed retained ? co2" in output
    assert "Excluded fields (housekeeping): linkquality" in output
    assert "New devices were still appearing" in output
    assert [sensor.name for sensor in read_layout(tmp_path / "site" / "sensors.csv").sensors] == ["[red]shed"]


@pytest.mark.parametrize("name", ["streamdiv.toml", "sensors.csv"])
def test_init_does_not_overwrite_existing_files(name, broker_url, tmp_path):
    (tmp_path / name).write_text("mine")
    with pytest.raises(UserError, match=f"{name} already exists"):
        init(broker=broker_url, preset="tasmota", duration="0.1s", output_directory=tmp_path)
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir() if file.is_file()] == [(name, "mine")]


def test_init_without_messages_requires_a_preset(broker_url, tmp_path, capsys):
    with pytest.raises(UserError, match="no message was received"):
        init(broker=broker_url, duration="0.1s", output_directory=tmp_path / "site")
    assert not (tmp_path / "site").exists()
    init(broker=broker_url, preset="ttn", duration="0.1s", output_directory=tmp_path / "site")
    assert "untested" in capsys.readouterr().out
    config = tomllib.loads((tmp_path / "site" / "streamdiv.toml").read_text())
    assert config["subscriptions"] == [{"preset": "things-stack"}]
    assert read_layout(tmp_path / "site" / "sensors.csv").sensors == ()
