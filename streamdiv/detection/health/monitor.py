"""The health stage."""

import math
from functools import partial
from typing import NamedTuple

import numpy as np

from streamdiv.detection.health.episodes import record_failure, record_recovery
from streamdiv.detection.health.flatline import RUNS, check_flatline, update_run
from streamdiv.detection.health.jumps import JUMPS, classify_jump, is_jump, record_return
from streamdiv.detection.health.outage import OUTAGES, check_outage, is_zero
from streamdiv.detection.health.outputs import (
    FLATLINE,
    HEALTH,
    IMPLAUSIBLE,
    OUT_OF_RANGE,
    OUTAGE,
    PASSED,
    QUANTITIES,
    SCHEDULES,
    STEPS,
    SUSPECT,
    is_fault_open,
)
from streamdiv.detection.health.parameters import PARAMETERS
from streamdiv.detection.health.quantities import recognize_quantity
from streamdiv.detection.health.site_summary import (
    PROFILES,
    SITE_SUMMARIES,
    SummaryTables,
    allocate_summary_scratch,
    learn_profile,
    summarize_features,
)
from streamdiv.detection.health.states import STATE_EVIDENCE, recognize_switch
from streamdiv.detection.health.steps import check_step
from streamdiv.detection.health.switch_checker import SwitchChecker
from streamdiv.detection.health.switches import SWITCHES
from streamdiv.detection.sampling.outputs import INTERVALS, SAMPLES, SERIES_SETTINGS, SLOT_READINGS, learn_interval
from streamdiv.detection.stage import RowSelection, Stage, Step
from streamdiv.detection.state.partitions import Partition
from streamdiv.detection.state.plan import Plan, Task
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import MAX_COUNT, Indices, Row, Table, define_record
from streamdiv.detection.state.topology import ANGLE, AUTO_TYPE, GAUGE, SERIES
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel

_FEATURE_LIMITS = define_record(  # of the recognized quantity
    usual_range=np.array([np.inf, -np.inf]),
    physical_range=np.array([-np.inf, np.inf]),
    accuracy=np.float32(0),
    has_inertia=np.False_,
    has_bursts=np.False_,
    is_load=np.False_,
)


class HealthInputs(NamedTuple):
    series: Table
    settings: Table
    samples: Table
    readings: Table
    slot_records: Table
    limits: Table
    summaries: Table


class HealthTables(NamedTuple):
    health: Table
    profiles: Table
    runs: Table
    outages: Table
    jumps: Table
    steps: Table
    states: Table
    schedules: Table


class Durations(NamedTuple):
    """The parameters that are durations, in slots."""

    recurrence: int
    saturation: int


@inline_kernel
def _is_recognized(limits: Row, summary: Row) -> bool:
    return bool(limits.usual_range[0] <= summary.typical_value <= limits.usual_range[1])


@inline_kernel
def _update_schedule(schedule: Row, has_reading: bool, summary: Row) -> None:
    schedule.idle_slots = min(schedule.idle_slots + summary.is_reporting, MAX_COUNT)
    if has_reading:
        learn_interval(schedule, max(schedule.idle_slots, 1), PARAMETERS.memory_samples)
        schedule.idle_slots = 0


