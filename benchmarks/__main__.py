"""Run every benchmark, each in its own process, and list the targets that were missed."""

import argparse
import ast
import os
import platform
import subprocess
import sys
import time
from importlib.metadata import version
from pathlib import Path
from typing import NamedTuple

from benchmarks.harness import MISSED
from streamdiv.numerics.simd import WIDTH

BENCHMARK_DIRECTORY = Path(__file__).parent


class Benchmark(NamedTuple):
    name: str
    title: str
    is_slow: bool


def find_benchmarks() -> dict[str, Benchmark]:
    """Return the modules that define `main`. They are parsed, not imported, since some need optional packages."""
    benchmarks = {}
    for path in sorted(BENCHMARK_DIRECTORY.glob("[!_]*.py")):
        module = ast.parse(path.read_text("utf-8"))
        if any(isinstance(node, ast.FunctionDef) and node.name == "main" for node in module.body):
            is_slow = any(ast.unparse(node) == "SLOW = True" for node in module.body)
            benchmarks[path.stem] = Benchmark(path.stem, (ast.get_docstring(module) or "").partition("\n")[0], is_slow)
    return benchmarks


def describe_machine() -> str:
    processor, cpuinfo = platform.processor() or platform.machine(), Path("/proc/cpuinfo")
    if cpuinfo.exists():
        models = (line.partition(":")[2].strip() for line in cpuinfo.read_text().splitlines() if "model name" in line)
        processor = next(models, processor)
    core_count = os.process_cpu_count()
    load = f", load {os.getloadavg()[0]:.1f}" if hasattr(os, "getloadavg") else ""
    libraries = ", ".join(f"{name} {version(name)}" for name in ("numpy", "numba", "scipy", "river", "duckdb"))
    hardware = f"{processor}, {32 * WIDTH}-bit vectors, {core_count} cores{load}"
    return f"{hardware}; {platform.system()}; Python {platform.python_version()}, {libraries}"


def run_benchmark(benchmark: Benchmark) -> tuple[list[str], bool]:
    """Run `benchmark` and stream its output. Return the lines that miss a target, and whether it exited with 0."""
    print(f"\n{benchmark.name}: {benchmark.title}", flush=True)
    start_time, misses = time.monotonic(), []
    command = [sys.executable, "-X", "utf8", "-u", "-m", f"benchmarks.{benchmark.name}"]
    with subprocess.Popen(command, cwd=BENCHMARK_DIRECTORY.parent, stdout=subprocess.PIPE, encoding="utf-8") as process:
        for line in process.stdout:
            print(line, end="", flush=True)
            if f"[{MISSED} " in line:
                misses.append(f"{benchmark.name}: {' '.join(line.split())}")
    print(f"({time.monotonic() - start_time:.0f} s)")
    return misses, process.returncode == 0


def main() -> None:
    benchmarks = find_benchmarks()
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help="run only these benchmarks")
    parser.add_argument("--all", action="store_true", help="include the slow benchmarks")
    parser.add_argument("--list", action="store_true", help="list the benchmarks and exit")
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(benchmarks):
        parser.error(f"unknown benchmark {min(unknown)!r}; choose from {', '.join(benchmarks)}")
    if arguments.list:
        for name, title, is_slow in benchmarks.values():
            print(f"{name:<16}{title}{' (slow)' * is_slow}")
        return
    names = arguments.names or [name for name, _, is_slow in benchmarks.values() if arguments.all or not is_slow]
    print(describe_machine())
    results = {name: run_benchmark(benchmarks[name]) for name in names}
    misses = [miss for lines, _ in results.values() for miss in lines]
    print(f"\nTargets missed: {len(misses)}", *misses, sep="\n")
    if not arguments.names and (skipped := [name for name in benchmarks if name not in names]):
        print(f"Skipped without --all: {', '.join(skipped)}")
    if failed := [name for name, (_, succeeded) in results.items() if not succeeded]:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
