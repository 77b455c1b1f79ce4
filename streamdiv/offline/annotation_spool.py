"""Temporary storage for one site's annotations, so that a scan's memory does not grow with its recording."""

import tempfile
import weakref
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.errors import UserError
from streamdiv.detection.results import Annotations

ROW_TYPE = np.dtype(
    [
        ("series", np.int32),
        ("time", np.int64),
        ("value", np.float64),
        *((name, np.float32) for name in ("scored_value", "expected", "lower", "upper")),
        ("flag", np.uint8),
        ("check", np.uint8),
    ]
)
_ROWS_PER_CHUNK = 1_000_000  # 38 MB


class SeriesKey(NamedTuple):
    group: str
    sensor: str
    feature: str


class AnnotationSpool:
    """Rows of `ROW_TYPE` in a temporary file, which is deleted with this object. A pickle contains the rows."""

    def __init__(self) -> None:
        self.series: dict[SeriesKey, int] = {}
        """The value of the `series` field for each series, numbered from 0."""
        self.first_time, self.last_time = int(np.iinfo(np.int64).max), int(np.iinfo(np.int64).min)
        self._series_by_sensor: dict[str, list[SeriesKey]] = {}
        self._path: Path | None = None

    def __getstate__(self) -> tuple[list[SeriesKey], list[NDArray[Any]]]:
        return list(self.series), list(self.iter_rows())

    def __setstate__(self, state: tuple[list[SeriesKey], list[NDArray[Any]]]) -> None:
        AnnotationSpool.__init__(self)
        for key in state[0]:
            self._register_series(key)
        for rows in state[1]:
            self._write_rows(rows)

    def append(self, batches: Sequence[Annotations]) -> None:
        # Consecutive batches share their name tables until the site's sensors or features change.
        for _, run in groupby(batches, key=lambda batch: (id(batch.sensors), id(batch.features))):
            self._write_rows(self._convert_batches(list(run)))

    def iter_rows(self) -> Iterator[NDArray[Any]]:
        """Yield the rows in chunks, in the order in which they were appended."""
        if self._path:
            with self._path.open("rb") as file:
                while len(rows := np.fromfile(file, ROW_TYPE, _ROWS_PER_CHUNK)):
                    yield rows

    def find_series(self, groups: Iterable[str], sensors: Iterable[str]) -> list[tuple[SeriesKey, int]]:
        """Return each series, and its index, whose sensor is in `sensors` and whose group is in `groups`."""
        group_set = set(groups)
        keys = (key for sensor in sensors for key in self._series_by_sensor.get(sensor, ()))
        return [(key, self.series[key]) for key in keys if key.group in group_set]

    def compute_positions(self, series: NDArray[np.integer[Any]], times: NDArray[np.int64]) -> NDArray[np.float64]:
        """Map (series, time) to one axis, on which series `n` covers [n, n + 1). One search then serves all series."""
        fractions = (times.clip(self.first_time, self.last_time) - self.first_time) / (
            self.last_time - self.first_time + 1
        )
        return np.asarray(np.minimum(series + fractions, np.nextafter(series + 1.0, 0)))

    def _convert_batches(self, batches: list[Annotations]) -> NDArray[Any]:
        def concatenate_column(name: str, out: NDArray[Any] | None = None) -> NDArray[Any]:
            return np.concatenate([getattr(batch, name) for batch in batches], out=out)

        sensors, features = batches[0].sensors, batches[0].features
        feature_indices = concatenate_column("feature")
        feature_count = int(feature_indices.max(initial=0)) + 1
        codes = concatenate_column("sensor").astype(np.int64) * feature_count + feature_indices
        series_by_code = np.bincount(codes)  # several times as fast as the sort in `np.unique`
        unique_codes = np.flatnonzero(series_by_code)
        series_by_code[unique_codes] = [
            self._register_series(SeriesKey(str(sensors[sensor].group), sensors[sensor].name, features[feature]))
            for sensor, feature in (divmod(code, feature_count) for code in unique_codes.tolist())
        ]
        rows = np.empty(len(codes), ROW_TYPE)
        rows["series"] = series_by_code[codes]
        for name in (ROW_TYPE.names or ())[1:]:
            concatenate_column(name, out=rows[name])
        return rows

    def _register_series(self, key: SeriesKey) -> int:
        if key not in self.series:
            self.series[key] = len(self.series)
            self._series_by_sensor.setdefault(key.sensor, []).append(key)
        return self.series[key]

    def _write_rows(self, rows: NDArray[Any]) -> None:
        self.first_time = int(rows["time"].min(initial=self.first_time))
        self.last_time = int(rows["time"].max(initial=self.last_time))
        try:
            if not self._path:
                with tempfile.NamedTemporaryFile(prefix="streamdiv-annotations-", delete=False) as new_file:
                    self._path = Path(new_file.name)
                weakref.finalize(self, self._path.unlink, missing_ok=True)
            # The file is not kept open, as a scan may have more sites than the process may have open files.
            with self._path.open("ab") as file:
                file.write(rows.view(np.uint8).data)
        except OSError as error:
            raise UserError(
                f"cannot write a temporary file in {tempfile.gettempdir()}: {error.strerror}; "
                "set TMPDIR to a directory with more space"
            ) from None
