import tomllib

import pytest

from streamdiv.core.times import SECOND
from streamdiv.inputs.message_settings import MessageSettings
from streamdiv.inputs.messages.discovery.rendering import render_config, render_sensor_table
from streamdiv.inputs.messages.discovery.sampling import TrafficSample
from streamdiv.inputs.messages.discovery.subscriptions import infer_subscriptions
from streamdiv.inputs.messages.discovery.summary import summarize_traffic
from streamdiv.mqtt.settings import BrokerSettings
from tests.inputs.messages.devices import DEVICES, format_iso_time
from tests.inputs.messages.helpers import NOW, NOW_SECONDS, make_message
from tests.inputs.messages.sparkplug.encoding import EdgeNode


def make_sample(generate, numbers=range(4), unrelated_messages=()):
    """Return a five-second sample in which each device publishes once per second."""
    messages = [make_message(*retained_pair, retained=True) for retained_pair in unrelated_messages] + [
        make_message(*pair, NOW + second * SECOND)
        for second in range(5)
        for number in numbers
        for pair in generate(number, NOW_SECONDS + second)
    ]
    return TrafficSample(messages, NOW, NOW + 5 * SECOND)


def make_all_devices_sample(numbers):
    return make_sample(
        lambda number, seconds: [
            pair for device in DEVICES.values() for pair in device.build_messages(number, seconds, 20)
        ],
        numbers,
        [retained_pair for device in DEVICES.values() for retained_pair in device.unrelated_messages],
    )


def test_subscriptions_cover_all_device_types_and_unsampled_devices():
    drafts = infer_subscriptions(make_all_devices_sample(range(4)).messages)
    summary = summarize_traffic(make_all_devices_sample([7]), drafts)
    assert {(entry.sensor.name, *entry.times_by_feature) for entry in summary.sensors} == {
        (device.sensor.format(7), device.feature) for device in DEVICES.values()
    }
    assert {entry.period.total_seconds() for entry in summary.sensors} == {1}
    assert (summary.rejections, summary.utc_offsets, summary.late_sensor_count) == ({}, {3600, -5 * 3600}, 0)
    assert {"linkquality", "uptime", "temperature:0.tF"} <= set(summary.excluded_fields)


@pytest.mark.parametrize(
    ("generate", "expected"),
    [
        (lambda n, s: [(f"plant/hall{n % 2}/t{n}", {"t": 1, "ts": 5000})], {"topic": "plant/{group}/{sensor}"}),
        (
            lambda n, s: [(f"plant/hall1/t{n}", {"t": 1, "timestamp": s})],
            {"topic": "plant/{sensor}/{sensor}", "time": "timestamp"},
        ),
        (lambda n, s: [(f"sensors/hall/temp-{'abcd'[n]}", {"t": 1})], {"topic": "sensors/{group}/{sensor}"}),
        (lambda n, s: [(f"dev{n}/data", {"t": 1, "time": s % 100})], {"topic": "{sensor}/data", "time": ""}),
        (
            lambda n, s: [
                (f"acme/devices/d{n}/telemetry", {"t": 1, "meta": {"ts": format_iso_time(s)}, "id": f"{n}-{s}"}),
                (f"acme/devices/d{n}/status", {"uptime": s}),
            ],
            {"topic": "acme/devices/{sensor}/telemetry", "time": "meta.ts"},
        ),
        (
            lambda n, s: [
                ("plant/data", {"device_id": f"d{n}", "room": "r", "t": 1, "started_at": format_iso_time(NOW_SECONDS)})
            ],
            {"topic": "plant/data", "sensor": "device_id", "group": "room"},
        ),
        (
            lambda n, s: [(f"gw/g{n}/data", [{"id": probe, "t": 1} for probe in (1, 2)])],
            {"topic": "gw/{sensor}/data", "sensor": "id"},
        ),
        (lambda n, s: [(f"plant/temperature/t{n}", "1")], {"topic": "plant/{feature}/{sensor}", "mixed": True}),
        (lambda n, s: [(f"p/t{n}/{f}", {"value": 1}) for f in ("ph", "ec")], {"topic": "p/{sensor}/{feature}"}),
        (
            lambda n, s: [(f"tanks/tank{n}", "1")],
            {"topic": "tanks/{sensor}", "mixed": True, "fixed": {"feature": "value"}},
        ),
        (
            lambda n, s: [(f"z/a{n}", {"t": 1}), ("z/bridge/info", {"network": {"channel": 11}})],
            {"preset": "zigbee2mqtt", "topic": ("z/{sensor...}",)},
        ),
        (
            lambda n, s: [(f"annex/v3/a@ttn/devices/p{n}/up", {"uplink_message": {"decoded_payload": {"t": 1}}})],
            {"preset": "things-stack", "topic": ("annex/v3/+/devices/{sensor}/up",)},
        ),
        (
            lambda n, s: [("lp", f"m,host=h,sensor=s{n},axis={axis} v=1") for axis in "xy"],
            {"topic": "lp", "preset": "influx"},
        ),
    ],
)
def test_subscription_is_inferred(generate, expected):
    assert infer_subscriptions(make_sample(generate).messages) == [expected]


