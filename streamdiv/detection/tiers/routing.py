"""Which sensor is in which tier."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise

import numpy as np

from streamdiv.core.readings import Readings
from streamdiv.detection.ingest.outputs import CLOCK, SENSOR_CLOCKS
from streamdiv.detection.ingest.window_selection import choose_tier_window, find_unsuited_sensors
from streamdiv.detection.state.index import Index
from streamdiv.detection.state.slots import FOREVER, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import Indices, State, Table
from streamdiv.detection.state.topology import SERIES
from streamdiv.detection.window_detector import SensorKey
from streamdiv.numerics.jit import pin_signature


def assign_sensors(state: State, index: Index, windows: list[int]) -> bool:
    """Move the sensors whose window does not suit them, preferring the tiers' `windows`. Return whether any moved."""
    sensor_clocks, periods = state[SENSOR_CLOCKS], np.empty(len(state.sensors), np.int64)
    if not pin_signature(find_unsuited_sensors)(state[CLOCK], sensor_clocks, periods):
        return False
    site_window, previous_windows = int(state[CLOCK]["window"][0]), sensor_clocks["tier_window"].copy()
    unassign_sensors(state, np.flatnonzero((periods > 0) & (previous_windows > 0)))
    periods[previous_windows > 0] = 0
    periods[_find_fast_sensors_with_peers(state, index, periods, site_window)] = 0
    for row in sorted(np.flatnonzero(periods).tolist(), key=lambda row: periods[row]):
        if (window := choose_tier_window(int(periods[row]), [site_window, *windows])) != site_window:
            windows, sensor_clock = [*dict.fromkeys([*windows, window])], sensor_clocks[row]
            sensor_clock["tier_window"] = window
            sensor_clock["tier_times"] = sensor_clock["latest_time"] + state[CLOCK]["offset"][0], FOREVER
    return bool((sensor_clocks["tier_window"] != previous_windows).any())


def unassign_sensors(state: State, rows: Indices | None = None) -> None:
    """Return the sensors `rows`, or all that are in tiers, to the site's window."""
    sensor_clocks = state[SENSOR_CLOCKS]
    rows = np.flatnonzero(sensor_clocks["tier_window"]) if rows is None else rows
    sensor_clocks["tier_window"][rows] = 0
    sensor_clocks["tier_times"][rows, 1] = sensor_clocks["latest_time"][rows] + state[CLOCK]["offset"]


def has_used_tiers(state: State) -> bool:
    return bool((state[SENSOR_CLOCKS]["tier_times"] != NEVER).any())


def list_assigned_sensors(state: State) -> dict[int, set[SensorKey]]:
    """Return the sensors of each tier, by its window."""
    windows, sensors_by_window = state[SENSOR_CLOCKS]["tier_window"], defaultdict(set)
    for row in np.flatnonzero(windows).tolist():
        sensor = state.sensor_by_row[row]
        sensors_by_window[int(windows[row])].add((sensor.group, sensor.name))
    return sensors_by_window


def split_readings(state: State, readings: Readings, sensor_rows: Table) -> Iterator[tuple[int, Readings]]:
    """Yield the window of a tier and a run of its `readings`, whose sensors have the site's `sensor_rows`.

    The runs are in their order of arrival, so that the order of the alerts does not depend on the batches.
    """
    rows = sensor_rows[readings.sensor]
    windows = np.where(rows >= 0, state[SENSOR_CLOCKS]["tier_window"][rows], 0)
    indices = np.flatnonzero(windows)
    for start, stop in pairwise(np.flatnonzero(np.diff(windows[indices], prepend=0, append=0))):
        yield int(windows[indices[start]]), readings[indices[start:stop]]


def _find_fast_sensors_with_peers(state: State, index: Index, periods: Table, site_window: int) -> Indices:
    """Return the fast sensors that share a feature with one that stays. Peers are worth more than a short delay."""
    sensors, features = state[SERIES]["sensor"][index.sensor_series], state[SERIES]["feature"][index.sensor_series]
    is_staying = (periods[sensors] == 0) & (state[SENSOR_CLOCKS]["tier_window"][sensors] == 0)
    is_fast = WINDOW_SLOTS * periods[sensors] < site_window
    return np.asarray(sensors[is_fast & np.isin(features, features[is_staying])], np.intp)
