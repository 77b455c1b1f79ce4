"""The response that lists a site's sensor positions, and the series that deviated most."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

import numpy as np

from streamdiv.core.readings import Sensor
from streamdiv.detection.results import SeriesTotals

MAX_LISTED_SERIES = 500
_RANKING_FIELDS = ("alerted_seconds", "incident_difference", "summed_difference")


def build_sensor_view(sensors: Sequence[Sensor], series_totals: Sequence[SeriesTotals]) -> dict[str, Any]:
    is_geographic = any(sensor.lat is not None and sensor.lon is not None for sensor in sensors)
    groups: dict[str, list[tuple[str, float | None, float | None]]] = {}
    for sensor in sensors:
        x, y = (sensor.lon, sensor.lat) if is_geographic else (sensor.x, sensor.y)
        groups.setdefault(sensor.group or sensor.name, []).append((sensor.name, x, y))
    offset_series = [totals for totals in series_totals if totals.standing_difference or totals.new_normal_difference]
    return {
        "geographic": is_geographic,
        "groups": [{"name": name, "sensors": members} for name, members in groups.items()],
        "units": {totals.feature: totals.unit for totals in series_totals if totals.unit},
        "signal_types": {totals.feature: totals.signal_type for totals in series_totals},
        "coverage": _summarize_coverage(series_totals),
        "ranking": _select_ranked_series(series_totals),
        "standing": offset_series[:MAX_LISTED_SERIES],
    }


def _summarize_coverage(series_totals: Sequence[SeriesTotals]) -> dict[str, float]:
    return {
        "series": len(series_totals),
        "counters": sum(totals.signal_type == "counter" for totals in series_totals),
        "without_peers": sum(not totals.peers for totals in series_totals),
        "mean_unscored_seconds": sum(totals.unjudged_seconds for totals in series_totals) / max(len(series_totals), 1),
    }


def _select_ranked_series(series_totals: Sequence[SeriesTotals]) -> list[SeriesTotals]:
    """Return the top series by each of `_RANKING_FIELDS`, longest under alert first.

    Features have different units, so a value counts relative to the largest one of its feature.
    """
    is_selected = np.zeros(len(series_totals), bool)
    features, feature_indices = np.unique([totals.feature for totals in series_totals], return_inverse=True)
    for field in _RANKING_FIELDS:
        sizes, largest_sizes = np.abs([getattr(totals, field) for totals in series_totals]), np.zeros(len(features))
        np.maximum.at(largest_sizes, feature_indices, sizes)
        indices = np.flatnonzero(sizes)
        order = np.argsort(-sizes[indices] / largest_sizes[feature_indices[indices]], kind="stable")
        is_selected[indices[order[: MAX_LISTED_SERIES // len(_RANKING_FIELDS)]]] = True
    return sorted(compress(series_totals, is_selected), key=lambda totals: -totals.alerted_seconds)
