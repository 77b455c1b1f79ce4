"""Fault injection into synthetic or recorded readings."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.readings import Readings, Sensor

Floats = NDArray[np.float64]
FaultKind = Literal[
    "offset", "drift", "gain", "noise", "stuck", "spikes", "dropout", "second-mode", "relation", "plume", "override"
]

DEFAULT_SIZES: dict[FaultKind, float] = {
    "offset": 6.0,
    "drift": 10.0,
    "gain": -0.3,
    "noise": 4.0,
    "spikes": 10.0,
    "second-mode": 2.0,
    "plume": 10.0,
}
"""Kinds that are not listed take no size."""

_DEFAULT_SPIKE_PROBABILITY = 0.1


@dataclass(frozen=True, slots=True)
class Injection:
    """A fault resolved to concrete sensors and times: the ground truth for evaluating a detector."""

    kind: FaultKind
    sensors: tuple[Sensor, ...]
    feature: str | None
    """None selects all features."""
    start: int
    end: int
    """`start` is inclusive and `end` exclusive, both in microseconds since the epoch."""
    size: float | None = None
    """In units of the `scale` given to `Injector.inject_faults`. For `gain`, a fraction of the value."""
    values: tuple[float, ...] = ()
    """For `override`: each affected reading is replaced by a random one of these."""
    probability: float | None = None
    """The fraction of readings that are affected. The default is 0.1 for `spikes`, and 1 for other kinds."""

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(sensor.group or sensor.name for sensor in self.sensors))

    def get_interval(self, sensor: Sensor) -> tuple[int, int]:
        """Return the start and end for `sensor`. A plume reaches each group when it peaks in the previous one."""
        if self.kind != "plume":
            return self.start, self.end
        stride = (self.end - self.start) // (len(self.groups) + 1)
        start = self.start + stride * self.groups.index(sensor.group or sensor.name)
        return start, start + 2 * stride


class Injector:
    """Injects faults into a stream of time-ordered batches. The result does not depend on the batch sizes."""

    def __init__(self, injections: Sequence[Injection], seed: int = 0) -> None:
        self._faults = [
            _FaultState(injection, np.random.default_rng([seed, fault_number]))
            for fault_number, injection in enumerate(injections, 1)
        ]

    @property
    def changed_counts(self) -> list[int]:
        """The number of values that each fault has changed so far."""
        return [fault.changed_count for fault in self._faults]

    def inject_faults(self, readings: Readings, scale: Floats | float = 1.0, noise: Floats | None = None) -> Readings:
        """Return `readings` with the faults applied and the dropped rows removed. The input is not modified.

        `scale` is the unit of a fault's size, per value. `noise` is the sensor-specific component of each value, in
        units of `scale`. Only `second-mode` and `relation` faults require it.
        """
        if not len(readings):
            return readings
        first, last = readings.time[0], readings.time[-1]
        active = [fault for fault in self._faults if fault.injection.start <= last and first < fault.injection.end]
        if not active:
            return readings
        faulty = replace(readings, values=readings.values.copy())
        for fault in active:
            fault.modify_readings(faulty, np.broadcast_to(scale, faulty.values.shape), noise)
        if any(fault.injection.kind == "dropout" for fault in active):
            return faulty[np.flatnonzero(~np.isnan(faulty.values).all(axis=1))]
        return faulty


class _FaultState:
    """An injection and the state that it keeps between batches."""

    def __init__(self, injection: Injection, rng: np.random.Generator) -> None:
        self.injection = injection
        self.changed_count = 0
        self._probability = injection.probability or (_DEFAULT_SPIKE_PROBABILITY if injection.kind == "spikes" else 1)
        self._rng = rng
        # Interleaving two distributions on one generator would make the result depend on the batch sizes.
        self._selection_rng = rng.spawn(1)[0] if injection.kind == "noise" else rng
        self._target_index_by_sensor = {sensor: index for index, sensor in enumerate(injection.sensors)}
        self._starts, self._ends = np.array([injection.get_interval(sensor) for sensor in injection.sensors]).T
        self._stuck_values: dict[str, Floats] = {}
        self._index_cache: tuple[tuple[Sensor, ...], NDArray[np.intp]] = (), np.empty(0, np.intp)

    def modify_readings(self, readings: Readings, scale: Floats, noise: Floats | None) -> None:
        if readings.sensors is not self._index_cache[0]:
            indices = [self._target_index_by_sensor.get(sensor, -1) for sensor in readings.sensors]
            self._index_cache = readings.sensors, np.array(indices)
        target_index_of_sensor = self._index_cache[1]
        first, stop = np.searchsorted(readings.time, [self.injection.start, self.injection.end])
        rows = first + np.flatnonzero(target_index_of_sensor[readings.sensor[first:stop]] >= 0)
        target_indices = target_index_of_sensor[readings.sensor[rows]]
        progress = (readings.time[rows] - self._starts[target_indices]) / (self._ends - self._starts)[target_indices]
        is_active = (progress >= 0) & (progress < 1)
        # A draw below 1 selects its reading, and is then uniform on [0, 1).
        draws = self._selection_rng.random(np.count_nonzero(is_active)) / self._probability
        selected = np.flatnonzero(is_active)[draws < 1]
        rows, target_indices, progress = rows[selected], target_indices[selected], progress[selected]
        random_values = self._compute_random_values(draws[draws < 1])
        for column, feature in enumerate(readings.features):
            if self.injection.feature not in (None, feature):
                continue
            is_finite = np.isfinite(readings.values[rows, column])
            selection = rows[is_finite], column
            original = readings.values[selection]
            if self.injection.kind == "stuck":
                faulty = self._get_stuck_values(feature, target_indices[is_finite], original)
            elif self.injection.kind == "override":
                faulty = random_values[is_finite]
            else:
                sensor_noise = None if noise is None else noise[selection]
                faulty = original + self._compute_error(
                    original, scale[selection], sensor_noise, progress[is_finite], random_values[is_finite]
                )
            readings.values[selection] = faulty
            self.changed_count += int(np.count_nonzero(faulty != original))

    def _compute_random_values(self, uniform_draws: Floats) -> Floats:
        """Return one value per draw: a normal deviate for `noise`, one of `values` for `override`, otherwise a sign."""
        if self.injection.kind == "noise":
            return self._rng.standard_normal(len(uniform_draws))
        choices = np.array(self.injection.values or (-1, 1), np.float64)
        return choices[(uniform_draws * len(choices)).astype(np.intp)]

    def _get_stuck_values(self, feature: str, target_indices: NDArray[np.intp], values: Floats) -> Floats:
        """Return, for each of `target_indices`, that sensor's first value since the fault started."""
        stuck_values = self._stuck_values.setdefault(feature, np.full(len(self._target_index_by_sensor), np.nan))
        sensors, first_rows = np.unique(target_indices, return_index=True)
        stuck_values[sensors] = np.where(np.isnan(stuck_values[sensors]), values[first_rows], stuck_values[sensors])
        return stuck_values[target_indices]

    def _compute_error(
        self, values: Floats, scale: Floats, noise: Floats | None, progress: Floats, random_values: Floats
    ) -> Floats:
        """Return the error that the fault adds to `values`. `progress` is the elapsed fraction of the fault."""
        kind, size = self.injection.kind, self.injection.size or 0.0
        match kind:
            case "offset":
                return size * scale
            case "drift":
                return size * scale * progress
            case "plume":
                return size * scale * np.square(np.sin(np.pi * progress))
            case "gain":
                return size * values
            case "noise" | "spikes":
                return size * scale * random_values
            case "dropout":
                return np.full_like(values, np.nan)
            case "second-mode" if noise is not None:
                # This transform preserves the mean and the variance of any symmetric noise distribution.
                bimodal_noise: Floats = np.copysign(np.sqrt((size**2 + noise**2) / (size**2 + 1)), noise)
                return scale * (bimodal_noise - noise)
            case "relation" if noise is not None:
                # Negated noise keeps its distribution and autocorrelation, but its cross-correlations change sign.
                return -2 * scale * noise
        raise ValueError(f"a {kind} fault requires the `noise` argument")
