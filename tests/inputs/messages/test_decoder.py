import math
import tracemalloc

import pytest

from streamdiv.core.readings import Sensor
from streamdiv.core.times import SECOND
from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import MAX_PAYLOAD_BYTES, Decoder, RejectionCause
from tests.inputs.messages.helpers import (
    NOW,
    NOW_SECONDS,
    Row,
    create_decoder,
    decode_rejection_causes,
    decode_rows,
    make_message,
    to_rows,
)

TOPIC, T1 = "sensors/hall/t1", Sensor("t1", "hall")


@pytest.mark.parametrize(
    ("timestamp", "expected_offset"),
    [
        ("2027-01-02T14:26:41Z", SECOND),
        ("2027-01-02t14:26:41z", SECOND),
        ("2027-01-02 14:26:41 UTC", SECOND),
        ("2027-01-02T16:26:41+02:00", SECOND),
        ("2027-01-02T14:26:40.123456789Z", 123456),
        (NOW_SECONDS + 1, SECOND),
        (NOW_SECONDS + 0.25, SECOND // 4),
        (str(NOW_SECONDS + 1), SECOND),
        (NOW_SECONDS * 1000 + 7, 7000),
        (NOW + 7, 7),
        (NOW * 1000 + 7001, 7),
    ],
)
def test_timestamp_formats(timestamp, expected_offset):
    assert decode_rows(TOPIC, {"time": timestamp, "t": 21.5}) == [Row(T1, {"t": 21.5}, NOW + expected_offset)]


@pytest.mark.parametrize("payload", [{"t": 21.5}, {"time": None, "t": 21.5}])
def test_missing_timestamp_uses_arrival_time(payload):
    assert decode_rows(TOPIC, payload) == [Row(T1, {"t": 21.5}, NOW, stamped=True)]


@pytest.mark.parametrize(
    "value", ["null", "NaN", "nan", "-nan", "-Infinity", "1e999", "9" * 400, '"unavailable"', '""']
)
def test_invalid_value_is_marked_and_other_values_are_kept(value):
    assert decode_rows(TOPIC, f'{{"t":{value},"h":40}}')[0].values == {"t": math.inf, "h": 40}


def test_nested_text_and_boolean_values():
    payload = {"dht": {"t": " 21.5"}, "phase": [1, 2.5], "door": True, "pump": "OFF"}
    assert decode_rows(TOPIC, payload)[0].values == {"dht.t": 21.5, "phase.0": 1, "phase.1": 2.5, "door": 1, "pump": 0}


@pytest.mark.parametrize("payload", [b'\xef\xbb\xbf{"t": 1}', b'{"t": 1}\0', b' {"t": 1}\r\n'])
def test_bom_nul_and_whitespace_are_ignored(payload):
    assert decode_rows(TOPIC, payload)[0].values == {"t": 1}


def test_excluded_fields_are_reported_with_reasons():
    decoder = Decoder()
    payload = {"humidity": 40, "RSSI": -70, "wifi": {"channel": 6}, "unit": "%", "wave": [0] * 50, "battery_soc": 80}
    assert to_rows(decoder.decode([make_message(TOPIC, payload)]).readings)[0].values == {
        "humidity": 40,
        "battery_soc": 80,
    }
    assert decoder.excluded_fields == {
        "RSSI": "housekeeping",
        "wifi": "housekeeping",
        "wifi.channel": "housekeeping",
        "unit": "text",
        "wave": "a long array",
    }


def test_object_named_sensor_holds_features():
    assert decode_rows(TOPIC, {"sensor": {"t": 1}})[0].values == {"sensor.t": 1}
    assert decode_rows("x", "sensor,id=a value=1", topic="x", format="influx")[0].values == {"sensor": 1}


def test_ignore_and_keep():
    payload = {"t": 1, "rssi": 2, "debug": {"a": 3}, "seq": 4}
    assert decode_rows(TOPIC, payload, ignore="debug", keep="rssi")[0].values == {"t": 1, "rssi": 2}
    assert decode_rows(TOPIC, payload, ignore="*", keep="debug.a")[0].values == {"debug.a": 3}


@pytest.mark.parametrize(
    ("payload", "cause"),
    [
        (b"\xff\xfe", RejectionCause.MALFORMED),
        (b'{"t": 2', RejectionCause.MALFORMED),
        (b"null", RejectionCause.MALFORMED),
        (b"[1, 2]", RejectionCause.MALFORMED),
        (b"21.5", RejectionCause.NO_FEATURE),
        (b"", RejectionCause.NO_VALUES),
        (b"[]", RejectionCause.NO_VALUES),
        ({"time": NOW_SECONDS, "state": "fine"}, RejectionCause.NO_VALUES),
        ({"time": "yesterday", "t": 1}, RejectionCause.BAD_TIME),
        ({"time": "0001-01-01T00:00:00+14:00", "t": 1}, RejectionCause.BAD_TIME),
        ({"time": 1e300, "t": 1}, RejectionCause.BAD_TIME),
        ({"time": math.nan, "t": 1}, RejectionCause.BAD_TIME),
        ({"time": True, "t": 1}, RejectionCause.BAD_TIME),
    ],
)
def test_invalid_payload_is_counted_by_cause(payload, cause):
    assert decode_rejection_causes(TOPIC, payload) == [cause]
    assert cause.is_invalid


def build_nested_payload(depth):
    return '{"a":' * depth + "1" + "}" * depth


def build_features(count):
    return {f"f{index}": 1 for index in range(count)}


def build_padded_payload(size):
    return '{"t":1}'.ljust(size)


@pytest.mark.parametrize(
    ("build_message", "limit", "cause"),
    [
        (lambda size: (TOPIC, build_padded_payload(size)), MAX_PAYLOAD_BYTES, RejectionCause.TOO_LARGE),
        (lambda depth: (TOPIC, build_nested_payload(depth)), 16, RejectionCause.TOO_DEEP),
        (lambda count: (TOPIC, build_features(count)), 1000, RejectionCause.TOO_MANY_FEATURES),
        (lambda count: (TOPIC, [{name: 1} for name in build_features(count)]), 1000, RejectionCause.TOO_MANY_FEATURES),
        (lambda count: (TOPIC, [{"t": 1}] * count), 20_000, RejectionCause.TOO_MANY_READINGS),
        (lambda length: (TOPIC, {"f" * length: 1}), 256, RejectionCause.LONG_NAME),
        (lambda length: (f"sensors/hall/{'s' * length}", {"t": 1}), 256, RejectionCause.LONG_NAME),
        (lambda length: (f"sensors/{'g' * length}/t1", {"t": 1}), 256, RejectionCause.LONG_NAME),
    ],
)
def test_limit_is_exact(build_message, limit, cause):
    assert decode_rows(*build_message(limit))
    assert decode_rejection_causes(*build_message(limit + 1)) == [cause]


def test_extreme_nesting_is_rejected():
    assert decode_rejection_causes(TOPIC, build_nested_payload(100_000)) == [RejectionCause.TOO_DEEP]


def test_valid_payload_is_decoded_after_many_invalid_ones():
    decoded = Decoder().decode(
        [*[make_message(TOPIC, b"\x1b[2J\n" + b"x" * 500)] * 2000, make_message(TOPIC, {"t": 1})]
    )
    assert len(to_rows(decoded.readings)) == 1
    assert decoded.invalid_count == 2000
    example = decoded.rejections[RejectionCause.MALFORMED].example
    assert example.startswith(TOPIC + r" \x1b[2J\nxxx")
    assert len(example) < 200


def test_retained_message_requires_a_timestamp():
    payloads = [{"t": 1}, {"time": NOW_SECONDS - 9000, "t": 2}]
    decoded = Decoder().decode(make_message(TOPIC, payload, retained=True) for payload in payloads)
    assert to_rows(decoded.readings) == [Row(T1, {"t": 2}, NOW - 9000 * SECOND)]
    assert (decoded.rejections[RejectionCause.STALE].count, decoded.invalid_count) == (1, 0)


def test_own_topics_are_never_readings():
    decoder = Decoder(DecoderSettings(subscriptions=(Subscription(topic="#"),), own_topics=("ops/alerts/#",)))
    topics = ["streamdiv/alerts/default/anomaly", "streamdiv", "ops/alerts/a/b", "ops/pump"]
    decoded = decoder.decode(make_message(topic, {"score": 3.4}) for topic in topics)
    assert [row.sensor.name for row in to_rows(decoded.readings)] == ["pump"]
    assert (decoded.rejections[RejectionCause.NOT_A_READING].count, decoded.invalid_count) == (3, 0)


@pytest.mark.parametrize(
    ("subscribed_topic", "topic", "payload", "sensor", "feature"),
    [
        ("sensors/#", TOPIC, {"t": 1}, T1, "t"),
        ("#", TOPIC, {"t": 1}, T1, "t"),
        ("sensors/hall/+", TOPIC, {"t": 1}, T1, "t"),
        ("$share/pool/sensors/+/+", TOPIC, {"t": 1}, T1, "t"),
        ("plant/#", "plant/east/hall/t1", {"t": 1}, Sensor("t1", "east/hall"), "t"),
        ("plant/+/data", "plant/t1/data", {"t": 1}, Sensor("t1"), "t"),
        ("plant/data", "plant/data", {"t": 1}, Sensor("plant/data"), "t"),
        ("plant/data", "plant/data", {"sensor": "t1", "group": "hall", "t": 1}, T1, "t"),
        ("plant/#", "plant/gw/up", {"sensor": 7, "t": 1}, Sensor("7"), "t"),
        ("home/#", "home/hall/t1/co2", "1", T1, "co2"),
        ("home/+/co2", "home/t1/co2", "1", Sensor("t1"), "co2"),
        ("home/+/+/state", "home/t1/co2/state", "1", Sensor("t1"), "co2"),
        ("p/{site}/{group}/n-{sensor}", "p/east/hall/n-t1", {"t": 1}, Sensor("t1", "hall", "east"), "t"),
        ("p/{group}/{group}/{sensor...}", "p/a/b/c/d", {"t": 1}, Sensor("c/d", "a/b"), "t"),
        ("p/{sensor}/{feature}", "p/t1/co2", {"value": 1, "unit": "ppm"}, Sensor("t1"), "co2"),
        ("p/{sensor}/{feature}", "p/t1/air", {"co2": 1}, Sensor("t1"), "air.co2"),
        ("sensors/{group}/{sensor}", TOPIC, {"sensor": "BME280", "t": 1}, T1, "t"),
        ("sensors/{group}/{sensor}", "sensors/t1/t1", {"t": 1}, Sensor("t1"), "t"),
        ("sensors/{group}/{sensor}", "sensors//50%ab", {"t": 1}, Sensor("50%ab"), "t"),
    ],
)
def test_names_from_filters_and_templates(subscribed_topic, topic, payload, sensor, feature):
    [row] = decode_rows(topic, payload, topic=subscribed_topic)
    assert (row.sensor, row.values) == (sensor, {feature: 1})


def test_configured_paths_locate_each_part():
    payload = {"who": {"kind": "soil", "n": 4}, "at": [NOW_SECONDS], "gps": {"a": "48.1", "o": 11.5}, "m": {"t": 9}}
    paths = {"sensor": ["who.kind", "who.n"], "time": "ts|at.0", "lat": "gps.a", "lon": "gps.o", "values": "m"}
    assert decode_rows("up/farm", payload, topic="up/{group}", fixed={"site": "north"}, **paths) == [
        Row(Sensor("soil/4", "farm", "north", lat=48.1, lon=11.5), {"t": 9})
    ]


def test_array_rejects_only_invalid_items():
    items = [{"dev": "a", "name": "t", "v": 1}, {"name": "t", "v": 2}, 5, {"dev": "b", "name": "h", "v": 3, "at": 10}]
    decoder = create_decoder(topic="gw", each="body.items", sensor="dev", feature="name", value="v", time="at")
    decoded = decoder.decode([make_message("gw", {"at": NOW_SECONDS, "body": {"items": items}})])
    assert to_rows(decoded.readings) == [Row(Sensor("a"), {"t": 1}), Row(Sensor("b"), {"h": 3}, 10 * SECOND)]
    assert set(decoded.rejections) == {RejectionCause.NO_SENSOR, RejectionCause.MALFORMED}


def test_sensors_in_one_message_are_distinct():
    rows = decode_rows("sensors/hall/gw", [{"sensor": "a", "t": 1}, {"sensor": "b", "t": 2}])
    assert [row.sensor for row in rows] == [Sensor("gw/a", "hall"), Sensor("gw/b", "hall")]


def test_each_broker_has_its_own_subscriptions():
    subscriptions = (Subscription(), Subscription(broker="annex", fixed={"site": "annex"}))
    decoded = Decoder(DecoderSettings(subscriptions=subscriptions)).decode(
        make_message(TOPIC, {"t": 1}, broker=broker) for broker in ("annex", "main")
    )
    assert [row.sensor.site for row in to_rows(decoded.readings)] == ["annex", None]


def test_sparse_features_are_split_into_small_batches():
    decoded = Decoder().decode(make_message(TOPIC, {f"f{index}-{n}": n for n in range(20)}) for index in range(1000))
    assert sum(batch.values.size for batch in decoded.readings) < 1000 * 20 * 100
    assert [name for batch in decoded.readings for name in batch.features][-1] == "f999-19"
    assert sum(map(len, decoded.readings)) == 1000


def test_unique_names_use_bounded_memory(monkeypatch):
    monkeypatch.setattr("streamdiv.inputs.messages.decoder._MAX_CACHED_TOPICS", 100)
    monkeypatch.setattr("streamdiv.inputs.messages.features._MAX_CACHED_FIELDS", 100)
    decoder, allocated_bytes = Decoder(), []
    tracemalloc.start()
    try:
        for batch in range(4):
            decoder.decode(make_message(f"sensors/g/{batch}-{n}", {f"{batch}-{n}": "text"}) for n in range(600))
            allocated_bytes.append(tracemalloc.get_traced_memory()[0])
    finally:
        tracemalloc.stop()
    assert allocated_bytes[-1] - allocated_bytes[0] < 100_000  # without the bounds, it grows by 1 MB
