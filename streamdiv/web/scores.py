"""Scores as a grid of groups by time, downsampled for transfer and drawing."""

import base64
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.detection.results import Tick
from streamdiv.store.scores import compute_peak_scores

MAX_CELLS = 750_000
MIN_COLUMNS, MAX_COLUMNS = 24, 4000
MICROS_PER_MILLISECOND = 1000


def build_score_grid(ticks: Sequence[Tick], max_cells: int = MAX_CELLS) -> dict[str, Any]:
    """Downsample `ticks` to about `max_cells` cells. Each cell is the maximum of its ticks, so peaks are preserved.

    Column `c` covers the half-open interval from `start + c * step` to the next column, in milliseconds.
    """
    if not ticks:
        return {"groups": [], "start": 0, "step": 0, "columns": 0, "scores": ""}
    # Consecutive ticks share one tuple object, so each is visited once.
    group_count = len(set().union(*{id(tick.groups): tick.groups for tick in ticks}.values()))
    max_columns = min(max(max_cells // max(group_count, 1), MIN_COLUMNS), MAX_COLUMNS)
    times = np.array([tick.time for tick in ticks])
    start, step = int(times.min()), _compute_column_step(np.unique(times), max_columns)
    column_indices = ((times - start) // step).tolist()
    groups, grid = compute_peak_scores([(tick.groups, tick.scores) for tick in ticks], column_indices, sort_groups=True)
    return {
        "groups": list(groups),
        "start": start / MICROS_PER_MILLISECOND,
        "step": step / MICROS_PER_MILLISECOND,
        "columns": len(grid),
        "scores": base64.b64encode(grid.T.tobytes()).decode(),
    }


def _compute_column_step(times: NDArray[np.int64], max_columns: int) -> int:
    """Return the smallest multiple of the median tick interval that fits `times` into `max_columns` columns."""
    if len(times) == 1:
        return MICROS_PER_MILLISECOND
    spacing = int(np.sort(np.diff(times))[(len(times) - 1) // 2])
    return spacing * -(-int(times[-1] - times[0]) // (spacing * (max_columns - 1)))
