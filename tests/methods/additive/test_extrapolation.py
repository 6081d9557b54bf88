"""An additive model away from its rows."""

import pickle

import dask.array as da
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.sklearn import AdditiveClassifier, AdditiveRegressor
from fastsmooth.terms import linear, spline, tensor
from tests.storage.kinds import round_trip

MODES = ("damped", "model", "constant", "nan")
TERMS = {
    "spline": [spline(0), linear(1)],
    "by": [spline(0, by=2)],
    "periodic": [spline(0, period=60), spline(1)],
    "monotone": [spline(0, monotone="increasing")],
    "tensor": [tensor(0, 1)],
}


def make_rows(row_count=400):
    """Column 0 covers 0 to 10 and 40 to 50, column 1 covers 0 to 1, and column 2 has 3 levels."""
    rng = np.random.default_rng(0)
    t = 10 * rng.random(row_count) + 40 * (np.arange(row_count) % 2)
    x = np.c_[t, rng.random(row_count), rng.integers(0, 3, row_count)]
    signal = np.sin(t * (1 + x[:, 2] / 20)) + t / 10 + np.sin(4 * x[:, 1]) * (1 + t / 20)
    return x, rng.normal(signal, 0.1)


X, Y = make_rows()


def make_points(t, other=0.5, level=1.0):
    return np.column_stack(np.broadcast_arrays(np.asarray(t, float), other, level))


POINTS = make_points(np.linspace(-30, 80, 221), np.linspace(2, -1, 221), np.arange(221) % 3)


def fit_terms(name, extrapolation=None):
    return fs.additive_model(X, Y, terms=TERMS[name], extrapolation=extrapolation)


def test_default_is_damped():
    assert fit_terms("spline").extrapolation == "damped"


def test_rejects_unknown_extrapolation():
    with pytest.raises(ValueError, match=r"extrapolation.*'linear'"):
        fit_terms("spline", "linear")


@pytest.mark.parametrize("mode", ["damped", "constant", "nan"])
@pytest.mark.parametrize("name", TERMS)
def test_changes_nothing_at_the_rows(name, mode):
    fit, model = fit_terms(name, mode), fit_terms(name, "model")
    assert_allclose(fit.predict(X), fit.fitted, atol=1e-11)
    assert_allclose(fit.interval(X), model.interval(X), atol=1e-11)


def test_counts_stay_bounded_in_a_gap():
    rng = np.random.default_rng(4)
    x = np.r_[rng.random(100) * 10, 40 + rng.random(100) * 10]
    y, grid = rng.poisson(np.exp(2 + np.sin(x))), np.arange(50.0)
    damped, undamped = (
        fs.additive_model(x, y, family="poisson", extrapolation=mode).predict(grid).max()
        for mode in (None, "model")
    )
    assert damped < 50
    assert undamped > 10 * damped


def test_forecast_does_not_follow_the_last_slope_of_a_wandering_trend():
    t = np.arange(1400.0)
    truth = np.sin(2 * np.pi * t / 200) + np.sin(2 * np.pi * t / 24)
    y = np.random.default_rng(0).normal(truth, 0.1)[:1000]
    terms = [spline(0), spline(0, period=24)]
    damped, model = (
        fs.additive_model(t[:1000], y, terms=terms, extrapolation=mode).predict(t[1000:])
        for mode in ("damped", "model")
    )
    assert abs(damped - truth[1000:]).max() < 1.5 < 8 < abs(model - truth[1000:]).max()


def test_end_follows_the_documented_formula():
    """For sin(x), rms(f′) equals rms(f″), so τ is about ¼."""
    x = np.linspace(0, 8 * np.pi, 500)
    fit = fs.additive_model(x, np.sin(x), terms=[spline(0, k=60)], correlation=0)
    value, slope = fit.predict(x[-1]), fit.predict(x[-1], deriv=1)
    tau, distances = (fit.predict(1e30) - value) / slope, np.array([0.1, 0.5, 3])
    assert tau == pytest.approx(0.25, rel=0.05)
    expected = value + slope * tau * (1 - np.exp(-distances / tau))
    assert_allclose(fit.predict(x[-1] + distances), expected, atol=1e-12)


