"""The checks of switches: how long each state lasts, how often the cycles come, and the level within a state.

A *cyclic* switch, such as a compressor, has a regular period, and any of its states may be overdue. The others are
worked by people or by demand, and *rest* for as long as nobody needs them. So a rest is timed by the site's activity,
which stands still at night and on holidays.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.core.times import DAY, HOUR, WEEK
from streamdiv.density.arrays import WEIGHT_SUM, KdeArrays, KdeArrayTuple
from streamdiv.detection.health.cycles import CYCLE_METRIC, update_metric
from streamdiv.detection.health.cycles import PARAMETERS as CYCLE_PARAMETERS
from streamdiv.detection.health.durations import (
    DAY_LENGTH,
    KDE_TABLES,
    MODEL_USAGE,
    compute_duration_limit,
    learn_duration,
)
from streamdiv.detection.health.durations import PARAMETERS as DURATION_PARAMETERS
from streamdiv.detection.health.episodes import record_failure, record_recovery
from streamdiv.detection.health.outputs import (
    DURATION,
    IMPLAUSIBLE,
    LEVEL_SHIFT,
    LONG_REST,
    LONG_USE,
    PERIOD_SHIFT,
    STOPPED_CYCLING,
    is_fault_open,
)
from streamdiv.detection.health.states import STATE_COUNT, get_state, is_on_value
from streamdiv.detection.sampling.outputs import (
    compute_silence_timeout,
    is_irregular,
)
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import (
    MAX_COUNT,
    NO_ROW,
    Entity,
    Floats,
    Indices,
    Row,
    Table,
    TableSpec,
    define_table,
)
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, noinline_kernel


class SwitchParameters(NamedTuple):
    min_slots: int = HOP_SLOTS // 2
    """No shorter state is overdue."""
    min_use_duration: int = HOUR // 2
    """Microseconds. People often leave a door open for less, and so does a lost report of its closing."""
    max_alpha: float = 1e-3
    """The most that the budget may allow for one state, since a seldom used switch has shown little of its tail."""
    usual_alpha: float = 0.05
    """An alert quotes the duration that this fraction of the states outlast."""
    recurrence_ratio: float = 1.5
    """A cyclic switch's overdue state within this factor of its previous one is a habit, such as a weekend."""
    max_irregularity: float = 0.5
    """The mean change of a cyclic switch's log period from one cycle to the next. Random events have 1.4."""
    prior_cycles: int = 4
    """A switch begins as if it had had this many irregular cycles."""
    memory: int = 64
    """Of the running means, in cycles or readings."""
    min_period_slots: int = 8
    """Slots make any shorter period look regular."""
    rest_fraction: float = 0.2
    """A state that takes this fraction of the time is a rest."""
    min_rest_age: int = WEEK
    """Microseconds. A rest is checked only when a whole week's schedule has been seen."""
    longest_rest_ratio: float = 1.5
    """A rest must also outlast the longest one by this factor: a spare's short rests say nothing of its long ones."""
    max_rest_alert_slots: int = 12 * WINDOW_SLOTS
    """After this an overdue rest is the new normal: the device is a spare, or the room is unused."""
    min_activity_sources: int = 3
    """With fewer irregular switches, one that fails would stop the site's activity."""


PARAMETERS = SwitchParameters()
REQUESTED = -2  # in place of a model, which is allocated at the next tick

SWITCHES = define_table(
    Entity.SERIES,
    "switch",
    models=np.full(STATE_COUNT, NO_ROW, np.int32),  # by state, its row in the pool
    total_slots=np.zeros(STATE_COUNT, np.float32),  # by state
    longest_rests=np.zeros(STATE_COUNT, np.float32),  # also of those whose start is unknown
    has_model=np.False_,
    first_slot=np.int64(NEVER),
    reading_slot=np.int64(NEVER),
    change_rate=np.float32(0),  # the fraction of its readings that change its state
    cycle_state=np.int8(STATE_COUNT),  # the lowest that it has entered; each cycle begins with it
    cycle_slot=np.int64(NEVER),
    cycle_count=np.int32(0),
    irregularity=np.float32(1),
    # The current state.
    state=np.int8(0),
    start_slot=np.int64(NEVER),
    start_activity=np.int64(0),
    is_start_known=np.False_,  # False for the first state, and after a gap
    limit=np.float32(0),  # in slots; 0 until it is needed
    overdue_slot=np.int64(NEVER),
    log_level=np.float32(0),  # the mean of its readings
    level_count=np.int32(0),
)
ACTIVITY = define_table(  # the changes of state of the site's irregular switches
    Entity.SITE,
    "activity",
    change_count=np.int64(0),
    source_count=np.int32(0),
    first_slot=np.int64(NEVER),
    counted_slot=np.int64(NEVER),
)
# The pool has one row for each state of each switch.
OWNERS = TableSpec(Entity.SITE, "state_owners", np.array(NO_ROW, np.int64))  # series * STATE_COUNT + state
LAST_OVERDUE = TableSpec(Entity.SITE, "state_last_overdue", np.array(0, np.float32))  # its duration, in slots
PERIODS = TableSpec(Entity.SITE, "state_periods", CYCLE_METRIC)
LEVELS = TableSpec(Entity.SITE, "state_levels", CYCLE_METRIC)
POOL_TABLES = OWNERS, LAST_OVERDUE, PERIODS, LEVELS, MODEL_USAGE, *KDE_TABLES


