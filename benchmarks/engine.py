"""Detector throughput against River's half-space trees, on one core each.

The workload is 2,000 sensors in groups of 10, with 3 features at 1 Hz and a 5-minute window, timed after the warm-up.
The baseline is `MinMaxScaler | HalfSpaceTrees` with River's defaults and one model per group, which scores and then
learns each reading, also after its warm-up. The other cases vary the site's size and shape. Both sides
are timed by CPU time, and River before and after each case, since the speed of a shared machine drifts.
"""

import time
from collections.abc import Iterator
from itertools import chain

import numpy as np
from river import anomaly, preprocessing

from benchmarks.harness import report_comparison
from streamdiv import Detector, Readings
from streamdiv.core.times import to_micros
from streamdiv.simulation import Scenario, Simulation

WARM_UP_WINDOWS = 8
FULL_HISTORY_WINDOWS = 48
REFERENCE_TARGET, SHAPE_TARGET = 50, 15


def create_workload(groups=200, sensors_per_group=10, features=3, length="50m", period="1s", **options) -> Simulation:
    return Simulation(
        Scenario(
            groups=groups,
            sensors_per_group=sensors_per_group,
            features=features,
            period=period,
            length=length,
            **options,
        )
    )


def measure_river_seconds_per_reading(features: int = 3, groups: int = 20, timed_count: int = 20_000) -> float:
    """Time River on a small site, since its cost per reading does not depend on the number of groups."""
    readings = create_workload(groups, features=features, length=f"{30 + timed_count // (10 * groups)}s").readings()
    models = [preprocessing.MinMaxScaler() | anomaly.HalfSpaceTrees(seed=0) for _ in range(groups)]
    rows = [
        (models[sensor // 10], dict(zip(readings.features, values, strict=True)))
        for sensor, values in zip(readings.sensor.tolist(), readings.values.tolist(), strict=True)
    ]
    for model, x in rows[:-timed_count]:
        model.learn_one(x)
    start_time = time.process_time()
    for model, x in rows[-timed_count:]:
        model.score_one(x)
        model.learn_one(x)
    return (time.process_time() - start_time) / timed_count


def warm_up_detector(simulation: Simulation, windows=WARM_UP_WINDOWS) -> tuple[Detector, Iterator[Readings]]:
    """Return a single-threaded detector that has seen `windows` windows, and the remaining batches."""
    detector, batches = Detector(window="5m", threads=1), iter(simulation)
    warm_up_end = simulation.start + windows * to_micros(detector.window)
    while (readings := next(batches)).time[-1] < warm_up_end:
        detector.update(readings)
    split_index = int(np.argmax(readings.time >= warm_up_end))
    detector.update(readings[:split_index])
    return detector, chain([readings[split_index:]], batches)


def measure_seconds_per_reading(simulation: Simulation, windows=WARM_UP_WINDOWS, batch_size=None) -> float:
    detector, remaining_batches = warm_up_detector(simulation, windows)
    elapsed, reading_count, has_scores = 0.0, 0, False
    for readings in remaining_batches:
        batches = (
            [readings[i : i + batch_size] for i in range(0, len(readings), batch_size)] if batch_size else [readings]
        )
        start_time = time.process_time()
        ticks = [tick for batch in batches for tick in detector.update(batch).ticks]
        elapsed, reading_count = elapsed + time.process_time() - start_time, reading_count + len(readings)
        has_scores |= any(np.isfinite(tick.scores).any() for tick in ticks)
    assert has_scores, "the detector was still warming up"
    return elapsed / reading_count


def main() -> None:
    for group_count in 1, 2:  # compile before timing
        Detector(window="1m").update(create_workload(group_count, 2, length="15m").readings())

    def compare_with_river(name: str, simulation: Simulation, target=SHAPE_TARGET, **options) -> None:
        river_seconds = measure_river_seconds_per_reading(len(simulation.features)) / 2
        seconds = measure_seconds_per_reading(simulation, **options)
        river_seconds += measure_river_seconds_per_reading(len(simulation.features)) / 2
        report_comparison(name, seconds, "River", river_seconds, unit="readings", target=target)

    compare_with_river("Detector, 2,000 sensors in groups of 10", create_workload(), REFERENCE_TARGET)
    compare_with_river("  with full histories", create_workload(length="250m"), windows=FULL_HISTORY_WINDOWS)
    compare_with_river("  one sensor a group", create_workload(500, 1))
    compare_with_river("  200 sensors a group", create_workload(5, 200))
    compare_with_river("  30 features", create_workload(20, 10, 30))
    compare_with_river("  sparse and irregular", create_workload(period="10s", jitter=0.4, loss=0.3))
    compare_with_river("  12 sensors", create_workload(4, 3, length="5h"))
    compare_with_river("  one machine, 8 features", create_workload(1, 1, 8, length="24h"))
    compare_with_river("  batches of one", create_workload(4, 10, length="1h"), batch_size=1)


if __name__ == "__main__":
    main()
