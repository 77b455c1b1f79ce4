"""The demo: a simulator publishes to an embedded broker, and the daemon of `streamdiv run` subscribes to it."""

import asyncio
import signal
import tempfile
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import AsyncExitStack, suppress
from datetime import timedelta
from pathlib import Path

from streamdiv.cli.output.demo import DemoView
from streamdiv.core.readings import Readings
from streamdiv.core.times import to_micros
from streamdiv.daemon.service import Daemon
from streamdiv.daemon.settings import RunSettings
from streamdiv.daemon.tasks import cancel_tasks
from streamdiv.detection.detector import Detector
from streamdiv.detection.results import Output
from streamdiv.detection.settings import FeatureSettings
from streamdiv.mqtt.embedded import run_embedded_broker
from streamdiv.mqtt.publisher import publish_readings
from streamdiv.offline.scan import scan_site
from streamdiv.simulation import Scenario, Simulation
from streamdiv.web.server import serve_http
from streamdiv.web.settings import WebSettings

_PERIODS_PER_WINDOW = 30
_UNBOUNDED_LENGTH = timedelta(days=36_525)

# Messages per second in each phase. The embedded broker sustains about 2,000 on a dedicated core.
_WARMUP_RATE = 1200
_FAULT_RATE = 500
_IDLE_RATE = 24

_POLL_INTERVAL_SECONDS = 0.1
_STALL_TIMEOUT_SECONDS = 60.0
"""If the daemon accepts no reading for this long, the demo reports the shortfall instead of hanging."""


class Demo:
    def __init__(
        self, scenario: Scenario, web: WebSettings, *, allow_free_port: bool = True, rate_multiplier: float = 1
    ) -> None:
        """With `allow_free_port`, the dashboard binds a free port if the one in `web` is in use."""
        self._simulation = Simulation(scenario)
        self._web, self._allow_free_port = web, allow_free_port
        self._window = _PERIODS_PER_WINDOW * scenario.period
        self._rate_multiplier = rate_multiplier
        self._view = DemoView(self._simulation, self._window)
        self._is_scenario_scored = False
        self._scenario_finished = asyncio.Event()

    def precompile(self) -> None:
        """Compile the detector up front. Otherwise readings queue behind the compiler, and so does Ctrl-C."""
        with self._view.show_compile_status():
            scan_site(self._simulation, Detector(window=self._window))

    async def run(self, *, stay: bool) -> None:
        """Run until the scenario is scored or, with `stay`, until SIGTERM or SIGINT."""
        loop, task = asyncio.get_running_loop(), asyncio.current_task()
        assert task is not None
        previous_handler = signal.signal(signal.SIGTERM, lambda *_: loop.call_soon_threadsafe(task.cancel))
        try:
            with suppress(asyncio.CancelledError):  # asyncio also turns SIGINT into a cancellation
                await self._run_services(stay)
        finally:
            signal.signal(signal.SIGTERM, previous_handler)

    async def _run_services(self, stay: bool) -> None:
        async with AsyncExitStack() as stack:
            state_directory = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="streamdiv-demo-")))
            settings = self._build_settings(await stack.enter_async_context(run_embedded_broker()), state_directory)
            daemon = Daemon(settings, layout=self._simulation.layout, on_output=self._handle_output)
            await stack.enter_async_context(daemon)
            dashboard_url = await stack.enter_async_context(
                serve_http(daemon, self._web, allow_free_port=self._allow_free_port)
            )
            self._view.print_introduction(dashboard_url, str(settings.messages.address))
            publisher = asyncio.create_task(publish_readings(settings.messages, self._generate_batches(daemon)))
            services = [publisher, asyncio.create_task(daemon.wait())]
            finished = asyncio.create_task(self._scenario_finished.wait())
            stack.push_async_callback(cancel_tasks, *services, finished)
            with self._view.show_live_chart():
                await _wait_for_first(finished, *services)
            if stay:
                self._view.print_stay_notice(dashboard_url)
                await _wait_for_first(*services)

    def _build_settings(self, broker_url: str, state_directory: Path) -> RunSettings:
        """Ignore the environment, so that simulated alerts cannot reach the user's real sinks."""
        features = self._simulation.scenario.features
        units = {name: FeatureSettings(unit=feature.unit) for name, feature in features.items()}
        return RunSettings.from_keys(
            broker=broker_url, state=state_directory, window=self._window, features=units, watch_drops=False
        )

    async def _generate_batches(self, daemon: Daemon) -> AsyncIterator[Readings]:
        """Yield the readings of all phases as one stream, so that they are published on one connection."""
        simulation, window = self._simulation, to_micros(self._window)
        batches = Simulation(simulation.scenario.copy_with_length(_UNBOUNDED_LENGTH)).generate_batches(steps=1)
        warmup_end = min(fault.start for fault in simulation.truth) - window
        published_count = 0
        for end_time, rate in (warmup_end, _WARMUP_RATE), (simulation.end + window, _FAULT_RATE):
            async for readings in self._limit_rate(_take_until(batches, end_time), rate):
                yield readings
                published_count += len(readings)
        self._view.set_reading_counts(published_count, await self._wait_until_processed(daemon, published_count))
        self._scenario_finished.set()
        # Healthy readings continue, or a demo that stays would report the site as silent.
        async for readings in self._limit_rate(batches, _IDLE_RATE):
            yield readings

    async def _limit_rate(self, batches: Iterator[Readings], messages_per_second: float) -> AsyncIterator[Readings]:
        due_time = time.monotonic()
        for readings in batches:
            due_time += len(readings) / (messages_per_second * self._rate_multiplier)
            await asyncio.sleep(due_time - time.monotonic())
            yield readings

    async def _wait_until_processed(self, daemon: Daemon, published_count: int) -> int:
        """Wait until `daemon` has accepted `published_count` readings and scored them. Return the accepted count."""
        accepted_count = 0
        with suppress(TimeoutError):
            async with asyncio.timeout(_STALL_TIMEOUT_SECONDS) as timeout:
                while accepted_count < published_count or not self._is_scenario_scored:
                    await asyncio.sleep(_POLL_INTERVAL_SECONDS)
                    previous_count, accepted_count = accepted_count, (await daemon.get_status()).readings.accepted
                    if accepted_count > previous_count:
                        timeout.reschedule(asyncio.get_running_loop().time() + _STALL_TIMEOUT_SECONDS)
        return accepted_count

    def _handle_output(self, site: str, output: Output) -> None:
        self._view.show_output(output)
        if output.ticks and output.ticks[-1].time >= self._simulation.end:
            self._is_scenario_scored = True


def _take_until(batches: Iterator[Readings], end_time: int) -> Iterator[Readings]:
    """Yield up to and including the first batch that reaches `end_time`, leaving the rest in `batches`."""
    for readings in batches:
        yield readings
        if readings.time[-1] >= end_time:
            return


async def _wait_for_first(*tasks: asyncio.Task[object]) -> None:
    """Wait until one of `tasks` is done, and raise its exception if it failed."""
    done, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    for task in done:
        task.result()
