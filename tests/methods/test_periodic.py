"""Smoothers whose x wraps around, against dense solves on the circle and literal refits."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import fastsmooth as fs
from tests.internals import Design, PeriodicSpline, Points

from ..naive import compute_scores
from ..periodic_oracle import compute_spline_weights, compute_tiled_radii, compute_tiled_weights

DAY = 24.0
NAMES = ["nadaraya_watson", "local_polynomial", "loess", "smoothing_spline"]
parametrize_methods = pytest.mark.parametrize("name", NAMES)
Z = np.array([-30.5, -1e-3, 0.0, 0.3, 7.7, 12.1, 18.4, 23.9, 24.2, 100.3])


def true_curve(x):
    return np.sin(2 * np.pi * x / DAY) + 0.5 * np.cos(6 * np.pi * x / DAY)


def simulate_rows(n, seed=0, *, tied=False, arc=DAY):
    """x over several days, y and weights."""
    rng = np.random.default_rng(seed)
    x = np.round(rng.random(n) * arc * 2**30) / 2**30
    if tied:
        x[: n // 3] = x[-(n // 3) :]
    x = x + DAY * rng.integers(-2, 3, n)
    return x, 5 + true_curve(x) + 0.3 * rng.standard_normal(n), rng.uniform(0.5, 3, n)


def assert_close(result, expected, tolerance):
    assert_allclose(result, expected, rtol=0, atol=tolerance * max(np.abs(expected).max(), 1e-3))


def check_rows(fit, refit, y, w, hat, loo_predictions, tolerance):
    """The values at the rows, and the scores by which `refit` chooses."""
    assert_close(fit.fitted, hat @ y, tolerance)
    assert_close(fit.leverage, np.diag(hat), tolerance)
    assert_close(y - fit.loo_residuals, loo_predictions, tolerance)
    for criterion in ("loocv", "gcv"):
        expected = compute_scores(y, w, hat, loo_predictions)[criterion]
        assert_close(refit(criterion).selection.scores[0], expected, 100 * tolerance)


def check_local(function, parameter, value, data, radii, kernel, degree, tolerance=1e-9):
    x, y, w = data
    options = {"period": DAY, "weights": w, "degree": degree}
    options |= {} if function is fs.loess else {"kernel": kernel}
    fit = function(x, y, **{parameter: value}, **options)
    hat, h = compute_tiled_weights(x, w, x, DAY, radii(x), kernel, degree), radii(x)
    loo_predictions = [
        compute_tiled_weights(x, w * (np.arange(len(x)) != i), x[[i]], DAY, h[i], kernel, degree)[0]
        @ y
        for i in range(len(x))
    ]

    def refit(criterion):
        return function(x, y, candidates=[value], criterion=criterion, **options)

    check_rows(fit, refit, y, w, hat, np.array(loo_predictions), tolerance)
    for deriv in range(min(degree, 2) + 1):
        expected = compute_tiled_weights(x, w, Z, DAY, radii(Z), kernel, degree, deriv) @ y
        assert_close(fit.predict(Z, deriv), expected, tolerance)


@pytest.mark.slow
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize("degree", [0, 1, 2, 5])
@pytest.mark.parametrize("bandwidth", [1.5, 2.66, 2.67, 5.0, 24.0])
def test_gaussian_kernel_sums_over_all_cycles(bandwidth, degree, tied):
    def radii(z):
        return np.full(len(z), bandwidth)

    data, tolerance = simulate_rows(40, tied=tied), 1e-7 if degree > 2 else 1e-10
    check_local(
        fs.local_polynomial, "bandwidth", bandwidth, data, radii, "gaussian", degree, tolerance
    )


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov", "tricube"])
@pytest.mark.parametrize(("bandwidth", "degree"), [(4.0, 0), (5.5, 1), (13.0, 2), (23.99, 1)])
def test_compact_kernel_matches_tiled_data(kernel, bandwidth, degree):
    def radii(z):
        return np.full(len(z), bandwidth)

    data = simulate_rows(60, tied=True)
    check_local(fs.local_polynomial, "bandwidth", bandwidth, data, radii, kernel, degree)


@pytest.mark.slow
@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(("span", "degree"), [(0.12, 1), (0.3, 2), (1.0, 2), (1.5, 0), (2.0, 2)])
def test_loess_uses_nearest_rows_across_cycles(span, degree, tied):
    data = simulate_rows(100, tied=tied)
    check_local(
        fs.loess,
        "span",
        span,
        data,
        lambda z: compute_tiled_radii(data[0], z, DAY, span),
        "tricube",
        degree,
    )


@pytest.mark.slow
@pytest.mark.parametrize(("bandwidth", "arc"), [(0.2, DAY), (2.0, 8.0), (2.7, 8.0), (2.7, 2.0)])
def test_large_fit_with_empty_arcs_matches_tiled_data(bandwidth, arc):
    x, y, w = simulate_rows(3000, arc=arc)
    fit = fs.local_polynomial(x, y, bandwidth=bandwidth, weights=w, period=DAY)
    assert_close(fit.predict(Z), compute_tiled_weights(x, w, Z, DAY, bandwidth) @ y, 1e-9)
    assert_close(fit.fitted[:20], compute_tiled_weights(x, w, x[:20], DAY, bandwidth) @ y, 1e-10)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("n", "arc", "lam"),
    [
        *((12, DAY, lam) for lam in (1e-9, 1e-2, 3.0, 1e4, 1e12, 1e30)),
        *((9, 0.5, lam) for lam in (1e-4, 1.0, 1e9)),
        (3, DAY, 1.0),
    ],
)
def test_the_spline_is_the_dense_periodic_solve(n, arc, lam):
    x, y, w = simulate_rows(n, tied=n > 9, arc=arc)
    fit = fs.smoothing_spline(x, y, lam=lam, weights=w, period=DAY)
    exact = compute_spline_weights(x, w, np.append(x, Z), DAY, lam)
    loo_predictions = [
        compute_spline_weights(np.delete(x, i), np.delete(w, i), x[[i]], DAY, lam)[0, 0]
        @ np.delete(y, i)
        for i in range(n)
    ]

    def refit(criterion):
        return fs.smoothing_spline(
            x, y, candidates=[lam], criterion=criterion, weights=w, period=DAY
        )

    check_rows(fit, refit, y, w, exact[0, :n], np.array(loo_predictions), 1e-10)
    for deriv in range(4):
        assert_close(fit.predict(Z, deriv), exact[deriv, n:] @ y, 1e-10)
        assert_close(fit.to_ppoly()(Z, deriv), exact[deriv, n:] @ y, 1e-10)


@pytest.mark.parametrize("lam", [0.0, 1e-6, 1.0, 1e5, 1e15])
def test_a_long_even_spline_is_a_fourier_filter(lam):
    n, y = 4096, np.random.default_rng(0).standard_normal(4096)
    h, cos = DAY / n, np.cos(2 * np.pi * np.arange(n) / n)
    gains = 1 / (1 + lam * 48 * np.sin(np.pi * np.arange(n) / n) ** 4 / (h**3 * (2 + cos)))
    fit = fs.smoothing_spline(np.arange(n) * h, y, lam=lam, period=DAY)
    assert_allclose(fit.fitted, np.fft.ifft(gains * np.fft.fft(y)).real, rtol=0, atol=1e-11)
    assert_allclose(fit.leverage, gains.mean(), rtol=1e-10)


def test_spline_supports_zero_weights_and_varying_penalty():
    rng = np.random.default_rng(1)
    x, y, w = np.sort(rng.random(12)) * 0.75, rng.standard_normal(12), rng.uniform(1, 2, 12)
    w[[0, 5, 11]], process_variance, z = (
        0.0,
        np.exp(2 * rng.standard_normal(12)),
        np.linspace(0, 0.74, 9),
    )
    smoother = PeriodicSpline(Design(x, w, np.array([0, 12])), process_variance, 0.75)
    lam, exact = (
        np.array([1e-3]),
        compute_spline_weights(x, w, np.append(x, z), 0.75, 1e-3, process_variance),
    )
    assert_close(smoother.solve(y, lam).residuals, y - exact[0, :12] @ y, 1e-10)
    for deriv in range(4):
        assert_close(
            smoother.make_curve(y, lam)(Points.for_one_curve(z), deriv),
            exact[deriv, 12:] @ y,
            1e-10,
        )
        result = smoother.compute_variance(y**2, lam, Points.for_one_curve(z), deriv)
        assert_close(result, exact[deriv, 12:] ** 2 @ y**2, 1e-10)


@pytest.mark.parametrize(
    ("kernel", "bandwidth"),
    [("gaussian", 2.0), ("gaussian", 3.0), ("gaussian", 9.0), ("tricube", 11.0)],
)
def test_local_variance_sums_weights_over_cycles_before_squaring(kernel, bandwidth):
    x, y, w = simulate_rows(40, tied=True)
    fit = fs.local_polynomial(x, y, bandwidth=bandwidth, kernel=kernel, weights=w, period=DAY)
    sample, z = fit._sample, np.linspace(0, DAY, 11)
    unit, noise = sample.axis.unit, np.random.default_rng(0).random(40)
    for deriv in (0, 1):
        result = fit._base_smoother.compute_variance(
            noise[sample.input_indices], fit._values, Points.for_one_curve(z / unit), deriv
        )
        weights = compute_tiled_weights(x, w, z, DAY, bandwidth, kernel, 1, deriv) * unit**deriv
        assert_close(result, weights**2 @ noise, 1e-9)


def generate_designs():
    rng = np.random.default_rng(2)
    x, y, _ = simulate_rows(300)
    hours, year = np.arange(480.0), np.arange(200) * (DAY / 200)
    drift = np.convolve(rng.standard_normal(207), np.ones(8) / 8, "valid")
    yield x, y
    yield hours, true_curve(hours) + rng.standard_normal(480)
    yield year, true_curve(year) + drift
    yield year, rng.poisson(2 + true_curve(year))
    yield simulate_rows(120, arc=14.0)[:2]


@parametrize_methods
@pytest.mark.parametrize(("x", "y"), list(generate_designs()))
def test_fit_is_invariant_to_shift_of_x(name, x, y):
    fit = getattr(fs, name)(x, y, period=DAY)
    for shift in (0.1, 7.3, -1000.9):
        shifted = getattr(fs, name)(x + shift, y, period=DAY)
        assert_close(shifted.fitted, fit.fitted, 1e-6)
        assert_close(shifted.interval(Z + shift), np.array(fit.interval(Z)), 1e-6)


@parametrize_methods
def test_the_curve_and_its_band_have_no_jump(name):
    x, y, w = simulate_rows(400)
    z = np.concatenate([[0.0], x])  # The cut point is at a row.
    for deriv in range({"nadaraya_watson": 1, "local_polynomial": 2}.get(name, 3)):
        # A damped gap matches the curve's value and slope, but not its second derivative.
        extrapolation = "model" if deriv == 2 else None
        fit = getattr(fs, name)(x, y, weights=w, period=DAY, extrapolation=extrapolation)
        assert_close(fit.predict(z - 1e-8, deriv), fit.predict(z + DAY + 1e-8, deriv), 1e-6)
        assert_close(
            fit.interval(z - 1e-8, deriv=deriv), np.array(fit.interval(z + 1e-8, deriv=deriv)), 1e-5
        )


@pytest.mark.slow
@parametrize_methods
def test_bands_cover_at_every_phase(name):
    z, is_covered = np.linspace(0, DAY, 48), []
    for seed in range(30):
        x, y, _ = simulate_rows(300, seed)
        lower, upper = getattr(fs, name)(x, y, period=DAY).interval(z)
        is_covered.append((lower < 5 + true_curve(z)) & (5 + true_curve(z) < upper))
    assert 0.92 < np.mean(is_covered) < 0.995
    assert np.mean(is_covered, axis=0)[[0, -1]].min() > 0.8


@parametrize_methods
def test_matches_target_df(name):
    x, y, w = simulate_rows(200)
    for df in (3.5, 12):
        fit = getattr(fs, name)(x, y, df=df, weights=w, period=DAY)
        assert fit.df == pytest.approx(df, rel=0.05 if name == "loess" else 1e-6)


def test_spline_with_one_df_is_the_mean():
    x, y, w = simulate_rows(50)
    assert_close(
        fs.smoothing_spline(x, y, df=1, weights=w, period=DAY).fitted, y @ w / w.sum(), 1e-9
    )


def test_robust_loess_rejects_outliers_at_the_cut_point():
    x, y, _ = simulate_rows(300)
    outliers = np.argsort(x % DAY)[[0, -1, *range(10, 290, 15)]]
    y[outliers] += 20
    fit = fs.loess(x, y, robust_iterations=3, period=DAY)
    assert not fit.robustness_weights[outliers].any()
    assert np.abs(fit.predict(Z) - 5 - true_curve(Z)).max() < 0.3


@parametrize_methods
def test_datetimes_match_numbers_and_plot_one_period(name):
    function, hour = getattr(fs, name), np.timedelta64(1, "h")
    hours = np.sort(np.random.default_rng(0).choice(2000, 300, replace=False))
    y, times = (
        simulate_rows(300)[1] + 3 * true_curve(hours),
        np.datetime64("2024-03-01") + hours * hour,
    )
    fit, numeric = function(times, y, period=np.timedelta64(1, "D")), function(hours, y, period=24)
    assert_close(fit.predict("2031-07-04T06:30"), numeric.predict(6.5), 1e-4)
    assert (fit.period, numeric.period) == (24 * hour, 24)
    assert "period" in fit.summary()
    assert_array_equal(pickle.loads(pickle.dumps(fit)).interval(), fit.interval())
    fit.plot()
    curve = max(numeric.plot().lines, key=lambda line: np.ptp(line.get_xdata()))
    assert_array_equal(curve.get_xdata()[[0, -1]], [0, 24])
    plt.close("all")


def test_phases_that_differ_by_rounding_are_tied():
    months, y = np.arange(240), simulate_rows(240)[1]
    fit = fs.smoothing_spline(1990.3 + months / 12, y, lam=0.0, period=1)
    assert_close(fit.fitted, np.tile(y.reshape(-1, 12).mean(axis=0), 20), 1e-10)


@parametrize_methods
@pytest.mark.parametrize("options", [{}, {"df": 5}])
def test_smooth_fits_each_curve_as_it_would_alone(name, options):
    x, _, w = simulate_rows(150, tied=True)
    noise = np.random.default_rng(3).standard_normal((150, 4))
    y = true_curve(x)[:, None] * [1, 0, 3, 1] + 0.3 * noise
    y[(x % DAY > 5) & (x % DAY < 8), 3] = np.nan
    options = options | {"period": DAY, "weights": w}
    fits = [getattr(fs, name)(x, column, nan_policy="omit", **options) for column in y.T]
    for at in (None, Z):
        expected = np.transpose([fit.predict(x if at is None else at) for fit in fits])
        assert_close(fs.smooth(x, y, method=name, at=at, **options), expected, 1e-7)
    options["weights"] = np.tile(w, 4)
    grouped = fs.smooth(
        np.tile(x, 4), y.T.ravel(), groups=np.arange(600) // 150, method=name, at=Z, **options
    )
    assert_close(grouped, expected.T.ravel(), 1e-7)


@parametrize_methods
def test_smooth_shares_maps_and_stays_lazy(name):
    da = pytest.importorskip("dask.array")
    hours = np.arange(40) * 5
    x, day = np.datetime64("2024-01-01T00") + hours, np.timedelta64(1, "D")
    y = true_curve(hours)[:, None] + 0.3 * np.random.default_rng(4).standard_normal((40, 130))
    shared = fs.smooth(x, y, method=name, period=day, shared=True, full_output=True)
    parameter = {"loess": "span", "smoothing_spline": "lam"}.get(name, "bandwidth")
    fit = getattr(fs, name)(x, y[:, 7], period=day, **{parameter: shared.smoothing[7]})
    assert_close(shared.values[:, 7], fit.fitted, 1e-9)
    options = {"method": name, "period": day, "full_output": True, "at": x[:9], "df": 4}
    lazy = fs.smooth(x, da.from_array(y[:, :6], chunks=(10, 4)), **options)
    eager = fs.smooth(x, y[:, :6], **options)
    assert_close(lazy.values.compute(), eager.values, 1e-9)
    assert_close(lazy.smoothing.compute() / eager.smoothing, 1.0, 1e-9)


def test_sklearn_estimators_match_functions():
    sklearn = pytest.importorskip("fastsmooth.sklearn")
    x, y, _ = simulate_rows(100)
    estimators = (
        sklearn.NadarayaWatson,
        sklearn.LocalPolynomial,
        sklearn.Loess,
        sklearn.SmoothingSpline,
    )
    for name, estimator in zip(NAMES, estimators, strict=True):
        result = estimator(period=DAY).fit(x[:, None], y).predict(Z[:, None])
        assert_array_equal(result, getattr(fs, name)(x, y, period=DAY).predict(Z))


@parametrize_methods
@pytest.mark.parametrize("n", [2, 3, 4, 7])
def test_fits_few_rows(name, n):
    x, y, _ = simulate_rows(n)
    fit = getattr(fs, name)(x, y, period=DAY)
    lower, upper = fit.interval(Z)
    assert np.all((lower <= fit.predict(Z)) & (fit.predict(Z) <= upper))
    assert_close(getattr(fs, name)(x, 0 * y + 3, period=DAY).predict(Z), 3.0, 1e-12)


@pytest.mark.parametrize(
    ("function", "x", "options", "message"),
    [
        (fs.loess, [1, 2, 3], {"period": 0}, "period must be positive"),
        (fs.loess, [1, 2, 3], {"period": np.nan}, "period must be positive"),
        (fs.loess, [1, 2, 3], {"period": [1, 2]}, "period must be one value"),
        (fs.loess, [1, 2, 3], {"period": 1}, "constant modulo the period"),
        (fs.loess, [1, 2, 1e20], {"period": 7}, "fill value"),
        (fs.loess, [1, 2, 3], {"period": 7, "span": 3}, "span is at most 2"),
        (fs.loess, [1, 2, 3], {"period": np.timedelta64(1, "D")}, "period is a time"),
        (fs.loess, np.arange(3).astype("M8[D]"), {"period": 7}, "pass a timedelta"),
        (fs.local_polynomial, [1, 2, 3], {"period": 7, "bandwidth": 8}, "at most the period"),
        (fs.local_polynomial, np.eye(3), {"period": 7}, "needs a single predictor"),
    ],
)
def test_rejects_invalid_period_options(function, x, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        function(x, [1, 3, 2], **options)


def simulate_seasons(years, rho, seed):
    """Daily readings, whose phases interleave across cycles, with AR(1) noise."""
    days, noise = np.arange(years * 365), np.random.default_rng(seed).standard_normal(years * 365)
    cycle = 2 * np.sin(2 * np.pi * days / 365.2425)
    return days, cycle + lfilter([np.sqrt(1 - rho**2)], [1, -rho], noise), cycle


@pytest.mark.parametrize("name", ["local_polynomial", "smoothing_spline"])
@pytest.mark.parametrize("rho", [0.0, 0.7])
def test_estimates_serial_correlation_across_cycles(name, rho):
    result = []
    for seed in range(12):
        days, y, cycle = simulate_seasons(4, rho, seed)
        fit = getattr(fs, name)(days, y, period=365.2425)
        lower, upper = fit.interval()
        result.append([fit.correlation, fit.df, np.mean((lower < cycle) & (cycle < upper))])
    correlation, df, coverage = np.mean(result, axis=0)
    assert correlation == pytest.approx(rho, abs=0.08)
    assert df < 10
    assert 0.9 < coverage < 0.995


def test_smooth_detects_time_step_of_each_curve():
    days = np.arange(4 * 365)
    y = np.transpose([simulate_seasons(4, 0.7, seed)[1] for seed in range(3)])
    y[::2, 1] = y[300:, 2] = np.nan
    fits = [fs.smoothing_spline(days, column, period=365.2425, nan_policy="omit") for column in y.T]
    assert_close(fs.smooth(days, y, period=365.2425).T, [fit.predict(days) for fit in fits], 1e-9)
    assert fs.smooth(days, y, period=365.2425, shared=True, full_output=True).df.max() < 10


@pytest.mark.parametrize("even", [False, True])
def test_spline_combines_period_robust_and_adaptive(even):
    rng = np.random.default_rng(0)
    x = np.arange(1000) * (DAY / 1000) if even else rng.random(1000) * DAY
    peak = 3 * np.exp(-((((x + 12) % DAY - 12) / 0.25) ** 2))
    y, outliers = peak + 0.1 * rng.standard_normal(1000), np.arange(50, 1000, 45)
    baseline_mse = np.mean((fs.smoothing_spline(x, y, period=DAY).fitted - peak) ** 2)
    y[outliers] += 8
    options = {"period": DAY, "robust": True, "adaptive": True}
    fit = fs.smoothing_spline(x, y, **options)
    assert not fit.robustness_weights[outliers].any()
    assert np.mean((fit.fitted - peak) ** 2) < baseline_mse / 2
    assert_close(fs.smoothing_spline(x + 5.3, y, **options).fitted, fit.fitted, 1e-6)
    assert_close(fs.smooth(x, y, **options), fit.fitted, 1e-9)
    assert_close(fit.to_ppoly()(Z), fit.predict(Z), 1e-9)
    for deriv in (0, 1):
        assert_close(fit.predict(x - 1e-9, deriv), fit.predict(x + DAY + 1e-9, deriv), 1e-6)
    drawn = fit.selection.plot().lines[0].get_xdata()
    assert 0 <= drawn.min() < drawn.max() < DAY
    plt.close("all")


@pytest.mark.parametrize("name", NAMES[1:])
def test_empty_arc_does_not_cause_oversmoothing(name):
    ratios = []
    for seed in range(12):
        x, y, _ = simulate_rows(200, seed, arc=14.0)
        x, y = x + 2 * seed, y - true_curve(x) + true_curve(x + 2 * seed)
        fits = [getattr(fs, name)(x, y, period=DAY, criterion=c) for c in ("auto", "gcv")]
        ratios.append(np.divide(*(np.mean((fit.fitted - 5 - true_curve(x)) ** 2) for fit in fits)))
    assert max(ratios) < 3.5
