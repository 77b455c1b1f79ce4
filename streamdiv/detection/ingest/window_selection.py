"""Choosing a window from the first readings, and again if it turns out too short for the slow sensors.

The first readings can mislead: they may all come from one fast sensor, or from inside one burst. So each sensor's
*pauses*, the intervals that leave too few samples in a window, are tracked for as long as the window may not suit it.
A slow majority changes the window of the site. A minority, slow or fast, is scored at a window of its own.
"""

import statistics
from typing import NamedTuple

import numpy as np

from streamdiv.core.times import parse_duration, to_micros
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import Row, Table
from streamdiv.numerics.jit import inline_kernel, leaf_kernel


class WindowParameters(NamedTuple):
    min_interval_count: int = 3
    """For a median that one irregular interval cannot move."""
    max_prefix_intervals: int = 7 * WINDOW_SLOTS
    """A series with this many could have been scored by now. Names that came only once must not delay it further."""
    period_tolerance: float = 0.95
    """A period that jitter makes slightly longer still gets the same window."""
    min_samples: int = 8
    """A sensor with fewer samples in a window cannot be scored, so a longer interval than window / this is a pause."""
    suited_windows: int = 2
    """A sensor that once reports for this long without a pause is never slow: later pauses are nights or outages."""
    min_pause_ratio: int = 8
    """A pause is this many times longer than the burst before it. A night, after a day of readings, is not."""
    pause_tolerance: float = 1 / 3
    """Pauses are similar if they differ by less than this fraction."""
    min_regularity: int = 6
    """Similar minus dissimilar pauses of a slow sensor. Random events, such as a door's, very rarely reach it."""
    min_dense_readings: int = 8
    """A sensor with more readings than this in every slot of a hop gets a shorter window of its own."""
    max_tier_ratio: int = 4
    """A sensor joins a window that is within this factor of its own, so that it has peers and the tiers stay few."""


PARAMETERS = WindowParameters()
_ROUND_DURATIONS = (
    "100ms 200ms 500ms 1s 2s 4s 8s 15s 30s 1m 2m 4m 5m 8m 10m 15m 20m 30m 1h 2h 3h 4h 6h 8h 12h 1d 2d 4d 7d 14d 28d 56d"
)
_WINDOWS = np.array([to_micros(parse_duration(text)) for text in _ROUND_DURATIONS.split()])


def choose_window(values: Table, is_forced: bool) -> int | None:
    """Return a round window in which the median series has about one reading per slot.

    Return None if no series has an interval yet or, unless `is_forced`, while waiting for half to have enough.
    """
    series = values["sensor"].astype(np.int64) << 32 | values["feature"]
    order = np.lexsort((values["time"], series))
    series, intervals = series[order], np.diff(values["time"][order])
    is_within_series = (np.diff(series) == 0) & (intervals > 0)
    owners, intervals = series[1:][is_within_series], intervals[is_within_series]
    _, starts, counts = np.unique(owners, return_index=True, return_counts=True)
    has_majority = 2 * np.count_nonzero(counts >= PARAMETERS.min_interval_count) >= len(np.unique(series))
    if not len(counts):
        return None
    period = np.median(intervals[np.lexsort((intervals, owners))][starts + counts // 2])
    has_waited = counts.max() >= PARAMETERS.max_prefix_intervals
    return _round_window(WINDOW_SLOTS * period) if is_forced or has_majority or has_waited else None


@inline_kernel
def record_interval(clock: Row, sensor_clock: Row, interval: int) -> None:
    """Update a sensor's pauses with the `interval` between two of its readings."""
    is_dense = interval * PARAMETERS.min_dense_readings * WINDOW_SLOTS < clock.window
    sensor_clock.dense_duration = sensor_clock.dense_duration + interval if is_dense else 0
    if sensor_clock.unpaused_duration >= PARAMETERS.suited_windows * clock.window:
        return
    if interval <= clock.window // PARAMETERS.min_samples:
        sensor_clock.unpaused_duration += interval
        return
    is_pause = interval > PARAMETERS.min_pause_ratio * sensor_clock.unpaused_duration
    sensor_clock.unpaused_duration = 0
    if is_pause and abs(interval - sensor_clock.pause) < PARAMETERS.pause_tolerance * sensor_clock.pause:
        sensor_clock.pause_regularity = min(sensor_clock.pause_regularity + 1, 2 * PARAMETERS.min_regularity)
        sensor_clock.pause += (interval - sensor_clock.pause) // (sensor_clock.pause_regularity + 1)
    elif sensor_clock.pause_regularity:
        sensor_clock.pause_regularity -= 1
    else:
        sensor_clock.pause = interval


def find_longer_window(sensor_clocks: Table, window: int) -> int | None:
    """Return the window that the slow sensors need, if they are the majority."""
    is_known = sensor_clocks["mean_interval"] > 0
    is_suited = sensor_clocks["unpaused_duration"][is_known] >= PARAMETERS.suited_windows * window
    regularity = np.where(is_suited, 0, sensor_clocks["pause_regularity"][is_known])
    if not (regularity >= PARAMETERS.min_regularity).any():
        return None
    # Sensors that are about to qualify count too, so that the result does not depend on which ones were first.
    periods = np.where(2 * regularity >= PARAMETERS.min_regularity, sensor_clocks["pause"][is_known], 0)
    median_period = statistics.median_low(periods.tolist())
    longer = _round_window(WINDOW_SLOTS * median_period)
    return longer if median_period and longer > window else None


@leaf_kernel
def find_unsuited_sensors(clocks: Table, sensor_clocks: Table, periods: Table) -> bool:
    """Write the period of each sensor that its window does not suit to `periods`, or 0. Return whether there is any."""
    window, has_any = clocks[0].window, False
    for row, sensor in enumerate(sensor_clocks):
        is_steady = sensor.unpaused_duration >= PARAMETERS.suited_windows * window
        if sensor.tier_window > window:
            periods[row] = sensor.mean_interval * is_steady
        elif sensor.tier_window:
            periods[row] = sensor.mean_interval * (sensor.mean_interval * PARAMETERS.min_samples > sensor.tier_window)
        elif sensor.pause_regularity >= PARAMETERS.min_regularity and not is_steady:
            periods[row] = sensor.pause
        else:
            periods[row] = sensor.mean_interval * (sensor.dense_duration >= window * HOP_SLOTS // WINDOW_SLOTS)
        has_any |= periods[row] > 0
    return has_any


def choose_tier_window(period: int, windows: list[int]) -> int:
    """Return the one of `windows` that suits a sensor with `period`, or a new one."""
    own = _round_window(WINDOW_SLOTS * period)
    ratio, nearest = min((max(window / own, own / window), window) for window in windows)
    return nearest if ratio <= PARAMETERS.max_tier_ratio else own


def _round_window(duration: float) -> int:
    index = int(np.searchsorted(_WINDOWS, PARAMETERS.period_tolerance * duration))
    return int(_WINDOWS[min(index, len(_WINDOWS) - 1)])
