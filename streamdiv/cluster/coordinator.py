"""The coordinator: it keeps every site running, and presents them through the interface of one daemon."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from operator import attrgetter
from typing import Any, Self

from streamdiv.cluster.actor import SiteSettings
from streamdiv.cluster.settings import ClusterSettings
from streamdiv.cluster.shards import assign_shards
from streamdiv.cluster.status import merge_statuses
from streamdiv.cluster.supervisor import SiteSupervisor
from streamdiv.cluster.unassigned_topics import UnassignedTopicMonitor
from streamdiv.core.errors import UserError
from streamdiv.core.readings import Sensor
from streamdiv.core.text import format_truncated_list
from streamdiv.daemon.degradation.checks import check_settings
from streamdiv.daemon.mute_request import MuteRequest
from streamdiv.daemon.sensor_lookup import select_sensor
from streamdiv.daemon.settings import RunSettings
from streamdiv.daemon.status import Health, Status
from streamdiv.daemon.tasks import TaskSet
from streamdiv.daemon.warm_start import load_detectors
from streamdiv.detection.results import SeriesTotals
from streamdiv.inputs.tabular.sensors_table import read_layout
from streamdiv.mqtt.connection import connect
from streamdiv.sinks.factory import build_sinks
from streamdiv.store.history.rows import Rows
from streamdiv.store.records import Correction, DeadLetter, Incident, Mute, ScoreHistory, StoreError
from streamdiv.web.service import Windows

log = logging.getLogger(__name__)

_STOP_TIMEOUT_SECONDS = 40.0


class Coordinator:
    """Used like a `Daemon`, in a process that is connected to a Ray cluster. It has no persistent state."""

    def __init__(self, settings: RunSettings, cluster: ClusterSettings) -> None:
        self._settings = settings
        self._layout = read_layout(settings.files.sensors)
        shards = assign_shards(settings.messages, self._layout, cluster.sites)
        build_sinks(settings.delivery.get_active_sinks())  # raises if a sink is misconfigured
        warm_detectors = load_detectors(settings.daemon.warm_start) if settings.daemon.warm_start else []
        snapshots = {detector.site: detector.snapshot() for detector in warm_detectors}
        self._supervisors = {
            shard.site: SiteSupervisor(
                SiteSettings.from_shard(settings, cluster, shard), shard.layout, snapshots.get(shard.site)
            )
            for shard in shards
        }
        self._topic_monitor = UnassignedTopicMonitor(settings, shards)
        self._last_statuses: dict[str, Status] = {}
        self._misrouted_sites: dict[str, list[str]] = {}
        """For each site, the other sites whose readings arrive on its topics."""
        self._start_time = datetime.now(UTC)
        self._stop_requested, self._tasks = asyncio.Event(), TaskSet()

    async def __aenter__(self) -> Self:
        # Check the brokers first, because claiming the sites stops any coordinator that is running them.
        for source in self._settings.list_sources():
            async with connect(source.broker):
                pass
        supervisors = self._supervisors.values()
        try:
            await asyncio.gather(*(supervisor.claim_site() for supervisor in supervisors))
        except StoreError as error:
            raise UserError(f"cannot use the database: {error}") from None
        sites = format_truncated_list(self._supervisors)
        log.info("starting %d sites: %s", len(supervisors), sites, extra={"event": "cluster"})
        self._supervisor_tasks = {supervisor: self._tasks.create_task(supervisor.run()) for supervisor in supervisors}
        self._tasks.create_task(self._topic_monitor.run())
        return self

    async def __aexit__(self, *_: object) -> None:
        try:
            running = [task for supervisor, task in self._supervisor_tasks.items() if not supervisor.problem]
            await asyncio.gather(*(supervisor.stop() for supervisor in self._supervisors.values()))
            if running:
                await asyncio.wait(running, timeout=_STOP_TIMEOUT_SECONDS)
        finally:
            await self._tasks.close()

    def stop(self) -> None:
        self._stop_requested.set()

    async def wait(self) -> None:
        """Wait until `stop` is called. Raise `UserError` if another coordinator takes over."""
        await self._tasks.wait_for(self._stop_requested.wait())

    async def get_status(self) -> Status:
        """Return the merged status. A site that is down contributes its last status, so that totals never decrease."""
        statuses, errors = await self._call_all_sites("get_status")
        for site, status in statuses.items():
            own_sites = [site_status for site_status in status.sites if site_status.site == site]
            self._last_statuses[site] = status.model_copy(update={"sites": own_sites})
            self._misrouted_sites[site] = [other.site for other in status.sites if other.site != site]
        merged = merge_statuses(
            [self._last_statuses[site] for site in sorted(self._last_statuses)],
            health=self._merge_health({site: status.health for site, status in statuses.items()}, errors),
            all_sites_up=not errors,
            start_time=self._start_time,
            unassigned=self._topic_monitor.rejections,
        )
        if not errors and (degradation := check_settings(self._settings, self._layout, merged.sites)):
            merged.degradations.append(degradation)
        return merged

    async def get_health(self) -> Health:
        return self._merge_health(*await self._call_all_sites("get_health"))

    def _merge_health(self, by_site: dict[str, Health], errors: list[Exception]) -> Health:
        problems = list(map(str, errors))
        problems += [f"site {site}: {problem}" for site, health in by_site.items() for problem in health.problems]
        problems += [
            f"readings of site {format_truncated_list(others)} arrive on the topics of {site}; check the sensors table"
            for site, others in self._misrouted_sites.items()
            if others
        ]
        return Health(ok=not problems, problems=problems)

    async def list_incidents(
        self, site: str | None = None, limit: int = 200, open_only: bool = False, history: bool = False
    ) -> list[Incident]:
        """Return the incidents of `site`, or of all sites that are up."""
        if site in self._supervisors:
            return list(await self._supervisors[site].call_daemon("list_incidents", site, limit, open_only, history))
        results, _ = await self._call_all_sites("list_incidents", site, limit, open_only, history)
        incidents = [incident for site_incidents in results.values() for incident in site_incidents]
        incidents.sort(key=lambda incident: (incident.latest.status != "resolved", incident.latest.time), reverse=True)
        return incidents[:limit]

    async def get_incident(self, incident_id: str) -> Incident | None:
        results, errors = await self._call_all_sites("get_incident", incident_id)
        incident: Incident | None = next(filter(None, results.values()), None)
        if incident is None and errors:
            raise errors[0]
        return incident

    async def get_scores(
        self, site: str, since: int | None = None, until: int | None = None, points: int = 500
    ) -> ScoreHistory:
        history: ScoreHistory = await self._get_supervisor(site).call_daemon("get_scores", site, since, until, points)
        return history

    async def get_history(
        self, site: str, group: str | None, sensor: str, feature: str, since: int | None, until: int | None
    ) -> Rows:
        supervisor = self._get_supervisor(site)
        rows: Rows = await supervisor.call_daemon("get_history", site, group, sensor, feature, since, until)
        return rows

    async def list_sensors(self, site: str) -> Sequence[Sensor]:
        return list(await self._get_supervisor(site).call_daemon("list_sensors", site))

    async def get_series_totals(self, site: str) -> Sequence[SeriesTotals]:
        return list(await self._get_supervisor(site).call_daemon("get_series_totals", site))

    async def get_windows(self, site: str) -> Windows:
        return dict(await self._get_supervisor(site).call_daemon("get_windows", site))

    async def add_mute(self, request: MuteRequest) -> Mute:
        """Add a mute. Unless `request` names an incident or a site, every site must be up."""
        results, errors = await self._call_sites(self._select_supervisors(request.site), "add_mute", request)
        mute: Mute = _select_result(results, errors, requires_all_sites=not request.incident)
        return mute

    async def remove_mute(self, mute_id: str) -> None:
        _select_result(*await self._call_all_sites("remove_mute", mute_id), requires_all_sites=True)

    async def accept_incident(self, incident_id: str) -> Correction | None:
        correction: Correction | None = await self._call_incident_site("accept_incident", incident_id)
        return correction

    async def dismiss_incident(self, incident_id: str) -> Correction:
        correction: Correction = await self._call_incident_site("dismiss_incident", incident_id)
        return correction

    async def _call_incident_site(self, method: str, incident_id: str) -> Any:
        if (incident := await self.get_incident(incident_id)) is None:
            raise UserError(f"there is no incident {incident_id!r}; `streamdiv incidents` lists them")
        return await self._get_supervisor(incident.latest.site).call_daemon(method, incident_id)

    async def reset_sensor(self, site: str | None, group: str | None, sensor: str) -> Correction:
        """Reset one sensor. Without `site` every site must be up, to show that the name is not ambiguous."""
        results, errors = await self._call_sites(self._select_supervisors(site), "list_all_sensors")
        _select_result(results, errors, requires_all_sites=True)
        match = select_sensor([each for sensors in results.values() for each in sensors], site, group, sensor)
        supervisor = self._get_supervisor(str(match.site))
        correction: Correction = await supervisor.call_daemon("reset_sensor", match.site, match.group, sensor)
        return correction

    async def list_corrections(self) -> list[Correction]:
        """Return the corrections of all sites that are up."""
        results, _ = await self._call_all_sites("list_corrections")
        return sorted((each for listed in results.values() for each in listed), key=attrgetter("time"), reverse=True)

    async def undo_correction(self, correction_id: str) -> None:
        sites = [correction.site for correction in await self.list_corrections() if correction.id == correction_id]
        supervisors = self._select_supervisors(sites[0] if sites else None)
        _select_result(*await self._call_sites(supervisors, "undo_correction", correction_id), requires_all_sites=False)

    async def list_dead_letters(self, sink: str | None = None, incident: str | None = None) -> list[DeadLetter]:
        """Return the dead letters of all sites that are up."""
        results, _ = await self._call_all_sites("list_dead_letters", sink, incident)
        return [letter for site in sorted(results) for letter in results[site]]

    async def resend_dead_letters(self, sink: str | None = None, incident: str | None = None) -> int:
        return await self._sum_over_sites("resend_dead_letters", sink, incident)

    async def discard_dead_letters(self, sink: str | None = None, incident: str | None = None) -> int:
        return await self._sum_over_sites("discard_dead_letters", sink, incident)

    async def _sum_over_sites(self, method: str, *args: Any) -> int:
        results, errors = await self._call_all_sites(method, *args)
        _select_result(results, errors, requires_all_sites=True)
        return sum(results.values())

    def _get_supervisor(self, site: str) -> SiteSupervisor:
        """Return the supervisor of `site`. For an unknown site return any, since every daemon responds alike."""
        return self._supervisors.get(site) or next(iter(self._supervisors.values()))

    def _select_supervisors(self, site: str | None) -> Iterable[SiteSupervisor]:
        return [self._get_supervisor(site)] if site else self._supervisors.values()

    async def _call_all_sites(self, method: str, *args: Any) -> tuple[dict[str, Any], list[Exception]]:
        return await self._call_sites(self._supervisors.values(), method, *args)

    async def _call_sites(
        self, supervisors: Iterable[SiteSupervisor], method: str, /, *args: Any
    ) -> tuple[dict[str, Any], list[Exception]]:
        """Call `method` on each site's daemon. Return the results by site, and the errors of the other sites."""
        results, errors = {}, list[Exception]()

        async def call_site(supervisor: SiteSupervisor) -> None:
            try:
                results[supervisor.site] = await supervisor.call_daemon(method, *args)
            except (UserError, StoreError) as error:
                errors.append(error)

        await asyncio.gather(*map(call_site, supervisors))
        return results, errors


def _select_result(results: dict[str, Any], errors: list[Exception], *, requires_all_sites: bool) -> Any:
    """Return the result of a broadcast command. A `UserError` from a site that lacks the target is not a failure."""
    outages = [error for error in errors if isinstance(error, StoreError)]
    if outages and (requires_all_sites or not results):
        raise StoreError(f"{outages[0]}; retry when the site is up")
    if not results:
        raise errors[0]
    return next(iter(results.values()))
