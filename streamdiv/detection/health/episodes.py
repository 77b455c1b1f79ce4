"""Joining the failures of a series into faults. One that recurs stays open between its episodes."""

from streamdiv.detection.health.outputs import SPIKES
from streamdiv.detection.health.parameters import PARAMETERS
from streamdiv.detection.state.tables import MAX_COUNT, Row
from streamdiv.numerics.jit import inline_kernel


@inline_kernel
def record_failure(health: Row, check: int, onset_slot: int, slot: int, recurrence_slots: int) -> None:
    """Record a failed sample at `slot`, in an episode that began at `onset_slot`."""
    if not health.is_failing:
        is_recurring = onset_slot - health.failed_slot <= recurrence_slots
        first_count = PARAMETERS.spike_count if check == SPIKES else 1
        health.episode_count = min(health.episode_count + 1, MAX_COUNT) if is_recurring else first_count
        if slot >= health.end_slot:
            health.onset_slot, health.check = onset_slot, check
    health.is_failing, health.failed_slot, health.is_new_normal = True, slot, False
    health.check = health.check if check == SPIKES else check


@inline_kernel
def record_recovery(health: Row, slot: int, recurrence_slots: int) -> None:
    """Record a sample at `slot` that shows that the series works."""
    if health.is_failing:
        is_recurring, health.is_failing = health.episode_count > 1, False
        health.end_slot = slot + (PARAMETERS.recurring_hold_slots if is_recurring else PARAMETERS.hold_slots)
        health.close_slot = slot + recurrence_slots if is_recurring else health.end_slot
