"""The checks of values that are reached by an impossible jump: spikes, sentinels and implausible values."""

import math

import numpy as np

from streamdiv.detection.health.outputs import IMPLAUSIBLE, OUTAGE, PASSED, SPIKES, SUSPECT
from streamdiv.detection.health.parameters import PARAMETERS
from streamdiv.detection.state.slots import NEVER
from streamdiv.detection.state.tables import MAX_COUNT, NAN, Entity, Row, define_table
from streamdiv.numerics.jit import inline_kernel

JUMPS = define_table(
    Entity.SERIES,
    "jumps",
    anchor=NAN,  # the last good value
    start_slot=np.int64(NEVER),
    sample_count=np.int32(0),  # since the jump away from `anchor`
    spike_count=np.int32(0),
    spike_slot=np.int64(NEVER),  # of the last spike
)


@inline_kernel
def compute_jump_threshold(summary: Row) -> float:
    """Return the smallest impossible step. It is relative to the typical series, so a faulty one cannot raise it."""
    if summary.typical_step == 0:
        return np.inf
    step_limit = PARAMETERS.jump_steps * max(summary.typical_step, summary.resolution / 3)
    return float(max(PARAMETERS.jump_ranges * summary.typical_range, step_limit))


@inline_kernel
def is_jump(jumps: Row, sample: Row, summary: Row, has_bursts: bool) -> bool:
    """Return whether `sample` is impossibly far from the last good value."""
    distance = sample.value - jumps.anchor
    if not abs(distance) > compute_jump_threshold(summary) or (has_bursts and distance > 0):
        return False
    has_peers = summary.peer_count >= PARAMETERS.min_peers
    if has_peers and abs(sample.value - summary.median) < abs(jumps.anchor - summary.median):
        jumps.sample_count = max(jumps.sample_count, 1)  # the anchor was the wrong value
        return False
    return bool(jumps.sample_count > 0 or not math.isnan(sample.step))  # after a gap any value is possible


@inline_kernel
def record_return(jumps: Row, sample: Row, recurrence_slots: int) -> None:
    """Record a plausible `sample`. If it ends a short jump, that was a spike."""
    if 0 < jumps.sample_count <= PARAMETERS.jump_samples:
        is_recurring = sample.slot - jumps.spike_slot <= recurrence_slots
        jumps.spike_count, jumps.spike_slot = min(jumps.spike_count + 1, MAX_COUNT) if is_recurring else 1, sample.slot
    jumps.anchor, jumps.sample_count = sample.value, 0


@inline_kernel
def classify_jump(jumps: Row, sample: Row, run_length: int, is_impossible: bool, recurrence_slots: int) -> int:
    """Return the check of a `sample` that has jumped or, with `is_impossible`, is outside its physical range."""
    jumps.start_slot = jumps.start_slot if jumps.sample_count else sample.slot
    jumps.sample_count = min(jumps.sample_count + 1, MAX_COUNT)
    is_short = jumps.sample_count <= PARAMETERS.jump_samples
    if (
        jumps.spike_count >= PARAMETERS.spike_count - 1
        and sample.slot - jumps.spike_slot <= recurrence_slots
        and is_short
    ):
        return SPIKES
    if is_impossible and jumps.sample_count > 1:
        return IMPLAUSIBLE
    if is_short:
        return SUSPECT
    if run_length >= PARAMETERS.jump_samples:  # a sentinel
        return OUTAGE
    if jumps.spike_count >= PARAMETERS.spike_count and sample.slot - jumps.spike_slot <= recurrence_slots:
        return IMPLAUSIBLE
    jumps.anchor, jumps.sample_count = sample.value, 0  # it stays there and varies, so it may be real
    return PASSED