def test_each_level_has_its_own_damping_length():
    t, level = np.tile(np.linspace(0, 4 * np.pi, 300), 2), np.repeat([0, 1], 300)
    y = np.random.default_rng(0).normal(np.sin(t * (1 + 2 * level)), 0.01)
    fit = fs.additive_model(np.c_[t, level], y, terms=[spline(0, k=50, by=1)], correlation=0)
    end, far = (np.c_[[z, z], [0, 1]] for z in (t[-1], 1e3))
    lengths = (fit.predict(far) - fit.predict(end)) / fit.effect(0, end, deriv=1).estimate
    assert_allclose(lengths, [1 / 4, 1 / 12], rtol=0.15)


def test_periodic_spline_is_damped_in_a_gap_that_wraps_around():
    rng = np.random.default_rng(0)
    phase = rng.uniform(8, 16, 300)
    x, y = phase + 24 * rng.integers(0, 5, 300), rng.normal(np.sin(2 * phase), 0.05)
    damped, model = (
        fs.additive_model(x, y, terms=[spline(0, period=24, k=30)], extrapolation=mode)
        for mode in ("nan", "model")
    )
    grid = np.linspace(0, 24, 97)
    assert abs(damped.predict(grid)).max() < 1.3 < abs(model.predict(grid)).max()
    assert_allclose(damped.predict(grid - 240), damped.predict(grid), atol=1e-9)


@pytest.mark.parametrize("seed", range(5))
def test_monotone_spline_stays_monotone(seed):
    """The curve is steep at both edges of the gap, and has nearly the same value at them."""
    t = X[:, 0]
    y = np.random.default_rng(seed).normal(np.where(t < 20, t**2, 100 + 20 * (t - 40)), 1)
    fit = fs.additive_model(t, y, terms=[spline(0, monotone="increasing")])
    assert np.diff(fit.predict(np.linspace(-100, 150, 3001))).min() > -1e-11


@pytest.mark.parametrize("mode", MODES)
def test_linear_term_stays_straight(mode):
    values = fit_terms("spline", mode).predict(make_points(5, [0, 1, 100]))
    assert values[2] - values[0] == pytest.approx(100 * (values[1] - values[0]))


@pytest.mark.parametrize("name", ["spline", "by", "monotone", "tensor"])
def test_constant_and_nan_apply_to_every_smooth_column(name):
    smooth = [0, 1] if name == "tensor" else [0]
    clipped = POINTS.copy()
    clipped[:, smooth] = POINTS[:, smooth].clip(X[:, smooth].min(0), X[:, smooth].max(0))
    expected = fit_terms(name).predict(clipped)
    assert_allclose(fit_terms(name, "constant").predict(POINTS), expected, atol=1e-12)
    expected[(clipped != POINTS).any(axis=1)] = np.nan
    fit = fit_terms(name, "nan")
    assert_allclose(fit.predict(POINTS), expected, atol=1e-12)
    assert_array_equal(np.isnan(fit.interval(POINTS)), np.isnan([expected, expected]))


@pytest.mark.parametrize("family", ["poisson", "negative_binomial", "binomial", "gamma"])
def test_prediction_interval_is_nan_beyond_the_ends(family):
    counts = np.random.default_rng(0).poisson(3, len(X)) + 1
    y = counts > 3 if family == "binomial" else counts
    fit = fs.additive_model(X[:, 0], y, terms=[spline(0)], family=family, extrapolation="nan")
    limits = fit.interval([5, 60], kind="prediction")
    assert_array_equal(np.isnan(limits), [[False, True]] * 2)


@pytest.mark.parametrize("deriv", [(1, 0), (0, 1), (1, 1), (2, 0), (2, 1), (2, 2)])
def test_tensor_derivatives_match_finite_differences(deriv):
    fit, axis = fit_terms("tensor"), int(np.argmax(deriv))
    at, step = np.array([[-1, 0.4], [5, 1.02], [51, -0.03], [45, 0.4]]), 1e-5 * np.eye(2)[axis]
    lower_order = tuple(np.subtract(deriv, np.eye(2, dtype=int)[axis]).tolist())
    after, before = (fit.effect(0, at + s, deriv=lower_order).estimate for s in (step, -step))
    assert_allclose(fit.effect(0, at, deriv=deriv).estimate, (after - before) / 2e-5, 1e-5, 1e-7)


