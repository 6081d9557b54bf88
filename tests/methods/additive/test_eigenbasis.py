"""The eigenfunctions of a spline's penalty, against SciPy's interpolating splines."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline

from tests.internals import KnotLayout, make_eigenbasis, matrix

SAMPLERS = {
    "even": lambda rng: rng.random(400),
    "skewed": lambda rng: np.exp(2.5 * rng.normal(size=400)),
    "near ties": lambda rng: rng.integers(0, 8, 400) + rng.normal(0, 1e-4, 400),
}


def integrate_curvature_products(curves, knots, weights):
    """Return ∫w·f″·g″ for all pairs of curves. Two Gauss nodes an interval make it exact."""
    gaps = np.diff(knots)
    nodes = knots[:-1] + gaps * (0.5 + np.array([[-0.5], [0.5]]) / np.sqrt(3))
    roots = curves(nodes.ravel(), 2) * np.sqrt(np.tile(weights * gaps / 2, 2))[:, None]
    return roots.T @ roots


@pytest.mark.parametrize("knot_count", [4, 17, 120])
@pytest.mark.parametrize("is_periodic", [False, True])
@pytest.mark.parametrize("name", SAMPLERS)
def test_eigenfunctions_diagonalise_penalty(name, is_periodic, knot_count):
    rng = np.random.default_rng(0)
    x = np.sort(SAMPLERS[name](rng))
    x -= x[0]
    knots, weights = np.quantile(x, np.linspace(0, 1, knot_count)), rng.random(knot_count - 1) + 0.1
    layout = KnotLayout(knot_count, knots=tuple(knots), weights=tuple(weights))
    basis = make_eigenbasis(0, x, layout, x[-1] * is_periodic)
    values = basis.knot_values[np.arange(knot_count) % len(basis.knots)]
    curves = CubicSpline(knots, values, bc_type="periodic" if is_periodic else "natural")

    splines = matrix.TermBasis.from_products([[basis.margin]]).evaluate_matrix(x[:-1, None])
    evaluated = np.column_stack([splines.multiply_vector(each) for each in basis.coefficients.T])
    expected = curves(x[:-1])
    assert_allclose(evaluated, expected, rtol=0, atol=1e-9 * abs(expected).max())

    null_count = 2 - is_periodic
    penalised = slice(null_count, None)
    products = integrate_curvature_products(curves, knots, weights) / basis.margin.scale**3
    roots = np.sqrt(basis.penalty[penalised])
    identity = np.eye(len(roots))
    assert not basis.penalty[:null_count].any()
    assert_allclose(products[penalised, penalised] / np.outer(roots, roots), identity, atol=1e-6)
    vectors = basis.knot_values[:, penalised]
    assert_allclose(vectors.T @ vectors, identity, atol=1e-9)
