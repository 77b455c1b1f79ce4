"""The stage that keeps the blocks, and measures each slot's row of every block."""

from itertools import count

import numpy as np

from streamdiv.detection.ingest.outputs import GROUP_CURSORS
from streamdiv.detection.joint.block import ADAPTING, BLOCK_MEMORY, LONG, load_blocks, store_blocks
from streamdiv.detection.joint.distances import SeriesTables, allocate_scratch, process_row
from streamdiv.detection.joint.membership import create_blocks, find_eligible_series, is_obsolete, release_members
from streamdiv.detection.joint.model import JointModel, load_models
from streamdiv.detection.joint.outputs import JOINT_SERIES, NO_BLOCK
from streamdiv.detection.prediction.outputs import PREDICTIONS
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.stage import RowSelection, Stage, Step
from streamdiv.detection.state.partitions import Partition
from streamdiv.detection.state.plan import Plan, Task, join_tasks
from streamdiv.detection.state.ring_buffer import SLOT_RECORDS
from streamdiv.detection.state.slots import WINDOW_SLOTS
from streamdiv.detection.state.topology import SERIES
from streamdiv.numerics.jit import bind_kernel


class JointPredictor(Stage):
    tables = BLOCK_MEMORY, JOINT_SERIES

    def bind_tables(self) -> None:
        state = self.state
        specs = SERIES, JOINT_SERIES, SAMPLES, PREDICTIONS, SLOT_RECORDS
        self._tables = SeriesTables(*state.get_tables(*specs))
        self._eligible = find_eligible_series(state, self.index) if "joint" in self.parts else np.zeros(0, np.intp)
        release_members(state, load_blocks(state), self._eligible)
        self._models = load_models(state)

    def plan_tasks(self, plan: Plan) -> None:
        def create_task(partition: Partition) -> Task | None:
            groups = set(self.state[SERIES]["group"][partition.sensor_series].tolist())
            scratch = partition.get_scratch(allocate_scratch)
            models = [model for model in self._models if model.group in groups]
            return join_tasks(
                [bind_kernel(process_row, self._tables, model.arrays, scratch, model.id) for model in models]
            )

        if self._models:
            plan.add_tasks(create_task)

    def learn(self, step: Step) -> None:
        """Once per window, create the blocks that are missing and remove those that are obsolete."""
        if step.slot % WINDOW_SLOTS or not (self._models or len(self._eligible)):
            return
        state, old_blocks = self.state, [model.block for model in self._models]
        blocks = [block for block in old_blocks if not is_obsolete(block)]
        release_members(state, blocks, self._eligible)
        eligible = self._eligible[state[GROUP_CURSORS]["is_active"][state[SERIES]["group"][self._eligible]]]
        block_ids = count(max((model.id for model in self._models), default=NO_BLOCK) + 1)
        new_blocks = list(create_blocks(state, self.index, eligible, block_ids, step.slot))
        for block in new_blocks:
            for reference in LONG, ADAPTING:
                JointModel(state, block).fit_model(reference, step.slot)
        if new_blocks or len(blocks) < len(old_blocks):
            store_blocks(state, blocks + new_blocks)

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        self.state.reset_rows(rows.series, JOINT_SERIES)
