from zoneinfo import ZoneInfo

import numpy as np

from streamdiv.core.times import DAY, HOUR
from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.calibration.seasonality import SeasonalSuppression, compute_hour_of_week
from streamdiv.detection.state.slots import WINDOW_SLOTS
from tests.detection.helpers import Site

MONDAY = 4 * DAY  # the epoch is a Thursday


def suppress_scores(scores):
    """Run the stage on one group's `scores` by day and hour, from a Monday, and return the resulting scores."""
    site, results = Site([1]), []
    stage, (row,) = site.bind_stage(SeasonalSuppression(site.context)), site.group_features
    for hour, score in enumerate(scores.flat, MONDAY // HOUR + 1):
        site.state[SCORES]["score"][row] = score
        site.run_stage(stage, hour * WINDOW_SLOTS)
        results.append(site.state[SCORES]["score"][row])
    return np.reshape(results, scores.shape)


def test_hour_of_week_is_local_and_includes_its_end():
    assert [compute_hour_of_week(MONDAY + offset, ZoneInfo("UTC")) for offset in (0, 1, HOUR)] == [167, 0, 0]
    assert compute_hour_of_week(MONDAY + 1, ZoneInfo("Asia/Tokyo")) == 9


def test_daily_pattern_is_suppressed_only_at_its_hour():
    scores = np.full((5, 24), 0.2)
    scores[:, 14] = scores[4, 3] = 3
    results = suppress_scores(scores)
    assert results[0, 14] == results[4, 3] == 3
    assert results[4, 14] < 1


def test_single_event_is_not_a_pattern():
    scores = np.full((5, 24), 0.2)
    scores[[0, 4], 14] = 3
    assert suppress_scores(scores)[4, 14] == 3
