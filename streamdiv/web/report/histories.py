"""The history of every series of a scan, thinned for the report, with finer bins around incidents."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

from streamdiv.core.incidents import group_by_incident
from streamdiv.core.times import HOUR, to_micros
from streamdiv.detection.state.tables import view_as_bytes
from streamdiv.numerics.thinning import select_peak_rows
from streamdiv.offline.annotation_spool import ROW_TYPE, SeriesKey
from streamdiv.offline.backdating import iter_backdated_rows
from streamdiv.offline.scan import SiteScan
from streamdiv.web.history import compute_decimals, format_history

MIN_BINS_PER_SERIES, MAX_BINS_PER_SERIES = 4, 4000
_MAX_BINS_PER_INCIDENT = 300
"""For each series of an incident: about one bin for every four pixels of its chart."""
_MARGIN_WINDOWS = 2
"""An incident's page extends by this many windows on each side, or by half of the duration if that is longer."""


def iter_histories(site: SiteScan, bins_per_series: int) -> Iterator[tuple[SeriesKey, dict[str, Any]]]:
    """Yield each series and its history response, with `bins_per_series` time bins on average."""
    spool = site.annotations
    if not spool.series:
        return
    edges = _compute_bin_edges(site, bins_per_series)

    def find_bins(rows: NDArray[Any]) -> NDArray[np.intp]:
        return np.searchsorted(edges, spool.compute_positions(rows["series"], rows["time"]), side="right")

    rows = np.empty(0, ROW_TYPE)
    for chunk in iter_backdated_rows(spool, site.alerts):
        rows = np.concatenate([view_as_bytes(rows), view_as_bytes(chunk)]).view(ROW_TYPE)
        rows = rows.take(select_peak_rows(rows, find_bins(rows)))
    rows = rows[np.lexsort((rows["time"], rows["series"]))]
    bin_indices = find_bins(rows)
    boundaries = np.searchsorted(rows["series"], np.arange(len(spool.series) + 1)).tolist()
    for series, index in spool.series.items():
        selection = slice(boundaries[index], boundaries[index + 1])
        series_rows = rows[selection]
        series_rows["value"] = series_rows["value"].round(compute_decimals(series_rows["value"]))
        yield series, format_history(series.sensor, series.feature, series_rows, bin_indices[selection])


def _compute_bin_edges(site: SiteScan, bins_per_series: int) -> NDArray[np.float64]:
    """Return the sorted positions (see `compute_positions`) at which bins start. Incidents get up to half of them."""
    spool = site.annotations
    series_count = len(spool.series)
    indices, starts, ends = np.array(list(_iter_incident_spans(site)), np.int64).reshape(-1, 3).T
    bins_per_incident = min(series_count * bins_per_series // max(2 * len(indices), 1), _MAX_BINS_PER_INCIDENT)
    uniform_bin_count = bins_per_series - len(indices) * bins_per_incident // series_count
    uniform_edges = np.arange(series_count * uniform_bin_count) / uniform_bin_count
    first_edges, last_edges = spool.compute_positions(indices, starts), spool.compute_positions(indices, ends)
    incident_edges = np.linspace(first_edges, last_edges, bins_per_incident)
    return np.union1d(uniform_edges, incident_edges)


def _iter_incident_spans(site: SiteScan) -> Iterator[tuple[int, int, int]]:
    """Yield the series index and the time range of each chart on the incidents' pages."""
    window = to_micros(site.status.window) if site.status.window else HOUR
    for incident in group_by_incident(site.alerts):
        start = to_micros(incident.last.started)
        end = to_micros(incident.ended) if incident.ended else site.annotations.last_time
        margin = max((end - start) // 2, _MARGIN_WINDOWS * window)
        features = {feature.name for alert in incident.alerts for feature in alert.features}
        for series, index in site.annotations.find_series(incident.groups, incident.sensors):
            if not features or series.feature in features:
                yield index, start - margin, end + margin
