"""The model of the noise, against dense formulas and simulations."""

import io

import numpy as np
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose
from scipy.signal import butter, lfilter
from scipy.special import logsumexp

import fastsmooth as fs
from tests import simulations
from tests.internals import (
    Curves,
    compute_periodogram,
    compute_statistics,
    entry_point,
    estimate_noise,
    likelihood,
    pointer,
    remove_cycles,
)
from tests.simulations import SMOOTHERS, simulate_arma_noise

for_each_smoother = pytest.mark.parametrize("method", SMOOTHERS)


def compute_rmse(fitted, truth):
    return np.sqrt(np.mean((fitted - truth) ** 2))


def compute_dense_reml(x, y, w, rho, q):
    """A block's quadratic form and log determinant, with its level and slope projected out."""
    t = (x - x[0]) * (len(x) - 1) / np.ptp(x)
    low, high = np.minimum.outer(t, t), np.maximum.outer(t, t)
    lags = np.abs(np.subtract.outer(np.arange(len(x)), np.arange(len(x))))
    noise = rho**lags / (1 - rho**2) / np.sqrt(np.outer(w, w))
    covariance = q * low**2 * (3 * high - low) / 6 / w[0] + noise
    contrasts = np.linalg.qr(np.c_[t**0, t], "complete")[0][:, 2:]
    covariance, z = contrasts.T @ covariance @ contrasts, contrasts.T @ y
    return z @ np.linalg.solve(covariance, z), np.linalg.slogdet(covariance)[1]


@pytest.mark.parametrize("rho", [0.0, 0.7])
def test_estimates_maximise_the_dense_likelihood(rho):
    rng, n = default_rng(0), 1200
    x, w = rng.uniform(0.5, 2, n).cumsum(), rng.uniform(0.5, 2, n)
    y = np.sin(x / 30) + 0.2 * simulate_arma_noise(rng, n, rho) / np.sqrt(w)

    def compute_deviance(rho, variance):
        blocks = zip(*(values.reshape(-1, 24) for values in (x, y, w)), strict=True)
        squares, log_determinants = np.transpose(
            [[compute_dense_reml(*b, rho, q) for q in likelihood._ROUGHNESS] for b in blocks]
        )
        terms = -(squares / variance + log_determinants + 22 * np.log(variance)) / 2
        return -logsumexp(terms, axis=0, b=likelihood._PRIOR[:, None]).sum()

    curves = Curves(x, y, w, np.array([0, n]))
    estimate_noise(curves, statistics := compute_statistics(curves), None)
    (estimate,) = statistics
    rho_hat, variance = estimate["correlation"], estimate["innovation_variance"]
    neighbours = [
        (rho_hat + 0.06, variance),
        (rho_hat, variance * 1.06),
        (rho_hat, variance / 1.06),
    ]
    neighbours += [(rho_hat - 0.06, variance)] * (rho > 0)
    assert compute_deviance(rho_hat, variance) < min(compute_deviance(*p) for p in neighbours)


@pytest.mark.parametrize("n", [1000, 50_000])
@pytest.mark.parametrize("rho", [0.3, 0.6, 0.8])
def test_estimates_the_correlation(n, rho):
    x, y, _ = simulations.simulate_correlated(default_rng(0), n, rho=rho)
    assert fs.smoothing_spline(x, y, lam=1).correlation == pytest.approx(rho, abs=0.1)


def test_independent_noise_is_rarely_taken_for_correlated():
    rng = default_rng(0)
    curves, kinds = [*simulations.SHARP_CURVES] * 25, [False, True] * 50
    samples = [simulations.simulate_sharp_curve(rng, 500, curve) for curve in curves]
    samples += [simulations.simulate_rare_events(rng, 500, counts=counts) for counts in kinds]
    assert np.mean([fs.loess(x, y, span=1).correlation > 0 for x, y, _ in samples]) <= 0.04


def test_estimate_grows_continuously_with_the_correlation():
    x, innovations = np.arange(300.0), default_rng(1).standard_normal(300)
    series = [lfilter([1], [1, -rho], innovations) for rho in np.linspace(0, 0.6, 61)]
    estimates = [fs.smoothing_spline(x, y, df=4).correlation for y in series]
    assert estimates[0] == 0
    assert estimates[-1] > 0.3
    assert np.abs(np.diff(estimates)).max() < 0.15


