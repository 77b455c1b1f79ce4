"""Look-up tables that are derived from the topology, and rebuilt when sensors join or leave."""

from bisect import bisect
from typing import NamedTuple

import numpy as np

from streamdiv.core.readings import Sensor
from streamdiv.detection.state.geometry import compute_morton_order, get_coordinates, project_coordinates
from streamdiv.detection.state.hashing import get_sort_key
from streamdiv.detection.state.partitions import Partition, PartitionExecutor, assign_partitions
from streamdiv.detection.state.tables import NO_ROW, Indices, State, Table, define_record
from streamdiv.detection.state.topology import (
    BLOCK_FEATURE_COUNT,
    COVARIATE_COUNT,
    FEATURE_BLOCKS,
    GROUP_FEATURES,
    PEER_GROUP_COUNT,
    SERIES,
)

_MAX_CACHED_EXECUTORS = 4
_FEATURE_RANGE = define_record(
    first=np.int32(0),
    count=np.int32(0),
    position=np.int32(0),  # of this series in the range
    group_count=np.int32(0),
)


class FeatureMembers(NamedTuple):
    """The sensor series of each feature."""

    ranges: Table
    """By series, the range of `series` that holds its feature."""
    series: Indices
    """Sorted by feature, and then with spatial neighbors adjacent."""


class SensorCache:
    """What the index needs of each `Sensor` object. An update reads only the sensors that are new or have changed."""

    def __init__(self) -> None:
        self._sensors: dict[int, Sensor] = {}
        self.rows_by_name = np.zeros(0, np.intp)
        self.coordinates = np.zeros((0, 4))
        """By row."""

    def update(self, state: State) -> None:
        sensors, known = state.sensor_by_row, self._sensors

        def get_key(row: int) -> tuple[str, ...]:
            return get_sort_key(sensors[row].group, sensors[row].name)

        new_rows = sorted((row for row, sensor in sensors.items() if known.get(row) is not sensor), key=get_key)
        kept_rows = self.rows_by_name[~np.isin(self.rows_by_name, [*new_rows, *(known.keys() - sensors.keys())])]
        indices = [bisect(kept_rows, get_key(row), key=get_key) for row in new_rows] if len(kept_rows) else 0
        self.rows_by_name, self._sensors = np.insert(kept_rows, indices, new_rows), sensors.copy()
        self.coordinates = np.resize(self.coordinates, (len(state.sensors), 4))
        self.coordinates[new_rows] = get_coordinates([sensors[row] for row in new_rows])


