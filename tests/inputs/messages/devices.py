"""Synthetic traffic: the messages that each device type sends for one temperature, and its unrelated topics."""

import json
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from typing import NamedTuple

from tests.inputs.messages.sparkplug.encoding import DOUBLE, encode_metric, encode_sparkplug


class Device(NamedTuple):
    generate: Callable
    """Maps a device number, a time in seconds and a temperature to topics and payloads."""
    sensor: str
    """The expected sensor name, as a format string for the device number."""
    feature: str
    unrelated_messages: tuple = ()
    """Retained topics and payloads that are not readings."""

    def build_messages(self, number, seconds, temperature):
        return [(topic, encode_payload(payload)) for topic, payload in self.generate(number, seconds, temperature)]


def encode_payload(payload):
    if isinstance(payload, bytes):
        return payload
    return (payload if isinstance(payload, str) else json.dumps(payload)).encode()


def format_iso_time(seconds):
    return datetime.fromtimestamp(seconds, UTC).strftime("%Y-%m-%dT%H:%M:%S.%f")


def format_local_time(seconds, hours):
    return format_iso_time(seconds + timedelta(hours=hours).total_seconds())


def build_zigbee2mqtt_messages(number, seconds, value):
    return [
        (
            f"zigbee2mqtt/barn/bay{number}",
            {"battery": 91, "linkquality": int(seconds * 977) % 255, "temperature": value},
        )
    ]


def build_tasmota_messages(number, seconds, value):
    probe = {"Id": f"0316A279{number:04X}", "Temperature": value}
    return [
        (f"tele/pump{number}/SENSOR", {"Time": format_local_time(seconds, 1)[:-3], "DS18B20": probe, "TempUnit": "C"})
    ]


def build_esphome_messages(number, seconds, value):
    return [(f"bed-{number}/sensor/soil_temp/state", str(value))]


def build_home_assistant_messages(number, seconds, value):
    return [(f"ha/sensor/cellar{number}_temperature/state", str(value))]


def build_things_stack_messages(number, seconds, value):
    uplink = {
        "f_port": 2,
        "f_cnt": int(seconds * 10) % 65536,
        "decoded_payload": {"temperature": value, "BatV": 3.61},
        "rx_metadata": [{"gateway_ids": {"gateway_id": "mast"}, "rssi": -97, "snr": 6.5}],
        "locations": {"user": {"latitude": 48.1 + number / 1000, "longitude": 11.5, "source": "SOURCE_REGISTRY"}},
    }
    payload = {
        "end_device_ids": {"device_id": f"p{number}"},
        "received_at": f"{format_iso_time(seconds)}789Z",
        "uplink_message": uplink,
    }
    return [(f"v3/orchard@ttn/devices/p{number}/up", payload)]


def build_chirpstack_messages(number, seconds, value):
    eui = f"a84041000000000{number}"
    payload = {
        "time": f"{format_iso_time(seconds)}123+00:00",
        "deviceInfo": {"deviceName": "probe", "devEui": eui},
        "fCnt": int(seconds * 10) % 65536,
        "dr": 5,
        "object": {"temperature": value},
        "rxInfo": [{"rssi": -80, "snr": 9.25}],
    }
    return [(f"application/5d1c/device/{eui}/event/up", payload)]


def build_rtl_433_messages(number, seconds, value):
    time = format_local_time(seconds, -5).replace("T", " ")
    payload = {
        "time": time,
        "model": "Nexus-TH",
        "id": 170 + number,
        "channel": 2,
        "battery_ok": 1,
        "temperature_C": value,
    }
    return [("rtl_433/pi/events", payload)]


def build_shelly_messages(number, seconds, value):
    params = {"ts": round(seconds, 2), "temperature:0": {"id": 0, "tC": value, "tF": round(value * 1.8 + 32, 1)}}
    name = f"shellyplusht-08b6{number}"
    return [(f"{name}/events/rpc", {"src": name, "dst": f"{name}/events", "method": "NotifyStatus", "params": params})]


def build_senml_messages(number, seconds, value):
    return [(f"packs/gw{number % 2}", [{"bn": f"dev{number}:", "bt": seconds, "n": "temp", "u": "Cel", "v": value}])]


