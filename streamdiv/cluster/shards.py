"""Partitioning the topics: each site gets filters that overlap with no other site's."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from streamdiv.core.errors import UserError
from streamdiv.core.layout import DEFAULT_SITE, Layout
from streamdiv.core.readings import Sensor
from streamdiv.inputs.message_settings import MessageSettings, Subscription
from streamdiv.mqtt.topics import TopicTemplate, escape_level, remove_covered_filters

type Assignment = tuple[str, str]
"""A topic filter, and the site that subscribes to it."""
type NamesByRole = Mapping[str, set[tuple[str, str]]]
"""For each placeholder, the names that can replace it, each with its site."""


@dataclass(frozen=True, slots=True)
class Shard:
    site: str
    filters: dict[str, tuple[str, ...]]
    """By broker name."""
    layout: Layout


def assign_shards(settings: MessageSettings, layout: Layout, extra_sites: Sequence[str] = ()) -> list[Shard]:
    """Return one shard for each site. Raise `UserError` unless a message's topic alone determines its site."""
    names = _collect_names(layout, extra_sites)
    filters_by_site: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    templates_by_broker = defaultdict(set)
    for subscription in settings.get_subscriptions():
        for topic in subscription.topic:
            templates_by_broker[subscription.broker].add(topic)
            for topic_filter, site in _assign_filters(topic, subscription, names):
                filters_by_site[site][subscription.broker].append(topic_filter)

    # Removing covered filters is quadratic in their number, so it is done only where one template covers another.
    brokers_to_reduce = {
        broker
        for broker, topics in templates_by_broker.items()
        if len(remove_covered_filters(TopicTemplate(topic).filter for topic in topics)) < len(topics)
    }
    sensors_by_site = defaultdict(list)
    for sensor in layout.sensors:
        sensors_by_site[sensor.site].append(sensor)
    shards = [
        Shard(
            site,
            {
                broker: remove_covered_filters(filters) if broker in brokers_to_reduce else tuple(filters)
                for broker, filters in filters_by_site[site].items()
            },
            _build_layout([*sensors_by_site[site], *sensors_by_site[None]], layout.aliases),
        )
        for site in sorted(filters_by_site)
    ]
    for broker in templates_by_broker:
        assignments = ((topic_filter, shard.site) for shard in shards for topic_filter in shard.filters.get(broker, ()))
        if sites := _find_overlap(assignments):
            raise UserError(f"the topics of sites {sites[0]!r} and {sites[1]!r} overlap; a cluster needs them disjoint")
    return shards


def _build_layout(sensors: list[Sensor], aliases: Mapping[str, str]) -> Layout:
    names = {sensor.name for sensor in sensors}
    return Layout(sensors, {alias: name for alias, name in aliases.items() if name in names})


def _collect_names(layout: Layout, extra_sites: Sequence[str]) -> NamesByRole:
    sites = {*extra_sites, *(sensor.site for sensor in layout.sensors if sensor.site)}
    sensor_sites = [
        (sensor, sensor.site or layout.resolve_sensor(sensor).site or DEFAULT_SITE)
        for sensor in (layout.sensors if sites else ())
    ]
    sites_by_name = defaultdict(set)
    for sensor, site in sensor_sites:
        sites_by_name[sensor.name].add(site)
    names_by_id = {name: name for name in sites_by_name} | layout.aliases
    all_have_groups = all(sensor.group for sensor, _ in sensor_sites)
    return {
        "site": {(site, site) for site in sites},
        "group": {(sensor.group, site) for sensor, site in sensor_sites if sensor.group and all_have_groups},
        "sensor": {
            (sensor_id, site) for sensor_id, name in names_by_id.items() for site in sites_by_name.get(name, ())
        },
    }


def _assign_filters(topic: str, subscription: Subscription, names: NamesByRole) -> list[Assignment]:
    """Split the template `topic` by the coarsest placeholder that separates the sites."""
    template = TopicTemplate(topic)
    if fixed_site := subscription.fixed.get("site"):
        return [(template.filter, fixed_site)]
    roles = template.roles
    for role in ["site"] if "site" in roles else ["group", "sensor"]:
        is_whole_name = roles.count(role) == 1 and not getattr(subscription, role) and role not in subscription.fixed
        if is_whole_name and not subscription.site and not (role == "sensor" and subscription.endings is not None):
            assignments = {
                (topic_filter, site) for name, site in names[role] for topic_filter in _build_filters(topic, role, name)
            }
            if assignments and not _find_overlap(assignments):
                return sorted(assignments)
    if "site" in roles and not names["site"]:
        raise UserError("a cluster needs a list of sites: set `sites` under [cluster], or use a sensors table")
    raise UserError(
        f"a cluster assigns sites by topic, and {topic!r} does not determine the site: use {{site}} in it, "
        "or {group} or {sensor} with a sensors table that maps each to one site"
    )


def _build_filters(topic: str, role: str, name: str) -> set[str]:
    """Substitute `name`, both escaped and literal, for the placeholder `role` in `topic`.

    A level that contains another placeholder stays a wildcard.
    """
    placeholder, reserved = (f"{{{role}...}}", "+#") if f"{{{role}...}}" in topic else (f"{{{role}}}", "+#/")
    variants = {escape_level(name)} | ({name} if name.isprintable() and not set(name) & set(reserved) else set())
    marked_filter = TopicTemplate(topic.replace(placeholder, "\x01")).filter  # a marker, as `name` may contain braces
    return {marked_filter.replace("\x01", variant) for variant in variants}


def _find_overlap(assignments: Iterable[Assignment]) -> list[str]:
    """Return two sites whose filters match a common topic, or an empty list. It walks the filters as a trie."""
    stack = [([(topic_filter.split("/"), site) for topic_filter, site in assignments], 0)]
    while stack:
        candidates, depth = stack.pop()
        if len(sites := {site for _, site in candidates}) < 2:
            continue
        branches = defaultdict(list)
        for levels, site in candidates:
            branches[levels[depth] if depth < len(levels) else None].append((levels, site))
        if "#" in branches:
            wildcard_site = branches["#"][0][1]
            return sorted([wildcard_site, min(sites - {wildcard_site})])
        if len(leaf_sites := {site for _, site in branches.pop(None, [])}) > 1:
            return sorted(leaf_sites)[:2]
        wildcards = branches.get("+", [])
        stack += [(branch + (wildcards if level != "+" else []), depth + 1) for level, branch in branches.items()]
    return []
