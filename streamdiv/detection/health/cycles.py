"""Lasting shifts in what a switch does once per cycle: its period, and its level within a state."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.state.tables import Row, define_record
from streamdiv.numerics.jit import noinline_kernel


class CycleParameters(NamedTuple):
    min_cycles: int = 24
    """Cycles from which their spread is known."""
    memory_cycles: int = 256
    sigmas: float = 4.0
    shifted_cycles: int = 4
    """Consecutive cycles that must deviate to one side. A defrost or a restocked freezer disturbs fewer."""
    new_normal_cycles: int = 256
    """A shift that lasts this long is the new normal."""
    min_period_change: float = math.log(2)
    """Thermostats follow the weather and the load by less than this."""
    min_level_change: float = math.log(1.15)
    """Power follows the mains voltage by less than this."""


PARAMETERS = CycleParameters()

CYCLE_METRIC = define_record(  # in natural logarithms
    count=np.int32(0),
    mean=np.float32(0),
    variance=np.float32(0),
    latest=np.float32(0),
    run=np.int32(0),  # consecutive cycles that deviate; negative if they are lower
    run_slot=np.int64(0),  # when the first of those began
)


@noinline_kernel
def update_metric(metric: Row, value: float, min_change: float, start_slot: int) -> None:
    """Add the logarithmic `value` of a cycle that began at `start_slot`. A shift that is reported is not learned."""
    deviation, metric.latest = value - metric.mean, value
    threshold = max(PARAMETERS.sigmas * math.sqrt(metric.variance), min_change)
    if metric.count >= PARAMETERS.min_cycles and abs(deviation) > threshold:
        if metric.run * deviation <= 0:
            metric.run, metric.run_slot = 0, start_slot
        metric.run += 1 if deviation > 0 else -1
        if abs(metric.run) > 1:
            return
        deviation = math.copysign(threshold, deviation)
    else:
        metric.run = 0
    metric.count = min(metric.count + 1, PARAMETERS.memory_cycles)
    rate = 1 / metric.count
    metric.mean += rate * deviation
    metric.variance = (1 - rate) * (metric.variance + rate * deviation * deviation)
