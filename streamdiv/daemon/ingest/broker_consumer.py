"""The connection to one broker: subscription, reconnection, and detection of backlogs and message loss."""

import asyncio
import logging
import time
from collections import deque
from contextlib import suppress

import aiomqtt

from streamdiv.core.backoff import Backoff
from streamdiv.core.errors import UserError
from streamdiv.core.text import format_truncated_list
from streamdiv.core.times import SECOND, format_duration
from streamdiv.daemon.clock import get_wall_time
from streamdiv.daemon.ingest.message_queue import MessageQueue
from streamdiv.daemon.ingest.state import IngestState, SessionState
from streamdiv.daemon.logs import LogThrottle
from streamdiv.daemon.settings import DaemonSettings
from streamdiv.daemon.status import BrokerStatus
from streamdiv.inputs.message_settings import MAIN_BROKER, Source
from streamdiv.inputs.messages import MAX_PAYLOAD_BYTES, Command
from streamdiv.mqtt.connection import connect
from streamdiv.mqtt.errors import BrokerError, BrokerRefusedError
from streamdiv.mqtt.receiver import Receiver

log = logging.getLogger(__name__)

DROP_COUNTER_TOPIC = "$SYS/broker/publish/messages/dropped"
MAX_ARRIVAL_DELAY = 5 * SECOND
"""If the broker may have queued a message for longer, its arrival time is not used as its timestamp."""
_DROP_REPORT_DELAY = 30 * SECOND
"""How long a broker may take to publish its drop counter. Mosquitto's default interval is 10 s."""
_MAX_COUNTER_DIGITS = 18
"""Keeps the counter within 64 bits."""
_MIN_IN_FLIGHT_WINDOW = 10
"""Every broker is assumed to send this many messages without waiting for an acknowledgment."""
_MAX_RECONNECT_SECONDS = 10
_STABLE_CONNECTION_TIME = 2 * SECOND
"""A connection that lasts this long resets the backoff."""
_BACKLOG_POLL_SECONDS, _IDLE_POLL_SECONDS = 0.02, 0.5
_MIN_RECONNECT_SECONDS = 1
"""AWS IoT Core accepts one connection per second from a client id."""
_CONFLICT_DISCONNECT_COUNT, _CONFLICT_SECONDS = 3, 60
"""A broker that stays reachable, yet closes this many connections in this time, is alternating between two clients."""


class _DropCounterRefusedError(Exception):
    """The subscription to `DROP_COUNTER_TOPIC` ended the connection, or got no response."""


