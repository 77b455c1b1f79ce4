"""Rendering of the configuration file and the sensors table that `init` writes."""

import csv
import io
import json
import textwrap
from collections import Counter
from collections.abc import Iterable, Iterator
from pathlib import Path

from streamdiv.core.text import escape_control_characters
from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.discovery.sampling import TrafficSample
from streamdiv.inputs.messages.discovery.subscriptions import SubscriptionDraft
from streamdiv.inputs.messages.discovery.summary import TrafficSummary
from streamdiv.inputs.tabular.csv_text import escape_csv_cell
from streamdiv.mqtt.settings import BrokerSettings

CONFIG_NAME = "streamdiv.toml"
TABLE_NAME = "sensors.csv"

_KEY_COMMENTS = {
    "each": "the path of an array of readings",
    "sensor": "the path of the sensor name",
    "group": "the path of the group name",
    "feature": "the path of the feature name",
    "value": "the path of that feature's value",
    "time": "the path of the timestamp; if it is absent, the arrival time is used",
    "fixed": "constant names that neither the topic nor the payload supplies",
    "mixed": "text on these topics is not counted as invalid",
}


def render_config(
    broker: BrokerSettings,
    drafts: list[SubscriptionDraft],
    sample: TrafficSample,
    summary: TrafficSummary,
    timezone: str | None,
) -> str:
    """Return the text of the TOML configuration. It never contains the password."""
    address = broker.address
    lines = [f"# Start with: streamdiv run --config {CONFIG_NAME}", "", _format_assignment("broker", str(address))]
    if username := address.username or broker.username:
        lines += [_format_assignment("username", username)]
    if needs_password(broker):
        lines += ['# Set STREAMDIV_PASSWORD, or: password_file = "broker-password.txt"']
    for key in ("password_file", "ca_file", "cert_file", "key_file"):
        if isinstance(file := getattr(broker, key), Path):
            lines += [_format_assignment(key, str(file.resolve()))]
    if broker.mqtt_version != "auto":
        lines += [_format_assignment("mqtt_version", broker.mqtt_version)]
    lines += [
        "",
        "# Groups and positions. A sensor that is not listed, or has no group, is still monitored.",
        _format_assignment("sensors", TABLE_NAME),
        "",
        "# The site's time zone, for its seasonal profile and for the times in alerts.",
        _format_assignment("timezone", timezone) if timezone else '# timezone = "Europe/Berlin"',
        "",
        "# The duration of data behind each score. If unset, it is derived from the reporting interval.",
        '# window = "15m"',
        "",
        *_format_name_comment("Features", summary.features),
        *_format_name_comment("Excluded fields", summary.excluded_fields),
        '# In a subscription, keep = ["name"] includes an excluded number, and ignore = ["name*"] excludes more.',
    ]
    for draft in drafts:
        lines += ["", "[[subscriptions]]", *_format_subscription(draft)]
    if _is_things_stack_server(broker, drafts, sample):
        lines += ["", "# The Things Stack rejects alerts, so they go to a file. Or set another `broker` here."]
        lines += ["[sinks.mqtt]", "enabled = false", "", "[sinks.jsonl]", 'path = "alerts.jsonl"']
    return "\n".join([*lines, ""])


def needs_password(broker: BrokerSettings) -> bool:
    return bool(broker.address.password or broker.password)


def _is_things_stack_server(broker: BrokerSettings, drafts: list[SubscriptionDraft], sample: TrafficSample) -> bool:
    """Return whether `broker` is The Things Stack itself, where the username is the application, and not a bridge."""
    username = broker.address.username or broker.username
    has_only_application_topics = all(message.topic.startswith(f"v3/{username}/") for message in sample.messages)
    return (
        bool(username)
        and has_only_application_topics
        and any(draft.get("preset") == "things-stack" for draft in drafts)
    )


def _format_subscription(draft: SubscriptionDraft) -> Iterator[str]:
    for key, value in sorted(draft.items(), key=lambda item: item[0] != "preset"):
        yield _format_assignment(key, value) + (f"  # {_KEY_COMMENTS[key]}" if key in _KEY_COMMENTS else "")
    if draft.get("preset") == "sparkplug":
        yield "# rebirth = true  # ask a node for its birth if that is unknown; this publishes a command to the node"
    if "topic" not in draft:
        yield f"# {_format_assignment('topic', Subscription(**draft).topic)}"


def _format_assignment(key: str, value: object) -> str:
    if isinstance(value, dict):
        return f"{key} = {{ {', '.join(_format_assignment(*item) for item in value.items())} }}"
    if isinstance(value, tuple) and len(value) == 1:
        value = value[0]
    # JSON strings, arrays and booleans are valid TOML, but TOML also requires DEL to be escaped.
    return f"{key} = " + json.dumps(value, ensure_ascii=False).replace("\x7f", "\\u007f")


def _format_name_comment(label: str, names: Iterable[str]) -> list[str]:
    text = escape_control_characters(f"{label}: {', '.join(sorted(names)) or 'none'}.")
    return textwrap.wrap(text, 100, initial_indent="# ", subsequent_indent="#   ", max_lines=12, break_on_hyphens=False)


def render_sensor_table(summary: TrafficSummary) -> str:
    """Return the text of the CSV sensors table."""
    sensors = [entry.sensor for entry in summary.sensors]
    axes = ("lat", "lon") if any(sensor.lat is not None for sensor in sensors) else ("x", "y")
    # The table overrides a topic's group. If names repeat across groups, or only one group was sampled, the column
    # stays empty: a row for `t1` would otherwise move a new group's `t1` into the old group.
    name_counts = Counter(sensor.name for sensor in sensors)
    can_list_groups = len(name_counts) == len(sensors) and len({sensor.group for sensor in sensors}) > 1
    text = io.StringIO()
    table = csv.writer(text)
    table.writerow(["sensor", "group", *axes, "alias"])
    for name, sensor in {sensor.name: sensor for sensor in sensors}.items():
        position = [getattr(sensor, axis) if name_counts[name] == 1 else None for axis in axes]
        table.writerow(
            [escape_csv_cell(name), escape_csv_cell(sensor.group or "") if can_list_groups else "", *position, ""]
        )
    return text.getvalue()
