import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from streamdiv.numerics.thinning import MAX_ROWS_PER_BIN, select_peak_rows
from tests.web.scenarios import make_random_rows

random_cases = given(st.integers(0, 300), st.integers(1, 60), st.integers(0, 2**32 - 1))
quick = settings(max_examples=50, derandomize=True, deadline=None)


@quick
@random_cases
def test_every_bin_keeps_its_extremes_largest_deviation_and_worst_flag(row_count, bin_size, seed):
    rows, bins = make_random_rows(row_count, seed), np.arange(row_count) // bin_size
    selected = select_peak_rows(rows, bins)

    def compute_peaks(rows):
        values = rows["scored_value"].astype(float)
        deviations = np.abs(values - rows["expected"])
        return [np.nanmax(scores, initial=-np.inf) for scores in (values, -values, deviations)], rows["flag"].max(
            initial=2
        )

    for index in np.unique(bins):
        kept_rows = rows[selected[bins[selected] == index]]
        assert len(kept_rows) <= MAX_ROWS_PER_BIN
        assert compute_peaks(kept_rows) == compute_peaks(rows[bins == index])


@quick
@random_cases
def test_thinning_twice_equals_thinning_once(row_count, bin_size, seed):
    rows, bins = make_random_rows(row_count, seed), np.arange(row_count) // bin_size
    fine = select_peak_rows(rows, bins)
    coarse = fine[select_peak_rows(rows[fine], bins[fine] // 3)]
    np.testing.assert_array_equal(coarse, select_peak_rows(rows, bins // 3))
