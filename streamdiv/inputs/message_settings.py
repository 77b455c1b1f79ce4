"""Settings for MQTT input: brokers, subscriptions, and the mapping from messages to readings."""

import re
import tomllib
from collections.abc import Iterable
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, Self

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, field_validator, model_validator

from streamdiv.core.errors import UserError
from streamdiv.core.times import Duration, ZoneName
from streamdiv.mqtt.settings import BrokerSettings
from streamdiv.mqtt.topics import DEFAULT_TOPIC, TopicTemplate, remove_covered_filters

MAIN_BROKER = "main"


@cache
def load_presets() -> dict[str, dict[str, Any]]:
    return tomllib.loads((Path(__file__).parent / "messages" / "presets.toml").read_text("utf-8"))


def _resolve_preset_name(name: str) -> str:
    """Return the canonical name of the preset `name`, ignoring letter case and separators."""
    canonical_names = {re.sub("[-_]", "", canonical): canonical for canonical in load_presets()} | {
        "ttn": "things-stack"
    }
    if canonical := canonical_names.get(re.sub("[-_ ]", "", name.lower())):
        return canonical
    raise UserError(f"there is no preset {name!r}; choose from {', '.join(load_presets())}")


_StringAsList = BeforeValidator(lambda raw: [raw] if isinstance(raw, str) else raw)
Strings = Annotated[tuple[str, ...], _StringAsList]
Topic = Annotated[str, AfterValidator(lambda text: TopicTemplate(text).text)]
PresetName = Annotated[str, AfterValidator(_resolve_preset_name)]


class Subscription(BaseModel):
    """Which topics to read, and where each part of a reading is located in their messages.

    A payload path has the form `uplink.values.0.level`. Of alternatives such as `time|ts`, the first present is used.
    """

    model_config = ConfigDict(extra="forbid", frozen=True)

    broker: str = MAIN_BROKER
    preset: PresetName | None = None
    """Supplies the default of every key below. `ignore` and `skip` extend the preset's lists."""
    topic: Annotated[tuple[Topic, ...], _StringAsList] = (DEFAULT_TOPIC,)
    """Templates or plain MQTT filters."""
    skip: Strings = ()
    """Shell patterns of topics that carry no readings."""
    format: Literal["json", "senml", "influx", "sparkplug"] = "json"
    """`json` includes bare values such as `21.5`."""
    only: dict[str, str] = {}
    """Accept a reading only if the text at each path matches its shell pattern. An absent value counts as empty."""
    exclude: dict[str, str] = {}
    """Reject a reading if the text at any path matches its shell pattern."""
    mixed: bool = False
    """The topics also carry messages without values, which then do not count as invalid."""

    each: str | None = None
    """The path of an array of readings. Other paths are resolved in each item first, then in the enclosing object."""
    sensor: Strings = ()
    """Paths whose values are appended to the topic's `{sensor}`, joined by `/`. Likewise for the next three keys."""
    group: Strings = ()
    site: Strings = ()
    feature: Strings = ()
    """For messages that name their feature, and hold its number at the path `value`."""
    fixed: dict[Literal["site", "group", "sensor", "feature"], str] = {}
    """Constant names for every message, treated as if they came from the topic."""
    local_names: bool | None = None
    """Whether a sensor name is unique only under one broker and topic prefix, so that a second use is another device.

    If unset, this holds only for a name that a payload supplies under a plain filter, without `sensor`.
    """
    endings: Strings | None = None
    """If set, the last word of the topic's `{sensor}` is the feature. Lists the features of several words."""
    value: str = "value"
    values: str | None = None
    """The path of the object whose numbers are the features. By default, the whole payload."""
    raw_payload: str | None = None
    """The path of the bytes from which `values` was decoded. A message that has neither does not count as invalid."""
    units: dict[str, Strings] = {}
    """For each key that holds a unit, shell patterns of the features beside it that have this unit."""
    time: str = "time"
    clock_optional: bool = False
    """Use the arrival time in place of a timestamp before 2000, which indicates an unsynchronized clock."""
    timezone: ZoneName | None = None
    """The zone of timestamps without a UTC offset. If unset, the offset is inferred from arrival times."""
    x: str = "place.x"
    y: str = "place.y"
    lat: str = "place.lat|lat|latitude"
    lon: str = "place.lon|lon|lng|longitude"

    ignore: Strings = ()
    """Shell patterns of fields to exclude, in addition to the built-in metadata fields."""
    keep: Strings = ()
    """Shell patterns of fields to include even if `ignore` or the built-in patterns match them."""

    rebirth: bool = False
    """Sparkplug: ask a node for its birth if that is unknown or a message was lost. This is a command to the plant."""
    split_folders: bool = False
    """Sparkplug: make each folder and each template instance a sensor of its own."""
    max_hold_interval: Annotated[Duration, Field(gt=timedelta(0))] = timedelta(minutes=1)
    """Sparkplug: the longest time between two repetitions of an unchanged value."""

    @model_validator(mode="before")
    @classmethod
    def _apply_preset(cls, raw: Any) -> Any:
        if not isinstance(raw, dict) or not isinstance(raw.get("preset"), str):
            return raw
        preset = load_presets()[_resolve_preset_name(raw["preset"])]
        extended = {}
        for key in ("ignore", "skip"):
            configured = raw.get(key, ())
            configured = [configured] if isinstance(configured, str) else configured
            if isinstance(configured, list | tuple):
                extended[key] = [*(item for item in preset.get(key, ()) if item not in configured), *configured]
        return preset | raw | extended

    @field_validator("topic")
    @classmethod
    def _require_topic(cls, topics: tuple[str, ...]) -> tuple[str, ...]:
        if not topics:
            raise ValueError("must contain at least one topic")
        return topics

    @property
    def default_topics(self) -> tuple[str, ...]:
        """The preset's templates, or the default one. They are tried on topics that match a plain filter."""
        return Subscription(preset=self.preset).topic