def test_given_correlation_is_used_and_reported():
    x, y, _ = simulations.simulate_correlated(default_rng(0), 400, rho=0.6)
    independent, given = (fs.local_polynomial(x, y, correlation=rho) for rho in (0, 0.95))
    assert (independent.correlation, given.correlation) == (0, 0.95)
    assert independent.df > 5 * fs.local_polynomial(x, y).df > 5 * given.df
    assert "correlation  0.95" in given.summary()


@for_each_smoother
def test_reported_correlation_reproduces_the_fit(method):
    x = np.arange(2000.0)
    y = np.sin(x / 120) + 0.5 * simulate_arma_noise(default_rng(1), 2000, 0.9)
    fit = method(x, y)
    assert fit.correlation > 0.8
    assert_allclose(method(x, y, correlation=fit.correlation).fitted, fit.fitted, atol=1e-12)


def test_short_series_follows_a_random_walk_and_reports_the_limit():
    x, y = np.arange(110.0), default_rng(3).standard_normal(110).cumsum()
    fit = fs.smoothing_spline(x, y)
    assert fit.df > 1.2 * fs.smoothing_spline(x, y, correlation=fit.correlation).df
    assert "correlation in selection  0.375" in fit.summary()
    fit.save(file := io.BytesIO())
    assert fs.load(file).summary() == fit.summary()


@for_each_smoother
def test_filtered_noise_is_not_followed(method):
    x, noise = np.arange(5000.0), lfilter(*butter(2, 0.2), default_rng(1).normal(size=5000))
    truth = np.sin(x / 400)
    assert compute_rmse(method(x, truth + 0.1 * noise / noise.std()).fitted, truth) < 0.03


def test_moving_average_noise_is_measured_on_means():
    x, y, _ = simulations.simulate_correlated(default_rng(0), 4000, window=5)
    # AR(1) noise has the same long-run variance at (5 − 1)/(5 + 1). The lag-one value is 0.8.
    assert fs.smoothing_spline(x, y).correlation == pytest.approx(2 / 3, abs=0.08)


def test_smooth_detail_that_dominates_the_variance_is_signal():
    x, y = np.arange(3000.0), lfilter(*butter(4, 0.2), default_rng(0).normal(size=3000))
    assert compute_rmse(fs.smoothing_spline(x, y).fitted, y) < 0.1 * y.std()


@pytest.mark.parametrize("period", [4, 7])
@for_each_smoother
def test_short_cycle_is_noise(method, period):
    x = np.arange(365.0)
    trend = np.sin(x / 60)
    y = trend + np.sin(2 * np.pi * x / period + 1) + 0.05 * default_rng(0).standard_normal(365)
    fit = method(x, y)
    assert compute_rmse(fit.fitted, trend) < 0.15
    assert "cycle taken as noise" in fit.summary()
    assert fs.smoothing_spline(x, y, correlation=0).df > 100


@for_each_smoother
def test_outage_does_not_make_a_season_a_short_cycle(method):
    x = np.delete(np.arange(400.0), np.s_[100:300])
    truth = np.sin(2 * np.pi * x / 12)
    fit = method(x, truth + 0.1 * default_rng(0).standard_normal(len(x)))
    assert compute_rmse(fit.fitted, truth) < 0.12


@for_each_smoother
def test_peaks_on_a_trend_are_not_filtered_noise(method):
    rng, x = default_rng(0), np.arange(1000.0)
    for centres, baseline in (
        (np.arange(50, 1000, 100), x / 100),
        (1000 * rng.random(15), 10 * np.exp(-x / 400)),
    ):
        truth = baseline + 3 * np.exp(-(((x[:, None] - centres) / 3) ** 2)).sum(axis=1)
        assert (
            compute_rmse(method(x, truth + 0.02 * rng.standard_normal(1000)).fitted, truth) < 0.06
        )


