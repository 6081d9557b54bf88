"""Additive models of tables with duplicate or clustered rows."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

import fastsmooth as fs
from fastsmooth.terms import spline

ROW_COUNT = 300
RNG = np.random.default_rng(0)
X = RNG.random((ROW_COUNT, 2))
ETA = np.sin(6 * X[:, 0]) + X[:, 1]
CASES = {
    "gaussian": ({}, RNG.normal(ETA, 0.5)),
    "gamma": ({"family": "gamma"}, RNG.gamma(4, np.exp(ETA) / 4)),
    "binomial": ({"family": "binomial"}, RNG.random(ROW_COUNT) < 1 / (1 + np.exp(-ETA))),
    "poisson": ({"family": "poisson"}, RNG.poisson(np.exp(ETA))),
    "quantile": ({"quantile": 0.8}, RNG.normal(ETA, 0.5)),
    "monotone": ({"terms": [spline(0), spline(1, monotone="increasing")]}, RNG.normal(ETA, 0.5)),
}


def count_distinct_rows(fit):
    """Return the number of rows that the fit takes for separate observations."""
    return round(fit._model.residual_df + fit.df)


@pytest.mark.parametrize("copy_count", [2, 5])
@pytest.mark.parametrize("case", CASES)
def test_repeating_every_row_changes_nothing(case, copy_count):
    options, y = CASES[case]
    once = fs.additive_model(X, y, **options)
    repeated = fs.additive_model(np.tile(X, (copy_count, 1)), np.tile(y, copy_count), **options)
    assert_allclose(repeated.fitted[:ROW_COUNT], once.fitted, atol=1e-6)
    assert_allclose(repeated.interval(X), once.interval(X), atol=1e-6)
    assert_allclose(repeated.term_table().p, once.term_table().p, atol=1e-6)
    assert repeated.leverage.sum() == pytest.approx(once.df, rel=0.01)


@pytest.mark.parametrize("case", ["gaussian", "binomial", "poisson"])
def test_repeating_rows_with_tied_x_changes_nothing(case):
    options, y = CASES[case]
    x = np.c_[(X[:, 0] * 20).round(), (X[:, 1] * 6).round()]
    once = fs.additive_model(x, y, **options)
    repeated = fs.additive_model(x.repeat(3, axis=0), y.repeat(3), **options)
    assert repeated.terms == once.terms
    assert_allclose(repeated.interval(x), once.interval(x), atol=1e-6)


def test_one_missing_copy_changes_little():
    options, y = CASES["binomial"]
    fit = fs.additive_model(X.repeat(5, axis=0)[1:], y.repeat(5)[1:], **options)
    assert_allclose(fit.interval(X), fs.additive_model(X, y, **options).interval(X), atol=0.02)


def test_duplicates_do_not_hide_correlation():
    t = np.arange(500.0)
    y = np.sin(t / 80) + lfilter([0.4], [1, -0.6], np.random.default_rng(0).normal(size=500))
    once, twice = (fs.additive_model(t.repeat(k), y.repeat(k)) for k in (1, 2))
    assert twice.correlation == pytest.approx(once.correlation)
    assert once.correlation > 0.4


@pytest.mark.parametrize("case", CASES)
def test_bootstrap_sample_matches_frequency_weights(case):
    options, y = CASES[case]
    options = options | {"variance": "constant"}
    indices = np.random.default_rng(1).integers(0, ROW_COUNT, ROW_COUNT)
    fit = fs.additive_model(X[indices], y[indices], **options)
    expected = fs.additive_model(X, y, weights=np.bincount(indices, minlength=ROW_COUNT), **options)
    assert_allclose(fit.interval(X), expected.interval(X), atol=1e-5)
    assert fit.leverage.sum() == pytest.approx(fit.df, rel=0.01)
    assert_allclose(fit.fitted, fit.predict(X[indices]), atol=1e-9)


def test_resampling_keeps_sigma_per_row():
    y, indices = CASES["gaussian"][1], np.random.default_rng(1).integers(0, ROW_COUNT, 600)
    expected = np.std((y - ETA)[indices])
    assert fs.additive_model(X[indices], y[indices]).sigma == pytest.approx(expected, rel=0.1)


def test_chance_ties_are_not_merged():
    rng = np.random.default_rng(1)
    x = rng.integers(0, 100, (40_000, 2)) * 1.0
    for y in rng.poisson(0.3, 40_000), rng.normal(x[:, 0] / 30).round():
        assert count_distinct_rows(fs.additive_model(x, y)) == 40_000


def test_small_balanced_design_is_not_repeated():
    x, y = np.arange(4.0).repeat(4), np.tile([0, 0, 1, 1], 4)
    assert count_distinct_rows(fs.additive_model(x, y, family="binomial")) == 16


def test_duplicates_are_merged_in_a_table_larger_than_the_sample():
    table = np.tile(np.random.default_rng(1).random((20_000, 3)), (2, 1))
    assert count_distinct_rows(fs.additive_model(table[:, :2], table[:, 2])) == 20_000


def test_clustered_rows_are_not_interpolated():
    rng = np.random.default_rng(3)
    sizes = rng.exponential(size=90)
    town, features = rng.choice(90, 500, p=sizes / sizes.sum()), rng.lognormal(0, 0.6, (90, 2))
    y = rng.normal(np.sin(2 * features[:, 0]), 0.5)[town]
    x, order = np.c_[features[town], rng.random(500)], rng.permutation(500)
    fit = fs.additive_model(x, y)
    x_new = np.c_[rng.uniform(*np.quantile(features, [0.05, 0.95]), (1000, 2)), rng.random(1000)]
    assert fit.df < 15
    assert np.sqrt(np.mean((fit.predict(x_new) - np.sin(2 * x_new[:, 0])) ** 2)) < 0.3
    assert_allclose(fs.additive_model(x[order], y[order]).fitted, fit.fitted[order], atol=1e-6)


def test_lookup_table_on_one_column_is_not_a_cluster():
    rng = np.random.default_rng(0)
    key = rng.integers(0, 30, 600)
    x, y = np.c_[key, rng.random((600, 2))], rng.normal(size=30)[key]
    assert_allclose(fs.additive_model(x, y).fitted, y, atol=1e-4)
