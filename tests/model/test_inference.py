"""Draws, simultaneous bands, contrasts, peaks, crossings, integrals and tests between fits."""

import io
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.distance import cdist

import fastsmooth as fs
from tests.simulations import SMOOTHERS, simulate_arma_noise, sine

GRID = np.linspace(0.02, 0.98, 49)
PERIODIC = [partial(fs.smoothing_spline, period=1.0), partial(fs.local_polynomial, period=1.0)]
CURVE_METHODS = [
    *SMOOTHERS,
    *PERIODIC,
    partial(fs.smoothing_spline, robust=True),
    partial(fs.smoothing_spline, adaptive=True),
    partial(fs.local_polynomial, kernel="uniform"),
]


def simulate_sine(n=200, noise_sd=0.1):
    rng = np.random.default_rng(0)
    x = rng.random(n)
    return x, sine(x) + noise_sd * rng.standard_normal(n)


@pytest.mark.slow
@pytest.mark.parametrize("method", [*CURVE_METHODS, fs.linear_regression])
def test_draws_agree_with_predict_and_standard_error(method):
    fit, z = method(*simulate_sine()), np.array([0.9, -0.2, 0.3, np.nan, 0.31, 1.1])
    for deriv in range(1 if method is fs.nadaraya_watson else 2):
        draws, errors = fit.sample_curves(z, 2000, deriv=deriv, rng=1), fit.standard_error(z, deriv)
        assert_allclose(draws.std(axis=0), errors, rtol=0.07)
        assert_allclose(draws.mean(axis=0) / errors, fit.predict(z, deriv) / errors, atol=0.1)
        assert_allclose(fit.sample_curves(0.3, 5, deriv=deriv, rng=1), draws[:5, 2])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "options", "halved", "n"),
    [
        (fs.smoothing_spline, {"lam": 16e-3}, {"lam": 1e-3}, 150),
        (partial(fs.smoothing_spline, period=1.01), {"lam": 16e-6}, {"lam": 1e-6}, 300),
        (fs.loess, {"span": 0.6}, {"span": 0.3}, 200),
    ],
)
@pytest.mark.parametrize("rho", [0.0, 0.7])
def test_draws_have_the_correlation_of_the_dense_sandwich(method, options, halved, n, rho):
    x = np.linspace(0, 1, n)
    y = sine(x) + 0.1 * (-1.0) ** np.arange(n)  # This noise has the same size everywhere.
    z = np.concatenate([GRID, [0, 0.005, 0.995, 1]])
    smoother = np.array([method(x, row, **halved).predict(z) for row in np.eye(n)]).T
    covariance = smoother @ rho ** np.abs(np.arange(n) - np.arange(n)[:, None]) @ smoother.T
    errors = np.sqrt(covariance.diagonal())
    draws = method(x, y, correlation=rho, **options).sample_curves(z, 8000, rng=0)
    assert_allclose(np.corrcoef(draws.T), covariance / np.outer(errors, errors), atol=0.07)


def test_surface_draws_have_the_correlation_of_the_dense_sandwich():
    rng = np.random.default_rng(0)
    x, z = rng.random((300, 2)), rng.uniform(0.3, 0.7, (12, 2))
    fit = fs.local_polynomial(x, rng.choice([-1.0, 1.0], 300), bandwidth=0.3)
    smoother = []
    for point in z:
        sqrt_w = np.exp(-(((x - point) / 0.15) ** 2).sum(axis=1) / 4)
        smoother.append(
            np.linalg.pinv(np.c_[np.ones(300), x - point] * sqrt_w[:, None])[0] * sqrt_w
        )
    draws = fit.sample_curves(z, 5000, rng=0)
    assert_allclose(draws.std(axis=0), fit.standard_error(z), rtol=0.05)
    assert_allclose(np.corrcoef(draws.T), 1 - cdist(smoother, smoother, "cosine"), atol=0.08)


