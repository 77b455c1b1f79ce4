from streamdiv.core.times import HOUR, SECOND
from streamdiv.detection.ingest.window_selection import choose_window
from tests.detection.helpers import SLOT_DURATION, create_values


def create_prefix(periods, reading_count):
    indices = range(reading_count)
    return create_values(*((0, i * period, 0.0, sensor, 0) for sensor, period in enumerate(periods) for i in indices))


def test_window_gives_median_series_one_reading_per_slot():
    prefix = create_prefix([SECOND, SLOT_DURATION, HOUR], 10)
    assert choose_window(prefix, is_forced=False) == choose_window(prefix[::-1], is_forced=False) == HOUR


def test_short_prefix_gives_window_only_if_forced():
    assert choose_window(create_prefix([SLOT_DURATION], 2), is_forced=False) is None
    assert choose_window(create_prefix([SLOT_DURATION], 2), is_forced=True) == HOUR
    assert choose_window(create_prefix([SLOT_DURATION], 1), is_forced=True) is None
