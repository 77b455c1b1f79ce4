"""Tracking anomalies: which faults are open, and which of them form one incident."""

from collections.abc import Iterator

import numpy as np

from streamdiv.core.alerts import Alert, Reason
from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.health.outputs import HEALTH
from streamdiv.detection.incidents.alert_builder import AlertBuilder
from streamdiv.detection.incidents.anomaly_alerts import build_anomaly_alert
from streamdiv.detection.incidents.attribution import find_faults, find_reported_group
from streamdiv.detection.incidents.dismissals import Dismissal, is_dismissed
from streamdiv.detection.incidents.fault_lifecycle import advance_fault, end_fault, update_finding
from streamdiv.detection.incidents.health_faults import advance_health_fault, open_health_fault, remove_failed_series
from streamdiv.detection.incidents.linking import FaultLinker
from streamdiv.detection.incidents.missed_steps import review_steps
from streamdiv.detection.incidents.models import FaultState, Finding, Incident
from streamdiv.detection.ingest.outputs import GROUP_CURSORS
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.sampling.outputs import SERIES_SETTINGS
from streamdiv.detection.state.hashing import get_sort_key
from streamdiv.detection.state.tables import NO_ROW, Indices
from streamdiv.detection.state.topology import SERIES

type IncidentAlerts = Iterator[tuple[Alert, Incident]]


