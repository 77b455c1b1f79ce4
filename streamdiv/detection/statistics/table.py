"""The statistics. To add one, write a `StatisticStage` and give it a row here."""

from itertools import groupby
from typing import NamedTuple

import numpy as np

from streamdiv.detection.stage import Context
from streamdiv.detection.state.tables import Entity, Table, TableSpec
from streamdiv.detection.statistics.base import StatisticStage
from streamdiv.detection.statistics.divergence import WindowDivergence
from streamdiv.detection.statistics.kde_outlier import KdeOutlier
from streamdiv.detection.statistics.outputs import (
    CONDITIONAL_RESIDUAL,
    FLATLINE,
    JITTER,
    OUTLIER,
    RESIDUAL,
    STEP_CHANGE,
    SYMPTOM_COUNT,
)
from streamdiv.detection.statistics.step_change import StepChange
from streamdiv.detection.statistics.worst_sensor import WorstSensor


class Statistic(NamedTuple):
    stage: type[StatisticStage]
    """A stage with several statistics has adjacent rows, in the order of its columns."""
    symptom: int
    """What a high score indicates, for the diagnosis."""
    margin: float = 1.0
    """A factor on the calibrated threshold."""


_ONE_SENSOR_MARGIN = 1.3  # one sensor of a group often has real local disturbances, such as a draft
_ONE_SENSOR_STEP_MARGIN = 1.7  # and those change its steps more than its level
_FLATLINE_MARGIN = 1.3  # real signals have calm periods, and a health check finds those that stay constant
STATISTICS = (
    Statistic(WindowDivergence, RESIDUAL),
    Statistic(WindowDivergence, CONDITIONAL_RESIDUAL),
    Statistic(WindowDivergence, FLATLINE, _FLATLINE_MARGIN),
    Statistic(WindowDivergence, JITTER),
    Statistic(StepChange, STEP_CHANGE),
    Statistic(KdeOutlier, OUTLIER),
    Statistic(WorstSensor, RESIDUAL, _ONE_SENSOR_MARGIN),
    Statistic(WorstSensor, FLATLINE, _ONE_SENSOR_STEP_MARGIN),
    Statistic(WorstSensor, JITTER, _ONE_SENSOR_STEP_MARGIN),
)
STATISTIC_COUNT = len(STATISTICS)
PRIMARY_STATISTIC = 0  # a group feature has a score when this one has
PER_SLOT_STATISTICS = tuple(index for index, statistic in enumerate(STATISTICS) if statistic.stage.is_per_slot)
STAGE_TYPES = tuple(dict.fromkeys(statistic.stage for statistic in STATISTICS))
RAW_SCORES = TableSpec(
    Entity.GROUP_FEATURE,
    "raw_scores",
    np.array([0 if statistic.stage.is_per_slot else np.nan for statistic in STATISTICS], np.float32),
)
_SYMPTOMS = np.array([statistic.symptom for statistic in STATISTICS])


def create_statistic_stages(context: Context) -> list[StatisticStage]:
    stages, start = [], 0
    for stage_type, statistics in groupby(STATISTICS, lambda statistic: statistic.stage):
        stop = start + len(list(statistics))
        stages.append(stage_type(context, RAW_SCORES, slice(start, stop)))
        start = stop
    return stages


def find_statistic(symptom: int) -> int:
    """Return the first statistic that indicates `symptom`."""
    return int(np.argmax(symptom == _SYMPTOMS))


def compute_symptom_scores(scores: Table) -> Table:
    """Return the highest of one group feature's `scores` for each symptom, or zero."""
    symptom_scores = np.zeros(SYMPTOM_COUNT, scores.dtype)
    np.fmax.at(symptom_scores, _SYMPTOMS, scores)
    return symptom_scores
