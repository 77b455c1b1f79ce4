"""Samples and reporting intervals, as later stages see them."""

import numpy as np

from streamdiv.detection.sampling.parameters import PARAMETERS
from streamdiv.detection.settings import DetectionSettings, FeatureSettings
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER
from streamdiv.detection.state.tables import INFINITY, MAX_COUNT, NAN, NO_ROW, Entity, Row, State, define_table
from streamdiv.detection.state.topology import AUTO_TYPE, GAUGE, SERIES
from streamdiv.numerics.jit import inline_kernel

SERIES_SETTINGS = define_table(  # resolved from the tables of its feature, its group and its sensor
    Entity.SERIES,
    "settings",
    valid_range=np.array([-np.inf, np.inf]),
    signal_type=np.int8(AUTO_TYPE),
    is_switch=np.False_,
    is_context=np.False_,  # it predicts others and never alerts; its slot records have a value but no signals
    is_in_tier=np.False_,  # it is context only because it is scored at another window, so it can still be silent
)
SLOT_READINGS = define_table(  # the readings of the series' latest slot
    Entity.SERIES,
    "slot_readings",
    slot=np.int64(NEVER),
    time=np.int64(NEVER),  # of the last one
    value=np.float64(0),
    low=np.float64(0),
    high=np.float64(0),
    previous_time=np.int64(NEVER),  # of the last reading before that slot
    previous_value=np.float64(np.nan),
    was_dip=np.False_,  # it was below `previous_value`, which is kept for one more reading
)
SAMPLES = define_table(  # the latest sample of each series
    Entity.SERIES,
    "sample",
    slot=np.int64(NEVER),
    stride=np.int32(0),  # slots since the previous sample, or 0 if that is too old to compare
    value=NAN,
    step=NAN,  # from the previous sample
    abs_step=NAN,  # the size of `step`, or the range of the slot's readings if that is larger
    resolution=INFINITY,  # the smallest step
    is_resolution_known=np.False_,
    is_current=np.False_,  # it was taken in the current slot
    signal_type=np.int8(GAUGE),
)
INTERVALS = define_table(  # in slots
    Entity.SERIES,
    "intervals",
    last_reading_slot=np.int64(NEVER),
    reading_count=np.int32(0),
    mean_interval=np.float32(0),
    longest_interval=np.float32(0),  # both decay
    second_longest_interval=np.float32(0),
    is_on_change=np.False_,  # it is sent only when it changes
)


def resolve_series_settings(state: State, settings: DetectionSettings, row: int) -> FeatureSettings:
    """Return all settings of the series `row`. A site median has those of its feature."""
    sensor, feature = state[SERIES][["sensor", "feature"]][row].tolist()
    if sensor == NO_ROW:
        return settings.get_feature_settings(state.feature_names[feature])
    return settings.get_series_settings(state.sensor_by_row[sensor], state.feature_names[feature])


@inline_kernel
def store_sample(sample: Row, value: float, value_range: float, slot: int, is_contiguous: bool) -> None:
    """Replace `sample`. `is_contiguous` says whether the step from the previous sample is meaningful."""
    is_contiguous = is_contiguous and slot > sample.slot
    sample.is_current, sample.stride = True, min(slot - sample.slot, RING_BUFFER_SLOTS) if is_contiguous else 0
    sample.step = np.float32(value) - sample.value if is_contiguous else np.nan
    sample.abs_step = max(abs(sample.step), value_range) if is_contiguous else np.nan
    if abs(sample.step) > PARAMETERS.relative_precision * abs(value):
        sample.resolution = min(sample.resolution, abs(sample.step))
    sample.value, sample.slot = value, slot


@inline_kernel
def learn_interval(intervals: Row, interval: int, memory_slots: float) -> None:
    """Learn from a reading that came `interval` slots after the previous one."""
    intervals.reading_count = min(intervals.reading_count + 1, MAX_COUNT)
    rate, mean = 1 / min(intervals.reading_count, PARAMETERS.interval_memory), intervals.mean_interval
    intervals.mean_interval += rate * (
        (min(interval, PARAMETERS.max_interval_ratio * mean) if mean else interval) - mean
    )
    # An interval counts as usual once it has occurred twice.
    decay = memory_slots / (memory_slots + interval)
    longest = intervals.longest_interval * decay
    intervals.second_longest_interval = max(intervals.second_longest_interval * decay, min(interval, longest))
    intervals.longest_interval = max(longest, interval)


@inline_kernel
def is_irregular(intervals: Row) -> bool:
    """Return whether long intervals are usual. One alone may have been an outage."""
    return bool(intervals.second_longest_interval > PARAMETERS.irregular_interval_ratio * intervals.mean_interval)


@inline_kernel
def compute_silence_timeout(intervals: Row) -> float:
    """Return the number of slots without a reading after which a series is reported as silent."""
    mean_interval = intervals.mean_interval
    timeout = max(
        PARAMETERS.silence_long_intervals * intervals.second_longest_interval,
        PARAMETERS.silence_mean_intervals * mean_interval,
    )
    if intervals.longest_interval > PARAMETERS.irregular_interval_ratio * mean_interval:
        # A small `reading_count` underestimates the longest interval of an irregular series.
        timeout *= 1 + PARAMETERS.small_sample_readings / intervals.reading_count
    return float(max(timeout, HOP_SLOTS + mean_interval))
