"""The formulas of the divergence estimators.

Each is built from means over the points of a sample x, of size n, compared with a sample y, of size m. At each point,
ρ and ν are the distances to the k-th neighbor in x and in y. c is the volume of the unit ball in d dimensions.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.errors import UserError
from streamdiv.divergences.kernels import estimate_kl
from streamdiv.numerics.jit import kernel
from streamdiv.numerics.points import Array

type Kind = Literal["l2", "l2_one_sided", "kl", "renyi", "hellinger"]

_MIN_POSITIVE_FLOAT = float(np.finfo(np.float64).tiny)
_MAX_EXPONENT = 600.0  # leaves headroom below float64's limit of e^709 for sums of terms


def _compute_bounded_exp(logs: Array) -> Array:
    return np.exp(np.minimum(logs, _MAX_EXPONENT))


class Balls(NamedTuple):
    """The ball around each point of x that reaches its k-th neighbor in one sample."""

    log_radii: Array  # log ρ, or log ν
    log_volumes: Array  # log((n − 1) c ρ^d), or log(m c ν^d)


class SearchResult(NamedTuple):
    """The neighbor searches for the points of several concatenated samples x, against one sample y."""

    within: Balls
    between: Balls
    x_sizes: NDArray[np.intp]
    y_size: int
    d: int

    def average_per_sample(self, values: Array) -> Array:
        """Return the mean of the per-point `values` over each x."""
        return _average_segments(values, self.x_sizes)


@kernel
def _average_segments(values: Array, sizes: NDArray[np.intp]) -> Array:
    means, start = np.empty(len(sizes)), 0
    for i, size in enumerate(sizes):
        means[i], start = values[start : start + size].sum() / size, start + size
    return means


@dataclass
class Estimator:
    """The base class. `is_squared` marks an estimator of a squared distance."""

    k: int
    alpha: float
    corrected: bool

    min_k: ClassVar[int] = 1
    is_squared: ClassVar[bool] = False

    @property
    def is_two_sided(self) -> bool:
        """Whether `combine_means` also needs the means over y, with the roles of x and y exchanged."""
        return self.corrected

    @property
    def clips_balls(self) -> bool:
        """Whether ball volumes exclude the part outside the sample's bounding box."""
        return False

    def compute_means(self, result: SearchResult) -> list[Array]:
        """Return the mean of each term over each x."""
        terms = self.compute_terms(result.within.log_volumes, result.between.log_volumes)
        return [result.average_per_sample(term) for term in terms]

    def compute_terms(self, within: Array, between: Array) -> list[Array]:
        """Return the per-point terms to average, given the log volumes `within` x and `between` x and y."""
        raise NotImplementedError

    def combine_means(self, x_means: Array, y_means: Array) -> Array:
        """Return the estimates, given the means of the terms over x and over y, each (terms, xs, ys)."""
        raise NotImplementedError


class L2(Estimator):
    """∫p² − ∫pq over x, and ∫q² − ∫qp over y."""

    min_k = 2
    is_squared = True

    @property
    def is_two_sided(self) -> bool:
        return True

    @property
    def clips_balls(self) -> bool:
        return self.corrected

    def compute_terms(self, within: Array, between: Array) -> list[Array]:
        return [_compute_bounded_exp(-within) - _compute_bounded_exp(-between)]

    def combine_means(self, x_means: Array, y_means: Array) -> Array:
        return np.asarray((self.k - 1) * (x_means[0] + y_means[0]))


class OneSidedL2(Estimator):
    """The formula of Póczos, Xiong and Schneider, as published. It evaluates q only at the points of x."""

    min_k = 3
    is_squared = True

    @property
    def is_two_sided(self) -> bool:
        return False

    def compute_terms(self, within: Array, between: Array) -> list[Array]:
        q_squared_over_p = _compute_bounded_exp(within - 2 * between) * ((self.k - 2) / self.k)
        return [_compute_bounded_exp(-within) + q_squared_over_p - 2 * _compute_bounded_exp(-between)]

    def combine_means(self, x_means: Array, y_means: Array) -> Array:
        return np.asarray((self.k - 1) * x_means[0])


