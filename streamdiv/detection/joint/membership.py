"""Creating blocks for the series that need one, and removing those that are no longer used."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from streamdiv.detection.joint.block import create_block
from streamdiv.detection.joint.outputs import JOINT_SERIES, NO_BLOCK
from streamdiv.detection.joint.reference import learn_rows
from streamdiv.detection.joint.selection import cluster_series, select_predictors
from streamdiv.detection.prediction.outputs import PREDICTOR_COUNT
from streamdiv.detection.sampling.outputs import SERIES_SETTINGS
from streamdiv.detection.state.hashing import get_sort_key
from streamdiv.detection.state.index import Index
from streamdiv.detection.state.ring_buffer import read_recent_slots
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Indices, Row, State, Table
from streamdiv.detection.state.topology import GROUP_FEATURES, SERIES


class MembershipParameters(NamedTuple):
    seed_slots: int = 2 * WINDOW_SLOTS
    """A block is chosen by, and first fitted to, this many slots."""
    min_seed_fraction: float = 0.4
    """A series that has a value in fewer of them waits, and the statistics score it meanwhile."""
    min_seed_rows: int = WINDOW_SLOTS // 2
    """So do series that together have new samples in fewer of them."""
    max_unused_windows: int = 48
    """A block whose series have all been reset is kept this long, so that the reset can be undone."""


PARAMETERS = MembershipParameters()


def find_eligible_series(state: State, index: Index) -> Indices:
    """Return the series whose feature only their own group has, in too few sensors to predict each other."""
    rows = index.sensor_series
    ranges = index.feature_members.ranges[rows]
    is_eligible = (ranges["group_count"] == 1) & (ranges["count"] < PREDICTOR_COUNT)
    return np.asarray(rows[is_eligible & ~state[SERIES_SETTINGS]["is_context"][rows]])


def release_members(state: State, blocks: list[Row], eligible: Indices) -> None:
    """Remove the freed series from `blocks`, and let each series keep its block only if that can still score it."""
    block_ids = state[JOINT_SERIES]["block_id"]
    is_kept = np.zeros(len(block_ids), bool)
    for block in blocks:
        block["members"][~state.series.is_used[block["members"]]] = NO_ROW
        rows = block["members"][get_own_mask(state, block)]
        is_kept[rows] = np.isin(rows, eligible) & (state[SERIES]["group"][rows] == block["group"])
    block_ids[~is_kept] = NO_BLOCK


def get_own_mask(state: State, block: Row) -> Table:
    """Return which members `block` scores now."""
    members = block["members"]
    return np.asarray((members != NO_ROW) & (state[JOINT_SERIES]["block_id"][members] == block["id"]))


def is_obsolete(block: Row) -> bool:
    is_empty = (block["members"][block["is_own"]] == NO_ROW).all()
    return bool(is_empty or block["unused_windows"] > PARAMETERS.max_unused_windows)


def create_blocks(state: State, index: Index, eligible: Indices, block_ids: Iterator[int], slot: int) -> Iterator[Row]:
    """Yield blocks for those `eligible` series that have none and have enough values."""
    groups, assigned_ids = state[SERIES]["group"], state[JOINT_SERIES]["block_id"]
    waiting, assigned = eligible[assigned_ids[eligible] == NO_BLOCK], eligible[assigned_ids[eligible] != NO_BLOCK]
    context = index.sensor_series[state[SERIES_SETTINGS]["is_context"][index.sensor_series]]
    ages = slot - state[GROUP_FEATURES]["start_slot"][state[SERIES]["group_feature"][waiting]]
    for group in np.unique(groups[waiting[ages >= PARAMETERS.seed_slots]]).tolist():
        rows, values, is_sampled = _read_seed_values(state, waiting[groups[waiting] == group], slot)
        if is_sampled.sum() < PARAMETERS.min_seed_rows:
            continue
        predictors = np.concatenate([context, assigned[groups[assigned] == group]])
        predictors, predictor_values, _ = _read_seed_values(state, predictors, slot)
        values, predictor_values = values[:, is_sampled], predictor_values[:, is_sampled]
        for own in cluster_series(values):
            chosen = select_predictors(values[own], predictor_values)
            block = create_block(len(own) + len(chosen))
            block["members"], block["is_own"][: len(own)] = np.concatenate([rows[own], predictors[chosen]]), True
            block["id"] = assigned_ids[rows[own]] = next(block_ids)
            block["group"] = group
            _seed_references(block, np.concatenate([values[own], predictor_values[chosen]]).T)
            yield block


def _read_seed_values(state: State, rows: Indices, slot: int) -> tuple[Indices, Table, Table]:
    """Return those `rows` that have enough recent values, in order of name, and the values with their gaps filled.

    Also return in which slots any of them has a new sample.
    """

    def get_name_key(row: int) -> tuple[str, ...]:
        sensor, feature = state[SERIES][["sensor", "feature"]][row].tolist()
        return get_sort_key(state.sensor_by_row[sensor].name, state.feature_names[feature])

    if not len(rows):
        return rows, np.zeros((0, PARAMETERS.seed_slots)), np.zeros(PARAMETERS.seed_slots, bool)
    rows = np.array(sorted(rows.tolist(), key=get_name_key))
    recent = read_recent_slots(state, rows, slot, PARAMETERS.seed_slots)
    is_good = (recent.check == 0) & ~np.isnan(recent.value)
    has_enough = is_good.mean(axis=1) >= PARAMETERS.min_seed_fraction
    is_good, slots = is_good[has_enough], np.arange(PARAMETERS.seed_slots)
    sources = np.maximum.accumulate(np.where(is_good, slots, is_good.argmax(axis=1, keepdims=True)), axis=1)
    values = np.take_along_axis(recent.value[has_enough], sources, axis=1)
    is_sampled = ~np.isnan(recent.expected[has_enough]) | (np.diff(values, prepend=values[:, :1]) != 0)
    return rows[has_enough], values, is_sampled.any(axis=0)


def _seed_references(block: Row, values: Table) -> None:
    block["origin"] = values[-1]
    values = values - values[-1]
    rows = np.hstack([values[1:], values[:-1]])
    for reference in block["references"]:
        for batch in np.array_split(rows, PARAMETERS.seed_slots // WINDOW_SLOTS):
            learn_rows(reference, batch, np.ones(len(batch)))
