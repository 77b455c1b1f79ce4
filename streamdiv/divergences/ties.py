"""Dithering of tied values over their quantization interval.

Ties give neighbor distances of zero, and therefore infinite densities. The dither is seeded with a hash of the sample,
so it is identical on every call and independent between samples.
"""

import math
import zlib

import numpy as np

from streamdiv.divergences.kernels import compute_dither
from streamdiv.numerics.jit import kernel
from streamdiv.numerics.points import Array
from streamdiv.numerics.rounding import (
    RELATIVE_TOLERANCE,
    compute_trimmed_range,
    estimate_resolution,
    has_ties,
    round_to_power_of_two,
)

type Resolutions = tuple[float, ...]
"""The quantization step of each axis. Infinite if unknown, so that the minimum over a pair ignores it."""

_MIN_RELATIVE_WIDTH = 1e-12  # of the dither, so that it survives float64 rounding
_FALLBACK_RELATIVE_WIDTH = 1e-6  # without a resolution; small enough to keep different constants separate


class Sample:
    """Finite points stored as `columns` (d, n), with the axes that have ties and the resolution of each axis."""

    def __init__(self, points: Array, k: int, resolution: Resolutions | None) -> None:
        columns = np.add(points.T, 0.0, order="C")  # a copy, in which -0.0 is 0.0
        ascending = columns.copy()
        ascending.sort()
        self.columns = ascending if len(columns) == 1 else columns
        self.tied_axes = [
            axis
            for axis in range(len(ascending))
            if (resolution is None or resolution[axis] > 0) and has_ties(ascending[axis], k)
        ]
        self.resolutions = resolution or self._estimate_resolutions(ascending)
        if self.tied_axes and len(columns) > 1:
            self.columns = np.ascontiguousarray(
                columns[:, np.lexsort(columns)]
            )  # makes the hash independent of row order

    def _estimate_resolutions(self, ascending: Array) -> Resolutions:
        resolutions = [math.inf] * len(ascending)
        for axis in self.tied_axes:
            # In one dimension, the tails need the wider step that the formula gives for two.
            resolutions[axis] = estimate_resolution(ascending[axis], max(len(resolutions), 2))
            if resolutions[axis] == math.inf:
                # Dithered as wide as the other axes, a constant axis adds nothing to KL. A narrow dither biases it.
                resolutions[axis] = round_to_power_of_two(max(map(compute_trimmed_range, ascending)))
        return tuple(resolutions)

    def dither_ties(self, resolutions: Resolutions) -> Array:
        """Return `columns` with tied values dithered over `resolutions`. The result is sorted if d is 1."""
        if not self.tied_axes:
            return self.columns
        columns, seed = self.columns.copy(), zlib.crc32(self.columns.tobytes())
        for axis in self.tied_axes:
            _dither_column(columns[axis], columns[axis].argsort(kind="stable"), resolutions[axis], seed, axis)
        return np.sort(columns) if len(columns) == 1 else columns


@kernel
def _dither_column(column: Array, order: np.typing.NDArray[np.intp], resolution: float, seed: int, axis: int) -> None:
    ties_previous = False
    for i in range(len(order)):
        value = column[order[i]]
        ties_next = i + 1 < len(order) and column[order[i + 1]] - value <= RELATIVE_TOLERANCE * abs(value)
        if ties_previous or ties_next:
            if resolution < np.inf:
                width = max(resolution, _MIN_RELATIVE_WIDTH * abs(value))
            else:
                width = _FALLBACK_RELATIVE_WIDTH * (abs(value) if value else 1.0)
            column[order[i]] += width * compute_dither(seed, axis, i)
        ties_previous = ties_next
