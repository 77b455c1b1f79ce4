"""What the working sensors of each feature do: the reference for the health checks."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.health.parameters import PARAMETERS
from streamdiv.detection.state.index import FeatureMembers
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import INFINITY, NAN, Entity, Floats, Indices, Row, Table, define_table
from streamdiv.numerics.jit import inline_kernel, leaf_kernel
from streamdiv.numerics.robust import compute_median

SITE_SUMMARIES = define_table(
    Entity.FEATURE,
    "health_summary",
    # Of the series that are not failing, in the current slot.
    median=NAN,  # of those that are not zero
    peer_count=np.int32(0),
    changed_fraction=np.float32(0),
    constant_fraction=np.float32(0),  # of all series, those that have not changed for a hop
    zero_fraction=np.float32(0),
    is_producing=np.False_,
    is_reporting=np.False_,  # most series are within their reporting interval
    # Over time.
    peak=np.float32(0),  # of `median`
    trough=np.float32(0),
    idle_rate=np.float32(0),  # the mean fraction of series at zero while others produce
    producing_count=np.int32(0),
    # Medians over the series.
    coherence=np.float32(0),
    typical_value=NAN,
    typical_range=np.float32(0),
    typical_step=np.float32(0),
    resolution=np.float32(0),
)
PROFILES = define_table(  # of a series' good samples
    Entity.SERIES,
    "health_profile",
    sample_count=np.int32(0),
    change_count=np.int32(0),
    mean=np.float32(0),
    minimum=INFINITY,
    maximum=-INFINITY,
    mean_abs_step=np.float32(0),
    # Its moments with the site median, over the samples in which it changed.
    pair_count=np.int32(0),
    means=np.zeros(2, np.float32),
    variances=np.zeros(2, np.float32),
    covariance=np.float32(0),
)


class SummaryTables(NamedTuple):
    series: Table
    samples: Table
    intervals: Table
    health: Table
    profiles: Table
    runs: Table
    summaries: Table


@inline_kernel
def learn_profile(profile: Row, sample: Row, summary: Row, is_step_valid: bool) -> None:
    """Add a good `sample` to `profile`."""
    profile.sample_count = min(profile.sample_count + 1, PARAMETERS.memory_samples)
    profile.mean += (sample.value - profile.mean) / profile.sample_count
    profile.minimum, profile.maximum = min(profile.minimum, sample.value), max(profile.maximum, sample.value)
    if not (is_step_valid and abs(sample.step) >= 0):
        return
    profile.mean_abs_step += (abs(sample.step) - profile.mean_abs_step) / profile.sample_count
    if sample.step == 0:
        return
    profile.change_count = min(profile.change_count + 1, PARAMETERS.memory_samples)
    if sample.value != 0 and summary.peer_count >= PARAMETERS.min_peers:
        profile.pair_count = min(profile.pair_count + 1, PARAMETERS.memory_samples)
        rate, dx, dy = 1 / profile.pair_count, sample.value - profile.means[0], summary.median - profile.means[1]
        profile.means[0], profile.means[1] = profile.means[0] + rate * dx, profile.means[1] + rate * dy
        profile.variances[0] = (1 - rate) * (profile.variances[0] + rate * dx * dx)
        profile.variances[1] = (1 - rate) * (profile.variances[1] + rate * dy * dy)
        profile.covariance = (1 - rate) * (profile.covariance + rate * dx * dy)


@inline_kernel
def _summarize_slot(summary: Row, sources: Indices, tables: SummaryTables, values: Floats, slot: int) -> None:
    count = recent_count = zero_count = step_count = changed_count = constant_count = reporting_count = 0
    for source in sources:
        sample, intervals = tables.samples[source], tables.intervals[source]
        if slot - intervals.last_reading_slot > intervals.mean_interval + 0.5:
            continue
        reporting_count += 1
        if math.isnan(sample.value):
            continue
        recent_count, constant_count = recent_count + 1, constant_count + (tables.runs[source].length >= HOP_SLOTS)
        if abs(sample.value) <= PARAMETERS.zero_fraction**2 * summary.peak:
            zero_count += 1
        elif tables.health[source].sample_check == 0:
            values[count], count = sample.value, count + 1
            if sample.is_current and not math.isnan(sample.step):
                step_count, changed_count = step_count + 1, changed_count + (sample.step != 0)
    summary.is_reporting, summary.peer_count = 2 * reporting_count > len(sources), count
    summary.median = compute_median(values, count)
    summary.changed_fraction, summary.zero_fraction = (
        changed_count / max(step_count, 1),
        zero_count / max(recent_count, 1),
    )
    summary.constant_fraction = constant_count / max(recent_count, 1)
    if 2 * count > recent_count:
        summary.peak, summary.trough = max(summary.peak, summary.median), min(summary.trough, summary.median)
    summary.is_producing = count >= 2 and summary.median > PARAMETERS.production_fraction * summary.peak > 0
    if summary.is_producing:
        summary.producing_count = min(summary.producing_count + 1, PARAMETERS.memory_samples)
        summary.idle_rate += (summary.zero_fraction - summary.idle_rate) / summary.producing_count


@inline_kernel
def _summarize_profiles(summary: Row, sources: Indices, tables: SummaryTables, scratch: Floats) -> None:
    count = correlated_count = resolved_count = 0
    for source in sources:
        profile, resolution = tables.profiles[source], tables.samples[source].resolution
        if profile.sample_count:
            scratch[0, count], scratch[1, count] = profile.mean, profile.maximum - profile.minimum
            scratch[2, count], count = profile.mean_abs_step, count + 1
        if resolution < np.inf:
            scratch[3, resolved_count], resolved_count = resolution, resolved_count + 1
        variance = math.sqrt(profile.variances[0]) * math.sqrt(profile.variances[1])
        if profile.pair_count >= PARAMETERS.min_correlation_samples and variance > 0:
            scratch[4, correlated_count], correlated_count = profile.covariance / variance, correlated_count + 1
    if count:
        summary.typical_value, summary.typical_range = (
            compute_median(scratch[0], count),
            compute_median(scratch[1], count),
        )
        summary.typical_step = compute_median(scratch[2], count)
    summary.resolution = compute_median(scratch[3], resolved_count) if resolved_count else 0.0
    has_quorum = correlated_count >= PARAMETERS.min_peers and 2 * correlated_count > count
    summary.coherence = compute_median(scratch[4], correlated_count) if has_quorum else 0.0


@leaf_kernel
def summarize_features(
    rows: Indices, members: FeatureMembers, tables: SummaryTables, scratch: Floats, slot: int
) -> None:
    """Update the summary of each feature whose site median series is in `rows`."""
    sources = scratch[5].view(np.int32)
    for row in rows:
        feature_range, summary, count = members.ranges[row], tables.summaries[tables.series[row].feature], 0
        stride = 1 + feature_range.count // PARAMETERS.max_summary_series
        for position in range(feature_range.first, feature_range.first + feature_range.count, stride):
            sources[count], count = members.series[position], count + 1
        _summarize_slot(summary, sources[:count], tables, scratch[0], slot)
        if slot % (HOP_SLOTS // 4) == 0 or tables.profiles[sources[0]].sample_count < WINDOW_SLOTS:
            _summarize_profiles(summary, sources[:count], tables, scratch)


def allocate_summary_scratch() -> Floats:
    return np.zeros((6, PARAMETERS.max_summary_series + 1), np.float32)
