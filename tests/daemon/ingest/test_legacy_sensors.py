import math
import random
import sqlite3
from contextlib import closing

from streamdiv.daemon.service import Daemon
from tests.daemon.helpers import build_config, publish_messages, wait_until_processed

START_SECONDS = 1_772_409_600


def build_lines(minutes, host_by_device):
    generator = random.Random(minutes[0])
    return [
        (
            "telegraf/all",
            "\n".join(
                f"disk,device={device},host={host} busy={generator.gauss(40, 1)} {START_SECONDS + 60 * minute}"
                for device, hosts in host_by_device.items()
                for host in hosts
            ),
        )
        for minute in minutes
    ]


async def test_legacy_sensor_keeps_its_models_unless_it_combined_devices(tmp_path, broker_url):
    hosts = {"sda": ["nas"], "sdb": ["nas"], "sdc": ["nas", "router"]}
    table = tmp_path / "sensors.csv"
    table.write_text("sensor,group\nsda,disks\n")
    # Earlier versions named a series by its device tag alone, and stored only UTC offsets for the decoder.
    subscriptions = [{"preset": "influx", "sensor": "device"}]
    async with Daemon(build_config(tmp_path, broker_url, subscriptions=subscriptions, sensors=table)) as daemon:
        await publish_messages(broker_url, build_lines(range(250), hosts))
        await wait_until_processed(daemon, 250)
    with closing(sqlite3.connect(tmp_path / "state" / "state.sqlite")) as database, database:
        assert database.execute("UPDATE metadata SET body = '{}' WHERE name = 'decoder-state'").rowcount == 1

    ticks, config = [], build_config(tmp_path, broker_url, preset="influx", sensors=table)
    for start in (250, 260):  # the assignment of names must survive a further restart
        async with Daemon(config, on_output=lambda _, output: ticks.extend(output.ticks)) as daemon:
            await publish_messages(broker_url, build_lines(range(start, start + 10), hosts))
            await wait_until_processed(daemon, start + 10)
            incidents = await daemon.list_incidents()
    is_scored = {group: math.isfinite(score) for group, score in zip(ticks[-1].groups, ticks[-1].scores, strict=True)}
    assert is_scored == {"disks": True, "sdb": True, "nas/sdc": False, "router/sdc": False}
    assert [incident for incident in incidents if incident.latest.kind == "silence"] == []
