"""The health of each series, as later stages see it. Each slot record holds the `check` of its sample."""

import math

import numpy as np

from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import NAN, Entity, Row, define_table
from streamdiv.numerics.jit import inline_kernel, leaf_kernel

PASSED, FLATLINE, OUTAGE, IMPLAUSIBLE, SPIKES, DURATION = range(6)  # the indices of `core.alerts.CHECKS`
OUT_OF_RANGE = 6  # outside `valid_range`: it alerts, but the sample is used, so that the setting changes no model
SUSPECT = -1  # a jump that may yet prove to be real: the sample is scored, but not learned from
# What is wrong with a switch.
NO_SYMPTOM, STOPPED_CYCLING, LONG_USE, LONG_REST, PERIOD_SHIFT, LEVEL_SHIFT = range(6)
_FAMILIAR_OCCASIONS = 3  # after these a size of step is usual, as the start and stop of a machine are in two days
_MIN_SCORE = 2.0  # a failed check is as certain as a severe statistical fault
_DURATION_GAIN = 0.1  # but a duration is only improbable: its limit is the alert level

HEALTH = define_table(
    Entity.SERIES,
    "health",
    sample_check=np.int8(PASSED),  # of the latest sample
    is_step_valid=np.True_,  # neither that sample nor the previous one failed
    is_on_off=np.False_,  # it is a switch: its states are checked, in place of its values
    is_event_driven=np.False_,  # it is a switch that reports only its changes, so a long pause is no silence
    # The latest fault.
    check=np.int8(PASSED),
    is_failing=np.False_,  # no sample has shown its recovery yet
    onset_slot=np.int64(NEVER),
    failed_slot=np.int64(NEVER),  # of its last failed sample
    end_slot=np.int64(NEVER),  # when the episode is over, unless it fails again
    close_slot=np.int64(NEVER),  # when the fault is over; later than `end_slot` if it has recurred
    episode_count=np.int32(0),
    observed=NAN,
    expected=NAN,  # the working peers' median, the last good value, the limit, or the usual duration in slots
    has_peers=np.False_,
    symptom=np.int8(NO_SYMPTOM),
    is_overdue_on=np.False_,  # the state that lasts too long is not the off state
    is_new_normal=np.False_,  # it has ended because it lasted, and not by a repair
)
SCHEDULES = define_table(  # counted in the slots in which most series of the feature report
    Entity.SERIES,
    "schedule",
    idle_slots=np.int32(0),
    reading_count=np.int32(0),
    mean_interval=np.float32(0),
    longest_interval=np.float32(0),
    second_longest_interval=np.float32(0),
)
STEPS = define_table(
    Entity.SERIES,
    "steps",
    counted_octaves=np.zeros(_FAMILIAR_OCCASIONS, np.uint32),  # bit sets of the sizes seen once, twice and so on
    largest=np.array([0, np.inf], np.float32),  # in this epoch and the previous one
    octaves=np.zeros(2, np.uint32),  # likewise
    sample_count=np.int32(0),  # in this epoch
    # The step that is being followed.
    start_slot=np.int64(NEVER),
    origin=NAN,
    size=np.float32(0),
    is_failing=np.False_,
)
QUANTITIES = define_table(
    Entity.FEATURE,
    "quantity",
    accuracy=np.float32(0),  # of a usual sensor, if the feature is recognized and its values fit; else 0
)


@inline_kernel
def is_fault_open(health: Row, slot: int) -> bool:
    return bool(health.is_failing or slot < health.end_slot)


@leaf_kernel
def compute_health_score(check: int, onset_slot: int, slot: int) -> float:
    """Return the score at `slot` of a series that has failed `check` since `onset_slot`. It grows with the duration."""
    growth = math.log1p(max(slot - onset_slot, 0) / WINDOW_SLOTS)
    return 1 + _DURATION_GAIN * growth if check == DURATION else _MIN_SCORE + growth


@inline_kernel
def read_health_score(health: Row, slot: int) -> float:
    """Return the score of a series that has failed a check since the last tick, or else NaN.

    An event-driven switch scores 0 instead, since it has too few readings for any statistic.
    """
    if health.failed_slot > slot - HOP_SLOTS and health.onset_slot <= slot:
        return compute_health_score(health.check, health.onset_slot, slot)
    return 0.0 if health.is_event_driven else np.nan
