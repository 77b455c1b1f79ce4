import numpy as np

from streamdiv.core.times import DAY, HOUR, SECOND
from streamdiv.detection.results import Tick
from streamdiv.store import scores

GROUPS = ("a", "b")


def test_ticks_round_trip(transaction):
    scores.record_ticks(transaction, "site", [Tick(SECOND, GROUPS, np.array([0.5, np.nan]))])
    scores.record_ticks(transaction, "other", [Tick(SECOND, GROUPS, np.array([9.0, 9.0]))])
    history = scores.read_history(transaction, "site", None, None, 100)
    assert (history.times.tolist(), history.groups) == ([SECOND], GROUPS)
    np.testing.assert_array_equal(history.scores, [[0.5, np.nan]])
    assert scores.read_history(transaction, "unknown", None, None, 100).scores.shape == (0, 0)


def test_late_and_new_groups_merge_into_existing_tick(transaction):
    scores.record_ticks(transaction, "site", [Tick(SECOND, GROUPS, np.array([0.5, np.nan]))])
    scores.record_ticks(transaction, "site", [Tick(SECOND, ("c", "b"), np.array([3.0, 2.0]))])
    history = scores.read_history(transaction, "site", None, None, 100)
    assert dict(zip(history.groups, history.scores[0], strict=True)) == {"a": 0.5, "b": 2, "c": 3}


def test_month_of_history_is_bounded_and_keeps_peak(transaction):
    ticks = [Tick(time, GROUPS, np.array([0.1, 0.2])) for time in range(0, 31 * DAY, HOUR // 12)]
    ticks[1001].scores[1] = 7
    for start in range(0, len(ticks), 1000):
        scores.record_ticks(transaction, "site", ticks[start : start + 1000])
    assert transaction.execute("SELECT count(*) FROM scores").fetchone()[0] <= 3 * scores.MAX_ROWS

    month = scores.read_history(transaction, "site", None, None, 100)
    assert len(month.times) <= 100
    assert month.times[0] < DAY
    assert month.times[-1] == ticks[-1].time
    assert month.scores.max(axis=0).tolist() == [np.float32(0.1), 7]
    assert 0 <= month.times[month.scores[:, 1].argmax()] - ticks[1001].time < DAY / 2

    last_day = scores.read_history(transaction, "site", 30 * DAY, None, 1000)
    assert last_day.times.tolist() == [tick.time for tick in ticks if tick.time >= 30 * DAY]
