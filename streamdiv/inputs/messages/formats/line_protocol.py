"""InfluxDB's line protocol: `motor,sensor=line\\ 2 rms=0.041,rpm=1480i 1798900000000000000`."""

import re
from functools import lru_cache
from typing import Any

from streamdiv.core.readings import Sensor
from streamdiv.core.units import is_unit
from streamdiv.inputs.messages.features import UNIT_KEYS
from streamdiv.inputs.messages.formats.base import ParsedReading, ParseResults, PayloadParser
from streamdiv.inputs.messages.limits import MAX_TOPIC_LENGTH
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause, check_reading_count
from streamdiv.inputs.messages.routing import Route
from streamdiv.inputs.messages.timestamps import parse_timestamp

SENSOR_TAGS = ("sensor", "sensor_id", "device", "device_id")
"""The tags that name a sensor, in order of preference."""
LOCATION_TAGS = ("group", "site", "lat", "lon", "latitude", "longitude")

_NAME = r"(?:[^\\ ,=]++|\\.)++"
_VALUE = r'(?:"(?:[^\\"]++|\\.)*+"|[^ ,"]++)'
_FIELD = re.compile(rf"({_NAME})=({_VALUE})")
_TAG = re.compile(rf",({_NAME})=({_NAME})")
_MEASUREMENT = re.compile(r"(?:[^\\ ,]++|\\.)++")
_LINE = re.compile(
    rf"(?P<series>{_MEASUREMENT.pattern}(?:,{_NAME}={_NAME})*+)"
    rf" ++(?P<fields>{_NAME}={_VALUE}(?:,{_NAME}={_VALUE})*+)"
    r"(?: ++(?P<timestamp>-?\d{1,19}))?"
)
_ESCAPE = re.compile(r"\\([ ,=\\])")
_SHORT_BOOLEANS = {"t": True, "T": True, "f": False, "F": False}  # `to_number` handles `true` and `false`


class LineProtocolParser(PayloadParser):
    """A feature is named `measurement.field`, and the subscription's paths address tags.

    By default a sensor's name is made of all its tags but `LOCATION_TAGS`, as these identify a series in InfluxDB.
    """

    def parse_payload(self, route: Route, payload: bytes, arrival: int, retained: bool) -> ParseResults:
        results: list[ParsedReading | DecodeError] = []
        for line in split_lines(payload):
            try:
                results.append(self._parse_reading(route, line))
            except DecodeError as error:
                results.append(error.with_traceback(None))
        return results or [self._create_no_values_error()]

    def _parse_reading(self, route: Route, line: str) -> ParsedReading:
        measurement, tags, fields, timestamp = parse_line(line)
        sensor = self._identify_sensor(route, tags) if self.settings.sensor else self._identify_by_tags(route, tags)
        members: dict[str, Any] = {key: tags[key] for key in UNIT_KEYS if key in tags and is_unit(tags[key])}
        members[measurement] = fields["value"] if fields.keys() == {"value"} else fields
        if not (values := self._extractor.extract_values(members)):
            raise self._create_no_values_error()
        return parse_timestamp(timestamp), sensor, values

    def _identify_by_tags(self, route: Route, tags: dict[str, str]) -> Sensor:
        sensor_key, names = next((key for key in SENSOR_TAGS if key in tags), None), self._context.names
        sensor = self._identify_sensor(route, tags | {"sensor": _join_tags(tags, sensor_key)})
        if sensor_key and names.state.legacy_sensors:
            legacy_sensor = self._identify_sensor(route, tags | {"sensor": tags[sensor_key]})
            if names.claim_legacy_sensor(legacy_sensor, sensor.name):
                return legacy_sensor
        return sensor


def split_lines(payload: bytes) -> list[str]:
    """Return the lines of `payload`, without blank lines and comments."""
    try:
        raw_lines = payload.decode().removeprefix("\ufeff").strip().split("\n")
    except UnicodeDecodeError:
        raise DecodeError(RejectionCause.MALFORMED, "not UTF-8") from None
    check_reading_count(raw_lines)
    return [line for raw_line in raw_lines if (line := raw_line.strip("\0 \t\r")) and line[0] != "#"]


def parse_line(line: str) -> tuple[str, dict[str, str], dict[str, Any], int | None]:
    """Return the measurement, tags, fields and timestamp of `line`. The tags are cached: do not modify them."""
    if not (match := _LINE.fullmatch(line)):
        raise DecodeError(RejectionCause.MALFORMED, "not line protocol")
    series, field_set, timestamp = match.groups()
    if len(series) > MAX_TOPIC_LENGTH:
        raise DecodeError(RejectionCause.LONG_NAME)
    fields = {_unescape_name(key): _parse_field_value(value) for key, value in _FIELD.findall(field_set)}
    return *_parse_series(series), fields, int(timestamp) if timestamp else None


@lru_cache(maxsize=16_384)
def _parse_series(series: str) -> tuple[str, dict[str, str]]:
    measurement = _MEASUREMENT.findall(series)[0]
    tags = _TAG.findall(series, len(measurement))
    return _unescape_name(measurement), {_unescape_name(key): _unescape_name(value) for key, value in sorted(tags)}


def _join_tags(tags: dict[str, str], sensor_key: str | None) -> str:
    """Join the identifying tags, which are sorted by key. The host and the tag `sensor_key` go first."""
    keys = [key for key in tags if key not in LOCATION_TAGS]
    if sensor_key and len(keys) > 1:
        keys = [key for key in keys if not (key in UNIT_KEYS and is_unit(tags[key]))]
        keys.sort(key=lambda key: (key != "host", key != sensor_key))
    return "/".join([tags[key] for key in keys])


def _unescape_name(text: str) -> str:
    return _ESCAPE.sub(r"\1", text) if "\\" in text else text


def _parse_field_value(text: str) -> object:
    """Remove a string's quotes or an integer's suffix. `to_number` converts the result."""
    if text[0] == '"':
        return text[1:-1]
    return text[:-1] if text[-1] in "iu" else _SHORT_BOOLEANS.get(text, text)
