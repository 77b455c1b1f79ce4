"""Progress reporting on standard error."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

LABEL_WIDTH = 12
_FIRST_LINE_DELAY_SECONDS = 5
_LINE_INTERVAL_SECONDS = 10


@contextmanager
def show_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Yield a callback that takes the completed fraction. A terminal gets a bar, any other stream periodic lines."""
    if not sys.stderr.isatty():
        yield _create_line_reporter(label)
        return
    from rich.console import Console
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True) as progress:
        task = progress.add_task(label, total=1)
        yield lambda fraction: progress.update(task, completed=fraction)


def _create_line_reporter(label: str) -> Callable[[float], None]:
    next_line_time = time.monotonic() + _FIRST_LINE_DELAY_SECONDS

    def report_progress(fraction: float) -> None:
        nonlocal next_line_time
        if time.monotonic() >= next_line_time:
            next_line_time = time.monotonic() + _LINE_INTERVAL_SECONDS
            print(f"{label:<{LABEL_WIDTH}}{fraction:.0%}", file=sys.stderr, flush=True)

    return report_progress