@pytest.mark.parametrize("method", [*SMOOTHERS, fs.additive_model])
@pytest.mark.parametrize("level_count", [12, 24])
def test_replicates_of_few_levels_are_not_correlated_noise(method, level_count):
    x = np.arange(float(level_count)).repeat(4)
    truth = np.exp(-(((x - 5) / 1.5) ** 2))
    fit = method(x, truth + 0.02 * default_rng(0).standard_normal(len(x)))
    assert fit.correlation == 0
    assert fit.predict(5.0) == pytest.approx(1, abs=0.08)


@pytest.mark.parametrize("x", [np.arange(50.0).repeat(30), default_rng(0).uniform(0, 500, 500)])
def test_short_cycle_is_signal_with_replicates_or_random_x(x):
    truth = np.sin(0.9 * x)
    fit = fs.smoothing_spline(x, truth + 0.05 * default_rng(1).standard_normal(len(x)))
    assert compute_rmse(fit.fitted, truth) < 0.06


@pytest.mark.parametrize(
    "detail",
    [
        lambda x: 2 * np.exp(-(((x % 37 - 18) / 2) ** 2)),
        lambda x: (
            np.sin(x / 1.98) + np.sin(x / 1.91) / 2 + np.sin(x / 3.8) / 2 + np.sin(x / 4.1) / 3
        ),
        lambda x: np.sin(x / 5 + x**2 / 30_000),
        lambda x: sum(np.sin(np.pi * k * x / 6 + k) / k for k in (1, 2, 3)),
    ],
    ids=["pulses", "tides", "chirp", "harmonics"],
)
def test_regular_detail_on_a_trend_is_not_filtered_noise(detail):
    x = np.arange(2000.0)
    truth = x / 150 + detail(x)
    fit = fs.smoothing_spline(x, truth + 0.02 * default_rng(0).standard_normal(2000))
    assert compute_rmse(fit.fitted, truth) < 0.25 * detail(x).std()


def test_many_sparse_peaks_on_a_trend_are_not_filtered_noise():
    rng, x = default_rng(0), np.arange(2000.0)
    peaks = 2 * np.exp(-(((x[:, None] - rng.uniform(0, 2000, 80)) / 3) ** 2)).sum(axis=1)
    fit = fs.smoothing_spline(x, x / 150 + peaks + 0.02 * rng.standard_normal(2000))
    assert compute_rmse(fit.fitted, x / 150 + peaks) < 0.1 * peaks.std()


@for_each_smoother
def test_dense_peaks_are_not_correlated_noise(method):
    rng, x = default_rng(0), np.arange(2000.0)
    peaks = np.exp(-(((x[:, None] - rng.uniform(0, 2000, 400)) / 2) ** 2)).sum(axis=1)
    fit = method(x, x / 250 + peaks + 0.2 * rng.standard_normal(2000))
    assert fit.correlation < 0.2  # The lag-one correlation of the peaks with their noise is 0.8.
    assert compute_rmse(fit.fitted, x / 250 + peaks) < 0.4 * peaks.std()


@pytest.mark.parametrize(
    "simulate_noise",
    [
        lambda rng: lfilter([1], [1, -0.7], rng.exponential(size=2000)),
        lambda rng: np.exp(0.5 * simulate_arma_noise(rng, 2000, 0.7)),
        lambda rng: (
            simulate_arma_noise(rng, 2000, 0.7)
            + 20 * np.exp(-(((np.arange(2000) % 400 - 200) / 3) ** 2))
        ),
        lambda rng: simulate_arma_noise(rng, 2000, 0.7) - 4 * (np.arange(2000) % 67 < 2),
    ],
    ids=["skewed innovations", "lognormal", "five peaks", "holidays"],
)
def test_skewness_alone_does_not_hide_correlated_noise(simulate_noise):
    fit = fs.smoothing_spline(np.arange(2000.0), simulate_noise(default_rng(0)), lam=1)
    assert fit.correlation == pytest.approx(0.7, abs=0.15)


@pytest.mark.slow
def test_periodogram_matches_the_direct_sum():
    @entry_point
    def fill_powers(times, y, out):
        return compute_periodogram(pointer(times, 0), pointer(y, 0), len(y), pointer(out, 0))

    rng, powers = default_rng(0), np.empty(2048)
    for n in 36, 64, 65, 480:
        times, y = rng.exponential(3, n).cumsum(), rng.standard_normal(n)
        last = fill_powers(times, y, powers)
        frequencies = np.pi * np.arange(1, last + 1) / last
        waves = np.exp(1j * np.outer(frequencies, np.rint(times[1:] + times[:-1]) / 2))
        squares = np.abs(waves @ (np.diff(y) - np.diff(y).mean())) ** 2
        assert_allclose(powers[1 : last + 1], squares / (1 - np.cos(frequencies)), rtol=1e-8)


