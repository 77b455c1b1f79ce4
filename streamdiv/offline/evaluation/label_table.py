"""Labels stored as a table of intervals, such as a maintenance log or a simulation's ground truth."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path

from streamdiv.core.errors import UserError
from streamdiv.core.readings import Sensor
from streamdiv.core.text import format_truncated_list
from streamdiv.inputs.file_settings import DateOrder
from streamdiv.inputs.files.time_cells import read_times
from streamdiv.inputs.tabular.small_tables import read_small_table
from streamdiv.offline.evaluation.events import Event, Label

_COLUMN_ALIASES = {
    "start": ("start", "started", "starttime", "from", "begin"),
    "end": ("end", "ended", "endtime", "to", "until", "stop"),
    "sensor": ("sensor", "sensors", "sensorid", "sensorname", "device", "deviceid"),
    "group": ("group", "groups", "groupid", "groupname"),
    "site": ("site", "siteid", "sitename"),
    "event": ("event", "eventid"),
    "kind": ("kind", "type"),
}


def read_label_table(
    path: Path,
    resolved_sensors: Mapping[Sensor, Sensor],
    timezone: str | None = None,
    date_order: DateOrder | None = None,
) -> list[Event]:
    """Return one event per row or per `event` value. A row without sensor, group and site labels all groups."""
    table = read_small_table(path, _COLUMN_ALIASES, required="start")
    if "end" not in table.columns:
        raise UserError(f"{path} has no `end` column; expected a header such as start,end,group")
    if not {"sensor", "group", "site"} & set(table.columns) and len(table.header) > len(table.columns):
        unknown_columns = [
            name for index, name in enumerate(table.header) if name.strip() and index not in table.columns.values()
        ]
        if unknown_columns:
            raise UserError(
                f"{path} has {format_truncated_list(unknown_columns)}, but no column sensor, group or site; "
                "rename one, or add an empty `group` column to apply every row to all groups"
            )
    for row_number, row in table.rows:
        if "start" not in row or "end" not in row:
            raise UserError(f"{path}, row {row_number}: a label needs both a start and an end")
    time_cells = list(dict.fromkeys(row[column] for _, row in table.rows for column in ("start", "end")))
    times = dict(
        zip(time_cells, read_times(time_cells, str(path), timezone, date_order) if time_cells else [], strict=True)
    )
    sensor_index = _SensorIndex(resolved_sensors)
    events: defaultdict[tuple[str, str | None], list[Label]] = defaultdict(list)
    for row_number, row in table.rows:
        start, end = times[row["start"]], times[row["end"]]
        if end < start:
            raise UserError(f"{path}, row {row_number}: end {row['end']} is before start {row['start']}")
        if not (targets := sensor_index.find_targets(row)):
            selector = ", ".join(f"{role} {row[role]!r}" for role in ("sensor", "group", "site") if role in row)
            raise UserError(f"{path}, row {row_number}: the recording has no {selector or 'sensors'}")
        labels = (Label(*target, start, max(end, start + 1)) for target in targets)
        events[row.get("event", f"row {row_number}"), row.get("kind")] += labels
    return [Event(name, kind, labels) for (name, kind), labels in events.items()]


class _SensorIndex:
    """A recording's sensors, by recorded name, by the name in the sensors table, and by group."""

    def __init__(self, resolved_sensors: Mapping[Sensor, Sensor]) -> None:
        self._sensors = list(resolved_sensors.values())
        self._by_name: defaultdict[tuple[str, str | None], list[Sensor]] = defaultdict(list)
        for recorded, sensor in resolved_sensors.items():
            for name in {("sensor", recorded.name), ("sensor", sensor.name), ("group", sensor.group)}:
                self._by_name[name].append(sensor)

    def find_targets(self, row: Mapping[str, str]) -> Iterable[tuple[str, str, str | None]]:
        """Return the distinct (site, group, sensor) tuples that `row` selects."""
        role = next((role for role in ("sensor", "group") if role in row), None)
        return dict.fromkeys(
            (str(sensor.site), str(sensor.group), sensor.name if role == "sensor" else None)
            for sensor in (self._by_name[role, row[role]] if role else self._sensors)
            if row.get("group", sensor.group) == sensor.group and row.get("site", sensor.site) == sensor.site
        )
