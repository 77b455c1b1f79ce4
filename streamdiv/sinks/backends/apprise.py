"""The sink for chat, push and e-mail services, through Apprise."""

import logging
import re
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager

from streamdiv.core.alerts import Alert
from streamdiv.core.layout import DEFAULT_SITE
from streamdiv.core.text import escape_control_characters, format_truncated_list
from streamdiv.sinks.backends.http import REJECTION_STATUSES
from streamdiv.sinks.base import AlertRejectedError, Sink, SinkError
from streamdiv.sinks.settings import AppriseSettings

# In characters. The sum leaves room for the id and the URL within Discord's limit of 2,000 per message.
MAX_TITLE_LENGTH = 200
MAX_SUMMARY_LENGTH = 800
MAX_SENSOR_LIST_LENGTH = 400
# Angle brackets enclose Slack's links and mentions, and HTML. A zero-width space breaks each of the other patterns.
_MARKUP_REPLACEMENTS = {
    "<": "\N{SINGLE LEFT-POINTING ANGLE QUOTATION MARK}",
    ">": "\N{SINGLE RIGHT-POINTING ANGLE QUOTATION MARK}",
    "&": "&\u200b",
    "@": "@\u200b",
    "](": "]\u200b(",
    "://": ":\u200b//",
}
_STATUS_PATTERN = re.compile(r"\berror=([45]\d\d)\b")
"""Apprise has no field for an HTTP status, but nearly all of its plugins log one in this form."""


class AppriseSink(Sink):
    """Notifies exactly one service. With several, a retry for one would duplicate the message on the others."""

    def __init__(self, settings: AppriseSettings) -> None:
        self._settings = settings
        self._notified_ids: set[str] = set()
        self._load_service()

    def _load_service(self) -> None:
        try:
            import apprise
        except ImportError:
            raise SinkError("Apprise is not installed: install streamdiv[notify]") from None
        for logger_name in ("urllib3", "oauthlib", "requests_oauthlib"):  # they log URLs with tokens
            logging.getLogger(logger_name).setLevel(logging.CRITICAL)
        apprise.logger.setLevel(logging.WARNING)
        apprise.logger.propagate = False  # so does Apprise, whose warnings are needed only in its results
        self._apprise = apprise.Apprise()
        if not self._apprise.add(self._settings.read_url()) or len(self._apprise) != 1:
            raise SinkError("`url` must be a single valid Apprise URL; check it with `apprise -vv --dry-run URL`")

    @asynccontextmanager
    async def open_connection(self) -> AsyncIterator[None]:
        self._load_service()
        yield

    async def resend_open_incidents(self, incidents: Sequence[Alert]) -> None:
        self._notified_ids = {alert.id for alert in incidents}

    async def send_alert(self, alert: Alert) -> None:
        if alert.status == "resolved":
            await self._send_notification(alert, "success")
            self._notified_ids.discard(alert.id)
        elif (self._settings.updates and not alert.recurring) or alert.id not in self._notified_ids:
            await self._send_notification(alert, "failure" if alert.kind == "anomaly" else "warning")
            self._notified_ids.add(alert.id)

    async def _send_notification(self, alert: Alert, notify_type: str) -> None:
        result = await self._apprise.async_notify(
            title=_format_title(alert), body=_format_body(alert), notify_type=notify_type, body_format="text"
        )
        if not result:
            raise _classify_failure([entry.message for entry in result.logs()])


def _classify_failure(warnings: list[str]) -> SinkError:
    """Return a rejection if each status in `warnings` concerns the body. Their other text may be secret."""
    statuses = [int(match[1]) for warning in warnings if (match := _STATUS_PATTERN.search(warning))]
    cause = f" (status {statuses[-1]})" if statuses else ""
    message = f"Apprise could not deliver the message{cause}; run `apprise -vv -b test URL` for the cause"
    is_rejected = statuses and all(status in REJECTION_STATUSES for status in statuses)
    return AlertRejectedError(message) if is_rejected else SinkError(message)


def _format_title(alert: Alert) -> str:
    state = f"Resolved ({alert.reason})" if alert.status == "resolved" else alert.status.title()
    site = "" if alert.site == DEFAULT_SITE else f" at {alert.site}"
    return _sanitize_text(f"{state}: {alert.kind} in {format_truncated_list(alert.groups, 3)}{site}", MAX_TITLE_LENGTH)


def _format_body(alert: Alert) -> str:
    lines = [_sanitize_text(alert.summary, MAX_SUMMARY_LENGTH)]
    if alert.sensors:
        lines.append(_sanitize_text(f"Sensors: {format_truncated_list(alert.sensors, 10)}", MAX_SENSOR_LIST_LENGTH))
    lines.append(f"Incident {alert.id}" + (f", score {alert.score:.1f}" if alert.kind == "anomaly" else ""))
    return "\n".join([*lines, alert.url] if alert.url else lines)


def _sanitize_text(text: str, max_length: int) -> str:
    """Truncate `text` to `max_length`, and disable the mentions and links that chat services would find in it."""
    text = escape_control_characters(text)
    for markup, replacement in _MARKUP_REPLACEMENTS.items():
        text = text.replace(markup, replacement)
    return text if len(text) <= max_length else text[: max_length - 1] + "…"
