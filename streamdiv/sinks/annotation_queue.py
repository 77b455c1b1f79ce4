"""Annotations that wait to be published, regrouped as one message for each reading."""

from collections import deque
from collections.abc import Iterator
from itertools import groupby, islice
from typing import Any, NamedTuple

import numpy as np

from streamdiv.core.alerts import CHECKS
from streamdiv.core.times import to_datetime
from streamdiv.detection.results import Annotations

MAX_QUEUED_VALUES = 1_000_000
MAX_QUEUED_SLOTS = 10_000
"""Together they bound memory, to some tens of megabytes, while a sink is slow or down."""
_NUMBER_FIELDS = "value", "scored_value", "expected", "lower", "upper"


class AnnotatedReading(NamedTuple):
    site: str
    group: str
    sensor: str
    time: int
    features: dict[str, dict[str, Any]]

    def to_message(self) -> dict[str, Any]:
        return self._asdict() | {"time": to_datetime(self.time)}


class AnnotationQueue:
    """When it is full, the oldest slots are dropped."""

    def __init__(self) -> None:
        self._slots: deque[tuple[str, Annotations]] = deque()
        self._value_count = 0
        self._current_readings: Iterator[AnnotatedReading] = iter(())
        self.has_dropped = False

    def append_slot(self, site: str, annotations: Annotations) -> None:
        while self._value_count >= MAX_QUEUED_VALUES or len(self._slots) >= MAX_QUEUED_SLOTS:
            self._pop_slot()
            self.has_dropped = True
        self._slots.append((site, annotations))
        self._value_count += len(annotations.time)

    def pop_readings(self, limit: int) -> list[AnnotatedReading]:
        readings = list(islice(self._current_readings, limit))
        while len(readings) < limit and self._slots:
            self._current_readings = _iterate_readings(*self._pop_slot())
            readings += islice(self._current_readings, limit - len(readings))
        return readings

    def _pop_slot(self) -> tuple[str, Annotations]:
        site, annotations = self._slots.popleft()
        self._value_count -= len(annotations.time)
        return site, annotations


def _iterate_readings(site: str, slot: Annotations) -> Iterator[AnnotatedReading]:
    order = np.lexsort((slot.sensor, slot.time))
    for (time, sensor_index), rows in groupby(order, lambda row: (slot.time[row], slot.sensor[row])):
        sensor = slot.sensors[sensor_index]
        features = {slot.features[slot.feature[row]]: _format_value(slot, row) for row in rows}
        yield AnnotatedReading(site, sensor.group or sensor.name, sensor.name, int(time), features)


def _format_value(slot: Annotations, row: int) -> dict[str, Any]:
    # `str` gives the shortest decimal of a float32: 21.4, not 21.399999618530273.
    numbers = {name: float(str(getattr(slot, name)[row])) for name in _NUMBER_FIELDS}
    return numbers | {"flag": int(slot.flag[row]), "check": CHECKS[slot.check[row]]}
