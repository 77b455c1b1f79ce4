"""Calibrated scores, as later stages see them."""

import numpy as np

from streamdiv.detection.state.slots import NEVER
from streamdiv.detection.state.tables import NAN, Entity, Indices, State, define_table
from streamdiv.detection.statistics.table import PER_SLOT_STATISTICS, RAW_SCORES, STATISTIC_COUNT
from streamdiv.numerics.jit import inline_kernel

MIN_TICKS = 12  # that a statistic must have learned from before it is scored
_MINOR_MARGIN = 0.1  # a capped score stays this close below 1

SCORES = define_table(
    Entity.GROUP_FEATURE,
    "scores",
    score=NAN,  # the highest of `by_statistic`
    by_statistic=np.full(STATISTIC_COUNT, np.nan, np.float32),
    thresholds=np.full(STATISTIC_COUNT, np.inf, np.float32),  # the raw scores that give 1
    is_minor=np.False_,  # its fault is too small to matter
    divisor=np.float32(1),  # by which the usual pattern of this hour lowers the score; infinite during the warm-up
    is_joint=np.False_,  # the joint model gives the score, in place of the statistics
    tick_counts=np.zeros(STATISTIC_COUNT, np.int32),  # learned from
)
GROUP_SCORES = define_table(Entity.GROUP, "score", score=np.float64(np.nan), slot=np.int64(NEVER))


@inline_kernel
def cap_score(score: float) -> float:
    """Map a `score` of 1 or more, which must not alert, to just below 1. Scores keep their order."""
    return 1 - _MINOR_MARGIN / score


def clear_slot_maxima(state: State, rows: Indices | int) -> None:
    """Discard what the per-slot statistics of the group features `rows` have seen since the last tick."""
    for statistic in PER_SLOT_STATISTICS:
        state[RAW_SCORES][rows, statistic] = 0


def override_score(state: State, row: int, score: float) -> None:
    """Replace the score of a group feature whose anomaly is explained by another one's."""
    state[SCORES]["score"][row] = score
    clear_slot_maxima(state, row)


def set_minor(state: State, row: int, is_minor: bool) -> None:
    state[SCORES]["is_minor"][row] = is_minor
