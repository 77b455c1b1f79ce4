import pytest

from streamdiv import UserError
from streamdiv.core.times import format_duration, infer_epoch_unit, parse_duration


@pytest.mark.parametrize(
    ("text", "seconds"), [("90s", 90), ("15m", 900), ("1h30m", 5400), ("1.5 H", 5400), ("250ms", 0.25)]
)
def test_duration_round_trips(text, seconds):
    duration = parse_duration(text)
    assert duration.total_seconds() == seconds
    assert parse_duration(format_duration(duration)) == duration


@pytest.mark.parametrize("text", ["", "15", "-1h", "1 week", "1h30", "999999999d999999999d"])
def test_invalid_duration_is_rejected(text):
    with pytest.raises(UserError, match="is not a duration"):
        parse_duration(text)


@pytest.mark.parametrize(
    ("timestamp", "name", "expected_micros"),
    [
        (1_700_000_000.25, "seconds", 1_700_000_000_250_000),
        (-1_000_000_000, "seconds", -1_000_000_000_000_000),
        (1_700_000_000_123, "milliseconds", 1_700_000_000_123_000),
        (1_700_000_000_123_457, "microseconds", 1_700_000_000_123_457),
        (1_700_000_000_123_456_999, "nanoseconds", 1_700_000_000_123_456),
    ],
)
def test_epoch_unit_is_inferred_from_magnitude(timestamp, name, expected_micros):
    unit = infer_epoch_unit(timestamp)
    assert (unit.name, unit.to_micros(timestamp)) == (name, expected_micros)


@pytest.mark.parametrize("timestamp", [1e20, -(10**30), float("inf"), float("nan")])
def test_out_of_range_timestamp_has_no_epoch_unit(timestamp):
    assert infer_epoch_unit(timestamp) is None
