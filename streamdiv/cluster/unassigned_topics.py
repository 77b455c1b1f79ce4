"""Detection of readings on topics that no site subscribes to, such as those of a site that is not configured."""

import asyncio
import logging
import random
import time
from collections.abc import Sequence
from contextlib import suppress

from paho.mqtt.matcher import MQTTMatcher

from streamdiv.cluster.shards import Shard
from streamdiv.core.errors import UserError
from streamdiv.daemon.clock import get_wall_time
from streamdiv.daemon.logs import LogThrottle
from streamdiv.daemon.settings import RunSettings
from streamdiv.daemon.status import Rejection
from streamdiv.inputs.message_settings import Source
from streamdiv.inputs.messages import Decoder
from streamdiv.mqtt.connection import connect

log = logging.getLogger(__name__)

_CAUSE = "on no site's topics (in samples)"
_SAMPLE_INTERVAL_SECONDS = 60.0
_SAMPLE_MESSAGES = 2000
"""One process cannot keep up with the traffic of a whole deployment."""
_LOG_INTERVAL_SECONDS = 3600
_MAX_EXAMPLE_LENGTH = 200


class UnassignedTopicMonitor:
    def __init__(self, settings: RunSettings, shards: Sequence[Shard]) -> None:
        self.rejections: list[Rejection] = []
        self._sources = settings.list_sources()
        self._decoder = Decoder(settings.get_decoder_settings())
        self._throttle = LogThrottle(_LOG_INTERVAL_SECONDS)
        self._matchers = {source.name: MQTTMatcher() for source in self._sources}  # type: ignore[no-untyped-call]
        for shard in shards:
            for broker, filters in shard.filters.items():
                for topic_filter in filters:
                    self._matchers[broker][topic_filter] = shard.site

    async def run(self) -> None:
        await asyncio.gather(*map(self._monitor_source, self._sources))

    async def _monitor_source(self, source: Source) -> None:
        while True:
            # Without jitter, sensors that report at the same period could be missed every time.
            interval = _SAMPLE_INTERVAL_SECONDS * random.uniform(0.5, 1.5)
            next_sample_time = time.monotonic() + interval
            with suppress(UserError, TimeoutError):  # the sites report an unreachable broker
                async with asyncio.timeout(interval):
                    await self._sample_messages(source)
            await asyncio.sleep(next_sample_time - time.monotonic())

    async def _sample_messages(self, source: Source) -> None:
        async with connect(source.broker, max_queued_incoming_messages=_SAMPLE_MESSAGES) as client:
            await client.subscribe_checked(source.filters, qos=0)
            for _ in range(_SAMPLE_MESSAGES):
                message = await anext(client.messages)
                topic = message.topic.value
                if not any(self._matchers[source.name].iter_match(topic)):  # type: ignore[no-untyped-call]
                    raw_message = (topic, bytes(message.payload), get_wall_time(), message.retain, source.name)
                    if self._decoder.decode([raw_message]).readings:
                        self._record_topic(topic)

    def _record_topic(self, topic: str) -> None:
        example = ascii(topic[:_MAX_EXAMPLE_LENGTH])
        count = 1 + sum(previous.count for previous in self.rejections)
        self.rejections = [Rejection(cause=_CAUSE, count=count, example=example)]
        if self._throttle.should_log(_CAUSE):
            log.warning(
                "readings on topics such as %s belong to no site and are not scored: "
                "add their site to the sensors table or to cluster.sites",
                example,
                extra={"event": "strays"},
            )
