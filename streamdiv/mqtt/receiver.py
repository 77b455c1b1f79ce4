"""A client that receives messages in bulk, and leaves their acknowledgement to the caller."""

import asyncio
import struct
from collections.abc import Callable, Sequence
from typing import Any

from paho.mqtt.client import PUBACK
from paho.mqtt.properties import VariableByteIntegers

from streamdiv.mqtt.client import Client
from streamdiv.mqtt.internals import BulkIoClient

_RETAIN_MASK, _QOS_MASK = 0b001, 0b110
_PUBACK_PACKET = struct.Struct("!BBH")  # packet type, remaining length, message id

type MessageCallback = Callable[[Receiver, str, bytes, bool, int], None]
"""Receives the client, the topic, the payload, the retain flag, and the message id, which is 0 at QoS 0."""


class Receiver(Client, BulkIoClient):
    """Pass this class to `connect` as `client_type`, together with `on_message`, and subscribe at QoS 0 or 1."""

    def __init__(self, hostname: str, port: int, *, on_message: MessageCallback, **options: Any) -> None:
        super().__init__(hostname, port, **options)
        self._message_callback, self._has_properties = on_message, self.version == "5"
        self._received_count = self._acknowledged_count = 0
        self._pingresp_future: asyncio.Future[Any] | None = None
        """Completes with the value of `_received_count` when PINGRESP arrives."""

    @property
    def unacknowledged_count(self) -> int:
        return self._received_count - self._acknowledged_count

    def acknowledge_messages(self, message_ids: Sequence[int]) -> None:
        """Acknowledge `message_ids`, which must be in arrival order. After a disconnect, the broker redelivers them."""
        if self.connected:
            self._acknowledged_count += len(message_ids)
            self.send_pubacks(b"".join([_PUBACK_PACKET.pack(PUBACK, 2, message_id) for message_id in message_ids]))

    async def count_in_flight(self) -> int:
        """Return how many messages the broker has sent and not seen acknowledged, measured by a ping's round trip.

        The count equals the broker's window for as long as it has a backlog for this client.
        """
        acknowledged_count = self._acknowledged_count
        future = self._pingresp_future = asyncio.get_running_loop().create_future()
        self.send_pingreq()
        await asyncio.wait([future, self.disconnect_future], return_when=asyncio.FIRST_COMPLETED)
        received_count: int = future.result() if future.done() else self._received_count
        return received_count - acknowledged_count

    def handle_publish(self, flags: int, body: bytes) -> None:
        # The layout: topic length (2 bytes), topic, message id (2 bytes, unless QoS 0), properties (MQTT 5), payload.
        offset, message_id = 2 + int.from_bytes(body[:2]), 0
        topic = body[2:offset].decode(errors="replace")
        if flags & _QOS_MASK:
            offset, message_id = offset + 2, int.from_bytes(body[offset : offset + 2])
            self._received_count += 1
        if self._has_properties:  # `decode` returns the properties' length and the size of that length field
            offset += sum(VariableByteIntegers.decode(body[offset : offset + 4])) if body[offset] else 1  # type: ignore[no-untyped-call]
        self._message_callback(self, topic, body[offset:], bool(flags & _RETAIN_MASK), message_id)

    def handle_pingresp(self) -> None:
        if self._pingresp_future and not self._pingresp_future.done():
            self._pingresp_future.set_result(self._received_count)
