import gzip
import math
import struct
import zlib

import pytest

from streamdiv.core.readings import Sensor
from streamdiv.core.times import SECOND
from streamdiv.inputs.messages import RejectionCause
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
from tests.inputs.messages.sparkplug import encoding as types
from tests.inputs.messages.sparkplug.encoding import (
    DOUBLE,
    TEMPLATE,
    encode_field,
    encode_metric,
    encode_properties,
    encode_sparkplug,
    encode_template,
)

BIRTH_TOPIC, DATA_TOPIC = "spBv1.0/plant/DBIRTH/line1/press", "spBv1.0/plant/DDATA/line1/press"
PRESS = Sensor("plant/line1/press")


def decode_birth(*metrics, **settings):
    return decode_rows(BIRTH_TOPIC, encode_sparkplug(NOW_SECONDS, *metrics), preset="sparkplug", **settings)


def decode_data(definitions, *metrics):
    """Return the rows of a data message that follows a birth with the metrics `definitions`."""
    decoder = create_decoder(preset="sparkplug")
    decoder.decode([make_message(BIRTH_TOPIC, encode_sparkplug(NOW_SECONDS - 9, *definitions), NOW - 9 * SECOND)])
    decoded = decoder.decode([make_message(DATA_TOPIC, encode_sparkplug(NOW_SECONDS, *metrics))])
    assert not decoded.rejections
    return to_rows(decoded.readings)


@pytest.mark.parametrize(
    ("datatype", "field", "expected"),
    [
        (types.INT8, {"int_value": 2**8 - 23}, -23),
        (types.INT8, {"int_value": 2**32 - 23}, -23),
        (types.INT8, {"int_value": 127}, 127),
        (types.INT16, {"int_value": 2**15}, -(2**15)),
        (types.INT16, {"int_value": 2**32 - 300}, -300),
        (types.INT32, {"int_value": 2**32 - 1}, -1),
        (types.INT32, {"int_value": 2**64 - 7}, -7),
        (types.INT64, {"long_value": 2**64 - 2**40}, -(2**40)),
        (types.UINT8, {"int_value": 255}, 255),
        (types.UINT16, {"int_value": 65535}, 65535),
        (types.UINT32, {"int_value": 2**32 - 1}, 2**32 - 1),
        (types.UINT32, {"long_value": 2**32 - 1}, 2**32 - 1),
        (types.UINT64, {"long_value": 2**63}, 2**63),
        (types.FLOAT, {"float_value": -1.25}, -1.25),
        (types.DOUBLE, {"double": 0.1}, 0.1),
        (types.DOUBLE, {"double": math.nan}, math.inf),
        (types.BOOLEAN, {"boolean_value": True}, 1),
        (types.BOOLEAN, {"boolean_value": False}, 0),
        (types.INT32, {"is_null": True}, math.inf),
        (types.INT32, {"int_value": 5, "properties": encode_properties(Quality=192)}, 5),
        (types.INT32, {"int_value": 5, "properties": encode_properties(Quality=500)}, math.inf),
        (types.INT32, {"int_value": 5, "properties": encode_properties(Quality=0)}, math.inf),
    ],
)
def test_value_is_decoded_by_the_datatype_in_the_birth(datatype, field, expected):
    definition = encode_metric("Load", alias=0, datatype=datatype, is_null=True)
    assert decode_data([definition], encode_metric(alias=0, **field)) == [Row(PRESS, {"Load": expected})]


@pytest.mark.parametrize(
    ("datatype", "data", "expected"),
    [
        (types.INT16_ARRAY, struct.pack("<2h", -300, 7), [-300, 7]),
        (types.FLOAT_ARRAY, struct.pack("<2f", 1.5, -2) + b"\0", [1.5, -2]),
        (types.BOOLEAN_ARRAY, struct.pack("<I", 9) + bytes([0b10100000, 0b10000000]), [1, 0, 1, 0, 0, 0, 0, 0, 1]),
    ],
)
def test_short_array_gives_one_feature_per_item(datatype, data, expected):
    [row] = decode_birth(encode_metric("Phase", datatype=datatype, bytes_value=data))
    assert row.values == {f"Phase.{index}": value for index, value in enumerate(expected)}


