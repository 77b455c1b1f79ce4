"""The interface through which delivery reads the store."""

from typing import NamedTuple, Protocol

from streamdiv.core.alerts import Alert

MAX_DEAD_LETTERS = 1000
"""For each sink. It bounds the disk use."""


class SinkCheckpoint(NamedTuple):
    """One sink's progress through the outbox."""

    position: int
    """Every alert up to and including this position has been sent or filtered out."""
    state_json: str
    """The serialized `NotificationState` at `position`. It is opaque to the store, and empty if it was corrupt."""


class Outbox(Protocol):
    """Alerts in commit order. Positions are positive and strictly increasing, and may have gaps."""

    async def read_alerts(self, after: int, limit: int, /) -> list[tuple[int, Alert | None]]:
        """Return the first `limit` (position, alert) pairs after position `after`. A corrupt alert is None."""

    async def load_checkpoint(self, sink_name: str, /) -> SinkCheckpoint | None:
        """Return the checkpoint of `sink_name`, or None if it has none."""

    async def save_checkpoint(self, sink_name: str, checkpoint: SinkCheckpoint, /) -> None: ...

    async def save_dead_letter(self, sink_name: str, alert: Alert, reason: str, /) -> None:
        """Store a rejected alert, not marked for resending, and delete the oldest beyond `MAX_DEAD_LETTERS`."""

    async def list_resend_requests(self, sink_name: str, /) -> list[Alert]:
        """Return the dead letters that an operator has marked for resending, oldest first."""

    async def delete_dead_letter(self, sink_name: str, alert: Alert, /) -> None: ...
