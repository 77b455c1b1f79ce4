"""The daemon's public interface."""

import asyncio
import json
import logging
from contextlib import closing
from dataclasses import replace
from datetime import timedelta

import numpy as np
import pytest

from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Sensor
from streamdiv.daemon.logs import JsonFormatter, TextFormatter
from streamdiv.daemon.mute_request import MuteRequest
from streamdiv.daemon.service import Daemon
from streamdiv.detection.detector import Detector
from streamdiv.mqtt.publisher import publish_readings
from streamdiv.mqtt.subscriber import subscribe
from tests.daemon.helpers import (
    WINDOW,
    build_config,
    build_message,
    compute_expected_alerts,
    find_mid_incident_index,
    inject_readings,
    publish_messages,
    read_delivered_alerts,
    select_anomalies,
    simulate_readings,
    wait_for_status,
    wait_until,
    wait_until_processed,
)

HOUR = timedelta(hours=1)


async def test_alerts_match_detector_and_own_messages_are_not_ingested(tmp_path, broker_url):
    received = []

    async def collect_alerts():
        async for alert in subscribe(broker_url):
            received.append(alert)

    subscriptions = [{"topic": ["sensors/{group}/{sensor}", "#"]}]
    config = build_config(tmp_path, broker_url, subscriptions=subscriptions, sinks={"mqtt": {"scores": True}})
    subscriber_task = asyncio.create_task(collect_alerts())
    async with Daemon(config) as daemon:
        await publish_readings(config.messages, [simulate_readings()])
        await wait_until(
            lambda: select_anomalies(received) == read_delivered_alerts(tmp_path) == compute_expected_alerts()
        )
        status = await wait_for_status(
            daemon, lambda status: status.readings.accepted >= len(simulate_readings()) and status.rejected
        )
        (incident,) = await daemon.list_incidents()
        detail = await daemon.get_incident(incident.latest.id)
        scores = await daemon.get_scores("default")
        assert len(await daemon.get_series_totals("default")) == len(await daemon.list_sensors("default")) == 12
        assert len((await daemon.get_windows("default"))["temperature"]) == 6
        assert await daemon.get_series_totals("elsewhere") == []
    subscriber_task.cancel()
    assert (status.readings.accepted, status.readings.invalid) == (len(simulate_readings()), 0)
    assert [rejection.cause for rejection in status.rejected] == ["not a reading"]
    assert detail.alerts == compute_expected_alerts()
    assert detail.evidence.traces
    assert scores.groups[np.nanmax(scores.scores, axis=0).argmax()] == "group-2"


async def test_healthy_data_reports_warmup_and_no_alert_across_restart(tmp_path, broker_url, caplog):
    caplog.set_level(logging.INFO, "streamdiv")
    config = build_config(tmp_path, broker_url)
    async with Daemon(config) as daemon:
        await inject_readings(daemon, simulate_readings()[:400])
        (warmup_status,) = (await wait_for_status(daemon, lambda status: status.sites)).sites
        await wait_until(lambda: "scoring begins about" in caplog.text)
    async with Daemon(config) as daemon:
        assert (await daemon.get_status()).readings.accepted == 400
        await inject_readings(daemon, simulate_readings()[400:2400])
        await wait_for_status(daemon, lambda status: {group.state for group in status.sites[0].groups} == {"scored"})
        assert await daemon.list_incidents() == []
    assert {group.state for group in warmup_status.groups} == {"warming up"}
    assert 0 < warmup_status.groups[0].progress < 1
    assert warmup_status.scoring_begins


async def test_range_and_silence_alerts_fire_during_warmup(tmp_path, broker_url):
    config = build_config(tmp_path, broker_url, warmup="1d", features={"temperature": {"valid_range": [-40, 60]}})
    readings = simulate_readings()[:540]
    values = readings.values.copy()
    values[(readings.sensor == 0) & (np.arange(540) > 400)] = 99
    async with Daemon(config) as daemon:
        await inject_readings(daemon, replace(readings, values=values)[(readings.sensor != 5) | (np.arange(540) < 180)])
        alerts = [incident.latest for incident in await daemon.list_incidents()]
        assert (await daemon.get_status()).sites[0].groups[-1].state == "warming up"
    assert {(alert.kind, alert.basis, *alert.sensors) for alert in alerts} == {
        ("anomaly", "range", "group-1-1"),
        ("silence", "rhythm", "group-3-2"),
    }


async def test_unresponsive_sink_blocks_neither_ingestion_nor_other_sinks(tmp_path, broker_url):
    connections = []
    with closing(
        await asyncio.start_server(lambda _, writer: connections.append(writer), "127.0.0.1", 0)
    ) as unresponsive_server:
        url = f"http://127.0.0.1:{unresponsive_server.sockets[0].getsockname()[1]}"
        async with Daemon(build_config(tmp_path, broker_url, sinks={"webhook": {"url": url}})) as daemon:
            await inject_readings(daemon, simulate_readings()[: find_mid_incident_index()])
            await wait_until(lambda: connections)
            await publish_readings(daemon._settings.messages, [simulate_readings()[find_mid_incident_index() :]])
            await wait_until(lambda: read_delivered_alerts(tmp_path) == compute_expected_alerts())
            status = await daemon.get_status()
            for writer in connections:
                writer.close()
    assert status.health.ok
    assert [(sink.delivered, sink.pending) for sink in status.sinks if sink.name == "webhook"] == [
        (0, len(compute_expected_alerts()))
    ]


