"""Applies journal entries to the detectors, stores their output, and recovers them after a crash.

Detector state is a function of the journal alone. Recovery therefore loads a snapshot and replays the entries after
it, discarding the output up to `processed-position`, which was stored before the crash.
"""

import logging
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, replace

from streamdiv.core.alerts import Alert
from streamdiv.core.errors import UserError
from streamdiv.daemon.clock import get_wall_time
from streamdiv.daemon.degradation.incidents import load_degradations
from streamdiv.daemon.processing.corrections import CORRECTION_KINDS, record_correction
from streamdiv.daemon.processing.crash_guard import CrashGuard
from streamdiv.daemon.processing.detectors import SiteDetectors, SiteOutput, SiteSnapshotError
from streamdiv.daemon.processing.recovery import FailedEntry, SiteRecovery
from streamdiv.daemon.processing.replay import END_OF_JOURNAL, read_batch
from streamdiv.daemon.processing.snapshot_attempts import load_failure_count, save_failure_count
from streamdiv.daemon.settings import DetectorSetup
from streamdiv.detection.results import Annotations, Output, Tick
from streamdiv.store import incidents, journal, mutes, outbox, quarantine, scores
from streamdiv.store.database import Store, Transaction
from streamdiv.store.history.tiers import HistoryLimits, record_annotations
from streamdiv.store.journal import Entry
from streamdiv.store.metadata import parse_metadata, write_metadata
from streamdiv.store.quarantine import run_transaction
from streamdiv.store.records import StoreError

log = logging.getLogger(__name__)

_EMPTY_OUTPUT = Output()
_RETAINED_SNAPSHOTS = 2
"""The older one is the fallback if the newer one is corrupt."""
_MAX_SNAPSHOT_FAILURES = 3
"""A site that still cannot be serialized then restarts learning, or the journal would fill and stop all sites."""


@dataclass(frozen=True, slots=True)
class Snapshot:
    position: int
    offset: int
    parts: dict[str, bytes]


