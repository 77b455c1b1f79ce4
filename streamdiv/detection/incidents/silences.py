"""Tracking sensors that stop reporting. Each sensor's timeout is a multiple of its own usual intervals."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamdiv.core.alerts import Alert, FeatureChange, Reason
from streamdiv.core.times import DAY
from streamdiv.detection.health.outputs import HEALTH, SCHEDULES
from streamdiv.detection.incidents.alert_builder import MAX_ALERT_SENSORS, AlertBuilder
from streamdiv.detection.incidents.models import Silence
from streamdiv.detection.ingest.outputs import CLOCK, GROUP_CURSORS, SENSOR_CLOCKS
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.sampling.outputs import INTERVALS, SERIES_SETTINGS, compute_silence_timeout, is_irregular
from streamdiv.detection.state.geometry import compute_enclosing_circle
from streamdiv.detection.state.slots import FOREVER, NEVER, WINDOW_SLOTS, compute_slot
from streamdiv.detection.state.tables import Indices, Table
from streamdiv.detection.state.topology import SERIES
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, pin_signature


class SilenceParameters(NamedTuple):
    min_readings: int = 8
    """Readings after which a series' interval is known."""
    min_scheduled_readings: int = WINDOW_SLOTS
    """Readings after which it is known to share the schedule of its peers."""
    delay_factor: float = 1.5
    """The timeout of a group whose readings come late grows by this multiple of its delay."""
    max_onset_lag_slots: int = 2 * WINDOW_SLOTS
    """Sensors share an incident if their last readings are within this, and within a third of their timeout."""
    min_event_timeout: int = DAY
    """Microseconds. Switches that report only their changes may all be quiet for a night and a working day."""
    min_active_fraction: float = 1 / 3
    """Of those switches, the fraction that reports within their timeout while a site is in use."""


PARAMETERS = SilenceParameters()


class SilenceTables(NamedTuple):
    series: Table
    settings: Table
    intervals: Table
    schedules: Table
    health: Table
    sensor_clocks: Table
    cursors: Table
    clocks: Table


class Timeouts(NamedTuple):
    last_slots: Table
    """By sensor, like the next two."""
    timeouts: Table
    """In slots; FOREVER while unknown."""
    is_overdue: Table
    is_missing: Table
    """By series: it is overdue although its sensor has sent other features since."""


@inline_kernel
def _pool_event_driven_sensors(rows: Indices, tables: SilenceTables, out: Timeouts, timeout: float) -> None:
    """Make the sensors that have only event-driven series silent all together or not at all.

    They are silent only if they stopped while the site was in use, so a stray event on a holiday starts no new timeout.
    """
    last_slot, series_count, recent_count = NEVER, 0, 0
    for row in rows:
        if tables.health[row].is_event_driven:
            last_slot, series_count = max(last_slot, out.last_slots[tables.series[row].sensor]), series_count + 1
    for row in rows:
        if tables.health[row].is_event_driven:
            recent_count += last_slot - out.last_slots[tables.series[row].sensor] <= timeout
    was_in_use = recent_count >= PARAMETERS.min_active_fraction * series_count
    for row in rows:
        sensor = tables.series[row].sensor
        if tables.health[row].is_event_driven and out.timeouts[sensor] == FOREVER:
            out.last_slots[sensor], out.timeouts[sensor] = last_slot, int(timeout) if was_in_use else FOREVER


