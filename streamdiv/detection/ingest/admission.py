"""Checking each reading and appending its values to the pending buffer."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.ingest.clock_steps import is_too_far_ahead, record_skewed_reading
from streamdiv.detection.ingest.duplicates import check_duplicate, prefetch_bucket
from streamdiv.detection.ingest.parameters import PARAMETERS
from streamdiv.detection.ingest.watermark import advance_sensor_clock, compute_max_delay, count_votes
from streamdiv.detection.state.hashing import hash_pair
from streamdiv.detection.state.slots import WINDOW_SLOTS, compute_slot
from streamdiv.detection.state.tables import NO_ROW, Row, Table
from streamdiv.numerics.jit import inline_kernel, leaf_kernel

UNREGISTERED, REJECTED = -1, -2  # in place of a sensor's or a feature's row
# Why `admit_readings` returned.
BATCH_DONE, NEW_NAME, BUFFER_FULL, PREFIX_COMPLETE, SLOTS_CLOSED, STEP_VOTE_DUE, BAD_INDEX = range(7)
_PREFETCH_READINGS = 8  # ahead, which covers the latency of main memory


class Batch(NamedTuple):
    """The columns of `Readings`, and the state's rows for its names."""

    times: Table
    """May be shorter than the other columns, to stop early."""
    sensor_indices: Table
    values: Table
    is_stamped: Table
    """Empty if no reading is."""
    sensor_rows: Table
    feature_rows: Table


class IngestTables(NamedTuple):
    clocks: Table
    sensor_clocks: Table
    cursors: Table
    pending: Table
    fingerprints: Table
    sensors: Table
    feature_usage: Table


@inline_kernel
def _rewind_cursor(clock: Row, sensor_clock: Row, cursors: Table, group: int, time: int, slot: int) -> bool:
    """Send `group` back for a reading in a closed slot. Return False if the reading is too late for that."""
    lateness = clock.watermark - time
    if lateness > compute_max_delay(clock):
        sensor_clock.offset = -lateness
        return False
    if group != NO_ROW:
        cursor = cursors[group]
        if slot <= cursor.last_reading_slot:
            if lateness > clock.window and time > sensor_clock.latest_time:  # not an old copy: its clock is behind
                sensor_clock.offset = -lateness
            return False
        cursor.closed_slot = min(cursor.closed_slot, slot - 1)
        cursor.max_delay_slots = max(cursor.max_delay_slots, clock.closed_slot - slot)
        cursor.late_arrival_slot = clock.closed_slot
        if cursor.wait_until_slot <= clock.closed_slot:
            cursor.wait_until_slot = clock.closed_slot + PARAMETERS.burst_wait_slots
    return True


@inline_kernel
def _compute_fingerprint(tables: IngestTables, batch: Batch, index: int) -> np.uint64:
    """Hash the sensor, the time and the valid values of the reading at `index`. A sensor without a row gives 0."""
    sensor, value_bits, total = (
        batch.sensor_rows[batch.sensor_indices[index]],
        batch.values.view(np.int64),
        np.uint64(0),
    )
    if sensor < 0:
        return total
    for column, feature in enumerate(batch.feature_rows):
        if feature >= 0 and abs(batch.values[index, column]) <= PARAMETERS.max_abs_value:
            total += hash_pair(tables.feature_usage[feature].fingerprint_salt, value_bits[index, column])
    time = batch.times[index] - tables.clocks[0].offset
    return hash_pair(hash_pair(tables.sensor_clocks[sensor].fingerprint_salt, time), total)


