"""How long the states of switches last: a local-region KDE over log duration and the time of day of the start.

Durations have modes of unlike width, such as a compressor's cycle and its defrost, and local regions give each its own
bandwidth. The models are in a pool, so that a series has one only for each state that it has been in.
"""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.core.times import DAY
from streamdiv.density.arrays import WEIGHT_SUM, KdeArrays, allocate_kde_arrays
from streamdiv.density.grid import add_point, decay_weights
from streamdiv.density.regions import refit_model
from streamdiv.detection.state.tables import Entity, Floats, Table, TableSpec, define_table
from streamdiv.numerics.jit import inline_kernel, noinline_kernel


class DurationParameters(NamedTuple):
    min_states: int = 8
    """Completed states from which their duration is known."""
    min_bandwidth: float = 0.15
    """In natural logarithms, so that a very regular cycle may still double in length. On the other axis, 54 minutes."""
    small_sample_states: float = 16.0
    """At this count, the error of a bandwidth is as large as the bandwidth."""
    refit_growth: float = 0.125
    """A model is refitted when it has grown by this fraction."""
    memory: int = 90 * DAY
    """Microseconds in which a state's weight decays by a factor of e. Monthly habits must outlast it."""


PARAMETERS = DurationParameters()
MAX_CELLS = 64
DAY_LENGTH = 4.0  # of the time axis, which makes its coordinates of order 1
_DURATION_AXIS, _TIME_AXIS = 0, 1
_LOGISTIC_SCALE = math.sqrt(3) / math.pi  # gives unit variance
_MAX_LOG_DURATION = 24.0
_BISECTIONS = 12

MODEL_USAGE = define_table(
    Entity.SITE,  # a growable pool, like `KDE_TABLES`
    "duration_models",
    fitted_weight=np.float32(0),
    fitted_time=np.int64(0),
)
KDE_TABLES = tuple(
    TableSpec(Entity.SITE, f"duration_kde_{name}", array[0, ...])
    for name, array in allocate_kde_arrays(1, 2, MAX_CELLS)._asdict().items()
)


def refit_grown_models(usage: Table, kde: KdeArrays, time: int) -> None:
    """Decay and refit the models that have grown since their last fit. `time` is in microseconds."""
    weights = kde.weight_sums[:, WEIGHT_SUM]
    is_due = (weights >= PARAMETERS.min_states) & (weights > (1 + PARAMETERS.refit_growth) * usage["fitted_weight"])
    for model in np.flatnonzero(is_due).tolist():
        if usage["fitted_weight"][model]:
            # The bound keeps a seldom used switch from forgetting faster than it learns.
            factor = math.exp((usage["fitted_time"][model] - time) / PARAMETERS.memory)
            decay_weights(kde, model, max(factor, 1 / (1 + PARAMETERS.refit_growth)))
        refit_model(kde, model, PARAMETERS.min_bandwidth)
        usage["fitted_weight"][model], usage["fitted_time"][model] = weights[model], time


@noinline_kernel
def learn_duration(kde: KdeArrays, model: int, point: Floats, duration: float, time_of_day: float) -> None:
    """Add a state that lasted `duration` slots. `point` is scratch."""
    point[_DURATION_AXIS], point[_TIME_AXIS] = math.log(duration), time_of_day
    add_point(kde, model, point, 1.0)


@inline_kernel
def _weigh_cells(kde: KdeArrays, model: int, time_of_day: float, weights: Floats) -> float:
    """Fill `weights` with the cells' weights near `time_of_day`, or at any time if it is NaN. Return their sum."""
    total = 0.0
    for cell in range(kde.cell_count[model]):
        distance = (kde.cell_mean[model, _TIME_AXIS, cell] - time_of_day + DAY_LENGTH / 2) % DAY_LENGTH - DAY_LENGTH / 2
        z = 0.0 if math.isnan(distance) else distance * kde.inverse_kernel_width[model, _TIME_AXIS, cell]
        weights[cell] = kde.cell_weight[model, cell] * math.exp(-z * z / 2)
        total += weights[cell]
    return total


@noinline_kernel
def compute_duration_limit(kde: KdeArrays, model: int, weights: Floats, time_of_day: float, alpha: float) -> float:
    """Return the slots that a state which began at `time_of_day` outlasts with probability `alpha`.

    Each kernel is taken as logistic, which gives durations the power-law tail that those of people have. With a NaN
    `time_of_day`, or too few states near it, all times count. `weights` is scratch.
    """
    total = _weigh_cells(kde, model, time_of_day, weights)
    if total < PARAMETERS.min_states:
        total = _weigh_cells(kde, model, np.nan, weights)
    scale = _LOGISTIC_SCALE * math.sqrt(1 + PARAMETERS.small_sample_states / total)
    low, high = 0.0, _MAX_LOG_DURATION
    for _ in range(_BISECTIONS):
        middle, survival = (low + high) / 2, 0.0
        for cell in range(kde.cell_count[model]):
            distance = middle - kde.cell_mean[model, _DURATION_AXIS, cell]
            z = distance * kde.inverse_kernel_width[model, _DURATION_AXIS, cell]
            survival += weights[cell] / (1 + math.exp(z / scale))
        low, high = (middle, high) if survival > alpha * total else (low, middle)
    return math.exp((low + high) / 2)