@leaf_kernel
def check_timeouts(rows: Indices, tables: SilenceTables, out: Timeouts, slot: int, uses_pending: bool) -> None:
    """Fill `out` from the series `rows`. With `uses_pending`, readings in slots that are still open count too."""
    clock = tables.clocks[0]
    for sensor, sensor_clock in enumerate(tables.sensor_clocks):
        out.last_slots[sensor], out.timeouts[sensor] = sensor_clock.last_reading_slot, FOREVER
        if uses_pending and sensor_clock.latest_time != NEVER:
            out.last_slots[sensor] = max(out.last_slots[sensor], compute_slot(sensor_clock.latest_time, clock.window))
    event_timeout = np.inf
    for row in rows:
        sensor, intervals, schedule = tables.series[row].sensor, tables.intervals[row], tables.schedules[row]
        settings = tables.settings[row]
        if intervals.reading_count < PARAMETERS.min_readings or (settings.is_context and not settings.is_in_tier):
            continue
        timeout = compute_silence_timeout(intervals)
        if tables.health[row].is_event_driven:
            event_timeout = min(event_timeout, timeout)
            continue
        # A long usual pause, such as the night, does not excuse one while the peers report.
        is_scheduled = schedule.reading_count >= PARAMETERS.min_scheduled_readings and not is_irregular(schedule)
        if is_scheduled and schedule.idle_slots > compute_silence_timeout(schedule):
            timeout = min(timeout, compute_silence_timeout(schedule))
        timeout += PARAMETERS.delay_factor * tables.cursors[tables.series[row].group].max_delay_slots
        omitted_slots = tables.sensor_clocks[sensor].last_reading_slot - max(
            intervals.last_reading_slot, clock.resume_slot
        )
        out.is_missing[row] = omitted_slots > timeout and not intervals.is_on_change
        if not out.is_missing[row]:
            out.timeouts[sensor] = min(out.timeouts[sensor], int(timeout))
    if event_timeout < np.inf:
        _pool_event_driven_sensors(
            rows, tables, out, max(event_timeout, PARAMETERS.min_event_timeout * WINDOW_SLOTS / clock.window)
        )
    for sensor, sensor_clock in enumerate(tables.sensor_clocks):
        idle_slots = slot - max(out.last_slots[sensor], clock.resume_slot)
        # A wrong clock is reported as such, not as a silence.
        out.is_overdue[sensor] = idle_slots > out.timeouts[sensor] and sensor_clock.offset == 0