class AnomalyTracker:
    def __init__(
        self, pipeline: Pipeline, alert_builder: AlertBuilder, incidents: list[Incident], dismissals: list[Dismissal]
    ) -> None:
        self._dismissals = dismissals
        self._pipeline, self._state, self._alert_builder = pipeline, pipeline.state, alert_builder
        self._linker = FaultLinker(self._state, pipeline.index)
        self.incidents = incidents
        """The open ones, oldest first."""

    def review_scores(self, rows: Indices, slot: int, is_tick: bool, is_delayed: bool) -> IncidentAlerts:
        """Open, update and resolve incidents after the group features `rows` have been scored."""
        new_faults = self._open_health_faults(slot)
        high_rows = rows[self._state[SCORES]["score"][rows] >= 1]
        if new_faults:  # their scores still include the samples that have now failed
            high_rows = np.setdiff1d(high_rows, [fault.finding.group_feature for fault in new_faults])
        if len(high_rows):
            new_faults += self._apply_findings(high_rows, slot)
        yield from self._link_faults(new_faults, slot)
        if is_tick:
            review_steps(self._pipeline, slot)
        for incident in list(self.incidents):
            endings = self._advance_faults(incident, slot) if is_tick else []
            incident.peak_score = max(incident.peak_score, incident.score)
            if len(endings) == len(incident.faults):
                alert = self._resolve_incident(incident, slot, endings)
            else:
                self._end_faults(incident, slot, endings)
                alert = build_anomaly_alert(self._pipeline, self._alert_builder, incident, slot, is_delayed)
            if alert:
                yield alert, incident

    def close_incident(self, incident: Incident, slot: int, reason: Reason) -> Alert | None:
        """Resolve `incident` for `reason`. Return its last alert, or None if it was too small to have a first."""
        return self._resolve_incident(incident, slot, [(fault, reason) for fault in incident.faults], reason)

    def hide_incident(self, incident: Incident, slot: int) -> Alert:
        """Resolve `incident` for the subscribers, but go on tracking its faults, so that they are not learned."""
        assert incident.last_alert
        alert = self._build_resolution(incident, incident.last_alert, slot, "accepted")
        incident.last_alert, incident.peak_score, incident.reported_count = None, 0, 0
        for fault in incident.faults:
            fault.is_minor = True
        return alert

    def end_series_faults(self, rows: set[int], slot: int) -> Iterator[Alert]:
        """End the faults whose worst series is one of `rows`, and resolve the incidents that have none left."""
        for incident in list(self.incidents):
            self._end_faults(
                incident, slot, [(f, "recovered") for f in incident.faults if f.finding.worst_series in rows]
            )
            if not incident.faults and (alert := self.close_incident(incident, slot, "accepted")):
                yield alert

    def drop_freed_rows(self, slot: int) -> Iterator[Alert]:
        """Remove the series that are gone or now context from the incidents, and resolve those that have none left."""
        owners = np.where(self._state[SERIES_SETTINGS]["is_context"], NO_ROW, self._state[SERIES]["group_feature"])
        for incident in list(self.incidents):
            for finding in (fault.finding for fault in incident.faults):
                owner = finding.group_feature
                finding.attribution = {row: part for row, part in finding.attribution.items() if owners[row] == owner}
            gone = [f for f in incident.faults if not (f.finding.attribution and self._state.groups.is_used[f.group])]
            self._end_faults(incident, slot, [(fault, "expired") for fault in gone])
            if not incident.faults and (alert := self.close_incident(incident, slot, "expired")):
                yield alert

    def _list_faults(self) -> list[FaultState]:
        return [fault for incident in self.incidents for fault in incident.faults]

    def _open_health_faults(self, slot: int) -> list[FaultState]:
        rows = self._state[HEALTH]["is_failing"].nonzero()[0].tolist()
        known = (
            {fault.finding.worst_series: fault for fault in self._list_faults() if fault.finding.check} if rows else {}
        )
        for fault in (known[row] for row in rows if row in known and known[row].is_dormant):
            advance_health_fault(self._pipeline, fault, slot)
        new_faults = [open_health_fault(self._pipeline, row, slot) for row in rows if row not in known]
        for fault in new_faults:
            fault.is_minor = self._is_dismissed(fault.group, fault.finding)
        return new_faults

    def _is_dismissed(self, group: int, finding: Finding) -> bool:
        return is_dismissed(self._dismissals, self._state.group_names.get(group), finding)

    def _apply_findings(self, rows: Indices, slot: int) -> list[FaultState]:
        """Diagnose the group features `rows`, and update their faults. Return the faults that are new."""
        known = {fault.finding.group_feature: fault for fault in self._list_faults() if not fault.finding.check}
        new_faults = []
        for finding in find_faults(self._pipeline, rows, slot):
            if (fault := known.get(finding.group_feature)) is None:
                group = find_reported_group(self._pipeline, finding, slot)
                new_faults.append(fault := FaultState(group=group, finding=finding, score=finding.score, is_minor=True))
            update_finding(self._pipeline, fault, finding, slot, self._is_dismissed(fault.group, finding))
        return new_faults

    def _advance_faults(self, incident: Incident, slot: int) -> list[tuple[FaultState, Reason]]:
        """Return the faults that are over at this tick, and why."""
        is_active, endings = self._state[GROUP_CURSORS]["is_active"], []
        for fault in incident.faults:
            advance = advance_health_fault if fault.finding.check else advance_fault
            if is_active[fault.group] and (reason := advance(self._pipeline, fault, slot)):
                endings.append((fault, reason))
        return endings

    def _end_faults(self, incident: Incident, slot: int, endings: list[tuple[FaultState, Reason]]) -> None:
        for fault, reason in endings:
            end_fault(self._pipeline, fault, slot, reason)
        ended = {id(fault) for fault, _ in endings}
        incident.faults = [fault for fault in incident.faults if id(fault) not in ended]

    def _resolve_incident(
        self, incident: Incident, slot: int, endings: list[tuple[FaultState, Reason]], reason: Reason | None = None
    ) -> Alert | None:
        self.incidents[:] = [other for other in self.incidents if other is not incident]
        for fault, fault_reason in endings:
            end_fault(self._pipeline, fault, slot, fault_reason)
        if incident.last_alert is None:
            return None
        reason = reason or max(endings, key=lambda ending: ending[0].finding.weight)[1]
        return self._build_resolution(incident, incident.last_alert, slot, reason)

    def _build_resolution(self, incident: Incident, previous: Alert, slot: int, reason: Reason) -> Alert:
        fields: dict[str, object] = {"score": incident.score, "peak": incident.peak_score}
        if previous.scope == "local" and not previous.groups:  # it was between two episodes
            fields |= incident.last_affected
        return self._alert_builder.build_resolution(previous, slot, reason, **fields)

    def _link_faults(self, new_faults: list[FaultState], slot: int) -> IncidentAlerts:
        """Add each of `new_faults` to the incident that has the same cause, merging the incidents that it connects."""
        if new_faults and self._linker.index is not self._pipeline.index:
            self._linker = FaultLinker(self._state, self._pipeline.index)
        names = self._state.group_names
        for fault in sorted(
            new_faults, key=lambda fault: get_sort_key(names.get(fault.group, ""), fault.finding.feature)
        ):
            linked = [incident for incident in self.incidents if self._linker.is_linked(fault, incident.faults)]
            if not linked:
                self.incidents.append(Incident(faults=[fault], opened_slot=slot))
                continue
            target = min(linked, key=lambda incident: (incident.last_alert is None, not incident.has_health_fault))
            for other in linked:
                # A health fault keeps its incident, so that its recurrences do too.
                if other is not target and not other.has_health_fault:
                    self.incidents[:] = [incident for incident in self.incidents if incident is not other]
                    target.faults += other.faults
                    if other.last_alert and target.last_alert:
                        into = target.last_alert.id
                        yield self._alert_builder.build_resolution(other.last_alert, slot, "merged", into=into), other
            self._end_faults(
                target, slot, [(old, "merged") for old in remove_failed_series(self._pipeline, fault, target)]
            )
            target.faults.append(fault)
