"""Log messages about the detectors' output and about each site's warm-up."""

import logging
from collections.abc import Iterable
from datetime import timedelta
from typing import NamedTuple
from zoneinfo import ZoneInfo

from streamdiv.core.alerts import Alert
from streamdiv.core.text import format_truncated_list
from streamdiv.core.times import format_duration
from streamdiv.daemon.logs import LogThrottle
from streamdiv.daemon.processing.detectors import log_learning_restart
from streamdiv.detection.results import Output, SiteStatus

log = logging.getLogger(__name__)


def log_alert(alert: Alert, *, is_muted: bool) -> None:
    fields = alert.model_dump(include={"id", "seq", "site", "kind", "status", "groups"})
    qualifiers = ", ".join(filter(None, [alert.reason, "muted" if is_muted else None]))
    log.info(
        "%s %s%s: %s",
        alert.id,
        alert.status,
        f" ({qualifiers})" if qualifiers else "",
        alert.summary,
        extra={"event": "alert"} | fields,
    )


def log_site_events(site: str, output: Output, throttle: LogThrottle) -> None:
    """Log what `output` reports besides ticks and alerts."""
    for clock_change in output.clock_changes:
        log.warning(
            "site %s: most clocks have jumped %s by %s, to %s; detection follows them and keeps what it has learned",
            site,
            "forward" if clock_change.step_seconds > 0 else "back",
            format_duration(timedelta(seconds=round(abs(clock_change.step_seconds)))),
            clock_change.time.isoformat(timespec="seconds"),
            extra={"event": "clock-changed", "site": site, "step_seconds": clock_change.step_seconds},
        )
    for window_change in output.window_changes:
        previous, current = format_duration(window_change.previous), format_duration(window_change.current)
        log_learning_restart(site, f"everything, since slow sensors changed the window from {previous} to {current}")
    for names, action in (output.shed_features, "rejected new"), (output.evicted_features, "removed rarely sent"):
        if names and throttle.should_log(f"{action} {site}"):
            log.warning(
                "site %s: max_features is reached; %s features: %s",
                site,
                action,
                format_truncated_list(names),
                extra={"event": "shed", "site": site, "count": len(names)},
            )


def _format_progress(status: SiteStatus) -> str:
    if status.window is None:
        return "choosing a window from the first readings"
    window = f"the window is {format_duration(status.window)}"
    if status.scoring_begins is None:
        return f"{window}; scoring has begun"
    start_time = f"{status.scoring_begins.astimezone(ZoneInfo(status.timezone)):%Y-%m-%d %H:%M:%S %Z}"
    return f"{window}; scoring begins about {start_time}; until then only valid_range and silence alerts are raised"


class _Phase(NamedTuple):
    window: timedelta | None
    is_scoring: bool


class ProgressLogger:
    """Logs each change in a site's warm-up phase."""

    def __init__(self) -> None:
        self._phases: dict[str, _Phase] = {}

    def is_any_warming_up(self, sites: Iterable[str]) -> bool:
        return not all(site in self._phases and self._phases[site].is_scoring for site in sites)

    def log_progress(self, status: SiteStatus) -> None:
        site, phase = status.site, _Phase(status.window, status.window is not None and status.scoring_begins is None)
        if self._phases.get(site) != phase:
            self._phases[site] = phase
            log.info("site %s: %s", site, _format_progress(status), extra={"event": "progress", "site": site})
