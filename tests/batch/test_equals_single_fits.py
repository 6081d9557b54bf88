"""A seeded property test: on random tables and options, `smooth` equals the single fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs

from .helpers import METHODS, PARAMETERS, fit_single_curve

X_RANGE = 120.0
CASE_COUNT = 30  # per method


def simulate_x(rng, row_count):
    """Return ascending x that is regular, random, tied or nearly tied, with or without a gap."""
    design = rng.choice(["regular", "regular", "random", "ties", "near ties"])
    if design == "regular":
        x = np.arange(row_count) * rng.choice([0.25, 0.4, 0.5])
    else:
        x = rng.uniform(0, X_RANGE, row_count)
    if design in ("ties", "near ties"):
        x = 2 * np.round(x / 2)
    if design == "near ties":
        x += rng.normal(0, 1e-7, row_count)
    if rng.random() < 0.3:
        x[x > np.median(x)] += 30
    return np.sort(x)


def simulate_y(rng, x):
    """Return a sine plus white, AR(1) or random-walk noise, and perhaps outliers and NaN."""
    noise, correlation = rng.normal(0, 0.2, len(x)), rng.choice([0, 0.6, 0.95, 1])
    for i in range(1, len(x)):
        noise[i] += correlation * noise[i - 1]
    y = np.sin(2 * np.pi * x / 24 + rng.uniform(0, 6)) + noise + rng.choice([0, 100])
    y[rng.random(len(x)) < rng.choice([0, 0.03])] += 8
    y[rng.random(len(x)) < rng.choice([0, 0.1])] = np.nan
    return y


def simulate_table(rng):
    """Return x, (n, k) y, weights and group labels. Each group has its own origin of x."""
    group_count, column_count = rng.choice([1, 3]), rng.choice([1, 2])
    x_parts = [simulate_x(rng, rng.choice([25, 90, 400, 700])) for _ in range(group_count)]
    labels = np.arange(group_count).repeat([len(x) for x in x_parts])
    y = np.column_stack(
        [np.concatenate([simulate_y(rng, x) for x in x_parts]) for _ in range(column_count)]
    )
    x = np.concatenate(x_parts) + labels * rng.choice([0, 7, 1e5])
    weights = np.ones(y.shape)
    if rng.random() < 0.5:
        weights = rng.uniform(0.5, 2, y.shape) * (rng.random(y.shape) > 0.05)
    order = rng.permutation(len(x)) if rng.random() < 0.7 else np.arange(len(x))
    return x[order], y[order], weights[order], labels[order]


def draw_options(rng, method):
    """Return a random valid set of options, without `period`."""
    choices = [{}, {}, {}, {"criterion": "gcv"}, {"correlation": 0.4}, {"df": 6}]
    if method == "smoothing_spline":
        choices += [{"robust": True}] * 2 + [{"adaptive": True}]
    if method == "loess":
        choices += [{"robust_iterations": 2}] * 2 + [{"robust_iterations": 2, "span": 0.5}]
    return choices[rng.integers(len(choices))]


def to_timedelta(hours):
    return np.round(np.multiply(hours, 3.6e12)).astype("m8[ns]")


def to_number(smoothing):
    is_time = isinstance(smoothing, np.timedelta64)
    return smoothing / np.timedelta64(1, "s") if is_time else smoothing


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(CASE_COUNT))
@pytest.mark.parametrize("method", METHODS)
def test_random_table_equals_single_fits(method, seed):
    rng = np.random.default_rng([seed, METHODS.index(method)])
    x, y, weights, labels = simulate_table(rng)
    options = draw_options(rng, method)
    period = rng.choice([None, 24.0, 48.0])
    if rng.random() < 0.3:
        x = np.datetime64("2020-01-01", "ns") + to_timedelta(x)
        period = period and to_timedelta(period)
    groups = labels if labels.any() or rng.random() < 0.5 else None
    at = x[labels == 0][:5]

    call = {"method": method, "groups": groups, "weights": weights, "period": period, **options}
    result = fs.smooth(x, y, full_output=True, **call)
    resampled = fs.smooth(x, y, at=at, **call).reshape(-1, len(at), y.shape[1])
    smoothing, df = (np.reshape(field, (-1, y.shape[1])) for field in result[1:3])
    for group, column in np.ndindex(df.shape):
        rows = labels == group
        fit = fit_single_curve(
            method, x[rows], y[rows, column], weights[rows, column], period=period, **options
        )
        assert_allclose(df[group, column], fit.df, rtol=1e-9)
        assert_allclose(result.values[rows, column], fit.fitted, rtol=1e-9, atol=1e-9)
        if period is not None or group == 0:  # Other groups may be far from these points.
            assert_allclose(resampled[group, :, column], fit.predict(at), rtol=1e-9, atol=1e-9)
        if not options.get("adaptive"):  # An adaptive fit has one lam per row.
            expected = getattr(fit, PARAMETERS[method])
            assert_allclose(to_number(smoothing[group, column]), to_number(expected), rtol=1e-9)


@pytest.mark.parametrize("method", METHODS)
def test_periodic_fit_is_independent_of_grouping_and_row_order(method):
    rng, x = np.random.default_rng(13), np.arange(720.0)
    random_walk = np.cumsum(rng.normal(0, 0.1, 720))
    y = 0.3 * np.sin(2 * np.pi * x / 168) + random_walk + rng.normal(0, 0.1, 720)
    fit = getattr(fs, method)(x, y, period=168)
    grouped = fs.smooth(x, y, groups=np.zeros(720), period=168, method=method, full_output=True)
    assert_allclose(grouped.df, fit.df, rtol=1e-9)
    order = rng.permutation(720)
    shuffled = getattr(fs, method)(x[order], y[order], period=168)
    assert_array_equal(shuffled.fitted, fit.fitted[order])


def test_distant_group_does_not_merge_phases_of_another():
    x = np.linspace(0, 1e-3, 40)
    y = np.sin(6000 * x)
    options = {"period": 1.0, "lam": 1e-14}
    values = fs.smooth(
        np.r_[x, 1e11 + np.linspace(0, 0.9, 40)], np.r_[y, y], groups=[0] * 40 + [1] * 40, **options
    )
    assert_allclose(values[:40], fs.smoothing_spline(x, y, **options).fitted, atol=1e-9)
