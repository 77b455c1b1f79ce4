"""An MQTT client whose operations raise when the broker rejects them or the connection ends."""

import asyncio
import logging
import socket
from collections.abc import AsyncIterator, Iterable
from datetime import timedelta
from itertools import batched
from typing import Any

import paho.mqtt.client as paho
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties
from paho.mqtt.reasoncodes import ReasonCode

from streamdiv.mqtt.errors import BrokerRefusedError, ConnectionClosedError, MessageRejectedError
from streamdiv.mqtt.internals import PatchedClient

# Callers report each failure once; paho would log it again on every retry.
_SILENT_LOGGER = logging.Logger("paho", level=logging.CRITICAL)
# Nagle's algorithm would delay a small packet, such as an alert, until the previous one is acknowledged.
_SOCKET_OPTIONS = [(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)]
_MESSAGE_SPECIFIC_REASONS = ("Topic name invalid", "Payload format invalid", "Packet too large")
# Limits of managed brokers that no CONNACK declares.
_MAX_FILTERS_PER_PACKET = 8  # AWS IoT Core; Azure Event Grid allows 10
_SUBSCRIBE_INTERVAL_SECONDS = 0.35  # Azure Event Grid allows 5 requests per second, and two may precede a list
_MAX_MANAGED_FILTERS = 50  # per session on both, so a longer list is for a broker that needs no pacing


class Client(PatchedClient):
    """The client of one connection. Create it with `connect`."""

    def __init__(self, hostname: str, port: int, **options: Any) -> None:
        super().__init__(hostname, port, logger=_SILENT_LOGGER, socket_options=_SOCKET_OPTIONS, **options)
        self._rejection_code: ReasonCode | None = None

    @property
    def version(self) -> str:
        return "5" if self.paho_client.protocol == paho.MQTTv5 else "3.1.1"

    @property
    def connected(self) -> bool:
        return self.paho_client.is_connected() and not self.disconnect_future.done()

    async def wait_for_disconnect(self) -> None:
        await asyncio.wait([self.disconnect_future])

    async def sleep_while_connected(self, seconds: float) -> None:
        """Sleep for `seconds`, but raise `ConnectionClosedError` as soon as the connection ends."""
        await asyncio.wait([self.disconnect_future], timeout=seconds)
        if self.disconnect_future.done():
            raise ConnectionClosedError

    async def subscribe_checked(self, filters: Iterable[str], qos: int = 1) -> dict[str, int]:
        """Subscribe to `filters`, and return the QoS granted to each. Raise `BrokerRefusedError` if one is rejected."""
        filters, granted_qos = list(filters), {}
        for topic_filter in filters:
            self.limits.check_filter(topic_filter)
        async for batch in _split_filters(filters):
            reason_codes = await self.subscribe([(topic_filter, qos) for topic_filter in batch])
            for topic_filter, code in zip(batch, reason_codes, strict=True):
                assert isinstance(code, ReasonCode)
                if code.is_failure:
                    raise BrokerRefusedError(f"the broker refused the subscription to {topic_filter!r}: {code}")
                granted_qos[topic_filter] = code.value
        return granted_qos

    async def unsubscribe_filters(self, filters: Iterable[str]) -> None:
        async for batch in _split_filters(list(filters)):
            await self.unsubscribe(list(batch))

    def check_message_size(self, topic: str, payload: bytes) -> None:
        """Raise `MessageRejectedError` for a message that the broker would respond to by disconnecting."""
        if len(payload) > self.limits.get_max_payload_bytes(topic):
            raise MessageRejectedError(
                f"a message of {len(payload):,} bytes to {topic!r} exceeds the broker's maximum packet size "
                f"of {self.limits.max_packet_bytes:,} bytes"
            )

    async def publish_checked(
        self, topic: str, payload: str | bytes, *, retain: bool = False, expiry: timedelta | None = None
    ) -> None:
        """Publish at QoS 1. Unlike `publish`, raise `BrokerRefusedError` if the broker rejects the message.

        The QoS and `retain` are reduced to what `limits` allows. Calls must not overlap. Under MQTT 3.1.1, `expiry` is
        ignored and a broker can reject only by disconnecting.
        """
        payload = payload.encode() if isinstance(payload, str) else payload
        self.check_message_size(topic, payload)
        qos, retain = min(1, self.limits.max_qos), retain and self.limits.supports_retain
        properties = None
        if expiry and self.version == "5":
            properties = Properties(PacketTypes.PUBLISH)  # type: ignore[no-untyped-call]
            properties.MessageExpiryInterval = int(expiry.total_seconds())
        self._rejection_code = None
        publish_task = asyncio.ensure_future(self.publish(topic, payload, qos, retain, properties))
        try:
            await asyncio.wait([publish_task, self.disconnect_future], return_when=asyncio.FIRST_COMPLETED)
            if not publish_task.done():
                raise ConnectionClosedError
            publish_task.result()
        finally:
            publish_task.cancel()
        if self._rejection_code is not None:
            is_specific = str(self._rejection_code) in _MESSAGE_SPECIFIC_REASONS
            error_type = MessageRejectedError if is_specific else BrokerRefusedError
            raise error_type(f"the broker refused a message to {topic!r}: {self._rejection_code}")

    def handle_puback(self, reason_code: ReasonCode) -> None:
        if reason_code.is_failure:
            self._rejection_code = reason_code


async def _split_filters(filters: list[str]) -> AsyncIterator[tuple[str, ...]]:
    """Yield the filters of each SUBSCRIBE or UNSUBSCRIBE packet, at a rate that managed brokers accept."""
    for index, batch in enumerate(batched(filters, _MAX_FILTERS_PER_PACKET, strict=False)):
        if index and len(filters) <= _MAX_MANAGED_FILTERS:
            await asyncio.sleep(_SUBSCRIBE_INTERVAL_SECONDS)
        yield batch
