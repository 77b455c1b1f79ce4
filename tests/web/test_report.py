import base64
import json
import re
import subprocess
import sys
import zlib

import numpy as np
import pytest

from streamdiv.web import report
from streamdiv.web.report import writer
from tests.web.scenarios import SITE, find_incident, scan_building, scan_markup_readings


def read_embedded_data(path):
    return re.search(r'id="responses">(.*?)</script>', path.read_text("utf-8"))[1]


def read_embedded_responses(path):
    entries = json.loads(read_embedded_data(path))
    return {tuple(key): json.loads(zlib.decompress(base64.b64decode(text))) for key, text in entries}


def test_report_embeds_each_incident_with_its_evidence(tmp_path):
    report.write_report(scan_markup_readings(), tmp_path / "report.html")
    responses = read_embedded_responses(tmp_path / "report.html")
    (incident,) = responses["incidents",]
    assert incident["site"] == SITE
    assert responses[f"incidents/{incident['id']}",]["evidence"]["traces"]
    assert responses["scores", SITE]["columns"] > 0


def test_histories_are_thinned_to_fit_with_their_peaks_and_finer_incidents(tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_DATA_BYTES", 150_000)
    monkeypatch.setattr(writer, "_ESTIMATED_BYTES_PER_BIN", 10)  # too low, so that the first attempt is too large
    report.write_report(scan_building(), tmp_path / "report.html")
    assert 100_000 < len(read_embedded_data(tmp_path / "report.html")) <= 150_000

    responses = read_embedded_responses(tmp_path / "report.html")
    spool = scan_building().sites["default"].annotations
    (rows,) = spool.iter_rows()
    for series, index in spool.series.items():
        values, thinned = rows["value"][rows["series"] == index], responses["history", "default", *series]["value"]
        assert len(thinned) < len(values) / 3
        assert (min(thinned), max(thinned)) == pytest.approx((values.min(), values.max()), abs=0.01)

    incident = find_incident("room-06")
    start, end = (f"{time:%Y-%m-%dT%H:%M}" for time in (incident.first.started, incident.ended))
    affected_count, unaffected_count = (
        np.sum(
            [start < time < end for time in responses["history", "default", group, f"{group}-1", "temperature"]["time"]]
        )
        for group in ("room-06", "room-08")
    )
    assert affected_count > 3 * unaffected_count


def test_report_is_deterministic(tmp_path):
    for name in "ab":
        report.write_report(scan_markup_readings(), tmp_path / name)
    assert (tmp_path / "a").read_bytes() == (tmp_path / "b").read_bytes()


def test_report_module_imports_no_heavy_library():
    heavy = "{'plotly', 'starlette', 'uvicorn', 'sklearn', 'httpx'}"
    code = f"import sys, streamdiv.web.report; print(sorted({heavy} & sys.modules.keys()))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "[]\n"
