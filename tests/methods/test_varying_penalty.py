"""The spline with a penalty for each gap, against a dense solve in values and slopes."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.internals import DF, LOO, Design, Points, SplineSmoother


def compute_dense_weights(x, w, lams, z):
    """The weights of y in f to f‴ at z, with the penalty lams[i] after the i-th unique x."""
    unique_x = np.unique(x)
    size, h = 2 * len(unique_x), np.diff(unique_x)
    design, penalty = np.eye(size)[2 * unique_x.searchsorted(x)], np.zeros((size, size))
    # A cubic's Taylor coefficients on each gap, from the values and slopes at its ends.
    cubics = [
        np.linalg.inv([[1, 0, 0, 0], [0, 1, 0, 0], [1, d, d * d, d**3], [0, 1, 2 * d, 3 * d * d]])
        for d in h
    ]
    for i, (d, cubic) in enumerate(zip(h, cubics, strict=True)):
        roughness = cubic[2:].T @ [[4 * d, 6 * d * d], [6 * d * d, 12 * d**3]] @ cubic[2:]
        penalty[2 * i : 2 * i + 4, 2 * i : 2 * i + 4] += lams[i] * roughness
    solution = np.linalg.solve(design.T * w @ design + penalty, design.T * w)
    result = []
    for point in z:
        i = min(unique_x.searchsorted(point, "right") - 1, len(h) - 1)
        taylor, poly = cubics[i] @ solution[2 * i : 2 * i + 4], np.polynomial.polynomial
        result.append(
            [poly.polyval(point - unique_x[i], poly.polyder(taylor, k)) for k in range(4)]
        )
    return np.swapaxes(result, 0, 1)


@pytest.mark.parametrize("tied", [False, True])
def test_matches_a_dense_solve(tied):
    rng = np.random.default_rng(0)
    unique_x = rng.uniform(0.5, 2, 25).cumsum()
    x = unique_x.repeat(rng.integers(1, 3, 25) if tied else 1)
    y, w, process_variance = rng.standard_normal(len(x)), np.ones(len(x)), rng.lognormal(0, 2, 25)
    smoother = SplineSmoother(
        Design(x, w, np.array([0, len(x)])), process_variance[unique_x.searchsorted(x)]
    )
    lam, z, noise = np.array([0.7]), np.sort(rng.uniform(x[0], x[-1], 60)), rng.random(len(x))

    hat, rows = compute_dense_weights(x, w, 0.7 / process_variance, x)[0], smoother.solve(y, lam)
    assert_allclose(rows.residuals, y - hat @ y, atol=1e-10)
    assert_allclose(rows.leverage, hat.diagonal(), atol=1e-10)
    sums = smoother.score_candidates(y, lam[None])[0, 0]
    assert_allclose(sums[[LOO, DF]], [np.sum(rows.loo_residuals**2), hat.trace()])
    for deriv, weights in enumerate(compute_dense_weights(x, w, 0.7 / process_variance, z)):
        assert_allclose(
            smoother.make_curve(y, lam)(Points.for_one_curve(z), deriv), weights @ y, atol=1e-9
        )
        assert_allclose(
            smoother.compute_variance(noise, lam, Points.for_one_curve(z), deriv),
            weights**2 @ noise,
        )
