"""The sink for Prometheus Alertmanager."""

import asyncio
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from typing import Any

from pydantic_core import to_json

from streamdiv.core.alerts import Alert
from streamdiv.core.text import format_truncated_list
from streamdiv.sinks.backends.http import HttpSink
from streamdiv.sinks.settings import AlertmanagerSettings

_ALERTS_PATH = "/api/v2/alerts"
MAX_LISTED_NAMES = 100
"""Bounds the size of an annotation for a site-wide incident."""
TEST_ALERT_DURATION = timedelta(minutes=2)
"""Longer than Alertmanager's default `group_wait` of 30 s."""


class AlertmanagerSink(HttpSink):
    """Resends open incidents periodically, because Alertmanager resolves an alert that is not refreshed."""

    def __init__(self, settings: AlertmanagerSettings) -> None:
        super().__init__(settings)
        self._settings = settings

    async def send_alert(self, alert: Alert) -> None:
        await self._post_alerts([self._convert_alert(alert)])

    async def send_superseded_alert(self, alert: Alert) -> None:
        """Send nothing: Alertmanager holds only the current state."""

    async def resend_open_incidents(self, incidents: Sequence[Alert]) -> None:
        # An empty list is posted too, so that a wrong `url` shows in the status before the first alert.
        await self._post_alerts([self._convert_alert(alert) for alert in incidents])

    async def wait_until_resend_due(self) -> None:
        await asyncio.sleep(self._settings.resend_every.total_seconds())

    async def send_test_alert(self, firing: Alert, resolved: Alert) -> None:
        # An alert that resolves before Alertmanager's `group_wait` has elapsed triggers no notification.
        await self._post_alerts([self._convert_alert(firing) | {"endsAt": firing.time + TEST_ALERT_DURATION}])

    async def _post_alerts(self, alerts: list[dict[str, Any]]) -> None:
        url = self._url.copy_with(path=self._url.path.rstrip("/").removesuffix(_ALERTS_PATH) + _ALERTS_PATH)
        await self._post_json(url, to_json(alerts))

    def _convert_alert(self, alert: Alert) -> dict[str, Any]:
        # Labels identify an alert in Alertmanager, so every field that can change is an annotation.
        identity_labels = {"site": alert.site, "kind": alert.kind, "incident": alert.id}
        changes = [f"{feature.name} {feature.change}" for feature in alert.features]
        annotations = {
            "summary": alert.summary,
            "score": f"{alert.score:.2f}",
            "groups": format_truncated_list(alert.groups, MAX_LISTED_NAMES),
            "sensors": format_truncated_list(alert.sensors, MAX_LISTED_NAMES),
            "features": format_truncated_list(changes, MAX_LISTED_NAMES),
            "basis": alert.basis,
            "reason": alert.reason,
        }
        # Times are capped at `now`: a sensor clock may run ahead, and an alert keeps firing until `endsAt`.
        now = datetime.now(UTC)
        payload = {
            "labels": {"alertname": f"Streamdiv{alert.kind.title()}"} | self._settings.labels | identity_labels,
            "annotations": {key: text for key, text in annotations.items() if text},
            "startsAt": min(alert.started, alert.time, now),
            "endsAt": min(alert.time, now) if alert.status == "resolved" else None,
            "generatorURL": alert.url,
        }
        return {key: value for key, value in payload.items() if value}
