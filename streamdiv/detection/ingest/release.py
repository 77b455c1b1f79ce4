"""Releasing the values of closed slots, and moving the group cursors through those slots."""

import numpy as np

from streamdiv.detection.ingest.admission import IngestTables
from streamdiv.detection.ingest.outputs import compute_grace
from streamdiv.detection.ingest.parameters import PARAMETERS
from streamdiv.detection.ingest.watermark import compute_max_delay, end_jump
from streamdiv.detection.state.slots import FOREVER, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Row, Table
from streamdiv.detection.state.topology import SITE_GROUP
from streamdiv.numerics.jit import inline_kernel, leaf_kernel


@inline_kernel
def _resolve_clock_jump(clock: Row, sensor_clock: Row, is_registered: bool, horizon: int) -> None:
    """Accept a sensor's jump if the site followed it, or mark its clock as wrong if the site did not."""
    if sensor_clock.jump_count and sensor_clock.clock_jump_time <= horizon:
        sensor_clock.latest_time = sensor_clock.clock_jump_time
        end_jump(clock, sensor_clock)
    elif sensor_clock.jump_count and clock.watermark - sensor_clock.watermark_at_jump > clock.window // 4:
        sensor_clock.offset = sensor_clock.clock_jump_time - clock.watermark
        end_jump(clock, sensor_clock)
    elif not is_registered and NEVER < sensor_clock.latest_time < clock.watermark - compute_max_delay(clock):
        sensor_clock.offset = min(sensor_clock.offset, sensor_clock.latest_time - clock.watermark)


@inline_kernel
def _compute_limit_slot(clock: Row, cursor: Row) -> int:
    if cursor.wait_until_slot > clock.closed_slot:
        return int(cursor.closed_slot)
    if clock.closed_slot - cursor.late_arrival_slot <= PARAMETERS.burst_wait_slots:  # its newest slots are incomplete
        return int(min(clock.closed_slot, cursor.newest_slot - 1 - compute_grace(clock) * WINDOW_SLOTS // clock.window))
    return int(clock.closed_slot)


@leaf_kernel
def release_values(tables: IngestTables, released: Table, should_flush: bool) -> tuple[int, bool]:
    """Move the pending values of closed slots to `released`, and drop those from wrong clocks.

    With `should_flush`, late groups do not wait for more. Return the count, and whether they are sorted by slot.
    """
    clocks, sensor_clocks, cursors, pending, _, sensors, _ = tables
    clock = clocks[0]
    horizon = clock.watermark + PARAMETERS.clock_jump_windows * clock.window
    has_dropped_sensors = False
    for sensor in range(len(sensors)):
        _resolve_clock_jump(clock, sensor_clocks[sensor], sensors[sensor].group != NO_ROW, horizon)
        has_dropped_sensors |= sensors[sensor].group == NO_ROW and sensor_clocks[sensor].offset < 0
    should_flush |= clock.delayed_count > PARAMETERS.max_delayed_values
    for cursor in cursors:
        cursor.limit_slot = clock.closed_slot if should_flush else _compute_limit_slot(clock, cursor)
    kept_count, released_count, is_sorted, clock.delayed_count = np.uintp(0), 0, True, 0
    closed_slot = FOREVER if has_dropped_sensors else clock.closed_slot
    for position in range(np.uintp(clock.pending_count)):
        entry = pending[position]
        if entry.slot > closed_slot and entry.time <= horizon:  # the usual case needs no look-up
            pending[kept_count] = entry
            kept_count += np.uintp(1)
            continue
        sensor_clock, group = sensor_clocks[entry.sensor], sensors[entry.sensor].group
        if group == NO_ROW and sensor_clock.offset < 0:
            continue
        if entry.slot <= (clock.closed_slot if group == NO_ROW else cursors[group].limit_slot):
            is_sorted &= released_count == 0 or released[released_count - 1].slot <= entry.slot
            released[released_count] = entry
            released_count += 1
        elif entry.time <= max(horizon, sensor_clock.latest_time, sensor_clock.clock_jump_time):
            clock.delayed_count += entry.slot <= clock.closed_slot
            pending[kept_count] = entry
            kept_count += np.uintp(1)
    clock.pending_count = kept_count
    return released_count, is_sorted


@inline_kernel
def _compute_next_slot(cursor: Row) -> int:
    """Return the next slot of a busy group. One that has passed its late readings skips to where the site was.

    Otherwise each reading of a clock that is days behind would repeat all the slots in between.
    """
    if cursor.newest_slot + PARAMETERS.max_catch_up_slots <= cursor.closed_slot < cursor.late_arrival_slot:
        return int(min(cursor.late_arrival_slot, cursor.limit_slot))
    return int(cursor.closed_slot + 1)


@leaf_kernel
def open_next_slot(clocks: Table, cursors: Table, values: Table, start: int) -> tuple[int, int, bool, bool, int]:
    """Activate the groups of the next slot that has work. `values` is sorted by slot, and consumed up to `start`.

    Return that slot or FOREVER, the end of its range in `values`, whether every group is active, whether it is on time,
    and the slots to it, or else to the last closed one, from the previous slot that was on time.
    """
    slot, are_all_active = values[start].slot if start < len(values) else FOREVER, True
    for cursor in cursors:
        if cursor.closed_slot < min(cursor.limit_slot, cursor.busy_until_slot):
            slot = min(slot, _compute_next_slot(cursor))
    is_on_time = cursors[SITE_GROUP].closed_slot < slot < FOREVER
    for cursor in cursors:
        cursor.is_active = cursor.closed_slot < slot <= cursor.limit_slot
        are_all_active &= cursor.is_active or cursor.closed_slot == FOREVER
        if cursor.closed_slot < slot:
            cursor.closed_slot = max(cursor.closed_slot, min(slot, cursor.limit_slot))
    stop = len(values) if start < len(values) and values[start].slot == values[-1].slot == slot else start
    while stop < len(values) and values[stop].slot == slot:
        stop += 1
    gap_slots = (clocks[0].closed_slot if slot == FOREVER else slot) - clocks[0].processed_slot
    if is_on_time:
        clocks[0].processed_slot = slot
    return slot, stop, are_all_active, is_on_time, gap_slots
