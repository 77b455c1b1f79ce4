"""Startup and shutdown of the HTTP server on the daemon's event loop."""

import asyncio
import errno
import socket
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import uvicorn

from streamdiv.core.errors import UserError
from streamdiv.web.access import AccessMiddleware
from streamdiv.web.routes import build_app
from streamdiv.web.service import Service
from streamdiv.web.settings import WebSettings, format_local_url, split_address


@asynccontextmanager
async def serve_http(service: Service, settings: WebSettings, *, allow_free_port: bool = False) -> AsyncIterator[str]:
    """Serve on the running loop and yield the base URL. `allow_free_port` replaces a port that is in use."""
    settings.check_http()
    host, port = split_address(settings.http)
    with _open_listener(host, port, allow_free_port=allow_free_port) as listener:
        config = uvicorn.Config(
            AccessMiddleware(build_app(service), token=settings.read_http_token(), allowed_hosts=settings.http_hosts),
            ws="none",
            lifespan="off",
            log_config=None,
            log_level="error",
            access_log=False,
            server_header=False,
            proxy_headers=False,
            timeout_graceful_shutdown=2,
        )
        server = _Server(config)
        server_task = asyncio.create_task(server.serve([listener]))
        try:
            yield format_local_url(host, listener.getsockname()[1])
        finally:
            server.should_exit = True
            await server_task


class _Server(uvicorn.Server):
    @contextmanager
    def capture_signals(self) -> Iterator[None]:
        """Install no signal handlers; the daemon has its own."""
        yield


def _open_listener(host: str, port: int, *, allow_free_port: bool) -> socket.socket:
    try:
        # `min` prefers IPv4, which is how most clients resolve `localhost`.
        family, *_, address = min(socket.getaddrinfo(host, port, type=socket.SOCK_STREAM))
        listener = socket.create_server(address, family=family)
    except (OSError, UnicodeError) as error:
        if getattr(error, "errno", None) != errno.EADDRINUSE:
            raise UserError(f"cannot serve HTTP on {host}:{port}: {error}") from None
        if allow_free_port:
            return _open_listener(host, 0, allow_free_port=False)
        raise UserError(
            f"port {port} on {host} is already in use, perhaps by another streamdiv; choose another with --http"
        ) from None
    # asyncio sets TCP_NODELAY only on sockets that it creates. Without it, each keep-alive response is delayed 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener
