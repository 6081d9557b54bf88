"""Term objects, the row-wise Kronecker product of their margins, and constant columns."""

import io
import pickle
from functools import reduce

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import CubicSpline, PPoly
from scipy.linalg import block_diag
from sklearn.base import clone

import fastsmooth as fs
from fastsmooth.sklearn import AdditiveRegressor
from fastsmooth.terms import factor, linear, random, spline, tensor
from tests.internals import Margin, assemble_basis


def simulate_varying_coefficient(frequency):
    rng = np.random.default_rng(0)
    x = np.c_[rng.random(400), rng.normal(size=400), rng.random(400)]
    return x, x[:, 1] * np.sin(frequency * x[:, 0]) + x[:, 2] + rng.normal(0, 0.3, 400)


def test_varying_coefficient_matches_dense_solve():
    x, y = simulate_varying_coefficient(6)
    fit = fs.additive_model(x, y, terms=[spline(0, multiplier=1, k=8), linear(2)])
    knots = np.quantile(x[:, 0], np.linspace(0, 1, 8))
    curves = CubicSpline(knots, np.eye(8), bc_type="natural")
    nodes, weights = np.polynomial.legendre.leggauss(2)
    gaps = np.diff(knots)[:, None]
    second = curves((knots[:-1, None] + gaps * (nodes + 1) / 2).ravel(), 2)
    penalty = second.T * (gaps * weights / 2).ravel() @ second
    penalty *= fit._model.lam[0] * np.ptp(np.quantile(x[:, 0], [0.25, 0.75])) ** 3
    penalty *= np.median(abs(x[:, 1])) ** 2  # λ is for x and the multiplier in these units.

    def make_design(points):
        return np.c_[curves(points[:, 0]) * points[:, 1:2], points[:, 2], np.ones(len(points))]

    design = make_design(x)
    inverse = np.linalg.inv(design.T @ design + block_diag(penalty, 0, 0))
    beta, df = inverse @ design.T @ y, (inverse @ design.T @ design).diagonal()
    sigma = np.sqrt(((y - design @ beta) ** 2).sum() / (len(y) - df.sum()))
    points = np.random.default_rng(1).uniform(0.1, 0.9, (20, 3))
    rows = make_design(points)
    assert_allclose(fit.predict(points), rows @ beta, atol=1e-9)
    assert_allclose(fit.standard_error(points), sigma * np.sqrt((rows @ inverse * rows).sum(1)))
    assert_allclose(fit.effect(0, at=points[:, :2]).estimate, rows[:, :8] @ beta[:8], atol=1e-9)
    slopes = fit.effect(0, at=points[:, :2], deriv=(0, 1)).estimate
    assert_allclose(slopes, curves(points[:, 0]) @ beta[:8], atol=1e-9)
    assert_allclose(fit.term_table().df, [df[:8].sum(), 1])
    assert fit.term_table().p[0] < 1e-20
    (line,) = (line for line in fit.summary().splitlines() if line.startswith(fit.terms[0]))
    assert line.removeprefix(fit.terms[0]).split()[0] == f"{df[:8].sum():.3f}"


def test_varying_coefficient_gains_knots_saves_and_plots():
    x, y = simulate_varying_coefficient(20)
    fit = fs.additive_model(x, y, terms=[spline(0, multiplier=1), linear(2)])
    assert fit.term_table().df[0] > 10
    fit.save(file := io.BytesIO())
    assert_allclose(fs.load(file).interval(x), fit.interval(x), rtol=0, atol=0)
    assert len(fit.plot().child_axes) == 2
    plt.close("all")


def simulate_margin(rng, column, width):
    starts, cubics = np.array([0.0, 0.3, 0.6]), rng.normal(size=(3, 4, width))
    return Margin(column, width + 2, starts, starts, np.arange(3), cubics)


def evaluate_dense_margin(margin, x):
    coefficients = np.zeros((4, 3, margin.size))
    for piece, first in enumerate(margin.first):
        coefficients[::-1, piece, first : first + margin.width] = margin.cubics[piece]
    return PPoly(coefficients, [*margin.start, 1.0])(x[:, margin.column])


def multiply_rowwise(inner, outer):
    return (outer[:, :, None] * inner[:, None, :]).reshape(len(inner), -1)


