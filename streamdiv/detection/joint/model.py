"""One block over time: what its references learn, and when they are fitted.

The adapting reference learns every row, so a lasting change becomes normal to it. The long reference learns only from
ticks with low scores, and is fitted seldom, so it still shows a fault that lasts. Once such a change is accepted as
the new normal, only the adapting reference alerts, until it replaces the long one.
"""

from typing import NamedTuple

import numpy as np

from streamdiv.detection.health.outputs import HEALTH
from streamdiv.detection.joint.block import (
    ADAPTING,
    ADAPTING_DISTANCE,
    BUFFER_ROWS,
    DISTANCE,
    LONG,
    STATISTIC_COUNT,
    get_arrays,
    get_kde_models,
    load_blocks,
)
from streamdiv.detection.joint.calibration import calibrate_block, learn_statistics
from streamdiv.detection.joint.density import fit_densities
from streamdiv.detection.joint.divergence import fit_whitened_sample
from streamdiv.detection.joint.membership import get_own_mask
from streamdiv.detection.joint.outputs import JOINT_SERIES, NO_BLOCK
from streamdiv.detection.joint.reference import find_coarse_members, fit_reference, learn_rows
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.state.slots import HOP_SLOTS, NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import Indices, Row, State, Table


class ModelParameters(NamedTuple):
    lag_slots: int = WINDOW_SLOTS // 2
    """A row is learned at least this much later, so that the long reference can omit the onset of a fault."""
    max_learned_score: float = 0.6
    """The long reference learns from ticks below this score."""
    long_refit_growth: float = 1.25
    """It is fitted again when its weight has grown by this factor, or after `adoption_slots`."""
    young_rows: int = 16 * WINDOW_SLOTS
    """While the block is young, it is fitted in every window until it has this many rows."""
    adoption_slots: int = 24 * WINDOW_SLOTS
    """This long after a change became the new normal, the long reference is replaced with the adapting one."""
    max_rejected_fraction: float = 0.7
    """It is also replaced when it rejects this fraction of the recent ticks without an alert."""
    collapsed_step: float = 1e-3
    """In deviations of the innovation. Even a panel's noise at night is larger than this."""
    collapsed_windows: int = 4
    min_rows_per_series: int = 3
    """The statistics of a rougher fit are not calibrated on."""
    learned_open_ticks: int = 2
    """The first ticks of an episode are calibrated on, so that a frequent event raises the threshold."""
    robust_ticks: int = 100
    """With fewer ticks than this, only those that the long reference learns are, or one fault would set it."""


PARAMETERS = ModelParameters()
_IS_ADAPTING_STATISTIC = np.arange(STATISTIC_COUNT) == ADAPTING_DISTANCE


