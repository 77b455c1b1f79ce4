"""A River drift detector that compares a sliding window with a reference sample."""

from collections import deque
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar

import numpy as np
from river import base

from streamdiv.core.errors import UserError
from streamdiv.divergences.estimators import Kind, create_estimator
from streamdiv.divergences.matrix import divergence
from streamdiv.numerics.pickling import MigratesAttributes
from streamdiv.numerics.points import Array, as_points

_PERMUTATION_COUNT = 50  # estimates the standard deviation of the null distribution to about 10%
_TESTS_PER_WINDOW = 4
# A constant stream has the same divergence under every permutation, so it gets the deviation of a typical stream.
_MIN_RELATIVE_DEVIATION = 1e-9
_FALLBACK_DEVIATION = 0.02


class DivergenceDrift(MigratesAttributes, base.DriftDetector, base.Estimator):
    """Detects any change in the distribution of a number, or of a dictionary of numbers.

    The first `reference_size` points are the reference. Every quarter window after that, the latest `window_size`
    points are compared with it. Drift is reported when the divergence is more than `threshold` standard deviations
    above its mean over random permutations of the data; the detector then collects a new reference. Like River's own
    detectors, it assumes independent points, so it reports a strongly autocorrelated signal as drifting.

    Parameters
    ----------
    window_size
        The number of points in the window. A longer window detects smaller changes, with more delay.
    reference_size
        The number of points in the reference.
    threshold
        The z-score of the divergence above which drift is reported.
    kind
        The divergence to estimate, as in `divergence`.
    k
        The rank of the nearest neighbor, as in `divergence`.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> detector = DivergenceDrift()
    >>> for i, x in enumerate([*rng.normal(0, 1, 1000), *rng.normal(0, 3, 300)]):
    ...     detector.update(x)
    ...     if detector.drift_detected:
    ...         print(1000 < i < 1150)
    True

    """

    _renamed_attributes: ClassVar = {"_seen": "_point_count", "_usual": "_null_mean", "_deviation": "_null_deviation"}

    def __init__(
        self,
        window_size: int = 100,
        reference_size: int = 400,
        threshold: float = 6.0,
        kind: Kind = "kl",
        k: int = 15,
    ) -> None:
        super().__init__()
        create_estimator(kind, k, 0.5, corrected=False)
        if min(window_size, reference_size) <= k:
            raise UserError(f"window_size ({window_size}) and reference_size ({reference_size}) must exceed k ({k})")
        self.window_size, self.reference_size = window_size, reference_size
        self.threshold, self.kind, self.k = threshold, kind, k
        self._reset()

    def _reset(self) -> None:
        super()._reset()
        self.score = 0.0
        """The z-score of the latest divergence, relative to the permutation distribution."""
        self._features: list[Hashable] = []
        self._recent: deque[list[float]] = deque(maxlen=self.reference_size + self.window_size)
        self._reference: Array | None = None
        self._point_count = 0

    def update(self, x: float | Mapping[Any, float]) -> None:
        """Process the point `x`. A reference's first point defines the features; points that lack one are skipped."""
        if self.drift_detected:
            self._reset()
        values: Mapping[Any, float] = x if isinstance(x, Mapping) else {None: x}
        self._features = self._features or sorted(values, key=str)
        point = as_points([values.get(feature, np.nan) for feature in self._features], "x")[:, 0]
        if not len(point) or not np.isfinite(point).all():
            return
        self._recent.append(point.tolist())
        self._point_count += 1
        excess_count = self._point_count - self.reference_size - self.window_size
        if excess_count >= 0 and excess_count % max(self.window_size // _TESTS_PER_WINDOW, 1) == 0:
            self._test_for_drift(np.array(self._recent))

    def learn_one(self, x: dict[Any, float]) -> None:
        """Call `update`. A River pipeline calls its last step by this name."""
        self.update(x)

    def score_one(self, x: dict[Any, float]) -> float:
        """Return the latest `score`, which does not depend on `x`."""
        return self.score

    @property
    def _supervised(self) -> bool:
        return False

    def _test_for_drift(self, recent: Array) -> None:
        if self._reference is None:
            # Standardize the features, so that no unit dominates the Euclidean distances.
            self._scale = np.where(np.ptp(recent, axis=0) > 0, recent.std(axis=0), 1.0)
            self._reference = recent[: self.reference_size]
            rng = np.random.default_rng(0)
            splits = (np.split(rng.permutation(recent), [self.window_size]) for _ in range(_PERMUTATION_COUNT))
            null_divergences = [self._estimate_divergence(window, reference) for window, reference in splits]
            self._null_mean, self._null_deviation = float(np.mean(null_divergences)), float(np.std(null_divergences))
        excess = self._estimate_divergence(recent[-self.window_size :], self._reference) - self._null_mean
        is_degenerate = not self._null_deviation > _MIN_RELATIVE_DEVIATION * abs(self._null_mean)
        self.score = excess / (_FALLBACK_DEVIATION if is_degenerate else self._null_deviation)
        self._drift_detected = self.score > self.threshold

    def _estimate_divergence(self, window: Array, reference: Array) -> float:
        # The permutation mean has the same bias, so the bias correction would only add variance.
        window, reference = window / self._scale, reference / self._scale
        return divergence(window, reference, self.kind, self.k, corrected=False, raw=True)
