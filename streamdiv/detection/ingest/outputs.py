"""Event time as later stages see it."""

from typing import cast

import numpy as np

from streamdiv.core.times import SECOND, to_datetime
from streamdiv.detection.ingest.parameters import PARAMETERS
from streamdiv.detection.results import ClockChange
from streamdiv.detection.state.slots import FOREVER, NEVER, WINDOW_SLOTS, compute_end_time
from streamdiv.detection.state.tables import Entity, Row, State, Table, define_record, define_table
from streamdiv.numerics.jit import inline_kernel, leaf_kernel

LEARNED_GRACE = -1
_ID_HISTORY = 256  # incidents; only those that opened in one slot can have equal ids
_STEP_HISTORY = 8  # clock steps that `SiteClock.to_time` can look back over

CLOCK = define_table(  # times are in microseconds of internal time
    Entity.SITE,
    "clock",
    window=np.int64(0),  # 0 while the prefix is collected
    selected_window=np.int64(0),  # replaces the automatic choice from the prefix
    prefix_readings=np.int64(0),  # per sensor
    accepted_before_prefix=np.int64(0),
    sensor_count=np.int64(0),
    pending_count=np.int64(0),
    delayed_count=np.int64(0),  # pending values whose slots are closed
    closed_slot=np.int64(NEVER),
    watermark=np.int64(NEVER),
    grace=np.int64(LEARNED_GRACE),
    lateness=np.float64(0),  # a decaying maximum
    elapsed_time=np.int64(0),
    vote_elapsed_time=np.int64(NEVER),  # `elapsed_time` at the last vote count
    next_close_time=np.int64(FOREVER),  # the watermark that closes the next slot
    missing_votes=np.int64(0),
    consecutive_late_count=np.int64(0),  # readings rejected for their time since the last one on time
    fingerprint_count=np.int64(0),
    offset=np.int64(0),  # event time minus internal time
    step_slots=np.full(_STEP_HISTORY, NEVER, np.int64),  # where `offset` changed, latest first
    previous_offsets=np.zeros(_STEP_HISTORY, np.int64),  # before each of those slots
    skewed_count=np.int64(0),  # readings whose times disagreed with the site's clock
    skewed_since_vote=np.int64(0),  # readings from skewed clocks since the last vote on a step
    has_jumped=np.False_,  # the watermark jumped forward since the last heartbeat
    wall_clock_lead=np.int64(NEVER),  # of the watermark, at the last heartbeat that found it advancing
    change_time=np.int64(NEVER),  # the latest `ClockChange`, in event time
    change_step=np.int64(0),
    max_accepted=np.int64(0),  # keeps the reported count monotonic when readings of a brief jump become invalid
    tier_review_tick=np.int64(NEVER),  # the last search for sensors that the window does not suit
    # The fields of `Counts`.
    accepted=np.int64(0),
    duplicate=np.int64(0),
    late=np.int64(0),
    invalid=np.int64(0),
    shed=np.int64(0),
    # Written by the scheduler and by incident tracking.
    recent_ids=np.full(_ID_HISTORY, -1, np.int64),  # of incidents, latest last
    resume_slot=np.int64(NEVER),  # the end of the last gap in which the detector was not listening
    processed_slot=np.int64(NEVER),  # the last slot with work to do
    expiry_slot=np.int64(NEVER),  # the last search for expired sensors
    last_heartbeat_time=np.int64(NEVER),
    listening_time=np.int64(0),  # accumulated from the heartbeats
    last_heartbeat_slot=np.int64(NEVER),
    stall_duration=np.int64(0),  # for how long heartbeats have found the same `closed_slot`
)
SENSOR_CLOCKS = define_table(
    Entity.SENSOR,
    "clock",
    latest_time=np.int64(NEVER),  # of its plausible readings
    max_time=np.int64(NEVER),  # of all its readings
    jump_count=np.int32(0),  # consecutive readings far ahead
    jump_start_time=np.int64(NEVER),  # the time of the first of those
    clock_jump_time=np.int64(NEVER),  # and of the last
    is_jump_lasting=np.False_,
    watermark_at_jump=np.int64(NEVER),
    offset=np.int64(0),  # nonzero if its clock is wrong
    skewed_count=np.int32(0),  # consecutive readings whose times disagree with the site's clock
    skew_start_time=np.int64(NEVER),  # the time of the first of those
    skewed_time=np.int64(NEVER),  # and of the last
    skew_listening_time=np.int64(0),  # `listening_time` at the first
    skewed_serial=np.int64(0),  # the site's `skewed_count` at the last
    is_skew_lasting=np.False_,
    pause=np.int64(0),  # its usual interval among those that are too long for the window
    pause_regularity=np.int32(0),  # similar pauses minus dissimilar ones
    unpaused_duration=np.int64(0),  # since its last pause; final once it shows that the window suits the sensor
    dense_duration=np.int64(0),  # for how long all its intervals have been far shorter than a slot
    tier_window=np.int64(0),  # the window at which it is scored, or 0 for that of the site
    tier_times=np.full(2, NEVER, np.int64),  # the event times after and up to which its readings went to that tier
    fingerprint_salt=np.int64(0),
    mean_interval=np.int64(0),
    last_seen=np.int64(0),  # in elapsed time
    last_reading_slot=np.int64(NEVER),  # among the closed slots
    is_stamped=np.False_,  # its last reading had no time of its own
    is_voting=np.False_,
)
FEATURE_USAGE = define_table(
    Entity.FEATURE,
    "usage",
    fingerprint_salt=np.int64(0),
    probation_readings=np.int32(0),  # until it can no longer be evicted
    cohort_size=np.int32(0),  # new features in its first reading
    last_seen=np.int64(0),  # in elapsed time, while on probation
)
GROUP_CURSORS = define_table(  # a group's progress through the slots; a group with late readings trails the site
    Entity.GROUP,
    "cursor",
    closed_slot=np.int64(FOREVER),
    limit_slot=np.int64(NEVER),  # how far it may advance now
    last_reading_slot=np.int64(NEVER),
    busy_until_slot=np.int64(NEVER),  # the last slot that needs processing without a reading
    newest_slot=np.int64(NEVER),  # of its pending readings
    wait_until_slot=np.int64(NEVER),
    late_arrival_slot=np.int64(NEVER),  # the site's `closed_slot` when it last sent a delayed reading
    max_delay_slots=np.int64(0),
    is_active=np.False_,  # it takes part in the current slot
)
VALUE_RECORD = define_record(
    slot=np.int64(0), time=np.int64(0), value=np.float64(0), sensor=np.int32(0), feature=np.int32(0)
)


