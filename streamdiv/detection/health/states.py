"""Recognizing switches: signals with a few states, such as a door contact, a fan speed or an appliance's power.

Each use of such a device is an outlier to the statistics, so they skip these series.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.state.slots import HOP_SLOTS
from streamdiv.detection.state.tables import MAX_COUNT, Entity, Row, define_table
from streamdiv.numerics.jit import inline_kernel, noinline_kernel


class StateParameters(NamedTuple):
    standby_fraction: float = 0.05
    """A value below this fraction of the usual on value is off."""
    max_log_deviation: float = 0.3
    """The on values of a simple load vary less than this, in natural logarithms. Solar power varies more."""
    min_off_fraction: float = 0.8
    """A load that is off for longer is a series of events, whatever its on values. Nights are shorter than this."""
    min_cycles: int = 4
    """A series that began on needs this many off states, so that one outage does not make it a switch."""
    memory: int = 2**17
    """Of the running moments, in samples. Over less than days, solar power looks like a level that switches off."""
    gauge_samples: int = 256
    """A series that is never off learns its on value only from this many, which saves a logarithm for each sample."""
    level_tolerance: float = 0.2
    """A value within this fraction of a level belongs to it."""
    max_level_error: float = 0.07
    """The relative root mean square distance from the levels. A continuous signal has at least 0.11."""
    max_code_error: float = 0.005
    """The same for levels as states, except in a load. A noisy pressure with two operating points is a gauge."""
    min_level_jumps: int = 8
    """Jumps from one level to another that make each level a state."""
    jumps_per_drift: int = 4
    """A quantized gauge passes gradually from one level to the next."""
    min_level_samples: int = 4
    """A level with fewer samples may be a transient."""
    samples_per_jump: int = 8
    """A signal that changes its level more often is noise, or has spikes."""


PARAMETERS = StateParameters()
LEVEL_COUNT = 3
STATE_COUNT = LEVEL_COUNT + 1  # off, and then on or each level

STATE_EVIDENCE = define_table(
    Entity.SERIES,
    "state_evidence",
    sample_count=np.int32(0),
    off_fraction=np.float32(0),
    cycle_count=np.int32(0),
    is_load=np.False_,
    is_on=np.False_,
    began_off=np.False_,
    was_mostly_off=np.False_,  # when its last use began
    off_run=np.int32(0),  # consecutive samples
    is_nonbinary=np.False_,
    has_negative=np.False_,
    was_far_above=np.False_,  # the previous sample, relative to `on_value`
    # Of the on samples.
    on_count=np.int32(0),
    on_value=np.float32(0),  # the geometric mean
    log_mean=np.float32(0),
    log_variance=np.float32(0),
    levels=np.zeros(LEVEL_COUNT, np.float32),
    level_counts=np.zeros(LEVEL_COUNT, np.int32),
    level_variance=np.float32(0),  # relative to the level
    level_index=np.int8(0),
    jump_count=np.int32(0),  # between levels, like the next
    drift_count=np.int32(0),
    has_level_states=np.False_,
    is_redefined=np.False_,  # the states have a new meaning; cleared by the reader
)


@noinline_kernel
def _rescale_states(evidence: Row, is_load: bool) -> None:
    """Take the on values so far as standby."""
    evidence.began_off |= is_load
    evidence.off_fraction, evidence.is_on, evidence.is_redefined, evidence.level_variance = 1, False, True, 0
    evidence.on_count = evidence.cycle_count = evidence.jump_count = evidence.drift_count = 0
    evidence.has_level_states, evidence.was_mostly_off = False, True
    for index in range(LEVEL_COUNT):
        evidence.levels[index] = evidence.level_counts[index] = 0


@inline_kernel
def _learn_level(evidence: Row, value: float, step: float, rate: float) -> None:
    """Assign `value` to the nearest level, or let it replace one that has been only a transient."""
    nearest, rarest, error = 0, 0, np.inf
    for index in range(LEVEL_COUNT):
        distance = abs(value - evidence.levels[index]) / max(value, evidence.levels[index])
        if distance < error:
            nearest, error = index, distance
        rarest = index if evidence.level_counts[index] < evidence.level_counts[rarest] else rarest
    is_new = error > PARAMETERS.level_tolerance and evidence.level_counts[rarest] < PARAMETERS.min_level_samples
    if not (is_new and evidence.level_counts[rarest] == 0):  # the first value of a level is no error
        evidence.level_variance += rate * (min(error, PARAMETERS.level_tolerance) ** 2 - evidence.level_variance)
    if is_new:
        nearest, error, evidence.level_counts[rarest] = rarest, 0.0, 0
    if error > PARAMETERS.level_tolerance:
        return
    count = evidence.level_counts[nearest] = min(evidence.level_counts[nearest] + 1, PARAMETERS.memory)
    evidence.levels[nearest] += (value - evidence.levels[nearest]) / count
    if nearest != evidence.level_index and count >= PARAMETERS.min_level_samples:
        # It may have been at a transient level since the jump.
        is_jump = count == PARAMETERS.min_level_samples or not abs(step) < PARAMETERS.level_tolerance * value
        evidence.jump_count = min(evidence.jump_count + (evidence.is_on and is_jump), MAX_COUNT)
        evidence.drift_count = min(evidence.drift_count + (not is_jump), MAX_COUNT)
        evidence.level_index = nearest


@inline_kernel
def _has_level_states(evidence: Row, is_load: bool) -> bool:
    max_error = PARAMETERS.max_level_error if is_load else PARAMETERS.max_code_error
    margin = 2 if evidence.has_level_states else 1  # hysteresis, since each change discards the learned durations
    return bool(
        evidence.jump_count >= PARAMETERS.min_level_jumps
        and evidence.level_variance <= margin * max_error**2
        and PARAMETERS.jumps_per_drift * evidence.drift_count <= margin * evidence.jump_count
        and PARAMETERS.samples_per_jump * evidence.jump_count <= margin * evidence.on_count
    )


@inline_kernel
def recognize_switch(evidence: Row, sample: Row, is_load: bool) -> bool:
    """Add `sample` to `evidence`, and return whether the series looks like a switch.

    `is_load` says that it is a power or a current, or is configured as a switch. Then weaker evidence is enough.
    """
    value, evidence.is_load = abs(sample.value), is_load
    evidence.began_off |= evidence.sample_count == 0 and value == 0
    evidence.has_negative |= sample.value < 0
    evidence.is_nonbinary |= value != 0 and sample.value != 1
    is_far_above = evidence.on_count > 0 and PARAMETERS.standby_fraction * value > evidence.on_value
    if is_far_above and (evidence.was_far_above or evidence.cycle_count == 0):
        _rescale_states(evidence, is_load)
        is_far_above = False
    evidence.was_far_above = is_far_above  # alone, it is the inrush current of a motor
    is_on = value > PARAMETERS.standby_fraction * evidence.on_value
    evidence.sample_count = min(evidence.sample_count + 1, PARAMETERS.memory)
    evidence.off_fraction += ((not is_on) - evidence.off_fraction) / evidence.sample_count
    evidence.cycle_count = min(
        evidence.cycle_count + (is_on and not evidence.is_on and evidence.on_count > 0), MAX_COUNT
    )
    can_be_off = evidence.began_off or evidence.cycle_count > 0
    if is_on and not is_far_above:
        evidence.on_count = min(evidence.on_count + 1, MAX_COUNT)
        rate = 1 / min(evidence.on_count, PARAMETERS.memory)
        if can_be_off or evidence.on_count <= PARAMETERS.gauge_samples:
            deviation = math.log(value) - evidence.log_mean
            evidence.log_mean += rate * deviation
            evidence.log_variance = (1 - rate) * (evidence.log_variance + rate * deviation * deviation)
            evidence.on_value = math.exp(evidence.log_mean)
        _learn_level(evidence, value, sample.step, rate)
        has_level_states = _has_level_states(evidence, is_load)
        evidence.is_redefined |= has_level_states != evidence.has_level_states
        evidence.has_level_states = has_level_states
    if is_on and evidence.off_run >= HOP_SLOTS:  # only now, so that one long use does not change the signal type
        evidence.was_mostly_off = evidence.off_fraction >= PARAMETERS.min_off_fraction
    evidence.is_on, evidence.off_run = is_on, 0 if is_on else min(evidence.off_run + 1, MAX_COUNT)
    is_on_off = (evidence.began_off or evidence.cycle_count >= PARAMETERS.min_cycles) and (
        evidence.log_variance <= PARAMETERS.max_log_deviation**2
        or evidence.level_variance <= PARAMETERS.max_level_error**2
        or (is_load and evidence.was_mostly_off and evidence.off_fraction > 0.5)
    )
    return bool(not evidence.is_nonbinary or (not evidence.has_negative and (is_on_off or evidence.has_level_states)))


@inline_kernel
def is_on_value(evidence: Row, value: float) -> bool:
    return bool(abs(value) > PARAMETERS.standby_fraction * evidence.on_value)


@inline_kernel
def get_state(evidence: Row) -> int:
    """Return the state at the latest sample: 0 if off, and otherwise 1 or the number of its level."""
    return int(evidence.is_on * (1 + evidence.has_level_states * evidence.level_index))
