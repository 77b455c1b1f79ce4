"""Degradations and corrupt rows, from their cause to the log, the status, the metrics and a sink."""

import asyncio
import json
import sqlite3
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from streamdiv.cli.output.daemon import build_status_rows
from streamdiv.core.alerts import Alert
from streamdiv.daemon.degradation import monitor
from streamdiv.daemon.processing import consumer
from streamdiv.daemon.service import Daemon
from streamdiv.detection.detector import Detector
from streamdiv.web.metrics import render_metrics
from tests.daemon.helpers import (
    build_config,
    build_message,
    compute_expected_alerts,
    find_mid_incident_index,
    inject_readings,
    publish_messages,
    read_delivered_alerts,
    simulate_readings,
    wait_for_status,
    wait_until,
)


@pytest.fixture(autouse=True)
def shorten_poll_interval(monkeypatch):
    monkeypatch.setattr(monitor, "POLL_SECONDS", 0.05)


def read_alerts(directory, incident_id):
    path = directory / "alerts.jsonl"
    alerts = map(Alert.model_validate_json, path.read_text().split("\n")[:-1] if path.exists() else [])
    return [alert for alert in alerts if alert.id == incident_id]


@pytest.fixture
def wait_for_report(tmp_path, caplog):
    """A function that checks that a degradation is reported in every channel, and returns it."""

    async def wait(daemon, cause):
        status = await wait_for_status(daemon, lambda status: status.degradations)
        (degradation,) = status.degradations
        (alert,) = await wait_until(lambda: read_alerts(tmp_path, degradation.incident))
        rows = dict(build_status_rows(status.model_dump(mode="json")))
        assert degradation.cause == alert.degradation == cause
        assert alert.summary in caplog.text.replace("detection", "Detection").replace(" at site default", "")
        assert rows["Health"].startswith("DEGRADED")
        assert degradation.summary in rows["Degraded"]
        assert f'streamdiv_degradations{{cause="{cause}"}} 1' in render_metrics(status).decode()
        return degradation

    return wait


async def test_invalid_messages_open_one_incident_across_a_restart(tmp_path, broker_url, wait_for_report):
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        await publish_messages(broker_url, [("sensors/hall/t1", "{")] * 500)
        degradation = await wait_for_report(daemon, "dropped-readings")
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        assert (await daemon.get_status()).degradations == [degradation]
        await publish_messages(broker_url, map(build_message, range(500)))
        await wait_for_status(daemon, lambda status: not status.degradations)
    assert [alert.reason for alert in read_alerts(tmp_path, degradation.incident)] == [None, "recovered"]


async def test_readings_that_a_site_drops_are_reported(tmp_path, broker_url, wait_for_report):
    async with Daemon(build_config(tmp_path, broker_url, max_sensors=2)) as daemon:
        await inject_readings(daemon, simulate_readings()[:900])
        assert (await wait_for_report(daemon, "dropped-readings")).site == "default"


