"""The robustness weights that the spline and LOESS with an automatic span share."""

from functools import partial

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.sklearn import SmoothingSpline
from tests.simulations import (
    OUTLIER_CASES,
    SHARP_CURVES,
    estimate_robust_mse_ratio,
    fit_robust_spline,
)

OPTIONS = {"loess": {"robust_iterations": 3}, "smoothing_spline": {"robust": True}}
METHODS = [partial(getattr(fs, name), **options) for name, options in OPTIONS.items()]
each_method = pytest.mark.parametrize("method", METHODS, ids=OPTIONS)


def simulate_noise(n, seed=0, sd=0.1):
    return np.random.default_rng(seed).normal(0, sd, n)


def find_rejected_rows(x, y, **options):
    return np.flatnonzero(fit_robust_spline(x, y, **options).robustness_weights == 0).tolist()


X = np.arange(300.0)
TRUTH = np.sin(X / 40)
Y = TRUTH + simulate_noise(300)


# Outliers are rejected.


@each_method
@pytest.mark.parametrize(
    "rows", [[150, 152], [150, 153], [1, 2, 3], [100, 101, 102, 103], [0, 299], [298, 299]]
)
def test_rejects_adjacent_outliers(method, rows):
    fit = method(X, Y + 20 * np.isin(X, rows))
    assert not fit.robustness_weights[rows].any()
    assert np.abs(fit.fitted - TRUTH).max() < 0.15 and fit.sigma == pytest.approx(0.1, rel=0.1)


@each_method
def test_rejects_spike_on_steep_slope(method):
    x = X[:200]
    fit = method(x, 100 * np.sin(x / 10) + simulate_noise(200) + 15 * (x == 94))
    assert np.flatnonzero(fit.robustness_weights == 0).tolist() == [94]


@each_method
def test_rejects_spike_in_last_row(method):
    x = X[:30]
    fit = method(x, x + simulate_noise(30) - 8 * (x == 29))
    assert fit.fitted[-1] == pytest.approx(29, abs=0.2)


def test_rejects_spike_on_narrow_peak():
    assert find_rejected_rows(X, Y + 3 * np.exp(-(((X - 150) / 6) ** 2)) + 8 * (X == 147)) == [147]


def test_rejects_spike_in_noiseless_curve():
    assert find_rejected_rows(X, np.sin(X / 6) + 0.5 * (X == 100)) == [100]


def test_rejects_outliers_at_both_sampling_rates():
    x = np.r_[0:1:0.0002, 1:100:1.0]
    rows = [100, 101, 102, 5060, 5061, 5062]
    y = simulate_noise(len(x)) + 2 * np.isin(np.arange(len(x)), rows)
    assert set(find_rejected_rows(x, y)) >= set(rows)


def test_rejects_outlier_entered_twice():
    x, y = np.append(X, 50), np.append(Y, Y[50])
    assert find_rejected_rows(x, y + 5 * (x == 50)) == [50, 300]


def test_rejects_outliers_among_many_ties():
    x, is_outlier = np.arange(6.0).repeat(100), np.arange(600) % 40 == 3
    y = np.sin(x) + simulate_noise(600) + 0.9 * is_outlier
    assert find_rejected_rows(x, y) == np.flatnonzero(is_outlier).tolist()


@pytest.mark.parametrize("fill_value", [9.97e36, 1e37, 1e38])
@pytest.mark.parametrize("name", OPTIONS)
def test_rejects_fill_value(name, fill_value):
    y = np.where(X == 100, fill_value, Y + 3 * (X == 200))
    fit = getattr(fs, name)(X, y, **OPTIONS[name])
    assert_allclose(fit.fitted, TRUTH, atol=0.1)
    assert_allclose(fs.smooth(X, np.c_[Y, y], method=name, **OPTIONS[name])[:, 1], fit.fitted)


@pytest.mark.parametrize("case", OUTLIER_CASES)
@pytest.mark.parametrize(("n", "sample_count"), [(500, 30), (2000, 15)])
def test_error_is_near_that_without_outliers(case, n, sample_count):
    assert estimate_robust_mse_ratio(case, n, sample_count) < (1.15 if case == "None" else 1.6)


