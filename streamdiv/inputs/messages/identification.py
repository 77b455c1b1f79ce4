"""Identification of a reading's sensor from its topic and its payload together."""

from functools import lru_cache
from typing import Any

from streamdiv.core.readings import Sensor
from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.paths import PayloadPath
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.inputs.messages.routing import Route, create_sensor
from streamdiv.inputs.messages.scalars import to_name, to_number

_MAX_COORDINATES = {"x": 1e12, "y": 1e12, "lat": 90.0, "lon": 360.0}  # a larger magnitude is ignored
_NO_GPS_FIX = {"lat": 0.0, "lon": 0.0}
_MAX_CACHED_KEY_SETS = 256
_MAX_CACHED_SENSORS = 2**16


class SensorIdentifier:
    """Merges the names from a topic with the names and the position in a payload, for one subscription."""

    def __init__(self, settings: Subscription) -> None:
        self._name_paths = {role: [*map(PayloadPath, getattr(settings, role))] for role in ("sensor", "group", "site")}
        self._default_name_paths = {role: PayloadPath(f"{role}|place.{role}") for role in self._name_paths}
        self._position_paths = {axis: PayloadPath(getattr(settings, axis)) for axis in _MAX_COORDINATES}
        self.paths = (
            *self._default_name_paths.values(),
            *self._position_paths.values(),
            *(path for paths in self._name_paths.values() for path in paths),
        )
        """Every path that may contribute to a sensor."""
        self._top_level_keys = frozenset(key for path in self.paths for key in path.top_level_keys)
        self._select_paths_cached = lru_cache(_MAX_CACHED_KEY_SETS)(self._select_paths)
        self._merge_sensor_cached = lru_cache(_MAX_CACHED_SENSORS)(self._merge_sensor)

    def identify_sensor(self, route: Route, document: dict[str, Any], is_batched: bool) -> Sensor:
        """Return the sensor that `route` and `document` identify.

        If `is_batched`, the message may hold several sensors' readings, so the topic's `{sensor}` may be a gateway and
        becomes a prefix. Otherwise it is the complete name.
        """
        sensor = route.sensor
        if self._name_paths["sensor"] or not self._top_level_keys.isdisjoint(document):
            paths = self._select_paths_cached(self._top_level_keys.intersection(document))
            texts = [to_name(path.find_value(document)) for path in paths]
            sensor = self._merge_sensor_cached(sensor, route.is_inferred, is_batched, paths, *texts)
        if not sensor.name:
            raise DecodeError(
                RejectionCause.NO_SENSOR, "put {sensor} in the topic, or set `sensor` to its path in the payload"
            )
        return sensor

    def _select_paths(self, present_keys: frozenset[str]) -> tuple[PayloadPath, ...]:
        return tuple(path for path in self.paths if not present_keys.isdisjoint(path.top_level_keys))

    def _merge_sensor(
        self, topic_sensor: Sensor, is_inferred: bool, is_batched: bool, paths: tuple[PayloadPath, ...], *texts: str
    ) -> Sensor:
        text_by_path = dict(zip(paths, texts, strict=True))

        def merge_name(role: str, topic_name: str | None, may_be_prefix: bool = False) -> str:
            configured_paths = self._name_paths[role]
            name_paths = configured_paths or [self._default_name_paths[role]]
            payload_name = "/".join(filter(None, map(text_by_path.get, name_paths)))
            if is_inferred:
                return payload_name or ("" if configured_paths else topic_name or "")
            if payload_name and topic_name and (configured_paths or (may_be_prefix and payload_name != topic_name)):
                return f"{topic_name}/{payload_name}"
            return topic_name or payload_name

        name = merge_name("sensor", topic_sensor.name, may_be_prefix=is_batched)
        group = merge_name("group", topic_sensor.group)
        if is_inferred and group == topic_sensor.group and name != topic_sensor.name:
            group = ""  # the payload contradicts the inferred sensor, so the inferred group is unreliable too
        return create_sensor(name, group, merge_name("site", topic_sensor.site), self._parse_position(text_by_path))

    def _parse_position(self, text_by_path: dict[PayloadPath, str]) -> dict[str, float]:
        position = {
            axis: coordinate
            for axis, path in self._position_paths.items()
            if (coordinate := to_number(text_by_path.get(path))) is not None
            and abs(coordinate) <= _MAX_COORDINATES[axis]
        }
        return {} if position == _NO_GPS_FIX else position
