import re
from dataclasses import replace
from itertools import combinations

import numpy as np
from playwright.sync_api import expect

from streamdiv.core.times import HOUR
from streamdiv.detection.results import Tick
from streamdiv.offline.scan import Scan, scan
from tests.web.pages.helpers import drag_across, find_card, find_chart, hover_over_mark, read_edge_times, write_report
from tests.web.scenarios import (
    FAULTY_GROUP,
    FEATURE,
    SITE,
    UNIT,
    find_incident,
    scan_building,
    scan_markup_readings,
    simulate_markup_readings,
)

COUNT_TOP_LEVEL_CELLS_JS = """async (image) => {
  await image.decode();
  const context = new OffscreenCanvas(1000, 100).getContext("2d");
  context.drawImage(await createImageBitmap(image), 0, 0);
  const cells = new Uint32Array(context.getImageData(0, 0, 1000, 100).data.buffer);
  context.fillStyle = getComputedStyle(image).getPropertyValue("--level-4");
  context.fillRect(0, 0, 1, 1);
  const [highest] = new Uint32Array(context.getImageData(0, 0, 1, 1).data.buffer);
  return cells.filter((cell) => cell === highest).length;
}"""


def assert_no_markup(page):
    assert page.locator("main :is(img, b, sup, i:not(.swatch)), header :is(b, i), .chart tspan[style]").count() == 0


def test_report_opens_offline_and_renders_markup_as_text(open_page, tmp_path):
    page = open_page(write_report(scan_markup_readings(), tmp_path))
    expect(page.locator("a.incident")).to_contain_text(f"{FAULTY_GROUP}: {FEATURE} too high")
    expect(find_chart(page, "Scores by").locator(".ytick").nth(1)).to_have_text(FAULTY_GROUP)
    expect(hover_over_mark(page, "Scores by", "image")).to_contain_text(FAULTY_GROUP[:-1])
    expect(hover_over_mark(page, "Map of", ".point")).to_contain_text(f")> in {FAULTY_GROUP}")
    assert_no_markup(page)

    page.locator("a.incident").press("Enter")
    expect(page).to_have_url(re.compile(f"#/incident/{scan_markup_readings().alerts[0].id}$"))
    expect(find_chart(page, "Readings of").locator(".heading")).to_have_text(f"{FEATURE} ({UNIT})")
    expect(hover_over_mark(page, "Readings of", ".marker")).to_contain_text("<img src=x onerror=alert(")
    expect(find_chart(page, "density").locator(".title")).to_contain_text(FEATURE)
    assert_no_markup(page)

    page.get_by_role("link", name="Open its page").click()
    expect(page.locator("h1")).to_contain_text("Under alert <img src=x onerror=alert(")
    page.get_by_role("link", name=FAULTY_GROUP, exact=True).click()
    expect(page.locator("h1")).to_have_text(f"Under alert {FAULTY_GROUP}")
    assert_no_markup(page)

    page.get_by_role("link", name="Distributions").click()
    expect(page.locator("h1")).to_have_text(f"{FAULTY_GROUP} stands apart in {FEATURE}")
    expect(find_chart(page, "spread of").locator(".ytick").first).to_have_text(FAULTY_GROUP)
    expect(hover_over_mark(page, "divergences", ".scatterlayer .trace:first-child .point")).to_contain_text(
        FAULTY_GROUP
    )
    assert_no_markup(page)

    page.set_viewport_size({"width": 360, "height": 740})
    for view in ("Health", "Overview"):
        page.get_by_role("link", name=view).click()
        expect(page).to_have_title(re.compile(view))
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        assert_no_markup(page)

    expect(page.locator(".timing")).to_contain_text(re.compile("2 Mar 2026 (09:5|10:0)"))
    page.get_by_label("Time zone").select_option("UTC")
    expect(page.locator(".timing")).to_contain_text(re.compile("2 Mar 2026 04:[23]"))


