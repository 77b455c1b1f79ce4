"""The detector for one window: its components, and the operations on them."""

from collections.abc import Collection
from datetime import timedelta
from zoneinfo import ZoneInfo

import numpy as np

from streamdiv.core.alerts import Alert, Reason
from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import format_duration, to_micros, to_timedelta
from streamdiv.detection.calibration.seasonality import SeasonalSuppression
from streamdiv.detection.incidents.alert_builder import AlertBuilder
from streamdiv.detection.incidents.anomalies import AnomalyTracker
from streamdiv.detection.incidents.dismissals import Dismissal
from streamdiv.detection.incidents.models import Incident, Silence
from streamdiv.detection.incidents.silences import SilenceTracker
from streamdiv.detection.ingest.buffer import ReadingBuffer, copy_counters
from streamdiv.detection.ingest.outputs import CLOCK
from streamdiv.detection.pipeline import Pipeline, create_state
from streamdiv.detection.relocation import Relocation
from streamdiv.detection.reporting.evidence import build_evidence
from streamdiv.detection.reporting.series_totals import list_series_totals
from streamdiv.detection.reporting.status import build_site_status, read_counts
from streamdiv.detection.reporting.window_samples import read_window_samples
from streamdiv.detection.results import Counts, Evidence, Output, SeriesTotals, SiteStatus
from streamdiv.detection.scheduler import Scheduler
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.snapshots.archive import Header, Snapshot, save_snapshot
from streamdiv.detection.snapshots.undo import UndoLog
from streamdiv.detection.stage import Context
from streamdiv.detection.state.tables import State, Table
from streamdiv.detection.state.topology import SENSORS, SERIES

type SensorKey = tuple[str | None, str]  # its group and its name


