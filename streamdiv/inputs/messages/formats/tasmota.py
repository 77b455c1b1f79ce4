"""Tasmota's JSON, in which a Zigbee or Bluetooth bridge also reports other devices."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from streamdiv.inputs.messages.formats.base import ParsedReading, ParseResults
from streamdiv.inputs.messages.formats.json import JsonParser, parse_json
from streamdiv.inputs.messages.rejections import DecodeError, check_reading_count
from streamdiv.inputs.messages.routing import Route, create_sensor
from streamdiv.inputs.messages.scalars import to_name

_ZIGBEE_KEY = "ZbReceived"
_ZIGBEE_UNITS = {"TempUnit": "C", "PressureUnit": "hPa"}  # the bridge does not convert these values


class _BridgedDevice(NamedTuple):
    name: str
    members: dict[str, Any]
    path: str
    """The dotted path of `members` in the payload, with a trailing dot unless it is empty."""
    is_zigbee: bool = True


class TasmotaParser(JsonParser):
    def parse_payload(self, route: Route, payload: bytes, arrival: int, retained: bool) -> ParseResults:
        document = parse_json(payload)
        if type(document) is not dict:
            return self._parse_document(route, document)
        check_reading_count(document)
        results: list[ParsedReading | DecodeError] = []
        own_members = dict(document)
        for device in _pop_bridged_devices(own_members):
            try:
                results.append(self._parse_bridged_device(route, document, device))
            except DecodeError as error:
                results.append(error.with_traceback(None))
        try:
            results.append(self._parse_own_values(route, own_members))
        except DecodeError:
            if not results:
                raise
        return results

    def _parse_own_values(self, route: Route, members: dict[str, Any]) -> ParsedReading:
        time, sensor, values = self._parse_object(route, members, members)
        # The preset's `+` is a Zigbee address, or else the second level of the device's own topic.
        _, is_nested, levels = route.topic.partition(f"tele/{sensor.name}/")
        if is_nested and "/" in levels:
            sensor = create_sensor(f"{sensor.name}/{levels.rpartition('/')[0]}", sensor.group, sensor.site)
        self._context.names.claim_legacy_sensor(sensor, device="")
        return time, sensor, values

    def _parse_bridged_device(self, route: Route, document: dict[str, Any], device: _BridgedDevice) -> ParsedReading:
        units = _ZIGBEE_UNITS if device.is_zigbee else {key: document[key] for key in _ZIGBEE_UNITS if key in document}
        members, names = device.members | units, self._context.names
        time, bridge, values = self._parse_object(route, members, document)
        if names.claim_legacy_sensor(bridge, device.name):
            return time, bridge, {device.path + feature: value for feature, value in values.items()}
        sensor = create_sensor(device.name, bridge.group, bridge.site)
        # An address or a name is unique only within one Zigbee network, but any bridge may hear a Bluetooth device.
        if device.is_zigbee and self.settings.local_names:
            sensor = names.resolve_sensor(sensor, bridge.name, kind="bridge")
        if endpoint := to_name(members.get("Endpoint"))[:3]:
            sensor = names.resolve_sensor(sensor, f"endpoint-{endpoint}", values, kind="endpoint")
        return time, sensor, values


def _pop_bridged_devices(document: dict[str, Any]) -> Iterator[_BridgedDevice]:
    """Remove the devices from `document`. SetOption100 and 118 omit `ZbReceived`, and SetOption119 the device's key."""
    if type(received := document.pop(_ZIGBEE_KEY, None)) is dict:
        if "Device" in received:
            yield _BridgedDevice(_get_zigbee_name(received), received, f"{_ZIGBEE_KEY}.")
        else:
            check_reading_count(received)
            for key, members in received.items():
                if key and type(members) is dict:
                    yield _BridgedDevice(key, members, f"{_ZIGBEE_KEY}.{key}.")
    elif _has_zigbee_address(document):
        yield _BridgedDevice(_get_zigbee_name(document), dict(document), "")
        document.clear()
    for key, members in list(document.items()):
        if key and type(members) is dict and ("mac" in members or _has_zigbee_address(members)):
            yield _BridgedDevice(key, document.pop(key), f"{key}.", is_zigbee="mac" not in members)


def _has_zigbee_address(members: dict[str, Any]) -> bool:
    return "Device" in members and to_name(members["Device"]).startswith("0x")


def _get_zigbee_name(members: dict[str, Any]) -> str:
    return to_name(members.get("Name")) or to_name(members["Device"]) or _ZIGBEE_KEY
