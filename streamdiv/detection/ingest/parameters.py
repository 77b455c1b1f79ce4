"""Parameters of ingestion."""

from typing import NamedTuple

from streamdiv.core.times import DAY
from streamdiv.detection.state.slots import HOP_SLOTS


class IngestParameters(NamedTuple):
    max_abs_value: float = 1e15
    """Larger values are invalid: their squares must stay finite in float32."""
    max_abs_time: int = 6 * 10**16
    """Microseconds from the epoch, about 1,900 years. Slot arithmetic on larger times would overflow."""
    clock_jump_windows: int = 2
    """A larger forward step is a clock error, unless most of the site makes it too.

    For a sensor whose reporting interval is longer than the window, it counts intervals.
    """
    lasting_jump_readings: int = 3
    """A sensor's clock has jumped for good after this many readings, if they span `lasting_jump_slots`."""
    lasting_jump_slots: int = 6
    """Half the shortest silence timeout, so that the site follows a jump before its sensors are overdue."""
    max_replay_speed: int = 2
    """Old readings that advance faster than this multiple of the wall clock are a replay, not a clock set back."""
    step_vote_divisor: int = 8
    """The vote on a clock step is repeated after one rejected reading per this many sensors, which bounds its cost."""
    probation_readings: int = 8
    """A feature with fewer readings may be evicted at `max_features`."""
    grace_factor: float = 1.5
    """The learned grace period is this multiple of the largest recent lateness, up to one hop."""
    lateness_half_life_windows: int = 4
    """So that one slow delivery does not delay detection for long."""
    initial_lateness_divisor: int = 6
    """Lateness starts at the window over this, which gives the longest grace period until it is learned."""
    max_delay: int = 30 * DAY
    """Microseconds. A backlog may be this old, or `max_delay_windows` if that is longer."""
    max_delay_windows: int = 100
    burst_wait_slots: int = 2
    """How long a late group waits for the rest of its backlog."""
    max_catch_up_slots: int = HOP_SLOTS
    """How far a late group is processed past its newest reading, which completes that reading's tick."""
    max_delayed_values: int = 200_000
    """The memory bound of that wait."""
    interval_memory: int = 8
    """Readings in the running mean of a sensor's reporting interval."""
    max_interval_ratio: int = 4
    """A longer step is clipped to this multiple of the mean, so that an outage does not enter it."""
    inactive_intervals: int = 3
    """A sensor stops voting on the watermark after this many of its intervals, plus `inactive_slots`."""
    inactive_slots: int = 2
    max_inactive_windows: int = 2
    """Or after this many windows, so that a sensor that seldom reports cannot stall a small site."""
    prefix_readings: int = 12
    """Readings per sensor from which the window is chosen."""
    prefix_readings_with_window: int = 4
    """Readings per sensor that start the clock when the window is configured."""
    max_prefix_values: int = 2_000_000
    """The memory bound of the prefix."""


PARAMETERS = IngestParameters()
