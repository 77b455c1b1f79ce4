"""The public local-region KDE, with an array interface and River's anomaly detector interface."""

import itertools
import math
from collections.abc import Hashable, Mapping
from typing import Any, ClassVar, Literal, NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from river import base

from streamdiv.core.errors import UserError
from streamdiv.density.model import KdeModel, KdeOptions
from streamdiv.density.stream import ORIGIN, UNIT
from streamdiv.numerics.pickling import MigratesAttributes
from streamdiv.numerics.points import Array, as_points, get_column_names
from streamdiv.numerics.rounding import Resolution, parse_resolution
from streamdiv.numerics.simd import MAX_WIDTH

_KERNEL_POWERS = {"gaussian": 0, "epanechnikov": 1, "biweight": 2, "triweight": 3}
_MAX_REGIONS = 16  # per axis; each cell's region is found by a linear search
_MIN_POINTS_TO_SCORE = 8
_MIN_VALUES_TO_ADD_FEATURE = 32  # to estimate the scale of a feature that the first points lacked
_MAX_SCORE = 1e30  # replaces infinity where a compact kernel gives zero density


class Region(NamedTuple):
    """An interval of one axis, with its kernels' standard deviation (`bandwidth`) and weight fraction (`share`)."""

    low: float
    high: float
    bandwidth: float
    share: float


