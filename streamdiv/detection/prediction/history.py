"""Each series' long history, downsampled to a few means per window. Faults are excluded."""

import math

import numpy as np

from streamdiv.detection.prediction.outputs import HISTORY_STRIDE
from streamdiv.detection.stage import RowSelection, Stage
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS, get_good_value, holds_slot
from streamdiv.detection.state.slots import NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import Entity, Floats, Indices, Row, Table, define_table
from streamdiv.detection.state.topology import SERIES
from streamdiv.numerics import simd
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel, noinline_kernel
from streamdiv.numerics.prefetch import CACHE_LINE_BYTES, prefetch
from streamdiv.numerics.simd import WIDTH

HISTORY_POINTS = 48 * WINDOW_SLOTS // HISTORY_STRIDE
_POINTS_PER_CACHE_LINE = CACHE_LINE_BYTES // 4

HISTORIES = define_table(
    Entity.SERIES,
    "history",
    head=np.int64(NEVER),  # the newest point, numbered from the epoch
    points=np.full(HISTORY_POINTS, np.nan, np.float32),  # a ring buffer
)


@leaf_kernel
def append_points(rows: Indices, series: Table, slot_records: Table, histories: Table, slot: int) -> None:
    """Append the point that ends at `slot` to the history of each of `rows`, if one ends there."""
    for row in rows[: 0 if slot % HISTORY_STRIDE else len(rows)]:
        total, count = 0.0, 0
        for earlier in range(slot - HISTORY_STRIDE + 1, slot + 1):
            record = slot_records[row, earlier % RING_BUFFER_SLOTS]
            if holds_slot(record, earlier) and not math.isnan(get_good_value(record)):
                total, count = total + record.value, count + 1
        if count and not series[row].is_learning_suspended:
            history, point = histories[row], slot // HISTORY_STRIDE
            for skipped in range(max(history.head + 1, point - HISTORY_POINTS), point):
                history.points[skipped % HISTORY_POINTS] = np.nan
            history.points[point % HISTORY_POINTS], history.head = total / count, max(history.head, point)


@inline_kernel
def prefetch_history(history: Row, last_point: int, length: int) -> None:
    """Prefetch what `copy_history` reads for `length` points."""
    position = last_point % HISTORY_POINTS
    for age in range(0, length + _POINTS_PER_CACHE_LINE, _POINTS_PER_CACHE_LINE):
        prefetch(history.points, (position - age if age <= position else position - age + HISTORY_POINTS,))
    prefetch(history.points, (-1,))  # `head`


@inline_kernel
def _copy_values(source: Floats, target: Floats) -> None:
    for i in range(0, len(source), WIDTH):
        simd.store_masked(target, (i,), len(source) - i, simd.load_masked(source, (i,), len(source) - i))


@noinline_kernel
def copy_history(history: Row, last_point: int, out: Floats) -> None:
    """Fill `out` with the points up to `last_point`, oldest first, and NaN where they are missing."""
    first_point = last_point + 1 - len(out)
    start = min(max(history.head + 1 - HISTORY_POINTS - first_point, 0), len(out))
    stop = min(max(history.head + 1 - first_point, 0), len(out))
    position = (first_point + start) % HISTORY_POINTS
    wrap = min(start + HISTORY_POINTS - position, stop)
    _copy_values(history.points[position : position + wrap - start], out[start:])
    _copy_values(history.points[: stop - wrap], out[wrap:])
    for i in range(start):
        out[i] = np.nan
    for i in range(stop, len(out)):
        out[i] = np.nan


@inline_kernel
def get_value(slot_records: Table, histories: Table, row: int, slot: int) -> float:
    """Return a series' value in `slot`: exact while the ring buffer holds it, and interpolated after that."""
    record = slot_records[row, slot % RING_BUFFER_SLOTS]
    if holds_slot(record, slot):
        return get_good_value(record)
    history, position = histories[row], (slot + (HISTORY_STRIDE - 1) / 2) / HISTORY_STRIDE
    point = math.floor(position)
    if not history.head - HISTORY_POINTS < point < history.head:
        return np.nan
    before, after = history.points[point % HISTORY_POINTS], history.points[(point + 1) % HISTORY_POINTS]
    return float(before + (position - point) * (after - before))


class HistoryRecorder(Stage):
    tables = (HISTORIES,)

    def plan_tasks(self, plan: Plan) -> None:
        tables = self.state[SERIES], self.state[SLOT_RECORDS], self.state[HISTORIES]
        plan.add_tasks(lambda partition: bind_kernel(append_points, partition.series, *tables))

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        self.state.reset_rows(rows.series, HISTORIES)

    def discard_since(self, rows: RowSelection, slot: int) -> None:
        for history in (self.state[HISTORIES][row] for row in rows.series):
            first_point = max(slot // HISTORY_STRIDE, history["head"] - HISTORY_POINTS + 1)
            history["points"][np.arange(first_point, history["head"] + 1) % HISTORY_POINTS] = np.nan
