"""Each family with each link: against mgcv, at the ends of its range, and with every option."""

import io
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import scipy
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.terms import linear, spline
from tests.internals import row_table

REFERENCE = Path(__file__).parents[2] / "reference"
D = pd.read_csv(REFERENCE / "families.csv")
PARAMETERS = pd.read_csv(REFERENCE / "families_parameters.csv", index_col="key")
X, TERMS = D[["a", "b"]], [spline("a", k=8), linear("b")]
PAIRS = [tuple(key.rsplit("_", 1)) for key in PARAMETERS.index[:-1]]
NEW_PAIRS = [
    ("tweedie", "log"),
    ("beta", "cloglog"),
    ("student_t", "identity"),
    ("gamma", "inverse"),
    ("gaussian", "log"),
    ("poisson", "identity"),
]


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_reference(family, link, unit=1, **options):
    return fs.additive_model(X, unit * D[family], terms=TERMS, family=family, link=link, **options)


def draw_tweedie(rng, mu, power, dispersion):
    counts = rng.poisson(mu ** (2 - power) / (dispersion * (2 - power)))
    scale = dispersion * (power - 1) * mu ** (power - 1)
    return rng.gamma(counts * (2 - power) / (power - 1), scale)


def draw_response(rng, family, signal, weights=1.0):
    """Return the mean and a y, for a signal of about unit size."""
    mu = scipy.special.expit(signal) if family == "beta" else 3 * np.exp(signal / 2)
    if family == "beta":
        return mu, rng.beta(9 * mu, 9 * (1 - mu))
    if family == "tweedie":
        return mu, draw_tweedie(rng, mu, 1.6, 1.5 / weights)
    return mu, mu + 0.3 * rng.standard_t(3, len(mu)) / np.sqrt(weights)


@pytest.mark.parametrize(("family", "link"), PAIRS)
def test_matches_mgcv(family, link):
    fit, key = fit_reference(family, link, variance="constant"), f"{family}_{link}"
    errors = D[f"{key}_error"]
    assert fit.link == link
    assert abs((fit.fitted - D[f"{key}_fit"]) / errors).max() < 0.05
    assert np.median(fit.standard_error() / errors) == pytest.approx(1, abs=0.06)
    first, second, scale = PARAMETERS.loc[key]
    expected = {"tweedie": [first, scale], "student_t": [first, second]}.get(family, [first])
    # mgcv's log|H| has the observed information, which moves the df of Student's t by about 5%.
    tolerance = {"tweedie": 0.003, "beta": 0.01}.get(family, 0.06)
    if not np.isnan(first):
        assert_allclose(list(fit.family_parameters.values()), expected, rtol=tolerance)


@pytest.mark.parametrize(
    ("family", "link"),
    [pair for pair in PAIRS if pair[0] in ("gaussian", "student_t", "gamma", "tweedie")],
)
def test_fit_follows_the_units_of_y_and_ignores_those_of_the_weights(family, link):
    expected = fit_reference(family, link, weights=D.w)
    for unit in 1e-12, 1e12:
        fit = fit_reference(family, link, unit, weights=unit * D.w)
        assert_allclose(fit.fitted / unit, expected.fitted, rtol=1e-4)
        assert_allclose(fit.standard_error() / unit, expected.standard_error(), rtol=1e-3)


def test_student_t_follows_a_shift_of_y():
    shifted = fs.additive_model(X, D.student_t + 1e9, terms=TERMS, family="student_t")
    assert_allclose(shifted.fitted - 1e9, fit_reference("student_t", None).fitted, rtol=1e-5)


@pytest.mark.parametrize(("family", "link"), NEW_PAIRS)
def test_results_are_ordered_and_survive_saving(family, link):
    fit = fit_reference(family, link, weights=D.w)
    fit.save(file := io.BytesIO())
    loaded, points = fs.load(file), pd.DataFrame({"a": [-9, 0.5, 9], "b": [-50, 0.5, 50]})
    assert (loaded.link, loaded.family_parameters) == (link, fit.family_parameters)
    assert loaded.summary() == fit.summary()
    assert f"Link function: {link}" in fit.summary()
    for options in {}, {"kind": "prediction"}, {"simultaneous": True}:
        lower, upper = fit.interval(points, **options)
        assert_allclose(loaded.interval(points, **options), (lower, upper))
        assert (lower <= upper).all()
        assert lower[1] < fit.predict(points)[1] < upper[1]
        assert family in ("gaussian", "student_t") or lower.min() >= 0
    draws = fit.sample_curves(points, rng=0)
    assert draws[:, 1].std() == pytest.approx(fit.standard_error(points)[1], rel=0.1)
    assert fit.deviance < fit.null_deviance


