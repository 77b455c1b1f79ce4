"""The daemon's public interface: status, queries and operator commands."""

import asyncio
from collections.abc import Callable, Sequence
from contextlib import suppress
from datetime import datetime
from importlib.metadata import version
from typing import Any, Self

from numpy.typing import NDArray

from streamdiv.core.errors import UserError
from streamdiv.core.readings import Sensor
from streamdiv.core.times import SECOND, to_datetime
from streamdiv.daemon.clock import get_wall_time
from streamdiv.daemon.lifecycle import Lifecycle
from streamdiv.daemon.mute_request import MuteRequest
from streamdiv.daemon.processing.corrections import DISMISS_BODY, RESET_BODY, describe_correction
from streamdiv.daemon.sensor_lookup import filter_sensors, select_sensor
from streamdiv.daemon.status import Health, JournalStatus, SinkProgress, Status, sum_counts
from streamdiv.detection.detector import Detector
from streamdiv.detection.results import Counts, SeriesTotals, SiteStatus
from streamdiv.store import corrections, dead_letters, incidents, journal, mutes, outbox, quarantine, scores
from streamdiv.store.history.rows import Rows, compute_series_key
from streamdiv.store.history.tiers import read_series
from streamdiv.store.journal import Entry, EntryKind
from streamdiv.store.records import Correction, DeadLetter, Incident, Mute, ScoreHistory

_MAX_HEALTHY_LAG_SECONDS = 300
_STATUS_TIMEOUT_SECONDS = 0.5


