"""Drives the `JournalProcessor` from the event loop: consumes new entries, schedules snapshots, and runs queries."""

import asyncio
import logging
import time
from collections.abc import Callable
from datetime import timedelta
from functools import partial
from typing import Any

from streamdiv.core.cache import CostAwareCache
from streamdiv.daemon.ingest.journal_writer import JournalWriter
from streamdiv.daemon.logs import LogThrottle
from streamdiv.daemon.processing.detectors import SiteOutput
from streamdiv.daemon.processing.processor import JournalProcessor
from streamdiv.daemon.processing.snapshot_attempts import compute_retry_delay
from streamdiv.daemon.worker import WorkerThread
from streamdiv.detection.detector import Detector
from streamdiv.detection.results import Counts, SiteStatus

log = logging.getLogger(__name__)

_BATCHING_DELAY_SECONDS = 0.05
"""Lets entries accumulate after catching up, because a detector has a fixed cost for each call."""
_MIN_SNAPSHOT_INTERVAL_BYTES = 4_000_000
"""Bounds the replay after a crash."""
_MAX_WRITE_AMPLIFICATION = 8
"""Snapshot bytes written for each journal byte, so that saving a large state does not dominate the work."""
_MIN_SNAPSHOTS_PER_JOURNAL = 4
"""Snapshots within `max_journal` bytes, so that one completes before the journal is full."""


class JournalConsumer:
    def __init__(
        self,
        processor: JournalProcessor,
        detector_thread: WorkerThread,
        writer: JournalWriter,
        max_journal: int,
        on_outputs: Callable[[list[SiteOutput]], None],
    ) -> None:
        self.processor = processor
        self.detector_thread, self.snapshot_thread = detector_thread, WorkerThread("snapshots")
        self._writer, self._max_journal, self._on_outputs = writer, max_journal, on_outputs
        self._has_new_entries, self._snapshot_requested = asyncio.Event(), asyncio.Event()
        self._position_changed = asyncio.Condition()
        self._throttle = LogThrottle()
        self._query_cache = CostAwareCache[Any]()
        self.position = processor.position
        """The last entry whose output is stored. `counts` is as of this position."""
        self.counts = processor.detectors.list_counts()
        writer.on_commit = self._has_new_entries.set

    async def run(self) -> None:
        while True:
            self._has_new_entries.clear()
            await self.process_backlog()
            await asyncio.sleep(_BATCHING_DELAY_SECONDS)
            await self._has_new_entries.wait()

    async def process_backlog(self) -> None:
        """Process the journal up to its current last position."""
        target_position = self._writer.last_position
        while True:
            outputs, self.position, self.counts = await self.detector_thread.run_with_retry(
                self._process_batch, "alerts cannot be stored"
            )
            self._on_outputs(outputs)
            if self._is_snapshot_due():
                self._snapshot_requested.set()
            async with self._position_changed:
                self._position_changed.notify_all()
            if self.position >= target_position:
                return

    def _process_batch(self) -> tuple[list[SiteOutput], int, list[Counts]]:
        return self.processor.process_batch(), self.processor.position, self.processor.detectors.list_counts()

    async def wait_for_position(self, position: int) -> None:
        async with self._position_changed:
            await self._position_changed.wait_for(lambda: self.position >= position)

    def _is_snapshot_due(self) -> bool:
        interval_bytes = min(
            max(_MIN_SNAPSHOT_INTERVAL_BYTES, self.processor.snapshot_size // _MAX_WRITE_AMPLIFICATION),
            self._max_journal // _MIN_SNAPSHOTS_PER_JOURNAL,
        )
        return self.processor.offset - self.processor.snapshot_offset >= interval_bytes

    async def run_snapshot_loop(self) -> None:
        while True:
            await self._snapshot_requested.wait()
            self._snapshot_requested.clear()
            if self._is_snapshot_due():
                await asyncio.sleep(compute_retry_delay(self.processor.snapshot_failure_count))
                try:
                    await self.take_snapshot(retry=True)
                except Exception:
                    log.exception("a snapshot has failed, and will be retried", extra={"event": "snapshot-failed"})
                    self.processor.snapshot_failure_count += 1
                self._has_new_entries.set()  # requests another if none was taken, even while the journal is full

    async def take_snapshot(self, *, retry: bool = False) -> None:
        if snapshot := await self.detector_thread.run(self.processor.create_snapshot):
            save, thread = partial(self.processor.save_snapshot, snapshot), self.snapshot_thread
            await (thread.run_with_retry(save, "a snapshot cannot be written") if retry else thread.run(save))
            self._writer.record_snapshot(self.processor.snapshot_offset)
        else:
            self._query_cache.clear()  # a site may have been reset at the same position

    async def get_site_statuses(self) -> list[SiteStatus]:
        """Return the status of each site, except where computing it raises an error."""
        return await self.run_query(("statuses",), self._read_site_statuses)

    def _read_site_statuses(self, by_site: dict[str, Detector]) -> list[SiteStatus]:
        statuses = []
        for site in sorted(by_site):
            try:
                statuses.append(by_site[site].get_status())
            except Exception:
                if self._throttle.should_log(site):
                    log.exception("site %s: its status cannot be computed", site)
        return statuses

    async def get_window_lengths(self) -> dict[str, timedelta | None]:
        """Return each site's window length, or None where it is not chosen yet."""
        return await self.run_query(
            ("window lengths",), lambda by_site: {site: by_site[site].window for site in by_site}
        )

    async def run_query[Result](self, key: tuple[str, ...], query: Callable[[dict[str, Detector]], Result]) -> Result:
        """Run `query` on the detectors, by site, between two batches. The result is cached under `key`."""

        def measure_query() -> tuple[Result, float]:
            start_time = time.thread_time()  # excludes the wait for the thread
            return query(self.processor.detectors.by_site), time.thread_time() - start_time

        compute = partial(self.detector_thread.run, measure_query)
        result: Result = await self._query_cache.get_measured(key, compute, version=self.position)
        return result
