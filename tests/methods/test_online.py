"""Smoothing without look-ahead: `OnlineSmoother` and ``smooth(causal=True)``."""

import copy
import pickle

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import fastsmooth as fs


def simulate_rows(n=300, seed=0):
    """Return uneven x with ties, y with missing values, and weights with zeros."""
    rng = np.random.default_rng(seed)
    x = rng.exponential(1, n).round(1).cumsum()
    y = np.sin(x / 20) + 0.2 * rng.standard_normal(n)
    w = rng.uniform(0.5, 2, n)
    y[::17], w[5::23] = np.nan, 0
    return x, y, w


def smooth_rows(x, y, weights=None):
    return fs.OnlineSmoother().update(x, y, weights)


def make_dates(x, zone=None):
    return pd.Timestamp("2024-03-30 01:02:03.5", tz=zone) + pd.to_timedelta(x * 987.654321, "s")


@pytest.mark.parametrize("kind", ["numbers", "large integers", "dates", "zoned", "datetime64"])
def test_any_split_gives_identical_values(kind):
    x, y, w = simulate_rows(120)
    x = {
        "numbers": x,
        "large integers": 2**62 + (10 * x).round().astype(int),
        "dates": make_dates(x),
        "zoned": make_dates(x, "Europe/Paris"),
        "datetime64": make_dates(x).to_numpy(),
    }[kind]
    expected, smoother = smooth_rows(x, y, w), fs.OnlineSmoother()
    assert_array_equal([smoother.update(*row) for row in zip(x, y, w, strict=True)], expected)
    smoother, parts, sizes = fs.OnlineSmoother(), [], set()
    for rows in np.split(np.arange(len(x)), [0, 2, 3, 3, 50]):
        parts.append(smoother.update(x[rows], y[rows], w[rows]))
        smoother = pickle.loads(pickle.dumps(smoother))
        sizes.add(len(pickle.dumps(smoother)) if len(rows) else None)
    assert_array_equal(np.concatenate(parts), expected)
    assert len(sizes - {None}) == 1


def test_values_ignore_later_rows():
    x, y, w = simulate_rows()
    expected = fs.smooth(x[:100], y[:100], weights=w[:100], causal=True)
    x[100:], y[100:], w[100:] = 1e9 * x[100:], 1e50, 1e9
    assert_array_equal(fs.smooth(x, y, weights=w, causal=True)[:100], expected)


@pytest.mark.parametrize("scale", [1e-150, 3.7, 1e150])
def test_values_ignore_units(scale):
    x, y, w = simulate_rows()
    expected = smooth_rows(x, y, w)
    assert_allclose(smooth_rows(scale * x, y, w), expected, atol=1e-9)
    assert_allclose(smooth_rows(x, scale * (y + 100), w) / scale - 100, expected, atol=1e-9)
    assert_allclose(smooth_rows(x, y, scale * w), expected, atol=1e-9)
    assert_allclose(smooth_rows(make_dates(x), y, w), expected, atol=1e-6)


def test_skipped_rows_get_forecasts_and_change_nothing():
    x, y, w = simulate_rows()
    values, is_used = smooth_rows(x, y, w), ~np.isnan(y) & (w > 0)
    assert_array_equal(values[is_used], smooth_rows(x[is_used], y[is_used], w[is_used]))
    smoother = fs.OnlineSmoother()
    smoother.update(x[:34], y[:34], w[:34])
    assert np.isnan(values[0])
    assert smoother.predict(x[34]) == values[34]
    assert smoother.predict() == smoother.predict(x[33]) == values[33]
    assert smoother.row_count == np.count_nonzero(is_used[:34])


def test_tied_rows_give_weighted_mean():
    _, y, w = (column[1:5] for column in simulate_rows())
    y = np.tile(y, 10)
    assert_allclose(smooth_rows(0 * y, y), y.cumsum() / np.arange(1, len(y) + 1))
    assert_allclose(smooth_rows(0 * w, y[:4], w), (w * y[:4]).cumsum() / w.cumsum())


def test_reproduces_constant_and_line():
    x = simulate_rows()[0]
    assert_array_equal(smooth_rows(x, 0 * x + 0.3), 0.3)
    smoother = fs.OnlineSmoother()
    assert_allclose(smoother.update(make_dates(x), 3 * x + 1)[20:], 3 * x[20:] + 1, rtol=1e-7)
    assert_allclose(smoother.predict(make_dates(x + 500)), 3 * (x + 500) + 1, rtol=1e-6)
    assert_allclose(smoother.predict(deriv=1, per=pd.Timedelta(987.654321, "s")), 3, rtol=1e-6)


@pytest.mark.parametrize("fault", ["spike", "far first row", "outage", "near tie", "heavy row"])
def test_recovers_from_one_extreme_row(fault):
    x, w = np.arange(1500.0), np.ones(1500)
    truth = np.sin(x / 50)
    y = truth + 0.2 * np.random.default_rng(0).standard_normal(len(x))
    start = 700 if fault == "spike" else 300  # The filters are linear, so 5,000 sd fade slowly.
    clean_error = np.mean((smooth_rows(x, y) - truth)[start:] ** 2)
    match fault:
        case "spike":
            y[100] = 1e3
        case "far first row":
            x[0] = -1e9
        case "outage":
            x[100:] += 1e9
        case "near tie":
            x[1] = 1e-12
        case "heavy row":
            w[0] = 1e12
    assert np.mean((smooth_rows(x, y, w) - truth)[start:] ** 2) < 1.3 * clean_error


def test_forgets_old_evidence():
    noise = np.random.default_rng(0).standard_normal((2, 4000))
    truth = np.r_[np.zeros(3500), 3 * noise[0, :500].cumsum()]
    errors = smooth_rows(np.arange(4000), truth + noise[1]) - truth
    assert np.mean(errors[3000:3500] ** 2) < 0.05
    assert np.mean(errors[3550:] ** 2) < 1.2


