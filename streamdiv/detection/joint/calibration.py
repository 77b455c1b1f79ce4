"""The thresholds of a block's statistics, from its own past. Their scale makes 1 the alert level."""

import math
from functools import cache
from statistics import NormalDist
from typing import NamedTuple

import numpy as np

from streamdiv.detection.joint.block import CALIBRATION_TICKS, DIVERGENCE, SPAN_DENSITY
from streamdiv.detection.state.tables import Row, Table


class CalibrationParameters(NamedTuple):
    """The tuples are by statistic."""

    min_ticks: int = 12
    """That a block must have learned from before it is scored."""
    rough_ticks: int = 32
    """The first ticks are left out, up to a third of all, since their fits had few rows."""
    quantile: float = 0.95
    """The spread of a statistic is from its median to this quantile."""
    min_spreads: tuple[float, ...] = (0.8, 0.4, 0.8, 0.1, 0.4, 0.4, 0.2)
    """0.1 for each log distance in the sum, about what Gaussian noise gives in the largest block."""
    small_block_series: int = 14
    """The distances of fewer series are noisier, by the square root. A few ticks could understate that."""
    max_slope: float = 5.0
    """In `min_spreads`. A wider spread comes from calm and busy periods, and says little about the tail."""
    exponential_weight: float = 0.4
    """The tail is extrapolated between a Gaussian and an exponential one, with this weight on the latter."""
    margins: tuple[float, ...] = (1.0, 1.0, 1.0, 1.5, 1.5, 1.5, 1.0)
    """Factors on the thresholds. Consecutive windows are alike, so their statistics have shown less of their tail."""
    min_span_ticks: int = 100
    """Fewer ticks are dominated by the drifts that a young reference had not seen, so SPAN_DENSITY uses a prior."""
    prior_span_slope: float = 0.26
    """The prior center is this times the log of the series count, since the statistic is a maximum over them."""
    min_prior_series: int = 7
    """For fewer, the threshold stays about five deviations of a mean beyond those that were learned."""
    min_divergence: float = 3.0
    """In nats over all axes: the KL of a shift by 2.5 deviations, which is more than one quantization step."""


PARAMETERS = CalibrationParameters()


def learn_statistics(block: Row, statistics: Table) -> None:
    block["statistics"][block["tick_count"] % CALIBRATION_TICKS] = statistics
    block["tick_count"] += 1


def calibrate_block(block: Row) -> None:
    """Estimate each statistic's center and spread."""
    tick_count = int(block["tick_count"])
    if tick_count < PARAMETERS.min_ticks:
        return
    count = min(max(PARAMETERS.min_ticks, tick_count - min(tick_count // 3, PARAMETERS.rough_ticks)), CALIBRATION_TICKS)
    history = np.sort(block["statistics"][np.arange(tick_count - count, tick_count) % CALIBRATION_TICKS], axis=0)
    min_spreads = np.array(PARAMETERS.min_spreads)
    min_spreads[:DIVERGENCE] *= math.sqrt(max(PARAMETERS.small_block_series / max(block["is_scored"].sum(), 1), 1))
    for statistic, known_count in enumerate((history == history).sum(axis=0).tolist()):
        if known_count >= PARAMETERS.min_ticks // 2:
            center, high = history[[known_count // 2, int(PARAMETERS.quantile * known_count)], statistic]
            block["center"][statistic] = center
            block["spread"][statistic] = max(high - center, min_spreads[statistic])
    if tick_count < PARAMETERS.min_span_ticks:
        block["center"][SPAN_DENSITY], block["spread"][SPAN_DENSITY] = (
            PARAMETERS.prior_span_slope * math.log(max(block["is_scored"].sum(), PARAMETERS.min_prior_series)),
            min_spreads[SPAN_DENSITY],
        )


def compute_spans(block: Row, neg_log_alpha: float) -> Table:
    """Return how far above its center each statistic is in one tick with probability exp(-`neg_log_alpha`)."""
    slopes = np.minimum(block["spread"], PARAMETERS.max_slope * np.array(PARAMETERS.min_spreads))
    spans = block["spread"] + (_extrapolate_tail(neg_log_alpha) * np.array(PARAMETERS.margins) - 1) * slopes
    if not block["is_l2"]:
        spans[DIVERGENCE] = max(spans[DIVERGENCE], PARAMETERS.min_divergence / block["size"])
    return np.asarray(spans)


@cache
def _extrapolate_tail(neg_log_alpha: float) -> float:
    """Return the threshold in spreads, which is at least 1."""
    tail = 1 - PARAMETERS.quantile
    alpha = min(math.exp(-neg_log_alpha), tail)
    gaussian = NormalDist().inv_cdf(alpha) / NormalDist().inv_cdf(tail)
    exponential = math.log(2 * alpha) / math.log(2 * tail)
    return gaussian + PARAMETERS.exponential_weight * (exponential - gaussian)