async def test_mute_persists_across_restart_and_releases_alerts_on_expiry(tmp_path, broker_url):
    config = build_config(tmp_path, broker_url)
    async with Daemon(config) as daemon:
        await inject_readings(daemon, simulate_readings()[:100])
        with pytest.raises(UserError, match="no group 'group-9'"):
            await daemon.add_mute(MuteRequest(duration=HOUR, group="group-9"))
        mute = await daemon.add_mute(MuteRequest(duration=HOUR, group="group-2"))
    async with Daemon(config) as daemon:
        await inject_readings(daemon, simulate_readings()[100 : find_mid_incident_index()])
        assert [incident.muted_until for incident in await daemon.list_incidents()] == [mute.until]
    assert read_delivered_alerts(tmp_path) == []
    async with Daemon(config) as daemon:
        await daemon.add_mute(MuteRequest(duration="50ms", group="group-2"))
        assert (await wait_until(lambda: read_delivered_alerts(tmp_path)))[0] == compute_expected_alerts()[0]
        assert (await daemon.get_status()).mutes == []


async def test_accepted_incident_stays_resolved_across_restart(tmp_path, broker_url):
    config, incident = build_config(tmp_path, broker_url), compute_expected_alerts()[0].id
    async with Daemon(config) as daemon:
        await inject_readings(daemon, simulate_readings()[: find_mid_incident_index() - 120])
        await daemon.accept_incident(incident)
        with pytest.raises(UserError, match="already resolved"):
            await daemon.accept_incident(incident)
        with pytest.raises(UserError, match="no incident"):
            await daemon.accept_incident("nothing")
    async with Daemon(config) as daemon:
        await inject_readings(daemon, simulate_readings()[find_mid_incident_index() - 120 : 2990])
        assert [stored.latest.reason for stored in await daemon.list_incidents()] == ["accepted"]
    assert read_delivered_alerts(tmp_path)[-1].reason == "accepted"


async def test_warm_start_alerts_in_first_window_and_lists_unmatched_sensors(tmp_path, broker_url):
    live = simulate_readings()
    exported = tuple(sensor._replace(name=f"export-{index}") for index, sensor in enumerate(live.sensors))
    layout = Layout(
        live.sensors[:-1], {old.name: new.name for old, new in zip(exported[:-1], live.sensors, strict=False)}
    )
    scanned = Detector(window=WINDOW, layout=layout)
    scanned.update(replace(live, sensors=exported)[:2400])
    (tmp_path / "out" / "learned").mkdir(parents=True)
    (tmp_path / "out" / "learned" / "default.snapshot").write_bytes(scanned.snapshot())

    config = build_config(tmp_path, broker_url, window=None, warm_start=tmp_path / "out")
    first_window = live[2520 : 2520 + 12 * 12]
    async with Daemon(config, layout=layout) as daemon:
        assert (await daemon.get_status()).readings.accepted == 0
        await publish_readings(config.messages, [replace(first_window, time=first_window.time + 3 * 86_400 * 10**6)])
        status = await wait_until_processed(daemon, len(first_window))
    assert [(alert.status, alert.groups) for alert in read_delivered_alerts(tmp_path)][:1] == [("firing", ["group-2"])]
    assert (status.unmatched.recorded_only, status.unmatched.live_only) == (
        ["group-6/export-11"],
        ["group-6/group-6-2"],
    )
    async with Daemon(config, layout=layout) as daemon:
        assert (await daemon.get_status()).readings.accepted == len(first_window)


async def test_warm_start_without_snapshots_names_expected_directory(tmp_path, broker_url):
    with pytest.raises(UserError, match="expected the --out directory of `streamdiv scan`"):
        async with Daemon(build_config(tmp_path, broker_url, warm_start=tmp_path)):
            pass


async def test_sensors_table_assigns_readings_to_sites(tmp_path, broker_url):
    layout = Layout([Sensor("t1", site="north"), Sensor("t2", site="it's; DROP TABLE journal")])
    async with Daemon(build_config(tmp_path, broker_url), layout=layout) as daemon:
        await publish_messages(broker_url, [build_message(0, "t1"), build_message(0, "t2"), build_message(1, "t2")])
        await wait_until_processed(daemon, 3)
    async with Daemon(build_config(tmp_path, broker_url), layout=layout) as daemon:
        sites = (await daemon.get_status()).sites
    assert {site.site: site.readings.accepted for site in sites} == {"north": 1, "it's; DROP TABLE journal": 2}


async def test_detector_error_is_reported_and_the_daemon_continues(tmp_path, broker_url, monkeypatch, caplog):
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        with monkeypatch.context() as patch:
            patch.setattr(Detector, "update", lambda *_: 1 / 0)
            await publish_messages(broker_url, [build_message(0)])
            await wait_until_processed(daemon, 1)
        await publish_messages(broker_url, [build_message(1)])
        await wait_until_processed(daemon, 2)
        status = await wait_for_status(daemon, lambda status: status.degradations)
    assert (status.health.ok, status.quarantined, status.readings.accepted, status.readings.invalid) == (True, 1, 1, 1)
    assert "ZeroDivisionError" in status.degradations[0].summary
    assert "Traceback" in caplog.text


@pytest.mark.parametrize("log_format", ["text", "json"])
def test_sensor_name_cannot_forge_log_line(log_format):
    name = "t1\n2026-03-01 ERROR forged\x1b[2J\x9b"
    record = logging.makeLogRecord({"msg": "sensor %s", "args": (name,), "event": "alert", "levelname": "INFO"})
    line = (JsonFormatter() if log_format == "json" else TextFormatter()).format(record)
    assert line.isprintable()
    if log_format == "json":
        assert json.loads(line).items() >= {"message": f"sensor {name}", "event": "alert", "level": "info"}.items()
