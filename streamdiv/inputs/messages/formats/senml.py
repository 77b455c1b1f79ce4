"""SenML in JSON (RFC 8428)."""

import re
from typing import Any

from streamdiv.core.times import SECOND
from streamdiv.inputs.messages.formats.base import ParsedReading, ParseResults, PayloadParser
from streamdiv.inputs.messages.formats.json import parse_json
from streamdiv.inputs.messages.limits import MAX_NAME_LENGTH, MAX_UNIT_LENGTH
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause, check_reading_count
from streamdiv.inputs.messages.routing import Route
from streamdiv.inputs.messages.scalars import INVALID_VALUE, to_name, to_number
from streamdiv.inputs.messages.timestamps import RelativeTime, Timestamp, parse_timestamp

_BASE_LABELS = frozenset(("bn", "bt", "bu", "bv", "bs"))
_KNOWN_LABELS = _BASE_LABELS | {"bver", "n", "u", "v", "vs", "vb", "vd", "s", "t", "ut"}
_NUMBER_TYPES = (int, float)
_MIN_ABSOLUTE_SECONDS = 2**28  # the RFC defines smaller times as relative to now
_MAX_TIME_MAGNITUDE = 1e19  # keeps the sum of an integer and a float from overflowing
_NAME_SEPARATORS = ":/._-"
_SENSOR_AND_FEATURE = re.compile(r"(.*)[:/]([^:/]+)", re.DOTALL)
# An LwM2M object, instance and resource. After a device's name, only the four-digit ids of sensor objects count.
_LWM2M_PATH = re.compile(r"(?:/?|(?P<device>.+?)[:/](?=\d{4,5}/))(?P<resource>\d+(?:/\d+){2,3})", re.DOTALL)


class SenmlParser(PayloadParser):
    """The base name is the sensor and the name is the feature. Records of one sensor and time form one reading."""

    def parse_payload(self, route: Route, payload: bytes, arrival: int, retained: bool) -> ParseResults:
        results: list[ParsedReading | DecodeError] = []
        # The key includes the time's type, because a relative and an absolute time may compare equal.
        members_by_reading: dict[tuple[str, type, Timestamp], dict[str, Any]] = {}
        base: dict[str, Any] = {}
        for record in _parse_pack(payload):
            if not _BASE_LABELS.isdisjoint(record):
                base.update(record)  # only the base labels are read from `base`
            try:
                if (value := _resolve_value(record, base)) is not None:
                    name, feature = self._name_record(route, record, base)
                    time = _resolve_time(record, base)
                    members_by_reading.setdefault((name, type(time), time), {})[feature] = value
            except DecodeError as error:
                results.append(error.with_traceback(None))

        for (name, _, time), members in members_by_reading.items():
            try:
                if values := self._extractor.extract_values(members):
                    position = {"lat": members["lat"], "lon": members.get("lon")} if "lat" in members else {}
                    results.append((time, self._identify_sensor(route, {"sensor": name, **position}), values))
            except DecodeError as error:
                results.append(error.with_traceback(None))
        return results or [self._create_no_values_error()]

    def _name_record(self, route: Route, record: dict[str, Any], base: dict[str, Any]) -> tuple[str, str]:
        """Return the sensor name, which may be empty, and the feature name."""
        base_name, record_name = to_name(base.get("bn")), to_name(record.get("n"))
        unit, names = to_name(record.get("u", base.get("bu"))), self._context.names
        name, feature = _split_names(base_name, record_name, unit)
        # The same path exists on every device, and the same resource id has another unit in every object.
        if feature[-1:].isdigit() and (path := _LWM2M_PATH.fullmatch(base_name + record_name)):
            legacy_sensor = self._identify_sensor(route, {"sensor": name})
            if not names.claim_legacy_sensor(legacy_sensor, path["device"] or route.topic):
                name, feature = path["device"] or "", path["resource"]
        return name, names.resolve_feature(feature, unit[:MAX_UNIT_LENGTH])


def _parse_pack(payload: bytes) -> list[dict[str, Any]]:
    pack = parse_json(payload)
    if type(pack) is not list or not {dict}.issuperset(map(type, pack)):
        raise DecodeError(RejectionCause.MALFORMED, "a SenML pack must be an array of objects")
    check_reading_count(pack)
    if any(label.endswith("_") for label in set().union(*pack) - _KNOWN_LABELS):
        raise DecodeError(RejectionCause.MALFORMED, "unknown mandatory label (one that ends in _)")
    return pack


def _resolve_value(record: dict[str, Any], base: dict[str, Any]) -> float | None:
    """Return the value plus its base value, or None if `record` has only text, data or base fields."""
    for label, base_label in (("v", "bv"), ("vb", ""), ("s", "bs")):
        if label in record:
            value, base_value = to_number(record[label]), to_number(base.get(base_label, 0.0))
            return INVALID_VALUE if value is None or base_value is None else base_value + value
    return None


def _split_names(base_name: str, name: str, unit: str) -> tuple[str, str]:
    if len(base_name) + len(name) > 2 * MAX_NAME_LENGTH:
        raise DecodeError(RejectionCause.LONG_NAME)
    if base_name and name:
        return base_name.rstrip(_NAME_SEPARATORS), name.lstrip(_NAME_SEPARATORS)
    # A single name ends with the feature, unless it is a device's URN, whose records differ only by unit.
    full_name = (base_name or name).rstrip(_NAME_SEPARATORS)
    device_colon_count = 3 if full_name.startswith("urn:dev:") else 2
    is_device_urn = full_name.startswith("urn:") and full_name.count(":") <= device_colon_count
    if (not is_device_urn or "/" in full_name) and (parts := _SENSOR_AND_FEATURE.fullmatch(full_name)):
        return parts[1], parts[2]
    if name and not is_device_urn:
        return "", full_name
    return full_name, unit or "value"


def _resolve_time(record: dict[str, Any], base: dict[str, Any]) -> Timestamp:
    base_time, offset = base.get("bt", 0), record.get("t", 0)
    are_numbers = type(base_time) in _NUMBER_TYPES and type(offset) in _NUMBER_TYPES
    if not (are_numbers and abs(base_time) < _MAX_TIME_MAGNITUDE and abs(offset) < _MAX_TIME_MAGNITUDE):
        raise DecodeError(RejectionCause.BAD_TIME)
    seconds = base_time + offset
    return RelativeTime(round(seconds * SECOND)) if abs(seconds) < _MIN_ABSOLUTE_SECONDS else parse_timestamp(seconds)
