"""The API representation of incidents: one record that summarizes all of an incident's alerts."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from datetime import timedelta
from itertools import pairwise
from typing import Any

from streamdiv.core.alerts import Alert, select_worst_alert
from streamdiv.core.incidents import IncidentHistory
from streamdiv.offline.intervals import list_intervals
from streamdiv.store.records import Incident

_NAME_GETTERS: dict[str, Callable[[Alert], list[str]]] = {
    "groups": lambda alert: alert.groups,
    "sensors": lambda alert: alert.sensors,
    "features": lambda alert: [feature.name for feature in alert.features if alert.groups or alert.scope == "site"],
}


def build_incident_list(incidents: Iterable[Incident]) -> list[dict[str, Any]]:
    """Return the records with open incidents first, then by descending start time."""
    records = map(_build_record, incidents)
    return sorted(records, key=lambda record: (record["open"], record["started"], record["id"]), reverse=True)


def build_incident_detail(incident: Incident) -> dict[str, Any]:
    return {"incident": _build_record(incident), "alerts": incident.alerts, "evidence": incident.evidence}


def _build_record(incident: Incident) -> dict[str, Any]:
    history = IncidentHistory(incident.alerts)
    return incident.latest.model_dump() | {
        "open": history.is_open,
        "peak": max(history.peak, incident.latest.peak or 0),
        "all_groups": sorted(history.groups),
        "all_sensors": sorted(history.sensors),
        "all_features": list(dict.fromkeys(feature.name for alert in incident.alerts for feature in alert.features)),
        "intervals": {
            kind: [
                {"names": interval.names, "start": interval.start, "end": interval.end}
                for interval in list_intervals(incident.alerts, get_names)
            ]
            for kind, get_names in _NAME_GETTERS.items()
        },
        "diagnosis": _select_diagnosis(history).model_dump(include={"features", "basis", "summary", "sensors"}),
        "muted_until": incident.muted_until,
    }


def _select_diagnosis(history: IncidentHistory) -> Alert:
    """Return the latest alert during a fault, and afterwards the worst alert with the change that lasted longest.

    The highest score alone can mislead: the abrupt end of a slow rise scores high, as a change to `lower`.
    """
    is_between_episodes = history.last.recurring and not history.last.groups
    if len(history.alerts) == 1 or (history.is_open and not is_between_episodes):
        return history.last

    def get_change(alert: Alert) -> tuple[str, str] | None:
        return (alert.features[0].name, alert.features[0].change) if alert.features else None

    durations: defaultdict[tuple[str, str] | None, timedelta] = defaultdict(timedelta)
    for alert, next_alert in pairwise(history.alerts):
        durations[get_change(alert)] += next_alert.time - alert.time
    longest_change = max(durations, key=durations.__getitem__)
    return select_worst_alert(alert for alert in history.alerts if get_change(alert) == longest_change)
