"""Home Assistant's statestream, which publishes an entity's unit on a topic of its own."""

from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.formats.base import ParseResults
from streamdiv.inputs.messages.formats.json import JsonParser, parse_json
from streamdiv.inputs.messages.limits import MAX_DEVICES, evict_oldest
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.inputs.messages.routing import Route
from streamdiv.inputs.messages.scalars import to_name
from streamdiv.inputs.messages.state import ParserContext


class StatestreamParser(JsonParser):
    def __init__(self, settings: Subscription, context: ParserContext) -> None:
        super().__init__(settings, context)
        self._unit_by_entity: dict[str, str] = {}
        """Not stored, because the broker retains these messages."""

    def parse_payload(self, route: Route, payload: bytes, arrival: int, retained: bool) -> ParseResults:
        entity, _, attribute = route.topic.rpartition("/")
        document = parse_json(payload)
        if attribute == "unit_of_measurement":
            evict_oldest(self._unit_by_entity, MAX_DEVICES)
            self._unit_by_entity[entity] = to_name(document)
            raise DecodeError(RejectionCause.NOT_A_READING, "the unit of an entity")
        if entity not in self._unit_by_entity or type(document) in (dict, list):
            return self._parse_document(route, document)
        time, sensor, values = self._parse_bare_value(route.bare_value_route or route, document)
        unit, names = self._unit_by_entity[entity], self._context.names
        return [(time, sensor, {names.resolve_feature(feature, unit): value for feature, value in values.items()})]
