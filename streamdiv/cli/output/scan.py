"""The output of `scan`."""

import shutil
import sys
import textwrap
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from zoneinfo import ZoneInfo

from streamdiv.cli.output.formatting import Row, format_count, format_rounded_duration
from streamdiv.core.incidents import IncidentHistory
from streamdiv.core.text import escape_control_characters, format_truncated_list
from streamdiv.core.times import format_duration
from streamdiv.offline.ranking import rank_series
from streamdiv.offline.scan import Scan, SiteScan

_MAX_INCIDENTS = 40
_MAX_SITES = 20
_MAX_PERSISTENT_DIFFERENCES = 5
_MIN_SUMMARY_WIDTH = 30
_OUTPUT_FILES = ("incidents.csv", "ranking.csv", "alerts.jsonl", "scores.parquet", "annotated.parquet")


def print_scan(scan: Scan, report_path: Path | None) -> None:
    lines = [""]
    for site_scan in islice(scan.sites.values(), _MAX_SITES):
        lines += _format_site(site_scan, show_site=len(scan.sites) > 1)
    if len(scan.sites) > _MAX_SITES:
        lines.append(f"and {len(scan.sites) - _MAX_SITES:,} more sites")
    lines += ["", *_format_incidents(scan), *_format_persistent_differences(scan)]
    if report_path:
        names = [name for name in _OUTPUT_FILES if report_path.with_name(name).exists()]
        lines += ["", f"Open {report_path}. Also written: {', '.join(names)}."]
    encoding = sys.stdout.encoding or "utf-8"
    print("\n".join(map(escape_control_characters, lines)).encode(encoding, "replace").decode(encoding))


def _format_site(site_scan: SiteScan, show_site: bool) -> Iterator[str]:
    status = site_scan.status
    rejected = [f"{count:,} {outcome}" for outcome, count in status.readings if count and outcome != "accepted"]
    yield (
        (f"Site {status.site}: " if show_site else "")
        + format_count(status.readings.accepted, "reading")
        + (f" ({', '.join(rejected)})" if rejected else "")
        + f" from {format_count(status.sensors, 'sensor')} in {format_count(len(status.groups), 'group')}"
        + (f", window {format_duration(status.window)}." if status.window else ".")
    )
    if not site_scan.has_scores:
        yield "  Too short: scoring needs about 8 windows of readings, and any --warmup. Try a shorter --window."
    if status.bad_clocks:
        sensors = format_truncated_list(entry.sensor for entry in status.bad_clocks)
        yield f"  Sensors with a large clock offset: {sensors}."


def _format_incidents(scan: Scan) -> Iterator[str]:
    incidents = scan.incidents
    if not incidents:
        yield "No incidents." if any(site.has_scores for site in scan.sites.values()) else "Nothing was scored."
        return
    by_severity = sorted(incidents, key=lambda incident: (incident.first.kind != "anomaly", -incident.peak))
    listed = sorted(by_severity[:_MAX_INCIDENTS], key=lambda incident: incident.last.started)
    timezone = scan.sites[listed[0].first.site].status.timezone
    rows: list[Row] = [(f"Started ({timezone})", "Duration", "Score", "Outcome", "Summary")]
    rows += [_build_incident_row(incident, ZoneInfo(timezone), show_site=len(scan.sites) > 1) for incident in listed]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    truncation_notice = f"; these are the worst {len(listed)}" if len(listed) < len(incidents) else ""
    yield f"{format_count(len(incidents), 'incident')}{truncation_notice}:"
    line_width = shutil.get_terminal_size().columns if sys.stdout.isatty() else sys.maxsize
    for started, duration, score, outcome, summary in rows:
        prefix = f"{started:<{widths[0]}}  {duration:>{widths[1]}}  {score:>{widths[2]}}  {outcome:<{widths[3]}}  "
        summary_width = max(line_width - len(prefix), _MIN_SUMMARY_WIDTH)
        lines = textwrap.wrap(escape_control_characters(summary), summary_width, break_on_hyphens=False) or [""]
        yield prefix + lines[0]
        yield from (" " * len(prefix) + line for line in lines[1:])


def _build_incident_row(incident: IncidentHistory, timezone: ZoneInfo, show_site: bool) -> Row:
    first, started = incident.first, incident.last.started  # a later alert may move the onset back
    return (
        f"{started.astimezone(timezone):%Y-%m-%d %H:%M}",
        format_rounded_duration(incident.ended - started) if incident.ended else "",
        f"{incident.peak:.1f}" if first.kind == "anomaly" else "",
        incident.last.reason or "open",
        (f"{first.site}: " if show_site else "") + incident.worst.summary,
    )


def _format_persistent_differences(scan: Scan) -> Iterator[str]:
    """List the differences that were learned as normal, and so raised no incident or only a short one."""
    lines = [
        f"  {totals.sensor}: {totals.feature} {difference:+.3g} {totals.unit or ''}".rstrip() + f", {finding}"
        for _, totals, finding in rank_series(scan)
        if (difference := (totals.standing_difference or 0) + (totals.new_normal_difference or 0))
    ]
    if lines:
        yield from ("", "Persistent differences:", *lines[:_MAX_PERSISTENT_DIFFERENCES])
    if len(lines) > _MAX_PERSISTENT_DIFFERENCES:
        yield f"  and {len(lines) - _MAX_PERSISTENT_DIFFERENCES:,} more"
