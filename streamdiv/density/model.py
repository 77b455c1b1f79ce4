"""One streaming density estimate: its coordinate transform, refit schedule and kernel correlation."""

import math
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdiv.density import stream
from streamdiv.density.arrays import KdeArrays, allocate_kde_arrays
from streamdiv.density.grid import MAX_COORDINATE, compute_effective_size
from streamdiv.density.regions import fit_regions
from streamdiv.density.stream import UNIT
from streamdiv.numerics.pickling import MigratesAttributes
from streamdiv.numerics.points import Array
from streamdiv.numerics.rounding import (
    Resolution,
    compute_trimmed_range,
    estimate_resolution,
    has_ties,
    parse_resolution,
)

_RECENT_POINT_COUNT = 512  # raw points kept to estimate the transform and the resolution
_LARGE_BATCH_SIZE = 256  # points; a batch at least this large causes at most one refit
_INITIAL_GRID_LEVEL = -7  # cells start much narrower than the data's scale, and widen when capacity runs out
_MIN_BANDWIDTH = 1e-6  # in model coordinates; float32 cannot resolve a narrower kernel
_MAX_TRANSFORM_DRIFT = 8  # in location (units) or scale (a factor), before the transform is reset
_REFITS_PER_TURNOVER = 3  # refits while as many points arrive as the model holds
_MAX_REFIT_INTERVAL = 4096  # points, unless a third of the window is more
_RELEARN_INTERVAL_WINDOWS = 4  # relearning the window discards the rounding errors of `remove_point`
_MAX_CORRELATED_AXES = 8  # scoring time is quadratic in the number of correlated axes
_MIN_DEGREES_OF_FREEDOM_PER_AXIS = 4  # to estimate a correlation matrix
_MIN_CORRELATION_CHI_SQUARE = 12  # r² × degrees of freedom; p ≈ 0.0005 for independent axes
_CORRELATION_SHRINKAGE = 0.9999  # keeps the correlation matrix positive definite
_NO_WHITENING = np.zeros((0, 0))


@dataclass(frozen=True)
class KdeOptions(MigratesAttributes):
    """The validated arguments of `LocalRegionKDE`."""

    window: int  # 0 for none
    half_life: float  # infinite for none
    max_cells: int
    max_regions: int
    kernel_power: int  # 0 for the Gaussian kernel
    is_regularized: bool
    is_correlated: bool
    resolution: Resolution

    _renamed_attributes: ClassVar = {
        "cells": "max_cells",
        "regions": "max_regions",
        "power": "kernel_power",
        "regularised": "is_regularized",
        "correlated": "is_correlated",
    }


