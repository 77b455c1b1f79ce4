"""The causes for which a message, or one reading in it, is rejected."""

from collections.abc import Sized
from dataclasses import dataclass
from enum import StrEnum

from streamdiv.core.text import escape_control_characters
from streamdiv.inputs.messages.limits import MAX_FEATURES, MAX_NESTING_DEPTH, MAX_READINGS
from streamdiv.inputs.messages.sparkplug.topics import NAMESPACE

# Truncation keeps an example to a few lines of a terminal.
_MAX_EXCERPT_LENGTH = 100
_MAX_HINT_LENGTH = 150


class RejectionCause(StrEnum):
    """The values are public: they appear in the status API and the log."""

    MALFORMED = "malformed payload"
    NO_VALUES = "no values"
    NO_SENSOR = "no sensor name"
    NO_FEATURE = "no feature name"
    BAD_TIME = "unreadable time"
    TOO_LARGE = "payload over 1 MiB"
    TOO_DEEP = f"nested over {MAX_NESTING_DEPTH} deep"
    LONG_NAME = "name or topic too long"
    TOO_MANY_FEATURES = f"over {MAX_FEATURES} features"
    TOO_MANY_READINGS = f"over {MAX_READINGS} readings"
    STALE = "stored copy of unknown age"
    NOT_A_READING = "not a reading"
    NO_BIRTH = "waiting for a Sparkplug birth"

    @property
    def is_invalid(self) -> bool:
        """Whether this cause indicates an error in the message or in the settings."""
        return self not in (RejectionCause.STALE, RejectionCause.NOT_A_READING, RejectionCause.NO_BIRTH)


class DecodeError(Exception):
    """A message, or one reading in it, cannot be decoded."""

    def __init__(self, cause: RejectionCause, hint: str = "") -> None:
        self.cause = cause
        self.hint = hint


@dataclass(slots=True)
class RejectionSummary:
    """The rejections that share one cause."""

    count: int
    example: str
    """The topic and the start of the payload of the first rejected message, safe to print."""


def check_reading_count(readings: Sized) -> None:
    if len(readings) > MAX_READINGS:
        raise DecodeError(RejectionCause.TOO_MANY_READINGS)


def format_example(topic: str, payload: bytes, hint: str) -> str:
    """Format a message as one printable line of bounded length."""
    excerpt = payload[:_MAX_EXCERPT_LENGTH].decode(errors="replace") + "…" * (len(payload) > _MAX_EXCERPT_LENGTH)
    is_binary = f"{NAMESPACE}/" in topic
    text = f"{topic[:_MAX_EXCERPT_LENGTH]} {f'<{len(payload)} bytes>' if is_binary else excerpt}"
    return escape_control_characters(f"{text} ({hint[:_MAX_HINT_LENGTH]})" if hint else text)