class BrokerConsumer:
    def __init__(self, source: Source, settings: DaemonSettings, queue: MessageQueue, state: IngestState) -> None:
        self._source, self._settings, self._queue, self._state = source, settings, queue, state
        self._address = str(source.broker.address)
        if state.sessions[source.name].address not in (None, self._address):
            state.sessions[source.name] = SessionState()
        self._session = state.sessions[source.name]
        suffix = "" if source.name == MAIN_BROKER else f"-{source.name}"
        self._client_id = (settings.client_id or state.client_id) + suffix
        self._should_watch_drops = settings.watch_drops
        self._throttle = LogThrottle()
        self._receiver: Receiver | None = None
        self._error: str | None = None
        self._grant_warnings: list[str] = []
        self._disconnect_times: deque[float] = deque(maxlen=_CONFLICT_DISCONNECT_COUNT)
        """When the broker closed established connections, since the last failure to connect."""
        self._conflict_time: float | None = None
        self._should_log_reconnect = True
        self._has_backlog = False
        self._last_behind_time = 0
        self.first_attempt_done = asyncio.Event()
        """Set when the first attempt to subscribe has ended without a fatal error."""

    @property
    def is_connected(self) -> bool:
        return self._receiver is not None and self._receiver.connected

    @property
    def is_caught_up(self) -> bool:
        return self.is_connected and not self._has_backlog

    def get_client_id_conflict(self) -> str | None:
        """Return a description if another client has recently used this client id."""
        if self._conflict_time is None or time.monotonic() - self._conflict_time > _CONFLICT_SECONDS:
            return None
        return (
            f"another client appears to use the client id {self._client_id} at {self._address}, and receives part of "
            "the readings; stop the daemon that runs on a copy of this state directory, or set a different client_id"
        )

    def get_status(self) -> BrokerStatus:
        return BrokerStatus(
            name=self._source.name,
            address=self._address,
            connected=self.is_connected,
            protocol=self._receiver.version if self._receiver else None,
            topics=list(self._source.filters),
            error=self._error,
            warnings=self._grant_warnings,
            dropped=self._session.dropped_count,
            sessions_lost=self._session.lost_count,
        )

    async def run(self) -> None:
        """Consume and reconnect until canceled.

        An error in the first attempt is raised, unless it is transient and this broker has been used before: it may
        still be booting.
        """
        backoff = Backoff(max_delay=_MAX_RECONNECT_SECONDS)
        while True:
            start_time = get_wall_time()
            try:
                await self._consume_connection()
            except _DropCounterRefusedError:
                log.info("the broker at %s disconnects subscribers of $SYS, so drops are not counted", self._address)
                self._should_watch_drops = False
                await asyncio.sleep(_MIN_RECONNECT_SECONDS)
                continue
            except UserError as error:
                self._disconnect_times.clear()
                is_transient = isinstance(error, BrokerError) and not isinstance(error, BrokerRefusedError)
                if not self.first_attempt_done.is_set() and not (is_transient and self._session.address):
                    raise
                self._error = str(error)
            self.first_attempt_done.set()
            if self._throttle.should_log(self._error or ""):
                self._should_log_reconnect = True
                log.warning("%s; retrying", self._error, extra={"event": "disconnected", "broker": self._address})
            if get_wall_time() - start_time > _STABLE_CONNECTION_TIME:
                backoff.reset()
            await asyncio.sleep(backoff.next_delay())

    async def _consume_connection(self) -> None:
        """Connect and subscribe, or raise `UserError`. Return when the connection is lost."""
        self.record_interruption()
        async with connect(
            self._source.broker,
            client_id=self._client_id,
            session_expiry=self._settings.session_expiry,
            client_type=Receiver,
            on_message=self._handle_message,
        ) as receiver:
            assert isinstance(receiver, Receiver)
            try:
                await self._update_subscriptions(receiver)
                self._record_session(receiver)
                self._receiver, self._error = receiver, None
                self.first_attempt_done.set()
                await self._track_backlog(receiver)
            finally:
                self._receiver = None
                self._queue.discard_unacknowledged(receiver)
        self._record_disconnect(receiver.disconnect_reason)

    def _record_disconnect(self, reason: str | None) -> None:
        self._error = f"lost the connection to the broker at {self._address}" + (f": {reason}" if reason else "")
        now, times = time.monotonic(), self._disconnect_times
        if reason is None:  # only some MQTT 5 brokers report a takeover
            times.append(now)
        if reason == "Session taken over" or (len(times) == times.maxlen and now - times[0] < _CONFLICT_SECONDS):
            self._conflict_time = now

    async def _update_subscriptions(self, receiver: Receiver) -> None:
        filters = self._source.filters
        self._has_backlog &= receiver.session_present
        if self._should_watch_drops:
            await _subscribe_to_drop_counter(receiver)
        if receiver.session_present:  # first, because a broker may limit the subscriptions of a session
            # Each filter gets one attempt: the broker disconnects at an invalid one, as from a corrupt state.
            obsolete_filters, self._session.filters = set(self._session.filters) - set(filters), list(filters)
            await receiver.unsubscribe_filters(sorted(obsolete_filters))
        self._record_grants(receiver, await receiver.subscribe_checked(filters))

    def _record_grants(self, receiver: Receiver, granted_qos: dict[str, int]) -> None:
        """Warn if the broker grants less than the delivery guarantees require."""
        warnings, granted_expiry = [], receiver.limits.session_expiry
        if qos_0_filters := [name for name, qos in granted_qos.items() if not min(qos, receiver.limits.max_qos)]:
            warnings.append(
                f"the broker at {self._address} grants only QoS 0 for {format_truncated_list(qos_0_filters)}: "
                "readings are lost while the daemon is disconnected, and when it crashes"
            )
        if granted_expiry is not None and granted_expiry < self._settings.session_expiry:
            warnings.append(
                f"the broker at {self._address} grants a session expiry of {format_duration(granted_expiry)}, and "
                f"session_expiry is {format_duration(self._settings.session_expiry)}: a longer outage loses readings"
            )
        for warning in warnings:
            if warning not in self._grant_warnings:
                log.warning("%s", warning, extra={"event": "broker-limit", "broker": self._address})
        self._grant_warnings = warnings

    def _record_session(self, receiver: Receiver) -> None:
        session = self._session
        if session.address and not receiver.session_present:
            session.lost_count += 1
            if self._throttle.should_log("session-lost"):
                log.warning(
                    "the broker at %s has lost the session: messages published while disconnected are lost",
                    self._address,
                    extra={"event": "session-lost", "broker": self._address},
                )
        session.address, session.filters, self._state.is_dirty = self._address, list(self._source.filters), True
        if self._should_log_reconnect:
            self._should_log_reconnect = False
            log.info(
                "subscribed to %s at %s (MQTT %s)",
                ", ".join(session.filters),
                self._address,
                receiver.version,
                extra={"event": "connected", "broker": self._address},
            )

    def publish_commands(self, commands: list[Command]) -> None:
        """Publish those of `commands` that are for this broker. The decoder repeats one that has no effect."""
        for broker_name, topic, payload in commands:
            if broker_name == self._source.name and self._receiver:
                log.info("publishing a rebirth request to %r", topic, extra={"event": "rebirth-request"})
                self._receiver.paho_client.publish(topic, payload)

    def record_interruption(self) -> None:
        """Record that ingestion resumes after a pause, during which the broker may have queued messages."""
        self._last_behind_time = get_wall_time()
        if self._session.address and self._last_behind_time - self._session.last_caught_up_time > MAX_ARRIVAL_DELAY:
            self._has_backlog = True

    def record_commit(self, now: int) -> None:
        if self.is_caught_up:
            self._session.last_caught_up_time = now

    async def _track_backlog(self, receiver: Receiver) -> None:
        """Until disconnected, detect the end of each backlog: the broker's in-flight window is no longer full."""
        max_in_flight = 0
        while receiver.connected:
            if self._has_backlog:
                in_flight = await receiver.count_in_flight()
                max_in_flight, self._last_behind_time = max(max_in_flight, in_flight), get_wall_time()
                if receiver.connected and in_flight < max(_MIN_IN_FLIGHT_WINDOW, max_in_flight // 2):
                    self._has_backlog, self._session.last_caught_up_time, max_in_flight = False, get_wall_time(), 0
            with suppress(TimeoutError):
                async with asyncio.timeout(_BACKLOG_POLL_SECONDS if self._has_backlog else _IDLE_POLL_SECONDS):
                    await receiver.wait_for_disconnect()

    def _handle_message(self, receiver: Receiver, topic: str, payload: bytes, retained: bool, packet_id: int) -> None:
        if topic == DROP_COUNTER_TOPIC and not packet_id:
            self._handle_drop_counter(receiver, payload, retained)
            return
        payload = payload[: MAX_PAYLOAD_BYTES + 1]  # still long enough for the decoder to reject it
        message = (topic, payload, get_wall_time(), retained or self._has_backlog, self._source.name)
        self._queue.put_message(message, receiver, packet_id)

    def _handle_drop_counter(self, receiver: Receiver, payload: bytes, retained: bool) -> None:
        """Record new drops. The counter covers all clients, so they count as shed only if this one was behind."""
        if not (payload.isdigit() and len(payload) <= _MAX_COUNTER_DIGITS):
            return
        counter, previous_counter = int(payload), self._session.drop_counter
        self._session.drop_counter, self._state.is_dirty = counter, True
        if previous_counter is None:
            previous_counter = counter if retained else 0
        drop_count = counter - previous_counter if counter >= previous_counter else counter
        if not drop_count:
            return
        self._session.dropped_count += drop_count
        was_behind = (
            receiver.unacknowledged_count >= _MIN_IN_FLIGHT_WINDOW
            or get_wall_time() - self._last_behind_time < _DROP_REPORT_DELAY
        )
        self._state.discarded_counts.shed += drop_count if was_behind else 0
        if self._throttle.should_log("broker-dropped"):
            log.warning(
                "the broker at %s has dropped %d messages, %s; increase its max_queued_messages",
                self._address,
                drop_count,
                "probably for this daemon" if was_behind else "possibly for another client",
                extra={"event": "broker-dropped", "broker": self._address, "count": drop_count},
            )


async def _subscribe_to_drop_counter(receiver: Receiver) -> None:
    """Subscribe, and ignore a refusal in the SUBACK: the counter is optional."""
    try:
        await receiver.subscribe(DROP_COUNTER_TOPIC)
    except aiomqtt.MqttError:
        raise _DropCounterRefusedError from None
    await receiver.count_in_flight()  # a round trip, because the disconnect may follow the SUBACK
    if not receiver.connected:
        raise _DropCounterRefusedError
