"""The door, window and motion switches of a healthy home, driven by simulated residents.

Unlike a scenario's switching signals, these are bursty, heavy-tailed and dependent: nobody is home on workdays and
holidays, guests come, some doors are hardly used, and radio messages are lost.
"""

from collections import defaultdict
from collections.abc import Iterator
from datetime import timedelta
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import SECOND, to_micros
from streamdiv.simulation.scenario import Scenario

type Span = tuple[float, float]  # seconds since the start

_MINUTE, _HOUR, _DAY = 60, 3600, 86_400
_FEATURES = "contact", "motion"


class Home(NamedTuple):
    """Each room has a motion sensor, a door, a window and a cupboard. The home also has two outer doors."""

    rooms: int = 14
    residents: int = 2
    days: int = 72
    holidays: tuple[tuple[int, int], ...] = ((24, 27), (50, 59))
    """The first day away and the day of the return."""
    loss: float = 0.001
    """The fraction of the reports of a change that are lost."""
    seed: int = 0

    def generate_readings(self, period: timedelta | None = None) -> Readings:
        """Return a reading at each change of a switch or, with `period`, of every switch at that interval."""
        rng = np.random.default_rng(self.seed)
        spans = _Household(self, rng).simulate_spans()
        keys, times, states = sorted(spans), [], []
        for key in keys:
            edges = _merge_spans(spans[key], self.days * _DAY)
            if period:
                times.append(np.arange(0, self.days * _DAY, period.total_seconds()))
                states.append(np.searchsorted(edges, times[-1]) % 2)
            else:
                received = np.flatnonzero(rng.random(len(edges)) >= self.loss)
                times.append(edges[received])
                states.append(1 - received % 2)
        indices = np.repeat(np.arange(len(keys), dtype=np.int32), [len(each) for each in times])
        columns = np.array([_FEATURES.index(feature) for _, feature in keys])[indices]
        values = np.full((len(indices), len(_FEATURES)), np.nan)
        values[np.arange(len(indices)), columns] = np.concatenate(states)
        micros = to_micros(Scenario().start) + (np.concatenate(times) * SECOND).astype(np.int64)
        order = np.argsort(micros, kind="stable")
        return Readings(micros[order], indices[order], values[order], tuple(Sensor(n) for n, _ in keys), _FEATURES)


class _Household:
    def __init__(self, home: Home, rng: np.random.Generator) -> None:
        self._home, self._rng = home, rng
        self._spans: dict[tuple[str, str], list[Span]] = defaultdict(list)
        self._popularity = 1 / np.arange(1, home.rooms + 1) ** 2  # the last room is entered every few days
        self._is_door_kept_closed = rng.random(home.rooms) < 0.5

    def simulate_spans(self) -> dict[tuple[str, str], list[Span]]:
        """Return the spans in which each (sensor, feature) is on. They may overlap."""
        home, rng = self._home, self._rng
        for day in range(home.days):
            midnight = day * _DAY
            for _ in range(rng.poisson(1)):  # sunlight or an insect
                self._add_span("motion", rng.integers(home.rooms), midnight + rng.uniform(0, _DAY), _MINUTE)
            if any(first <= day < last for first, last in home.holidays):
                continue
            preferences = rng.dirichlet(30 * self._popularity)  # each day has other activities
            for start, end in self._draw_presences(day):
                self._simulate_presence(midnight + start, midnight + end, preferences)
        return self._spans

    def _draw_presences(self, day: int) -> Iterator[Span]:
        """Yield the spans of `day` in which someone is at home and awake, and use the outer doors between them."""
        rng, is_weekend = self._rng, day % 7 >= 5
        for _ in range(self._home.residents):
            rise, bedtime = rng.normal(8.5 if is_weekend else 6.5, 0.6) * _HOUR, rng.normal(23, 0.7) * _HOUR
            if rng.random() < 0.3:
                yield (waking := rng.uniform(1, 5) * _HOUR), waking + 5 * _MINUTE
            if rng.random() < 0.25:
                yield rise, bedtime
                continue
            departure = rise + rng.uniform(1, 6 if is_weekend else 1.5) * _HOUR
            arrival = min(departure + rng.lognormal(np.log(3 if is_weekend else 9), 0.3) * _HOUR, bedtime)
            yield from ((rise, departure), (arrival, bedtime))
            for time in departure, arrival:
                self._add_span("outer-door", rng.random() < 0.07, day * _DAY + time, self._draw_duration(8))
        for _ in range(rng.integers(2, 7) if rng.random() < 0.08 else 0):  # guests
            yield 18 * _HOUR, rng.uniform(22, 26) * _HOUR

    def _simulate_presence(self, time: float, end: float, preferences: NDArray[np.float64]) -> None:
        rng = self._rng
        while time < end:
            room, stay = rng.choice(len(preferences), p=preferences), min(self._draw_duration(4 * _MINUTE), end - time)
            for offset in [0, *rng.uniform(0, stay, rng.poisson(stay / 150))]:
                self._add_span("motion", room, time + offset, _MINUTE)  # each movement restarts the hold time
            if self._is_door_kept_closed[room] and rng.random() < 0.97:
                self._add_span("door", room, time, self._draw_duration(5))
                self._add_span("door", room, time + stay, self._draw_duration(5))
            elif rng.random() < 0.3:  # left open
                self._add_span("door", room, time, self._draw_duration(20 * _MINUTE))
            for _ in range(rng.geometric(0.4) if rng.random() < 0.15 else 0):
                self._add_span("cupboard", room, time + rng.uniform(0, stay), self._draw_duration(6))
            if rng.random() < 0.02:
                self._add_span("window", room, time, self._draw_duration(15 * _MINUTE))
            time += stay

    def _draw_duration(self, median: float) -> float:
        """Draw from a log-logistic distribution. One draw in 100 is over 20 times `median`."""
        return float(median * np.exp(self._rng.logistic(0, 0.65)))

    def _add_span(self, kind: str, number: int | np.integer, start: float, duration: float) -> None:
        key = f"{kind}-{int(number) + 1}", "motion" if kind == "motion" else "contact"
        self._spans[key].append((start, start + duration))


def _merge_spans(spans: list[Span], end: float) -> NDArray[np.float64]:
    """Return the times before `end` at which the union of `spans` begins and ends, alternately."""
    starts, ends = np.array(sorted(spans)).T
    ends = np.maximum.accumulate(ends)
    is_gap = starts[1:] > ends[:-1]
    edges = np.column_stack([starts[np.append(True, is_gap)], ends[np.append(is_gap, True)]]).ravel()
    return edges[edges < end]
