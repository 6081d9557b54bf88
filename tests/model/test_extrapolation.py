"""The option `extrapolation`, against a boundary value solver, finite differences and refits."""

import io
import pickle
from functools import partial

import dask.array as da
import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs

SMOOTHERS = [fs.nadaraya_watson, fs.local_polynomial, fs.loess, fs.smoothing_spline]
MODES = ["damped", "model", "constant", "nan"]
# Each entry has the function, with a given smoothing, and its highest derivative.
FIXED_METHODS = {
    "spline": (partial(fs.smoothing_spline, lam=1e-4), 3),
    "robust": (partial(fs.smoothing_spline, lam=1e-4, robust=True), 3),
    "adaptive": (partial(fs.smoothing_spline, df=20, adaptive=True), 3),
    "mean": (partial(fs.nadaraya_watson, bandwidth=0.03), 0),
    "cubic": (partial(fs.local_polynomial, bandwidth=0.08, degree=3), 3),
    "compact": (partial(fs.local_polynomial, bandwidth=0.1, kernel="tricube"), 1),
    "loess": (partial(fs.loess, span=0.15, robust_iterations=1), 2),
}
X = np.r_[np.linspace(0, 1, 100), np.linspace(2, 3, 100)]  # The gap is from 1 to 2.
Y = np.sin(2 * np.pi * X + 0.3) + np.random.default_rng(0).normal(0, 0.1, len(X))
GRID = np.linspace(-1.03, 4.01, 150)
each_smoother = pytest.mark.parametrize("function", SMOOTHERS)
each_fixed_method = pytest.mark.parametrize(
    ("function", "max_deriv"), FIXED_METHODS.values(), ids=FIXED_METHODS
)


def measure_damping_length(fit):
    """Return τ from the decay of the slope beyond the last row."""
    near, far = fit.predict([3.01, 3.02], deriv=1)
    return 0.01 / np.log(near / far)


def solve_tension_spline(edges, values, slopes, tau, z):
    """Solve g⁗ = g″/τ² on the basis 1, t, exp(t/τ) and exp(−t/τ), with 100 digits."""
    with mpmath.workdps(100):
        tau = mpmath.mpf(tau)
        basis = [lambda t: t**0, lambda t: t, lambda t: mpmath.exp(t / tau)]
        basis.append(lambda t: mpmath.exp(-t / tau))
        rows = [[mpmath.diff(f, t - edges[0], k) for f in basis] for k in (0, 1) for t in edges]
        coefficients = mpmath.lu_solve(rows, [*values, *slopes])
        design = mpmath.matrix([[f(mpmath.mpf(t) - edges[0]) for f in basis] for t in z])
        return np.array([float(value) for value in design * coefficients])


# The curve.


@each_fixed_method
def test_gap_and_ends_match_their_definitions(function, max_deriv):
    fit, model = function(X, Y, extrapolation="damped"), function(X, Y)
    edges = [0.0, 1.0, 2.0, 3.0]
    values = model.predict(edges)
    if not max_deriv:
        assert_allclose(fit.predict([-1, 1.5, 4]), [values[0], values[1:3].mean(), values[3]])
        return
    slopes, tau = model.predict(edges, deriv=1), measure_damping_length(fit)
    z = np.linspace(1, 2, 21)
    expected = solve_tension_spline(edges[1:3], values[1:3], slopes[1:3], tau, z)
    assert_allclose(fit.predict(z), expected, atol=1e-10)
    distances = np.array([1e-9, 0.01, 0.1, 1, 1e6])
    decay = tau * (1 - np.exp(-distances / tau))
    assert_allclose(fit.predict(3 + distances), values[3] + slopes[3] * decay, atol=1e-10)
    assert_allclose(fit.predict(-distances), values[0] - slopes[0] * decay, atol=1e-10)


def test_damping_length_of_sine_is_quarter_of_inverse_frequency():
    x = np.linspace(0, 3, 500)
    fit = fs.smoothing_spline(x, np.sin(2 * np.pi * x), df=40, extrapolation="damped")
    assert measure_damping_length(fit) == pytest.approx(0.25 / (2 * np.pi), rel=0.02)


@each_fixed_method
def test_derivatives_match_finite_differences(function, max_deriv):
    fit, step = function(X, Y, extrapolation="damped"), 1e-6
    z = np.array([-0.2, -0.01, 1.01, 1.1, 1.5, 1.97, 3.02, 3.2])
    for deriv in range(max_deriv):
        expected = (fit.predict(z + step, deriv) - fit.predict(z - step, deriv)) / (2 * step)
        assert_allclose(fit.predict(z, deriv + 1), expected, 1e-6, 1e-6)


