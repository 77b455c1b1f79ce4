"""Zigbee2MQTT's JSON, which has two meanings for `voltage`, and in which cached states look like new ones."""

import zlib
from typing import Any

from pydantic_core import to_json

from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.formats.base import ParseResults
from streamdiv.inputs.messages.formats.json import JsonParser, parse_json
from streamdiv.inputs.messages.limits import MAX_DEVICES, evict_oldest
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.inputs.messages.repeats import ReportHistory
from streamdiv.inputs.messages.routing import Route
from streamdiv.inputs.messages.scalars import to_number
from streamdiv.inputs.messages.state import ParserContext
from streamdiv.inputs.messages.timestamps import ARRIVAL_TIME

_MAX_MAINS_VOLTS = 1000  # a higher `voltage` is a battery's, in millivolts
_BATTERY_KEYS = frozenset(("battery", "battery_low", "battery_state"))
_METER_KEYS = frozenset(("power", "current", "energy"))


class Zigbee2MqttParser(JsonParser):
    def __init__(self, settings: Subscription, context: ParserContext) -> None:
        super().__init__(settings, context)
        self._bridge_online_time = 0

    def parse_payload(self, route: Route, payload: bytes, arrival: int, retained: bool) -> ParseResults:
        if "/bridge/" in route.topic:
            # The bridge publishes this before its cache, both when it starts and when Home Assistant does.
            if route.topic.endswith("/bridge/state") and b"online" in payload and not retained:
                self._bridge_online_time = arrival
            raise DecodeError(RejectionCause.NOT_A_READING, "a message of the bridge itself")
        document = parse_json(payload)
        if type(document) is not dict:
            return self._parse_document(route, document)
        if "voltage" in document and _has_battery_voltage(document):
            document["battery_voltage"] = document.pop("voltage")
        reading = time, _, values = self._parse_object(route, document, document)
        if time is ARRIVAL_TIME:
            history, digest = self._get_history(route.topic), zlib.crc32(to_json(values))
            link_quality = quality & 0xFF if type(quality := document.get("linkquality")) is int else None
            if retained:
                history.digest, history.link_quality = digest, link_quality
            elif history.check_cached(digest, link_quality, arrival, self._bridge_online_time):
                raise DecodeError(RejectionCause.STALE, "Zigbee2MQTT sent its cached state again")
        return [reading]

    def _get_history(self, topic: str) -> ReportHistory:
        histories, key = self._context.state.report_histories, f"{self.settings.broker} {topic}"
        self._context.has_new_values = True
        if key not in histories:
            evict_oldest(histories, MAX_DEVICES)
            histories[key] = ReportHistory()
        return histories[key]


def _has_battery_voltage(document: dict[str, Any]) -> bool:
    is_battery_powered = not _BATTERY_KEYS.isdisjoint(document) and _METER_KEYS.isdisjoint(document)
    voltage = document["voltage"]
    return is_battery_powered or (voltage is not None and (to_number(voltage) or 0) > _MAX_MAINS_VOLTS)
