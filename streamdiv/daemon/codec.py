"""The binary format of readings in the journal. All numbers are little-endian.

1. The header's length, in four bytes.
2. The header: a JSON list of the row count, the sensors and the features.
3. The times (int64) and the sensor indices (int32).
4. One bit for each row: `stamped`.
5. One bit for each cell: whether it has a value.
6. Those values (float64).
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

import numpy as np
from pydantic_core import from_json, to_json

from streamdiv.core.readings import Readings, Sensor

_LENGTH_BYTES = 4


def drop_unused_sensors(readings: Readings) -> Readings:
    """Return `readings` without the sensors that have no row in it."""
    used_indices, sensor_indices = np.unique(readings.sensor, return_inverse=True)
    if len(used_indices) == len(readings.sensors):
        return readings
    sensors = tuple([readings.sensors[index] for index in used_indices.tolist()])
    return replace(readings, sensor=sensor_indices.astype(np.int32), sensors=sensors)


def encode_readings(readings: Readings) -> bytes:
    header = to_json([len(readings), readings.sensors, readings.features])
    has_value = ~np.isnan(readings.values)
    stamped = np.zeros(len(readings), bool) if readings.stamped is None else readings.stamped
    columns = (
        readings.time.astype("<i8"),
        readings.sensor.astype("<i4"),
        np.packbits(stamped),
        np.packbits(has_value),
        readings.values[has_value].astype("<f8"),
    )
    return b"".join([len(header).to_bytes(_LENGTH_BYTES, "little"), header, *(column.tobytes() for column in columns)])


def decode_readings(body: bytes) -> Readings:
    offset = _LENGTH_BYTES + int.from_bytes(body[:_LENGTH_BYTES], "little")
    row_count, sensors, features = from_json(body[_LENGTH_BYTES:offset])
    cell_count, columns = row_count * len(features), []
    layout = ("<i8", row_count), ("<i4", row_count), ("u1", -(-row_count // 8)), ("u1", -(-cell_count // 8))
    for dtype, count in layout:
        columns.append(np.frombuffer(body, dtype, count, offset))
        offset += columns[-1].nbytes
    times, sensor_indices, stamped_bits, value_bits = columns
    values = np.full((row_count, len(features)), np.nan)
    has_value = np.unpackbits(value_bits, count=cell_count).view(bool).reshape(values.shape)
    values[has_value] = np.frombuffer(body[offset:], "<f8")
    return Readings(
        times.astype(np.int64),
        sensor_indices.astype(np.int32),
        values,
        tuple(map(Sensor._make, sensors)),
        tuple(features),
        np.unpackbits(stamped_bits, count=row_count).view(bool),
    )


def decode_batches(bodies: Iterable[bytes]) -> Iterator[Readings]:
    """Decode `bodies`, merging consecutive batches that have the same features.

    A detector has a fixed cost for each call, and its output does not depend on batch boundaries.
    """
    for _, batches in groupby(map(decode_readings, bodies), key=lambda readings: readings.features):
        yield _concatenate_batches(list(batches))


def _concatenate_batches(batches: Sequence[Readings]) -> Readings:
    if len(batches) == 1:
        return batches[0]
    indices: dict[Sensor, int] = {}
    sensor_columns = [
        np.array([indices.setdefault(sensor, len(indices)) for sensor in batch.sensors], np.int32)[batch.sensor]
        for batch in batches
    ]
    return Readings(
        np.concatenate([batch.time for batch in batches]),
        np.concatenate(sensor_columns),
        np.concatenate([batch.values for batch in batches]),
        tuple(indices),
        batches[0].features,
        np.concatenate([batch.stamped for batch in batches if batch.stamped is not None]),
    )