@inline_kernel
def _check_sample(row: int, inputs: HealthInputs, tables: HealthTables, durations: Durations) -> tuple[int, int, float]:
    """Return the check of the current sample of `row`, the onset slot of its failure, and what was expected."""
    sample, feature = inputs.samples[row], inputs.series[row].feature
    limits, summary = inputs.limits[feature], inputs.summaries[feature]
    profile, run, outage, jumps = tables.profiles[row], tables.runs[row], tables.outages[row], tables.jumps[row]
    update_run(run, sample, summary)
    health, settings = tables.health[row], inputs.settings[row]
    # Zeros of a quantity with inertia, or in a fleet that moves together, are faults and not an off state.
    may_switch = not (limits.has_inertia or limits.has_bursts) and summary.coherence < PARAMETERS.outage_coherence
    may_switch &= settings.signal_type == AUTO_TYPE and sample.signal_type == GAUGE
    health.is_on_off = (may_switch or settings.is_switch) and (
        recognize_switch(tables.states[row], sample, limits.is_load or settings.is_switch) or settings.is_switch
    )
    if health.is_on_off or sample.value == run.accepted_value:
        return PASSED, sample.slot, np.nan
    expected = summary.median if summary.peer_count >= 2 else jumps.anchor
    is_recognized = sample.signal_type == GAUGE and _is_recognized(limits, summary)
    if not limits.has_inertia and check_outage(outage, sample.value, summary):
        return OUTAGE, run.start_slot, expected
    is_impossible = is_recognized and not limits.physical_range[0] < sample.value < limits.physical_range[1]
    is_smooth = (is_recognized and limits.has_inertia) or summary.coherence >= PARAMETERS.coherence
    if is_impossible or (
        is_smooth and sample.signal_type != ANGLE and is_jump(jumps, sample, summary, limits.has_bursts)
    ):
        check = classify_jump(jumps, sample, run.length, is_impossible, durations.recurrence)
        return check, jumps.start_slot, expected
    record_return(jumps, sample, durations.recurrence)
    has_failed_recently = sample.slot - health.failed_slot <= durations.recurrence
    if check_flatline(run, sample, profile, summary, WINDOW_SLOTS if has_failed_recently else durations.saturation):
        return FLATLINE, run.start_slot, expected
    return PASSED, sample.slot, np.nan


@leaf_kernel
def check_samples(
    rows: Indices, inputs: HealthInputs, tables: HealthTables, durations: Durations, slot: int
) -> tuple[bool, bool]:
    """Check the current samples of `rows`.

    Return whether a fault has begun or a long gap has ended, and whether any of `rows` is a switch.
    """
    is_urgent = has_switches = False
    for row in rows:
        sample, health, readings = inputs.samples[row], tables.health[row], inputs.readings[row]
        summary, settings = inputs.summaries[inputs.series[row].feature], inputs.settings[row]
        record, steps = inputs.slot_records[row, slot % RING_BUFFER_SLOTS], tables.steps[row]
        is_urgent |= readings.slot == slot and tables.schedules[row].idle_slots > HOP_SLOTS
        _update_schedule(tables.schedules[row], readings.slot == slot, summary)
        if not sample.is_current:
            has_switches |= health.is_on_off
            record.check = health.sample_check  # of the value that is held
            continue
        is_displaced = check_step(steps, sample, health, tables.runs[row].length)
        check, onset_slot, expected = _check_sample(row, inputs, tables, durations)
        has_switches |= health.is_on_off
        if is_displaced and check == PASSED and not health.is_on_off:
            check, onset_slot, expected = IMPLAUSIBLE, steps.start_slot, steps.origin
        is_glitch = (
            not health.is_failing
            and 0 < tables.outages[row].sample_count < PARAMETERS.outage_samples
            and slot >= health.end_slot
        )
        is_failure, observed = check > PASSED and not is_glitch, sample.value
        is_return = health.sample_check == SUSPECT and abs(sample.step) > abs(sample.value - tables.profiles[row].mean)
        health.is_step_valid = max(check, health.sample_check) <= PASSED and not is_return
        if check == PASSED:
            learn_profile(tables.profiles[row], sample, summary, health.sample_check == PASSED)
        record.check = health.sample_check = check
        if readings.low < settings.valid_range[0] or readings.high > settings.valid_range[1]:
            is_high = readings.high > settings.valid_range[1]
            check, is_failure = OUT_OF_RANGE, True
            observed, expected = readings.high if is_high else readings.low, settings.valid_range[int(is_high)]
        if settings.is_context:
            # It has no faults, so a value outside `valid_range` is only kept from predicting.
            record.check = health.sample_check = IMPLAUSIBLE if check == OUT_OF_RANGE else check
        elif is_failure:
            is_urgent |= not is_fault_open(health, slot)
            record_failure(health, check, onset_slot, slot, durations.recurrence)
            if check == health.check or math.isnan(health.observed):
                health.observed, health.expected, health.has_peers = observed, expected, summary.peer_count >= 2
        elif check == PASSED and not health.is_on_off:  # `check_switches` ends the faults of a switch
            is_idle = health.check == OUTAGE and is_zero(sample.value, summary)  # as at night
            if not is_idle:
                record_recovery(health, slot, durations.recurrence)
    return is_urgent, has_switches


