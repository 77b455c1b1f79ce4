"""Different devices are different sensors, and different units are different features."""

import json

import pytest

from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import Decoder
from tests.inputs.messages.helpers import create_decoder, make_message, to_rows


def decode_series(decoder, *pairs):
    """Return the sensor name and the feature names of each reading."""
    decoded = decoder.decode(make_message(*pair) for pair in pairs)
    assert decoded.invalid_count == 0
    return [(row.sensor.name, *row.values) for row in to_rows(decoded.readings)]


def build_zigbee_payload(address, endpoint=1, **values):
    return {"ZbReceived": {address: {"Device": address, **values, "Endpoint": endpoint, "LinkQuality": 80}}}


def build_uplink(**values):
    return {"uplink_message": {"decoded_payload": values}}


@pytest.mark.parametrize(
    ("settings", "pairs", "expected"),
    [
        (
            {"preset": "influx"},
            [("telegraf/all", f"fan,sensor=intake,host={host} rpm=900") for host in ("nas", "router")],
            [("nas/intake", "fan.rpm"), ("router/intake", "fan.rpm")],
        ),
        (
            {"preset": "influx"},
            [("telegraf/all", f"vibration,axis={axis},device=m1,group=hall value=1") for axis in "xy"],
            [("m1/x", "vibration"), ("m1/y", "vibration")],
        ),
        (
            {"preset": "influx"},
            [("telegraf/nas/mem", "mem,host=nas free=1"), ("telegraf/nas/swap", "swap,host=nas free=1")],
            [("nas", "mem.free"), ("nas", "swap.free")],
        ),
        (
            {"preset": "influx"},
            [("telegraf/all", f"air,sensor=s{unit},unit={unit} value=1") for unit in "CF"],
            [("sC", "air"), ("sF", "air (F)")],
        ),
        (
            {"preset": "senml"},
            [
                ("senml/shed", [{"bn": "/3303/0/", "n": "5700", "v": 1}, {"bn": "/3304/0/", "n": "5700", "v": 1}]),
                ("senml/barn", [{"n": "/3303/0/5700", "v": 1}]),
                ("senml/gateway", [{"bn": "urn:imei:49/3303/", "n": "0/5700", "v": 1}]),
            ],
            [("shed", "3303/0/5700", "3304/0/5700"), ("barn", "3303/0/5700"), ("urn:imei:49", "3303/0/5700")],
        ),
        (
            {"preset": "senml"},
            [(f"senml/gw{n}", [{"bn": name, "n": "t", "v": 1}]) for name in ("probe:", "urn:dev:ow:1:") for n in "12"],
            [("probe", "t"), ("senml/gw2/probe", "t"), ("urn:dev:ow:1", "t"), ("urn:dev:ow:1", "t")],
        ),
        (
            {"preset": "senml"},
            [("senml/gw", [{"bn": f"d{unit}:", "n": "t", "u": unit, "v": 1}]) for unit in ("Cel", "K")],
            [("dCel", "t"), ("dK", "t (K)")],
        ),
        (
            {"preset": "tasmota"},
            [(f"tele/{bridge}/SENSOR", build_zigbee_payload("0x1A2B", Humidity=50)) for bridge in ("up", "down")],
            [("0x1A2B", "Humidity"), ("down/0x1A2B", "Humidity")],
        ),
        (
            {"preset": "tasmota"},
            [("tele/zb/SENSOR", build_zigbee_payload("0x1A2B", n, **{f: 1})) for n, f in enumerate("ABA", 1)],
            [("0x1A2B", "A"), ("0x1A2B", "B"), ("endpoint-3/0x1A2B", "A")],
        ),
        (
            {"preset": "tasmota"},
            [
                (f"tele/{unit}/SENSOR", {"BME280": {"Temperature": 1, "DewPoint": 1, "Humidity": 1}, "TempUnit": unit})
                for unit in "CF"
            ],
            [
                ("C", "BME280.Temperature", "BME280.DewPoint", "BME280.Humidity"),
                ("F", "BME280.Humidity", "BME280.Temperature (F)", "BME280.DewPoint (F)"),
            ],
        ),
        (
            {"preset": "tasmota"},
            [(f"tele/house/{name}/SENSOR", {"ANALOG": {"A0": 1}}) for name in ("tank", "well")],
            [("house/tank", "ANALOG.A0"), ("house/well", "ANALOG.A0")],
        ),
        (
            {"preset": "things-stack"},
            [(f"v3/{name}@ttn/devices/node/up", build_uplink(**{name: 1})) for name in ("soil", "tanks")],
            [("node", "soil"), ("v3/tanks@ttn/devices/node", "tanks")],
        ),
        (
            {"preset": "zigbee2mqtt", "topic": ["z1/{sensor...}", "z2/{sensor...}"]},
            [(f"{base}/hall", {"co2": 1}) for base in ("z1", "z2")],
            [("hall", "co2"), ("z2/hall", "co2")],
        ),
        (
            {"preset": "zigbee2mqtt", "topic": ["z1/{sensor...}", "z2/{sensor...}"], "local_names": False},
            [(f"{base}/hall", {"co2": 1}) for base in ("z1", "z2")],
            [("hall", "co2"), ("hall", "co2")],
        ),
        (
            {"preset": "home-assistant"},
            [
                ("ha/sensor/oven_power/unit_of_measurement", '"kW"'),
                ("ha/sensor/lamp_power/unit_of_measurement", '"W"'),
                ("ha/sensor/oven_power/state", "2"),
                ("ha/sensor/lamp_power/state", "9"),
                ("ha/binary_sensor/oven_door/state", "on"),
            ],
            [("oven", "power"), ("lamp", "power (W)"), ("oven", "door")],
        ),
        (
            {"topic": "plant/#"},
            [(f"plant/gw{n}", {"sensor": "t1", "level": 1}) for n in "121"],
            [("t1", "level"), ("plant/gw2/t1", "level"), ("t1", "level")],
        ),
        (
            {"topic": "plant/#", "sensor": "sensor"},
            [(f"plant/gw{n}", {"sensor": "t1", "level": 1}) for n in "12"],
            [("t1", "level"), ("t1", "level")],
        ),
        (
            {"topic": "plant/{sensor}/{feature}"},
            [(f"plant/s{n}/air", {"value": 1, "unit": unit}) for n, unit in enumerate(("°C", "degC", "°F"))],
            [("s0", "air"), ("s1", "air"), ("s2", "air (°F)")],
        ),
        (
            {"topic": "plant/{sensor}"},
            [(f"plant/{unit}", {"oil": {"value": 1, "unit": unit}, "rpm": 1}) for unit in ("bar", "psi")],
            [("bar", "oil.value", "rpm"), ("psi", "rpm", "oil.value (psi)")],
        ),
        (
            {"topic": "plant/{sensor}"},
            [(f"plant/{unit}", {"rpm": 1, "unit": unit}) for unit in ("pump1", "pump2")],
            [("pump1", "rpm"), ("pump2", "rpm")],
        ),
    ],
)
def test_names_are_distinct_and_survive_a_restart(settings, pairs, expected):
    decoder = create_decoder(**settings)
    assert decode_series(decoder, *pairs) == expected
    state = json.loads(decoder.serialize_state() or "{}")
    restored = Decoder(DecoderSettings(subscriptions=(Subscription(**settings),)), state)
    decode_series(restored, *reversed(pairs))
    assert decode_series(restored, *pairs) == expected


