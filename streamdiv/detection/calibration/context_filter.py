"""The stage that hides context series from the statistics, after they have served as peers and covariates."""

import numpy as np

from streamdiv.detection.prediction.outputs import SCALES
from streamdiv.detection.sampling.outputs import SERIES_SETTINGS
from streamdiv.detection.stage import Stage
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, SLOT_RECORDS
from streamdiv.detection.state.tables import Indices, Table
from streamdiv.numerics.jit import bind_kernel, leaf_kernel


@leaf_kernel
def clear_context_signals(rows: Indices, settings: Table, slot_records: Table, scales: Table, slot: int) -> None:
    for row in rows:
        if settings[row].is_context:
            record = slot_records[row, slot % RING_BUFFER_SLOTS]
            record.residual = record.conditional_residual = record.flatline = record.jitter = np.nan
            scales[row].step_change = 0


class ContextFilter(Stage):
    def plan_tasks(self, plan: Plan) -> None:
        settings, slot_records, scales = self.state.get_tables(SERIES_SETTINGS, SLOT_RECORDS, SCALES)
        if settings["is_context"].any():
            plan.add_tasks(
                lambda partition: bind_kernel(clear_context_signals, partition.series, settings, slot_records, scales)
            )
