import numpy as np

from streamdiv.detection.calibration.calibrator import Calibrator
from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.calibration.slot_monitor import SlotMonitor
from streamdiv.detection.prediction.outputs import SCALES
from streamdiv.detection.state.slots import HOP_SLOTS
from streamdiv.detection.statistics.table import PER_SLOT_STATISTICS, RAW_SCORES, STATISTIC_COUNT
from tests.detection.helpers import Site

GROUP_COUNT = 6


def draw_raw_scores(tick_count=300):
    return np.abs(np.random.default_rng(0).normal(size=(tick_count, GROUP_COUNT, STATISTIC_COUNT)))


def calibrate_ticks(raw_scores, fault_onset=None, **settings):
    """Return the site and the scores by tick and group. The first group stops learning after `fault_onset`."""
    site, scores = Site([1] * GROUP_COUNT, **settings), []
    monitor, calibrator = (site.bind_stage(stage(site.context)) for stage in (SlotMonitor, Calibrator))
    site.state[SCALES]["effective_sample_count"] = 1000
    for tick, tick_scores in enumerate(raw_scores):
        site.state[RAW_SCORES][site.group_features] = tick_scores
        site.run_stage(monitor, tick * HOP_SLOTS)
        site.run_stage(calibrator, tick * HOP_SLOTS)
        if fault_onset and tick == fault_onset + 3:
            site.pipeline.suspend_learning(site.group_features[0], fault_onset * HOP_SLOTS)
        calibrator.learn(site.create_step(tick * HOP_SLOTS))
        scores.append(site.state[SCORES]["score"][site.group_features])
    return site, np.array(scores)


def test_scores_are_unknown_at_first_and_then_below_one_for_stationary_input():
    _, scores = calibrate_ticks(draw_raw_scores(), false_alarm_every="365d")
    assert np.isnan(scores[:2]).all()
    assert (scores[100:] < 1).all()


def test_stricter_budget_lowers_scores():
    loose, strict = (calibrate_ticks(draw_raw_scores(), false_alarm_every=every)[1][100:] for every in ("1d", "365d"))
    assert (strict <= loose).all()
    assert strict.mean() < 0.9 * loose.mean()


def test_each_group_is_scored_against_its_own_level():
    raw_scores = draw_raw_scores()
    raw_scores[:, 0] += 5
    assert (calibrate_ticks(raw_scores)[1][200:] < 1).all()


def test_fault_is_not_learned_from_its_onset():
    raw_scores = draw_raw_scores()
    raw_scores[200:, 0] = 30
    scores = calibrate_ticks(raw_scores, fault_onset=200)[1][200:, 0]
    assert scores.min() > max(0.8 * scores[0], 1)


def test_per_slot_statistic_at_threshold_is_scored_between_ticks():
    site, _ = calibrate_ticks(draw_raw_scores())
    monitor, row, slot = site.bind_stage(SlotMonitor(site.context)), site.group_features[2], 300 * HOP_SLOTS - 1
    assert not site.run_stage(monitor, slot)
    site.state[RAW_SCORES][row, PER_SLOT_STATISTICS[0]] = 100
    assert site.run_stage(monitor, slot)
    assert monitor.score_exceedances(site.create_step(slot)).tolist() == [row]
    assert site.state[SCORES]["score"][row] > 1
