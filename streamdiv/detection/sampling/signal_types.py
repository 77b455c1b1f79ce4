"""Recognizing a series' signal type, and converting its readings to the quantity that is scored."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.core.times import HOUR
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import INFINITY, MAX_COUNT, Entity, Row, define_table
from streamdiv.detection.state.topology import ANGLE, COUNTER, GAUGE
from streamdiv.numerics.jit import inline_kernel, leaf_kernel


class SignalTypeParameters(NamedTuple):
    counter_min_rises: int = WINDOW_SLOTS
    """One window of increases: a gauge rarely rises for that long without a decrease."""
    counter_rises_per_fall: int = 500
    """A counter may have one glitch in this many increases."""
    counter_reset_ratio: float = 0.1
    """A decrease to less than this fraction is a reset."""
    counter_rises_per_reset: int = 4
    """A signal that returns to zero more often than this is switching on and off."""
    angle_min_wraps: int = 4
    """Crossings of north that identify an angle."""
    angle_wrap_degrees: int = 300
    """A larger step is such a crossing."""
    angle_margin_degrees: int = 15
    """An angle has come this close to both 0 and 360."""


PARAMETERS = SignalTypeParameters()

TYPE_EVIDENCE = define_table(
    Entity.SERIES,
    "type_evidence",
    rise_count=np.int32(0),
    fall_count=np.int32(0),
    reset_count=np.int32(0),
    wrap_count=np.int32(0),
    minimum=INFINITY,  # of the raw readings
    maximum=-INFINITY,
    inferred_type=np.int8(GAUGE),
)


@leaf_kernel
def is_counter(minimum: float, rise_count: int, fall_count: int) -> bool:
    is_monotonic = fall_count <= rise_count // PARAMETERS.counter_rises_per_fall
    return minimum >= 0 and rise_count >= PARAMETERS.counter_min_rises and is_monotonic


@inline_kernel
def infer_signal_type(evidence: Row, readings: Row) -> int:
    """Add the current slot's `readings` to `evidence`, and return the signal type that it indicates."""
    change = readings.value - readings.previous_value
    is_reset = readings.value < PARAMETERS.counter_reset_ratio * readings.previous_value
    is_reset &= evidence.rise_count >= PARAMETERS.counter_rises_per_reset * evidence.reset_count
    evidence.reset_count = min(evidence.reset_count + is_reset, MAX_COUNT)
    evidence.rise_count = min(evidence.rise_count + (change > 0), MAX_COUNT)
    evidence.fall_count = min(evidence.fall_count + (change < 0 and not is_reset), MAX_COUNT)
    evidence.wrap_count = min(evidence.wrap_count + (abs(change) > PARAMETERS.angle_wrap_degrees), MAX_COUNT)
    evidence.minimum, evidence.maximum = min(evidence.minimum, readings.low), max(evidence.maximum, readings.high)
    margin = PARAMETERS.angle_margin_degrees
    spans_circle = 0 <= evidence.minimum < margin and 360 - margin < evidence.maximum <= 360
    if spans_circle and evidence.wrap_count >= PARAMETERS.angle_min_wraps and evidence.fall_count > 0:
        return ANGLE
    return COUNTER if is_counter(evidence.minimum, evidence.rise_count, evidence.fall_count) else GAUGE


@inline_kernel
def convert_reading(sample: Row, readings: Row, site_value: float) -> float:
    """Return a gauge's value, a counter's rate per hour or an unwrapped angle."""
    if sample.signal_type == COUNTER:
        if not readings.value >= readings.previous_value:
            return np.nan
        return float((readings.value - readings.previous_value) * HOUR / (readings.time - readings.previous_time))
    if sample.signal_type == ANGLE:
        center = sample.value if math.isnan(site_value) else site_value
        return float(readings.value if math.isnan(center) else center + (readings.value - center + 180) % 360 - 180)
    return float(readings.value)