class KdeModel(MigratesAttributes):
    """A density of C-ordered float64 points (n, d). NaN marks a missing value, and no learned row may be all NaN."""

    _renamed_attributes: ClassVar = {"bank": "kde", "frame": "transform", "seen": "learned_count"}

    def __init__(self, axis_count: int, options: KdeOptions) -> None:
        self.options = options
        self.kde = allocate_kde_arrays(1, axis_count, options.max_cells, options.max_regions)
        self.transform = np.array([np.full(axis_count, np.inf), np.ones(axis_count)])  # reset by the first points
        self.learned_count = 0
        self.correlation: Array | None = None
        self._whitening = _NO_WHITENING
        self._window = np.zeros((options.window, axis_count))
        self._recent = np.full((min(_RECENT_POINT_COUNT, options.window or _RECENT_POINT_COUNT), axis_count), np.nan)
        self._next_refit = self._next_relearn = 0

    def learn_points(self, points: Array) -> None:
        """Learn `points`. A small batch is equivalent to learning them one by one; a large one is fitted once."""
        while self.learned_count + len(points) >= self._next_refit:
            if len(points) >= _LARGE_BATCH_SIZE:
                self._learn_and_refit(points[-self.options.window :])
                return
            count_before_refit = max(self._next_refit - self.learned_count - 1, 0)
            self._add_points(points[:count_before_refit])
            self._learn_and_refit(points[count_before_refit : count_before_refit + 1])
            points = points[count_before_refit + 1 :]
        self._add_points(points)

    def _learn_and_refit(self, points: Array) -> None:
        # The batch may be sorted, so subsample all of it.
        subsample = points[:: len(points) // _RECENT_POINT_COUNT + 1]
        sample = np.concatenate([subsample, self._recent[: max(0, _RECENT_POINT_COUNT - len(points))]])
        columns = [column[~np.isnan(column)] for column in np.sort(sample.T)]
        min_bandwidths = self._compute_min_bandwidths(columns)
        self._update_transform(columns)
        self._add_points(points)
        self._refit_model(np.maximum(min_bandwidths / self.transform[UNIT], _MIN_BANDWIDTH))

    def _add_points(self, points: Array) -> None:
        stream.learn_points(
            self.kde[:], self.transform, points, self.learned_count, self.options.half_life, self._window, self._recent
        )
        self.learned_count += len(points)

    def compute_log_densities(self, points: Array, is_complete: bool) -> Array:
        """Return the log-density at each of `points`. `is_complete` asserts that they contain no NaN."""
        if is_complete or self.correlation is None:
            return stream.compute_log_densities(
                self.kde[:], self.transform, points, self.options.kernel_power, self._whitening
            )
        log_densities = np.empty(len(points))
        patterns, pattern_indices = np.unique(~np.isnan(points), axis=0, return_inverse=True)
        for i, is_observed in enumerate(patterns):
            correlation = np.where(np.outer(is_observed, is_observed), self.correlation, np.eye(len(is_observed)))
            whitening = _compute_whitening(correlation)
            rows = pattern_indices == i
            log_densities[rows] = stream.compute_log_densities(self.kde[:], self.transform, points[rows], 0, whitening)
        return log_densities

    def add_axis(self, values: Array) -> None:
        """Append an axis. On it, the points learned so far get a Gaussian with the mean and variance of `values`."""
        mean, deviation = values.mean(), values.std()
        initial_values: dict[str, float] = {
            "grid_level": _INITIAL_GRID_LEVEL,
            "cell_variance": float(deviation > 0),
            "cell_mean": 0,
            "inverse_kernel_width": 1,
            "region_upper_edge": 0,
            "region_bandwidth": 0,
        }
        extended_arrays = {
            name: _append_column(getattr(self.kde, name), value) for name, value in initial_values.items()
        }
        self.kde = self.kde._replace(**extended_arrays)
        self.transform = _append_column(self.transform, [mean, deviation or abs(mean) or 1.0])
        self._window = _append_column(self._window, np.random.default_rng(0).normal(mean, deviation, len(self._window)))
        self._recent = _append_column(self._recent, np.nan)
        self._next_relearn = 0
        self._refit_model(np.full(self.transform.shape[1], _MIN_BANDWIDTH))
        self._next_refit = self.learned_count + 1

    def _compute_min_bandwidths(self, columns: list[Array]) -> Array:
        """Return half of each axis's resolution, which is the smallest bandwidth that smooths over the rounding."""
        resolutions = parse_resolution(self.options.resolution, len(columns))
        resolutions = resolutions or tuple(
            estimate_resolution(column, 1) if has_ties(column, 2) else 0.0 for column in columns
        )
        return np.nan_to_num(np.array(resolutions, np.float64), posinf=0) / 2

    def _update_transform(self, columns: list[Array]) -> None:
        """Reset the origin and unit of each axis whose sorted column no longer matches them."""
        for axis, column in enumerate(columns):
            origin, unit = self.transform[:, axis]
            median = column[len(column) // 2] if len(column) else np.nan_to_num(origin, posinf=0)
            new_unit = _estimate_scale(column) or (unit if self.learned_count else abs(median) or 1.0)
            has_shifted = abs(median - origin) > _MAX_TRANSFORM_DRIFT * unit
            if has_shifted or not 1 / _MAX_TRANSFORM_DRIFT < new_unit / unit < _MAX_TRANSFORM_DRIFT:
                self.transform[:, axis] = median, new_unit
                self.kde.grid_level[0, axis], self._next_relearn = _INITIAL_GRID_LEVEL, 0
                if self.learned_count:
                    _rescale_axis(self.kde, axis, unit / new_unit, (origin - median) / new_unit)

    def _refit_model(self, min_bandwidths: Array) -> None:
        options, window = self.options, self._window[: self.learned_count]
        should_relearn = self.learned_count >= self._next_relearn
        if should_relearn:
            self._next_relearn = self.learned_count + _RELEARN_INTERVAL_WINDOWS * options.window
        stream.update_grid(self.kde, self.transform, window, should_relearn)
        boxes = fit_regions(self.kde[:], 0, min_bandwidths, options.is_regularized)
        self.correlation = self._estimate_correlation(boxes, min_bandwidths)
        self._whitening = _NO_WHITENING if self.correlation is None else _compute_whitening(self.correlation)
        stream.update_kernel_widths(self.kde)
        sample_size = compute_effective_size(self.kde, 0)
        max_interval = max(len(window) / _REFITS_PER_TURNOVER, _MAX_REFIT_INTERVAL)
        self._next_refit = self.learned_count + math.ceil(min(sample_size / _REFITS_PER_TURNOVER, max_interval))

    def _estimate_correlation(self, boxes: NDArray[np.int64], min_bandwidths: Array) -> Array | None:
        """Return the within-box correlation matrix, or None if it is disabled or not statistically significant."""
        axis_count = len(min_bandwidths)
        if not self.options.is_correlated or self.options.kernel_power or not 1 < axis_count <= _MAX_CORRELATED_AXES:
            return None
        covariance, degrees_of_freedom = stream.compute_within_box_covariance(self.kde, boxes)
        deviations = np.sqrt(covariance.diagonal())
        scale = np.outer(deviations, deviations)
        is_defined = (scale > 0) & ~np.eye(axis_count, dtype=bool)
        off_diagonal = np.divide(covariance, scale, out=np.zeros((axis_count, axis_count)), where=is_defined)
        chi_square = (off_diagonal**2).max() * degrees_of_freedom
        min_degrees_of_freedom = _MIN_DEGREES_OF_FREEDOM_PER_AXIS * axis_count
        if degrees_of_freedom < min_degrees_of_freedom or chi_square < _MIN_CORRELATION_CHI_SQUARE:
            return None
        # A correlated kernel must still cover the resolution in every direction.
        attenuation = np.sqrt(np.maximum(1 - (min_bandwidths / self.kde.region_bandwidth[0].max(axis=1)) ** 2, 0))
        off_diagonal = _CORRELATION_SHRINKAGE * off_diagonal * np.outer(attenuation, attenuation)
        return np.asarray(np.eye(axis_count) + off_diagonal)


Model, Options = KdeModel, KdeOptions  # their names in pickles from earlier releases


def _compute_whitening(correlation: Array) -> Array:
    return np.ascontiguousarray(np.tril(np.linalg.inv(np.linalg.cholesky(correlation))))


def _estimate_scale(ascending: Array) -> float:
    """Return the interquartile range of sorted values or, if that is zero, their trimmed range."""
    if len(ascending) < 2:
        return 0.0
    quarter = len(ascending) // 4
    return float(ascending[-1 - quarter] - ascending[quarter]) or compute_trimmed_range(ascending)


def _append_column(array: NDArray[Any], values: ArrayLike) -> NDArray[Any]:
    return np.ascontiguousarray(np.insert(array, array.shape[1], values, axis=1))


def _rescale_axis(kde: KdeArrays, axis: int, scale: float, shift: float) -> None:
    """Map the model's coordinates on `axis` from x to `scale` × x + `shift`."""
    scale = np.float64(min(max(scale, 1 / MAX_COORDINATE), MAX_COORDINATE))
    kde.cell_mean[0, axis] = np.clip(kde.cell_mean[0, axis] * scale + shift, -MAX_COORDINATE, MAX_COORDINATE)
    kde.region_upper_edge[0, axis] = np.clip(
        kde.region_upper_edge[0, axis] * scale + shift, -MAX_COORDINATE, MAX_COORDINATE
    )
    kde.cell_variance[0, axis] = np.minimum(kde.cell_variance[0, axis] * scale**2, MAX_COORDINATE**2)
    kde.region_bandwidth[0, axis] = np.clip(kde.region_bandwidth[0, axis] * scale, _MIN_BANDWIDTH, MAX_COORDINATE)
    kde.inverse_kernel_width[0, axis] = 1