def build_influx_messages(number, seconds, value):
    return [
        ("factory/motors", f'motor,sensor=line\\ {number} temp={value},state="running" {round(seconds * 1e6)}000\n')
    ]


def build_sparkplug_messages(number, seconds, value):
    metric = encode_metric("Oil/Temperature", value, datatype=DOUBLE, seconds=seconds)
    return [(f"spBv1.0/plant/DDATA/line1/press{number}", encode_sparkplug(seconds, metric))]


def build_native_messages(number, seconds, value):
    return [(f"sensors/hall{number // 2}/t{number}", {"time": f"{format_iso_time(seconds)}Z", "temperature": value})]


def build_gateway_messages(number, seconds, value):
    readings = [{"deviceId": f"m{number}", "metric": "temperature", "value": str(value)}]
    return [("acme/gw1/telemetry", {"sent_at": round(seconds * 1000), "readings": readings})]


def build_bare_messages(number, seconds, value):
    return [(f"home/room{number}/temperature", str(value))]


DEVICES = {
    "zigbee2mqtt": Device(
        build_zigbee2mqtt_messages,
        "barn/bay{}",
        "temperature",
        (
            ("zigbee2mqtt/bridge/info", {"version": "2.4.0", "log_level": "info", "permit_join": False}),
            ("zigbee2mqtt/barn/bay1/availability", {"state": "online"}),
            ("zigbee2mqtt/barn/valve/set", {"position": 40}),
            ("homeassistant/sensor/0x00158d/temperature/config", {"name": "Temperature", "qos": 1}),
        ),
    ),
    "tasmota": Device(
        build_tasmota_messages,
        "pump{}",
        "DS18B20.Temperature",
        (("tele/pump1/LWT", "Online"), ("tele/pump1/STATE", {"UptimeSec": 77, "Heap": 25, "LoadAvg": 19})),
    ),
    "esphome": Device(
        build_esphome_messages,
        "bed-{}",
        "soil_temp",
        (("bed-1/status", "online"), ("bed-1/sensor/uptime/state", "4410"), ("bed-1/switch/pump/state", "OFF")),
    ),
    "home-assistant": Device(
        build_home_assistant_messages,
        "cellar{}",
        "temperature",
        (("ha/sensor/cellar1_temperature/friendly_name", '"Cellar"'), ("ha/sensor/washer_mode/state", "spin")),
    ),
    "things-stack": Device(
        build_things_stack_messages, "p{}", "temperature", (("v3/orchard@ttn/devices/p1/join", {"f": 1}),)
    ),
    "chirpstack": Device(
        build_chirpstack_messages,
        "a84041000000000{}",
        "temperature",
        (("eu868/gateway/0016c001/event/stats", {"rxPacketsReceived": 12}),),
    ),
    "rtl_433": Device(
        build_rtl_433_messages,
        "Nexus-TH/2/17{}",
        "temperature_C",
        (
            ("rtl_433/pi/devices/Nexus-TH/2/171/temperature_C", "3.9"),
            ("rtl_433/pi/events", {"type": "TPMS", "model": "Toyota", "id": "f3a1", "pressure_PSI": 33.5}),
        ),
    ),
    "shelly": Device(
        build_shelly_messages,
        "shellyplusht-08b6{}",
        "temperature:0.tC",
        (("shellyplusht-08b61/online", "true"), ("shellyplusht-08b61/status/temperature:0", {"id": 0, "tC": 20.0})),
    ),
    "senml": Device(build_senml_messages, "dev{}", "temp"),
    "influx": Device(build_influx_messages, "line {}", "motor.temp"),
    "sparkplug": Device(
        build_sparkplug_messages, "plant/line1/press{}", "Oil/Temperature", (("spBv1.0/STATE/scada", {"online": True}),)
    ),
    "own": Device(
        build_native_messages, "t{}", "temperature", (("streamdiv/open/default/9f2c", {"schema": 1, "score": 3.4}),)
    ),
    "gateway": Device(build_gateway_messages, "m{}", "temperature"),
    "bare": Device(build_bare_messages, "room{}", "temperature", (("home/room1/mode", "eco"),)),
}
