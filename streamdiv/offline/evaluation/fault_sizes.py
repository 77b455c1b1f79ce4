"""Choose the fault sizes and override values to test for each feature, in that feature's unit."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.readings import Readings
from streamdiv.core.times import HOUR
from streamdiv.detection.sampling.signal_types import is_counter
from streamdiv.simulation.faults import Floats

_MAX_SAMPLED_SENSORS = 32
_MAX_SAMPLED_VALUES = 200_000
_MAX_MAGNITUDE = 1e100  # larger values are error codes, and their differences could overflow
_MIN_RELATIVE_STEP = 1e-9  # smaller steps are rounding error, as in the rates of a counter with a constant rate
_RANGE_PERCENTILES = (5, 95)
_MIN_RANGE_IN_STEPS = 10  # the sizes span at least one decade
_MAX_SIZE_COUNT = 7
_MANTISSAS = (1, 2, 5)
_VALUE_PERCENTILES = (1, 99)  # not the extremes, which may be faults that are already in the recording
_IMPLAUSIBLE_RANGE_COUNT = 10  # the distance of an implausible value from the recorded values, in units of their range


class FaultSizes(NamedTuple):
    sizes: list[float]
    """Ascending. Empty for a constant feature, which has no scale."""
    is_counter: bool = False
    """If true, `sizes` are rates per hour."""


class OverrideValues(NamedTuple):
    """The values that a failed sensor reports."""

    floor: float
    ceiling: float
    implausible: float


class FeatureSample:
    """The first values of one feature, from a subset of the sensors that report it."""

    def __init__(self) -> None:
        self._sampled_sensors: NDArray[np.int32] | None = None
        self._chunks: list[tuple[NDArray[np.int32], NDArray[np.int64], Floats]] = []
        self._value_count = 0

    def add_readings(self, readings: Readings, column: int) -> None:
        values = readings.values[:, column]
        if self._value_count >= _MAX_SAMPLED_VALUES or not (mask := np.abs(values) < _MAX_MAGNITUDE).any():
            return
        if self._sampled_sensors is None:
            sensors = np.unique(readings.sensor[mask])
            self._sampled_sensors = sensors[:: math.ceil(len(sensors) / _MAX_SAMPLED_SENSORS)]
        mask &= np.isin(readings.sensor, self._sampled_sensors)
        self._chunks.append((readings.sensor[mask], readings.time[mask], values[mask]))
        self._value_count += int(mask.sum())

    def choose_fault_sizes(self, feature_kind: str = "auto") -> FaultSizes:
        """Return round sizes from the median step between readings up to the median range of a sensor."""
        if not self._chunks:
            return FaultSizes([])
        sensors, times, values = map(np.concatenate, zip(*self._chunks, strict=True))
        sensor_rows = [np.flatnonzero(sensors == sensor) for sensor in np.unique(sensors)]
        all_series = [values[rows] for rows in sensor_rows]
        if is_counter := feature_kind == "counter" or (feature_kind == "auto" and _is_counter(all_series)):
            all_series = [_compute_hourly_rates(times[rows], values[rows]) for rows in sensor_rows]
        median_steps, ranges = [], []
        for series in all_series:
            steps = np.abs(np.diff(series))
            if len(steps := steps[steps > _MIN_RELATIVE_STEP * np.abs(series[1:])]):
                median_steps.append(np.median(steps))
                ranges.append(np.ptp(np.percentile(series, _RANGE_PERCENTILES)))
        if not median_steps:
            return FaultSizes([], is_counter)
        min_size = float(np.median(median_steps))
        max_size = max(float(np.median(ranges)), _MIN_RANGE_IN_STEPS * min_size)
        return FaultSizes(_list_round_numbers(min_size, max_size), is_counter)

    def choose_override_values(self) -> OverrideValues:
        """Return values relative to the pooled range of the sample, which must not be empty."""
        values = np.concatenate([values for _, _, values in self._chunks])
        low, high = np.percentile(values, _VALUE_PERCENTILES).tolist()
        # The percentiles of a signal that is nearly always in one state are equal.
        value_range = high - low or float(np.ptp(values))
        floor = 0.0 if low >= 0 else low - value_range
        return OverrideValues(floor, high + value_range, high + _IMPLAUSIBLE_RANGE_COUNT * value_range)


def sample_features(batches: Iterable[Readings]) -> dict[str, FeatureSample]:
    """Return a sample of each feature. All `batches` must have the same `sensors`."""
    samples: dict[str, FeatureSample] = {}
    for readings in batches:
        for column, feature in enumerate(readings.features):
            samples.setdefault(feature, FeatureSample()).add_readings(readings, column)
    return samples


def _is_counter(all_series: list[Floats]) -> bool:
    """Apply the detector's test for a cumulative counter to the pooled steps of `all_series`."""
    steps = np.concatenate([np.diff(series) for series in all_series])
    minimum = float(min(series.min() for series in all_series))
    return is_counter(minimum, int(np.sum(steps > 0)), int(np.sum(steps < 0)))


def _compute_hourly_rates(times: NDArray[np.int64], totals: Floats) -> Floats:
    increments, hours = np.diff(totals), np.diff(times) / HOUR
    is_valid = (increments >= 0) & (hours > 0)
    rates: Floats = increments[is_valid] / hours[is_valid]
    return rates


def _list_round_numbers(low: float, high: float) -> list[float]:
    """Return the series 1, 2, 5, 10, … from about `low` to about `high`, evenly thinned to `_MAX_SIZE_COUNT` terms."""
    per_decade = len(_MANTISSAS)
    first, last = round(per_decade * math.log10(low)), math.ceil(per_decade * math.log10(high))
    stride = math.ceil((last - first) / (_MAX_SIZE_COUNT - 1))
    indices = range(first, last + stride, stride)
    return [float(f"{_MANTISSAS[index % per_decade]}e{index // per_decade}") for index in indices]
