"""The history's rows in memory: one for each value, with the key of its series."""

import hashlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.detection.results import Annotations
from streamdiv.numerics.thinning import select_peak_rows

type Rows = NDArray[Any]

_ANNOTATION_FIELDS = {
    "time": "<i8",
    "value": "<f8",
    "scored_value": "<f4",
    "expected": "<f4",
    "lower": "<f4",
    "upper": "<f4",
    "flag": "u1",
    "check": "u1",
}
ROW = np.dtype([("key", "<i8"), *_ANNOTATION_FIELDS.items()])
FULL_RESOLUTION = 1
"""In microseconds, like every resolution. No row is dropped at this one."""


def compute_series_key(group: str, sensor: str, feature: str) -> int:
    """Return a 64-bit hash, which needs no table of series that would grow as sensors are replaced."""
    return _hash_names(group, sensor) ^ _hash_names(feature)


def _hash_names(*names: str | None) -> int:
    return int.from_bytes(hashlib.blake2b(ascii(names).encode(), digest_size=8).digest(), signed=True)


def build_rows(annotations: Annotations) -> Rows:
    rows = np.empty(len(annotations.time), ROW)
    for name in _ANNOTATION_FIELDS:
        rows[name] = getattr(annotations, name)
    sensor_indices, sensor_inverse = np.unique(annotations.sensor, return_inverse=True)
    feature_indices, feature_inverse = np.unique(annotations.feature, return_inverse=True)
    sensors = (annotations.sensors[index] for index in sensor_indices.tolist())
    sensor_keys = np.array([_hash_names(sensor.group, sensor.name) for sensor in sensors], np.int64)
    feature_keys = np.array([_hash_names(annotations.features[index]) for index in feature_indices.tolist()], np.int64)
    rows["key"] = sensor_keys[sensor_inverse] ^ feature_keys[feature_inverse]
    return rows


def merge_rows(parts: list[Rows], resolution: int) -> Rows:
    """Return the rows of `parts` sorted by key and time, with only each series' peaks in each bin of `resolution`."""
    rows = np.concatenate([np.empty(0, ROW), *parts], dtype=ROW)
    rows = rows.take(np.lexsort((rows["time"], rows["key"])))
    if resolution == FULL_RESOLUTION:
        return rows
    keys, bins = rows["key"], rows["time"] // resolution
    bin_indices = np.zeros(len(rows), np.intp)
    bin_indices[1:] = np.cumsum((keys[1:] != keys[:-1]) | (bins[1:] != bins[:-1]))
    return rows.take(select_peak_rows(rows, bin_indices))
