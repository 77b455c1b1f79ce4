"""Each statistic on explicit slot records."""

from itertools import groupby

import numpy as np
import pytest

from streamdiv.detection.prediction.outputs import SCALES
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.topology import GROUP_FEATURES
from streamdiv.detection.statistics.divergence import WindowDivergence
from streamdiv.detection.statistics.outputs import FLATLINE, JITTER, RESIDUAL
from streamdiv.detection.statistics.step_change import StepChange
from streamdiv.detection.statistics.table import STAGE_TYPES, STATISTICS, create_statistic_stages
from streamdiv.detection.statistics.worst_sensor import WorstSensor
from tests.detection.helpers import Site

SIGNALS = "residual", "conditional_residual", "flatline", "jitter"
HEALTHY_SLOTS = 10 * WINDOW_SLOTS


def create_stage(site, stage_type):
    (stage,) = (stage for stage in create_statistic_stages(site.context) if type(stage) is stage_type)
    return site.bind_stage(stage)


def score_fault(stage_type, symptom, signal, transform, sensors, alerted_groups=()):
    """Score noise, with `transform` applied to `signal` of `sensors` in the last window. Return scores by group."""
    site, rng = Site([4] * 5), np.random.default_rng(0)
    stage, last_slot = create_stage(site, stage_type), HEALTHY_SLOTS + WINDOW_SLOTS
    for slot in range(HOP_SLOTS, last_slot + 1, HOP_SLOTS):
        signals = {name: rng.normal(size=(HOP_SLOTS, len(site.series))) for name in SIGNALS}
        if slot > HEALTHY_SLOTS:
            signals[signal][:, sensors] = transform(signals[signal][:, sensors])
            site.state[GROUP_FEATURES]["is_alerted"][site.group_features[list(alerted_groups)]] = True
        site.write_slots(slot, **signals)
        site.run_stage(stage, slot)
    symptoms = [statistic.symptom for statistic in STATISTICS if statistic.stage is stage_type]
    return stage.raw_scores[site.group_features, symptoms.index(symptom)]


def test_rows_of_each_stage_are_adjacent_in_table():
    assert [stage for stage, _ in groupby(statistic.stage for statistic in STATISTICS)] == list(STAGE_TYPES)


@pytest.mark.parametrize(
    ("symptom", "signal", "transform"),
    [
        pytest.param(RESIDUAL, "residual", lambda x: x + 2, id="higher"),
        pytest.param(RESIDUAL, "residual", lambda x: x - 2, id="lower"),
        pytest.param(RESIDUAL, "residual", lambda x: np.where(x > 0, x + 4, x - 4), id="bimodal with equal mean"),
        pytest.param(FLATLINE, "flatline", lambda x: x + 2, id="flatline"),
        pytest.param(JITTER, "jitter", lambda x: x + 2, id="jitter"),
    ],
)
@pytest.mark.parametrize("faulty_count", [1, 4])
def test_divergence_is_high_only_for_faulty_groups(symptom, signal, transform, faulty_count):
    sensors, alerted_groups = slice(4 * faulty_count), range(1, faulty_count)  # peers under alert are no reference
    scores = score_fault(WindowDivergence, symptom, signal, transform, sensors, alerted_groups)
    assert scores[0] > 3 * np.abs(scores[faulty_count:]).max()


def test_divergence_is_unknown_without_values():
    scores = score_fault(WindowDivergence, RESIDUAL, "residual", lambda x: x * np.nan, slice(4))
    assert np.isnan(scores).tolist() == [True, False, False, False, False]


@pytest.mark.parametrize(
    ("symptom", "signal", "shift"),
    [(RESIDUAL, "residual", 3), (RESIDUAL, "residual", -3), (FLATLINE, "flatline", 3), (JITTER, "jitter", 3)],
)
def test_worst_sensor_score_is_high_for_one_sensor_but_not_for_whole_group(symptom, signal, shift):
    scores = score_fault(WorstSensor, symptom, signal, lambda x: x + shift, [0, 4, 5, 6, 7])
    assert scores[0] > 4 * scores[1:].max()


def test_step_change_keeps_maximum_of_steps_in_one_direction():
    site = Site([2] * 4)
    stage = create_stage(site, StepChange)
    for slot, steps in enumerate([[9, 9, -9, -9, 9, -9, 0, 0], [0] * 8]):
        site.state[SCALES]["step_change"][site.series] = steps
        site.run_stage(stage, slot)
    rising, falling, opposed, constant = stage.raw_scores[site.group_features, 0]
    assert rising == falling > opposed == constant == 0
