"""Designs in which two difficulties meet, such as sparse cells and dependent noise."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random

pytestmark = pytest.mark.slow


def simulate_ar1(correlation, shape, rng):
    innovations = rng.normal(size=(*shape[:-1], shape[-1] + 200))
    return lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], innovations)[..., 200:]


@pytest.mark.parametrize("family", ["poisson", "binomial"])
@pytest.mark.parametrize("options", [{"groups": "id"}, {"correlation": 0.4, "time_column": "t"}])
def test_level_without_events_has_small_limit_under_dependence(family, options):
    rng, index = np.random.default_rng(0), np.arange(300)
    x = pd.DataFrame({"g": np.repeat(list("abc"), 100), "id": index // 5, "t": 1.0 * index})
    counts = rng.poisson(5 * (x.g != "a") * rng.lognormal(0, 0.3, 60)[x.id])
    y = counts if family == "poisson" else counts > 4
    fit = fs.additive_model(x, y, terms=[factor("g")], family=family, **options)
    # The exact limit for 100 independent rows is 0.037.
    assert 0.037 < fit.interval({"g": ["a"]})[1].item() < 0.3
    assert fit.term_table().p[0] < 0.01


def test_classes_separated_by_interval_stay_separated_outside_rows():
    x = np.random.default_rng(0).normal(size=60_000)
    fit = fs.additive_model(x, abs(x) < 0.8, family="binomial")
    assert_allclose(fit.predict([-8, -4, 0, 4, 8]), [0, 0, 1, 0, 0], atol=1e-6)


@pytest.mark.parametrize("weight", [1e4, 1e8])
def test_one_huge_weight_does_not_make_noise_significant(weight):
    weights, p_values = np.r_[weight, np.ones(199)], []
    for rng in map(np.random.default_rng, range(30)):
        fit = fs.additive_model(rng.random(200), rng.normal(size=200), weights=weights)
        p_values.append(fit.term_table().p[0])
    assert np.mean(np.less(p_values, 0.05)) < 0.15


@pytest.mark.parametrize(("correlation", "min_fraction"), [(0.85, 1.0), (0.95, 0.5)])
def test_runs_of_binary_series_count_as_correlation(correlation, min_fraction):
    series = simulate_ar1(correlation, (8, 750), np.random.default_rng(0)) > 0
    fits = [fs.additive_model(np.arange(750), y, family="binomial") for y in series]
    # Under independent noise, these curves have from 30 to 90 df.
    assert np.mean([fit.correlation > 0.6 and fit.df < 20 for fit in fits]) >= min_fraction


def test_curve_follows_cycle_of_independent_binary_outcomes():
    t = np.arange(750)
    probabilities = expit(2 * np.sin(t / 10))
    y = np.random.default_rng(0).random(750) < probabilities
    fit = fs.additive_model(t, y, family="binomial")
    assert fit.correlation == 0
    assert np.std(fit.fitted - probabilities) < 0.12


def test_time_column_finds_correlation_beside_random_slopes():
    rng = np.random.default_rng(0)
    x = pd.DataFrame({"t": np.tile(np.arange(5.0), 600), "id": np.arange(600).repeat(5)})
    y = rng.normal(size=600)[x.id] + rng.normal(0, 0.5, 600)[x.id] * x.t
    y += simulate_ar1(0.4, (600, 5), rng).ravel()
    fit = fs.additive_model(x, y, terms=[linear("t"), random("id", slope="t")], time_column="t")
    assert fit.correlation == pytest.approx(0.4, abs=0.15)
    assert fit.variance_components.lower[-1] < 1 < fit.variance_components.upper[-1]
