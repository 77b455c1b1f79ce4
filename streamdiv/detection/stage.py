"""The interface of a pipeline stage."""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from streamdiv.core.times import WEEK, to_micros
from streamdiv.detection.ingest.outputs import SiteClock
from streamdiv.detection.settings import DetectionSettings
from streamdiv.detection.state.index import Index
from streamdiv.detection.state.partitions import PartitionExecutor
from streamdiv.detection.state.plan import Plan
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import Indices, State, TableSpec

_MIN_BUDGET_GROUP_WINDOWS = 1000  # the default budget is one false incident in a week, or in this many if longer
PARTS = frozenset({"conditioning", "joint", "divergence", "density"})
"""The parts of the method that can be disabled, to measure what each adds."""


class Context(NamedTuple):
    """What every stage is constructed with."""

    state: State
    settings: DetectionSettings
    parts: frozenset[str] = PARTS


@dataclass(slots=True)
class Step:
    """One slot of some groups."""

    slot: int
    executor: PartitionExecutor
    is_on_time: bool = True
    """False when late groups catch up on a slot that the rest of the site has already passed."""


class RowSelection(NamedTuple):
    series: Indices
    group_features: Indices


class Stage:
    """One step of the method. It owns `tables`; other stages read only those in its package's `outputs` module."""

    tables: ClassVar[tuple[TableSpec, ...]] = ()
    index: Index

    def __init__(self, context: Context) -> None:
        self.state, self.settings, self.parts = context
        self.clock = SiteClock(self.state)

    def compute_neg_log_alpha(self) -> float:
        """Return minus the log of the false alarm probability that the budget leaves to a group feature in one tick."""
        group_count, budget = max(len(self.index.groups), 1), self.settings.false_alarm_every
        windows = (to_micros(budget) if budget else WEEK) / self.clock.window
        windows = windows if budget else max(windows, _MIN_BUDGET_GROUP_WINDOWS / group_count)
        return math.log(max(windows * WINDOW_SLOTS / HOP_SLOTS * len(self.index.executor.group_features), 1))

    def bind_tables(self) -> None:
        """Collect the arrays for the kernels. Called with a new `index` whenever rows were added or removed."""

    def plan_tasks(self, plan: Plan) -> None:
        """Add the tasks that compute the outputs to `plan`, which is then run for many slots."""

    def learn(self, step: Step) -> None:
        """Update the models after a tick, when it is known which rows are under alert."""

    def initialize_rows(self, rows: RowSelection) -> None:
        """Set up rows that were just registered, where the blank row is not enough."""

    def reset_rows(self, rows: RowSelection, *, has_new_type: bool) -> None:
        """Forget what is normal for `rows`. With `has_new_type`, their values have a new meaning too."""

    def discard_since(self, rows: RowSelection, slot: int) -> None:
        """Forget what was learned from `rows` since `slot`, the onset of a fault."""
