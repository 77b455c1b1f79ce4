"""Detectors that raise errors, and corrupt journal entries."""

import pytest

from streamdiv.daemon.processing.processor import JournalProcessor
from streamdiv.daemon.processing.recovery import MAX_FAILURES_PER_TICK
from streamdiv.daemon.status import sum_counts
from streamdiv.detection.detector import Detector
from streamdiv.store import journal, quarantine
from streamdiv.store.backends.directory import open_directory
from tests.daemon.helpers import build_entries, compute_expected_alerts, find_mid_incident_index, simulate_readings
from tests.daemon.processing.test_processor import SETUP, build_configure_entry, process_entries


@pytest.fixture
def store(tmp_path):
    with open_directory(tmp_path) as opened:
        yield opened


def count_quarantined(store):
    return quarantine.run_transaction(store.database, quarantine.count_records, write=False)


def inject_update_error(monkeypatch, should_raise):
    """Raise after the update, so that the detector has changed when it fails."""
    update = Detector.update

    def update_or_raise(detector, readings):
        output = update(detector, readings)
        if should_raise(detector, readings):
            raise OverflowError("injected")
        return output

    monkeypatch.setattr(Detector, "update", update_or_raise)


@pytest.mark.parametrize("has_snapshot", [False, True])
def test_entry_that_raises_is_rolled_back_and_other_sites_are_untouched(store, monkeypatch, has_snapshot):
    entries = build_entries(simulate_readings())
    failing_index, failing_time = 12, simulate_readings().time[1250]
    expected = Detector(SETUP.settings)
    for part in (simulate_readings()[:1200], simulate_readings()[1300:]):
        expected.update(part)
    inject_update_error(monkeypatch, lambda detector, batch: detector.site == "default" and failing_time in batch.time)
    both_sites = [copy for entry in entries for copy in (entry._replace(site="north"), entry)]
    processor = JournalProcessor(store, SETUP)
    process_entries(store, processor, both_sites[:failing_index])
    if has_snapshot:
        processor.save_snapshot(processor.create_snapshot())
    process_entries(store, processor, both_sites[failing_index : failing_index + 4])
    alerts = process_entries(store, processor, both_sites[failing_index + 4 :])

    restarted = JournalProcessor(store, SETUP)
    assert process_entries(store, restarted) == []
    for detectors in (processor.detectors, restarted.detectors):
        assert detectors.by_site["default"].get_status() == expected.get_status()
        counts = sum_counts(detectors.list_counts())
        assert (counts.accepted, counts.invalid) == (2 * len(simulate_readings()) - 100, 100)
    assert count_quarantined(store) == 1
    north_alerts = [(alert.time, alert.score) for alert in alerts if alert.site == "north"]
    assert north_alerts == [(alert.time, alert.score) for alert in compute_expected_alerts()]


def test_state_that_always_raises_is_reset_and_its_incidents_expire(store, monkeypatch, caplog):
    split_index, processor = find_mid_incident_index(), JournalProcessor(store, SETUP)
    firing = process_entries(store, processor, build_entries(simulate_readings()[:split_index]))[0]
    inject_update_error(monkeypatch, lambda detector, _: detector.counts.accepted > split_index)
    alerts = process_entries(store, processor, build_entries(simulate_readings()[split_index:], batch_rows=24))
    counts = sum_counts(processor.detectors.list_counts())
    assert [(alert.id, alert.reason) for alert in alerts] == [(firing.id, "expired")]
    assert count_quarantined(store) == MAX_FAILURES_PER_TICK
    assert (counts.invalid, counts.accepted + counts.invalid) == (24 * MAX_FAILURES_PER_TICK, len(simulate_readings()))
    assert "learning restarts for everything" in caplog.text


def test_readings_that_any_detector_rejects_reset_nothing(store):
    processor, entries = JournalProcessor(store, SETUP), build_entries(simulate_readings())
    undecodable = [entries[0]._replace(body=b"%d" % index) for index in range(MAX_FAILURES_PER_TICK + 1)]
    assert process_entries(store, processor, entries[:20] + undecodable + entries[20:]) == compute_expected_alerts()
    assert count_quarantined(store) == len(undecodable)


def test_configuration_that_raises_is_applied_to_a_new_detector(store, monkeypatch):
    processor = JournalProcessor(store, SETUP)
    process_entries(store, processor, build_entries(simulate_readings()[:200]))
    monkeypatch.setattr(Detector, "reconfigure", lambda *_: 1 / 0)
    process_entries(store, processor, [build_configure_entry(window="1h")])
    assert processor.detectors.by_site["default"].window.total_seconds() == 3600
    assert sum_counts(processor.detectors.list_counts()).accepted == 200


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE journal SET body = CAST(substr(body, 1, 1500) || 'x' || substr(body, 1502) AS BLOB)",
        "UPDATE journal SET site = CAST(x'ff' AS TEXT)",
        "UPDATE journal SET kind = 'reedings', checksum = NULL",
        "UPDATE journal SET kind = 'configure', checksum = NULL",
        "DELETE FROM journal",
    ],
)
def test_corrupt_entry_is_quarantined_once(store, statement):
    with store.database.begin_write() as transaction:
        journal.append_entries(transaction, build_entries(simulate_readings()[:500]))
        transaction.execute(f"{statement} WHERE position = 3")
    for _ in range(2):
        processor = JournalProcessor(store, SETUP)
        process_entries(store, processor)
        assert sum_counts(processor.detectors.list_counts()).accepted == 400
        assert count_quarantined(store) == 1
