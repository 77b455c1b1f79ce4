from datetime import UTC, datetime, timedelta

from streamdiv.offline.intervals import list_intervals
from tests.sinks.helpers import make_alert

START = datetime(2026, 3, 2, tzinfo=UTC)


def compute_intervals(*steps):
    """Return the intervals in hours, for alerts given as (status, onset hour, hour, groups)."""
    alerts = [
        make_alert().model_copy(
            update={"status": status, "groups": list(groups)}
            | {"started": START + timedelta(hours=onset), "time": START + timedelta(hours=hour)}
        )
        for status, onset, hour, groups in steps
    ]
    return [
        (
            "".join(interval.names),
            *(time and (time - START) / timedelta(hours=1) for time in (interval.start, interval.end)),
        )
        for interval in list_intervals(alerts, lambda alert: alert.groups)
    ]


def test_late_name_starts_one_detection_delay_before_its_alert():
    steps = ("firing", 0, 1, "ab"), ("updated", 0, 50, "abc"), ("updated", 0, 60, "c"), ("resolved", 0, 70, "c")
    assert compute_intervals(*steps) == [("ab", 0, 60), ("c", 49, 70)]


def test_returning_name_has_two_intervals_and_an_open_interval_has_no_end():
    steps = ("firing", 0, 1, "ab"), ("updated", 0, 5, "a"), ("updated", 0, 9, "ab")
    assert compute_intervals(*steps) == [("b", 0, 5), ("a", 0, None), ("b", 8, None)]


def test_earlier_onset_belongs_to_the_added_names():
    assert compute_intervals(("firing", 5, 6, "a"), ("updated", 2, 7, "ab")) == [("a", 5, None), ("b", 2, None)]
