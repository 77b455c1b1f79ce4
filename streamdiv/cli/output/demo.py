"""The output of `demo`: a log of injected faults and alerts above a live chart of the scores."""

import math
import textwrap
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from rich.console import Console, RenderableType
from rich.live import Live
from rich.table import Table
from rich.text import Text

from streamdiv.cli.output.evaluation import format_event_result
from streamdiv.cli.output.simulation import format_fault
from streamdiv.core.alerts import Alert
from streamdiv.core.layout import DEFAULT_SITE
from streamdiv.core.times import to_datetime, to_micros
from streamdiv.detection.results import Output, Tick
from streamdiv.offline.evaluation.alert_intervals import AlertIndex
from streamdiv.offline.evaluation.events import convert_to_events
from streamdiv.simulation import Simulation

_BAR_CHARACTERS = "▁▂▃▄▅▆▇█"
_STATUS_LABELS = {
    "firing": ("found", "bold red"),
    "updated": ("updated", "yellow"),
    "resolved": ("resolved", "green"),
}
_MIN_CHART_TICKS, _MAX_CHART_TICKS = 10, 200
_CHART_LABEL_WIDTH = 24
_MIN_TEXT_WIDTH = 20


class DemoView:
    def __init__(self, simulation: Simulation, window: timedelta) -> None:
        self._simulation, self._window = simulation, window
        self._stdout, self._stderr = Console(highlight=False), Console(stderr=True)
        self._live = Live(console=self._stdout, auto_refresh=False)
        self._pending_faults = deque(sorted(simulation.truth, key=lambda fault: fault.start))
        self._alerts: list[Alert] = []
        self._ticks: deque[Tick] = deque(maxlen=_MAX_CHART_TICKS)
        self._event_time = simulation.start
        self._reading_counts: tuple[int, int] | None = None

    def show_compile_status(self) -> AbstractContextManager[object]:
        message = "Preparing."
        if not self._stderr.is_terminal:
            self._stderr.print(message)
        return self._stderr.status(message)

    def print_introduction(self, dashboard_url: str, broker_url: str) -> None:
        self._print_line(f"{self._simulation.scenario.description}.")
        self._print_line(f"Dashboard: {dashboard_url}", "bold")
        self._print_line(f"Alerts:    streamdiv watch --broker {broker_url}")
        self._print_line("The detector receives only the readings. The warm-up is played at high speed.\n")

    @contextmanager
    def show_live_chart(self) -> Iterator[None]:
        """Show the chart if standard output is a terminal. Print the summary on exit, also after an interrupt."""
        if self._stdout.is_terminal:
            self._live.start()
        try:
            yield
        finally:
            self._live.stop()
            self._print_summary()

    def print_stay_notice(self, dashboard_url: str) -> None:
        self._print_line(f"\nHealthy readings continue. The incidents are at {dashboard_url} (Ctrl-C stops).", "bold")

    def set_reading_counts(self, published_count: int, accepted_count: int) -> None:
        self._reading_counts = published_count, accepted_count

    def show_output(self, output: Output) -> None:
        for alert in output.alerts:
            self._advance_time(time := to_micros(alert.time))
            self._alerts.append(alert)
            self._print_event(time, *_STATUS_LABELS[alert.status], alert.summary)
        if output.ticks:
            self._ticks += output.ticks
            self._advance_time(output.ticks[-1].time)
            if self._live.is_started:
                self._live.update(self._render_chart(), refresh=True)

    def _advance_time(self, time: int) -> None:
        """Print the faults that start at or before `time`."""
        self._event_time = max(self._event_time, time)
        while self._pending_faults and self._pending_faults[0].start <= self._event_time:
            fault = self._pending_faults.popleft()
            self._print_event(fault.start, "injected", "cyan", format_fault(fault, self._simulation.scenario))

    def _print_event(self, time: int, label: str, style: str, text: str) -> None:
        prefix = Text.assemble(f"{to_datetime(time):%H:%M}  ", (f"{label:<9}", style))
        if self._stdout.is_terminal:
            lines = textwrap.wrap(text, max(self._stdout.width - len(prefix), _MIN_TEXT_WIDTH))
            text = f"\n{' ' * len(prefix)}".join(lines)
        self._stdout.print(prefix + text, soft_wrap=True)

    def _print_line(self, text: str, style: str = "") -> None:
        self._stdout.print(Text(text, style), soft_wrap=True)

    def _render_chart(self) -> RenderableType:
        latest = self._ticks[-1]
        ticks = list(self._ticks)[-max(self._stdout.width - _CHART_LABEL_WIDTH, _MIN_CHART_TICKS) :]
        score_history = [dict(zip(tick.groups, tick.scores, strict=True)) for tick in ticks]
        caption = "learning" if all(map(math.isnan, latest.scores)) else "each group's score; 1 is the alert threshold"
        chart = Table.grid(padding=(0, 1), expand=True)
        chart.title, chart.title_justify = f"\n{to_datetime(self._event_time):%H:%M}  {caption}", "left"
        chart.add_column(no_wrap=True)
        chart.add_column(justify="right", min_width=5)
        chart.add_column(no_wrap=True, ratio=1)
        for group, score in zip(latest.groups, latest.scores, strict=True):
            bars = Text.assemble(*(_render_bar(scores.get(group, math.nan)) for scores in score_history))
            _, style = _render_bar(score)
            chart.add_row(Text(group), Text("–" if math.isnan(score) else f"{score:.1f}", style), bars)
        return chart

    def _print_summary(self) -> None:
        scenario = self._simulation.scenario
        alert_indexes = {scenario.site or DEFAULT_SITE: AlertIndex(self._alerts, self._window)}
        faults = [fault for fault in self._simulation.truth if fault.start <= self._event_time]
        results = [event.match_alerts(alert_indexes) for event in convert_to_events(faults)]
        found_count = sum(bool(result.incidents) for result in results)
        false_ids = {alert.id for alert in self._alerts}.difference(*(result.incidents for result in results))
        self._print_line(
            f"\nFaults injected: {len(faults)}. Found: {found_count}. False incidents: {len(false_ids)}.", "bold"
        )
        for fault, result in zip(faults, results, strict=True):
            self._print_line(f"  {format_fault(fault, scenario)}")
            self._print_line(f"    {format_event_result(result)}", "green" if result.incidents else "red")
        if self._reading_counts:
            published_count, accepted_count = self._reading_counts
            style = "" if accepted_count == published_count else "bold red"
            self._print_line(f"Readings published: {published_count:,}. Accepted: {accepted_count:,}.", style)


def _render_bar(score: float) -> tuple[str, str]:
    """Return the character and style for `score`. A score of 1 has half the full height."""
    if math.isnan(score):
        return "·", "dim"
    height = int(len(_BAR_CHARACTERS) * max(score, 0) / (1 + max(score, 0)))
    return _BAR_CHARACTERS[min(height, len(_BAR_CHARACTERS) - 1)], "red" if score >= 1 else "blue"