class JournalProcessor:
    """Not thread-safe, except that `save_snapshot` may run concurrently: it does not access the detectors.

    A position numbers journal entries. An offset counts journal bytes from the snapshot that was loaded at startup.
    """

    def __init__(self, store: Store, setup: DetectorSetup, history_limits: HistoryLimits | None = None) -> None:
        """Recover the detectors from `store`. `setup` applies until a snapshot or a journal entry replaces it.

        Without `history_limits`, no history is recorded.
        """
        self._store, self._history_limits = store, history_limits
        self._pending_outputs: list[SiteOutput] = []
        self._pending_failures: list[FailedEntry] = []
        self._pending_corrections: list[Entry] = []
        self._should_reconcile = True
        self._recovery = SiteRecovery(store, setup)
        self._last_batch: list[Entry] = []
        self._failed_sites: list[str] = []
        """The sites that raised an error on `_last_batch`, until they are recovered."""
        self.detectors = SiteDetectors(setup)
        self.position = 0
        """The last entry that was applied to the detectors."""
        self.snapshot_size = 0
        self._load_snapshot()
        self.snapshot_position = self.position
        self.offset = self.snapshot_offset = 0
        processed_position = run_transaction(store.database, _read_processed_position, write=False)
        self.snapshot_failure_count = run_transaction(store.database, load_failure_count, write=False)
        """Consecutive failures. An attempt is stored as one until it succeeds, in case it ends the process."""
        self._crash_guard = CrashGuard(store.database)
        while self.position < processed_position:
            with self._crash_guard.enclose_attempt():
                if not self._apply_batch(processed_position, is_replay=True):
                    break
                self._recover_failed_sites()
            self._pending_outputs.clear()
            self._pending_corrections.clear()

    def _load_snapshot(self) -> None:
        """Load the newest intact snapshot, and check that the journal continues from it."""
        snapshots, corrupt_positions = self._store.snapshots, []
        for position in snapshots.list_positions():
            if (parts := snapshots.load_snapshot(position)) and (detectors := _restore_detectors(parts)):
                self.detectors, self.position = detectors, position
                self.snapshot_size = sum(map(len, parts.values()))
                break
            corrupt_positions.append(position)
        with self._store.database.begin_read() as transaction:
            first_position = journal.get_first_position(transaction)
            last_position = journal.get_last_position(transaction)
        if self.position > last_position:
            raise UserError("the snapshots are newer than the journal; restore the whole state directory")
        if first_position > self.position + 1:
            if corrupt_positions:
                raise UserError(
                    "the snapshots are corrupt; restore the state directory from a backup, "
                    "or delete its snapshot-*.zip files to restart learning"
                )
            log.warning("the snapshots are missing, so learning restarts", extra={"event": "learning-again"})
            self.position = first_position - 1
        for position in corrupt_positions:
            log.warning(
                "snapshot %d is corrupt; replaying the journal from %s",
                position,
                "the previous snapshot" if self.position else "its first entry",
                extra={"event": "snapshot-damaged"},
            )
            snapshots.delete_snapshot(position)

    @property
    def _has_pending_work(self) -> bool:
        pending = self._pending_outputs, self._pending_failures, self._pending_corrections, self._failed_sites
        return any(pending) or self._should_reconcile

    def process_batch(self) -> list[SiteOutput]:
        """Apply the next batch of entries, store its output, and return the output as stored.

        After a `StoreError` the output stays pending, and the next call stores it.
        """
        with self._crash_guard.enclose_attempt():
            if not self._has_pending_work:
                self._apply_batch(END_OF_JOURNAL)
            self._recover_failed_sites()
            if not self._has_pending_work:
                return []
            stored_outputs = run_transaction(self._store.database, self._write_results, write=True)
        self._pending_outputs, self._pending_failures, self._pending_corrections = [], [], []
        self._should_reconcile = False
        return stored_outputs

    def _apply_batch(self, until: int, *, is_replay: bool = False) -> bool:
        """Apply one batch of the entries up to position `until`. Return whether there were any."""
        with self._store.database.begin_read() as transaction:
            entries = read_batch(transaction, self.position, self._crash_guard.limit_batch(self.position, until))
        self._crash_guard.begin_attempt(self.position + 1, self.position + len(entries))
        result = self.detectors.apply_entries(entries, is_replay=is_replay, on_site=self._crash_guard.begin_site)
        self._should_reconcile |= any(entry.skipping_sites for entry in entries)
        self._pending_outputs += [(site, output) for site, output in result.outputs if output != _EMPTY_OUTPUT]
        self._pending_failures += [
            FailedEntry(str(position), "corrupt, and skipped", entry.body)
            for position, entry in enumerate(entries, self.position + 1)
            if entry.kind == "corrupt"
        ]
        self._pending_corrections += [
            entry for entry in entries if entry.kind in CORRECTION_KINDS and entry not in result.refused_corrections
        ]
        self._last_batch, self._failed_sites = entries, list(result.errors)
        self.position += len(entries)
        self.offset += sum(entry.size for entry in entries)
        return bool(entries)

    def _recover_failed_sites(self) -> None:
        start_position = self.position - len(self._last_batch)
        for site in list(self._failed_sites):
            result = self._recovery.recover_site(self.detectors, site, start_position, self._last_batch)
            self._pending_outputs += result.outputs
            self._pending_failures += result.failed_entries
            self._should_reconcile |= result.was_reset
            self._failed_sites.remove(site)

    def _write_results(self, transaction: Transaction) -> list[SiteOutput]:
        stored_outputs = _write_outputs(transaction, self._pending_outputs)
        if self._should_reconcile:
            stored_outputs += _write_outputs(transaction, self._reconcile_incidents(transaction))
        if self._history_limits:
            _write_history(transaction, self._pending_outputs, self._history_limits)
        for entry in self._pending_corrections:
            record_correction(transaction, entry)
        for failure in self._pending_failures:
            quarantine.save_record(transaction, "journal", *failure)
        write_metadata(transaction, "processed-position", str(self.position))
        return stored_outputs

    def _reconcile_incidents(self, transaction: Transaction) -> list[SiteOutput]:
        """Expire the stored incidents that no detector has, and open those that only a detector has.

        The two can differ after an upgrade, a corrupt entry or the reset of a site.
        """
        detectors = self.detectors.by_site.values()
        current = {alert.id: alert for detector in detectors for alert in detector.list_open_incidents()}
        tracked_ids = current.keys() | {degradation.incident for degradation in load_degradations(transaction)}
        stored = incidents.list_open_alerts(transaction)
        alerts = [_build_expired_alert(alert) for alert in stored if alert.id not in tracked_ids]
        alerts += [alert for alert in current.values() if not incidents.get_latest_alert(transaction, alert.id)]
        return [(alert.site, Output(alerts=[alert])) for alert in alerts]

    def create_snapshot(self) -> Snapshot | None:
        """Serialize the detectors. Return None while output is pending, because a replay would not reproduce it."""
        self._recovery.discard_checkpoints(self.snapshot_position)
        if self._has_pending_work:
            return None
        failure_count = self.snapshot_failure_count + 1
        with suppress(StoreError), self._store.database.begin_write() as transaction:  # `save_snapshot` reports it
            save_failure_count(transaction, failure_count)
        try:
            return Snapshot(self.position, self.offset, self.detectors.to_snapshot())
        except SiteSnapshotError as error:
            if failure_count < _MAX_SNAPSHOT_FAILURES:
                raise
            log.exception("a snapshot has failed %d times", failure_count, extra={"event": "snapshot-failed"})
            self._recovery.reset_site(self.detectors, error.site, self.position, "its state cannot be saved")
            self._should_reconcile = True
            return None

    def save_snapshot(self, snapshot: Snapshot) -> None:
        """Write `snapshot`, then prune the older snapshots, the journal, the incidents and the outbox."""
        snapshots = self._store.snapshots
        snapshots.save_snapshot(snapshot.position, snapshot.parts)
        positions = snapshots.list_positions()
        for position in positions[_RETAINED_SNAPSHOTS:]:
            snapshots.delete_snapshot(position)
        with self._store.database.begin_write() as transaction:
            if len(positions) >= _RETAINED_SNAPSHOTS:
                journal.delete_before(transaction, positions[_RETAINED_SNAPSHOTS - 1])
            save_failure_count(transaction, 0)
            incidents.prune_resolved(transaction)
            overrun_sinks = outbox.prune_alerts(transaction)
        for sink in overrun_sinks:
            log.error(
                "sink %s is more than %d alerts behind; the oldest are dropped",
                sink,
                outbox.MAX_ALERTS,
                extra={"event": "outbox-overrun", "sink": sink},
            )
        self.snapshot_position, self.snapshot_offset = snapshot.position, snapshot.offset
        self.snapshot_size, self.snapshot_failure_count = sum(map(len, snapshot.parts.values())), 0


