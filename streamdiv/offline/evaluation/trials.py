"""Inject faults into a recording, and measure their detection rate and delay."""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from datetime import timedelta
from functools import partial
from itertools import accumulate
from statistics import median
from typing import NamedTuple

import numpy as np

from streamdiv.core.readings import Readings
from streamdiv.core.times import to_timedelta
from streamdiv.detection.settings import FeatureSettings
from streamdiv.offline.evaluation.alert_intervals import AlertIndex
from streamdiv.offline.evaluation.cases import Case, CaseResult
from streamdiv.offline.evaluation.counters import CounterAwareInjector
from streamdiv.offline.evaluation.fault_sizes import OverrideValues
from streamdiv.offline.evaluation.scheduling import InjectionScheduler, InjectionTarget
from streamdiv.offline.scan import Scan
from streamdiv.simulation.faults import Injection

MAX_SCANS = 50
_MAX_ATTEMPTS_PER_TRIAL = 3
_OUTLIER_PROBABILITY = 0.05  # most outliers are isolated, and a fault of 60 readings has about three

type _ScanFunction = Callable[[Iterable[Readings]], Scan]


class _Outcome(NamedTuple):
    delay: timedelta | None = None
    """None if the fault was not detected."""
    is_attributed: bool = False
    """Whether the first alert ranks the faulty feature first."""


