"""Recovery, without a broker. A crash is simulated by discarding the processor."""

import random

import pytest

from streamdiv.core.errors import UserError
from streamdiv.daemon.processing.processor import JournalProcessor
from streamdiv.daemon.settings import DetectorSetup
from streamdiv.detection.settings import DetectionSettings
from streamdiv.store import incidents, journal, outbox
from streamdiv.store.backends.directory import open_directory
from streamdiv.store.journal import ALL_SITES, Entry
from streamdiv.store.records import StoreError
from tests.daemon.helpers import (
    WINDOW,
    build_entries,
    compute_expected_alerts,
    find_mid_incident_index,
    simulate_readings,
)

SETUP = DetectorSetup(settings=DetectionSettings(window=WINDOW))


@pytest.fixture
def store(tmp_path):
    with open_directory(tmp_path) as opened:
        yield opened


def build_configure_entry(**keys):
    return Entry(
        ALL_SITES, "configure", 0, DetectorSetup(settings=DetectionSettings(**keys)).model_dump_json().encode()
    )


def process_entries(store, processor, entries=()):
    """Append and process `entries`, and return the resulting alerts."""
    with store.database.begin_write() as transaction:
        last_position = journal.append_entries(transaction, entries)
    results = processor.process_batch()
    while processor.position < last_position:
        results += processor.process_batch()
    return [alert for _, output in results for alert in output.alerts]


def read_outbox(store):
    with store.database.begin_read() as transaction:
        return [alert for _, alert in outbox.read_alerts(transaction, 0, 1000)]


def count_accepted(processor):
    return processor.detectors.by_site["default"].counts.accepted


def save_two_snapshots(store):
    processor, half = JournalProcessor(store, SETUP), find_mid_incident_index() // 2
    alerts = []
    for part in (simulate_readings()[:half], simulate_readings()[half : find_mid_incident_index()]):
        alerts += process_entries(store, processor, build_entries(part))
        processor.save_snapshot(processor.create_snapshot())
    assert alerts
    return alerts


def test_crashes_change_no_alert_for_any_entry_kind(store, tmp_path):
    entries = [build_configure_entry(window=WINDOW)]
    for index, entry in enumerate(build_entries(simulate_readings()[: find_mid_incident_index()], batch_rows=150)):
        entries += [entry, Entry(ALL_SITES, "heartbeat", int(simulate_readings().time[-1]) + index * 10**6)]
    entries += [build_configure_entry(window=WINDOW, features={"temperature": {"unit": "K"}})]
    entries += [Entry("default", "accept", 0, compute_expected_alerts()[0].id.encode())] * 2
    entries += build_entries(simulate_readings()[find_mid_incident_index() - 50 :], batch_rows=150)
    with open_directory(tmp_path / "reference") as reference_store:
        reference = JournalProcessor(reference_store, SETUP)
        expected = process_entries(reference_store, reference, entries)
    assert [alert.reason for alert in expected].count("accepted") == 1

    rng, alerts, processor = random.Random(0), [], JournalProcessor(store, SETUP)
    while entries:
        count = rng.randint(1, 6)
        alerts += process_entries(store, processor, entries[:count])
        del entries[:count]
        if rng.random() < 0.3:
            processor.save_snapshot(processor.create_snapshot())
        if rng.random() < 0.6:
            processor = JournalProcessor(store, DetectorSetup())
    assert alerts + process_entries(store, processor) == expected
    assert processor.detectors.by_site["default"].get_status() == reference.detectors.by_site["default"].get_status()


def test_corrupt_snapshot_falls_back_to_previous(store, tmp_path, caplog):
    alerts = save_two_snapshots(store)
    newest = max(tmp_path.glob("snapshot-*"))
    newest.write_bytes(newest.read_bytes()[:1000])
    processor = JournalProcessor(store, SETUP)
    assert "is corrupt" in caplog.text
    assert (
        alerts + process_entries(store, processor, build_entries(simulate_readings()[find_mid_incident_index() :]))
        == compute_expected_alerts()
    )
    assert count_accepted(processor) == len(simulate_readings())


def test_two_corrupt_snapshots_are_an_error_and_deleting_them_expires_open_incidents(store, tmp_path):
    alerts = save_two_snapshots(store)
    for path in tmp_path.glob("snapshot-*"):
        path.write_bytes(b"")
    with pytest.raises(UserError, match="snapshots are corrupt"):
        JournalProcessor(store, DetectorSetup())
    for path in list(tmp_path.glob("snapshot-*")):
        path.unlink()
    (resolution,) = process_entries(
        store, JournalProcessor(store, DetectorSetup(settings=DetectionSettings(window="1d")))
    )
    assert (resolution.id, resolution.seq, resolution.status, resolution.reason) == (
        alerts[0].id,
        alerts[-1].seq + 1,
        "resolved",
        "expired",
    )
    assert read_outbox(store)[-1] == resolution


def test_incident_found_only_by_replay_is_opened(store):
    alerts = save_two_snapshots(store)
    with store.database.begin_write() as transaction:
        for table in ("incidents", "alerts", "outbox"):
            transaction.execute(f"DELETE FROM {table}")
    assert [(alert.id, alert.status) for alert in process_entries(store, JournalProcessor(store, SETUP))] == [
        (alerts[0].id, "firing")
    ]


def test_journal_is_pruned_to_older_snapshot(store):
    processor = JournalProcessor(store, SETUP)
    for entry in build_entries(simulate_readings()[:500]):
        process_entries(store, processor, [entry])
        processor.save_snapshot(processor.create_snapshot())
    with store.database.begin_read() as transaction:
        assert (store.snapshots.list_positions(), journal.get_first_position(transaction)) == ([5, 4], 4)


def test_pending_alerts_survive_store_error_and_block_snapshots(store, monkeypatch):
    def raise_disk_full(*_):
        raise StoreError("disk full")

    processor = JournalProcessor(store, SETUP)
    with monkeypatch.context() as patch:
        patch.setattr(incidents, "record_alert", raise_disk_full)
        with pytest.raises(StoreError):
            process_entries(store, processor, build_entries(simulate_readings()))
    assert processor.create_snapshot() is None
    process_entries(store, processor)
    assert read_outbox(store) == compute_expected_alerts()


def test_new_window_logs_reset_and_new_unit_keeps_state(store, caplog):
    processor = JournalProcessor(store, SETUP)
    process_entries(store, processor, build_entries(simulate_readings()[:2400]))
    process_entries(store, processor, [build_configure_entry(window=WINDOW, features={"temperature": {"unit": "K"}})])
    assert caplog.text == ""
    assert (
        process_entries(store, processor, build_entries(simulate_readings()[2400:]))[0].id
        == compute_expected_alerts()[0].id
    )
    process_entries(store, processor, [build_configure_entry(window="1h")])
    assert "learning restarts for everything, since the window changed" in caplog.text
    assert count_accepted(processor) == len(simulate_readings())
