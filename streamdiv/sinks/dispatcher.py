"""Concurrent delivery to all sinks, with one independent worker each."""

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress

from streamdiv.core.alerts import Alert
from streamdiv.detection.results import Annotations, Tick
from streamdiv.sinks.factory import build_sinks
from streamdiv.sinks.outbox import Outbox
from streamdiv.sinks.settings import SinkSettings
from streamdiv.sinks.status import SinkStatus
from streamdiv.sinks.worker import SinkWorker


class Dispatcher:
    """Delivers the outbox to the configured sinks. Not thread-safe: call it only on its event loop.

    An incident that a filter withheld can become due without a new alert; `is_muted` is checked at that point.
    """

    def __init__(
        self, settings: SinkSettings, outbox: Outbox, *, is_muted: Callable[[Alert], bool] = lambda alert: False
    ) -> None:
        active_sinks = settings.get_active_sinks()
        self.sink_names = list(active_sinks)
        self._workers = [
            SinkWorker(
                name, active_sinks[name], sink, outbox, add_incident_url=settings.add_incident_url, is_muted=is_muted
            )
            for name, sink in build_sinks(active_sinks).items()
        ]

    async def load_checkpoints(self) -> None:
        """Restore each worker's position. Call once, before new alerts are committed: a new sink skips to the end."""
        for worker in self._workers:
            await worker.load_checkpoint()

    async def run(self) -> None:
        """Deliver until canceled. Failures of a sink or of the outbox are retried, never raised."""
        async with asyncio.TaskGroup() as tasks:
            for worker in self._workers:
                tasks.create_task(worker.run(), name=f"sink {worker.status.name}")
            await asyncio.Future()

    def wake_workers(self) -> None:
        """Signal that the outbox has new alerts."""
        for worker in self._workers:
            worker.signal_work()

    def signal_resend_requests(self, sink_name: str) -> None:
        """Signal that dead letters of `sink_name` are marked for resending."""
        for worker in self._workers:
            if worker.status.name == sink_name:
                worker.signal_resend_requests()

    def publish_scores(self, site: str, ticks: Iterable[Tick]) -> None:
        for tick in ticks:
            for worker in self._workers:
                worker.enqueue_scores(site, tick)

    def publish_annotations(self, site: str, slots: Iterable[Annotations]) -> None:
        for annotations in slots:
            for worker in self._workers:
                worker.enqueue_annotations(site, annotations)

    async def drain(self, timeout: float = 3.0) -> None:  # noqa: ASYNC109
        """Wait up to `timeout` seconds for the workers to become idle. Undelivered alerts stay in the outbox."""
        self.wake_workers()
        with suppress(TimeoutError):
            async with asyncio.timeout(timeout):
                for worker in self._workers:
                    await worker.idle.wait()

    def get_statuses(self) -> list[SinkStatus]:
        return [worker.status.model_copy() for worker in self._workers]
