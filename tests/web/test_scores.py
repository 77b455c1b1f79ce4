import base64

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdiv.core.times import DAY, SECOND
from streamdiv.detection.results import Tick
from streamdiv.web.scores import build_score_grid


def decode_grid_cells(grid):
    return np.frombuffer(base64.b64decode(grid["scores"]), "<f4").reshape(len(grid["groups"]), grid["columns"])


def test_short_history_is_not_downsampled():
    grid = build_score_grid([Tick(n * SECOND, ("b", "a"), np.array([n, np.nan])) for n in (5, 6, 7, 9)])
    assert (grid["groups"], grid["start"], grid["step"]) == (["a", "b"], 5000, 1000)
    np.testing.assert_array_equal(decode_grid_cells(grid), [[np.nan] * 5, [5, 6, 7, np.nan, 9]])


def test_late_ticks_are_assigned_to_the_column_of_their_time():
    ticks = [Tick(n * SECOND, ("a",), np.array([0.5])) for n in (1, 2)] + [Tick(SECOND, ("late",), np.array([3.0]))]
    np.testing.assert_array_equal(decode_grid_cells(build_score_grid(ticks)), [[0.5, 0.5], [3, np.nan]])


def test_long_gap_stays_within_max_cells():
    ticks = [Tick(time, ("a",), np.array([2.0])) for time in (0, SECOND, 2 * SECOND, 9000 * DAY)]
    assert build_score_grid(ticks, max_cells=100)["columns"] <= 100


@settings(max_examples=30, derandomize=True, deadline=None)
@given(st.integers(1, 400), st.integers(24, 90), st.integers(0, 2**32 - 1))
def test_downsampling_preserves_peaks(length, max_columns, seed):
    rng = np.random.default_rng(seed)
    times = np.cumsum(rng.choice([1, 1, 1, 7], length)) * SECOND
    scores = np.where(rng.random((length, 3)) < 0.2, np.nan, rng.pareto(1, (length, 3))).astype(np.float32)
    grid = build_score_grid(
        [Tick(int(t), ("a", "b", "c"), row) for t, row in zip(times, scores, strict=True)], 3 * max_columns
    )

    assert grid["columns"] <= max_columns
    columns = ((times / 1000 - grid["start"]) // grid["step"]).astype(int)
    expected = np.full((grid["columns"], 3), np.nan, np.float32)
    np.fmax.at(expected, columns, scores)
    np.testing.assert_array_equal(decode_grid_cells(grid).T, expected)
