"""The response that holds the history of one series: its values, expected band and quality flags."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.alerts import CHECKS
from streamdiv.core.times import SECOND
from streamdiv.numerics.thinning import MAX_ROWS_PER_BIN, select_peak_rows

MIN_POINTS = MAX_ROWS_PER_BIN + 2
"""One bin, and the first and last rows."""
_MAX_GAP_RATIO = 5
"""A line bridges a few missed readings, but not an outage."""
_USUAL_GAP_QUANTILE = 0.75
"""Above the median, since the rows that represent a bin are unevenly spaced."""
_STEP_DIGITS = 3
"""The significant digits of a series' median step that rounding preserves."""


def build_history_view(sensor: str, feature: str, rows: NDArray[Any], points: int) -> dict[str, Any]:
    """Return the columns of `rows`, thinned to at most `max(points, MIN_POINTS)` rows.

    `rows` is ordered by time, with the fields `time`, `value`, `scored_value`, `expected`, `lower`, `upper`, `flag`
    and `check`.
    """
    if len(rows) <= points:
        return format_history(sensor, feature, rows)
    offsets = rows["time"] - rows["time"][0]
    bin_count = max((points - 2) // MAX_ROWS_PER_BIN, 1)
    bin_indices = offsets // (offsets[-1] // bin_count + 1)
    indices = np.union1d(select_peak_rows(rows, bin_indices), [0, len(rows) - 1])
    return format_history(sensor, feature, rows[indices], bin_indices[indices])


def format_history(
    sensor: str, feature: str, rows: NDArray[Any], bin_indices: NDArray[np.intp] | None = None
) -> dict[str, Any]:
    """Return `rows` as JSON columns. If they were thinned, `bin_indices` holds each row's bin."""
    decimals = compute_decimals(rows["scored_value"])
    scored_values, expected, lower, upper = (
        rows[name].astype(float).round(decimals).tolist() for name in ("scored_value", "expected", "lower", "upper")
    )
    is_scored_as_read = np.allclose(rows["scored_value"], rows["value"], rtol=0, atol=10.0**-decimals) or bool(
        (rows["scored_value"] == rows["value"].astype(np.float32)).all()
    )
    time_unit: Any = "us" if (rows["time"] % SECOND).any() else "s"
    return {
        "sensor": sensor,
        "feature": feature,
        "time": np.datetime_as_string(rows["time"].astype("datetime64[us]"), time_unit, "UTC").tolist(),
        "value": rows["value"].tolist(),
        "scored_value": None if is_scored_as_read else scored_values,
        "expected": expected,
        "lower": lower,
        "upper": upper,
        "flag": rows["flag"].tolist(),
        "check": [CHECKS[index] for index in rows["check"].tolist()],
        "after_gap": _find_gaps(rows["time"], bin_indices).tolist(),
    }


def compute_decimals(values: NDArray[Any]) -> int:
    """Return how many decimals show the variation of `values`, however large their offset or their outliers are."""
    steps = np.abs(np.diff(values.astype(float), prepend=0))
    steps = np.sort(steps[(steps > 0) & (steps < np.inf)])
    median_step = steps[(len(steps) - 1) // 2] if len(steps) else 1.0
    return max(_STEP_DIGITS - 1 - int(np.floor(np.log10(median_step))), 0)


def _find_gaps(times: NDArray[np.int64], bin_indices: NDArray[np.intp] | None) -> NDArray[np.bool_]:
    """Return True for each row that follows an unusually long time without readings."""
    is_after_gap = np.zeros(len(times), bool)
    if len(intervals := np.diff(times)):
        usual_interval = np.sort(intervals)[int(_USUAL_GAP_QUANTILE * (len(intervals) - 1))]
        is_after_gap[1:] = intervals > _MAX_GAP_RATIO * usual_interval
    if bin_indices is not None:  # between adjacent bins, the interval is an effect of the thinning
        is_after_gap[1:] &= np.diff(bin_indices) > 1
    return is_after_gap
