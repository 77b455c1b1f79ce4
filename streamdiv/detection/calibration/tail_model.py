"""The tail of one statistic's standardized scores, pooled over all groups that have a feature."""

import math
from typing import NamedTuple

import numpy as np

from streamdiv.detection.state.tables import Entity, Indices, Row, Table, TableSpec, define_record
from streamdiv.detection.statistics.table import STATISTIC_COUNT
from streamdiv.numerics.jit import inline_kernel, leaf_kernel, noinline_kernel
from streamdiv.numerics.robust import clip


class TailParameters(NamedTuple):
    bin_count: int = 256
    bin_width: float = 0.125
    tail_fraction: float = 0.1
    """The tail begins at this upper quantile."""
    quantile_ratio: int = 5
    """It is measured again at `tail_fraction` over this, and over its square."""
    measured_nats: float = 4.0
    """How far that is into the tail. Beyond it the tail may curve."""
    max_curvature: float = 0.1
    """Per squared nat, reached when the tail's slope doubles between its two measured parts."""
    prior_threshold: float = 1.8
    """What simulated healthy networks give, like `prior_slope`."""
    prior_slope: float = 1.1
    prior_ticks: float = 300.0
    """The weight of the prior."""
    memory_ticks: int = 200
    """Of one group feature. The pool holds at least ten times as many."""


PARAMETERS = TailParameters()

_TAIL_MODEL = define_record(
    histogram=np.zeros(PARAMETERS.bin_count, np.float32),
    center=np.float64(0),  # of the raw scores
    scale=np.float64(0),
    count=np.int32(0),
    tail_threshold=np.float64(PARAMETERS.prior_threshold),
    tail_slope=np.float64(PARAMETERS.prior_slope),  # per nat
    tail_curvature=np.float64(0),
)
TAIL_MODELS = TableSpec(Entity.FEATURE, "tail_models", np.array([_TAIL_MODEL] * STATISTIC_COUNT))


@inline_kernel
def compute_tail_quantile(model: Row, neg_log_alpha: float) -> float:
    """Return the standardized score that is exceeded with probability exp(-`neg_log_alpha`)."""
    nats = max(neg_log_alpha + math.log(PARAMETERS.tail_fraction), 1.0)
    curved = model.tail_curvature * max(nats - PARAMETERS.measured_nats, 0.0) ** 2
    return float(model.tail_threshold + model.tail_slope * (nats + curved))


@inline_kernel
def add_to_histogram(model: Row, standardized: float) -> None:
    model.histogram[int(clip(standardized / PARAMETERS.bin_width, 0, PARAMETERS.bin_count - 1))] += 1


@noinline_kernel
def _find_upper_quantile(model: Row, count: float) -> float:
    """Return the standardized score that `count` ticks have exceeded."""
    for i in range(PARAMETERS.bin_count - 1, -1, -1):
        if model.histogram[i] >= count:
            return float((i + 1 - count / model.histogram[i]) * PARAMETERS.bin_width)
        count -= model.histogram[i]
    return 0.0


@leaf_kernel
def fit_tail_models(features: Indices, models: Table) -> None:
    """Fit the tails of `features`, shrunk toward the prior, and decay their histograms."""
    ratio = PARAMETERS.quantile_ratio
    for feature in features:
        for model in models[feature]:
            total = 0.0
            for i in range(PARAMETERS.bin_count):
                total += model.histogram[i]
            if total < 1:
                continue
            weight, tail_count = total / (total + PARAMETERS.prior_ticks), PARAMETERS.tail_fraction * total
            threshold, middle = _find_upper_quantile(model, tail_count), _find_upper_quantile(model, tail_count / ratio)
            near_slope = (middle - threshold) / math.log(ratio)
            far_slope = (_find_upper_quantile(model, tail_count / (ratio * ratio)) - middle) / math.log(ratio)
            model.tail_threshold = weight * threshold + (1 - weight) * PARAMETERS.prior_threshold
            model.tail_slope = weight * near_slope + (1 - weight) * PARAMETERS.prior_slope
            model.tail_curvature = PARAMETERS.max_curvature * clip(far_slope / model.tail_slope - 1, 0.0, 1.0)
            for i in range(PARAMETERS.bin_count if total > 10 * PARAMETERS.memory_ticks else 0):
                model.histogram[i] *= 1 - 1 / PARAMETERS.memory_ticks
