"""Choose the groups and times of injected faults, so that the trials are independent."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import islice, product

import numpy as np

from streamdiv.core.errors import UserError
from streamdiv.core.readings import Sensor
from streamdiv.core.times import format_duration, to_timedelta
from streamdiv.offline.evaluation.baseline import Baseline
from streamdiv.offline.evaluation.events import Event

_DEFAULT_FAULT_WINDOWS = 4
_RECOVERY_WINDOWS = 4
"""The gap after a fault, in which its incident resolves."""
_CONCURRENT_GROUP_FRACTION = 0.1
"""The fraction of groups that are faulty at once. It is small, so that most of a group's peers are healthy."""
_MAX_CONCURRENT_GROUPS = 20
_COOLDOWN_PERIODS = 3
"""The periods that a group skips after a fault, so that faults are too rare to be learned as normal."""
_TICKS_PER_WINDOW = 4
_MIN_SCORED_FRACTION = 0.5
"""The fraction of ticks during a fault at which the baseline must have a score."""

type _SensorsByFeature = dict[str | None, list[Sensor]]


@dataclass(frozen=True, slots=True)
class FaultPattern:
    """The extent of each fault beyond one group and one interval. Times are in microseconds."""

    whole_site: bool = False
    history_start: int | None = None
    """If set, the fault has been present since this time: continuously, or at intervals of `every`."""
    every: int | None = None

    def list_occurrences(self, start: int, end: int) -> list[tuple[int, int]]:
        """Return the intervals of a fault that is evaluated from `start` to `end`, in time order."""
        if self.history_start is None:
            return [(start, end)]
        if self.every is None:
            return [(self.history_start, end)]
        return [(time - (end - start), time) for time in reversed(range(end, self.history_start, -self.every))]


@dataclass(frozen=True, slots=True)
class InjectionTarget:
    """A group that is scored, and has no alert or label from one window before `start` to one window after `end`."""

    site: str
    group: str
    sensors: _SensorsByFeature
    """The sensors of the group, or of its whole site, as recorded, by feature. The key None has all of them."""
    start: int
    end: int
    pattern: FaultPattern


class InjectionScheduler:
    """Divides one site's recording into periods, each long enough for a fault and the recovery from it."""

    def __init__(
        self,
        baseline: Baseline,
        resolved_sensors: Mapping[Sensor, Sensor],
        events: Iterable[Event],
        fault_length: int | None,
        pattern: FaultPattern,
    ) -> None:
        self._baseline, self._pattern = baseline, pattern
        self._window = baseline.alert_index.window
        self._fault_length = fault_length or _DEFAULT_FAULT_WINDOWS * self._window
        if pattern.every is not None and pattern.every <= self._fault_length:
            every, length = (format_duration(to_timedelta(time)) for time in (pattern.every, self._fault_length))
            raise UserError(f"the recurrence interval ({every}) must be greater than the fault length ({length})")
        self._period = self._fault_length + _RECOVERY_WINDOWS * self._window
        self._group_sensors = _collect_group_sensors(baseline, resolved_sensors)
        self._excluded_intervals = {
            group: [(interval.start, interval.end) for interval in baseline.alert_index.get_covering_intervals(group)]
            for group in baseline.score_times
        }
        for event in events:
            for label in event.labels:
                if label.site == baseline.site and label.group in self._excluded_intervals:
                    self._excluded_intervals[label.group].append((label.start, label.end))

    def draw_targets(self, rng: np.random.Generator) -> Iterator[InjectionTarget]:
        """Yield a random set of targets that can all be injected in the same scan."""
        groups = list(self._baseline.score_times)
        earliest_start = self._baseline.first_score_time
        latest_start = self._baseline.last_score_time - self._fault_length - self._window
        if latest_start <= earliest_start:
            return
        concurrent_count = int(np.clip(_CONCURRENT_GROUP_FRACTION * len(groups), 1, _MAX_CONCURRENT_GROUPS))
        available_times = np.full(len(groups), earliest_start)
        phase = int(rng.integers(min(self._period, latest_start - earliest_start)))
        period_starts = range(earliest_start + phase, latest_start, self._period)
        if self._pattern.history_start is not None:
            # Faults with a history all overlap, so the limit on concurrent faults permits only one period per scan.
            period_starts = period_starts[rng.integers(len(period_starts)) :][:1]
        if self._pattern.whole_site:
            concurrent_count, period_starts = 1, period_starts[:: 1 + _COOLDOWN_PERIODS]
        for period_start in period_starts:
            start = period_start + int(rng.integers(self._window))
            candidates = rng.permutation(np.flatnonzero(available_times <= period_start))
            eligible = (index for index in candidates if self._is_eligible(groups[index], start))
            for index in islice(eligible, concurrent_count):
                group, end = groups[index], start + self._fault_length
                sensors = self._group_sensors[None if self._pattern.whole_site else group]
                yield InjectionTarget(self._baseline.site, group, sensors, start, end, self._pattern)
                available_times[index] = period_start + (1 + _COOLDOWN_PERIODS) * self._period

    def _is_eligible(self, group: str, start: int) -> bool:
        """Return whether `group` is scored during a fault at `start`, and has no alert or label near it."""
        lookback_start, deadline = start - self._window, start + self._fault_length + self._window
        score_times = self._baseline.score_times[group]
        tick_count = np.searchsorted(score_times, deadline) - np.searchsorted(score_times, start)
        return bool(
            score_times[0] <= start
            and deadline <= score_times[-1]
            and tick_count * self._window / _TICKS_PER_WINDOW >= _MIN_SCORED_FRACTION * (deadline - start)
            and not any(
                excluded_start <= deadline and lookback_start < excluded_end
                for excluded_start, excluded_end in self._excluded_intervals[group]
            )
        )


def _collect_group_sensors(
    baseline: Baseline, resolved_sensors: Mapping[Sensor, Sensor]
) -> dict[str | None, _SensorsByFeature]:
    """Return the recorded sensors of each group. The key None has those of the whole site."""
    sensor_features: defaultdict[tuple[str | None, str], list[str]] = defaultdict(list)
    for totals in baseline.scan.series_totals:
        sensor_features[totals.group, totals.sensor].append(totals.feature)
    group_sensors: defaultdict[str | None, _SensorsByFeature] = defaultdict(lambda: defaultdict(list))
    for recorded, resolved in resolved_sensors.items():
        if resolved.site == baseline.site:
            features = None, *sensor_features[resolved.group, resolved.name]
            for group, feature in product((None, str(resolved.group)), features):
                group_sensors[group][feature].append(recorded)
    return group_sensors
