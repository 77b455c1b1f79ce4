"""The stage that scores each block, and gives that score to the group features that explain it."""

import math
from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from streamdiv.core.times import DAY
from streamdiv.detection.calibration.outputs import SCORES
from streamdiv.detection.ingest.outputs import GROUP_CURSORS
from streamdiv.detection.joint.block import (
    ADAPTING_DISTANCE,
    DISTANCE,
    DIVERGENCE,
    STATISTIC_COUNT,
    UNCAPPED_DISTANCE,
    WINDOW_STATISTICS,
    clear_peaks,
    find_recent_rows,
)
from streamdiv.detection.joint.calibration import compute_spans
from streamdiv.detection.joint.density import measure_surprisals
from streamdiv.detection.joint.distances import combine_distances
from streamdiv.detection.joint.divergence import measure_divergence
from streamdiv.detection.joint.episodes import PARAMETERS as EPISODE_PARAMETERS
from streamdiv.detection.joint.episodes import (
    advance_episode,
    compute_block_score,
    compute_long_score,
    limit_known_score,
)
from streamdiv.detection.joint.glitches import Peak, classify_peak
from streamdiv.detection.joint.model import JointModel, load_models
from streamdiv.detection.joint.outputs import JOINT_SERIES, NEW_NORMAL
from streamdiv.detection.joint.reporting import raise_scores, report_score
from streamdiv.detection.stage import Stage, Step
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS, count_slots
from streamdiv.detection.state.tables import Indices, Table
from streamdiv.detection.state.topology import GROUP_FEATURES, SERIES
from streamdiv.numerics.jit import pin_signature


class ScorerParameters(NamedTuple):
    warmup_slots: int = 7 * WINDOW_SLOTS
    """The least that a block learns before it alerts, about as long as the statistics take."""
    settling_slots: int = 2 * WINDOW_SLOTS
    """After the operator accepts a change, the adapting reference has this long to learn it."""


PARAMETERS = ScorerParameters()


