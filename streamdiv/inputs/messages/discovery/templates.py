"""Inference of topic templates that also match devices absent from the sample."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from streamdiv.inputs.messages.discovery.payloads import MessagesByTopic, PayloadFormat
from streamdiv.mqtt.topics import DEFAULT_TOPIC, ROLES, TopicTemplate

# Levels that structure a topic and are not names.
_KEYWORD = re.compile(
    r"(device|sensor|node|thing|event|reading|measurement|metric|value|message)s?|v\d|data|telemetry|tele|state|status"
    r"|up|uplink|json|out|report|senml|influx",
    re.IGNORECASE,
)
_QUANTITY = re.compile(
    r"(.*[_ -])?(temp(erature)?|hum(idity)?|rh|pressure|co2|t?voc|pm[\d_.]+|moisture|level|power|energy|voltage|current"
    r"|flow|speed|rpm|vibration|lux|light|illuminance|noise|rain|battery|rssi)([_ -].*)?",
    re.IGNORECASE,
)
_VALUE_KEY = re.compile(rb'"value"\s*:')
_DIGITS = re.compile(r"\d+")
_NUMBER_SUFFIX = re.compile(r"[_ -]\d+$")


def group_topics(formats: Mapping[str, PayloadFormat]) -> Iterator[tuple[PayloadFormat, list[str]]]:
    """Yield the groups of topics that should share a template: equal in format, depth, keywords and first level."""
    topics_by_structure: dict[object, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for topic in sorted(formats):
        root, *levels = topic.split("/")
        keywords = tuple(level if _KEYWORD.fullmatch(level) else None for level in levels)
        topics_by_structure[formats[topic], keywords][root].append(topic)
    for topics_by_root in topics_by_structure.values():
        for topics in _merge_variable_roots(topics_by_root):
            yield formats[topics[0]], topics


def _merge_variable_roots(topics_by_root: dict[str, list[str]]) -> Iterator[list[str]]:
    """Yield the topics of each first level, with those of first levels that are names merged into one group.

    A first level is a name if it differs from another only in digits, or if the same suffix follows several.
    """
    suffix_counts = Counter(topic.partition("/")[2] for topics in topics_by_root.values() for topic in topics)
    stem_counts = Counter(_DIGITS.sub("", root) for root in topics_by_root)
    merged: list[str] = []
    for root, topics in topics_by_root.items():
        shares_suffix = any(suffix_counts[topic.partition("/")[2]] > 1 for topic in topics)
        if (stem_counts[_DIGITS.sub("", root)] > 1 or shares_suffix) and not _KEYWORD.fullmatch(root):
            merged += topics
        else:
            yield topics
    if merged:
        yield merged


def _analyze_levels(topics: Iterable[str]) -> tuple[list[list[str]], list[int]]:
    """Return the distinct values at each level, and the indices of the levels that may take other values."""
    level_values = [sorted(set(values)) for values in zip(*(topic.split("/") for topic in topics), strict=True)]
    return level_values, [
        index
        for index, values in enumerate(level_values)
        if len(values) > 1 or (index > 0 and values[0] and not _KEYWORD.fullmatch(values[0]))
    ]


def infer_filter(topics: Iterable[str]) -> str:
    """Return a plain filter for a group of topics whose payloads name their sensors."""
    level_values, variable_indices = _analyze_levels(topics)
    return "/".join("+" if index in variable_indices else values[0] for index, values in enumerate(level_values))


def infer_template(
    payload_format: PayloadFormat, traffic: MessagesByTopic, payload_settings: Mapping[str, Any]
) -> dict[str, Any]:
    """Return the `topic` and `fixed` settings for a group of topics that name their sensors."""
    is_single_value = payload_format is PayloadFormat.BARE or (
        "feature" not in payload_settings
        and all(len(_VALUE_KEY.findall(messages[0].payload)) == 1 for messages in traffic.values())
    )
    is_object = payload_format is PayloadFormat.JSON and not is_single_value
    if is_object and infer_filter(traffic) == TopicTemplate(DEFAULT_TOPIC).filter:
        return {"topic": DEFAULT_TOPIC}

    level_values, variable_indices = _analyze_levels(traffic)
    levels = [values[0] for values in level_values]
    fixed: dict[str, str] = {}
    feature_index = _find_feature_level(level_values, variable_indices, is_single_value)
    if feature_index is not None and payload_format in (PayloadFormat.JSON, PayloadFormat.BARE):
        levels[feature_index] = "{feature}"
        variable_indices.remove(feature_index)
    elif payload_format is PayloadFormat.BARE:
        fixed["feature"] = "value"

    # A level that was constant in the sample may still vary, so it is part of a name unless it follows the sensor.
    varying_indices = [index for index in variable_indices if len(level_values[index]) > 1]
    sensor_index = (varying_indices or variable_indices or [0])[-1]
    for index in variable_indices:
        if index < sensor_index:
            levels[index] = "{group}" if len(varying_indices) > 1 else "{sensor}"
    if levels[sensor_index] == "{feature}":
        fixed["sensor"] = "sensor"
    elif variable_indices or _DIGITS.search(levels[0]):
        levels[sensor_index] = "{sensor}"
    else:  # a single device named by the first level, where a wildcard would match the whole broker
        fixed["sensor"] = levels[0] or "sensor"
    return {"topic": "/".join(levels)} | ({"fixed": fixed} if fixed else {})


def _find_feature_level(
    level_values: list[list[str]], variable_indices: list[int], is_single_value: bool
) -> int | None:
    """Return the index of the level that names the feature, or None."""
    for index in reversed(variable_indices):
        if _are_feature_names(level_values[index]):
            return index if is_single_value or len(level_values[index]) > 1 else None
    if is_single_value and len(variable_indices) > 1:
        last_index = variable_indices[-1]
        if not all(map(_DIGITS.search, level_values[last_index])):  # numbered names are sensors
            return last_index
    return None


def _are_feature_names(names: list[str]) -> bool:
    """Return whether at least half of `names` are quantities such as `temperature`, unlike the sensor `temp-12`."""
    quantities = [name for name in names if _QUANTITY.fullmatch(name) and not _NUMBER_SUFFIX.search(name)]
    return 2 * len(quantities) >= len(names)


def narrow_template(template: str, topic_filter: str) -> tuple[str, dict[str, str]] | None:
    """Return the intersection of `template` and `topic_filter`, or None if it is empty.

    The second item has the names, by role, whose placeholders a literal level of the filter has replaced.
    """
    levels, filter_levels = template.split("/"), topic_filter.split("/")
    if levels[-1] == "{sensor...}" and len(filter_levels) >= len(levels):
        last_level = "{sensor...}" if "#" in filter_levels else "{sensor}"
        levels[-1:] = ["{sensor}"] * (len(filter_levels) - len(levels)) + [last_level]
    if "#" not in filter_levels and len(levels) != len(filter_levels):
        return None
    replaced = {}
    for index, (level, filter_level) in enumerate(zip(levels, filter_levels, strict=False)):
        if filter_level not in ("+", "#", level):
            if level != "+" and not level.startswith("{"):
                return None
            replaced[level.strip("{}")] = levels[index] = filter_level
    text = "/".join(levels)
    return text, {role: name for role, name in replaced.items() if role in ROLES and f"{{{role}" not in text}
