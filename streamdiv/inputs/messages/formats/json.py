"""JSON objects, arrays of objects, and bare values."""

import re
from typing import Any

from pydantic_core import from_json

from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.features import MAX_OBJECT_MEMBERS
from streamdiv.inputs.messages.formats.base import ParsedReading, ParseResults, PayloadParser
from streamdiv.inputs.messages.paths import PayloadPath
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause, check_reading_count
from streamdiv.inputs.messages.routing import Route
from streamdiv.inputs.messages.scalars import to_name, to_number
from streamdiv.inputs.messages.state import ParserContext
from streamdiv.inputs.messages.timestamps import ARRIVAL_TIME, MIN_SYNCHRONIZED_TIME, parse_timestamp

_PRINTF_NON_FINITE = re.compile(r"(?<=[:,\[]) ?-?(?:nan|inf)(?= ?[,}\]])")
_NON_OBJECT_ITEM_HINT = "the items of an array of readings must be objects"


def parse_json(payload: bytes) -> Any:
    """Parse `payload` as JSON, or return its text if it is an unquoted word."""
    try:
        return from_json(payload)
    except ValueError as error:
        # Firmware written in C may send a string's NUL terminator, and printf's `nan`.
        text = payload.decode("utf-8-sig", "replace").strip("\0 \t\r\n")
        if not text.startswith(("{", "[")):
            return text
        try:
            return from_json(_PRINTF_NON_FINITE.sub("null", text))
        except ValueError:
            cause = RejectionCause.TOO_DEEP if "recursion" in str(error) else RejectionCause.MALFORMED
            raise DecodeError(cause, str(error)) from None


class JsonParser(PayloadParser):
    def __init__(self, settings: Subscription, context: ParserContext) -> None:
        super().__init__(settings, context)
        self._array_path = PayloadPath(settings.each) if settings.each else None
        self._values_path = PayloadPath(settings.values) if settings.values else None
        self._raw_payload_path = PayloadPath(settings.raw_payload) if settings.raw_payload else None
        self._feature_paths = [*map(PayloadPath, settings.feature)]
        self._value_path = PayloadPath(settings.value)
        self._time_path = PayloadPath(settings.time)
        self._metadata_keys = frozenset(key for path in self._list_metadata_paths() for key in path.top_level_keys)

    def parse_payload(self, route: Route, payload: bytes, arrival: int, retained: bool) -> ParseResults:
        return self._parse_document(route, parse_json(payload))

    def _parse_document(self, route: Route, document: Any) -> ParseResults:
        if type(document) is list:
            return self._parse_array(route, document, {})
        if type(document) is not dict:
            return [self._parse_bare_value(route.bare_value_route or route, document)]
        if self._array_path and type(items := self._array_path.find_value(document)) is list:
            return self._parse_array(route, items, document)
        return [self._parse_object(route, document, document)]

    def _list_metadata_paths(self) -> list[PayloadPath]:
        settings = self.settings
        return [
            *self._identifier.paths,
            *map(PayloadPath, (settings.time, *settings.feature, *settings.only, *settings.exclude)),
        ]

    def _list_reserved_paths(self) -> list[str]:
        prefix = f"{self.settings.values or ''}."
        paths = [alternative for path in self._list_metadata_paths() for alternative in path.alternatives]
        return [path.removeprefix(prefix) for path in paths if not self.settings.values or path.startswith(prefix)]

    def _parse_array(self, route: Route, items: list[Any], envelope: dict[str, Any]) -> ParseResults:
        """Parse each of `items`, with defaults for its names and time from the enclosing object `envelope`."""
        if not items:
            raise self._create_no_values_error()
        check_reading_count(items)
        if not (objects := [item for item in items if type(item) is dict]):
            raise DecodeError(RejectionCause.MALFORMED, _NON_OBJECT_ITEM_HINT)
        if len(set().union(*objects)) > MAX_OBJECT_MEMBERS:
            raise DecodeError(RejectionCause.TOO_MANY_FEATURES)
        # Copying only the keys that a path uses bounds the work per item.
        defaults = {key: envelope[key] for key in self._metadata_keys if key in envelope}
        results: list[ParsedReading | DecodeError] = []
        for item in items:
            try:
                if type(item) is not dict:
                    raise DecodeError(RejectionCause.MALFORMED, _NON_OBJECT_ITEM_HINT)
                results.append(self._parse_object(route, item, defaults | item))
            except DecodeError as error:
                results.append(error.with_traceback(None))
        return results

    def _parse_object(self, route: Route, item: dict[str, Any], metadata: dict[str, Any]) -> ParsedReading:
        """Take the values from `item`, and the names and time from `metadata`. These differ only within an array."""
        sensor = self._identify_sensor(route, metadata, is_batched=item is not metadata)
        members = self._values_path.find_value(item) if self._values_path else item
        if self._feature_paths or route.feature:
            values = self._extract_named_feature(route, item, metadata, members)
        elif type(members) is dict:
            values = self._extractor.extract_values(members)
        elif self._raw_payload_path and not self._raw_payload_path.find_value(item):
            raise DecodeError(RejectionCause.NOT_A_READING, "the message has no application payload")
        else:
            raise self._create_no_values_error(f"there is no object at {self.settings.values}")
        if not values:
            raise self._create_no_values_error()
        time = parse_timestamp(self._time_path.find_value(metadata))
        if self.settings.clock_optional and time < MIN_SYNCHRONIZED_TIME:
            time = ARRIVAL_TIME
        return time, sensor, values

    def _extract_named_feature(
        self, route: Route, item: dict[str, Any], metadata: dict[str, Any], members: object
    ) -> dict[str, float]:
        """Extract the feature that the topic or `metadata` names. Without a value, its name prefixes `members`."""
        name_parts = [route.feature, *(to_name(path.find_value(metadata)) for path in self._feature_paths)]
        if not (feature := "/".join(filter(None, name_parts))):
            raise DecodeError(RejectionCause.NO_FEATURE)
        value = self._value_path.find_value(item)
        if value is None and self.settings.value not in item:
            value = self._extractor.extract_values(members) if type(members) is dict else {}
        units = {key: item[key] for key in self._extractor.unit_keys if key in item and to_number(item[key]) is None}
        return self._extractor.extract_values(units | {feature: value})

    def _parse_bare_value(self, route: Route, value: object) -> ParsedReading:
        if value == "":  # an empty payload clears a retained message
            raise self._create_no_values_error()
        if not route.feature:
            if self.settings.mixed:
                raise self._create_no_values_error()
            if value is None or to_number(value) is None:
                raise DecodeError(RejectionCause.MALFORMED, "not a JSON object")
            raise DecodeError(RejectionCause.NO_FEATURE, "a bare value needs {feature} in the topic")
        if not (values := self._extractor.extract_values({route.feature: value})):
            if to_number(value) is None:
                raise self._create_no_values_error()
            raise DecodeError(RejectionCause.NOT_A_READING, "the feature is ignored")
        return ARRIVAL_TIME, self._identify_sensor(route, {}), values
