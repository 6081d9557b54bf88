"""`decompose_series`: its posterior against dense formulas, its choices, inputs and files."""

import io
import json
import pickle
import zipfile

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs

DAY = np.timedelta64(1, "D")
YEAR = np.timedelta64(31_556_952, "s")


def compute_wave(x, period):
    return np.sin(2 * np.pi * x / period)


def simulate_series(row_count=120, period=12, seed=0):
    """Return x, y and the true curve."""
    x = np.arange(float(row_count))
    curve = (
        4 * np.sin(3 * x / row_count) + 3 * compute_wave(x, period) + compute_wave(x, period / 2)
    )
    return x, curve + np.random.default_rng(seed).normal(0, 0.5, row_count), curve


def simulate_ar1(noise, correlation):
    return np.convolve(noise, correlation ** np.arange(60))[: len(noise)]


def save_fit(fit):
    file = io.BytesIO()
    fit.save(file)
    file.seek(0)
    return file


class DenseModel:
    """Universal kriging with a saved fit's covariances, for x from 0 with a spacing of 1."""

    def __init__(self, fit, x, y, w):
        arrays = np.load(save_fit(fit))
        self.parameters, self.periods, self.x, self.y = arrays["parameters"], fit.periods, x, y
        self.harmonics = [arrays[f"harmonics_{k}"] for k in range(len(fit.periods))]
        white = np.diag(np.exp(self.parameters[0]) * np.sort(w)[len(w) // 2] / w)
        precision = np.linalg.inv(sum(self.list_covariances(x, x)) + white)
        self.design = np.column_stack([np.ones(len(x)), x])
        self.precision, self.gram = precision, self.design.T @ precision @ self.design
        self.estimator = np.linalg.solve(self.gram, self.design.T @ precision)
        self.projection = precision - precision @ self.design @ self.estimator
        self.scale = y @ self.projection @ y / (len(x) - 2)

    def list_covariances(self, first, second):
        """Return the covariances of the AR(1) noise, of the trend and of each season."""
        s, t = first[:, None], second[None, :]
        innovation, level, slope, time = np.exp(self.parameters[1:5])
        low, high = np.minimum(s, t) + 20, np.maximum(s, t) + 20  # The trend starts at x = −20.
        result = [
            innovation / (1 - np.exp(-2 / time)) * np.exp(-np.abs(s - t) / time),
            level * low + slope * low**2 * (3 * high - low) / 6,
        ]
        count, index = 2 * sum(map(len, self.harmonics)), 0
        seasons = zip(self.periods, self.harmonics, self.parameters[5:].reshape(-1, 3), strict=True)
        for period, harmonics, (size, drift, decay) in seasons:
            result.append(0.0)
            for h in harmonics:
                for wave in (np.cos, np.sin):
                    u, v = (
                        (np.floor(z + 0.5) - index) // count - (-index) // count for z in (s, t)
                    )
                    shared = count * np.minimum(abs(u), abs(v)) * (u * v > 0)
                    variance = np.exp(size) * h**-decay + np.exp(drift) * h ** (-decay / 2) * shared
                    angle = 2 * np.pi * h / period
                    result[-1] += variance * wave(angle * s) * wave(angle * t)
                    index += 1
        return result

    def compute_posterior(self, points, components):
        """Return the weights of y in the sum of `components`, and the covariance of its errors."""
        cross, prior = (
            sum(self.list_covariances(points, other)[k] for k in components)
            for other in (self.x, points)
        )
        line = np.column_stack([np.ones(len(points)), points]) * (1 in components)
        remainder = line - cross @ self.precision @ self.design
        covariance = prior - cross @ self.precision @ cross.T
        covariance += remainder @ np.linalg.solve(self.gram, remainder.T)
        return cross @ self.projection + line @ self.estimator, self.scale * covariance


@pytest.fixture(scope="module")
def dense_case():
    """Rows with gaps, ties and weights, and two seasons."""
    rng = np.random.default_rng(1)
    x = np.sort(np.r_[np.delete(np.arange(90.0), [5, 30, 31, 32, 33, 60]), 0, 17, 17, 89])
    w = rng.uniform(0.5, 2, len(x))
    y = (1 + x / 60) * compute_wave(x, 7) + compute_wave(x, 19.5) + np.sin(x / 25)
    y += simulate_ar1(rng.normal(0, 0.2, len(x)), 0.5) + rng.normal(0, 0.2, len(x)) / np.sqrt(w)
    fit = fs.decompose_series(x, y, periods=(19.5, 7), model="additive", weights=w)
    return fit, DenseModel(fit, x, y, w)


def test_components_match_dense_formulas(dense_case):
    fit, dense = dense_case
    assert fit.periods == (7, 19.5)
    for k, actual in enumerate([fit.trend, *fit.seasonal], 1):
        assert_allclose(actual, dense.compute_posterior(dense.x, [k])[0] @ dense.y, atol=1e-6)
    hat, covariance = dense.compute_posterior(dense.x, [1, 2, 3])
    assert_allclose(fit.leverage, hat.diagonal(), atol=1e-6)
    assert_allclose(fit.standard_error(), np.sqrt(covariance.diagonal()), rtol=1e-5)
    expected = dense.projection @ dense.y / dense.projection.diagonal()
    assert_allclose(fit.loo_residuals, expected, atol=1e-5)
    assert_allclose(fit.predict(), fit.fitted, atol=1e-12)


def test_gaps_and_forecasts_match_dense_formulas(dense_case):
    fit, dense = dense_case
    points = np.array([95.0, -3, 5, 31, 33, 90, 120])
    weights, covariance = dense.compute_posterior(points, [0, 1, 2, 3])
    # In a gap, `predict` interpolates the amplitudes linearly, where the model has steps.
    assert_allclose(fit.predict(points), weights @ dense.y, atol=0.03)
    is_outside = (points < 0) | (points > 89)
    assert_allclose(fit.predict(points[is_outside]), weights[is_outside] @ dense.y, atol=1e-6)
    assert_allclose(fit.standard_error(points), np.sqrt(covariance.diagonal()), rtol=1e-5)
    variances = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
    contrast = fit.compute_contrast(points[1:], points[0])
    assert_allclose(contrast.standard_error, np.sqrt(variances[1:]), rtol=1e-4)


@pytest.mark.parametrize(
    ("row_count", "period"), [(48, 4), (120, 12), (200, 7), (300, 17), (400, 12.4), (3000, 29.53)]
)
def test_finds_period(row_count, period):
    x, y, curve = simulate_series(row_count, period)
    fit = fs.decompose_series(x, y)
    assert_allclose(fit.periods, [period], rtol=2e-3 if period % 1 else 0)
    assert np.std(fit.fitted - curve) < 0.3
    assert_allclose(fit.trend + fit.seasonal.sum(axis=0) + fit.residuals, y, atol=1e-12)


@pytest.mark.parametrize(
    ("row_count", "periods"),
    [(2000, (24, 168)), (1500, (7, 365.25)), (900, (30, 50)), (350, (7, 30))],
)
def test_finds_two_periods(row_count, periods):
    x = np.arange(row_count)
    waves = np.array([2 * compute_wave(x, periods[0]), 3 * compute_wave(x, periods[1])])
    y = x / 200 + waves.sum(axis=0) + np.random.default_rng(0).normal(0, 0.5, row_count)
    fit = fs.decompose_series(x, y)
    assert_allclose(fit.periods, periods, rtol=5e-3)
    assert (np.std(fit.seasonal - waves, axis=1) < 0.2).all()


def test_finds_period_of_spikes():
    x = np.arange(200)
    y = 5.0 * (x % 10 == 3) + np.random.default_rng(0).normal(0, 0.3, 200).cumsum()
    assert fs.decompose_series(x, y).periods == (10,)


def test_finds_period_on_random_x():
    rng = np.random.default_rng(0)
    x = rng.uniform(0, 10, 400)
    fit = fs.decompose_series(x, x / 3 + compute_wave(x, 0.73) + rng.normal(0, 0.3, 400))
    assert_allclose(fit.periods, [0.73], rtol=5e-3)


@pytest.mark.parametrize("row_count", [60, pytest.param(400, marks=pytest.mark.slow), 2000])
def test_series_without_season_gets_none(row_count):
    x, noise = np.arange(row_count), np.random.default_rng(3).normal(size=row_count)
    smooth = np.exp(3 * x / row_count) + np.sin(6 * x / row_count)
    for y in (noise, noise.cumsum(), simulate_ar1(noise, 0.8), smooth, smooth + 0.1 * noise):
        fit = fs.decompose_series(x, y)
        assert fit.periods == ()
        assert fit.seasonal.shape == (0, row_count)


@pytest.mark.parametrize("row_count", [150, 2400])
def test_chooses_model(row_count):
    x, y, _ = simulate_series(row_count)
    assert fs.decompose_series(x, y + 10).model == "additive"
    fit = fs.decompose_series(x, positive := np.exp(y / 5))
    assert (fit.model, fit.periods) == ("multiplicative", (12,))
    assert_allclose(fit.trend * fit.seasonal[0] + fit.residuals, positive)
    logs = fs.decompose_series(x, y / 5, model="additive")
    assert_allclose(np.log(fit.interval([3, row_count])), logs.interval([3, row_count]), atol=5e-3)


def test_follows_drifting_season():
    x = np.arange(600)
    season = (1 + x / 200) * np.sin(2 * np.pi * x / 12 + np.sin(x / 200) / 2)
    fit = fs.decompose_series(x, season + np.random.default_rng(0).normal(0, 0.3, 600), periods=12)
    assert np.std(fit.seasonal[0] - season) < 0.12


@pytest.mark.parametrize(("frequency", "period"), [("MS", 12), ("ME", 12), ("QS", 4), ("QE", 4)])
def test_calendar_months_are_evenly_spaced(frequency, period):
    x, y, _ = simulate_series(period=period)
    dates = pd.date_range("1991-01-01", periods=len(x) + 5, freq=frequency)
    expected = fs.decompose_series(x, y)
    for periods in (None, 365 * DAY, np.timedelta64(1, "Y")):
        fit = fs.decompose_series(dates[: len(x)], y, periods=periods)
        assert fit.periods == (YEAR,)
        assert_allclose(fit.predict(dates), expected.predict(np.arange(len(dates))), atol=1e-6)


def test_day_follows_wall_clock():
    times = pd.date_range("2024-03-15", periods=24 * 35, freq="h", tz="Europe/Paris")
    season = 3.0 * ((times.hour >= 9) & (times.hour < 17))
    y = season + np.random.default_rng(0).normal(0, 0.2, len(times))
    fit = fs.decompose_series(times, y)
    assert fit.periods == (DAY,)
    assert np.abs(fit.fitted - season).max() < 0.3
    assert_array_equal(fs.load(save_fit(fit)).predict(times.tz_convert("UTC")), fit.predict(times))


def test_weekdays_have_week():
    dates = pd.bdate_range("2022-01-03", periods=300)
    y = np.array([2.0, 0, 0, -1, -1])[dates.day_of_week] + np.random.default_rng(0).normal(
        0, 0.3, 300
    )
    assert fs.decompose_series(dates, y).periods == (7 * DAY,)


@pytest.mark.parametrize("periods", [None, (24, 168)])
def test_long_series_with_gaps(periods):
    x, rng = np.arange(3000), np.random.default_rng(0)
    curve = 10 + 3 * compute_wave(x, 24) + compute_wave(x, 8) + compute_wave(x, 168)
    y = curve + rng.normal(0, 0.3, len(x))
    is_used = (rng.random(len(x)) > 0.1) & (x % 700 > 40)
    fit = fs.decompose_series(x[is_used], y[is_used], periods=periods)
    assert (fit.periods, fit.model) == ((24, 168), "additive")
    assert np.std(fit.predict(x) - curve) < 0.06
    lower, upper = fit.interval(x[~is_used], kind="prediction")
    assert_allclose(np.mean((lower < y[~is_used]) & (y[~is_used] < upper)), 0.95, atol=0.03)


def test_remote_point_does_not_change_other_errors(dense_case):
    fit, _ = dense_case
    assert_allclose(fit.standard_error([-1e9, 3, 1e300])[1], fit.standard_error(3), rtol=1e-6)


def test_ignores_order_and_units():
    x, y, _ = simulate_series()
    expected, order = fs.decompose_series(x, y), np.random.default_rng(0).permutation(len(x))
    fit = fs.decompose_series(1.7e9 + 3600 * x[order], 1e12 * y[order], weights=np.full(len(x), 7))
    assert fit.periods == (12 * 3600,)
    assert_allclose(fit.seasonal / 1e12, expected.seasonal[:, order], atol=1e-6)
    assert_allclose(fit.standard_error() / 1e12, expected.standard_error()[order], atol=1e-6)


def test_missing_and_zero_weight_rows_take_no_part():
    x, y, _ = simulate_series()
    y[[7, 50]], w = np.nan, np.where(np.isin(x, [50, 51]), 0.0, 1.0)
    is_used = np.isfinite(y) & (w > 0)
    expected = fs.decompose_series(x[is_used], y[is_used])
    fit = fs.decompose_series(x, y, weights=w, nan_policy="omit")
    assert_array_equal(fit.trend[is_used], expected.trend)
    assert np.isnan([fit.trend[7], fit.seasonal[0, 7]]).all()
    assert_allclose(fit.trend[50:52] + fit.seasonal[0, 50:52], expected.predict([50, 51]))


def test_robust_fit_leaves_outliers_in_remainder():
    x, y, curve = simulate_series(200)
    y[outliers := [20, 21, 77, 130, 199]] += [30, 25, -40, 12, 15]
    fit = fs.decompose_series(x, y, robust=True)
    assert fit.periods == (12,)
    assert np.abs(fit.fitted - curve).max() < 0.6
    assert_array_equal(np.flatnonzero(fit.robustness_weights == 0), outliers)


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("row_count", [2, 3, 5, 40, 1500])
def test_reproduces_line(row_count, robust):
    x = np.arange(row_count)
    for y in (np.zeros(row_count), np.full(row_count, 3.0), 0.1 * x + 1):
        fit = fs.decompose_series(x, y, robust=robust)
        assert (fit.periods, fit.model) == ((), "additive")
        assert_allclose(fit.fitted, y, atol=1e-9)


def test_reproduces_exact_season():
    x = np.arange(96)
    y = x / 10 + np.array([3.0, -1, 0, -2])[x % 4]
    fit = fs.decompose_series(x, y)
    assert fit.periods == (4,)
    assert_allclose(fit.predict([96, 97]), [12.6, 8.7], atol=1e-6)


def test_remote_row_and_near_ties_leave_fit_sound():
    x, y, curve = simulate_series()
    for other_x, other_y in (([1e6], [0.0]), (x + 1e-12, y[::-1] - curve[::-1] + curve)):
        fit = fs.decompose_series(np.r_[x, other_x], np.r_[y, other_y])
        assert_allclose(fit.periods, [12], rtol=1e-3)
        assert np.std(fit.predict(x) - curve) < 0.3


@pytest.mark.slow
def test_intervals_cover():
    rates = []
    for seed in range(30):
        x, y, curve = simulate_series(132, seed=seed)
        is_used = (x % 40 > 3) & (x < 126)
        fit = fs.decompose_series(x[is_used], y[is_used], periods=12)
        limits = fit.interval(x[is_used]), fit.interval(x[~is_used], kind="prediction")
        pairs = zip(limits, (curve[is_used], y[~is_used]), strict=True)
        rates.append([np.mean((lower <= v) & (v <= upper)) for (lower, upper), v in pairs])
    assert_allclose(np.mean(rates, axis=0), 0.96, atol=0.03)


@pytest.mark.parametrize("model", ["additive", "multiplicative"])
def test_draws_and_simultaneous_band(model):
    x, y, _ = simulate_series(60)
    fit, points = fs.decompose_series(x, y + 20, model=model), [3, 20.5, 70]
    draws = fit.sample_curves(points, 2000, rng=0)
    assert_allclose(draws.mean(axis=0), fit.predict(points), rtol=0.01)
    assert_allclose(draws.std(axis=0), fit.standard_error(points), rtol=0.08)
    assert (fit.interval(x, simultaneous=True)[0] < fit.interval(x)[0]).all()


@pytest.mark.slow
def test_curve_features():
    x, y, _ = simulate_series(50)
    fit = fs.decompose_series(x, y + 20, model="multiplicative")
    assert_allclose(fit.find_peaks().x % 12, 2.2, atol=0.7)
    grid = np.linspace(0, 48, 2000)
    area = np.trapezoid(fit.predict(grid), grid)
    assert_allclose(fit.compute_integral(0, 48).estimate, area, rtol=1e-5)
    assert_allclose(fit.to_ppoly()(grid), fit.predict(grid), atol=5e-3)


def test_survives_pickle_and_file():
    x, y, _ = simulate_series()
    dates = pd.Series(pd.date_range("2001-01-01", periods=len(x), freq="MS"), name="month")
    fit = fs.decompose_series(dates, np.exp(y / 4), robust=True, weights=x % 5)
    for copy in (pickle.loads(pickle.dumps(fit)), fs.load(save_fit(fit))):
        assert copy.summary() == fit.summary()
        assert_array_equal(copy.seasonal, fit.seasonal)
        assert_array_equal(
            copy.interval("2012-01", kind="prediction"), fit.interval("2012-01", kind="prediction")
        )


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("parameters", np.zeros(7)),
        ("parameters", np.full(8, 50.0)),
        ("harmonics_0", np.array([2, 1])),
        ("harmonics_0", np.array([0, 1])),
        ("model", "multiplicative"),
        ("seasons", [{"period": 0}]),
    ],
)
def test_rejects_damaged_file(name, value):
    x, y, _ = simulate_series()
    damaged = io.BytesIO()
    source = zipfile.ZipFile(save_fit(fs.decompose_series(x, y, periods=12)))
    with source, zipfile.ZipFile(damaged, "w") as target:
        for member in source.namelist():
            with target.open(member, "w") as file:
                if member == f"{name}.npy":
                    np.save(file, value)
                elif member.endswith(".json") and not isinstance(value, np.ndarray):
                    file.write(json.dumps(json.loads(source.read(member)) | {name: value}).encode())
                else:
                    file.write(source.read(member))
    with pytest.raises(ValueError, match=name.removesuffix("_0")):
        fs.load(damaged)


