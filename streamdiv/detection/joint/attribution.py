"""Which series explain a block's distance."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.joint.block import (
    ADAPTING,
    DISTANCE,
    DIVERGENCE,
    INNOVATION,
    LEVEL,
    LONG,
    ROW_DENSITY,
    SPAN_DENSITY,
    UNCAPPED_DISTANCE,
)
from streamdiv.detection.joint.divergence import read_window_errors
from streamdiv.detection.state.tables import Indices, Row, Table
from streamdiv.detection.statistics.outputs import JITTER, OUTLIER, RESIDUAL, STEP_CHANGE


class AttributionParameters(NamedTuple):
    max_series: int = 5
    """Named at one tick. A fault that moves more of a plant names the others at later ticks."""
    own_range_weight: float = 0.3
    """Of two series that explain it about equally, the one that has left its own range gets this much more weight."""
    own_range_sigmas: float = 3.0
    """Beyond this many deviations a series has left its range."""
    innovation_ratio: float = 3.0
    """A fault is described by its innovation if that distance is this many times the level's."""


PARAMETERS = AttributionParameters()


def attribute_score(
    block: Row, scores: Table, spans: Table, is_accepted: bool, is_sudden: bool, slot: int
) -> tuple[Indices, int]:
    """Return the members that explain the highest of `scores`, and the symptom that describes their fault."""
    reference = ADAPTING if is_accepted else LONG
    level, innovation, _ = block["peak_distances"][reference]
    kind = INNOVATION if innovation - level > math.log(PARAMETERS.innovation_ratio) else LEVEL
    errors, is_distant = block["peak_errors"][reference, kind], is_accepted or scores[DISTANCE] >= 1
    density_scores = np.nan_to_num(scores[[ROW_DENSITY, SPAN_DENSITY]])
    if not is_distant and density_scores.max() >= np.fmax(scores[DIVERGENCE], 1):
        return np.array([block["surprisals"][density_scores.argmax()].argmax()]), RESIDUAL
    if not is_distant and scores[DIVERGENCE] >= 1:
        kind, errors = LEVEL, read_window_errors(block, slot).mean(axis=0)
    max_distance = math.expm1((block["center"] + spans)[UNCAPPED_DISTANCE] / block["peak_distances"].size)
    reductions = attribute_distance(block["metric"][reference, kind], errors, block["is_scored"], max_distance)
    symptoms = (OUTLIER, STEP_CHANGE) if is_sudden else (RESIDUAL, JITTER)
    return np.flatnonzero(reductions > 0), symptoms[kind]


def find_deviating_members(block: Row, is_accepted: bool) -> Table:
    """Return which members were outside their own range in the row with the largest level distance."""
    errors = block["peak_errors"][ADAPTING if is_accepted else LONG, LEVEL]
    return np.asarray(np.abs(errors) > PARAMETERS.own_range_sigmas)


def attribute_distance(metric: Table, errors: Table, is_scored: Table, max_distance: float) -> Table:
    """Return by how much each member lowers the squared distance of `errors`, or 0 for one that is not needed.

    The member that lowers it most is marginalized, and so on until `max_distance` is reached. A healthy series that is
    only predicted from a faulty one is then not named.
    """
    reductions, is_candidate = np.zeros(len(errors)), is_scored.copy()
    weights = 1 + PARAMETERS.own_range_weight * np.tanh(np.abs(errors) / PARAMETERS.own_range_sigmas)
    for _ in range(min(PARAMETERS.max_series, is_candidate.sum())):
        gradient, diagonal = metric @ errors, np.diag(metric)
        gains = np.where(is_candidate, gradient**2 / np.where(diagonal > 0, diagonal, np.inf), -1)
        member = int(np.argmax(gains * weights))
        reductions[member], is_candidate[member] = gains[member], False
        if errors @ gradient - gains[member] <= max_distance or gains[member] <= 0:
            break
        metric = metric - np.outer(metric[member], metric[member]) / diagonal[member]
    return reductions
