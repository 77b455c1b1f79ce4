from itertools import product

import pytest
from aiomqtt import Topic
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdiv.cluster.shards import assign_shards
from streamdiv.core.errors import UserError
from streamdiv.core.layout import Layout
from streamdiv.core.readings import Sensor
from streamdiv.inputs.message_settings import MessageSettings


def compute_filters(rows=(), sites=(), aliases=None, **keys):
    layout = Layout([Sensor(*row) for row in rows], aliases)
    shards = assign_shards(MessageSettings(broker="mqtt://127.0.0.1", **keys), layout, sites)
    return {shard.site: set(shard.filters["main"]) for shard in shards}


def test_shards_by_site_placeholder():
    assert compute_filters([("t1", "hall", "a/b")], ["{x}", "50%"], topic="plants/p-{site}/{group}/{sensor}") == {
        "a/b": {"plants/p-a%2Fb/+/+"},
        "{x}": {"plants/p-{x}/+/+"},
        "50%": {"plants/p-50%/+/+", "plants/p-50%25/+/+"},
    }


def test_shards_by_group_in_sensors_table():
    rows = [("t1", "hall", "north"), ("t2", "hall"), ("t1", "yard", "south"), ("t9", "shed")]
    assert compute_filters(rows) == {
        "north": {"sensors/hall/+"},
        "south": {"sensors/yard/+"},
        "default": {"sensors/shed/+"},
    }


def test_shards_by_sensor_when_group_names_collide():
    rows = [("t1", "hall", "north"), ("t2", "hall", "south")]
    assert compute_filters(rows, aliases={"0xAB": "t2"}) == {
        "north": {"sensors/+/t1"},
        "south": {"sensors/+/t2", "sensors/+/0xAB"},
    }


def test_shards_by_multilevel_sensor_name():
    assert "zigbee2mqtt/barn/door" in compute_filters([("barn/door", None, "farm")], preset="zigbee2mqtt")["farm"]


def test_covered_filter_is_not_subscribed_twice():
    subscriptions = [{"topic": "{site}/{sensor...}"}, {"topic": "{site}/meters/{sensor}"}]
    assert compute_filters(sites=["a", "b"], subscriptions=subscriptions) == {"a": {"a/#"}, "b": {"b/#"}}


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({}, "does not determine the site"),
        ({"topic": "{site}/{sensor}"}, "needs a list of sites"),
        ({"topic": "{site}-{sensor}", "sites": ["a", "b"]}, "does not determine the site"),
        ({"rows": [("t1", "hall", "a"), ("t1", "hall", "b")]}, "does not determine the site"),
        (
            {"subscriptions": [{"topic": "{site}/{sensor}", "site": "plant"}], "sites": ["a"]},
            "does not determine the site",
        ),
        ({"subscriptions": [{"topic": ["{site}/{sensor}", "{sensor}/{site}"]}], "sites": ["a", "b"]}, "overlap"),
    ],
)
def test_unshardable_topics_are_rejected(keys, cause):
    with pytest.raises(UserError, match=cause):
        compute_filters(**keys)


FILTERS = st.builds(
    lambda levels, rest: "/".join([*levels, *rest]),
    st.lists(st.sampled_from("ab+"), min_size=1, max_size=3),
    st.sampled_from(["", "#"]),
)
TOPICS = [Topic("/".join(levels)) for depth in range(1, 5) for levels in product("abc", repeat=depth)]


@settings(derandomize=True, max_examples=150, deadline=None, database=None)
@given(st.lists(FILTERS, min_size=2, max_size=4))
def test_sites_are_rejected_exactly_when_a_topic_matches_two(topic_filters):
    def matches_filter(topic, topic_filter):
        return topic.matches(topic_filter) or topic.matches(topic_filter.removesuffix("/#"))

    subscriptions = [{"topic": topic, "fixed": {"site": f"site{index}"}} for index, topic in enumerate(topic_filters)]
    if any(sum(matches_filter(topic, topic_filter) for topic_filter in topic_filters) > 1 for topic in TOPICS):
        with pytest.raises(UserError, match="overlap"):
            compute_filters(subscriptions=subscriptions)
    else:
        assert len(compute_filters(subscriptions=subscriptions)) == len(topic_filters)
