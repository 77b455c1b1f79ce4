"""A dedicated thread for work that would block the event loop."""

import asyncio
import logging
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from streamdiv.daemon.logs import LogThrottle
from streamdiv.store.records import StoreError

log = logging.getLogger(__name__)

_RETRY_SECONDS = 0.5


class WorkerThread:
    """Runs jobs one at a time, in order, so data that only its jobs access needs no lock."""

    def __init__(self, name: str) -> None:
        self._executor = ThreadPoolExecutor(1, f"streamdiv-{name}")
        self._throttle = LogThrottle()
        self.problem: str | None = None
        """The last error of `run_with_retry`, while it is still retrying."""

    async def run[Result](self, job: Callable[[], Result]) -> Result:
        return await asyncio.get_running_loop().run_in_executor(self._executor, job)

    async def run_with_retry[Result](self, job: Callable[[], Result], failure_message: str) -> Result:
        """Run `job` until it raises no `StoreError`. `failure_message` prefixes the error in the log and `problem`."""
        start_time = time.monotonic()
        while True:
            try:
                result = await self.run(job)
            except StoreError as error:
                self.problem = f"{failure_message}: {error}"
                if self._throttle.should_log(failure_message):
                    log.error("%s", self.problem, extra={"event": "store-failed"})
                await asyncio.sleep(_RETRY_SECONDS)
                continue
            if self.problem and self._throttle.should_log("store-recovered"):
                elapsed = time.monotonic() - start_time
                log.info("the state is writable again after %.0f s", elapsed, extra={"event": "store-recovered"})
            self.problem = None
            return result

    async def close(self) -> None:
        """Cancel the queued jobs, and wait for the running one, which cannot be interrupted."""
        await asyncio.to_thread(self._executor.shutdown, cancel_futures=True)
