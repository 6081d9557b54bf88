"""`max_gap`, `level`, `family` and `quantile` in `smooth`, against single fits and plain loops."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.terms import spline
from tests.batch.helpers import METHODS, PARAMETERS, simulate_columns, simulate_groups
from tests.internals import blocks

POINTS = np.array([0.7, np.nan, 0.2, 0.5, 1.2])
HOUR = pd.Timedelta("1h")


def simulate_counts():
    """Return x, counts with gaps, weights with zeros, and the groups."""
    x, y, labels = simulate_groups((60, 80))
    counts = np.random.default_rng(1).poisson(np.exp(2 + y)).astype(float)
    counts[::9] = np.nan
    return x, counts, np.arange(140) % 7 / 2, labels


def evaluate_fit(fit, points, deriv=0, **options):
    limits = fit.interval(points, 0.9, deriv=deriv, **options)
    return [fit.predict(points, deriv, **options), *limits]


@pytest.mark.slow
@pytest.mark.parametrize(
    "options",
    [
        *({"method": method} for method in METHODS if method != "nadaraya_watson"),
        {"robust": True},
        {"degree": "auto"},
        {"period": 0.9},
        {"robust": True, "outlier_side": "above"},
        {"family": "gaussian", "variance": "constant"},
        {"family": "poisson"},
        {"family": "poisson", "link": "sqrt"},
        {"family": "poisson", "terms": [spline(0, period=1.0)]},
        {"quantile": 0.8},
    ],
    ids=str,
)
@pytest.mark.parametrize(("at", "deriv"), [(None, 0), (POINTS, 1)])
def test_bands_equal_single_fits(options, at, deriv):
    x, y, w, labels = simulate_counts()
    arguments = {"groups": labels, "weights": w, "at": at, "deriv": deriv, **options}
    band, _, df, _ = fs.smooth(x, y, level=0.9, full_output=True, **arguments)
    assert_array_equal(band.values, fs.smooth(x, y, **arguments))
    options = dict(options)
    is_additive = options.keys() & {"family", "quantile"}
    name = "additive_model" if is_additive else options.pop("method", "smoothing_spline")
    for group in range(2):
        rows = labels == group
        fit = getattr(fs, name)(x[rows], y[rows], weights=w[rows], nan_policy="omit", **options)
        actual = np.array(band)[:, rows if at is None else slice(5 * group, 5 * group + 5)]
        assert_allclose(actual, evaluate_fit(fit, x[rows] if at is None else at, deriv), 1e-7, 1e-9)
        assert_allclose(df[group], fit.df)


@pytest.mark.parametrize("method", METHODS)
def test_shared_bands_are_those_at_the_shared_smoothing(method):
    x, y = simulate_columns(curve_count=2)
    times = pd.Timestamp("2024") + pd.to_timedelta(x, "h")
    band, smoothing, *_ = fs.smooth(times, y, method=method, shared=True, level=0.9, full_output=1)
    fit = getattr(fs, method)(times, y[:, 1], **{PARAMETERS[method]: smoothing[1]})
    assert_allclose(np.array(band)[..., 1], evaluate_fit(fit, times), atol=1e-8)


@pytest.mark.parametrize("convert", [pd.Index, pd.Series, pl.Series, pa.array, list, pd.DataFrame])
def test_bands_follow_the_wall_clock_of_x(convert):
    times = pd.date_range("2024-03-28", periods=150, freq="h", tz="Europe/London")
    y = np.sin(times.hour.to_numpy() / 4) + np.random.default_rng(0).normal(0, 0.1, 150)
    fit = fs.smoothing_spline(times, y, period=24 * HOUR)
    for at in (None, times[5], convert(times[:3])):
        band = fs.smooth(convert(times), y, period=24 * HOUR, level=0.9, at=at, deriv=1, per=HOUR)
        points = times if at is None else at if isinstance(at, pd.Timestamp) else times[:3]
        assert_allclose(band, evaluate_fit(fit, points, 1, per=HOUR), atol=1e-9)


def test_offset_and_weights_per_value():
    x, y, w, _ = simulate_counts()
    offset, weights = np.cos(np.arange(140)) / 4, np.c_[w, w[::-1]]
    arguments = {"family": "poisson", "offset": offset}
    fit = fs.additive_model(x, y, weights=w[::-1], nan_policy="omit", **arguments)
    band = fs.smooth(x, np.c_[y, y], weights=weights, level=0.9, **arguments)
    assert_allclose(np.array(band)[..., 1], evaluate_fit(fit, x, offset=offset))
    assert_allclose(fs.smooth(x, y, weights=w[::-1], at=0.5, **arguments), fit.predict(0.5))
    offset[3] = np.nan
    with pytest.raises(ValueError, match=r"offset.*row 3"):
        fs.smooth(x, y, **arguments)
    assert np.isnan(fs.smooth(x, y, nan_policy="omit", **arguments)).nonzero()[0].tolist() == [3]


@pytest.mark.parametrize("deriv", [0, 1])
def test_causal_bands_equal_the_online_smoother(deriv):
    x, y, w, labels = simulate_counts()
    arguments = {"groups": labels, "weights": w, "causal": True, "level": 0.9, "deriv": deriv}
    band = np.array(fs.smooth(x, y, **arguments))
    rows = np.flatnonzero(labels == 1)
    rows, smoother = rows[x[rows].argsort()], fs.OnlineSmoother()
    for row in rows:
        smoother.update(x[row], y[row], w[row])
        assert_allclose(band[:, row], evaluate_fit(smoother, None, deriv))
    forecasts = np.array(fs.smooth(x, y, at=3.0, **arguments))
    assert_allclose(forecasts[:, 1], evaluate_fit(smoother, 3.0, deriv))


def is_in_long_gap(point, x, used_x, max_gap, causal):
    if point in used_x:
        return False
    start = max(used_x[used_x < point], default=min(point, x.min()))
    stop = point if causal else min(used_x[used_x > point], default=max(point, x.max()))
    return stop - start > max_gap


@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"period": 17.0}, {"lam": 5.0}, {"family": "gaussian"}]
)
@pytest.mark.parametrize("at", [None, np.arange(70, -10, -0.5)])
def test_max_gap_matches_a_loop(options, at, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", 500)
    rng = np.random.default_rng(0)
    x, labels = rng.permutation(120) // 2, rng.integers(2, size=120)
    y = np.where(rng.random((120, 3)) < 0.4, np.nan, rng.normal(size=(120, 3)))
    w = rng.integers(6, size=120)
    arguments = {"groups": labels, "weights": w, "at": at, **options}
    expected = fs.smooth(x, y, **arguments)
    points, groups = (x, labels) if at is None else (np.tile(at, 2), np.repeat([0, 1], len(at)))
    for row, column in np.ndindex(expected.shape):
        rows = labels == groups[row]
        is_used = rows & (w > 0) & ~np.isnan(y[:, column])
        if "causal" in options and at is None:  # A later tied row is not yet known.
            is_used &= (x != x[row]) | (np.arange(120) <= row)
        used_x = x[is_used]
        if is_in_long_gap(points[row], x[rows], used_x, 2, "causal" in options):
            expected[row, column] = np.nan
    assert 0.05 < np.isnan(expected).mean() < 0.9
    assert_array_equal(fs.smooth(x, y, max_gap=2, **arguments), expected)


@pytest.mark.parametrize("origin", [0, -5, 1.7e9])
def test_a_gap_equal_to_max_gap_is_filled_despite_rounding(origin):
    y = np.where(np.arange(101) % 2, np.nan, 1.0)
    assert not np.isnan(fs.smooth(origin + 0.1 * np.arange(101), y, max_gap=0.2)).any()


def test_max_gap_as_a_duration():
    series = pd.Series(np.arange(12.0), pd.date_range("2024", periods=12, freq="h"))
    series.iloc[[2, 5, 6]] = np.nan
    assert fs.smooth(series, max_gap=2 * HOUR).isna().to_numpy().nonzero()[0].tolist() == [5, 6]
    with pytest.raises(TypeError, match="max_gap"):
        fs.smooth(series, max_gap=2)


CONTAINERS = {
    "pandas": (pd.DataFrame, np.asarray),
    "polars": (pl.DataFrame, np.asarray),
    "arrow": (lambda y: pa.table(list(y.T), names=["a", "b"]), lambda t: t.to_pandas().to_numpy()),
    "xarray": (xr.DataArray, np.asarray),
    "dataset": (
        lambda y: xr.Dataset({"a": ("t", y[:, 0]), "b": ("t", y[:, 1])}),
        lambda dataset: dataset.to_dataarray().values.T,
    ),
    "dask": (lambda y: da.from_array(y, (50, 1)), np.asarray),
}


@pytest.mark.slow
@pytest.mark.parametrize("container", CONTAINERS)
@pytest.mark.parametrize("options", [{}, {"family": "poisson", "at": POINTS}, {"causal": True}])
def test_every_container(container, options):
    x, counts, w, labels = simulate_counts()
    values, (wrap, unwrap) = np.c_[counts, counts[::-1]], CONTAINERS[container]
    y = wrap(values)
    arguments = {"groups": labels, "weights": w, "level": 0.9, "max_gap": 0.05, **options}
    band = fs.smooth(x, y, axis="t" if container == "dataset" else 0, **arguments)
    assert isinstance(band, fs.SmoothedBand) and all(type(part) is type(y) for part in band)
    expected = np.array(fs.smooth(x, values, **arguments))
    assert np.isnan(expected).any()
    assert_array_equal([unwrap(part) for part in band], expected)


@pytest.mark.parametrize("convert", [np.asfortranarray, np.ascontiguousarray, da.from_array])
@pytest.mark.parametrize("options", [{}, {"family": "gaussian"}])
def test_bands_along_a_middle_axis(convert, options):
    x, y = simulate_columns(curve_count=4)
    y[x > 2.5, 1] = np.nan
    arguments = {"level": 0.9, "max_gap": 0.3, "full_output": True, **options}
    expected = fs.smooth(x, y, **arguments)
    result = fs.smooth(x, convert(y.reshape(60, 2, 2).swapaxes(0, 1)), axis=1, **arguments)
    assert_array_equal(np.array(result.values).swapaxes(1, 2).reshape(3, 60, 4), expected.values)
    assert_array_equal(np.ravel(result.df), expected.df)
    assert (result.smoothing is None) == bool(options)


def test_a_long_gap_is_null_in_polars_and_arrow():
    y = [1.0, 2.0, None, None, 5.0, 6.0]
    assert fs.smooth(pl.Series(y), max_gap=2).null_count() == 2
    assert fs.smooth(pa.table({"y": y}), max_gap=2)["y"].null_count == 2


@pytest.mark.parametrize("options", [{}, {"family": "poisson"}, {"quantile": 0.5}])
def test_short_curves_give_nan_and_one_warning(options):
    x = np.r_[np.arange(20), 1, 2, 2, 3, 4, np.nan, 1, 2, 1, 2, 3]
    y = np.r_[np.arange(20) % 5, 1, 2, 3, np.nan, np.nan, 1, 1, 4, 2, 1, 5]
    labels = np.repeat(range(7), [20, 1, 2, 2, 1, 2, 3])
    with pytest.warns(UserWarning, match="4 of 7 curves") as caught:
        band = fs.smooth(x, y, groups=labels, level=0.9, max_gap=5, nan_policy="omit", **options)
    assert len(caught) == 1
    assert np.isfinite(band)[:, :20].all() and np.isnan(band)[:, 20:26].all()
    assert np.isfinite(band.values[26:]).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"level": 95}, "level.*95"),
        ({"max_gap": 0}, "max_gap.*0"),
        ({"max_gap": HOUR}, "max_gap"),
        ({"family": "poison"}, "family 'poison'"),
        ({"family": "poisson", "method": "loess"}, "family='poisson'.*method='loess'"),
        ({"family": "poisson", "lam": 1.0}, "family='poisson'.*'lam'"),
        ({"family": "poisson", "shared": True}, "shared=True"),
        ({"family": "poisson", "causal": True}, "causal=True.*family='poisson'"),
        ({"family": "poisson", "deriv": 2}, "deriv.*2"),
        ({"family": "poisson", "quantile": 0.5}, "quantile.*poisson"),
        ({"family": "poisson", "variance": "uneven"}, "variance 'uneven'"),
        ({"family": "poisson", "offset": [1, 2]}, "offset has 2"),
        ({"family": "poisson", "link": "logit"}, "link='logit'"),
        ({"quantile": 0}, "quantile.*0"),
        ({"quantile": 0.5, "causal": True}, "causal=True.*quantile=0.5"),
    ],
)
def test_invalid_combinations_raise_before_a_lazy_result(options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fs.smooth(da.ones((30, 2)), **options)


def test_a_value_outside_the_family_is_reported_by_its_input_row():
    y = np.r_[np.ones(25), -1, np.ones(4)]
    with pytest.raises(ValueError, match="y is -1 at row 25"):
        fs.smooth(y, groups=np.arange(30) // 10, family="poisson")
