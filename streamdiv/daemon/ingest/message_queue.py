"""The bounded queue between the broker connections and the journal writer."""

import asyncio
from collections import defaultdict, deque
from contextlib import suppress
from dataclasses import dataclass

from streamdiv.mqtt.receiver import Receiver

type RawMessage = tuple[str, bytes, int, bool, str]
"""The fields of the decoder's `Message`. A plain tuple is faster to create."""

MAX_BYTES_PER_QOS = 32_000_000
_MESSAGE_OVERHEAD_BYTES = 300
_MAX_BATCH_MESSAGES = 1000
_MAX_BATCH_BYTES = 2_000_000
_MIN_BATCH_TARGET = 20
"""Mosquitto's default in-flight window. A broker whose window is full sends no more, so waiting would be useless."""
_MAX_BATCH_TARGET = 200
"""Enough messages to amortize a commit."""


@dataclass(frozen=True, slots=True)
class Batch:
    messages: list[RawMessage]
    packet_ids: dict[Receiver, list[int]]
    shed_count: int

    def acknowledge_messages(self) -> None:
        for receiver, packet_ids in self.packet_ids.items():
            receiver.acknowledge_messages(packet_ids)


class MessageQueue:
    """When it is full, QoS 0 messages are shed, and a connection that delivers QoS 1 is paused."""

    def __init__(self) -> None:
        self._items: deque[tuple[RawMessage, Receiver, int, int]] = deque()
        """Each holds a message, its connection, its packet id and its size."""
        self._bytes_by_qos = [0, 0]
        self._paused_receivers: set[Receiver] = set()
        self._batch_target = _MIN_BATCH_TARGET
        self._wake_count = 1
        self._wake_event = asyncio.Event()
        self.shed_count = 0
        """Messages shed since the last batch."""
        self.is_closed = False

    def __len__(self) -> int:
        return len(self._items)

    def put_message(self, message: RawMessage, receiver: Receiver, packet_id: int) -> None:
        """Enqueue `message`. `packet_id` is 0 for QoS 0."""
        if self.is_closed:
            return
        if self._bytes_by_qos[packet_id > 0] >= MAX_BYTES_PER_QOS:
            if not packet_id:
                self.shed_count += 1
                return
            self._paused_receivers.add(receiver)
            receiver.pause_reading()
        size = len(message[0]) + len(message[1]) + _MESSAGE_OVERHEAD_BYTES
        self._bytes_by_qos[packet_id > 0] += size
        self._items.append((message, receiver, packet_id, size))
        if len(self._items) >= self._wake_count:
            self._wake_event.set()

    def discard_unacknowledged(self, receiver: Receiver) -> None:
        """Drop the QoS 1 messages of a closed connection. The broker redelivers them."""
        self._items = deque(item for item in self._items if item[1] is not receiver or not item[2])
        self._bytes_by_qos[1] = sum(size for _, _, packet_id, size in self._items if packet_id)
        self._paused_receivers.discard(receiver)

    def close(self) -> None:
        self.is_closed = True
        self._wake_event.set()

    async def take_batch(self, idle_seconds: float, linger_seconds: float) -> Batch:
        """Wait up to `idle_seconds` for a message, then up to `linger_seconds` for the broker's window to fill."""
        await self._wait_for_messages(1, idle_seconds)
        if self._items:
            await self._wait_for_messages(self._batch_target, linger_seconds)
        messages: list[RawMessage] = []
        packet_ids, remaining_bytes = defaultdict(list), _MAX_BATCH_BYTES
        while self._items and len(messages) < _MAX_BATCH_MESSAGES and remaining_bytes > 0:
            message, receiver, packet_id, size = self._items.popleft()
            messages.append(message)
            self._bytes_by_qos[packet_id > 0] -= size
            remaining_bytes -= size
            if packet_id:
                packet_ids[receiver].append(packet_id)
        if packet_ids:
            observed_window = min(map(len, packet_ids.values()))  # each broker had at least this many in flight
            self._batch_target = min(max(observed_window, _MIN_BATCH_TARGET), _MAX_BATCH_TARGET)
        while self._paused_receivers and self._bytes_by_qos[1] < MAX_BYTES_PER_QOS:
            self._paused_receivers.pop().resume_reading()
        shed_count, self.shed_count = self.shed_count, 0
        return Batch(messages, packet_ids, shed_count)

    async def _wait_for_messages(self, count: int, timeout_seconds: float) -> None:
        if len(self._items) < count and not self.is_closed:
            self._wake_count = count
            self._wake_event.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(timeout_seconds):
                    await self._wake_event.wait()
