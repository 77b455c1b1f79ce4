"""Timestamps and durations. Arrays hold both as integer microseconds, timestamps since the Unix epoch."""

import re
from datetime import UTC, datetime, timedelta
from typing import Annotated, NamedTuple
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from pydantic import AfterValidator, BeforeValidator, PlainSerializer

from streamdiv.core.errors import UserError

SECOND = 1_000_000
HOUR = 3600 * SECOND
DAY = 24 * HOUR
WEEK = 7 * DAY

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DURATION_UNITS = {"d": DAY, "h": HOUR, "m": 60 * SECOND, "s": SECOND, "ms": 1000}
_DURATION_TERM = re.compile(r"(\d{1,8}(?:\.\d+)?) ?(ms|d|h|m|s) ?")
_MAX_DURATION_LENGTH = 19  # characters; keeps the sum of the terms within the range of `timedelta`


class EpochUnit(NamedTuple):
    """A unit in which a numeric timestamp counts from 1970."""

    name: str
    limit: float
    """The exclusive upper bound on the magnitude of a timestamp in this unit."""
    microseconds: float
    """The length of one unit."""

    def to_micros(self, timestamp: float) -> int:
        """Convert `timestamp` from this unit to microseconds."""
        if self.microseconds < 1:  # a float product would lose the last digits of a nanosecond timestamp
            return int(timestamp // round(1 / self.microseconds))
        return round(timestamp * self.microseconds)


EPOCH_UNITS = (
    EpochUnit("seconds", 1e11, SECOND),
    EpochUnit("milliseconds", 1e14, 1000),
    EpochUnit("microseconds", 1e17, 1),
    EpochUnit("nanoseconds", 1e20, 1e-3),
)
"""Each `limit` is the year 5138 in its own unit and March 1973 in the next, so real timestamps are unambiguous."""


def infer_epoch_unit(timestamp: float) -> EpochUnit | None:
    """Return the unit that the magnitude of `timestamp` implies, or None if it is NaN or exceeds every limit."""
    magnitude = abs(timestamp)
    for unit in EPOCH_UNITS:
        if magnitude < unit.limit:
            return unit
    return None


def to_micros(value: datetime | timedelta) -> int:
    return (value - _EPOCH if isinstance(value, datetime) else value) // timedelta(microseconds=1)


def to_datetime(micros: int) -> datetime:
    return _EPOCH + to_timedelta(micros)


def to_timedelta(micros: int) -> timedelta:
    return timedelta(microseconds=int(micros))


def parse_duration(text: object) -> timedelta:
    """Parse a duration such as `90s`, `15m`, `2d` or `1h30m`."""
    if isinstance(text, timedelta):
        return text
    normalized = str(text).strip().lower()
    if not 0 < len(normalized) <= _MAX_DURATION_LENGTH or _DURATION_TERM.sub("", normalized):
        raise UserError(f"{text!r} is not a duration; write it like 90s, 15m, 1h30m or 2d")
    return to_timedelta(
        round(sum(float(count) * _DURATION_UNITS[unit] for count, unit in _DURATION_TERM.findall(normalized)))
    )


def format_duration(duration: timedelta) -> str:
    """Format `duration` as `parse_duration` accepts it, truncated to milliseconds."""
    remainder, text = abs(to_micros(duration)), ""
    for unit, size in _DURATION_UNITS.items():
        count, remainder = divmod(remainder, size)
        text += f"{count}{unit}" if count else ""
    return text or "0s"


def _validate_zone_name(name: str) -> str:
    try:
        ZoneInfo(name)
    except ZoneInfoNotFoundError, ValueError, OSError:
        raise UserError(f"{name!r} is not a time zone; write it like Europe/Berlin or UTC") from None
    return name


Duration = Annotated[timedelta, BeforeValidator(parse_duration), PlainSerializer(format_duration, when_used="json")]
ZoneName = Annotated[str, AfterValidator(_validate_zone_name)]