def _read_processed_position(transaction: Transaction) -> int:
    return parse_metadata(transaction, "processed-position", int) or 0


def _restore_detectors(parts: dict[str, bytes]) -> SiteDetectors | None:
    """Return None if `parts` pass their checksums, but cannot be restored."""
    try:
        return SiteDetectors.from_snapshot(parts)
    except UserError, MemoryError:
        raise  # a newer format, or a smaller machine: the snapshot is intact
    except Exception:
        log.exception("a snapshot cannot be restored")
        return None


def _write_outputs(transaction: Transaction, outputs: list[SiteOutput]) -> list[SiteOutput]:
    active_mutes = mutes.list_active(transaction, get_wall_time())
    ticks_by_site: dict[str, list[Tick]] = defaultdict(list)
    stored_outputs = []
    for site, output in outputs:
        if output.ticks:
            ticks_by_site[site] += output.ticks
        alerts = [
            incidents.record_alert(transaction, alert, output.evidence.get((alert.id, alert.seq)), active_mutes)
            for alert in output.alerts
        ]
        stored_outputs.append((site, replace(output, alerts=[alert for alert in alerts if alert])))
    for site, ticks in ticks_by_site.items():
        scores.record_ticks(transaction, site, ticks)
    return stored_outputs


def _write_history(transaction: Transaction, outputs: list[SiteOutput], limits: HistoryLimits) -> None:
    annotations_by_site: dict[str, list[Annotations]] = defaultdict(list)
    for site, output in outputs:
        if output.annotations:
            annotations_by_site[site] += output.annotations
    for site, annotations in annotations_by_site.items():
        record_annotations(transaction, site, annotations, limits, get_wall_time())


def _build_expired_alert(alert: Alert) -> Alert:
    summary = f"No longer followed after a restart: {alert.summary}"
    return alert.model_copy(
        update={"seq": alert.seq + 1, "status": "resolved", "reason": "expired", "summary": summary}
    )
