"""The recall of faults on healthy sensors, in a clean site and in one where a quarter of the sensors are broken.

A broken sensor freezes, spikes, falls to 0 or stops reporting in all its features, at random times from the first
reading on, for a quarter of the time. The broken sensors make up whole groups, and the faults of the `ablation`
benchmark are injected into the other groups. Both sites have the same noise and the same injected faults.
"""

import argparse
from collections.abc import Iterator, Sequence
from itertools import cycle, product

import numpy as np

from benchmarks.ablation import (
    PERIODS_PER_WINDOW,
    SCENARIOS,
    VARIANTS,
    Trial,
    compute_recall,
    create_faulty_scenario,
    run_trials,
)
from benchmarks.harness import report_figure
from streamdiv.simulation import Fault, Scenario, Simulation, load_scenario

INJECTED_KINDS = ("offset", "drift", "gain", "noise", "stuck", "spikes")
FAILURES = {
    "frozen": {"kind": "stuck"},
    "spiking": {"kind": "spikes", "size": 200, "probability": 0.05},
    "outage": {"kind": "override", "values": [0]},
    "silent": {"kind": "dropout"},
}
BROKEN_FRACTION = 0.25
FAILURE_WINDOWS, FAILURE_INTERVAL_WINDOWS = 3, 12
MAX_RECALL_LOSS = 0.05


def generate_failures(
    scenario: Scenario, groups: Sequence[int], failure_names: Sequence[str], rng: np.random.Generator
) -> Iterator[Fault]:
    """Yield one recurring fault for each sensor of `groups`, cycling through `failure_names`."""
    window = PERIODS_PER_WINDOW * scenario.period
    sensors = product(groups, range(1, scenario.sensors_per_group + 1))
    for (group, sensor), failure_name in zip(sensors, cycle(failure_names)):
        yield Fault(
            **FAILURES[failure_name],
            groups=[group],
            sensors=[sensor],
            feature="*",
            start=rng.uniform(0, FAILURE_INTERVAL_WINDOWS - FAILURE_WINDOWS) * window,
            length=FAILURE_WINDOWS * window,
            every=FAILURE_INTERVAL_WINDOWS * window,
            irregular=True,
        )


def run_paired_trials(
    name: str, failure_names: Sequence[str], repeats: int, seed: int
) -> tuple[list[Trial], list[Trial]]:
    """Return the trials of the injected faults in the clean site and in the contaminated site."""
    rng, group_count = np.random.default_rng([seed, 1]), load_scenario(name).groups
    broken_groups = (1 + rng.choice(group_count, round(BROKEN_FRACTION * group_count), replace=False)).tolist()
    clean = create_faulty_scenario(name, INJECTED_KINDS, repeats, seed, excluded_groups=broken_groups)
    failures = generate_failures(clean, broken_groups, failure_names, rng)
    contaminated = clean.model_copy(update={"faults": [*clean.faults, *failures]})
    clean_trials, _ = run_trials(name, Simulation(clean), VARIANTS["whole"])
    contaminated_trials, _ = run_trials(name, Simulation(contaminated), VARIANTS["whole"])
    return clean_trials, contaminated_trials[: len(clean_trials)]


def report_recall_loss(name: str, clean: list[Trial], contaminated: list[Trial], at_most: float | None = None) -> None:
    clean_recall, contaminated_recall = compute_recall(clean), compute_recall(contaminated)
    case = f"{name}, {len(clean)} faults: {clean_recall:.2f} clean, {contaminated_recall:.2f} contaminated"
    report_figure(case, clean_recall - contaminated_recall, "recall lost", at_most=at_most)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3, help="faults per kind and scenario (default: 3)")
    parser.add_argument("--scenarios", choices=SCENARIOS, nargs="+", default=SCENARIOS)
    parser.add_argument("--failures", choices=FAILURES, nargs="+", default=list(FAILURES))
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    all_clean, all_contaminated = [], []
    for name in arguments.scenarios:
        clean, contaminated = run_paired_trials(name, arguments.failures, arguments.repeats, arguments.seed)
        report_recall_loss(name, clean, contaminated)
        all_clean += clean
        all_contaminated += contaminated
    report_recall_loss("all", all_clean, all_contaminated, at_most=MAX_RECALL_LOSS)


if __name__ == "__main__":
    main()
