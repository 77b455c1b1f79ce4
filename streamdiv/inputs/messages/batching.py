"""Conversion of decoded rows to columnar `Readings`."""

from itertools import chain

import numpy as np

from streamdiv.core.readings import Readings, Sensor
from streamdiv.inputs.messages.scalars import INVALID_VALUE

type Row = tuple[int, bool, Sensor, dict[str, float]]
"""The time, whether it derives from the arrival time, the sensor, and the values by feature."""

# A table that exceeds both limits is split, so that messages with unrelated features do not take quadratic memory.
_MAX_UNSPLIT_CELLS = 2**16
_MAX_CELLS_PER_VALUE = 16


def build_batches(rows: list[Row]) -> list[Readings]:
    """Convert `rows` to one batch, or to several consecutive ones if a single table would be large and sparse."""
    if not rows:
        return []
    times, stamped, sensors, row_values = zip(*rows, strict=True)
    names = [*chain.from_iterable(row_values)]
    column_by_name = {name: column for column, name in enumerate(dict.fromkeys(names))}
    if len(rows) * len(column_by_name) > max(_MAX_UNSPLIT_CELLS, _MAX_CELLS_PER_VALUE * len(names)):
        middle = len(rows) // 2
        return build_batches(rows[:middle]) + build_batches(rows[middle:])

    values = np.fromiter(chain.from_iterable(map(dict.values, row_values)), np.float64, len(names))
    values[~np.isfinite(values)] = INVALID_VALUE
    table = np.full((len(rows), len(column_by_name)), np.nan)
    columns = np.fromiter(map(column_by_name.__getitem__, names), np.intp, len(names))
    table[np.arange(len(rows)).repeat([*map(len, row_values)]), columns] = values

    index_by_sensor: dict[Sensor, int] = {}
    indices = np.array([index_by_sensor.setdefault(sensor, len(index_by_sensor)) for sensor in sensors], np.int32)
    mask = np.array(stamped) if any(stamped) else None
    return [Readings(np.array(times, np.int64), indices, table, tuple(index_by_sensor), tuple(column_by_name), mask)]
