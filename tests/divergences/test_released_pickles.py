"""Each case of the fixture has a pickle from an earlier release, later points, and that release's scores for them."""

import lzma
import pickle
from pathlib import Path

import pytest

from streamdiv.divergences import DivergenceDrift

CASES = pickle.loads(lzma.decompress((Path(__file__).parent / "fixtures" / "released.pickle.xz").read_bytes()))


@pytest.mark.parametrize("name", CASES)
def test_released_pickle_continues_with_same_scores(name):
    model, scores = pickle.loads(CASES[name]["pickle"]), []
    assert type(model) is DivergenceDrift
    for point in CASES[name]["points"]:
        scores.append(model.score_one(point))
        model.learn_one(point)
    assert any(scores)
    assert scores == pytest.approx(CASES[name]["scores"], rel=1e-6)
