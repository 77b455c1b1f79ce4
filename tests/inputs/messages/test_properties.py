"""No message makes the decoder raise or affects how later messages are decoded."""

import json
from collections import Counter
from itertools import pairwise

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdiv import Detector
from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import DAY, SECOND
from streamdiv.inputs.message_settings import DecoderSettings, Subscription, load_presets
from streamdiv.inputs.messages import Decoder, Message
from streamdiv.inputs.messages.discovery.sampling import TrafficSample
from streamdiv.inputs.messages.discovery.subscriptions import infer_subscriptions
from streamdiv.inputs.messages.discovery.summary import summarize_traffic
from streamdiv.mqtt.message_format import encode_readings
from tests.inputs.messages.devices import DEVICES, format_local_time
from tests.inputs.messages.helpers import NOW, NOW_SECONDS, to_rows

DECODER_SETTINGS = DecoderSettings(
    subscriptions=(
        Subscription(),
        *(Subscription(preset=preset) for preset in load_presets()),
        Subscription(topic="packs/+", format="senml"),
        Subscription(topic="factory/+", format="influx"),
        Subscription(topic="acme/#", each="readings", sensor="deviceId", feature="metric", time="sent_at"),
        Subscription(topic="#", timezone="Europe/Berlin"),
    )
)
VALID_MESSAGES = [
    Message(*pair, NOW) for device in DEVICES.values() for pair in device.build_messages(1, NOW_SECONDS, 20.5)
]

labels = "time Time t v s n bn bt bv u value sensor group place lat x features params ts readings deviceId metric"
scalars = st.one_of(
    st.none(),
    st.booleans(),
    st.floats(),
    st.integers(),
    st.text(max_size=8),
    st.sampled_from(
        [10**400, "on", "1" * 60, "9999-12-31T23:59:59", "1700-01-01T00:00:00", format_local_time(NOW_SECONDS, 3)]
    ),
)
keys = st.sampled_from(labels.split()) | st.text(max_size=3)
objects = st.dictionaries(keys, scalars | st.dictionaries(keys, scalars, max_size=2) | st.lists(scalars, max_size=2))


@st.composite
def corrupted_messages(draw):
    """Generate a valid message with a slice of its payload replaced."""
    valid = draw(st.sampled_from(VALID_MESSAGES))
    start = draw(st.integers(0, len(valid.payload)))
    patch = draw(st.binary(max_size=3) | st.text('0123456789e-.,:="\\ \n[]{}', max_size=6).map(str.encode))
    return valid._replace(payload=valid.payload[:start] + patch + valid.payload[start + draw(st.integers(0, 6)) :])


messages = corrupted_messages() | st.builds(
    Message,
    topic=st.sampled_from([valid.topic for valid in VALID_MESSAGES])
    | st.text("/ab%2F+#$ {é\n", max_size=9)
    | st.text(max_size=9),
    payload=st.binary(max_size=30)
    | (scalars | objects | st.lists(objects, max_size=3)).map(json.dumps).map(str.encode),
    arrival=st.integers(NOW - DAY, NOW),
    retained=st.booleans(),
    broker=st.just("main"),
)


def create_seeded_settings(example_count):
    return settings(max_examples=example_count, derandomize=True, deadline=None, database=None)


def decode_batches(decoder, batches):
    decoded = [decoder.decode(batch) for batch in batches]
    counts = sum(
        (Counter({cause: summary.count for cause, summary in result.rejections.items()}) for result in decoded),
        Counter(),
    )
    return [row for result in decoded for row in to_rows(result.readings)], counts, decoder.get_utc_offsets()


@create_seeded_settings(120)
@given(st.lists(messages, min_size=3, max_size=10), st.lists(st.integers(0, 10), max_size=3))
def test_arbitrary_messages_are_counted_isolated_and_independent_of_batching(arbitrary_messages, split_indices):
    decoder = Decoder(DECODER_SETTINGS)
    rows, counts, _ = unsplit_result = decode_batches(decoder, [arbitrary_messages])
    assert len(rows) + counts.total() >= len(arbitrary_messages)  # every message is decoded or counted
    assert all(row.sensor.name and row.values and -np.inf not in row.values.values() for row in rows)

    batches = [
        arbitrary_messages[start:end] for start, end in pairwise([0, *sorted(split_indices), len(arbitrary_messages)])
    ]
    assert decode_batches(Decoder(DECODER_SETTINGS), batches) == unsplit_result

    assert decode_batches(decoder, [VALID_MESSAGES])[:2] == EXPECTED
    restored = Decoder(DECODER_SETTINGS, json.loads(decoder.serialize_state()))
    assert restored.get_utc_offsets() == decoder.get_utc_offsets()


EXPECTED = decode_batches(Decoder(DECODER_SETTINGS), [VALID_MESSAGES])[:2]


@create_seeded_settings(25)
@given(st.lists(messages, min_size=10, max_size=20))
def test_detector_keeps_working_after_arbitrary_messages(arbitrary_messages):
    def make_healthy_readings(start):
        steps = range(start, start + 20)
        return Readings.from_rows((NOW + step * SECOND, f"ok{n}", {"t": step % 5}) for step in steps for n in range(30))

    detector = Detector(window="20s")
    for readings in (make_healthy_readings(0), *Decoder(DECODER_SETTINGS).decode(arbitrary_messages).readings):
        detector.update(readings)
    detector = Detector.restore(detector.snapshot())
    before = detector.counts.accepted
    detector.update(make_healthy_readings(20))
    assert detector.counts.accepted - before >= 600


@create_seeded_settings(40)
@given(st.lists(messages, min_size=3, max_size=10))
def test_arbitrary_traffic_gives_valid_subscriptions(arbitrary_messages):
    traffic = [message for message in arbitrary_messages if message.topic and not {"+", "#", "\0"} & set(message.topic)]
    drafts = infer_subscriptions(traffic)
    assert bool(summarize_traffic(TrafficSample(traffic, NOW - DAY, NOW), drafts).sensors) == bool(drafts)


names = st.text(min_size=1, max_size=6) | st.text("/+#%2F. ", min_size=1, max_size=6) | st.sampled_from(labels.split())
sensors = st.builds(
    Sensor,
    names,
    st.none() | names,
    st.none() | names,
    *[st.none() | st.floats(1, 80)] * 4,
).filter(lambda sensor: sensor.name != sensor.group)
values = st.dictionaries(names | st.just("rssi"), st.floats(allow_nan=False, min_value=-1e308), min_size=1, max_size=4)
times = st.integers(-(10**15), 4 * 10**15) | st.integers(0, 10**9).map(lambda seconds: seconds * SECOND)


@create_seeded_settings(80)
@given(st.lists(st.tuples(times, sensors, values), min_size=1, max_size=4))
def test_encoding_round_trips_exactly(input_rows):
    readings = Readings.from_rows(input_rows)
    encoded = list(encode_readings(readings))
    assert not any({"+", "#", "\0"} & set(topic) for topic, _ in encoded)
    assert to_rows(Decoder().decode(Message(*pair, NOW) for pair in encoded).readings) == to_rows([readings])
