import pytest

from streamdiv.core.readings import Sensor
from streamdiv.core.times import SECOND
from streamdiv.inputs.messages import RejectionCause
from tests.inputs.messages.helpers import (
    NOW,
    NOW_SECONDS,
    Row,
    decode_rejection_causes,
    decode_rows,
)


def decode_senml(pack, topic="senml/gw"):
    return decode_rows(topic, pack, preset="senml")


def test_senml_base_fields_carry_over_until_replaced():
    pack = [
        {"bn": "dev1:", "bt": NOW_SECONDS, "bv": 10, "n": "temp", "v": 9.5},
        {"n": "open", "vb": True},
        {"n": "label", "vs": "north"},
        {"n": "temp", "t": -10, "v": 9},
        {"bn": "dev2/", "bv": 0, "bs": 100},
        {"n": "energy", "s": 5},
    ]
    assert decode_senml(pack) == [
        Row(Sensor("dev1"), {"temp": 19.5, "open": 1}),
        Row(Sensor("dev1"), {"temp": 19}, NOW - 10 * SECOND),
        Row(Sensor("dev2"), {"energy": 105}),
    ]


def test_senml_small_times_are_relative_to_the_arrival():
    assert decode_senml([{"n": "temp", "t": -5, "v": 1}]) == [
        Row(Sensor("gw"), {"temp": 1}, NOW - 5 * SECOND, stamped=True)
    ]
    assert decode_senml([{"n": "temp", "t": 2**28, "v": 1}])[0][2:] == (2**28 * SECOND, False)


@pytest.mark.parametrize(
    ("record", "sensor", "feature"),
    [
        ({"n": "urn:dev:mac:0024be:temp"}, "urn:dev:mac:0024be", "temp"),
        ({"n": "urn:dev:mac:0024be", "u": "Cel"}, "urn:dev:mac:0024be", "Cel"),
        ({"bn": "urn:dev:mac:0024be", "bu": "%RH"}, "urn:dev:mac:0024be", "%RH"),
        ({"bn": "dev1:", "u": "Cel"}, "dev1", "Cel"),
        ({"n": "barn/dev1/temp"}, "barn/dev1", "temp"),
    ],
)
def test_senml_names(record, sensor, feature):
    assert decode_senml([record | {"v": 1}])[0][:2] == (Sensor(sensor), {feature: 1})


def test_senml_position_is_not_a_feature():
    pack = [{"bn": "dev1", "u": "Cel", "v": 1}, {"u": "lat", "v": 60.1}, {"u": "lon", "v": 24.3}]
    assert decode_senml(pack)[0][:2] == (Sensor("dev1", lat=60.1, lon=24.3), {"Cel": 1})


def test_senml_unknown_mandatory_label_rejects_the_pack():
    assert decode_rejection_causes(
        "senml/gw", [{"n": "t", "v": 1}, {"n": "t", "v": 1, "scale_": 9}], preset="senml"
    ) == [RejectionCause.MALFORMED]