def test_single_tick_peaks_are_visible_with_1000_groups_and_a_month_of_data(open_page, tmp_path):
    groups, scores = tuple(f"g{n}" for n in range(1000)), np.full((2880, 1000), 0.1)
    scores[np.arange(40) * 70, np.arange(40) * 20] = 5
    ticks = [Tick(n * HOUR // 4, groups, row) for n, row in enumerate(scores)]
    page = open_page(write_report(Scan({SITE: replace(scan_markup_readings().sites[SITE], ticks=ticks)}), tmp_path))
    expect(find_chart(page, "Scores by").locator(".ytick").last).to_have_text("worst of 976 more")
    assert find_chart(page, "Scores by").locator("image").evaluate(COUNT_TOP_LEVEL_CELLS_JS) == 40


def test_map_zooms_and_heatmap_click_selects_a_time_or_an_incident(open_page, tmp_path):
    page = open_page(write_report(scan_markup_readings(), tmp_path))
    sensor_map, heatmap = find_chart(page, "Map of"), find_chart(page, "Scores by")
    expect(sensor_map.locator(".point")).to_have_count(18)
    expect(sensor_map.locator(".alerted")).to_have_text(FAULTY_GROUP)
    box = sensor_map.bounding_box()
    page.mouse.move(box["x"] + 50, box["y"] + 20)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] / 2, box["y"] + box["height"] / 2, steps=3)
    page.mouse.up()
    zoomed = sensor_map.locator(".point").count()
    assert 0 < zoomed < 18
    page.get_by_label("Time on the map").press("ArrowLeft")
    expect(sensor_map.locator(".point")).to_have_count(zoomed)
    page.get_by_role("button", name="Show all").click()
    expect(sensor_map.locator(".point")).to_have_count(18)

    full_range = read_edge_times(heatmap)
    drag_across(heatmap)
    assert read_edge_times(heatmap) != full_range
    image = heatmap.locator("image")
    image.dblclick(force=True)
    assert read_edge_times(heatmap) == full_range

    size = image.bounding_box()
    image.click(position={"x": 1, "y": 8}, force=True)
    expect(page.locator("output")).to_have_text(f"2 Mar 2026 {full_range[0]}")
    expect(sensor_map.locator(".alerted")).to_have_count(0)
    image.click(position={"x": 0.96 * size["width"], "y": size["height"] / 4}, force=True)
    expect(page).to_have_url(re.compile(f"#/incident/{scan_markup_readings().alerts[0].id}$"))
    expect(page.get_by_role("heading", name="Where")).to_be_visible()
    expect(sensor_map.locator(".alerted")).to_have_text(FAULTY_GROUP)


def test_report_explains_missing_readings_and_scores(open_page, tmp_path):
    expect(open_page(write_report(Scan({}), tmp_path)).locator("h1")).to_have_text("No readings were found")
    short_scan = scan([simulate_markup_readings()[:40]], annotate=True)
    page = open_page(write_report(short_scan, tmp_path))
    expect(page.locator("h1")).to_contain_text("too short")
    page.get_by_role("searchbox").fill("alert(0)")
    page.locator("a.result").click()
    expect(page.locator("h1")).to_contain_text("Not scored")
    expect(page.get_by_text("None of these values")).to_be_visible()


def test_summary_names_the_recording_and_its_span_in_the_selected_zone(open_page, building_report):
    page = open_page(building_report, timezone_id="Asia/Tokyo")
    expect(page.locator(".lead p")).to_contain_text("office.csv: 24 sensors in 12 groups, from 2 Mar 2026 00:00 to")
    page.get_by_label("Time zone").select_option("Asia/Tokyo")
    page.get_by_role("link", name="Health").click()
    expect(page.get_by_role("row", name="Span")).to_contain_text("2 Mar 2026 09:00")