async def test_group_that_reports_no_scorable_readings_is_reported(tmp_path, broker_url, wait_for_report):
    readings = simulate_readings()[:2400]
    is_slow = np.array([sensor.group == "group-1" for sensor in readings.sensors])[readings.sensor]
    is_kept = ~is_slow | (np.arange(len(readings)) // 12 % 30 == 0)
    columns = {name: getattr(readings, name)[is_kept] for name in ("time", "sensor", "values")}
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        await inject_readings(daemon, replace(readings, **columns))
        assert (await wait_for_report(daemon, "unscored-groups")).subjects == ["group-1"]


async def test_unmatched_settings_are_reported_and_can_be_accepted(tmp_path, broker_url, wait_for_report):
    sinks = {"other": {"type": "jsonl", "path": tmp_path / "other", "groups": ["group-*", "freezer-*"]}}
    features = {"temprature": {"unit": "K"}, "temp*": {"unit": "K"}}
    async with Daemon(build_config(tmp_path, broker_url, features=features, sinks=sinks)) as daemon:
        await inject_readings(daemon, simulate_readings()[:1200])
        degradation = await wait_for_report(daemon, "unmatched-settings")
        await daemon.accept_incident(degradation.incident)
        status = await daemon.get_status()
    assert degradation.subjects == ["[features.temprature]", "'freezer-*' in sinks.other.groups"]
    assert (status.open_incidents, len(status.degradations)) == (0, 1)
    other_alerts = map(json.loads, (tmp_path / "other").read_text().splitlines())
    assert [alert["reason"] for alert in other_alerts] == [None, "accepted"]


async def test_topic_without_readings_is_reported(tmp_path, broker_url, wait_for_report, monkeypatch):
    monkeypatch.setattr(monitor, "FIRST_READING_TIMEOUT_SECONDS", 0)
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        assert "sensors/+/+" in (await wait_for_report(daemon, "unmatched-settings")).summary


async def test_healthy_site_has_no_degradation(tmp_path, broker_url):
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        await inject_readings(daemon, simulate_readings())
        await wait_until(lambda: daemon._degradations._drop_checks.get("default"))
        await wait_until(lambda: daemon._degradations._drop_checks["default"]._start_counts.accepted > 3000)
        assert (await daemon.get_status()).degradations == []


@pytest.mark.parametrize(
    ("table", "column"),
    [
        ("incidents", "latest_alert"),
        ("alerts", "body"),
        ("outbox", "body"),
        ("evidence", "body"),
        ("scores", "group_names"),
        ("sink_checkpoints", "state_json"),
        ("metadata", "body"),
    ],
)
async def test_corrupt_rows_are_quarantined_and_the_incident_completes(tmp_path, broker_url, table, column):
    split_index, expected = find_mid_incident_index(), compute_expected_alerts()
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        await inject_readings(daemon, simulate_readings()[:split_index])
    with closing(sqlite3.connect(tmp_path / "state" / "state.sqlite")) as connection, connection:
        connection.execute(f"UPDATE {table} SET {column} = CAST(x'ff' AS TEXT) || substr({column}, 2)")
        if table == "outbox":
            connection.execute("DELETE FROM sink_checkpoints")  # so that the rows are read again
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        await inject_readings(daemon, simulate_readings()[split_index:])
        await daemon.get_incident(expected[0].id)
        await wait_until(lambda: expected[-1] in read_delivered_alerts(tmp_path))
        status = await wait_for_status(daemon, lambda status: status.degradations)
    assert (status.health.ok, status.degradations[0].cause) == (True, "quarantine")
    assert status.quarantined >= 1
    assert list({alert.seq: alert for alert in read_delivered_alerts(tmp_path)}.values()) == expected


async def test_corrupt_setup_entry_is_appended_again(tmp_path, broker_url, wait_for_report):
    config = build_config(tmp_path, broker_url, max_sensors=50)
    async with Daemon(build_config(tmp_path, broker_url)):
        pass
    async with Daemon(config):
        pass
    max((tmp_path / "state").glob("snapshot-*")).unlink()
    with closing(sqlite3.connect(tmp_path / "state" / "state.sqlite")) as connection, connection:
        connection.execute("UPDATE journal SET time = time + 1 WHERE position = 2")
    async with Daemon(config) as daemon:
        await wait_for_report(daemon, "quarantine")
        await wait_until(lambda: daemon._consumer.processor.detectors.setup.settings.max_sensors == 50)


async def test_failing_snapshots_are_reported_until_the_site_is_reset(
    tmp_path, broker_url, monkeypatch, wait_for_report
):
    snapshot, is_retry_due = Detector.snapshot, asyncio.Event()
    monkeypatch.setattr(Detector, "snapshot", lambda each: 1 / 0 if each.counts.accepted else snapshot(each))
    monkeypatch.setattr(consumer, "_MIN_SNAPSHOT_INTERVAL_BYTES", 5000)
    monkeypatch.setattr(consumer, "compute_retry_delay", lambda count: 0)
    take_snapshot = consumer.JournalConsumer.take_snapshot

    async def wait_and_take_snapshot(self, **options):
        if self.processor.snapshot_failure_count >= 2:
            await is_retry_due.wait()
        await take_snapshot(self, **options)

    monkeypatch.setattr(consumer.JournalConsumer, "take_snapshot", wait_and_take_snapshot)
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        await inject_readings(daemon, simulate_readings()[:500])
        await wait_for_report(daemon, "snapshot-failures")
        assert await daemon.list_sensors("default")
        is_retry_due.set()
        status = await wait_for_status(daemon, lambda status: not status.degradations and not status.sites[0].sensors)
        assert status.readings.accepted == 500
