"""The stage that scores each statistic against a learned threshold.

Readings are autocorrelated, so no theory gives the distribution of a raw score. Each group feature's statistics are
standardized by their own past. One group has too few ticks to show a tail, so the tail is pooled over the site and
extrapolated to the false alarm budget. Ticks are learned with a lag, so that a fault can be excluded from its onset.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.calibration.outputs import GROUP_SCORES, MIN_TICKS, SCORES, clear_slot_maxima
from streamdiv.detection.calibration.tail_model import PARAMETERS as TAIL_PARAMETERS
from streamdiv.detection.calibration.tail_model import (
    TAIL_MODELS,
    add_to_histogram,
    compute_tail_quantile,
    fit_tail_models,
)
from streamdiv.detection.stage import RowSelection, Stage, Step
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.slots import NEVER, WINDOW_SLOTS
from streamdiv.detection.state.tables import Entity, Indices, Row, Table, define_table
from streamdiv.detection.state.topology import GROUP_FEATURES, SITE_GROUP
from streamdiv.detection.statistics.table import (
    PER_SLOT_STATISTICS,
    PRIMARY_STATISTIC,
    RAW_SCORES,
    STATISTIC_COUNT,
    STATISTICS,
)
from streamdiv.numerics.jit import bind_kernel, inline_kernel, leaf_kernel, pin_signature
from streamdiv.numerics.robust import clip


class CalibrationParameters(NamedTuple):
    lag_ticks: int = 8
    """A tick is learned this much later, when it is known not to be the onset of a fault."""
    min_scale: float = 0.06
    """A floor on the effect size of a raw score."""
    site_margin: float = 3.0
    """The threshold factor of a site median: weather moves a whole site, and nothing predicts it."""
    small_sample_count: float = 170.0
    """At this effective sample count, the error of the scales and regressions is as large as the noise."""
    early_ticks: int = 3 * MIN_TICKS
    """A fault this early may not alert, so what a group learns is limited to two scales above the site's."""
    own_scale_weight: float = 0.5
    """The rest of a group feature's scale is the site's, which one faulty group cannot raise."""
    max_learned_scales: float = 3.0
    """A deviation is clipped to this many scales before it is learned, so that an undetected fault adds little."""


PARAMETERS = CalibrationParameters()
_MEMORY_TICKS = TAIL_PARAMETERS.memory_ticks
_MARGINS = tuple(statistic.margin for statistic in STATISTICS)

SCORE_BASELINES = define_table(
    Entity.GROUP_FEATURE,
    "score_baseline",
    center=np.zeros(STATISTIC_COUNT, np.float32),
    scale=np.zeros(STATISTIC_COUNT, np.float32),  # the mean absolute deviation from `center`
    queue=np.full((PARAMETERS.lag_ticks, STATISTIC_COUNT), np.nan, np.float32),
    queue_position=np.int32(0),
)
TICK_STATES = define_table(
    Entity.GROUP_FEATURE,
    "tick_state",
    raw_scores=np.full(STATISTIC_COUNT, np.nan, np.float32),  # at the last tick
    learned_slot=np.int64(NEVER),
    active_slot=np.int64(NEVER),  # the last slot in which not all of its series were saturated
    effective_sample_count=np.float32(0),  # the largest of its series
)


class CalibrationTables(NamedTuple):
    group_features: Table
    raw_scores: Table
    scores: Table
    baselines: Table
    tick_states: Table
    tail_models: Table


@inline_kernel
def _estimate_scale(own_scale: float, model: Row, is_site_median: bool) -> float:
    """Return a group feature's scale, shrunk toward that of the pool."""
    if is_site_median:
        return float(max(own_scale, model.scale, PARAMETERS.min_scale))
    weight = PARAMETERS.own_scale_weight
    return float(max(weight * own_scale + (1 - weight) * model.scale, PARAMETERS.min_scale))


@leaf_kernel
def calibrate_scores(rows: Indices, tables: CalibrationTables, neg_log_alpha: float, slot: int) -> None:
    """Score the group features `rows`. One statistic may alert in one tick with probability exp(-`neg_log_alpha`)."""
    for row in rows:
        group_feature, scores, baseline = tables.group_features[row], tables.scores[row], tables.baselines[row]
        tick, models = tables.tick_states[row], tables.tail_models[group_feature.feature]
        has_window = not math.isnan(tables.raw_scores[row, PRIMARY_STATISTIC])
        scores.score = 0.0 if has_window and scores.tick_counts[PRIMARY_STATISTIC] >= MIN_TICKS else np.nan
        for i in range(STATISTIC_COUNT):
            tick.raw_scores[i], scores.by_statistic[i] = tables.raw_scores[row, i], np.nan
            if i in PER_SLOT_STATISTICS:
                tick.raw_scores[i], tables.raw_scores[row, i] = tick.raw_scores[i] if has_window else np.nan, 0.0
            if scores.tick_counts[i] >= MIN_TICKS:
                small_sample_factor = math.hypot(
                    1, PARAMETERS.small_sample_count / max(tick.effective_sample_count, 1.0)
                )
                margin = (
                    _MARGINS[i] * small_sample_factor * (PARAMETERS.site_margin if group_feature.is_site_wide else 1.0)
                )
                scale = _estimate_scale(baseline.scale[i], models[i], group_feature.group == SITE_GROUP)
                span = margin * scale * compute_tail_quantile(models[i], neg_log_alpha)
                scores.thresholds[i] = baseline.center[i] + span
                scores.by_statistic[i] = (tick.raw_scores[i] - baseline.center[i]) / span
                if slot - tick.active_slot >= WINDOW_SLOTS // 2:
                    scores.by_statistic[i] = 0.0
                if scores.by_statistic[i] > scores.score:
                    scores.score = scores.by_statistic[i]


