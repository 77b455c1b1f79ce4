import numpy as np
import pytest

from streamdiv import divergence

TIE_TRANSFORMS = {
    "rounded to half a deviation": lambda x: np.round(2 * x) / 2,
    "one axis rounded": lambda x: np.c_[x[:, :1].round(), x[:, 1:]],
    "rounded, then converted": lambda x: (x.round(1) * 1.8 + 32).astype("f4"),
    "rounded, with arithmetic noise": lambda x: (x.round() / 10 + x * 0.3 + 5) - x * 0.3,
    "clipped at zero": lambda x: np.maximum(x, 0),
    "one axis constant": lambda x: np.c_[x, np.full(len(x), 7.0)],
}


@pytest.mark.parametrize("d", [1, 2, 3])
@pytest.mark.parametrize("name", TIE_TRANSFORMS)
def test_kl_within_one_distribution_is_near_zero(name, d):
    x, y = map(TIE_TRANSFORMS[name], np.random.default_rng(d).normal(size=(2, 2000, d)))
    assert abs(divergence(x, y, "kl", raw=True)) < 0.1


@pytest.mark.parametrize("d", [1, 3])
def test_repeated_readings_give_much_lower_kl_than_a_shift(d):
    x, y = np.random.default_rng(0).normal(size=(2, 400, d)).repeat(8, axis=1)
    assert divergence(x, y, "kl") < 0.3 < 1 < divergence(x, y + 2, "kl")


@pytest.mark.parametrize("resolution", ["auto", 0.5])
def test_kl_of_a_shift_survives_rounding(resolution):
    x, y = np.round(2 * np.random.default_rng(0).normal([[0], [1]], 1, (2, 5000))) / 2
    assert divergence(x, y, "kl", resolution=resolution) == pytest.approx(0.5, abs=0.07)


def test_estimate_is_deterministic_and_independent_of_row_order():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 300, 2)).round()
    assert divergence(x, y, raw=True) == divergence(rng.permutation(x), rng.permutation(y), raw=True)


@pytest.mark.parametrize("kind", ["l2", "kl", "renyi", "hellinger"])
def test_constant_samples_diverge_only_if_they_differ(kind):
    pressure = np.full(1000, 101_325.0)
    assert divergence(pressure, pressure.copy(), kind) == 0
    assert 0.9 < divergence(pressure, pressure + 5, kind) < np.inf


def test_constant_sample_uses_the_resolution_of_the_other_sample():
    two_valued = np.repeat([20.0, 20.1], [800, 200])
    assert divergence(np.full(1000, 20.0), two_valued, "kl") == pytest.approx(-np.log(0.8), abs=0.1)


def test_different_constants_with_a_common_outlier_remain_separated():
    assert divergence([21.0] * 59 + [-999], [25.0] * 59 + [-999], "hellinger") > 0.9