def test_search_ignores_separators_and_matches_whole_numbers(open_page, building_report):
    page = open_page(building_report)
    search, results = page.get_by_role("searchbox"), page.locator("a.result")
    rows = find_chart(page, "Scores by").locator(".ytick")
    search.fill("Room 8")
    expect(results).to_have_text(["room-08 group", "room-08-1 in room-08", "room-08-2 in room-08"])
    expect(rows).to_have_text(["room-08"])
    search.fill("room 1")
    expect(rows).to_have_text(["room-01"])
    search.fill("humidity")
    expect(rows).to_have_count(12)
    expect(page.locator("a.incident", has_text="room-01")).to_contain_text("humidity")

    incident_id = find_incident("room-01").first.id
    search.fill(incident_id[:4])
    expect(page.locator("a.incident")).to_have_count(0)
    search.fill(incident_id)
    expect(page.locator("a.incident")).to_have_count(1)


def test_ranking_lists_sensors_without_alerts_and_is_sortable(open_page, tmp_path):
    site = scan_building().sites["default"]
    totals = [
        item.model_copy(update={"summed_difference": -1e4})
        if (item.sensor, item.feature) == ("room-08-1", "humidity")
        else item
        for item in site.series_totals
        if item.feature == "humidity"
    ]
    page = open_page(
        write_report(replace(scan_building(), sites={"default": replace(site, series_totals=totals)}), tmp_path)
    )
    ranking = find_card(page, "deviated most")
    first_row = ranking.locator("tbody tr").first
    ranking.get_by_role("button", name="Under alert").click()
    expect(first_row).to_contain_text("2 Mar 2026")
    ranking.get_by_role("button", name="overall").click()
    expect(first_row.locator("td")).to_have_text(["room-08-1 humidity", "never", re.compile("−10,000")])
    first_row.get_by_role("link").click()
    expect(page.locator("h1")).to_contain_text("room-08-1")


def test_double_click_on_an_alert_resets_the_zoom_without_opening_it(open_page, tmp_path):
    page = open_page(write_report(scan_markup_readings(), tmp_path))
    page.clock.install()
    page.get_by_label("Zoom in").click()
    page.get_by_label("Later").click()
    image = find_chart(page, "Scores by").locator("image")
    size = image.bounding_box()
    image.dblclick(position={"x": 0.96 * size["width"], "y": size["height"] / 4}, force=True)
    page.clock.run_for(1000)
    expect(page.get_by_label("Reset the zoom")).to_be_disabled()
    assert "#" not in page.url


def test_playback_stops_on_slider_input_and_on_navigation(open_page, building_report):
    page = open_page(building_report)
    page.clock.install()
    slider, play = page.get_by_label("Time on the map"), page.get_by_role("button", name="Play")
    slider.fill("10")
    play.click()
    page.clock.run_for(1000)
    assert int(slider.input_value()) > 10
    slider.fill("20")
    page.clock.run_for(1000)
    expect(slider).to_have_value("20")

    play.click()
    page.locator("a.incident").first.click()
    expect(find_card(page, "Where").get_by_role("button", name="Play")).to_be_visible()


def test_map_labels_do_not_overlap_and_zoom_works_on_a_phone(open_page, tmp_path):
    site = scan_building().sites["default"]
    # One distant group squeezes the others together.
    sensors = [sensor._replace(x=150.0) if sensor.group == "room-12" else sensor for sensor in site.sensors]
    result = replace(scan_building(), sites={"default": replace(site, sensors=sensors)})
    page = open_page(write_report(result, tmp_path), viewport={"width": 360, "height": 740}, has_touch=True)
    labels = find_chart(page, "Map of").locator(".name")
    expect(labels.first).to_be_visible()
    boxes = [label.bounding_box() for label in labels.all()]
    for first, second in combinations(boxes, 2):
        assert abs(first["y"] - second["y"]) >= 12 or any(
            a["x"] + a["width"] <= b["x"] + 2 for a, b in [(first, second), (second, first)]
        )
    assert len(boxes) < 12
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    expect(page.get_by_text("Drag to zoom")).to_have_count(0)
    for _ in range(2):
        page.get_by_label("Zoom the map in").tap()
    assert labels.count() > len(boxes)
