import math

import pytest

from streamdiv.core.readings import Sensor
from streamdiv.core.times import SECOND
from streamdiv.inputs.message_settings import load_presets
from streamdiv.inputs.messages import RejectionCause
from tests.inputs.messages.devices import DEVICES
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


@pytest.mark.parametrize("preset", load_presets())
def test_preset_decodes_the_reading_and_ignores_unrelated_messages(preset):
    device = DEVICES[preset]
    decoder = create_decoder(preset=preset, **({"topic": "#"} if "format" in load_presets()[preset] else {}))
    decoded = decoder.decode(
        make_message(*pair) for pair in (*device.unrelated_messages, *device.build_messages(3, NOW_SECONDS, 18.4))
    )
    [row] = to_rows(decoded.readings)
    assert (row.sensor.name, row.values, row.time) == (device.sensor.format(3), {device.feature: 18.4}, NOW)
    assert row.stamped == (preset in ("zigbee2mqtt", "esphome", "home-assistant"))
    assert decoded.invalid_count == 0


def test_preset_keeps_its_names_under_a_plain_filter():
    [(topic, payload)] = DEVICES["things-stack"].build_messages(0, NOW_SECONDS, 1)
    assert decode_rows(topic, payload, preset="ttn", topic="#")[0].sensor == Sensor("p0", lat=48.1, lon=11.5)


def test_things_stack_without_a_payload_formatter_is_invalid():
    payload = {"uplink_message": {"frm_payload": "AQID"}}
    assert decode_rejection_causes("v3/a@ttn/devices/p1/up", payload, preset="things-stack") == [
        RejectionCause.NO_VALUES
    ]


def test_zigbee2mqtt_uses_last_seen_as_the_timestamp():
    payload = {"temperature": 1, "last_seen": NOW_SECONDS * 1000 - 5000, "update": {"installed_version": 3}}
    assert decode_rows("zigbee2mqtt/a", payload, preset="zigbee2mqtt") == [
        Row(Sensor("a"), {"temperature": 1}, NOW - 5 * SECOND)
    ]


def test_tasmota_energy_keeps_one_counter():
    energy = {
        "TotalStartTime": "2026-01-01T00:00:00",
        "Total": [1.5, 2.5],
        "Yesterday": [1, 1],
        "Today": 0.2,
        "Power": 9,
    }
    [row] = decode_rows("tele/plug/SENSOR", {"Time": NOW_SECONDS, "ENERGY": energy}, preset="tasmota")
    assert row.values == {"ENERGY.Total.0": 1.5, "ENERGY.Total.1": 2.5, "ENERGY.Power": 9}


@pytest.mark.parametrize(
    ("topic", "payload", "sensor", "values"),
    [
        ("ha/sensor/living_room_humidity/state", "71.5", "living_room", {"humidity": 71.5}),
        ("ha/sensor/office_carbon_dioxide/state", "600", "office", {"carbon_dioxide": 600}),
        ("ha/sensor/roof_pm2_5/state", "unavailable", "roof", {"pm2_5": math.inf}),
        ("ha/sensor/plug_power_2/state", "5", "plug_2", {"power": 5}),
        ("ha/sensor/tank_1/state", "5", "tank_1", {"value": 5}),
        ("ha/binary_sensor/shed_door/state", "on", "shed", {"door": 1}),
    ],
)
def test_home_assistant_entities_share_features(topic, payload, sensor, values):
    assert decode_rows(topic, payload, preset="home-assistant") == [Row(Sensor(sensor), values, stamped=True)]


@pytest.mark.parametrize("preset", ["home-assistant", "esphome"])
def test_republished_streamdiv_alerts_are_not_readings(preset):
    assert decode_rejection_causes("ha/binary_sensor/streamdiv_hall/state", "on", preset=preset) == [
        RejectionCause.NOT_A_READING
    ]


def test_esphome_node_name_is_removed_from_the_feature():
    assert decode_rows("bed-1/sensor/bed_1_ph/state", "nan", preset="esphome")[0].values == {"ph": math.inf}


def test_shelly_events_and_system_status_are_not_readings():
    event = {"method": "NotifyEvent", "params": {"ts": 1.0, "events": [{"component": "input:0", "ts": 1.0, "n": 2}]}}
    status = {"method": "NotifyStatus", "params": {"ts": 1.0, "sys": {"ram_free": 9}, "wifi": {"rssi": -50}}}
    for payload in (event, status):
        assert decode_rejection_causes("plus1/events/rpc", payload, preset="shelly") == [RejectionCause.NOT_A_READING]


