import numpy as np
from playwright.sync_api import expect

from streamdiv.core.readings import Readings, Sensor
from streamdiv.core.times import HOUR
from streamdiv.detection.settings import DetectionSettings
from streamdiv.offline.scan import scan
from tests.web.pages.helpers import find_card, find_chart, hover_over_mark, read_edge_times, write_report


def test_search_opens_the_readings_of_a_sensor_without_an_incident(open_page, building_report):
    page = open_page(building_report)
    page.get_by_role("searchbox").fill("room-08-2")
    page.locator("a.result").click()
    expect(page.locator("h1")).to_have_text("Normal room-08-2")
    expect(page.locator(".lead p")).to_contain_text("It was in no incident")
    expect(page.get_by_text("temperature is scored against its peers")).to_be_visible()
    for feature in "temperature", "humidity":
        chart = find_chart(page, f"Readings of room-08-2, {feature}")
        for mark in ".line.observed", ".band", ".line.peer":
            assert chart.locator(mark).first.bounding_box()["width"] > chart.bounding_box()["width"] / 2
    first_time, last_time = read_edge_times(chart)
    assert (first_time < "00:05", last_time > "18:55") == (True, True)
    expect(chart.locator(".tooltip")).to_contain_text("flag: good")


def test_heatmap_opens_a_group_and_map_opens_a_sensor(open_page, building_report):
    page = open_page(building_report)
    find_chart(page, "Scores by").get_by_text("room-06").click()
    expect(page.locator("h1")).to_have_text("Normal room-06")
    expect(page.locator("a.incident")).to_contain_text(["temperature too high"])
    expect(find_card(page, "Totals").locator("tbody tr")).to_have_count(4)
    page.get_by_role("button", name="room-06-2").click()
    chart = find_chart(page, "Readings of room-06-2, temperature")
    expect(chart.locator("rect.interval")).to_have_count(1)
    assert chart.locator(".flags.suspect").get_attribute("d")

    page.get_by_role("link", name="Overview").first.click()
    sensor = hover_over_mark(page, "Map of", ".point").inner_text().split()[0]
    find_chart(page, "Map of").locator(".point").last.click(force=True)
    expect(page.locator("h1")).to_contain_text(sensor)


def test_counter_without_peers_is_described_as_a_rate(open_page, tmp_path):
    hours = np.arange(600)
    totals = 5000 + np.cumsum(np.random.default_rng(0).uniform(0.4, 0.6, len(hours)))
    readings = Readings(hours * HOUR, np.zeros(len(hours), np.int32), totals[:, None], (Sensor("meter"),), ("energy",))
    settings = DetectionSettings(window="1d", features={"energy": {"unit": "kWh"}})
    page = open_page(write_report(scan([readings], settings, annotate=True), tmp_path))
    expect(page.locator(".lead p")).to_contain_text(
        "The hourly rate of 1 counter was scored. It had no peers. It was not"
    )
    page.get_by_role("link", name="meter").first.click()
    expect(page.get_by_text("its hourly rate is scored against its own past, with no peers")).to_be_visible()
    chart = find_chart(page, "Readings of")
    expect(chart.locator(".heading")).to_have_text("energy, rate per hour (kWh/h)")
    assert all(float(label) < 1 for label in chart.locator(".ytick").all_text_contents())
    chart.hover()
    expect(chart.locator(".tooltip")).to_contain_text("reading 5,1")
