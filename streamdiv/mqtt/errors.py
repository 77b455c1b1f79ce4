"""Exceptions for failed broker connections and rejected requests."""

import aiomqtt

from streamdiv.core.errors import UserError


class BrokerError(UserError):
    """The broker is unreachable, or the connection was lost. A retry may succeed."""


class BrokerRefusedError(BrokerError):
    """A login, certificate, subscription or message was rejected. A retry with the same settings will fail too."""


class MessageRejectedError(BrokerRefusedError):
    """One message was rejected for its size, topic or content. Other messages may still be accepted."""


class ConnectionClosedError(aiomqtt.MqttError):
    """The connection closed before the broker responded. `connect` translates this into `BrokerError`."""

    def __init__(self, detail: str = "the connection was closed") -> None:
        super().__init__(detail)
