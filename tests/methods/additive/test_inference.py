"""Draws, bands, contrasts, excluded terms and curve features of additive models."""

import pickle
from functools import cache

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.integrate import quad

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline
from tests.storage.kinds import round_trip

from .models import MODELS, D, X, make_arguments

NEW = D[X].iloc[::150].assign(a=[0.1, -0.3, 0.5, np.nan, 1.2, 0.8])
GRID = np.linspace(0, 1, 200)


@cache
def get_fit(name):
    if name == "slopes":
        return fs.additive_model(D[X], D.y, terms=[spline("a"), random("id", slope="a")])
    return fs.additive_model(**make_arguments(D, *MODELS[name]))


@cache
def get_curve(family="gaussian", **options):
    rng = np.random.default_rng(0)
    x = rng.random(400)
    y = rng.poisson(np.exp(2 + np.sin(6 * x)))
    return fs.additive_model(x, y, family=family, **options)


@pytest.mark.parametrize("name", ["random", "slopes", "surface", "monotone", "binary", "poisson"])
def test_draws_agree_with_predict_and_standard_error(name):
    fit, points = get_fit(name), NEW.assign(id=[3, 3, 99, 4, 98, 5])
    draws = fit.sample_curves(points, 4000, rng=0, scale="link", offset=0.5)
    errors = fit.standard_error(points, scale="link")
    assert_allclose(draws.std(axis=0), errors, rtol=0.05)
    expected = fit.predict(points, scale="link") + 0.5
    assert_allclose(draws.mean(axis=0) / errors, expected / errors, atol=0.07)
    loaded = round_trip(fit).sample_curves(points, 5, rng=0, scale="link", offset=0.5)
    assert_allclose(loaded, draws[:5], rtol=1e-6)


def test_draws_of_a_slope_are_on_the_scale_of_y():
    fit, x = get_curve("poisson"), [0.1, 0.5, 1.1]
    draws = fit.sample_curves(x, 4000, deriv=1, rng=0, offset=1.0)
    assert_allclose(draws.std(axis=0), fit.standard_error(x, 1, offset=1.0), rtol=0.05)
    assert_allclose(
        np.log(fit.sample_curves(x, 3, rng=0)), fit.sample_curves(x, 3, rng=0, scale="link")
    )


def test_contrasts_of_levels_match_the_dense_mixed_model():
    terms = [linear("a"), random("id")]
    fit = fs.additive_model(D, D.y, terms=terms, variance="constant")
    levels = np.unique(D.id)
    design = np.column_stack([np.ones(len(D)), D.a, D.id.to_numpy()[:, None] == levels])
    lam = fit.lam["random(id)"]
    covariance = fit.sigma**2 * np.linalg.inv(
        design.T @ design + np.diag([0, 0, *[lam] * len(levels)])
    )
    weights = design[:40] - design[40:80]
    first, second = D[:40].reset_index(), D[40:80].reset_index()
    expected = np.sqrt(np.einsum("ij,jk,ik->i", weights, covariance, weights))
    assert_allclose(fit.compute_contrast(first, second).standard_error, expected, rtol=1e-6)
    mean = weights.mean(axis=0)
    average = fit.compute_contrast(first, second, average=True)
    assert_allclose(average.standard_error, np.sqrt(mean @ covariance @ mean), rtol=1e-6)
    new = fit.compute_contrast({"a": 0.5, "id": [900, 901]}, {"a": 0.5, "id": 900})
    assert_allclose(new.standard_error, [0, fit.sigma * np.sqrt(2 / lam)], rtol=1e-4, atol=1e-12)


