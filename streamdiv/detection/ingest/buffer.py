"""The buffer between batches of readings and closed slots."""

from collections.abc import Callable, Iterator
from typing import Literal

import numpy as np

from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings
from streamdiv.core.times import HOUR, to_micros
from streamdiv.detection.ingest import admission
from streamdiv.detection.ingest.admission import IngestTables, admit_readings
from streamdiv.detection.ingest.clock_steps import follow_clock_step, is_too_far_ahead
from streamdiv.detection.ingest.duplicates import FINGERPRINTS
from streamdiv.detection.ingest.names import NameResolver
from streamdiv.detection.ingest.outputs import (
    CLOCK,
    FEATURE_USAGE,
    GROUP_CURSORS,
    LEARNED_GRACE,
    SENSOR_CLOCKS,
    VALUE_RECORD,
    SiteClock,
)
from streamdiv.detection.ingest.parameters import PARAMETERS
from streamdiv.detection.ingest.release import release_values
from streamdiv.detection.ingest.watermark import advance_watermark, count_votes
from streamdiv.detection.ingest.window_selection import choose_window
from streamdiv.detection.results import Counts, Output
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, compute_slot, compute_slots
from streamdiv.detection.state.tables import Entity, Indices, State, Table, TableSpec
from streamdiv.detection.state.topology import SENSORS
from streamdiv.numerics.jit import leaf_kernel, pin_signature

PENDING_VALUES = TableSpec(Entity.SITE, "pending", VALUE_RECORD)  # a growable list of `pending_count` values
TABLES = CLOCK, SENSOR_CLOCKS, FEATURE_USAGE, GROUP_CURSORS, PENDING_VALUES, FINGERPRINTS

_NONE_STAMPED = np.zeros(0, np.bool_)


def get_pending_values(state: State) -> Table:
    """Return a view of the values whose slots have not been released."""
    return state[PENDING_VALUES][: state[CLOCK]["pending_count"][0]]


def drop_pending_values(state: State, field: Literal["sensor", "feature"], rows: Indices) -> None:
    """Drop the pending values of the sensors or features `rows`."""
    pending = get_pending_values(state)
    kept = pending[~np.isin(pending[field], rows)]
    pending[: len(kept)], state[CLOCK]["pending_count"] = kept, len(kept)


def copy_counters(source: State, target: State) -> None:
    """Give a new `target` the reading counts, the fingerprints and the recent incident ids of `source`."""
    target[FINGERPRINTS][:] = source[FINGERPRINTS]
    fields = "max_accepted", "fingerprint_count", "last_heartbeat_time", "listening_time", "recent_ids"
    for field in (*Counts.model_fields, *fields):
        target[CLOCK][field] = source[CLOCK][field]
    target[CLOCK]["accepted_before_prefix"] = source[CLOCK]["accepted"]


