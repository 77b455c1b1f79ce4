"""The decoder, which converts batches of messages to batches of readings."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple
from zoneinfo import ZoneInfo

from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import SECOND
from streamdiv.inputs.message_settings import MAIN_BROKER, DecoderSettings, Subscription
from streamdiv.inputs.messages.batching import Row, build_batches
from streamdiv.inputs.messages.formats.base import ParseResults, PayloadParser
from streamdiv.inputs.messages.formats.home_assistant import StatestreamParser
from streamdiv.inputs.messages.formats.json import JsonParser
from streamdiv.inputs.messages.formats.line_protocol import LineProtocolParser
from streamdiv.inputs.messages.formats.senml import SenmlParser
from streamdiv.inputs.messages.formats.tasmota import TasmotaParser
from streamdiv.inputs.messages.formats.zigbee2mqtt import Zigbee2MqttParser
from streamdiv.inputs.messages.limits import MAX_FEATURES, MAX_PAYLOAD_BYTES, MAX_TOPIC_LENGTH
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause, RejectionSummary, format_example
from streamdiv.inputs.messages.routing import Route, TopicRouter
from streamdiv.inputs.messages.sparkplug.network import SparkplugStatus
from streamdiv.inputs.messages.sparkplug.parser import SparkplugParser
from streamdiv.inputs.messages.state import STATE_ADAPTER, Command, ParserContext, load_state
from streamdiv.inputs.messages.timestamps import LocalTime
from streamdiv.inputs.messages.utc_offsets import UtcOffsetEstimator, convert_to_utc
from streamdiv.mqtt.topics import TopicTemplate

_PARSER_TYPES: dict[str, type[PayloadParser]] = {
    "json": JsonParser,
    "senml": SenmlParser,
    "influx": LineProtocolParser,
    "sparkplug": SparkplugParser,
}
_JSON_DIALECTS: dict[str | None, type[PayloadParser]] = {
    "zigbee2mqtt": Zigbee2MqttParser,
    "tasmota": TasmotaParser,
    "home-assistant": StatestreamParser,
}
_VALUE_SAVE_INTERVAL = 60 * SECOND  # bounds both the disk writes and the age of the held values after a crash
_MAX_CACHED_TOPICS = 2**17  # bounds memory when every message has a new topic
_MIN_BYTES_PER_FEATURE = 2

type _Resolution = tuple[PayloadParser, Route] | DecodeError


class Message(NamedTuple):
    topic: str
    payload: bytes
    arrival: int
    """Microseconds since the epoch."""
    retained: bool = False
    """True if the broker stored the message, so that its age is unknown."""
    broker: str = MAIN_BROKER


@dataclass(slots=True)
class DecodeResult:
    readings: list[Readings] = field(default_factory=list)
    """In arrival order. There is more than one batch only if a single table would be large and sparse."""
    rejections: dict[RejectionCause, RejectionSummary] = field(default_factory=dict)
    commands: list[Command] = field(default_factory=list)
    merged_sensors: list[str] = field(default_factory=list)
    """Legacy sensors that were found to combine several devices. Their models should be removed."""

    @property
    def invalid_count(self) -> int:
        return sum(summary.count for cause, summary in self.rejections.items() if cause.is_invalid)

    def add_rejection(self, error: DecodeError, topic: str, payload: bytes) -> None:
        if error.cause not in self.rejections:
            self.rejections[error.cause] = RejectionSummary(0, format_example(topic, payload, error.hint))
        self.rejections[error.cause].count += 1


class Decoder:
    """Converts messages to readings, and counts the rejected ones by cause. No message makes it raise.

    The output depends on the messages and their order, and not on how they are divided into batches. What it learns
    from them is carried over a restart by `serialize_state`, whose parsed result is `state`.

    >>> message = Message("sensors/hall/t1", b'{"time": 1772359200, "temperature": 21.5}', arrival=0)
    >>> Decoder().decode([message]).readings[0].values
    array([[21.5]])
    """

    def __init__(self, settings: DecoderSettings | None = None, state: Mapping[str, Any] | None = None) -> None:
        settings = settings or DecoderSettings()
        self._context = ParserContext(load_state(state or {}))
        self.excluded_fields = self._context.excluded_fields
        """A bounded sample of the payload fields that are not features, each with the reason."""
        self._subscriptions = [
            (TopicRouter(subscription), _create_parser(subscription, self._context))
            for subscription in settings.subscriptions
        ]
        self._own_filters = [TopicTemplate(topic) for topic in ("streamdiv/#", *settings.own_topics)]
        self._default_zone = ZoneInfo(settings.timezone or "UTC")
        self._offset_estimator = UtcOffsetEstimator(self._context.state.utc_offsets)
        self._saved_offsets, self._save_time = self.get_utc_offsets(), 0
        self._topic_cache: dict[tuple[str, str], _Resolution] = {}
        self._restore_sparkplug_devices()

    def get_utc_offsets(self) -> dict[str, int]:
        """Return the offset in seconds of each topic with local timestamps."""
        return self._offset_estimator.get_offsets()

    def get_sparkplug_status(self) -> SparkplugStatus | None:
        """Return None unless a subscription reads Sparkplug."""
        is_used = any(isinstance(parser, SparkplugParser) for _, parser in self._subscriptions)
        return self._context.state.sparkplug.get_status() if is_used else None

    def set_legacy_sensors(self, names: Iterable[str]) -> None:
        """Pass the names of the learned sensors. Only the first call in the life of a state has an effect."""
        self._context.names.set_legacy_sensors(names)

    def serialize_state(self, now: int | None = None) -> str | None:
        """Return the state as JSON if it has changed since the last result, and otherwise None.

        With the wall-clock time `now`, changes that every message makes are returned only once a minute.
        """
        context, offsets = self._context, self.get_utc_offsets()
        are_values_due = context.has_new_values and (now is None or abs(now - self._save_time) >= _VALUE_SAVE_INTERVAL)
        if not (
            are_values_due
            or context.has_new_definitions
            or context.names.is_dirty
            or offsets is not self._saved_offsets
        ):
            return None
        context.has_new_values = context.has_new_definitions = context.names.is_dirty = False
        context.state.utc_offsets = self._saved_offsets = offsets
        self._save_time = now or 0
        return STATE_ADAPTER.dump_json(context.state).decode()

    def decode(
        self, messages: Iterable[Message | tuple[str, bytes, int, bool, str]], now: int | None = None
    ) -> DecodeResult:
        """Decode `messages`. Pass the wall-clock time `now` while no message is queued, to repeat held values."""
        context = self._context
        result = DecodeResult()
        rows: list[Row] = []
        for topic, payload, arrival, retained, broker in messages:
            try:
                resolution = self._topic_cache.get((broker, topic)) or self._cache_topic(broker, topic)
                if isinstance(resolution, DecodeError):
                    result.add_rejection(resolution, topic, payload)
                    continue
                if len(payload) > MAX_PAYLOAD_BYTES:
                    raise DecodeError(RejectionCause.TOO_LARGE)
                parser, route = resolution
                readings = parser.parse_payload(route, payload, arrival, retained)
                # A Sparkplug result includes other devices' held values, and its parser applies the limit itself.
                if len(payload) > _MIN_BYTES_PER_FEATURE * MAX_FEATURES and type(parser) is not SparkplugParser:
                    _check_feature_count(readings)
                to_utc = None
                for reading in readings:
                    if isinstance(reading, DecodeError):
                        result.add_rejection(reading, topic, payload)
                        continue
                    time, sensor, values = reading
                    if route.scope:
                        sensor = self._resolve_sensor(route, sensor, values)
                    if type(time) is int:
                        rows.append((time, False, sensor, values))
                    elif type(time) is LocalTime:
                        to_utc = to_utc or self._create_utc_converter(parser.zone, readings, topic, arrival, retained)
                        rows.append((to_utc(time), False, sensor, values))
                    elif retained:
                        result.add_rejection(DecodeError(RejectionCause.STALE), topic, payload)
                    else:
                        rows.append((arrival + time, True, sensor, values))
            except DecodeError as error:
                result.add_rejection(error, topic, payload)
        if now is not None:
            rows += [(time, False, sensor, values) for time, sensor, values in context.holds.release_holds(now)]
        result.readings = build_batches(rows)
        result.commands, context.commands = context.commands, []
        result.merged_sensors, context.names.merged_sensors = context.names.merged_sensors, []
        return result

    def _resolve_sensor(self, route: Route, sensor: Sensor, values: dict[str, float]) -> Sensor:
        """Qualify the name of `sensor` if a device in another scope has the same."""
        names = self._context.names
        if not route.is_inferred:
            return names.resolve_sensor(sensor, route.scope, (route.feature or "",))
        topic_names = route.sensor.name, route.bare_value_route and route.bare_value_route.sensor.name
        if sensor.name in topic_names or sensor.name.startswith("urn:"):
            return sensor
        return names.resolve_sensor(sensor, route.scope, values)

    def _restore_sparkplug_devices(self) -> None:
        """Hand each stored device to the subscription that now reads it, or drop it if none does."""
        nodes = self._context.state.sparkplug.nodes
        for node_key, node in list(nodes.items()):
            for device_id, device in list(node.devices.items()):
                match self._resolve_topic(node.broker, device.topic):
                    case (SparkplugParser() as parser, route):
                        parser.restore_device(route, node, device)
                    case _:
                        del node.devices[device_id]
            if not node.devices:
                del nodes[node_key]

    def _create_utc_converter(
        self, zone: ZoneInfo | None, readings: ParseResults, topic: str, arrival: int, retained: bool
    ) -> Callable[[LocalTime], int]:
        """Create one converter for all timestamps of a message: only the newest is comparable with `arrival`."""
        if zone is None:
            times = [reading[0] for reading in readings if not isinstance(reading, DecodeError)]
            newest = max([time for time in times if type(time) is LocalTime])
            offset = self._offset_estimator.estimate_offset(topic, newest, arrival, retained, self._default_zone)
            if offset is not None:
                return lambda time: time - offset
        return lambda time: convert_to_utc(time, zone or self._default_zone, arrival)

    def _cache_topic(self, broker: str, topic: str) -> _Resolution:
        if len(topic) > MAX_TOPIC_LENGTH:
            return DecodeError(RejectionCause.LONG_NAME, f"the topic exceeds {MAX_TOPIC_LENGTH} characters")
        if len(self._topic_cache) >= _MAX_CACHED_TOPICS:
            self._topic_cache.clear()
        resolution = self._topic_cache[broker, topic] = self._resolve_topic(broker, topic)
        return resolution

    def _resolve_topic(self, broker: str, topic: str) -> _Resolution:
        if any(own_filter.match(topic) is not None for own_filter in self._own_filters):
            return DecodeError(RejectionCause.NOT_A_READING, "streamdiv publishes to this topic")
        try:
            for router, parser in self._subscriptions:
                if parser.settings.broker == broker and (route := router.find_route(topic)):
                    return parser, route
        except DecodeError as error:
            return error.with_traceback(None)
        return DecodeError(RejectionCause.NOT_A_READING, "the topic matches no subscription")


def _create_parser(settings: Subscription, context: ParserContext) -> PayloadParser:
    dialect = _JSON_DIALECTS.get(settings.preset) if settings.format == "json" else None
    return (dialect or _PARSER_TYPES[settings.format])(settings, context)


def _check_feature_count(readings: ParseResults) -> None:
    features = set().union(*(reading[2] for reading in readings if not isinstance(reading, DecodeError)))
    if len(features) > MAX_FEATURES:
        raise DecodeError(RejectionCause.TOO_MANY_FEATURES)
