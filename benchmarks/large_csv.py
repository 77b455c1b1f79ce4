"""Time and memory of `scan` for a 5 GB CSV ordered by sensor, and for a tenth of it. Needs 12 GB of temporary space."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks.harness import report_figure
from streamdiv.inputs.tabular.sql import connect_database, quote_literal

SLOW = True
SENSOR_COUNT = 200
BYTES_PER_ROW = 56


def write_csv(path: Path, gigabytes: float) -> None:
    step_count = round(gigabytes * 1e9 / BYTES_PER_ROW / SENSOR_COUNT)
    with connect_database() as database:
        database.execute(f"""
            COPY (
                SELECT strftime(make_timestamp((1767225600 + i % {step_count} * 10) * 1000000), '%xT%XZ') AS time,
                       'probe-' || 1000 + i // {step_count} AS sensor, 'g' || 100 + i // {step_count} // 10 AS "group",
                       (20 + 3 * sin(i % {step_count} / 1375) + random())::DECIMAL(4, 2) AS temperature,
                       (45 + 4 * random())::DECIMAL(4, 2) AS humidity, (1005 + random())::DECIMAL(6, 2) AS pressure
                FROM range({step_count * SENSOR_COUNT}) AS _(i)
            ) TO {quote_literal(str(path))}
        """)


def measure_scan(gigabytes: float) -> tuple[float, float]:
    """Return the wall time and the CPU time in seconds."""
    with tempfile.TemporaryDirectory() as directory:
        write_csv(path := Path(directory, "large.csv"), gigabytes)
        start_time = time.perf_counter()
        command = [sys.executable, "-m", "streamdiv", "scan", path, "--window", "1h", "--out", Path(directory, "out")]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            _, status, usage = os.wait4(process.pid, 0)
        wall_seconds = time.perf_counter() - start_time
        assert status == 0, "the scan failed"
        size = f"{path.stat().st_size / 1e9:.2f} GB"
    report_figure(f"scan of {size}", wall_seconds, "s")
    report_figure(
        "  peak memory", usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024), "MB", at_most=1000
    )
    return wall_seconds, usage.ru_utime + usage.ru_stime


def main() -> None:
    gigabytes = float(sys.argv[1]) if len(sys.argv) > 1 else 5
    small_wall_seconds, small_cpu_seconds = measure_scan(gigabytes / 10)
    full_wall_seconds, full_cpu_seconds = measure_scan(gigabytes)
    report_figure("full size relative to a tenth, in wall time", full_wall_seconds / small_wall_seconds, "×")
    report_figure("  in CPU time", full_cpu_seconds / small_cpu_seconds, "×")


if __name__ == "__main__":
    main()