def test_average_contrast_uses_the_offset_of_the_rows():
    fit, treated = get_fit("poisson"), D[X].assign(g="q")
    effect = fit.compute_contrast(treated, None, average=True)
    assert_allclose(effect.estimate, np.mean(fit.predict(treated, offset=D.o) - fit.fitted))
    draws = fit.sample_curves(treated, rng=0, offset=D.o) - fit.sample_curves(rng=0)
    assert_allclose(effect.standard_error, draws.mean(axis=1).std(), rtol=0.07)
    given = round_trip(fit).compute_contrast(treated, D[X], average=True, offset=D.o)
    assert_allclose(given[1:], effect[1:])
    log_ratio = fit.compute_contrast(treated[:1], treated[:1].assign(g="p"), scale="link")
    assert_allclose(log_ratio.estimate, fit.coef[0])
    assert_allclose(log_ratio.standard_error**2, fit.coef_covariance[0, 0])


@pytest.mark.parametrize("name", ["poisson", "slopes"])
def test_simultaneous_band_holds_its_level_of_the_draws(name):
    fit = get_fit(name)
    points = {
        "a": np.tile(GRID[2:-2], 2),
        "g": np.repeat(["p", "q"], 196),
        "id": np.repeat([3, 77], 196),
    }
    lower, upper = fit.interval(points, simultaneous=True, offset=1.0)
    draws = fit.sample_curves(points, 3000, rng=0, offset=1.0)
    assert 0.94 < ((lower < draws) & (draws < upper)).all(axis=1).mean() < 0.99


@pytest.mark.parametrize("name", ["random", "surface", "binary", "slopes"])
def test_excluding_a_term_subtracts_its_effect(name):
    fit, points = get_fit(name), NEW.dropna()
    for term in fit.terms:
        expected = fit.predict(points, scale="link") - fit.effect(term, points).estimate
        assert_allclose(fit.predict(points, scale="link", exclude_terms=term), expected, atol=1e-9)
    assert_allclose(fit.predict(points, scale="link", exclude_terms=fit.terms), fit.intercept)


def test_excluded_columns_need_not_be_given():
    fit, options = get_fit("binary"), {"exclude_terms": [random("id")]}
    expected = fit.interval(NEW.assign(id=np.nan), **options)
    assert_array_equal(fit.interval(NEW[["a"]], **options), expected)
    assert_array_equal(fit.interval(NEW.a.to_numpy(), **options), expected)
    lazy = fit.interval(dd.from_pandas(NEW[["a", "b"]], npartitions=2), **options)
    assert_array_equal([limit.compute() for limit in lazy], expected)
    draws = fit.sample_curves(dd.from_pandas(NEW, npartitions=2), 3, rng=0, **options)
    assert_array_equal(draws, fit.sample_curves(NEW, 3, rng=0, **options))
    assert_array_equal(pickle.loads(pickle.dumps(fit)).interval(NEW, **options), expected)


def test_excluded_columns_of_an_array_may_be_kept_or_dropped():
    x = D[["a", "b", "c"]].to_numpy()
    fit = fs.additive_model(x, D["count"], family="poisson")
    options = {"exclude_terms": [1], "scale": "link"}
    expected = fit.predict(**options)[:5]
    assert_allclose(fit.predict(x[:5, [0, 2]], **options), expected)
    assert_allclose(fit.predict(x[0], **options), expected[0])
    assert_allclose(fit.predict(da.from_array(x[:5], chunks=(2, 3)), **options).compute(), expected)


@pytest.mark.parametrize(
    ("options", "match"),
    [
        ({"scale": "logit"}, "scale.*logit"),
        ({"exclude_terms": ["dose"]}, "dose"),
        ({"exclude_terms": "a", "kind": "prediction"}, "exclude_terms='a'"),
        ({"scale": "link", "kind": "prediction"}, "scale='link'"),
        ({"x_new": dd.from_pandas(NEW), "simultaneous": True}, "simultaneous"),
    ],
)
def test_interval_rejects_invalid_options(options, match):
    with pytest.raises(ValueError, match=match):
        get_fit("binary").interval(**{"x_new": NEW} | options)


