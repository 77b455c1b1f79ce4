"""Reading the journal in batches that the detectors can take."""

from collections.abc import Iterator

from pydantic import ValidationError

from streamdiv.daemon.settings import DetectorSetup
from streamdiv.store import journal
from streamdiv.store.database import Transaction
from streamdiv.store.journal import Entry

END_OF_JOURNAL = 2**62
_BATCH_BYTES = 500_000
"""Bounds the time for which a batch of entries delays alerts and queries."""


def read_batch(transaction: Transaction, after: int, until: int) -> list[Entry]:
    """Read the next entries with `after` < position <= `until`. An unreadable setup is marked as corrupt."""
    return [_verify_setup(entry) for entry in journal.read_entries(transaction, after, until, _BATCH_BYTES)]


def iterate_batches(transaction: Transaction, after: int, until: int) -> Iterator[list[Entry]]:
    while entries := read_batch(transaction, after, until):
        after += len(entries)
        yield entries


def _verify_setup(entry: Entry) -> Entry:
    """Entries of formats 1 and 2 have no checksum."""
    if entry.kind == "configure":
        try:
            DetectorSetup.model_validate_json(entry.body)
        except ValidationError:
            return entry._replace(kind="corrupt")
    return entry
