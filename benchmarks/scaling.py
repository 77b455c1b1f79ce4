"""Time per reading and memory per series as one site grows from 1,000 to 100,000 sensors.

The sites are those of `engine`, except for their size and a period of 6 s, on one core, timed after the warm-up. The
speed of a shared machine drifts, so the smallest site is timed again between chunks of each larger one. Memory is the
size of all the detector's arrays divided by the number of series. The run takes a few minutes and 10 GB.
"""

import os
import time

from benchmarks.engine import create_workload, warm_up_detector
from benchmarks.harness import report_figure
from streamdiv import Detector, Readings

SLOW = True
MIN_SENSOR_COUNT = 1_000
CHUNK_READINGS = 500_000


def create_site(sensor_count: int) -> tuple[Detector, list[Readings]]:
    detector, batches = warm_up_detector(create_workload(sensor_count // 10, period="6s"))
    return detector, list(batches)


def time_updates(detector: Detector, batches: list[Readings]) -> float:
    start_time = time.perf_counter()
    for batch in batches:
        detector.update(batch)
    return time.perf_counter() - start_time


def measure_series_kilobytes(detector: Detector) -> float:
    byte_count = sum(array.nbytes for array in detector._state.arrays.values())
    return byte_count / len(detector.list_series_totals()) / 1000


def main() -> None:
    small_detector, small_batches = create_site(MIN_SENSOR_COUNT)
    small_snapshot = small_detector.snapshot()
    for sensor_count in 10_000, 100_000:
        large_detector, batches = create_site(sensor_count)
        all_cores_seconds = time_updates(Detector.restore(large_detector.snapshot()), batches)
        batches_per_chunk = max(CHUNK_READINGS // len(batches[0]), 1)
        chunks = [batches[start : start + batches_per_chunk] for start in range(0, len(batches), batches_per_chunk)]
        large_seconds = small_seconds = 0.0
        for chunk in chunks:
            large_seconds += time_updates(large_detector, chunk)
            small_seconds += time_updates(Detector.restore(small_snapshot, threads=1), small_batches)
        cost = large_seconds / sum(map(len, batches))
        small_cost = small_seconds / sum(map(len, small_batches)) / len(chunks)
        report_figure(f"{sensor_count:,} sensors, per reading", cost * 1e6, "µs")
        case = f"  relative to the {small_cost * 1e6:.2f} µs of {MIN_SENSOR_COUNT:,} sensors"
        report_figure(case, cost / small_cost, "×", at_most=1.3)
        report_figure(
            f"  speedup on all {os.process_cpu_count()} cores", large_seconds / all_cores_seconds, "×", at_least=1.5
        )
        report_figure("  memory per series", measure_series_kilobytes(large_detector), "KB", at_most=10)
    alone_detector, _ = warm_up_detector(create_workload(10_000, 1, period="6s"))
    report_figure("memory per series, one sensor a group", measure_series_kilobytes(alone_detector), "KB", at_most=14)


if __name__ == "__main__":
    main()
