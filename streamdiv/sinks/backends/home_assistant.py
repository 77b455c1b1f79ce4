"""The sink that exposes sites and groups as Home Assistant `problem` entities, through MQTT discovery."""

import hashlib
import json
import re
import secrets
from collections import defaultdict
from collections.abc import AsyncIterator, Iterable, Sequence
from contextlib import asynccontextmanager
from typing import Any

from aiomqtt import Will

from streamdiv.core.alerts import Alert
from streamdiv.core.layout import DEFAULT_SITE
from streamdiv.detection.results import Tick
from streamdiv.mqtt.connection import check_settings, connect
from streamdiv.mqtt.errors import MessageRejectedError
from streamdiv.sinks.base import AlertRejectedError, Sink
from streamdiv.sinks.settings import HomeAssistantSettings

_WHOLE_SITE = None
RESEND_INTERVAL_SECONDS = 60
"""Bounds how long a late will message leaves the entities unavailable."""
MAX_LISTED_SENSORS = 20
"""Keeps an entity's attributes small, as Home Assistant records them at every change."""


class HomeAssistantSink(Sink):
    """An entity is on while its group or site has an open incident. A group's entity is created at its first tick."""

    def __init__(self, settings: HomeAssistantSettings) -> None:
        check_settings(settings)
        self._settings = settings
        self._base_topic = f"{settings.prefix}/homeassistant/{_make_identifier(settings.instance)}"
        self._availability_topic = f"{self._base_topic}/availability"
        # Reused on reconnection, so that the broker publishes the old connection's will before the next `online`.
        self._client_id = f"streamdiv{secrets.token_hex(7)}"
        self._open_incidents: dict[str, Alert] = {}
        self._groups_by_site: dict[str, tuple[str, ...]] = {}
        self._retained_payloads: dict[str, str] = {}
        self._suppress_will = False

    @asynccontextmanager
    async def open_connection(self) -> AsyncIterator[None]:
        will = Will(self._availability_topic, "offline", qos=1, retain=True)
        async with connect(self._settings, client_id=self._client_id, will=will) as self._client:
            self._retained_payloads = {}
            try:
                yield
            finally:
                if not self._suppress_will:
                    self._client.abort()

    async def send_alert(self, alert: Alert) -> None:
        previous_alert = self._open_incidents.pop(alert.id, alert)
        if alert.status != "resolved":
            self._open_incidents[alert.id] = alert
        await self._publish_entities(alert.site, {*previous_alert.groups, *alert.groups})

    async def send_superseded_alert(self, alert: Alert) -> None:
        """Send nothing: an entity holds only the current state."""

    async def resend_open_incidents(self, incidents: Sequence[Alert]) -> None:
        if not self._client.limits.supports_retain:
            self._retained_payloads = {}  # Home Assistant may have restarted
        self._open_incidents = {alert.id: alert for alert in incidents}
        groups = defaultdict(set, {site: set(site_groups) for site, site_groups in self._groups_by_site.items()})
        for alert in incidents:
            groups[alert.site].update(alert.groups)
        for site in groups:
            await self._publish_entities(site, groups[site])
        # Republished every time: the will of a crashed process can arrive after the new process has connected.
        await self._client.publish_checked(self._availability_topic, "online", retain=True)

    async def wait_until_resend_due(self) -> None:
        await self._client.sleep_while_connected(RESEND_INTERVAL_SECONDS)

    async def send_scores(self, site: str, tick: Tick) -> None:
        if self._groups_by_site.get(site) != tick.groups:
            self._groups_by_site[site] = tick.groups
            await self._publish_entities(site, tick.groups)

    async def send_test_alert(self, firing: Alert, resolved: Alert) -> None:
        self._suppress_will = True  # the will would mark a running daemon's entities as unavailable
        await super().send_test_alert(firing, resolved)
        for topic in self._retained_payloads:
            await self._client.publish_checked(topic, "", retain=True)

    async def _publish_entities(self, site: str, groups: Iterable[str]) -> None:
        incidents: dict[str | None, list[Alert]] = defaultdict(list)
        for alert in self._open_incidents.values():
            if alert.site == site:
                for group in (_WHOLE_SITE, *alert.groups):
                    incidents[group].append(alert)
        for group in (_WHOLE_SITE, *sorted(filter(self._settings.matches_group, groups))):
            entity_id = _make_identifier(self._settings.instance, site, group)
            topic = f"{self._base_topic}/{entity_id}"
            discovery_topic = f"{self._settings.discovery_prefix}/binary_sensor/streamdiv/{entity_id}/config"
            await self._publish_if_changed(discovery_topic, self._build_discovery_config(site, group, entity_id, topic))
            await self._publish_if_changed(topic, _build_entity_state(incidents[group]))

    async def _publish_if_changed(self, topic: str, message: dict[str, Any]) -> None:
        payload = json.dumps(message)
        if self._retained_payloads.get(topic) != payload:
            try:
                await self._client.publish_checked(topic, payload, retain=True)
            except MessageRejectedError as error:
                raise AlertRejectedError(str(error)) from None
            self._retained_payloads[topic] = payload

    def _build_discovery_config(self, site: str, group: str | None, entity_id: str, topic: str) -> dict[str, Any]:
        return {
            "unique_id": f"streamdiv_{entity_id}",
            "name": "Any incident" if group is _WHOLE_SITE else group,
            "device_class": "problem",
            "state_topic": topic,
            "value_template": "{{ value_json.state }}",
            "json_attributes_topic": topic,
            "json_attributes_template": "{{ value_json.attributes | tojson }}",
            "availability_topic": self._availability_topic,
            "qos": 1,
            # Entity ids start with the device name, by which ingest recognizes and excludes their echoed states.
            "device": {
                "identifiers": [f"streamdiv_{_make_identifier(self._settings.instance, site)}"],
                "name": "streamdiv" if site == DEFAULT_SITE else f"streamdiv {site}",
            },
            "origin": {"name": "streamdiv"},
        }


def _build_entity_state(incidents: list[Alert]) -> dict[str, Any]:
    attributes: dict[str, Any] = {"open_incidents": len(incidents)}
    if worst := max(incidents, key=lambda alert: alert.score, default=None):
        attributes |= worst.model_dump(mode="json", include={"id", "kind", "summary", "score", "started", "url"})
        attributes["sensors"] = worst.sensors[:MAX_LISTED_SENSORS]
    return {"state": "ON" if incidents else "OFF", "attributes": attributes}


def _make_identifier(*names: str | None) -> str:
    """Return a slug that is valid in a discovery topic, plus a hash that distinguishes `hall 2` from `hall/2`."""
    slug = re.sub(r"[^a-z0-9]+", "_", " ".join(filter(None, names)).lower())[:48]
    return f"{slug}_{hashlib.sha256(json.dumps(names).encode()).hexdigest()[:10]}"
