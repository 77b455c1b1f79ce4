"""Publishing of readings to a broker, paced by their timestamps or as fast as the broker accepts them."""

import asyncio
import time
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from typing import cast

from streamdiv.core.readings import Readings
from streamdiv.core.times import SECOND
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.message_format import encode_readings
from streamdiv.mqtt.pipeline import PipelinedClient
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.mqtt.topics import DEFAULT_TOPIC

_MIN_SLEEP_SECONDS = 0.001  # the resolution of the event loop's timers


async def publish_readings(
    broker: BrokerSettings,
    batches: Iterable[Readings] | AsyncIterable[Readings],
    *,
    speed: float | None = None,
    topic: str = DEFAULT_TOPIC,
    on_progress: Callable[[int], None] | None = None,
) -> int:
    """Publish each reading at QoS 1, in order and with its timestamp. Return the count once all are acknowledged.

    At a `speed` of 60, one minute of readings takes one second; None does not wait. `on_progress` receives the number
    of readings acknowledged so far.
    """
    async with connect(broker, client_type=PipelinedClient, max_inflight_messages=0) as base_client:
        client = cast(PipelinedClient, base_client)
        report_progress = on_progress or (lambda _: None)
        clock_offset: float | None = None  # from a timestamp divided by `speed` to the monotonic clock
        async for readings in _iterate_batches(batches):
            messages = encode_readings(readings, topic)
            for micros, (message_topic, payload) in zip(readings.time.tolist(), messages, strict=True):
                if speed is not None:
                    scaled_time = micros / SECOND / speed
                    clock_offset = time.monotonic() - scaled_time if clock_offset is None else clock_offset
                    if (delay := clock_offset + scaled_time - time.monotonic()) > _MIN_SLEEP_SECONDS:
                        report_progress(client.acknowledged_count)
                        await client.sleep_while_connected(delay)
                if client.is_window_full:
                    await client.wait_for_window()
                    report_progress(client.acknowledged_count)
                client.enqueue_message(message_topic, payload)
            await asyncio.sleep(0)
        await client.flush()
        report_progress(client.acknowledged_count)
        return client.acknowledged_count


async def _iterate_batches(batches: Iterable[Readings] | AsyncIterable[Readings]) -> AsyncIterator[Readings]:
    if isinstance(batches, AsyncIterable):
        async for readings in batches:
            yield readings
    else:
        for readings in batches:
            yield readings
