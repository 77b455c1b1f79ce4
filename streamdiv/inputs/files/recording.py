"""The sorted readings of a set of files, served in batches."""

from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime
from typing import Self

import numpy as np

from streamdiv.core.readings import Readings
from streamdiv.core.text import format_truncated_list
from streamdiv.inputs.files.errors import translate_duckdb_errors
from streamdiv.inputs.files.loading.catalog import Catalog
from streamdiv.inputs.files.report import ReadReport, ReportLine
from streamdiv.inputs.files.workspace import Workspace

_VALUES_PER_BATCH = 750_000  # 6 MB of float64
_MIN_VALUES_PER_ROW = 3  # limits the rows of a batch that has few features
_MAX_LISTED_SENSORS, _MAX_LISTED_FEATURES = 6, 30


class Recording:
    """A repeatable iterable of `Readings`, ordered by time and then by sensor name."""

    def __init__(
        self,
        workspace: Workspace,
        catalog: Catalog,
        report: ReadReport,
        row_count: int,
        span: tuple[datetime, datetime] | None,
    ) -> None:
        self.sensors, self.features, self.units = catalog.sensors, catalog.features, catalog.units
        self.start = span[0] if span else None
        self.end = span[1] if span else None
        self.decimal_comma = report.has_decimal_comma
        self._workspace, self._catalog, self._report, self._row_count = workspace, catalog, report, row_count
        self._reading_count: int | None = None
        value_count = catalog.feature_indices.shape[1]
        self._is_dense = value_count == len(self.features) and bool(
            (catalog.feature_indices == np.arange(value_count)).all()
        )
        """Every source stores every feature, in the order of `features`."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return "\n".join(f"{label}: {text}" for label, text in self.describe())

    def __len__(self) -> int:
        if self._reading_count is None:
            self._reading_count = sum(map(len, self))
        return self._reading_count

    def __bool__(self) -> bool:
        return self._row_count > 0

    def __iter__(self) -> Iterator[Readings]:
        return (batch for batch, _ in self.iter_with_progress())

    def iter_with_progress(self) -> Iterator[tuple[Readings, float]]:
        """Yield each batch, and the fraction of the recording that has been read."""
        batch_size = _VALUES_PER_BATCH // max(len(self.features), _MIN_VALUES_PER_ROW) + 1
        offset = 0
        while offset < self._row_count:
            batch = self._fetch_rows(offset, offset + batch_size)
            if offset + len(batch) < self._row_count:
                # The last reading may continue in the following rows, so it is deferred to the next batch.
                is_last_reading = (batch.time == batch.time[-1]) & (batch.sensor == batch.sensor[-1])
                batch = batch[: int(is_last_reading.argmax()) or len(batch)]
            offset += len(batch)
            yield _merge_rows(batch), offset / self._row_count

    def load(self) -> Readings:
        """Return all readings as one batch in memory."""
        return _merge_rows(self._fetch_rows(0, self._row_count))

    def describe(self) -> list[ReportLine]:
        """Return labeled lines that say how the files were read."""
        span = f"{self.start:%Y-%m-%d %H:%M:%S} to {self.end:%Y-%m-%d %H:%M:%S} UTC" if self else "no readings"
        suffixes = {name: f" ({unit})" for name, unit in self.units.items()}
        features = [name.removesuffix(suffix := suffixes.get(name, "")) + suffix for name in self.features]
        return [
            *self._report.format_decisions(),
            ("Span", span),
            ("Sensors", _format_counted_list([sensor.name for sensor in self.sensors], _MAX_LISTED_SENSORS)),
            ("Features", _format_counted_list(features, _MAX_LISTED_FEATURES)),
            *self._report.format_warnings(),
        ]

    def close(self) -> None:
        self._workspace.close()

    def _fetch_rows(self, start: int, stop: int) -> Readings:
        query = f"FROM readings WHERE rowid >= {start} AND rowid < {min(stop, self._row_count)}"
        with translate_duckdb_errors("the sorted readings"):
            result = self._workspace.database.execute(query).fetchnumpy()
        times, source_ids, *value_columns = map(np.asarray, result.values())
        if self._is_dense and value_columns:
            values = np.column_stack(value_columns)
        else:
            values = np.full((len(times), len(self.features) + 1), np.nan)  # the extra column absorbs index -1
            for index, column in enumerate(value_columns):
                values[np.arange(len(times)), self._catalog.feature_indices[source_ids, index]] = column
            values = np.ascontiguousarray(values[:, :-1])
        return Readings(times, self._catalog.sensor_indices[source_ids], values, self.sensors, self.features)


def _format_counted_list(names: list[str], max_count: int) -> str:
    return f"{len(names):,}: {format_truncated_list(names, max_count)}" if names else "0"


def _merge_rows(batch: Readings) -> Readings:
    """Merge the rows of each sensor and time into one reading, unless two of them have a value for the same feature."""
    is_first_row = np.ones(len(batch), bool)
    is_first_row[1:] = (batch.time[1:] != batch.time[:-1]) | (batch.sensor[1:] != batch.sensor[:-1])
    if is_first_row.all():
        return batch
    starts, reading_indices = np.flatnonzero(is_first_row), np.cumsum(is_first_row) - 1
    max_value_counts = np.add.reduceat(~np.isnan(batch.values), starts, dtype=np.intp).max(axis=1)
    if max_value_counts.max() <= 1:
        return replace(batch[starts], values=np.fmax.reduceat(batch.values, starts))
    # Conflicting rows remain separate readings, sorted by value so that the result is independent of the file's order.
    values, has_conflict = batch.values.copy(), max_value_counts[reading_indices] > 1
    conflicting = values[has_conflict]
    values[has_conflict] = conflicting[np.lexsort((*conflicting.T[::-1], reading_indices[has_conflict]))]
    starts = np.flatnonzero(is_first_row | has_conflict)
    return replace(batch[starts], values=np.fmax.reduceat(values, starts))
