"""The detector's public class, which scores each sensor at a window that suits its rate."""

from collections.abc import Callable, Iterable
from typing import Any, Self, override

from pydantic import ValidationError

from streamdiv.core.alerts import Alert
from streamdiv.core.errors import UserError, format_validation_error
from streamdiv.core.layout import DEFAULT_SITE, Layout
from streamdiv.core.readings import Readings
from streamdiv.core.times import to_timedelta
from streamdiv.detection.results import Evidence, Output, SeriesTotals, SiteStatus, WindowChange
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.snapshots.archive import Snapshot, load_snapshot
from streamdiv.detection.stage import PARTS
from streamdiv.detection.state.slots import HOP_SLOTS
from streamdiv.detection.tiers.merging import merge_status, merge_ticks, omit_tier_annotations
from streamdiv.detection.tiers.routing import (
    assign_sensors,
    has_used_tiers,
    list_assigned_sensors,
    split_readings,
    unassign_sensors,
)
from streamdiv.detection.tiers.tier import Tier
from streamdiv.detection.window_detector import WindowDetector

_NO_READINGS = Readings.from_rows([])


class Detector(WindowDetector):
    """Finds groups of sensors that behave unlike their peers or their own past, at one site.

    It has no I/O, no wall clock and no randomness: its output depends only on the sequence of its inputs, and not on
    how they are divided into batches. It is not thread-safe.

    >>> detector = Detector(window="1h")
    >>> output = detector.update(Readings.from_rows([(0, Sensor("t17", group="hall"), {"temperature": 21.5})]))
    >>> output.alerts, detector.counts.accepted
    ([], 1)

    Keyword arguments override `settings`. `parts` can omit a part of the method, to measure what it adds.
    `threads` limits the cores that a large site uses, and changes no result. With `annotate`, each output also has
    the expected value and the quality flag of every value.
    """

    def __init__(
        self,
        settings: DetectionSettings | None = None,
        *,
        site: str = DEFAULT_SITE,
        layout: Layout | None = None,
        parts: Iterable[str] = PARTS,
        threads: int | None = None,
        annotate: bool = False,
        **overrides: Any,
    ) -> None:
        settings = _override_settings(settings or DetectionSettings(), overrides)
        super().__init__(settings, site, layout or Layout(), frozenset(parts), threads, annotate, dismissals=[])
        self._tiers: dict[int, Tier] = {}
        """By window."""
        self._has_used_tiers = False
        """The site's output then needs merging, also for the values that are pending after the last tier has gone."""

    @classmethod
    def restore(cls, data: bytes, *, threads: int | None = None, annotate: bool = False) -> Self:
        """Return a detector that continues exactly as the one that made the snapshot `data` would."""
        snapshot = load_snapshot(data)
        detector = cls(site=snapshot.header.site, parts=snapshot.header.parts, threads=threads, annotate=annotate)
        detector._dismissals += snapshot.header.dismissals
        detector.load_state(snapshot)
        detector._has_used_tiers = has_used_tiers(snapshot.state)
        for window, tier_data in snapshot.tiers.items():
            tier = detector._tiers[window] = detector._create_tier(window)
            tier.detector.load_state(load_snapshot(tier_data))
            tier.scores = snapshot.header.tier_scores[window]
        return detector

    @classmethod
    def warm_start(cls, data: bytes, *, annotate: bool = False) -> Self:
        """Return a detector with the models of the snapshot `data`, but without its counts and its incidents."""
        detector = cls.restore(data, annotate=annotate)
        detector.forget_run()
        for tier in detector._tiers.values():
            tier.detector.forget_run()
        return detector

    @override
    def heartbeat(self, now: int) -> Output:
        """Pass the wall clock in microseconds. Call this every few seconds while any reading sent would arrive."""
        output = Output()
        for tier in self._tiers.values():
            tier.collect_output(tier.detector.heartbeat(now), output)
        self._adapt_windows(super().heartbeat(now), output)
        return output

    @override
    def finish(self) -> Output:
        """Score the remaining readings at the end of the data. Open incidents stay open."""
        output = Output()
        for tier in self._tiers.values():
            tier.collect_output(tier.detector.finish(), output)
        self._add_site_output(super().finish(), output)
        return output

    @override
    def accept_incident(self, incident_id: str, *, correction_id: str | None = None) -> Output:
        """Take an open anomaly as the new normal, or the sensors of an open silence as removed.

        With a `correction_id`, `undo_correction` can restore what this replaces.
        """
        return WindowDetector.accept_incident(
            self._find_incident_owner(incident_id), incident_id, correction_id=correction_id
        )

    @override
    def dismiss_incident(self, alerts: list[Alert]) -> Output:
        """Take the incident of `alerts` as a false alarm: resolve it, and report only a stronger one of its kind.

        The incident's id is the id of this correction.
        """
        return WindowDetector.dismiss_incident(self._find_incident_owner(alerts[0].id), alerts)

    @override
    def reset_sensor(self, name: str, group: str | None = None, *, correction_id: str | None = None) -> Output:
        """Learn the sensor `name` again, as after its replacement. Its open faults end as accepted.

        With a `correction_id`, `undo_correction` can restore what this replaces.
        """
        sensor = self._state.sensor_by_row[self._find_sensor_row(name, group)]
        owner = self._find_owner(lambda tier: tier.has_sensor(sensor))
        return WindowDetector.reset_sensor(owner, name, sensor.group, correction_id=correction_id)

    @override
    def undo_correction(self, correction_id: str) -> None:
        """Withdraw a dismissal, or restore the models that an acceptance or a reset replaced.

        A resolved incident stays resolved; a fault that persists opens a new one.
        """
        WindowDetector.undo_correction(self._find_correction_owner(correction_id), correction_id)

    @override
    def find_undo_refusal(self, correction_id: str) -> str | None:
        """Return why `undo_correction` would fail, or None."""
        return WindowDetector.find_undo_refusal(self._find_correction_owner(correction_id), correction_id)

    @override
    def reconfigure(self, settings: DetectionSettings, layout: Layout) -> tuple[Output, list[str]]:
        """Change the settings and the sensors table. Also return a description of what must be learned again."""
        output = Output()
        if settings.window:  # it applies to every sensor
            unassign_sensors(self._state)
        for window, tier in self._tiers.items():
            tier.collect_output(tier.detector.reconfigure(_fix_window(settings, window), layout)[0], output)
        site_output, resets = super().reconfigure(settings, layout)
        output.extend(site_output)
        self._prune_tiers(output)
        return output, resets

    @override
    def get_status(self) -> SiteStatus:
        status = super().get_status()
        return merge_status(self._state, status, self._tiers.values()) if self._tiers else status

    @override
    def list_series_totals(self) -> list[SeriesTotals]:
        totals = super().list_series_totals()
        totals += [each for tier in self._tiers.values() for each in tier.detector.list_series_totals()]
        return list({(each.group, each.sensor, each.feature): each for each in totals}.values())

    @override
    def list_open_incidents(self) -> list[Alert]:
        """Return the latest alert of each open incident."""
        return [
            alert for tier in self._tiers.values() for alert in tier.list_anomalies()
        ] + super().list_open_incidents()

    @override
    def get_evidence(self, incident_id: str) -> Evidence | None:
        """Return the current evidence of an open anomaly."""
        return WindowDetector.get_evidence(self._find_incident_owner(incident_id), incident_id)

    @override
    def _create_snapshot(self) -> Snapshot:
        snapshot = super()._create_snapshot()
        snapshot.header.tier_scores = {window: tier.scores for window, tier in self._tiers.items()}
        return snapshot._replace(tiers={window: tier.detector.snapshot() for window, tier in self._tiers.items()})

    @override
    def _process_readings(self, readings: Readings, output: Output) -> None:
        if self._settings.window:
            super()._process_readings(readings, output)
            return
        while len(readings):
            readings = self._process_until_adapted(readings, output)

    def _process_until_adapted(self, readings: Readings, output: Output) -> Readings:
        """Process `readings` until a sensor's window changes. Return those that remain."""
        start = 0
        for stop in self._buffer.add_readings(readings, output, self._scheduler.evict_features):
            self._forward_readings(readings, start, stop, output)
            start, site_output = stop, Output() if self._has_used_tiers else output
            self._scheduler.process_closed_slots(site_output)
            if self._adapt_windows(site_output, output):
                return readings[stop:]
        self._forward_readings(readings, start, len(readings), output)
        return _NO_READINGS

    def _forward_readings(self, readings: Readings, start: int, stop: int, output: Output) -> None:
        if self._tiers:
            sensor_rows = self._buffer.get_sensor_rows(readings)
            for window, part in split_readings(self._state, readings[start:stop], sensor_rows):
                self._tiers[window].collect_output(self._tiers[window].detector.update(part), output)

    def _add_site_output(self, site_output: Output, output: Output) -> None:
        if site_output is not output:
            merge_ticks(self._state, site_output.ticks, self._tiers)
            site_output.annotations = [omit_tier_annotations(self._state, each) for each in site_output.annotations]
            output.extend(site_output)

    def _adapt_windows(self, site_output: Output, output: Output) -> bool:
        """Add `site_output` to `output`, and change the windows that are unsuited. Return whether any was."""
        self._add_site_output(site_output, output)
        tick = self._clock.closed_slot // HOP_SLOTS
        is_due = self._scheduler.longer_window or tick != self._clock.record["tier_review_tick"]
        if self._settings.window or not (is_due and self._clock.window):
            return False
        self._clock.record["tier_review_tick"] = tick
        if window := self._scheduler.longer_window:
            change = WindowChange(previous=to_timedelta(self._clock.window), current=to_timedelta(window))
            output.window_changes.append(change)
            output.alerts += self._restart_learning(self._settings, self._layout, window)
            has_changed = True
        elif has_changed := assign_sensors(self._state, self._pipeline.index, list(self._tiers)):
            self._rebuild_components(self._settings, self._layout, output)
        if has_changed or self._tiers:
            self._prune_tiers(output)
        return has_changed

    def _prune_tiers(self, output: Output) -> None:
        """Give each window its tier, and remove the sensors and the tiers that are no longer assigned."""
        sensors_by_window = list_assigned_sensors(self._state)
        for window in sensors_by_window.keys() - self._tiers.keys():
            self._tiers[window], self._has_used_tiers = self._create_tier(window), True
        for window, tier in self._tiers.items():
            tier.collect_output(tier.detector.keep_sensors(sensors_by_window.get(window, set())), output)
        self._tiers = {window: self._tiers[window] for window in sorted(sensors_by_window)}

    def _create_tier(self, window: int) -> Tier:
        options = self.site, self._layout, self._parts, self._threads, self._annotate, self._dismissals
        return Tier(WindowDetector(_fix_window(self._settings, window), *options))

    def _find_owner(self, is_owner: Callable[[Tier], bool]) -> WindowDetector:
        """Return the detector of the tier that `is_owner`, or else that of the site's window."""
        return next((tier.detector for tier in self._tiers.values() if is_owner(tier)), self)

    def _find_incident_owner(self, incident_id: str) -> WindowDetector:
        return self._find_owner(lambda tier: any(alert.id == incident_id for alert in tier.list_anomalies()))

    def _find_correction_owner(self, correction_id: str) -> WindowDetector:
        return self._find_owner(lambda tier: tier.detector.has_undo_record(correction_id))


def _fix_window(settings: DetectionSettings, window: int) -> DetectionSettings:
    return settings.model_copy(update={"window": to_timedelta(window)})


def _override_settings(settings: DetectionSettings, overrides: dict[str, Any]) -> DetectionSettings:
    try:
        return DetectionSettings(**dict(settings) | overrides)
    except ValidationError as error:
        raise UserError(format_validation_error(error)) from None
