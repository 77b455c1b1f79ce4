"""Allocating rows for the series that join, and freeing the rows of those that leave."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from streamdiv.core.times import DAY
from streamdiv.detection.ingest.buffer import drop_pending_values, get_pending_values
from streamdiv.detection.ingest.outputs import GROUP_CURSORS, SENSOR_CLOCKS, SiteClock
from streamdiv.detection.sampling.outputs import INTERVALS
from streamdiv.detection.stage import RowSelection, Stage
from streamdiv.detection.state.hashing import get_sort_key, hash_name
from streamdiv.detection.state.index import Index
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Indices, State, Table
from streamdiv.detection.state.topology import (
    BLOCK_FEATURE_COUNT,
    FEATURE_BLOCKS,
    FEATURES,
    GROUP_FEATURES,
    GROUPS,
    SENSORS,
    SERIES,
    SITE_GROUP,
)


class RegistryParameters(NamedTuple):
    small_site_sensors: int = 1_000
    """On a larger site a new sensor gets its series only from its second slot on, so that one-off ids cost little."""
    max_wait_slots: int = 2 * HOP_SLOTS
    """There it also waits for a tick, so that newcomers share one rebuild of the index, but no longer than this."""
    established_readings: int = 8
    """A series with fewer readings expires after `transient_windows`."""
    transient_windows: int = 16
    retention: int = 30 * DAY
    """Microseconds without a reading after which a series expires, or `retention_windows` if that is longer."""
    retention_windows: int = 200


PARAMETERS = RegistryParameters()
_SALT_MASK = 2**31 - 1
_NO_ROWS = np.zeros(0, np.intp)


class RowRegistry:
    """After any change here, the index must be rebuilt."""

    def __init__(self, state: State, stages: Sequence[Stage]) -> None:
        self._state, self._stages, self._clock = state, stages, SiteClock(state)

    def register_series(self, index: Index, values: Table, slot: int) -> bool:
        """Create series for those `values` of `slot` that have none. Return whether any was created."""
        state, sensors, lookup = self._state, self._state[SENSORS], index.series_by_sensor_feature
        has_series = (values["sensor"] < lookup.shape[0]) & (values["feature"] < lookup.shape[1])
        has_series[has_series] = lookup[values["sensor"][has_series], values["feature"][has_series]] != NO_ROW
        new = values[~has_series]
        sensors["first_slot"][new["sensor"]] = np.minimum(sensors["first_slot"][new["sensor"]], slot)
        if np.count_nonzero(sensors["first_slot"] <= slot) > PARAMETERS.small_site_sensors:
            waited_slots = slot - sensors["first_slot"][new["sensor"]]
            if slot % HOP_SLOTS and waited_slots.max() < PARAMETERS.max_wait_slots:
                return False
            new = new[waited_slots > 0]

        def get_pair_key(pair: tuple[int, int]) -> tuple[str, ...]:
            sensor = state.sensor_by_row[pair[0]]  # by name, so that rows do not depend on the order of arrival
            return get_sort_key(sensor.group, sensor.name, state.feature_names[pair[1]])

        pairs = sorted(set(zip(new["sensor"].tolist(), new["feature"].tolist(), strict=True)), key=get_pair_key)
        if not pairs:
            return False
        sensor_rows, feature_rows = np.array(pairs).T
        self.assign_groups(np.unique(sensor_rows), slot)
        site_series = self._register_site_series(feature_rows, slot)
        rows = state.series.allocate_rows(len(pairs))
        series = state[SERIES]
        series["sensor"][rows], series["feature"][rows] = sensor_rows, feature_rows
        series["group"][rows], series["site_series"][rows] = sensors["group"][sensor_rows], site_series[feature_rows]
        series["salt"][rows] = (sensors["salt"][sensor_rows] ^ state[FEATURES]["salt"][feature_rows]) & _SALT_MASK
        series["start_slot"][rows] = slot
        self._initialize_rows(RowSelection(rows, _NO_ROWS))
        self.assign_group_features(rows, slot)
        return True

    def assign_groups(self, sensor_rows: Indices, slot: int) -> None:
        """Put `sensor_rows` into the groups that they name, creating those that are new."""
        state = self._state
        row_by_name = {name: row for row, name in state.group_names.items()}
        names = [str(state.sensor_by_row[row].group) for row in sensor_rows]
        new_names = sorted(set(names) - row_by_name.keys(), key=get_sort_key)
        rows = state.groups.allocate_rows(len(new_names))
        row_by_name.update(zip(new_names, rows.tolist(), strict=True))
        state.group_names.update(zip(rows.tolist(), new_names, strict=True))
        cursors = state[GROUP_CURSORS]
        cursors["closed_slot"][rows], cursors["limit_slot"][rows] = slot, self._clock.closed_slot
        cursors["is_active"][rows], state[GROUPS]["start_slot"][rows] = True, slot
        state[SENSORS]["group"][sensor_rows] = [row_by_name[name] for name in names]

    def assign_group_features(self, series_rows: Indices, slot: int) -> None:
        """Put `series_rows` into their group features, creating those and the feature blocks that are missing."""
        state, groups = self._state, self._state[SERIES]["group"][series_rows]
        used = np.flatnonzero(state.group_features.is_used & np.isin(state[GROUP_FEATURES]["group"], groups))
        blocks = np.flatnonzero(state.feature_blocks.is_used & np.isin(state[FEATURE_BLOCKS]["group"], groups))
        row_by_key = dict(zip(state[GROUP_FEATURES][["group", "feature"]][used].tolist(), used.tolist(), strict=True))
        taken_axes = set(state[GROUP_FEATURES][["block", "axis"]][used].tolist())
        keys = state[SERIES][["group", "feature"]][series_rows].tolist()
        new_keys = list(dict.fromkeys(key for key in keys if key not in row_by_key))
        new_rows = state.group_features.allocate_rows(len(new_keys))
        row_by_key.update(zip(new_keys, new_rows.tolist(), strict=True))
        state[SERIES]["group_feature"][series_rows] = [row_by_key[key] for key in keys]

        free_axes: dict[int, list[tuple[int, int]]] = {}
        for block in blocks.tolist():
            axes = [(block, axis) for axis in range(BLOCK_FEATURE_COUNT) if (block, axis) not in taken_axes]
            free_axes.setdefault(int(state[FEATURE_BLOCKS]["group"][block]), []).extend(axes)
        for row, (group, feature) in zip(new_rows, new_keys, strict=True):
            if not free_axes.get(group):
                block = state.feature_blocks.allocate_row()
                state[FEATURE_BLOCKS][block] = (group, hash_name(state.group_names.get(group, "")) & _SALT_MASK, 0, 0)
                free_axes[group] = [(block, axis) for axis in range(BLOCK_FEATURE_COUNT)]
            group_feature = state[GROUP_FEATURES][row]
            group_feature["group"], group_feature["feature"], group_feature["start_slot"] = group, feature, slot
            group_feature["block"], group_feature["axis"] = free_axes[group].pop(0)
        self._initialize_rows(RowSelection(_NO_ROWS, new_rows))

    def expire_series(self, index: Index, slot: int, min_retention: int) -> bool:
        """Free the series that have long had no reading, and their sensors. Return whether anything was freed.

        Time in which the detector was not listening does not count. Nothing expires within `min_retention`
        microseconds.
        """
        state, clock, rows = self._state, self._clock, index.sensor_series
        intervals = state[INTERVALS][rows]
        transient_retention = max(PARAMETERS.transient_windows * clock.window, min_retention)
        retention_slots = max(PARAMETERS.retention_windows * WINDOW_SLOTS, clock.to_slots(PARAMETERS.retention))
        idle_slots = slot - np.maximum(intervals["last_reading_slot"], clock.record["resume_slot"])
        is_transient = intervals["reading_count"] < PARAMETERS.established_readings
        is_expired = idle_slots > np.where(is_transient, clock.to_slots(transient_retention), retention_slots)
        is_needed = np.zeros(len(state.sensors), bool)
        is_needed[state[SERIES]["sensor"][rows[~is_expired]]] = True
        is_needed[get_pending_values(state)["sensor"]] = True
        is_recent = clock.record["elapsed_time"] - state[SENSOR_CLOCKS]["last_seen"] <= transient_retention
        is_recent[state[SERIES]["sensor"][rows]] = False
        is_needed |= is_recent  # and yet without a series
        idle_sensors = np.flatnonzero(state.sensors.is_used & ~is_needed)
        if not is_expired.any() and not len(idle_sensors):
            return False
        state.series.free_rows(rows[is_expired])
        self.remove_sensors(idle_sensors)
        self.free_unused_rows()
        return True

    def remove_sensors(self, rows: Indices) -> None:
        """Free the sensors `rows`, their series and their pending values. Call `free_unused_rows` afterwards."""
        state = self._state
        drop_pending_values(state, "sensor", rows)
        state.series.free_rows(np.flatnonzero(np.isin(state[SERIES]["sensor"], rows)))
        state.sensors.free_rows(rows)
        for row in rows.tolist():
            del state.sensor_by_row[row]
            state.reported_sensors.pop(row, None)

    def remove_features(self, rows: Indices) -> None:
        """Free the features `rows`, their series and their pending values."""
        drop_pending_values(self._state, "feature", rows)
        self._state.series.free_rows(np.flatnonzero(np.isin(self._state[SERIES]["feature"], rows)))
        self.free_unused_rows()

    def free_unused_rows(self) -> None:
        """Free the site medians, group features, blocks, groups and features that have no sensor series left."""
        state, series = self._state, self._state[SERIES]
        live_features = series["feature"][state.series.is_used & (series["sensor"] != NO_ROW)]
        features = np.setdiff1d(
            state.features.used_rows, np.union1d(live_features, get_pending_values(state)["feature"])
        )
        state.series.free_rows(np.flatnonzero(state.series.is_used & ~np.isin(series["feature"], live_features)))
        state.group_features.free_rows(np.setdiff1d(state.group_features.used_rows, series["group_feature"]))
        state.feature_blocks.free_rows(np.setdiff1d(state.feature_blocks.used_rows, state[GROUP_FEATURES]["block"]))
        groups = np.setdiff1d(state.groups.used_rows, np.append(state[SENSORS]["group"], SITE_GROUP))
        state.groups.free_rows(groups)
        state.features.free_rows(features)
        for names, rows in (state.group_names, groups), (state.feature_names, features):
            for row in rows.tolist():
                del names[row]

    def _register_site_series(self, features: Indices, slot: int) -> Indices:
        """Create the missing site median series of `features`. Return that series for every feature row."""
        state = self._state
        existing = np.flatnonzero(state.series.is_used & (state[SERIES]["sensor"] == NO_ROW))
        row_by_feature = np.full(len(state.features), NO_ROW)
        row_by_feature[state[SERIES]["feature"][existing]] = existing
        missing = set(features[row_by_feature[features] == NO_ROW].tolist())
        new = sorted(missing, key=lambda row: get_sort_key(state.feature_names[row]))
        rows = row_by_feature[new] = state.series.allocate_rows(len(new))
        series = state[SERIES]
        series["group"][rows], series["feature"][rows], series["site_series"][rows] = SITE_GROUP, new, rows
        series["salt"][rows] = state[FEATURES]["salt"][new] & _SALT_MASK
        if new:
            self.assign_group_features(rows, slot)
        return row_by_feature

    def _initialize_rows(self, rows: RowSelection) -> None:
        for stage in self._stages:
            stage.initialize_rows(rows)
