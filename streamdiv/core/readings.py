"""Readings as columns: the format in which every source passes data to the detector."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.errors import UserError
from streamdiv.core.times import to_micros


class Sensor(NamedTuple):
    """A sensor's identity and optional position. `name` needs to be unique only within `group`."""

    name: str
    group: str | None = None
    site: str | None = None
    x: float | None = None
    y: float | None = None
    lat: float | None = None
    lon: float | None = None


@dataclass(frozen=True, slots=True)
class Readings:
    """A batch of readings, in the order in which they arrived.

    Batches that share one `sensors` tuple (the same object) are faster to ingest.
    """

    time: NDArray[np.int64]
    """Microseconds since the epoch."""
    sensor: NDArray[np.int32]
    """Each reading's index into `sensors`."""
    values: NDArray[np.float64]
    """One row per reading, one column per feature. NaN marks an absent value, and infinity an invalid one."""
    sensors: tuple[Sensor, ...]
    features: tuple[str, ...]
    stamped: NDArray[np.bool_] | None = None
    """True where a reading had no timestamp, so that `time` is its arrival time."""

    def __post_init__(self) -> None:
        if self.values.shape != (len(self.time), len(self.features)) or len(self.sensor) != len(self.time):
            raise UserError(
                f"{len(self.time)} times and {len(self.features)} features do not match "
                f"{len(self.sensor)} sensor indices and values of shape {self.values.shape}"
            )

    def __len__(self) -> int:
        return len(self.time)

    def __getitem__(self, rows: slice | NDArray[np.bool_] | NDArray[np.intp]) -> Self:
        stamped = None if self.stamped is None else self.stamped[rows]
        return replace(self, time=self.time[rows], sensor=self.sensor[rows], values=self.values[rows], stamped=stamped)

    @classmethod
    def from_rows(cls, rows: Iterable[tuple[datetime | int, Sensor | str, Mapping[str, float]]]) -> Self:
        """Build a batch from `(time, sensor, {feature: value})` rows. `time` is an aware datetime or microseconds."""
        sensors: dict[Sensor, int] = {}
        features: dict[str, int] = {}
        times, indices, cell_rows, cell_columns, cell_values = [], [], [], [], []
        for row, (time, sensor, values) in enumerate(rows):
            times.append(to_micros(time) if isinstance(time, datetime) else time)
            indices.append(sensors.setdefault(Sensor(sensor) if isinstance(sensor, str) else sensor, len(sensors)))
            for feature, value in values.items():
                cell_rows.append(row)
                cell_columns.append(features.setdefault(feature, len(features)))
                cell_values.append(value)
        table = np.full((len(times), len(features)), np.nan)
        table[cell_rows, cell_columns] = cell_values
        return cls(np.array(times, np.int64), np.array(indices, np.int32), table, tuple(sensors), tuple(features))
