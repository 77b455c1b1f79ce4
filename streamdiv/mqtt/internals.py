"""The only module that uses private members of aiomqtt and paho. pyproject.toml bounds their versions for this reason.

`PatchedClient` has the patches that correctness requires. Those of `BulkIoClient` also serve throughput: check any
change to them with `python -m benchmarks daemon`.
"""

import asyncio
import io
from abc import ABC, abstractmethod
from typing import Any

import aiomqtt
import paho.mqtt.client as paho
from paho.mqtt.enums import MQTTErrorCode
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from streamdiv.mqtt.errors import ConnectionClosedError
from streamdiv.mqtt.limits import BrokerLimits

_CHUNK_BYTES = 2**16


class PatchedClient(aiomqtt.Client):
    """Exposes the broker's responses and the connection's state, which aiomqtt discards or hides."""

    session_present = False
    """Whether the broker resumed an existing session."""
    limits = BrokerLimits()
    disconnect_reason: str | None = None
    """The reason in the broker's DISCONNECT packet, if it sent one (MQTT 5)."""

    def __init__(self, hostname: str, port: int, **options: Any) -> None:
        super().__init__(hostname, port, **options)
        # Retrieve the exception, or asyncio logs it when the connection ends with no task waiting.
        self._disconnected.add_done_callback(lambda future: future.cancelled() or future.exception())

    @property
    def paho_client(self) -> paho.Client:
        return self._client

    @property
    def disconnect_future(self) -> asyncio.Future[None]:
        """Completes when the connection ends, with an exception unless it ended cleanly."""
        return self._disconnected

    def abort(self) -> None:
        """Close the socket without sending DISCONNECT, so that the broker publishes the will."""
        self._client._sock_close()
        if not self._disconnected.done():
            self._disconnected.set_result(None)

    def handle_puback(self, reason_code: ReasonCode) -> None:
        """Override this to receive the broker's response to each published message."""

    def _on_connect(
        self,
        client: paho.Client,
        userdata: Any,
        flags: paho.ConnectFlags,
        reason_code: ReasonCode,
        properties: Properties | None = None,
    ) -> None:
        self.session_present = flags.session_present
        self.limits = BrokerLimits.from_connack(properties)
        super()._on_connect(client, userdata, flags, reason_code, properties)

    def _on_disconnect(
        self,
        client: paho.Client,
        userdata: Any,
        flags: paho.DisconnectFlags,
        reason_code: ReasonCode,
        properties: Properties | None = None,
    ) -> None:
        if flags.is_disconnect_packet_from_server:
            self.disconnect_reason = str(reason_code)
        # aiomqtt would wait until its timeout for a CONNACK or SUBACK that can no longer arrive.
        if not self._connected.done():
            self._connected.set_exception(ConnectionClosedError())
        elif not self._connected.cancelled():
            super()._on_disconnect(client, userdata, flags, reason_code, properties)
        for suback_future in self._pending_subscribes.values():
            if not suback_future.done():
                suback_future.set_exception(ConnectionClosedError())
        for unsuback_event in self._pending_unsubscribes.values():
            unsuback_event.set()  # it cannot carry an error, so the next operation raises

    def _on_publish(
        self, client: paho.Client, userdata: Any, mid: int, reason_code: ReasonCode, properties: Properties
    ) -> None:
        self.handle_puback(reason_code)
        super()._on_publish(client, userdata, mid, reason_code, properties)


class BulkIoClient(PatchedClient, ABC):
    """Replaces paho's per-message socket calls and PUBLISH handling. It acknowledges nothing by itself.

    Paho makes three system calls to read a message and one to acknowledge it. Each releases the GIL, which a busy
    thread may then hold for milliseconds. This class reads the socket in chunks, and writes many PUBACKs at once.
    """

    def __init__(self, hostname: str, port: int, **options: Any) -> None:
        super().__init__(hostname, port, **options)
        self._chunk, self._chunk_size, self._may_read_socket = io.BytesIO(), 0, False
        self._read_socket, self._paho_handle_pingresp = self._client._sock_recv, self._client._handle_pingresp
        self._client._sock_recv = self._read_buffered  # type: ignore[method-assign]
        self._client._handle_publish = self._dispatch_publish  # type: ignore[method-assign]
        self._client._handle_pingresp = self._dispatch_pingresp  # type: ignore[method-assign]

    @abstractmethod
    def handle_publish(self, flags: int, body: bytes) -> None:
        """Process a PUBLISH packet, given its first byte and everything after its fixed header."""

    @abstractmethod
    def handle_pingresp(self) -> None:
        """Process a PINGRESP packet."""

    def send_pubacks(self, packets: bytes) -> None:
        """Queue concatenated PUBACK packets as one write."""
        self._client._packet_queue(paho.PUBACK, packets, mid=0, qos=1)

    def send_pingreq(self) -> None:
        self._client._send_pingreq()

    def pause_reading(self) -> None:
        """Stop reading the socket. A pause that is longer than the keep-alive interval ends the connection."""
        if sock := self._client.socket():
            self._loop.remove_reader(sock.fileno())

    def resume_reading(self) -> None:
        if sock := self._client.socket():
            self._loop.add_reader(sock.fileno(), self._on_readable)

    def _on_socket_open(self, client: paho.Client, userdata: Any, sock: Any) -> None:
        super()._on_socket_open(client, userdata, sock)
        self._loop.call_soon_threadsafe(self.resume_reading)  # replaces aiomqtt's reader callback

    def _on_readable(self) -> None:
        """Read one chunk from the socket, and let paho process every packet in it."""
        try:
            self._may_read_socket = True
            while (sock := self._client.socket()) and (self._may_read_socket or self._chunk.tell() < self._chunk_size):
                self._client.loop_read()
                # TLS may buffer decrypted bytes, which the selector does not report.
                self._may_read_socket = hasattr(sock, "pending") and bool(self._client.socket() and sock.pending())
        except Exception as error:
            if not self._disconnected.done():
                self._disconnected.set_exception(error)

    def _read_buffered(self, bufsize: int) -> bytes:
        if data := self._chunk.read(bufsize):
            return data
        if not self._may_read_socket:
            raise BlockingIOError
        self._may_read_socket = False
        data = self._read_socket(_CHUNK_BYTES)
        self._chunk, self._chunk_size = io.BytesIO(data), len(data)
        return self._chunk.read(bufsize)

    def _dispatch_publish(self) -> MQTTErrorCode:
        # Paho's handler allocates a lock and a property table per message, which costs more than decoding the payload.
        packet = self._client._in_packet
        self.handle_publish(packet["command"], bytes(packet["packet"]))
        return MQTTErrorCode.MQTT_ERR_SUCCESS

    def _dispatch_pingresp(self) -> MQTTErrorCode:
        self.handle_pingresp()
        return self._paho_handle_pingresp()