class WindowDetector:
    """Scores all sensors that it is given at one window. `Detector` describes the methods that it overrides."""

    def __init__(
        self,
        settings: DetectionSettings,
        site: str,
        layout: Layout,
        parts: frozenset[str],
        threads: int | None,
        annotate: bool,
        dismissals: list[Dismissal],
    ) -> None:
        self.site, self._parts, self._threads, self._annotate = site, parts, threads, annotate
        self._dismissals = dismissals
        """Shared by the detectors of one site."""
        self._build_components(create_state(), settings, layout, [], [])
        self._undo_log = UndoLog(self._state, {})

    @property
    def window(self) -> timedelta | None:
        """None until it has been chosen."""
        return to_timedelta(self._buffer.window) if self._buffer.window else None

    @property
    def counts(self) -> Counts:
        return read_counts(self._clock)

    @property
    def sensors(self) -> list[Sensor]:
        return sorted(self._state.sensor_by_row.values(), key=lambda sensor: (sensor.group, sensor.name))

    def update(self, readings: Readings) -> Output:
        """Process a batch of readings, in their order of arrival."""
        output = Output()
        self._process_readings(readings, output)
        return output

    def heartbeat(self, now: int) -> Output:
        output = Output()
        self._scheduler.process_heartbeat(now, output)
        return output

    def finish(self) -> Output:
        output = Output()
        if self._buffer.close_all_slots():
            self._scheduler.process_closed_slots(output, should_flush=True)
        return output

    def accept_incident(self, incident_id: str, *, correction_id: str | None = None) -> Output:
        series = self._state[SERIES]
        if incident := _find_incident(self._anomalies.incidents, incident_id):
            is_affected = np.isin(series["group_feature"], [fault.finding.group_feature for fault in incident.faults])
            with self._undo_log.record_changes(correction_id, np.flatnonzero(is_affected)):
                return Output(alerts=self._close_anomaly(incident, "accepted"))
        if silence := _find_incident(self._silences.silences, incident_id):
            is_affected = np.isin(series["sensor"], list(silence.last_slots))
            with self._undo_log.record_changes(correction_id, np.flatnonzero(is_affected)):
                return Output(alerts=[self._silences.accept_silence(silence, self._clock.closed_slot)])
        raise UserError(f"no open incident has the id {incident_id!r}")

    def dismiss_incident(self, alerts: list[Alert]) -> Output:
        incident_id, slot = alerts[0].id, self._clock.closed_slot
        self._remove_dismissal(incident_id)
        if alerts[0].kind == "anomaly":
            self._dismissals.append(Dismissal.from_alerts(alerts))
        if incident := _find_incident(self._anomalies.incidents, incident_id):
            return Output(alerts=[self._anomalies.hide_incident(incident, slot)])
        is_open_silence = _find_incident(self._silences.silences, incident_id)
        return self.accept_incident(incident_id, correction_id=incident_id) if is_open_silence else Output()

    def reset_sensor(self, name: str, group: str | None = None, *, correction_id: str | None = None) -> Output:
        rows, slot = (
            np.flatnonzero(self._state[SERIES]["sensor"] == self._find_sensor_row(name, group)),
            self._clock.closed_slot,
        )
        output = Output(alerts=list(self._anomalies.end_series_faults(set(rows.tolist()), slot)))
        with self._undo_log.record_changes(correction_id, rows):
            self._pipeline.replace_series(rows, slot)
        return output

    def undo_correction(self, correction_id: str) -> None:
        if not self._remove_dismissal(correction_id):
            self._undo_log.restore_rows(correction_id)
            self._pipeline.rebuild_index()  # the restored rows may refer to series that have left since

    def find_undo_refusal(self, correction_id: str) -> str | None:
        is_dismissal = any(dismissal.incident_id == correction_id for dismissal in self._dismissals)
        return None if is_dismissal else self._undo_log.find_refusal(correction_id)

    def has_undo_record(self, correction_id: str) -> bool:
        return correction_id in self._undo_log.records

    def reconfigure(self, settings: DetectionSettings, layout: Layout) -> tuple[Output, list[str]]:
        state, window = self._state, self._clock.window
        if (settings, layout) == (self._settings, self._layout):
            return Output(), []
        if window and settings.window and to_micros(settings.window) != window:
            old, new = format_duration(to_timedelta(window)), format_duration(settings.window)
            alerts = self._restart_learning(settings, layout)
            return Output(alerts=alerts), [f"everything, since the window changed from {old} to {new}"]
        if settings != self._settings:  # the saved rows may depend on the previous settings
            self._undo_log.records.clear()
        output, relocation = Output(), Relocation(state, self._layout, layout, self.site)
        changed_groups = set(state[SENSORS]["group"][relocation.moved_rows].tolist())
        for incident in list(self._anomalies.incidents):
            if changed_groups & incident.faults_by_group.keys():
                output.alerts += self._close_anomaly(incident, "expired")
        self._pipeline.refresh_bindings()
        resets = relocation.apply_layout(self._pipeline) + self._reset_dependent_state(settings)
        self._rebuild_components(settings, layout, output)
        return output, resets

    def keep_sensors(self, keys: Collection[SensorKey]) -> Output:
        """Forget all sensors but `keys`, and resolve the incidents that concern only those."""
        output, state = Output(), self._state
        if rows := [row for row, sensor in state.sensor_by_row.items() if (sensor.group, sensor.name) not in keys]:
            self._scheduler.remove_sensors(np.array(rows), output)
        return output

    def forget_run(self) -> None:
        """Keep the models, but not the counts and the incidents."""
        self._close_all_incidents()
        self._undo_log.records.clear()
        for name in (*Counts.model_fields, "max_accepted", "listening_time"):
            self._clock.record[name] = 0
        self._clock.record["last_heartbeat_time"] = 0  # it is live, so the gap to the first reading is no silence

    def snapshot(self) -> bytes:
        """Serialize the whole state, including the settings."""
        return save_snapshot(self._create_snapshot())

    def load_state(self, snapshot: Snapshot) -> None:
        header = snapshot.header
        layout = Layout(header.layout_sensors, header.aliases)
        self._build_components(snapshot.state, header.settings, layout, header.incidents, header.silences)
        self._undo_log = UndoLog(snapshot.state, snapshot.undo_records)

    def get_status(self) -> SiteStatus:
        return build_site_status(self._pipeline, self.site, self._buffer.window, self._silences.silences)

    def list_series_totals(self) -> list[SeriesTotals]:
        return list_series_totals(self._pipeline)

    def get_window_samples(self, limit: int = 200) -> dict[str, dict[str, Table]]:
        """Return a sample of the latest window's normalized residuals, by feature and for up to `limit` groups."""
        return read_window_samples(self._state, limit)

    def list_open_incidents(self) -> list[Alert]:
        anomalies = [
            incident.last_alert.model_copy(update={"peak": incident.peak_score})
            for incident in self._anomalies.incidents
            if incident.last_alert
        ]
        return anomalies + [silence.last_alert for silence in self._silences.silences if silence.last_alert]

    def get_evidence(self, incident_id: str) -> Evidence | None:
        incident = _find_incident(self._anomalies.incidents, incident_id)
        return build_evidence(self._state, incident) if incident else None

    def _create_snapshot(self) -> Snapshot:
        header = Header.model_construct(
            site=self.site,
            settings=self._settings,
            layout_sensors=list(self._layout.sensors),
            aliases=self._layout.aliases,
            parts=sorted(self._parts),
            incidents=self._anomalies.incidents,
            silences=self._silences.silences,
            dismissals=self._dismissals,
            sensors=self._state.sensor_by_row,
            reported_sensors=self._state.reported_sensors,
            features=self._state.feature_names,
            groups=self._state.group_names,
        )
        return Snapshot(header, self._state, self._undo_log.records, {})

    def _find_sensor_row(self, name: str, group: str | None) -> int:
        sensors = self._state.sensor_by_row.items()
        rows = [row for row, sensor in sensors if sensor.name == name and group in (None, sensor.group)]
        if not rows:
            raise UserError(f"no sensor is named {name!r}" + (f" in the group {group!r}" if group else ""))
        if len(rows) > 1:
            raise UserError(f"{len(rows)} groups have a sensor named {name!r}; give the group too")
        return rows[0]

    def _rebuild_components(self, settings: DetectionSettings, layout: Layout, output: Output) -> None:
        self._build_components(self._state, settings, layout, self._anomalies.incidents, self._silences.silences)
        self._scheduler.drop_freed_rows(output)

    def _build_components(
        self,
        state: State,
        settings: DetectionSettings,
        layout: Layout,
        incidents: list[Incident],
        silences: list[Silence],
    ) -> None:
        self._state, self._settings, self._layout = state, settings, layout
        self._buffer = ReadingBuffer(state, settings, layout)
        self._pipeline = Pipeline(Context(state, settings, self._parts), self._threads)
        self._clock = self._pipeline.clock
        alert_builder = AlertBuilder(self._clock, self.site, ZoneInfo(settings.timezone or "UTC"))
        self._anomalies = AnomalyTracker(self._pipeline, alert_builder, incidents, self._dismissals)
        self._silences = SilenceTracker(self._pipeline, alert_builder, silences)
        self._scheduler = Scheduler(self._buffer, self._pipeline, self._anomalies, self._silences, self._annotate)

    def _reset_dependent_state(self, settings: DetectionSettings) -> list[str]:
        """Reset what was derived from a setting that `settings` changes. Return what must be learned again."""
        state, previous, resets = self._state, self._settings, []
        if settings.window != previous.window and not self._clock.window:
            self._clock.record["prefix_readings"] = 0
        if (settings.timezone or "UTC") != (previous.timezone or "UTC") and state.group_names:
            state.reset_rows(state.group_features.used_rows, *SeasonalSuppression.tables)
            resets.append("the daily and weekly patterns, since the timezone changed")
        retyped_features = sorted(
            name
            for name in state.feature_names.values()
            if settings.get_feature_settings(name).kind != previous.get_feature_settings(name).kind
        )
        if retyped_features:  # the sampler resets the series whose signal type really changes
            resets.append(f"the features whose kind changed: {', '.join(retyped_features)}")
        return resets

    def _remove_dismissal(self, incident_id: str) -> bool:
        """Return whether the incident had a dismissal."""
        previous_count = len(self._dismissals)
        self._dismissals[:] = [dismissal for dismissal in self._dismissals if dismissal.incident_id != incident_id]
        return len(self._dismissals) < previous_count

    def _close_anomaly(self, incident: Incident, reason: Reason) -> list[Alert]:
        """Return the resolution of `incident`, unless it has never been announced."""
        alert = self._anomalies.close_incident(incident, self._clock.closed_slot, reason)
        return [alert] if alert else []

    def _close_all_incidents(self) -> list[Alert]:
        anomalies, silences, slot = self._anomalies, self._silences, self._clock.closed_slot
        alerts = [alert for incident in list(anomalies.incidents) for alert in self._close_anomaly(incident, "expired")]
        return alerts + [silences.close_silence(silence, slot, "expired") for silence in list(silences.silences)]

    def _process_readings(self, readings: Readings, output: Output) -> None:
        for _ in self._buffer.add_readings(readings, output, self._scheduler.evict_features):
            self._scheduler.process_closed_slots(output)

    def _restart_learning(self, settings: DetectionSettings, layout: Layout, selected_window: int = 0) -> list[Alert]:
        alerts, state = self._close_all_incidents(), create_state()
        copy_counters(self._state, state)
        state[CLOCK]["selected_window"] = selected_window
        self._build_components(state, settings, layout, [], [])
        self._undo_log = UndoLog(state, {})
        return alerts


def _find_incident[Open: (Incident, Silence)](incidents: list[Open], incident_id: str) -> Open | None:
    return next((each for each in incidents if each.last_alert and each.last_alert.id == incident_id), None)