def test_metrics_that_are_not_measurements_are_listed():
    decoder = create_decoder(preset="sparkplug")
    metrics = (
        encode_metric("Flow", 2.0, datatype=DOUBLE),
        encode_metric("Recipe", datatype=types.STRING, string_value="42"),
        encode_metric("Serviced", datatype=types.DATETIME, long_value=NOW // 1000),
        encode_metric("Waveform", datatype=types.DOUBLE_ARRAY, bytes_value=bytes(8 * 17)),
        encode_metric("Properties/Slots", datatype=types.INT32, int_value=4),
    )
    decoded = decoder.decode([make_message(BIRTH_TOPIC, encode_sparkplug(NOW_SECONDS, *metrics))])
    assert to_rows(decoded.readings) == [Row(PRESS, {"Flow": 2})]
    assert decoder.excluded_fields == {
        "Recipe": "text",
        "Serviced": "not a number",
        "Waveform": "a long array",
        "Properties/Slots": "housekeeping",
    }


def test_template_instance_may_update_some_members():
    members = encode_metric("Flow", 1.0, datatype=DOUBLE), encode_metric("Tilt", datatype=types.INT8, int_value=1)
    definitions = (
        encode_metric("Pump", datatype=TEMPLATE, template=encode_template(*members, is_definition=True)),
        encode_metric("Pump1", alias=4, datatype=TEMPLATE, template=encode_template(*members)),
    )
    assert decode_birth(*definitions) == [Row(PRESS, {"Pump1/Flow": 1, "Pump1/Tilt": 1})]
    update = encode_metric(alias=4, template=encode_template(encode_metric("Tilt", int_value=254)))
    assert decode_data(definitions, update) == [Row(PRESS, {"Pump1/Tilt": -2})]


def test_split_folders_makes_each_folder_a_sensor():
    names = "A/Pump1/Flow", "A/Pump2/Flow", "Flow", "Node Control/Scan Rate"
    rows = decode_birth(*(encode_metric(name, 1.0, datatype=DOUBLE) for name in names), split_folders=True)
    assert rows == [Row(Sensor(PRESS.name + folder), {"Flow": 1}) for folder in ("/A/Pump1", "/A/Pump2", "")]


def test_each_metric_has_its_own_time():
    definitions = [encode_metric(name, 0.0, alias=alias, datatype=DOUBLE) for alias, name in enumerate("ab")]
    metrics = encode_metric(None, 1.0, alias=0), encode_metric(None, 2.0, alias=1, seconds=NOW_SECONDS - 0.25)
    assert decode_data(definitions, *metrics) == [Row(PRESS, {"b": 2}, NOW - SECOND // 4), Row(PRESS, {"a": 1})]


def test_unsynchronized_clock_is_replaced_by_the_arrival_time():
    payload = encode_sparkplug(12, encode_metric("Flow", 1.0, seconds=12))
    assert decode_rows(DATA_TOPIC, payload, preset="sparkplug") == [Row(PRESS, {"Flow": 1})]


def test_different_engineering_units_are_different_features():
    decoded = create_decoder(preset="sparkplug").decode(
        make_message(
            f"{BIRTH_TOPIC}{unit}",
            encode_sparkplug(
                NOW_SECONDS, encode_metric("Oil", 3.0, datatype=DOUBLE, properties=encode_properties(engUnit=unit))
            ),
        )
        for unit in ("bar", "psi")
    )
    assert [row.values for row in to_rows(decoded.readings)] == [{"Oil": 3}, {"Oil (psi)": 3}]


def test_features_over_the_limit_are_excluded_and_the_rest_are_read():
    decoder = create_decoder(preset="sparkplug")
    metrics = (encode_metric(f"tag{number}", 1.0, datatype=DOUBLE) for number in range(1001))
    [readings] = decoder.decode([make_message(BIRTH_TOPIC, encode_sparkplug(NOW_SECONDS, *metrics))]).readings
    assert (len(readings.features), decoder.excluded_fields) == (1000, {"tag1000": "over 1000 features"})


@pytest.mark.parametrize("compress", [zlib.compress, gzip.compress])
def test_compressed_payload_is_read_within_the_size_limit(compress):
    def build_envelope(body):
        return encode_field(4, "SPBV1.0_COMPRESSED") + encode_field(5, compress(body))

    payload = build_envelope(encode_sparkplug(NOW_SECONDS, encode_metric("Flow", 1.0)))
    assert decode_rows(DATA_TOPIC, payload, preset="sparkplug") == [Row(PRESS, {"Flow": 1})]
    assert decode_rejection_causes(DATA_TOPIC, build_envelope(bytes(2**21)), preset="sparkplug") == [
        RejectionCause.TOO_LARGE
    ]


def test_nested_templates_are_limited():
    metric = encode_metric("x", 1.0)
    for _ in range(20):
        metric = encode_metric("x", template=encode_template(metric))
    payload = encode_sparkplug(NOW_SECONDS, metric)
    assert decode_rejection_causes(DATA_TOPIC, payload, preset="sparkplug") == [RejectionCause.TOO_DEEP]
