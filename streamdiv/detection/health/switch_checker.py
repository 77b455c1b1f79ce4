"""Running the switch checks, and allocating their models from the pool."""

import numpy as np

from streamdiv.density.arrays import KdeArrays
from streamdiv.detection.health.durations import (
    KDE_TABLES,
    MAX_CELLS,
    MODEL_USAGE,
    refit_grown_models,
)
from streamdiv.detection.health.outputs import (
    HEALTH,
)
from streamdiv.detection.health.states import STATE_COUNT, STATE_EVIDENCE
from streamdiv.detection.health.switches import (
    ACTIVITY,
    LAST_OVERDUE,
    LEVELS,
    OWNERS,
    PERIODS,
    POOL_TABLES,
    REQUESTED,
    SWITCHES,
    SwitchTables,
    check_switches,
    count_activity,
)
from streamdiv.detection.ingest.outputs import CLOCK, GROUP_CURSORS
from streamdiv.detection.sampling.outputs import (
    INTERVALS,
    SERIES_SETTINGS,
    SLOT_READINGS,
)
from streamdiv.detection.state.partitions import Partition
from streamdiv.detection.state.ring_buffer import SLOT_RECORDS
from streamdiv.detection.state.slots import NEVER
from streamdiv.detection.state.tables import (
    NO_ROW,
    Floats,
    Indices,
    State,
)
from streamdiv.detection.state.topology import SERIES
from streamdiv.numerics.jit import pin_signature


def allocate_pool_rows(state: State, count: int, used_rows: Indices) -> Indices:
    """Return `count` blank rows of the pool, reusing those that are not among `used_rows`."""
    size = len(state[OWNERS])
    if len(used_rows) + count > size:
        size = max(len(used_rows) + count, size + size // 8)
        for spec in POOL_TABLES:
            old, state[spec] = state[spec], spec.allocate_array(size)
            state[spec][: len(old)] = old
    rows = np.setdiff1d(np.arange(size), used_rows)[:count]
    state.reset_rows(rows, *POOL_TABLES)
    return rows


def _allocate_scratch() -> Floats:
    return np.zeros(MAX_CELLS, np.float32)


class SwitchChecker:
    """The part of the health stage that checks switches."""

    tables = SWITCHES, ACTIVITY, *POOL_TABLES

    def __init__(self, state: State) -> None:
        """Valid until the series tables of `state` are replaced."""
        self._state = state
        self._bind_tables()

    def count_activity(self, rows: Indices, slot: int) -> None:
        if self._has_models:
            pin_signature(count_activity)(rows, self._tables.switches, self._tables.activity, slot)

    def check_partition(self, partition: Partition, tick_alpha: float, slot: int) -> bool:
        """Return whether a fault has begun."""
        rows, scratch = partition.sensor_series, partition.get_scratch(_allocate_scratch)
        return bool(pin_signature(check_switches)(rows, self._tables, self._kde[:], scratch, tick_alpha, slot))

    def learn(self, time: int) -> None:
        """At the tick at `time`, forget the states that no longer apply, and allocate and refit the models."""
        state, switches, is_redefined = self._state, self._tables.switches, self._tables.evidence["is_redefined"]
        rows = np.flatnonzero(switches["first_slot"] != NEVER)
        if len(rows):
            obsolete = rows[is_redefined[rows] | ~self._tables.health["is_on_off"][rows]]
            state.reset_rows(obsolete, SWITCHES)
            self._tables.health["is_event_driven"][obsolete] = False
            models = switches["models"]
            if len(requests := np.argwhere(models[rows] == REQUESTED)):
                owners, states = rows[requests[:, 0]], requests[:, 1]
                models[owners, states] = allocate_pool_rows(state, len(owners), models[models >= 0])
                state[OWNERS][models[owners, states]], switches["has_model"][owners] = (
                    owners * STATE_COUNT + states,
                    True,
                )
                self._bind_tables()
            refit_grown_models(state[MODEL_USAGE], self._kde, time)
        is_redefined[:] = False

    def _bind_tables(self) -> None:
        state = self._state
        inputs = SERIES, SERIES_SETTINGS, SLOT_READINGS, INTERVALS, SLOT_RECORDS, CLOCK, GROUP_CURSORS
        own = HEALTH, STATE_EVIDENCE, SWITCHES, ACTIVITY, OWNERS, LAST_OVERDUE, PERIODS, LEVELS
        self._tables = SwitchTables(*state.get_tables(*inputs, *own))
        self._kde = KdeArrays(*state.get_tables(*KDE_TABLES))
        self._has_models = bool((state[OWNERS] != NO_ROW).any())
