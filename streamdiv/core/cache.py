"""A cache whose entries live in proportion to their compute time."""

import asyncio
import math
import time
from collections.abc import Awaitable, Callable, Hashable
from dataclasses import dataclass

LIFETIME_FACTOR = 10
"""Lifetime divided by compute time. However often a key is requested, it takes about a tenth of a thread's time."""
MAX_ENTRIES = 256
"""Keys come from requests, so their number needs a bound."""


@dataclass(frozen=True, slots=True)
class _Entry[Value]:
    task: asyncio.Task[tuple[Value, float]]
    """Yields the value and its expiry on the monotonic clock."""
    version: int | None

    def is_valid(self, version: int | None) -> bool:
        if not self.task.done():
            return True
        if self.task.cancelled() or self.task.exception():
            return False
        _, expiry = self.task.result()
        return time.monotonic() <= expiry or (version is not None and version == self.version)


class CostAwareCache[Value]:
    """Keeps each value for `LIFETIME_FACTOR` times its compute time, up to `max_lifetime` seconds.

    Concurrent callers share one computation. Errors are not cached. Use it from one event loop.
    """

    def __init__(self, max_lifetime: float = math.inf) -> None:
        self._max_lifetime = max_lifetime
        self._entries: dict[Hashable, _Entry[Value]] = {}

    async def get(self, key: Hashable, compute: Callable[[], Awaitable[Value]]) -> Value:
        """Return the value for `key`. The cost of a miss is the wall time of `compute`."""

        async def compute_with_cost() -> tuple[Value, float]:
            start_time = time.monotonic()
            return await compute(), time.monotonic() - start_time

        return await self.get_measured(key, compute_with_cost)

    async def get_measured(
        self, key: Hashable, compute: Callable[[], Awaitable[tuple[Value, float]]], *, version: int | None = None
    ) -> Value:
        """Return the value for `key`, where `compute` returns the value and its cost in seconds.

        `version` identifies the state of the source data. An entry does not expire while it is unchanged.
        """
        self._entries = {cached_key: entry for cached_key, entry in self._entries.items() if entry.is_valid(version)}
        if key not in self._entries:
            if len(self._entries) >= MAX_ENTRIES:
                self.clear()
            self._entries[key] = _Entry(asyncio.create_task(self._compute_with_expiry(compute)), version)
        # Canceling one caller must not cancel the computation for the others.
        value, _ = await asyncio.shield(self._entries[key].task)
        return value

    def clear(self) -> None:
        self._entries.clear()

    async def _compute_with_expiry(self, compute: Callable[[], Awaitable[tuple[Value, float]]]) -> tuple[Value, float]:
        value, cost = await compute()
        return value, time.monotonic() + min(LIFETIME_FACTOR * cost, self._max_lifetime)
