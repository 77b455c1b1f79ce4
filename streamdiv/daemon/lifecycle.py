"""The order in which the daemon's components start and stop."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import AsyncExitStack
from datetime import timedelta
from functools import partial
from typing import Self

from streamdiv.core.alerts import Alert
from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.daemon.async_store import AsyncStore
from streamdiv.daemon.degradation.monitor import DegradationMonitor
from streamdiv.daemon.ingest.journal_writer import MIN_HEARTBEAT_SECONDS, JournalWriter
from streamdiv.daemon.ingest.legacy_sensors import list_reported_names
from streamdiv.daemon.logs import LogThrottle
from streamdiv.daemon.processing.consumer import JournalConsumer
from streamdiv.daemon.processing.detectors import SiteOutput
from streamdiv.daemon.processing.processor import JournalProcessor
from streamdiv.daemon.processing.progress import ProgressLogger, log_alert, log_site_events
from streamdiv.daemon.settings import DetectorSetup, RunSettings
from streamdiv.daemon.tasks import TaskSet, cancel_tasks
from streamdiv.daemon.warm_start import SensorMatcher, load_detectors
from streamdiv.daemon.worker import WorkerThread
from streamdiv.detection.detector import Detector
from streamdiv.detection.results import Output
from streamdiv.inputs.tabular.sensors_table import read_layout
from streamdiv.sinks.dispatcher import Dispatcher
from streamdiv.store import outbox
from streamdiv.store.backends.directory import open_directory
from streamdiv.store.database import Store
from streamdiv.store.records import StoreError

log = logging.getLogger(__name__)

_DRAIN_SECONDS = 5
_PROGRESS_POLL_SECONDS = 1
_HEARTBEATS_PER_WINDOW = 60
"""Enough for timely silence alerts. Each heartbeat costs a disk write."""
_MAX_HEARTBEAT_SECONDS = 10
_MAX_SENSOR_MATCH_TIMEOUT = timedelta(minutes=15)


class Lifecycle:
    def __init__(
        self,
        settings: RunSettings,
        *,
        layout: Layout | None = None,
        store: Store | None = None,
        on_output: Callable[[str, Output], None] | None = None,
    ) -> None:
        """`layout` defaults to the sensors table, and `store` to the state directory.

        `on_output` is called with each site's new ticks and alerts after they are stored.
        """
        settings.list_sources()  # raises if no broker is set
        self._settings, self._external_store, self._on_output = settings, store, on_output
        layout = read_layout(settings.files.sensors) if layout is None else layout
        self._setup = DetectorSetup(settings=settings.detection, sensors=layout.sensors, aliases=layout.aliases)
        self._stop_requested = asyncio.Event()
        self._tasks = TaskSet()
        self._throttle = LogThrottle()

    async def __aenter__(self) -> Self:
        async with AsyncExitStack() as stack:
            try:
                await self._recover_state(stack)
            except StoreError as error:
                raise UserError(f"cannot use the state: {error}") from None
            stack.push_async_callback(self._tasks.close)
            await self._start_tasks()
            self._stack = stack.pop_all()
        return self

    async def __aexit__(self, *_: object) -> None:
        async with self._stack:
            if self._tasks.failure:
                raise self._tasks.failure
            await self._drain_pipeline()

    def stop(self) -> None:
        self._stop_requested.set()

    async def wait(self) -> None:
        """Wait until `stop` is called. If a component fails, raise its error."""
        await self._tasks.wait_for(self._stop_requested.wait())

    async def _recover_state(self, stack: AsyncExitStack) -> None:
        settings = self._settings.daemon
        store = self._external_store or stack.enter_context(open_directory(settings.state))
        self._store = AsyncStore(store.database)
        self._dispatcher = Dispatcher(self._settings.delivery, self._store, is_muted=self._store.is_muted)
        self._store.on_release = self._dispatcher.wake_workers

        thread = WorkerThread("detector")
        stack.push_async_callback(thread.close)
        processor = await thread.run(partial(JournalProcessor, store, self._setup, settings.history_limits))
        self._writer = JournalWriter(self._settings, self._setup, store.database, processor.snapshot_position)
        stack.push_async_callback(self._writer.thread.close)
        self._consumer = JournalConsumer(processor, thread, self._writer, settings.max_journal, self._publish_outputs)
        stack.push_async_callback(self._consumer.snapshot_thread.close)

        warm_detectors = await thread.run(partial(load_detectors, settings.warm_start)) if settings.warm_start else []
        await self._store.run_write(outbox.prune_checkpoints, self._dispatcher.sink_names)
        await self._dispatcher.load_checkpoints()
        await self._store.update_mutes()
        learned_names = await thread.run(lambda: list_reported_names(processor.detectors.by_site.values(), self._setup))
        self._writer.decoder.set_legacy_sensors(learned_names)
        await self._writer.commit_setup()
        if warm_detectors:
            await self._apply_warm_start(warm_detectors)
        self._degradations = DegradationMonitor(
            self._settings, self._setup.layout, self._store, self._writer, self._consumer, self._publish_alerts
        )
        await self._degradations.load_degradations()

    async def _apply_warm_start(self, warm_detectors: list[Detector]) -> None:
        consumer, detectors = self._consumer, self._consumer.processor.detectors
        known_sites = self._writer.state.sites | detectors.by_site.keys()
        new_detectors = {detector.site: detector for detector in warm_detectors if detector.site not in known_sites}
        if not new_detectors:
            log.info("warm start: skipped, because the state already has these sites")
            return
        await consumer.process_backlog()
        for detector in new_detectors.values():
            await consumer.detector_thread.run(partial(detectors.add_detector, detector))
        await consumer.take_snapshot()
        self._writer.sensor_matcher = SensorMatcher(new_detectors)

    async def _start_tasks(self) -> None:
        tasks, writer, consumer = self._tasks, self._writer, self._consumer
        self._consumer_tasks = [tasks.create_task(consumer.run()), tasks.create_task(consumer.run_snapshot_loop())]
        tasks.create_task(self._restore_lost_setup())
        # A longer backlog is processed after startup.
        await tasks.wait_for(consumer.wait_for_position(writer.last_position), _DRAIN_SECONDS)
        self._writer_task = tasks.create_task(writer.run())
        self._broker_tasks = [tasks.create_task(broker.run()) for broker in writer.brokers]
        for broker in writer.brokers:
            await tasks.wait_for(broker.first_attempt_done.wait())
        tasks.create_task(self._dispatcher.run())
        tasks.create_task(self._store.expire_mutes())
        tasks.create_task(self._monitor_sites())
        tasks.create_task(self._degradations.run())
        tasks.create_task(self._log_unmatched_sensors())

    async def _drain_pipeline(self) -> None:
        """Commit the queued messages, process them, save a snapshot, and deliver the resulting alerts."""
        writer, consumer = self._writer, self._consumer
        writer.queue.close()
        await asyncio.wait([self._writer_task], timeout=_DRAIN_SECONDS)
        await cancel_tasks(self._writer_task, *self._broker_tasks)
        await self._tasks.wait_for(consumer.wait_for_position(writer.last_position), _DRAIN_SECONDS)
        await cancel_tasks(*self._consumer_tasks)
        try:
            if consumer.processor.position > consumer.processor.snapshot_position:
                await consumer.take_snapshot()
        except StoreError as error:
            log.error("the final snapshot cannot be written, so the next start replays the journal: %s", error)
        except Exception:
            log.exception("the final snapshot has failed, so the next start replays the journal")
        await self._dispatcher.drain()

    def _publish_outputs(self, outputs: list[SiteOutput]) -> None:
        for site, output in outputs:
            log_site_events(site, output, self._throttle)
            self._publish_alerts(output.alerts)
            self._dispatcher.publish_scores(site, output.ticks)
            self._dispatcher.publish_annotations(site, output.annotations)
            if self._on_output:
                self._on_output(site, output)

    def _publish_alerts(self, alerts: list[Alert]) -> None:
        for alert in alerts:
            log_alert(alert, is_muted=self._store.is_muted(alert))
        if alerts:
            self._dispatcher.wake_workers()

    async def _restore_lost_setup(self) -> None:
        """Append the setup again if the detectors have not received it, because its entry was corrupt."""
        await self._consumer.wait_for_position(self._writer.last_position)
        if self._consumer.processor.detectors.setup.compute_digest() != self._setup.compute_digest():
            await self._writer.repeat_setup()

    async def _monitor_sites(self) -> None:
        """Adapt the heartbeat interval to the shortest window, and log warm-up progress."""
        progress = ProgressLogger()
        while True:
            windows = await self._consumer.get_window_lengths()
            shortest = min((window.total_seconds() if window else 0 for window in windows.values()), default=0)
            interval = shortest / _HEARTBEATS_PER_WINDOW
            self._writer.heartbeat_seconds = min(max(interval, MIN_HEARTBEAT_SECONDS), _MAX_HEARTBEAT_SECONDS)
            if progress.is_any_warming_up(windows):
                for status in await self._consumer.get_site_statuses():
                    progress.log_progress(status)
            await asyncio.sleep(_PROGRESS_POLL_SECONDS)

    async def _log_unmatched_sensors(self) -> None:
        """After a warm start, wait one window for each sensor to report, then log those that do not match."""
        if matcher := self._writer.sensor_matcher:
            windows = filter(None, (await self._consumer.get_window_lengths()).values())
            await matcher.log_result(min(max(windows, default=_MAX_SENSOR_MATCH_TIMEOUT), _MAX_SENSOR_MATCH_TIMEOUT))
