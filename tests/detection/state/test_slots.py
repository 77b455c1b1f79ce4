import numpy as np
import pytest

from streamdiv.core.times import HOUR, SECOND
from streamdiv.detection.state.ring_buffer import RING_BUFFER_SLOTS, read_recent_slots
from streamdiv.detection.state.slots import compute_end_time, compute_slot, compute_slots
from tests.detection.helpers import Site


@pytest.mark.parametrize("window", [HOUR, SECOND, 4001])
@pytest.mark.parametrize("slot", [-5, 0, 1, 23_000_000])
def test_slot_includes_its_end_but_not_its_start(window, slot):
    end = compute_end_time(slot, window)
    assert compute_slots(np.array([end - 1, end, end + 1]), window).tolist() == [slot, slot, slot + 1]
    assert compute_slot(end, window) == slot


def test_recent_slots_are_ordered_across_wraparound_and_exclude_stale_records():
    site = Site([2])
    site.write_slots(RING_BUFFER_SLOTS + 1, value=np.array([[1, 10], [2, 20], [3, 30]]))
    recent = read_recent_slots(site.state, site.series, RING_BUFFER_SLOTS + 2, 4)
    np.testing.assert_array_equal(recent.value, [[1, 2, 3, np.nan], [10, 20, 30, np.nan]])
    assert np.isnan(read_recent_slots(site.state, site.series, 2 * RING_BUFFER_SLOTS + 2, 4).value).all()
