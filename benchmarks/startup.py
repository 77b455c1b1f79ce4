"""The wall time of a command, from interpreter start to exit.

The baselines are an empty Python program for `--help`, and an import of River's anomaly detectors for a scan.
The small scan reads 27,000 readings from CSV and writes its report. The first run has an empty Numba cache.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import measure_best_time, report_comparison, report_figure, run_cli


def run_python(code: str) -> None:
    subprocess.run([sys.executable, "-c", code], check=True)


def main() -> None:
    help_seconds = measure_best_time(lambda: run_cli("--help"), repeats=7)
    report_figure("--help", help_seconds, "s", at_most=0.3)
    empty_seconds = measure_best_time(lambda: run_python(""), repeats=7)
    report_comparison("  against an empty program", help_seconds, "Python", empty_seconds, unit="runs")
    with tempfile.TemporaryDirectory() as name:
        directory = Path(name)
        run_cli("simulate", "demo", "--out", directory / "small.csv")
        environment = os.environ | {"NUMBA_CACHE_DIR": str(directory / "cache")}

        def run_scan() -> None:
            run_cli("scan", directory / "small.csv", "--out", directory / "out", env=environment)

        cold_seconds, warm_seconds = measure_best_time(run_scan, repeats=1), measure_best_time(run_scan)
    report_figure("small scan", warm_seconds, "s", at_most=2)
    import_seconds = measure_best_time(lambda: run_python("import river.anomaly"))
    report_comparison("  against an import", warm_seconds, "River", import_seconds, unit="runs")
    report_figure("first scan, with compilation", cold_seconds, "s", at_most=30)


if __name__ == "__main__":
    main()
