import numpy as np
import pytest

from streamdiv import Sensor
from streamdiv.detection.pipeline import create_state
from streamdiv.detection.state import partitions
from streamdiv.detection.state.index import SensorCache
from streamdiv.detection.state.tables import NO_ROW
from streamdiv.detection.state.topology import GROUP_FEATURES, PEER_GROUP_COUNT, SERIES
from tests.detection.helpers import Site


def test_members_are_the_series_of_the_group():
    site = Site([2, 1, 3])
    members = [site.index.get_members(row).tolist() for row in site.group_features]
    assert members == [part.tolist() for part in np.split(site.series, [2, 3])]


@pytest.mark.parametrize("group_count", [1, 2, PEER_GROUP_COUNT + 1, PEER_GROUP_COUNT + 2, 40])
def test_peers_are_distinct_other_groups(group_count):
    site = Site([1] * group_count)
    for row in site.group_features:
        peers = [peer for peer in site.state[GROUP_FEATURES]["peers"][row] if peer != NO_ROW]
        assert len(peers) == len(set(peers)) == min(group_count - 1, PEER_GROUP_COUNT)
        assert set(peers) <= set(site.group_features) - {row}


def test_partitions_cover_every_series_once_and_split_no_group(monkeypatch):
    monkeypatch.setattr(partitions, "_MIN_PARTITION_SERIES", 4)
    site = Site([5, 3, 1, 4, 9])
    parts = [partition.sensor_series for partition in site.index.executor.partitions]
    assert len(parts) > 2
    assert sorted(np.concatenate(parts)) == sorted(site.series)
    assert sum(len(set(site.state[SERIES]["group"][rows])) for rows in parts) == 5


def test_updated_sensor_cache_equals_a_new_one():
    rng, state, cache = np.random.default_rng(0), create_state(), SensorCache()
    for _ in range(30):
        for row in rng.permutation(state.sensors.used_rows)[: rng.integers(3)].tolist():
            state.sensors.free_rows(np.array([row]))
            del state.sensor_by_row[row]
        for x in rng.random(rng.integers(5)).tolist():
            state.sensor_by_row[state.sensors.allocate_row()] = Sensor(str(x), group=str(rng.integers(3)), x=x, y=-x)
        cache.update(state)
        expected = sorted(state.sensor_by_row.values(), key=lambda sensor: (sensor.group, sensor.name))
        assert [state.sensor_by_row[row] for row in cache.rows_by_name] == expected
        assert cache.coordinates[cache.rows_by_name, 0].tolist() == [sensor.x for sensor in expected]
