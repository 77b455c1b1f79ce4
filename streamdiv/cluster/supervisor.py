"""Supervision of one site's actor."""

import asyncio
import logging
from contextlib import suppress
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError

from streamdiv.cluster.actor import ActorHeartbeat, SiteActor, SiteSettings
from streamdiv.core.backoff import Backoff
from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.daemon.logs import LogThrottle
from streamdiv.store.backends import postgres
from streamdiv.store.records import StoreError

log = logging.getLogger(__name__)

_HEARTBEAT_TIMEOUT_SECONDS = 60.0
_MAX_RESTART_DELAY_SECONDS = 15
_CALL_TIMEOUT_SECONDS = 20.0
_TIMEOUT_OVERRIDES = {"get_status": 4.0, "get_health": 4.0}
"""Shorter, so that one unresponsive site does not hide the status of the others."""

_RemoteSiteActor: Any = ray.remote(SiteActor)


class SiteSupervisor:
    """Restarts a site's actor when it fails. It claims the site before each start, which fences out the old actor."""

    def __init__(self, settings: SiteSettings, layout: Layout, warm_snapshot: bytes | None) -> None:
        self.site = settings.site
        self.problem: str | None = "it has not started yet"
        """Why the site is not running, or None."""
        self._settings, self._layout, self._warm_snapshot = settings, layout, warm_snapshot
        self._epoch: int | None = None
        self._actor: Any = None
        self._is_stopping = False
        self._throttle = LogThrottle()

    async def claim_site(self) -> None:
        """Start a new epoch. Raise `UserError` if another coordinator has claimed the site since this one did."""
        url, deployment = self._settings.cluster.read_database_url(), self._settings.cluster.name
        try:
            self._epoch = await asyncio.to_thread(postgres.claim_site, url, deployment, self.site, self._epoch)
        except postgres.SupersededError:
            raise UserError(
                f"another `streamdiv run --cluster` has taken over site {self.site}; "
                "deployments that share a database need different values of cluster.name"
            ) from None

    async def run(self) -> None:
        """Keep the site running until `stop` is called. Call `claim_site` first."""
        backoff = Backoff(max_delay=_MAX_RESTART_DELAY_SECONDS)
        while True:
            self.problem = await self._run_actor(backoff)
            while not self._is_stopping:
                if self._throttle.should_log(self.problem):
                    fields = {"event": "site-down", "site": self.site}
                    log.warning("site %s is down and will be restarted: %s", self.site, self.problem, extra=fields)
                await asyncio.sleep(backoff.next_delay())
                try:
                    await self.claim_site()
                    break
                except StoreError as error:
                    self.problem = str(error)
            if self._is_stopping:
                return

    async def _run_actor(self, backoff: Backoff) -> str:
        """Run one actor until it exits, and return the reason."""
        factory = _RemoteSiteActor.options(num_cpus=self._settings.cluster.cpus_per_site, scheduling_strategy="SPREAD")
        self._actor = factory.remote(self._settings, self._layout, self._warm_snapshot, self._epoch)
        self.problem = "it is waiting for a worker with cpus_per_site available"
        try:
            async with asyncio.timeout(None) as timeout:
                async for reference in self._actor.run.remote():
                    heartbeat: ActorHeartbeat = await reference
                    timeout.reschedule(asyncio.get_running_loop().time() + _HEARTBEAT_TIMEOUT_SECONDS)
                    self.problem = None if heartbeat.is_ready else "it is recovering its state"
                    self._forward_logs(heartbeat.log_records)
                    if heartbeat.failure:
                        return heartbeat.failure
                    if heartbeat.is_ready:
                        self._warm_snapshot = None  # the actor has stored it
                        backoff.reset()
        except TimeoutError:
            return "its worker is not responding"
        except RayTaskError as error:
            log.error("site %s has crashed: %s", self.site, error, extra={"event": "site-crashed", "site": self.site})
            return f"its daemon crashed with {type(error.cause).__name__}"
        except RayError:
            return "its worker was lost"
        finally:
            ray.kill(self._actor)
        return "it was stopped"

    def _forward_logs(self, records: list[logging.LogRecord]) -> None:
        for record in records:
            if not record.msg.startswith(f"site {self.site}"):
                record.msg = f"site {self.site}: {record.msg}"
            record.__dict__.setdefault("site", self.site)
            record.__dict__.pop("message", None)
            logging.getLogger(record.name).handle(record)

    async def stop(self) -> None:
        """Request a graceful stop. A site that is not running has no state to save."""
        self._is_stopping = True
        if self.problem is None:
            with suppress(RayError, TimeoutError):
                await asyncio.wait_for(self._actor.stop.remote(), _CALL_TIMEOUT_SECONDS)

    async def call_daemon(self, method: str, *args: Any, **kwargs: Any) -> Any:
        """Call `method` of the site's `Daemon`. Raise `StoreError` while the site is down."""
        if self.problem:
            raise StoreError(f"site {self.site} is down: {self.problem}")
        try:
            async with asyncio.timeout(_TIMEOUT_OVERRIDES.get(method, _CALL_TIMEOUT_SECONDS)):
                result = await self._actor.call_daemon.remote(method, *args, **kwargs)
        except RayError, TimeoutError:
            raise StoreError(f"site {self.site} is not responding") from None
        if isinstance(result, StoreError):
            raise StoreError(f"site {self.site}: {result}")
        if isinstance(result, UserError):
            raise result
        return result
