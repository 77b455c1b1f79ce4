"""A bounded score history at three resolutions: every tick, the peak of each minute, and the peak of each hour."""

import json
import zlib
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.times import HOUR, SECOND
from streamdiv.detection.results import Tick
from streamdiv.store.database import Transaction
from streamdiv.store.records import ScoreHistory, detect_corruption

MAX_ROWS = 1500
"""For each site and step: a day of minutes, and two months of hours."""
_TICK_STEP = 1
_STEPS = (_TICK_STEP, 60 * SECOND, HOUR)
_MAX_TIME = 2**62

type ScoreRow = tuple[tuple[str, ...], NDArray[np.floating[Any]]]
"""Group names, and a score for each."""


def compute_peak_scores(
    rows: Sequence[ScoreRow], bin_indices: Sequence[int], *, sort_groups: bool = False
) -> tuple[tuple[str, ...], NDArray[np.float32]]:
    """Return the union of the groups in `rows`, and a (bin, group) table of their highest scores.

    `bin_indices` assigns each row to a time bin, numbered from 0. A cell without a score is NaN. Groups are in order
    of first appearance unless `sort_groups` is set.
    """
    # Consecutive rows share one tuple object, and hashing a tuple is linear in its length.
    group_tuples = {id(groups): groups for groups, _ in rows}
    names = dict.fromkeys(group for groups in group_tuples.values() for group in groups)
    column_by_group = {group: column for column, group in enumerate(sorted(names) if sort_groups else names)}
    columns = {key: np.array([column_by_group[g] for g in groups], np.intp) for key, groups in group_tuples.items()}
    table = np.full((max(bin_indices) + 1, len(names)), np.nan, "<f4")
    for (groups, scores), bin_index in zip(rows, bin_indices, strict=True):
        cells = bin_index, columns[id(groups)]
        table[cells] = np.fmax(table[cells], scores)
    return tuple(column_by_group), table


def record_ticks(transaction: Transaction, site: str, ticks: Sequence[Tick]) -> None:
    """Merge `ticks` into the history at each resolution, and delete the rows beyond `MAX_ROWS`."""
    with np.errstate(over="ignore"):
        rows = [(tick.groups, tick.scores.astype("<f4")) for tick in ticks]
    for step in _STEPS:
        rows_by_end_time: dict[int, list[ScoreRow]] = {}
        for tick, row in zip(ticks, rows, strict=True):
            rows_by_end_time.setdefault(-(-tick.time // step) * step, []).append(row)
        for time in sorted(rows_by_end_time)[-MAX_ROWS:]:
            _merge_peaks(transaction, (site, step, time), rows_by_end_time[time])
        transaction.execute(
            "DELETE FROM scores WHERE site = ? AND step = ? AND time <= "
            "(SELECT time FROM scores WHERE site = ? AND step = ? ORDER BY time DESC LIMIT 1 OFFSET ?)",
            (site, step, site, step, MAX_ROWS),
        )


def _merge_peaks(transaction: Transaction, key: tuple[str, int, int], new_rows: list[ScoreRow]) -> None:
    stored = transaction.execute("SELECT group_names, peaks FROM scores WHERE site = ? AND step = ? AND time = ?", key)
    rows = [*new_rows, *(_decode_row(*key, *row) for row in stored.fetchall())]
    groups, table = compute_peak_scores(rows, [0] * len(rows))
    transaction.execute(
        "INSERT INTO scores VALUES (?, ?, ?, ?, ?) "
        "ON CONFLICT (site, step, time) DO UPDATE SET group_names = excluded.group_names, peaks = excluded.peaks",
        (*key, _encode_groups(groups), table.tobytes()),
    )


def read_history(
    transaction: Transaction, site: str, since: int | None, until: int | None, points: int
) -> ScoreHistory:
    """Read the finest resolution that covers `since`, downsampled to at most `points` rows."""
    since, until = -_MAX_TIME if since is None else since, _MAX_TIME if until is None else until
    for step in _STEPS:
        row_count, first_time, last_time = transaction.execute(
            "SELECT count(*), min(time), max(time) FROM scores WHERE site = ? AND step = ?", (site, step)
        ).fetchone()
        if step == _TICK_STEP:
            last_tick_time = last_time
        if row_count < MAX_ROWS or first_time <= since:
            break
    stored = transaction.execute(
        "SELECT time, group_names, peaks FROM scores "
        "WHERE site = ? AND step = ? AND time >= ? AND time < ? ORDER BY time",
        (site, step, since, until + step),
    ).fetchall()
    if not stored:
        return ScoreHistory(np.empty(0, np.int64), (), np.empty((0, 0), np.float32))
    rows = [_decode_row(site, step, *row) for row in stored]
    stride = -(-len(rows) // max(points, 1))
    groups, table = compute_peak_scores(rows, [index // stride for index in range(len(rows))])
    last_indices = np.minimum(np.arange(1, len(table) + 1) * stride, len(rows)) - 1
    times = np.array([row[0] for row in stored], np.int64)[last_indices]
    return ScoreHistory(np.minimum(times, last_tick_time), groups, table)


def _decode_row(site: str, step: int, time: int, names: bytes, peaks: bytes) -> ScoreRow:
    with detect_corruption("scores", site=site, step=step, time=time):
        groups = _decode_groups(names)
        return groups, np.frombuffer(peaks, "<f4").reshape(len(groups))


@lru_cache(maxsize=16)
def _encode_groups(groups: tuple[str, ...]) -> bytes:
    return zlib.compress(json.dumps(groups).encode())


@lru_cache(maxsize=16)
def _decode_groups(names: bytes) -> tuple[str, ...]:
    return tuple(json.loads(zlib.decompress(names)))
