"""Limits that bound the time and memory that decoding can take."""

from typing import Any

MAX_PAYLOAD_BYTES = 2**20
MAX_NESTING_DEPTH = 16
MAX_NAME_LENGTH = 256
MAX_UNIT_LENGTH = 32
MAX_TOPIC_LENGTH = 2048
MAX_FEATURES = 1000
MAX_READINGS = 20_000
MAX_ARRAY_LENGTH = 16
"""Phases and channels are features; a waveform is not."""
MAX_DEVICES = 200_000
"""Of the devices for which a parser keeps state. It bounds memory when every message has a new topic."""


def evict_oldest[Value](items: dict[Any, Value], max_count: int) -> list[Value]:
    """If `items` has `max_count` entries, remove the older half and return their values."""
    return [items.pop(key) for key in list(items)[: max_count // 2]] if len(items) >= max_count else []
