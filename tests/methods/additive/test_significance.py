"""The tests of terms, against mgcv and the analysis of variance."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import scipy.stats
from numpy.testing import assert_allclose
from scipy.special import expit

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "reference"
ROWS = pd.read_csv(REFERENCE_DIRECTORY / "significance_rows.csv")
MGCV_TESTS = pd.read_csv(REFERENCE_DIRECTORY / "significance.csv")
CLASSICAL = {"variance": "constant"}


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def reload_fit(fit):
    file = io.BytesIO()
    fit.save(file)
    return fs.load(io.BytesIO(file.getvalue()))


def read_summary_line(fit, start):
    (line,) = (line for line in fit.summary().splitlines() if line.startswith(start))
    return line.split()


@pytest.mark.parametrize("case", list(MGCV_TESTS.itertuples()), ids=list(MGCV_TESTS.column))
def test_smooth_term_matches_mgcv(case):
    options = {"family": case.family, "correlation": 0, **CLASSICAL}
    fit = fs.additive_model(ROWS.x, ROWS[case.column], terms=[spline(0, k=10)], **options)
    table = fit.term_table()
    assert table.reference_df[0] == pytest.approx(case.reference_df, abs=0.005)
    # mgcv's Poisson tests do not allow for overdispersion.
    dispersion = fit.sigma**2 if case.family == "poisson" else 1
    p = scipy.stats.chi2.sf(table.statistic[0] * dispersion, table.reference_df[0])
    assert (p if case.family == "poisson" else table.p[0]) == pytest.approx(case.p, rel=0.07)


@pytest.mark.parametrize("arm_count", [2, 3])
def test_effect_between_clusters_matches_anova_of_cluster_means(arm_count, rng):
    cluster = np.arange(6).repeat(20)
    y = rng.normal(0, 2, 6)[cluster] + rng.normal(size=120)
    x = np.c_[cluster % arm_count, cluster]
    fit = fs.additive_model(x, y, terms=[factor(0), random(1)], **CLASSICAL)
    means = y.reshape(6, 20).mean(axis=1)
    expected = scipy.stats.f_oneway(*(means[arm::arm_count] for arm in range(arm_count))).pvalue
    for result in (fit, reload_fit(fit)):
        assert result.term_table().p[0] == pytest.approx(expected, rel=2e-3)
        if arm_count == 2:
            assert float(read_summary_line(result, "x01")[4]) == pytest.approx(expected, rel=0.01)


def test_effect_between_groups_has_the_df_of_the_groups(rng):
    cluster = np.arange(6).repeat(20)
    y = rng.normal(0, 2, 6)[cluster] + rng.normal(size=120)
    fit = fs.additive_model(cluster % 2, y, terms=[factor(0)], groups=cluster, **CLASSICAL)
    table = fit.term_table()
    assert table.p[0] == pytest.approx(scipy.stats.f.sf(table.statistic[0], 1, 4), rel=0.01)


def test_effect_within_clusters_matches_fixed_effects(rng):
    cluster, dose = np.arange(6).repeat(4), np.tile(np.arange(4), 6)
    x, y = np.c_[dose, cluster], rng.normal(0, 3, 6)[cluster] + rng.normal(0.3 * dose)
    mixed, fixed = (
        fs.additive_model(x, y, terms=[linear(0), term(1)], correlation=0, **CLASSICAL)
        for term in (random, factor)
    )
    assert mixed.term_table().p[0] == pytest.approx(fixed.term_table().p[0], rel=0.01)


def test_terms_without_df_have_large_p_values():
    for rng in map(np.random.default_rng, range(10)):
        x, y = rng.random(100), rng.normal(size=100)
        table = fs.additive_model(x, y, terms=[spline(0, period=1)]).term_table()
        assert table.p[0] > (0.9 if table.df[0] < 0.01 else 0)
    assert fs.additive_model(np.c_[x, x], y, terms=[linear(0), linear(1)]).term_table().p[1] == 1


@pytest.mark.parametrize("seed", [46, 50, 51])
def test_nearly_tied_rows_in_small_groups_have_valid_df(seed):
    rng = np.random.default_rng(seed)
    x = np.c_[rng.integers(0, 3, 60) + 1e-3 * rng.random(60), rng.integers(0, 20, 60)]
    fit = fs.additive_model(x, x[:, 0] + rng.normal(size=60), terms=[spline(0, by=1)])
    assert (fit.term_table().df > 0).all()
    assert fit.df == pytest.approx(fit.leverage.sum(), rel=0.1)
    assert 0.1 < fit.sigma < 2


def test_random_term_reports_the_fitted_standard_deviation():
    """At the optimum, each level's score equals its effect divided by the fitted variance."""
    rng = np.random.default_rng(3)
    level = np.arange(15).repeat(4)
    y = rng.binomial(20, expit(rng.normal(size=15)[level] + rng.normal(0, 0.33, 60))) / 20
    fit = fs.additive_model(level, y, terms=[random(0)], family="binomial", weights=np.full(60, 20))
    assert fit.sigma > 1.02
    variances = fit.effect(0).estimate / np.bincount(level, 20 * fit.residuals)
    for result in (fit, reload_fit(fit)):
        printed = float(read_summary_line(result, "Standard deviation")[-1])
        assert_allclose(printed, np.sqrt(np.median(variances)), rtol=2e-3)
