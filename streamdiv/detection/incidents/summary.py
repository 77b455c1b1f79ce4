"""The one-sentence summary of an alert."""

import math
import re
from collections.abc import Sequence
from datetime import datetime, timedelta
from zoneinfo import ZoneInfo

from streamdiv.core.alerts import Alert, FeatureChange
from streamdiv.core.times import format_duration

_MAX_NAMES = 3
_MONTHS = ("Jan", "Feb", "Mar", "Apr", "May", "Jun", "Jul", "Aug", "Sep", "Oct", "Nov", "Dec")  # in any locale
_OPENING_PATTERN = re.compile("contact|door|window|gate|open", re.IGNORECASE)
_RESOLUTIONS = {
    "recovered": "back to normal",
    "accepted": "accepted as the new normal",
    "new-normal": "a lasting change, now taken as normal",
    "expired": "no longer followed",
}


def format_summary(alert: Alert, zone: ZoneInfo) -> str:
    subject = _format_names(alert.groups) if alert.groups else "The whole site"
    started = _format_time(alert.started, zone)
    if alert.reason == "merged":
        return f"{subject}: now part of incident {alert.into}"
    if alert.reason:
        has_resumed = (alert.kind, alert.reason) == ("silence", "recovered")
        outcome = "reporting again" if has_resumed else _RESOLUTIONS[alert.reason]
        feature = f"{alert.features[0].name} " if alert.features else ""
        return f"{subject}: {feature}{outcome} at {_format_time(alert.time, zone)}; began {started}"
    if alert.kind == "silence":
        source = "" if alert.sensors == alert.groups else f" from {_format_names(alert.sensors)}"
        return f"{subject}: no {alert.features[0].name if alert.features else 'readings'}{source} since {started}"
    suffix = ", repeatedly" * alert.recurring + " (its readings came late)" * alert.delayed
    return f"{subject}: {_describe_change(alert.features[0], alert)}, since {started}{suffix}"


def format_pause(previous: Alert, time: datetime, zone: ZoneInfo) -> str:
    """Summarize the end of an episode of the recurring fault that `previous` reported."""
    subject = f"{_format_names(previous.groups)}: {previous.features[0].name}"
    return f"{subject} works again since {_format_time(time, zone)}; kept open because it has failed repeatedly"


def round_pair(observed: float, expected: float) -> tuple[float, float]:
    """Round both to three significant digits, or to as many as show two digits of their difference."""
    size, difference = max(abs(observed), abs(expected)), abs(observed - expected)
    if size == 0:
        return 0.0, 0.0
    digits = 2 - math.floor(math.log10(size))
    if difference > 1e-6 * size:
        digits = max(digits, 1 - math.floor(math.log10(difference)))
    return round(observed, max(digits, 0)) + 0.0, round(expected, max(digits, 0)) + 0.0


def is_opening(feature: str) -> bool:
    """Return whether the states of the switch `feature` are called open and closed."""
    return bool(_OPENING_PATTERN.search(feature))


def _describe_change(feature: FeatureChange, alert: Alert) -> str:
    unit, pronoun = f" {feature.unit}" if feature.unit else "", "their" if len(alert.groups) > 1 else "its"
    observed, expected = (f"{value:.10g}{unit}" for value in (feature.observed or 0, feature.expected or 0))
    source = f"{pronoun} peers" if alert.basis == "peers" else f"{pronoun} own past"
    if alert.basis == "range":
        side = "above" if feature.change == "higher" else "below"
        return f"{feature.name} {observed}, {side} its limit of {expected}"
    match feature.check or feature.change:
        case "duration":
            return f"{feature.name} {_describe_duration(feature)}"
        case "spikes":
            return f"{feature.name} spikes to {observed} from {expected}"
        case "implausible":
            return f"{feature.name} implausible at {observed}, expected about {expected}"
        case "outage":
            return f"{feature.name} out at {observed}, expected {expected} from {source}"
        case "stuck" | "flatline":
            return f"{feature.name} stuck" + (f" at {observed}" if len(alert.sensors) == 1 else "")
        case "noisier":
            return f"{feature.name} noisier than expected from {source}"
        case "shape":
            return f"{feature.name} near its expected {expected} on average, but distributed unlike {source}"
        case "relation":
            other = alert.features[1].name if len(alert.features) > 1 else "the other features"
            return f"{feature.name} no longer moves with {other}"
        case _:
            return f"{feature.name} {observed}, expected {expected} from {source}"


def _describe_duration(feature: FeatureChange) -> str:
    actual, usual = (_format_seconds(value or 0) for value in (feature.observed, feature.expected))
    if feature.change == "stuck":
        return f"stopped cycling: no switch for {actual}; usually under {usual}"
    if feature.change in ("noisier", "shape"):
        return f"cycles every {actual}; usually every {usual}"
    active, inactive = ("open", "closed") if is_opening(feature.name) else ("on", "off")
    return f"{active if feature.change == 'higher' else inactive} for {actual}; usually under {usual}"


def _format_seconds(seconds: float) -> str:
    return format_duration(timedelta(seconds=round(seconds / 60) * 60 if seconds >= 120 else seconds))


def _format_names(names: Sequence[str]) -> str:
    if len(names) > _MAX_NAMES + 1:
        return f"{', '.join(names[:_MAX_NAMES])} and {len(names) - _MAX_NAMES} more"
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def _format_time(time: datetime, zone: ZoneInfo) -> str:
    local = time.astimezone(zone)
    return f"{local.day} {_MONTHS[local.month - 1]} {local:%H:%M %Z}"
