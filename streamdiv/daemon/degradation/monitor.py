"""The loop that runs the checks, and opens, updates and resolves an incident for each degradation."""

import asyncio
import logging
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from datetime import datetime, timedelta

from streamdiv.core.alerts import Alert, Reason
from streamdiv.core.layout import DEFAULT_SITE, Layout
from streamdiv.core.times import to_datetime
from streamdiv.daemon.async_store import AsyncStore
from streamdiv.daemon.clock import get_wall_time
from streamdiv.daemon.degradation import checks
from streamdiv.daemon.degradation.incidents import build_alert, load_degradations, make_incident_id, save_degradations
from streamdiv.daemon.ingest.journal_writer import JournalWriter
from streamdiv.daemon.processing.consumer import JournalConsumer
from streamdiv.daemon.settings import RunSettings
from streamdiv.daemon.status import Degradation, DegradationCause
from streamdiv.detection.results import Counts, SiteStatus
from streamdiv.store import quarantine
from streamdiv.store.records import QuarantineRecord, StoreError

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
_POLL_SECONDS_PER_GROUP = 0.0005
"""Keeps the statuses of a large site to about 1% of the detector thread's time."""
FIRST_READING_TIMEOUT_SECONDS = 3600
"""Few sensors report less often."""

type Key = tuple[DegradationCause, str | None]
type Verdict = tuple[Key, Degradation | None]
"""None means that the condition is absent. A check that cannot tell yet gives no verdict."""


class DegradationMonitor:
    def __init__(
        self,
        settings: RunSettings,
        layout: Layout,
        store: AsyncStore,
        writer: JournalWriter,
        consumer: JournalConsumer,
        on_alerts: Callable[[list[Alert]], None],
    ) -> None:
        self._settings, self._layout, self._store, self._on_alerts = settings, layout, store, on_alerts
        self._writer, self._consumer = writer, consumer
        self._active: dict[Key, Degradation] = {}
        self._start_seconds = time.monotonic()
        self._drop_checks: dict[str | None, checks.DropRateCheck] = {
            site: checks.DropRateCheck(detector.counts, self._start_seconds)
            for site, detector in consumer.processor.detectors.by_site.items()
        }
        self._drop_checks[None] = checks.DropRateCheck(self._read_ingest_counts(), self._start_seconds)

    async def load_degradations(self) -> None:
        self._active = {(each.cause, each.site): each for each in await self._store.run_read(load_degradations)}

    def list_degradations(self) -> list[Degradation]:
        return list(self._active.values())

    async def accept_incident(self, incident_id: str) -> bool:
        """Resolve the incident of a degradation, which stays in the status. Return False for any other incident."""
        now = to_datetime(get_wall_time())
        alerts = [
            build_alert(degradation, self._get_default_site(), now, "accepted")
            for degradation in self._active.values()
            if degradation.incident == incident_id
        ]
        if alerts:
            self._on_alerts(await self._store.run_write(save_degradations, self.list_degradations(), alerts, now))
        return bool(alerts)

    async def run(self) -> None:
        while True:
            statuses = await self._consumer.get_site_statuses()
            with suppress(StoreError):  # the journal writer reports it, and the next poll retries
                record, now = await self._store.run_read(quarantine.get_latest_record), to_datetime(get_wall_time())
                await self._apply_verdicts(list(self._run_checks(statuses, record, now)), now)
            await asyncio.sleep(POLL_SECONDS + _POLL_SECONDS_PER_GROUP * sum(len(site.groups) for site in statuses))

    def _run_checks(
        self, statuses: Sequence[SiteStatus], record: QuarantineRecord | None, now: datetime
    ) -> Iterator[Verdict]:
        yield ("quarantine", None), checks.check_quarantine(record, now)
        yield ("snapshot-failures", None), checks.check_snapshots(self._consumer.processor.snapshot_failure_count)
        conflict = next(filter(None, (broker.get_client_id_conflict() for broker in self._writer.brokers)), None)
        yield (
            ("client-id-conflict", None),
            Degradation(cause="client-id-conflict", summary=conflict) if conflict else None,
        )
        yield from self._check_settings(statuses)
        window = max((status.window for status in statuses if status.window), default=None)
        yield from self._check_drops(None, self._read_ingest_counts(), window, sum(site.sensors for site in statuses))
        for status in statuses:
            yield from self._check_drops(status.site, status.readings, status.window, status.sensors)
            yield ("unscored-groups", status.site), checks.check_unscored_groups(status)

    def _check_settings(self, statuses: Sequence[SiteStatus]) -> Iterator[Verdict]:
        key: Key = "unmatched-settings", None
        if statuses:
            covers_all_sites = self._settings.covers_all_sites
            yield key, checks.check_settings(self._settings, self._layout, statuses) if covers_all_sites else None
        elif time.monotonic() - self._start_seconds > FIRST_READING_TIMEOUT_SECONDS and not self._writer.state.sites:
            yield key, checks.describe_unmatched_topics(self._settings)

    def _check_drops(
        self, site: str | None, counts: Counts, window: timedelta | None, sensor_count: int
    ) -> Iterator[Verdict]:
        key: Key = "dropped-readings", site
        now_seconds = time.monotonic()
        drop_check = self._drop_checks.setdefault(site, checks.DropRateCheck(Counts(), now_seconds))
        if sample := drop_check.take_sample(counts, now_seconds, window, sensor_count):
            yield key, checks.check_dropped_readings(sample, site, is_active=key in self._active)

    def _read_ingest_counts(self) -> Counts:
        """Omit `late`: at this stage it counts retained and queued copies, which every reconnection can bring."""
        discarded = self._writer.state.discarded_counts
        return Counts(accepted=self._writer.reading_count, invalid=discarded.invalid, shed=discarded.shed)

    def _get_default_site(self) -> str:
        sites = self._writer.state.sites
        return next(iter(sites)) if len(sites) == 1 else DEFAULT_SITE

    async def _apply_verdicts(self, verdicts: Sequence[Verdict], now: datetime) -> None:
        active, changes = dict(self._active), list[tuple[Degradation, Reason | None]]()
        for key, current in verdicts:
            previous = active.get(key)
            if current:
                current.since = previous.since if previous else now
                current.incident = previous.incident if previous else make_incident_id(current, now)
                active[key] = current
                if previous is None or not set(current.subjects) <= set(previous.subjects):
                    changes.append((current, None))
            elif previous:
                changes.append((active.pop(key), "recovered"))
        if changes:
            alerts = [
                build_alert(degradation, self._get_default_site(), now, reason) for degradation, reason in changes
            ]
            stored_alerts = await self._store.run_write(save_degradations, list(active.values()), alerts, now)
            for degradation, reason in changes:
                _log_change(degradation, has_ended=reason is not None)
            self._on_alerts(stored_alerts)
        self._active = active


def _log_change(degradation: Degradation, *, has_ended: bool) -> None:
    fields = {"cause": degradation.cause, "site": degradation.site, "id": degradation.incident}
    location = f" at site {degradation.site}" if degradation.site else ""
    if has_ended:
        log.info("%s has ended%s", degradation.cause, location, extra={"event": "degradation-ended"} | fields)
    else:
        log.warning("detection is degraded%s: %s", location, degradation.summary, extra={"event": "degraded"} | fields)
