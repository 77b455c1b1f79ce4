import re
import subprocess
import time

import httpx
import numpy as np
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.brokers import require_program, run_embedded_broker_in_thread
from tests.web.live_daemon import run_live_daemon
from tests.web.scenarios import FAULTY_GROUP, FEATURE, simulate_markup_readings
from tests.web.test_scores import decode_grid_cells


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    """Yield an HTTP client for a daemon with one open incident and one rejected message."""
    with run_embedded_broker_in_thread() as broker, run_live_daemon(tmp_path_factory.mktemp("daemon"), broker) as live:
        live.publish_messages([("sensors/hall/t1", "{broken")])
        live.inject_readings(simulate_markup_readings())
        with httpx.Client(base_url=live.url, trust_env=False, timeout=120) as client:
            yield client


@pytest.fixture
def incident(api):
    (open_incident,) = api.get("api/incidents", params={"open": "true"}).json()
    return open_incident


def test_status_reports_connection_and_reading_counts(api):
    status = api.get("api/status").json()
    assert status["connected"] is True
    assert status["readings"].keys() == {"accepted", "duplicate", "late", "invalid", "shed"}
    assert status["readings"]["accepted"] == len(simulate_markup_readings())


def test_incident_detail_includes_alerts_and_evidence(api, incident):
    assert (incident["schema"], incident["all_groups"]) == (1, [FAULTY_GROUP])
    detail = api.get(f"api/incidents/{incident['id']}").json()
    assert detail["alerts"][0]["status"] == "firing"
    assert len(detail["evidence"]["traces"][0]["observed"]) == len(detail["evidence"]["times"]) > 0


def test_downsampled_scores_preserve_peaks(api, incident):
    full, downsampled = (api.get("api/scores", params={"points": points}).json() for points in (4000, 5))
    assert downsampled["columns"] <= 5 < full["columns"]
    np.testing.assert_array_equal(
        np.nanmax(decode_grid_cells(downsampled), axis=1), np.nanmax(decode_grid_cells(full), axis=1)
    )
    assert downsampled["groups"][np.nanmax(decode_grid_cells(downsampled), axis=1).argmax()] == FAULTY_GROUP
    assert api.get("api/scores", params={"since": incident["started"]}).json()["start"] > full["start"]


def test_faulty_group_ranks_first_and_is_an_outlier(api):
    assert api.get("api/sensors").json()["ranking"][0]["group"] == FAULTY_GROUP
    (view,) = api.get("api/distributions").json()
    assert view["feature"] == FEATURE
    assert [group["name"] for group in view["groups"] if group["cluster"] == -1] == [FAULTY_GROUP]


def test_matching_etag_returns_304(api):
    etag = api.get("api/scores").headers["etag"]
    assert api.get("api/scores", headers={"If-None-Match": etag}).status_code == 304


def test_mute_and_unmute_invalidate_cached_responses(api, incident):
    path = f"api/incidents/{incident['id']}/mute"
    until = api.post(path, json={"duration": "2h"}).json()["muted_until"]
    assert api.get("api/incidents?open=true").json()[0]["muted_until"] == until is not None
    api.post(path, json={"duration": "0s"})
    assert api.get("api/incidents?open=true").json()[0]["muted_until"] is None

    mute = api.post("api/mutes", json={"duration": "1h", "group": FAULTY_GROUP}).json()
    assert api.get("api/incidents?open=true").json()[0]["muted_until"] == mute["until"]
    assert api.delete(f"api/mutes/{mute['id']}").is_success
    assert api.get("api/status").json()["mutes"] == []


@pytest.mark.parametrize(
    ("method", "path", "body", "status_code", "cause"),
    [
        ("GET", "api/incidents/none", None, 404, "no incident"),
        ("GET", "api/incidents?limit=lots", None, 400, "limit"),
        ("GET", "api/scores?since=2026-03-01T00:00:00", None, 400, "timezone"),
        ("GET", "static/%2e%2e/settings.py", None, 404, "Not Found"),
        ("POST", "api/incidents/none/accept", {}, 400, "no incident"),
        ("POST", "api/mutes", {"duration": "soon"}, 400, "not a duration"),
        ("POST", "api/mutes", {"duration": "999999999d" * 3}, 400, "duration"),
        ("POST", "api/mutes", {"duration": "1h", "gruop": "hall"}, 400, "gruop"),
        ("POST", "api/mutes", [], 400, "body"),
    ],
)
def test_invalid_request_names_its_cause(api, method, path, body, status_code, cause):
    response = api.request(method, path, json=body)
    assert response.status_code == status_code
    assert cause in response.json()["error"]


def test_oversized_body_is_rejected(api):
    assert api.post("api/mutes", json={"duration": "1h", "group": "x" * 20_000}).status_code == 413


def test_metric_labels_preserve_special_characters(api):
    families = text_string_to_metric_families(api.get("metrics").text)
    samples = {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}
    assert samples["streamdiv_readings_total", "accepted"] == len(simulate_markup_readings())
    assert samples["streamdiv_open_incidents",] == 1
    assert samples["streamdiv_score", FAULTY_GROUP, "default"] > 1


def test_metrics_pass_promtool_check(api):
    command = [require_program("promtool"), "check", "metrics"]
    result = subprocess.run(command, input=api.get("metrics").content, capture_output=True, check=False)
    assert result.returncode == 0, result.stderr


def test_health_check_fails_when_the_broker_stops(tmp_path, mosquitto):
    with run_live_daemon(tmp_path, mosquitto.url) as live, httpx.Client(base_url=live.url, trust_env=False) as client:
        assert client.get("healthz").status_code == 200
        mosquitto.stop()
        deadline = time.monotonic() + 60
        while (response := client.get("healthz")).is_success and time.monotonic() < deadline:
            time.sleep(0.05)
        assert response.status_code == 503
        assert response.json()["problems"]


def test_page_scripts_have_the_nonce_of_their_own_response(api):
    responses = [api.get(""), api.get("")]
    nonces = [re.search(r"'nonce-(.+?)'", each.headers["content-security-policy"])[1] for each in responses]
    assert nonces[0] != nonces[1]
    assert re.findall(r'<script[^>]* nonce="(.*?)"', responses[0].text) == [nonces[0]] * 2