@pytest.mark.parametrize("preset", ["tasmota", "shelly"])
def test_unsynchronized_clock_falls_back_to_arrival_time(preset):
    [row] = decode_rows(*DEVICES[preset].build_messages(1, 9, 20)[0], preset=preset)
    assert (row.time, row.stamped) == (NOW, True)


@pytest.mark.parametrize(
    ("topic", "payload", "sensor"),
    [
        ("tele/zb/SENSOR", {"ZbReceived": {"0x77C1": {"Humidity": 48, "Endpoint": 1}}}, "0x77C1"),
        ("tele/zb/77C1/SENSOR", {"ZbReceived": {"0x77C1": {"Humidity": 48, "BatteryPercentage": 90}}}, "0x77C1"),
        ("tele/zb/SENSOR", {"ZbReceived": {"attic": {"Device": "0x77C1", "Name": "attic", "Humidity": 48}}}, "attic"),
        ("tele/zb/SENSOR", {"0x77C1": {"Device": "0x77C1", "Humidity": 48}}, "0x77C1"),
        ("tele/zb/SENSOR", {"ZbReceived": {"Device": "0x77C1", "Humidity": 48}}, "0x77C1"),
        ("tele/zb/attic/ZbReceived", {"Device": "0x77C1", "Name": "attic", "Humidity": 48}, "attic"),
        ("tele/ble/SENSOR", {"ATC0a1b2c": {"mac": "a4c1380a1b2c", "Humidity": 48, "RSSI": -70}}, "ATC0a1b2c"),
    ],
)
def test_tasmota_bridged_device_is_a_sensor(topic, payload, sensor):
    assert decode_rows(topic, payload, preset="tasmota") == [Row(Sensor(sensor), {"Humidity": 48}, stamped=True)]


def test_tasmota_bridge_keeps_its_own_values():
    payload = {"Time": NOW_SECONDS, "ANALOG": {"A0": 5}, "ATC0a1b2c": {"mac": "a4c1380a1b2c", "Humidity": 48}}
    assert decode_rows("tele/ble/SENSOR", payload, preset="tasmota") == [
        Row(Sensor("ATC0a1b2c"), {"Humidity": 48}),
        Row(Sensor("ble"), {"ANALOG.A0": 5}),
    ]


@pytest.mark.parametrize(
    ("preset", "topic", "payload", "values"),
    [
        ("zigbee2mqtt", "zigbee2mqtt/a", {"co2": 5, "battery": 80, "voltage": 2900}, {"co2": 5}),
        ("zigbee2mqtt", "zigbee2mqtt/a", {"co2": 5, "voltage": 2900}, {"co2": 5}),
        ("zigbee2mqtt", "zigbee2mqtt/a", {"co2": 5, "battery": 80, "voltage": 2.9}, {"co2": 5}),
        ("zigbee2mqtt", "zigbee2mqtt/a", {"voltage": 229}, {"voltage": 229}),
        ("rtl_433", "rtl_433/events", {"model": "M", "id": 1, "type": 3, "rain_mm": 2}, {"rain_mm": 2}),
        (
            "shelly",
            "plus1/events/rpc",
            {
                "method": "NotifyStatus",
                "params": {
                    "bthomesensor:201": {"value": 55, "last_updated_ts": NOW_SECONDS},
                    "bthomedevice:200": {"battery": 90, "packet_id": 7},
                    "switch:1": {"apower": 3, "counts": {"on_time": 9, "switch_on": 2, "switch_on_rst_ts": 0}},
                    "input:2": {"counts": {"total": 31}},
                },
            },
            {"bthomesensor:201.value": 55, "switch:1.apower": 3, "input:2.counts.total": 31},
        ),
    ],
)
def test_only_measurements_are_features(preset, topic, payload, values):
    assert [row.values for row in decode_rows(topic, payload, preset=preset)] == [values]


@pytest.mark.parametrize(
    ("preset", "topic", "payload"),
    [
        ("things-stack", "v3/a@ttn/devices/p1/up", {"uplink_message": {"f_cnt": 3}}),
        ("chirpstack", "application/1/device/0a/event/up", {"fCnt": 3, "fPort": 0}),
        ("chirpstack", "application/1/device/0a/event/up", {"fCnt": 3, "data": "", "object": None}),
        ("rtl_433", "rtl_433/pi/events", {"enabled": 200, "frames": {"count": 4}}),
        ("home-assistant", "ha/binary_sensor/cellar_streamdiv_any_incident/state", "on"),
        ("esphome", "ha/binary_sensor/cellar_streamdiv_any_incident/state", "on"),
    ],
)
def test_expected_message_without_a_reading_is_not_invalid(preset, topic, payload):
    assert decode_rejection_causes(topic, payload, preset=preset) == [RejectionCause.NOT_A_READING]