def test_tensor_levels_off_beyond_its_box():
    values = fit_terms("tensor").predict(make_points([1e6, 1e9], [1e4, 1e7]))
    assert values[0] == pytest.approx(values[1])


@pytest.mark.parametrize("deriv", [1, 2])
def test_derivatives_match_finite_differences(deriv):
    fit, at = fs.additive_model(X[:, 0], Y), np.array([-0.3, 5, 10.2, 25, 39.8, 50.3])
    after, before = (fit.predict(at + step, deriv - 1) for step in (1e-5, -1e-5))
    assert_allclose(fit.predict(at, deriv), (after - before) / 2e-5, 1e-5, 1e-7)


@pytest.mark.parametrize("name", TERMS)
def test_effects_and_single_points_follow_the_same_curve(name):
    fit = fit_terms(name)
    expected, total = fit.predict(POINTS), fit.intercept
    for title in fit.terms:
        columns = [j for j in range(3) if f"x{j}" in title]
        total = total + fit.effect(title, POINTS[:, columns].squeeze()).estimate
    assert_allclose(total, expected, atol=1e-10)
    assert_array_equal([fit.predict(point[None]).item() for point in POINTS], expected)
    assert_allclose(np.mean(fit.interval(POINTS), axis=0), expected, atol=1e-10)


@pytest.mark.parametrize("mode", ["damped", "constant"])
def test_band_widens_away_from_the_rows(mode):
    fit = fit_terms("spline", mode)
    for t in [10, 12, 15, 20], [50, 52, 60, 100], [0, -2, -10, -50]:
        assert (np.diff(fit.standard_error(make_points(t))) > 0).all()


def test_plot_draws_the_damped_effect():
    fit = fit_terms("spline")
    at, values = max((line.get_xydata() for line in fit.plot().child_axes[0].lines), key=len).T
    plt.close("all")
    assert_allclose(values, fit.effect(0, at).estimate, atol=1e-10)


def test_dates_give_the_same_curve_as_numbers():
    def to_dates(days):
        return pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D")

    dated, numbered = (fs.additive_model(x, Y, correlation=0) for x in (to_dates(X[:, 0]), X[:, 0]))
    assert_allclose(
        dated.predict(to_dates(POINTS[:, 0])), numbered.predict(POINTS[:, 0]), atol=1e-5
    )


@pytest.mark.parametrize("row_count", [400, 20_000])
def test_dask_gives_the_same_curve_as_memory(row_count):
    x, y = make_rows(row_count)
    options = {"terms": [spline(0, by=2), spline(1, period=3)], "correlation": 0}
    fit = fs.additive_model(x, y, **options)
    lazy = fs.additive_model(da.from_array(x, (row_count // 3, 3)), y, **options)
    actual = lazy.predict(da.from_array(POINTS, (100, 3))).compute()
    assert_allclose(actual, fit.predict(POINTS), atol=1e-6)
    assert abs(actual).max() < 12


def test_sparse_tail_of_a_large_column_is_no_gap():
    """The last quantiles of such a column are far apart, but rows lie between them."""
    rng = np.random.default_rng(0)
    x = rng.lognormal(size=30_000)
    fit = fs.additive_model(x, rng.normal(np.sin(3 * x), 0.1))
    assert_allclose(fit.predict(x), fit.fitted, atol=1e-11)


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize("name", TERMS)
def test_saved_and_pickled_fits_keep_their_curves(name, mode):
    fit = fit_terms(name, mode)
    for copy in round_trip(fit), pickle.loads(pickle.dumps(fit)):
        assert copy.extrapolation == mode
        assert_array_equal(copy.interval(POINTS), fit.interval(POINTS))


def test_estimators_pass_the_option():
    regressor = AdditiveRegressor(extrapolation="constant").fit(X[:, :2], Y)
    classifier = AdditiveClassifier(extrapolation="model").fit(X[:, :2], Y > 3)
    assert regressor.result_.extrapolation == "constant"
    assert classifier.result_.extrapolation == "model"
