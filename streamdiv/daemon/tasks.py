"""A set of tasks that fails as a unit."""

import asyncio
from collections.abc import Coroutine
from typing import Any


class TaskSet:
    """Unlike `asyncio.TaskGroup`, it lets its owner cancel the tasks in order, and raises no exception group."""

    def __init__(self) -> None:
        self._tasks: list[asyncio.Task[None]] = []
        self._failed = asyncio.Event()
        self.failure: BaseException | None = None
        """The first exception of any task."""

    def create_task(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        self._tasks.append(task := asyncio.create_task(coroutine))
        task.add_done_callback(self._record_failure)
        return task

    def _record_failure(self, task: asyncio.Task[None]) -> None:
        if not task.cancelled() and (failure := task.exception()):
            self.failure = self.failure or failure
            self._failed.set()

    async def wait_for(self, coroutine: Coroutine[Any, Any, Any], timeout_seconds: float | None = None) -> None:
        """Run `coroutine` until it returns or `timeout_seconds` pass. If a task in the set fails, raise its error."""
        waiters = [asyncio.create_task(coroutine), asyncio.create_task(self._failed.wait())]
        try:
            await asyncio.wait(waiters, timeout=timeout_seconds, return_when=asyncio.FIRST_COMPLETED)
        finally:
            await cancel_tasks(*waiters)
        if self.failure:
            raise self.failure

    async def close(self) -> None:
        await cancel_tasks(*self._tasks)


async def cancel_tasks(*tasks: asyncio.Task[Any]) -> None:
    """Cancel `tasks`, and wait for them to finish."""
    if running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running)
