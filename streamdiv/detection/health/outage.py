"""The outage check: zero while the working peers produce."""

import numpy as np

from streamdiv.detection.health.parameters import PARAMETERS
from streamdiv.detection.state.tables import MAX_COUNT, Entity, Row, define_table
from streamdiv.numerics.jit import inline_kernel

OUTAGES = define_table(
    Entity.SERIES,
    "outage",
    was_producing=np.False_,  # at its last nonzero sample, and the site has not been idle since
    sample_count=np.int32(0),  # consecutive failed samples
)


@inline_kernel
def is_zero(value: float, summary: Row) -> bool:
    return bool(abs(value) <= PARAMETERS.zero_fraction * max(summary.median, 0.0) or value == 0)


@inline_kernel
def check_outage(outage: Row, value: float, summary: Row) -> bool:
    """Return whether `value` is zero although sensors of this feature are never idle while their peers produce."""
    if not summary.is_producing or not is_zero(value, summary):
        outage.was_producing = summary.is_producing and value > PARAMETERS.production_fraction * summary.peak
        outage.sample_count = 0
        return False
    has_floor = -summary.trough <= PARAMETERS.zero_fraction * summary.peak
    is_fleet = summary.coherence >= PARAMETERS.outage_coherence and summary.idle_rate <= PARAMETERS.max_idle_rate
    # When most are at zero, the few that are not may be the faulty ones, as at night. Then it must have dropped there.
    is_outage = has_floor and is_fleet and (outage.was_producing or summary.zero_fraction <= 0.5)
    outage.sample_count = min(outage.sample_count + 1, MAX_COUNT) if is_outage else 0
    return bool(is_outage)
