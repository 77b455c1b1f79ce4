"""Settings of the sinks and their filters."""

import re
from collections.abc import Collection
from datetime import timedelta
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Annotated, Any, Literal, Self
from urllib.parse import quote, urlsplit

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

from streamdiv.core.alerts import Alert, Kind
from streamdiv.core.credentials import read_secret
from streamdiv.core.times import Duration
from streamdiv.mqtt.alert_topics import DEFAULT_PREFIX, AlertTopics, check_prefix
from streamdiv.mqtt.settings import BrokerSettings

TopicPrefix = Annotated[str, AfterValidator(check_prefix)]
_SINK_TYPES = ("mqtt", "jsonl", "webhook", "alertmanager", "homeassistant", "apprise")


class SinkFilter(BaseModel):
    """Selects the incidents that a sink is sent. An empty list matches all; `*` and `?` are wildcards in names."""

    model_config = ConfigDict(extra="forbid", hide_input_in_errors=True)

    enabled: bool = True
    sites: list[str] = []
    groups: list[str] = []
    kinds: list[Kind] = []
    min_score: float | None = Field(default=None, allow_inf_nan=False)
    """Applies only to anomalies, as the score of a silence is on a different scale."""

    def matches_site(self, site: str) -> bool:
        return _matches_patterns(site, self.sites)

    def matches_group(self, group: str) -> bool:
        return _matches_patterns(group, self.groups)

    def matches_alert(self, alert: Alert) -> bool:
        affects_all_groups = alert.degradation is not None and not alert.groups
        return (
            (self.min_score is None or alert.kind != "anomaly" or max(alert.score, alert.peak or 0) >= self.min_score)
            and (not self.kinds or alert.kind in self.kinds)
            and self.matches_site(alert.site)
            and (not self.groups or affects_all_groups or any(map(self.matches_group, alert.groups)))
        )


def _matches_patterns(name: str, patterns: list[str]) -> bool:
    return not patterns or any(fnmatchcase(name, pattern.replace("[", "[[]")) for pattern in patterns)


def find_unmatched_patterns(patterns: list[str], names: Collection[str]) -> list[str]:
    return [pattern for pattern in patterns if not any(_matches_patterns(name, [pattern]) for name in names)]


class BrokerSinkSettings(SinkFilter, BrokerSettings):
    """Settings of a sink that publishes to an MQTT broker."""

    prefix: TopicPrefix = DEFAULT_PREFIX

    def inherit_broker(self, main_broker: BrokerSettings) -> Self:
        """Return these settings, completed from `main_broker` unless the sink sets its own `broker`."""
        if self.broker is not None:
            return self
        inherited_keys = BrokerSettings.model_fields.keys() - self.model_fields_set
        if self.username is not None:
            inherited_keys -= {"password", "password_file"}
        return self.model_copy(update={key: getattr(main_broker, key) for key in inherited_keys})


class UrlSinkSettings(SinkFilter):
    url: SecretStr | None = None
    """A secret, because many services embed a token in the URL."""
    url_file: Path | None = None

    @model_validator(mode="after")
    def _require_url(self) -> Self:
        if self.url is None and self.url_file is None:
            raise ValueError("needs `url` or `url_file`")
        return self

    def read_url(self) -> str:
        return (read_secret(self.url, self.url_file) or "").strip()


class HttpSinkSettings(UrlSinkSettings):
    token: SecretStr | None = None
    """Sent as a bearer token."""
    token_file: Path | None = None
    proxy: SecretStr | None = None
    """The URL of an HTTP proxy. Variables such as `http_proxy` are ignored."""
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None


class MqttSettings(BrokerSinkSettings):
    type: Literal["mqtt"] = "mqtt"
    retain_open: bool = True
    scores: bool = False
    annotations: bool = False

    @property
    def own_topics(self) -> list[str]:
        topics = AlertTopics(self.prefix)
        return [topics.all_alerts, topics.all_open, topics.all_scores, topics.all_annotations]


