from itertools import permutations

import numpy as np

from streamdiv.detection.sampling.outputs import INTERVALS, SAMPLES, compute_silence_timeout
from streamdiv.detection.sampling.sampler import Sampler
from streamdiv.detection.state.ring_buffer import read_recent_slots
from tests.detection.helpers import SLOT_DURATION, Site, create_values


def sample_slots(site, values_by_slot, last_slot=None):
    """Run the sampler on one sensor's readings, given as (time offset, value). Return the last step."""
    sampler = site.bind_stage(Sampler(site.context))
    for slot in range(min(values_by_slot), (last_slot or max(values_by_slot)) + 1):
        records = ((slot, slot * SLOT_DURATION + offset, value, 0, 0) for offset, value in values_by_slot.get(slot, []))
        sampler.accumulate_values(create_values(*records))
        site.run_stage(sampler, slot)


def test_slot_keeps_latest_value_and_range_in_any_arrival_order():
    for readings in permutations([(-2, 30.0), (-1, 19.0), (0, 21.0)]):
        site = Site([1])
        sample_slots(site, {1: [(0, 20.0)], 2: readings})
        assert site.state[SAMPLES][["value", "step", "abs_step"]][site.series].item() == (21, 1, 11)


def test_value_is_held_between_readings_but_not_through_outage():
    site = Site([1])
    sample_slots(site, {slot: [(0, 20 + np.sin(slot))] for slot in range(4, 81, 4)}, last_slot=100)
    (values,) = read_recent_slots(site.state, site.series, 100, 21).value
    np.testing.assert_allclose(values[:4], 20 + np.sin(80), rtol=1e-6)
    assert np.isnan(values[12:]).all()


def test_single_outage_changes_neither_mean_interval_nor_timeout_much():
    site = Site([1])
    sample_slots(site, {slot: [(0, np.sin(slot))] for slot in [*range(0, 400, 4), *range(900, 1300, 4)]})
    intervals = site.state[INTERVALS][site.series[0]]
    assert 4 <= intervals["mean_interval"] < 4.5
    assert 8 < compute_silence_timeout(intervals) < 50
