"""The state of one joint model. Its size depends on its series, so all blocks share one table as their memory."""

from functools import cache
from typing import NamedTuple

import numpy as np

from streamdiv.density.arrays import KdeArrays, allocate_kde_arrays
from streamdiv.detection.state.slots import NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Entity, Indices, Row, State, Table, TableSpec, define_record

ADAPTING, LONG = range(2)  # the references
LEVEL, INNOVATION, BREADTH = range(3)  # the distances of a row; the first two are also its errors
MAX_BLOCK_SIZE = 64  # the cost of a row is quadratic in it
BUFFER_ROWS = 2 * WINDOW_SLOTS
SAMPLE_ROWS = 256  # bounds the cost of a divergence
CALIBRATION_TICKS = 1536  # several days at usual windows, so that a calm night is not taken for the whole
SPAN_ROWS = WINDOW_SLOTS // 3  # a mean of these shows a shift of one deviation; a longer span delays the recovery
ROWS, SPANS = range(2)  # what a KDE is of
STATISTIC_COUNT = 7
DISTANCE, ADAPTING_DISTANCE, UNCAPPED_DISTANCE = range(3)
DIVERGENCE, ROW_DENSITY, SPAN_DENSITY, LOCAL_DISTANCE = range(3, STATISTIC_COUNT)
WINDOW_STATISTICS = slice(DIVERGENCE, LOCAL_DISTANCE)  # of many rows
_KDE_AXES, _KDE_CELLS = 2, 48

BLOCK_MEMORY = TableSpec(Entity.SITE, "joint_blocks", np.array(0, np.int64))  # each block starts with its size


@cache
def _define_block(size: int) -> Table:
    """Return a blank block of `size` series. A row holds their values in one slot, and then in the slot before."""
    reference = define_record(
        weight=np.float64(0),
        sums=np.zeros(2 * size),  # of the rows, less `origin`
        products=np.zeros((2 * size, 2 * size)),
        batch_products=np.zeros((size, size)),  # of the means of the rows that were learned together
        sample=np.zeros((SAMPLE_ROWS, size), np.float32),  # a uniform sample of the learned values
        span_means=np.zeros((SAMPLE_ROWS, size), np.float32),  # of the rows around each of those
        learned_count=np.int64(0),
    )
    return define_record(
        size=np.int64(size),
        id=np.int64(0),
        group=np.int64(NO_ROW),
        unused_windows=np.int64(0),  # in which it scored no series
        members=np.full(size, NO_ROW, np.int64),
        is_own=np.zeros(size, bool),  # otherwise the member only predicts
        is_scored=np.zeros(size, bool),  # at the last fit of the long reference
        resolutions=np.full(size, np.inf),  # likewise
        origin=np.zeros(size),
        references=np.array([reference] * 2),
        # The fitted models, by reference and then by error.
        long_fit_slot=np.int64(NEVER),
        fit_weight=np.zeros(2),
        mean=np.zeros((2, size)),
        inverse_scale=np.zeros((2, size)),
        transition=np.zeros((2, size, size)),
        inverse_innovation_scale=np.zeros((2, size)),  # zero for the members that only predict
        precision=np.zeros((2, 2, size, size)),
        metric=np.zeros((2, 2, size, size)),  # `precision`, less the part that concerns only the predictors
        # Of the long reference's sample.
        kde_axes=np.zeros((2, _KDE_AXES, size, size)),  # from the level errors to the coordinates of each KDE
        whitening=np.zeros((size, size)),
        whitened_sample=np.zeros((size, SAMPLE_ROWS), np.float32),  # one row per axis
        whitened_count=np.int64(0),
        kde=define_record(**allocate_kde_arrays(2 * size, _KDE_AXES, _KDE_CELLS)._asdict()),  # ROWS, then SPANS
        # The recent rows, in a ring buffer.
        row_count=np.zeros(1, np.int64),
        learned_count=np.int64(0),
        learned_slot=np.int64(NEVER),
        rows=np.zeros((BUFFER_ROWS, 2 * size)),
        is_observed=np.zeros((BUFFER_ROWS, size), bool),  # otherwise the value is imputed
        row_slots=np.full(BUFFER_ROWS, NEVER, np.int64),
        row_weights=np.zeros((2, BUFFER_ROWS)),  # by reference
        row_distances=np.zeros((BUFFER_ROWS, 2)),  # each row's own DISTANCE and ADAPTING_DISTANCE
        collapsed_windows=np.zeros(size, np.int64),  # in a row, with steps far smaller than the model's
        previous=np.zeros(size),  # the last row's values
        volatility=np.ones(size),  # the recent mean square of each standardized innovation
        # Since the last tick.
        peak_local_distance=np.zeros(1),
        peak_distances=np.zeros((2, 3)),  # logarithms, by reference
        peak_errors=np.zeros((2, 2, size)),
        surprisals=np.zeros((2, size)),  # by ROWS and SPANS
        alert_distances=np.full(2, np.inf),  # the DISTANCE and ADAPTING_DISTANCE that cannot wait for the tick
        # Calibration.
        statistics=np.full((CALIBRATION_TICKS, STATISTIC_COUNT), np.nan, np.float32),
        tick_count=np.int64(0),
        is_l2=np.False_,  # the kind of divergence in `statistics`
        center=np.full(STATISTIC_COUNT, np.nan),
        spread=np.full(STATISTIC_COUNT, np.nan),
        # The current episode.
        held_score=np.float64(0),
        open_ticks=np.int64(0),
        stable_ticks=np.int64(0),  # those in which the adapting reference would not alert
        quiet_ticks=np.int64(0),  # consecutive ones with a low score under the long reference
        rejected_fraction=np.float64(0),  # of the recent ticks, by the long reference
    )