def test_smooths_correlated_noise():
    noise = lfilter([0.5**0.5], [1, -0.7], np.random.default_rng(0).standard_normal(2000))
    x = np.arange(2000)
    assert np.mean((smooth_rows(x, x / 50 + noise) - x / 50)[200:] ** 2) < 0.25 * noise.var()


def test_intervals_cover_curve_slope_and_new_y():
    x = np.arange(1500.0)
    truth, slope = np.sin(x / 50), np.cos(x / 50) / 50
    y = truth + 0.1 * np.random.default_rng(0).standard_normal(len(x))
    smoother, is_covered = fs.OnlineSmoother(), []
    for i in range(5, len(x), 5):
        smoother.update(x[i - 5 : i], y[i - 5 : i])
        limits = smoother.interval(), smoother.interval(deriv=1)
        lower, upper = np.transpose([*limits, smoother.interval(x[i], kind="prediction")])
        targets = np.array([truth[i - 1], slope[i - 1], y[i]])
        is_covered.append((lower < targets) & (targets < upper))
    assert (np.mean(is_covered, axis=0) > 0.88).all()
    assert np.mean(is_covered, axis=0)[2] < 0.99
    assert (np.diff(smoother.standard_error(x[-1] + np.array([0, 10, 100]))) > 0).all()


@pytest.mark.parametrize(
    ("x", "y", "weights", "pattern"),
    [
        (1.5, 1.0, None, "x.*order"),
        ([3, 5, 4], [1, 2, 3], None, "x.*order.*row 2"),
        ([3, np.inf], [1, 2], None, "x.*infinite"),
        (3.0, -np.inf, None, "y.*infinite"),
        (3.0, 1e300, None, r"y.*1e\+300"),
        (np.nan, 1.0, None, "x.*missing"),
        (3.0, 1.0, -1.0, "weights.*negative"),
        ([3, 4], [1, 2], [1, np.nan], "weights.*missing"),
        ([3, 4], [1], None, "x.*2.*y.*1"),
        ([[3, 4]], [1], None, "x.*shape"),
    ],
)
def test_invalid_rows_leave_smoother_unchanged(x, y, weights, pattern):
    smoother = fs.OnlineSmoother()
    smoother.update([0, 1, 2], [1, 3, np.nan])
    before = pickle.dumps(smoother)
    with pytest.raises(ValueError, match=pattern):
        smoother.update(x, y, weights)
    assert pickle.dumps(smoother) == before


def test_rejects_other_kinds_of_x_and_points_in_the_past():
    smoother, time = fs.OnlineSmoother(), pd.Timestamp("2024-01-01")
    with pytest.raises(ValueError, match="update"):
        smoother.predict(1.0)
    with pytest.raises(ValueError, match=r"x.*missing"):
        smoother.update(np.nan, 1.0)
    smoother.update(time, 1.0)
    for x in (5.0, time.tz_localize("UTC")):
        with pytest.raises(TypeError, match="x holds"):
            smoother.update(x, 1.0)
    with pytest.raises(ValueError, match=r"x.*missing"):
        smoother.update(pd.NaT, 1.0)
    with pytest.raises(ValueError, match="x_new"):
        smoother.predict("2023-12-31")
    with pytest.raises(ValueError, match=r"deriv.*2"):
        smoother.predict(deriv=2)
    assert_array_equal(smoother.predict([time, pd.NaT]), [1, np.nan])


def test_copy_is_independent():
    smoother = fs.OnlineSmoother()
    smoother.update([0, 1], [1, 2])
    copy.copy(smoother).update(2, 50)
    assert smoother.row_count == 2


@pytest.mark.parametrize("deriv", [0, 1])
def test_smooth_matches_smoother_in_each_group_and_column(deriv):
    x, y, w = simulate_rows(60)
    x, table, groups = x + np.arange(60), np.column_stack([y, y[::-1]]), np.arange(60) % 3
    points, expected = np.array([-1, 40.5, x[30], 500]), np.empty_like(table)
    at_points = np.full((3, len(points), 2), np.nan)
    for group, column in np.ndindex(3, 2):
        smoother = fs.OnlineSmoother()
        for i in np.flatnonzero(groups == group):
            smoother.update(x[i], table[i, column], w[i])
            expected[i, column] = smoother.predict(deriv=deriv)
            at_points[group, points >= x[i], column] = smoother.predict(
                points[points >= x[i]], deriv
            )
    order = np.random.default_rng(0).permutation(60)
    options = {"groups": groups[order], "weights": w[order], "deriv": deriv, "causal": True}
    assert_array_equal(fs.smooth(x[order], table[order], **options), expected[order])
    actual = fs.smooth(x[order], table[order], at=points, **options)
    assert_array_equal(actual, at_points.reshape(-1, 2))


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.DataFrame, xr.DataArray, da.from_array])
def test_smooth_keeps_container(wrap):
    x, y, _ = simulate_rows(50)
    table = wrap(np.column_stack([y, -y]))
    result = fs.smooth(make_dates(x), table, causal=True)
    assert type(result) is type(table)
    assert_array_equal(np.asarray(result)[:, 1], smooth_rows(make_dates(x), -y))


@pytest.mark.parametrize(
    "option", [{"lam": 1}, {"method": "loess"}, {"shared": True}, {"full_output": True}]
)
def test_smooth_rejects_options_of_other_smoothers(option):
    with pytest.raises(ValueError, match=f"causal=True.*{next(iter(option))}="):
        fs.smooth([0, 1, 2], [1, 2, 3], causal=True, **option)
