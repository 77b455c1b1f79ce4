"""The sampling stage."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.core.times import WEEK
from streamdiv.detection.ingest.outputs import CLOCK, GROUP_CURSORS, SENSOR_CLOCKS
from streamdiv.detection.sampling.outputs import INTERVALS, SAMPLES, SERIES_SETTINGS, SLOT_READINGS, store_sample
from streamdiv.detection.sampling.parameters import PARAMETERS
from streamdiv.detection.sampling.reporting_mode import REPORTING_MODES, compute_hold, learn_reporting_mode
from streamdiv.detection.sampling.signal_types import TYPE_EVIDENCE, convert_reading, infer_signal_type
from streamdiv.detection.stage import RowSelection, Stage
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS, reset_slot_record
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS, compute_slot
from streamdiv.detection.state.tables import NO_ROW, Indices, Table
from streamdiv.detection.state.topology import AUTO_TYPE, COUNTER, GAUGE, SERIES
from streamdiv.numerics.jit import bind_kernel, leaf_kernel, pin_signature


class AccumulatorTables(NamedTuple):
    series_by_sensor_feature: Table
    series: Table
    readings: Table
    intervals: Table
    sensor_clocks: Table
    cursors: Table


class SamplerInputs(NamedTuple):
    series: Table
    settings: Table
    clocks: Table
    sensor_clocks: Table
    cursors: Table


class SamplerTables(NamedTuple):
    readings: Table
    intervals: Table
    modes: Table
    type_evidence: Table
    samples: Table
    slot_records: Table


@leaf_kernel
def accumulate_readings(values: Table, tables: AccumulatorTables) -> bool:
    """Add one slot's `values` to their series. Return whether any value has no series yet."""
    has_unregistered, lookup = False, tables.series_by_sensor_feature
    for entry in values:
        is_indexed = entry.sensor < lookup.shape[0] and entry.feature < lookup.shape[1]
        if not is_indexed or lookup[entry.sensor, entry.feature] == NO_ROW:
            has_unregistered = True
            continue
        row = lookup[entry.sensor, entry.feature]
        readings = tables.readings[row]
        if entry.slot <= tables.intervals[row].last_reading_slot:
            continue
        if readings.slot != entry.slot:
            readings.slot, readings.time, readings.low, readings.high = entry.slot, NEVER, entry.value, entry.value
            tables.cursors[tables.series[row].group].last_reading_slot = entry.slot
            tables.sensor_clocks[entry.sensor].last_reading_slot = entry.slot
        readings.low, readings.high = min(readings.low, entry.value), max(readings.high, entry.value)
        if entry.time > readings.time or (entry.time == readings.time and entry.value > readings.value):
            readings.time, readings.value = entry.time, entry.value
    return has_unregistered