@each_method
@pytest.mark.parametrize("length", [5, 6, 9])
def test_burst_does_not_spoil_distant_fit(method, length):
    x = np.arange(2000.0)
    truth = np.sin(x / 100)

    def compute_distant_error(length):
        y = truth + simulate_noise(2000) + 1.5 * ((x >= 1200) & (x < 1200 + length))
        return np.std((method(x, y).fitted - truth)[:1000])

    assert compute_distant_error(length) < 1.1 * compute_distant_error(4)


# Other rows are kept.


@each_method
@pytest.mark.parametrize("peak", [[1] * 5, [1] * 9, [0.3, 0.8, 1, 0.8, 0.3], np.hanning(13)])
@pytest.mark.parametrize("height", [-2, 30])
def test_keeps_peak_of_five_rows(method, peak, height):
    y, rows = Y.copy(), slice(150, 150 + len(peak))
    y[rows] += height * np.array(peak)
    assert method(X, y).robustness_weights[rows].min() > 0.3


@pytest.mark.parametrize("width", [1.2, 2, 4])
def test_follows_narrow_gaussian_peak(width):
    truth = TRUTH + 10 * np.exp(-(((X - 150) / width) ** 2) / 2)
    y = truth + simulate_noise(300)
    robust, plain = fit_robust_spline(X, y), fs.smoothing_spline(X, y)
    assert np.std(robust.fitted - truth) < 1.15 * np.std(plain.fitted - truth)


@pytest.mark.parametrize("name", SHARP_CURVES)
def test_keeps_sharp_curves(name):
    x = np.linspace(0, 1, 500)
    rejected = find_rejected_rows(x, SHARP_CURVES[name](x) + simulate_noise(500, 1, 0.03))
    assert len(rejected) <= (3 if name == "steps" else 0)  # A row at a jump fits neither side.


@pytest.mark.parametrize(
    "y",
    [np.abs(X - 100), 1.0 * (X > 99), np.log1p(X[:30]), np.exp(X[:40] / 5), 0.3 * X + 0.1],
    ids=["kink", "step", "log", "exp", "line"],
)
def test_keeps_noiseless_curves(y):
    assert find_rejected_rows(X[: len(y)], y) == []


def test_keeps_rows_where_noise_is_larger():
    y = TRUTH + simulate_noise(300) * np.where(X > 250, 10, 1)
    assert len(find_rejected_rows(X, y)) <= 2


def test_keeps_isolated_row_off_the_trend():
    assert find_rejected_rows(np.append(X, 400), np.append(Y, 50)) == []


def test_keeps_ends_of_steep_trends():
    for seed in range(40):
        y = 100 * np.sin(X / 10 + seed) + simulate_noise(300, seed)
        assert find_rejected_rows(X, y, lam=1) == []


def test_keeps_balanced_binary_outcomes():
    y = np.random.default_rng(0).random(300) < 0.35
    assert len(find_rejected_rows(X, y)) < 10


@each_method
def test_keeps_isolated_rows(method):
    rng = np.random.default_rng(0)
    x = np.append(rng.lognormal(1, 2, 60), [2500, 6500])
    y = x**0.75 * rng.lognormal(0, 0.3, 62)
    assert_allclose(method(x, y).fitted[-2:], y[-2:], rtol=0.5)


@each_method
@pytest.mark.parametrize("count", [2, 4])
def test_keeps_replicates_that_agree(method, count):
    dose = np.arange(6.0).repeat(count)
    fit = method(dose, 1 - np.exp(-2 * dose) + simulate_noise(len(dose), sd=0.01))
    assert fit.robustness_weights.min() > 0.3


def test_keeps_weekends_with_period():
    days = X[:14]
    fit = fit_robust_spline(days, 5 * (days % 7 > 4) + simulate_noise(14), period=7)
    assert fit.predict(5) == pytest.approx(5, abs=0.2)


@each_method
@pytest.mark.parametrize("spread", [0, 50])
def test_fits_two_unique_x(method, spread):
    x = np.r_[np.zeros(18), np.ones(2)]
    y = x + simulate_noise(20, 1) + np.r_[np.zeros(18), -spread, spread]
    assert method(x, y).predict(0.5) == pytest.approx(0.5, abs=0.15)


