"""The output files of `streamdiv scan --out`, except the HTML report."""

import csv
import json
import math
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from functools import cache
from itertools import groupby
from pathlib import Path
from urllib.parse import quote
from zoneinfo import ZoneInfo

import numpy as np

from streamdiv.inputs.tabular.csv_text import escape_csv_cell
from streamdiv.inputs.tabular.sql import Database, connect_database, quote_literal
from streamdiv.offline.ranking import rank_series
from streamdiv.offline.scan import Scan

type _Cell = str | int | float | datetime | None

_SECONDS_PER_HOUR = timedelta(hours=1).total_seconds()
_MIN_INTEGER_FORMAT_VALUE = 1e5  # from here on `.6g` has no decimals, and would soon switch to an exponent
_MAX_FILE_STEM_LENGTH = 100


def write_scan_files(scan: Scan, output_directory: Path, *, decimal_comma: bool = False) -> None:
    """Write the files of `scan`. With `decimal_comma`, CSV files have decimal commas and semicolon delimiters."""
    output_directory.mkdir(parents=True, exist_ok=True)
    lines = (alert.model_dump_json() + "\n" for alert in scan.alerts)
    (output_directory / "alerts.jsonl").write_text("".join(lines), "utf-8", newline="\n")
    _write_scores(scan, output_directory / "scores.parquet")
    _write_csv(_build_incident_rows(scan), output_directory / "incidents.csv", decimal_comma)
    _write_csv(_build_ranking_rows(scan), output_directory / "ranking.csv", decimal_comma)
    _write_snapshots(scan, output_directory / "learned")


def _write_scores(scan: Scan, path: Path) -> None:
    group_codes: dict[tuple[str, str], int] = {}
    times, codes, scores = [np.empty(0, np.int64)], [np.empty(0, np.int32)], [np.empty(0)]
    for site, site_scan in scan.sites.items():
        for groups, tick_run in groupby(site_scan.ticks, key=lambda tick: tick.groups):
            ticks = list(tick_run)
            tick_codes = [group_codes.setdefault((site, group), len(group_codes)) for group in groups]
            times.append(np.repeat([tick.time for tick in ticks], len(groups)))
            codes.append(np.tile(np.array(tick_codes, np.int32), len(ticks)))
            scores += [tick.scores for tick in ticks]
    columns = {"time": np.concatenate(times), "code": np.concatenate(codes), "score": np.concatenate(scores)}
    names_json = quote_literal(json.dumps(list(group_codes)))
    query = f"""
        SELECT make_timestamptz(time) AS time, name[2] AS "group", nullif(score, 'nan') AS score, name[1] AS site
        FROM scores JOIN unnest({names_json}::JSON::VARCHAR[][]) WITH ORDINALITY AS _(name, n) ON n = code + 1
        ORDER BY scores.time, code
    """
    with connect_database() as database:
        database.register("scores", columns)
        write_parquet(database, query, path)


def write_parquet(database: Database, query: str, path: Path) -> None:
    with tempfile.TemporaryDirectory() as temporary_directory:
        temporary_path = Path(temporary_directory, path.name)  # DuckDB accepts only UTF-8 paths
        database.execute(f"COPY ({query}) TO {quote_literal(str(temporary_path))} (FORMAT parquet)")
        shutil.copyfile(temporary_path, path)


def _build_incident_rows(scan: Scan) -> Iterator[Sequence[_Cell]]:
    yield (
        *("id", "kind", "site", "groups", "sensors", "started", "alerted", "ended", "timezone", "hours", "outcome"),
        *("score", "feature", "change", "observed", "expected", "unit", "basis", "summary"),
    )
    for incident in scan.incidents:
        first, last, worst = incident.first, incident.last, incident.worst
        status = scan.sites[first.site].status
        end_time = incident.ended or max(last.time, status.watermark or last.time)
        feature_cells: Sequence[_Cell] = [None] * 5
        if worst.features:
            feature = worst.features[0]
            feature_cells = feature.name, feature.change, feature.observed, feature.expected, feature.unit
        yield (
            *(first.id, first.kind, first.site, ", ".join(incident.groups), ", ".join(incident.sensors)),
            *(
                time and time.astimezone(ZoneInfo(status.timezone))
                for time in (last.started, first.time, incident.ended)
            ),
            *(status.timezone, (end_time - last.started).total_seconds() / _SECONDS_PER_HOUR, last.reason or "open"),
            *(incident.peak, *feature_cells, worst.basis, worst.summary),
        )


def _build_ranking_rows(scan: Scan) -> Iterator[Sequence[_Cell]]:
    yield (
        *("rank", "sensor", "group", "site", "feature", "unit", "finding", "hours_alerted", "hours_not_judged"),
        *("summed_difference", "standing_difference", "new_normal_difference", "incident_difference", "hours_failed"),
    )
    for rank, (site, totals, finding) in enumerate(rank_series(scan), 1):
        yield (
            *(rank, totals.sensor, totals.group, site, totals.feature, totals.unit, finding),
            *(totals.alerted_seconds / _SECONDS_PER_HOUR, totals.unjudged_seconds / _SECONDS_PER_HOUR),
            *(totals.summed_difference, totals.standing_difference, totals.new_normal_difference),
            *(totals.incident_difference, totals.failed_seconds / _SECONDS_PER_HOUR),
        )


def _write_csv(rows: Iterable[Sequence[_Cell]], path: Path, decimal_comma: bool) -> None:
    escape_text = cache(escape_csv_cell)

    def format_cell(cell: _Cell) -> str:
        match cell:
            case float() if math.isfinite(cell):
                # Adding zero turns -0.0 into 0.0.
                text = format(cell + 0.0, ".0f" if abs(cell) >= _MIN_INTEGER_FORMAT_VALUE else ".6g")
                return text.replace(".", ",") if decimal_comma else text
            case float() | None:
                return ""
            case datetime():
                return f"{cell:%Y-%m-%d %H:%M:%S}"
            case str():
                return escape_text(cell)
        return str(cell)

    # Without the byte-order mark, Excel decodes the file with the system's code page.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        csv.writer(file, delimiter=";" if decimal_comma else ",").writerows(map(format_cell, row) for row in rows)


def _write_snapshots(scan: Scan, snapshot_directory: Path) -> None:
    snapshot_directory.mkdir(exist_ok=True)
    for stale_path in snapshot_directory.glob("*.snapshot"):
        stale_path.unlink()
    for index, (site, site_scan) in enumerate(scan.sites.items()):
        if site_scan.snapshot:
            # The index distinguishes site names that differ only in letter case or after truncation.
            stem = quote(site, safe="")[:_MAX_FILE_STEM_LENGTH]
            (snapshot_directory / f"{index}-{stem}.snapshot").write_bytes(site_scan.snapshot)
