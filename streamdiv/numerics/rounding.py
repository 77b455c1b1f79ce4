"""Estimation of a column's resolution, or quantization step. Every `ascending` argument is sorted and finite."""

import math
from collections.abc import Sequence
from typing import Literal

import numpy as np

from streamdiv.core.errors import UserError
from streamdiv.numerics.jit import kernel
from streamdiv.numerics.points import Array

type Resolution = Literal["auto"] | float | Sequence[float]

RELATIVE_TOLERANCE = 1e-14  # smaller differences are floating-point error, as between 0.1 + 0.2 and 0.3
_MAX_DUPLICATE_FRACTION = 0.25  # isolated pairs of equal values count as ties above this
_CONSTANT_FRACTION = 0.9  # a column with more of its values at the median is treated as constant
_MAX_GAP_RATIO = 8  # of the lower quartile gap to the smallest gap, in a quantized column
_DISTINCT_VALUES_PER_STEP = 5  # for a column that is tied but not quantized; the default k
_TRIM_DIVISOR = 20  # 5% at each end


@kernel
def has_ties(ascending: Array, k: int) -> bool:
    """Return whether `ascending` has enough ties to affect a `k`-NN estimate. Large continuous samples have a few."""
    run_length = duplicate_count = 0
    for i in range(1, len(ascending)):
        run_length = run_length + 1 if ascending[i] - ascending[i - 1] <= RELATIVE_TOLERANCE * abs(ascending[i]) else 0
        duplicate_count += run_length > 0
        if run_length >= min(k, 2):
            return True
    return duplicate_count > _MAX_DUPLICATE_FRACTION * len(ascending)


def estimate_resolution(ascending: Array, d: int) -> float:
    """Return the resolution of a tied column of a `d`-dimensional sample, or infinity if it is nearly constant."""
    gaps = ascending[1:] - ascending[:-1]
    is_distinct = gaps > RELATIVE_TOLERANCE * np.abs(ascending[1:])
    median = ascending[len(gaps) // 2]
    if np.mean(np.abs(ascending - median) <= RELATIVE_TOLERANCE * abs(median)) > _CONSTANT_FRACTION:
        return math.inf
    gaps = np.sort(gaps[is_distinct])
    if gaps[0] > (step := gaps[len(gaps) // 4]) / _MAX_GAP_RATIO:
        return float(f"{step:.3g}")
    # The values are repeated but not quantized, as with sample-and-hold or clipping at zero.
    return round_to_power_of_two(compute_trimmed_range(ascending) * (_DISTINCT_VALUES_PER_STEP / len(gaps)) ** (1 / d))


def compute_trimmed_range(ascending: Array) -> float:
    """Return the range of `ascending` without its lowest and highest 5%."""
    trim_count = len(ascending) // _TRIM_DIVISOR
    return float(ascending[-1 - trim_count] - ascending[trim_count])


def round_to_power_of_two(step: float) -> float:
    """Round `step` to a power of two, so that similar samples get the same value. Return infinity for zero."""
    return 2.0 ** round(math.log2(step)) if step > 0 else math.inf


def parse_resolution(resolution: Resolution, d: int) -> tuple[float, ...] | None:
    """Validate `resolution`, and return it as one step for each of `d` axes, or None for "auto"."""
    if isinstance(resolution, str) and resolution == "auto":
        return None
    steps = np.ravel(resolution)
    if steps.dtype.kind not in "iuf" or len(steps) not in (1, d) or not (np.isfinite(steps) & (steps >= 0)).all():
        raise UserError(f'resolution must be "auto", or a step of 0 or more for one or {d} axes, not {resolution!r}')
    return tuple(map(float, np.broadcast_to(steps, d)))