class SwitchTables(NamedTuple):
    series: Table
    settings: Table
    readings: Table
    intervals: Table
    slot_records: Table
    clocks: Table
    cursors: Table
    health: Table
    evidence: Table
    switches: Table
    activity: Table
    owners: Table
    last_overdue: Table
    periods: Table
    levels: Table


@inline_kernel
def _is_cyclic(switch: Row, slot: int) -> bool:
    is_resolved = slot - switch.first_slot >= PARAMETERS.min_period_slots * switch.cycle_count
    return bool(switch.irregularity < PARAMETERS.max_irregularity and is_resolved)


@inline_kernel
def _is_resting(switch: Row, slot: int) -> bool:
    slots_in_state = switch.total_slots[switch.state] + slot - switch.start_slot
    return bool(slots_in_state > PARAMETERS.rest_fraction * (slot - switch.first_slot) and not _is_cyclic(switch, slot))


@inline_kernel
def _compute_rest_duration(switch: Row, activity: Row, slot: int) -> float:
    """Return the duration of the current state, less the time in which the site was less active than usual."""
    duration = float(slot - switch.start_slot)
    if activity.source_count < PARAMETERS.min_activity_sources or activity.change_count == 0:
        return duration
    slots_per_change = (slot - activity.first_slot) / activity.change_count
    return float(min(duration, (activity.change_count - switch.start_activity) * slots_per_change))


@inline_kernel
def _compute_time_of_day(slot: int, window: int) -> float:
    return slot * (window / WINDOW_SLOTS / DAY) % 1 * DAY_LENGTH


@leaf_kernel
def count_activity(rows: Indices, switches: Table, activities: Table, slot: int) -> None:
    """Count the irregular switches among `rows` that have changed their state since the last call."""
    activity, source_count = activities[0], 0
    for row in rows:
        if switches[row].has_model and not _is_cyclic(switches[row], slot):
            activity.first_slot = slot if activity.first_slot == NEVER else activity.first_slot
            activity.change_count += switches[row].start_slot >= activity.counted_slot
            source_count += 1
    activity.source_count, activity.counted_slot = source_count, slot


@noinline_kernel
def _learn_state(row: int, tables: SwitchTables, kde: KdeArrays, scratch: Floats, slot: int) -> None:
    """Learn from the current state of `row`, which ends at `slot`."""
    switch = tables.switches[row]
    model = switch.models[switch.state]
    if model < 0:
        switch.models[switch.state] = REQUESTED
        return
    last_overdue, duration = tables.last_overdue[model], float(slot - switch.start_slot)
    if _is_resting(switch, slot):
        duration = min(duration, max(_compute_rest_duration(switch, tables.activity[0], slot), switch.limit))
    elif switch.overdue_slot != NEVER:  # a fault must not hide the next one, so only a repeat is learned in full
        is_habit = abs(math.log(last_overdue / duration)) < math.log(PARAMETERS.recurrence_ratio)
        repeated_slots = min(duration, last_overdue) if is_habit or not _is_cyclic(switch, slot) else 0.0
        tables.last_overdue[model], duration = duration, max(repeated_slots, switch.overdue_slot - switch.start_slot)
    time_of_day = _compute_time_of_day(switch.start_slot, tables.clocks[0].window)
    learn_duration(kde, model, scratch[:2], max(duration, 0.5), time_of_day)
    if switch.level_count:
        update_metric(tables.levels[model], switch.log_level, CYCLE_PARAMETERS.min_level_change, switch.start_slot)


