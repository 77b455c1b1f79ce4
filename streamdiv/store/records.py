"""The types that the store returns and raises."""

import zlib
from collections.abc import Iterator, Mapping
from compression.zstd import ZstdError
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field, ValidationError

from streamdiv.core.alerts import Alert
from streamdiv.core.errors import format_validation_error
from streamdiv.core.times import Duration, ZoneName
from streamdiv.detection.results import Evidence


class StoreError(Exception):
    """A transient failure to read or write the state, such as a full disk. A retry may succeed."""


class CorruptRowError(Exception):
    """A row cannot be decoded. `quarantine.run_transaction` handles this."""

    def __init__(self, table: str, key: Mapping[str, Any], reason: str) -> None:
        super().__init__(reason)
        self.table, self.key = table, key


@contextmanager
def detect_corruption(table: str, **key: Any) -> Iterator[None]:
    """Raise `CorruptRowError` if the block fails to decode the row of `table` whose primary key is `key`."""
    try:
        yield
    except (ValueError, TypeError, zlib.error, ZstdError) as error:
        reason = format_validation_error(error) if isinstance(error, ValidationError) else str(error)
        raise CorruptRowError(table, key, reason) from error


def parse_alert(body: str, incident_id: str) -> Alert:
    """Parse an alert that is stored under `incident_id`, or raise `ValueError`."""
    alert = Alert.model_validate_json(body)
    if alert.id != incident_id:
        raise ValueError(f"the alert has the id {alert.id!r}, expected {incident_id!r}")
    return alert


class QuarantineRecord(BaseModel):
    """A stored row that was corrupt, or a journal entry that made a detector raise an error."""

    time: datetime
    table: str
    key: str
    reason: str


class DeadLetter(BaseModel):
    """An alert that a sink has rejected."""

    sink: str
    rejected_at: datetime
    reason: str
    resending: bool
    """True from an operator's request until the next attempt has completed."""
    alert: Alert


class Mute(BaseModel):
    """Withholds the alerts that match every target field that is set. With none set, it withholds all alerts."""

    model_config = ConfigDict(serialize_by_alias=True)

    id: str
    start: datetime | None = Field(default=None, alias="from")
    """None if it began when it was added, and does not repeat."""
    until: datetime
    every: Duration | None = None
    timezone: ZoneName = "UTC"
    """A mute that repeats in whole days keeps its time of day in this zone."""
    incident: str | None = None
    site: str | None = None
    group: str | None = None
    sensor: str | None = None
    feature: str | None = None


class Correction(BaseModel):
    """A change that an operator has made to what a detector has learned."""

    id: str
    """A dismissal has its incident's id."""
    kind: Literal["accept", "dismiss", "reset"]
    time: datetime
    site: str
    incident: str | None = None
    group: str | None = None
    sensor: str | None = None
    undoable: bool = False
    """Its detector decides this whenever it is listed."""


class Incident(BaseModel):
    latest: Alert
    """The incident is open unless this is `resolved`."""
    muted_until: datetime | None = None
    alerts: list[Alert] = []
    """Oldest first. Lists of incidents omit it unless requested, and always omit `evidence`."""
    evidence: Evidence | None = None


@dataclass(frozen=True, slots=True)
class ScoreHistory:
    times: NDArray[np.int64]
    """Ascending, in microseconds. Each time represents the ticks since the previous time."""
    groups: tuple[str, ...]
    scores: NDArray[np.float32]
    """Shape (times, groups): the highest score in those ticks, or NaN."""
