"""The rules that keep the default steady, and those for a few rows. Each test needs one rule."""

import numpy as np
import pytest
from numpy.random import default_rng

import fastsmooth as fs
from tests import simulations
from tests.simulations import compute_mse, simulate_arma_noise


def compute_max_step(df):
    """Return the largest factor between consecutive values of `df`."""
    return np.exp(np.abs(np.diff(np.log(df))).max())


def compute_errors(method, sampler, sample_count):
    rng = default_rng(0)
    samples = [sampler(rng) for _ in range(sample_count)]
    return np.array([compute_mse(method(x, y), truth) for x, y, truth in samples])


def compute_sine_errors(method, row_count, design):
    """Return the MSE of fits to a sine with little noise, in noise variances."""
    errors = compute_errors(
        method, lambda rng: simulations.simulate_sine(rng, row_count, design, 0.01), 60
    )
    return errors / 0.01**2


@pytest.mark.slow
def test_choice_does_not_depend_on_which_of_two_minima_is_lower():
    x, noise = np.arange(200.0), default_rng(0).standard_normal(200)
    amplitudes = np.linspace(0.5, 1.5, 201)
    df = [fs.smoothing_spline(x, a * np.sin(x / 3) + noise, correlation=0).df for a in amplitudes]
    assert df[0] < 10 < 25 < df[-1]
    assert compute_max_step(df) < 1.25


def test_pure_noise_gets_a_straight_line():
    x, noise = np.arange(200.0), default_rng(0).standard_normal((21, 200))
    assert np.median([fs.smoothing_spline(x, y).df for y in noise]) < 2.5


@pytest.mark.slow
def test_weighted_mean_is_averaged_under_correlated_noise():
    x, noise = np.arange(200.0), simulate_arma_noise(default_rng(0), 200, 0.5)
    df = [fs.nadaraya_watson(x, a * np.sin(x / 8) + noise).df for a in np.linspace(0, 1.2, 121)]
    assert df[-1] > 3 * df[0]
    assert compute_max_step(df) < 1.5


def test_outlier_that_enters_a_window_moves_df_little():
    rng, x, steps = default_rng(0), np.arange(100.0), []
    for _ in range(30):
        y = np.sin(x / 3) + 0.2 * rng.standard_normal(100)
        y[-2] += 12
        steps.append(compute_max_step([fs.smoothing_spline(x[:n], y[:n]).df for n in (98, 100)]))
    assert np.median(steps) < 4


def test_narrow_peaks_are_weak_evidence_of_correlated_noise():
    x = np.arange(200.0)
    truth = sum(np.exp(-(((x - centre) / 1.5) ** 2)) for centre in (20, 30, 50, 88, 152, 162))

    def simulate_sample(rng):
        return x, truth + 0.1 * rng.standard_normal(200), truth

    assert np.median(compute_errors(fs.smoothing_spline, simulate_sample, 21)) < truth.var() / 4


def test_limit_on_the_correlation_keeps_the_noise_variance():
    errors = compute_errors(
        fs.smoothing_spline, lambda rng: simulations.simulate_correlated(rng, 200, window=5), 40
    )
    assert np.percentile(errors, 90) < 0.04


def test_band_takes_the_whole_correlation_on_weak_evidence():
    rng, x = default_rng(0), np.arange(80.0)
    fits = [fs.smoothing_spline(x, simulate_arma_noise(rng, 80, 0.6)) for _ in range(21)]
    assert np.median([fit.correlation for fit in fits]) > 0.45


def test_weekly_cycle_is_found_in_three_months():
    rng, x = default_rng(0), np.arange(90.0)
    series = [2 * (x % 7 > 4) + simulate_arma_noise(rng, 90, 0.5) for _ in range(20)]
    assert np.mean(["cycle taken" in fs.smoothing_spline(x, y).summary() for y in series]) > 0.8


def test_effect_shared_by_ties_at_few_x_is_noise():
    rng, x = default_rng(0), np.arange(26.0).repeat(4)
    series = [x / 4 + rng.normal(0, 1.2, 26).repeat(4) + rng.normal(size=104) for _ in range(21)]
    default_df, independent_df = (
        np.median([fs.smoothing_spline(x, y, correlation=rho).df for y in series])
        for rho in (None, 0)
    )
    assert default_df < independent_df / 2


def test_df_is_not_penalised_on_few_rows():
    assert np.median(compute_sine_errors(fs.local_polynomial, 8, "even")) < 2


def test_extrapolation_to_an_end_row_does_not_decide_on_few_clean_rows():
    assert np.percentile(compute_sine_errors(fs.local_polynomial, 12, "uniform"), 95) < 4


def test_default_loess_window_has_as_few_as_five_rows():
    assert np.median(compute_sine_errors(fs.loess, 8, "uniform")) < 6


@pytest.mark.parametrize("method", simulations.SMOOTHERS[1:])
def test_few_noisy_rows_are_not_interpolated(method):
    rng = default_rng(0)
    assert np.median([method(rng.random(10), rng.standard_normal(10)).df for _ in range(21)]) < 4
