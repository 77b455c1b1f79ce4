import re
from pathlib import Path

import pytest

from streamdiv.config import load_config
from streamdiv.core.errors import UserError
from streamdiv.inputs.message_settings import DecoderSettings, load_presets


def load_config_text(tmp_path, text, **flags):
    (tmp_path / "streamdiv.toml").write_text(text)
    return load_config(tmp_path / "streamdiv.toml", **flags).messages


def get_filters(config):
    return {source.name: source.filters for source in config.get_sources()}


@pytest.mark.parametrize(
    ("flags", "expected"),
    [
        ({}, ("sensors/+/+",)),
        ({"topic": "plant/#"}, ("plant/#",)),
        ({"topic": "plant/{group}/n-{sensor}/{feature...}"}, ("plant/+/+/#",)),
        ({"preset": "Zigbee2MQTT"}, ("zigbee2mqtt/#",)),
        ({"preset": "homeassistant", "topic": "ha/sensor/+/state"}, ("ha/sensor/+/state",)),
    ],
)
def test_top_level_topic_and_preset(flags, expected):
    assert get_filters(load_config(broker="mqtt://localhost", **flags).messages) == {"main": expected}


def test_several_brokers_each_with_its_own_login(tmp_path):
    config = load_config_text(
        tmp_path,
        """
        broker = "mqtt://localhost"
        username = "home"
        [brokers.lora]
        broker = "mqtts://localhost"
        username = "orchard"
        password = "hush"
        [[subscriptions]]
        topic = ["a/+/c", "a/b/c", "a/+", "b/#", "b", "b/+/#", "+/b/d"]
        [[subscriptions]]
        broker = "lora"
        preset = "things-stack"
        ignore = "tilt"
        """,
    )
    assert get_filters(config) == {"main": ("a/+/c", "a/+", "b/#", "+/b/d"), "lora": ("v3/+/devices/+/up",)}
    assert [source.broker.username for source in config.get_sources()] == ["home", "orchard"]
    assert {"tilt", "battery"} <= set(config.subscriptions[1].ignore)
    assert (
        DecoderSettings.model_validate_json(config.get_decoder_settings().model_dump_json())
        == config.get_decoder_settings()
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('topic = "a/#/b"', "# must fill the last"),
        ('topic = "a/b+"', r"\+ must fill a level"),
        ('topic = "a/{device}"', r"but not \{device\}"),
        ('topic = "{sensor...}/b"', "must fill the last level"),
        ('topic = ""', "is not a topic"),
        ('preset = "sonoff"', "choose from zigbee2mqtt, tasmota"),
        ('[[subscriptions]]\npreset = "sonoff"', "no preset 'sonoff'"),
        ("[[subscriptions]]\ntopic = []", "at least one topic"),
        ('[[subscriptions]]\nbroker = "mqtt://me:hush@host"', r"name under \[brokers\]; valid names: main$"),
        ('[brokers.lora]\nusername = "a"', "brokers.lora needs a URL"),
        ("", "no broker is set"),
    ],
)
def test_invalid_setting_is_reported(tmp_path, text, message):
    with pytest.raises(UserError, match=message):
        load_config_text(tmp_path, text).get_sources()


def test_each_preset_has_a_recipe_that_loads(tmp_path):
    page = (Path(__file__).parents[2] / "docs" / "messages.md").read_text("utf-8")
    configs = [load_config_text(tmp_path, recipe) for recipe in re.findall(r"```toml\n(.*?)```", page, re.DOTALL)]
    assert {subscription.preset for config in configs for subscription in config.subscriptions} == {
        *load_presets(),
        None,
    }