@leaf_kernel
def admit_readings(tables: IngestTables, columns: tuple[Table, ...], start: int) -> tuple[int, int]:
    """Buffer the readings from index `start` until the caller must act. Return the next index and why.

    `columns` is a `Batch` as a plain tuple, which Python creates in a fraction of the time.
    """
    batch = Batch(*columns)
    clocks, sensor_clocks, cursors, pending, fingerprints, sensors, feature_usage = tables
    clock, values = clocks[0], batch.values
    for sensor_index in batch.sensor_indices[: 0 if start else len(batch.sensor_indices)]:
        if not 0 <= sensor_index < len(batch.sensor_rows):
            return 0, BAD_INDEX
    for index in range(start, len(batch.times)):
        if clock.pending_count + values.shape[1] > len(pending):
            return index, BUFFER_FULL
        time, sensor = batch.times[index] - clock.offset, batch.sensor_rows[batch.sensor_indices[index]]
        valid_count = invalid_count = rejected_count = 0
        for column in range(values.shape[1]):
            value, feature = values[index, column], batch.feature_rows[column]
            if not abs(value) <= PARAMETERS.max_abs_value:
                invalid_count += not math.isnan(value)
            elif sensor == REJECTED or feature == REJECTED:
                rejected_count += 1
            elif sensor == UNREGISTERED or feature == UNREGISTERED:
                return index, NEW_NAME
            else:
                entry = pending[clock.pending_count + valid_count]
                entry.time, entry.value, entry.sensor, entry.feature = time, value, sensor, feature
                valid_count += 1
        if valid_count == 0 or abs(float(batch.times[index])) > PARAMETERS.max_abs_time:
            clock.invalid += invalid_count + (valid_count > 0)
            clock.shed += rejected_count > 0
            continue

        sensor_clock, group = sensor_clocks[sensor], sensors[sensor].group
        sensor_clock.is_stamped = len(batch.is_stamped) > 0 and batch.is_stamped[index]
        if index + _PREFETCH_READINGS < len(batch.times):
            prefetch_bucket(fingerprints[0], clock, _compute_fingerprint(tables, batch, index + _PREFETCH_READINGS))
        fingerprint = _compute_fingerprint(tables, batch, index)
        may_be_old = time <= sensor_clock.max_time
        if not sensor_clock.is_stamped and check_duplicate(fingerprints[0], clock, fingerprint, may_be_old):
            clock.duplicate += 1
            continue
        sensor_clock.max_time = max(sensor_clock.max_time, time)
        clock.invalid += invalid_count
        clock.shed += rejected_count > 0

        slot = compute_slot(time, clock.window) if clock.window else 0
        if sensor_clock.offset:  # a sensor with a wrong clock must not expire
            sensor_clock.last_seen = clock.elapsed_time
        if is_too_far_ahead(clock, time - clock.watermark, sensor_clock.offset > 0):
            sensor_clock.offset = time - clock.watermark
            clock.invalid += 1
            clock.consecutive_late_count += 1
            if record_skewed_reading(clock, sensor_clock, time):
                return index + 1, STEP_VOTE_DUE
            continue
        if 0 < clock.watermark - time <= clock.window // 4:
            clock.lateness = max(clock.lateness, clock.watermark - time)
        if slot > clock.closed_slot:
            clock.consecutive_late_count = 0
        elif _rewind_cursor(clock, sensor_clock, cursors, group, time, slot):
            clock.delayed_count += valid_count
        else:
            clock.late += 1
            clock.consecutive_late_count += 1
            has_gone_back = time < max(sensor_clock.latest_time, clock.watermark - compute_max_delay(clock))
            # A device that replaces another has no earlier time, so only the lack of other readings shows a step.
            has_gone_back |= clock.consecutive_late_count > WINDOW_SLOTS * clock.sensor_count
            if has_gone_back and record_skewed_reading(clock, sensor_clock, time):
                return index + 1, STEP_VOTE_DUE
            continue
        for position in range(clock.pending_count, clock.pending_count + valid_count):
            pending[position].slot = slot
            usage = feature_usage[pending[position].feature]
            if usage.probation_readings:
                usage.probation_readings, usage.last_seen = usage.probation_readings - 1, clock.elapsed_time
        clock.pending_count += valid_count
        clock.accepted += 1
        advance_sensor_clock(clock, sensor_clock, time, slot > clock.closed_slot)
        if group != NO_ROW and sensor_clock.jump_count == 0:
            cursors[group].newest_slot = max(cursors[group].newest_slot, slot)
        # A group also accepts the readings of a clock that returns into a gap, which must not hide that step.
        # A reading that is stamped on arrival is never a backlog.
        reached_time = clock.watermark if sensor_clock.is_stamped else sensor_clock.latest_time
        if slot > clock.closed_slot or reached_time - time <= PARAMETERS.clock_jump_windows * clock.window:
            sensor_clock.skewed_count, sensor_clock.is_skew_lasting = 0, False
        elif record_skewed_reading(clock, sensor_clock, time):
            return index + 1, STEP_VOTE_DUE

        if clock.window == 0:
            if clock.accepted - clock.accepted_before_prefix >= clock.prefix_readings * max(clock.sensor_count, 2):
                return index + 1, PREFIX_COMPLETE
        elif clock.missing_votes <= 0 or clock.elapsed_time - clock.vote_elapsed_time > clock.window // WINDOW_SLOTS:
            if count_votes(clocks, sensor_clocks):
                return index + 1, SLOTS_CLOSED
        elif clock.delayed_count > PARAMETERS.max_delayed_values:
            return index + 1, SLOTS_CLOSED
    return len(batch.times), BATCH_DONE
