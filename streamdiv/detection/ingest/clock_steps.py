"""Following a lasting step of most clocks by changing the site's clock offset, so that nothing learned is lost.

A forward jump of the whole site needs no offset: it cannot be told from an outage, and is followed as one.
"""

import statistics

import numpy as np

from streamdiv.detection.ingest.outputs import read_clock_change
from streamdiv.detection.ingest.parameters import PARAMETERS
from streamdiv.detection.ingest.watermark import compute_max_delay, is_active, is_lasting
from streamdiv.detection.results import ClockChange
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS, compute_slot
from streamdiv.detection.state.tables import Row, Table
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, noinline_kernel


@inline_kernel
def is_too_far_ahead(clock: Row, lead: int, has_wrong_clock: bool) -> bool:
    """Return whether a reading `lead` microseconds ahead of the watermark is rejected, and not held as a jump.

    A site that has stepped takes a very long jump as another step. Otherwise each round trip of its clocks to 1970
    would add decades to internal time.
    """
    if has_wrong_clock:
        return bool(lead > PARAMETERS.clock_jump_windows * clock.window)
    return bool(clock.offset != 0 and lead > compute_max_delay(clock))


@noinline_kernel
def record_skewed_reading(clock: Row, sensor_clock: Row, time: int) -> bool:
    """Record a reading at `time` that disagrees with the site's clock. Return whether a vote on a step is due."""
    max_delay, lead = compute_max_delay(clock), time - clock.watermark
    is_same_clock = sensor_clock.skew_start_time <= time <= sensor_clock.skewed_time + max_delay
    if sensor_clock.skewed_count == 0 or not is_same_clock:
        sensor_clock.skewed_count, sensor_clock.skew_start_time = 0, time
        sensor_clock.skew_listening_time = clock.listening_time
    sensor_clock.skewed_count = min(sensor_clock.skewed_count + 1, PARAMETERS.lasting_jump_readings)
    sensor_clock.skewed_time, sensor_clock.last_seen = time, clock.elapsed_time
    clock.skewed_count += 1
    sensor_clock.skewed_serial = clock.skewed_count

    span = time - sensor_clock.skew_start_time
    if clock.listening_time and -max_delay <= lead < 0 and not sensor_clock.is_stamped:  # it may be a replay
        span = min(span, PARAMETERS.max_replay_speed * (clock.listening_time - sensor_clock.skew_listening_time))
    sensor_clock.is_skew_lasting = is_lasting(clock, sensor_clock.skewed_count, span)
    if not sensor_clock.is_skew_lasting:
        return False
    sensor_clock.offset = lead
    clock.skewed_since_vote += 1
    return bool(clock.skewed_since_vote * PARAMETERS.step_vote_divisor >= clock.sensor_count)


@leaf_kernel
def _find_voters(clocks: Table, sensor_clocks: Table, is_voter: Table) -> None:
    """Mark the active sensors in `is_voter`.

    Elapsed time stops while every reading is rejected. After a window's worth of those, only their senders are active.
    """
    clock = clocks[0]
    window_readings = WINDOW_SLOTS * clock.sensor_count
    for row, sensor in enumerate(sensor_clocks):
        if clock.consecutive_late_count > window_readings:
            is_voter[row] = sensor.skewed_count > 0 and clock.skewed_count - sensor.skewed_serial <= window_readings
        else:
            is_voter[row] = (sensor.skewed_count > 0 or sensor.mean_interval > 0) and is_active(clock, sensor)


def follow_clock_step(clocks: Table, sensor_clocks: Table) -> ClockChange | None:
    """Change the site's clock offset if most active sensors agree on a step, and return that change."""
    clock, is_voter = clocks[0], np.empty(len(sensor_clocks), bool)
    clock["skewed_since_vote"] = 0
    _find_voters(clocks, sensor_clocks, is_voter)
    rows, majority = np.flatnonzero(is_voter & sensor_clocks["is_skew_lasting"]), np.count_nonzero(is_voter) // 2 + 1
    if len(rows) < majority:
        return None
    window, watermark, times = int(clock["window"]), int(clock["watermark"]), sensor_clocks["skewed_time"][rows]
    time = statistics.median_low(times.tolist())
    tolerances = PARAMETERS.clock_jump_windows * np.maximum(window, sensor_clocks["mean_interval"][rows])
    rows = rows[np.abs(times - time) <= tolerances]
    step, hop = _estimate_step(sensor_clocks[rows], watermark, window), window * HOP_SLOTS // WINDOW_SLOTS
    if len(rows) < majority:
        return None
    if abs(step) <= hop:  # clocks that are behind catch up by themselves, and those that are ahead may vote again
        sensor_clocks["offset"][rows] = np.minimum(sensor_clocks["offset"][rows], 0)
        return None

    change = _record_change(clock, time + int(clock["offset"]), step)
    shift = min(round(step / hop), (time - watermark) // hop) * hop  # whole hops keep the ticks at round times
    clock["step_slots"] = np.append(compute_slot(watermark, window) + 1, clock["step_slots"][:-1])
    clock["previous_offsets"] = np.append(clock["offset"], clock["previous_offsets"][:-1])
    clock["offset"] += shift
    clock["resume_slot"] = compute_slot(time - shift, window)  # the rejected readings are no silence
    clock["consecutive_late_count"], clock["wall_clock_lead"] = 0, NEVER
    sensor_clocks["offset"][rows] = 0
    sensor_clocks["skewed_count"], sensor_clocks["is_skew_lasting"] = 0, False
    return change


def detect_forward_jump(clock: Row, now: int) -> ClockChange | None:
    """Call when a heartbeat at `now` finds the watermark advanced. Return a jump that outran the wall clock."""
    time, previous_lead = int(clock["watermark"] + clock["offset"]), int(clock["wall_clock_lead"])
    has_jumped, step = clock["has_jumped"] and previous_lead != NEVER, time - now - previous_lead
    clock["has_jumped"], clock["wall_clock_lead"] = False, time - now
    if has_jumped and step > PARAMETERS.clock_jump_windows * clock["window"]:
        return _record_change(clock, time, step)
    return None


def _estimate_step(skewed: Table, watermark: int, window: int) -> int:
    """Without the step, a sensor's first skewed reading would have come one interval after its last accepted one."""
    intervals = np.minimum(skewed["mean_interval"], window)  # a sensor's first interval may have been a jump
    expected_times = skewed["latest_time"] + intervals + skewed["skewed_time"] - skewed["skew_start_time"]
    steps: list[int] = (skewed["skewed_time"] - np.maximum(expected_times, watermark)).tolist()
    return statistics.median_low(steps)


def _record_change(clock: Row, time: int, step: int) -> ClockChange | None:
    clock["change_time"], clock["change_step"] = time, step
    return read_clock_change(clock)
