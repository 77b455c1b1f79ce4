"""The prediction stages together, from explicit samples to slot records."""

import numpy as np
import pytest

from streamdiv.detection.prediction.outputs import BASELINES
from streamdiv.detection.stage import Step
from streamdiv.detection.state.ring_buffer import read_recent_slots
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.topology import SERIES
from tests.detection.helpers import SLOT_DURATION, Site, create_values

SLOT_COUNT = 20 * WINDOW_SLOTS
GAINS, NOISE_SCALE = np.linspace(0.5, 2, 8), 0.1


def process_values(offset=0.0, unit=1.0):
    """Run four pairs of sensors on a shared cycle, with `offset` on the first sensor in the last hop."""
    site, slots = Site([2] * 4), np.arange(1, SLOT_COUNT + 1)
    values = 20 + 5 * np.sin(slots / 30)[:, None] * GAINS
    values += np.random.default_rng(0).normal(0, NOISE_SCALE, values.shape)
    values[-HOP_SLOTS:, 0] += offset
    for slot, row in zip(slots.tolist(), unit * values, strict=True):
        records = create_values(*((slot, slot * SLOT_DURATION, value, sensor, 0) for sensor, value in enumerate(row)))
        site.pipeline.add_values(records, slot)
        site.pipeline.process_slot(step := Step(slot, site.index.executor))
        if slot % HOP_SLOTS == 0:
            site.pipeline.learn(step)
    return site, read_recent_slots(site.state, site.series, SLOT_COUNT, HOP_SLOTS)


def test_shared_cycle_is_predicted_from_other_groups():
    site, recent = process_values()
    assert np.std(recent.value - recent.expected) < 2 * NOISE_SCALE
    groups = site.state[SERIES]["group"]
    for row in site.series:
        predictors = site.state[BASELINES]["predictors"][row]
        assert groups[row] not in groups[predictors[predictors >= 0]]


def test_offset_appears_only_in_residual_of_faulty_sensor():
    _, recent = process_values(offset=3.0)
    assert (recent.value - recent.expected).mean(axis=1) == pytest.approx([3] + [0] * 7, abs=3 * NOISE_SCALE)
    assert recent.residual[0].min() > np.abs(recent.residual[1:]).max() / 2 > 0


def test_scaled_residuals_are_independent_of_units():
    np.testing.assert_allclose(process_values(unit=1024.0)[1].residual, process_values()[1].residual, atol=0.01)
