"""The time ranges during which an incident affected each of its groups, sensors or features."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime

from streamdiv.core.alerts import Alert


@dataclass(frozen=True, slots=True)
class Interval[Name]:
    """The names that joined an incident together and left it together."""

    names: list[Name]
    start: datetime
    alert: Alert
    """The alert in which they joined."""
    end: datetime | None
    """None while they are still affected."""


def list_intervals[Name: Hashable](
    alerts: Sequence[Alert], get_names: Callable[[Alert], Iterable[Name]]
) -> list[Interval[Name]]:
    """Return the intervals of the names in one incident's `alerts`, ordered by the alert in which they joined.

    An alert has one onset for all its names. A name that joins later is assumed to have had the same detection delay
    as the first alert; otherwise a sensor that joins after a week would count as faulty for that week.
    """
    delay = alerts[0].time - alerts[0].started
    join_indices: dict[Name, int] = {}
    names_by_range: dict[tuple[int, int], list[Name]] = {}
    for index in range(len(alerts) + 1):
        is_active = index < len(alerts) and alerts[index].status != "resolved"
        names = dict.fromkeys(get_names(alerts[index]) if is_active else (), index)
        for name in [name for name in join_indices if name not in names]:
            names_by_range.setdefault((join_indices.pop(name), index), []).append(name)
        join_indices = names | join_indices

    def create_interval(names: list[Name], join_index: int, leave_index: int) -> Interval[Name]:
        alert = alerts[join_index]
        # An onset that moved back in this alert belongs to the names that it adds.
        has_new_onset = join_index == 0 or alert.started < alerts[join_index - 1].started
        start = alert.started if has_new_onset else alert.time - delay
        return Interval(names, start, alert, alerts[leave_index].time if leave_index < len(alerts) else None)

    return [create_interval(names, *indices) for indices, names in sorted(names_by_range.items())]