class JointModel:
    def __init__(self, state: State, block: Row) -> None:
        self._state, self.block = state, block
        self.arrays, self.kde = get_arrays(block), get_kde_models(block)[:]
        self.id, self.group, self._center = int(block["id"]), int(block["group"]), block["center"]

    @property
    def is_ready(self) -> bool:
        return bool(self._center[DISTANCE] == self._center[DISTANCE])

    @property
    def is_accepted(self) -> bool:
        """Whether a change has become the new normal that the long reference does not know yet."""
        return self.get_accepted_slot() != NEVER

    @property
    def alerting_statistic(self) -> int:
        return ADAPTING_DISTANCE if self.is_accepted else DISTANCE

    def get_own_series(self) -> Indices:
        return np.asarray(self.arrays.members[get_own_mask(self._state, self.block)])

    def get_scored_mask(self) -> Table:
        """Return the members whose errors count. A switch only predicts, since its durations are checked instead."""
        is_switch = self._state[HEALTH]["is_on_off"][self.arrays.members]
        return np.asarray(get_own_mask(self._state, self.block) & ~is_switch)

    def get_accepted_slot(self) -> int:
        return int(self._state[JOINT_SERIES]["accepted_slot"][self.get_own_series()].max(initial=NEVER))

    def set_accepted_slot(self, slot: int) -> None:
        self._state[JOINT_SERIES]["accepted_slot"][self.get_own_series()] = slot

    def fit_model(self, reference: int, slot: int) -> None:
        block, is_scored = self.block, self.get_scored_mask()
        if reference == LONG:
            block["is_scored"], block["resolutions"] = is_scored, self._state[SAMPLES]["resolution"][block["members"]]
        fit_reference(block, reference, is_scored)
        if reference == LONG:
            block["long_fit_slot"] = slot
            fit_whitened_sample(block)
            fit_densities(block, np.flatnonzero(is_scored))
            calibrate_block(block)

    def learn_warmup_tick(self, statistics: Table) -> None:
        if self.block["fit_weight"][LONG] >= PARAMETERS.min_rows_per_series * self.block["size"]:
            learn_statistics(self.block, statistics)

    def learn_tick(self, statistics: Table, long_score: float, slot: int) -> None:
        """Calibrate on a scored tick, and decide what the long reference does with it."""
        block, accepted_slot = self.block, self.get_accepted_slot()
        is_open, is_accepted = block["open_ticks"] > 0, accepted_slot != NEVER
        is_rejected = is_open or long_score >= PARAMETERS.max_learned_score
        is_robust = block["tick_count"] > PARAMETERS.robust_ticks
        if block["open_ticks"] <= PARAMETERS.learned_open_ticks if is_robust else not is_rejected:
            learn_statistics(block, np.where(_IS_ADAPTING_STATISTIC, statistics, np.nan) if is_accepted else statistics)
        if is_rejected:
            block["row_weights"][LONG, block["row_slots"] > slot - HOP_SLOTS - PARAMETERS.lag_slots] = 0
        block["quiet_ticks"] = 0 if is_rejected else block["quiet_ticks"] + 1
        block["rejected_fraction"] += (is_rejected - block["rejected_fraction"]) * HOP_SLOTS / PARAMETERS.adoption_slots
        is_outdated = block["rejected_fraction"] > PARAMETERS.max_rejected_fraction
        is_outdated |= is_accepted and slot - accepted_slot >= PARAMETERS.adoption_slots
        is_outdated |= is_accepted and block["quiet_ticks"] >= WINDOW_SLOTS // HOP_SLOTS  # it is back where it was
        if is_outdated and not is_open:
            block["references"][LONG], block["rejected_fraction"] = block["references"][ADAPTING], 0
            self.set_accepted_slot(NEVER)
            self.fit_model(LONG, slot)

    def learn_window(self, slot: int, is_young: bool) -> None:
        """Once per window, learn the rows that are old enough and fit the references that are due."""
        block = self.block
        is_finer = self._state[SAMPLES]["resolution"][block["members"]] < block["resolutions"] / 2
        if is_finer.any() and (is_finer & find_coarse_members(block)).any():
            for reference in LONG, ADAPTING:  # what looked like one quantization step may have been many
                self.fit_model(reference, slot)
        if slot - block["learned_slot"] < WINDOW_SLOTS:
            return
        block["learned_slot"] = slot
        if not len(self.get_own_series()):
            block["unused_windows"] += 1
            return
        numbers = np.arange(max(block["learned_count"], block["row_count"][0] - BUFFER_ROWS), block["row_count"][0])
        positions = numbers[block["row_slots"][numbers % BUFFER_ROWS] <= slot - PARAMETERS.lag_slots] % BUFFER_ROWS
        block["learned_count"] = block["row_count"][0] - len(numbers) + len(positions)
        for reference, weights in zip(block["references"], block["row_weights"], strict=True):
            learn_rows(reference, block["rows"][positions], weights[positions])
        self.fit_model(ADAPTING, slot)
        self._release_collapsed_series(block["rows"][positions])
        weight = block["references"][LONG]["weight"]
        if (
            not self.is_ready
            or (is_young and weight < PARAMETERS.young_rows)
            or weight >= PARAMETERS.long_refit_growth * block["fit_weight"][LONG]
            or slot - block["long_fit_slot"] >= PARAMETERS.adoption_slots
            or (block["is_scored"] != self.get_scored_mask()).any()
        ):
            self.fit_model(LONG, slot)

    def _release_collapsed_series(self, rows: Table) -> None:
        """Let a series start again if it has long varied far less than expected, as after garbage was learned."""
        block = self.block
        values, previous_values = np.split(rows, 2, axis=1)
        steps = np.abs(values - previous_values) * block["inverse_scale"][ADAPTING]
        is_tiny = steps * block["inverse_innovation_scale"][ADAPTING] < PARAMETERS.collapsed_step
        is_collapsed = block["is_scored"] & is_tiny.all(axis=0) & (2 * (steps > 0).sum(axis=0) > len(rows))
        block["collapsed_windows"] = np.where(is_collapsed, block["collapsed_windows"] + 1, 0)
        is_released = get_own_mask(self._state, block) & (block["collapsed_windows"] >= PARAMETERS.collapsed_windows)
        self._state[JOINT_SERIES]["block_id"][block["members"][is_released]] = NO_BLOCK


def load_models(state: State) -> list[JointModel]:
    """Return the models of `state`, oldest first. They are valid until its version changes."""
    return [JointModel(state, block) for block in load_blocks(state)]
