"""Likelihoods, `compute_anova`, coefficients and λ."""

from functools import cache
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor
from tests.simulations import simulate_arma_noise
from tests.storage.kinds import round_trip

TESTS = Path(__file__).parents[2]
ROWS = pd.read_csv(TESTS / "reference" / "inference_rows.csv")
ROWS["binomial"] = ROWS.successes / ROWS.w
EXPECTED = pd.read_csv(TESTS / "reference" / "inference.csv").groupby(["model", "quantity"]).value
PARAMETRIC = linear("x"), linear("z"), factor("g")


def get_expected(model, quantity):
    return EXPECTED.get_group((model, quantity)).to_numpy()


@cache
def fit_glm(family, term_count=3):
    weights = ROWS.w if family in ("gaussian", "binomial") else None
    options = {"family": family, "weights": weights, "variance": "constant"}
    return fs.additive_model(ROWS, ROWS[family], terms=PARAMETRIC[:term_count], **options)


@pytest.mark.parametrize(
    "family", ["gaussian", "poisson", "binomial", "gamma", "negative_binomial"]
)
def test_likelihood_and_coefficients_match_r(family):
    """R estimates the negative binomial's θ by maximum likelihood, and not by REML."""
    tolerance = 0.2 if family == "negative_binomial" else 1e-3
    for fit in fit_glm(family), round_trip(fit_glm(family)):
        assert_allclose(fit.log_likelihood, get_expected(family, "log_likelihood"), atol=tolerance)
        assert_allclose(fit.aic, get_expected(family, "aic"), atol=2 * tolerance)
        assert_allclose(fit.coef, get_expected(family, "coef"), atol=2e-3)


@pytest.mark.parametrize("family", ["gaussian", "poisson", "binomial"])
def test_anova_of_unpenalised_models_matches_r(family):
    fits = fit_glm(family, 1), fit_glm(family)
    for pair in fits, fits[::-1], tuple(map(round_trip, fits)):
        assert_allclose(fs.compute_anova(*pair).p[1], get_expected(family, "p"), rtol=1e-3)


def test_coefficients_agree_with_linear_regression():
    fit = fit_glm("gaussian")
    line = fs.linear_regression(ROWS[["x", "z", "g"]], ROWS.gaussian, weights=ROWS.w)
    assert fit.coef_table(0.9).name == line.coef_table().name
    assert_allclose(fit.coef_table(0.9)[1:], line.coef_table(0.9)[1:], rtol=1e-6)
    assert_allclose(fit.coef_covariance, line.coef_covariance, rtol=1e-6)
    assert_allclose(fit.coef_covariance.ravel(), get_expected("gaussian", "coef_covariance"), 1e-6)
    assert fit.lam == {}
    smaller = fs.linear_regression(ROWS.x, ROWS.gaussian, weights=ROWS.w)
    assert_allclose(fs.compute_anova(smaller, fit).p[1], get_expected("gaussian", "p"), rtol=1e-6)


def test_smooth_model_matches_mgcv():
    terms = [linear("z"), spline("x", k=10)]
    fit = fs.additive_model(ROWS, ROWS.curve, terms=terms, variance="constant")
    assert_allclose(fit.log_likelihood, get_expected("curve", "log_likelihood"), atol=0.01)
    assert_allclose(fit.coef_covariance.ravel(), get_expected("curve", "coef_covariance"), 1e-3)
    assert_allclose(fit.lam["spline(x)"], get_expected("curve", "lam"), rtol=0.01)
    options = {"x_new": {"z": [1.0, 1.0]}, "exclude_terms": "spline(x)"}
    actual = np.append(fit.predict(**options), fit.standard_error(**options))
    assert_allclose(actual, get_expected("curve", "excluded"), rtol=1e-3)


def test_random_intercept_model_matches_lme4():
    terms = [*PARAMETRIC, random("subject")]
    fit = fs.additive_model(ROWS, ROWS.clustered, terms=terms, variance="constant")
    assert_allclose(fit.coef, get_expected("clustered", "coef"), atol=1e-4)
    expected = get_expected("clustered", "coef_covariance")
    assert_allclose(fit.coef_covariance.ravel(), expected, rtol=1e-3, atol=1e-7)
    assert_allclose(fit.lam["random(subject)"], get_expected("clustered", "lam"), rtol=0.01)


def test_quantile_likelihood_is_just_below_the_maximum_of_quantreg():
    fit = fs.additive_model(ROWS, ROWS.gaussian, terms=PARAMETRIC, quantile=0.75)
    assert 0 < get_expected("quantile", "log_likelihood").item() - fit.log_likelihood < 2
    assert fit.aic / 2 + fit.log_likelihood > fit.df + 1


def test_overdispersed_likelihoods_have_the_fitted_variance():
    fit = fs.additive_model(ROWS, ROWS.negative_binomial, terms=PARAMETRIC, family="poisson")
    phi = fit.sigma**2
    expected = stats.nbinom.logpmf(ROWS.negative_binomial, fit.fitted / (phi - 1), 1 / phi).sum()
    assert_allclose(fit.log_likelihood, expected, rtol=1e-4)
    successes = stats.betabinom.rvs(30, 3, 4, size=len(ROWS), random_state=0)
    trials = np.full(len(ROWS), 30)
    fit = fs.additive_model(
        ROWS, successes / 30, terms=PARAMETRIC, family="binomial", weights=trials
    )
    size = (30 - fit.sigma**2) / (fit.sigma**2 - 1)
    expected = stats.betabinom.logpmf(successes, 30, size * fit.fitted, size * (1 - fit.fitted))
    assert_allclose(fit.log_likelihood, expected.sum(), rtol=1e-4)


