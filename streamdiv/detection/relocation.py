"""Applying a new sensors table to the state. A sensor keeps its own models wherever it moves."""

import numpy as np

from streamdiv.core.layout import DEFAULT_SITE, Layout
from streamdiv.core.readings import Sensor
from streamdiv.detection.ingest.names import name_sensor
from streamdiv.detection.pipeline import Pipeline
from streamdiv.detection.state.tables import NO_ROW, Indices, State
from streamdiv.detection.state.topology import GROUP_FEATURES, SENSORS, SERIES


class Relocation:
    """The effect of replacing the sensors table `previous` by `layout` at `site`."""

    def __init__(self, state: State, previous: Layout, layout: Layout, site: str) -> None:
        self._state, self._layout, known = state, layout, state.sensor_by_row
        self._reported = {
            row: state.reported_sensors.get(row) or _infer_reported_sensor(sensor, previous)
            for row, sensor in known.items()
        }
        self._resolved = {row: layout.resolve_sensor(sensor) for row, sensor in self._reported.items()}
        self._departed_rows = {row for row, new in self._resolved.items() if new.site not in (site, known[row].site)}
        self.moved_rows = [
            row for row, new in self._resolved.items() if new.group != known[row].group or row in self._departed_rows
        ]
        """The sensors that go to another group or site."""
        # Snapshots of formats 1 and 2 do not record what a table overrode, so these may report under another group.
        self._uncertain_rows = [
            row for row in self.moved_rows if row not in state.reported_sensors and previous.find_sensor(known[row])
        ]

    def apply_layout(self, pipeline: Pipeline) -> list[str]:
        """Rename, regroup and remove sensors. Return a description of what must be learned again."""
        state, removed, keys = self._state, [], set()
        for row, new in self._resolved.items():
            name_sensor(state, row, new._replace(site=state.sensor_by_row[row].site))
            if row in self._departed_rows or (new.name, new.group) in keys:
                removed.append(row)
            else:
                keys.add((new.name, new.group))
        state.reported_sensors = self._reported if self._layout.sensors else {}
        pipeline.reset_intervals(np.flatnonzero(np.isin(state[SERIES]["sensor"], self._uncertain_rows)))
        pipeline.registry.remove_sensors(np.array(removed, np.intp))
        new_groups = _regroup_sensors(pipeline, self.moved_rows)
        resets = [f"the alert levels of the new groups: {', '.join(new_groups)}"] if new_groups else []
        return resets + ([f"the sensors that moved to another site: {len(removed)}"] if removed else [])


def _infer_reported_sensor(sensor: Sensor, layout: Layout) -> Sensor:
    """Return the resolved `sensor` without its default group and site, and without the attributes that `layout` set."""
    overrides = layout.find_sensor(sensor) or Sensor(sensor.name)
    attributes = zip(sensor[1:], overrides[1:], strict=True)
    reported = Sensor._make([sensor.name, *(value if override is None else None for value, override in attributes)])
    is_default_site = (
        sensor.site == DEFAULT_SITE or sensor.site == layout.resolve_sensor(sensor._replace(site=None)).site
    )
    return reported._replace(
        group=None if sensor.group == sensor.name else reported.group, site=None if is_default_site else reported.site
    )


def _regroup_sensors(pipeline: Pipeline, moved_rows: list[int]) -> list[str]:
    """Move the sensors `moved_rows` to the groups that they now name. Return the groups that start from nothing."""
    state, registry, slot = pipeline.state, pipeline.registry, pipeline.clock.closed_slot
    sensors, series = state[SENSORS], state[SERIES]
    moved = np.array([row for row in moved_rows if sensors["group"][row] != NO_ROW], np.intp)
    rows, known_groups = np.flatnonzero(np.isin(series["sensor"], moved)), set(state.group_names.values())
    _rename_whole_groups(state, moved)
    known_groups |= set(state.group_names.values())
    registry.assign_groups(moved, slot)
    series["group"][rows] = sensors["group"][series["sensor"][rows]]
    registry.assign_group_features(rows, slot)
    series["is_alerted"][rows] = state[GROUP_FEATURES]["is_alerted"][series["group_feature"][rows]]
    registry.free_unused_rows()
    return sorted(set(state.group_names.values()) - known_groups)


def _rename_whole_groups(state: State, moved: Indices) -> None:
    """A group whose sensors all move to one new name has only been renamed."""
    group_by_sensor = state[SENSORS]["group"]
    for group in np.unique(group_by_sensor[moved]).tolist():
        names = {str(state.sensor_by_row[row].group) for row in np.flatnonzero(group_by_sensor == group).tolist()}
        if len(names) == 1 and not names & set(state.group_names.values()):
            state.group_names[group] = names.pop()