class DecoderSettings(BaseModel):
    """The complete configuration of a `Decoder`. It contains no secrets."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    subscriptions: tuple[Subscription, ...] = (Subscription(),)
    """A message is decoded by the first subscription that matches its topic."""
    timezone: ZoneName | None = None
    own_topics: tuple[str, ...] = ()
    """Filters for the topics that the daemon publishes to, in addition to `streamdiv/#`."""


class Source(NamedTuple):
    """A broker and the topic filters to subscribe to on it."""

    name: str
    broker: BrokerSettings
    filters: tuple[str, ...]


class MessageSettings(BrokerSettings):
    topic: Topic | None = None
    """A template or a plain MQTT filter on the main broker. With no subscriptions, `sensors/{group}/{sensor}`."""
    preset: PresetName | None = None
    brokers: dict[str, BrokerSettings] = Field(default_factory=dict)
    """Additional brokers by name, each with its own credentials."""
    subscriptions: tuple[Subscription, ...] = ()

    @model_validator(mode="after")
    def _check_broker_names(self) -> Self:
        if MAIN_BROKER in self.brokers:
            raise ValueError(f"brokers: {MAIN_BROKER!r} is reserved for the top-level `broker`; choose another name")
        for name, broker in self.brokers.items():
            if broker.broker is None:
                raise ValueError(f'brokers.{name} needs a URL: broker = "mqtt://..."')
        for subscription in self.subscriptions:
            if subscription.broker not in (MAIN_BROKER, *self.brokers):
                # The message omits the value: a URL written here by mistake may contain a password.
                names = ", ".join([MAIN_BROKER, *self.brokers])
                raise ValueError(f"a subscription's `broker` must be a name under [brokers]; valid names: {names}")
        return self

    def get_brokers(self) -> dict[str, BrokerSettings]:
        main = BrokerSettings(**{key: getattr(self, key) for key in BrokerSettings.model_fields})
        return ({MAIN_BROKER: main} if self.broker else {}) | self.brokers

    def get_subscriptions(self) -> tuple[Subscription, ...]:
        top_level = {key: value for key in ("topic", "preset") if (value := getattr(self, key))}
        if self.subscriptions and not top_level:
            return self.subscriptions
        return (*self.subscriptions, Subscription(**top_level))

    def get_sources(self) -> list[Source]:
        """Return each broker that has subscriptions, with a non-redundant set of filters."""
        filters: dict[str, list[str]] = {}
        for subscription in self.get_subscriptions():
            filters.setdefault(subscription.broker, []).extend(
                TopicTemplate(topic).filter for topic in subscription.topic
            )
        if MAIN_BROKER in filters:
            _ = self.address  # raises UserError if no broker is set
        brokers = self.get_brokers()
        return [Source(name, brokers[name], remove_covered_filters(filters[name])) for name in filters]

    def get_decoder_settings(self, timezone: str | None = None, own_topics: Iterable[str] = ()) -> DecoderSettings:
        return DecoderSettings(subscriptions=self.get_subscriptions(), timezone=timezone, own_topics=tuple(own_topics))
