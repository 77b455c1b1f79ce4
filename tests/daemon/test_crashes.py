"""Recovery after SIGKILL: the short form of `python -m benchmarks.crashes`."""

import asyncio
import signal

import pytest

from streamdiv.mqtt.message_format import encode_readings
from tests.daemon.crash_harness import run_with_crashes
from tests.daemon.helpers import (
    WINDOW,
    compute_expected_alerts,
    find_mid_incident_index,
    publish_messages,
    read_delivered_alerts,
    simulate_readings,
)
from tests.daemon.process import ForkedDaemonProcess


@pytest.mark.parametrize(("version", "seed"), [("3.1.1", 0), ("5", 1)])
def test_kills_and_broker_restart_lose_no_reading_and_change_no_alert(tmp_path, mosquitto, version, seed):
    result = run_with_crashes(
        mosquitto,
        tmp_path,
        simulate_readings(),
        version=version,
        window=WINDOW,
        kill_count=5,
        restart_count=1,
        seed=seed,
    )
    assert (result.counts["accepted"], result.counts["late"], result.counts["shed"]) == (len(simulate_readings()), 0, 0)
    assert result.alerts == compute_expected_alerts()


def test_open_incident_keeps_its_id_after_kill(tmp_path, mosquitto):
    with ForkedDaemonProcess(
        tmp_path, mosquitto.url, f'window = "{WINDOW}"\n[sinks.jsonl]\npath = "alerts.jsonl"'
    ) as daemon:
        daemon.wait_until_connected()
        asyncio.run(publish_messages(mosquitto.url, encode_readings(simulate_readings()[: find_mid_incident_index()])))
        daemon.wait_for_status(lambda status: status["open_incidents"] and read_delivered_alerts(tmp_path))
        daemon.stop(signal.SIGKILL)
        asyncio.run(publish_messages(mosquitto.url, encode_readings(simulate_readings()[find_mid_incident_index() :])))
        daemon.start().wait_for_status(lambda _: read_delivered_alerts(tmp_path)[-1].status == "resolved")
    # Delivery is at least once, so an alert may be repeated exactly.
    assert {alert.model_dump_json() for alert in read_delivered_alerts(tmp_path)} == {
        a.model_dump_json() for a in compute_expected_alerts()
    }
