"""Recovery of one site after its detector has raised an error.

The detector may be half updated, so it is rebuilt from a snapshot and the journal. It is then given the failed batch
one entry at a time, and each entry that raises again is rolled back. The outcome depends only on the journal, so a
replay after a crash repeats it.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from streamdiv.daemon.processing.detectors import FailureHistory, SiteDetectors, SiteOutput
from streamdiv.daemon.processing.replay import read_batch
from streamdiv.daemon.settings import DetectorSetup
from streamdiv.store import journal
from streamdiv.store.database import Store
from streamdiv.store.journal import ALL_SITES, Entry
from streamdiv.store.records import StoreError

log = logging.getLogger(__name__)

MAX_FAILURES_PER_TICK = 10
"""After this many entries that a new detector accepts, and no tick, the fault is in the learned state."""


class FailedEntry(NamedTuple):
    key: str
    reason: str
    body: bytes


@dataclass(slots=True)
class RecoveryResult:
    outputs: list[SiteOutput] = field(default_factory=list)
    failed_entries: list[FailedEntry] = field(default_factory=list)
    was_reset: bool = False


class SiteRecovery:
    def __init__(self, store: Store, initial_setup: DetectorSetup) -> None:
        self._store, self._initial_setup = store, initial_setup
        self._checkpoints: dict[str, tuple[int, dict[str, bytes]]] = {}
        """The position and state of each site after its last recovery, so that no rebuild meets a failed entry."""

    def discard_checkpoints(self, snapshot_position: int) -> None:
        """Free the checkpoints that a stored snapshot has superseded."""
        self._checkpoints = {site: saved for site, saved in self._checkpoints.items() if saved[0] > snapshot_position}

    def reset_site(self, detectors: SiteDetectors, site: str, position: int, cause: str) -> None:
        """Restart learning at `site` after `position`, which no journal entry records."""
        detectors.reset_site(site, cause)
        alone = SiteDetectors(detectors.setup)
        alone.by_site[site], alone.failure_histories = detectors.by_site[site], detectors.failure_histories
        self._checkpoints[site] = position, alone.to_snapshot()

    def recover_site(
        self, detectors: SiteDetectors, site: str, position: int, entries: Sequence[Entry]
    ) -> RecoveryResult:
        """Repair `site` in `detectors`, where it raised on `entries`, which follow `position`."""
        try:
            rebuilt = self._rebuild_site(site, list(detectors.by_site).index(site), position)
            rebuilt, result = _apply_separately(rebuilt, site, position, entries)
            parts = rebuilt.to_snapshot()
        except StoreError:
            raise
        except Exception as error:
            self.reset_site(detectors, site, position + len(entries), "its last good state cannot be restored")
            failure = FailedEntry(f"{position + 1} ({site})", f"the site cannot be restored: {error!r}", b"")
            return RecoveryResult(failed_entries=[failure], was_reset=True)
        self._checkpoints[site] = position + len(entries), parts
        detectors.by_site[site] = rebuilt.by_site[site]
        detectors.failure_histories[site] = rebuilt.failure_histories.get(site, FailureHistory())
        return result

    def _rebuild_site(self, site: str, site_index: int, target_position: int) -> SiteDetectors:
        """Return only `site`, as it was at `target_position`."""
        detectors, position = self._load_site(site, site_index)
        while position < target_position:
            with self._store.database.begin_read() as transaction:
                entries = read_batch(transaction, position, target_position)
            if not entries:
                raise LookupError(f"the journal ends at {position}, before {target_position}")
            _replay_entries(detectors, site, entries)
            position += len(entries)
        return detectors

    def _load_site(self, site: str, site_index: int) -> tuple[SiteDetectors, int]:
        if site in self._checkpoints:
            position, checkpoint = self._checkpoints[site]
            return SiteDetectors.from_snapshot(checkpoint), position
        for position in self._store.snapshots.list_positions():
            if parts := self._store.snapshots.load_snapshot(position):
                return SiteDetectors.from_snapshot(parts, site_index), position
        with self._store.database.begin_read() as transaction:
            return SiteDetectors(self._initial_setup), journal.get_first_position(transaction) - 1


def _replay_entries(detectors: SiteDetectors, site: str, entries: Sequence[Entry]) -> None:
    """Apply entries that `site` has processed before, and discard the output."""
    result = detectors.apply_entries([entry for entry in entries if entry.site in (site, ALL_SITES)], is_replay=True)
    if result.errors:
        raise result.errors[site]


def _apply_separately(
    detectors: SiteDetectors, site: str, position: int, entries: Sequence[Entry]
) -> tuple[SiteDetectors, RecoveryResult]:
    result, saved_parts, applied_entries = RecoveryResult(), detectors.to_snapshot(), []
    for entry_position, entry in enumerate(entries, position + 1):
        if entry.site not in (site, ALL_SITES):
            continue
        attempt = detectors.apply_entries([entry], is_replay=True)
        if not attempt.errors:
            result.outputs += attempt.outputs
            applied_entries.append(entry)
            continue
        error = attempt.errors[site]
        log.error("site %s: journal entry %d raised an error", site, entry_position, exc_info=error)
        reason = f"the detector raised {error!r} on this {entry.kind} entry"
        result.failed_entries.append(FailedEntry(f"{entry_position} ({site})", reason, entry.body))
        detectors = SiteDetectors.from_snapshot(saved_parts)
        _replay_entries(detectors, site, applied_entries)
        result.was_reset |= _record_failure(detectors, site, entry)
        saved_parts, applied_entries = detectors.to_snapshot(), []
    return detectors, result


def _record_failure(detectors: SiteDetectors, site: str, entry: Entry) -> bool:
    """Count the failure of `entry`, and reset `site` if it cannot continue. Return whether it was reset."""
    history = detectors.failure_histories.setdefault(site, FailureHistory())
    if site not in detectors.by_site:
        detectors.create_detector(site)
    if entry.kind == "configure":
        detectors.setup = DetectorSetup.model_validate_json(entry.body)
        detectors.reset_site(site, "its detector cannot apply the new configuration")
        return True
    history.count_lost_readings(entry)
    if not SiteDetectors(detectors.setup).apply_entries([entry]).errors:
        history.failures_since_tick += 1
    if history.failures_since_tick < MAX_FAILURES_PER_TICK:
        return False
    detectors.reset_site(site, f"its detector raised {MAX_FAILURES_PER_TICK} errors without scoring")
    return True
