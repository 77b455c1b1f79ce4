"""The wall clock. Detectors see it only through journal entries."""

import time


def get_wall_time() -> int:
    """Return the time in microseconds since the epoch."""
    return time.time_ns() // 1000
