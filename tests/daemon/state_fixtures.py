"""The state directories of released formats, and the check that a daemon resumes from one."""

import json
import tarfile
from pathlib import Path

from streamdiv.daemon.service import Daemon
from tests.daemon.helpers import (
    build_config,
    inject_readings,
    read_delivered_alerts,
    simulate_readings,
    wait_for_status,
    wait_until,
    wait_until_processed,
)

FIXTURES = Path(__file__).parent / "fixtures"
RELEASED_FORMATS = (1, 2, 3)


def extract_fixture(format_number, directory):
    """Write `state/` and `expected.json` to `directory`."""
    with tarfile.open(FIXTURES / f"format-{format_number}.tar.xz") as archive:
        archive.extractall(directory, filter="data")


async def check_daemon_resumes(directory, broker_url, store=None):
    """Check that a daemon has all the state of the fixture in `directory`, and resolves its incident under its id."""
    expected = json.loads((directory / "expected.json").read_text())
    async with Daemon(build_config(directory, broker_url), store=store) as daemon:
        await wait_until_processed(daemon, 0)  # the fixture's entries have time 0, so they show no lag
        status = await wait_for_status(daemon, lambda status: status.sites)
        incident = await daemon.get_incident(expected["incident"])
        scores = await daemon.get_scores("default")
        await wait_until(lambda: read_delivered_alerts(directory))
        await inject_readings(daemon, simulate_readings()[expected["accepted"] :])
    assert (status.readings.accepted, status.readings.invalid) == (expected["accepted"], expected["invalid"])
    assert {group.state for group in status.sites[0].groups} == {"scored"}
    assert [mute.group for mute in status.mutes] == ["group-5"]
    assert incident.latest.status != "resolved"
    assert incident.latest.groups == expected["groups"]
    assert (scores.scores > 1).any()
    alerts = read_delivered_alerts(directory)
    assert [(alert.id, alert.seq) for alert in alerts] == [(expected["incident"], seq) for seq in range(len(alerts))]
    assert (alerts[0].status, alerts[-1].status, alerts[-1].reason) == ("firing", "resolved", "recovered")
