"""The smoothers' standard errors and intervals."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import fastsmooth as fs
from tests.internals import Points, thinning

from .. import naive
from ..designs import DESIGNS, simulate_design
from ..simulations import (
    COVERAGE_CASES,
    NOISE_SD_PAIRS,
    SMOOTHERS,
    estimate_coverage,
    estimate_coverage_by_half,
)

methods = pytest.mark.parametrize("method", SMOOTHERS)


@pytest.mark.parametrize("kernel", ["gaussian", "tricube"])
@pytest.mark.parametrize(("degree", "deriv"), [(0, 0), (1, 0), (1, 1), (3, 2)])
@pytest.mark.parametrize("design", ["uniform", "tied"])
def test_variance_matches_dense_sandwich(design, degree, deriv, kernel):
    x, y = simulate_design(design, 5000, 0)
    x = np.sort(x) / x.max() * 0.9  # so that internal units are the user's
    rng = np.random.default_rng(0)
    w, noise, z = rng.uniform(0.5, 1.9, 5000), rng.uniform(0.1, 9, 5000), np.linspace(0, 0.9, 30)
    fit = fs.local_polynomial(x, y, weights=w, bandwidth=0.3, kernel=kernel, degree=degree)
    expected = naive.compute_smoother_matrix(x, w, z, 0.3, kernel, degree, deriv) ** 2 @ noise
    assert_allclose(
        fit._smoother.compute_variance(noise, fit._values, Points.for_one_curve(z), deriv),
        expected,
        rtol=1e-9,
    )


@pytest.mark.slow
@methods
@pytest.mark.parametrize("noise", NOISE_SD_PAIRS)
def test_intervals_cover_in_each_half(method, noise):
    curve, new, slope = estimate_coverage_by_half(method, 200, noise, sample_count=40)[:, 0]
    assert 0.9 < min(*curve, *new) <= max(*curve, *new) < 0.99
    assert not (slope < 0.85).any()


def test_intervals_cover_with_two_predictors():
    rng = np.random.default_rng(0)
    covered = []
    for _ in range(5):
        x = rng.random((700, 2))
        truth = np.sin(6 * x[:, 0]) + x[:, 1] ** 2
        y = truth + np.where(x[:, 1] < 0.5, 0.05, 0.3) * rng.standard_normal(700)
        fit = fs.local_polynomial(x[:500], y[:500])
        for kind, target in (("confidence", truth[500:]), ("prediction", y[500:])):
            lower, upper = fit.interval(x[500:], kind=kind)
            covered.append(np.mean((lower < target) & (target < upper)))
    assert_allclose(np.reshape(covered, (5, 2)).mean(axis=0), 0.945, atol=0.045)


@methods
def test_bands_follow_the_noise_on_mcycle(method, mcycle):
    fit = method(*mcycle)
    for kind in ("confidence", "prediction"):
        low_noise_width, high_noise_width = np.ptp(fit.interval([6, 32], kind=kind), axis=0)
        assert high_noise_width > 6 * low_noise_width


@methods
def test_intervals_nest_around_the_fit(method, wave):
    fit, z = method(*wave), np.linspace(-0.1, 1.1, 300)
    inner, outer, new = fit.interval(z, 0.5), fit.interval(z), fit.interval(z, kind="prediction")
    limits = [new[0], outer[0], inner[0], fit.predict(z), inner[1], outer[1], new[1]]
    assert (np.diff(limits, axis=0) > 0).all()
    assert (fit.standard_error(z) > 0).all()


@methods
def test_bands_are_equivariant_to_units(method, wave):
    (x, y), z, w = wave, np.linspace(0, 1, 9), 1.0 + np.arange(200) % 2
    fit, rescaled = method(x, y, weights=w), method(7 + 3 * x, 5 * y - 2, weights=40 * w)
    for kind in ("confidence", "prediction"):
        expected = 5 * np.array(fit.interval(z, kind=kind)) - 2
        assert_allclose(rescaled.interval(7 + 3 * z, kind=kind), expected, atol=1e-6)
    if method is not fs.nadaraya_watson:
        assert_allclose(
            rescaled.standard_error(7 + 3 * z, 1), fit.standard_error(z, 1) * 5 / 3, 1e-6
        )


@methods
def test_bands_ignore_the_order_of_tied_rows(method, mcycle):
    x, y = mcycle
    assert_allclose(method(x[::-1], y[::-1]).interval(x), method(x, y).interval(x), atol=1e-6)


def test_rejected_outliers_do_not_widen_a_robust_band(wave):
    x, y = wave
    options = {"span": 0.4, "robust_iterations": 3}
    clean, contaminated = (
        fs.loess(x, y + size * (np.arange(200) % 25 == 3), **options) for size in (0, 50)
    )
    assert np.mean(contaminated.standard_error(x) / clean.standard_error(x)) == pytest.approx(
        1, abs=0.15
    )


def test_rejects_invalid_level_kind_and_deriv(wave):
    fit = fs.smoothing_spline(*wave)
    for options in ({"level": 95}, {"kind": "tolerance"}, {"kind": "prediction", "deriv": 1}):
        with pytest.raises(ValueError, match=list(options)[-1]):
            fit.interval(0.5, **options)


def test_robust_band_covers_where_the_fit_rejects_inliers():
    covered, widths = [], []
    for seed in range(25):
        rng = np.random.default_rng(seed)
        x = rng.random(200)
        w = np.where(x > 0.5, 100.0, 1.0)
        y, new = np.sin(6 * x) + 0.1 * rng.standard_normal((2, 200)) / np.sqrt(w)
        fit = fs.loess(x, y, weights=w, robust_iterations=3)
        lower, upper = fit.interval(x, kind="prediction")
        covered.append(np.mean(((lower < new) & (new < upper))[w == 1]))
        widths.append(np.ptp(fit.interval(x), axis=0).max())
    assert 0.9 < np.mean(covered) < 0.99
    assert max(widths) < 3


@pytest.mark.slow
@methods
@pytest.mark.parametrize("case", COVERAGE_CASES)
def test_intervals_cover_in_hard_cases(method, case):
    if case != "Three predictors":
        min_coverage = 0.7 if case == "Between 3 levels" else 0.87
        assert estimate_coverage(method, case, 40)[0] > min_coverage
    elif method in SMOOTHERS[:2]:
        assert estimate_coverage(method, case, 8)[0] > 0.88


@pytest.mark.slow
@pytest.mark.parametrize("case", ["AR(1) of 0.6, 200 rows", "Between 12 levels", "In a gap of 10%"])
@pytest.mark.parametrize(
    ("method", "options"),
    [
        (fs.local_polynomial, {"bandwidth": 0.04}),
        (fs.loess, {"span": 0.4}),
        (fs.smoothing_spline, {"df": 9}),
    ],
)
def test_intervals_cover_at_a_given_smoothing(method, options, case):
    assert estimate_coverage(method, case, 40, **options)[0] > 0.88


@methods
def test_bands_widen_where_there_are_no_rows(method, wave):
    x, y = (values[np.abs(wave[0] - 0.3) > 0.15] for values in wave)
    within, gap, beyond = np.ptp(method(x, y).interval([0.7, 0.3, 1.2]), axis=0)
    assert gap > 2 * within and beyond > 2 * within


@pytest.mark.parametrize(
    ("method", "options"),
    [(method, {}) for method in SMOOTHERS]
    + [
        (method, {"kernel": kernel})
        for method in SMOOTHERS[:2]
        for kernel in ("uniform", "biweight")
    ]
    + [(fs.nadaraya_watson, {"kernel": "uniform", "bandwidth": 1.5})],
)
def test_band_is_narrow_for_high_frequency_low_noise_curve(method, options):
    x = np.arange(100.0)
    y = np.sin(x / 2) + 0.1 * np.random.default_rng(0).standard_normal(100)
    fit = method(x, y, **options)
    lower, upper = fit.interval()
    assert (fit.standard_error() > 0).all() and np.median(upper - lower) / 2 < 0.3
    assert np.mean((lower < np.sin(x / 2)) & (np.sin(x / 2) < upper)) > 0.88


@pytest.mark.parametrize("jitter", [1e-14, 1e-6])
@pytest.mark.parametrize("level_count", [3, 9])
def test_near_ties_give_the_band_of_exact_ties(jitter, level_count):
    rng, x = np.random.default_rng(0), np.linspace(0, 1, level_count).repeat(20)
    y, points = np.sin(3 * x) + rng.normal(0, 0.2, len(x)), [-0.1, 0.3, 1.1]
    widths, expected = (
        np.ptp(fs.smoothing_spline(each, y, lam=0.01, correlation=0).interval(points), axis=0)
        for each in (x + jitter * rng.random(len(x)), x)
    )
    assert (widths < 3 * expected).all()


def test_band_is_finite_for_single_spike_among_zeros():
    y = np.zeros(5001)
    y[2500] = 1
    assert np.isfinite(fs.smoothing_spline(np.arange(5001), y, lam=10).interval()).all()


@pytest.mark.slow
@pytest.mark.parametrize("design", DESIGNS)
@pytest.mark.parametrize("n", [3, 12, 900])
def test_bands_are_finite_wherever_the_fit_is(design, n):
    x, y = simulate_design(design, max(n, 16), n)
    x, y = np.append(x[: n - 1], x.max() + 0.01), y[:n]
    z, h = np.linspace(x.min() - 1, x.max() + 1, 200), np.ptp(x)
    fits = [(method(x, y), int(method is not fs.nadaraya_watson)) for method in SMOOTHERS]
    fits += [(fs.loess(x, y, robust_iterations=2), 2), (fs.smoothing_spline(x, y, lam=0), 3)]
    for kernel, degree, width in [
        ("gaussian", 5, 0.1),
        ("gaussian", 1, 1e-5),
        ("uniform", 2, 0.004),
    ]:
        fits.append(
            (fs.local_polynomial(x, y, kernel=kernel, degree=degree, bandwidth=h * width), degree)
        )
    for fit, deriv in fits:
        for order in {0, deriv}:
            is_finite = np.isfinite(fit.predict(z, order))
            assert (np.isfinite(fit.interval(z, deriv=order)) == is_finite).all(), (fit, order)


@methods
@pytest.mark.parametrize(("period", "noise"), [(20, 0.01), (30, 0.001)])
def test_low_noise_cycle_is_not_estimated_as_correlation(method, period, noise):
    x = np.arange(400.0)
    fit = method(x, np.sin(2 * np.pi * x / period) + np.random.default_rng(0).normal(0, noise, 400))
    assert fit.correlation == 0 and np.median(np.ptp(fit.interval(), axis=0)) / 2 < 3 * noise


def test_bands_are_defined_at_large_x(wave):
    x = np.arange(1000.0) - 1e13
    assert np.isfinite(fs.smoothing_spline(x, np.resize(wave[1], 1000)).interval()).all()
    assert not np.isnan(fs.smoothing_spline(*wave).interval(1e200)).any()


@pytest.mark.slow
@methods
@pytest.mark.parametrize("design", ["uniform", "lognormal", "far row", "ties"])
def test_thinned_design_gives_the_band_of_all_rows(method, design, monkeypatch):
    rng = np.random.default_rng(0)
    x = rng.lognormal(-1, 0.5, 60_000) if design == "lognormal" else rng.random(60_000)
    x = x.round(1) if design == "ties" else x
    x[0] = 30 if design == "far row" else x[0]
    weights = rng.uniform(0.5, 2, len(x))
    y = rng.normal(np.sin(3 * x), (0.5 + x) / np.sqrt(weights))
    points = np.quantile(x, np.linspace(0, 1, 21))
    actual = np.array(method(x, y, df=5, weights=weights).interval(points))
    monkeypatch.setattr(thinning, "_MIN_RUN_SIZE", len(x))
    expected = np.array(method(x, y, df=5, weights=weights).interval(points))
    assert (abs(actual - expected) < 0.01 * np.ptp(expected, axis=0)).all()


def test_long_curve_has_the_sandwich_error_between_its_error_knots():
    """The noise alternates in sign, so its local variance is 1 everywhere."""
    x = np.linspace(0, 1, 2000)
    fit = fs.nadaraya_watson(x, (-1.0) ** np.arange(len(x)), bandwidth=0.1, correlation=0)
    kernel = np.exp(-0.5 * ((x[::37, None] - x) / 0.05) ** 2)
    expected = np.linalg.norm(kernel, axis=1) / kernel.sum(axis=1)
    assert_allclose(fit.standard_error(x[::37]), expected, rtol=0.01)
