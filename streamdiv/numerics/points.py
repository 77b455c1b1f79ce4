"""Conversion and validation of user-supplied samples."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from streamdiv.core.errors import UserError

type Array = NDArray[np.float64]


def get_column_names(sample: Any) -> list[Any] | None:
    """Return the column names of `sample`, or None if it is not a data frame."""
    for attribute in "column_names", "columns":  # in Arrow, `columns` holds the data
        if hasattr(type(sample), attribute):
            return list(getattr(sample, attribute))
    return None


def as_points(sample: ArrayLike, name: str) -> Array:
    """Convert `sample` to a float64 array (points, dimensions); 1-D becomes one column. Errors call it `name`."""
    try:
        points = np.asarray(sample)
        if points.dtype.kind in "cmM":
            raise TypeError(f"its values are {points.dtype}")
        points = points.astype(np.float64, copy=False)
    except (TypeError, ValueError) as error:
        raise UserError(f"{name} must be a table of real numbers: {error}") from None
    if isinstance(sample, np.ma.MaskedArray):
        points = np.where(np.ma.getmaskarray(sample), np.nan, points)
    if points.ndim == 1:
        return points[:, None]
    if points.ndim != 2 or points.shape[1] == 0:
        raise UserError(f"{name} must have the shape (points,) or (points, dimensions), not {points.shape}")
    return points


def require_finite(points: Array, name: str) -> None:
    if np.count_nonzero(np.isfinite(points)) < points.size:
        row, column = np.argwhere(~np.isfinite(points))[0]
        description = "NaN" if np.isnan(points[row, column]) else "an infinite value"
        raise UserError(f"{name} has {description} in row {row}, column {column}; drop or fill such rows first")