@pytest.mark.slow
@pytest.mark.parametrize(("family", "link"), NEW_PAIRS[:4])
def test_partitions_give_the_fit_in_memory(family, link, monkeypatch):
    monkeypatch.setattr(row_table, "MAX_GATHERED_ROWS", 0)
    table = dd.from_pandas(D[["a", "b", family]], npartitions=2)
    fit = fs.additive_model(table, family, terms=TERMS, family=family, link=link)
    expected = fit_reference(family, link)
    assert_allclose(fit.predict(X), expected.fitted, rtol=1e-3)
    assert fit.family_parameters == pytest.approx(expected.family_parameters, rel=0.01)


@pytest.mark.parametrize("family", ["tweedie", "beta", "student_t"])
def test_recovers_parameters_and_covers_new_rows(family, rng):
    x, offset = rng.random(4000), rng.normal(0, 0.1, 4000) * (family == "student_t")
    weights = np.ones(4000) if family == "beta" else rng.uniform(0.3, 3, 4000)
    (mu, y), (_, new_y) = (draw_response(rng, family, np.sin(6 * x), weights) for _ in range(2))
    fit = fs.additive_model(x, y + offset, family=family, weights=weights, offset=offset)
    expected = {"tweedie": [1.6, 1.5], "beta": [9], "student_t": [3, 0.3]}[family]
    assert_allclose(list(fit.family_parameters.values()), expected, rtol=0.12)
    assert all(name in fit.summary() for name in fit.family_parameters)
    assert np.mean(abs(fit.predict(x) - mu) < 2 * fit.standard_error(x)) > 0.8
    lower, upper = fit.interval(x, 0.8, "prediction", weights=weights)
    assert np.mean(new_y > upper) == pytest.approx(0.1, abs=0.02)
    assert np.mean(new_y < lower) < 0.12 < np.mean(new_y <= lower) + 0.04


def test_log_likelihoods_match_the_densities():
    fit = fit_reference("student_t", None, weights=D.w)
    df, scale = fit.family_parameters.values()
    densities = scipy.stats.t.logpdf(D.student_t, df, fit.fitted, scale / np.sqrt(D.w))
    assert fit.log_likelihood == pytest.approx(densities.sum())
    assert fit.aic == pytest.approx(2 * (fit.df + 2 - fit.log_likelihood))

    fit = fit_reference("beta", None)
    shapes = fit.family_parameters["precision"] * np.array([fit.fitted, 1 - fit.fitted])
    assert fit.log_likelihood == pytest.approx(scipy.stats.beta.logpdf(D.beta, *shapes).sum())
    assert fit.aic == pytest.approx(2 * (fit.df + 1 - fit.log_likelihood))

    fit = fit_reference("tweedie", None)
    (p, dispersion), mu, j = fit.family_parameters.values(), fit.fitted, np.arange(1, 99)[:, None]
    rates, scales = mu ** (2 - p) / (dispersion * (2 - p)), dispersion * (p - 1) * mu ** (p - 1)
    terms = scipy.stats.gamma.pdf(D.tweedie, j * (2 - p) / (p - 1), scale=scales)
    densities = (scipy.stats.poisson.pmf(j, rates) * terms).sum(axis=0)
    expected = np.log(np.where(D.tweedie > 0, densities, np.exp(-rates))).sum()
    assert fit.log_likelihood == pytest.approx(expected)


@pytest.mark.parametrize("family", ["tweedie", "beta", "student_t"])
@pytest.mark.parametrize("option", ["groups", "correlation"])
def test_dependent_rows_widen_the_errors(family, option, rng):
    x, groups = np.arange(600.0), np.arange(600) // 15
    y = draw_response(rng, family, np.sin(x / 100) + rng.normal(0, 0.7, 40)[groups])[1]
    options = {"terms": [spline(0, k=6)], "family": family}
    dependence = {"groups": groups} if option == "groups" else {"correlation": 0.6}
    fit = fs.additive_model(x, y, **options, **dependence)
    independent = fs.additive_model(x, y, **options, correlation=0)
    assert np.median(fit.standard_error() / independent.standard_error()) > 1.2