class HomeAssistantSettings(BrokerSinkSettings):
    type: Literal["homeassistant"] = "homeassistant"
    discovery_prefix: TopicPrefix = "homeassistant"
    instance: str = "main"
    """Distinguishes daemons that share a broker."""

    @property
    def own_topics(self) -> list[str]:
        return [f"{self.prefix}/homeassistant/#", f"{self.discovery_prefix}/binary_sensor/streamdiv/#"]


class JsonLinesSettings(SinkFilter):
    type: Literal["jsonl"] = "jsonl"
    path: Path


class WebhookSettings(HttpSinkSettings):
    type: Literal["webhook"] = "webhook"
    secret: SecretStr | None = None
    """The HMAC key that signs each request."""
    secret_file: Path | None = None


class AlertmanagerSettings(HttpSinkSettings):
    type: Literal["alertmanager"] = "alertmanager"
    labels: dict[Annotated[str, Field(pattern=r"^[a-zA-Z_][a-zA-Z0-9_]*$")], str] = {}
    resend_every: Duration = Field(default=timedelta(minutes=1), gt=timedelta(0))


class AppriseSettings(UrlSinkSettings):
    type: Literal["apprise"] = "apprise"
    updates: bool = False
    """Also send a message each time an open incident changes."""


AnySinkSettings = Annotated[
    MqttSettings | JsonLinesSettings | WebhookSettings | AlertmanagerSettings | HomeAssistantSettings | AppriseSettings,
    Field(discriminator="type"),
]


class SinkSettings(BrokerSettings):
    sinks: dict[str, AnySinkSettings] = Field(default_factory=dict)
    """Sinks by name. A default sink named `mqtt` exists unless it is disabled."""
    dashboard_url: str | None = None
    """The dashboard's base URL, as reachable by the recipients of alerts."""

    @field_validator("sinks", mode="before")
    @classmethod
    def _default_type_to_name(cls, sinks: Any) -> Any:
        if not isinstance(sinks, dict):
            raise ValueError("expected a named table for each sink, such as [sinks.pager]")
        typed_sinks = {name: {"type": name} | sink if isinstance(sink, dict) else sink for name, sink in sinks.items()}
        for name, sink in typed_sinks.items():
            if not re.fullmatch(r"[a-z0-9_-]{1,64}", name):
                raise ValueError(f"invalid sink name {name!r}: use 1 to 64 lower-case letters, digits, _ and -")
            if isinstance(sink, dict) and sink["type"] not in _SINK_TYPES:
                raise ValueError(f"the `type` of {name} must be one of {', '.join(_SINK_TYPES)}")
        return typed_sinks

    @field_validator("dashboard_url")
    @classmethod
    def _validate_dashboard_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        parts = urlsplit(url)
        if parts.scheme not in ("http", "https") or not parts.hostname or {"@", "?", "#"} & set(url):
            raise ValueError(
                "expected a URL like https://gateway.example/streamdiv, with no login or token: alerts include it"
            )
        return url.rstrip("/")

    def get_active_sinks(self) -> dict[str, AnySinkSettings]:
        """Return the enabled sinks by name, with inherited broker settings applied."""
        sinks = ({"mqtt": MqttSettings()} if self.broker else {}) | self.sinks
        return {
            name: sink.inherit_broker(self) if isinstance(sink, BrokerSinkSettings) else sink
            for name, sink in sinks.items()
            if sink.enabled
        }

    @property
    def own_topics(self) -> list[str]:
        """Topic filters that cover everything the sinks publish, so that ingest can exclude those messages."""
        publishers = (
            sink for sink in self.get_active_sinks().values() if isinstance(sink, MqttSettings | HomeAssistantSettings)
        )
        return sorted({topic for sink in publishers for topic in sink.own_topics})

    def add_incident_url(self, alert: Alert) -> Alert:
        """Return `alert` with the URL of its incident's page, or unchanged if `dashboard_url` is not set."""
        if self.dashboard_url is None:
            return alert
        return alert.model_copy(update={"url": f"{self.dashboard_url}/#/incident/{quote(alert.id, safe='')}"})
