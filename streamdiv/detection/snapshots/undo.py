"""Undoing a correction, by restoring the table rows that it replaced.

No stage takes part: the rows are found by comparing the tables before and after the correction.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import numpy as np
from numpy.lib.recfunctions import repack_fields

from streamdiv.core.errors import UserError
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.state.tables import Entity, Indices, State, Table, TableSpec
from streamdiv.detection.state.topology import SERIES, TABLES

MAX_RECORDS = 100
MAX_BYTES = 32 << 20
"""Of all records together, which is about 2,000 series. Every snapshot includes them."""


class SavedRows(NamedTuple):
    rows: Indices
    values: Table
    """Only the fields to restore, if the table has fields."""


class UndoRecord(NamedTuple):
    series: Indices
    identities: Table
    """Of each of `series`. They differ once a row has another sensor, group or signal type."""
    tables: dict[str, SavedRows]
    """By `TableSpec.key`."""

    @property
    def byte_count(self) -> int:
        return sum(saved.values.nbytes for saved in self.tables.values())

    def overlaps(self, other: UndoRecord) -> bool:
        shared_keys = self.tables.keys() & other.tables.keys()
        return any(np.isin(self.tables[key].rows, other.tables[key].rows).any() for key in shared_keys)


class UndoLog:
    def __init__(self, state: State, records: dict[str, UndoRecord]) -> None:
        self._state = state
        self.records = records
        """By correction id, oldest first."""

    @contextmanager
    def record_changes(self, correction_id: str | None, series: Indices) -> Iterator[None]:
        """Save what the block replaces in the rows of `series` and of their group features."""
        state = self._state
        rows = {Entity.SERIES: series, Entity.GROUP_FEATURE: np.unique(state[SERIES]["group_feature"][series])}
        specs = [spec for spec in state.arrays if spec.entity in rows]
        if correction_id is None or sum(len(rows[spec.entity]) * spec.blank.nbytes for spec in specs) > MAX_BYTES:
            yield
            return
        previous = {spec: state[spec][rows[spec.entity]] for spec in specs}
        yield
        changes = {spec.key: _select_changes(state, spec, rows[spec.entity], previous[spec]) for spec in specs}
        tables = {key: saved for key, saved in changes.items() if saved}
        self.records[correction_id] = UndoRecord(series, _read_identities(state, series), tables)
        while len(self.records) > MAX_RECORDS or sum(each.byte_count for each in self.records.values()) > MAX_BYTES:
            del self.records[next(iter(self.records))]

    def find_refusal(self, correction_id: str) -> str | None:
        """Return why the correction cannot be undone now, or None if it can."""
        if (record := self.records.get(correction_id)) is None:
            return (
                f"what it replaced is not kept. That is kept for the last {MAX_RECORDS} corrections, up to "
                f"{MAX_BYTES >> 20} MiB, until the detection settings or the window change"
            )
        if not self._is_current(record):
            return "one of its sensors has since expired, moved to another group or changed its kind of signal"
        ids = list(self.records)
        for later_id in reversed(ids[ids.index(correction_id) + 1 :]):
            if record.overlaps(later := self.records[later_id]) and self._is_current(later):
                return f"the later correction {later_id} changed the same group; undo that one first"
        return None

    def restore_rows(self, correction_id: str) -> None:
        if refusal := self.find_refusal(correction_id):
            raise UserError(f"correction {correction_id} cannot be undone: {refusal}")
        tables = {spec.key: table for spec, table in self._state.arrays.items()}
        for key, (rows, values) in self.records.pop(correction_id).tables.items():
            (tables[key][list(values.dtype.names)] if values.dtype.names else tables[key])[rows] = values

    def _is_current(self, record: UndoRecord) -> bool:
        return np.array_equal(record.identities, _read_identities(self._state, record.series))


def _read_identities(state: State, rows: Indices) -> Table:
    series = state[SERIES][rows]
    columns = [series[name] for name in ("sensor", "feature", "group", "group_feature", "salt", "start_slot")]
    return np.column_stack([*columns, state[SAMPLES]["signal_type"][rows]])


def _select_changes(state: State, spec: TableSpec, rows: Indices, previous: Table) -> SavedRows | None:
    """Return the part of `previous`, an earlier copy of `rows` of the table `spec`, that has been replaced since."""
    current = state[spec][rows]
    if not previous.dtype.names:
        is_changed = _compare_rows(previous, current)
        return SavedRows(rows[is_changed], previous[is_changed]) if is_changed.any() else None
    # In the topology, the registry and the open incidents own all other fields.
    fields = [field for field in previous.dtype.names if spec not in TABLES or field == "start_slot"]
    changes = {field: _compare_rows(previous[field], current[field]) for field in fields}
    if not (is_changed := np.any(list(changes.values()), axis=0)).any():
        return None
    # A field that is blank now was reset with the others, even if it was blank before. Any other was left alone.
    current, blank = current[is_changed], spec.allocate_array(1)
    fields = [
        field for field in fields if changes[field].any() or not _compare_rows(current[field], blank[field]).any()
    ]
    return SavedRows(rows[is_changed], repack_fields(previous[is_changed][fields]))


def _compare_rows(first: Table, second: Table) -> Table:
    """Return a mask of the rows that differ. NaN equals NaN."""
    if first.dtype.names:
        return np.asarray(np.any([_compare_rows(first[name], second[name]) for name in first.dtype.names], axis=0))
    is_different = (first != second) & ((first == first) | (second == second))
    return np.asarray(is_different.any(axis=tuple(range(1, first.ndim))))