@pytest.mark.parametrize(("fraction", "size"), [(0.002, 1e12), (0.05, 1e3), (0.2, 1e6)])
def test_student_t_ignores_gross_outliers(fraction, size, rng):
    x = rng.random(1000)
    truth = np.sin(25 * x**2)
    clean = rng.normal(truth, 0.1)
    fit = fs.additive_model(x, clean + size * (rng.random(1000) < fraction), family="student_t")
    clean_error = np.mean((fs.additive_model(x, clean).fitted - truth) ** 2)
    assert np.mean((fit.fitted - truth) ** 2) < 2 * clean_error
    assert fit.correlation == 0
    assert np.median(fit.standard_error()) < 0.05
    assert np.median(np.diff(fit.interval(x, 0.5, "prediction"), axis=0)) < 0.5


def test_student_t_follows_a_tall_peak_and_a_remote_level(rng):
    x, labels = rng.random(1000), np.where(rng.random(1000) < 0.02, "rare", "common")
    truth = 50 * np.exp(-(((x - 0.5) / 0.02) ** 2)) + 1000 * (labels == "rare")
    table = pd.DataFrame({"x": x, "labels": labels})
    fit = fs.additive_model(table, truth + rng.standard_t(4, 1000), family="student_t")
    assert np.mean((fit.fitted - truth) ** 2) < 0.2


def test_beta_takes_the_ends_as_rounded(rng):
    x = rng.random(2000)
    mu, y = draw_response(rng, "beta", 7 * x - 3.5)
    rounded = y.round(2)
    assert np.isin(rounded, [0, 1]).mean() > 0.05
    fit = fs.additive_model(x, rounded, family="beta")
    assert abs(fit.fitted - mu).max() < 0.03
    assert_array_equal(fit.residuals, rounded - fit.fitted)


def test_tweedie_level_without_claims_has_finite_limits(rng):
    labels = np.repeat(["a", "b", "c"], [300, 300, 10])
    y = draw_tweedie(rng, np.full(610, 100.0), 1.5, 100) * (labels != "c")
    (lower,), (upper,) = fs.additive_model(labels, y, family="tweedie").interval(["c"])
    assert 0.1 < lower < upper < 1e4


@pytest.mark.parametrize(
    ("family", "link"),
    [
        ("poisson", "identity"),
        ("poisson", "sqrt"),
        ("negative_binomial", "identity"),
        ("tweedie", "identity"),
        ("gamma", "identity"),
        ("gamma", "inverse"),
        ("gaussian", "log"),
        ("gaussian", "inverse"),
        ("binomial", "log"),
        ("binomial", "identity"),
        ("binomial", "cloglog"),
    ],
)
@pytest.mark.parametrize("terms", [[linear(0), linear(1)], None], ids=["lines", "splines"])
def test_mean_stays_in_range_where_the_link_would_leave_it(family, link, terms, rng):
    x = rng.random((500, 2))
    p = scipy.special.expit(14 * (x[:, 0] - 0.5) + 2 * np.sin(6 * x[:, 1]))
    draws = {
        "binomial": rng.random(500) < p,
        "gamma": rng.gamma(3, p),
        "tweedie": draw_tweedie(rng, 10 * p, 1.5, 1),
        "gaussian": rng.normal(p, 0.3),
    }
    y = draws.get(family, rng.poisson(10 * p))
    fit = fs.additive_model(x, y, terms=terms, family=family, link=link)
    assert fit.deviance < 0.85 * fit.null_deviance
    predictions = fit.predict([[-100, 0], [100, 0]])
    assert (predictions > 0).all()
    assert (predictions <= (1 if family == "binomial" else 1e300)).all()


@pytest.mark.parametrize(
    ("options", "y", "message"),
    [
        ({"family": "poisson", "link": "logit"}, [1, 2, 3], "link='logit'.*'poisson'.*'sqrt'"),
        ({"family": "beta", "link": "log"}, [0.1, 0.2, 0.3], "link='log'.*'beta'"),
        ({"link": np.log}, [1, 2, 3], "link=.*log.*'gaussian'"),
        ({"link": "log", "quantile": 0.5}, [1, 2, 3], "quantile.*link='log'"),
        ({"family": "student_t", "quantile": 0.5}, [1, 2, 3], "quantile.*'student_t'"),
        ({"link": "log"}, [-1, -2, 0], "link='log'.*-1"),
        ({"family": "beta"}, [0, 1, 1], "beta.*binomial"),
        ({"family": "beta"}, [0, 50, 100], "y is 50.*beta"),
        ({"family": "tweedie"}, [0, 0, 0], "y is 0.*tweedie"),
        ({"family": "tweedie"}, [0, -1, 2], "y is -1.*tweedie"),
    ],
)
def test_rejects_invalid_combination(options, y, message):
    with pytest.raises(ValueError, match=message):
        fs.additive_model([1, 2, 3], y, **options)