@pytest.mark.parametrize("family", ["gaussian", "poisson"])
def test_features_are_those_of_predict(family):
    fit = get_curve(family)
    peaks, crossings, area = (
        fit.find_peaks(),
        fit.find_crossings(10),
        fit.compute_integral(0.1, 1.3),
    )
    assert_allclose(fit.predict(peaks.x, 1), [0], atol=1e-2)
    assert peaks.lower < np.pi / 12 < peaks.upper
    assert_allclose(fit.predict(crossings.x), [10, 10])
    assert_allclose(area.estimate, quad(fit.predict, 0.1, 1.3, epsabs=1e-6)[0], rtol=1e-6)
    x = np.linspace(0.1, 1.3, 200)
    areas = np.trapezoid(fit.sample_curves(x, 2000, rng=0), x)
    assert_allclose(fit.compute_integral(0.1, 1.3).standard_error, areas.std(), rtol=0.25)
    loaded = round_trip(fit)
    assert_allclose(loaded.find_peaks(), peaks)
    assert_allclose(loaded.compute_integral(0.1, 1.3)[1:], area[1:])


@pytest.mark.parametrize("extrapolation", ["damped", "model", "constant", "nan"])
@pytest.mark.parametrize(("family", "tolerance"), [("gaussian", 1e-7), ("poisson", 2e-3)])
def test_export_follows_extrapolation(family, tolerance, extrapolation):
    fit, x = get_curve(family, extrapolation=extrapolation), np.linspace(-0.5, 1.5, 301)
    assert_allclose(fit.to_ppoly()(x), fit.predict(x), atol=tolerance)


def test_features_of_a_trend_and_a_season():
    t = np.arange(0, 300, 0.25)
    y = t / 100 + np.sin(np.pi * t / 5) + np.random.default_rng(0).normal(0, 0.2, len(t))
    fit = fs.additive_model(t, y, terms=[spline(0), spline(0, period=10)])
    assert_allclose(fit.find_peaks().x, 2.5 + 10 * np.arange(30), atol=0.2)
    assert_allclose(fit.to_ppoly()(t + 200), fit.predict(t + 200), atol=1e-7)
    x = np.linspace(0, 300, 3001)
    areas = np.trapezoid(fit.sample_curves(x, rng=0), x)
    assert_allclose(fit.compute_integral(0, 300).standard_error, areas.std(), rtol=0.1)


@pytest.mark.parametrize("zone", [None, "Europe/Paris"])
def test_daily_cycle_has_one_peak_on_the_wall_clock(zone):
    times = pd.date_range("2021-03-20", periods=480, freq="h", tz=zone)
    y = np.cos(np.pi * (times.hour - 15) / 12) + np.random.default_rng(0).normal(0, 0.1, 480)
    day = np.timedelta64(1, "D")
    fit = fs.additive_model(times, y, terms=[spline(0, period=day)])
    (peak,) = fit.find_peaks().x
    assert abs(pd.Timestamp(peak).round("h").hour - 15) == 0
    area = fit.compute_integral(times[0], times[48], per=day)
    assert_allclose(area.estimate, 2 * fit.fitted[:24].mean(), atol=1e-3)


def test_monotone_curve_has_a_crossing_and_no_peak():
    y = np.random.default_rng(0).random(400) < np.tile(GRID, 2)
    fit = fs.additive_model(
        np.tile(GRID, 2), y, terms=[spline(0, monotone="increasing")], family="binomial"
    )
    crossings = fit.find_crossings(0.5)
    lower, upper = fit.interval(np.append(crossings.upper, crossings.lower))
    assert_allclose([lower[0], *fit.predict(crossings.x), upper[1]], 0.5)
    assert not len(fit.find_peaks().x)


def test_features_need_one_numeric_predictor():
    with pytest.raises(ValueError, match="2 predictors"):
        get_fit("poisson").find_peaks()
    with pytest.raises(ValueError, match="labels"):
        fs.additive_model(D, D.y, terms=[factor("g")]).to_ppoly()