@pytest.mark.slow
def test_removes_a_cycle_but_not_a_local_oscillation():
    @entry_point
    def measure_certainty(x, y, w):
        series = likelihood.Series(pointer(x, 0), pointer(y, 0), pointer(w, 0), len(x))
        return remove_cycles(series).certainty

    rng, certainties = default_rng(0), []
    for _ in range(50):
        x = np.sort(rng.random(200))
        curves = simulations.study_curve(x), np.sin(60 * x)
        noise = 0.1 * rng.standard_normal(200)
        certainties.append([measure_certainty(x, curve + noise, np.ones(200)) for curve in curves])
    local, cyclic = np.mean(certainties, axis=0)
    assert local < 0.02
    assert cyclic > 0.95


def test_slow_cycle_under_persistent_noise_stays_signal():
    x = np.arange(2000.0)
    truth = x / 100 + np.sin(2 * np.pi * x / 70)
    fit = fs.smoothing_spline(x, truth + 0.5 * simulate_arma_noise(default_rng(0), 2000, 0.9))
    assert compute_rmse(fit.fitted, truth) < 0.5


def test_curve_that_hides_its_noise_has_no_correlation():
    x = np.arange(300.0)
    y = np.sin(x**2 / 5000) + 1e-4 * default_rng(0).standard_normal(300)
    assert fs.smoothing_spline(x, y).correlation < 0.1


def test_additive_model_follows_a_lookup_table_of_few_values():
    x = np.tile(np.arange(5.0), 40)
    assert_allclose(fs.additive_model(x, (x - 2) ** 2).predict([0, 1, 2.0]), [4, 1, 0], atol=1e-3)


def test_rounded_readings_give_a_smooth_slope():
    x = np.arange(5000.0)
    y = (np.sin(x / 400) + default_rng(0).normal(0, 0.005, 5000)).round(1)
    assert compute_rmse(400 * fs.smoothing_spline(x, y).predict(deriv=1), np.cos(x / 400)) < 0.06
    assert fs.smoothing_spline(x, y, criterion="gcv").df > 100


@pytest.mark.parametrize(
    "curve", [lambda x: np.maximum(x - 110, 0), lambda x: x // 70, lambda x: (x // 20) ** 2]
)
def test_ramps_and_true_steps_are_not_taken_for_rounding(curve):
    x = np.arange(200.0)
    assert compute_rmse(fs.smoothing_spline(x, curve(x)).fitted, curve(x)) < 0.08 * curve(x).std()
    assert fs.smoothing_spline(x, curve(x)).df > 20


@for_each_smoother
def test_effect_shared_by_tied_rows_is_noise(method):
    rng = default_rng(0)
    levels = np.sort(rng.random(150))
    x, effects = levels.repeat(3), rng.normal(0, 0.3, 150).repeat(3)
    truth = np.sin(6 * x)
    fit = method(x, truth + effects + rng.normal(0, 0.05, 450))
    assert fit.df < 20
    lower, upper = fit.interval()
    assert np.mean((lower < truth) & (truth < upper)) > 0.85


def test_effect_that_many_tied_rows_confirm_is_signal():
    rng = default_rng(0)
    x, means = np.arange(40.0).repeat(100), rng.normal(size=40).repeat(100)
    assert compute_rmse(fs.smoothing_spline(x, means + rng.normal(size=4000)).fitted, means) < 0.2


def test_df_changes_gradually_as_a_cycle_emerges_from_the_noise():
    x, noise = np.arange(200.0), default_rng(0).standard_normal(200)
    amplitudes = np.linspace(0.5, 1.5, 101)
    df = [fs.smoothing_spline(x, a * np.sin(x / 3) + noise).df for a in amplitudes]
    assert df[0] < 5 < 25 < df[-1]
    assert np.abs(np.diff(np.log(df))).max() < np.log(3)
