"""Discrete families with few events: separated classes, many columns and empty levels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline

FAR_POINTS = np.array([-50, -4, 4, 50])
CLASSIFIERS = {
    "central step": lambda x: x > 0.2,
    "outer step": lambda x: x < -1,
    "interval": lambda x: abs(x) < 0.8,
}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.mark.parametrize("row_count", [60, 300, pytest.param(6000, marks=pytest.mark.slow)])
@pytest.mark.parametrize("name", CLASSIFIERS)
def test_separated_classes_are_predicted_far_outside_the_rows(name, row_count, rng):
    x, classify = rng.normal(size=row_count), CLASSIFIERS[name]
    fit = fs.additive_model(x, classify(x), family="binomial", correlation=0)
    assert_allclose(fit.predict(FAR_POINTS), classify(FAR_POINTS), atol=0.1)


def test_many_columns_predict_as_well_as_ridge_regression(rng):
    x = rng.normal(size=(3150, 20)) + rng.normal(size=(3150, 1))
    y = rng.random(3150) < expit(x @ rng.normal(0.2, 0.5, 20))
    fit = fs.additive_model(x[:150], y[:150], family="binomial")
    expected = LogisticRegression().fit(x[:150], y[:150]).predict_proba(x[150:])
    assert log_loss(y[150:], fit.predict(x[150:])) < 1.2 * log_loss(y[150:], expected)


@pytest.mark.parametrize("empty_level", [0, 2])
@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial"])
@pytest.mark.parametrize("other_term", [spline(1), random(2)], ids=["spline", "random"])
def test_level_without_events_has_about_the_exact_upper_limit(family, empty_level, other_term, rng):
    x = np.c_[np.arange(3).repeat(100), rng.random(300), np.arange(300) % 10]
    y = rng.random(300) < 0.4 if family == "binomial" else rng.poisson(5, 300)
    y = y * (x[:, 0] != empty_level)
    fit = fs.additive_model(x, y, terms=[factor(0), other_term], family=family)
    exact = 1 - 0.025 ** (1 / 100) if family == "binomial" else -np.log(0.025) / 100
    assert exact < fit.interval([empty_level, 0.5, 0])[1] < 2 * exact
    assert fit.term_table().p[0] < 1e-3


def test_two_valued_column_without_failures_has_about_the_exact_lower_limit(rng):
    x = np.repeat([3.0, 7.0], 100)
    y = (rng.random(200) < 0.5) | (x == 7)
    lower, _ = fs.additive_model(x, y, terms=[linear(0)], family="binomial").interval(7)
    assert lower == pytest.approx(0.025 ** (1 / 100), abs=0.02)


def test_small_level_without_events_stays_below_the_pooled_rate(rng):
    level = np.r_[np.zeros(1000), 1, 1]
    y = (rng.random(1002) < 0.02) & (level == 0)
    fit = fs.additive_model(level, y, terms=[factor(0)], family="binomial")
    assert fit.predict(0) == pytest.approx(y[:1000].mean(), rel=1e-3)
    assert fit.predict(1) < y.mean()
