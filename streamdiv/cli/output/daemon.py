"""The daemon's HTTP API responses, formatted for the terminal."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from datetime import UTC, datetime
from typing import Any

from streamdiv.cli.output.formatting import Row, format_count
from streamdiv.core.text import escape_control_characters, format_truncated_list

type _JsonObject = Mapping[str, Any]

_MAX_SITES = 20


def build_status_rows(status: _JsonObject) -> Iterator[Row]:
    running_state = f"{'DEGRADED' if status['degradations'] else 'ok'}, running since {_format_time(status['started'])}"
    yield "Health", "; ".join(status["health"]["problems"]) or running_state
    for degradation in status["degradations"]:
        location = f"site {degradation['site']}: " if degradation["site"] else ""
        yield "Degraded", f"{location}{degradation['summary']}"
    for broker in status["brokers"]:
        state = f"connected by MQTT {broker['protocol']}" if broker["connected"] else "NOT CONNECTED"
        yield "Broker", f"{broker['address']}: {state}, topics {', '.join(broker['topics'])}"
        yield from (("", f"WARNING: {warning}") for warning in broker["warnings"])
        if broker["dropped"] or broker["sessions_lost"]:
            yield "", f"messages dropped by the broker: {broker['dropped']:,}; sessions lost: {broker['sessions_lost']}"
    latest = f", the latest at {_format_time(status['last_message'])}" if status["last_message"] else ""
    yield "Messages", f"{status['messages']:,}{latest}"
    yield "Readings", ", ".join(f"{count:,} {outcome}" for outcome, count in status["readings"].items())
    for rejection in status["rejected"]:
        yield "Rejected", f"{rejection['count']:,} × {rejection['cause']}, such as {rejection['example']}"
    if sparkplug := status["sparkplug"]:
        online = f"{sparkplug['online_nodes']:,} of {format_count(sparkplug['nodes'], 'node')} online"
        yield "Sparkplug", f"{online}, {format_count(sparkplug['sequence_gaps'], 'sequence gap')}"
        if sparkplug["waiting_for_birth"]:
            yield "", f"waiting for a birth message: {format_truncated_list(sparkplug['waiting_for_birth'])}"
    journal = status["journal"]
    usage = f"{journal['bytes'] / 1e6:,.1f} of {journal['limit'] / 1e6:,.0f} MB"
    yield "Journal", f"{usage}; detection lag {journal['lag_seconds']:.1f} s"
    if status["quarantined"]:
        yield "Quarantine", f"{format_count(status['quarantined'], 'record')}; the log has the causes"
    for site in status["sites"][:_MAX_SITES]:
        yield from _build_site_rows(site)
    if len(status["sites"]) > _MAX_SITES:
        yield "", f"and {len(status['sites']) - _MAX_SITES} more sites, which --json lists"
    for key, label in ("recorded_only", "only in the recording"), ("live_only", "not in the recording"):
        if status["unmatched"] and status["unmatched"][key]:
            yield "Warm start", f"{label}: {format_truncated_list(status['unmatched'][key])}"
    for sink in status["sinks"]:
        state = f"FAILING: {sink['error']}" if sink["error"] else "ok"
        yield "Sink", f"{sink['name']}: {sink['delivered']:,} delivered, {sink['pending']:,} pending, {state}"
        if sink["dead_letters"]:
            yield "", f"REJECTED: {format_count(sink['dead_letters'], 'alert')}, which `streamdiv dead-letters` lists"
        yield from (("", f"WARNING: {warning}") for warning in sink["warnings"])
    yield "Incidents", f"{status['open_incidents']} open"
    for mute in status["mutes"]:
        yield "Muted", format_mute(mute)


def _build_site_rows(site: _JsonObject) -> Iterator[Row]:
    window = f"window {site['window']}" if site["window"] else "window not chosen yet"
    features = format_truncated_list(site["features"])
    yield "Site", f"{site['site']}: {site['sensors']:,} sensors, {window}, features {features}"
    state_counts = Counter(group["state"] for group in site["groups"])
    groups = ", ".join(f"{count:,} {state}" for state, count in state_counts.most_common()) or "none yet"
    scoring_start = f"; scoring begins about {_format_time(site['scoring_begins'])}" if site["scoring_begins"] else ""
    yield "", f"groups: {groups}{scoring_start}"
    if change := site["clock_change"]:
        yield "", f"clocks jumped by {change['step_seconds']:+,.0f} s, to {_format_time(change['time'])}"
    for key, label in ("silent", "silent"), ("bad_clocks", "bad clocks"):
        if site[key]:
            yield "", f"{label}: {format_truncated_list([entry['sensor'] for entry in site[key]])}"


def format_target(mute_or_correction: _JsonObject) -> str:
    keys = "incident", "site", "group", "sensor", "feature"
    target = ", ".join(f"{key} {name}" for key in keys if (name := mute_or_correction.get(key)))
    return escape_control_characters(target or "everything")


def format_mute(mute: _JsonObject) -> str:
    start = f" from {_format_time(mute['from'])}" if mute["from"] else ""
    repeat = f", every {mute['every']}" if mute["every"] else ""
    return f"{format_target(mute)}{start} until {_format_time(mute['until'])}{repeat} (mute {mute['id']})"


def format_undo_hint(correction: _JsonObject | None) -> str:
    """Return a sentence to append, or nothing if `correction` cannot be undone."""
    return f" To undo: streamdiv corrections --undo {correction['id']}" if correction and correction["undoable"] else ""


def build_correction_rows(corrections: Iterable[_JsonObject]) -> Iterator[Row]:
    yield "ID", "KIND", "TIME", "UNDOABLE", "TARGET"
    for correction in corrections:
        time, undoable = _format_time(correction["time"]), "yes" if correction["undoable"] else "no"
        yield correction["id"], correction["kind"], time, undoable, format_target(correction)


def build_incident_rows(incidents: Iterable[_JsonObject]) -> Iterator[Row]:
    yield "ID", "STATE", "STARTED", "PEAK", "SITE", "SUMMARY"
    for incident in incidents:
        state = ("muted" if incident["muted_until"] else "open") if incident["open"] else incident["reason"]
        started, summary = _format_time(incident["started"]), incident["diagnosis"]["summary"]
        yield incident["id"], state, started, f"{incident['peak']:.1f}", incident["site"], summary


def build_alert_rows(alerts: Iterable[_JsonObject]) -> Iterator[Row]:
    yield "TIME", "STATUS", "SCORE", "SUMMARY"
    for alert in alerts:
        yield _format_time(alert["time"]), alert["reason"] or alert["status"], f"{alert['score']:.1f}", alert["summary"]


def build_dead_letter_rows(letters: Iterable[_JsonObject]) -> Iterator[Row]:
    yield "SINK", "ID", "SEQ", "STATUS", "REJECTED", "REASON", "SUMMARY"
    for letter in letters:
        alert, time = letter["alert"], _format_time(letter["rejected_at"])
        reason = letter["reason"] + (" (resending)" if letter["resending"] else "")
        yield letter["sink"], alert["id"], str(alert["seq"]), alert["status"], time, reason, alert["summary"]


def _format_time(iso_time: str) -> str:
    return f"{datetime.fromisoformat(iso_time).astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"
