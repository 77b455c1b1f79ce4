"""Event time divided into slots. Slots are numbered from the epoch, and include their end but not their start."""

from collections.abc import Callable
from datetime import timedelta
from typing import Any

from streamdiv.core.times import to_micros
from streamdiv.numerics.jit import leaf_kernel

WINDOW_SLOTS = 48
HOP_SLOTS = WINDOW_SLOTS // 4  # from one tick to the next
NEVER = -(2**61)  # before any slot or time, with headroom for arithmetic
FOREVER = 2**62


def compute_slots(times: Any, window: int) -> Any:
    """Return the slot of each of `times`. `times` and `window` are in microseconds."""
    return -(-times * WINDOW_SLOTS // window)


compute_slot: Callable[[int, int], int] = leaf_kernel(compute_slots)


def compute_end_time(slot: int, window: int) -> int:
    """Return the end of `slot` in microseconds since the epoch."""
    return int(slot) * window // WINDOW_SLOTS


def count_slots(duration: timedelta | None, window: int) -> int:
    return to_micros(duration) * WINDOW_SLOTS // window if duration else 0
