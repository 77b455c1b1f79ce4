"""The Ray actor that runs one site's daemon."""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator
from dataclasses import dataclass
from logging.handlers import QueueHandler
from pathlib import Path
from queue import SimpleQueue
from tempfile import TemporaryDirectory
from typing import Any, Self

from streamdiv.cluster.settings import ClusterSettings
from streamdiv.cluster.shards import Shard
from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.daemon.service import Daemon
from streamdiv.daemon.settings import RunSettings
from streamdiv.inputs.message_settings import Source
from streamdiv.sinks.settings import HomeAssistantSettings
from streamdiv.store.backends.postgres import SupersededError, hash_site, open_site
from streamdiv.store.records import StoreError

_HEARTBEAT_SECONDS = 1.0
_GC_THRESHOLD = 50_000
"""The value that the command line sets in its own process."""


class SiteSettings(RunSettings):
    """A site decodes messages with the deployment's settings, but subscribes only to its shard's filters."""

    cluster: ClusterSettings
    site: str
    filters: dict[str, tuple[str, ...]]

    @classmethod
    def from_shard(cls, settings: RunSettings, cluster: ClusterSettings, shard: Shard) -> Self:
        """Give the site its own MQTT client id, if one is configured, and its own Home Assistant instance."""
        client_id = settings.daemon.client_id and f"{settings.daemon.client_id}-{hash_site(shard.site)}"
        sinks = {
            name: sink.model_copy(update={"instance": f"{sink.instance} {shard.site}"})
            if isinstance(sink, HomeAssistantSettings)
            else sink
            for name, sink in settings.delivery.sinks.items()
        }
        return cls(
            detection=settings.detection,
            messages=settings.messages,
            files=settings.files,
            delivery=settings.delivery.model_copy(update={"sinks": sinks}),
            daemon=settings.daemon.model_copy(update={"client_id": client_id, "warm_start": None}),
            cluster=cluster,
            site=shard.site,
            filters=shard.filters,
        )

    @property
    def covers_all_sites(self) -> bool:
        return False

    def list_sources(self) -> list[Source]:
        brokers = self.messages.get_brokers()
        return [Source(name, brokers[name], filters) for name, filters in self.filters.items()]


@dataclass(frozen=True, slots=True)
class ActorHeartbeat:
    is_ready: bool
    log_records: list[logging.LogRecord]
    failure: str | None
    """Why the daemon exited, unless it was asked to stop."""


class SiteActor:
    def __init__(self, settings: SiteSettings, layout: Layout, warm_snapshot: bytes | None, epoch: int) -> None:
        self._settings, self._layout, self._warm_snapshot, self._epoch = settings, layout, warm_snapshot, epoch
        self._daemon: Daemon | None = None
        self._is_ready = self._is_stopping = False
        gc.set_threshold(_GC_THRESHOLD)

    async def run(self) -> AsyncIterator[ActorHeartbeat]:
        """Run the daemon, and yield heartbeats with its log records until it exits."""
        log_queue: SimpleQueue[logging.LogRecord] = SimpleQueue()
        logger = logging.getLogger("streamdiv")
        logger.addHandler(QueueHandler(log_queue))
        logger.setLevel(self._settings.daemon.log_level.upper())
        logger.propagate = False  # Ray's own log files would grow without bound
        daemon_task = asyncio.create_task(self._run_daemon())
        while True:
            done, _ = await asyncio.wait([daemon_task], timeout=_HEARTBEAT_SECONDS)
            log_records = [log_queue.get() for _ in range(log_queue.qsize())]
            yield ActorHeartbeat(self._is_ready, log_records, daemon_task.result() if done else None)
            if done:
                return

    async def _run_daemon(self) -> str | None:
        """Return the error that ended the daemon, or None after `stop`."""
        settings, cluster = self._settings, self._settings.cluster
        try:
            with (
                TemporaryDirectory() as snapshot_directory,
                open_site(cluster.read_database_url(), cluster.name, settings.site, self._epoch) as store,
            ):
                if self._warm_snapshot:  # the configured `warm_start` directory is on the coordinator's machine
                    settings.daemon.warm_start = Path(snapshot_directory)
                    (settings.daemon.warm_start / "site.snapshot").write_bytes(self._warm_snapshot)
                    self._warm_snapshot = None
                self._daemon = Daemon(settings, layout=self._layout, store=store)
                if not self._is_stopping:
                    async with self._daemon:
                        self._is_ready = True
                        await self._daemon.wait()
        except (UserError, StoreError, SupersededError) as error:
            return str(error)
        return None

    async def stop(self) -> None:
        self._is_stopping = True
        if self._daemon:
            self._daemon.stop()

    async def call_daemon(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call `method` of the daemon. Expected errors are returned, because Ray adds a traceback to raised ones."""
        try:
            return await getattr(self._daemon, method)(*args, **kwargs)
        except (UserError, StoreError) as error:
            return error
