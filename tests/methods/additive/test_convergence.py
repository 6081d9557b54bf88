"""Small, awkward models: each iteration converges, or falls back to a fit that does."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.terms import linear, spline, tensor


def simulate_counts(seed, row_count):
    """Return x, overdispersed counts, and weights that span six decades."""
    rng = np.random.default_rng(seed)
    x = rng.random((row_count, 2))
    y = rng.poisson(rng.gamma(2, np.exp(np.sin(5 * x[:, 0]))))
    return x, y, 10 ** (6 * rng.random(row_count))


@pytest.mark.parametrize(
    "options",
    [{"family": "beta", "correlation": 0.5}, {"family": "student_t"}, {"quantile": 0.5}],
    ids=str,
)
def test_interpolating_fit_has_a_wide_band(options):
    x, y = np.array([[0, 0.3], [1, -1], [2, 0.5]]), np.array([0.2, 0.7, 0.4])
    lower, upper = fs.additive_model(x, y, terms=[linear(0), linear(1)], **options).interval()
    assert (upper - lower > np.ptp(y)).all()


@pytest.mark.slow
def test_theta_is_stable_under_uneven_weights():
    """A change of 1% in each weight is far less than the sampling error."""
    for seed in range(40):
        x, y, weights = simulate_counts(seed, 15)
        factors = np.random.default_rng(seed).normal(1, 0.01, len(y))
        fits = [
            fs.additive_model(x, y, weights=w, family="negative_binomial")
            for w in (weights, weights * factors)
        ]
        # The variance μ + μ²/θ is that of Poisson counts for all large θ.
        first, second = (1 + 1 / fit._model.family.theta for fit in fits)
        assert first == pytest.approx(second, rel=0.2), seed
        assert first < 100, seed


@pytest.mark.slow
@pytest.mark.parametrize("link", ["log", "identity"])
def test_pirls_converges_where_its_steps_overshoot(link):
    """A fit that does not converge warns, which fails the test."""
    for seed in range(40):
        x, y, weights = simulate_counts(seed, 20)
        options = {"weights": weights} if link == "log" else {"terms": [tensor(0, 1)]}
        fit = fs.additive_model(x, y, family="negative_binomial", link=link, **options)
        assert np.isfinite(fit.interval()).all()


def test_gee_without_a_solution_uses_a_weaker_correlation():
    """Beside a heavy row, generalised least squares gives a negative weight to the largest y."""
    x, y = np.arange(7.0), np.array([1, 1, 50, 0.01, 50, 1, 1])
    options = {"terms": [linear(0)], "family": "gamma", "weights": [1, 1, 1, 30, 1, 1, 1]}
    with pytest.warns(RuntimeWarning, match="do not converge at correlation=0.9, so the fit uses"):
        fit = fs.additive_model(x, y, correlation=0.9, **options)
    assert fit.correlation < 0.9
    assert ((fit.fitted > y.min()) & (fit.fitted < y.max())).all()
    expected = fs.additive_model(x, y, correlation=fit.correlation, **options)
    assert_allclose(fit.fitted, expected.fitted, rtol=1e-6)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:the estimating equations do not converge")
def test_overstated_correlation_leaves_a_fit_near_the_data():
    for seed in range(20):
        rng = np.random.default_rng(seed)
        x = rng.random((60, 2))
        y = rng.random(60) < expit(3 * np.sin(6 * x[:, 0]))
        terms = [spline(0), spline(1)]
        fit = fs.additive_model(x, y, terms=terms, family="binomial", correlation=0.9)
        assert np.mean((fit.fitted - y) ** 2) < 1.5 * y.var(), seed