@pytest.mark.parametrize("method", [fs.linear_regression, *SMOOTHERS])
def test_simultaneous_band_holds_its_level_on_draws(method):
    fit, z = method(*simulate_sine(1000)), np.linspace(0, 1, 200)
    errors = (fit.sample_curves(z, 4000, rng=0) - fit.predict(z)) / fit.standard_error(z)
    ratios = np.ptp(fit.interval(z, simultaneous=True), axis=0) / np.ptp(fit.interval(z), axis=0)
    assert 0.94 < np.mean(np.abs(errors).max(axis=1) < 1.97 * np.median(ratios)) < 0.99
    assert_allclose(fit.interval(0.5, simultaneous=True), fit.interval(0.5))


@pytest.mark.parametrize("covariance", ["classical", "hc3"])
def test_linear_contrasts_and_anova_match_statsmodels(covariance):
    import statsmodels.api as sm

    rng = np.random.default_rng(0)
    x, w = rng.random((700, 3)), rng.uniform(1, 9, 700)
    y, other = x[:, 0] + rng.standard_normal(700), rng.random((700, 3))
    designs = [x[:, :1], x]
    fits = [fs.linear_regression(d, y, weights=w, covariance=covariance) for d in designs]
    kind = {"classical": "nonrobust", "hc3": "HC3"}[covariance]
    small, large = (
        sm.WLS(y, sm.add_constant(d), w).fit(cov_type=kind, use_t=True) for d in designs
    )
    rows = np.c_[np.zeros(700), x - other]
    for average, matrix in (False, rows), (True, rows.mean(axis=0)):
        expected = large.t_test(matrix)
        actual = fits[1].compute_contrast(x, other, average=average)
        assert_allclose(np.ravel(actual.estimate), np.ravel(expected.effect))
        assert_allclose(np.c_[actual.lower, actual.upper], expected.conf_int())
    table, expected = fs.compute_anova(*fits), large.f_test(np.eye(4)[2:])
    assert_allclose([table.statistic[1], table.p[1]], [expected.fvalue, expected.pvalue])
    assert_allclose([fit.log_likelihood for fit in fits], [small.llf, large.llf])
    assert_allclose(table.aic, [small.aic + 2, large.aic + 2])  # R counts σ, and statsmodels not.
    scheffe = np.sqrt(3 * stats.f.ppf(0.95, 3, 696))
    joint = fits[1].compute_contrast(x, other, simultaneous=True)
    assert 2 < ((joint.upper - joint.estimate) / joint.standard_error).max() < 1.15 * scheffe


@pytest.mark.parametrize("method", CURVE_METHODS)
def test_features_of_a_sine(method):
    fit = method(*simulate_sine())
    peaks, crossings = fit.find_peaks(), fit.find_crossings(0.5)
    assert peaks.lower < 0.25 < peaks.upper < peaks.lower + 0.2
    assert_allclose(peaks.height, fit.predict(np.linspace(0.1, 0.4, 3000)).max(), atol=1e-3)
    assert_allclose(crossings.x, [1 / 12, 5 / 12], atol=0.02)
    assert ((crossings.lower < crossings.x) & (crossings.x < crossings.upper)).all()
    assert len(fit.find_crossings(3).x) == 0
    z = np.linspace(0.1, 0.6, 1001)
    area = fit.compute_integral(0.1, [0.6, 0.1])
    assert_allclose(area.estimate, [np.trapezoid(fit.predict(z), z), 0], atol=1e-4)
    drawn = np.trapezoid(fit.sample_curves(z, 500, rng=0), z)
    assert_allclose(area.standard_error, [drawn.std(), 0], rtol=0.3)


@pytest.mark.parametrize("method", PERIODIC)
def test_periodic_features_wrap_around(method):
    x, y = simulate_sine()
    fit = method((x - 0.25) % 1, y + 1)
    (x_peak,), _, (lower,), (upper,) = fit.find_peaks()
    assert lower < round(x_peak) < upper
    one, three = (fit.compute_integral(0.7, 0.7 + count) for count in (1, 3))
    assert_allclose(three[1:], 3 * np.array(one[1:]), rtol=1e-6)


@pytest.mark.parametrize("method", [*SMOOTHERS, fs.linear_regression])
def test_noise_and_constants_have_no_peaks(method):
    x, y = simulate_sine()
    for response in y - sine(x), np.full(200, 0.1), 3 * x:
        assert len(method(x, response).find_peaks().x) == 0
    assert len(method(x, np.full(200, 0.1)).find_crossings(0.1).x) == 0