class SilenceTracker:
    def __init__(self, pipeline: Pipeline, alert_builder: AlertBuilder, silences: list[Silence]) -> None:
        self._pipeline, self._state, self._alert_builder = pipeline, pipeline.state, alert_builder
        self.silences = silences
        """The open ones, oldest first."""

    def review_sensors(self, slot: int, uses_pending: bool = True) -> Iterator[Alert]:
        """Open, update and resolve silences as of `slot`."""
        last_slots, timeouts, is_overdue, is_missing = self._check_timeouts(slot, uses_pending)
        if not self.silences and not is_overdue.any() and not is_missing.any():
            return
        yield from self.review_recoveries(slot)
        state, missing = self._state, np.flatnonzero(is_missing)
        overdue: list[tuple[int, int, str | None]] = [
            (int(last_slots[row]), row, None) for row in np.flatnonzero(is_overdue).tolist()
        ]
        for (sensor, feature), last_slot in zip(
            state[SERIES][["sensor", "feature"]][missing].tolist(),
            state[INTERVALS]["last_reading_slot"][missing].tolist(),
            strict=True,
        ):
            overdue.append((last_slot, sensor, state.feature_names[feature]))
        known = {(sensor, silence.feature) for silence in self.silences for sensor in silence.last_slots}
        onsets = [max(silence.last_slots.values()) for silence in self.silences]
        for last_slot, sensor, feature in sorted(overdue, key=lambda entry: entry[:2]):
            if (sensor, feature) in known:
                continue
            max_lag = min(timeouts[sensor] / 3, PARAMETERS.max_onset_lag_slots)
            candidates = zip(self.silences, onsets, strict=True)
            silence = next(
                (s for s, onset in candidates if s.feature == feature and abs(onset - last_slot) <= max_lag), None
            )
            if silence is None:
                self.silences.append(silence := Silence(last_slots={}, feature=feature))
                onsets.append(last_slot)
            silence.last_slots[sensor] = last_slot
        for silence in self.silences:
            if alert := self._build_update(silence, slot, timeouts):
                yield alert

    def review_recoveries(self, slot: int) -> Iterator[Alert]:
        """Remove the sensors that report again from the silences, and resolve those that have none left."""
        for silence in list(self.silences):
            last_slots = self._read_last_slots(silence)
            silence.last_slots = {row: last for row, last in silence.last_slots.items() if last_slots[row] <= last}
            if not silence.last_slots:
                yield self.close_silence(silence, slot, "recovered")

    def are_most_overdue(self, slot: int) -> bool:
        """Return whether most of the sensors that are not yet in a silence are overdue at `slot`."""
        _, timeouts, is_overdue, _ = self._check_timeouts(slot, uses_pending=False)
        silent_count = sum(len(silence.last_slots) for silence in self.silences if not silence.feature)
        return bool(2 * (is_overdue.sum() - silent_count) > np.count_nonzero(timeouts < FOREVER) - silent_count)

    def accept_silence(self, silence: Silence, slot: int) -> Alert:
        """Take the sensors of `silence` as removed."""
        self._pipeline.reset_intervals(self._select_series(silence))
        return self.close_silence(silence, slot, "accepted")

    def close_silence(self, silence: Silence, slot: int, reason: Reason) -> Alert:
        assert silence.last_alert
        self.silences.remove(silence)
        return self._alert_builder.build_resolution(silence.last_alert, slot, reason, score=0.0)

    def drop_freed_rows(self, slot: int) -> Iterator[Alert]:
        """Remove the sensors that are gone or now context from the silences, and resolve those that have none left."""
        for silence in list(self.silences):
            remaining = set(self._state[SERIES]["sensor"][self._select_series(silence)].tolist())
            silence.last_slots = {row: last for row, last in silence.last_slots.items() if row in remaining}
            if not silence.last_slots:
                yield self.close_silence(silence, slot, "expired")

    def _select_series(self, silence: Silence) -> Indices:
        series, settings, names = self._state[SERIES], self._state[SERIES_SETTINGS], self._state.feature_names
        rows = np.flatnonzero(
            np.isin(series["sensor"], list(silence.last_slots)) & (~settings["is_context"] | settings["is_in_tier"])
        )
        return np.compress(
            [silence.feature in (None, names[feature]) for feature in series["feature"][rows].tolist()], rows
        )

    def _read_last_slots(self, silence: Silence) -> Table:
        """Return, by sensor, the slot of the last reading of what `silence` concerns."""
        if silence.feature is None:
            return self._check_timeouts(NEVER, uses_pending=False).last_slots
        last_slots, rows = np.full(len(self._state.sensors), NEVER), self._select_series(silence)
        last_slots[self._state[SERIES]["sensor"][rows]] = self._state[INTERVALS]["last_reading_slot"][rows]
        return last_slots

    def _check_timeouts(self, slot: int, uses_pending: bool) -> Timeouts:
        count = len(self._state.sensors)
        result = Timeouts(
            np.empty(count, np.int64),
            np.empty(count, np.int64),
            np.empty(count, bool),
            np.zeros(len(self._state.series), bool),
        )
        tables = SilenceTables(
            *self._state.get_tables(
                SERIES, SERIES_SETTINGS, INTERVALS, SCHEDULES, HEALTH, SENSOR_CLOCKS, GROUP_CURSORS, CLOCK
            )
        )
        pin_signature(check_timeouts)(self._pipeline.index.sensor_series, tables, result, slot, uses_pending)
        return result

    def _build_update(self, silence: Silence, slot: int, timeouts: Table) -> Alert | None:
        sensors = sorted(
            (self._state.sensor_by_row[row] for row in silence.last_slots), key=lambda s: (s.name, s.group)
        )
        names = [sensor.name for sensor in sensors[:MAX_ALERT_SENSORS]]
        groups = sorted({str(sensor.group) for sensor in sensors})
        if silence.last_alert and (silence.last_alert.sensors, silence.last_alert.groups) == (names, groups):
            return None
        silence.last_alert = self._alert_builder.build_alert(
            silence.last_alert,
            "silence",
            slot,
            min(silence.last_slots.values()),
            score=round(max(1, *((slot - last) / timeouts[row] for row, last in silence.last_slots.items())), 3),
            groups=groups,
            sensors=names,
            basis="rhythm",
            features=[
                FeatureChange(name=name, change="shape", observed=None, expected=None)
                for name in filter(None, [silence.feature])
            ],
            place=compute_enclosing_circle(sensors),
        )
        return silence.last_alert
