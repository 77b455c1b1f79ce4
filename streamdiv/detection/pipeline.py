"""The stages, in order."""

import numpy as np

from streamdiv.detection.calibration.calibrator import Calibrator
from streamdiv.detection.calibration.context_filter import ContextFilter
from streamdiv.detection.calibration.outputs import clear_slot_maxima
from streamdiv.detection.calibration.seasonality import SeasonalSuppression
from streamdiv.detection.calibration.slot_monitor import SlotMonitor
from streamdiv.detection.health.monitor import HealthMonitor
from streamdiv.detection.ingest import buffer
from streamdiv.detection.ingest.outputs import GROUP_CURSORS, SiteClock
from streamdiv.detection.joint.predictor import JointPredictor
from streamdiv.detection.joint.scorer import JointScorer
from streamdiv.detection.prediction.history import HistoryRecorder
from streamdiv.detection.prediction.normalization import Normalizer
from streamdiv.detection.prediction.predictor import Predictor
from streamdiv.detection.prediction.scales import ScaleEstimator
from streamdiv.detection.registry import RowRegistry
from streamdiv.detection.sampling.sampler import Sampler
from streamdiv.detection.sampling.series_settings import SettingsResolver
from streamdiv.detection.stage import Context, RowSelection, Stage, Step
from streamdiv.detection.state import topology
from streamdiv.detection.state.index import Index, SensorCache
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.ring_buffer import clear_signals
from streamdiv.detection.state.slots import NEVER
from streamdiv.detection.state.tables import Indices, State, Table
from streamdiv.detection.state.topology import GROUP_FEATURES, SERIES, SITE_GROUP
from streamdiv.detection.statistics.table import STAGE_TYPES, create_statistic_stages
from streamdiv.detection.totals import TotalsAccumulator

# The statistics run between each pair of lists.
_SLOT_STAGES_BEFORE = (
    SettingsResolver,
    Sampler,
    HealthMonitor,
    Predictor,
    ScaleEstimator,
    Normalizer,
    ContextFilter,
    JointPredictor,
    HistoryRecorder,
    TotalsAccumulator,
)
_SLOT_STAGES_AFTER = (SlotMonitor,)
_TICK_STAGES_AFTER = Calibrator, JointScorer, SeasonalSuppression


def create_state() -> State:
    """Return the state of a site that has had no readings."""
    stage_types: list[type[Stage]] = [*_SLOT_STAGES_BEFORE, *STAGE_TYPES, *_SLOT_STAGES_AFTER, *_TICK_STAGES_AFTER]
    state = State([*topology.TABLES, *buffer.TABLES, *(spec for stage in stage_types for spec in stage.tables)])
    state.groups.allocate_rows(1)
    state[GROUP_CURSORS]["closed_slot"][SITE_GROUP] = NEVER
    return state


class _Planner:
    """Keeps the latest plan of `stages` for steps that are on time, and for those that are late."""

    def __init__(self, stages: list[Stage]) -> None:
        self._stages = stages
        self.plans: dict[bool, Plan] = {}

    def get_plan(self, step: Step) -> Plan:
        plan = self.plans.get(step.is_on_time)
        if plan is None or plan.executor is not step.executor:
            plan = self.plans[step.is_on_time] = Plan(step.executor, step.is_on_time)
            for stage in self._stages:
                stage.plan_tasks(plan)
        return plan


