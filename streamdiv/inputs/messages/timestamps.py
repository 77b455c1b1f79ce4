"""Parsing of the timestamps in payloads."""

import re
from datetime import UTC, datetime, timedelta
from functools import lru_cache

from streamdiv.core.times import DAY, infer_epoch_unit, to_micros
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause


class LocalTime(int):
    """A timestamp without a UTC offset, in microseconds as if it were UTC."""

    __slots__ = ()

    def to_datetime(self) -> datetime:
        return _NAIVE_EPOCH + self * _MICROSECOND


class RelativeTime(int):
    """Microseconds after the message's arrival time."""

    __slots__ = ()


type Timestamp = int
"""Microseconds since the epoch, unless it is a `LocalTime` or a `RelativeTime`."""

ARRIVAL_TIME = RelativeTime(0)
MIN_SYNCHRONIZED_TIME = 30 * 365 * DAY
"""An unsynchronized clock counts from 1970 at each boot, so its timestamps are before the year 2000."""

_NAIVE_EPOCH = datetime(1970, 1, 1)
_UTC_EPOCH = _NAIVE_EPOCH.replace(tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
# Within the range of 64-bit nanosecond timestamps.
_MIN_TIME, MAX_TIME = (to_micros(datetime(year, 1, 1, tzinfo=UTC)) for year in (1700, 2262))
_MAX_TEXT_LENGTH = 64  # bounds the size of the cache's keys
_NUMBER = re.compile(r"-?\d+(\.\d*)?")


def parse_timestamp(value: object) -> Timestamp:
    """Parse ISO 8601 text, or an epoch in any unit from seconds to nanoseconds. None means the arrival time."""
    if type(value) is str and len(value) <= _MAX_TEXT_LENGTH:
        return _parse_text(value)
    if type(value) is int or type(value) is float:
        if unit := infer_epoch_unit(value):
            return _check_range(unit.to_micros(value))
    elif value is None:
        return ARRIVAL_TIME
    raise DecodeError(RejectionCause.BAD_TIME)


@lru_cache(maxsize=1024)  # readings of different sensors often have the same timestamp
def _parse_text(text: str) -> Timestamp:
    if text[4:5] != "-" and (number := _NUMBER.fullmatch(text)):
        return parse_timestamp(float(text) if number[1] else int(text))
    try:
        time = datetime.fromisoformat(text)
    except ValueError:
        try:
            time = datetime.fromisoformat(text.strip().upper().replace(" UTC", "Z").replace("/", "-"))
        except ValueError:
            raise DecodeError(RejectionCause.BAD_TIME, "expected ISO 8601 or an epoch") from None
    if time.tzinfo is None:
        return LocalTime(_check_range((time - _NAIVE_EPOCH) // _MICROSECOND))
    return _check_range((time - _UTC_EPOCH) // _MICROSECOND)


def _check_range(micros: int) -> int:
    if not _MIN_TIME <= micros < MAX_TIME:
        raise DecodeError(RejectionCause.BAD_TIME)
    return micros
