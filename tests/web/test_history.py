import json

import numpy as np
import pandas as pd
import pytest

from streamdiv.core.times import DAY
from streamdiv.web.history import build_history_view, compute_decimals
from streamdiv.web.responses import encode_json
from tests.web.scenarios import make_random_rows


def build_table(rows, points):
    return pd.DataFrame(json.loads(encode_json(build_history_view("t1", "heat", rows, points))))


def test_short_history_has_every_row_and_the_annotated_columns():
    rows = make_random_rows(50, seed=0)
    table = build_table(rows, points=50)
    assert {"time", "sensor", "feature", "value", "expected", "lower", "upper", "flag", "check"} < set(table)
    assert table["time"][:2].tolist() == ["1970-01-01T00:00:00Z", "1970-01-01T00:01:00Z"]
    np.testing.assert_array_equal(table["value"], rows["value"])
    np.testing.assert_allclose(table["expected"], rows["expected"], atol=0.01)
    assert build_table(rows[:0], points=50).empty


@pytest.mark.parametrize("points", [30, 500, 20_000])
def test_history_keeps_its_ends_a_spike_and_only_the_real_gap(points):
    rows = make_random_rows(10_000, seed=0)
    rows["value"][1234] = rows["scored_value"][1234] = 1e6
    rows["time"][7000:] += 100 * DAY
    table = build_table(rows, points)
    assert len(table) <= points
    assert table["value"].max() == 1e6
    times = pd.to_datetime(table["time"]).dt.as_unit("us").astype(int)
    assert times.iloc[[0, -1]].tolist() == rows["time"][[0, -1]].tolist()
    assert times[table["after_gap"]].tolist() == [times[times >= rows["time"][7000]].min()]


def test_scored_value_is_present_only_if_it_differs_from_the_value():
    rows = make_random_rows(20, seed=0)
    rows["scored_value"] = rows["value"]
    assert build_history_view("t1", "heat", rows, 100)["scored_value"] is None
    rows["scored_value"] = 2
    assert build_history_view("t1", "heat", rows, 100)["scored_value"] == [2] * 20


@pytest.mark.parametrize(
    ("values", "decimals"), [([101_325.0, 101_325.2, 101_325.1], 3), ([0.002, 0.004, 9e9, 0.001, 0.003], 5), ([], 2)]
)
def test_decimals_follow_the_steps_of_a_series(values, decimals):
    assert compute_decimals(np.array(values)) == decimals