@pytest.mark.parametrize("method", SMOOTHERS)
def test_each_of_several_peaks_has_its_height(method):
    x, y = simulate_sine()
    fit = method(x, y - sine(x) + (1 + x) * sine(3 * x))
    peaks = fit.find_peaks()
    assert_allclose(peaks.x, np.array([1, 5, 9]) / 12, atol=0.02)
    assert_allclose(peaks.height, fit.predict(peaks.x))


def test_bumps_of_an_undersmoothed_fit_are_not_features():
    fit = fs.smoothing_spline(*simulate_sine(noise_sd=0.3), df=40)
    assert (len(fit.find_peaks().x), len(fit.find_crossings(-0.5).x)) == (1, 2)


@pytest.mark.parametrize("zone", [None, "Asia/Tokyo"])
def test_features_take_and_return_dates(zone):
    times = pd.date_range("2024-01-01", periods=100, freq="D", tz=zone)
    y = simulate_sine(100)[1] * 0.01 + sine(np.arange(100) / 100)
    fit, numeric = fs.smoothing_spline(times, y), fs.smoothing_spline(np.arange(100), y)
    peaks = fit.find_peaks()
    assert_allclose(fit.predict(peaks.x), numeric.find_peaks().height, rtol=1e-4)
    assert peaks.lower[0] < times[25] + pd.Timedelta("1D") and "2024-01-2" in repr(peaks)
    assert_allclose(fit.predict(fit.find_crossings(0.5).x), 0.5)
    area = fit.compute_integral(times[3], times[40], per=np.timedelta64(1, "D"))
    assert_allclose(area[1:], numeric.compute_integral(3, 40)[1:], rtol=1e-3)


def test_loaded_fit_gives_the_same_inference():
    fit, file = fs.smoothing_spline(*simulate_sine(), extrapolation="nan"), io.BytesIO()
    fit.save(file)
    loaded = fs.load(file)
    assert_array_equal(loaded.sample_curves(GRID, 3, rng=0), fit.sample_curves(GRID, 3, rng=0))
    assert_array_equal(loaded.find_peaks(), fit.find_peaks())
    assert loaded.aic == fit.aic
    assert np.isnan(
        [*loaded.compute_integral(0, 2)[1:], *loaded.compute_contrast(2, 0.5)[1:]]
    ).all()


@pytest.mark.slow
@pytest.mark.parametrize(("rho", "growth"), [(0, 0), (0, 9), (0.6, 0)])
def test_bend_test_has_its_size(rho, growth):
    rng, x, p_values = np.random.default_rng(0), np.linspace(0, 1, 150), []
    for _ in range(200):
        y = x + (1 + growth * x**2) * simulate_arma_noise(rng, 150, rho)
        p_values.append(
            fs.compute_anova(fs.linear_regression(x, y), fs.smoothing_spline(x, y)).p[1]
        )
    assert np.mean(np.array(p_values) < 0.05) <= 0.08


@pytest.mark.parametrize("method", SMOOTHERS)
@pytest.mark.parametrize("n", [30, 200])
def test_bend_test_finds_a_sine(method, n):
    x, y = simulate_sine(n)
    assert fs.compute_anova(method(x, y), fs.linear_regression(x, y)).p[1] < 0.01


def test_rejects_invalid_arguments():
    x, y = simulate_sine()
    fit = fs.linear_regression(x, y)
    for call, pattern in [
        (lambda: fs.compute_anova(fit, fs.loess(x[1:], y[1:])), "200 and 199"),
        (lambda: fs.compute_anova(fit, fs.loess(x, y + 1e-6)), "y at row 0"),
        (lambda: fs.compute_anova(fit, fs.loess(x, y, weights=1 + x)), "weights"),
        (lambda: fs.compute_anova(fit), "fits"),
        (lambda: fit.compute_contrast([1, 2], [1, 2, 3]), "x2 has 3"),
        (lambda: fit.sample_curves(size=-1), "size"),
        (lambda: fit.sample_curves(size=10**9), "size"),
        (lambda: fit.find_crossings(np.nan), "value"),
        (lambda: fs.linear_regression(np.c_[x, x**2], y).find_peaks(), "2 predictors"),
    ]:
        with pytest.raises(ValueError, match=pattern):
            call()