@each_method
def test_small_samples_give_finite_fits(method):
    rng = np.random.default_rng(0)
    for n in [*range(2, 14)] * 10:
        x = np.r_[0, 4, rng.integers(0, 5, n - 2)]
        fit = method(x, rng.standard_cauchy(n).round())
        assert np.isfinite(fit.predict(np.linspace(0, 4, 9))).all()


# Invariances.

SPIKE_ROWS = list(range(20, 290, 23))
SPIKY_Y = Y + 1.5 * (-1) ** X * np.isin(X, SPIKE_ROWS)


@pytest.mark.parametrize(
    "trend",
    [0 * X, 1e4 * X, (X - 100) ** 2 / 10, 100 * np.sin(X / 10), 1000 * np.sin(X / 40 + 1)],
    ids=["none", "line", "parabola", "fast sine", "slow sine"],
)
def test_trend_does_not_change_outliers(trend):
    assert find_rejected_rows(X, SPIKY_Y + trend) == SPIKE_ROWS


@each_method
@pytest.mark.parametrize("x", [X, X // 3], ids=["unique", "tied"])
def test_weights_ignore_units_order_repetition_and_slope(method, x):
    expected = method(x, SPIKY_Y).robustness_weights
    order = np.random.default_rng(0).permutation(300)
    check = partial(assert_allclose, atol=1e-6)
    check(method(7e3 * x + 11, 3e-5 * SPIKY_Y - 2).robustness_weights, expected)
    check(method(x[order], SPIKY_Y[order]).robustness_weights, expected[order])
    check(method(x.repeat(5), SPIKY_Y.repeat(5)).robustness_weights, expected.repeat(5))
    check(method(x, SPIKY_Y + 50 * x).robustness_weights, expected)


def test_repeating_rows_does_not_change_spline():
    repeated = fit_robust_spline(X.repeat(3), SPIKY_Y.repeat(3))
    assert_allclose(repeated.predict(X), fit_robust_spline(X, SPIKY_Y).fitted, atol=1e-3)


# Options and interfaces.


@pytest.mark.slow
@pytest.mark.parametrize("n", [1200, 30_000])
@pytest.mark.parametrize("options", [{}, {"period": 1}, {"period": 1, "adaptive": True}])
def test_meets_given_df(n, options):
    x = np.arange(n) / n
    y = np.sin(6 * x) + simulate_noise(n) + 5 * (np.arange(n) % 20 == 0)
    assert fit_robust_spline(x, y, df=3, **options).df == pytest.approx(3, abs=1e-4)


def test_meets_given_df_on_noiseless_step():
    x = np.arange(1200) / 1200
    fit = fit_robust_spline(x, x > 0.5, df=3, period=1, adaptive=True)
    assert fit.df == pytest.approx(3)


def test_equals_spline_with_final_weights():
    w, y = 1 + X / 100, Y + 5 * (X % 20 == 7)
    fit = fit_robust_spline(X, y, weights=w, lam=3e4)
    plain = fs.smoothing_spline(X, y, weights=w * fit.robustness_weights, lam=3e4)
    assert_array_equal(fit.robustness_weights == 0, X % 20 == 7)
    for name in ("fitted", "leverage", "loo_residuals"):
        assert_allclose(getattr(fit, name), getattr(plain, name), atol=1e-10)
    assert_allclose(fit.predict(X + 0.5, 2), plain.predict(X + 0.5, 2), atol=1e-12)


@pytest.mark.parametrize("name", OPTIONS)
@pytest.mark.parametrize("extra", [{}, {"period": 70}, {"df": 6}])
def test_batch_equals_single_fits(name, extra):
    options = OPTIONS[name] | extra
    curves = [(X, SPIKY_Y), (X[:90] // 3, SPIKY_Y[:90]), (X[:40].repeat(2), SPIKY_Y[:40].repeat(2))]
    x, y = np.concatenate(curves, axis=1)
    groups = np.arange(3).repeat([300, 90, 80])
    expected = np.concatenate([getattr(fs, name)(*curve, **options).fitted for curve in curves])
    assert_allclose(fs.smooth(x, y, groups=groups, method=name, **options), expected, atol=1e-8)


def test_estimator_equals_function():
    y = Y + 9 * (X == 50)
    estimator = SmoothingSpline(robust=True).fit(X[:, None], y)
    assert_allclose(estimator.predict(X[:, None]), fit_robust_spline(X, y).fitted)
