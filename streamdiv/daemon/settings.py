"""The daemon's settings."""

import hashlib
from datetime import timedelta
from functools import cached_property
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ByteSize, ConfigDict, Field

from streamdiv.core.layout import Layout
from streamdiv.core.readings import Sensor
from streamdiv.core.times import Duration, to_micros
from streamdiv.detection.settings import DetectionSettings, SensorSettings
from streamdiv.inputs.file_settings import FileSettings
from streamdiv.inputs.message_settings import DecoderSettings, MessageSettings, Source
from streamdiv.sinks.settings import SinkSettings
from streamdiv.store.history.tiers import HistoryLimits

TOP_LEVEL = object()
"""Marks a section whose keys are written at the top level of the configuration, not in a table of their own."""


class DaemonSettings(BaseModel):
    state: Path = Path("streamdiv-state")
    warm_start: Path | None = None
    """The `--out` directory of a scan. It initializes the sites that are not yet in the state directory."""
    client_id: str | None = Field(default=None, min_length=1, max_length=256)
    """Identifies the broker session. If unset, one is generated and saved in the state directory."""
    session_expiry: Duration = timedelta(days=30)
    """How long an MQTT 5 broker is asked to queue readings while the daemon is disconnected."""
    commit_delay: Duration = timedelta(milliseconds=25)
    """How long a small batch waits for more messages, which reduces disk writes."""
    max_journal: ByteSize = Field(default=ByteSize(10**9), ge=10_000)
    """The size of the journal since the last snapshot at which acknowledgment stops."""
    history: Duration = timedelta(days=400)
    """How long annotated values are kept: a year, and a month to compare with. Zero records none."""
    max_history: ByteSize = Field(default=ByteSize(10**9), ge=100_000)
    """The size of the history at which it is thinned, and finally deleted, before its time."""
    max_sites: int = Field(default=1_000, ge=1)
    watch_drops: bool = True
    """Subscribe to the broker's counter of dropped messages."""
    log_format: Literal["text", "json"] = "text"
    log_level: Literal["debug", "info", "warning", "error"] = "info"

    @property
    def history_limits(self) -> HistoryLimits | None:
        return HistoryLimits(to_micros(self.history), self.max_history) if self.history else None


class DetectorSetup(BaseModel):
    """The part of the configuration that affects scores. It is stored in the journal, and contains no secret."""

    settings: DetectionSettings = DetectionSettings()
    sensors: tuple[Sensor, ...] = ()
    aliases: dict[str, str] = {}

    @cached_property
    def layout(self) -> Layout:
        return Layout(self.sensors, self.aliases)

    def compute_digest(self) -> str:
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()


def _split_sensors_key(value: Any) -> tuple[Any, dict[str, Any]]:
    """Return the path of the sensors table and the settings by sensor, which share the key `sensors`.

    TOML cannot give one key both a string and tables, so beside tables the path is written as `sensors.file`.
    """
    if not isinstance(value, dict):
        return value, {}
    if isinstance(value.get("file"), dict):  # a sensor of that name
        return None, value
    return value.get("file"), {name: table for name, table in value.items() if name != "file"}


class RunSettings(BaseModel):
    """The sections of the configuration that a `Daemon` reads."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    detection: Annotated[DetectionSettings, TOP_LEVEL]
    messages: Annotated[MessageSettings, TOP_LEVEL]
    files: Annotated[FileSettings, TOP_LEVEL]
    delivery: Annotated[SinkSettings, TOP_LEVEL]
    daemon: Annotated[DaemonSettings, TOP_LEVEL]

    @classmethod
    def get_top_level_sections(cls) -> dict[str, Any]:
        """Return the model of each `TOP_LEVEL` section, by field name."""
        return {name: field.annotation for name, field in cls.model_fields.items() if TOP_LEVEL in field.metadata}

    @classmethod
    def get_key_types(cls) -> dict[str, Any]:
        """Return the type annotation of each top-level key."""
        sections = cls.get_top_level_sections()
        return {
            key: field.annotation
            for name, section_field in cls.model_fields.items()
            for key, field in (sections[name].model_fields if name in sections else {name: section_field}).items()
        } | {"sensors": Path | dict[str, SensorSettings] | None}

    @classmethod
    def from_keys(cls, **keys: Any) -> Self:
        """Validate top-level keys, as in the TOML file. Each section that declares a key receives it."""
        if unknown_keys := keys.keys() - cls.get_key_types():
            raise TypeError(f"unknown settings: {', '.join(sorted(unknown_keys))}")
        tables = {name: keys[name] for name in cls.model_fields if name in keys}
        sections = {
            name: {key: keys[key] for key in model.model_fields if key in keys}
            for name, model in cls.get_top_level_sections().items()
        }
        if "sensors" in keys:
            sections["files"]["sensors"], sections["detection"]["sensors"] = _split_sensors_key(keys["sensors"])
        return cls.model_validate(tables | sections)

    @property
    def covers_all_sites(self) -> bool:
        """False for one site of a cluster, whose daemon cannot tell whether a setting matches at another site."""
        return True

    def list_sources(self) -> list[Source]:
        """Return the brokers and topic filters to subscribe to. Raise `UserError` if no broker is set."""
        return self.messages.get_sources()

    def get_decoder_settings(self) -> DecoderSettings:
        return self.messages.get_decoder_settings(self.detection.timezone, self.delivery.own_topics)
