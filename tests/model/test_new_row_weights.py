"""`interval(kind="prediction", weights=)`."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsmooth as fs
from tests.simulations import SMOOTHERS

CASES = [(method, 1) for method in (*SMOOTHERS, fs.linear_regression)]
CASES += [(fs.local_polynomial, 2), (fs.linear_regression, 2)]


def fit_weighted_rows(method, column_count):
    """The noise has the standard deviation 1/√w, with w = 400 on the right and 25 on the left."""
    rng = np.random.default_rng(0)
    x = rng.random((1500, column_count))
    w = np.where(x[:, 0] > 0.5, 400.0, 25.0)
    return method(x, x.sum(axis=1) + rng.standard_normal(len(x)) / np.sqrt(w), weights=w)


@pytest.mark.parametrize(("method", "column_count"), CASES)
def test_weights_set_the_noise_of_new_rows(method, column_count):
    fit = fit_weighted_rows(method, column_count)
    points = np.array([[0.85, 0.5], [0.15, 0.5]])[:, :column_count]
    for weights, expected_sd in (None, [0.05, 0.2]), ([1, 4], [1, 0.5]), (4, [0.5, 0.5]):
        lower, upper = fit.interval(points, kind="prediction", weights=weights)
        assert_allclose((upper - lower) / (2 * 1.96), expected_sd, rtol=0.25)


def test_weights_are_broadcast_and_checked():
    fit = fit_weighted_rows(fs.smoothing_spline, 1)
    lower, _ = fit.interval(0.5, kind="prediction", weights=[1, np.nan, 4])
    assert np.isnan(lower[1])
    assert lower[0] < lower[2] == fit.interval(0.5, kind="prediction", weights=4)[0]
    for weights in 0, -1, np.inf, [1, 2, 3]:
        with pytest.raises(ValueError, match="weights"):
            fit.interval([0.2, 0.5], kind="prediction", weights=weights)
    with pytest.raises(ValueError, match="kind='prediction'"):
        fit.interval(0.5, weights=1)
