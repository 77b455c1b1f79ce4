"""Conversion of a payload's scalars to numbers and names."""

import math
from functools import lru_cache

from streamdiv.inputs.messages.limits import MAX_NAME_LENGTH

INVALID_VALUE = math.inf
"""How `Readings.values` marks a value that was sent but is unusable."""

_ERROR_WORDS = (
    "",
    "-",
    "--",
    "null",
    "none",
    "na",
    "n/a",
    "unknown",
    "unavailable",
    "undefined",
    "err",
    "error",
    "ovf",
)
_WORD_VALUES = {"on": 1.0, "true": 1.0, "off": 0.0, "false": 0.0} | dict.fromkeys(_ERROR_WORDS, INVALID_VALUE)
_MAX_NUMBER_LENGTH = 64  # bounds the size of the cache's keys
_OVERLONG_INTEGER = 10**MAX_NAME_LENGTH


def to_number(value: object) -> float | None:
    """Convert a scalar to a number, with on and off as 1 and 0.

    Return `INVALID_VALUE` for null and for error words such as `unavailable`, and None for any other text.
    """
    if type(value) is str and (not value[-1:].isdigit() or len(value) > _MAX_NUMBER_LENGTH):
        return _parse_word(value) if len(value) <= _MAX_NUMBER_LENGTH else None
    try:
        return float(value)  # type: ignore[arg-type]
    except ValueError:
        return None
    except TypeError, OverflowError:
        return INVALID_VALUE


@lru_cache(maxsize=1024)
def _parse_word(text: str) -> float | None:
    try:
        return float(text)
    except ValueError:
        return _WORD_VALUES.get(text.strip().lower())


def to_name(value: object) -> str:
    """Convert a scalar to text, and anything else to "". A very long value is truncated but stays over the limit."""
    if type(value) is str:
        return value[: 2 * MAX_NAME_LENGTH + 1]
    if type(value) is int:
        return str(value if abs(value) < _OVERLONG_INTEGER else _OVERLONG_INTEGER)
    return "" if value is None or type(value) in (dict, list) else str(value)
