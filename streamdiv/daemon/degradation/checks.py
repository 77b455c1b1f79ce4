"""The tests for each cause of degradation. They have no I/O and no clock."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

from streamdiv.core.layout import Layout
from streamdiv.core.text import format_truncated_list
from streamdiv.daemon.processing.snapshot_attempts import compute_retry_delay
from streamdiv.daemon.settings import RunSettings
from streamdiv.daemon.status import MAX_LISTED_NAMES, Degradation
from streamdiv.detection.results import Counts, SiteStatus
from streamdiv.sinks.settings import find_unmatched_patterns
from streamdiv.store.records import QuarantineRecord

ONSET_DROP_FRACTION, RECOVERY_DROP_FRACTION = 0.5, 0.25
"""The gap keeps a fraction near the threshold from opening one incident after another."""
MIN_SAMPLE_READINGS = 20
"""Fewer say little about a fraction."""
MIN_SAMPLE_SECONDS, DEFAULT_SAMPLE_SECONDS, MAX_SAMPLE_SECONDS = 10, 60, 900
"""A sample lasts one window within these bounds, so that each sensor reports in it. The default needs no window."""
FULL_SAMPLE_READINGS, FULL_SAMPLE_READINGS_PER_SENSOR = 500, 12
"""A sample ends early at both counts, about a window of data, as when a recording is replayed at high speed."""
MAX_UNSCORED_WINDOWS = 8
"""Longer than a warm-up, and than the time after which a group that has stopped is silent."""
MAX_SCHEDULED_PAUSE = timedelta(days=4)
"""A group that has completed its warm-up may stop for a night or a long weekend, which is no silence once learned."""
MIN_PROGRESS_FOR_MATCHING = 0.25
"""Of the warm-up: about two windows, in which every regular sensor and feature has appeared."""
QUARANTINE_REPORT_DURATION = timedelta(hours=1)
"""A quarantine is a single event. Its incident stays open for long enough to be seen, and to absorb repeats."""


class DropRateCheck:
    """Compares dropped and accepted readings over consecutive samples of a cumulative `Counts`."""

    def __init__(self, counts: Counts, now_seconds: float) -> None:
        self._start_counts, self._start_seconds = counts, now_seconds

    def take_sample(
        self, counts: Counts, now_seconds: float, window: timedelta | None, sensor_count: int
    ) -> Counts | None:
        """Return the increase of `counts` if the current sample is complete, and start the next one."""
        sample = Counts(**{name: count - getattr(self._start_counts, name) for name, count in counts})
        reading_count = sample.accepted + _count_dropped(sample)
        if not reading_count:  # a sample starts at its first reading
            self._start_seconds = now_seconds
        duration = window.total_seconds() if window else DEFAULT_SAMPLE_SECONDS
        is_due = now_seconds - self._start_seconds >= min(max(duration, MIN_SAMPLE_SECONDS), MAX_SAMPLE_SECONDS)
        is_full = reading_count >= max(FULL_SAMPLE_READINGS, FULL_SAMPLE_READINGS_PER_SENSOR * sensor_count)
        if not (is_full or (is_due and reading_count >= MIN_SAMPLE_READINGS)):
            return None
        self._start_counts, self._start_seconds = counts, now_seconds
        return sample


def _count_dropped(counts: Counts) -> int:
    return counts.late + counts.invalid + counts.shed


def check_dropped_readings(sample: Counts, site: str | None, *, is_active: bool) -> Degradation | None:
    """`site` is None for the input that was dropped before it reached a detector."""
    dropped_count = _count_dropped(sample)
    total_count = dropped_count + sample.accepted
    if dropped_count <= total_count * (RECOVERY_DROP_FRACTION if is_active else ONSET_DROP_FRACTION):
        return None
    outcomes = ", ".join(
        f"{count:,} {name}" for name in ("late", "invalid", "shed") if (count := getattr(sample, name))
    )
    advice = "check the sensors' clocks and values" if site else "`streamdiv status` shows the rejected messages"
    summary = f"{dropped_count:,} of the last {total_count:,} readings were dropped ({outcomes}); {advice}"
    return Degradation(cause="dropped-readings", site=site, summary=summary)


def check_unscored_groups(status: SiteStatus) -> Degradation | None:
    if status.window is None or status.watermark is None:
        return None
    max_duration = MAX_UNSCORED_WINDOWS * status.window
    max_pause = max(max_duration, MAX_SCHEDULED_PAUSE)
    names = [
        group.name
        for group in status.groups
        if group.state == "too few readings"
        and group.unscored_since
        and status.watermark - group.unscored_since >= (max_duration if group.progress < 1 else max_pause)
    ]
    if not names:
        return None
    summary = (
        f"too few readings to score {format_truncated_list(names)} for {MAX_UNSCORED_WINDOWS} windows or more; "
        "set a longer window, or make the sensors report more often"
    )
    return Degradation(cause="unscored-groups", site=status.site, summary=summary, subjects=names[:MAX_LISTED_NAMES])


def check_settings(settings: RunSettings, layout: Layout, statuses: Sequence[SiteStatus]) -> Degradation | None:
    """Report the settings that match nothing at any site, once there is enough data to tell."""
    if not any(group.progress >= MIN_PROGRESS_FOR_MATCHING for status in statuses for group in status.groups):
        return None
    if names := list(_find_unmatched_settings(settings, layout, statuses)):
        summary = f"nothing matches {format_truncated_list(names)}; `streamdiv status --json` lists the names in use"
        return Degradation(cause="unmatched-settings", summary=summary, subjects=names[:MAX_LISTED_NAMES])
    return None


def _find_unmatched_settings(settings: RunSettings, layout: Layout, statuses: Sequence[SiteStatus]) -> Iterator[str]:
    unmatched_by_site = [set(status.unmatched_settings) for status in statuses] or [set()]
    yield from (f"[{name}]" for name in sorted(set.intersection(*unmatched_by_site)))
    groups = {group.name for status in statuses for group in status.groups}
    table_groups = {sensor.group for sensor in layout.sensors}
    if table_groups and None not in table_groups and table_groups.isdisjoint(groups):  # None: the topic names it
        yield "the sensors table"
    sites = {status.site for status in statuses}
    for name, sink in settings.delivery.get_active_sinks().items():
        for key, patterns, known_names in ("sites", sink.sites, sites), ("groups", sink.groups, groups):
            yield from (
                f"{pattern!r} in sinks.{name}.{key}" for pattern in find_unmatched_patterns(patterns, known_names)
            )


def describe_unmatched_topics(settings: RunSettings) -> Degradation:
    filters = [topic_filter for source in settings.list_sources() for topic_filter in source.filters]
    summary = (
        f"no reading has ever arrived on {format_truncated_list(filters)}; `streamdiv init` finds the topics in use"
    )
    return Degradation(cause="unmatched-settings", summary=summary, subjects=["topic"])


def check_quarantine(record: QuarantineRecord | None, now: datetime) -> Degradation | None:
    if record is None or abs(now - record.time) > QUARANTINE_REPORT_DURATION:
        return None
    return Degradation(cause="quarantine", summary=f"{record.table} {record.key} was quarantined: {record.reason}")


def check_snapshots(failure_count: int) -> Degradation | None:
    if not compute_retry_delay(failure_count):
        return None
    return Degradation(
        cause="snapshot-failures",
        summary=f"the last {failure_count} snapshots have failed or ended the process, so the journal grows toward "
        "max_journal; check the log and the memory limit",
    )