class LocalRegionKDE(MigratesAttributes, base.AnomalyDetector):
    """A kernel density estimate of a stream, whose bandwidth adapts to each local region of each axis.

    It resolves a narrow mode next to a broad one, which a single bandwidth cannot. Points are aggregated on a sparse
    grid, so time per point and memory are bounded. The anomaly score is the negative log-density. A missing or NaN
    value is marginalized in scoring, and imputed from similar points in learning.

    It is designed for one to four dimensions. It accepts more, but no kernel density estimate is accurate there.

    Parameters
    ----------
    window
        The number of most recent points to model. Without `window` or `half_life`, all points keep equal weight.
    half_life
        The number of subsequent points after which a point's weight is halved.
    cells
        The maximum number of grid cells. Scoring time is proportional to the number in use.
    kernel
        "gaussian", "epanechnikov", "biweight" or "triweight". The last three give zero density far from the data.
    local
        Whether to partition the axes into regions. If False, each axis has one bandwidth.
    regularised
        Whether to reduce the variance that regions add to the estimate.
    correlated
        Whether a Gaussian kernel takes on the correlation of the features. If False, it is a product kernel.
    resolution
        The quantization step of the values, for all axes or for each. No bandwidth is below half of it.
        "auto" estimates it from tied values, and 0 ignores ties.

    Examples
    --------
    >>> rng = np.random.default_rng(0)
    >>> kde = LocalRegionKDE(window=1000)
    >>> for temperature in rng.normal(21, 0.5, 500):
    ...     kde.learn_one({"temperature": temperature})
    >>> kde.score_one({"temperature": 21.2}) < 1 < kde.score_one({"temperature": 23.0})
    True

    References
    ----------
    [^1]: Arnold P. Boedihardjo. Multivariate Local Region KDE: Initial Concept.

    """

    _renamed_attributes: ClassVar = {"_late": "_pending_features"}

    def __init__(
        self,
        window: int | None = None,
        half_life: float | None = None,
        cells: int = 2048,
        kernel: Literal["gaussian", "epanechnikov", "biweight", "triweight"] = "gaussian",
        local: bool = True,
        regularised: bool = True,
        correlated: bool = True,
        resolution: Resolution = "auto",
    ) -> None:
        if window is not None and half_life is not None:
            raise UserError("window and half_life are mutually exclusive")
        for name, value in ("window", window), ("half_life", half_life):
            if value is not None and not value >= 2:
                raise UserError(f"{name} must be at least 2 points, not {value}")
        if cells < MAX_WIDTH:
            raise UserError(f"cells must be at least {MAX_WIDTH}, not {cells}")
        if kernel not in _KERNEL_POWERS:
            raise UserError(f"kernel must be one of {', '.join(_KERNEL_POWERS)}, not {kernel!r}")
        parse_resolution(resolution, np.size(resolution))
        self.window, self.half_life, self.cells, self.kernel = window, half_life, cells, kernel
        self.local, self.regularised, self.correlated, self.resolution = local, regularised, correlated, resolution
        self.features: list[Hashable] = []
        """The names of the axes; for an array, its column indices."""
        self._model: KdeModel | None = None
        self._pending_features: dict[Hashable, list[float]] = {}

    def learn_one(self, x: dict[Any, Any]) -> None:
        point, is_complete = self._convert_point(x)
        if is_complete and len(x) == len(self.features) and self._model:
            self._model.learn_points(point)
        elif x:
            names = sorted(x, key=str)
            self._learn_points(as_points([[x[name] for name in names]], "x"), names)

    def score_one(self, x: dict[Any, Any]) -> float:
        """Return the negative log-density of `x`, or 0 until 8 points have been learned."""
        if self._model is None or self._model.learned_count < _MIN_POINTS_TO_SCORE:
            return 0.0
        return min(-float(self._model.compute_log_densities(*self._convert_point(x))[0]), _MAX_SCORE)

    def learn_many(self, X: ArrayLike) -> None:
        """Learn the rows of `X`: a data frame, or an array of shape (n, d) or (n,)."""
        self._learn_points(as_points(X, "X"), get_column_names(X))

    def score_many(self, X: ArrayLike) -> Array:
        """Return `score_one` for each row of `X`."""
        if self._model is None or self._model.learned_count < _MIN_POINTS_TO_SCORE:
            return np.zeros(len(as_points(X, "X")))
        return np.minimum(-self.log_density(X), _MAX_SCORE)

    def density(self, X: ArrayLike) -> Array:
        """Return the density at each row of `X`. A 1-D `X` is n points if the model has one axis, else one point."""
        return np.exp(self.log_density(X))

    def log_density(self, X: ArrayLike) -> Array:
        """Return the log of `density`. With the Gaussian kernel it stays finite far from the data."""
        model, points = self._require_model(), as_points(X, "X")
        if np.ndim(X) == 1 and len(points) == len(self.features):
            points = points.reshape(1, -1)
        names = get_column_names(X)
        if names and not self._should_match_by_index(names):
            unknown_names = [name for name in names if name not in self.features and name not in self._pending_features]
            if unknown_names:
                raise self._create_feature_error(unknown_names[0])
        points = self._align_columns(points, names)
        return model.compute_log_densities(points, not np.isnan(points).any())

    def marginal(self, feature: Hashable, values: ArrayLike) -> Array:
        """Return the marginal density of `feature`, a name or an index, at each of `values`."""
        model, column = self._require_model(), as_points(np.ravel(values), "values")
        points = np.full((len(column), len(self.features)), np.nan)
        points[:, self._find_axis(feature)] = column[:, 0]
        return np.exp(model.compute_log_densities(points, is_complete=False))

    def regions(self, feature: Hashable = 0) -> list[Region]:
        """Return the local regions of `feature`, a name or an index, in ascending order."""
        model, axis = self._require_model(), self._find_axis(feature)
        kde, origin, unit = model.kde, model.transform[ORIGIN, axis], model.transform[UNIT, axis]
        inner_edges = kde.region_upper_edge[0, axis][np.isfinite(kde.region_upper_edge[0, axis])]
        weights = np.bincount(
            np.searchsorted(inner_edges, kde.cell_mean[0, axis]), kde.cell_weight[0], len(inner_edges) + 1
        )
        edges = [-math.inf, *(origin + unit * inner_edges).tolist(), math.inf]
        return [
            Region(edges[i], edges[i + 1], float(unit * kde.region_bandwidth[0, axis, i]), float(share))
            for i, share in enumerate(weights / weights.sum())
        ]

    def _require_model(self) -> KdeModel:
        if self._model is None:
            raise UserError("the model has no points; call learn_one or learn_many first")
        return self._model

    def _find_axis(self, feature: Hashable) -> int:
        """Return the axis index of `feature`, which is a name or an index."""
        if feature in self.features:
            return self.features.index(feature)
        if isinstance(feature, int) and 0 <= feature < len(self.features):
            return feature
        raise self._create_feature_error(feature)

    def _create_feature_error(self, feature: Hashable) -> UserError:
        return UserError(f"unknown feature {feature!r}; the features are {self.features}")

    def _convert_point(self, x: Mapping[Any, Any]) -> tuple[Array, bool]:
        """Return `x` as a (1, d) array in axis order, and whether all its values are finite."""
        values: list[Any] = [x.get(name) for name in self.features]
        try:
            return np.array([values], np.float64), math.isfinite(sum(values))
        except TypeError, ValueError:
            return as_points([values], "x") if values else np.empty((1, 0)), False

    def _align_columns(self, points: Array, names: list[Hashable] | None) -> Array:
        """Return the columns of `points` in axis order: matched by name if both have names, otherwise by index."""
        if names is None or names == self.features or self._should_match_by_index(names):
            if points.shape[1] != len(self.features):
                raise UserError(f"X has {points.shape[1]} dimensions, but the model has {len(self.features)}")
            return np.require(points, requirements=["C", "W"])
        aligned = np.full((len(points), len(self.features)), np.nan)
        for axis, feature in enumerate(self.features):
            if feature in names:
                aligned[:, axis] = points[:, names.index(feature)]
        return aligned

    def _should_match_by_index(self, names: list[Hashable]) -> bool:
        return self.features == list(range(len(self.features))) and not set(names) & set(self.features)

    def _learn_points(self, points: Array, names: list[Hashable] | None) -> None:
        is_complete = bool(np.isfinite(points).all())
        if not is_complete and np.isinf(points).any():
            raise UserError("cannot learn an infinite value; use NaN for a missing value")
        if self._model is None:
            if np.isnan(points).all():
                return
            has_values = [not np.isnan(column).all() for column in points.T]
            self.features = list(itertools.compress(names, has_values) if names else range(points.shape[1]))
            self._model = KdeModel(len(self.features), self._build_options())
        if names and names != self.features and not self._should_match_by_index(names):
            points, is_complete = self._add_new_features(self._model, points, names), False
        self._update_model(self._model, self._align_columns(points, names), is_complete)

    def _update_model(self, model: KdeModel, points: Array, is_complete: bool) -> None:
        model.learn_points(points if is_complete else points[~np.isnan(points).all(axis=1)])

    def _add_new_features(self, model: KdeModel, points: Array, names: list[Hashable]) -> Array:
        """Add an axis for each new feature, at the row where it reaches `_MIN_VALUES_TO_ADD_FEATURE` values.

        Learn the rows before the last such row, and return the remaining rows.
        """
        new_features = []
        for name, column in zip(names, points.T, strict=True):
            if name not in self.features:
                values = self._pending_features.setdefault(name, [])
                rows = np.flatnonzero(~np.isnan(column))[: _MIN_VALUES_TO_ADD_FEATURE - len(values)]
                values += column[rows].tolist()
                if len(values) == _MIN_VALUES_TO_ADD_FEATURE:
                    new_features.append((rows[-1], name))
        start_row = 0
        for row, name in sorted(new_features, key=lambda entry: (entry[0], str(entry[1]))):
            self._update_model(model, self._align_columns(points[start_row:row], names), is_complete=False)
            model.add_axis(np.array(self._pending_features.pop(name)))
            self.features.append(name)
            start_row = row
        return points[start_row:]

    def _build_options(self) -> KdeOptions:
        return KdeOptions(
            window=int(self.window or 0),
            half_life=float(self.half_life or math.inf),
            max_cells=int(self.cells) // MAX_WIDTH * MAX_WIDTH,
            max_regions=_MAX_REGIONS if self.local else 1,
            kernel_power=_KERNEL_POWERS[self.kernel],
            is_regularized=bool(self.regularised),
            is_correlated=self.correlated,
            resolution=self.resolution,
        )