class ReadingBuffer:
    def __init__(self, state: State, settings: DetectionSettings, layout: Layout) -> None:
        self._state, self._settings, self._layout, self._clock = state, settings, layout, SiteClock(state)
        self._released = np.empty(0, VALUE_RECORD.dtype)
        self._tables_version = -1
        clock = self._clock.record
        clock["grace"] = LEARNED_GRACE if settings.grace is None else to_micros(settings.grace)
        if not clock["prefix_readings"]:
            clock["prefix_readings"] = (
                PARAMETERS.prefix_readings_with_window if self.window else PARAMETERS.prefix_readings
            )
        self.reload_names()

    @property
    def window(self) -> int:
        """In microseconds, also before the clock has started; 0 while it is still to be chosen from the prefix."""
        configured = to_micros(self._settings.window) if self._settings.window else 0
        return self._clock.window or configured or int(self._clock.record["selected_window"])

    def reload_names(self) -> None:
        """Call after sensors or features have been renamed or removed."""
        self._names = NameResolver(self._state, self._settings, self._layout)

    def get_sensor_rows(self, readings: Readings) -> Table:
        """Return the row of each of `readings.sensors`, or a negative number if it has none."""
        return self._names.resolve_names(readings)[0]

    def add_readings(
        self, readings: Readings, output: Output, evict_features: Callable[[Indices, Output], None]
    ) -> Iterator[int]:
        """Buffer `readings`. Whenever slots have closed, yield the number of readings consumed so far."""
        times, sensor_indices = _to_c_array(readings.time, np.int64), _to_c_array(readings.sensor, np.int32)
        values = _to_c_array(readings.values, np.float64)
        is_stamped = _NONE_STAMPED if readings.stamped is None else _to_c_array(readings.stamped, np.bool_)
        index = 0
        while index < len(times):
            names = self._names
            stop = index + 1 if names.has_temporary_rejections else None
            batch = (
                times[:stop] if stop else times,
                sensor_indices,
                values,
                is_stamped,
                *names.resolve_names(readings),
            )
            index, reason = pin_signature(admit_readings)(self._get_tables(), batch, index)
            if stop:
                names.clear_temporary_rejections()
            if reason == admission.BAD_INDEX:
                raise UserError(f"a reading's sensor index is not one of the batch's {len(readings.sensors)} sensors")
            if reason == admission.NEW_NAME and names.register_sensor(readings, sensor_indices[index]):
                if len(strays := names.find_stray_features(values[index])):
                    evict_features(strays, output)
                elif rejected := names.register_features(readings, values[index]):
                    output.shed_features = list(dict.fromkeys(output.shed_features + rejected))
            elif reason == admission.STEP_VOTE_DUE:
                if change := follow_clock_step(self._state[CLOCK], self._state[SENSOR_CLOCKS]):
                    output.clock_changes.append(change)
            elif reason == admission.BUFFER_FULL:
                pending = self._state[PENDING_VALUES]
                self._state[PENDING_VALUES] = np.resize(pending, 2 * len(pending) + values.shape[1])
            elif reason == admission.SLOTS_CLOSED or (reason == admission.PREFIX_COMPLETE and self._start_clock()):
                yield index

    def release_values(self, should_flush: bool = False) -> Table:
        """Return the values of closed slots, sorted by slot. The result is valid until the next call."""
        tables = self._get_tables()
        if len(self._released) < len(tables.pending):
            self._released = np.empty_like(tables.pending)
        count, is_sorted = pin_signature(release_values)(tables, self._released, should_flush)
        values = self._released[:count]
        return values if is_sorted else values.take(np.argsort(values["slot"], kind="stable"))

    def follow_wall_clock(self, now: int) -> bool:
        """Use `now` as the watermark if most readings are stamped on arrival. Return whether a slot closed."""
        sensor_clocks, previous_slot = self._state[SENSOR_CLOCKS], self._clock.closed_slot
        is_voting = sensor_clocks["is_voting"]
        are_most_stamped = 2 * np.count_nonzero(is_voting & sensor_clocks["is_stamped"]) > np.count_nonzero(is_voting)
        if are_most_stamped and previous_slot != NEVER:
            _advance_to_wall_clock(self._state[CLOCK], sensor_clocks, now)
        return self._clock.closed_slot > previous_slot

    def close_all_slots(self) -> bool:
        """At the end of the data, close every slot up to the last tick. Return whether there is any slot."""
        clock, sensor_clocks = self._clock.record, self._state[SENSOR_CLOCKS]
        if not self._clock.window and not self._start_clock(is_at_end=True):
            return False
        has_site_jumped = 2 * np.count_nonzero(sensor_clocks["jump_count"]) > sensor_clocks["is_voting"].sum()
        last_time = int(sensor_clocks["clock_jump_time" if has_site_jumped else "latest_time"].max())
        if last_time != NEVER:
            last_tick_slot = -(-compute_slot(last_time, self._clock.window) // HOP_SLOTS) * HOP_SLOTS
            clock["watermark"] = max(last_time, clock["watermark"])
            clock["closed_slot"] = max(last_tick_slot, clock["closed_slot"])
            count_votes(self._state[CLOCK], sensor_clocks)
        return self._clock.closed_slot != NEVER

    def _get_tables(self) -> IngestTables:
        if self._tables_version != self._state.version:
            self._tables_version = self._state.version
            specs = CLOCK, SENSOR_CLOCKS, GROUP_CURSORS, PENDING_VALUES, FINGERPRINTS, SENSORS, FEATURE_USAGE
            self._tables = IngestTables(*self._state.get_tables(*specs))
        return self._tables

    def _start_clock(self, is_at_end: bool = False) -> bool:
        """Fix the window and the first watermark, if the prefix is sufficient. Return whether it was."""
        clock, sensor_clocks, prefix = self._clock.record, self._state[SENSOR_CLOCKS], get_pending_values(self._state)
        must_start = is_at_end or bool(self.window)
        window = choose_window(prefix, is_forced=must_start or len(prefix) > PARAMETERS.max_prefix_values)
        if not len(prefix) or (window is None and not must_start):
            clock["prefix_readings"] *= 1 if is_at_end else 2
            return False
        window = self.window or window or HOUR
        clock["window"], clock["lateness"] = window, window / PARAMETERS.initial_lateness_divisor
        prefix["slot"] = compute_slots(prefix["time"], window)
        count_votes(self._state[CLOCK], sensor_clocks)
        watermark = clock["watermark"]
        if watermark != NEVER and not is_at_end:
            is_ahead = sensor_clocks["latest_time"] > watermark + PARAMETERS.clock_jump_windows * window
            sensor_clocks["clock_jump_time"][is_ahead] = sensor_clocks["latest_time"][is_ahead]
            sensor_clocks["latest_time"][is_ahead] = NEVER
            sensor_clocks["jump_count"][is_ahead], sensor_clocks["watermark_at_jump"][is_ahead] = 1, watermark
            sensor_clocks["is_jump_lasting"][is_ahead] = True
        return bool(is_at_end or watermark != NEVER)


@leaf_kernel
def _advance_to_wall_clock(clocks: Table, sensor_clocks: Table, now: int) -> None:
    lead = now - clocks[0].offset - clocks[0].watermark
    if lead > 0 and not is_too_far_ahead(clocks[0], lead, False):
        advance_watermark(clocks, clocks[0].watermark + lead)
        count_votes(clocks, sensor_clocks)


def _to_c_array(column: Table, dtype: type[np.generic]) -> Table:
    """Return `column` contiguous, aligned and writable, so that the kernel is compiled for one signature."""
    column = np.asarray(column, dtype)
    return column if column.flags.carray else column.copy()
