"""Which faults have the same cause, and so form one incident."""

from typing import NamedTuple

import numpy as np

from streamdiv.core.times import SECOND
from streamdiv.detection.incidents.models import FaultState, Finding
from streamdiv.detection.ingest.outputs import SiteClock
from streamdiv.detection.prediction.outputs import BASELINES
from streamdiv.detection.state.index import Index
from streamdiv.detection.state.slots import HOP_SLOTS, WINDOW_SLOTS
from streamdiv.detection.state.tables import NO_ROW, State
from streamdiv.detection.state.topology import SENSORS, SITE_GROUP


class LinkingParameters(NamedTuple):
    radius: float = 1.6
    """In distances to the nearest group. On a grid this includes the diagonal."""
    simultaneous_radius: float = 2.1
    """For faults that began within one tick."""
    max_spread_slots: int = 8 * WINDOW_SLOTS
    """For how long an event may spread from one group to its neighbor."""
    max_predictor_lag_slots: int = 2 * WINDOW_SLOTS
    """The same for groups without positions, whose adjacency is less certain."""
    max_feature_lag_slots: int = WINDOW_SLOTS
    """Faults in different features of one group have one cause if they begin within this time."""


PARAMETERS = LinkingParameters()
_DISTINCT_CHANGES = {"higher", "lower", "stuck"}  # no cause gives two of these; the others may be early diagnoses
_IDLE_CHANGES = {"stuck", "lower"}  # of a duration fault: it has stopped cycling, or stays off


class FaultLinker:
    """Valid for as long as `index` is."""

    def __init__(self, state: State, index: Index) -> None:
        self._state, self.index = state, index
        groups = state[SENSORS]["group"][: len(index.positions)]
        is_located = (groups != NO_ROW) & np.isfinite(index.positions).all(axis=1)
        counts = np.bincount(groups[is_located], minlength=len(state.groups))
        x_sums, y_sums = (np.bincount(groups[is_located], axis, len(counts)) for axis in index.positions[is_located].T)
        self._centers = np.where(counts > 0, (x_sums + 1j * y_sums) / np.maximum(counts, 1), np.nan)
        self._spacing_cache: dict[int, float] = {}

    def is_linked(self, fault: FaultState, others: list[FaultState]) -> bool:
        """Return whether the new `fault` has the same cause as any of `others`."""
        return any(self._have_same_cause(fault, other) for other in others)

    def _have_same_cause(self, fault: FaultState, other: FaultState) -> bool:
        new, old = fault.finding, other.finding
        lag = abs(new.onset_slot - old.onset_slot)
        if (new.basis == "range") != (old.basis == "range"):  # so that `valid_range` changes no other incident
            return False
        if new.check == old.check == "duration" and {new.change, old.change} <= _IDLE_CHANGES:
            # Devices that stop together do so at any point of their cycles, so each onset is uncertain by that much.
            return lag <= SiteClock(self._state).to_slots(int(min(new.observed, old.observed) * SECOND))
        if new.feature != old.feature:
            return fault.group == other.group and lag <= PARAMETERS.max_feature_lag_slots
        if new.check and old.check:  # broken sensors share a gateway or a supply, wherever they are
            return new.check == old.check and lag <= HOP_SLOTS
        if new.check or old.check:
            is_site_wide = SITE_GROUP in (fault.group, other.group) and lag <= PARAMETERS.max_feature_lag_slots
            are_stuck_together = new.change == old.change == "stuck" and lag <= HOP_SLOTS
            return is_site_wide or are_stuck_together or not new.attribution.keys().isdisjoint(old.attribution)
        are_distinct = new.change != old.change and {new.change, old.change} <= _DISTINCT_CHANGES
        if are_distinct or lag > PARAMETERS.max_spread_slots or SITE_GROUP in (fault.group, other.group):
            return False
        distance = abs(self._centers[fault.group] - self._centers[other.group])
        if np.isnan(distance):
            is_related = lag <= PARAMETERS.max_predictor_lag_slots and self._share_predictors(new, old)
            return new.change == old.change and (lag <= HOP_SLOTS or is_related)
        radius = PARAMETERS.simultaneous_radius if lag <= HOP_SLOTS else PARAMETERS.radius
        return bool(distance <= radius * max(self._get_spacing(fault.group), self._get_spacing(other.group)))

    def _get_spacing(self, group: int) -> float:
        """Return the distance from `group` to the nearest other group."""
        if group not in self._spacing_cache:
            distances = np.abs(self._centers - self._centers[group])
            self._spacing_cache[group] = float(distances[distances > 0].min(initial=np.inf))
        return self._spacing_cache[group]

    def _share_predictors(self, first: Finding, second: Finding) -> bool:
        """Return whether a series of either finding predicts one of the other."""
        predictors = self._state[BASELINES]["predictors"]
        return any(
            not source.attribution.keys().isdisjoint(predictors[list(target.attribution)].flat)
            for target, source in ((first, second), (second, first))
        )
