"""Downsampling of annotated values that hides no peak."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

MAX_ROWS_PER_BIN = 4
_MIN_ABNORMAL_FLAG = 3  # QARTOD's "suspect"


def select_peak_rows(rows: NDArray[Any], bin_indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the ascending indices of the rows that represent each bin.

    They are the rows with the lowest and the highest `scored_value`, the largest deviation from `expected`, and the
    worst abnormal `flag`. A tie goes to the first row, so thinning in chunks and then again equals thinning at once.
    """
    values, flags = rows["scored_value"].astype(float), rows["flag"]
    criteria = values, -values, np.abs(values - rows["expected"]), np.where(flags >= _MIN_ABNORMAL_FLAG, flags, np.nan)
    is_selected = np.zeros(len(rows), bool)
    for scores in criteria:
        is_selected[_find_first_maxima(scores, bin_indices)] = True
    return np.flatnonzero(is_selected)


def _find_first_maxima(scores: NDArray[np.float64], bin_indices: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return the index of the first highest score in each bin that has a score other than NaN."""
    bin_count = bin_indices.max(initial=-1) + 1
    maxima = np.full(bin_count, -np.inf)
    np.fmax.at(maxima, bin_indices, scores)
    candidates = np.flatnonzero(scores == maxima[bin_indices])
    first_indices = np.full(bin_count, len(scores))
    np.minimum.at(first_indices, bin_indices[candidates], candidates)
    return first_indices[first_indices < len(scores)]
