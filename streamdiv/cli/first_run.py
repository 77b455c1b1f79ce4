"""The first run after installation compiles the detector. Numba uses one core, so a second process assists."""

import atexit
import logging
import subprocess
import sys
from contextlib import suppress

from streamdiv.detection import precompile
from streamdiv.detection.ingest.admission import admit_readings
from streamdiv.numerics.jit import register_compile_callback

log = logging.getLogger(__name__)


def _start_precompile_process() -> None:
    log.warning("compiling the detector, which only the first run waits for", extra={"event": "compiling"})
    command = [sys.executable, "-P", "-m", precompile.__name__]
    with suppress(OSError):  # this process then compiles every kernel itself
        atexit.register(subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL).kill)


def enable_parallel_compilation() -> None:
    """If the detector's first kernel is not cached, compile the later ones in a second process."""
    register_compile_callback(admit_readings, _start_precompile_process)
