"""Run a daemon and its HTTP server until SIGTERM or SIGINT."""

import asyncio
import logging
import signal
from typing import TYPE_CHECKING

from streamdiv.web.server import serve_http
from streamdiv.web.settings import WebSettings

if TYPE_CHECKING:
    from streamdiv.cluster.coordinator import Coordinator
    from streamdiv.daemon.service import Daemon

log = logging.getLogger(__name__)

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)


async def serve_until_stopped(daemon: Daemon | Coordinator, settings: WebSettings) -> None:
    loop = asyncio.get_running_loop()

    def handle_stop_signal(*_: object) -> None:
        for signal_number in _STOP_SIGNALS:
            # A second signal terminates the process immediately, which loses no acknowledged reading.
            signal.signal(signal_number, signal.SIG_DFL)
        if not loop.is_closed():
            loop.call_soon_threadsafe(daemon.stop)

    for signal_number in _STOP_SIGNALS:
        signal.signal(signal_number, handle_stop_signal)
    async with daemon, serve_http(daemon, settings) as url:
        log.info("the dashboard is at %s", url, extra={"event": "ready", "url": url})
        await daemon.wait()
    log.info("stopped", extra={"event": "stopped"})
