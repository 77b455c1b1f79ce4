"""Text and JSON log formats with one line for each event, and rate limiting of repeated events."""

import json
import logging
import sys
import time
from datetime import UTC, datetime

from streamdiv.core.text import escape_control_characters

_STANDARD_ATTRIBUTES = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logging(log_format: str, level: str) -> None:
    handler = logging.StreamHandler(sys.stderr)
    handler.setFormatter(JsonFormatter() if log_format == "json" else TextFormatter())
    # Libraries log at WARNING or above: at lower levels, HTTP clients log URLs, which may contain secrets.
    logging.basicConfig(handlers=[handler], level=logging.ERROR if level == "error" else logging.WARNING, force=True)
    logging.getLogger("streamdiv").setLevel(level.upper())
    logging.captureWarnings(True)


def _format_time(record: logging.LogRecord, precision: str) -> str:
    return datetime.fromtimestamp(record.created, UTC).isoformat(timespec=precision).replace("+00:00", "Z")


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = (
            f"{_format_time(record, 'seconds')} {record.levelname:<7} {escape_control_characters(record.getMessage())}"
        )
        return f"{line}\n{self.formatException(record.exc_info)}" if record.exc_info else line


class JsonFormatter(logging.Formatter):
    """Writes the items of `extra` as additional fields."""

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": _format_time(record, "milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
        }
        fields |= {name: value for name, value in vars(record).items() if name not in _STANDARD_ATTRIBUTES}
        if record.exc_info:
            fields["exception"] = self.formatException(record.exc_info)
        return json.dumps(fields, default=str)


class LogThrottle:
    """Allows one event for each key in every `interval_seconds`, starting with the first."""

    def __init__(self, interval_seconds: float = 60) -> None:
        self._interval_seconds = interval_seconds
        self._next_allowed_times: dict[str, float] = {}

    def should_log(self, key: str) -> bool:
        now = time.monotonic()
        if now < self._next_allowed_times.get(key, now):
            return False
        self._next_allowed_times[key] = now + self._interval_seconds
        return True
