"""Timing and reporting for all benchmarks. Each figure is reported with a baseline from the same run, or a target."""

import os
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path

MISSED = "MISSES"


def measure_best_time(
    function: Callable[[], object], repeats: int = 3, clock: Callable[[], float] = time.perf_counter
) -> float:
    """Return the minimum seconds over `repeats` calls, which excludes compilation and most background load."""
    durations = []
    for _ in range(repeats):
        start_time = clock()
        function()
        durations.append(clock() - start_time)
    return min(durations)


def read_child_cpu_time() -> float:
    """Return the CPU seconds of all subprocesses that have ended. Windows does not count them, so it gets wall time."""
    times = os.times()
    return time.perf_counter() if os.name == "nt" else times.children_user + times.children_system


def run_cli(*arguments: str | Path, env: Mapping[str, str] | None = None) -> str:
    """Run `python -m streamdiv` with `arguments` in a subprocess, and return its standard output."""
    command = [sys.executable, "-m", "streamdiv", *map(str, arguments)]
    process = subprocess.run(command, capture_output=True, text=True, env=env, check=False)
    if process.returncode:
        raise RuntimeError(f"{' '.join(command)} failed:\n{process.stderr}")
    return process.stdout


def report_comparison(
    case: str,
    seconds: float,
    baseline_name: str,
    baseline_seconds: float,
    *,
    count: float = 1,
    unit: str = "calls",
    target: float | None = None,
) -> None:
    """Print both rates and the speedup over the baseline, given the seconds that each took for `count` of `unit`."""
    speedup = baseline_seconds / seconds
    verdict = "" if target is None else _format_verdict(speedup >= target, f"≥ {target:g}×")
    rates = (
        f"{_format_number(count / seconds)} {unit}/s",
        f"{baseline_name} {_format_number(count / baseline_seconds)}/s",
    )
    print(f"{case:<58} {rates[0]:>20}  {speedup:8.2f}× {rates[1]}{verdict}", flush=True)


def report_figure(
    case: str, value: float, unit: str = "", *, at_most: float | None = None, at_least: float | None = None
) -> None:
    """Print `value`, and whether it meets the bounds `at_most` and `at_least`."""
    verdict = "" if at_most is None else _format_verdict(value <= at_most, f"≤ {at_most:g}")
    verdict += "" if at_least is None else _format_verdict(value >= at_least, f"≥ {at_least:g}")
    print(f"{case:<58} {f'{_format_number(value)} {unit}':>20}{verdict}", flush=True)


def _format_verdict(is_met: bool, target: str) -> str:
    return f"  [{'meets' if is_met else MISSED} {target}]"


def _format_number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
