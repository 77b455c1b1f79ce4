"""Ingestion from a real broker, under failures and overload."""

import asyncio
import json
import logging
import signal
import threading
from datetime import UTC, datetime, timedelta

import pytest

from streamdiv.core.errors import UserError
from streamdiv.daemon.ingest import broker_consumer, message_queue
from streamdiv.daemon.service import Daemon
from streamdiv.mqtt.publisher import publish_readings
from tests.daemon.helpers import (
    build_config,
    build_message,
    publish_messages,
    simulate_readings,
    wait_for_status,
    wait_until,
    wait_until_processed,
)

UNTIMED_MESSAGE = "sensors/hall/t2", '{"temperature": 20}'


async def test_invalid_payloads_are_counted_with_throttled_logging(tmp_path, broker_url, caplog):
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        caplog.set_level(logging.INFO)
        invalid_payloads = [b"{", b"\xff\xfe", b"[" * 5000, b'{"time": "never", "t": 1}'] * 500
        await publish_messages(
            broker_url, [*(("sensors/hall/t1", payload) for payload in invalid_payloads), build_message(0)]
        )
        status = await wait_until_processed(daemon, 2001)
    assert (status.readings.accepted, status.readings.invalid) == (1, 2000)
    assert sum(rejection.count for rejection in status.rejected) == 2000
    assert 1 <= len([record for record in caplog.records if record.name.endswith("journal_writer")]) <= 4


async def test_input_over_limit_is_rejected_and_counted(tmp_path, broker_url):
    config = build_config(tmp_path, broker_url, topic="{site}/{group}/{sensor}", max_sites=2, max_sensors=3)
    payload = build_message(0)[1]
    messages = [(f"site{index}/hall/t0", payload) for index in range(3)]
    messages += [(f"site0/hall/t{index}", payload) for index in range(1, 4)]
    messages += [("site0/hall/t0", payload + " " * 2**20), ("site0/hall/" + "t" * 300, payload)]
    async with Daemon(config) as daemon:
        await publish_messages(broker_url, messages)
        status = await wait_until_processed(daemon, len(messages))
    assert (status.readings.accepted, status.readings.shed, status.readings.invalid) == (4, 2, 2)
    assert [site.site for site in status.sites] == ["site0", "site1"]


async def test_retained_reading_is_counted_once_across_reconnects(tmp_path, broker_url):
    await publish_messages(broker_url, [build_message(0), UNTIMED_MESSAGE], retain=True)
    for connection_count in range(1, 5):
        async with Daemon(build_config(tmp_path, broker_url)) as daemon:
            status = await wait_until_processed(daemon, 2 * connection_count)
    assert status.readings.accepted == 1
    assert status.sites[0].sensors == 1


async def test_resubscribes_after_broker_loses_session(tmp_path, start_mosquitto, caplog):
    broker = start_mosquitto()
    async with Daemon(build_config(tmp_path, broker.url)) as daemon:
        assert (await daemon.get_health()).ok
        broker.stop(signal.SIGKILL)
        disconnected = await wait_for_status(daemon, lambda status: not status.connected)
        broker.start()
        await wait_for_status(daemon, lambda status: status.connected)
        await publish_messages(broker.url, [build_message(0)])
        status = await wait_until_processed(daemon, 1)
    assert not disconnected.health.ok
    assert (status.health.ok, status.readings.accepted, status.brokers[0].sessions_lost) == (True, 1, 1)
    assert "has lost the session" in caplog.text


async def test_unreachable_broker_at_startup_is_retried_only_if_used_before(tmp_path, mosquitto):
    async with Daemon(build_config(tmp_path, mosquitto.url)):
        pass
    mosquitto.stop()
    with pytest.raises(UserError, match="connection refused"):
        async with Daemon(build_config(tmp_path / "other", mosquitto.url, sinks={"jsonl": {"path": tmp_path / "o"}})):
            pass
    async with Daemon(build_config(tmp_path, mosquitto.url)) as daemon:
        assert "connection refused" in (await daemon.get_health()).problems[0]
        mosquitto.start()
        await wait_for_status(daemon, lambda status: status.connected)


