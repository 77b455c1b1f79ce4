import json
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from streamdiv import Detector
from streamdiv.core.times import SECOND
from streamdiv.detection.results import Counts
from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import Decoder, RejectionCause
from tests.inputs.messages.devices import format_local_time
from tests.inputs.messages.helpers import NOW, NOW_SECONDS, decode_rows, make_message, to_rows

TOPIC = "sensors/hall/t1"


def make_local_message(seconds, hours, delay=1, **fields):
    """Return a message measured `seconds` after NOW by a clock `hours` ahead of UTC, and delayed by `delay` seconds."""
    return make_message(
        TOPIC,
        {"time": format_local_time(NOW_SECONDS + seconds, hours), "t": 1},
        NOW + (seconds + delay) * SECOND,
        **fields,
    )


def get_relative_seconds(decoded):
    return [(row.time - NOW) / SECOND for row in to_rows(decoded.readings)]


@pytest.mark.parametrize("hours", [-11, -5, 0, 1, 5.5, 5.75, 14])
@pytest.mark.parametrize("site_zone", [None, "America/Chicago"])
def test_offset_is_inferred_alongside_messages_without_timestamps(hours, site_zone):
    decoder = Decoder(DecoderSettings(timezone=site_zone))
    untimed = make_message("sensors/hall/t2", {"t": 1}, NOW + 30 * SECOND)
    assert get_relative_seconds(
        decoder.decode([make_local_message(0, hours, delay=20), untimed, make_local_message(60, hours, delay=-40)])
    ) == [0, 30, 60]


def test_mixed_local_and_missing_timestamps_cause_no_late_readings():
    messages = [
        make_message(f"sensors/hall/{name}", payload | {"t": seconds % 7}, NOW + seconds * SECOND)
        for seconds in range(0, 1200, 10)
        for name, payload in (
            ("east", {"time": format_local_time(NOW_SECONDS + seconds, 2)}),
            ("west", {"time": format_local_time(NOW_SECONDS + seconds, -5)}),
            ("untimed", {}),
        )
    ]
    detector = Detector(window="5m")
    detector.update(*Decoder().decode(messages).readings)
    assert (detector.counts, detector.get_status().bad_clocks) == (Counts(accepted=len(messages)), [])


def test_backlog_after_a_restart_keeps_its_offset():
    before = Decoder()
    before.decode([make_local_message(0, 2)])
    after = Decoder(state=json.loads(before.serialize_state()))
    times = range(60, 6 * 3600, 60)
    assert get_relative_seconds(
        after.decode(make_local_message(seconds, 2, delay=6 * 3600 - seconds) for seconds in times)
    ) == list(times)


def test_delayed_gateway_keeps_its_offset():
    live = [make_local_message(seconds, 0) for seconds in range(0, 600, 60)]
    bursts = [make_local_message(seconds, 0, delay=7200 - seconds % 7200) for seconds in range(600, 3 * 7200, 60)]
    assert get_relative_seconds(Decoder().decode(live + bursts)) == list(range(0, 3 * 7200, 60))


@pytest.mark.parametrize(("before", "after"), [(1, 2), (2, 1)])
@pytest.mark.parametrize("period", [10, 900])
def test_offset_follows_daylight_saving(before, after, period):
    times = range(0, 20 * period, period)
    assert get_relative_seconds(
        Decoder().decode(make_local_message(seconds, before if seconds < 10 * period else after) for seconds in times)
    ) == list(times)


def test_slow_sensor_adopts_the_new_offset_after_daylight_saving_ends():
    times = range(0, 8 * 7200, 7200)
    assert (
        get_relative_seconds(
            Decoder().decode(make_local_message(seconds, 2 if seconds < 4 * 7200 else 1) for seconds in times)
        )[5:]
        == list(times)[5:]
    )


def test_offset_is_learned_once_the_clock_synchronizes():
    unsynchronized = make_message(TOPIC, {"time": "1970-01-01T00:00:09", "t": 1})
    assert get_relative_seconds(Decoder().decode([unsynchronized, make_local_message(10, -5)]))[1] == 10


def test_array_uses_the_offset_of_its_newest_timestamp():
    payload = [{"time": format_local_time(NOW_SECONDS + seconds, 2), "t": 1} for seconds in (-3600, -600, 0)]
    assert [(row.time - NOW) / SECOND for row in decode_rows(TOPIC, payload)] == [-3600, -600, 0]


def test_old_timestamps_use_the_site_zone_or_utc():
    old = [make_message(TOPIC, {"time": "2020-07-01 12:00:00", "t": 1})]
    for zone in (None, "Asia/Tokyo"):
        [row] = to_rows(Decoder(DecoderSettings(timezone=zone)).decode(old).readings)
        assert row.time == datetime(2020, 7, 1, 12, tzinfo=ZoneInfo(zone or "UTC")).timestamp() * SECOND


def test_subscription_zone_overrides_inference_and_resolves_the_repeated_hour():
    decoder = Decoder(DecoderSettings(subscriptions=(Subscription(timezone="Europe/Berlin"),)))
    assert get_relative_seconds(decoder.decode([make_local_message(0, 1, delay=3600)])) == [0]
    berlin = ZoneInfo("Europe/Berlin")
    arrivals = [int(datetime(2026, 10, 25, 2, 30, tzinfo=berlin, fold=fold).timestamp()) * SECOND for fold in (0, 1)]
    decoded = decoder.decode(
        make_message(TOPIC, {"time": "2026-10-25T02:30:00", "t": 1}, seconds) for seconds in arrivals
    )
    assert [row.time for row in to_rows(decoded.readings)] == arrivals


def test_retained_message_uses_the_learned_offset_without_updating_it():
    decoder = Decoder()
    assert list(decoder.decode([make_local_message(-5000, 2, delay=5000, retained=True)]).rejections) == [
        RejectionCause.STALE
    ]
    assert get_relative_seconds(
        decoder.decode([make_local_message(0, 2), make_local_message(0, 2, delay=3600, retained=True)])
    ) == [0, 0]
    assert decoder.serialize_state()
    decoder.decode([make_local_message(4000, 2)])
    assert decoder.serialize_state() is None
    assert decoder.get_utc_offsets() == {TOPIC: 7200}


def test_offsets_stored_by_earlier_formats_are_loaded():
    assert Decoder(state={TOPIC: 7200, "names": -3600}).get_utc_offsets() == {TOPIC: 7200, "names": -3600}
