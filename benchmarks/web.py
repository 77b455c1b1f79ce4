"""API latency against a bare Starlette route, and the dashboard and report with 1,000 groups and a month of data.

The baseline is a route that returns a constant, served by uvicorn on the daemon's event loop. The month has 1,000
sensors at 15-minute intervals, a 4-hour window and 300 faults. Draw time runs from the start of navigation in Chromium,
with an empty cache, until the heat map and the map are painted. A sensor's page is timed on 10,000 hourly sensors.
"""

import asyncio
import http.client
import statistics
import tempfile
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import uvicorn
from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from benchmarks.harness import measure_best_time, report_comparison, report_figure
from streamdiv.daemon.codec import drop_unused_sensors, encode_readings
from streamdiv.detection.settings import DetectionSettings
from streamdiv.mqtt.embedded import find_free_port
from streamdiv.offline.scan import scan
from streamdiv.simulation import Fault, Scenario, Simulation
from streamdiv.store.journal import Entry
from streamdiv.web.report import write_report
from tests.brokers import run_embedded_broker_in_thread
from tests.daemon import helpers
from tests.web.browser import CHROMIUM, launch_browser
from tests.web.live_daemon import LiveDaemon, run_live_daemon

WINDOW = "4h"
VIEW_PATHS = ["/api/incidents", "/api/scores", "/api/sensors", "/api/distributions"]
DRAWN_SELECTOR = "main:has(.chart image) .chart .point"
WAIT_FOR_PAINT_JS = (
    "() => new Promise((done) => requestAnimationFrame(() => setTimeout(() => done(performance.now()))))"
)


def simulate_month() -> Simulation:
    kinds = ["offset", "noise", "stuck", "drift", "dropout"]
    faults = [
        Fault(kind=kinds[n % 5], groups=[1 + n * 37 % 1000], start=f"{100 + 2 * n}h", length="12h") for n in range(300)
    ]
    return Simulation(Scenario(groups=1000, sensors_per_group=1, period="15m", length="30d", faults=faults))


def inject_simulation(live: LiveDaemon, simulation: Simulation) -> None:
    for batch in simulation:
        entry = Entry("default", "readings", 0, encode_readings(drop_unused_sensors(batch)))
        live.run(helpers.inject_entries(live.daemon, [entry]))


def measure_latency(url: str, path: str, request_count: int = 200) -> float:
    """Return the median latency in seconds of `request_count` requests on one keep-alive connection."""
    connection = http.client.HTTPConnection(urlsplit(url).netloc)

    def send_request() -> None:
        connection.request("GET", path)
        response = connection.getresponse()
        assert response.read()
        assert response.status == 200

    return statistics.median(measure_best_time(send_request, repeats=1) for _ in range(request_count))


def measure_baseline_latency(live: LiveDaemon) -> float:
    async def return_constant(_: object) -> JSONResponse:
        return JSONResponse({"ok": True})

    async def run_baseline_server() -> float:
        app, port = Starlette(routes=[Route("/", return_constant)]), find_free_port()
        server = uvicorn.Server(uvicorn.Config(app, port=port, log_level="error", ws="none", lifespan="off"))
        server_task = asyncio.create_task(server.serve())
        await helpers.wait_until(lambda: server.started)
        seconds = await asyncio.to_thread(measure_latency, f"http://127.0.0.1:{port}", "/")
        server.should_exit = True
        await server_task
        return seconds

    return live.run(run_baseline_server())


async def measure_max_loop_delay(url: str) -> float:
    """Return the longest stall of the daemon's event loop, in seconds, while it serves uncached requests."""
    paths = [f"{path}?fresh={n}" for n in range(3) for path in ["/api/status", "/metrics", *VIEW_PATHS]]
    requests = asyncio.ensure_future(asyncio.to_thread(lambda: [measure_latency(url, path, 1) for path in paths]))
    max_delay = 0.0
    while not requests.done():
        start_time = time.perf_counter()
        await asyncio.sleep(0.001)
        max_delay = max(max_delay, time.perf_counter() - start_time)
    await requests
    return max_delay


def measure_draw_seconds(url: str, selector: str = DRAWN_SELECTOR) -> float:
    durations = []
    with launch_browser() as browser:
        for _ in range(3):
            with browser.new_context() as context:
                page = context.new_page()
                page.goto(url, wait_until="commit")
                page.wait_for_selector(selector, timeout=120_000)
                durations.append(page.evaluate(WAIT_FOR_PAINT_JS) / 1000)
    return min(durations)


def benchmark_small_site(directory: Path, broker: str) -> None:
    with run_live_daemon(directory, broker) as live:
        live.inject_readings(helpers.simulate_readings())
        baseline = measure_baseline_latency(live)
        for path in ["/healthz", "/api/status", "/metrics", *VIEW_PATHS]:
            report_comparison(
                f"GET {path}, 6 groups", measure_latency(live.url, path), "bare Starlette", baseline, unit="requests"
            )


def benchmark_dashboard(directory: Path, broker: str) -> None:
    with run_live_daemon(directory, broker, window=WINDOW) as live:
        inject_simulation(live, simulate_month())
        for path in ["/api/status", "/metrics", *VIEW_PATHS]:
            uncached_seconds = min(measure_latency(live.url, f"{path}?first={n}", 1) for n in range(2))
            report_figure(f"GET {path}, 1,000 groups, uncached", uncached_seconds * 1000, "ms")
        report_figure(
            "maximum event loop delay during uncached requests", live.run(measure_max_loop_delay(live.url)) * 1000, "ms"
        )
        if CHROMIUM:
            report_figure(
                "dashboard's overview drawn, 1,000 groups, a month", measure_draw_seconds(live.url), "s", at_most=2
            )


def benchmark_sensor_page(directory: Path, broker: str) -> None:
    simulation = Simulation(Scenario(groups=2500, sensors_per_group=4, period="1h", length="30d"))
    with run_live_daemon(directory, broker, window="1d") as live:
        inject_simulation(live, simulation)
        sensor = live.run(live.daemon.list_sensors("default"))[-1]
        url = f"{live.url}#/sensor/default/{sensor.group}/{sensor.name}"
        report_figure(
            "sensor's page drawn, 10,000 sensors, a month", measure_draw_seconds(url, ".chart .band"), "s", at_most=1
        )


def benchmark_report(path: Path) -> None:
    result = scan(simulate_month(), DetectionSettings(window=WINDOW), annotate=True)
    report_figure(
        f"report written, {len(result.incidents)} incidents",
        measure_best_time(partial(write_report, result, path)),
        "s",
    )
    report_figure("report's size, 1,000 groups, a month", path.stat().st_size / 1e6, "MB", at_most=15)
    if CHROMIUM:
        report_figure(
            "report's overview drawn, 1,000 groups, a month", measure_draw_seconds(path.as_uri()), "s", at_most=2
        )


def main() -> None:
    if not CHROMIUM:
        print("Chromium is not installed, so drawing is not timed.")
    with tempfile.TemporaryDirectory() as temporary_directory, run_embedded_broker_in_thread() as broker:
        benchmark_small_site(Path(temporary_directory, "small"), broker)
        benchmark_dashboard(Path(temporary_directory, "month"), broker)
        if CHROMIUM:
            benchmark_sensor_page(Path(temporary_directory, "sensor"), broker)
        benchmark_report(Path(temporary_directory, "report.html"))


if __name__ == "__main__":
    main()