def test_preset_excludes_other_devices_and_needs_no_traffic():
    messages = make_all_devices_sample(range(2)).messages
    assert infer_subscriptions(messages, "tasmota") == infer_subscriptions([], "tasmota") == [{"preset": "tasmota"}]
    assert infer_subscriptions(messages, "influx") == [{"preset": "influx", "topic": "factory/+"}]


@pytest.mark.parametrize(
    ("topic_filter", "topic", "expected"),
    [
        ("#", "plant/t{}", {"topic": "plant/{sensor}"}),
        ("plant/hall/#", "plant/hall/t{}", {"topic": ("plant/hall/{sensor}",)}),
        ("sensors/hall/+", "sensors/hall/t{}", {"topic": ("sensors/hall/{sensor}",), "fixed": {"group": "hall"}}),
        ("tele/+/SENSOR", "tele/p{}/SENSOR", {"preset": "tasmota", "topic": ("tele/{sensor}/SENSOR",)}),
        (
            "zigbee2mqtt/barn/#",
            "zigbee2mqtt/barn/t{}",
            {"preset": "zigbee2mqtt", "topic": ("zigbee2mqtt/barn/{sensor...}",)},
        ),
    ],
)
def test_subscription_is_restricted_to_the_sampled_filter(topic_filter, topic, expected):
    assert infer_subscriptions(
        make_sample(lambda n, s: [(topic.format(n), {"t": 1})]).messages, topic=topic_filter
    ) == [expected]


def test_sensor_first_seen_in_the_last_third_is_counted_as_late():
    sample = make_sample(lambda n, s: [(f"sensors/a/t{n}", {"t": 1})] if n < 3 or s == NOW_SECONDS + 4 else [])
    assert summarize_traffic(sample, infer_subscriptions(sample.messages)).late_sensor_count == 1


def render_files(sample, url):
    drafts = infer_subscriptions(sample.messages)
    summary = summarize_traffic(sample, drafts)
    return render_config(BrokerSettings(broker=url), drafts, sample, summary, None), render_sensor_table(summary)


def test_rendered_files_escape_names_and_omit_the_password():
    sample = make_sample(lambda n, s: [(f'a"\\😀/=1-{n}', {'t\nhttp = "0.0.0.0:1"': 1})])
    config, table = render_files(sample, "mqtt://me:hush@localhost")
    settings = tomllib.loads(config)
    assert settings.pop("sensors") == "sensors.csv"
    assert MessageSettings(**settings).get_sources()[0].filters == ('a"\\😀/+',)
    assert (settings["username"], "hush" in config) == ("me", False)
    assert table.splitlines()[1] == "'=1-0,,,,"


def test_table_omits_groups_if_names_repeat():
    _, table = render_files(
        make_sample(lambda n, s: [(f"sensors/hall{n // 2}/t{n % 2}", {"t": 1})]), "mqtt://localhost"
    )
    assert table.splitlines() == ["sensor,group,x,y,alias", "t0,,,,", "t1,,,,"]


@pytest.mark.parametrize(("login", "publishes"), [("orchard%40ttn:key@", False), ("", True)])
def test_alerts_are_not_sent_to_the_things_stack_itself(login, publishes):
    sample = make_sample(lambda n, s: DEVICES["things-stack"].build_messages(n, s, 20))
    config, _ = render_files(sample, f"mqtts://{login}localhost")
    assert ("sinks" not in tomllib.loads(config)) == publishes


@pytest.mark.parametrize("prefix", ["", "north/"])
def test_sparkplug_is_recognized_without_a_birth(prefix):
    node = EdgeNode()
    node.build_births(NOW_SECONDS, press={"load": 0.0})
    topic, payload = node.build_data(NOW_SECONDS, "press", load=1)
    sample = make_sample(lambda *_: [(prefix + topic, payload)], [0], [(f"{prefix}spBv1.0/STATE/a", {"online": True})])
    drafts = infer_subscriptions(sample.messages)
    assert drafts == [{"preset": "sparkplug", "topic": (f"{prefix}spBv1.0/#",)}]
    assert summarize_traffic(sample, drafts).unborn_devices == [f"{prefix}plant/line1/press"]
