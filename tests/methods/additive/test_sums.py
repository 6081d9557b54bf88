"""Sums over rows, against their dense formulas."""

import numpy as np
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

from tests.internals import LabelSums, matrix, select_fraction


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("label_count", [3, 60, 400])
def test_label_sums_match_a_dense_product(rng, label_count):
    """Few labels have dense sums. With many, chunks wait to be added."""
    x = rng.normal(size=(500, 20)) * (rng.random((500, 20)) < 0.1)
    labels, weights = rng.integers(label_count, size=500), rng.random(500)
    sums = LabelSums(label_count, 20, np.count_nonzero(x))
    for rows in np.split(np.arange(500), 10):
        sums.add_rows(scipy.sparse.csr_array(x[rows]), labels[rows], weights[rows])
    expected = (labels == np.arange(label_count)[:, None]) * weights @ x
    for span in slice(0, label_count), slice(1, 3):
        assert_allclose(sums.select_sums(span) @ np.eye(20), expected[span], atol=1e-12)


@pytest.mark.parametrize("block_size", [1, 3, 4, 10])
def test_gram_of_eliminated_levels_matches_a_dense_product(rng, block_size):
    dense_count, size = 6, 6 + 3 * block_size
    starts = dense_count + block_size * rng.integers(3, size=(300, 1))
    columns = np.hstack([np.tile([1, 2, 3, 4, 5], (300, 1)), starts + np.arange(block_size)])
    values, w, x = rng.normal(size=columns.shape), rng.random(300), np.zeros((300, size))
    np.put_along_axis(x, columns, values, axis=1)
    rows = matrix.SparseRows(columns.astype(np.uint32), values, 4, np.array([0, 300]), dense_count)
    sums = np.zeros((1, size, dense_count + block_size))
    matrix.DesignMatrix(rows).add_half_gram(w, sums)

    blocks = sums[0, dense_count:, dense_count:].reshape(3, block_size, block_size)
    half = scipy.linalg.block_diag(np.zeros((dense_count, dense_count)), *blocks)
    half[:, :dense_count] = sums[0, :, :dense_count]
    assert_allclose(half + half.T, x.T * w @ x, atol=1e-10)


def test_a_repeated_row_does_not_change_which_others_are_sampled(rng):
    values = rng.random(1000)
    expected = select_fraction([values], 0.3)
    actual = select_fraction([np.append(values, values[0])], 0.3)
    assert_array_equal(np.sort(actual[actual > 0]), expected[expected > 0])
    assert len(expected) == pytest.approx(300, abs=50)
