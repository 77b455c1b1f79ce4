"""Mapping the sensor and feature names of a batch to rows."""

import numpy as np

from streamdiv.core.layout import Layout
from streamdiv.core.readings import Readings, Sensor
from streamdiv.detection.ingest.admission import REJECTED, UNREGISTERED
from streamdiv.detection.ingest.outputs import CLOCK, FEATURE_USAGE, SENSOR_CLOCKS
from streamdiv.detection.ingest.parameters import PARAMETERS
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.state.hashing import get_sort_key, hash_exact_name, hash_name
from streamdiv.detection.state.tables import NO_ROW, Indices, State, Table
from streamdiv.detection.state.topology import FEATURES, SENSORS


def name_sensor(state: State, row: int, sensor: Sensor) -> None:
    """Give the sensor at `row` the identity `sensor`."""
    state.sensor_by_row[row] = sensor
    state[SENSORS]["salt"][row] = hash_name(str(sensor.group), sensor.name)
    state[SENSOR_CLOCKS]["fingerprint_salt"][row] = hash_exact_name(str(sensor.group), sensor.name)


class NameResolver:
    """Valid until the state's sensors or features are renamed or removed."""

    def __init__(self, state: State, settings: DetectionSettings, layout: Layout) -> None:
        self._state, self._settings, self._layout = state, settings, layout
        self._row_by_sensor_key = {(sensor.group, sensor.name): row for row, sensor in state.sensor_by_row.items()}
        self._row_by_feature = {name: row for row, name in state.feature_names.items()}
        self._row_by_group: dict[str, int] = {}
        self._sensor_cache: dict[Sensor, int] = {}
        self._batch_sensors: tuple[Sensor, ...] | None = None
        self._batch_features: tuple[str, ...] | None = None
        state[CLOCK]["sensor_count"] = len(self._row_by_sensor_key)
        self.has_temporary_rejections = False
        """Features of the current reading are rejected, but a later reading may evict others for them."""
        for row in np.flatnonzero(state.sensors.is_used & (state[SENSOR_CLOCKS]["fingerprint_salt"] == 0)).tolist():
            name_sensor(state, row, state.sensor_by_row[row])  # from a snapshot of an earlier format
        for row in state.feature_names:
            self._hash_feature(row)

    def resolve_names(self, readings: Readings) -> tuple[Table, Table]:
        """Return the rows of `readings.sensors` and of `readings.features`."""
        if readings.sensors is not self._batch_sensors:
            rows = [self._sensor_cache.get(sensor) or self._find_sensor_row(sensor) for sensor in readings.sensors]
            self._batch_sensors, self._sensor_rows = readings.sensors, np.array(rows, np.int32)
        if readings.features != self._batch_features:
            rows = [self._row_by_feature.get(name, UNREGISTERED) for name in readings.features]
            self._batch_features, self._feature_rows = readings.features, np.array(rows, np.int32)
        return self._sensor_rows, self._feature_rows

    def register_sensor(self, readings: Readings, sensor_index: int) -> bool:
        """Allocate a row for a sensor of `readings` if it is new. Return False if it is rejected at `max_sensors`."""
        if self._sensor_rows[sensor_index] == UNREGISTERED:
            self._sensor_rows[sensor_index] = self._allocate_sensor(readings.sensors[sensor_index])
        return bool(self._sensor_rows[sensor_index] != REJECTED)

    def find_stray_features(self, values: Table) -> Indices:
        """Return the features to evict for the new ones among a reading's `values`, if `max_features` requires it.

        A stray feature is on probation, and either came among more new features than these or has been absent for a
        window. So features that recur cannot evict each other in turn.
        """
        state, new_count = self._state, len(self._find_new_columns(values))
        if not new_count or len(state.feature_names) + new_count <= self._settings.max_features:
            return np.zeros(0, np.intp)
        usage, clock = state[FEATURE_USAGE], state[CLOCK][0]
        is_absent = (clock["elapsed_time"] - usage["last_seen"] > clock["window"]) & (clock["window"] > 0)
        is_stray = (usage["probation_readings"] > 0) & (is_absent | (usage["cohort_size"] > new_count))
        return np.setdiff1d(np.flatnonzero(is_stray), self._feature_rows[~np.isnan(values)])

    def register_features(self, readings: Readings, values: Table) -> list[str]:
        """Allocate rows for the new features among a reading's `values`. Return those rejected at `max_features`."""
        columns = sorted(self._find_new_columns(values), key=lambda column: get_sort_key(readings.features[column]))
        for column in columns:
            self._feature_rows[column] = self._allocate_feature(readings.features[column], len(columns))
        rejected = [readings.features[column] for column in columns if self._feature_rows[column] == REJECTED]
        self.has_temporary_rejections = bool(rejected and self._state[FEATURE_USAGE]["probation_readings"].any())
        return rejected

    def clear_temporary_rejections(self) -> None:
        self._feature_rows[self._feature_rows == REJECTED] = UNREGISTERED
        self.has_temporary_rejections = False

    def _find_new_columns(self, values: Table) -> list[int]:
        if UNREGISTERED not in self._feature_rows:
            return []
        is_new = (self._feature_rows == UNREGISTERED) & (np.abs(values) <= PARAMETERS.max_abs_value)
        return np.flatnonzero(is_new).tolist()

    def _find_sensor_row(self, sensor: Sensor) -> int:
        resolved = self._layout.resolve_sensor(sensor)
        row = self._row_by_sensor_key.get((resolved.group, resolved.name), UNREGISTERED)
        if row != UNREGISTERED:
            self._record_reported_sensor(row, sensor)
            if len(self._sensor_cache) <= 2 * len(self._row_by_sensor_key):
                self._sensor_cache[sensor] = row
        return row

    def _record_reported_sensor(self, row: int, reported: Sensor) -> None:
        if self._layout.sensors:
            self._state.reported_sensors[row] = reported

    def _allocate_sensor(self, reported: Sensor) -> int:
        state, sensor = self._state, self._layout.resolve_sensor(reported)
        key = sensor.group, sensor.name
        if key not in self._row_by_sensor_key and len(state.sensor_by_row) < self._settings.max_sensors:
            row = self._row_by_sensor_key[key] = state.sensors.allocate_row()
            state[CLOCK]["sensor_count"] = len(self._row_by_sensor_key)
            name_sensor(state, row, sensor)
            self._record_reported_sensor(row, reported)
            state[SENSORS]["group"][row] = self._find_group_row(
                str(sensor.group)
            )  # its late readings rewind that group
        return self._row_by_sensor_key.get(key, REJECTED)

    def _find_group_row(self, name: str) -> int:
        if len(self._row_by_group) != len(self._state.group_names):
            self._row_by_group = {name: row for row, name in self._state.group_names.items()}
        return self._row_by_group.get(name, NO_ROW)

    def _allocate_feature(self, name: str, cohort_size: int) -> int:
        state = self._state
        if name not in self._row_by_feature and len(state.feature_names) < self._settings.max_features:
            row = self._row_by_feature[name] = state.features.allocate_row()
            state.feature_names[row] = name
            usage = state[FEATURE_USAGE][row]
            usage["probation_readings"], usage["cohort_size"] = PARAMETERS.probation_readings, cohort_size
            usage["last_seen"] = state[CLOCK]["elapsed_time"][0]
            self._hash_feature(row)
        return self._row_by_feature.get(name, REJECTED)

    def _hash_feature(self, row: int) -> None:
        name = self._state.feature_names[row]
        self._state[FEATURES]["salt"][row] = hash_name(name)
        self._state[FEATURE_USAGE]["fingerprint_salt"][row] = hash_exact_name(name)
