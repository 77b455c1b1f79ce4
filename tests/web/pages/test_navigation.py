import pytest
from playwright.sync_api import expect

from tests.web.pages.helpers import drag_across, find_card, find_chart, read_edge_times
from tests.web.scenarios import find_incident


def wait_for_scroll_position(page, expected_y):
    page.wait_for_function("y => scrollY === y", arg=expected_y)


def test_back_forward_and_reload_preserve_the_state(open_page, building_report):
    page = open_page(building_report, viewport={"width": 1280, "height": 500}, timezone_id="Asia/Tokyo")
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    page.get_by_label("Order").select_option("longest")
    page.get_by_role("searchbox").fill("room")
    page.evaluate("scrollTo(0, 250)")
    page.locator("a.incident", has_text="room-01").dispatch_event("click")
    expect(page).to_have_title("Incident · office.csv · streamdiv")
    wait_for_scroll_position(page, 0)
    page.get_by_role("button", name="room-03").first.click()
    page.evaluate("scrollTo(0, 400)")

    page.reload()
    expect(find_chart(page, "Readings of room-03").first).to_be_visible()
    wait_for_scroll_position(page, 400)
    page.go_back()
    wait_for_scroll_position(page, 250)
    expect(page.get_by_label("Order")).to_have_value("longest")
    expect(page.get_by_label("Time zone")).to_have_value("Asia/Tokyo")
    expect(page.get_by_role("searchbox")).to_have_value("room")
    page.go_forward()
    wait_for_scroll_position(page, 400)


def test_changing_the_time_zone_converts_every_time_and_preserves_the_zoom(open_page, building_report):
    incident = find_incident("room-06")
    page = open_page(building_report, f"#/incident/{incident.first.id}", timezone_id="Asia/Tokyo")
    chart = find_chart(page, "Readings of").first
    full_range = read_edge_times(chart)
    drag_across(chart)
    expect(page.get_by_label("Reset the zoom").first).to_be_enabled()
    zoomed_range = read_edge_times(chart)
    assert full_range[0] < zoomed_range[0] < zoomed_range[1] < full_range[1]

    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    assert read_edge_times(chart) == [f"{int(time[:2]) + 9}{time[2:]}" for time in zoomed_range]
    history = find_card(page, "History")
    expect(history).to_contain_text(f"Opened 2 Mar 2026 {incident.first.time.hour + 9}:")
    expect(history).not_to_contain_text("UTC")


@pytest.mark.parametrize("route", ["#/incident/", "#/incident/unknown", "#/sensor/default/room-01/%", "#/group"])
def test_unknown_url_is_reported(open_page, building_report, route):
    expect(open_page(building_report, route).locator("h1")).to_have_text("Nothing to show")