@inline_kernel
def _learn_cycle(switch: Row, periods: Table, slot: int) -> None:
    """Learn from the cycle that ends at `slot`."""
    model = switch.models[switch.cycle_state]
    if model >= 0 and switch.cycle_slot != NEVER:
        log_period = math.log(max(slot - switch.cycle_slot, 1))
        if periods[model].count:
            rate = 1 / min(PARAMETERS.prior_cycles + switch.cycle_count, PARAMETERS.memory)
            switch.irregularity += rate * (abs(log_period - periods[model].latest) - switch.irregularity)
        update_metric(periods[model], log_period, CYCLE_PARAMETERS.min_period_change, switch.cycle_slot)
    switch.cycle_slot, switch.cycle_count = slot, min(switch.cycle_count + 1, MAX_COUNT)


@noinline_kernel
def _enter_state(row: int, state: int, tables: SwitchTables, kde: KdeArrays, scratch: Floats, slot: int) -> None:
    switch = tables.switches[row]
    if switch.is_start_known:
        _learn_state(row, tables, kde, scratch, slot)
    switch.total_slots[switch.state] += slot - switch.start_slot
    rest_duration = _compute_rest_duration(switch, tables.activity[0], slot)
    switch.longest_rests[switch.state] = max(switch.longest_rests[switch.state], rest_duration)
    if state <= switch.cycle_state:
        switch.cycle_state = state
        _learn_cycle(switch, tables.periods, slot)
    _start_state(switch, state, tables.activity[0], slot)
    switch.is_start_known = True


@inline_kernel
def _start_state(switch: Row, state: int, activity: Row, slot: int) -> None:
    switch.state, switch.start_slot, switch.start_activity = state, slot, activity.change_count
    switch.limit, switch.overdue_slot, switch.level_count = 0, NEVER, 0


@inline_kernel
def _follow_reading(row: int, tables: SwitchTables, kde: KdeArrays, scratch: Floats, slot: int, is_stale: bool) -> None:
    switch, evidence, readings = tables.switches[row], tables.evidence[row], tables.readings[row]
    state, intervals = get_state(evidence), tables.intervals[row]
    has_pulse = is_on_value(evidence, readings.low) != is_on_value(evidence, readings.high)
    switch.first_slot = slot if switch.first_slot == NEVER else switch.first_slot
    rate = 1 / min(intervals.reading_count + 1, PARAMETERS.memory)
    switch.change_rate += rate * ((has_pulse or state != switch.state) - switch.change_rate)
    if is_stale:
        switch.is_start_known, switch.cycle_slot = False, NEVER
        if switch.overdue_slot == NEVER or state != switch.state:
            _start_state(switch, state, tables.activity[0], slot)
    else:
        if has_pulse and state == switch.state:  # it left this state and returned within the slot
            _enter_state(
                row, 0 if state else 1 + evidence.has_level_states * evidence.level_index, tables, kde, scratch, slot
            )
        if state != switch.state:
            _enter_state(row, state, tables, kde, scratch, slot)
    if state and evidence.is_load:  # another level, such as a pump's flow, depends on the rest of the plant
        switch.level_count = min(switch.level_count + 1, MAX_COUNT)
        switch.log_level += (math.log(abs(readings.value)) - switch.log_level) / switch.level_count
    switch.reading_slot = slot
    is_periodic = intervals.reading_count >= WINDOW_SLOTS and intervals.longest_interval <= 2 * intervals.mean_interval
    tables.health[row].is_event_driven = switch.change_rate > 0.5 and not is_periodic


@inline_kernel
def _check_duration(
    row: int, tables: SwitchTables, kde: KdeArrays, scratch: Floats, tick_alpha: float, slot: int
) -> bool:
    """Return whether the current state of `row` is overdue, and describe it in its health when it becomes so."""
    switch, health, window = tables.switches[row], tables.health[row], tables.clocks[0].window
    if switch.overdue_slot != NEVER:
        is_accepted = _is_resting(switch, slot) and slot - switch.overdue_slot > PARAMETERS.max_rest_alert_slots
        health.is_new_normal |= is_accepted
        return not is_accepted
    model, duration = switch.models[switch.state], float(slot - switch.start_slot)
    if model < 0 or kde.weight_sums[model, WEIGHT_SUM] < DURATION_PARAMETERS.min_states:
        return False
    age, is_resting = slot - switch.first_slot, _is_resting(switch, slot)
    if not is_resting:  # it may become overdue with no further reading
        _keep_processing(tables.cursors[tables.series[row].group], slot + 1)
    if duration <= max(switch.limit, PARAMETERS.min_slots):
        return False
    # People's days differ too much for the time of day to tell how long a rest should be.
    time_of_day = np.nan if is_resting else _compute_time_of_day(switch.start_slot, window)
    if switch.limit == 0:
        alpha = min(tick_alpha * age / HOP_SLOTS / max(switch.cycle_count, 1), PARAMETERS.max_alpha)
        switch.limit = compute_duration_limit(kde, model, scratch, time_of_day, alpha)
    if is_resting:
        is_known = age * (window / WINDOW_SLOTS) >= PARAMETERS.min_rest_age
        duration = _compute_rest_duration(switch, tables.activity[0], slot)
        if not is_known or duration <= PARAMETERS.longest_rest_ratio * switch.longest_rests[switch.state]:
            return False
    if duration * (window / WINDOW_SLOTS) < PARAMETERS.min_use_duration and not _is_cyclic(switch, slot):
        return False
    if duration <= switch.limit:
        return False
    switch.overdue_slot, health.is_overdue_on = slot, switch.state > 0
    health.symptom = LONG_REST if is_resting else STOPPED_CYCLING if _is_cyclic(switch, slot) else LONG_USE
    health.expected = compute_duration_limit(kde, model, scratch, time_of_day, PARAMETERS.usual_alpha)
    return True


