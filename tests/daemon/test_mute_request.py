from datetime import UTC, datetime

import pytest

from streamdiv.core.errors import UserError
from streamdiv.daemon.mute_request import MuteRequest

NOW = datetime(2026, 3, 2, 12, tzinfo=UTC)


def build_mute(**fields):
    return MuteRequest.model_validate({"duration": "2h"} | fields).build_mute(NOW, "Europe/Berlin")


@pytest.mark.parametrize(("start", "hour"), [("2026-03-07 08:00", 7), ("2026-03-07T08:00Z", 8)])
def test_start_without_an_offset_is_in_the_daemons_zone(start, hour):
    mute = build_mute(**{"from": start})
    assert (mute.start, mute.until.hour) == (datetime(2026, 3, 7, hour, tzinfo=UTC), hour + 2)


@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"duration": "367d"}, "lasts at most"),
        ({"from": "2026-03-01T08:00"}, "in the past"),
        ({"from": "9999-12-31T23:59"}, "within 366d"),
        ({"from": "0001-01-01T00:00"}, "within 366d"),
        ({"every": "2h"}, "longer than"),
        ({"every": "0s"}, "longer than"),
        ({"every": "1d", "incident": "a1"}, "cannot repeat"),
        ({"group": "hall", "sensor": "t1"}, "only one of"),
    ],
)
def test_inconsistent_request_is_rejected(fields, message):
    with pytest.raises(UserError, match=message):
        build_mute(**fields)


def test_only_a_mute_with_the_same_target_and_schedule_is_replaced():
    variants = [{}, {"feature": "level"}, {"every": "1d"}, {"from": "2026-03-07T08:00"}, {"from": "2026-03-08T08:00"}]
    assert len({build_mute(group="hall", **fields).id for fields in variants}) == len(variants)
    assert build_mute(group="hall").id == build_mute(group="hall", duration="5h").id
