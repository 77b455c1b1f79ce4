"""Inference of the subscriptions that decode a traffic sample into readings."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from fnmatch import fnmatchcase
from typing import Any

from streamdiv.inputs.message_settings import DecoderSettings, Subscription, load_presets
from streamdiv.inputs.messages import Decoder, Message
from streamdiv.inputs.messages.discovery.known_devices import match_preset_topics
from streamdiv.inputs.messages.discovery.payloads import (
    MessagesByTopic,
    PayloadFormat,
    detect_format,
    infer_payload_settings,
)
from streamdiv.inputs.messages.discovery.templates import group_topics, infer_filter, infer_template, narrow_template
from streamdiv.inputs.messages.limits import MAX_PAYLOAD_BYTES, MAX_TOPIC_LENGTH
from streamdiv.inputs.messages.sparkplug.topics import CERTIFICATES_PREFIX, NAMESPACE, parse_topic
from streamdiv.mqtt.topics import DEFAULT_TOPIC, TopicTemplate

type SubscriptionDraft = dict[str, Any]
"""The keys of a `Subscription` that are to be written to the configuration file."""

type _FormatByTopic = Mapping[str, PayloadFormat]

# Commands, discovery, and the status of devices and gateways.
_NON_READING_TOPICS = (
    *("streamdiv/*", "*/config", "*/set", "*/set/*", "*/get", "*/cmd", "*/cmd/*", "*/command", "*/command/*"),
    *("cmnd/*", "stat/*", "*tele/*/STATE", "*tele/*/INFO?", "*/LWT", "tasmota/discovery/*", "esphome/discover/*"),
    *("*/bridge/*", "*gateway/*/event/*", "*gateway/*/state/*", "*/debug", "*/log", "*/$*"),
)
_MAX_COLLISION_PROBES = 20  # messages per topic; bounds the time on a large sample


def infer_subscriptions(
    messages: Iterable[Message], preset: str | None = None, topic: str | None = None
) -> list[SubscriptionDraft]:
    """Return a preset for each known device type, and a mapping inferred from topics and payloads for the rest.

    `preset` restricts the search to that device type. A `topic` with placeholders is used unchanged, and one without
    them limits the inferred topics.
    """
    traffic: dict[str, list[Message]] = defaultdict(list)
    for message in messages:
        if _is_valid_in_template(message.topic) and len(message.payload) <= MAX_PAYLOAD_BYTES:
            traffic[message.topic].append(message)
    sparkplug_topics = [name for name in traffic if f"/{NAMESPACE}/" in f"/{name}"]
    formats = {
        name: payload_format
        for name in sorted(traffic.keys() - sparkplug_topics)
        if (payload_format := detect_format(traffic[name]))
    }

    requested: SubscriptionDraft = {key: value for key, value in (("preset", preset), ("topic", topic)) if value}
    if topic and TopicTemplate(topic).has_placeholders:
        if preset or not formats:
            return [({"preset": "sparkplug"} if sparkplug_topics else {}) | requested]
        main_format = Counter(formats.values()).most_common(1)[0][0]
        main_traffic = {name: traffic[name] for name in formats if formats[name] is main_format}
        return [requested | infer_payload_settings(main_format, main_traffic)]

    drafts = [draft for draft in _draft_known_devices(traffic, formats) if preset in (None, draft["preset"])]
    if preset is None or _is_format_preset(preset):
        drafts += _draft_unknown_devices(traffic, _select_unclaimed_topics(traffic, formats, drafts, preset))
    drafts = [_restrict_to_filter(draft, topic) for draft in drafts]
    if preset in (None, "sparkplug"):
        drafts = [*_draft_sparkplug(sparkplug_topics, topic), *drafts]
    return drafts or ([requested] if preset else [])


def _draft_sparkplug(topics: Iterable[str], topic_filter: str | None) -> Iterator[SubscriptionDraft]:
    """Yield a subscription if an edge node has published, even if its data cannot be decoded without a birth."""
    addresses = [address for topic in topics if (address := parse_topic(topic))]
    filters = sorted({f"{address.prefix}{NAMESPACE}/#" for address in addresses}, key=lambda text: (len(text), text))
    if topic_filter and NAMESPACE in topic_filter:
        filters = [topic_filter]
    elif any(address.is_certificate for address in addresses):  # a broker without them may refuse the subscription
        filters.append(f"{CERTIFICATES_PREFIX}#")
    if addresses:
        yield {"preset": "sparkplug", "topic": tuple(filters)}


def _is_valid_in_template(topic: str) -> bool:
    return len(topic) <= MAX_TOPIC_LENGTH and "{" not in topic and "}" not in topic


def _is_format_preset(preset: str) -> bool:
    """Return whether `preset` is recognized by its payloads, regardless of the topic."""
    return "format" in load_presets()[preset]


def _draft_known_devices(traffic: MessagesByTopic, formats: _FormatByTopic) -> Iterator[SubscriptionDraft]:
    for preset in load_presets():
        if _is_format_preset(preset):
            continue
        for templates, topics in sorted(match_preset_topics(preset, traffic, formats).items()):
            draft: SubscriptionDraft = {"preset": preset}
            if templates != Subscription(preset=preset).topic:
                draft["topic"] = templates
            if _yields_readings(draft, {topic: traffic[topic] for topic in topics}):
                yield draft


def _select_unclaimed_topics(
    traffic: MessagesByTopic, formats: _FormatByTopic, drafts: list[SubscriptionDraft], preset: str | None
) -> _FormatByTopic:
    """Return `formats` without the topics under a known device's root, which carry its status and commands."""
    templates = [TopicTemplate(text) for draft in drafts for text in Subscription(**draft).topic]
    claimed_roots = tuple(
        {_get_root(template, topic) for template in templates for topic in traffic if template.match(topic) is not None}
    )
    return {
        topic: payload_format
        for topic, payload_format in formats.items()
        if not topic.startswith(claimed_roots)
        and preset in (None, payload_format.value)
        and not any(fnmatchcase(topic, pattern) for pattern in _NON_READING_TOPICS)
    }


