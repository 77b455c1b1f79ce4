"""The run time of `evaluate`, compared with one scan of the same Parquet file, excluding startup.

`evaluate` runs one baseline scan and one scan per set of injected faults, which is a lower bound on its time. The
second line of each case compares its time per scan with a plain scan.
"""

import tempfile
from pathlib import Path

from benchmarks.harness import measure_best_time, report_comparison, report_figure
from streamdiv import read
from streamdiv.detection.settings import DetectionSettings
from streamdiv.offline.evaluation.evaluate import InjectionPlan, evaluate_recording
from streamdiv.offline.scan import scan
from streamdiv.offline.simulation_files import write_simulation
from streamdiv.simulation import Scenario, Simulation

SCENARIOS = {
    "one group, 3 days": Scenario(groups=1, length="3d"),
    "36 sensors, a week": Scenario(length="7d"),
    "1,000 sensors, 2 days": Scenario(groups=250, length="2d"),
}


def measure_scenario(name: str, simulation: Simulation, path: Path) -> None:
    settings, progress_updates, results = DetectionSettings(window="1h"), [], []
    with read(write_simulation(simulation, path).readings) as recording:
        scan_seconds = measure_best_time(lambda: scan(recording, settings, simulation.layout), repeats=2)
        evaluate_seconds = measure_best_time(
            lambda: results.append(
                evaluate_recording(
                    recording, settings, simulation.layout, InjectionPlan(), on_progress=progress_updates.append
                )
            ),
            repeats=1,
        )
        scan_count, fault_count = 1 + len(progress_updates), sum(case.tried for case in results[0].faults)
        report_figure(f"evaluate, {name}: {fault_count} faults in {scan_count} scans", evaluate_seconds, "s")
        report_comparison(
            "  per scan", evaluate_seconds / scan_count, "scan", scan_seconds, count=len(recording), unit="readings"
        )


def main() -> None:
    with tempfile.TemporaryDirectory() as directory:
        for name, scenario in SCENARIOS.items():
            measure_scenario(name, Simulation(scenario), Path(directory, "readings.parquet"))


if __name__ == "__main__":
    main()