@inline_kernel
def _compute_learning_rate(count: int, memory: int) -> float:
    """Newer values weigh a little more, because the first come from models that have not converged."""
    return 1.25 / (min(count, memory) + 0.25)


@inline_kernel
def _learn_pooled_moments(model: Row, raw_score: float, deviation: float) -> None:
    model.count = min(model.count + 1, 10 * _MEMORY_TICKS)
    rate = _compute_learning_rate(model.count, 10 * _MEMORY_TICKS)
    limit = 4 * max(model.scale, PARAMETERS.min_scale) if model.count > 4 else np.inf
    model.center += clip(raw_score - model.center, -limit, limit) * rate
    model.scale += (min(deviation, limit) - model.scale) * rate


@leaf_kernel
def learn_score_baselines(rows: Indices, tables: CalibrationTables, slot: int) -> None:
    for row in rows:
        group_feature, baseline, tick = tables.group_features[row], tables.baselines[row], tables.tick_states[row]
        tick_counts, is_site_median = tables.scores[row].tick_counts, group_feature.group == SITE_GROUP
        if slot <= tick.learned_slot or math.isnan(tick.raw_scores[PRIMARY_STATISTIC]):
            continue
        tick.learned_slot, position = slot, baseline.queue_position
        baseline.queue_position = (position + 1) % PARAMETERS.lag_ticks
        for i in range(STATISTIC_COUNT):
            raw_score = np.nan if group_feature.is_learning_suspended else tick.raw_scores[i]
            model, is_ready = tables.tail_models[group_feature.feature, i], tick_counts[i] >= MIN_TICKS
            if is_ready:  # before that nothing alerts, so there is nothing to wait for
                raw_score, baseline.queue[position, i] = baseline.queue[position, i], raw_score
            if math.isnan(raw_score):
                continue
            deviation = raw_score - baseline.center[i]
            if is_ready:
                scale = _estimate_scale(baseline.scale[i], model, is_site_median)
                if not is_site_median:
                    add_to_histogram(model, deviation / scale)
                deviation = clip(
                    deviation, -PARAMETERS.max_learned_scales * scale, PARAMETERS.max_learned_scales * scale
                )
            count = tick_counts[i] = min(tick_counts[i] + 1, 2 * _MEMORY_TICKS)
            baseline.center[i] += deviation * _compute_learning_rate(count, _MEMORY_TICKS)
            if count > 1:
                baseline.scale[i] += (abs(deviation) - baseline.scale[i]) * _compute_learning_rate(
                    count - 1, _MEMORY_TICKS
                )
            if count > 1 and not is_site_median:
                _learn_pooled_moments(model, raw_score, abs(deviation))
                if count <= PARAMETERS.early_ticks:
                    limit = 2 * max(model.scale, PARAMETERS.min_scale)
                    baseline.center[i] = min(baseline.center[i], model.center + limit)
                    baseline.scale[i] = min(baseline.scale[i], limit)


class Calibrator(Stage):
    tables = SCORES, SCORE_BASELINES, TICK_STATES, TAIL_MODELS, RAW_SCORES, GROUP_SCORES

    def bind_tables(self) -> None:
        specs = GROUP_FEATURES, RAW_SCORES, SCORES, SCORE_BASELINES, TICK_STATES, TAIL_MODELS
        self._tables = CalibrationTables(*self.state.get_tables(*specs))

    def plan_tasks(self, plan: Plan) -> None:
        neg_log_alpha = self.compute_neg_log_alpha() + math.log(STATISTIC_COUNT)
        plan.add_tasks(
            lambda partition: bind_kernel(calibrate_scores, partition.group_features, self._tables, neg_log_alpha)
        )

    def learn(self, step: Step) -> None:
        pin_signature(learn_score_baselines)(step.executor.group_features, self._tables, step.slot)
        if step.is_on_time:
            fit_tail_models(self.index.features, self._tables.tail_models)

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        self.state.reset_rows(rows.group_features, SCORES, SCORE_BASELINES)
        clear_slot_maxima(self.state, rows.group_features)

    def discard_since(self, rows: RowSelection, slot: int) -> None:
        self.state[SCORE_BASELINES]["queue"][rows.group_features] = np.nan
