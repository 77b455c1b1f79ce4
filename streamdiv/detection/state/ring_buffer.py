"""The recent slots of every series. Each per-slot stage writes its own fields of a record for later stages to read."""

from typing import NamedTuple

import numpy as np

from streamdiv.detection.state.tables import NAN, Entity, Indices, Row, State, Table, TableSpec, define_record
from streamdiv.numerics.jit import inline_kernel

RING_BUFFER_SLOTS = 128

_SLOT_RECORD = define_record(
    slot=np.int32(-(2**31)),  # the low 32 bits
    value=NAN,  # written by sampling
    check=np.float32(0),  # written by health; the other fields by prediction
    expected=NAN,
    scale=NAN,
    residual=NAN,  # asinh((value - expected) / scale)
    conditional_residual=NAN,  # the part of `residual` that the sensor's other features do not explain
    flatline=NAN,  # how much less than usual the series moved
    jitter=NAN,  # how much more it moved than its peers and its other features explain
)
# Column-major, so that one slot of all series is contiguous.
SLOT_RECORDS = TableSpec(Entity.SERIES, "slots", np.array([_SLOT_RECORD] * RING_BUFFER_SLOTS), is_column_major=True)


class RecentSlots(NamedTuple):
    """The fields of `SLOT_RECORDS` by series and slot, oldest slot first; NaN where there is no value."""

    value: Table
    check: Table
    expected: Table
    scale: Table
    residual: Table
    conditional_residual: Table
    flatline: Table
    jitter: Table


@inline_kernel
def holds_slot(record: Row, slot: int) -> bool:
    return bool(record.slot == np.int32(slot))


@inline_kernel
def get_good_value(record: Row) -> float:
    """Return the value of `record`, or NaN if it is suspect or has failed a health check."""
    return float(record.value) if record.check == 0 else np.nan


@inline_kernel
def reset_slot_record(record: Row, slot: int, value: float) -> None:
    record.slot, record.value, record.check = np.int32(slot), value, 0
    record.expected = record.scale = np.nan
    record.residual = record.conditional_residual = record.flatline = record.jitter = np.nan


def read_recent_slots(state: State, rows: Indices, last_slot: int, slot_count: int = RING_BUFFER_SLOTS) -> RecentSlots:
    """Copy the `slot_count` slots up to `last_slot` of the series `rows`."""
    slots = np.arange(last_slot - slot_count + 1, last_slot + 1)
    records = state[SLOT_RECORDS].T.take(slots % RING_BUFFER_SLOTS * len(state.series) + rows[:, None])
    fields = records.view(np.float32).reshape(len(rows), slot_count, -1).astype(float)
    fields[records["slot"] != slots.astype(np.int32)] = np.nan
    return RecentSlots(*np.moveaxis(fields, 2, 0)[1:])


def clear_signals(state: State, row: int, first_slot: int, last_slot: int) -> None:
    """Remove the samples of the series `row` in a range of slots from every statistic."""
    slots = np.arange(max(first_slot, last_slot - RING_BUFFER_SLOTS + 1), last_slot + 1)
    for signal in "residual", "conditional_residual", "flatline", "jitter":
        state[SLOT_RECORDS][signal][row, slots % RING_BUFFER_SLOTS] = np.nan


def compute_nan_mean(values: Table, axis: int | None = None) -> Table:
    """Return the mean of the values that are not NaN, or zero if there are none."""
    is_known = values == values
    return np.asarray(np.where(is_known, values, 0).sum(axis) / np.maximum(is_known.sum(axis), 1))