class Index:
    def __init__(self, state: State, threads: int | None, sensor_cache: SensorCache | None = None) -> None:
        self._state, self._threads = state, threads
        sensor_cache = sensor_cache or SensorCache()
        sensor_cache.update(state)
        series, used = state[SERIES], state.series.used_rows
        self.site_series = used[series["sensor"][used] == NO_ROW]
        self.sensor_series = rows = used[series["sensor"][used] != NO_ROW]
        self.features = series["feature"][self.site_series].astype(np.intp)

        self.series_by_sensor_feature = np.full((len(state.sensors), len(state.features)), NO_ROW, np.int32)
        self.series_by_sensor_feature[series["sensor"][rows], series["feature"][rows]] = rows
        group_features, owners = state[GROUP_FEATURES], series["group_feature"][used]
        self.series_by_group_feature = used[np.argsort(owners, kind="stable")]
        group_features["first_member"], group_features["member_count"] = _compute_ranges(owners, len(group_features))

        self.groups = np.array(sorted(state.group_names, key=lambda row: get_sort_key(state.group_names[row])), np.intp)
        self.group_names = tuple(state.group_names[group] for group in self.groups)
        self.positions = np.full((len(state.sensors), 2), np.nan)
        sensor_rows = np.fromiter(state.sensor_by_row, np.intp)
        self.positions[sensor_rows] = project_coordinates(sensor_cache.coordinates[sensor_rows])
        sensor_ranks = self._rank_sensors(sensor_cache.rows_by_name)
        self.reported_groups = group_features["group"].astype(np.intp)
        """Each group feature's group; for the site median of a feature that only one group has, that group."""
        self.feature_members = self._index_features(sensor_ranks)
        self.block_points = self._index_blocks(used, sensor_ranks)
        """One row per feature block and sensor, with the series on each axis."""
        self._series_counts = np.bincount(series["group"][used], minlength=len(state.groups))
        self.executor = self._create_executor(state.groups.is_used)
        self._executors: dict[bytes, PartitionExecutor] = {}

    def get_members(self, group_feature: int) -> Indices:
        """Return the series of `group_feature`."""
        row = self._state[GROUP_FEATURES][group_feature]
        return self.series_by_group_feature[row["first_member"] : row["first_member"] + row["member_count"]]

    def get_executor(self, group_mask: Table) -> PartitionExecutor:
        """Return the partitions of the groups that `group_mask` selects. Late groups use one mask for many slots."""
        key = group_mask.tobytes()
        self._executors[key] = executor = self._executors.pop(key, None) or self._create_executor(group_mask)
        if len(self._executors) > _MAX_CACHED_EXECUTORS:
            del self._executors[next(iter(self._executors))]
        return executor

    def _create_executor(self, group_mask: Table) -> PartitionExecutor:
        state, series = self._state, self._state[SERIES]
        partition_by_group = np.full(len(group_mask), NO_ROW)
        partition_by_group[group_mask] = assign_partitions(self._series_counts[group_mask])

        def split_rows(rows: Indices, group_by_row: Table) -> list[Indices]:
            numbers = partition_by_group[group_by_row[rows]]
            rows, numbers = rows[numbers != NO_ROW], numbers[numbers != NO_ROW]
            ends = np.cumsum(np.bincount(numbers, minlength=partition_by_group.max() + 1))
            return np.split(rows[np.argsort(numbers, kind="stable")], ends[:-1])

        scored_medians = self.site_series[self.feature_members.ranges["count"][self.site_series] > 1]
        partitions = []
        for sensor_series, medians, blocks in zip(
            split_rows(self.sensor_series, series["group"]),
            split_rows(scored_medians, series["group"]),
            split_rows(state.feature_blocks.used_rows, state[FEATURE_BLOCKS]["group"]),
            strict=True,
        ):
            rows = np.concatenate([sensor_series, medians])
            group_features = np.unique(series["group_feature"][rows]).astype(np.intp)
            partitions.append(Partition(sensor_series, rows, group_features, blocks))
        return PartitionExecutor(partitions, self._threads)

    def _rank_sensors(self, by_name: Indices) -> Indices:
        """Order the sensors by position and then by name, so that the order of arrival has no effect."""
        ranks = np.zeros(len(self._state.sensors), np.intp)
        ranks[by_name[compute_morton_order(self.positions[by_name])]] = np.arange(len(by_name))
        return ranks

    def _index_features(self, sensor_ranks: Indices) -> FeatureMembers:
        """List each feature's series, and choose the peers of each group feature."""
        series, group_features, rows = self._state[SERIES], self._state[GROUP_FEATURES], self.sensor_series
        by_feature = rows[np.lexsort((sensor_ranks[series["sensor"][rows]], series["feature"][rows]))]
        features, ranges = series["feature"][by_feature], np.zeros(len(series), _FEATURE_RANGE.dtype)
        group_features["peers"] = NO_ROW
        for site_series in self.site_series:
            start, stop = np.searchsorted(features, series["feature"][site_series] + np.arange(2))
            members = by_feature[start:stop]
            owners = series["group_feature"][members]
            ring = owners[np.sort(np.unique(owners, return_index=True)[1])]
            ranges[members] = ranges[site_series] = (start, stop - start, 0, len(ring))
            ranges["position"][members] = np.arange(len(members))
            group_features["is_site_wide"][series["group_feature"][site_series]] = len(ring) > 1
            if len(ring) == 1:
                self.reported_groups[series["group_feature"][site_series]] = group_features["group"][ring[0]]
            offsets = _choose_peer_offsets(len(ring))
            group_features["peers"][ring, : len(offsets)] = ring[(np.arange(len(ring))[:, None] + offsets) % len(ring)]
        return FeatureMembers(ranges, by_feature)

    def _index_blocks(self, rows: Indices, sensor_ranks: Indices) -> Table:
        """List the points of each feature block, and each series' covariates."""
        series, blocks = self._state[SERIES], self._state[FEATURE_BLOCKS]
        owners = self._state[GROUP_FEATURES][["block", "axis"]][series["group_feature"][rows]]
        ranks = np.where(series["sensor"][rows] == NO_ROW, 0, sensor_ranks[series["sensor"][rows]])
        keys, point_by_row = np.unique(owners["block"].astype(np.int64) << 32 | ranks, return_inverse=True)
        points = np.full((len(keys), BLOCK_FEATURE_COUNT), NO_ROW, np.int32)
        points[point_by_row, owners["axis"]] = rows
        blocks["first_point"], blocks["point_count"] = _compute_ranges(keys >> 32, len(blocks))
        other_axes = (owners["axis"][:, None] + np.arange(1, BLOCK_FEATURE_COUNT)) % BLOCK_FEATURE_COUNT
        covariates = points[point_by_row[:, None], other_axes]
        is_present, packed = covariates != NO_ROW, np.full_like(covariates, NO_ROW)
        packed[np.arange(COVARIATE_COUNT) < is_present.sum(axis=1, keepdims=True)] = covariates[is_present]
        series["covariate_indices"][rows] = packed
        return points


def _compute_ranges(owners: Table, owner_count: int) -> tuple[Indices, Indices]:
    """Return each owner's first index and item count in a list that is sorted by `owners`."""
    counts = np.bincount(owners, minlength=owner_count)
    return np.cumsum(counts) - counts, counts


def _choose_peer_offsets(group_count: int) -> Indices:
    """Return the offsets of a group's peers in the spatial order: half of them near, half spread over the site."""
    if group_count <= PEER_GROUP_COUNT + 1:
        return np.arange(1, group_count)
    near = np.arange(1, PEER_GROUP_COUNT // 4 + 1)
    far = np.linspace(len(near) + 1, group_count - len(near) - 1, PEER_GROUP_COUNT - 2 * len(near))
    return np.concatenate([near, -near, far.round().astype(np.intp)])
