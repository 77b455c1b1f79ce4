"""The signal model of fault-free sensors."""

import math
from datetime import timedelta

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.times import DAY, HOUR, to_micros
from streamdiv.simulation.faults import Floats
from streamdiv.simulation.scenario import Feature, Scenario, Switching

_RESPONSE_DEVIATION = 0.1
"""The standard deviation of each sensor's gain on the cycle and the weather, whose mean is 1."""


class Signals:
    """Generates fault-free values. Each component has its own random generator, so batch size has no effect."""

    def __init__(self, scenario: Scenario, rng: np.random.Generator) -> None:
        self._scenario = scenario
        self._features = list(scenario.features.values())
        shape = scenario.groups, scenario.sensors_per_group, len(self._features)
        constant_rng, weather_rng, local_rng, independent_rng, common_rng = rng.spawn(5)
        weather_coefficient = math.exp(-scenario.period / scenario.weather_lasts)
        self._weather = _Autoregression((1, 1, shape[2]), weather_coefficient, weather_rng)
        self._local = _Autoregression((shape[0], 1, shape[2]), weather_coefficient, local_rng)
        self._independent_noise = _Autoregression(shape, scenario.autocorrelation, independent_rng)
        self._common_noise = _Autoregression((*shape[:2], 1), scenario.autocorrelation, common_rng)
        self._level = self._collect_setting("level") + self._collect_setting("bias") * constant_rng.standard_normal(
            shape
        )
        self._response = 1 + _RESPONSE_DEVIATION * constant_rng.standard_normal(shape)
        self._switches = {
            column: _Switch(feature.switching, shape[:2], scenario.period, rng.spawn(1)[0])
            for column, feature in enumerate(self._features)
            if feature.switching
        }

    def generate_steps(self, times: NDArray[np.int64]) -> tuple[Floats, Floats, Floats]:
        """Return the values, their noise scales and their standardized noise, each (steps × sensors, features)."""
        steps = len(times)
        local_times = times[:, None, None] + to_micros(self._scenario.start.utcoffset() or timedelta(0))
        cycle = np.stack([_compute_cycle(feature, local_times) for feature in self._features], axis=-1)
        daylight_factor = np.stack(
            [_compute_daylight_factor(feature, local_times) for feature in self._features], axis=-1
        )
        noise = self._generate_noise(steps)
        values = self._response * (cycle + self._collect_setting("weather") * self._weather.generate_steps(steps))
        values += self._level
        if self._collect_setting("local").any():
            values += self._collect_setting("local") * self._local.generate_steps(steps)
        values += self._collect_setting("noise") * noise
        values *= daylight_factor
        for column, switch in self._switches.items():
            values[..., column][~switch.generate_steps(steps)] = 0
        scale = np.broadcast_to(self._collect_setting("noise") * daylight_factor, values.shape)
        flat_shape = -1, len(self._features)
        return values.reshape(flat_shape), scale.reshape(flat_shape), noise.reshape(flat_shape)

    def _collect_setting(self, setting: str) -> Floats:
        return np.array([getattr(feature, setting) for feature in self._features])

    def _generate_noise(self, steps: int) -> Floats:
        """Generate `steps` steps of noise that is symmetric about zero and has unit variance."""
        noise = self._independent_noise.generate_steps(steps)
        if correlation := self._scenario.correlation:
            noise = math.sqrt(1 - correlation) * noise + math.sqrt(correlation) * self._common_noise.generate_steps(
                steps
            )
        if self._scenario.tails:
            # Tukey's h transform gives tails of index 1/h, and is monotonic.
            h = 1 / self._scenario.tails
            noise *= np.exp(h / 2 * noise**2) * (1 - 2 * h) ** 0.75
        return noise


def _compute_cycle(feature: Feature, local_times: NDArray[np.int64]) -> Floats:
    hour = local_times % DAY / HOUR
    if feature.cycle == "daily":
        return feature.swing * np.cos((hour - 15) * np.pi / 12)
    if feature.cycle == "shifts":
        weekday = (local_times // DAY + 3) % 7  # the epoch was a Thursday
        half_hour_ramps = np.interp(hour, [6, 6.5, 21.5, 22], [0, 1, 1, 0])
        return feature.swing * np.where(weekday < 5, half_hour_ramps, 0.0)
    return np.zeros_like(hour)


def _compute_daylight_factor(feature: Feature, local_times: NDArray[np.int64]) -> Floats:
    if feature.cycle != "daylight":
        return np.ones(local_times.shape)
    return np.maximum(np.cos((local_times % DAY / HOUR - 12) * np.pi / 12), 0.0)


class _Autoregression:
    """Independent, stationary AR(1) series with unit variance."""

    def __init__(self, shape: tuple[int, int, int], coefficient: float, rng: np.random.Generator) -> None:
        self._shape, self._coefficient, self._rng = shape, coefficient, rng
        self._previous = rng.standard_normal(math.prod(shape))

    def generate_steps(self, steps: int) -> Floats:
        series = self._rng.standard_normal((steps, len(self._previous)))
        series *= math.sqrt(1 - self._coefficient * self._coefficient)
        # A step takes about a microsecond, whereas importing Numba or scipy.signal would take a second.
        previous, coefficient = self._previous, np.full_like(self._previous, self._coefficient)
        for step in series:
            step += coefficient * previous
            previous = step
        self._previous = previous.copy()
        return series.reshape(steps, *self._shape)


class _Switch:
    """Independent two-state series. Each state lasts for a log-normal duration, and for at least one step."""

    def __init__(
        self, switching: Switching, shape: tuple[int, int], period: timedelta, rng: np.random.Generator
    ) -> None:
        self._shape, self._variation, self._rng = shape, switching.variation, rng
        self._on_steps, self._off_steps = switching.on / period, switching.off / period
        phase = rng.uniform(0, self._on_steps + self._off_steps, shape)
        self._is_on = phase < self._on_steps
        self._remaining_steps = np.where(self._is_on, phase, phase - self._on_steps)

    def generate_steps(self, steps: int) -> NDArray[np.bool_]:
        """Return whether each series is on, at each of the next `steps` steps."""
        states = np.empty((steps, *self._shape), np.bool_)
        for step in range(steps):
            states[step] = self._is_on
            self._remaining_steps -= 1
            if (has_ended := self._remaining_steps <= 0).any():
                self._is_on ^= has_ended
                medians = np.where(self._is_on[has_ended], self._on_steps, self._off_steps)
                self._remaining_steps[has_ended] += np.maximum(self._rng.lognormal(np.log(medians), self._variation), 1)
        return states
