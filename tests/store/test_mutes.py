from datetime import datetime, timedelta

import pytest

from streamdiv.core.times import to_micros
from streamdiv.store import incidents, mutes, outbox
from streamdiv.store.records import Mute
from tests.sinks.helpers import NOON, make_alert


def test_group_mute_covers_a_recurring_incident_between_its_episodes(transaction):
    active_mutes = [Mute(id="m1", until=NOON, group="cellar")]
    between_episodes = make_alert(seq=1, groups=[], sensors=[], recurring=True)
    for alert in (make_alert(), between_episodes):
        incidents.record_alert(transaction, alert, None, active_mutes)
    assert outbox.read_alerts(transaction, 0, 10) == []
    incidents.record_alert(transaction, make_alert(seq=2, groups=["attic"], recurring=True), None, active_mutes)
    assert len(outbox.read_alerts(transaction, 0, 10)) == 3


@pytest.mark.parametrize(
    ("muted", "features", "is_muted"),
    [
        ([("cellar", "humidity")], ["humidity"], True),
        ([("attic", "humidity")], ["humidity"], False),
        ([("cellar", "humidity")], ["humidity", "level"], False),
        ([("cellar", "humidity"), (None, "level")], ["humidity", "level"], True),
        ([("cellar", "humidity")], [], False),
        ([("cellar", None)], [], True),
    ],
)
def test_mutes_must_cover_every_feature(muted, features, is_muted):
    changes = [{"name": name, "change": "higher", "observed": 2, "expected": 1} for name in features]
    active_mutes = [Mute(id="m1", until=NOON, group=group, feature=feature) for group, feature in muted]
    assert mutes.find_mute_end(make_alert(features=changes), active_mutes) == (NOON if is_muted else None)


@pytest.mark.parametrize(
    ("now", "next_start", "is_active"),
    [
        ("03-01T00:00", "03-21T07:00", False),
        ("03-21T07:00", "03-21T07:00", True),
        ("03-21T09:00", "03-28T07:00", False),
        ("04-04T06:30", "04-04T06:00", True),
        ("04-04T08:30", "04-11T06:00", False),
        ("10-31T08:30", "10-31T07:00", True),
    ],
)
def test_weekly_mute_keeps_its_local_time(transaction, now, next_start, is_active):
    schedule = {"from": "2026-03-21T07:00Z", "until": "2026-03-21T09:00Z", "every": "7d", "timezone": "Europe/Berlin"}
    mutes.save_mute(transaction, Mute(id="m1", **schedule))
    now = to_micros(datetime.fromisoformat(f"2026-{now}Z"))
    mutes.delete_expired(transaction, now)
    (mute,) = mutes.list_mutes(transaction, now)
    assert (mute.start, mute.until - mute.start) == (datetime.fromisoformat(f"2026-{next_start}Z"), timedelta(hours=2))
    assert mutes.list_active(transaction, now) == [mute] * is_active
