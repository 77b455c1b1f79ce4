"""Fault injection for cumulative counters. The detector scores a counter's rate, so faults are applied to the rate."""

import math
from collections.abc import Collection, Sequence
from dataclasses import replace
from itertools import compress
from operator import not_

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.readings import Readings
from streamdiv.core.times import HOUR
from streamdiv.numerics.jit import kernel
from streamdiv.simulation.faults import Floats, Injection, Injector


class CounterAwareInjector:
    """An `Injector` for which fault sizes of `counter_features` are in units per hour. A stuck counter has rate 0.

    An override or a dropout applies to the reported total, and the counter keeps counting during it.
    """

    def __init__(self, injections: Sequence[Injection], counter_features: Collection[str], seed: int) -> None:
        self._is_rate_fault = [
            fault.feature in counter_features and fault.kind not in ("override", "dropout") for fault in injections
        ]
        rate_faults = [
            replace(fault, kind="gain", size=-1.0) if fault.kind == "stuck" else fault
            for fault in compress(injections, self._is_rate_fault)
        ]
        self._rate_injector = Injector(rate_faults, seed + 1)
        self._value_injector = Injector(list(compress(injections, map(not_, self._is_rate_fault))), seed)
        self._rate_features = tuple(sorted({str(fault.feature) for fault in rate_faults}))
        self._converters: list[_RateConverter] = []

    @property
    def changed_counts(self) -> list[int]:
        """The number of readings that each injection has changed."""
        rate_counts, value_counts = iter(self._rate_injector.changed_counts), iter(self._value_injector.changed_counts)
        return [next(rate_counts if is_rate_fault else value_counts) for is_rate_fault in self._is_rate_fault]

    def inject_faults(self, readings: Readings) -> Readings:
        if self._rate_features:
            readings = self._inject_rate_faults(readings)
        return self._value_injector.inject_faults(readings)

    def _inject_rate_faults(self, readings: Readings) -> Readings:
        self._converters = self._converters or [
            _RateConverter(readings.features.index(feature), len(readings.sensors)) for feature in self._rate_features
        ]
        rates = np.column_stack([converter.compute_rates(readings) for converter in self._converters])
        faulty_rates = self._rate_injector.inject_faults(
            replace(readings, values=rates, features=self._rate_features)
        ).values
        values = readings.values.copy()
        for index, converter in enumerate(self._converters):
            values[:, converter.column] = converter.compute_totals(readings, rates[:, index], faulty_rates[:, index])
        return replace(readings, values=values)


class _RateConverter:
    """Converts one counter column to rates and back. For each batch, call `compute_rates`, then `compute_totals`."""

    def __init__(self, column: int, sensor_count: int) -> None:
        self.column = column
        self._last_times, self._last_totals = np.zeros(sensor_count, np.int64), np.full(sensor_count, np.nan)
        self._faulty_totals = np.full(sensor_count, np.nan)  # NaN while a sensor's total is the recorded one

    def compute_rates(self, readings: Readings) -> Floats:
        """Return the hourly rate at each reading, or NaN at a sensor's first reading and at a counter reset."""
        totals = readings.values[:, self.column].copy()
        self._previous_totals, self._elapsed_hours = _find_previous_totals(
            readings.time, readings.sensor, totals, self._last_times, self._last_totals
        )
        with np.errstate(all="ignore"):
            increments = totals - self._previous_totals
            return np.where(increments >= 0, increments / self._elapsed_hours, np.nan)

    def compute_totals(self, readings: Readings, rates: Floats, faulty_rates: Floats) -> Floats:
        """Return the totals that result when `faulty_rates` replace `rates`. Negative rates are clipped to 0."""
        totals = readings.values[:, self.column].copy()
        with np.errstate(all="ignore"):
            is_changed = np.isfinite(rates) & (faulty_rates != rates)
            increments = np.where(is_changed, np.maximum(faulty_rates, 0) * self._elapsed_hours, np.nan)
        _apply_increments(readings.sensor, totals, self._previous_totals, increments, self._faulty_totals)
        return totals


@kernel
def _find_previous_totals(
    times: NDArray[np.int64],
    sensors: NDArray[np.int32],
    totals: Floats,
    last_times: NDArray[np.int64],
    last_totals: Floats,
) -> tuple[Floats, Floats]:
    """Return each reading's previous total and the hours since then. Update `last_times` and `last_totals`."""
    previous_totals, elapsed_hours = np.full(len(times), np.nan), np.full(len(times), np.nan)
    for row, sensor in enumerate(sensors):
        if math.isfinite(totals[row]):
            previous_totals[row], elapsed_hours[row] = last_totals[sensor], (times[row] - last_times[sensor]) / HOUR
            last_totals[sensor], last_times[sensor] = totals[row], times[row]
    return previous_totals, elapsed_hours


@kernel
def _apply_increments(
    sensors: NDArray[np.int32], totals: Floats, previous_totals: Floats, increments: Floats, faulty_totals: Floats
) -> None:
    """Rewrite `totals` with `increments`, where not NaN, as the steps. The offset persists until a counter reset."""
    for row, sensor in enumerate(sensors):
        recorded_increment = totals[row] - previous_totals[row]
        if not math.isfinite(recorded_increment):
            continue
        if recorded_increment < 0:
            faulty_totals[sensor] = np.nan
        elif math.isnan(increments[row]):
            faulty_totals[sensor] += recorded_increment
        elif math.isnan(faulty_totals[sensor]):
            faulty_totals[sensor] = previous_totals[row] + increments[row]
        else:
            faulty_totals[sensor] += increments[row]
        if not math.isnan(faulty_totals[sensor]):
            totals[row] = faulty_totals[sensor]
