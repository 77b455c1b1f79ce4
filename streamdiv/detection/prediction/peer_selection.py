"""Choosing the peers that best predict a series, and fitting a regression on each.

The search is bounded: it tries the current peers, some of their peers, nearby sensors and a few others. Good peers
therefore propagate through a site over a few refits, at a cost that is linear in the number of sensors.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.prediction.baseline import fit_baseline
from streamdiv.detection.prediction.history import HISTORY_POINTS, copy_history, prefetch_history
from streamdiv.detection.prediction.outputs import HISTORY_STRIDE, PREDICTOR_COUNT
from streamdiv.detection.prediction.regression import compute_moments, fit_regression
from streamdiv.detection.state.hashing import hash_pair
from streamdiv.detection.state.index import FeatureMembers
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, Floats, Indices, Table
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, noinline_kernel
from streamdiv.numerics.prefetch import prefetch, prefetch_ahead
from streamdiv.numerics.simd import MAX_WIDTH


class PeerSelectionParameters(NamedTuple):
    candidate_count: int = 32
    """Series tried per refit, which bounds its cost."""
    max_peers_per_group: int = 2
    """So that a fault in one group cannot move the median of the predictions."""
    holdout_points: int = 2 * WINDOW_SLOTS // HISTORY_STRIDE
    """The newest points are not fitted, because a fault may have begun in them."""
    refit_growth_divisor: int = 6
    """A series is refitted when its history has grown by one part in this many, in whole windows."""
    max_refit_windows: int = 4
    """So that the fit follows a slow change. Refits are a large part of the detector's time."""
    min_shared_points: int = 4
    """The least overlap of two histories for a regression; a peer also needs a third of the series' points."""
    min_site_series: int = 3
    """With fewer, a series is too large a part of the site median to be predicted from it."""


PARAMETERS = PeerSelectionParameters()
_PEER_COUNT = PREDICTOR_COUNT - 1


class RefitTables(NamedTuple):
    previous_predictors: Table
    """A copy from before this tick, so that the order of refits has no effect."""
    series: Table
    histories: Table
    baselines: Table
    regressions: Table


class RefitScratch(NamedTuple):
    candidates: Table
    errors: Floats
    candidate_histories: Floats
    y: Floats
    site_y: Floats
    zeros: Floats
    mask: Floats
    weights: Floats


def allocate_refit_scratch() -> RefitScratch:
    count = PARAMETERS.candidate_count
    return RefitScratch(
        np.zeros(2 * count, np.int32),
        np.zeros(count, np.float32),
        np.zeros((count, HISTORY_POINTS), np.float32),
        *np.zeros((5, HISTORY_POINTS), np.float32),
    )


@inline_kernel
def _draw_candidate(row: int, attempt: int, salt: int, predictors: Table, members: FeatureMembers, slot: int) -> int:
    """Return a series to try as a peer of `row`, or NO_ROW."""
    feature_range = members.ranges[row]
    if feature_range.count <= PARAMETERS.candidate_count:
        return int(members.series[feature_range.first + attempt])
    if attempt < _PEER_COUNT:
        return int(predictors[row, 1 + attempt])
    bits = np.int64(hash_pair(salt + (attempt << 32), slot) >> np.uint64(2))
    peer = predictors[row, 1 + bits % _PEER_COUNT]
    if attempt % 3 == 0 and peer != NO_ROW:
        return int(predictors[peer, 1 + (bits >> 8) % _PEER_COUNT])
    distance = int(math.exp(math.log(feature_range.count) * (bits % 4096) / 4096))  # log-uniform, in spatial order
    position = (feature_range.position + (distance if bits & 4096 else -distance)) % feature_range.count
    return int(members.series[feature_range.first + position])


@noinline_kernel
def _list_candidates(row: int, series: Table, predictors: Table, members: FeatureMembers, slot: int, out: Table) -> int:
    """Write distinct candidates from outside the group of `row` to `out`, and return their count."""
    feature_range, limit, count = members.ranges[row], PARAMETERS.candidate_count, 0
    attempt_count = feature_range.count if feature_range.count <= limit else 2 * limit
    for attempt in range(attempt_count):
        out[attempt] = _draw_candidate(row, attempt, series[row].salt, predictors, members, slot)
        prefetch(series, (out[attempt],))
    for candidate in out[:attempt_count]:
        if candidate < 0 or candidate == row:
            continue
        is_new = series[candidate].group != series[row].group or feature_range.group_count == 1
        for index in range(count):
            is_new &= out[index] != candidate
        if is_new:
            out[count] = candidate
            count += 1
            if count == limit:
                break
    return count


