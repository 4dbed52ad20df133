"""The precision of sums over index ranges."""

import numpy as np
import pytest

from hazardry.numerics.range_sums import RangeSums


@pytest.mark.parametrize("size", [1, 2, 7, 64, 100])
def test_range_sums_retain_relative_precision(size):
    rng = np.random.default_rng(size)
    first, last = np.sort(rng.integers(0, size + 1, (2, 60)), axis=0)
    is_in_range = (first[:, None] <= np.arange(size)) & (np.arange(size) < last[:, None])
    sums = RangeSums(first, last, size, shares_starts=False)
    by_row, by_index = (np.exp(rng.uniform(-200, 200, count)) for count in (60, size))
    np.testing.assert_allclose(sums.sum_over_rows(by_row), by_row @ is_in_range, rtol=1e-13)
    np.testing.assert_allclose(sums.sum_over_indices(by_index), is_in_range @ by_index, rtol=1e-13)
