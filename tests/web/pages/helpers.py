"""Functions that locate and operate the parts of a page."""

import re

from streamdiv.web import report


def write_report(result, directory):
    report.write_report(result, directory / "report.html")
    return directory / "report.html"


def find_chart(page, label):
    return page.get_by_role("figure", name=label)


def find_card(page, title):
    return page.locator(".card", has=page.get_by_role("heading", name=title))


def hover_over_mark(page, label, mark):
    """Hover over the last `mark` and return the tooltip. `force` is needed as the chart, not the mark, gets events."""
    find_chart(page, label).locator(mark).last.hover(force=True)
    return find_chart(page, label).locator(".hoverlayer, .tooltip")


def read_edge_times(chart):
    """Return the tooltip times at the left and right edges of a heat map or a readings chart, as `HH:MM`."""
    area, times = chart.locator("image, .drawing > svg").first, []
    chart.scroll_into_view_if_needed()
    x, y, width = (float(area.get_attribute(name)) for name in ("x", "y", "width"))
    for offset in (2, width - 2):
        chart.hover(position={"x": x + offset, "y": y + 8})
        times.append(re.search(r"Mar 2026 (\d\d:\d\d)", chart.locator(".tooltip").inner_text())[1])
    return times


def drag_across(chart):
    chart.scroll_into_view_if_needed()
    box, mouse = chart.bounding_box(), chart.page.mouse
    mouse.move(box["x"] + 0.5 * box["width"], box["y"] + 80)
    mouse.down()
    mouse.move(box["x"] + 0.8 * box["width"], box["y"] + 80, steps=3)
    mouse.up()


def refresh_now(page):
    """Skip the wait for a dashboard's next refresh, as a return to its tab does."""
    page.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
