"""The kernel decorators and their cache."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np
import pytest

import streamdiv
from streamdiv.numerics import jit
from streamdiv.numerics.robust import compute_asinh, compute_quantile

KERNEL_MODULE = """
from streamdiv.numerics.jit import kernel
from streamdiv.reexport import (
    LIMIT,
)

@kernel
def get_limit():
    return LIMIT
"""


def test_cache_is_invalidated_only_by_a_change_to_a_transitive_import(tmp_path):
    source = Path(streamdiv.__file__).parent
    package = shutil.copytree(source, tmp_path / "streamdiv", ignore=shutil.ignore_patterns("__pycache__"))
    (package / "example.py").write_text(KERNEL_MODULE)
    (package / "reexport.py").write_text("from streamdiv import limits\nLIMIT = limits.LIMIT\n")
    (package / "limits.py").write_text("LIMIT = 48\n")
    program = "from streamdiv.example import get_limit as f; print(f(), len(f.stats.cache_hits))"

    def run_program():
        env = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "cache")}
        return subprocess.check_output([sys.executable, "-B", "-c", program], cwd=tmp_path, env=env, text=True).split()

    assert run_program() == ["48", "0"]
    (package / "config.py").write_text("")
    assert run_program() == ["48", "1"]
    (package / "limits.py").write_text("LIMIT = 96\n")
    assert run_program() == ["96", "0"]


def test_internal_kernels_are_callable_from_python():
    assert compute_quantile(np.float32([5, 1, 3, 9]), 3, 0.25) == 2
    assert compute_asinh(0.0) == 0


def test_pinned_kernel_rejects_other_types_when_checked(monkeypatch):
    monkeypatch.setattr(jit, "_IS_CHECKED", True)
    read_first = jit.pin_signature(numba.njit(lambda values: values[0]))
    assert read_first(np.float32([1.5])) == 1.5
    assert read_first(np.float32([2.5, 1])) == 2.5
    with pytest.raises(TypeError, match="pinned to the signature"):
        read_first(np.int32([1]))
