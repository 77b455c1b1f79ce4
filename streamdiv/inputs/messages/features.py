"""Extraction of named feature values from nested payload objects."""

from collections.abc import Iterable
from functools import lru_cache
from itertools import islice
from typing import Any

from streamdiv.core.units import is_unit
from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.limits import (
    MAX_ARRAY_LENGTH,
    MAX_FEATURES,
    MAX_NAME_LENGTH,
    MAX_NESTING_DEPTH,
    MAX_UNIT_LENGTH,
)
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.inputs.messages.scalars import to_number
from streamdiv.inputs.messages.state import ParserContext
from streamdiv.mqtt.message_format import METADATA_FIELD_REGEX, VERBATIM_KEY, compile_field_patterns

MAX_OBJECT_MEMBERS = 2 * MAX_FEATURES
"""For early rejection, with a margin for metadata fields. The decoder enforces `MAX_FEATURES` exactly."""

UNIT_KEYS = ("unit", "units", "unit_of_measurement", "uom")
"""These hold the unit of the numbers beside them, if their text is a known unit and not, say, a machine's name."""

# These two bound memory when every message has new field names.
_MAX_CACHED_FIELDS = 20_000
_MAX_REPORTED_EXCLUSIONS = 200


class _Field:
    """A node in the tree of payload paths, which caches how its path was classified."""

    __slots__ = ("children", "depth", "feature", "is_verbatim", "path")

    def __init__(self, path: str = "", depth: int = 0, is_verbatim: bool = False) -> None:
        self.path = path
        self.depth = depth
        self.is_verbatim = is_verbatim
        self.feature: str | None = None
        """None if the field is not a feature."""
        self.children: dict[str | int, _Field] = {}


class FeatureExtractor:
    """Flattens the numbers in nested objects under dotted names: `{"dht": {"t": 21}}` gives `dht.t`.

    `reserved_paths` hold other parts of a reading, such as its time. Every other field that is not a feature is
    recorded in `excluded_fields`, with the reason.
    """

    def __init__(self, settings: Subscription, reserved_paths: Iterable[str], context: ParserContext) -> None:
        self._ignore_regex = compile_field_patterns(settings.ignore)
        self._keep_regex = compile_field_patterns(settings.keep)
        self._unit_filters = {
            key: lru_cache(_MAX_CACHED_FIELDS)(compile_field_patterns(patterns).match)
            for key, patterns in settings.units.items()
        }
        self.unit_keys = frozenset((*UNIT_KEYS, *settings.units))
        self._reserved_paths = frozenset(reserved_paths)
        self._excluded_fields, self._names = context.excluded_fields, context.names
        self._root = _Field()
        self._cached_field_count = 0

    def extract_values(self, members: dict[str, Any]) -> dict[str, float]:
        values: dict[str, float] = {}
        units: dict[str, str] = {}
        self._collect_values(self._get_root(), members, values, units)
        if not units:
            return values
        return {self._names.resolve_feature(name, units.get(name, "")): value for name, value in values.items()}

    def resolve_feature(self, name: str) -> str | None:
        """Return the feature of the top-level field `name`, or None if it is excluded."""
        root = self._get_root()
        return (root.children.get(name) or self._add_field(root, name)).feature

    def _get_root(self) -> _Field:
        if self._cached_field_count > _MAX_CACHED_FIELDS:
            self._root, self._cached_field_count = _Field(), 0
        return self._root

    def _collect_values(
        self, parent: _Field, members: dict[Any, Any], values: dict[str, float], units: dict[str, str]
    ) -> None:
        if len(members) > MAX_OBJECT_MEMBERS or len(values) > MAX_FEATURES:
            raise DecodeError(RejectionCause.TOO_MANY_FEATURES)
        children, start, has_unit = parent.children, len(values), False
        for key, value in members.items():
            field = children.get(key) or self._add_field(parent, key)
            value_type = type(value)
            if value_type is dict:
                self._collect_values(field, value, values, units)
            elif value_type is list:
                if len(value) <= MAX_ARRAY_LENGTH:
                    self._collect_values(field, dict(enumerate(value)), values, units)
                elif field.feature is not None:
                    self.record_exclusion(field.feature, "a long array")
            elif (feature := field.feature) is not None:
                number = value if value_type is float else to_number(value)
                if number is None:
                    self.record_exclusion(feature, "text")
                    has_unit = has_unit or key in self.unit_keys
                else:
                    values[feature] = number
        if has_unit:
            self._assign_units(members, list(islice(values, start, None)), units)

    def _assign_units(self, members: dict[Any, Any], features: list[str], units: dict[str, str]) -> None:
        """Apply the units in `members` to those of its `features` that no inner object has given one."""
        for key, unit in members.items():
            is_candidate = key in self.unit_keys and type(unit) is str and len(unit) <= MAX_UNIT_LENGTH
            if is_candidate and (key in self._unit_filters or is_unit(unit)):
                for feature in filter(self._unit_filters.get(key), features):
                    units.setdefault(feature, unit)

    def _add_field(self, parent: _Field, key: str | int) -> _Field:
        if parent.depth >= MAX_NESTING_DEPTH:
            raise DecodeError(RejectionCause.TOO_DEEP)
        is_verbatim_member = parent.depth == 1 and parent.path == VERBATIM_KEY
        path = f"{parent.path}.{key}" if parent.path and not is_verbatim_member else str(key)
        if len(path) > MAX_NAME_LENGTH:
            raise DecodeError(RejectionCause.LONG_NAME, f"a feature name exceeds {MAX_NAME_LENGTH} characters")
        field = parent.children[key] = _Field(path, parent.depth + 1, parent.is_verbatim or is_verbatim_member)
        self._cached_field_count += 1
        if not path or (path in self._reserved_paths and not field.is_verbatim):
            return field
        is_ignored = self._ignore_regex.match(path) or (not field.is_verbatim and METADATA_FIELD_REGEX.match(path))
        if is_ignored and not self._keep_regex.match(path):
            self.record_exclusion(path, "housekeeping")
        else:
            field.feature = path
        return field

    def record_exclusion(self, name: str, reason: str) -> None:
        if len(self._excluded_fields) < _MAX_REPORTED_EXCLUSIONS:
            self._excluded_fields[name] = reason
