"""Finding the journal entry that kills the process, by a crash in native code or by exhausting memory.

While it catches up with the entries that existed at startup, the processor records each attempt in the database. A
record that is still there at the next startup means that the process died in that attempt. Each such crash narrows the
next attempt: from a batch to one entry, and then to one entry at one site. That site then skips the entry.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache

import numpy as np
from pydantic import BaseModel

from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import SECOND
from streamdiv.detection.detector import Detector
from streamdiv.store import journal, quarantine
from streamdiv.store.database import Database, Transaction
from streamdiv.store.metadata import delete_metadata, parse_metadata, write_metadata
from streamdiv.store.quarantine import run_transaction
from streamdiv.store.records import StoreError

log = logging.getLogger(__name__)

_CRASHES_TO_ISOLATE_SITE = 2
_WARM_UP_SECONDS = 400
"""Of readings, which are enough for a detector with a window of 48 s to reach its first scores."""


class Attempt(BaseModel):
    first_position: int
    last_position: int
    site: str | None = None
    crash_count: int = 0
    """The earlier crashes in attempts that included these entries."""


class CrashGuard:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._attempt: Attempt | None = None
        self._last_guarded_position = run_transaction(database, journal.get_last_position, write=False)
        self._suspect = run_transaction(database, _load_crashed_attempt, write=False)
        if suspect := self._suspect:
            if suspect.site is None:
                log.warning(
                    "the process ended while it applied journal entries %d to %d, which are now applied one at a time",
                    suspect.first_position,
                    suspect.last_position,
                    extra={"event": "crash-isolation"},
                )
            else:
                run_transaction(database, lambda transaction: _quarantine_entry(transaction, suspect), write=True)
                self._suspect = None
            _compile_kernels()

    def limit_batch(self, position: int, until: int) -> int:
        """Return the last position of the batch that follows `position`, at most `until`."""
        if self._suspect is None or position >= self._suspect.last_position:
            return until
        return min(until, max(position + 1, self._suspect.first_position - 1))

    def begin_attempt(self, first_position: int, last_position: int) -> None:
        if first_position <= min(last_position, self._last_guarded_position):
            self._attempt = Attempt(first_position=first_position, last_position=last_position)
            if self._suspect and self._suspect.first_position <= first_position <= self._suspect.last_position:
                self._attempt.crash_count = self._suspect.crash_count
            self._store_attempt()

    def begin_site(self, site: str) -> None:
        if self._attempt and self._attempt.crash_count >= _CRASHES_TO_ISOLATE_SITE:
            self._attempt.site = site
            self._store_attempt()

    @contextmanager
    def enclose_attempt(self) -> Iterator[None]:
        """End the attempt that the block begins. An unexpected error ends the process, and so counts as a crash."""
        try:
            yield
        except StoreError:
            self._end_attempt()
            raise
        self._end_attempt()

    def _end_attempt(self) -> None:
        if self._attempt:
            self._attempt = None
            self._store_attempt()

    def _store_attempt(self) -> None:
        with suppress(StoreError), self._database.begin_write() as transaction:  # the journal writer reports it
            if self._attempt:
                write_metadata(transaction, "attempt", self._attempt.model_dump_json())
            else:
                delete_metadata(transaction, "attempt")


def _load_crashed_attempt(transaction: Transaction) -> Attempt | None:
    if attempt := parse_metadata(transaction, "attempt", Attempt.model_validate_json):
        attempt.crash_count += 1
    return attempt


def _quarantine_entry(transaction: Transaction, attempt: Attempt) -> None:
    position, site = attempt.first_position, str(attempt.site)
    for entry in journal.read_entries(transaction, position - 1, position, max_bytes=1):
        journal.set_skipping_sites(transaction, position, (*entry.skipping_sites, site))
        reason = f"the process crashed or was killed {attempt.crash_count} times on this {entry.kind} entry"
        quarantine.save_record(transaction, "journal", f"{position} ({site})", reason, entry.body)
    delete_metadata(transaction, "attempt")


@cache
def _compile_kernels() -> None:
    """Compile outside any attempt. That is slow enough for a supervisor to kill, which no entry must be blamed for."""
    sensors = [Sensor(str(index)) for index in range(3)]
    values = np.random.default_rng(0).normal(size=(_WARM_UP_SECONDS, len(sensors)))
    rows = [(second * SECOND, sensors[index], {"x": value}) for (second, index), value in np.ndenumerate(values)]
    Detector(window="48s", annotate=True).update(Readings.from_rows(rows))
