"""The contribution of conditioning, the divergence and the KDE, measured by disabling one at a time.

Faults of every kind, four windows long, are injected one at a time into the healthy bundled scenarios, each in a random
group and feature. Faults with an amplitude use 1/3, 1 and 3 times the simulator's default size. All variants have the
default false alarm budget, so read the recall together with the false incidents. A fault is detected if an alert newly
names its group within one window of its end. Delays are medians, in windows.
"""

import argparse
from collections import defaultdict
from collections.abc import Collection, Iterator
from itertools import cycle, islice, product
from statistics import mean, median
from typing import NamedTuple

import numpy as np

from benchmarks.harness import report_figure
from streamdiv import Detector
from streamdiv.detection.stage import PARTS
from streamdiv.offline.evaluation.alert_intervals import AlertIndex
from streamdiv.offline.evaluation.events import convert_to_events
from streamdiv.offline.scan import scan_site
from streamdiv.simulation import Fault, Scenario, Simulation, load_scenario
from streamdiv.simulation.faults import DEFAULT_SIZES

SCENARIOS = ("building", "solar", "air-quality", "factory")
KINDS = ("offset", "drift", "gain", "noise", "stuck", "spikes", "plume", "second-mode", "relation")
VARIANTS = {"whole": frozenset(PARTS)} | {f"no {part}": frozenset(PARTS) - {part} for part in sorted(PARTS)}
STRENGTHS = {"faint": 1 / 3, "usual": 1, "gross": 3}
AMPLITUDES = {kind: size for kind, size in DEFAULT_SIZES.items() if kind != "second-mode"}
PERIODS_PER_WINDOW = 60
WARM_UP_WINDOWS, FAULT_WINDOWS, FAULT_INTERVAL_WINDOWS = 24, 4, 8


class Trial(NamedTuple):
    scenario: str
    kind: str
    strength: str | None
    delay: float | None


def create_faulty_scenario(
    name: str, kinds: Collection[str], repeats: int, seed: int, excluded_groups: Collection[int] = ()
) -> Scenario:
    healthy, rng = load_scenario(name, faults=[]), np.random.default_rng(seed)
    window = PERIODS_PER_WINDOW * healthy.period
    kinds = [kind for kind in kinds if kind != "relation" or healthy.correlation]
    candidate_groups = [group for group in range(1, healthy.groups + 1) if group not in excluded_groups]
    faults = []
    cases = list(product(kinds, islice(cycle(STRENGTHS.values()), repeats)))
    rng.shuffle(cases)
    for index, (kind, factor) in enumerate(cases):
        size = factor * AMPLITUDES[kind] if kind in AMPLITUDES else None
        group_count = 3 if kind == "plume" else 1
        first_index = rng.integers(len(candidate_groups) - group_count + 1)
        groups, feature = candidate_groups[first_index:][:group_count], str(rng.choice(list(healthy.features)))
        start = (WARM_UP_WINDOWS + FAULT_INTERVAL_WINDOWS * index + rng.random()) * window
        faults.append(
            Fault(kind=kind, groups=groups, feature=feature, start=start, length=FAULT_WINDOWS * window, size=size)
        )
    length = (WARM_UP_WINDOWS + FAULT_INTERVAL_WINDOWS * len(faults)) * window
    return load_scenario(name, faults=faults, length=length, seed=seed)


def run_trials(name: str, simulation: Simulation, parts: frozenset[str]) -> tuple[list[Trial], int]:
    """Scan `simulation` with the detector `parts`. Return one trial per fault, and the number of false incidents."""
    window = PERIODS_PER_WINDOW * simulation.scenario.period
    scanned = scan_site(simulation, Detector(window=window, parts=parts))
    alerts = [alert for alert in scanned.alerts if alert.kind == "anomaly"]
    alert_index = AlertIndex(alerts, window)
    trials = []
    for fault in simulation.truth:
        intervals = (interval for group in fault.groups for interval in alert_index.get_group_intervals(group))
        delays = [(interval.start - fault.start) / alert_index.window for interval in intervals]
        sizes = {factor * AMPLITUDES.get(fault.kind, 0): strength for strength, factor in STRENGTHS.items()}
        delay = min((delay for delay in delays if 0 <= delay <= FAULT_WINDOWS + 1), default=None)
        trials.append(Trial(name, fault.kind, sizes.get(fault.size), delay))
    explained = (
        event.match_alerts({scanned.status.site: alert_index}).incidents
        for event in convert_to_events(simulation.truth)
    )
    return trials, len({alert.id for alert in alerts}.difference(*explained))


def compute_recall(trials: list[Trial]) -> float:
    return mean(trial.delay is not None for trial in trials)


def format_table_rows(results: dict[str, list[Trial]], false_counts: dict[str, int]) -> Iterator[list[str]]:
    def format_cell(trials: list[Trial]) -> str:
        delays = [trial.delay for trial in trials if trial.delay is not None]
        return f"{compute_recall(trials):.2f} after {median(delays):.2f}" if delays else "0.00"

    reference_trials = next(iter(results.values()))
    yield ["Recall", *results]
    yield ["---"] * (1 + len(results))
    for field, names in (("kind", KINDS), ("strength", STRENGTHS), ("scenario", SCENARIOS)):
        for name in (name for name in names if any(getattr(trial, field) == name for trial in reference_trials)):
            yield [
                name,
                *(format_cell([t for t in trials if getattr(t, field) == name]) for trials in results.values()),
            ]
    yield [f"all {len(reference_trials)}", *map(format_cell, results.values())]
    yield ["false incidents", *(str(false_counts[variant]) for variant in results)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="faults per kind and scenario (default: 3)")
    parser.add_argument("--kinds", choices=KINDS, nargs="+", default=list(KINDS))
    parser.add_argument("--scenarios", choices=SCENARIOS, nargs="+", default=SCENARIOS)
    parser.add_argument("--whole", action="store_true", help="run only the complete detector")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    results, false_counts = defaultdict(list), defaultdict(int)
    for name in arguments.scenarios:
        simulation = Simulation(create_faulty_scenario(name, arguments.kinds, arguments.repeats, arguments.seed))
        for variant in ["whole"] if arguments.whole else VARIANTS:
            trials, incidents = run_trials(name, simulation, VARIANTS[variant])
            results[variant] += trials
            false_counts[variant] += incidents
    for row in format_table_rows(results, false_counts):
        print("|", " | ".join(f"{cell:<15}" for cell in row), "|")
    for kind in "second-mode", "relation":
        if trials := [trial for trial in results["whole"] if trial.kind == kind]:
            report_figure(f"{kind}, of {len(trials)} faults", compute_recall(trials), "recall", at_least=0.9)


if __name__ == "__main__":
    main()
