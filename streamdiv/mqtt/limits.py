"""The limits that a broker declares in its CONNACK packet."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Self

from paho.mqtt.properties import Properties

from streamdiv.mqtt.errors import BrokerRefusedError

_PROTOCOL_MAX_PACKET_BYTES = 2**28
_PUBLISH_OVERHEAD_BYTES = 16
"""An upper bound on the fixed header, the topic's length, the packet id and the expiry property."""


@dataclass(frozen=True, slots=True)
class BrokerLimits:
    """The defaults apply where a broker declares nothing, as under MQTT 3.1.1."""

    max_qos: int = 2
    max_packet_bytes: int = _PROTOCOL_MAX_PACKET_BYTES
    receive_maximum: int = 2**16 - 1
    """How many unacknowledged messages the broker accepts."""
    session_expiry: timedelta | None = None
    """Set if the broker overrides the requested value."""
    supports_retain: bool = True
    supports_wildcards: bool = True
    supports_shared_subscriptions: bool = True

    @classmethod
    def from_connack(cls, properties: Properties | None) -> Self:
        defaults, expiry_seconds = cls(), getattr(properties, "SessionExpiryInterval", None)
        return cls(
            max_qos=getattr(properties, "MaximumQoS", defaults.max_qos),
            max_packet_bytes=getattr(properties, "MaximumPacketSize", defaults.max_packet_bytes),
            receive_maximum=getattr(properties, "ReceiveMaximum", defaults.receive_maximum),
            session_expiry=None if expiry_seconds is None else timedelta(seconds=expiry_seconds),
            supports_retain=bool(getattr(properties, "RetainAvailable", True)),
            supports_wildcards=bool(getattr(properties, "WildcardSubscriptionAvailable", True)),
            supports_shared_subscriptions=bool(getattr(properties, "SharedSubscriptionAvailable", True)),
        )

    def get_max_payload_bytes(self, topic: str) -> int:
        return self.max_packet_bytes - len(topic.encode()) - _PUBLISH_OVERHEAD_BYTES

    def check_filter(self, topic_filter: str) -> None:
        """Raise `BrokerRefusedError` for a filter that the broker would respond to by disconnecting."""
        if not self.supports_wildcards and {"+", "#"} & set(topic_filter):
            raise BrokerRefusedError(f"the broker does not support wildcards, which {topic_filter!r} requires")
        if not self.supports_shared_subscriptions and topic_filter.startswith("$share/"):
            raise BrokerRefusedError(f"the broker does not support shared subscriptions, such as {topic_filter!r}")
