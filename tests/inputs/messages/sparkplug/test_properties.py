"""No bytes make the Sparkplug parser raise, or corrupt its state."""

import json

from hypothesis import given, settings
from hypothesis import strategies as st

from streamdiv.core.times import SECOND
from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import Decoder, Message
from tests.inputs.messages.helpers import NOW, NOW_SECONDS, to_rows
from tests.inputs.messages.sparkplug.encoding import (
    EdgeNode,
    encode_metric,
    encode_properties,
    encode_sparkplug,
    encode_template,
)

SESSION = EdgeNode().build_births(NOW_SECONDS, press={"load": 1.0, "oil": 2.0})
TOPICS = [
    f"{prefix}spBv1.0/plant/{level}{message_type}/line1{device}"
    for prefix in ("", "$sparkplug/certificates/")
    for level, device in (("N", ""), ("D", "/press"), ("D", "/" + "x" * 300))
    for message_type in ("BIRTH", "DATA", "DEATH")
]

timestamps = st.sampled_from([0, 1, NOW // 1000, NOW // 1000 + 10**7, 9 * 10**12, 2**64 - 1])
fields = {
    "name": st.sampled_from([b"load", b"bdSeq", b"a/b", b"a/", b"\xff", b"x" * 255, b"x" * 300]),
    "alias": st.integers(0, 2),
    "timestamp": timestamps,
    "datatype": st.integers(0, 36),
    "is_historical": st.booleans(),
    "is_null": st.booleans(),
    "properties": st.builds(encode_properties, Quality=st.sampled_from([0, 192, "good"]), engUnit=st.text(max_size=2)),
}
values = st.one_of(
    st.fixed_dictionaries({key: strategy})
    for key, strategy in {
        "int_value": st.integers(0, 2**64 - 1),
        "long_value": st.integers(0, 2**64 - 1),
        "double": st.floats(),
        "bytes_value": st.binary(max_size=24),
        "template": st.just(encode_template(encode_metric("m", int_value=1), encode_metric(alias=1))),
    }.items()
)
metrics = st.builds(
    lambda head, value: encode_metric(**head, **value), st.fixed_dictionaries({}, optional=fields), values
)
structured_payloads = st.builds(
    lambda timestamp, items, seq: encode_sparkplug(timestamp // 1000, *items, seq=seq),
    timestamps,
    st.lists(metrics, max_size=3),
    st.none() | st.integers(0, 300),
)
corrupted_payloads = st.builds(
    lambda payload, start, patch: payload[:start] + patch + payload[start + 1 :],
    st.sampled_from([payload for _, payload in SESSION]),
    st.integers(0, 60),
    st.binary(max_size=2),
)
messages = st.builds(
    Message,
    st.sampled_from(TOPICS),
    structured_payloads | corrupted_payloads | st.binary(max_size=40),
    st.integers(NOW, NOW + 200 * SECOND),
    st.booleans(),
    st.just("main"),
)


@settings(max_examples=200, derandomize=True, deadline=None, database=None)
@given(st.lists(messages, min_size=2, max_size=8), st.booleans())
def test_arbitrary_payloads_are_counted_and_leave_a_usable_state(arbitrary_messages, split_folders):
    subscription = Subscription(preset="sparkplug", rebirth=True, split_folders=split_folders)
    decoder_settings = DecoderSettings(subscriptions=(subscription,))
    decoder = Decoder(decoder_settings)
    decoder.decode([Message(*pair, NOW) for pair in SESSION])
    for message in arbitrary_messages:
        result = decoder.decode([message], message.arrival)
        assert result.readings or result.rejections

    restored = Decoder(decoder_settings, json.loads(decoder.serialize_state()))
    node, seconds = EdgeNode(), NOW_SECONDS + 300
    session = [*node.build_births(seconds, press={"flow": 1.0}), node.build_data(seconds, "press", flow=5)]
    last_row = to_rows(restored.decode(Message(*pair, seconds * SECOND) for pair in session).readings)[-1]
    assert (last_row.sensor.name, last_row.values, last_row.time) == (
        "plant/line1/press",
        {"flow": 5},
        seconds * SECOND,
    )
