import numpy as np
import pytest

from streamdiv.detection.prediction.history import HISTORIES, HISTORY_POINTS, HistoryRecorder, copy_history
from streamdiv.detection.prediction.outputs import HISTORY_STRIDE
from streamdiv.detection.stage import RowSelection
from streamdiv.detection.state.topology import SERIES
from tests.detection.helpers import Site, create_row


def record_points(site, means):
    """Record one point per item of `means`, starting at point 1. Return the stage."""
    recorder = site.bind_stage(HistoryRecorder(site.context))
    for point, mean in enumerate(means, 1):
        site.write_slots(point * HISTORY_STRIDE, value=mean + np.linspace(-1, 1, HISTORY_STRIDE)[:, None])
        site.run_stage(recorder, point * HISTORY_STRIDE)
    return recorder


def test_points_are_means_unless_missing_or_suspended():
    site = Site([1, 1])
    site.state[SERIES]["is_learning_suspended"][site.series[1]] = True
    record_points(site, [10, np.nan, 30])
    np.testing.assert_allclose(site.state[HISTORIES]["points"][site.series, 1:4], [[10, np.nan, 30], [np.nan] * 3])


def test_points_since_fault_onset_are_discarded():
    site = Site([1, 1])
    recorder = record_points(site, [10, 20, 30])
    recorder.discard_since(RowSelection(site.series[:1], site.group_features[:1]), 2 * HISTORY_STRIDE)
    np.testing.assert_allclose(site.state[HISTORIES]["points"][site.series, 1:4], [[10, np.nan, np.nan], [10, 20, 30]])


@pytest.mark.parametrize("length", [16, 208, HISTORY_POINTS])
@pytest.mark.parametrize("lag", [-500, -5, 0, 7, 300, 500])
@pytest.mark.parametrize("head", [3 * HISTORY_POINTS - 1, 3 * HISTORY_POINTS + 9])
def test_copy_is_in_time_order_and_nan_outside_the_ring_buffer(head, lag, length):
    history, stored = create_row(HISTORIES), np.arange(head - HISTORY_POINTS, head) + 1
    history["head"], history["points"][stored % HISTORY_POINTS] = head, stored
    out, points = np.zeros(length, np.float32), np.arange(head - lag - length, head - lag) + 1
    copy_history(history, head - lag, out)
    np.testing.assert_array_equal(out, np.where(np.isin(points, stored), points, np.nan))
