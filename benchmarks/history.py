"""The daemon's history of 10,000 sensors that report one feature every 15 minutes: 32 days written, and 30 read back.

Values are random, which compress worse than real ones. It takes about a minute.
"""

import tempfile
import time
from pathlib import Path

from benchmarks.harness import report_figure
from streamdiv.core.times import DAY, HOUR
from streamdiv.daemon.settings import DaemonSettings
from streamdiv.store.backends.directory import open_directory
from streamdiv.store.history.tiers import MAX_TIME, read_series, record_annotations
from streamdiv.web.history import build_history_view
from streamdiv.web.responses import encode_json
from tests.store.test_history import KEY, make_annotations

SLOW = True
SENSOR_COUNT, DAY_COUNT, WRITE_INTERVAL = 10_000, 32, 3 * HOUR


def main() -> None:
    limits, write_seconds, value_count = DaemonSettings().history_limits, 0.0, 0
    with tempfile.TemporaryDirectory() as directory, open_directory(Path(directory)) as store:
        for start in range(0, DAY_COUNT * DAY, WRITE_INTERVAL):
            annotations = make_annotations(start, WRITE_INTERVAL, HOUR // 4, SENSOR_COUNT)
            start_time = time.process_time()
            with store.database.begin_write() as transaction:
                record_annotations(transaction, "default", [annotations], limits, MAX_TIME)
            write_seconds += time.process_time() - start_time
            value_count += len(annotations.time)
        start_time = time.perf_counter()
        with store.database.begin_read() as transaction:
            rows = read_series(transaction, "default", KEY, (DAY_COUNT - 30) * DAY, None)
        encode_json(build_history_view("t1", "level", rows, 2000))
        report_figure(
            f"a month of one sensor, {len(rows)} rows", 1e3 * (time.perf_counter() - start_time), "ms", at_most=1000
        )
        report_figure("CPU time per value written", 1e6 * write_seconds / value_count, "µs")
        report_figure("disk", sum(path.stat().st_size for path in Path(directory).iterdir()) / 1e6, "MB")


if __name__ == "__main__":
    main()