class BlockArrays(NamedTuple):
    """The fields of a block that the kernels use."""

    members: Table
    is_own: Table
    origin: Table
    fit_weight: Table
    mean: Table
    inverse_scale: Table
    transition: Table
    inverse_innovation_scale: Table
    precision: Table
    metric: Table
    row_count: Table
    rows: Table
    is_observed: Table
    row_slots: Table
    row_weights: Table
    row_distances: Table
    previous: Table
    resolutions: Table
    volatility: Table
    peak_local_distance: Table
    peak_distances: Table
    peak_errors: Table
    alert_distances: Table
    center: Table


def create_block(size: int) -> Row:
    return _define_block(size).copy()


def get_arrays(block: Row) -> BlockArrays:
    return BlockArrays(*(block[name] for name in BlockArrays._fields))


def get_kde_models(block: Row) -> KdeArrays:
    return KdeArrays(*(block["kde"][name] for name in KdeArrays._fields))


def clear_peaks(block: Row) -> None:
    block["peak_distances"] = block["peak_local_distance"] = 0


def find_recent_rows(block: Row, first_slot: int) -> Indices:
    """Return the buffer positions of the rows from `first_slot` on, oldest first."""
    positions = (block["row_count"] + np.arange(BUFFER_ROWS)) % BUFFER_ROWS
    return np.asarray(positions[block["row_slots"][positions] >= first_slot])


def load_blocks(state: State) -> list[Row]:
    """Return views of the blocks of `state`."""
    memory, blocks, start = state[BLOCK_MEMORY], [], 0
    while size := int(memory[start]):
        blocks.append(np.ndarray((), _define_block(size).dtype, memory, start * memory.itemsize))
        start += blocks[-1].nbytes // memory.itemsize
    return blocks


def store_blocks(state: State, blocks: list[Row]) -> None:
    """Replace the blocks of `state`. This invalidates earlier views."""
    state[BLOCK_MEMORY] = np.concatenate([*(block.reshape(1).view(np.int64) for block in blocks), [0]])