class Pipeline:
    """Runs the stages, and applies the decisions of incident tracking to all of them."""

    def __init__(self, context: Context, threads: int | None = None) -> None:
        self.state, self.settings, self._threads = context.state, context.settings, threads
        self.clock = SiteClock(self.state)
        statistics = create_statistic_stages(context)
        slot_stages: list[Stage] = [
            *(stage(context) for stage in _SLOT_STAGES_BEFORE),
            *(stage for stage in statistics if stage.is_per_slot),
            *(stage(context) for stage in _SLOT_STAGES_AFTER),
        ]
        tick_stages: list[Stage] = [
            *(stage for stage in statistics if not stage.is_per_slot),
            *(stage(context) for stage in _TICK_STAGES_AFTER),
        ]
        self._stages = slot_stages + tick_stages
        self._slot_planner, self._tick_planner = _Planner(slot_stages), _Planner(tick_stages)
        self._sampler, self._monitor = self._get_stage(Sampler), self._get_stage(SlotMonitor)
        self._health, self._joint = self._get_stage(HealthMonitor), self._get_stage(JointScorer)
        self._scales = self._get_stage(ScaleEstimator)
        self.registry = RowRegistry(self.state, self._stages)
        self._sensor_cache = SensorCache()
        self.rebuild_index()

    def rebuild_index(self) -> None:
        self.index = Index(self.state, self._threads, self._sensor_cache)
        self._bind_stages()

    def refresh_bindings(self) -> None:
        """Call when tables may have been replaced, as ingestion does to add sensors and features."""
        if self._bound_version != self.state.version:
            self._bind_stages()

    def add_values(self, values: Table, slot: int) -> None:
        """Give the `values` of `slot` to their series, registering those that are new."""
        while self._sampler.accumulate_values(values) and self.registry.register_series(self.index, values, slot):
            self.rebuild_index()

    def process_slot(self, step: Step) -> bool:
        """Return whether a stage has found something that cannot wait for the next tick."""
        return self._slot_planner.get_plan(step).run_tasks(step.slot)

    def score_tick(self, step: Step) -> None:
        if not step.is_on_time:  # a late group may have been reset at a slot that it has not reached
            start_slots, rows = self.state[GROUP_FEATURES]["start_slot"], step.executor.group_features
            start_slots[rows] = np.minimum(start_slots[rows], step.slot)
        self._tick_planner.get_plan(step).run_tasks(step.slot)

    def score_between_ticks(self, step: Step) -> Indices:
        """Score the group features that cannot wait for the tick, and return them."""
        return np.union1d(self._monitor.score_exceedances(step), self._joint.score_exceedances(step))

    def learn(self, step: Step) -> None:
        for stage in self._stages:
            stage.learn(step)
            self.refresh_bindings()
        for row in self._joint.pop_released_rows():
            self.reset_series(self.index.get_members(row), step.slot)
        if len(rows := self._scales.find_collapsed_series()):
            self.reset_series(rows, step.slot)
        if len(rows := self._sampler.apply_inferred_types()):
            self.reset_series(np.union1d(rows, self.state[SERIES]["site_series"][rows]), step.slot, has_new_type=True)

    def set_alert(self, group_feature: int, attributed_series: list[int]) -> None:
        """Put `group_feature` under alert or, if `attributed_series` is empty, end its alert."""
        members, series, row = (
            self.index.get_members(group_feature),
            self.state[SERIES],
            self.state[GROUP_FEATURES][group_feature],
        )
        row["is_alerted"] = series["is_alerted"][members] = bool(attributed_series)
        series["is_attributed"][members], series["is_attributed"][attributed_series] = False, True
        if not attributed_series:
            row["is_learning_suspended"] = series["is_learning_suspended"][members] = False
            clear_slot_maxima(self.state, group_feature)

    def suspend_learning(self, group_feature: int, onset_slot: int) -> None:
        """Stop learning from `group_feature` until its alert ends, and discard what was learned since `onset_slot`."""
        row, members = self.state[GROUP_FEATURES][group_feature], self.index.get_members(group_feature)
        if not row["is_learning_suspended"]:
            row["is_learning_suspended"] = self.state[SERIES]["is_learning_suspended"][members] = True
            self.discard_since(RowSelection(members, np.array([group_feature])), onset_slot)

    def invalidate_samples(self, row: int, onset_slot: int, slot: int) -> None:
        """Discard the signals of the series `row` from `onset_slot` to `slot`, and what was learned from them."""
        clear_signals(self.state, row, onset_slot, slot)
        self.discard_since(RowSelection(np.array([row]), self.state[SERIES]["group_feature"][[row]]), onset_slot)

    def discard_since(self, rows: RowSelection, slot: int) -> None:
        for stage in self._stages:
            stage.discard_since(rows, slot)

    def reset_series(self, rows: Indices, slot: int, *, has_new_type: bool = False) -> None:
        """Forget what is normal for the series `rows`. Their group features warm up again."""
        selection = RowSelection(rows, np.unique(self.state[SERIES]["group_feature"][rows]))
        group_features, series = self.state[GROUP_FEATURES], self.state[SERIES]
        group_features["start_slot"][selection.group_features] = slot
        # A fault that is still open has no score until they have learned again, so it could never end.
        group_features["is_learning_suspended"][selection.group_features] = False
        series["is_learning_suspended"][np.isin(series["group_feature"], selection.group_features)] = False
        for stage in self._stages:
            stage.reset_rows(selection, has_new_type=has_new_type)

    def reset_intervals(self, rows: Indices) -> None:
        """Forget how often the series `rows` report, so that they are not overdue."""
        self._sampler.reset_intervals(rows)
        self._health.reset_intervals(rows)

    def replace_series(self, rows: Indices, slot: int) -> None:
        """Forget all that is known of the values of the series `rows`, which now come from another device."""
        self._health.forget_series(rows)
        self.reset_series(rows, slot)

    def decide_step(self, row: int, *, is_failure: bool) -> None:
        """Take the gross step of the series `row` as a health fault, or stop following it."""
        self._health.decide_step(row, is_failure)

    def accept_health_fault(self, row: int, slot: int) -> None:
        """Take the present values of the series `row` as normal, and learn it again."""
        self._health.accept_fault(row)
        self.reset_series(np.array([row]), slot)

    def _bind_stages(self) -> None:
        self._bound_version = self.state.version
        self._slot_planner.plans.clear()
        self._tick_planner.plans.clear()
        for stage in self._stages:
            stage.index = self.index
            stage.bind_tables()

    def _get_stage[StageType: Stage](self, stage_type: type[StageType]) -> StageType:
        return next(stage for stage in self._stages if isinstance(stage, stage_type))
