"""The stage that keeps running totals for each series, from which sensors are ranked."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.health.outputs import HEALTH, OUTAGE, PASSED, is_fault_open
from streamdiv.detection.prediction.outputs import PREDICTIONS
from streamdiv.detection.sampling.outputs import SAMPLES
from streamdiv.detection.stage import Stage
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.tables import Entity, Indices, State, Table, define_table
from streamdiv.detection.state.topology import SERIES
from streamdiv.numerics.jit import bind_kernel, leaf_kernel

SERIES_TOTALS = define_table(
    Entity.SERIES,
    "totals",
    scored_slots=np.int64(0),
    alerted_slots=np.int64(0),
    residual_sum=np.float64(0),  # over slots
    incident_residual_sum=np.float64(0),  # over the slots in which an incident named it
    failed_slots=np.int64(0),
    accepted_shift=np.float64(0),  # the sum of the changes that became the new normal
)


class TotalsTables(NamedTuple):
    series: Table
    samples: Table
    health: Table
    predictions: Table
    scores: Table
    totals: Table


@leaf_kernel
def accumulate_totals(rows: Indices, tables: TotalsTables, slot: int) -> None:
    for row in rows:
        if not tables.samples[row].is_current:
            continue
        series, sample, totals = tables.series[row], tables.samples[row], tables.totals[row]
        health, residual = tables.health[row], tables.predictions[row].residual
        has_failed, is_named = health.sample_check > PASSED, series.is_attributed or is_fault_open(health, slot)
        is_scored = (
            has_failed or is_named or series.is_alerted or not math.isnan(tables.scores[series.group_feature].score)
        )
        if not is_scored:
            continue
        if math.isnan(residual) and health.sample_check == OUTAGE:  # during the warm-up
            residual = sample.value - health.expected
        slot_count, residual = max(sample.stride, 1), 0.0 if math.isnan(residual) else residual
        totals.scored_slots += slot_count
        totals.failed_slots += slot_count * has_failed
        totals.alerted_slots += slot_count * (series.is_attributed or health.is_failing)
        totals.residual_sum += slot_count * residual
        totals.incident_residual_sum += slot_count * residual * (is_named or has_failed)


def add_accepted_shift(state: State, rows: list[int], shift: float) -> None:
    state[SERIES_TOTALS]["accepted_shift"][rows] += shift


class TotalsAccumulator(Stage):
    tables = (SERIES_TOTALS,)

    def bind_tables(self) -> None:
        self._tables = TotalsTables(*self.state.get_tables(SERIES, SAMPLES, HEALTH, PREDICTIONS, SCORES, SERIES_TOTALS))

    def plan_tasks(self, plan: Plan) -> None:
        plan.add_tasks(lambda partition: bind_kernel(accumulate_totals, partition.sensor_series, self._tables))
