import json

import pytest

from streamdiv import Detector
from streamdiv.core.times import SECOND
from streamdiv.inputs.message_settings import DecoderSettings, Subscription
from streamdiv.inputs.messages import Decoder
from tests.inputs.messages.helpers import NOW, make_message, to_rows

SETTINGS = DecoderSettings(subscriptions=(Subscription(preset="zigbee2mqtt"),))


def make_report(seconds, name="attic", **fields):
    return make_message(f"zigbee2mqtt/{name}", {"temperature": 20, "linkquality": 90} | fields, NOW + seconds * SECOND)


def make_bridge_online(seconds):
    return make_message("zigbee2mqtt/bridge/state", {"state": "online"}, NOW + seconds * SECOND)


def list_accepted_seconds(*messages):
    """Decode `messages` after a restart that follows a constant report each minute, until 0."""
    decoder = Decoder(SETTINGS)
    assert len(decoder.decode(map(make_report, range(-600, 1, 60))).readings[0]) == 11
    decoded = Decoder(SETTINGS, json.loads(decoder.serialize_state())).decode(messages)
    return [(row.time - NOW) // SECOND for row in to_rows(decoded.readings)]


@pytest.mark.parametrize(
    ("messages", "expected"),
    [
        ([make_bridge_online(30), make_report(31), make_report(60)], [60]),
        ([make_bridge_online(30), make_report(31, temperature=21)], [31]),
        ([make_report(5000, linkquality=None), make_report(5040, linkquality=None), make_report(9000)], []),
        ([message for day in (1, 2, 3) for message in (make_bridge_online(day * 86400), make_report(day * 86400))], []),
        ([make_report(5000, linkquality=70)], [5000]),
        ([make_report(180), make_report(240)], [180, 240]),
        ([make_report(seconds) for seconds in (5000, 5060, 5120, 5180)], [5120, 5180]),
    ],
    ids=["announced", "changed", "unannounced", "nightly restart", "new link quality", "lost reports", "resumed"],
)
def test_only_cached_reports_are_dropped(messages, expected):
    assert list_accepted_seconds(*messages) == expected


def test_resent_cache_does_not_resolve_a_silence():
    messages = [
        make_report(60 * minute, f"room{number}", temperature=20 + min(minute, 100 if number == 0 else 400) % 7)
        for minute in range(400)
        for number in range(4)
        if number or minute <= 100 or minute in (200, 330)
    ]
    alerts = Detector(window="48m").update(*Decoder(SETTINGS).decode(messages).readings).alerts
    assert [(alert.status, alert.sensors) for alert in alerts if alert.kind == "silence"] == [("firing", ["room0"])]
