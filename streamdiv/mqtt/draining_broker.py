"""An amqtt broker that routes every acknowledged message, also when its publisher disconnects."""

import asyncio

from amqtt.broker import Broker
from amqtt.mqtt.disconnect import DisconnectPacket
from amqtt.mqtt.protocol.broker_handler import BrokerProtocolHandler
from amqtt.session import Session


class DrainingBroker(Broker):  # type: ignore[misc]
    """amqtt sends PUBACK when it queues a message, and discards that queue when the publisher disconnects.

    This subclass defers a client's disconnection until the client's queue is empty.
    """

    async def _client_message_loop(self, client_session: Session, handler: BrokerProtocolHandler) -> None:
        wait_disconnect = handler.wait_disconnect

        async def wait_disconnect_and_drain() -> DisconnectPacket | None:
            packet = await wait_disconnect()
            while not client_session.delivered_message_queue.empty():  # noqa: ASYNC110  (amqtt has no event for it)
                await asyncio.sleep(0)
            return packet

        handler.wait_disconnect = wait_disconnect_and_drain
        await super()._client_message_loop(client_session, handler)
