"""Known faults, and whether the detector's alerts match them."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import NamedTuple

from pydantic import BaseModel

from streamdiv.core.layout import DEFAULT_SITE
from streamdiv.core.times import Duration, to_datetime, to_timedelta
from streamdiv.offline.evaluation.alert_intervals import AlertIndex
from streamdiv.simulation.faults import Injection


class Label(NamedTuple):
    """Marks a group, or one `sensor` of it, as faulty in the half-open interval from `start` to `end`."""

    site: str
    group: str
    sensor: str | None
    start: int
    end: int


class EventResult(BaseModel):
    """The field names are keys of `evaluate --json`."""

    name: str
    kind: str | None
    groups: list[str]
    start: datetime
    end: datetime
    incidents: list[str]
    """The ids of the incidents that cover one of `groups` during the event or the next window. Empty for a miss."""
    delay: Duration | None
    groups_named: int
    sensors_named: bool | None
    """Whether an alert lists a labeled sensor. None for a miss, and if the labels specify no sensor."""


@dataclass(frozen=True, slots=True)
class Event:
    name: str
    kind: str | None
    labels: Sequence[Label]

    def match_alerts(self, alert_indexes: Mapping[str, AlertIndex]) -> EventResult:
        """Match this event against `alert_indexes`, which is keyed by site."""
        start, end = min(label.start for label in self.labels), max(label.end for label in self.labels)
        intervals = [
            interval
            for label in self.labels
            for interval in alert_indexes[label.site].find_overlapping(label.group, label.start, label.end)
        ]
        alerts = [alert for interval in intervals for alert in interval.alerts]
        groups = list(dict.fromkeys(label.group for label in self.labels))
        sensors = {label.sensor for label in self.labels if label.sensor}
        return EventResult(
            name=self.name,
            kind=self.kind,
            groups=groups,
            start=to_datetime(start),
            end=to_datetime(end),
            incidents=list(dict.fromkeys(alert.id for alert in alerts)),
            delay=to_timedelta(max(0, min(interval.start for interval in intervals) - start)) if intervals else None,
            groups_named=len({group for alert in alerts for group in alert.groups}.intersection(groups)),
            sensors_named=any(sensors.intersection(alert.sensors) for alert in alerts) if alerts and sensors else None,
        )


def convert_to_events(faults: Iterable[Injection]) -> Iterator[Event]:
    """Yield one event per simulated fault, numbered from 1."""
    for number, fault in enumerate(faults, 1):
        labels = [
            Label(sensor.site or DEFAULT_SITE, sensor.group or sensor.name, sensor.name, *fault.get_interval(sensor))
            for sensor in fault.sensors
        ]
        yield Event(str(number), fault.kind, labels)
