"""`to_ppoly` against `predict`, at points that the approximation did not test."""

import pickle
from functools import partial

import cftime
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import PPoly

import fastsmooth as fs
from tests.internals import piecewise

CONTINUOUS = ["gaussian", "triangular", "epanechnikov", "biweight", "triweight", "tricube"]
METHODS = {
    **{
        f"{kernel}_{degree}": partial(
            fs.local_polynomial,
            kernel=kernel,
            degree=degree,
            bandwidth=0.03 if kernel == "gaussian" else 0.17,
        )
        for kernel in CONTINUOUS
        for degree in (0, 2)
    },
    "nadaraya_watson": fs.nadaraya_watson,
    "local_polynomial": fs.local_polynomial,
    "loess_0": partial(fs.loess, span=0.2, degree=0),
    "loess_wide": partial(fs.loess, span=1.5, degree=1),
    "loess_robust": partial(fs.loess, span=0.3, robust_iterations=3),
    "spline": fs.smoothing_spline,
    "spline_rough": partial(fs.smoothing_spline, lam=0),
    "spline_robust": partial(fs.smoothing_spline, robust=True),
    "spline_adaptive": partial(fs.smoothing_spline, adaptive=True),
}
SMOOTHERS = [fs.nadaraya_watson, fs.local_polynomial, fs.loess, fs.smoothing_spline]
DESIGNS = {
    "uniform": lambda u: u,
    "gap": lambda u: np.where(u < 0.5, 0.88 * u, 0.12 + 0.88 * u),
    "ties": lambda u: np.round(30 * u) / 30,
    "skewed": lambda u: u**3,
}


def simulate_curve(design, n=300):
    rng = np.random.default_rng(0)
    x = DESIGNS[design](rng.random(n))
    y = np.sin(2 * np.pi * x) + np.exp(-(((x - 0.3) / 0.02) ** 2)) + rng.normal(0, 0.1, n)
    y[::97] += 3
    return x, y


def make_test_points(curve, low, high):
    """Return even points, and random ones in each piece, however short."""
    fractions = np.random.default_rng(1).random((8, 1))
    within = (curve.x[:-1] + fractions * np.diff(curve.x)).ravel()
    return np.concatenate([np.linspace(low, high, 20_001), curve.x, within]).clip(low, high)


@pytest.mark.slow
@pytest.mark.parametrize("design", [*DESIGNS, "periodic"])
@pytest.mark.parametrize("method", METHODS)
def test_error_is_within_tolerance(method, design):
    periodic = design == "periodic"
    x, y = simulate_curve("gap" if periodic else design)
    x = x + 0.4
    fit = METHODS[method](x, y, period=1.0 if periodic else None)
    for tolerance in (3e-2, 1e-5):
        curve = fit.to_ppoly(tolerance)
        z = make_test_points(curve, *((-1.5, 2.5) if periodic else (x.min(), x.max())))
        assert type(curve) is PPoly
        assert np.abs(curve(z) - fit.predict(z)).max() <= tolerance
        assert_allclose(curve(np.nextafter(curve.x, -np.inf)), curve(curve.x), 1e-9, 1e-8)


@pytest.mark.parametrize(
    "function",
    [
        partial(fs.nadaraya_watson, bandwidth=1.0),
        partial(fs.local_polynomial, bandwidth=2.5, kernel="triangular"),
        partial(fs.loess, span=1e-4),
        partial(fs.smoothing_spline, lam=0.1),
    ],
)
def test_resolves_spike_in_long_flat_curve(function):
    x = np.arange(80_000.0)
    fit = function(x, 1.0 * (x == 31_337))
    curve, z = fit.to_ppoly(1e-4), np.linspace(31_300, 31_400, 5001)
    assert np.abs(curve(z) - fit.predict(z)).max() <= 1e-4
    assert len(curve.x) < 200


