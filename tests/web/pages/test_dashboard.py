"""The pages against a running daemon."""

import re
import subprocess
import sys
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from playwright.sync_api import expect

from tests.web.live_daemon import run_live_daemon
from tests.web.pages.helpers import drag_across, find_card, find_chart, read_edge_times, refresh_now
from tests.web.scenarios import FAULTY_GROUP, FEATURE, simulate_markup_readings

NETWORK_ERROR = "Failed to load resource"


@pytest.fixture
def live(browser, tmp_path, broker_url):
    with run_live_daemon(tmp_path, broker_url) as live:
        yield live
        for context in browser.contexts:  # an open page would log the failure of its next refresh
            context.close()


def open_incident(open_page, live, **options):
    """Return the page of the scenario's incident, which is open."""
    live.inject_readings(simulate_markup_readings())
    page = open_page(live.url, **options)
    page.locator("a.incident").click()
    expect(page).to_have_title(re.compile("Incident"))
    return page


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_demo_incident_can_be_opened_and_muted(open_page):
    command = [sys.executable, "-m", "streamdiv", "demo", "--stay", "--http", "127.0.0.1:0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as demo:
        try:
            url = next(match[0] for line in demo.stdout if (match := re.search(r"http://\S+/", line)))
            page = open_page(url)
            page.locator("a.incident", has_text="Open").first.click(timeout=300_000)  # the first run compiles
            click_button(page, "Mute")
            expect(page.get_by_text("Muted until")).to_be_visible()
            assert len(page.request.get(f"{url}api/status").json()["mutes"]) == 1
            expect(find_chart(page, "Readings of").first.locator(".band")).to_be_visible()
            page.close()
        finally:
            demo.terminate()


def test_dashboard_updates_with_new_data_and_preserves_ui_state(open_page, live):
    readings = simulate_markup_readings()
    page = open_page(live.url)
    expect(page.locator("h1")).to_have_text("Waiting for readings")
    live.publish_messages([("sensors/hall/t1", "<b>broken")])
    page.get_by_role("link", name="Health").first.click()
    expect(page.locator("code", has_text="<b>broken")).to_be_visible()

    live.inject_readings(readings[:-600])
    page.get_by_role("link", name="Overview").click()
    heatmap = find_chart(page, "Scores by")
    expect(heatmap.locator(".ytick")).to_have_count(6)
    full_range = read_edge_times(heatmap)
    drag_across(heatmap)
    expect(page.get_by_label("Reset the zoom")).to_be_enabled()
    page.keyboard.type(f"/{FAULTY_GROUP}")
    expect(heatmap.locator(".ytick")).to_have_count(1)
    zoomed = read_edge_times(heatmap)
    assert full_range[0] < zoomed[0] < zoomed[1] < full_range[1]

    live.inject_readings(readings[-600:-200])
    expect(page.locator("h1")).to_have_text("1 incident is open")
    assert read_edge_times(heatmap) == zoomed
    expect(page.get_by_role("searchbox")).to_be_focused()
    expect(page.get_by_role("searchbox")).to_have_value(FAULTY_GROUP)

    page.locator("a.incident").click()
    chart = find_chart(page, "Readings of")
    expect(chart.locator(".band")).to_be_visible()
    full_range = read_edge_times(chart)
    drag_across(chart)
    zoomed = read_edge_times(chart)
    assert zoomed != full_range
    duration = page.locator(".facts div", has_text="Open for")
    previous_duration = duration.text_content()
    live.inject_readings(readings[-200:])
    refresh_now(page)
    expect(duration).not_to_have_text(previous_duration)
    assert read_edge_times(chart) == zoomed
    chart.dblclick()
    expect(chart.locator(".marker")).to_be_visible()
    assert read_edge_times(chart)[1] > full_range[1]


def test_search_opens_the_stored_history_of_a_healthy_sensor(open_page, live):
    live.inject_readings(simulate_markup_readings())
    page = open_page(live.url)
    page.get_by_role("searchbox").fill("alert(17)")
    page.locator("a.result").click()
    expect(page.locator("h1")).to_contain_text("Normal")
    chart = find_chart(page, "Readings of")
    expect(chart.locator(".band")).to_be_visible()
    first_time, last_time = read_edge_times(chart)
    assert (first_time < "00:05", last_time > "04:50") == (True, True)


def test_highest_score_rises_between_alerts_and_never_falls(open_page, live):
    readings = simulate_markup_readings()
    is_faulty = np.array([sensor.group == FAULTY_GROUP for sensor in readings.sensors])[readings.sensor]
    values = readings.values.copy()
    values[-400:-200][is_faulty[-400:-200]] += 30  # the fault grows, and then shrinks again
    readings = replace(readings, values=values)
    live.inject_readings(readings[:-400])
    page = open_page(live.url)
    page.locator("a.incident").click()
    highest_score = page.locator(".facts div", has_text="Highest score").locator("dd")
    scores = [float(highest_score.inner_text())]
    for start in range(-400, 0, 200):
        open_duration = page.locator(".facts div", has_text="Open for")
        previous_duration = open_duration.text_content()
        live.inject_readings(readings[start : start + 200 or None])
        refresh_now(page)
        expect(open_duration).not_to_have_text(previous_duration)
        scores.append(float(highest_score.inner_text()))
    assert scores == sorted(scores)
    alert_scores = re.findall(r"score ([\d.]+)", find_card(page, "History").inner_text())
    assert scores[-1] > max(map(float, alert_scores))


def test_accept_prompt_is_cleared_on_leaving_and_the_chart_survives_accept(open_page, live):
    page = open_incident(open_page, live)
    first_time, _ = read_edge_times(find_chart(page, "Readings of"))
    click_button(page, "Accept as normal")
    page.get_by_role("link", name="All incidents").click()
    page.locator("a.incident").click()
    click_button(page, "Accept as normal")
    click_button(page, "Yes, accept")
    expect(page.locator("h1")).to_contain_text("Accepted")
    assert read_edge_times(find_chart(page, "Readings of"))[0] == first_time


def test_accept_prompt_of_a_silence_names_the_sensors_to_remove(open_page, live):
    readings = simulate_markup_readings()[:3000]
    live.inject_readings(readings[(readings.sensor != 4) | (readings.time < readings.time[2000])])
    page = open_page(live.url)
    page.locator("a.incident", has_text="stopped reporting").click()
    click_button(page, "Accept as removed")
    expect(page.get_by_text(re.compile(r"remove .*alert\(4\)> from monitoring"))).to_be_visible()


def test_every_mute_is_visible_and_can_be_ended(open_page, live):
    page = open_incident(open_page, live)
    click_button(page, "Mute")
    click_button(page, "Accept as normal")
    click_button(page, "Yes, accept")
    expect(page.locator("h1")).to_contain_text("Accepted")
    for target in {}, {"group": FAULTY_GROUP}:
        assert page.request.post(f"{live.url}api/mutes", data={"duration": "1h"} | target).ok

    refresh_now(page)
    page.get_by_role("link", name="Overview").click()
    notices = page.locator(".notice", has_text="muted until")
    expect(notices).to_have_count(3)
    notices.filter(has_text="everything").get_by_role("button", name="Unmute").click()
    expect(notices).to_have_count(2)
    page.get_by_role("link", name="Health", exact=True).click()
    for target in "incident", FAULTY_GROUP:
        find_card(page, "Mutes").get_by_role("row", name=target).get_by_role("button", name="Unmute").click()
    expect(page.get_by_text("No alert is muted")).to_be_visible()


def test_incident_is_dismissed_and_the_dismissal_is_undone(open_page, live):
    page = open_incident(open_page, live)
    click_button(page, "Dismiss")
    click_button(page, "Yes, dismiss")
    expect(page.get_by_text("Dismissed as a false alarm")).to_be_visible()
    expect(page.locator("h1 .badge")).not_to_have_text("Open")
    page.get_by_role("link", name="Health").click()
    find_card(page, "Corrections").get_by_role("row", name="Dismissed").get_by_role("button", name="Undo").click()
    expect(page.get_by_text("No incident was accepted or dismissed")).to_be_visible()


def test_sensor_is_reset_and_gets_a_repeating_mute_of_one_feature(open_page, live):
    live.inject_readings(simulate_markup_readings())
    page = open_page(live.url, timezone_id="Asia/Tokyo", expected_error="400")
    page.get_by_role("searchbox").fill("alert(17)")
    page.locator("a.result").click()
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    click_button(page, "Mute…")
    form, tomorrow = page.locator("form"), datetime.now(UTC).date() + timedelta(days=1)
    form.get_by_label("Feature").select_option(FEATURE)
    form.get_by_label("Start").fill(f"{tomorrow}T22:00")
    form.get_by_label("Repeat").select_option("every week")
    form.get_by_label("Duration").fill("soon")
    click_button(page, "Add the mute")
    expect(page.get_by_role("alert")).to_contain_text("'soon' is not a duration")
    form.get_by_label("Duration").fill("2h")
    click_button(page, "Add the mute")
    expect(page.locator(".notice.info")).to_contain_text(
        re.compile(r"muted from .* 22:00 until .* 00:00, repeating every 7 d")
    )
    (mute,) = page.request.get(f"{live.url}api/status").json()["mutes"]
    assert (mute["from"], mute["feature"]) == (f"{tomorrow}T13:00:00Z", FEATURE)

    click_button(page, "Reset sensor")
    click_button(page, "Yes, reset")
    expect(page.get_by_role("button", name="Reset sensor")).to_be_visible()
    page.get_by_role("link", name="Health", exact=True).click()
    row = find_card(page, "Corrections").get_by_role("row", name="Reset")
    expect(row).to_contain_text("alert(17)")
    row.get_by_role("button", name="Undo").click()
    expect(find_card(page, "Corrections")).to_contain_text("no sensor was reset")


def test_unresponsive_daemon_is_reported_in_view_and_errors_clear_on_recovery(open_page, live):
    page = open_incident(open_page, live, viewport={"width": 1280, "height": 500}, expected_error=NETWORK_ERROR)
    notice, failure = page.get_by_text("The daemon is not responding"), page.get_by_text("That failed")
    page.route("**/api/**", lambda route: route.abort())
    click_button(page, "Mute")
    expect(failure).to_be_visible()
    page.evaluate("scrollTo(0, 800)")
    expect(notice).to_be_in_viewport()
    page.unroute_all()
    expect(notice).to_have_count(0)
    expect(failure).to_have_count(0)

    pending_routes = []  # never answered, as by a frozen process
    page.route("**/api/**", lambda route: pending_routes.append(route))
    page.get_by_role("link", name="Health").click()
    expect(page.locator("header .badge")).to_have_text("Daemon unreachable")
    assert not any(route.request.failure for route in pending_routes)  # the notice precedes the requests' timeout
    expect(notice).to_contain_text("This view cannot be loaded")
    expect(page.locator(".view")).to_have_count(0)