class KL(Estimator):
    """The mean of log(p/q) over x, computed by the kernel `estimate_kl`, plus an optional bias correction.

    Where y has no points, the k-NN estimate of q is too high, so KL is underestimated. The mean of p/q over y should
    be 1. Its deficit is the mass of p that y does not cover, and adding it cancels the bias to first order.
    """

    @property
    def is_two_sided(self) -> bool:
        return self.corrected and self.k > 1

    def compute_means(self, result: SearchResult) -> list[Array]:
        """Return the uncorrected estimates, followed by the means of the correction's term."""
        log_radii = result.within.log_radii, result.between.log_radii
        estimates = _estimate_kl_per_sample(*log_radii, result.x_sizes, result.y_size, result.d)
        return [estimates, *super().compute_means(result)]

    def compute_terms(self, within: Array, between: Array) -> list[Array]:
        return [_compute_bounded_exp(within - between)] if self.is_two_sided else []

    def combine_means(self, x_means: Array, y_means: Array) -> Array:
        uncovered_mass = np.maximum(1 - y_means[1] * ((self.k - 1) / self.k), 0) if self.is_two_sided else 0
        return np.asarray(x_means[0] + uncovered_mass)


@kernel
def _estimate_kl_per_sample(log_within: Array, log_between: Array, x_sizes: NDArray[np.intp], m: int, d: int) -> Array:
    within_means, between_means = _average_segments(log_within, x_sizes), _average_segments(log_between, x_sizes)
    estimates = np.empty(len(x_sizes))
    for i, n in enumerate(x_sizes):
        estimates[i] = estimate_kl(within_means[i], between_means[i], n, m, d)
    return estimates


class Renyi(Estimator):
    """log(∫p^α q^(1−α)) / (α − 1).

    The integral can be estimated over x or over y, and both estimates are biased toward 1 (no divergence). The one
    with the lower variance is moved toward the other only if the other is smaller. The step tends to the correction
    of `KL` as α tends to 1.
    """

    def compute_terms(self, within: Array, between: Array) -> list[Array]:
        log_ratio = within - between
        powers = [1 - self.alpha, self.alpha] if self.is_two_sided and self.alpha != 0.5 else [1 - self.alpha]
        return [_compute_bounded_exp(power * log_ratio) for power in powers]

    def _compute_bias_factor(self, power: float) -> float:
        return math.exp(2 * math.lgamma(self.k) - math.lgamma(self.k + power) - math.lgamma(self.k - power))

    def _estimate_integral(self, x_means: Array, y_means: Array) -> Array:
        primary = self._compute_bias_factor(1 - self.alpha) * x_means[0]
        if not self.is_two_sided:
            return np.asarray(primary)
        secondary, step = self._compute_bias_factor(self.alpha) * y_means[-1], (1 - self.alpha) / self.alpha
        if self.alpha < 0.5:
            primary, secondary, step = secondary, primary, 1 / step
        return np.asarray(primary + step * np.minimum(secondary - primary, 0))

    def combine_means(self, x_means: Array, y_means: Array) -> Array:
        return np.log(np.maximum(self._estimate_integral(x_means, y_means), _MIN_POSITIVE_FLOAT)) / (self.alpha - 1)


class Hellinger(Renyi):
    """1 − ∫√(pq), whose square root is between 0 and 1."""

    is_squared = True

    def combine_means(self, x_means: Array, y_means: Array) -> Array:
        return 1 - self._estimate_integral(x_means, y_means)


_ESTIMATOR_CLASSES = {"l2": L2, "l2_one_sided": OneSidedL2, "kl": KL, "renyi": Renyi, "hellinger": Hellinger}


def create_estimator(kind: str, k: int, alpha: float, corrected: bool) -> Estimator:
    """Validate the arguments, and return the estimator for `kind`."""
    if kind not in _ESTIMATOR_CLASSES:
        raise UserError(f"kind must be one of {', '.join(_ESTIMATOR_CLASSES)}, not {kind!r}")
    if not isinstance(k, int | np.integer) or k < _ESTIMATOR_CLASSES[kind].min_k:
        raise UserError(
            f"k must be an integer of at least {_ESTIMATOR_CLASSES[kind].min_k} for kind={kind!r}, not {k!r}"
        )
    if kind != "renyi":
        return _ESTIMATOR_CLASSES[kind](int(k), 0.5, corrected)
    if alpha != 1 and not 0 < alpha < k:
        raise UserError(f"alpha must be above 0 and below k ({k}), not {alpha}")
    return (KL if alpha == 1 else Renyi)(int(k), alpha, corrected)
