"""What a change to the data may do to a default fit, for every model."""

from functools import partial

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.random import default_rng
from numpy.testing import assert_allclose

import fastsmooth as fs
from tests.internals import binned_search
from tests.simulations import SMOOTHERS, simulate_arma_noise

MODELS = [*SMOOTHERS, fs.additive_model]
NOISE_SD = 0.2


def compute_truth(x):
    return np.sin(x / 25) + 0.5 * np.sin(x / 60)


def compute_rms(values):
    return np.sqrt(np.mean(np.square(values)))


def simulate_series(seed, rho=0.0, n=600):
    x = np.arange(float(n))
    return x, compute_truth(x) + NOISE_SD * simulate_arma_noise(default_rng(seed), n, rho)


def check_missing_block(model, x, y):
    is_kept, is_far = (x < 250) | (x > 340), (x < 200) | (x > 390)
    before, after = model(x, y).predict(x), model(x[is_kept], y[is_kept]).predict(x)
    assert compute_rms((after - before)[is_far]) < compute_rms(before - compute_truth(x)) / 2
    assert np.abs(after).max() < 1.5 * np.abs(y).max()


def check_one_row_changed(model, x, y):
    moved = np.where(x == 300, 300.3, x)
    variants = [
        (x[1:], y[1:]),
        (np.delete(x, 300), np.delete(y, 300)),
        (np.append(x, len(x)), np.append(y, y[-1])),
        (np.append(x, x[300]), np.append(y, y[300])),
        (moved, y),
    ]
    fit = model(x, y)
    for variant in variants:
        other = model(*variant)
        assert other.df == pytest.approx(fit.df, rel=0.25)
        assert compute_rms(other.predict(x) - fit.fitted) < 0.1 * NOISE_SD


def check_time_encodings(model, x, y):
    days = pd.to_timedelta(x, "D")
    dates = pd.Timestamp("2020") + days
    fit = model(x, y)
    for times in days, dates, dates.tz_localize("Europe/Paris"), (2020 + x / 365.25).round(3):
        other = model(times, y)
        assert other.correlation == pytest.approx(fit.correlation, abs=0.1)
        assert compute_rms(other.fitted - fit.fitted) < 0.1 * NOISE_SD


def check_every_row_repeated(model, x, y):
    fit, repeated = model(x, y), model(x.repeat(3), y.repeat(3))
    assert compute_rms(repeated.predict(x) - fit.fitted) < 0.03 * NOISE_SD
    assert_allclose(
        np.diff(repeated.interval(x), axis=0), np.diff(fit.interval(x), axis=0), rtol=0.1
    )


def check_influential_row(model, x, y):
    before, is_far = model(x, y).fitted, np.abs(x - 300) > 150
    distant = model(np.append(x, 1e5), np.append(y, 0)).predict(x)
    heavy = model(x, y, weights=np.where(x == 300, 1e6, 1)).fitted
    assert compute_rms((distant - before)[x < 500]) < 0.15 * NOISE_SD
    assert compute_rms((heavy - before)[is_far]) < 0.15 * NOISE_SD


def check_units_order_and_container(model, x, y):
    expected, order = model(x, y).fitted, default_rng(0).permutation(len(x))
    assert_allclose(model(x * 1e-3 + 7, y * 1e4 - 5).fitted, expected * 1e4 - 5, atol=0.1)
    assert_allclose(model(x[order], y[order]).fitted, expected[order], atol=1e-6)
    assert_allclose(model(pl.Series(x), list(y)).fitted, expected, atol=1e-12)


def check_same_noise_as_spline(model, x, y):
    expected = fs.smoothing_spline(x, y).correlation
    assert model(x, y).correlation == pytest.approx(expected, abs=0.05)


@pytest.mark.slow
@pytest.mark.parametrize("rho", [0.0, 0.6])
@pytest.mark.parametrize("model", MODELS)
@pytest.mark.parametrize(
    "check",
    [
        check_missing_block,
        check_one_row_changed,
        check_time_encodings,
        check_every_row_repeated,
        check_influential_row,
        check_units_order_and_container,
        check_same_noise_as_spline,
    ],
)
def test_default_fit_is_invariant(check, model, rho):
    check(model, *simulate_series(0, rho))


@pytest.mark.parametrize(
    "model", [partial(fs.smoothing_spline, robust=True), partial(fs.loess, robust_iterations=3)]
)
def test_steep_trend_leaves_the_outliers_unchanged(model):
    x, y = simulate_series(0)
    is_outlier = x % 97 == 17
    for trend in 0, 5 * x + 300 * np.sin(x / 200):
        weights = model(x, y + 4 * is_outlier + trend).robustness_weights
        assert np.array_equal(weights == 0, is_outlier)


@pytest.mark.parametrize("rho", [0.0, 0.6])
@pytest.mark.parametrize("model", SMOOTHERS)
def test_binned_search_costs_under_a_tenth_of_the_error(model, rho, monkeypatch):
    samples = [simulate_series(seed, rho, 3000) for seed in range(5)]

    def compute_mean_error():
        return np.mean([(model(x, y).fitted - compute_truth(x)) ** 2 for x, y in samples])

    binned_error = compute_mean_error()
    monkeypatch.setattr(binned_search, "is_worth_binning", lambda *_: False)
    assert binned_error < 1.1 * compute_mean_error()
