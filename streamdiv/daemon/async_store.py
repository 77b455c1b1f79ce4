"""Access to the database from the event loop."""

import asyncio
from collections.abc import Callable
from contextlib import suppress
from typing import Concatenate

from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_micros
from streamdiv.daemon.clock import get_wall_time
from streamdiv.sinks.notification_state import NotificationState
from streamdiv.sinks.outbox import MAX_DEAD_LETTERS, SinkCheckpoint
from streamdiv.store import dead_letters, incidents, mutes, outbox
from streamdiv.store.database import Database, Transaction
from streamdiv.store.quarantine import run_transaction
from streamdiv.store.records import Mute, StoreError

_MUTE_POLL_SECONDS = 0.5

type Query[**Arguments, Result] = Callable[Concatenate[Transaction, Arguments], Result]


class AsyncStore:
    """Runs transactions on threads, caches the mutes, and implements the sinks' `Outbox` protocol."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self.mutes: list[Mute] = []
        """The current or next occurrence of each mute."""
        self.on_release: Callable[[], None] = lambda: None
        """Called when a change to the mutes may have released alerts to the outbox."""

    async def run_read[**Arguments, Result](
        self, query: Query[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await asyncio.to_thread(
            run_transaction, self._database, lambda transaction: query(transaction, *args, **kwargs), write=False
        )

    async def run_write[**Arguments, Result](
        self, query: Query[Arguments, Result], *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Result:
        return await asyncio.to_thread(
            run_transaction, self._database, lambda transaction: query(transaction, *args, **kwargs), write=True
        )

    async def read_alerts(self, after: int, limit: int) -> list[tuple[int, Alert | None]]:
        return await self.run_read(outbox.read_alerts, after, limit)

    async def load_checkpoint(self, sink: str) -> SinkCheckpoint | None:
        row = await self.run_read(outbox.load_checkpoint, sink, NotificationState.model_validate_json)
        return SinkCheckpoint(*row) if row else None

    async def save_checkpoint(self, sink: str, checkpoint: SinkCheckpoint) -> None:
        await self.run_write(outbox.save_checkpoint, sink, *checkpoint)

    async def save_dead_letter(self, sink: str, alert: Alert, reason: str) -> None:
        await self.run_write(dead_letters.save_dead_letter, sink, alert, reason, get_wall_time(), MAX_DEAD_LETTERS)

    async def list_resend_requests(self, sink: str) -> list[Alert]:
        letters = await self.run_read(dead_letters.list_dead_letters, sink, None)
        return [letter.alert for letter in letters if letter.resending]

    async def delete_dead_letter(self, sink: str, alert: Alert) -> None:
        await self.run_write(dead_letters.delete_dead_letters, sink, alert.id, alert.seq)

    def is_muted(self, alert: Alert) -> bool:
        return mutes.find_mute_end(alert, mutes.select_started(self.mutes, get_wall_time())) is not None

    async def update_mutes(self, change: Callable[[Transaction], None] = lambda _: None) -> None:
        """Apply `change`, release the alerts that are no longer muted, and reload `mutes`."""

        def apply_change(transaction: Transaction) -> list[Mute]:
            now = get_wall_time()
            change(transaction)
            incidents.release_unmuted(transaction, now)
            return mutes.list_mutes(transaction, now)

        self.mutes = await self.run_write(apply_change)
        self.on_release()

    async def expire_mutes(self) -> None:
        """Remove each mute when it expires, or move it to its next occurrence, until canceled."""
        while True:
            await asyncio.sleep(_MUTE_POLL_SECONDS)
            if any(to_micros(mute.until) <= get_wall_time() for mute in self.mutes):
                with suppress(StoreError):  # the journal writer reports it, and the next poll retries
                    await self.update_mutes()
