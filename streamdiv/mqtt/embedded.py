"""An in-process broker for the demo. It supports only MQTT 3.1.1, is slow, and does not redeliver messages."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, closing, suppress

from amqtt.adapters import StreamReaderAdapter, StreamWriterAdapter

from streamdiv.core.errors import UserError
from streamdiv.mqtt.draining_broker import DrainingBroker

_UNSUPPORTED_VERSION_CONNACK = b"\x20\x02\x00\x01"


def find_free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return int(probe.getsockname()[1])


@asynccontextmanager
async def run_embedded_broker(port: int | None = None) -> AsyncIterator[str]:
    """Serve on the loopback interface, on `port` or else a free one, and yield the URL."""
    for logger_name in ("amqtt", "transitions"):
        logging.getLogger(logger_name).setLevel(logging.CRITICAL)
    plugins = {"amqtt.plugins.authentication.AnonymousAuthPlugin": {"allow_anonymous": True}}
    broker = DrainingBroker({"listeners": {"default": {"type": "external"}}, "plugins": plugins})

    async def handle_connection(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        # amqtt misparses an MQTT 5 CONNECT and waits for more bytes, so the version is checked here.
        with closing(writer), suppress(OSError, EOFError, asyncio.LimitOverrunError, asyncio.CancelledError):
            connect_header = await reader.readuntil(b"MQTT") + await reader.readexactly(1)
            if connect_header.endswith(b"\x04"):
                await broker.external_connected(
                    _PrefixedReader(connect_header, reader), StreamWriterAdapter(writer), "default"
                )
            else:
                writer.write(_UNSUPPORTED_VERSION_CONNACK)

    try:
        server = await asyncio.start_server(handle_connection, "127.0.0.1", port or 0, start_serving=False)
    except OSError as error:
        raise UserError(f"cannot start a broker: {error.strerror}") from None
    with closing(server):
        await broker.start()
        try:
            await server.start_serving()
            yield f"mqtt://127.0.0.1:{server.sockets[0].getsockname()[1]}"
        finally:
            await broker.shutdown()


class _PrefixedReader(StreamReaderAdapter):  # type: ignore[misc]
    """A stream that first returns `prefix`, the bytes that were already read from `reader`."""

    def __init__(self, prefix: bytes, reader: asyncio.StreamReader) -> None:
        super().__init__(reader)
        self._prefix = prefix

    async def read(self, n: int) -> bytes:
        head, self._prefix = self._prefix[:n], self._prefix[n:]
        return head + bytes(await super().read(n - len(head)))
