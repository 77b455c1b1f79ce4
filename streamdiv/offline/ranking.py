"""Rank the sensors of a scan by the severity of their findings."""

from collections.abc import Iterator
from typing import NamedTuple

from streamdiv.core.times import HOUR, SECOND
from streamdiv.detection.results import SeriesTotals
from streamdiv.offline.scan import Scan, SiteScan

_MAX_UNSCORED_FRACTION = 0.25
"""A series is flagged if it is unscored for more than this fraction of the recording, not counting the warm-up."""


class RankedSeries(NamedTuple):
    """One feature of one sensor."""

    site: str
    totals: SeriesTotals
    finding: str
    """The reasons for the rank. Empty for a healthy series."""


class Loss(NamedTuple):
    amount: float
    """In the feature's unit times hours."""
    hours: float


def rank_series(scan: Scan) -> list[RankedSeries]:
    """Return all series: those with a finding first, and among them the largest losses.

    Losses in different units cannot be compared. So a loss counts as its fraction of the largest of its feature,
    times the longest time for which any series of that feature was affected.
    """
    rows = [row for site, site_scan in scan.sites.items() for row in _collect_findings(site, site_scan)]
    hours = {site: _measure_seconds(site_scan) * SECOND / HOUR for site, site_scan in scan.sites.items()}
    losses = [_measure_loss(row.totals, hours[row.site]) for row in rows]
    largest: dict[str, Loss] = {}
    for row, loss in zip(rows, losses, strict=True):
        largest[row.totals.feature] = Loss(*map(max, largest.get(row.totals.feature, loss), loss, strict=True))

    def get_sort_key(index: int) -> tuple[object, ...]:
        row, totals = rows[index], rows[index].totals
        weight = losses[index].amount / (largest[totals.feature].amount or 1) * largest[totals.feature].hours
        severity = bool(row.finding), weight, totals.alerted_seconds, abs(totals.summed_difference)
        return *(-criterion for criterion in severity), row.site, totals.sensor, totals.group, totals.feature

    return [rows[index] for index in sorted(range(len(rows)), key=get_sort_key)]


def _collect_findings(site: str, site_scan: SiteScan) -> Iterator[RankedSeries]:
    has_scores = site_scan.has_scores
    warmup_seconds = min((totals.unjudged_seconds for totals in site_scan.series_totals), default=0.0)
    max_unscored_seconds = _MAX_UNSCORED_FRACTION * _measure_seconds(site_scan)
    for totals in site_scan.series_totals:
        if not has_scores:  # too few readings to estimate a standing difference
            totals = totals.model_copy(update={"standing_difference": None})
        findings = {
            "unlike its peers from the start": bool(totals.standing_difference),
            "changed for good": bool(totals.new_normal_difference),
            "failed a health check": totals.failed_seconds > 0 and totals.alerted_seconds > 0,
            "alerted": totals.alerted_seconds > 0,
            "not scored": not has_scores or totals.unjudged_seconds >= _measure_seconds(site_scan),
            "often not scored": has_scores
            and max_unscored_seconds + warmup_seconds < totals.unjudged_seconds < _measure_seconds(site_scan),
        }
        yield RankedSeries(site, totals, ", ".join(finding for finding, applies in findings.items() if applies))


def _measure_seconds(site_scan: SiteScan) -> float:
    return (site_scan.ticks[-1].time - site_scan.ticks[0].time) / SECOND if site_scan.ticks else 0.0


def _measure_loss(totals: SeriesTotals, recording_hours: float) -> Loss:
    """A persistent difference raises no alert once it is learned, so it counts for the whole recording."""
    persistent = abs(totals.standing_difference or 0) + abs(totals.new_normal_difference or 0)
    hours = recording_hours if persistent else totals.alerted_seconds * SECOND / HOUR
    return Loss(abs(totals.incident_difference) + persistent * recording_hours, hours)
