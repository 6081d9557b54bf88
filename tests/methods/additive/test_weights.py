"""What weights and the units of y mean to an additive model, and the weights of new rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import fastsmooth as fs
from fastsmooth.terms import factor, linear
from tests.storage.kinds import round_trip

RNG = np.random.default_rng(0)
X = RNG.random((400, 2))
MEAN = np.exp(np.sin(5 * X[:, 0]))
SURVEY_WEIGHTS = RNG.integers(500, 1500, 400)
AMOUNTS = RNG.gamma(2 * RNG.poisson(MEAN), 500)
SAMPLED = {
    "binary": ("binomial", RNG.random(400) < MEAN / 3),
    "proportions": ("binomial", RNG.beta(3 * MEAN, 9 - 3 * MEAN)),
    "poisson": ("poisson", RNG.poisson(MEAN)),
    "negative_binomial": ("negative_binomial", RNG.poisson(RNG.gamma(2, MEAN))),
    "amounts": ("poisson", AMOUNTS),
}


def assert_same_inference(actual, expected, unit=1.0):
    assert actual.df == pytest.approx(expected.df, rel=1e-3)
    assert_allclose(actual.term_table().p, expected.term_table().p, atol=1e-3)
    for kind in "confidence", "prediction":
        limits = np.array(actual.interval(X, kind=kind)) / unit
        assert_allclose(limits, expected.interval(X, kind=kind), rtol=0.01, atol=1e-6)


@pytest.mark.parametrize("case", SAMPLED)
def test_unit_of_sampling_weights_does_not_matter(case):
    family, y = SAMPLED[case]
    fit = fs.additive_model(X, y, family=family, weights=SURVEY_WEIGHTS)
    assert fit.term_table().p[0] < 1e-4 < 0.01 < fit.term_table().p[1]
    assert_same_inference(fs.additive_model(X, y, family=family, weights=SURVEY_WEIGHTS / 7e4), fit)
    assert_same_inference(round_trip(fit), fit)


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "gamma"])
def test_unit_of_amounts_does_not_matter(family):
    y = AMOUNTS + 100 * (family == "gamma")
    fit = fs.additive_model(X, y, family=family)
    assert_same_inference(fs.additive_model(X, 1e-6 * y, family=family), fit, 1e-6)


def test_error_of_a_weighted_proportion_has_kishs_effective_size():
    rng = np.random.default_rng(1)
    labels, y, w = np.arange(4000) % 2, rng.random(4000) < 0.3, rng.lognormal(5, 0.8, 4000)
    fit = fs.additive_model(labels, y, terms=[factor(0)], family="binomial", weights=w)
    p, size = np.average(y[::2], weights=w[::2]), w[::2].sum() ** 2 / (w[::2] @ w[::2])
    assert fit.standard_error(0) == pytest.approx(np.sqrt(p * (1 - p) / size), rel=0.02)


def test_frequency_table_matches_its_proportions():
    dose, successes = np.arange(6.0), np.array([5, 11, 18, 24, 33, 40])
    options = {"terms": [linear(0)], "family": "binomial"}
    expected = fs.additive_model(dose, successes / 50, weights=np.full(6, 50), **options)
    counts = np.r_[successes, 50 - successes]
    fit = fs.additive_model(np.tile(dose, 2), np.repeat([1, 0], 6), weights=counts, **options)
    assert_allclose(fit.interval(dose), expected.interval(dose), rtol=1e-3)
    assert_array_equal(fit.interval(3.0, kind="prediction"), (0, 1))


@pytest.mark.parametrize("variance", ["auto", "constant"])
def test_new_row_is_weighted_like_its_neighbours(variance):
    rng = np.random.default_rng(2)
    x = rng.random(2000)
    w = 10 * np.exp(4 * x)
    fit = fs.additive_model(x, rng.normal(x, w**-0.5), weights=w, variance=variance)
    points = np.array([0.1, 0.9])
    for weights, expected in (None, 10 * np.exp(4 * points)), ([100, 25], np.array([100, 25])):
        lower, upper = fit.interval(points, kind="prediction", weights=weights)
        assert_allclose((upper - lower) / 2, 1.96 / np.sqrt(expected), rtol=0.06)


def test_prediction_limits_are_quantiles_of_the_events():
    rng, w = np.random.default_rng(3), np.full(4000, 50)
    x = rng.random(4000)
    for family, y, make_distribution in [
        ("binomial", rng.binomial(50, 0.3, 4000) / 50, lambda n: stats.binom(n, 0.3)),
        ("poisson", rng.poisson(15, 4000) / 50, lambda n: stats.poisson(0.3 * n)),
    ]:
        fit = fs.additive_model(x, y, terms=[linear(0)], family=family, weights=w)
        for weights, trials in (None, 50), (1, 1), (10, 10):
            limits = fit.interval(0.5, 0.9, "prediction", weights=weights)
            assert_allclose(trials * np.array(limits), make_distribution(trials).interval(0.9))


@pytest.mark.parametrize("unit", [1e135, 1e-135])
def test_rejects_response_beyond_the_range_of_the_link(unit):
    with pytest.raises(ValueError, match=r"largest y.*e[+-]13"):
        fs.additive_model(X, MEAN * unit, family="gamma")
