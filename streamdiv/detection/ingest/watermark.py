"""Advancing the watermark by a majority vote of the sensors' clocks."""

from streamdiv.detection.ingest.outputs import compute_grace
from streamdiv.detection.ingest.parameters import PARAMETERS
from streamdiv.detection.ingest.window_selection import record_interval
from streamdiv.detection.state.slots import FOREVER, NEVER, WINDOW_SLOTS, compute_slot
from streamdiv.detection.state.tables import Row, Table
from streamdiv.numerics.jit import inline_kernel, leaf_kernel


@inline_kernel
def compute_max_delay(clock: Row) -> int:
    return int(max(PARAMETERS.max_delay, PARAMETERS.max_delay_windows * clock.window))


@inline_kernel
def is_lasting(clock: Row, reading_count: int, span: int) -> bool:
    """Return whether `reading_count` readings over `span` microseconds on a new clock are more than a glitch."""
    min_span = PARAMETERS.lasting_jump_slots * clock.window // WINDOW_SLOTS
    return bool(reading_count >= PARAMETERS.lasting_jump_readings and span >= min_span)


@inline_kernel
def end_jump(clock: Row, sensor_clock: Row) -> None:
    """End a sensor's jump. Unless the site has followed it, its readings become invalid."""
    if sensor_clock.clock_jump_time - clock.watermark > PARAMETERS.clock_jump_windows * clock.window:
        clock.max_accepted = max(clock.max_accepted, clock.accepted)
        clock.accepted -= sensor_clock.jump_count
        clock.invalid += sensor_clock.jump_count
    sensor_clock.clock_jump_time, sensor_clock.jump_count, sensor_clock.is_jump_lasting = NEVER, 0, False


@inline_kernel
def _extend_jump(clock: Row, sensor_clock: Row, time: int) -> None:
    if sensor_clock.jump_count == 0:
        sensor_clock.watermark_at_jump, sensor_clock.jump_start_time = clock.watermark, time
    sensor_clock.jump_start_time, sensor_clock.clock_jump_time = min(sensor_clock.jump_start_time, time), time
    sensor_clock.offset = 0  # a clock that was behind must vote again, or the site could never follow it
    sensor_clock.jump_count += 1
    wall_clock_lead = time + clock.offset - clock.last_heartbeat_time
    is_after_outage = abs(wall_clock_lead) <= PARAMETERS.clock_jump_windows * clock.window
    sensor_clock.is_jump_lasting |= is_after_outage and sensor_clock.jump_count > 1
    sensor_clock.is_jump_lasting |= is_lasting(clock, sensor_clock.jump_count, time - sensor_clock.jump_start_time)


@inline_kernel
def _get_sensor_watermark(sensor_clock: Row) -> int:
    """Return the time that a sensor has reached."""
    return int(sensor_clock.clock_jump_time if sensor_clock.is_jump_lasting else sensor_clock.latest_time)


@inline_kernel
def is_active(clock: Row, sensor_clock: Row) -> bool:
    margin = PARAMETERS.inactive_slots * clock.window // WINDOW_SLOTS
    timeout = PARAMETERS.inactive_intervals * sensor_clock.mean_interval + margin
    return bool(
        clock.elapsed_time - sensor_clock.last_seen <= min(timeout, PARAMETERS.max_inactive_windows * clock.window)
    )


@inline_kernel
def advance_sensor_clock(clock: Row, sensor_clock: Row, time: int, is_on_time: bool) -> None:
    """Advance `sensor_clock` to a reading's `time`, and with it the elapsed time and the vote."""
    previous_watermark = _get_sensor_watermark(sensor_clock)
    previous_time = max(sensor_clock.latest_time, sensor_clock.clock_jump_time)
    lead = time - max(clock.watermark, sensor_clock.latest_time)
    max_lead = PARAMETERS.clock_jump_windows * max(clock.window, sensor_clock.mean_interval)
    if clock.watermark != NEVER and lead > max_lead:
        _extend_jump(clock, sensor_clock, time)
    else:
        sensor_clock.latest_time, sensor_clock.offset = max(sensor_clock.latest_time, time), 0
        if sensor_clock.jump_count:
            end_jump(clock, sensor_clock)
    if time > previous_time != NEVER:
        interval, mean = time - previous_time, sensor_clock.mean_interval
        record_interval(clock, sensor_clock, interval)
        clipped = min(interval, PARAMETERS.max_interval_ratio * mean)
        sensor_clock.mean_interval += (clipped - mean) // PARAMETERS.interval_memory if mean else interval
        if is_on_time:
            reached = sensor_clock.last_seen + min(interval, sensor_clock.mean_interval)
            clock.elapsed_time = max(clock.elapsed_time, reached)
    sensor_clock.last_seen = clock.elapsed_time
    has_crossed = previous_watermark <= clock.next_close_time < _get_sensor_watermark(sensor_clock)
    clock.missing_votes -= sensor_clock.is_voting and has_crossed


@leaf_kernel
def advance_watermark(clocks: Table, watermark: int) -> None:
    clock = clocks[0]
    if clock.watermark != NEVER:
        half_life = PARAMETERS.lateness_half_life_windows * clock.window
        clock.lateness *= 0.5 ** (min(watermark - clock.watermark, clock.window) / half_life)
        clock.has_jumped |= watermark - clock.watermark > PARAMETERS.clock_jump_windows * clock.window
    clock.watermark = watermark
    clock.closed_slot = max(clock.closed_slot, compute_slot(watermark - compute_grace(clock), clock.window) - 1)


@leaf_kernel
def count_votes(clocks: Table, sensor_clocks: Table) -> bool:
    """Advance the watermark as far as most active sensors have come. Return whether a slot closed."""
    clock = clocks[0]
    clock.vote_elapsed_time, previous_slot = clock.elapsed_time, clock.closed_slot
    while True:
        clock.next_close_time = NEVER
        if clock.closed_slot != NEVER:
            clock.next_close_time = (clock.closed_slot + 1) * clock.window // WINDOW_SLOTS + compute_grace(clock)
        voter_count, vote_count, watermark = 0, 0, FOREVER
        for sensor in sensor_clocks:
            sensor.is_voting = sensor.mean_interval > 0 and sensor.offset == 0 and is_active(clock, sensor)
            voter_count += sensor.is_voting
            if sensor.is_voting and _get_sensor_watermark(sensor) > clock.next_close_time:
                vote_count, watermark = vote_count + 1, min(watermark, _get_sensor_watermark(sensor))
        clock.missing_votes = voter_count // 2 + 1 - vote_count
        if clock.missing_votes > 0:
            return bool(clock.closed_slot > previous_slot)
        advance_watermark(clocks, watermark)