@each_fixed_method
def test_is_continuous_at_edges_and_equals_model_among_rows(function, max_deriv):
    fit, model = function(X, Y, extrapolation="damped"), function(X, Y)
    edges, among_rows = np.arange(4.0), np.r_[X, 0.001:1:0.007, 2.001:3:0.007]
    for deriv in range(min(max_deriv, 1) + 1):
        assert_allclose(
            fit.predict(edges - 1e-10, deriv), fit.predict(edges + 1e-10, deriv), 0, 1e-6
        )
    for deriv in range(max_deriv + 1):
        assert_allclose(fit.predict(among_rows, deriv), model.predict(among_rows, deriv), 1e-10)


def test_curve_changes_continuously_as_gap_widens():
    x, middles = np.linspace(0, 1, 100), []
    for width in np.linspace(0.01, 0.2, 100):
        fit = fs.smoothing_spline(np.r_[x, x + 1 + width], Y, lam=1e-4, extrapolation="damped")
        middles.append(fit.predict(1 + width / 3))
        z = 1 + width * np.array([0.3 - 1e-5, 0.3, 0.3 + 1e-5])
        expected = np.diff(fit.predict(z[::2])).item() / np.ptp(z)
        assert fit.predict(z[1], deriv=1) == pytest.approx(expected, abs=1e-6)
    assert np.abs(np.diff(middles)).max() < 0.005


@each_smoother
def test_evenly_spaced_rows_have_no_gaps(function):
    x, z = np.arange(40.0), np.linspace(0, 39, 500)
    y = np.random.default_rng(0).normal(size=40).cumsum()
    fit = function(x, y, df=30, extrapolation="damped")
    fit.predict(-1)
    assert_array_equal(fit.predict(z), function(x, y, df=30).predict(z))


@each_smoother
def test_first_prediction_equals_later_ones(function):
    x = np.random.default_rng(1).random(30)
    fit = function(x, Y[:30], df=15, extrapolation="damped")
    for z in np.linspace(-0.05, 1.05, 45):
        assert pickle.loads(pickle.dumps(fit)).predict(z) == fit.predict(z)


@each_smoother
def test_constant_and_nan_differ_from_damped_only_beyond_ends(function):
    damped, constant, nan = (function(X, Y, extrapolation=m) for m in ("damped", "constant", "nan"))
    is_inside = (GRID > 0) & (GRID < 3)
    assert_allclose(constant.predict(GRID), damped.predict(GRID.clip(0, 3)), atol=1e-12)
    assert_allclose(nan.predict(GRID), np.where(is_inside, damped.predict(GRID), np.nan))
    assert np.isfinite(nan.interval([0, 3])).all() and np.isnan(nan.interval([-1, 4])).all()
    if function is not fs.nadaraya_watson:
        assert_array_equal(constant.predict([-1, 4], deriv=1), 0)
        assert np.isnan(nan.predict([-1, 4], deriv=1)).all()


@pytest.mark.parametrize(
    ("function", "parameter"),
    list(zip(SMOOTHERS, ["bandwidth", "bandwidth", "span", "lam"], strict=True)),
)
def test_default_depends_on_whether_smoothing_is_given(function, parameter):
    for options in ({}, {"criterion": "gcv"}, {"candidates": [0.2, 0.3]}):
        assert function(X, Y, **options).extrapolation == "damped"
    for options in ({parameter: 0.3}, {"df": 8}):
        assert function(X, Y, **options).extrapolation == "model"
    with pytest.raises(ValueError, match=r"extrapolation.*'linear'"):
        function(X, Y, extrapolation="linear")


# Unusual data.


@each_smoother
@pytest.mark.parametrize("shift", [0.0, 2.5, 3.5])
def test_periodic_gap_is_independent_of_cut_point(function, shift):
    options = {"period": 5.0, "df": 20, "extrapolation": "damped"}
    fit, z = function(X + shift, Y, **options), np.linspace(-6, 11, 341) + 0.001
    assert_allclose(fit.predict(z + shift), function(X + 1, Y, **options).predict(z + 1), 0, 1e-5)
    assert_allclose(fit.predict(z + 5), fit.predict(z), atol=1e-9)
    assert np.abs(fit.predict(z)).max() < 1.3


