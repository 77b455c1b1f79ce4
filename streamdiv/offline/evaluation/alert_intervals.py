"""The time intervals during which each group was under alert."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from datetime import timedelta

from streamdiv.core.alerts import Alert, Kind
from streamdiv.core.times import to_micros

MAX_TIME = 2**63 - 1


@dataclass(slots=True)
class AlertInterval:
    """The half-open interval during which one incident included one group. `end` is `MAX_TIME` while it is open."""

    start: int
    end: int = MAX_TIME
    alerts: list[Alert] = field(default_factory=list)
    """The alerts that list the group, oldest first."""

    @property
    def kind(self) -> Kind:
        return self.alerts[0].kind


class AlertIndex:
    """The alert intervals of one site, by group."""

    def __init__(self, alerts: Iterable[Alert], window: timedelta | None) -> None:
        self.window = to_micros(window or timedelta(0))
        # A site-wide alert lists no group, and is stored under the key None.
        self._intervals: defaultdict[str | None, list[AlertInterval]] = defaultdict(list)
        open_by_incident: defaultdict[str, dict[str | None, AlertInterval]] = defaultdict(dict)
        for alert in alerts:
            time, open_intervals = to_micros(alert.time), open_by_incident[alert.id]
            groups: set[str | None] = set() if alert.status == "resolved" else set(alert.groups) or {None}
            for group in open_intervals.keys() - groups:
                open_intervals.pop(group).end = time
            for group in groups:
                if group not in open_intervals:
                    open_intervals[group] = AlertInterval(time)
                    self._intervals[group].append(open_intervals[group])
                open_intervals[group].alerts.append(alert)

    def get_group_intervals(self, group: str) -> list[AlertInterval]:
        """Return the intervals of the incidents that list `group`."""
        return self._intervals.get(group, [])

    def get_covering_intervals(self, group: str) -> list[AlertInterval]:
        """Return the intervals of `group` and those of site-wide incidents."""
        return [*self.get_group_intervals(group), *self._intervals.get(None, [])]

    def find_overlapping(self, group: str, start: int, end: int) -> list[AlertInterval]:
        """Return the covering intervals that overlap a fault from `start` to `end`.

        `end` is extended by one window, because the detector's window contains faulty readings for that long.
        """
        intervals = self.get_covering_intervals(group)
        return [interval for interval in intervals if interval.start <= end + self.window and start < interval.end]
