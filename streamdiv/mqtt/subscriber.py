"""`streamdiv.subscribe`: an asynchronous iterator over the alerts on a broker."""

import asyncio
import logging
from collections import OrderedDict
from collections.abc import AsyncGenerator, Callable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from aiomqtt import Message
from pydantic import ValidationError

from streamdiv.core.alerts import Alert
from streamdiv.core.backoff import Backoff
from streamdiv.core.errors import UserError, format_validation_error
from streamdiv.mqtt.alert_topics import DEFAULT_PREFIX, AlertTopics, check_prefix
from streamdiv.mqtt.connection import connect, generate_client_id
from streamdiv.mqtt.errors import BrokerError
from streamdiv.mqtt.settings import BrokerSettings

log = logging.getLogger(__name__)

_SESSION_EXPIRY = timedelta(days=1)
_MAX_TRACKED_INCIDENTS = 100_000  # bounds the memory for deduplication
_MAX_RECONNECT_DELAY = 10.0  # seconds
_CLEANUP_TIMEOUT = 2.0  # seconds by which an unreachable broker may delay the exit
_MAX_LOGGED_TOPIC_LENGTH = 200


async def subscribe(
    broker: str | BrokerSettings,
    *,
    prefix: str = DEFAULT_PREFIX,
    include_open: bool = True,
    client_id: str | None = None,
    on_connect: Callable[[], object] = lambda: None,
    **login: Any,
) -> AsyncGenerator[Alert]:
    """Yield the latest alert of each open incident, then new alerts as they arrive, without duplicates.

        async for alert in streamdiv.subscribe("mqtt://localhost"):
            print(alert.status, alert.summary)

    If the first connection fails, this raises `UserError`. After a later disconnect it reconnects, and the broker
    queues the alerts meanwhile. With a `client_id`, the broker also queues them between runs of the program.

    `login` takes `username`, `password`, `password_file`, `ca_file`, `cert_file`, `key_file`, `alpn` and
    `mqtt_version`.
    `on_connect` is called after each successful subscription.
    """
    settings = broker if isinstance(broker, BrokerSettings) else _build_settings(broker, login)
    topics = AlertTopics(check_prefix(prefix))
    session_client_id = client_id or generate_client_id()
    deduplicator, backoff, has_connected = (
        _AlertDeduplicator(topics, include_open),
        Backoff(max_delay=_MAX_RECONNECT_DELAY),
        False,
    )
    filters = [topics.all_alerts, topics.all_open] if include_open else [topics.all_alerts]
    try:
        while True:
            was_subscribed = False
            try:
                async with connect(settings, client_id=session_client_id, session_expiry=_SESSION_EXPIRY) as client:
                    await client.subscribe_checked(filters)
                    has_connected = was_subscribed = True
                    backoff.reset()
                    on_connect()
                    async for message in client.messages:
                        if alert := deduplicator.parse_new_alert(message):
                            yield alert
            except BrokerError as error:
                if not has_connected:
                    raise
                if was_subscribed:
                    log.warning("%s; reconnecting", error)
            await asyncio.sleep(backoff.next_delay())
    finally:
        if has_connected and client_id is None:
            await _end_session(settings, session_client_id)


def _build_settings(url: str, login: dict[str, Any]) -> BrokerSettings:
    try:
        return BrokerSettings(broker=url, **login)
    except ValidationError as error:
        raise UserError(format_validation_error(error)) from None


async def _end_session(settings: BrokerSettings, client_id: str) -> None:
    """Connect with a clean session, so that the broker stops queueing alerts for `client_id`."""
    with suppress(UserError, TimeoutError):
        async with asyncio.timeout(_CLEANUP_TIMEOUT), connect(settings, client_id=client_id):
            pass


class _AlertDeduplicator:
    """Passes on only the alerts whose `seq` is higher than any seen before for their incident."""

    def __init__(self, topics: AlertTopics, include_open: bool) -> None:
        self._open_filter, self._include_open = topics.all_open, include_open
        self._latest_seq: OrderedDict[tuple[str, str], int] = OrderedDict()
        self._has_warned = False

    def parse_new_alert(self, message: Message) -> Alert | None:
        if message.topic.matches(self._open_filter) and not (message.retain and self._include_open):
            return None  # a live update of an open incident is also published as an alert
        try:
            alert = Alert.model_validate_json(message.payload)
        except ValidationError:
            if not self._has_warned:
                log.warning(
                    "skipping messages that are not alerts of schema 1, for example on %r",
                    message.topic.value[:_MAX_LOGGED_TOPIC_LENGTH],
                )
            self._has_warned = True
            return None
        incident = (alert.site, alert.id)
        if alert.seq <= self._latest_seq.get(incident, -1):
            return None
        self._latest_seq[incident] = alert.seq
        self._latest_seq.move_to_end(incident)
        if len(self._latest_seq) > _MAX_TRACKED_INCIDENTS:
            self._latest_seq.popitem(last=False)
        return alert
