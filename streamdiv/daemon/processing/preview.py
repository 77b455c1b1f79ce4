"""A preview of what a new configuration would reset in a state directory, without changing that directory."""

from pathlib import Path

from streamdiv.daemon.ingest.state import load_ingest_state
from streamdiv.daemon.processing.detectors import SiteDetectors
from streamdiv.daemon.processing.replay import END_OF_JOURNAL, iterate_batches
from streamdiv.daemon.settings import DetectorSetup
from streamdiv.store.backends.sqlite import read_database
from streamdiv.store.snapshots import SnapshotFiles


def list_learning_resets(database_path: Path, setup: DetectorSetup) -> list[tuple[str, str]]:
    """Return the (site, description) of everything that a daemon would learn again if it started with `setup`."""
    with read_database(database_path) as transaction:
        if transaction and setup.compute_digest() == load_ingest_state(transaction).setup_digest:
            return []
        detectors, position = _load_newest_snapshot(SnapshotFiles(database_path.parent), setup)
        for entries in iterate_batches(transaction, position, END_OF_JOURNAL) if transaction else ():
            for site in detectors.apply_entries(entries, is_replay=True).errors:
                del detectors.by_site[site]
    return [
        (site, description)
        for site, detector in detectors.by_site.items()
        for description in detector.reconfigure(setup.settings, setup.layout)[1]
    ]


def _load_newest_snapshot(snapshots: SnapshotFiles, setup: DetectorSetup) -> tuple[SiteDetectors, int]:
    for position in snapshots.list_positions():
        if parts := snapshots.load_snapshot(position):
            return SiteDetectors.from_snapshot(parts), position
    return SiteDetectors(setup), 0
