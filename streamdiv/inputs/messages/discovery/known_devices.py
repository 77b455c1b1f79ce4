"""Matching of sampled topics to the presets for known devices."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping

from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.discovery.payloads import PayloadFormat
from streamdiv.mqtt.topics import TopicTemplate

_MAX_PREFIX_LEVELS = 3  # that a bridge may prepend to a topic
_ZIGBEE_BRIDGE_SUFFIXES = ("/bridge/info", "/bridge/devices")
_STATESTREAM_BASE_NAMES = ("homeassistant", "home-assistant", "home_assistant", "ha", "hass", "statestream")
_STATESTREAM_ATTRIBUTES = ("last_changed", "last_updated", "friendly_name", "unit_of_measurement")
_MIN_STATESTREAM_ENTITIES = 3  # with the same feature: more than one ESPHome node is likely to have


def match_preset_topics(
    preset: str, topics: Collection[str], formats: Mapping[str, PayloadFormat]
) -> dict[tuple[str, ...], list[str]]:
    """Map each variant of the templates of `preset`, under any prefix or base topic, to the topics that match it.

    `topics` are all that were sampled. `formats` has those whose payloads could hold readings.
    """
    default_templates = Subscription(preset=preset).topic
    candidates = _select_candidates(preset, topics, formats)
    matches: dict[tuple[str, ...], list[str]] = defaultdict(list)
    for template in default_templates:
        for topic, prefix in _find_prefixes(TopicTemplate(template), candidates):
            if preset == "home-assistant":
                matches[_replace_base(default_templates, _get_entity_base(topic))].append(topic)
            else:
                matches[tuple(prefix + text for text in default_templates)].append(topic)
    if preset == "zigbee2mqtt":
        for base in {topic.rpartition("/bridge/")[0] for topic in topics if topic.endswith(_ZIGBEE_BRIDGE_SUFFIXES)}:
            matches[_replace_base(default_templates, base)] += [t for t in formats if t.startswith(f"{base}/")]
    return matches


def _select_candidates(preset: str, topics: Collection[str], formats: Mapping[str, PayloadFormat]) -> list[str]:
    if preset not in ("home-assistant", "esphome"):
        return [topic for topic in formats if formats[topic] is PayloadFormat.JSON]
    statestream_bases = _find_statestream_bases(topics)
    bare_topics = (topic for topic in formats if formats[topic] is PayloadFormat.BARE)
    return [
        topic for topic in bare_topics if (_get_entity_base(topic) in statestream_bases) == (preset == "home-assistant")
    ]


def _get_entity_base(topic: str) -> str:
    """Return the base of `base/domain/entity/attribute`."""
    return topic.rsplit("/", 3)[0]


def _replace_base(templates: tuple[str, ...], base: str) -> tuple[str, ...]:
    return tuple(f"{base}/{template.partition('/')[2]}" for template in templates)


def _find_prefixes(template: TopicTemplate, topics: Iterable[str]) -> Iterator[tuple[str, str]]:
    """Yield each topic that matches `template` after a prefix, together with the shortest such prefix."""
    for topic in topics:
        levels = topic.split("/")
        for prefix_length in range(min(len(levels), _MAX_PREFIX_LEVELS + 1)):
            if template.match("/".join(levels[prefix_length:])) is not None:
                yield topic, "".join(f"{level}/" for level in levels[:prefix_length])
                break


def _find_statestream_bases(topics: Collection[str]) -> set[str]:
    """Return the base topics of Home Assistant statestreams.

    Their topics have the same structure as ESPHome's, but one base holds the entities of many devices.
    """
    entities_by_base: dict[str, set[str]] = defaultdict(set)
    bases = set()
    for topic in topics:
        match topic.rsplit("/", 3):
            case [base, "sensor" | "binary_sensor", entity, attribute]:
                entities_by_base[base].add(entity)
                has_known_name = not set(base.lower().split("/")).isdisjoint(_STATESTREAM_BASE_NAMES)
                if attribute in _STATESTREAM_ATTRIBUTES or has_known_name:
                    bases.add(base)
    if len(entities_by_base) == 1:
        [(base, entities)] = entities_by_base.items()
        feature_counts = Counter(entity.rpartition("_")[2] for entity in entities)
        has_esphome_log = f"{base}/debug" in topics
        if not has_esphome_log and max(feature_counts.values()) >= _MIN_STATESTREAM_ENTITIES:
            bases.add(base)
    return bases
