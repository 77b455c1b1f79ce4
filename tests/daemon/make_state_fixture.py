"""Write a small state directory in the current format: `python -m tests.daemon.make_state_fixture`.

Run it once for each new format, before the release, and add the format to `state_fixtures.RELEASED_FORMATS`.
A released format's fixture never changes, because it represents the directories that users have.
"""

import asyncio
import json
import tarfile
import tempfile
from datetime import UTC, datetime
from pathlib import Path

from streamdiv.daemon.service import Daemon
from streamdiv.detection.snapshots import archive as snapshot_archive
from streamdiv.mqtt.embedded import run_embedded_broker
from streamdiv.store import journal, mutes, outbox, schema
from streamdiv.store.backends.directory import open_directory
from streamdiv.store.journal import ALL_SITES, Entry
from streamdiv.store.records import Mute
from tests.daemon.helpers import (
    build_config,
    build_entries,
    find_mid_incident_index,
    inject_readings,
    publish_messages,
    simulate_readings,
    wait_until_processed,
)
from tests.daemon.state_fixtures import FIXTURES

FORMAT = max(schema.FORMAT, snapshot_archive.FORMAT)  # a change to either takes the next number


async def write_state(directory):
    """Write two snapshots, journal entries after them, an open incident with undelivered alerts, and a mute."""
    snapshot_index, end_index = find_mid_incident_index(), find_mid_incident_index() + 24
    async with run_embedded_broker() as url:
        for part in (
            simulate_readings()[: snapshot_index - 24],
            simulate_readings()[snapshot_index - 24 : snapshot_index],
        ):
            async with Daemon(build_config(directory, url)) as daemon:
                await inject_readings(daemon, part)
                messages = (await daemon.get_status()).messages + 1
                await publish_messages(url, [("sensors/hall/t1", "{")])
                await wait_until_processed(daemon, messages)
                (incident,) = await daemon.list_incidents()
    with open_directory(directory / "state") as store, store.database.begin_write() as transaction:
        tail = [
            *build_entries(simulate_readings()[snapshot_index:end_index]),
            Entry("default", "accept", 0, b"unknown"),
        ]
        journal.append_entries(
            transaction, [*tail, Entry(ALL_SITES, "heartbeat", int(simulate_readings().time[end_index]))]
        )
        mutes.save_mute(transaction, Mute(id="m0000000", until=datetime(2200, 1, 1, tzinfo=UTC), group="group-5"))
        outbox.save_checkpoint(transaction, "jsonl", 0, "{}")
    return {"accepted": end_index, "invalid": 2, "incident": incident.latest.id, "groups": incident.latest.groups}


def strip_metadata(member):
    return member.replace(uid=0, gid=0, uname="", gname="", mtime=0, deep=False)


def main():
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        (directory / "expected.json").write_text(json.dumps(asyncio.run(write_state(directory))))
        FIXTURES.mkdir(exist_ok=True)
        with tarfile.open(path := FIXTURES / f"format-{FORMAT}.tar.xz", "w:xz") as archive:
            for member in ("state", "expected.json"):
                archive.add(directory / member, member, filter=strip_metadata)
    print(f"{path}: {path.stat().st_size:,} bytes")


if __name__ == "__main__":
    main()
