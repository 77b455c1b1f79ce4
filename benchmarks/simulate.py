"""Simulator throughput, in memory and to a file. Publishing to a broker shares its code with `replay`.

In memory, the baseline is a loop over `random.gauss` that generates similar readings one at a time. For a file, it is
pandas writing readings that already exist, whereas the simulator's time includes generating them.
"""

import math
import random
import tempfile
from collections import deque
from pathlib import Path

import pandas as pd

from benchmarks.harness import measure_best_time, report_comparison
from streamdiv.offline.simulation_files import write_simulation
from streamdiv.simulation import Scenario, Simulation, load_scenario

SCENARIOS = {
    "2,000 sensors": Scenario(groups=200, sensors_per_group=10, features=3, period="1s", length="10m"),
    "100,000 sensors": Scenario(groups=10_000, sensors_per_group=10, features=3, period="5s", length="1m"),
    "one sensor": Scenario(groups=1, sensors_per_group=1, features=3, length="30d"),
    "30 features": Scenario(features=30, length="2d"),
    "building: jitter, loss, rounding and faults": load_scenario("building"),
}


def time_python_loop(features: int, steps: int = 200, sensors: int = 50) -> float:
    """Return the seconds per reading of a pure Python generator."""

    def generate_readings():
        noise = [[0.0] * features for _ in range(sensors)]
        for step in range(steps):
            cycle = 20 + 2 * math.cos(step / 100)
            for sensor, sensor_noise in enumerate(noise):
                sensor_noise[:] = (0.5 * previous + random.gauss(0, 0.87) for previous in sensor_noise)
                yield step, sensor, [cycle + 0.2 * value for value in sensor_noise]

    return measure_best_time(lambda: deque(generate_readings(), 0)) / (steps * sensors)


def report_in_memory_speed(name: str, simulation: Simulation) -> None:
    count = sum(map(len, simulation))
    seconds, baseline_seconds = (
        measure_best_time(lambda: deque(simulation, 0)),
        count * time_python_loop(len(simulation.features)),
    )
    report_comparison(f"simulate, {name}", seconds, "Python loop", baseline_seconds, count=count, unit="readings")


def report_file_speed(simulation: Simulation, path: Path) -> None:
    readings = simulation.readings()
    columns = {
        "time": pd.to_datetime(readings.time, unit="us", utc=True),
        "sensor": pd.Series([sensor.name for sensor in readings.sensors]).array[readings.sensor],
        "group": pd.Series([sensor.group for sensor in readings.sensors]).array[readings.sensor],
    }
    frame = pd.DataFrame(columns | dict(zip(readings.features, readings.values.T, strict=True)))
    write = frame.to_csv if path.suffix == ".csv" else frame.to_parquet
    seconds, baseline_seconds = (
        measure_best_time(lambda: write_simulation(simulation, path)),
        measure_best_time(lambda: write(path, index=False), 1),
    )
    case = f"simulate --out {path.name}, {len(readings):,} readings"
    report_comparison(case, seconds, "pandas", baseline_seconds, count=len(readings), unit="readings")


def main() -> None:
    for name, scenario in SCENARIOS.items():
        report_in_memory_speed(name, Simulation(scenario))
    with tempfile.TemporaryDirectory() as output_directory:
        for name in "demo", "building":
            for suffix in ".parquet", ".csv":
                report_file_speed(Simulation(load_scenario(name)), Path(output_directory, name + suffix))


if __name__ == "__main__":
    main()
