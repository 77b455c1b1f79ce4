"""The database and the temporary directory that back a recording, and progress reporting for its queries."""

import shutil
import tempfile
import threading
import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from streamdiv.inputs.tabular.sql import Database, connect_database

ProgressCallback = Callable[[float], None]

_ROWS_PER_TICK = 2000  # advancing the sequence for every row would slow the scan
_POLL_INTERVAL_SECONDS = 0.25


def add_progress_counter(rows_sql: str) -> str:
    """Return SQL for the same rows that also advances the sequence `progress_ticks` for a random sample of them.

    DuckDB does not report its own progress through a text file.
    """
    tick = f"CASE WHEN random() * {_ROWS_PER_TICK} < 1 THEN nextval('progress_ticks') > 0 ELSE true END"
    return f"(FROM {rows_sql} WHERE {tick})"


class _ProgressStep(NamedTuple):
    start: float = 0.0
    end: float = 0.0
    row_count: int = 0
    initial_ticks: int = 0


class Workspace:
    def __init__(self, on_progress: ProgressCallback | None) -> None:
        self.directory = Path(tempfile.mkdtemp(prefix="streamdiv-"))
        self.database = connect_database(spill_to=self.directory / "spill")
        self.close = weakref.finalize(self, _release_resources, self.database, self.directory)
        self.database.execute("CREATE SEQUENCE progress_ticks")
        # DuckDB estimates an unread CSV file as small, and would make it the in-memory side of a hash join.
        self.database.execute("SET disabled_optimizers = 'join_order, build_side_probe_side'")
        self._on_progress = on_progress
        self._step = _ProgressStep()
        self._ticks = 0
        self._progress = 0.0

    def begin_step(self, start: float, end: float, row_count: int = 0) -> None:
        """Map the next queries to the range from `start` to `end` of the overall progress.

        `row_count` is the expected number of rows through `add_progress_counter`; with 0, DuckDB's estimate is used.
        """
        self._step = _ProgressStep(start, end, row_count, self._ticks)

    @contextmanager
    def report_progress(self) -> Iterator[None]:
        """Report progress from a background thread, because the calling thread blocks in long queries."""
        finished = threading.Event()
        poller = threading.Thread(target=self._poll_progress, args=(self.database.cursor(), finished), daemon=True)
        poller.start()
        try:
            yield
        finally:
            finished.set()
            poller.join()
        if self._on_progress:
            self._on_progress(1.0)

    def _poll_progress(self, cursor: Database, finished: threading.Event) -> None:
        with cursor:
            while self._on_progress and not finished.wait(_POLL_INTERVAL_SECONDS):
                step = self._step
                if step.row_count:
                    cursor.execute("SELECT coalesce(last_value, 0) FROM duckdb_sequences()")
                    self._ticks = cursor.fetchall()[0][0]
                    fraction = (self._ticks - step.initial_ticks) * _ROWS_PER_TICK / step.row_count
                else:
                    fraction = self.database.query_progress() / 100
                self._progress = max(self._progress, step.start + (step.end - step.start) * min(max(fraction, 0), 1))
                self._on_progress(self._progress)


def _release_resources(database: Database, directory: Path) -> None:
    database.close()
    shutil.rmtree(directory, ignore_errors=True)
