"""Decoding of MQTT messages into readings."""

from streamdiv.inputs.messages.decoder import Decoder, DecodeResult, Message
from streamdiv.inputs.messages.limits import MAX_PAYLOAD_BYTES
from streamdiv.inputs.messages.rejections import RejectionCause, RejectionSummary
from streamdiv.inputs.messages.sparkplug.network import SparkplugStatus
from streamdiv.inputs.messages.state import Command

__all__ = [
    "MAX_PAYLOAD_BYTES",
    "Command",
    "DecodeResult",
    "Decoder",
    "Message",
    "RejectionCause",
    "RejectionSummary",
    "SparkplugStatus",
]