@pytest.mark.parametrize("function", SMOOTHERS)
def test_piece_count_is_small(function):
    rng = np.random.default_rng(0)
    x = rng.random(50_000)
    fit = function(x, np.sin(6 * x) + rng.normal(0, 0.1, len(x)), df=23)
    curve = fit.to_ppoly(1e-4)
    assert np.abs(curve(x) - fit.fitted).max() <= 1e-4
    assert len(curve.x) < 100 and len(pickle.dumps(curve)) < 5000


def test_spline_breakpoints_are_a_subset_of_its_knots(wave):
    fit = fs.smoothing_spline(*wave, df=40)
    exact, close = fit.to_ppoly(), fit.to_ppoly(1e-11)
    assert np.array_equal(exact.x[1:-1], wave[0]) and set(close.x[1:-1]) <= set(wave[0])
    for curve in (exact, fit.to_ppoly(0.1)):
        assert_allclose(curve([-3, 4]), fit.predict([-3, 4]), 1e-10)


@pytest.mark.parametrize("function", SMOOTHERS[:3])
@pytest.mark.parametrize(
    ("x_scale", "y_scale", "level"), [(1, 1, 0), (1e-9, 1e12, 0), (1e9, 1, 1e6)]
)
def test_default_tolerance_is_relative_to_range(function, x_scale, y_scale, level, wave):
    x = x_scale * wave[0]
    fit = function(x, y_scale * wave[1] + level, extrapolation="model")
    curve = fit.to_ppoly()
    z = make_test_points(curve, x[0], x[-1])
    values = fit.predict(z)
    assert 1e-5 < np.abs(curve(z) - values).max() / np.ptp(values) <= 1e-4
    assert curve(x[-1] + 5 * x_scale, 1) == pytest.approx(curve(x[-1], 1))


@pytest.mark.parametrize("function", SMOOTHERS)
@pytest.mark.parametrize("level", [0.0, 7.0])
def test_constant_is_one_piece(function, level, wave):
    curve = function(wave[0], np.full(200, level)).to_ppoly(1e-9)
    assert len(curve.x) == 4 and curve(0.5) == level


@pytest.mark.slow
@pytest.mark.parametrize("function", SMOOTHERS)
@pytest.mark.parametrize("period", [None, np.timedelta64(7, "D")], ids=["line", "week"])
def test_times_are_converted_to_seconds(function, period, wave):
    spans = pd.to_timedelta(np.round(wave[0] * 6e5), "s")
    new = pd.to_timedelta(np.linspace(*spans.total_seconds()[[0, -1]], 5000).round(), "s")
    start = pd.Timestamp("2024-03-28 09:00", tz="Europe/Paris")
    model = cftime.Datetime360Day(1971, 1, 1)
    for times, zero in [
        (lambda t: t, 0),
        (lambda t: start + t, start.timestamp()),
        (lambda t: model + t.to_pytimedelta(), 360 * 86400),
    ]:
        fit = function(times(spans), wave[1], period=period)
        seconds = zero + new.total_seconds()
        if period is not None and zero == start.timestamp():  # A week follows the wall clock.
            seconds = (times(new).tz_localize(None) - pd.Timestamp(0)).total_seconds()
        actual = fit.to_ppoly(1e-6)(seconds)
        assert np.abs(actual - fit.predict(times(new))).max() <= 1e-6


@pytest.mark.parametrize("extrapolation", ["damped", "constant", "nan"])
@pytest.mark.parametrize("period", [None, 2.0])
@pytest.mark.parametrize("function", SMOOTHERS)
def test_follows_extrapolation(function, period, extrapolation):
    u = np.random.default_rng(0).random(200)
    x = 0.3 + u + 0.5 * (u > 0.5)
    y = np.sin(4 * np.pi * x) + np.random.default_rng(1).normal(0, 0.1, 200)
    fit = function(x, y, period=period, extrapolation=extrapolation)
    default = (1e-9 if function is fs.smoothing_spline else 1e-4) * np.ptp(fit.fitted)
    for tolerance, max_piece_count in [(None, 1500), (1e-3, 150)]:
        curve = fit.to_ppoly(tolerance)
        z = np.r_[make_test_points(curve, -3, 5), x, -1e4, 1e4]
        assert_allclose(curve(z), fit.predict(z), 0, tolerance or default)
        assert len(curve.x) < max_piece_count