@leaf_kernel
def emit_samples(rows: Indices, inputs: SamplerInputs, tables: SamplerTables, slot: int) -> None:
    """Close `slot` for the series `rows`."""
    clock = inputs.clocks[0]
    memory_slots = max(PARAMETERS.long_interval_memory_slots, WEEK * WINDOW_SLOTS // clock.window)
    is_past_end = slot > compute_slot(clock.watermark, clock.window)  # of a recording
    for row in rows:
        series, readings, sample = inputs.series[row], tables.readings[row], tables.samples[row]
        intervals, mode, settings = tables.intervals[row], tables.modes[row], inputs.settings[row]
        interval = slot - intervals.last_reading_slot
        sensor_reading_slot = inputs.sensor_clocks[series.sensor].last_reading_slot
        mode.was_omitted |= sensor_reading_slot == slot and readings.slot != slot
        hold_slots, is_on_change = compute_hold(intervals, mode, sensor_reading_slot, slot)
        intervals.is_on_change = is_on_change
        hold_slots = 0 if is_past_end else hold_slots
        sample.is_current = False
        if readings.slot == slot and interval > 0:
            if intervals.last_reading_slot != NEVER:
                change = max(readings.high - readings.previous_value, readings.previous_value - readings.low)
                learn_reporting_mode(intervals, mode, interval, change, memory_slots)
                evidence, is_inferred = tables.type_evidence[row], settings.signal_type == AUTO_TYPE
                evidence.inferred_type = infer_signal_type(evidence, readings) if is_inferred else settings.signal_type
                change_count = evidence.rise_count + evidence.fall_count
                sample.is_resolution_known = change_count >= PARAMETERS.resolution_change_count
            value = convert_reading(sample, readings, tables.samples[series.site_series].value)
            # Across a clock step the time between two readings is unknown, and so is a rate.
            is_interrupted = sample.signal_type == COUNTER and slot - interval < clock.resume_slot <= slot + 1
            if not (math.isnan(value) or is_interrupted):
                value_range = readings.high - readings.low if sample.signal_type == GAUGE else 0.0
                store_sample(sample, value, value_range, slot, slot - sample.slot <= hold_slots + 2)
            intervals.last_reading_slot = slot
            # A counter that returns to its old total after one low reading was not reset.
            is_dip = sample.signal_type == COUNTER and math.isnan(value) and not readings.was_dip
            readings.was_dip = is_dip and not math.isnan(readings.previous_value)
            if not readings.was_dip:
                readings.previous_time, readings.previous_value = readings.time, readings.value
        elif is_on_change and 0 < interval <= hold_slots:
            store_sample(sample, sample.value, 0.0, slot, True)
        if sample.is_current:  # its group is processed to the end of the tick, and for as long as a value is held
            cursor = inputs.cursors[series.group]
            cursor.busy_until_slot = max(cursor.busy_until_slot, -(-(slot + is_on_change) // HOP_SLOTS) * HOP_SLOTS)
        value = sample.value if sample.is_current or 0 < interval <= hold_slots else np.nan
        reset_slot_record(tables.slot_records[row, slot % RING_BUFFER_SLOTS], slot, value)


class Sampler(Stage):
    tables = SLOT_READINGS, INTERVALS, REPORTING_MODES, TYPE_EVIDENCE, SAMPLES, SLOT_RECORDS

    def bind_tables(self) -> None:
        state = self.state
        self._accumulator_tables = AccumulatorTables(
            self.index.series_by_sensor_feature,
            *state.get_tables(SERIES, SLOT_READINGS, INTERVALS, SENSOR_CLOCKS, GROUP_CURSORS),
        )
        self._inputs = SamplerInputs(*state.get_tables(SERIES, SERIES_SETTINGS, CLOCK, SENSOR_CLOCKS, GROUP_CURSORS))
        self._tables = SamplerTables(*state.get_tables(*self.tables))

    def accumulate_values(self, values: Table) -> bool:
        """Add one slot's `values` to their series. Return whether any value has no series yet."""
        return bool(pin_signature(accumulate_readings)(values, self._accumulator_tables))

    def plan_tasks(self, plan: Plan) -> None:
        plan.add_tasks(lambda partition: bind_kernel(emit_samples, partition.sensor_series, self._inputs, self._tables))

    def apply_inferred_types(self) -> Indices:
        """Switch the series whose inferred signal type has changed to that type, and return them."""
        samples, inferred_types = self.state[SAMPLES], self.state[TYPE_EVIDENCE]["inferred_type"]
        rows = np.flatnonzero(samples["signal_type"] != inferred_types)
        if len(rows):
            samples["signal_type"][rows], samples["value"][rows] = inferred_types[rows], np.nan
        return rows

    def reset_intervals(self, rows: Indices) -> None:
        self.state[INTERVALS]["reading_count"][rows] = 0

    def initialize_rows(self, rows: RowSelection) -> None:
        configured = self.state[SERIES_SETTINGS]["signal_type"][rows.series]
        signal_types = np.where(configured == AUTO_TYPE, GAUGE, configured)
        self.state[SAMPLES]["signal_type"][rows.series] = signal_types
        self.state[TYPE_EVIDENCE]["inferred_type"][rows.series] = signal_types

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        self.state.reset_rows(rows.series, SLOT_RECORDS)
        if has_new_type:
            self.state[SAMPLES]["resolution"][rows.series] = np.inf
