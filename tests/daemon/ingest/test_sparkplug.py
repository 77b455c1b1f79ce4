import asyncio
import random
import time

from streamdiv.core.alerts import Alert
from streamdiv.daemon.service import Daemon
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.settings import BrokerSettings
from tests.daemon.helpers import build_config, publish_messages, wait_for_status, wait_until, wait_until_processed
from tests.inputs.messages.sparkplug.encoding import EdgeNode


async def test_fault_and_death_are_detected_after_a_restart_without_a_new_birth(tmp_path, mosquitto):
    config = build_config(tmp_path, mosquitto.url, preset="sparkplug", window="12m")
    nodes, generator, start = [EdgeNode(f"line{n}") for n in range(4)], random.Random(3), time.time() - 400 * 60

    def build_data(minutes, active_nodes, offset=0):
        return [
            node.build_data(
                start + 60 * minute,
                device,
                load=generator.gauss(50, 1) + offset * (node is nodes[0] and device == "saw"),
            )
            for minute in minutes
            for node in active_nodes
            for device in ("press", "saw")
        ]

    def read_alerts(kind):
        path = tmp_path / "alerts.jsonl"
        alerts = map(Alert.model_validate_json, path.read_text().split("\n")[:-1] if path.exists() else [])
        return [alert for alert in alerts if alert.kind == kind]

    devices = {"press": {"load": 50.0}, "saw": {"load": 50.0}, "tank": {"level": 2.0}}
    messages = [pair for node in nodes for pair in node.build_births(start, **devices)] + build_data(
        range(1, 250), nodes
    )
    async with Daemon(config) as daemon:
        await publish_messages(mosquitto.url, messages)
        await wait_until_processed(daemon, len(messages))
    async with Daemon(config) as daemon:
        await publish_messages(mosquitto.url, build_data(range(250, 280), nodes, offset=25))
        await publish_messages(
            mosquitto.url, [nodes[3].build_will(), *build_data(range(280, 310), nodes[:3], offset=25)]
        )
        await wait_until(lambda: read_alerts("silence"))
        status = await wait_until_processed(daemon, len(messages) + 30 * 8 + 1 + 30 * 6)

    assert read_alerts("anomaly")[0].sensors == ["plant/line0/saw"]
    assert len({alert.id for alert in read_alerts("silence")}) == 1
    assert read_alerts("silence")[-1].sensors == [f"plant/line3/{device}" for device in devices]
    assert dict(status.sparkplug) == {"nodes": 4, "online_nodes": 3, "waiting_for_birth": [], "sequence_gaps": 0}


async def test_rebirth_is_requested_only_if_enabled(tmp_path, mosquitto):
    nodes = {False: EdgeNode("passive"), True: EdgeNode("active")}
    async with connect(BrokerSettings(broker=mosquitto.url)) as observer:
        await observer.subscribe_checked(["spBv1.0/+/NCMD/#"])
        for rebirth, node in nodes.items():
            subscriptions = [{"preset": "sparkplug", "rebirth": rebirth}]
            node.build_births(time.time(), press={"load": 0.0})
            async with Daemon(
                build_config(
                    tmp_path / str(rebirth),
                    mosquitto.url,
                    subscriptions=subscriptions,
                    sinks={"jsonl": {"path": tmp_path / "alerts.jsonl"}},
                )
            ) as daemon:
                await publish_messages(mosquitto.url, [node.build_data(time.time(), "press", load=1)])
                await wait_for_status(daemon, lambda status: status.sparkplug.waiting_for_birth)
        async with asyncio.timeout(60):
            first_command = await anext(observer.messages)
    assert first_command.topic.value == "spBv1.0/plant/NCMD/active"
