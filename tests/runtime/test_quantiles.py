"""The compiled quantile, against NumPy's."""

import numpy as np
import pytest

from tests.internals import entry_point, pointer, select_quantile


@pytest.mark.slow
def test_matches_numpy_on_random_tied_and_sorted_values():
    @entry_point
    def compute_quantile(values, fraction, workspace):
        return select_quantile(pointer(values, 0), len(values), fraction, pointer(workspace, 0))

    rng = np.random.default_rng(0)
    for n in *range(1, 40), 1000:
        sample = rng.standard_normal(n)
        for values in sample, sample.round(), np.sort(sample), np.zeros(n):
            for fraction in 0.0, 0.5, 0.75, 1.0:
                expected = pytest.approx(np.quantile(values, fraction, method="midpoint"))
                assert compute_quantile(values, fraction, np.empty(n)) == expected
                assert compute_quantile(copy := values.copy(), fraction, copy) == expected
