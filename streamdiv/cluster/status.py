"""Merging the statuses of the sites' daemons into one."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from datetime import datetime
from importlib.metadata import version

from pydantic import BaseModel

from streamdiv.daemon.status import (
    MAX_LISTED_NAMES,
    BrokerStatus,
    Health,
    JournalStatus,
    Rejection,
    SinkProgress,
    Status,
    Unmatched,
    sum_counts,
)
from streamdiv.inputs.messages import SparkplugStatus


def merge_statuses(
    statuses: Sequence[Status],
    *,
    health: Health,
    all_sites_up: bool,
    start_time: datetime,
    unassigned: Sequence[Rejection],
) -> Status:
    brokers = [broker for status in statuses for broker in status.brokers]
    sinks = [sink for status in statuses for sink in status.sinks]
    rejections = [*unassigned, *(rejection for status in statuses for rejection in status.rejected)]
    return Status(
        connected=all_sites_up and all(status.connected for status in statuses),
        readings=sum_counts([status.readings for status in statuses]),
        health=health,
        version=version("streamdiv"),
        started=start_time,
        messages=sum(status.messages for status in statuses),
        last_message=max((status.last_message for status in statuses if status.last_message), default=None),
        brokers=[_merge_brokers(group) for group in _group_by_field(brokers, "name")],
        rejected=[_sum_fields(group, "count") for group in _group_by_field(rejections, "cause")],
        left_out={name: reason for status in statuses for name, reason in status.left_out.items()},
        journal=_merge_journals([status.journal for status in statuses]),
        sinks=[_merge_sinks(group) for group in _group_by_field(sinks, "name")],
        open_incidents=sum(status.open_incidents for status in statuses),
        mutes=list({mute.id: mute for status in statuses for mute in status.mutes}.values()),
        sites=[site for status in statuses for site in status.sites],
        unmatched=_merge_unmatched([status.unmatched for status in statuses if status.unmatched]),
        degradations=[degradation for status in statuses for degradation in status.degradations],
        sparkplug=_merge_sparkplug([status.sparkplug for status in statuses if status.sparkplug]),
        quarantined=sum(status.quarantined for status in statuses),
    )


def _merge_journals(journals: list[JournalStatus]) -> JournalStatus:
    """Report the largest journal and the longest lag, because the limit applies to each site separately."""
    if not journals:
        return JournalStatus(bytes=0, limit=0, lag_seconds=0)
    largest = max(journals, key=lambda journal: journal.bytes)
    return largest.model_copy(update={"lag_seconds": max(journal.lag_seconds for journal in journals)})


def _merge_unmatched(parts: list[Unmatched]) -> Unmatched | None:
    if not parts:
        return None
    return Unmatched(
        recorded_only=[name for part in parts for name in part.recorded_only][:MAX_LISTED_NAMES],
        live_only=[name for part in parts for name in part.live_only][:MAX_LISTED_NAMES],
    )


def _merge_sparkplug(parts: list[SparkplugStatus]) -> SparkplugStatus | None:
    if not parts:
        return None
    waiting = [name for part in parts for name in part.waiting_for_birth][:MAX_LISTED_NAMES]
    totals = _sum_fields(parts, "nodes", "online_nodes", "sequence_gaps")
    return totals.model_copy(update={"waiting_for_birth": waiting})


def _merge_brokers(brokers: list[BrokerStatus]) -> BrokerStatus:
    disconnected_first = sorted(brokers, key=lambda broker: broker.connected)
    topics = [topic for broker in brokers for topic in broker.topics][:MAX_LISTED_NAMES]
    dropped = max(broker.dropped for broker in brokers)  # every site reads the same counter
    return _sum_fields(disconnected_first, "sessions_lost").model_copy(update={"topics": topics, "dropped": dropped})


def _merge_sinks(sinks: list[SinkProgress]) -> SinkProgress:
    failing_first = sorted(sinks, key=lambda sink: sink.error is None)
    return _sum_fields(failing_first, "position", "pending", "delivered", "failures", "rejected", "dead_letters")


def _sum_fields[Model: BaseModel](models: Sequence[Model], *fields: str) -> Model:
    """Return a copy of the first model, with each of `fields` summed over all `models`."""
    return models[0].model_copy(update={field: sum(getattr(model, field) for model in models) for field in fields})


def _group_by_field[Model: BaseModel](models: Iterable[Model], field: str) -> Iterable[list[Model]]:
    groups = defaultdict(list)
    for model in models:
        groups[getattr(model, field)].append(model)
    return groups.values()
