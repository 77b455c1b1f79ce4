"""False incidents on healthy networks, as a multiple of the budget.

The networks have 5 to 500 groups, daily cycles, shared weather, jitter and loss. Their noise is autocorrelated
(φ = 0.95), rounded to its own deviation, or heavy-tailed (3 degrees of freedom). The window is an hour. A run lasts a
multiple of `false_alarm_every`, which is the expected incident count; its sampling error is about its square root.
`--full` runs each kind of noise at every size and budget, for longer, and takes over an hour.
"""

import argparse
from datetime import timedelta
from itertools import product

from benchmarks.harness import report_figure
from streamdiv import Detector
from streamdiv.core.times import parse_duration
from streamdiv.offline.evaluation.baseline import Baseline
from streamdiv.offline.scan import scan_site
from streamdiv.simulation import Feature, Scenario, Simulation

BUDGETS = ("1d", "7d", "30d")
NOISE_MODELS = {
    "autocorrelated": {"autocorrelation": 0.95},
    "rounded": {"resolution": 0.2},
    "heavy-tailed": {"tails": 3},
    "all three": {"autocorrelation": 0.95, "resolution": 0.2, "tails": 3},
}
DEFAULT_RUNS = [
    *((5, noise, "7d", 5) for noise in NOISE_MODELS),
    (5, "all three", "1d", 20),
    (5, "all three", "30d", 5),
    (50, "all three", "1d", 10),
    (50, "all three", "7d", 5),
    (500, "all three", "1d", 5),
]


def create_healthy_simulation(
    groups: int, length: timedelta, seed: int, resolution: float = 0, **noise: float
) -> Simulation:
    features = dict.fromkeys(("a", "b"), Feature(noise=0.2, resolution=resolution))
    settings = {"groups": groups, "sensors_per_group": 2, "period": "2m", "length": length, "features": features}
    return Simulation(Scenario(**settings, **noise, correlation=0.5, jitter=0.5, loss=0.02, seed=seed))


def report_false_incidents(groups: int, noise: str, budget: str, budget_count: int, seed: int) -> None:
    interval = parse_duration(budget)
    length = budget_count * interval + timedelta(hours=8)  # allows for the warm-up
    simulation = create_healthy_simulation(groups, length, seed, **NOISE_MODELS[noise])
    site = Baseline(scan_site(simulation, Detector(window="1h", false_alarm_every=interval))).build_summary()
    expected_count = site.judged / interval
    case = f"{groups} groups, {noise}, one in {budget}: {site.incidents} incidents (budget: {expected_count:.0f})"
    report_figure(case, site.incidents / expected_count, "× budget", at_most=2)
    if site.silences:
        report_figure("  silence incidents", site.silences, at_most=0)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--full", action="store_true", help="every size, noise and budget, unless restricted below")
    parser.add_argument("--groups", type=int, nargs="+")
    parser.add_argument("--noise", choices=NOISE_MODELS, nargs="+")
    parser.add_argument("--budget", nargs="+", metavar="DURATION")
    parser.add_argument("--lasting", type=int, default=20, metavar="N", help="run length in budgets (default: 20)")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    runs = DEFAULT_RUNS
    if arguments.full or arguments.groups or arguments.noise or arguments.budget:
        sizes, noises = arguments.groups or (5, 50, 500), arguments.noise or NOISE_MODELS
        runs = product(sizes, noises, arguments.budget or BUDGETS, [arguments.lasting])
    for run in runs:
        report_false_incidents(*run, arguments.seed)


if __name__ == "__main__":
    main()
