"""Assignment of sensor and feature names, so that two devices or two units never share one."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from streamdiv.core.readings import Sensor
from streamdiv.core.units import make_unit_key

_KEY_SEPARATOR = "\x1f"
# These two bound memory when every message has a new name.
_MAX_OWNERS = 500_000
_MAX_CACHED_NAMES = 2**17


@dataclass(slots=True)
class NameState:
    """The persistent part of a `NameRegistry`."""

    owners: dict[str, str] = field(default_factory=dict)
    """The unit or the scope that first used each name."""
    qualified_keys: set[str] = field(default_factory=set)
    """The sensors whose names are qualified by their scope."""
    legacy_sensors: set[str] | None = None
    """The sensors that were learned before names were assigned this way. None until they have been listed."""


class NameRegistry:
    """The first unit or scope that uses a name owns it, and any other gets a qualified name.

    A network without conflicts therefore has short names, and a device that joins later renames nothing.
    """

    def __init__(self, state: NameState) -> None:
        self.state = state
        self.is_dirty = False
        self.merged_sensors: list[str] = []
        """The legacy sensors that were found to combine several devices. The caller empties this list."""
        self._feature_cache: dict[tuple[str, str], str] = {}
        self._sensor_cache: dict[tuple[object, ...], Sensor] = {}

    def resolve_feature(self, feature: str, unit: str) -> str:
        """Return `feature`, or a name such as `temperature (F)` if another unit owns it. `unit` may be empty."""
        if not unit:
            return feature
        if (name := self._feature_cache.get((feature, unit))) is None:
            if len(self._feature_cache) >= _MAX_CACHED_NAMES:
                self._feature_cache.clear()
            is_owner = self._claim_key(_make_key("unit", feature), make_unit_key(unit))
            name = self._feature_cache[feature, unit] = feature if is_owner else f"{feature} ({unit})"
        return name

    def resolve_sensor(
        self, sensor: Sensor, scope: str, features: Iterable[str] = ("",), kind: str = "topic"
    ) -> Sensor:
        """Return `sensor`, or rename it to `scope/name` if another scope of the same `kind` owns its name.

        With `features`, scopes conflict only if they report the same feature, as one device may use several.
        """
        cache_key = (sensor, scope, kind, *features)
        if (resolved := self._sensor_cache.get(cache_key)) is None:
            if len(self._sensor_cache) >= _MAX_CACHED_NAMES:
                self._sensor_cache.clear()
            is_owner = self._claim_sensor(sensor, scope, features, kind)
            resolved = sensor if is_owner else sensor._replace(name=f"{scope}/{sensor.name}")
            self._sensor_cache[cache_key] = resolved
        return resolved

    def set_legacy_sensors(self, names: Iterable[str]) -> None:
        """Record the sensors that the detectors have learned, unless this was done at an earlier start."""
        if self.state.legacy_sensors is None:
            self.state.legacy_sensors, self.is_dirty = set(names), True

    def claim_legacy_sensor(self, sensor: Sensor, device: str) -> bool:
        """Return whether `device` continues as `sensor`, which is how an earlier version named it.

        It does for as long as it is the only such device, and so keeps its models and its row in the sensors table.
        """
        if sensor.name not in (self.state.legacy_sensors or ()):
            return False
        is_owner = self._claim_key(_make_key("legacy", sensor.site, sensor.group, sensor.name), device)
        if not is_owner:
            self._record_conflict(sensor.name)
        return is_owner

    def _claim_sensor(self, sensor: Sensor, scope: str, features: Iterable[str], kind: str) -> bool:
        prefix = _make_key(kind, sensor.site, sensor.group, sensor.name)
        scope_key = _make_key(prefix, scope)
        if scope_key in self.state.qualified_keys:
            return False
        keys = [_make_key(prefix, feature) for feature in features]
        if all(self.state.owners.get(key, scope) == scope for key in keys):
            return all(self._claim_key(key, scope) for key in keys)
        if len(self.state.qualified_keys) < _MAX_OWNERS:
            self.state.qualified_keys.add(scope_key)
            self.is_dirty = True
        self._sensor_cache.clear()  # it may hold this scope's other features under the plain name
        self._record_conflict(sensor.name)
        return False

    def _claim_key(self, key: str, claimant: str) -> bool:
        owners = self.state.owners
        if key not in owners and len(owners) < _MAX_OWNERS:
            owners[key], self.is_dirty = claimant, True
        return owners.get(key, claimant) == claimant

    def _record_conflict(self, name: str) -> None:
        if self.state.legacy_sensors and name in self.state.legacy_sensors:
            self.state.legacy_sensors.remove(name)
            self.merged_sensors.append(name)
            self.is_dirty = True


def _make_key(*parts: str | None) -> str:
    return _KEY_SEPARATOR.join(part or "" for part in parts)