def test_same_topic_on_two_brokers_is_two_sensors():
    subscriptions = tuple(Subscription(preset="esphome", broker=broker) for broker in ("main", "barn"))
    messages = [make_message("node/sensor/ph/state", "7", broker=broker) for broker in ("main", "barn")]
    [readings] = Decoder(DecoderSettings(subscriptions=subscriptions)).decode(messages).readings
    assert [sensor.name for sensor in readings.sensors] == ["node", "barn/node"]


@pytest.mark.parametrize(
    ("preset", "build_pair", "legacy_series", "current_series"),
    [
        (
            "influx",
            lambda name: ("telegraf/all", f"fan,host={name},sensor=in rpm=1"),
            ("in", "fan.rpm"),
            ("a/in", "fan.rpm"),
        ),
        (
            "senml",
            lambda name: (f"senml/{name}", [{"bn": "/3303/0/", "n": "5700", "v": 1}]),
            ("/3303/0", "5700"),
            ("a", "3303/0/5700"),
        ),
        (
            "tasmota",
            lambda name: ("tele/zb/SENSOR", build_zigbee_payload(name, Humidity=1)),
            ("zb", "ZbReceived.a.Humidity"),
            ("a", "Humidity"),
        ),
    ],
)
def test_legacy_names_last_until_a_second_device_uses_them(preset, build_pair, legacy_series, current_series):
    decoder = create_decoder(preset=preset)
    decoder.set_legacy_sensors([legacy_series[0]])
    assert decode_series(decoder, build_pair("a"), build_pair("a")) == [legacy_series] * 2
    assert decoder.decode([make_message(*build_pair("b"))] * 2).merged_sensors == [legacy_series[0]]
    decoder.set_legacy_sensors([legacy_series[0]])
    assert decode_series(decoder, build_pair("a")) == [current_series]
