"""Labels stored in a column of the recording."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace

import numpy as np

from streamdiv.core.readings import Readings, Sensor
from streamdiv.offline.evaluation.events import Event, Label


@dataclass(frozen=True)
class RecordingWithoutColumn:
    """A re-iterable view of `recording` that hides `column` from the detector."""

    recording: Iterable[Readings]
    column: str

    def __iter__(self) -> Iterator[Readings]:
        for readings in self.recording:
            index = readings.features.index(self.column)
            features = readings.features[:index] + readings.features[index + 1 :]
            yield replace(readings, values=np.delete(readings.values, index, axis=1), features=features)


def read_label_column(
    recording: Iterable[Readings], column: str, resolved_sensors: Mapping[Sensor, Sensor]
) -> list[Event]:
    """Return one event per run of nonzero values of a sensor in `column`. A missing value counts as 0."""
    sensors = list(resolved_sensors.values())
    events = []
    for number, (start, end, index) in enumerate(sorted(_find_runs(recording, column, len(sensors))), 1):
        sensor = sensors[index]
        events.append(Event(str(number), None, [Label(str(sensor.site), str(sensor.group), sensor.name, start, end)]))
    return events


def _find_runs(recording: Iterable[Readings], column: str, sensor_count: int) -> Iterator[tuple[int, int, int]]:
    """Yield the start, end and sensor index of each run. A run may span batches."""
    open_run_starts: dict[int, int] = {}
    last_is_faulty, last_times = np.zeros(sensor_count, bool), np.zeros(sensor_count, np.int64)
    for readings in recording:
        order = np.argsort(readings.sensor, kind="stable")
        sensors, times = readings.sensor[order], readings.time[order]
        values = readings.values[order, readings.features.index(column)]
        is_faulty = np.isfinite(values) & (values != 0)
        is_first = np.diff(sensors, prepend=-1) != 0
        was_faulty = np.where(is_first, last_is_faulty[sensors], np.roll(is_faulty, 1))
        for row in np.flatnonzero(is_faulty != was_faulty):
            if is_faulty[row]:
                open_run_starts[sensors[row]] = int(times[row])
            else:
                yield open_run_starts.pop(sensors[row]), int(times[row]), sensors[row]
        is_last = np.roll(is_first, -1)
        last_is_faulty[sensors[is_last]], last_times[sensors[is_last]] = is_faulty[is_last], times[is_last]
    for index, start in open_run_starts.items():
        yield start, int(last_times[index]) + 1, index