@pytest.mark.parametrize(
    "widths", [(1,), (3,), (8,), (1, 4), (4, 3), (2, 5), (4, 4, 1), (4, 4, 4), (3, 1, 2, 2)]
)
def test_products_match_dense_rowwise_kronecker_product(widths):
    rng = np.random.default_rng(0)
    x, w = rng.random((300, 4)), rng.random(300)
    product = [simulate_margin(rng, column, width) for column, width in enumerate(widths)]
    products = [product, [simulate_margin(rng, 3, 4)]]
    basis, positions = assemble_basis(products, None)
    dense = np.ones((300, basis.size))
    for margins, position in zip(products, positions, strict=False):
        factors = [evaluate_dense_margin(margin, x) for margin in margins]
        dense[:, basis.get_span(position)] = reduce(multiply_rowwise, factors)
    np.testing.assert_equal(basis.get_margins(positions[0]), product)

    matrix, beta = basis.evaluate_matrix(x), rng.normal(size=basis.size)
    projection, half_gram = np.zeros((1, basis.size)), np.zeros((1, basis.size, basis.size + 1))
    matrix.add_projection(w, projection)
    matrix.add_half_gram(w, half_gram)
    gram = half_gram[0, :, :-1] + half_gram[0, :, :-1].T
    assert_allclose(matrix.multiply_vector(beta), dense @ beta, atol=1e-10)
    assert_allclose(projection[0], w @ dense, atol=1e-10)
    assert_allclose(gram, dense.T * w @ dense, atol=1e-10)
    assert_allclose(
        matrix.compute_quadratic_forms(np.pad(gram, [(0, 0), (0, 1)])),
        (dense @ gram * dense).sum(1),
    )


def test_terms_are_immutable_values():
    def make_terms():
        return [spline("a", k=5, by="g"), linear("a"), factor("a"), random("a"), tensor("a", "b")]

    terms = make_terms()
    assert terms == make_terms() == pickle.loads(pickle.dumps(terms))
    assert len({*terms, *make_terms()}) == len(terms)
    assert clone(AdditiveRegressor(terms=terms)).terms == terms
    assert tuple(terms[0]) == ("spline", ("a", "g"), 5, None, None)
    assert repr(terms[0]) == (
        "Term(kind='spline', columns=('a', 'g'), k=5, period=None, monotone=None)"
    )
    with pytest.raises(AttributeError):
        terms[0].k = 6


def simulate_constant_column():
    """Return x whose second column is 0.7 but for rounding, x where it is exactly so, and y."""
    rng = np.random.default_rng(0)
    a, b = rng.random((2, 200))
    rounded = (b + 0.7) - b
    assert len(np.unique(rounded)) > 2
    return np.c_[a, rounded], np.c_[a, np.full(200, 0.7)], rng.normal(np.sin(6 * a), 0.1)


@pytest.mark.parametrize(
    "terms",
    [None, [spline(0), linear(1)], [spline(0), factor(1)], [spline(0), random(1)], spline(0, by=1)],
)
def test_nearly_constant_column_fits_like_constant_column(terms):
    rounded, exact, y = simulate_constant_column()
    actual, expected = (fs.additive_model(x, y, terms=terms) for x in (rounded, exact))
    assert actual.terms == expected.terms
    assert_allclose(actual.term_table().df, expected.term_table().df, atol=1e-9)
    assert_allclose(actual.interval(), expected.interval(), atol=1e-9)
    actual.save(file := io.BytesIO())
    assert_allclose(fs.load(file).predict(rounded), expected.fitted, atol=1e-9)


@pytest.mark.parametrize("term", [spline(1), spline(1, period=1e-15), tensor(0, 1)])
def test_rejects_spline_of_nearly_constant_column(term):
    x, _, y = simulate_constant_column()
    with pytest.raises(ValueError, match="distinct values of x1"):
        fs.additive_model(x, y, terms=[linear(0), term])


def test_rejects_nearly_constant_x():
    x, _, y = simulate_constant_column()
    with pytest.raises(ValueError, match="x is constant"):
        fs.additive_model(x[:, 1], y)


def test_narrow_range_at_large_offset_is_not_constant():
    steps = np.arange(50.0)
    fit = fs.additive_model(1e15 + steps, 2 * steps, terms=[linear(0)])
    assert_allclose(fit.fitted, 2 * steps, atol=1e-9)
