"""Every test of a page also fails on a console error, a dialog or an external request."""

import re

import pytest
from playwright.sync_api import expect

from tests.web.browser import CHROMIUM, FIREFOX, launch_browser
from tests.web.pages.helpers import write_report
from tests.web.scenarios import scan_building

TIMEOUT_MS = 60_000  # allows for a busy machine
expect.set_options(timeout=TIMEOUT_MS)


@pytest.fixture(scope="module")
def browser():
    if not (CHROMIUM or FIREFOX):
        pytest.skip("needs Chromium, on PATH or named by CHROMIUM")
    with launch_browser() as browser:
        yield browser


@pytest.fixture(scope="session")
def building_report(tmp_path_factory):
    return write_report(scan_building(), tmp_path_factory.mktemp("building"))


@pytest.fixture
def open_page(browser):
    """Return a function that opens a URL or a report's path. Errors that match `expected_error` are ignored."""
    contexts, errors = [], []

    def create_page(address, route="", *, expected_error=None, **options):
        url = address if isinstance(address, str) else address.as_uri()
        defaults = {"viewport": {"width": 1280, "height": 1400}, "timezone_id": "UTC"}
        contexts.append(context := browser.new_context(**defaults | options))
        context.set_default_timeout(TIMEOUT_MS)
        context.set_offline(url.startswith("file:"))
        page = context.new_page()

        def record_console_error(message):
            if message.type == "error" and not (expected_error and re.search(expected_error, message.text)):
                errors.append(message.text)

        page.on("console", record_console_error)
        page.on("pageerror", lambda error: errors.append(error.stack))
        page.on("dialog", lambda dialog: (errors.append(dialog.message), dialog.dismiss()))
        page.on(
            "request", lambda request: request.url.startswith((url, "data:", "blob:")) or errors.append(request.url)
        )
        page.goto(url + route)
        return page

    yield create_page
    for context in contexts:
        context.close()
    assert errors == []
