"""The API responses that a report embeds, fitted into its size limit."""

import base64
import json
import zlib
from collections.abc import Iterator
from pathlib import Path

from streamdiv.core.incidents import group_by_incident
from streamdiv.offline.scan import Scan
from streamdiv.store.evidence import select_evidence
from streamdiv.store.records import Incident
from streamdiv.web.distributions import build_distribution_view
from streamdiv.web.incidents import build_incident_detail, build_incident_list
from streamdiv.web.report.histories import MAX_BINS_PER_SERIES, MIN_BINS_PER_SERIES, iter_histories
from streamdiv.web.report.page import render_page
from streamdiv.web.responses import encode_json
from streamdiv.web.scores import MAX_CELLS, build_score_grid
from streamdiv.web.sensors import build_sensor_view

MAX_DATA_BYTES = 9_500_000
"""With Plotly's 5 MB and the dashboard's code, this keeps a report under 15 MB."""
_MAX_EVIDENCE_FRACTION = 0.25
"""Of the bytes left after the lists and scores. Beyond it, the lowest-scoring incidents omit their evidence."""
_ESTIMATED_BYTES_PER_BIN = 55
_RETRY_MARGIN = 0.9
"""If the histories are too large, the next attempt aims at this fraction of the limit."""

type _Responses = dict[tuple[str, ...], str]


def write_report(scan: Scan, path: Path) -> None:
    """Write the report of `scan`. It has each sensor's readings only if the scan was run with `annotate=True`."""
    incidents = list(_iter_incidents(scan))
    start, end = scan.span or (None, None)
    recording = {"name": scan.input_name, "start": start, "end": end, "summary": scan.input_summary}
    statuses = [site.status.model_dump(mode="json") | {"has_scores": site.has_scores} for site in scan.sites.values()]
    responses: _Responses = {
        ("status",): _pack_response({"sites": statuses, "recording": recording}),
        ("incidents",): _pack_response(build_incident_list(incidents)),
        ("alerts",): _pack_response({incident.latest.id: incident.alerts for incident in incidents}),
    }
    group_count = max(sum(len(site.status.groups) for site in scan.sites.values()), 1)
    for name, site in scan.sites.items():
        max_cells = MAX_CELLS * len(site.status.groups) // group_count
        responses["scores", name] = _pack_response(build_score_grid(site.ticks, max_cells))
        responses["sensors", name] = _pack_response(build_sensor_view(site.sensors, site.series_totals))
        responses["series", name] = _pack_response(site.series_totals)
        responses["distributions", name] = _pack_response(build_distribution_view(site.windows))
    responses |= _pack_evidence(incidents, _MAX_EVIDENCE_FRACTION * (MAX_DATA_BYTES - _count_bytes(responses)))
    responses |= _pack_histories(scan, MAX_DATA_BYTES - _count_bytes(responses))
    path.write_bytes(render_page(responses))


def _iter_incidents(scan: Scan) -> Iterator[Incident]:
    for site in scan.sites.values():
        for history in group_by_incident(site.alerts):
            peak, last = (site.evidence.get((alert.id, alert.seq)) for alert in (history.worst, history.last))
            evidence = select_evidence(peak, None if history.is_open else last)
            yield Incident(latest=history.last, alerts=list(history.alerts), evidence=evidence)


def _pack_evidence(incidents: list[Incident], remaining_bytes: float) -> _Responses:
    responses: _Responses = {}
    for incident in sorted(incidents, key=lambda incident: -(incident.latest.peak or 0)):
        entry: _Responses = {(f"incidents/{incident.latest.id}",): _pack_response(build_incident_detail(incident))}
        remaining_bytes -= _count_bytes(entry)
        if remaining_bytes < 0:
            break
        responses |= entry
    return responses


def _pack_histories(scan: Scan, max_bytes: int) -> _Responses:
    """Pack the history of every series, at the finest resolution that fits into `max_bytes`, or else the coarsest."""
    series_count = max(sum(len(site.annotations.series) for site in scan.sites.values()), 1)
    bins_per_series = min(max_bytes / series_count / _ESTIMATED_BYTES_PER_BIN, MAX_BINS_PER_SERIES)
    while True:
        responses: _Responses = {
            ("history", name, *series): _pack_response(history)
            for name, site in scan.sites.items()
            for series, history in iter_histories(site, max(int(bins_per_series), MIN_BINS_PER_SERIES))
        }
        byte_count = _count_bytes(responses)
        if byte_count <= max_bytes or bins_per_series <= MIN_BINS_PER_SERIES:
            return responses
        bins_per_series *= _RETRY_MARGIN * max_bytes / byte_count


def _pack_response(content: object) -> str:
    return base64.b64encode(zlib.compress(encode_json(content), level=4)).decode()


def _count_bytes(responses: _Responses) -> int:
    return sum(len(json.dumps([key, ""])) + len(packed) for key, packed in responses.items())
