import pytest
from pydantic import ValidationError

from streamdiv.core.errors import UserError
from streamdiv.sinks.factory import build_sinks
from streamdiv.sinks.settings import SinkFilter, SinkSettings
from tests.sinks.helpers import make_alert

MAIN_BROKER = {"broker": "mqtt://main.example", "username": "plant", "password": "s3cr3t"}


def test_main_credentials_are_inherited_only_for_the_main_broker():
    sinks = {"cloud": {"type": "mqtt", "broker": "mqtt://cloud.example"}, "homeassistant": {"username": "home"}}
    active = SinkSettings(**MAIN_BROKER, sinks=sinks).get_active_sinks()
    assert {name: (sink.address.host, sink.username, bool(sink.password)) for name, sink in active.items()} == {
        "mqtt": ("main.example", "plant", True),
        "cloud": ("cloud.example", None, False),
        "homeassistant": ("main.example", "home", False),
    }


def test_default_sink_can_be_disabled():
    assert SinkSettings(**MAIN_BROKER, sinks={"mqtt": {"enabled": False}}).get_active_sinks() == {}


def test_min_score_does_not_filter_silence():
    assert SinkFilter(min_score=5).matches_alert(make_alert(kind="silence", score=1))


def test_min_score_applies_to_the_peak_between_alerts():
    assert SinkFilter(min_score=5).matches_alert(make_alert(seq=1, score=2, peak=6))


def test_brackets_in_a_filter_pattern_are_literal():
    assert SinkFilter(groups=["rack[1]*"]).matches_alert(make_alert(groups=["rack[1] top"]))


def test_secrets_are_hidden_in_repr_and_json():
    webhook = {"url": "https://hooks.example/s3cr3t", "secret": "s3cr3t", "token": "s3cr3t"}
    settings = SinkSettings(**MAIN_BROKER, sinks={"webhook": webhook, "mqtt": {"broker": "mqtt://a:s3cr3t@b.example"}})
    assert "s3cr3t" not in f"{settings!r} {settings.model_dump_json()} {settings.get_active_sinks()}"


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"sinks": [{"type": "mqtt"}]}, r"\[sinks.pager\]"),
        ({"sinks": {"pager": {"url": "s3cr3t"}}}, "`type` of pager must be one of"),
        ({"sinks": {"My Pager": {"type": "mqtt"}}}, "lower-case"),
        ({"sinks": {"webhook": {"secret": "s3cr3t"}}}, "needs `url`"),
        ({"sinks": {"webhook": {"url": "http://a.example", "secert": "s3cr3t"}}}, "secert"),
        ({"sinks": {"mqtt": {"prefix": "a/#"}}}, "not a topic prefix"),
        ({"dashboard_url": "https://gateway.example/?token=s3cr3t"}, "no login or token"),
        ({"sinks": {"webhook": {"url": "hooks.example/s3cr3t"}}}, "sinks.webhook: `url` must be http"),
        ({"sinks": {"webhook": {"url": "http://a.example:s3cr3t"}}}, "not a valid URL"),
        ({"sinks": {"webhook": {"url": "http://a.example", "token": "s3cr3t\nx"}}}, "one line"),
        ({"sinks": {"webhook": {"url": "http://a.example", "secret": ""}}}, "secret is empty"),
        ({"sinks": {"webhook": {"url_file": "missing"}}}, "cannot read the secret in missing"),
        ({"sinks": {"apprise": {"url": "nonsense://s3cr3t"}}}, "single valid Apprise URL"),
        ({"sinks": {"homeassistant": {}}}, "no broker is set"),
        ({"sinks": {"jsonl": {"path": "."}}}, "is a directory"),
    ],
)
def test_invalid_settings_name_the_cause_without_exposing_secrets(settings, cause):
    with pytest.raises((ValidationError, UserError), match=cause) as error_info:
        build_sinks(SinkSettings(**settings).get_active_sinks())
    assert "s3cr3t" not in str(error_info.value)
