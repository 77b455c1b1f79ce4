from datetime import timedelta

import pytest

from streamdiv.daemon.degradation.checks import DropRateCheck, check_dropped_readings, check_unscored_groups
from streamdiv.detection.results import Counts, GroupStatus, SiteStatus
from tests.sinks.helpers import NOON

WINDOW = timedelta(minutes=10)


@pytest.mark.parametrize(
    ("counts", "was_active", "is_active"),
    [
        (Counts(accepted=49, late=51), False, True),
        (Counts(accepted=50, late=50), False, False),
        (Counts(accepted=70, invalid=20, shed=10), True, True),
        (Counts(accepted=80, late=20), True, False),
        (Counts(accepted=20, duplicate=900), False, False),
    ],
)
def test_drop_fraction_has_hysteresis_and_ignores_duplicates(counts, was_active, is_active):
    assert bool(check_dropped_readings(counts, "default", is_active=was_active)) == is_active


def test_sample_lasts_one_window_from_its_first_reading():
    check = DropRateCheck(Counts(accepted=1000), now_seconds=0)
    assert check.take_sample(Counts(accepted=1000), 5000, WINDOW, sensor_count=5) is None
    assert check.take_sample(Counts(accepted=1000, late=30), 5599, WINDOW, sensor_count=5) is None
    assert check.take_sample(Counts(accepted=1001, late=30), 5600, WINDOW, sensor_count=5) == Counts(
        accepted=1, late=30
    )
    assert check.take_sample(Counts(accepted=1001, late=35), 9000, WINDOW, sensor_count=5) is None


@pytest.mark.parametrize(
    ("state", "progress", "hours", "is_reported"),
    [
        ("too few readings", 0.5, 1, False),
        ("too few readings", 0.5, 2, True),
        ("too few readings", 1, 64, False),
        ("too few readings", 1, 100, True),
        ("silent", 1, 100, False),
    ],
)
def test_scheduled_pauses_and_silences_are_no_degradation(state, progress, hours, is_reported):
    since = NOON - timedelta(hours=hours)
    group = GroupStatus(name="roof", sensors=1, state=state, unscored_since=since, progress=progress, score=None)
    status = SiteStatus.model_construct(site="default", window=WINDOW, watermark=NOON, groups=[group])
    assert bool(check_unscored_groups(status)) == is_reported