class Daemon(Lifecycle):
    """Consumes readings from MQTT and delivers alerts, durably.

    ```python
    async with Daemon(config) as daemon:  # recovers its state and subscribes, or raises UserError
        await daemon.wait()  # until daemon.stop()
    ```

    It runs as tasks on the caller's event loop, and all methods must be called from that loop. Disk I/O and the
    detectors run on separate threads, so queries do not block ingestion.
    """

    _start_time: datetime
    _site_statuses: Sequence[SiteStatus] = ()

    async def __aenter__(self) -> Self:
        self._start_time, self._version = to_datetime(get_wall_time()), version("streamdiv")
        return await super().__aenter__()

    async def get_status(self) -> Status:
        """Return the status. While the detectors are busy, as during compilation, `sites` has its previous value."""
        writer, state = self._writer, self._writer.state
        with suppress(TimeoutError):
            async with asyncio.timeout(_STATUS_TIMEOUT_SECONDS):
                self._site_statuses = await self._consumer.get_site_statuses()
        outbox_position, lag = await self._store.run_read(outbox.get_last_position), await self._measure_lag()
        open_incidents = await self._store.run_read(incidents.count_open)
        dead_letter_counts = await self._store.run_read(dead_letters.count_by_sink)
        counts = [state.discarded_counts, Counts(shed=writer.queue.shed_count), *self._consumer.counts]
        max_journal = self._settings.daemon.max_journal
        return Status(
            connected=all(broker.is_connected for broker in writer.brokers),
            readings=sum_counts(counts),
            health=self._build_health(lag),
            version=self._version,
            started=self._start_time,
            messages=state.message_count,
            last_message=to_datetime(state.last_message_time) if state.last_message_time else None,
            brokers=[broker.get_status() for broker in writer.brokers],
            rejected=sorted(state.rejections.values(), key=lambda rejection: -rejection.count),
            left_out=writer.decoder.excluded_fields,
            journal=JournalStatus(bytes=writer.bytes_since_snapshot, limit=max_journal, lag_seconds=lag),
            sinks=[
                SinkProgress(
                    **dict(sink),
                    pending=max(outbox_position - sink.position, 0),
                    dead_letters=dead_letter_counts.get(sink.name, 0),
                )
                for sink in self._dispatcher.get_statuses()
            ],
            open_incidents=open_incidents,
            mutes=self._store.mutes,
            sites=list(self._site_statuses),
            sparkplug=writer.decoder.get_sparkplug_status(),
            unmatched=writer.sensor_matcher.get_unmatched() if writer.sensor_matcher else None,
            degradations=self._degradations.list_degradations(),
            quarantined=await self._store.run_read(quarantine.count_records),
        )

    async def get_health(self) -> Health:
        """Return whether readings are ingested and scored. Failures that a restart cannot fix are excluded."""
        return self._build_health(await self._measure_lag())

    def _build_health(self, lag_seconds: float) -> Health:
        brokers = [broker.get_status() for broker in self._writer.brokers]
        threads = self._consumer.detector_thread, self._consumer.snapshot_thread
        problems = [broker.error or f"not connected to {broker.address}" for broker in brokers if not broker.connected]
        problems += filter(None, [self._writer.get_problem(), *(thread.problem for thread in threads)])
        if lag_seconds > _MAX_HEALTHY_LAG_SECONDS:
            problems.append(f"detection is {lag_seconds:.0f} s behind ingestion")
        return Health(ok=not problems, problems=problems)

    async def _measure_lag(self) -> float:
        """Return the age in seconds of the oldest unprocessed journal entry."""
        if self._consumer.position >= self._writer.last_position:
            return 0.0
        entry_time = await self._store.run_read(journal.get_entry_time, self._consumer.position + 1)
        return max(get_wall_time() - entry_time, 0) / SECOND if entry_time else 0.0

    async def list_incidents(
        self, site: str | None = None, limit: int = 200, open_only: bool = False, history: bool = False
    ) -> list[Incident]:
        """Return open incidents before resolved ones, each newest first."""
        stored = await self._store.run_read(incidents.list_incidents, get_wall_time(), site, limit, open_only, history)
        await self._update_peaks(stored)
        return stored

    async def _update_peaks(self, stored: Sequence[Incident]) -> None:
        """Give each open incident its current peak, since a rising score sends no alert. Skip this if it would wait."""
        if not (open_incidents := [incident for incident in stored if incident.latest.status != "resolved"]):
            return
        with suppress(TimeoutError):
            async with asyncio.timeout(_STATUS_TIMEOUT_SECONDS):
                peaks = await self._consumer.run_query(("peaks",), _read_peaks)
            for incident in open_incidents:
                if peak := peaks.get(incident.latest.id):
                    incident.latest = incident.latest.model_copy(update={"peak": peak})

    async def get_incident(self, incident_id: str) -> Incident | None:
        """Return the incident with its alerts and evidence. The evidence of an open incident is current."""
        incident = await self._store.run_read(incidents.get_incident, get_wall_time(), incident_id)
        if incident and incident.latest.status != "resolved":
            current_evidence = await self._query_detector(
                incident.latest.site, f"evidence {incident_id}", lambda detector: detector.get_evidence(incident_id)
            )
            incident.evidence = current_evidence or incident.evidence
            await self._update_peaks([incident])
        return incident

    async def get_scores(
        self, site: str, since: int | None = None, until: int | None = None, points: int = 500
    ) -> ScoreHistory:
        return await self._store.run_read(scores.read_history, site, since, until, points)

    async def get_history(
        self,
        site: str,
        group: str | None,
        sensor: str,
        feature: str,
        since: int | None = None,
        until: int | None = None,
    ) -> Rows:
        """Return the annotated values of one series. `group` may be None if no other group has such a sensor."""
        if group is None:
            matches = [each for each in await self.list_sensors(site) if each.name == sensor]
            group = str(select_sensor(matches, None, None, sensor).group) if matches else sensor
        return await self._store.run_read(read_series, site, compute_series_key(group, sensor, feature), since, until)

    async def list_all_sensors(self) -> list[Sensor]:
        """Return the sensors that have reported, each with its site."""
        sites = await self._consumer.get_window_lengths()
        return [sensor._replace(site=site) for site in sites for sensor in await self.list_sensors(site)]

    async def list_sensors(self, site: str) -> list[Sensor]:
        return await self._query_detector(site, "sensors", lambda detector: list(detector.sensors)) or []

    async def get_series_totals(self, site: str) -> list[SeriesTotals]:
        return await self._query_detector(site, "series totals", lambda detector: detector.list_series_totals()) or []

    async def get_windows(self, site: str) -> dict[str, dict[str, NDArray[Any]]]:
        return await self._query_detector(site, "windows", lambda detector: detector.get_window_samples()) or {}

    async def _query_detector[Result](self, site: str, key: str, query: Callable[[Detector], Result]) -> Result | None:
        """Run `query` on the detector of `site`. Return None for an unknown site."""
        return await self._consumer.run_query(
            (key, site), lambda by_site: query(by_site[site]) if site in by_site else None
        )

    async def add_mute(self, request: MuteRequest) -> Mute:
        """Withhold the alerts that `request` selects. Return the mute's current or next occurrence."""
        now = to_datetime(get_wall_time())
        mute = request.build_mute(now, self._settings.detection.timezone or "UTC")
        if mute.incident is not None:
            await self._get_open_incident_site(mute.incident)
        await self._check_mute_target(mute.site, mute.group, mute.sensor)
        if mute.feature is not None:
            await self._check_feature(mute.feature)
        await self._store.update_mutes(lambda transaction: mutes.save_mute(transaction, mute))
        return mutes.find_occurrence(mute, now)

    async def _check_feature(self, feature: str) -> None:
        observed = {name for status in await self._consumer.get_site_statuses() for name in status.features}
        if feature not in observed and feature not in self._settings.detection.features:
            raise UserError(f"there is no feature {feature!r}; `streamdiv status` lists them")

    async def _check_mute_target(self, site: str | None, group: str | None, sensor: str | None) -> None:
        """Raise `UserError` unless a configured or observed sensor matches all the given names."""
        layout = self._setup.layout
        filter_sensors(
            [*map(layout.resolve_sensor, layout.sensors), *await self.list_all_sensors()], site, group, sensor
        )

    async def remove_mute(self, mute_id: str) -> None:
        """End a mute. The id of an incident's mute is the incident's id."""
        if all(mute.id != mute_id for mute in self._store.mutes):
            raise UserError(f"there is no mute {mute_id!r}; `streamdiv status` lists the mutes")
        await self._store.update_mutes(lambda transaction: mutes.delete_mute(transaction, mute_id))

    async def accept_incident(self, incident_id: str) -> Correction | None:
        """Make an open incident's readings the new baseline, which resolves it. A degradation gives no correction."""
        site = await self._get_open_incident_site(incident_id)
        if await self._degradations.accept_incident(incident_id):
            return None
        return await self._commit_correction(site, "accept", incident_id.encode())

    async def dismiss_incident(self, incident_id: str) -> Correction:
        """Mark an open or resolved incident as a false alarm, so that only a stronger anomaly of its kind alerts."""
        incident = await self._store.run_read(incidents.get_incident, get_wall_time(), incident_id)
        if incident is None:
            raise UserError(f"there is no incident {incident_id!r}; `streamdiv incidents` lists them")
        await self._degradations.accept_incident(incident_id)
        body = DISMISS_BODY.dump_json(incident.alerts)
        return await self._commit_correction(incident.latest.site, "dismiss", body)

    async def reset_sensor(self, site: str | None, group: str | None, sensor: str) -> Correction:
        """Discard what was learned about the one sensor that matches the given names."""
        match = select_sensor(await self.list_all_sensors(), site, group, sensor)
        body = RESET_BODY.dump_json((match.name, str(match.group)))
        return await self._commit_correction(str(match.site), "reset", body)

    async def list_corrections(self) -> list[Correction]:
        """Return the corrections that were not undone, newest first."""
        return await self._mark_undoable(await self._store.run_read(corrections.list_corrections))

    async def _mark_undoable(self, listed: list[Correction]) -> list[Correction]:
        refusals = await self._find_undo_refusals(listed) if listed else []
        return [each.model_copy(update={"undoable": not why}) for each, why in zip(listed, refusals, strict=True)]

    async def _find_undo_refusals(self, listed: list[Correction]) -> list[str | None]:
        def find_refusals() -> list[str | None]:
            by_site = self._consumer.processor.detectors.by_site
            return [
                by_site[each.site].find_undo_refusal(each.id) if each.site in by_site else "it changed no detector"
                for each in listed
            ]

        return await self._consumer.detector_thread.run(find_refusals)

    async def undo_correction(self, correction_id: str) -> None:
        """Withdraw a dismissal, or restore what an acceptance or a reset replaced."""
        if (correction := await self._find_correction(correction_id)) is None:
            raise UserError(f"there is no correction {correction_id!r}; `streamdiv corrections` lists them")
        await self._commit_entry(correction.site, "undo", correction_id.encode())
        if await self._find_correction(correction_id):  # the detector decides, as it may have entries to apply first
            (refusal,) = await self._find_undo_refusals([correction])
            raise UserError(f"correction {correction_id} cannot be undone: {refusal}")

    async def _find_correction(self, correction_id: str) -> Correction | None:
        listed = await self._store.run_read(corrections.list_corrections)
        return next((each for each in listed if each.id == correction_id), None)

    async def _commit_correction(self, site: str, kind: EntryKind, body: bytes) -> Correction:
        (correction,) = await self._mark_undoable([describe_correction(await self._commit_entry(site, kind, body))])
        return correction

    async def _commit_entry(self, site: str, kind: EntryKind, body: bytes) -> Entry:
        """Append an entry to the journal, and return it once its outcome is stored."""
        entry = Entry(site, kind, get_wall_time(), body)
        await self._tasks.wait_for(self._consumer.wait_for_position(await self._writer.commit_entries([entry])))
        return entry

    async def _get_open_incident_site(self, incident_id: str) -> str:
        """Return the site of an open incident. Raise `UserError` if it is unknown or resolved."""
        latest = await self._store.run_read(incidents.get_latest_alert, incident_id)
        if latest is None:
            raise UserError(f"there is no incident {incident_id!r}; `streamdiv incidents` lists them")
        if latest.status == "resolved":
            raise UserError(f"incident {incident_id} is already resolved")
        return latest.site

    async def list_dead_letters(self, sink: str | None = None, incident: str | None = None) -> list[DeadLetter]:
        """Return the alerts that sinks have rejected, oldest first."""
        return await self._store.run_read(dead_letters.list_dead_letters, sink, incident)

    async def resend_dead_letters(self, sink: str | None = None, incident: str | None = None) -> int:
        """Mark the selected dead letters for resending, resume a stopped sink, and return the number marked."""
        sink_names = self._dispatcher.sink_names
        if sink not in (None, *sink_names):
            raise UserError(f"there is no sink {sink!r}; there are: {', '.join(sink_names)}")
        marked_count = 0
        for name in [sink] if sink else sink_names:
            marked_count += await self._store.run_write(dead_letters.request_resend, name, incident)
            self._dispatcher.signal_resend_requests(name)
        return marked_count

    async def discard_dead_letters(self, sink: str | None = None, incident: str | None = None) -> int:
        """Delete the selected dead letters, and return their number."""
        return await self._store.run_write(dead_letters.delete_dead_letters, sink, incident)


def _read_peaks(by_site: dict[str, Detector]) -> dict[str, float | None]:
    return {alert.id: alert.peak for detector in by_site.values() for alert in detector.list_open_incidents()}