@pytest.mark.parametrize("version", ["3.1.1", "5"])
async def test_untimed_readings_in_backlog_count_as_late(tmp_path, mosquitto, monkeypatch, version):
    monkeypatch.setattr(broker_consumer, "MAX_ARRIVAL_DELAY", 0)
    config = build_config(tmp_path, mosquitto.url, mqtt_version=version)
    async with Daemon(config):
        pass
    await publish_messages(
        mosquitto.url, [message for index in range(700) for message in (build_message(index), UNTIMED_MESSAGE)]
    )
    async with Daemon(config) as daemon:
        backlog = await wait_until_processed(daemon, 1400)
        await wait_until(lambda: daemon._writer.brokers[0].is_caught_up)
        await publish_messages(mosquitto.url, [UNTIMED_MESSAGE])
        current = await wait_until_processed(daemon, 1401)
        await wait_for_status(daemon, lambda status: status.sites[0].sensors == 2)  # `sites` may be cached
    assert (backlog.readings.accepted, backlog.readings.late, backlog.sites[0].sensors) == (700, 700, 1)
    assert (current.readings.accepted, current.readings.late) == (701, 700)


async def test_inferred_utc_offset_persists_across_restart(tmp_path, broker_url):
    def build_local_message(age):
        time = datetime.now(UTC) + timedelta(hours=2) - age
        return "sensors/hall/t1", json.dumps({"time": f"{time:%Y-%m-%dT%H:%M:%S}", "temperature": 20})

    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        await publish_messages(
            broker_url, [build_local_message(timedelta(seconds=1)), UNTIMED_MESSAGE, build_local_message(timedelta(0))]
        )
        status = await wait_until_processed(daemon, 3)
    async with Daemon(build_config(tmp_path, broker_url)) as daemon:
        assert daemon._writer.decoder.get_utc_offsets() == {"sensors/hall/t1": 7200}
    assert (status.readings.accepted, status.readings.late, status.sites[0].bad_clocks) == (3, 0, [])


async def test_obsolete_topic_is_unsubscribed(tmp_path, mosquitto):
    async with Daemon(build_config(tmp_path, mosquitto.url, topic="old/{sensor}")):
        pass
    async with Daemon(build_config(tmp_path, mosquitto.url)) as daemon:
        await publish_messages(mosquitto.url, [("old/t1", "1"), build_message(0)])
        status = await wait_for_status(daemon, lambda status: status.readings.accepted)
    assert status.messages == 1


async def test_broker_drops_are_counted_and_logged(tmp_path, start_mosquitto, caplog):
    broker = start_mosquitto(config="sys_interval 1\nmax_queued_messages 50")
    config = build_config(tmp_path, broker.url)
    async with Daemon(config) as daemon:
        await wait_until(lambda: daemon._writer.state.sessions["main"].drop_counter is not None)
    for index in range(0, 200, 10):
        await publish_messages(broker.url, map(build_message, range(index, index + 10)))
    async with Daemon(config) as daemon:
        status = await wait_for_status(daemon, lambda status: status.readings.accepted + status.readings.shed >= 200)
    assert (status.readings.accepted, status.readings.shed, status.brokers[0].dropped) == (50, 150, 150)
    assert "max_queued_messages" in caplog.text


def limit_database_size(daemon, pages):
    """Limit the database to `pages`, beyond which SQLite reports a full disk."""
    with daemon._writer._database.begin_write() as transaction:
        transaction.execute(f"PRAGMA max_page_count = {pages}")


async def test_full_disk_stops_acknowledgment_without_loss(tmp_path, mosquitto, monkeypatch, caplog):
    monkeypatch.setattr("streamdiv.daemon.lifecycle._DRAIN_SECONDS", 0.1)
    config = build_config(tmp_path, mosquitto.url)
    async with Daemon(config) as daemon:
        limit_database_size(daemon, 1)
        await publish_messages(mosquitto.url, map(build_message, range(1000)))
        full = await wait_for_status(daemon, lambda status: not status.health.ok)
        limit_database_size(daemon, 10**6)
        assert (await wait_for_status(daemon, lambda status: status.readings.accepted == 1000)).health.ok

        limit_database_size(daemon, 1)
        await publish_messages(mosquitto.url, map(build_message, range(1000, 2000)))
        await wait_for_status(daemon, lambda status: not status.health.ok)
    async with Daemon(config) as daemon:
        await wait_for_status(daemon, lambda status: status.readings.accepted == 2000)
    assert "acknowledgment has stopped: database or disk is full" in full.health.problems[0]
    assert full.health.problems[0] in caplog.text


