"""The search for each row's piece of a margin, against `np.searchsorted`."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

from tests.internals import Margin, matrix

STARTS = {
    "even": lambda rng, count: np.arange(count, dtype=float),
    "random": lambda rng, count: rng.random(count),
    "skewed": lambda rng, count: np.exp(8 * rng.normal(size=count)),
    "tied": lambda rng, count: 1.0 * rng.integers(3, size=count),
    "constant": lambda rng, count: np.ones(count),
    "subnormal": lambda rng, count: 5e-324 * np.arange(count),
}


@pytest.mark.parametrize("piece_count", [1, 4, 5, 43, 512])
@pytest.mark.parametrize("name", STARTS)
def test_pieces_match_searchsorted_for_any_row_count(name, piece_count):
    rng = np.random.default_rng(0)
    starts = np.sort(STARTS[name](rng, piece_count))
    cubics = np.zeros((piece_count, 4, 1))
    margin = Margin(0, piece_count, starts, starts, np.arange(piece_count), cubics, 0.0)
    basis = matrix.TermBasis.from_products([[margin]])
    neighbours = [np.nextafter(starts, limit) for limit in (-np.inf, np.inf)]
    x = np.concatenate([[-np.inf, -1e300, 1e300, np.inf], starts, *neighbours, rng.random(50)])
    for points in x[:5], x:  # Only the longer call builds a guide table.
        columns = basis.evaluate_matrix(points[:, None]).rows.columns
        assert_array_equal(columns[:, 0], starts[1:].searchsorted(points, "right"))
