"""Helpers for the decoder's tests."""

import math
from typing import NamedTuple

from streamdiv.core.readings import Sensor
from streamdiv.core.times import SECOND
from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import Decoder, Message
from tests.inputs.messages.devices import encode_payload

NOW_SECONDS = 1_798_900_000  # 2027-01-02T14:26:40Z
NOW = NOW_SECONDS * SECOND


class Row(NamedTuple):
    sensor: Sensor
    values: dict
    time: int = NOW
    stamped: bool = False


def create_decoder(**settings):
    return Decoder(DecoderSettings(subscriptions=(Subscription(**settings),)))


def make_message(topic, payload, arrival=NOW, **fields):
    return Message(topic, encode_payload(payload), arrival, **fields)


def decode_rows(topic, payload, /, **settings):
    """Decode one message and return its rows. Assert that nothing was rejected."""
    decoded = create_decoder(**settings).decode([make_message(topic, payload)])
    assert not decoded.rejections
    return to_rows(decoded.readings)


def decode_rejection_causes(topic, payload, /, **settings):
    decoded = create_decoder(**settings).decode([make_message(topic, payload)])
    assert not decoded.readings
    return list(decoded.rejections)


def to_rows(batches):
    return [
        Row(
            batch.sensors[batch.sensor[index]],
            {
                name: value
                for name, value in zip(batch.features, batch.values[index], strict=True)
                if not math.isnan(value)
            },
            batch.time[index],
            batch.stamped is not None and batch.stamped[index],
        )
        for batch in batches
        for index in range(len(batch))
    ]
