"""Launches the browser for the tests and the benchmark: Chromium, or Firefox if `FIREFOX` names its executable."""

import os
from contextlib import contextmanager

from playwright.sync_api import sync_playwright

from tests.brokers import find_program

CHROMIUM = os.environ.get("CHROMIUM") or find_program("chromium", "chromium-browser", "google-chrome")
FIREFOX = os.environ.get("FIREFOX")
_DISABLED_FEATURES = (
    # Each window would render its own toolbar and address bar as web pages, which costs more than most tests.
    *("InitialWebUI", "PreloadTopChromeWebUI", "WebUIOmniboxAimPopup", "WebUIOmniboxPopup", "WebUIReloadButton"),
    "SpareRendererForSitePerProcess",
    # This list replaces Playwright's, so it repeats those that use the network or delay input.
    *("AimEnabled", "HttpsUpgrades", "LensOverlay", "MediaRouter", "NetworkTimeServiceQuerying"),
    *("OptimizationHints", "PaintHolding", "PreconnectToSearch", "Translate"),
)
_LAUNCH_FLAGS = [
    *("--disable-gpu", "--disable-quic", "--disable-background-networking", "--disable-component-update"),
    f"--disable-features={','.join(_DISABLED_FEATURES)}",
]


@contextmanager
def launch_browser():
    with sync_playwright() as playwright:
        if FIREFOX:  # this channel drives an unpatched Firefox through WebDriver BiDi
            browser = playwright.firefox.launch(executable_path=FIREFOX, channel="moz-firefox")
        else:
            browser = playwright.chromium.launch(executable_path=CHROMIUM, args=_LAUNCH_FLAGS)
        try:
            yield browser
        finally:
            browser.close()