class TrialRunner:
    """Scans a recording repeatedly, with different faults each time, until every case has `trial_count` outcomes."""

    def __init__(
        self,
        cases: Iterable[Case],
        schedulers: Sequence[InjectionScheduler],
        features: Mapping[str, FeatureSettings],
        override_values: Mapping[str, OverrideValues],
        *,
        counter_features: Collection[str] = (),
        trial_count: int,
        one_sensor: bool,
        seed: int,
    ) -> None:
        self._outcomes: dict[Case, list[_Outcome]] = {case: [] for case in cases}
        self._attempt_counts: Counter[Case] = Counter()
        self._schedulers, self._counter_features = schedulers, counter_features
        self._override_values = override_values
        self._trial_count, self._one_sensor = trial_count, one_sensor
        self._features = defaultdict[str | None, FeatureSettings](FeatureSettings, features.items())
        self._rng = np.random.default_rng(seed)

    def run(
        self, recording: Iterable[Readings], run_scan: _ScanFunction, on_progress: Callable[[float], None]
    ) -> list[CaseResult]:
        total_count = self._trial_count * len(self._outcomes)
        for scan_count in range(1, MAX_SCANS + 1):
            if trials := list(self._assign_cases()):
                self._run_trials(trials, recording, run_scan)
                remaining_count = sum(map(self._count_remaining, self._outcomes))
                on_progress(max(scan_count / MAX_SCANS, 1 - remaining_count / total_count))
            if not any(map(self._count_remaining, self._outcomes)):
                break
        return [self._summarize_case(case, outcomes) for case, outcomes in self._outcomes.items()]

    def _count_remaining(self, case: Case) -> int:
        remaining_attempts = _MAX_ATTEMPTS_PER_TRIAL * self._trial_count - self._attempt_counts[case]
        return min(self._trial_count - len(self._outcomes[case]), remaining_attempts)

    def _assign_cases(self) -> Iterator[tuple[Case, InjectionTarget]]:
        """Assign each target the case with the most remaining trials, so that counts are even at `MAX_SCANS`."""
        targets = [target for scheduler in self._schedulers for target in scheduler.draw_targets(self._rng)]
        remaining_counts = {case: self._count_remaining(case) for case in self._shuffle_items(list(self._outcomes))}
        for target in self._shuffle_items(targets):
            candidates = [case for case, count in remaining_counts.items() if count and case.feature in target.sensors]
            if candidates:
                case = max(candidates, key=remaining_counts.__getitem__)
                remaining_counts[case] -= 1
                yield case, target
            elif not any(remaining_counts.values()):
                return

    def _shuffle_items[Item](self, items: Sequence[Item]) -> list[Item]:
        return [items[index] for index in self._rng.permutation(len(items))]

    def _run_trials(
        self, trials: Sequence[tuple[Case, InjectionTarget]], recording: Iterable[Readings], run_scan: _ScanFunction
    ) -> None:
        """Run all `trials` in one scan, and record their outcomes."""
        injections_by_trial = [self._build_injections(case, target) for case, target in trials]
        injections = [injection for occurrences in injections_by_trial for injection in occurrences]
        injector = CounterAwareInjector(injections, self._counter_features, int(self._rng.integers(2**32)))
        site_scans = run_scan(map(injector.inject_faults, recording)).sites
        alert_indexes = {site: AlertIndex(scan.alerts, scan.status.window) for site, scan in site_scans.items()}
        changed_counts = injector.changed_counts
        for (case, target), stop in zip(trials, accumulate(map(len, injections_by_trial)), strict=True):
            # Only a trial's last occurrence is evaluated.
            injection, changed_count = injections[stop - 1], changed_counts[stop - 1]
            self._attempt_counts[case] += 1
            # A fault that changes no reading, such as a gain fault on a solar plant at night, is not a trial.
            if changed_count and (outcome := _determine_outcome(injection, target, alert_indexes[target.site])):
                self._outcomes[case].append(outcome)

    def _build_injections(self, case: Case, target: InjectionTarget) -> list[Injection]:
        """Return the occurrences of one trial's fault, in time order."""
        sensors, size = tuple(target.sensors[case.feature]), case.size
        if self._one_sensor:
            sensors = (sensors[self._rng.integers(len(sensors))],)
        if size is not None:
            default_sign = -1 if case.kind == "gain" else int(self._rng.choice([-1, 1]))
            size *= {"higher": 1, "lower": -1, "both": default_sign}[self._features[case.feature].direction]
        match case.kind:
            case "outage" | "implausible" | "flipping" | "outliers":
                floor, ceiling, implausible = self._override_values[str(case.feature)]
                values = {"outage": (floor,), "flipping": (floor, ceiling)}.get(case.kind, (implausible,))
                probability = _OUTLIER_PROBABILITY if case.kind == "outliers" else None
                create_injection = partial(Injection, "override", values=values, probability=probability)
            case "missing":
                create_injection = partial(Injection, "dropout")
            case _:
                create_injection = partial(Injection, case.kind, size=size)
        intervals = target.pattern.list_occurrences(target.start, target.end)
        return [create_injection(sensors, case.feature, start, end) for start, end in intervals]

    def _summarize_case(self, case: Case, outcomes: list[_Outcome]) -> CaseResult:
        delays = [outcome.delay.total_seconds() for outcome in outcomes if outcome.delay is not None]
        unit = self._features[case.feature].unit
        return CaseResult(
            **case._asdict(),
            unit=f"{unit or ''} an hour".lstrip() if case.feature in self._counter_features else unit,
            tried=len(outcomes),
            caught=len(delays),
            named=sum(outcome.is_attributed for outcome in outcomes),
            delay=timedelta(seconds=median(delays)) if delays else None,
        )


def _determine_outcome(injection: Injection, target: InjectionTarget, alert_index: AlertIndex) -> _Outcome | None:
    """Return the outcome, or None if another trial's fault left the group under alert at `target.start`."""
    intervals = alert_index.find_overlapping(target.group, target.start, target.end)
    if not target.pattern.whole_site:
        intervals = [interval for interval in intervals if interval.alerts[0].groups]
    # An incident that is already open counts for a fault with a history, and is otherwise due to another fault.
    if target.pattern.history_start is None and any(interval.start < target.start for interval in intervals):
        return None
    expected_kind = "silence" if injection.kind == "dropout" else "anomaly"
    for interval in intervals:
        if interval.kind == expected_kind:
            ranked_features = [feature.name for feature in interval.alerts[0].features]
            is_attributed = injection.feature is None or ranked_features[:1] == [injection.feature]
            return _Outcome(to_timedelta(max(0, interval.start - injection.start)), is_attributed)
    return _Outcome()