def test_default_spline_is_exact_among_rows():
    x = np.r_[0:1:0.01, 2:3:0.01]
    y = np.sin(9 * x) + np.random.default_rng(0).normal(0, 0.1, 200)
    damped = fs.smoothing_spline(x, y, lam=1e-4, extrapolation="damped").to_ppoly()
    textbook = fs.smoothing_spline(x, y, lam=1e-4).to_ppoly()
    z = np.r_[0:0.989:0.003, 2:2.989:0.003]
    for deriv in range(4):
        assert np.array_equal(damped(z, deriv), textbook(z, deriv))


@pytest.mark.parametrize("curvature", [0, 1e-9, 1e-5])
@pytest.mark.parametrize("function", SMOOTHERS[1:])
def test_nearly_straight_fit_needs_few_pieces(function, curvature):
    x = np.linspace(0, 1, 20)
    fit = function(x, 2 * x + curvature * x**2)
    curve, z = fit.to_ppoly(1e-8), np.linspace(-100, 101, 999)
    assert_allclose(curve(z), fit.predict(z), 0, 1e-8)
    assert len(curve.x) < 30 and len(fit.to_ppoly().x) < 40


def test_rejects_jumps_above_tolerance(wave):
    fit = fs.nadaraya_watson(*wave, kernel="uniform", bandwidth=0.2)
    for tolerance in (None, 1e-3):
        with pytest.raises(ValueError, match=r"jumps by [\d.]+ at x = 0\.\d+, .* uniform kernel"):
            fit.to_ppoly(tolerance)
    curve = fit.to_ppoly(0.03)
    z = make_test_points(curve, wave[0][0], wave[0][-1])
    assert np.abs(curve(z) - fit.predict(z)).max() <= 0.03


def test_jump_error_names_size_and_date():
    days = np.datetime64("2024-01-01") + np.array([0, 10, 20])
    fit = fs.nadaraya_watson(days, [0, 0, 6], kernel="uniform", bandwidth=np.timedelta64(18, "D"))
    with pytest.raises(ValueError, match=r"jumps by (2 at x = 2024-01-03|1 at x = 2024-01-19)"):
        fit.to_ppoly(0.1)


def test_rejects_curve_with_undefined_values():
    fit = fs.nadaraya_watson(*simulate_curve("gap"), kernel="tricube", bandwidth=0.05)
    with pytest.raises(ValueError, match=r"no value at x = 0\.[45].* wider bandwidth"):
        fit.to_ppoly()


def test_rejects_invalid_tolerance_and_x_range(wave, monkeypatch):
    x, y = wave
    fit = fs.nadaraya_watson(x, y)
    for invalid in (0, -1, np.nan, np.inf, [1, 2], "small"):
        with pytest.raises((ValueError, TypeError), match="tolerance"):
            fit.to_ppoly(invalid)
    with pytest.raises(ValueError, match=r"tolerance.*1e-17"):
        fit.to_ppoly(1e-17)
    with pytest.raises(ValueError, match=r"x .*range.*e\+(199|200)"):
        fs.nadaraya_watson(1e200 * x, y).to_ppoly()
    with pytest.raises(ValueError, match="subtract its first value"):
        fs.loess(np.datetime64("2024-01-01", "ns") + np.arange(200), y).to_ppoly()
    monkeypatch.setattr(piecewise, "MAX_PIECES", 50)
    with pytest.raises(ValueError, match=r"tolerance.*1e-09.* 50 "):
        fit.to_ppoly(1e-9)
    assert not hasattr(fs.nadaraya_watson(np.c_[x, x**2], y, bandwidth=1), "to_ppoly")
