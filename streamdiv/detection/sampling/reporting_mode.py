"""Learning a series' reporting intervals, and whether it reports periodically or on change."""

import numpy as np

from streamdiv.detection.sampling.outputs import learn_interval
from streamdiv.detection.sampling.parameters import PARAMETERS
from streamdiv.detection.state.tables import INFINITY, Entity, Row, define_table
from streamdiv.numerics.jit import inline_kernel

REPORTING_MODES = define_table(  # rates are fractions of the readings
    Entity.SERIES,
    "reporting_mode",
    repeat_rate=np.float32(0),  # equal to the previous reading
    unit_step_rate=np.float32(0),  # one `min_change` from it
    omission_rate=np.float32(0),  # after a slot in which the sensor sent only other features
    min_change=INFINITY,
    was_omitted=np.False_,
)


@inline_kernel
def learn_reporting_mode(intervals: Row, mode: Row, interval: int, change: float, memory_slots: float) -> None:
    """Learn from a reading that came `interval` slots after the previous one and differs from it by `change`."""
    learn_interval(intervals, interval, memory_slots)
    rate = 1 / min(intervals.reading_count, PARAMETERS.interval_memory)
    mode.repeat_rate += rate * ((change == 0 and interval <= 2 * intervals.mean_interval) - mode.repeat_rate)
    if 0 < PARAMETERS.min_step_ratio * change < mode.min_change:  # the earlier unit steps were larger than one step
        mode.unit_step_rate = 0
    mode.unit_step_rate += rate * ((0 < change < PARAMETERS.min_step_ratio * mode.min_change) - mode.unit_step_rate)
    mode.omission_rate, mode.was_omitted = mode.omission_rate + rate * (mode.was_omitted - mode.omission_rate), False
    mode.min_change = min(mode.min_change, change) if change > 0 else mode.min_change


@inline_kernel
def _is_sent_on_change(intervals: Row, mode: Row) -> bool:
    """Return whether the series is irregular and quantized, and yet never repeats a value."""
    is_irregular = intervals.second_longest_interval > PARAMETERS.on_change_interval_ratio * intervals.mean_interval
    chance_rate = PARAMETERS.min_unit_step_count / min(intervals.reading_count, PARAMETERS.interval_memory)
    is_quantized = mode.unit_step_rate > max(PARAMETERS.min_unit_step_rate, chance_rate)
    return bool(is_irregular and is_quantized and mode.repeat_rate < PARAMETERS.max_repeat_ratio * mode.unit_step_rate)


@inline_kernel
def _is_omitted_as_unchanged(intervals: Row, mode: Row, omitted_slots: int) -> bool:
    """Return whether a sensor that omits this feature when it is unchanged has now omitted it for long."""
    low, high = PARAMETERS.omission_rate_range
    is_long = omitted_slots > 2 * intervals.second_longest_interval
    never_repeats = (
        intervals.reading_count > PARAMETERS.interval_memory and mode.repeat_rate < PARAMETERS.max_repeat_rate
    )
    return bool(is_long and never_repeats and low < mode.omission_rate < high)


@inline_kernel
def compute_hold(intervals: Row, mode: Row, sensor_reading_slot: int, slot: int) -> tuple[int, bool]:
    """Return for how many slots the last reading stays valid, and whether the series reports on change."""
    omitted_slots = sensor_reading_slot - intervals.last_reading_slot
    if not (_is_sent_on_change(intervals, mode) or _is_omitted_as_unchanged(intervals, mode, omitted_slots)):
        return min(int(PARAMETERS.hold_intervals * intervals.mean_interval + 0.5), PARAMETERS.max_hold_slots), False
    hold_slots = int(2 * intervals.second_longest_interval)
    if slot - intervals.last_reading_slot > hold_slots:  # unchanged for as long as its other features arrive
        hold_slots += omitted_slots
    return min(hold_slots, PARAMETERS.max_hold_slots), True
