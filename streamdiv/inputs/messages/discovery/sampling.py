"""Collection of a traffic sample, without publishing anything or leaving a session on the broker."""

import asyncio
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from streamdiv.inputs.messages import MAX_PAYLOAD_BYTES, Message
from streamdiv.inputs.messages.sparkplug.topics import CERTIFICATES_PREFIX, NAMESPACE
from streamdiv.mqtt.client import Client
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.errors import BrokerRefusedError
from streamdiv.mqtt.settings import BrokerSettings

# The sample is held in memory.
_MAX_MESSAGES = 200_000
_MAX_BYTES = 64 * 2**20


@dataclass(slots=True)
class TrafficSample:
    """The messages that arrived between `start` and `end`, which are microseconds since the epoch."""

    messages: list[Message] = field(default_factory=list)
    start: int = 0
    end: int = 0
    byte_count: int = 0

    @property
    def is_full(self) -> bool:
        return len(self.messages) >= _MAX_MESSAGES or self.byte_count >= _MAX_BYTES


async def collect_sample(
    broker: BrokerSettings,
    sample: TrafficSample,
    seconds: float,
    filter_sets: Sequence[Sequence[str]],
    on_start: Callable[[], None] = lambda: None,
) -> None:
    """Append messages to `sample` until `seconds` have passed, it is full, or the task is canceled.

    Subscribes to the first of `filter_sets` that the broker permits.
    """
    async with connect(broker) as client:
        filters = await _subscribe_first_permitted(client, filter_sets)
        sample.start = _get_current_micros()
        on_start()
        try:
            with suppress(TimeoutError):
                async with asyncio.timeout(seconds):
                    await _fill_sample(client, sample, may_add_certificates="#" in filters)
        finally:
            sample.end = _get_current_micros()


async def _subscribe_first_permitted(client: Client, filter_sets: Sequence[Sequence[str]]) -> Sequence[str]:
    for filters in filter_sets:
        try:
            await client.subscribe_checked(filters, qos=0)
            break
        except BrokerRefusedError as error:
            if filters is filter_sets[-1]:
                raise BrokerRefusedError(f"{error}; pass a filter that this login may read as --topic") from None
    return filters


async def _fill_sample(client: Client, sample: TrafficSample, may_add_certificates: bool) -> None:
    async for message in client.messages:
        # One byte over the limit is enough for the decoder to reject the payload.
        topic, payload = message.topic.value, bytes(message.payload[: MAX_PAYLOAD_BYTES + 1])
        sample.messages.append(Message(topic, payload, _get_current_micros(), bool(message.retain)))
        sample.byte_count += len(topic) + len(payload)
        if may_add_certificates and topic.startswith(f"{NAMESPACE}/"):  # `#` does not match topics that start with $
            may_add_certificates = False
            with suppress(BrokerRefusedError):
                await client.subscribe_checked([f"{CERTIFICATES_PREFIX}#"], qos=0)
        if sample.is_full:
            return


def _get_current_micros() -> int:
    return time.time_ns() // 1000
