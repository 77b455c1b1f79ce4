import re
from collections import defaultdict
from datetime import timedelta

from playwright.sync_api import expect

from streamdiv.offline.intervals import list_intervals
from streamdiv.web.report import writer
from tests.web.pages.helpers import find_card, find_chart, read_edge_times, write_report
from tests.web.scenarios import find_incident, scan_building


def open_incident(open_page, report, incident):
    return open_page(report, f"#/incident/{incident.first.id}")


def test_moving_incident_is_shown_whole_for_every_group(open_page, building_report):
    incident = find_incident("room-01")
    assert incident.groups == ["room-01", "room-02", "room-03", "room-04"]
    page = open_incident(open_page, building_report, incident)
    durations = defaultdict(timedelta)
    for interval in list_intervals(incident.alerts, lambda alert: alert.groups):
        for group in interval.names:
            durations[group] += interval.end - interval.start
    expect(page.locator("h1")).to_contain_text(f"{max(durations, key=durations.get)} and 3 more groups")
    for group in incident.groups:
        expect(find_card(page, "Attribution").get_by_role("row", name=group).first).to_contain_text(
            re.compile(r"[1-9]\d*%")
        )
        expect(find_card(page, "Deviation of each").locator(".legend")).to_contain_text(group)
        page.get_by_role("button", name=group).first.click()
        expect(page.locator(".lead p")).to_contain_text(f"the humidity of {group}")
        first_time, last_time = read_edge_times(find_chart(page, f"Readings of {group}").first)
        assert first_time < f"{incident.first.started:%H:%M}" < f"{incident.ended:%H:%M}" < last_time


def test_second_feature_has_a_chart_and_a_share(open_page, building_report):
    page = open_incident(open_page, building_report, find_incident("room-12"))
    expect(page.locator(".lead p")).to_contain_text("Also:")
    expect(find_chart(page, "Readings of")).to_have_count(2)
    for feature in "temperature", "humidity":
        expect(find_card(page, "Attribution").get_by_role("row", name=feature)).to_contain_text(
            re.compile(r"\D[1-9]\d%|\d[1-9]\d%")
        )


def test_density_axis_stays_within_the_possible_residuals(open_page, building_report):
    incident = find_incident("room-06")
    chart = find_chart(open_incident(open_page, building_report, incident), "density")
    expect(chart.locator(".title")).to_be_visible()
    evidence = scan_building().sites["default"].evidence[incident.worst.id, incident.worst.seq]
    low, high = chart.evaluate("chart => chart.inputs.slice(1, 3)")
    assert evidence.densities.difference[0] <= low < 0 < 3 < high < min(evidence.densities.difference[-1], 8)


def test_silence_shows_its_last_readings_and_each_sensor_for_its_own_period(open_page, building_report):
    incident = find_incident("room-09")
    assert (incident.first.kind, incident.groups) == ("silence", ["room-09", "room-10"])
    page = open_incident(open_page, building_report, incident)
    expect(page.locator(".lead p")).to_contain_text(re.compile(r"Before that, the \w+ of room-\S+ was .* 16:2\d"))
    expect(find_chart(page, "Readings of").first.locator(".marker")).to_be_visible()
    expect(find_chart(page, "Map of").locator(".cross")).to_have_count(4)
    lines = find_chart(page, "Scores by").locator(".silence")
    longer, shorter = (line.bounding_box()["width"] for line in lines.all())
    assert longer > 1.5 * shorter

    page.get_by_role("searchbox").fill("room-10-1")
    expect(page.locator("a.incident")).to_contain_text(["stopped reporting"])


def test_report_over_its_size_limit_keeps_readings_and_omits_evidence(open_page, tmp_path, monkeypatch):
    monkeypatch.setattr(writer, "MAX_DATA_BYTES", 0)
    page = open_incident(open_page, write_report(scan_building(), tmp_path), find_incident("room-06"))
    expect(page.get_by_text("only stronger incidents have a residual distribution")).to_be_visible()
    expect(find_chart(page, "Readings of").first.locator(".marker")).to_be_visible()
    expect(page.locator(".event").first).to_contain_text("Opened")