def _get_root(template: TopicTemplate, topic: str) -> str:
    """Return the levels of `topic` before the first wildcard of `template`, and at least one."""
    levels = template.filter.split("/")
    literal_count = next((index for index, level in enumerate(levels) if level in ("+", "#")), len(levels))
    return "/".join(topic.split("/")[: max(literal_count, 1)]) + "/"


def _draft_unknown_devices(traffic: MessagesByTopic, formats: _FormatByTopic) -> list[SubscriptionDraft]:
    drafts: list[SubscriptionDraft] = []
    for payload_format, topics in group_topics(formats):
        group_traffic = {topic: traffic[topic] for topic in topics}
        payload_settings = infer_payload_settings(payload_format, group_traffic)
        is_named_by_payload = (
            payload_format in (PayloadFormat.SENML, PayloadFormat.INFLUX) or "sensor" in payload_settings
        )
        draft = {"topic": infer_filter(group_traffic)} | payload_settings
        if not is_named_by_payload or _has_name_collisions(draft, group_traffic):
            draft |= infer_template(payload_format, group_traffic, payload_settings)
        if draft not in drafts and _yields_readings(draft, group_traffic):
            drafts.append(draft)
    return sorted(drafts, key=_compute_precedence)


def _create_decoder(draft: SubscriptionDraft) -> Decoder:
    return Decoder(DecoderSettings(subscriptions=(Subscription(**draft),)))


def _yields_readings(draft: SubscriptionDraft, traffic: MessagesByTopic) -> bool:
    decoder = _create_decoder(draft)
    messages = (message for topic_messages in traffic.values() for message in topic_messages)
    return any(decoder.decode([message._replace(retained=False)]).readings for message in messages)


def _has_name_collisions(draft: SubscriptionDraft, traffic: MessagesByTopic) -> bool:
    """Return whether different topics use the same sensor names, as when each gateway numbers its probes from 1."""
    decoder = _create_decoder(draft | {"local_names": False})
    topic_counts: Counter[object] = Counter()
    for messages in traffic.values():
        batches = decoder.decode(
            message._replace(retained=False) for message in messages[:_MAX_COLLISION_PROBES]
        ).readings
        topic_counts.update(
            {(sensor.name, sensor.group, batch.features) for batch in batches for sensor in batch.sensors}
        )
    return any(count > 1 for count in topic_counts.values())


def _compute_precedence(draft: SubscriptionDraft) -> tuple[bool, int, bool]:
    """Return a sort key that puts specific templates first, because a message goes to the first match.

    Among equals, a template with `{feature}` comes first: it decodes objects as well as bare values.
    """
    template = TopicTemplate(draft["topic"])
    return template.text != DEFAULT_TOPIC, template.filter.count("+"), "feature" not in template.roles


def _restrict_to_filter(draft: SubscriptionDraft, topic_filter: str | None) -> SubscriptionDraft:
    """Narrow the topics of `draft` to `topic_filter`, which may be all that the login is permitted to read."""
    if topic_filter is None:
        return draft
    original_topics = Subscription(**draft).topic
    narrowed = [result for template in original_topics if (result := narrow_template(template, topic_filter))]
    if not narrowed:
        return draft
    fixed_names = narrowed[0][1]  # a subscription has one `fixed` for all of its topics
    topics = tuple(template for template, names in narrowed if names == fixed_names)
    if topics == original_topics:
        return draft
    fixed_names = draft.get("fixed", {}) | fixed_names
    return draft | {"topic": topics} | ({"fixed": fixed_names} if fixed_names else {})
