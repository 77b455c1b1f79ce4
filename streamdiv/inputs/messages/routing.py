"""Matching of topics to a subscription, and the sensor and feature names that a topic supplies."""

import re
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from streamdiv.core.readings import Sensor
from streamdiv.inputs.message_settings import MAIN_BROKER, Subscription
from streamdiv.inputs.messages.limits import MAX_NAME_LENGTH
from streamdiv.inputs.messages.rejections import DecodeError, RejectionCause
from streamdiv.mqtt.topics import WILDCARD_ROLE, TopicTemplate, unescape_level


class Route(NamedTuple):
    """The names that a topic supplies."""

    sensor: Sensor
    """`sensor.name` is empty if the topic has no sensor name."""
    feature: str | None
    is_inferred: bool = False
    """True if the names come from a plain filter's wildcards. Names in the payload then replace them."""
    bare_value_route: Route | None = None
    """The route to use instead if the payload is a bare value."""
    topic: str = ""
    scope: str = ""
    """The broker and the topic levels within which sensor names are unique, or "" if they are unique everywhere."""


class TopicRouter:
    """Resolves topics to routes for one subscription."""

    def __init__(self, settings: Subscription) -> None:
        self._settings = settings
        # A Sparkplug name already contains the whole topic.
        self._local_names = False if settings.format == "sparkplug" else settings.local_names
        self._templates = [TopicTemplate(topic) for topic in settings.topic]
        default_templates = map(TopicTemplate, settings.default_topics)
        self._default_templates = [template for template in default_templates if template.has_placeholders]
        self._entity_regex = None if settings.endings is None else _compile_entity_regex(settings.endings)

    def find_route(self, topic: str) -> Route | None:
        """Return the route for `topic`, or None if the subscription does not match it."""
        for template in self._templates:
            if (names := template.match(topic)) is None:
                continue
            if any(fnmatchcase(topic, pattern) for pattern in self._settings.skip):
                raise DecodeError(RejectionCause.NOT_A_READING, "the topic matches `skip`")
            if template.has_placeholders or "sensor" in self._settings.fixed:
                return self._build_route(topic, names, self._find_scope(topic, template))
            return self._infer_route(topic, names.get(WILDCARD_ROLE, ""))
        return None

    def _infer_route(self, topic: str, wildcard_text: str) -> Route:
        """Infer the route under a plain filter: its last wildcard level is the sensor, and earlier ones the group."""
        template = next((template for template in self._default_templates if template.match(topic)), None)
        default_names = template and template.match(topic)
        if template and default_names and self._settings.preset:
            return self._build_route(topic, default_names, self._find_scope(topic, template))
        wildcard_levels = wildcard_text.split("/") if wildcard_text else []
        names = default_names or _split_group_and_sensor(wildcard_levels or [topic])
        # A name in the payload replaces the inferred one, and other topics may carry the same name.
        is_scoped = not self._settings.sensor if self._local_names is None else self._local_names
        route = self._build_route(topic, names, self._format_scope([topic]) if is_scoped else "")
        bare_value_route = self._build_route(topic, _infer_bare_value_names(topic, wildcard_levels))
        return route._replace(is_inferred=True, bare_value_route=bare_value_route)

    def _find_scope(self, topic: str, template: TopicTemplate) -> str:
        """Return the scope made of the levels of `topic` before the first placeholder."""
        if not self._local_names or not template.has_placeholders:
            return ""
        shared_level_count = 2 if template.text.startswith("$share/") else 0
        level_count = template.text.partition("{")[0].count("/") - shared_level_count
        return self._format_scope(topic.split("/")[:level_count])

    def _format_scope(self, levels: list[str]) -> str:
        broker = self._settings.broker
        return "/".join(levels if broker == MAIN_BROKER else [broker, *levels]) or broker

    def _build_route(self, topic: str, names: dict[str, str], scope: str = "") -> Route:
        names = names | {str(role): name for role, name in self._settings.fixed.items()}
        name, feature = names.get("sensor", ""), names.get("feature")
        if feature:  # `kitchen_temperature` of `kitchen` becomes `temperature`, which other sensors share
            feature = feature.removeprefix(f"{name.replace('-', '_')}_").removeprefix(f"{name}_") or feature
        elif self._entity_regex:
            parts = self._entity_regex.fullmatch(name)
            name, feature = (parts["sensor"] + parts["number"], parts["feature"]) if parts else (name, "value")
        return Route(create_sensor(name, names.get("group"), names.get("site")), feature, topic=topic, scope=scope)


def create_sensor(
    name: str, group: str | None, site: str | None, position: Mapping[str, float] | None = None
) -> Sensor:
    """Create a `Sensor` from a message's names. A `group` equal to `name` is how a topic encodes "no group"."""
    if max(len(name), len(group or ""), len(site or "")) > MAX_NAME_LENGTH:
        raise DecodeError(
            RejectionCause.LONG_NAME, f"a sensor, group or site name exceeds {MAX_NAME_LENGTH} characters"
        )
    return Sensor(name, group if group and group != name else None, site or None, **position or {})


def _infer_bare_value_names(topic: str, wildcard_levels: list[str]) -> dict[str, str]:
    """Take the feature from the last level of `topic`, or from the one before a trailing `state` or `value`."""
    levels = topic.split("/")
    suffix = [levels.pop()] if len(levels) > 2 and levels[-1] in ("state", "value") else []
    feature = levels.pop()
    for consumed_level in (*suffix, feature):
        if wildcard_levels[-1:] == [consumed_level]:
            wildcard_levels = wildcard_levels[:-1]
    names = _split_group_and_sensor(wildcard_levels or ["/".join(levels) or feature])
    return names | {"feature": unescape_level(feature)}


def _split_group_and_sensor(levels: list[str]) -> dict[str, str]:
    return {"sensor": unescape_level(levels[-1]), "group": "/".join(map(unescape_level, levels[:-1]))}


def _compile_entity_regex(endings: Sequence[str]) -> re.Pattern[str]:
    """Compile a regex that splits an entity id such as `cellar_dew_point_2` into `cellar`, `dew_point` and `_2`."""
    features = "|".join([*map(re.escape, endings), "[a-z][a-z0-9]*"])
    return re.compile(rf"(?P<sensor>.+?)_(?P<feature>{features})(?P<number>_\d+|)")
