import pytest

from streamdiv.core.times import DAY, HOUR
from streamdiv.detection.ingest.outputs import CLOCK, SENSOR_CLOCKS
from streamdiv.detection.ingest.watermark import advance_watermark, count_votes
from tests.detection.helpers import SLOT_DURATION


def create_clocks(latest_slots, grace=0):
    """Return a site clock that has closed slot 9, and sensors whose latest readings are within `latest_slots`."""
    clocks, sensor_clocks = CLOCK.allocate_array(1), SENSOR_CLOCKS.allocate_array(len(latest_slots))
    clocks[["window", "grace", "closed_slot", "watermark"]] = HOUR, grace, 9, 10 * SLOT_DURATION - 1
    sensor_clocks["mean_interval"] = SLOT_DURATION
    sensor_clocks["latest_time"] = [slot * SLOT_DURATION - 1 for slot in latest_slots]
    return clocks, sensor_clocks


@pytest.mark.parametrize(
    ("latest_slots", "closed_slot"), [([10, 10, 99], 9), ([10, 15, 99], 14), ([10, 10, 15, 15], 9), ([12], 11)]
)
def test_slots_close_when_majority_has_passed_them(latest_slots, closed_slot):
    clocks, sensor_clocks = create_clocks(latest_slots)
    assert count_votes(clocks, sensor_clocks) == (closed_slot > 9)
    assert clocks["closed_slot"] == closed_slot


@pytest.mark.parametrize(("field", "value"), [("last_seen", -DAY), ("offset", -DAY), ("mean_interval", 0)])
def test_inactive_wrong_and_new_sensors_do_not_vote(field, value):
    clocks, sensor_clocks = create_clocks([10, 10, 15])
    sensor_clocks[field][:2] = value
    count_votes(clocks, sensor_clocks)
    assert clocks["closed_slot"] == 14


@pytest.mark.parametrize(("grace_slots", "closed_slot"), [(0, 19), (3, 16), (30, 9)])
def test_grace_period_delays_closing_but_reopens_no_slot(grace_slots, closed_slot):
    clocks, _ = create_clocks([], grace=grace_slots * SLOT_DURATION)
    advance_watermark(clocks, 20 * SLOT_DURATION - 1)
    assert clocks["closed_slot"] == closed_slot
