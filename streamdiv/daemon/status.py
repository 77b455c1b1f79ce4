"""The daemon's status, as the HTTP API returns it."""

from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from pydantic import BaseModel

from streamdiv.detection.results import Counts, SiteStatus
from streamdiv.inputs.messages import SparkplugStatus
from streamdiv.sinks.status import SinkStatus
from streamdiv.store.records import Mute

MAX_LISTED_NAMES = 1000

type DegradationCause = Literal[
    "dropped-readings", "unscored-groups", "unmatched-settings", "quarantine", "client-id-conflict", "snapshot-failures"
]


def sum_counts(parts: Sequence[Counts]) -> Counts:
    return Counts(**{name: sum(getattr(part, name) for part in parts) for name in Counts.model_fields})


class Degradation(BaseModel):
    """A condition under which a running daemon can miss faults. A restart does not end it."""

    cause: DegradationCause
    site: str | None = None
    """None if it is not specific to one site."""
    summary: str
    subjects: list[str] = []
    """The affected groups or settings, up to `MAX_LISTED_NAMES`."""
    since: datetime | None = None
    incident: str | None = None
    """The id of the incident that reports it to the sinks."""


class BrokerStatus(BaseModel):
    name: str
    address: str
    """Without the login."""
    connected: bool = False
    """True once subscribed."""
    protocol: str | None = None
    topics: list[str] = []
    error: str | None = None
    warnings: list[str] = []
    """Where the broker grants less than the delivery guarantees require."""
    dropped: int = 0
    """Messages that the broker has dropped for any client, since the first connection from this state directory."""
    sessions_lost: int = 0
    """How often the broker has lost the session, including its queued messages."""


class Rejection(BaseModel):
    """The number of messages rejected for one cause, and a recent example."""

    cause: str
    count: int
    example: str


class SinkProgress(SinkStatus):
    pending: int
    """Alerts in the outbox after the sink's position."""
    dead_letters: int = 0


class JournalStatus(BaseModel):
    bytes: int
    """Written since the last snapshot. Acknowledgment stops at `limit`."""
    limit: int
    lag_seconds: float
    """The age of the oldest unprocessed entry."""


class Unmatched(BaseModel):
    """After a warm start, the sensors that are only in the recording or only live, up to `MAX_LISTED_NAMES` each."""

    recorded_only: list[str] = []
    live_only: list[str] = []


class Health(BaseModel):
    ok: bool
    problems: list[str]


class Status(BaseModel):
    """Counters cover the lifetime of the state directory, except that sink counters cover the current process."""

    connected: bool
    readings: Counts
    health: Health
    version: str
    started: datetime
    messages: int
    last_message: datetime | None
    brokers: list[BrokerStatus]
    rejected: list[Rejection]
    left_out: dict[str, str]
    """Message fields that are not used as features, each with the reason."""
    journal: JournalStatus
    sinks: list[SinkProgress]
    open_incidents: int
    mutes: list[Mute]
    sites: list[SiteStatus]
    unmatched: Unmatched | None = None
    sparkplug: SparkplugStatus | None = None
    degradations: list[Degradation] = []
    quarantined: int = 0
    """Corrupt rows, and journal entries on which a detector raised an error."""