@pytest.mark.parametrize("qos", [0, 1])
async def test_overflow_applies_backpressure_and_sheds_only_qos_0(tmp_path, mosquitto, monkeypatch, qos):
    monkeypatch.setattr(message_queue, "MAX_BYTES_PER_QOS", 50_000)
    monkeypatch.setattr("streamdiv.daemon.service._STATUS_TIMEOUT_SECONDS", 0.01)
    message_count, released = 3000, threading.Event()
    async with Daemon(build_config(tmp_path, mosquitto.url, max_journal=10_000)) as daemon:
        blocking_job = asyncio.ensure_future(daemon._consumer.detector_thread.run(released.wait))
        try:
            await publish_messages(mosquitto.url, map(build_message, range(message_count)), qos=qos)
            stalled = await wait_for_status(daemon, lambda status: not status.health.ok)
            await asyncio.sleep(0.2)
            queued_count = len(daemon._writer.queue)
        finally:
            released.set()
            await blocking_job
        status = await wait_for_status(
            daemon, lambda status: status.readings.accepted + status.readings.shed == message_count
        )
    assert "max_journal" in stalled.health.problems[0]
    assert stalled.journal.bytes < 30_000
    assert queued_count < 1500
    assert (status.readings.shed > 0) == (qos == 0)


async def test_heartbeats_stop_while_disconnected(tmp_path, mosquitto):
    async with Daemon(build_config(tmp_path, mosquitto.url)) as daemon:
        await publish_messages(mosquitto.url, [build_message(0)])
        await wait_until_processed(daemon, 1)
        position = daemon._writer.last_position
        daemon._writer.heartbeat_seconds = 0
        await wait_until(lambda: daemon._writer.last_position > position)
        mosquitto.stop()
        await wait_for_status(daemon, lambda status: not status.connected)
        await wait_until_processed(daemon, 1)
        position = daemon._writer.last_position
        await asyncio.sleep(1.5)
        assert daemon._writer.last_position == position


async def test_state_is_bounded_with_100000_transient_sensors(tmp_path, broker_url):
    subscription = {"topic": "bulk/{group}", "each": "rows", "sensor": "id"}
    config = build_config(tmp_path, broker_url, subscriptions=[subscription], max_sensors=200)

    def build_bulk_message(first, count):
        rows = [{"id": f"x{index}", "time": 1_772_409_600, "t": 1} for index in range(first, first + count)]
        return "bulk/hall", json.dumps({"rows": rows})

    async with Daemon(config) as daemon:
        await publish_messages(broker_url, [build_bulk_message(first, 10_000) for first in range(0, 100_000, 10_000)])
        status = await wait_until_processed(daemon, 10)
    assert status.readings.accepted + status.readings.shed == 100_000
    assert status.sites[0].sensors <= 200
    assert max(path.stat().st_size for path in (tmp_path / "state").glob("snapshot-*")) < 6_000_000


async def test_two_brokers_supply_one_site(tmp_path, start_mosquitto):
    main_broker, remote_broker = start_mosquitto(), start_mosquitto(users={"me": "hunter2"})
    remote_url = remote_broker.url.replace("//", "//me:hunter2@")
    subscriptions = [{}, {"broker": "remote"}]
    config = build_config(
        tmp_path, main_broker.url, brokers={"remote": {"broker": remote_url}}, subscriptions=subscriptions
    )
    async with Daemon(config) as daemon:
        await publish_messages(main_broker.url, [build_message(0, "t1")])
        await publish_messages(remote_url, [build_message(0, "t2")])
        status = await wait_until_processed(daemon, 2)
    assert status.sites[0].sensors == 2
    stored = b"".join(path.read_bytes() for path in (tmp_path / "state").iterdir())
    assert b"hunter2" not in stored + status.model_dump_json().encode()


@pytest.mark.parametrize(("tls", "websockets"), [(True, False), (False, True), (True, True)])
async def test_burst_is_complete_over_tls_and_websockets(tmp_path, start_mosquitto, certificates, tls, websockets):
    broker = start_mosquitto(tls=certificates if tls else None, websockets=websockets)
    config = build_config(tmp_path, broker.url, ca_file=certificates.ca if tls else None)
    async with Daemon(config) as daemon:
        await publish_readings(config.messages, [simulate_readings()[:1200]])
        assert (await wait_until_processed(daemon, 1200)).readings.accepted == 1200