def test_diagnostics_name_missing_season():
    x, y, _ = simulate_series(300)
    assert fs.decompose_series(x, y, periods=12).run_diagnostics().warnings == []
    warnings = fs.decompose_series(x, y + compute_wave(x, 5), periods=12).run_diagnostics().warnings
    assert any("periods=" in warning for warning in warnings)


@pytest.mark.slow
def test_plots_each_component():
    plt = pytest.importorskip("matplotlib.pyplot")
    x, y, _ = simulate_series()
    fit = fs.decompose_series(x, y)
    ax = fit.plot()
    data, trend, season, remainder = ax.child_axes
    assert_allclose(data.lines[0].get_ydata(), fit.fitted)
    assert_allclose(trend.lines[0].get_ydata(), fit.trend)
    assert_allclose(season.lines[0].get_ydata(), fit.seasonal[0])
    assert_allclose(remainder.collections[0].get_offsets()[:, 1], fit.residuals)
    plt.close(ax.figure)


@pytest.mark.parametrize(
    ("options", "error", "pattern"),
    [
        ({"model": "log"}, ValueError, "model 'log'"),
        ({"model": "multiplicative"}, ValueError, "model='multiplicative'.* -"),
        ({"periods": -3}, ValueError, "periods.*-3"),
        ({"periods": 1.5}, ValueError, "periods.*1.5"),
        ({"periods": [12, 12]}, ValueError, "periods.*12"),
        ({"periods": range(2, 12)}, ValueError, "periods.*10"),
        ({"periods": DAY}, TypeError, "periods"),
        ({"robust": "yes"}, TypeError, "robust.*yes"),
    ],
)
def test_rejects_invalid_option(options, error, pattern):
    x, y, _ = simulate_series()
    with pytest.raises(error, match=pattern):
        fs.decompose_series(x, y, **options)


def test_rejects_derivative_and_several_predictors():
    x, y, _ = simulate_series()
    with pytest.raises(ValueError, match="deriv=1"):
        fs.decompose_series(x, y, periods=()).predict(x, deriv=1)
    with pytest.raises(ValueError, match="x has 2 columns"):
        fs.decompose_series(np.column_stack([x, y]), y)
