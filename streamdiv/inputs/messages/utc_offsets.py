"""Conversion of local timestamps to UTC, by a configured zone or by an offset inferred from arrival times."""

from collections.abc import Mapping
from dataclasses import dataclass
from zoneinfo import ZoneInfo

from streamdiv.core.times import DAY, HOUR, SECOND, to_micros
from streamdiv.inputs.messages.limits import MAX_DEVICES, evict_oldest
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.inputs.messages.timestamps import LocalTime

_OFFSET_RESOLUTION = HOUR // 4
_FRACTIONAL_OFFSET_HOURS = (-9.5, -3.5, -2.5, 3.5, 4.5, 5.5, 5.75, 6.5, 8.75, 9.5, 10.5, 12.75, 13.75)
_VALID_OFFSETS = frozenset(round(hours * HOUR) for hours in (*range(-12, 15), *_FRACTIONAL_OFFSET_HOURS))
_TOLERANCE = 180 * SECOND  # clock error plus network latency
_CONFIRMATION_PERIOD = 2 * _TOLERANCE  # a backlog's delay passes through an offset's tolerance band within this time
_MIN_FORWARD_CLOCK_STEP = 365 * DAY  # a shorter gap between timestamps may be an outage


def convert_to_utc(local_time: LocalTime, zone: ZoneInfo, arrival: int) -> int:
    """Interpret `local_time` in `zone`.

    In the hour that repeats when daylight saving ends, choose the second occurrence unless it is after `arrival`.
    """
    naive = local_time.to_datetime()
    second_occurrence = to_micros(naive.replace(tzinfo=zone, fold=1))
    return second_occurrence if second_occurrence <= arrival + _TOLERANCE else to_micros(naive.replace(tzinfo=zone))


@dataclass(slots=True)
class _TopicClock:
    offset: int | None
    last_local_time: int | None = None
    candidate_offset: int | None = None
    """The offset that every message since the arrival time `candidate_since` has implied."""
    candidate_since: int = 0


class UtcOffsetEstimator:
    """Learns the UTC offset of each topic's local timestamps by comparing them with their arrival times.

    A message that is an hour late is indistinguishable from one sent in the next zone. A learned offset is therefore
    replaced only if it would put a reading in the future, if the device's clock was stepped, or if another offset has
    matched throughout `_CONFIRMATION_PERIOD`.
    """

    def __init__(self, offset_seconds: Mapping[str, int]) -> None:
        self._clocks = {topic: _TopicClock(seconds * SECOND) for topic, seconds in offset_seconds.items()}
        self._cached_offsets: dict[str, int] | None = None

    def get_offsets(self) -> dict[str, int]:
        """Return the offsets in seconds by topic. The same object is returned until an offset changes."""
        if self._cached_offsets is None:
            self._cached_offsets = {
                topic: clock.offset // SECOND for topic, clock in self._clocks.items() if clock.offset is not None
            }
        return self._cached_offsets

    def estimate_offset(
        self, topic: str, local_time: LocalTime, arrival: int, retained: bool, default_zone: ZoneInfo
    ) -> int | None:
        """Learn from a message whose newest timestamp is `local_time`, and return its offset in microseconds.

        Return None if no offset is known, in which case `default_zone` applies.
        """
        candidate = _find_nearest_offset(local_time - arrival)
        clock = self._clocks.get(topic)
        if retained:  # the message's age is unknown, so it must not update the estimate
            if clock is None and candidate is None:
                raise DecodeError(RejectionCause.STALE)
            return clock.offset if clock else candidate
        if clock is None:
            clock = self._add_clock(topic, candidate)
        if candidate != clock.candidate_offset:
            clock.candidate_offset, clock.candidate_since = candidate, arrival
        if candidate not in (None, clock.offset) and _is_offset_outdated(clock, local_time, arrival, default_zone):
            clock.offset, self._cached_offsets = candidate, None
        clock.last_local_time = local_time
        return clock.offset

    def _add_clock(self, topic: str, offset: int | None) -> _TopicClock:
        evict_oldest(self._clocks, MAX_DEVICES)
        clock = self._clocks[topic] = _TopicClock(offset)
        self._cached_offsets = None
        return clock


def _is_offset_outdated(clock: _TopicClock, local_time: LocalTime, arrival: int, default_zone: ZoneInfo) -> bool:
    time = convert_to_utc(local_time, default_zone, arrival) if clock.offset is None else local_time - clock.offset
    previous = clock.last_local_time
    was_stepped = previous is not None and not -_TOLERANCE < local_time - previous < _MIN_FORWARD_CLOCK_STEP
    return time > arrival + _TOLERANCE or was_stepped or arrival - clock.candidate_since > _CONFIRMATION_PERIOD


def _find_nearest_offset(difference: int) -> int | None:
    """Return the real-world UTC offset within `_TOLERANCE` of `difference`, or None."""
    offset = round(difference / _OFFSET_RESOLUTION) * _OFFSET_RESOLUTION
    return offset if offset in _VALID_OFFSETS and abs(difference - offset) <= _TOLERANCE else None
