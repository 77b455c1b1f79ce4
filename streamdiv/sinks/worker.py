"""Ordered, at-least-once delivery of the outbox to one sink.

A failure is retried without limit. An alert that the sink rejects becomes a dead letter, and delivery continues.
"""

import asyncio
import logging
import math
from collections import deque
from collections.abc import Awaitable, Callable
from contextlib import suppress
from datetime import UTC, datetime
from time import monotonic

from streamdiv.core.alerts import Alert
from streamdiv.core.backoff import Backoff
from streamdiv.detection.results import Annotations, Tick
from streamdiv.sinks.annotation_queue import AnnotationQueue
from streamdiv.sinks.base import SEND_TIMEOUT_SECONDS, AlertRejectedError, Sink, SinkError, describe_failure
from streamdiv.sinks.notification_state import NotificationState
from streamdiv.sinks.outbox import MAX_DEAD_LETTERS, Outbox, SinkCheckpoint
from streamdiv.sinks.settings import AnySinkSettings, MqttSettings
from streamdiv.sinks.status import SinkStatus

log = logging.getLogger(__name__)

BATCH_SIZE = 200
"""The maximum number of alerts per outbox query, and of ticks or annotated readings sent between two queries."""
MAX_QUEUED_TICKS = 1000
"""Bounds memory while a sink is down. The oldest ticks are dropped first."""
CHECKPOINT_INTERVAL_SECONDS = 1.0
"""Bounds the alerts that are sent again after a crash."""
POLL_INTERVAL_SECONDS = 30.0
"""An idle worker polls, because the expiry of a mute does not wake it."""


