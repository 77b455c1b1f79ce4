"""Entries and snapshots that end the process."""

import signal

import pytest

from streamdiv.daemon.processing.detectors import MAX_SKIPPED_PER_TICK
from streamdiv.daemon.processing.processor import JournalProcessor
from streamdiv.daemon.processing.snapshot_attempts import compute_retry_delay
from streamdiv.daemon.status import sum_counts
from streamdiv.detection.detector import Detector
from streamdiv.store import journal, quarantine
from streamdiv.store.backends.directory import open_directory
from streamdiv.store.journal import ALL_SITES, Entry
from tests.daemon.helpers import (
    build_entries,
    build_message,
    compute_expected_alerts,
    find_mid_incident_index,
    publish_messages,
    simulate_readings,
    wait_until,
)
from tests.daemon.process import ForkedDaemonProcess
from tests.daemon.processing.test_processor import SETUP, process_entries, read_outbox
from tests.daemon.processing.test_recovery import count_quarantined


class ProcessKilled(BaseException):
    """The daemon has no handler for this, as it has none for SIGKILL."""


@pytest.fixture
def store(tmp_path):
    with open_directory(tmp_path) as opened:
        yield opened


def inject_crash(monkeypatch, method_name, should_crash):
    method = getattr(Detector, method_name)

    def call_or_crash(detector, *args):
        if should_crash(detector, *args):
            raise ProcessKilled
        return method(detector, *args)

    monkeypatch.setattr(Detector, method_name, call_or_crash)


def process_with_restarts(store, entries):
    """Return the processor that reached the end of `entries`, and the number of crashes before it."""
    processor = JournalProcessor(store, SETUP)
    with store.database.begin_write() as transaction:
        journal.append_entries(transaction, entries)
    for crash_count in range(20):
        try:
            processor = JournalProcessor(store, SETUP) if crash_count else processor
            process_entries(store, processor)
        except ProcessKilled:
            continue
        return processor, crash_count
    pytest.fail("the process is in a crash loop")


def test_entry_that_kills_the_process_is_skipped_also_in_later_replays(store, monkeypatch):
    inject_crash(monkeypatch, "update", lambda _, batch: simulate_readings().time[1250] in batch.time)
    processor, crash_count = process_with_restarts(store, build_entries(simulate_readings()))
    assert (crash_count, count_quarantined(store)) == (4, 1)
    assert read_outbox(store)[-1].groups == ["group-2"]
    for each in processor, JournalProcessor(store, SETUP):
        counts = sum_counts(each.detectors.list_counts())
        assert (counts.accepted, counts.invalid) == (len(simulate_readings()) - 100, 100)


def test_heartbeat_is_skipped_only_by_the_site_that_crashes(store, monkeypatch):
    heartbeat_sites = []

    def should_crash(detector, _):
        heartbeat_sites.append(detector.site)
        return detector.site == "b"

    inject_crash(monkeypatch, "heartbeat", should_crash)
    entries = [build_entries(simulate_readings()[:100])[0]._replace(site=site) for site in "abc"]
    process_with_restarts(store, [*entries, Entry(ALL_SITES, "heartbeat", 1)])
    assert heartbeat_sites[-2:] == ["a", "c"]
    assert quarantine.run_transaction(store.database, quarantine.get_latest_record, write=False).key == "4 (b)"


def test_state_that_always_kills_the_process_is_reset(store, monkeypatch):
    split_index = find_mid_incident_index()
    process_with_restarts(store, build_entries(simulate_readings()[:split_index]))
    inject_crash(monkeypatch, "update", lambda detector, _: detector.counts.accepted == split_index)
    processor, _ = process_with_restarts(store, build_entries(simulate_readings()[split_index:]))
    counts = sum_counts(processor.detectors.list_counts())
    assert (counts.invalid, counts.accepted + counts.invalid) == (100 * MAX_SKIPPED_PER_TICK, len(simulate_readings()))
    assert read_outbox(store)[-1].reason == "expired"


def test_kills_at_different_entries_lose_nothing(store, monkeypatch):
    kill_times = [simulate_readings().time[index] for index in (550, 550, 550, 1250, 1250, 2050, 2050, 3050)]
    inject_crash(
        monkeypatch, "update", lambda _, batch: kill_times and kill_times[0] in batch.time and kill_times.pop(0)
    )
    assert process_with_restarts(store, build_entries(simulate_readings()))[1] == 8
    assert (count_quarantined(store), read_outbox(store)) == (0, compute_expected_alerts())


def test_snapshot_that_kills_the_process_is_postponed_and_resets_nothing(store, monkeypatch):
    process_with_restarts(store, build_entries(simulate_readings()[:200]))
    delays = []
    with monkeypatch.context() as patch:
        inject_crash(patch, "snapshot", lambda _: True)
        for _ in range(4):
            processor, _ = process_with_restarts(store, [])
            delays.append(compute_retry_delay(processor.snapshot_failure_count))
            with pytest.raises(ProcessKilled):
                processor.create_snapshot()
    processor, _ = process_with_restarts(store, [])
    processor.save_snapshot(processor.create_snapshot())
    assert delays == [0, 0, 60, 120]
    assert JournalProcessor(store, SETUP).snapshot_failure_count == 0
    assert processor.detectors.by_site["default"].counts.accepted == 200


async def test_daemon_process_recovers_from_a_segmentation_fault(tmp_path, broker_url):
    with ForkedDaemonProcess(tmp_path, broker_url, 'window = "12m"', crashing_sensor="t2") as daemon:
        daemon.wait_until_connected()
        await publish_messages(broker_url, [build_message(0, "t2")])
        for _ in range(4):
            await wait_until(lambda: not daemon.is_alive())
            assert daemon.stop() == -signal.SIGSEGV
            daemon.start()
        await publish_messages(broker_url, [build_message(60)])
        status = daemon.wait_for_status(lambda status: status["readings"]["accepted"] and status["degradations"])
    assert status["readings"]["invalid"] == status["quarantined"] == 1
    assert "crashed or was killed 3 times" in status["degradations"][0]["summary"]
