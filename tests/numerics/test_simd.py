import os
import subprocess
import sys
from pathlib import Path

import numba
import numpy as np

from streamdiv.numerics import simd


@numba.njit
def compute_exp2_and_log2(values, count):
    out = np.full((2, len(values)), -1, np.float32)
    for i in range(0, count, simd.WIDTH):
        vector = simd.load_masked(values, (i,), count - i)
        simd.store_masked(out, (0, i), count - i, simd.exp2(vector))
        simd.store_masked(out, (1, i), count - i, simd.log2(vector))
    return out


def test_exp2_is_accurate_and_underflows_to_zero():
    values = np.linspace(-63.9, 120, 5001, dtype=np.float32)
    np.testing.assert_allclose(compute_exp2_and_log2(values, 5001)[0], np.exp2(values.astype(float)), rtol=5e-7)
    assert not compute_exp2_and_log2(np.float32([-64, -1e30, -np.inf]), 3)[0].any()


def test_log2_is_accurate():
    values = np.geomspace(1e-37, 1e37, 5001).astype(np.float32)
    np.testing.assert_allclose(
        compute_exp2_and_log2(values, 5001)[1], np.log2(values.astype(float)), rtol=2e-7, atol=1e-6
    )


def test_masked_store_does_not_write_beyond_count():
    assert compute_exp2_and_log2(np.ones(32, np.float32), 19)[1].tolist() == [0] * 19 + [-1] * 13


def test_load_or_nan_pads_with_nan():
    @numba.njit
    def load_three(values):
        out = np.zeros(simd.WIDTH, np.float32)
        simd.store_masked(out, (0,), simd.WIDTH, simd.load_or_nan(values, (0,), 3))
        return out

    np.testing.assert_array_equal(load_three(np.ones(32, np.float32)), [1] * 3 + [np.nan] * (simd.WIDTH - 3))


def test_baseline_target_has_four_lanes_and_passes_the_kernel_tests():
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    tests = Path(__file__).parents[1]
    paths = [tests / "numerics/test_robust.py", tests / "detection/prediction/test_regression.py"]
    script = "import sys, pytest; from streamdiv.numerics.simd import WIDTH; sys.exit(WIDTH != 4 or pytest.main())"
    process = subprocess.run(
        [sys.executable, "-c", script, *paths], env=environment, capture_output=True, text=True, check=False
    )
    assert process.returncode == 0, process.stdout + process.stderr
