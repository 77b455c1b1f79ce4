"""The delivery status of one sink."""

from datetime import datetime

from pydantic import BaseModel


class SinkStatus(BaseModel):
    name: str
    type: str
    position: int = 0
    """The last outbox position that was sent or filtered out."""
    delivered: int = 0
    failures: int = 0
    failing_since: datetime | None = None
    error: str | None = None
    """The cause of the last attempt's failure, or None after a success. It contains no secret."""
    warnings: list[str] = []
    rejected: int = 0
    """Attempts that left an alert in the dead letters."""
