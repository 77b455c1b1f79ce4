"""Construction of sinks from their settings."""

from collections.abc import Callable, Mapping
from typing import Any

from streamdiv.core.errors import UserError
from streamdiv.sinks.backends.alertmanager import AlertmanagerSink
from streamdiv.sinks.backends.apprise import AppriseSink
from streamdiv.sinks.backends.home_assistant import HomeAssistantSink
from streamdiv.sinks.backends.json_lines import JsonLinesSink
from streamdiv.sinks.backends.mqtt import MqttSink
from streamdiv.sinks.backends.webhook import WebhookSink
from streamdiv.sinks.base import Sink
from streamdiv.sinks.settings import AnySinkSettings

_SINK_CLASSES: dict[str, Callable[[Any], Sink]] = {
    "mqtt": MqttSink,
    "jsonl": JsonLinesSink,
    "webhook": WebhookSink,
    "alertmanager": AlertmanagerSink,
    "homeassistant": HomeAssistantSink,
    "apprise": AppriseSink,
}


def build_sinks(settings: Mapping[str, AnySinkSettings]) -> dict[str, Sink]:
    """Build each sink without network I/O. Raise `UserError` for invalid settings, such as a missing secret."""
    sinks = {}
    for name, sink_settings in settings.items():
        try:
            sinks[name] = _SINK_CLASSES[sink_settings.type](sink_settings)
        except UserError as error:
            raise UserError(f"sinks.{name}: {error}") from None
    return sinks