class SinkWorker:
    """The delivery loop of one sink."""

    def __init__(
        self,
        name: str,
        settings: AnySinkSettings,
        sink: Sink,
        outbox: Outbox,
        *,
        add_incident_url: Callable[[Alert], Alert] = lambda alert: alert,
        is_muted: Callable[[Alert], bool] = lambda alert: False,
    ) -> None:
        self.status = SinkStatus(name=name, type=settings.type)
        self.idle = asyncio.Event()
        """Set while the sink has no pending alerts, or is failing."""
        self._settings, self._sink, self._outbox = settings, sink, outbox
        self._add_incident_url, self._is_muted = add_incident_url, is_muted
        self._state = NotificationState()
        self._is_dirty, self._last_checkpoint_time = False, monotonic()
        self._queued_ticks: deque[tuple[str, Tick]] = deque(maxlen=MAX_QUEUED_TICKS)
        self._queued_annotations = AnnotationQueue()
        self._wakeup = asyncio.Event()
        self._backoff = Backoff()
        self._refresh_warnings: list[str] = []
        self._has_resend_requests = True
        self._resume_requested = asyncio.Event()

    async def load_checkpoint(self) -> None:
        """Restore the outbox position and the notification state.

        A sink without a checkpoint skips to the end of the outbox, and is sent only the incidents still open there.
        If only the state is missing, it is sent the incidents that are open at its position again.
        """
        checkpoint = await self._outbox.load_checkpoint(self.status.name)
        if checkpoint and checkpoint.state_json:
            self.status.position = checkpoint.position
            self._state = NotificationState.model_validate_json(checkpoint.state_json)
            return
        while entries := await self._outbox.read_alerts(self.status.position, BATCH_SIZE):
            for position, alert in entries:
                if alert and (checkpoint is None or position <= checkpoint.position):
                    self._state.record_alert(alert, was_sent=False)
                self.status.position = position
        if checkpoint:
            self.status.position = checkpoint.position
        self._is_dirty = True
        await self._save_checkpoint()

    def signal_resend_requests(self) -> None:
        """Look for dead letters to resend. This also resumes a sink that its destination has stopped."""
        self._has_resend_requests = True
        self._resume_requested.set()
        self.signal_work()

    def signal_work(self) -> None:
        """Wake the loop. A failing sink stays idle until its backoff delay has elapsed."""
        if self.status.error is None:
            self.idle.clear()
        self._wakeup.set()

    def enqueue_scores(self, site: str, tick: Tick) -> None:
        if self._settings.matches_site(site):
            self._queued_ticks.append((site, tick))
            self.signal_work()

    def enqueue_annotations(self, site: str, annotations: Annotations) -> None:
        settings = self._settings
        if isinstance(settings, MqttSettings) and settings.annotations and settings.matches_site(site):
            self._queued_annotations.append_slot(site, annotations)
            self.signal_work()

    async def run(self) -> None:
        """Deliver until canceled, reconnecting with backoff after any error."""
        while True:
            try:
                async with self._sink.open_connection():
                    while True:
                        await self._resend_open_incidents()
                        await self._deliver_until_resend_due()
            except Exception as error:
                self._record_failure(describe_failure(error))
                min_delay = error.retry_after_seconds if isinstance(error, SinkError) else 0
            self._resume_requested.clear()
            with suppress(SinkError):  # a failure of the store has just been recorded
                await self._save_checkpoint()
            self.idle.set()
            if min_delay == math.inf:
                await self._resume_requested.wait()
            else:
                await asyncio.sleep(max(min_delay, self._backoff.next_delay()))

    async def _resend_open_incidents(self) -> None:
        open_incidents = [self._add_incident_url(alert) for alert in self._state.sent.values()]
        try:
            await self._sink.resend_open_incidents(open_incidents)
        except AlertRejectedError as error:
            if not open_incidents:
                raise
            self._refresh_warnings = [f"open incidents cannot be refreshed: {error}"]
        else:
            self._refresh_warnings = []

    def _update_warnings(self) -> None:
        warnings = [*self._sink.list_warnings(), *self._refresh_warnings]
        if self._queued_annotations.has_dropped:
            warnings.append("annotations were dropped, because they were produced faster than they could be published")
        for warning in warnings:
            if warning not in self.status.warnings:
                log.warning("sink %s: %s", self.status.name, warning, extra=self._build_log_fields("sink-limit"))
        self.status.warnings = warnings

    async def _deliver_until_resend_due(self) -> None:
        resend_due = asyncio.create_task(self._sink.wait_until_resend_due())
        resend_due.add_done_callback(lambda _: self._wakeup.set())
        try:
            while not resend_due.done():
                self._wakeup.clear()
                had_work = await self._deliver_batch()
                self._update_warnings()
                if had_work:
                    continue
                self._record_success()
                if not self._wakeup.is_set():
                    self.idle.set()
                with suppress(TimeoutError):
                    async with asyncio.timeout(POLL_INTERVAL_SECONDS):
                        await self._wakeup.wait()
            resend_due.result()
        finally:
            if not resend_due.cancel():
                resend_due.exception()  # asyncio logs an exception that is never retrieved

    async def _deliver_batch(self) -> bool:
        """Deliver a batch of alerts or, if none is pending, of scores and annotations. Return whether there was any."""
        # Counted before the query, so that `entries` includes the alerts raised up to these ticks.
        tick_count = len(self._queued_ticks)
        if self._has_resend_requests:
            await self._resend_dead_letters()
        for withheld_alert in list(self._state.withheld.values()):
            if self._settings.matches_alert(withheld_alert) and not self._is_muted(withheld_alert):
                await self._deliver_alert(withheld_alert)
        entries = await _translate_store_errors(self._outbox.read_alerts(self.status.position, BATCH_SIZE))
        for position, alert in entries:
            if alert and self._state.should_send(alert, self._settings):
                await self._deliver_alert(alert)
            elif alert:
                self._state.record_alert(alert, was_sent=False)
            self.status.position, self._is_dirty = position, True
            if monotonic() - self._last_checkpoint_time > CHECKPOINT_INTERVAL_SECONDS:
                await self._save_checkpoint()
        await self._save_checkpoint()
        if entries:
            return True
        await self._send_queued_scores(tick_count)
        readings = self._queued_annotations.pop_readings(BATCH_SIZE)
        for reading in readings:
            await self._sink.send_annotation(reading)
        return bool(tick_count or readings)

    async def _send_queued_scores(self, tick_count: int) -> None:
        for _ in range(min(tick_count, BATCH_SIZE)):
            site, tick = self._queued_ticks.popleft()
            if self._settings.min_score is not None:
                self._state.update_withheld_scores(site, tick)
            with suppress(AlertRejectedError):  # scores are best effort
                await self._sink.send_scores(site, tick)

    async def _deliver_alert(self, alert: Alert) -> None:
        try:
            await self._send_alert(alert)
        except AlertRejectedError as error:
            if self._state.consecutive_rejections >= MAX_DEAD_LETTERS:
                # Some services reject every request for a wrong token. One more dead letter would displace another.
                raise SinkError(f"it has rejected {MAX_DEAD_LETTERS:,} alerts in a row: {error}") from None
            await self._save_dead_letter(alert, error)
            self._state.record_rejection(alert)
            self._is_dirty = True

    async def _resend_dead_letters(self) -> None:
        self._has_resend_requests = False
        try:
            for alert in await _translate_store_errors(self._outbox.list_resend_requests(self.status.name)):
                try:
                    await self._send_alert(alert, is_superseded=self._state.is_superseded(alert))
                except AlertRejectedError as error:
                    await self._save_dead_letter(alert, error)
                else:
                    await _translate_store_errors(self._outbox.delete_dead_letter(self.status.name, alert))
        except Exception:
            self._has_resend_requests = True
            raise

    async def _send_alert(self, alert: Alert, *, is_superseded: bool = False) -> None:
        send = self._sink.send_superseded_alert if is_superseded else self._sink.send_alert
        async with asyncio.timeout(SEND_TIMEOUT_SECONDS):
            await send(self._add_incident_url(alert))
        if not is_superseded:
            self._state.record_alert(alert, was_sent=True)
        self._state.consecutive_rejections, self._is_dirty = 0, True
        self.status.delivered += 1
        self._record_success()

    async def _save_dead_letter(self, alert: Alert, error: AlertRejectedError) -> None:
        await _translate_store_errors(self._outbox.save_dead_letter(self.status.name, alert, str(error)))
        self.status.rejected += 1
        log.error(
            "sink %s rejected alert %s-%d, which `streamdiv dead-letters` lists: %s",
            self.status.name,
            alert.id,
            alert.seq,
            error,
            extra=self._build_log_fields("dead-letter") | {"id": alert.id, "seq": alert.seq},
        )

    async def _save_checkpoint(self) -> None:
        if self._is_dirty:
            checkpoint = SinkCheckpoint(self.status.position, self._state.model_dump_json())
            await _translate_store_errors(self._outbox.save_checkpoint(self.status.name, checkpoint))
            self._is_dirty, self._last_checkpoint_time = False, monotonic()

    def _record_failure(self, reason: str) -> None:
        if reason != self.status.error:
            log.warning(
                "sink %s is failing; its alerts stay in the outbox: %s",
                self.status.name,
                reason,
                extra=self._build_log_fields("sink-failing"),
            )
        self.status.error = reason
        self.status.failures += 1
        self.status.failing_since = self.status.failing_since or datetime.now(UTC)

    def _record_success(self) -> None:
        if self.status.error is not None:
            log.info("sink %s has recovered", self.status.name, extra=self._build_log_fields("sink-recovered"))
            self.status.error = self.status.failing_since = None
            self.idle.clear()
        self._backoff.reset()

    def _build_log_fields(self, event: str) -> dict[str, str]:
        return {"event": event, "sink": self.status.name}


async def _translate_store_errors[Result](operation: Awaitable[Result]) -> Result:
    """Await `operation`, raising any error as a `SinkError`. Store errors contain no secrets, so their text is kept."""
    try:
        return await operation
    except Exception as error:
        raise SinkError(f"cannot access the outbox: {error}") from error
