"""The daemon's status in Prometheus's text format."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import get_args

from prometheus_client import PROCESS_COLLECTOR, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from streamdiv.daemon.clock import get_wall_time
from streamdiv.daemon.status import DegradationCause, Status
from streamdiv.detection.results import GroupStatus, SiteStatus
from streamdiv.store.mutes import select_started

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
MAX_SCORE_SERIES = 10_000
"""With more groups than this, only the highest scores are exported."""

type Sample = tuple[dict[str, str], float | datetime | None]


def render_metrics(status: Status) -> bytes:
    return generate_latest(_StatusCollector(status))


@dataclass
class _StatusCollector(Collector):
    status: Status

    def collect(self) -> Iterator[Metric]:
        yield from PROCESS_COLLECTOR.collect()
        yield from _collect_daemon_metrics(self.status)
        yield from _collect_connection_metrics(self.status)
        yield from _collect_site_metrics(self.status.sites)


def _collect_daemon_metrics(status: Status) -> Iterator[Metric]:
    for name, help_text, value in (
        ("healthy", "1 while /healthz passes.", status.health.ok),
        ("messages_total", "Messages received.", status.messages),
        ("last_message_timestamp_seconds", "Arrival time of the latest message.", status.last_message),
        ("journal_bytes", "Bytes written to the journal since the last snapshot.", status.journal.bytes),
        ("journal_limit_bytes", "The journal's size at which acknowledgement stops.", status.journal.limit),
        ("lag_seconds", "Age of the oldest unprocessed reading.", status.journal.lag_seconds),
        ("open_incidents", "Incidents that are open.", status.open_incidents),
        ("mutes", "Active mutes.", len(select_started(status.mutes, get_wall_time()))),
        ("quarantined_total", "Corrupt rows, and journal entries that made a detector raise.", status.quarantined),
    ):
        yield _build_metric(name, help_text, [({}, value)])
    yield _build_metric("build_info", "The running version.", [({"version": status.version}, 1)])
    yield _build_metric(
        "readings_total", "Readings by outcome.", (({"outcome": name}, count) for name, count in status.readings)
    )
    rejected = (({"cause": rejection.cause}, rejection.count) for rejection in status.rejected)
    yield _build_metric("rejected_messages_total", "Messages without a usable reading.", rejected)
    cause_counts = Counter(degradation.cause for degradation in status.degradations)
    degradations = (({"cause": cause}, cause_counts[cause]) for cause in get_args(DegradationCause.__value__))
    yield _build_metric("degradations", "Conditions under which faults can be missed.", degradations)


def _collect_connection_metrics(status: Status) -> Iterator[Metric]:
    brokers = [({"broker": broker.address, "name": broker.name}, broker) for broker in status.brokers]
    yield _build_metric("connected", "1 while subscribed.", ((labels, broker.connected) for labels, broker in brokers))
    yield _build_metric(
        "broker_dropped_total",
        "Messages that the broker dropped.",
        ((labels, broker.dropped) for labels, broker in brokers),
    )
    yield _build_metric(
        "broker_sessions_lost_total",
        "Sessions that the broker lost.",
        ((labels, broker.sessions_lost) for labels, broker in brokers),
    )
    yield _build_metric(
        "broker_warnings",
        "Limits of the broker that weaken the delivery guarantees.",
        ((labels, len(broker.warnings)) for labels, broker in brokers),
    )

    sinks = [({"sink": sink.name}, sink) for sink in status.sinks]
    yield _build_metric("sink_pending", "Alerts pending delivery.", ((labels, sink.pending) for labels, sink in sinks))
    yield _build_metric(
        "sink_failing", "1 if the last attempt failed.", ((labels, sink.error is not None) for labels, sink in sinks)
    )
    yield _build_metric(
        "sink_dead_letters", "Rejected alerts that are kept.", ((labels, sink.dead_letters) for labels, sink in sinks)
    )
    yield _build_metric(
        "sink_delivered_total", "Alerts delivered.", ((labels, sink.delivered) for labels, sink in sinks)
    )
    yield _build_metric(
        "sink_failures_total", "Failed attempts to deliver.", ((labels, sink.failures) for labels, sink in sinks)
    )


def _collect_site_metrics(statuses: list[SiteStatus]) -> Iterator[Metric]:
    sites = [({"site": site.site}, site) for site in statuses]
    yield _build_metric("sensors", "Sensors known.", ((labels, site.sensors) for labels, site in sites))
    yield _build_metric(
        "silent_sensors", "Sensors that stopped reporting.", ((labels, len(site.silent)) for labels, site in sites)
    )
    yield _build_metric(
        "bad_clocks",
        "Sensors with an excessive clock offset.",
        ((labels, len(site.bad_clocks)) for labels, site in sites),
    )
    yield _build_metric(
        "watermark_timestamp_seconds",
        "Event time up to which readings are processed.",
        ((labels, site.watermark) for labels, site in sites),
    )

    states = get_args(GroupStatus.model_fields["state"].annotation)
    state_counts = [(labels, Counter(group.state for group in site.groups)) for labels, site in sites]
    groups = ((labels | {"state": state}, counts[state]) for labels, counts in state_counts for state in states)
    yield _build_metric("groups", "Groups by state.", groups)

    scores = [
        (labels | {"group": group.name}, group.score)
        for labels, site in sites
        for group in site.groups
        if group.score is not None
    ]
    scores.sort(key=lambda sample: -sample[1])
    yield _build_metric("score", "A group's latest score; 1 is the alert threshold.", scores[:MAX_SCORE_SERIES])


def _build_metric(name: str, help_text: str, samples: Iterable[Sample]) -> Metric:
    """Build a counter if `name` ends in `_total`, and otherwise a gauge. Samples whose value is None are omitted."""
    family = (CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily)(f"streamdiv_{name}", help_text)
    for labels, value in samples:
        if value is not None:
            family.add_sample(f"streamdiv_{name}", labels, value.timestamp() if isinstance(value, datetime) else value)
    return family
