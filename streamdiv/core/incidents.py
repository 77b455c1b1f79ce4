"""The properties of an incident, derived from its alerts."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from streamdiv.core.alerts import Alert, get_peak_score, select_worst_alert


@dataclass(frozen=True)
class IncidentHistory:
    alerts: Sequence[Alert]
    """All alerts of one incident, oldest first. Never empty."""

    @property
    def first(self) -> Alert:
        return self.alerts[0]

    @property
    def last(self) -> Alert:
        return self.alerts[-1]

    @property
    def worst(self) -> Alert:
        return select_worst_alert(self.alerts)

    @property
    def diagnosis(self) -> Alert:
        """The alert that describes the incident: the latest while it is open, the worst once it is resolved."""
        return self.last if self.is_open else self.worst

    @property
    def peak(self) -> float:
        return get_peak_score(self.alerts)

    @property
    def is_open(self) -> bool:
        return self.last.status != "resolved"

    @property
    def ended(self) -> datetime | None:
        return None if self.is_open else self.last.time

    @property
    def groups(self) -> list[str]:
        """Every group that any alert names, in order of first appearance."""
        return list(dict.fromkeys(group for alert in self.alerts for group in alert.groups))

    @property
    def sensors(self) -> list[str]:
        """Every sensor that any alert names, in order of first appearance."""
        return list(dict.fromkeys(sensor for alert in self.alerts for sensor in alert.sensors))


def group_by_incident(alerts: Iterable[Alert]) -> list[IncidentHistory]:
    """Group time-ordered `alerts` by site and incident id. Return the incidents in order of their start."""
    alerts_by_incident: defaultdict[tuple[str, str], list[Alert]] = defaultdict(list)
    for alert in alerts:
        alerts_by_incident[alert.site, alert.id].append(alert)
    return sorted(map(IncidentHistory, alerts_by_incident.values()), key=lambda incident: incident.first.started)