@inline_kernel
def _check_metric(metric: Row, symptom: int, health: Row) -> int:
    """If `metric` has shifted, describe that in `health` and return its onset slot. Otherwise return NEVER."""
    if abs(metric.run) >= CYCLE_PARAMETERS.new_normal_cycles:
        metric.count, metric.run, health.is_new_normal = 0, 0, True
    if abs(metric.run) < CYCLE_PARAMETERS.shifted_cycles:
        return NEVER
    health.symptom, health.observed, health.expected = symptom, math.exp(metric.latest), math.exp(metric.mean)
    return int(metric.run_slot)


@inline_kernel
def _check_cycles(switch: Row, tables: SwitchTables, health: Row, slot: int) -> int:
    """Return the onset slot of a shift in the period or a level of `switch`, or NEVER."""
    onset_slot = NEVER
    for state in range(STATE_COUNT):
        model = switch.models[state]
        if model >= 0 and onset_slot == NEVER:
            onset_slot = _check_metric(tables.levels[model], LEVEL_SHIFT, health)
            if onset_slot == NEVER and state == switch.cycle_state and _is_cyclic(switch, slot):
                onset_slot = _check_metric(tables.periods[model], PERIOD_SHIFT, health)
    return onset_slot


@inline_kernel
def _keep_processing(cursor: Row, slot: int) -> None:
    """Have the group of `cursor` processed until the tick at or after `slot`."""
    cursor.busy_until_slot = max(cursor.busy_until_slot, -(-slot // HOP_SLOTS) * HOP_SLOTS)


@leaf_kernel
def check_switches(
    rows: Indices, tables: SwitchTables, arrays: KdeArrayTuple, scratch: Floats, tick_alpha: float, slot: int
) -> bool:
    """Check the switches among `rows`. Return whether a fault has begun.

    A switch may have a false alarm in one tick with probability `tick_alpha`.
    """
    kde, is_urgent = KdeArrays(*arrays), False
    for row in rows:
        health = tables.health[row]
        if not health.is_on_off or tables.settings[row].is_context:
            continue
        switch, intervals = tables.switches[row], tables.intervals[row]
        for state in range(STATE_COUNT):  # an undone correction restores references to rows that may have been reused
            if switch.models[state] >= 0 and tables.owners[switch.models[state]] != row * STATE_COUNT + state:
                switch.models[state] = NO_ROW
        is_held = health.is_event_driven or intervals.is_on_change
        is_stale = switch.reading_slot <= max(tables.clocks[0].resume_slot - 1, NEVER) or (
            not is_held
            and intervals.reading_count > 1
            and slot - switch.reading_slot > compute_silence_timeout(intervals)
        )
        if tables.readings[row].slot == slot:
            _follow_reading(row, tables, kde, scratch, slot, is_stale)
        elif is_stale or not (is_held or switch.change_rate > 0.5 or is_irregular(intervals)):
            continue  # a polled switch may have changed since its last reading
        if health.failed_slot == slot:  # outside `valid_range`
            continue
        is_overdue = _check_duration(row, tables, kde, scratch, tick_alpha, slot)
        onset_slot = switch.start_slot if is_overdue else _check_cycles(switch, tables, health, slot)
        if onset_slot != NEVER:
            is_urgent |= not is_fault_open(health, slot)
            check = IMPLAUSIBLE if health.symptom == LEVEL_SHIFT and not is_overdue else DURATION
            record_failure(health, check, onset_slot, slot, 0)
            health.has_peers = False
            if is_overdue:
                tables.slot_records[row, slot % RING_BUFFER_SLOTS].check = health.sample_check = DURATION
        elif health.is_failing and (switch.reading_slot == slot or health.is_new_normal):
            record_recovery(health, slot, 0)
            _keep_processing(tables.cursors[tables.series[row].group], health.end_slot)
    return is_urgent
