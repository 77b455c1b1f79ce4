"""The first run compiles, with a second process to help."""

import gc
import os
import subprocess
import sys

from numba.core.dispatcher import Dispatcher

from streamdiv.detection.precompile import compile_tick_kernels
from streamdiv.simulation import Fault
from tests.detection.scenarios import run_detector, simulate_network


def signatures():
    return {kernel: list(kernel.signatures) for kernel in gc.get_objects() if issubclass(type(kernel), Dispatcher)}


def test_precompile_compiles_nothing_that_a_detector_would_not():
    run = run_detector(simulate_network(faults=[Fault(kind="offset", groups=[2], start="30h", length="3h", size=20)]))
    assert any(evidence.densities for evidence in run.evidence.values())
    before = signatures()
    compile_tick_kernels()
    assert signatures() == before


def test_only_the_first_run_says_that_it_compiles(tmp_path):
    # With one reading and no window, the kernels that a reading meets first are enough.
    program = """
from streamdiv import Detector, Readings
from streamdiv.cli.first_run import enable_parallel_compilation
enable_parallel_compilation()
Detector().update(Readings.from_rows([(0, "t17", {"temperature": 21.5})]))
"""
    cold = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}
    first, second = (
        subprocess.run([sys.executable, "-c", program], env=cold, capture_output=True, text=True, check=True)
        for _ in range(2)
    )
    assert first.stderr.count("compiling the detector") == 1
    assert second.stderr == ""
