import numpy as np
import pytest

from streamdiv.numerics.robust import compute_quantile, compute_small_median, sort_by_rank
from streamdiv.numerics.simd import WIDTH

RNG = np.random.default_rng(0)
SAMPLES = {
    "normal": RNG.normal(size=200),
    "ascending": np.arange(200),
    "tied": RNG.integers(0, 3, 200),
    "constant": np.ones(200),
    "adjacent floats": 1 + RNG.integers(0, 2, 200) * np.finfo(np.float32).eps,
    "wide": RNG.choice([-1, 1], 200) * 10 ** RNG.uniform(-38, 38, 200),
}
COUNTS = 1, 2, 3, 4, 7, 8, 9, 16, 17, 199


@pytest.fixture(params=SAMPLES)
def values(request):
    return SAMPLES[request.param].astype(np.float32)


@pytest.mark.parametrize("fraction", [0, 0.5, 0.6, 1])
def test_quantile_equals_numpy(values, fraction):
    expected = [np.quantile(values[:count].astype(float), fraction) for count in COUNTS]
    assert [compute_quantile(values, count, float(fraction)) for count in COUNTS] == pytest.approx(expected, rel=1e-12)


def test_quantile_allows_infinities():
    values = np.float32([np.inf, 3, -np.inf, 1, -np.inf, 2, np.inf])
    assert [compute_quantile(values, 7, fraction) for fraction in (0.0, 0.5, 1.0)] == [-np.inf, 2, np.inf]


def test_small_median_ignores_nan(values):
    values[1::3] = np.nan
    expected = [np.nanmedian(values[:count]) for count in range(1, 17)]
    assert [compute_small_median(values[:count]) for count in range(1, 17)] == pytest.approx(expected)
    assert np.isnan(compute_small_median(values[1:2]))


def test_sort_by_rank_equals_numpy(values):
    out = np.zeros(len(values), np.float32)
    for count in COUNTS:
        sort_by_rank(np.pad(values, (0, 2 * WIDTH)), count, out)
        np.testing.assert_array_equal(out[:count], np.sort(values[:count]))