@each_smoother
def test_dates_match_numbers(function):
    seconds, new_seconds = (np.round(1e6 * x).astype("m8[s]") for x in (X, GRID))
    start = np.datetime64("2024-01-01")
    expected = function(seconds.astype(float), Y).predict(new_seconds.astype(float))
    assert_allclose(function(start + seconds, Y).predict(start + new_seconds), expected, 0, 1e-6)


@each_smoother
@pytest.mark.parametrize(("x_scale", "y_scale"), [(1e-60, 1e100), (1e60, 1e-100), (-1, 1)])
def test_is_equivariant_to_units(function, x_scale, y_scale):
    fit = partial(function, df=20, extrapolation="damped")
    actual = fit(x_scale * X, y_scale * Y).predict(x_scale * GRID) / y_scale
    assert_allclose(actual, fit(X, Y).predict(GRID), atol=1e-4 if x_scale > 0 else 0.02)


def test_tied_rows_match_weights():
    options = {"lam": 1e-4, "extrapolation": "damped"}
    counts = 1 + np.arange(len(X)) % 3
    tied = fs.smoothing_spline(X.repeat(counts), Y.repeat(counts), **options)
    weighted = fs.smoothing_spline(X, Y, weights=counts, **options)
    assert_allclose(tied.predict(GRID), weighted.predict(GRID), atol=1e-9)


@each_smoother
@pytest.mark.parametrize("row_count", [2, 3, 4, 5])
def test_few_rows_give_finite_curve(function, row_count):
    x, y = np.array([0, 0.1, 3, 0.3, 2.9])[:row_count], Y[::30][:row_count]
    if function is fs.loess and row_count < 4:
        function = partial(function, degree=0, span=2.0, extrapolation="damped")
    fit = function(x, y)
    assert np.isfinite(fit.predict(GRID)).all()
    assert_allclose(fit.predict(x), fit.fitted, atol=1e-9)


@each_smoother
def test_reproduces_constants_and_lines(function):
    z = np.r_[GRID, -100, 100]
    assert_array_equal(function(X, np.full(len(X), 7.0)).predict(z), 7.0)
    if function is not fs.nadaraya_watson:
        assert_allclose(function(X, 2 * X - 1).predict(z), 2 * z - 1, 1e-7, 1e-7)


@each_smoother
@pytest.mark.parametrize("mode", MODES)
def test_zero_weight_rows_are_predicted(function, mode):
    x, y, weights = np.r_[X, -0.5, 1.3], np.r_[Y, 9, 9], np.r_[np.ones(len(X)), 0, 0]
    fit = function(x, y, weights=weights, extrapolation=mode)
    assert_allclose(fit.fitted[-2:], function(X, Y, extrapolation=mode).predict(x[-2:]))


@pytest.mark.parametrize("kernel", ["uniform", "epanechnikov", "tricube"])
@pytest.mark.parametrize("degree", [0, 1, 2])
def test_compact_kernel_has_values_away_from_rows(kernel, degree):
    fit = fs.local_polynomial(X, Y, kernel=kernel, degree=degree)
    lower, upper = fit.interval(GRID)
    assert np.abs(fit.predict(GRID)).max() < 1.3 and (lower < upper).all()


def test_missing_week_keeps_daily_cycle():
    hours = np.arange(1440.0)
    expected = np.sin(2 * np.pi * hours / 24)
    y = expected + np.random.default_rng(0).normal(0, 0.1, 1440)
    y[700:868] = np.nan
    values = fs.smooth(hours, y)
    assert np.std((values - expected)[~np.isnan(y)]) < 0.06
    assert np.abs(values[700:868]).max() < 1.5


def test_sparse_rows_have_slopes():
    t = np.r_[0:60:0.2, 60:1000:10, 1000:20000:200]
    y = np.log1p(t / 8) + np.random.default_rng(0).normal(0, 0.01, len(t))
    fit, z = fs.local_polynomial(t, y), np.array([3200, 5200])
    assert_allclose(fit.predict(z, deriv=1), 1 / (8 + z), 0.35)
    z = np.arange(72, 300, 10)  # These gaps are below the mean gap, and their slopes are noisy.
    assert np.median(fit.predict(z, deriv=1) * (8 + z)) == pytest.approx(1, abs=0.2)
    assert_allclose(fit.to_ppoly(1e-3)(z), fit.predict(z), atol=1e-3)


