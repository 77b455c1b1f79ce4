"""A daemon and its HTTP server on a background thread, for synchronous tests."""

import asyncio
import threading
from concurrent.futures import Future
from contextlib import contextmanager

from streamdiv.daemon.service import Daemon
from streamdiv.web.server import serve_http
from tests.daemon import helpers


class LiveDaemon:
    def __init__(self, daemon, url, broker):
        self.daemon, self.url, self._broker = daemon, url, broker
        self._loop, self._published_count = asyncio.get_running_loop(), 0

    def run(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop).result()

    def publish_messages(self, messages):
        """Publish `messages` and wait until the daemon has processed them."""
        self._published_count += len(messages)
        self.run(helpers.publish_messages(self._broker, messages))
        self.run(helpers.wait_until_processed(self.daemon, self._published_count))

    def inject_readings(self, readings):
        self.run(helpers.inject_readings(self.daemon, readings))

    def stop(self):
        self._loop.call_soon_threadsafe(self.daemon.stop)


@contextmanager
def run_live_daemon(directory, broker, **keys):
    config, started = helpers.build_config(directory, broker, **keys), Future()

    async def run():
        try:
            async with Daemon(config) as daemon, serve_http(daemon, config.web) as url:
                started.set_result(LiveDaemon(daemon, url, broker))
                await daemon.wait()
        except Exception as error:
            started.set_exception(error)

    thread = threading.Thread(target=asyncio.run, args=[run()], daemon=True)
    thread.start()
    live = started.result()
    try:
        yield live
    finally:
        live.stop()
        thread.join()
