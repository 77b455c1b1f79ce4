"""The detector's output on the unmodified recording."""

from collections import defaultdict
from itertools import groupby

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel

from streamdiv.core.times import WEEK, Duration, to_timedelta
from streamdiv.offline.evaluation.alert_intervals import AlertIndex
from streamdiv.offline.scan import SiteScan


class BaselineSummary(BaseModel):
    """The field names are keys of `evaluate --json`."""

    site: str
    window: Duration | None
    groups: int
    judged: Duration
    """The time from the first score to the last."""
    incidents: int
    silences: int
    alerts: int
    """The count of alerts of every kind and status."""
    incidents_a_week: float | None
    alerts_a_week: float | None
    share_alerting: float | None
    """The fraction of scored (group, tick) pairs that an anomaly incident covers."""


class Baseline:
    """One site's scan without injected faults, indexed by group."""

    def __init__(self, scan: SiteScan) -> None:
        self.scan = scan
        self.site = scan.status.site
        self.alert_index = AlertIndex(scan.alerts, scan.status.window)
        self.score_times = _collect_score_times(scan)
        """The tick times at which each group has a score. Groups without any score are omitted."""
        self.first_score_time = min((int(times[0]) for times in self.score_times.values()), default=0)
        self.last_score_time = max((int(times[-1]) for times in self.score_times.values()), default=0)

    def compute_alert_mask(self, group: str, times: NDArray[np.int64]) -> NDArray[np.bool_]:
        """Return whether an anomaly incident covers `group` at each of `times`."""
        intervals = self.alert_index.get_covering_intervals(group)
        bounds = [(interval.start, interval.end) for interval in intervals if interval.kind == "anomaly"]
        return compute_interval_mask(bounds, times)

    def overlaps_scored_period(self, start: int, end: int) -> bool:
        return bool(self.score_times) and self.first_score_time < end and start < self.last_score_time

    def build_summary(self) -> BaselineSummary:
        incident_kinds = [alert.kind for alert in self.scan.alerts if alert.status == "firing"]
        scored_duration = self.last_score_time - self.first_score_time
        score_count = sum(map(len, self.score_times.values()))
        alerting_count = sum(int(self.compute_alert_mask(*item).sum()) for item in self.score_times.items())

        def compute_weekly_rate(count: int) -> float | None:
            return count * WEEK / scored_duration if scored_duration else None

        return BaselineSummary(
            site=self.site,
            window=self.scan.status.window,
            groups=len(self.scan.status.groups),
            judged=to_timedelta(scored_duration),
            incidents=incident_kinds.count("anomaly"),
            silences=incident_kinds.count("silence"),
            alerts=len(self.scan.alerts),
            incidents_a_week=compute_weekly_rate(incident_kinds.count("anomaly")),
            alerts_a_week=compute_weekly_rate(len(self.scan.alerts)),
            share_alerting=alerting_count / score_count if score_count else None,
        )


def compute_interval_mask(intervals: list[tuple[int, int]], times: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Return whether each of `times` lies in any of the half-open `intervals`, which may overlap."""
    starts, ends = np.sort(np.array(intervals, np.int64).reshape(-1, 2), axis=0).T
    return np.searchsorted(starts, times, "right") > np.searchsorted(ends, times, "right")


def _collect_score_times(scan: SiteScan) -> dict[str, NDArray[np.int64]]:
    chunks: defaultdict[str, list[NDArray[np.int64]]] = defaultdict(list)
    for groups, tick_run in groupby(scan.ticks, key=lambda tick: tick.groups):
        ticks = list(tick_run)
        times, is_scored = np.array([tick.time for tick in ticks]), ~np.isnan([tick.scores for tick in ticks])
        for column in np.flatnonzero(is_scored.any(axis=0)):
            chunks[groups[column]].append(times[is_scored[:, column]])
    return {group: np.unique(np.concatenate(group_chunks)) for group, group_chunks in chunks.items()}
