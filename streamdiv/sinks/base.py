"""The interface that every sink implements."""

import asyncio
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from streamdiv.core.alerts import Alert
from streamdiv.core.errors import UserError
from streamdiv.detection.results import Tick
from streamdiv.sinks.annotation_queue import AnnotatedReading

SEND_TIMEOUT_SECONDS = 30.0
"""A delivery that takes longer counts as failed."""


class SinkError(UserError):
    """A delivery failed. The message appears in logs and status, so it must contain no secret."""

    def __init__(self, message: str, *, retry_after_seconds: float = 0) -> None:
        super().__init__(message)
        self.retry_after_seconds = retry_after_seconds
        """The minimum delay before the next attempt. Infinite if the destination has asked for no more attempts."""


class AlertRejectedError(SinkError):
    """The destination will never accept this alert, but may accept others."""


class Sink(ABC):
    """One destination. A method that returns has succeeded. The worker reconnects after any error but a rejection.

    The constructor does no network I/O, and raises `UserError` for invalid settings.
    """

    @asynccontextmanager
    async def open_connection(self) -> AsyncIterator[None]:
        """Enclose all other calls. Only `wait_until_resend_due` runs concurrently with another call."""
        yield

    @abstractmethod
    async def send_alert(self, alert: Alert) -> None: ...

    async def send_superseded_alert(self, alert: Alert) -> None:
        """Send a dead letter after later alerts of its incident. It must not replace their state at the destination."""
        await self.send_alert(alert)

    async def resend_open_incidents(self, incidents: Sequence[Alert]) -> None:  # noqa: B027
        """Refresh a destination whose state can expire or be lost. Called on connecting and when a resend is due."""

    async def wait_until_resend_due(self) -> None:
        """Return when `resend_open_incidents` is due. Raise if the connection is lost while waiting."""
        await asyncio.Future()

    async def send_scores(self, site: str, tick: Tick) -> None:  # noqa: B027
        """Send one tick's scores. They bypass the outbox, so delivery is best effort."""

    async def send_annotation(self, reading: AnnotatedReading) -> None:  # noqa: B027
        """Send one reading with its expected values and flags. Like scores, this is best effort."""

    def list_warnings(self) -> list[str]:
        """Describe the limits of the destination that reduce what is delivered."""
        return []

    async def send_test_alert(self, firing: Alert, resolved: Alert) -> None:
        """Deliver a test incident so that it triggers a notification and leaves no state at the destination."""
        await self.send_alert(firing)
        await self.send_alert(resolved)


def describe_failure(error: Exception) -> str:
    """Describe `error` for logs and status. A library's message is omitted, as it may contain a URL with a token."""
    if isinstance(error, UserError):
        return str(error)
    if isinstance(error, TimeoutError):
        return "timed out"
    return f"unexpected {type(error).__name__}"