def test_frequency_weights_repeat_the_likelihood():
    options = {"terms": PARAMETRIC, "family": "poisson", "variance": "constant"}
    fit = fs.additive_model(ROWS, ROWS.poisson, weights=ROWS.w, **options)
    phi, y = max(fit.sigma**2, 1 + 1e-7), ROWS.poisson
    expected = ROWS.w @ stats.nbinom.logpmf(y, fit.fitted / (phi - 1), 1 / phi)
    assert_allclose(fit.log_likelihood, expected, rtol=1e-3)


def test_aic_counts_more_parameters_under_correlated_noise():
    """The long-run variance of AR(1) noise is (1 + ρ)/(1 − ρ) times its variance."""
    t = np.arange(2000.0)
    y = t / 1000 + simulate_arma_noise(np.random.default_rng(0), 2000, 0.6)
    fit = fs.additive_model(t, y, terms=[linear(0)], correlation=0.6, variance="constant")
    assert_allclose(fit.aic / 2 + fit.log_likelihood, 2 * 4 + 1, rtol=0.05)


def test_lam_is_that_of_the_smoothing_spline_in_any_units():
    x, w = np.arange(40.0) * 250, 7.0 * ROWS.w[:40].to_numpy()
    y = np.sin(x / 1500) + np.random.default_rng(0).normal(0, 0.2, 40)
    fit = fs.additive_model(x, y, terms=[spline(0, k=40)], weights=w, correlation=0)
    expected = fs.smoothing_spline(x, y, weights=w, lam=fit.lam["spline(x)"]).fitted
    assert_allclose(fit.fitted, expected, atol=1e-6)


def test_lam_has_an_entry_for_each_penalty():
    terms = [tensor("x", "z", k=4), spline("w", by="g", k=4)]
    fit = fs.additive_model(ROWS, ROWS.curve, terms=terms)
    rescaled = fs.additive_model(ROWS.assign(x=ROWS.x * 8), ROWS.curve, terms=terms)
    assert [np.size(lam) for lam in fit.lam.values()] == [2, 3]
    assert_allclose(rescaled.lam["tensor(x, z)"], fit.lam["tensor(x, z)"] * [8**3, 1], rtol=1e-3)
    assert_allclose(round_trip(fit).lam["spline(w, by=g)"], fit.lam["spline(w, by=g)"])


def test_anova_of_one_more_term_is_its_test():
    base = [spline("x")]
    smaller = fs.additive_model(ROWS, ROWS.clustered, terms=base)
    for term in linear("z"), factor("g"), random("subject"):
        larger = fs.additive_model(ROWS, ROWS.clustered, terms=[*base, term])
        for fits in (smaller, larger), (round_trip(smaller), round_trip(larger)):
            assert_allclose(fs.compute_anova(*fits).p[1], larger.term_table().p[1], rtol=1e-6)


def test_anova_tests_only_the_bend():
    for name, is_bent in ("gaussian", False), ("curve", True):
        fit = fs.additive_model(ROWS.x, ROWS[name])
        line = fs.linear_regression(ROWS.x, ROWS[name])
        p, loaded_p = (fs.compute_anova(line, each).p[1] for each in (fit, round_trip(fit)))
        assert fit.term_table().p[0] < 1e-6
        assert (p < 0.05) == (loaded_p < 0.05) == is_bent


def test_anova_compares_a_smoother_with_a_larger_model():
    curve = fs.smoothing_spline(ROWS.x, ROWS.curve)
    fit = fs.additive_model(ROWS, ROWS.curve, terms=[spline("x"), linear("z"), factor("g")])
    assert fs.compute_anova(curve, fit).p[1] < 1e-6


def test_anova_does_not_test_across_families_or_rows():
    counts = fs.additive_model(ROWS, ROWS.poisson, terms=PARAMETRIC)
    assert np.isnan(fs.compute_anova(fit_glm("poisson", 1), counts).p).all()
    assert np.isnan(fs.compute_anova(counts, counts).p).all()
    with pytest.raises(ValueError, match="different rows"):
        fs.compute_anova(counts, fit_glm("gamma"))


@pytest.mark.slow
@pytest.mark.parametrize("family", ["gaussian", "poisson", "gamma"])
def test_partitions_give_the_same_likelihood(family):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.random(52_000)})
    table["y"] = rng.poisson(np.exp(1 + np.sin(5 * table.x))) + (family == "gamma")
    options = {"terms": [spline("x", k=6)], "family": family}
    expected = fs.additive_model(table, "y", **options)
    actual = fs.additive_model(dd.from_pandas(table, npartitions=3), "y", **options)
    assert_allclose(actual.aic, expected.aic, atol=0.1)
    assert_allclose(actual.lam["spline(x)"], expected.lam["spline(x)"], rtol=0.05)


def test_anova_rows_have_distinct_names():
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.random((100, 2)), columns=["a", "b"])
    y = rng.normal(np.sin(6 * x["a"]), 0.2)
    line, curve = (fs.additive_model(x, y, terms=[term("a")]) for term in (linear, spline))
    splines = [fs.smoothing_spline(x["a"], y, df=df) for df in (4, 8)]
    table = fs.compute_anova(fs.linear_regression(x, y), line, curve, curve, *splines)
    assert table.name == (
        "linear_regression",
        "additive_model, linear(a)",
        "additive_model, spline(a), fits[2]",
        "additive_model, spline(a), fits[3]",
        "smoothing_spline, df 4.0",
        "smoothing_spline, df 8.0",
    )
