"""The output of `init`: a summary of the sampled traffic."""

from collections.abc import Iterable, Iterator

from rich.console import Console
from rich.table import Table

from streamdiv.cli.output.formatting import format_count, format_rounded_duration
from streamdiv.core.text import escape_control_characters, format_truncated_list
from streamdiv.core.times import to_timedelta
from streamdiv.inputs.message_settings import Subscription
from streamdiv.inputs.messages.discovery.sampling import TrafficSample
from streamdiv.inputs.messages.discovery.subscriptions import SubscriptionDraft
from streamdiv.inputs.messages.discovery.summary import SensorSummary, TrafficSummary

_MAX_SENSOR_ROWS = 30
_MIN_DURATION_SECONDS = 1e-3  # avoids a division by zero in the message rate


def print_traffic_summary(summary: TrafficSummary, sample: TrafficSample, drafts: list[SubscriptionDraft]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    duration = to_timedelta(sample.end - sample.start)
    live_count = sum(not message.retained for message in sample.messages)
    console.print(
        f"Received {format_count(len(sample.messages), 'message')} in {format_rounded_duration(duration)} "
        f"({live_count / max(duration.total_seconds(), _MIN_DURATION_SECONDS):,.1f} per second): "
        f"{format_count(len(summary.sensors), 'sensor')}, {format_count(len(summary.features), 'feature')}.",
        soft_wrap=True,
    )
    if summary.sensors:
        console.print(_build_sensor_table(summary.sensors))
    for line in "", *_format_details(summary, drafts), *_format_coverage_warning(summary):
        console.print(escape_control_characters(line), soft_wrap=True)


def _build_sensor_table(sensors: list[SensorSummary]) -> Table:
    table = Table(box=None, pad_edge=False)
    has_groups = any(entry.sensor.group for entry in sensors)
    for title in ("sensor", *["group"] * has_groups, "readings", "interval", "features"):
        table.add_column(title, overflow="fold", justify="right" if title in ("readings", "interval") else "left")
    for entry in sensors[:_MAX_SENSOR_ROWS]:
        cells = (
            entry.sensor.name,
            *[entry.sensor.group or ""] * has_groups,
            f"{entry.reading_count:,}" if entry.reading_count else "retained",
            format_rounded_duration(entry.period) if entry.period else "?",
            _format_names(entry.times_by_feature),
        )
        table.add_row(*map(escape_control_characters, cells))
    if len(sensors) > _MAX_SENSOR_ROWS:
        table.add_row(f"and {len(sensors) - _MAX_SENSOR_ROWS:,} more")
    return table


def _format_details(summary: TrafficSummary, drafts: list[SubscriptionDraft]) -> Iterator[str]:
    for draft in drafts:
        yield f"Subscription: {', '.join(Subscription(**draft).topic)} ({draft.get('preset', 'no preset')})"
    if len(summary.sensors) > _MAX_SENSOR_ROWS:
        yield f"Features: {_format_names(summary.features, max_count=30)}"
    for reason in sorted(set(summary.excluded_fields.values())):
        fields = (name for name, field_reason in summary.excluded_fields.items() if field_reason == reason)
        yield f"Excluded fields ({reason}): {_format_names(fields, max_count=20)}"
    if summary.utc_offsets:
        offsets = (f"UTC{seconds / 3600:+g}" for seconds in summary.utc_offsets)
        yield f"Timestamps without an offset were inferred to be in {_format_names(offsets, max_count=5)}."
    for cause, rejection in summary.rejections.items():
        yield f"Rejected ({cause}): {rejection.count:,}, such as {rejection.example}"
    if summary.unborn_devices:
        yield (
            f"Waiting for a Sparkplug birth: {_format_names(summary.unborn_devices)}. While `run` is running, restart "
            "these nodes, or set rebirth = true in the subscription to request their births."
        )
    if topics := summary.unused_topics:
        roots = {topic.partition("/")[0] + "/…" * ("/" in topic) for topic in topics}
        yield f"Topics without readings, not subscribed to: {len(topics):,} ({_format_names(roots)})"


def _format_coverage_warning(summary: TrafficSummary) -> Iterator[str]:
    """Yield a warning if the sample was probably too short to contain every device."""
    single_reading_count = sum(entry.reading_count < 2 for entry in summary.sensors)
    if not summary.sensors:
        yield "No sensor published a reading, so this configuration is untested. Use a longer --listen to check it."
    elif summary.late_sensor_count or 2 * single_reading_count > len(summary.sensors):
        evidence = (
            f"{summary.late_sensor_count:,} first published near the end"
            if summary.late_sensor_count
            else f"{single_reading_count:,} published only once"
        )
        yield (
            f"New devices were still appearing ({evidence}). The subscriptions also match devices that were not "
            "sampled; a longer --listen would add them to the sensors table."
        )


def _format_names(names: Iterable[str], max_count: int = 6) -> str:
    return format_truncated_list(sorted(names), max_count)
