"""A client that keeps many QoS 1 messages in flight."""

import asyncio

from paho.mqtt.reasoncodes import ReasonCode

from streamdiv.mqtt.client import Client
from streamdiv.mqtt.errors import BrokerRefusedError, ConnectionClosedError

_MAX_WINDOW_SIZE = 256  # messages in flight; hides the round trip and bounds the client's queue
_ACKNOWLEDGEMENT_TIMEOUT = 60.0  # seconds without any PUBACK after which the connection counts as lost


class PipelinedClient(Client):
    """Publishes with `enqueue_message`, which avoids the task and the round trip that `publish` costs per message.

    Connect with `max_inflight_messages=0`, because this class enforces the window itself.
    """

    enqueued_count = 0
    acknowledged_count = 0
    _waiter: tuple[int, asyncio.Future[None]] | None = None
    """A target for `acknowledged_count`, and the future to complete when it is reached."""

    @property
    def window_size(self) -> int:
        # An MQTT 5 broker may disconnect a client that exceeds its limit.
        return min(_MAX_WINDOW_SIZE, self.limits.receive_maximum)

    @property
    def is_window_full(self) -> bool:
        return self.enqueued_count - self.acknowledged_count >= self.window_size

    def enqueue_message(self, topic: str, payload: bytes) -> None:
        """Queue a message at QoS 1, if the broker supports it. If `is_window_full`, await `wait_for_window` first."""
        self.check_message_size(topic, payload)
        self.paho_client.publish(topic, payload, qos=min(1, self.limits.max_qos))
        self.enqueued_count += 1

    async def wait_for_window(self) -> None:
        """Wait until half of the window is free."""
        await self._wait_for_acknowledgements(self.enqueued_count - self.window_size // 2)

    async def flush(self) -> None:
        """Wait until every queued message is acknowledged."""
        await self._wait_for_acknowledgements(self.enqueued_count)

    async def sleep_while_connected(self, seconds: float) -> None:
        """Sleep for `seconds`, but raise as soon as the connection ends. Also raise if a message was rejected."""
        await asyncio.wait([self.disconnect_future], timeout=seconds)
        self._raise_if_rejected()
        if not self.connected:
            raise self._create_closed_error()

    def handle_puback(self, reason_code: ReasonCode) -> None:
        super().handle_puback(reason_code)
        self.acknowledged_count += 1
        if self._waiter and self.acknowledged_count >= self._waiter[0]:
            self._waiter[1].set_result(None)
            self._waiter = None

    async def _wait_for_acknowledgements(self, target_count: int) -> None:
        while (previous_count := self.acknowledged_count) < target_count:
            future = asyncio.get_running_loop().create_future()
            self._waiter = target_count, future
            await asyncio.wait(
                [future, self.disconnect_future], timeout=_ACKNOWLEDGEMENT_TIMEOUT, return_when=asyncio.FIRST_COMPLETED
            )
            if self.acknowledged_count == previous_count:
                self._raise_if_rejected()
                raise self._create_closed_error()
        self._raise_if_rejected()

    def _raise_if_rejected(self) -> None:
        if self._rejection_code is not None:
            raise BrokerRefusedError(f"the broker refused a message: {self._rejection_code}")

    def _create_closed_error(self) -> ConnectionClosedError:
        return ConnectionClosedError(f"it had acknowledged {self.acknowledged_count:,} messages")