class SiteClock:
    """Python's view of `CLOCK`."""

    def __init__(self, state: State) -> None:
        self._table = state[CLOCK]
        self.record = self._table[0]
        self._window, self._closed_slot = self._table["window"], self._table["closed_slot"]  # faster than `record`

    @property
    def window(self) -> int:
        """In microseconds; 0 until it is chosen."""
        return cast(int, self._window.item())

    @property
    def closed_slot(self) -> int:
        return cast(int, self._closed_slot.item())

    @property
    def grace(self) -> int:
        return _read_grace(self._table)

    def to_time(self, slot: int) -> int:
        """Return the end of `slot` in event time. Across a backward clock step, a later slot has an earlier time."""
        return compute_end_time(slot, self.window) + self.get_offset(slot)

    def to_times(self, slots: list[int]) -> list[int]:
        """Return `to_time` of each of the ascending `slots`."""
        if not slots or slots[0] < self.record["step_slots"][0]:
            return list(map(self.to_time, slots))
        window, offset = self.window, self.get_offset(slots[0])
        return [compute_end_time(slot, window) + offset for slot in slots]

    def get_offset(self, slot: int) -> int:
        """Return event time minus internal time at `slot`, in microseconds."""
        step_slots = self.record["step_slots"]
        if slot >= step_slots[0]:
            return int(self.record["offset"])
        return int(self.record["previous_offsets"][np.count_nonzero(step_slots > slot) - 1])

    def to_slots(self, duration: int) -> int:
        """Return the number of slots in `duration` microseconds."""
        return duration * WINDOW_SLOTS // self.window


def read_clock_change(clock: Row) -> ClockChange | None:
    """Return the latest change, if there has been one."""
    if clock["change_time"] == NEVER:
        return None
    return ClockChange(time=to_datetime(int(clock["change_time"])), step_seconds=clock["change_step"] / SECOND)


@inline_kernel
def compute_grace(clock: Row) -> int:
    """Return how long a slot waits for readings that are out of order, in microseconds."""
    if clock.grace != LEARNED_GRACE:
        return int(clock.grace)
    return int(min(int(PARAMETERS.grace_factor * clock.lateness), clock.window // 4))


@leaf_kernel
def _read_grace(clocks: Table) -> int:
    return compute_grace(clocks[0])