class JointScorer(Stage):
    _released_rows: Sequence[int] = ()

    def pop_released_rows(self) -> Sequence[int]:
        """Return the group features that it has stopped scoring. Their statistics were calibrated on its residuals."""
        rows, self._released_rows = self._released_rows, ()
        return rows

    def bind_tables(self) -> None:
        self._models = load_models(self.state)
        series_per_block = sum(int(model.arrays.is_own.sum()) for model in self._models) / max(len(self._models), 1)
        self._log_budget_share = math.log(max(min(series_per_block, len(self.index.executor.group_features)), 1))

    def plan_tasks(self, plan: Plan) -> None:
        if self._models or self.state[SCORES]["is_joint"].any():
            plan.add_site_task(partial(self._replace_scores, plan.executor.group_features))

    def _replace_scores(self, group_features: Indices, slot: int) -> None:
        """Replace the scores of the series whose blocks are ready."""
        scores, models = self.state[SCORES], self._list_active_models()
        previous_rows = group_features[scores["is_joint"][group_features]]
        scores["is_joint"][previous_rows] = False
        for model in models:
            if model.is_ready:
                rows = model.get_own_series()
                rows = self.state[SERIES]["group_feature"][np.append(rows, self.state[SERIES]["site_series"][rows])]
                scores["is_joint"][rows], scores["score"][rows] = True, np.nan
        self._released_rows = previous_rows[~scores["is_joint"][previous_rows]].tolist()
        for model in models:
            if row_count := len(find_recent_rows(model.block, slot - HOP_SLOTS + 1)):
                self._score_tick(model, row_count, slot)

    def score_exceedances(self, step: Step) -> Indices:
        """Score the blocks that cannot wait for the tick, and return the group features that explain them."""
        named = [np.zeros(0, np.intp)]
        for model in self._list_active_models():
            block, statistic = model.block, model.alerting_statistic
            statistics = np.full(STATISTIC_COUNT, np.nan)
            statistics[:DIVERGENCE] = pin_signature(combine_distances)(block["peak_distances"])
            if statistics[statistic] < block["alert_distances"][statistic]:
                continue
            spans = compute_spans(block, self._compute_block_neg_log_alpha())
            if classify_peak(block, statistic, spans, step.slot) is Peak.CONFIRMED:
                block["alert_distances"] = np.inf
                scores = (statistics - block["center"]) / spans
                named.append(
                    report_score(self.state, model, scores[statistic], scores, spans, step.slot, is_sudden=True)
                )
        rows, scores = np.unique(np.concatenate(named)), self.state[SCORES]
        scores["score"][rows] /= scores["divisor"][rows]
        return rows

    def learn(self, step: Step) -> None:
        for model in self._list_active_models():
            model.learn_window(step.slot, self._is_young(model, step.slot))
            block = model.block
            block["alert_distances"] = np.inf
            is_muted = self._is_warming_up(model, step.slot) or self._is_settling(model, step.slot + 1)
            if model.is_ready and not (is_muted or block["open_ticks"]):
                thresholds = block["center"] + compute_spans(block, self._compute_block_neg_log_alpha())
                block["alert_distances"] = thresholds[[DISTANCE, ADAPTING_DISTANCE]]

    def _list_active_models(self) -> list[JointModel]:
        is_active = self.state[GROUP_CURSORS]["is_active"]
        return [model for model in self._models if is_active[model.group]]

    def _compute_block_neg_log_alpha(self) -> float:
        """A block has the false alarm budget of all its group features."""
        return self.compute_neg_log_alpha() - self._log_budget_share

    def _get_age(self, model: JointModel, slot: int) -> int:
        rows = self.state[SERIES]["group_feature"][model.get_own_series()]
        return slot - int(self.state[GROUP_FEATURES]["start_slot"][rows].min(initial=slot))

    def _is_warming_up(self, model: JointModel, slot: int) -> bool:
        warmup_slots = count_slots(self.settings.warmup, self.clock.window)
        return self._get_age(model, slot) < max(warmup_slots, PARAMETERS.warmup_slots)

    def _is_young(self, model: JointModel, slot: int) -> bool:
        """Return whether a slow change may be part of a day that it has not seen. A given warm-up is long enough."""
        is_first_day = not self.settings.warmup and self._get_age(model, slot) < self.clock.to_slots(DAY)
        return is_first_day or self._is_warming_up(model, slot)

    def _is_settling(self, model: JointModel, slot: int) -> bool:
        return slot - model.get_accepted_slot() <= PARAMETERS.settling_slots

    def _read_statistics(self, model: JointModel, row_count: int, slot: int) -> Table:
        block, is_l2 = model.block, self.settings.divergence == "l2"
        if block["is_l2"] != is_l2:
            block["is_l2"], block["statistics"][:, DIVERGENCE], block["center"][DIVERGENCE] = is_l2, np.nan, np.nan
        divergence = measure_divergence(block, slot) if "divergence" in self.parts else np.nan
        densities = measure_surprisals(block, model.kde, row_count) if "density" in self.parts else (np.nan, np.nan)
        distances = pin_signature(combine_distances)(block["peak_distances"])
        return np.array([*distances, divergence, *densities, *block["peak_local_distance"]])

    def _score_tick(self, model: JointModel, row_count: int, slot: int) -> None:
        block, statistics, peak = model.block, self._read_statistics(model, row_count, slot), Peak.CONFIRMED
        if not model.is_ready:
            model.learn_warmup_tick(statistics)
            clear_peaks(block)
            return
        spans = compute_spans(block, self._compute_block_neg_log_alpha())
        scores, statistic = (statistics - block["center"]) / spans, model.alerting_statistic
        if self._is_young(model, slot):
            scores[WINDOW_STATISTICS] = 0
        if self._is_settling(model, slot):
            scores[ADAPTING_DISTANCE] = 0
        if (peak_score := scores[statistic]) >= 1 and not block["open_ticks"]:
            peak = classify_peak(block, statistic, spans, slot)
            scores[statistic] = peak_score if peak is Peak.CONFIRMED else EPISODE_PARAMETERS.recovery_score
        if self._is_warming_up(model, slot):
            self._report_warmup_tick(model, scores, spans, slot)
            model.learn_warmup_tick(statistics)
        else:
            self._report_tick(model, scores, statistics, spans, slot)
            if peak is not Peak.CONFIRMED and not block["open_ticks"]:  # it raises the score, but names no series
                raise_scores(self.state, model.get_own_series(), peak_score)
            model.learn_tick(statistics, max(compute_long_score(scores), scores[UNCAPPED_DISTANCE]), slot)
        if peak is not Peak.UNDECIDED:
            clear_peaks(block)

    def _report_warmup_tick(self, model: JointModel, scores: Table, spans: Table, slot: int) -> None:
        """A configured warm-up hides the score later on, and learns from it in which hours it is usually high."""
        is_hidden = count_slots(self.settings.warmup, self.clock.window) >= PARAMETERS.warmup_slots
        score = compute_long_score(scores)
        report_score(self.state, model, score if is_hidden else limit_known_score(score), scores, spans, slot)

    def _report_tick(self, model: JointModel, scores: Table, statistics: Table, spans: Table, slot: int) -> None:
        block = model.block
        is_sudden = scores[DISTANCE] >= 1 and np.isfinite(block["alert_distances"][DISTANCE])
        if is_new_normal := advance_episode(block, scores, model.is_accepted):
            model.set_accepted_slot(slot - PARAMETERS.settling_slots)  # the adapting reference has learned it already
            scores[ADAPTING_DISTANCE] = 0
        score = compute_block_score(block, scores, statistics, spans, model.is_accepted)
        report_score(self.state, model, score, scores, spans, slot, is_sudden=is_sudden)
        if is_new_normal:
            self.state[JOINT_SERIES]["status"][model.get_own_series()] = NEW_NORMAL
