"""The sink that publishes alerts, open incidents, scores and annotations to an MQTT broker."""

import math
from collections import Counter, deque
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from pydantic_core import to_json

from streamdiv.core.alerts import Alert
from streamdiv.core.times import to_datetime
from streamdiv.detection.results import Tick
from streamdiv.mqtt.alert_topics import AlertTopics
from streamdiv.mqtt.connection import check_settings, connect
from streamdiv.mqtt.errors import BrokerRefusedError, ConnectionClosedError, MessageRejectedError
from streamdiv.sinks.annotation_queue import AnnotatedReading
from streamdiv.sinks.base import AlertRejectedError, Sink
from streamdiv.sinks.settings import MqttSettings

RETAINED_EXPIRY = timedelta(days=1)
"""Removes a retained incident that is no longer refreshed, for example after the state directory was deleted."""
RESEND_INTERVAL = timedelta(hours=1)
"""Well below `RETAINED_EXPIRY`, so that an open incident never expires."""
MAX_RECENTLY_RESOLVED = 100
"""The number of resolved incidents whose retained messages are cleared again at each connection."""
DISCONNECTS_PER_FALLBACK = 2
"""A broker can refuse a message by disconnecting. One disconnect may be a coincidence."""
MIN_ASSUMED_PAYLOAD_BYTES = 1024
"""Every broker is assumed to accept a payload of this size."""


class MqttSink(Sink):
    def __init__(self, settings: MqttSettings) -> None:
        check_settings(settings)
        self._settings = settings
        self._topics = AlertTopics(settings.prefix)
        self._recently_resolved: deque[Alert] = deque(maxlen=MAX_RECENTLY_RESOLVED)
        self._disconnect_counts = Counter[str]()
        """By topic: consecutive attempts to publish that ended the connection."""
        self._oversized_kinds: set[str] = set()
        self._reset_inferred_limits()

    def _reset_inferred_limits(self) -> None:
        """Forget the limits that the broker did not declare, so that a corrected broker setting takes effect."""
        self._max_payload_bytes: float = math.inf
        self._should_retain = self._settings.retain_open
        self._retain_error: str | None = None

    def list_warnings(self) -> list[str]:
        limits, warnings = self._client.limits, []
        if not limits.max_qos:
            warnings.append("the broker supports only QoS 0, so an alert can be lost when a connection fails")
        retain_error = self._retain_error if limits.supports_retain else "the broker has disabled retained messages"
        if self._settings.retain_open and retain_error:
            warnings.append(f"cannot retain open incidents, so new subscribers will not receive them: {retain_error}")
        for kind in sorted(self._oversized_kinds):
            warnings.append(f"{kind} that exceed the broker's maximum packet size are not published")
        return warnings

    @asynccontextmanager
    async def open_connection(self) -> AsyncIterator[None]:
        async with connect(self._settings) as self._client:
            # After a crash, a broker restores its last saved state, which may still retain these incidents.
            for alert in self._recently_resolved:
                await self._update_retained_message(alert)
            yield

    async def send_alert(self, alert: Alert) -> None:
        # The retained message goes first, so that a client that subscribes between the two misses no change.
        await self._update_retained_message(alert)
        await self._publish_alert(self._topics.format_alert_topic(alert), alert)
        if alert.status == "resolved":
            self._recently_resolved.append(alert)

    async def send_superseded_alert(self, alert: Alert) -> None:
        await self._publish_alert(self._topics.format_alert_topic(alert), alert)

    async def resend_open_incidents(self, incidents: Sequence[Alert]) -> None:
        for alert in incidents:
            await self._update_retained_message(alert)

    async def wait_until_resend_due(self) -> None:
        await self._client.sleep_while_connected(RESEND_INTERVAL.total_seconds())
        self._reset_inferred_limits()

    async def send_scores(self, site: str, tick: Tick) -> None:
        if self._settings.scores:
            scores = {
                group: round(score, 4) if math.isfinite(score) else None
                for group, score in zip(tick.groups, tick.scores.tolist(), strict=True)
                if self._settings.matches_group(group)
            }
            message = {"time": to_datetime(tick.time), "site": site, "scores": scores}
            await self._publish_best_effort("scores", self._topics.format_scores_topic(site), message)

    async def send_annotation(self, reading: AnnotatedReading) -> None:
        if self._settings.matches_group(reading.group):
            topic = self._topics.format_annotation_topic(reading.site, reading.group, reading.sensor)
            await self._publish_best_effort("annotations", topic, reading.to_message())

    async def _publish_best_effort(self, kind: str, topic: str, message: object) -> None:
        payload = to_json(message, inf_nan_mode="null")
        if len(payload) <= self._get_max_payload_bytes(topic):
            await self._client.publish(topic, payload)
        else:
            self._oversized_kinds.add(kind)

    async def _update_retained_message(self, alert: Alert) -> None:
        if not (self._should_retain and self._client.limits.supports_retain):
            return
        try:
            await self._publish_alert(self._topics.format_open_topic(alert), alert, retain=True)
        except AlertRejectedError:
            pass  # reported when the alert itself is published
        except BrokerRefusedError as error:  # the ACL may still allow the alert topic, which must not be blocked
            self._retain_error = str(error)

    async def _publish_alert(self, topic: str, alert: Alert, *, retain: bool = False) -> None:
        is_clearing = retain and alert.status == "resolved"  # an empty payload clears a retained message
        payload = b"" if is_clearing else _encode_alert(alert, self._get_max_payload_bytes(topic))
        expiry = RETAINED_EXPIRY if retain else None
        try:
            await self._client.publish_checked(topic, payload, retain=retain, expiry=expiry)
        except MessageRejectedError as error:
            raise AlertRejectedError(str(error)) from None
        except ConnectionClosedError:
            self._disconnect_counts[topic] += 1
            if self._disconnect_counts[topic] % DISCONNECTS_PER_FALLBACK == 0:
                self._infer_limit(alert, len(payload), retain=retain)
            raise
        self._disconnect_counts.pop(topic, None)

    def _infer_limit(self, alert: Alert, payload_bytes: int, *, retain: bool) -> None:
        """After repeated disconnects on publishing `alert`, assume a limit that the broker has not declared."""
        reduced_bytes = max(payload_bytes // 2, MIN_ASSUMED_PAYLOAD_BYTES)
        if len(_encode_alert(alert, reduced_bytes)) < payload_bytes:
            self._max_payload_bytes = reduced_bytes
        elif retain:
            self._should_retain, self._retain_error = False, "the broker disconnects when it receives one"

    def _get_max_payload_bytes(self, topic: str) -> float:
        return min(self._max_payload_bytes, self._client.limits.get_max_payload_bytes(topic))


def _encode_alert(alert: Alert, max_bytes: float) -> bytes:
    """Serialize `alert`. To fit `max_bytes`, truncate `sensors` and `groups`, and count the rest in `omitted`."""
    fields = alert.model_dump(mode="json")
    while len(payload := to_json(fields)) > max_bytes:
        key = max("sensors", "groups", key=lambda name: len(fields[name]))
        if len(fields[key]) <= 1:
            break
        fields[key] = fields[key][: len(fields[key]) // 2]
        fields.setdefault("omitted", {})[key] = len(getattr(alert, key)) - len(fields[key])
    return payload