class HealthMonitor(Stage):
    _series_tables = HEALTH, PROFILES, RUNS, OUTAGES, JUMPS, STEPS, STATE_EVIDENCE, SCHEDULES
    tables = *_series_tables, SITE_SUMMARIES, QUANTITIES, *SwitchChecker.tables

    def bind_tables(self) -> None:
        state = self.state
        self._limits = np.full(len(state.features), _FEATURE_LIMITS)
        for row, name in state.feature_names.items():
            self._limits[row] = recognize_quantity(name, self.settings.get_feature_settings(name).unit)[1:]
        is_context = state[SERIES_SETTINGS]["is_context"]
        state.reset_rows(
            np.flatnonzero(is_context & (state[HEALTH]["check"] != PASSED)), HEALTH
        )  # from an earlier role
        self._inputs = HealthInputs(
            state[SERIES],
            state[SERIES_SETTINGS],
            state[SAMPLES],
            state[SLOT_READINGS],
            state[SLOT_RECORDS],
            self._limits,
            state[SITE_SUMMARIES],
        )
        self._tables = HealthTables(*state.get_tables(*self._series_tables))
        self._summary_tables = SummaryTables(
            *state.get_tables(SERIES, SAMPLES, INTERVALS, HEALTH, PROFILES, RUNS, SITE_SUMMARIES)
        )
        self._scratch = allocate_summary_scratch()
        self._switches = SwitchChecker(state)

    def plan_tasks(self, plan: Plan) -> None:
        clock, index, tick_alpha = self.clock, self.index, math.exp(-self.compute_neg_log_alpha())
        recurrence = max(clock.to_slots(PARAMETERS.recurrence), PARAMETERS.recurrence_windows * WINDOW_SLOTS)
        durations = Durations(recurrence, clock.to_slots(PARAMETERS.saturation_duration))

        def create_task(partition: Partition) -> Task:
            inputs = self._inputs if plan.is_on_time else self._inputs._replace(summaries=late_summaries)
            check_partition = bind_kernel(check_samples, partition.sensor_series, inputs, self._tables, durations)

            def check_series(slot: int) -> bool:
                is_urgent, has_switches = check_partition(slot)
                return (has_switches and self._switches.check_partition(partition, tick_alpha, slot)) or is_urgent

            return check_series

        if plan.is_on_time:
            plan.add_site_task(partial(self._switches.count_activity, index.sensor_series))
            arguments = index.feature_members, self._summary_tables, self._scratch
            plan.add_site_task(bind_kernel(summarize_features, index.site_series, *arguments))
        else:
            late_summaries = self._inputs.summaries.copy()
            plan.add_site_task(partial(self._copy_late_summaries, late_summaries))
        plan.add_tasks(create_task)

    def learn(self, step: Step) -> None:
        self._switches.learn(self.clock.to_time(step.slot))
        typical_values, (low, high) = self._inputs.summaries["typical_value"], self._limits["usual_range"].T
        self.state[QUANTITIES]["accuracy"] = self._limits["accuracy"] * (
            (low <= typical_values) & (typical_values <= high)
        )

    def forget_series(self, rows: Indices | int) -> None:
        self.state.reset_rows(rows, HEALTH, PROFILES, RUNS, OUTAGES, JUMPS, STEPS, STATE_EVIDENCE, SWITCHES)

    def accept_fault(self, row: int) -> None:
        """Take the present values of the series `row` as normal."""
        self.forget_series(row)
        self.state[RUNS]["accepted_value"][row] = self.state[SAMPLES]["value"][row]

    def decide_step(self, row: int, is_failure: bool) -> None:
        step = self.state[STEPS][row]
        step["is_failing"], step["start_slot"] = is_failure, step["start_slot"] if is_failure else NEVER

    def reset_intervals(self, rows: Indices) -> None:
        self.state[SCHEDULES]["reading_count"][rows] = 0

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        if has_new_type:
            self.state.reset_rows(rows.series, PROFILES, RUNS, OUTAGES, JUMPS, STEPS, STATE_EVIDENCE, SWITCHES)
            self.state.reset_rows(self.state[SERIES]["feature"][rows.series], SITE_SUMMARIES)

    def _copy_late_summaries(self, summaries: Table, slot: int) -> None:
        """Copy the site's summaries without what describes its current slot, which a group at `slot` is not in."""
        summaries[:] = self._inputs.summaries
        for field in "median", "peer_count", "is_producing", "is_reporting":
            summaries[field] = SITE_SUMMARIES.blank[field]