def test_far_row_does_not_stop_bridging():
    fit = fs.nadaraya_watson(np.r_[X, 1e4], np.r_[Y, 0], bandwidth=0.03, extrapolation="damped")
    assert fit.predict(1.25) == pytest.approx(fit.predict([1, 2]) @ [0.75, 0.25], abs=0.02)


# Bands.


@each_smoother
@pytest.mark.parametrize("mode", ["damped", "constant"])
def test_band_contains_curve_and_widens_away_from_rows(function, mode):
    fit, distances = function(X, Y, extrapolation=mode), np.array([0, 0.1, 0.2, 0.4])
    for deriv in range(1 if function is fs.nadaraya_watson else 2):
        (lower, upper), values = fit.interval(GRID, deriv=deriv), fit.predict(GRID, deriv)
        assert ((lower < values) & (values < upper)).all()
    for z in (-distances, 3 + distances, 1 + distances / 4, 2 - distances / 4):
        assert (np.diff(np.ptp(fit.interval(z), axis=0)) > 0).all()
    assert_allclose(fit.interval(X), function(X, Y, extrapolation="model").interval(X))


# Batches and files.


def simulate_columns(count):
    frequencies = np.linspace(3, 9, count)
    return np.sin(X[:, None] * frequencies) + np.random.default_rng(0).normal(0, 0.1, (200, count))


@pytest.mark.slow
@each_smoother
@pytest.mark.parametrize("mode", [None, *MODES])
def test_smooth_matches_single_fits(function, mode):
    y, options = simulate_columns(3), {"method": function.__name__, "extrapolation": mode}
    y[:20, 0] = y[40:70, 1] = np.nan
    fits = [function(X, column, nan_policy="omit", extrapolation=mode) for column in y.T]
    expected = np.transpose([fit.predict(X) for fit in fits])
    assert_allclose(fs.smooth(X, y, **options), expected, 1e-6, 1e-8)
    assert_allclose(fs.smooth(X, da.from_array(y, (-1, 2)), **options), expected, 1e-6, 1e-8)
    grouped = fs.smooth(np.tile(X, 3), y.T.ravel(), groups=np.arange(3).repeat(200), **options)
    assert_allclose(grouped, expected.T.ravel(), 1e-6, 1e-8)
    for deriv in range(1 if function is fs.nadaraya_watson else 2):
        expected = np.transpose([fit.predict(GRID, deriv) for fit in fits])
        assert_allclose(fs.smooth(X, y, at=GRID, deriv=deriv, **options), expected, 1e-6, 1e-8)


@pytest.mark.parametrize(
    ("function", "options"),
    [
        (fs.smoothing_spline, {"lam": 1e-4}),
        (fs.smoothing_spline, {"df": 15, "period": 4.0}),
        (fs.local_polynomial, {"bandwidth": 0.05}),
    ],
)
def test_many_columns_match_single_fits(function, options):
    y, options = simulate_columns(650), options | {"extrapolation": "damped"}
    for at, z in ((None, X), (GRID, GRID)):
        values = fs.smooth(X, y, at=at, method=function.__name__, **options)
        for k in (0, 333, 649):
            assert_allclose(values[:, k], function(X, y[:, k], **options).predict(z), 0, 1e-6)


def test_shared_smoothing_is_damped():
    y = simulate_columns(3)
    result = fs.smooth(X, y, at=GRID, shared=True, full_output=True)
    fit = fs.smoothing_spline(X, y[:, 1], lam=result.smoothing[1], extrapolation="damped")
    assert_allclose(result.values[:, 1], fit.predict(GRID), atol=1e-8)


@each_smoother
@pytest.mark.parametrize("mode", MODES)
def test_survives_saving_and_pickling(function, mode):
    fit, file = function(X, Y, extrapolation=mode), io.BytesIO()
    fit.save(file)
    for copy in (fs.load(file), pickle.loads(pickle.dumps(fit))):
        assert copy.extrapolation == mode
        assert_array_equal(copy.predict(GRID), fit.predict(GRID))


@pytest.mark.parametrize("method", [fs.smoothing_spline, fs.local_polynomial, fs.loess])
@pytest.mark.parametrize("width", [1e-8, 1e-6, 1e-4])
def test_steep_clusters_do_not_swing_between_them(method, width, wave):
    u, y = wave
    fit = method((9 * u).round() / 9 + width * u, y)
    assert np.abs(fit.predict(np.linspace(0, 1, 500))).max() < np.ptp(y)
