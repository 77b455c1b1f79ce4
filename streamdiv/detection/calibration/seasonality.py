"""The stage that suppresses what a group does at the same local hour every day or every week.

A profile holds the usual score of each hour of a weekday, of a weekend day and of the week. It falls quickly and rises
slowly: a pattern that was there from the start is suppressed after two occurrences, and a later one after about a week.
"""

import math
from typing import NamedTuple
from zoneinfo import ZoneInfo

import numpy as np

from streamdiv.core.times import to_datetime
from streamdiv.detection.calibration.calibrator import SCORE_BASELINES
from streamdiv.detection.calibration.outputs import SCORES, cap_score
from streamdiv.detection.stage import RowSelection, Stage
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.slots import count_slots
from streamdiv.detection.state.tables import Entity, Indices, Row, Table, define_table
from streamdiv.detection.state.topology import GROUP_FEATURES
from streamdiv.detection.statistics.table import STATISTIC_COUNT
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, pin_signature


class SeasonalityParameters(NamedTuple):
    min_occurrences: int = 2
    """One occurrence is an event; two are a pattern."""
    suppressed_score: float = 0.55
    """An hour's usual score is scaled down to this, which is below the recovery threshold."""
    max_rise: float = 0.1
    """Of the usual score per occurrence, so that a new daily fault alerts for about a week."""
    max_alerted_hours: int = 12
    """A longer incident is a fault, not a pattern."""


PARAMETERS = SeasonalityParameters()
_WEEK_HOURS = 7 * 24  # from Monday
_WEEKDAY_OFFSET, _WEEKEND_OFFSET = _WEEK_HOURS, _WEEK_HOURS + 24
_NO_HOUR = -1

SEASONAL_PROFILES = define_table(
    Entity.GROUP_FEATURE,
    "seasonal_profile",
    usual_scores=np.zeros(_WEEK_HOURS + 48, np.float32),
    occurrences=np.zeros(_WEEK_HOURS + 48, np.int8),
    hour=np.int32(_NO_HOUR),
    peak_score=np.float32(0),  # in that hour
    alerted_hours=np.int32(0),
)


class SeasonalTables(NamedTuple):
    group_features: Table
    scores: Table
    baselines: Table
    profiles: Table


def compute_hour_of_week(end_time: int, zone: ZoneInfo) -> int:
    local = to_datetime(end_time - 1).astimezone(zone)
    return 24 * local.weekday() + local.hour


@inline_kernel
def _get_profile_indices(hour: int) -> tuple[int, int]:
    return hour % _WEEK_HOURS, (_WEEKEND_OFFSET if hour >= 5 * 24 else _WEEKDAY_OFFSET) + hour % 24


@inline_kernel
def _learn_hour(profile: Row, weight: int) -> None:
    peak = profile.peak_score if profile.alerted_hours <= PARAMETERS.max_alerted_hours else 0.0
    for index in _get_profile_indices(profile.hour):
        usual, count = profile.usual_scores[index], profile.occurrences[index]
        if count < PARAMETERS.min_occurrences:
            profile.usual_scores[index] = min(peak, usual) if count else peak
        else:
            max_rise = usual / 2 if usual > PARAMETERS.suppressed_score else PARAMETERS.max_rise
            profile.usual_scores[index] += min((peak - usual) / 2, max_rise)
        profile.occurrences[index] = min(count + weight, PARAMETERS.min_occurrences)


@leaf_kernel
def apply_seasonal_suppression(rows: Indices, tables: SeasonalTables, hour: int, warmup_start_slot: int) -> None:
    """Learn the profiles of `rows` and scale their scores. One that started after `warmup_start_slot` gets none."""
    for row in rows:
        group_feature, scores, profile = tables.group_features[row], tables.scores[row], tables.profiles[row]
        is_warming_up = group_feature.start_slot > warmup_start_slot
        if not math.isnan(scores.score):
            if hour != profile.hour:
                if profile.hour != _NO_HOUR:  # the user declares the warm-up healthy, so one occurrence in it is enough
                    _learn_hour(profile, PARAMETERS.min_occurrences if is_warming_up else 1)
                profile.hour, profile.peak_score = hour, 0.0
                profile.alerted_hours = profile.alerted_hours + 1 if group_feature.is_alerted else 0
            if scores.score >= 1 or not scores.is_joint:  # a joint score is often near 1 throughout a busy hour
                profile.peak_score = max(profile.peak_score, scores.score)
        divisor = 1.0
        for nearby_hour in range(hour - 1, hour + 2):
            for index in _get_profile_indices(nearby_hour % _WEEK_HOURS):
                if profile.occurrences[index] == PARAMETERS.min_occurrences and not group_feature.is_alerted:
                    divisor = max(divisor, profile.usual_scores[index] / PARAMETERS.suppressed_score)
        scores.divisor = np.inf if is_warming_up else divisor
        if scores.is_joint and scores.score < divisor:
            scores.score = cap_score(scores.score) if scores.score >= 1 else scores.score
        else:
            scores.score /= divisor
        scores.score = np.nan if is_warming_up else scores.score
        for i in range(STATISTIC_COUNT):
            center = tables.baselines[row].center[i]
            scores.by_statistic[i] = np.nan if is_warming_up else scores.by_statistic[i] / divisor
            scores.thresholds[i] = np.inf if is_warming_up else center + divisor * (scores.thresholds[i] - center)


class SeasonalSuppression(Stage):
    tables = (SEASONAL_PROFILES,)

    def bind_tables(self) -> None:
        self._tables = SeasonalTables(*self.state.get_tables(GROUP_FEATURES, SCORES, SCORE_BASELINES, *self.tables))
        self._zone = ZoneInfo(self.settings.timezone or "UTC")

    def plan_tasks(self, plan: Plan) -> None:
        warmup_slots = count_slots(self.settings.warmup, self.clock.window)

        def suppress_scores(slot: int) -> None:
            hour = compute_hour_of_week(self.clock.to_time(slot), self._zone)
            pin_signature(apply_seasonal_suppression)(
                plan.executor.group_features, self._tables, hour, slot - warmup_slots
            )

        plan.add_site_task(suppress_scores)

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        self.state.reset_rows(rows.group_features, *self.tables)
