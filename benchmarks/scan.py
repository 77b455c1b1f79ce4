"""Throughput of `scan` by CPU time, compared with River's half-space trees.

The large workload and River's model are those of `benchmarks.engine`. The small site has 12 sensors with one reading
per slot. River gets its readings in memory and writes no output. The time of a minimal scan is subtracted as start-up.
"""

import tempfile
from pathlib import Path

from benchmarks.engine import create_workload, measure_river_seconds_per_reading
from benchmarks.harness import measure_best_time, read_child_cpu_time, report_comparison, run_cli
from streamdiv import read
from streamdiv.offline.simulation_files import write_simulation


def measure_scan_seconds(file: Path, options: list[str | Path], repeats: int = 1) -> float:
    return measure_best_time(lambda: run_cli("scan", file, "--window", "5m", *options), repeats, read_child_cpu_time)


def main() -> None:
    cases = (
        ("2,000 sensors, Parquet", "large.parquet", create_workload(), 30),
        ("2,000 sensors, CSV", "large.csv", create_workload(), None),
        ("12 sensors, Parquet", "small.parquet", create_workload(12, 1, length="48h", period="6s"), 8),
    )
    with tempfile.TemporaryDirectory() as directory_name:
        directory = Path(directory_name)
        variants = {"": [], ", with --out": ["--out", directory / "out"]}
        write_simulation(create_workload(4, 3, length="1h", period="10s"), minimal_file := directory / "minimal.csv")
        startup_seconds = {name: measure_scan_seconds(minimal_file, options, 3) for name, options in variants.items()}
        for case, file_name, simulation, target in cases:
            write_simulation(simulation, file := directory / file_name)
            with read(file) as recording:
                count = len(recording)
            for name, options in variants.items():
                seconds = (measure_scan_seconds(file, options) - startup_seconds[name]) / count
                river_seconds = measure_river_seconds_per_reading()
                report_comparison(
                    f"scan of {case}{name}", seconds, "River", river_seconds, unit="readings", target=target
                )


if __name__ == "__main__":
    main()