@inline_kernel
def _count_spanned_points(y: Floats) -> int:
    """Return how many of the last points of `y` hold all of its values, in whole SIMD vectors."""
    for i in range(len(y)):
        if not math.isnan(y[i]):
            return len(y) - i // MAX_WIDTH * MAX_WIDTH
    return 0


@inline_kernel
def _score_candidates(
    tables: RefitTables, scratch: RefitScratch, y: Floats, count: int, point_count: int, last_point: int
) -> None:
    """Set each candidate's error to the unexplained fraction of variance, penalized for a short overlap."""
    for index in range(count):
        candidate, x = scratch.candidates[index], scratch.candidate_histories[index][: len(y)]
        prefetch_history(tables.histories[scratch.candidates[min(index + 3, count - 1)]], last_point, len(y))
        copy_history(tables.histories[candidate], last_point, x)
        shared, _, _, x_variance, y_variance, covariance = compute_moments(x, y, scratch.mask)
        r_squared = covariance**2 / (x_variance * y_variance) if covariance > 0 else 0.0
        tie_breaker = (tables.series[candidate].salt % 1024) * 1e-7
        has_overlap = shared >= max(point_count / 3, PARAMETERS.min_shared_points)
        scratch.errors[index] = (1 - r_squared + tie_breaker) * (point_count / shared) ** 2 if has_overlap else np.inf


@inline_kernel
def _fit_best_peers(
    row: int, tables: RefitTables, scratch: RefitScratch, y: Floats, count: int, group_count: int
) -> None:
    series, predictors, errors = tables.series, tables.baselines[row].predictors, scratch.errors
    for position in range(1, PREDICTOR_COUNT):
        best = NO_ROW
        for index in range(count):
            if errors[index] < (np.inf if best == NO_ROW else errors[best]):
                best = index
        predictors[position] = NO_ROW if best == NO_ROW else scratch.candidates[best]
        if best == NO_ROW:
            continue
        x = scratch.candidate_histories[best]
        fit_regression(tables.regressions[row], position, x, y, scratch.mask, scratch.weights)
        errors[best], group, chosen_count = np.inf, series[scratch.candidates[best]].group, 0
        for earlier in range(1, position + 1):
            chosen_count += series[predictors[earlier]].group == group
        for index in range(count if chosen_count >= PARAMETERS.max_peers_per_group and group_count > 1 else 0):
            if series[scratch.candidates[index]].group == group:
                errors[index] = np.inf


@leaf_kernel
def refit_series(rows: Indices, tables: RefitTables, members: FeatureMembers, scratch: RefitScratch, slot: int) -> None:
    """Refit the baseline and the regressions of those `rows` that are due."""
    mask, weights = scratch.mask, scratch.weights
    for position, row in enumerate(rows):
        prefetch_ahead(tables.regressions, rows, position)
        series, baseline, regressions = tables.series[row], tables.baselines[row], tables.regressions[row]
        if slot < regressions.refit_slot or series.is_learning_suspended:
            continue
        feature_range = members.ranges[row]
        has_site_median = feature_range.count >= PARAMETERS.min_site_series and series.site_series != row
        last_point = slot // HISTORY_STRIDE - min(PARAMETERS.holdout_points, baseline.point_count // 3)
        copy_history(tables.histories[row], last_point, scratch.y)
        length = _count_spanned_points(scratch.y)
        y, site_y = scratch.y[HISTORY_POINTS - length :], scratch.site_y[:length]
        copy_history(tables.histories[series.site_series], last_point, site_y)
        if not fit_baseline(baseline, y, site_y if has_site_median else scratch.zeros, mask, weights):
            continue
        growth_windows = baseline.point_count * HISTORY_STRIDE // (PARAMETERS.refit_growth_divisor * WINDOW_SLOTS)
        interval = WINDOW_SLOTS * min(max(growth_windows, 1), PARAMETERS.max_refit_windows)
        regressions.refit_slot = slot + interval - (slot + series.salt * HOP_SLOTS) % interval  # staggered over ticks
        if series.site_series == row:
            continue

        count = _list_candidates(row, tables.series, tables.previous_predictors, members, slot, scratch.candidates)
        _score_candidates(tables, scratch, y, count, baseline.point_count, last_point)
        _fit_best_peers(row, tables, scratch, y, count, feature_range.group_count)

        moments = compute_moments(site_y, y, mask)
        has_overlap = moments.weight >= PARAMETERS.min_shared_points
        baseline.site_offset = moments.y_mean - moments.x_mean if has_overlap else 0.0
        baseline.predictors[0], regressions.error[0] = NO_ROW, np.inf
        if has_site_median and has_overlap:
            baseline.predictors[0] = series.site_series
            fit_regression(regressions, 0, site_y, y, mask, weights)
