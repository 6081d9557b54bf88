"""`smooth` gives each curve what the single-curve function gives it, in y's container."""

import datetime as dt
import subprocess
import sys
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests.internals import blocks

from .helpers import METHODS, PARAMETERS, fit_single_curve, simulate_columns, simulate_groups

FIXED_SMOOTHING = dict(zip(METHODS, [1e-3, 0.08, 0.05, 0.4], strict=True))
CASES = [
    *((method, {}) for method in METHODS),
    *((method, {PARAMETERS[method]: FIXED_SMOOTHING[method]}) for method in METHODS),
    ("smoothing_spline", {"df": 5}),
    ("smoothing_spline", {"criterion": "aicc"}),
    ("smoothing_spline", {"candidates": [1e-5, 1e-3, 1e-1]}),
    ("local_polynomial", {"degree": 2, "kernel": "epanechnikov"}),
    ("local_polynomial", {"candidates": [0.03, 0.1, 0.3], "criterion": "loocv"}),
    ("nadaraya_watson", {"algorithm": "direct"}),
    ("loess", {"robust_iterations": 2, "degree": 1}),
    ("loess", {"robust_iterations": 3, "span": 0.3}),
    ("loess", {"candidates": [0.2, 0.5]}),
]


def assert_equals_fit(fit, values, smoothing, df, at=None, deriv=0):
    expected = fit.fitted if at is None else fit.predict(at, deriv)
    assert_allclose(values, expected, rtol=1e-9, atol=1e-10)
    assert_allclose(smoothing, getattr(fit, PARAMETERS[fit.method]), rtol=1e-9)
    assert_allclose(df, fit.df, rtol=1e-9)


# Each curve equals its single fit.


@pytest.mark.slow
@pytest.mark.parametrize(("method", "options"), CASES)
@pytest.mark.parametrize("weighted", ["no", "by row", "by value"])
def test_columns_equal_single_fits(method, options, weighted):
    x, y = simulate_columns()
    y[:, 1] += 1e4
    y[[3, 17, x.argmin()], 2] = y[x > 1.4, 4] = np.nan
    value_weights = np.random.default_rng(1).uniform(0.5, 2, y.shape) * 3.0 ** np.arange(6)
    value_weights[5] = 0
    weights = {"no": None, "by row": value_weights[:, 0], "by value": value_weights}[weighted]
    at, deriv = [2.0, np.nan, -0.1, 0.7, 2.0], int(method != "nadaraya_watson")
    for evaluation in ({}, {"at": at, "deriv": deriv}, {"deriv": deriv}):
        result = fs.smooth(
            x, y, method=method, weights=weights, full_output=True, **evaluation, **options
        )
        for column in range(6):
            fit = fit_single_curve(
                method,
                x,
                y[:, column],
                value_weights[:, column] if weights is value_weights else weights,
                **options,
            )
            points = {"at": x} | evaluation if evaluation.get("deriv") else evaluation
            assert_equals_fit(
                fit, result.values[:, column], result.smoothing[column], result.df[column], **points
            )


@pytest.mark.parametrize(("method", "options"), CASES)
def test_groups_equal_single_fits(method, options):
    x, y, labels = simulate_groups()
    y[::11] = np.nan
    at, w = np.array([0.9, 0.1, 0.5]), np.random.default_rng(1).uniform(0.5, 2, len(x))
    call = {"method": method, "groups": labels, "weights": w, **options}
    result, resampled = fs.smooth(x, y, full_output=True, **call), fs.smooth(x, y, at=at, **call)
    assert_array_equal(result.groups, [0, 1, 2])
    for group in range(3):
        rows = labels == group
        fit = fit_single_curve(method, x[rows], y[rows], w[rows], **options)
        assert_equals_fit(fit, result.values[rows], result.smoothing[group], result.df[group])
        assert_allclose(resampled.reshape(3, -1)[group], fit.predict(at), rtol=1e-9)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["smoothing_spline", "local_polynomial", "loess"])
def test_binned_and_exact_searches_share_a_batch(method):
    x, y, labels = simulate_groups([30, 2500, 20_000, 1500, 199, 21_000, 200])
    x, y = x / (1 + labels % 5), np.where(labels == 5, y + np.sin(900 * x), y)
    result = fs.smooth(x, y, method=method, groups=labels, full_output=True)
    for group in range(7):
        fit = fit_single_curve(method, x[labels == group], y[labels == group])
        assert_equals_fit(
            fit, result.values[labels == group], result.smoothing[group], result.df[group]
        )


def test_tied_x_equals_single_fit():
    x, y, labels = simulate_groups()
    x = np.round(8 * x) / 8
    for method in METHODS:
        options = {PARAMETERS[method]: 3 * FIXED_SMOOTHING[method]}
        result = fs.smooth(x, y, method=method, groups=labels, **options)
        fit = fit_single_curve(method, x[labels == 2], y[labels == 2], **options)
        assert_allclose(result[labels == 2], fit.fitted, atol=1e-12)


@pytest.mark.parametrize("method", METHODS)
def test_results_do_not_depend_on_block_size(method, monkeypatch):
    x, y, labels = simulate_groups([12, 300, 9, 40, 7, 150, 20, 8] * 3)
    x[labels == 1] **= 9  # this curve's grid of candidates is far longer than the others'
    x[labels == 5] = np.round(20 * x[labels == 5]) / 20  # and this one is mostly ties
    y = np.stack([y, np.random.default_rng(2).standard_normal(len(y))], axis=1)
    options = {"kernel": "uniform"} if method == "nadaraya_watson" else {}
    unsplit = fs.smooth(x, y, method=method, groups=labels, full_output=True, **options)
    for size in (1, 700):
        monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", size)
        sliced = fs.smooth(x, y, method=method, groups=labels, full_output=True, **options)
        for actual, reference in zip(sliced, unsplit, strict=True):
            assert_array_equal(actual, reference)


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("ordered", [True, False])
def test_one_linear_map_equals_single_fits(method, ordered, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", 2000)
    x, y = simulate_columns(30, 200)
    x, w = np.sort(x) if ordered else x, np.linspace(float(ordered), 2, 30)
    y[4, 7] = y[0, 8] = y[:, 9] = np.nan
    y[:, 10] += 1e9
    options = {PARAMETERS[method]: 2 * FIXED_SMOOTHING[method], "weights": w}
    for evaluation in ({}, {"at": [1.0, np.nan, 0.2], "deriv": int(method != "nadaraya_watson")}):
        for values in (y, np.asfortranarray(y)):
            with pytest.warns(UserWarning, match="1 of 200 curves"):
                result = fs.smooth(
                    x, values, method=method, full_output=True, **options, **evaluation
                )
            assert np.isnan([*result.values[:, 9], result.smoothing[9], result.df[9]]).all()
            for column in (0, 7, 8, 10, 199):
                fit = fit_single_curve(method, x, y[:, column], **options)
                assert_equals_fit(
                    fit,
                    result.values[:, column],
                    result.smoothing[column],
                    result.df[column],
                    **evaluation,
                )


def test_df_equal_to_the_distinct_x_interpolates():
    x, y = simulate_columns(6, 2)
    result = fs.smooth(x, y, df=6, full_output=True)
    assert_allclose(result.values, y, atol=1e-12)
    assert_array_equal(result.smoothing, 0)


# Shared smoothing.


@pytest.mark.parametrize(
    ("method", "options"), [*((m, {}) for m in METHODS), ("local_polynomial", {"degree": 2})]
)
def test_shared_smoothing_has_the_lowest_pooled_score(method, options, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", 200)
    x, y, labels = simulate_groups()
    call = {"method": method, "groups": labels, "criterion": "loocv", **options}
    result = fs.smooth(x, y, shared=True, full_output=True, **call)
    chosen, name = result.smoothing[0], PARAMETERS[method]

    def compute_score(value):
        fits = (
            fit_single_curve(
                method, x[labels == group], y[labels == group], **{name: value}, **options
            )
            for group in range(3)
        )
        return sum(fit.loo_residuals @ fit.loo_residuals for fit in fits)

    assert_array_equal(result.smoothing, chosen)
    assert all(
        compute_score(chosen) <= compute_score(chosen * factor) for factor in (0.5, 0.9, 1.1, 2)
    )
    assert_array_equal(result.values, fs.smooth(x, y, **{name: chosen}, **call))


@pytest.mark.parametrize(("method", "options"), CASES)
def test_shared_smoothing_of_duplicate_columns_equals_single_fit(method, options, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", 300)
    x, y = simulate_columns(curve_count=1)
    options = options | {"criterion": "loocv"}  # the only score that ignores the number of rows
    result = fs.smooth(x, y.repeat(5, axis=1), method=method, shared=True, **options)
    assert_allclose(result[:, 4], fit_single_curve(method, x, y[:, 0], **options).fitted, atol=1e-3)


def test_shared_df_is_the_mean():
    x, y, labels = simulate_groups()
    result = fs.smooth(x, y, groups=labels, df=6, shared=True, full_output=True)
    assert np.ptp(result.smoothing) == 0 and result.df.mean() == pytest.approx(6)


# Short curves.


@pytest.mark.parametrize("method", METHODS)
@pytest.mark.parametrize("shared", [False, True])
def test_short_curves_give_nan_and_one_warning(method, shared):
    x, y, labels = simulate_groups([30, 1, 3, 4, 2])
    x[labels == 2], y[labels == 3] = 1.0, np.nan
    with pytest.warns(UserWarning, match="3 of 5 curves had too few points") as caught:
        result = fs.smooth(x, y, method=method, groups=labels, shared=shared, full_output=True)
    assert len(caught) == 1 and caught[0].filename == __file__
    assert_array_equal(np.isnan(result.values), np.isin(labels, [1, 2, 3]))
    assert_array_equal(np.isnan(result.df), [False, True, True, True, False])
    with pytest.warns(UserWarning, match="1 of 1 curves"):
        assert np.isnan(fs.smooth([1.0], [2.0], method=method, shared=shared)).all()


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("smoothing_spline", {"df": 5}),
        ("smoothing_spline", {"criterion": "aicc"}),
        ("local_polynomial", {"criterion": "aicc", "deriv": 1}),
        ("local_polynomial", {"kernel": "uniform", "candidates": [0.3]}),
        ("loess", {"span": 0.2}),
        ("loess", {"candidates": [0.2, 0.8]}),
    ],
)
def test_curve_rejected_by_single_fit_gives_nan(method, options):
    x, y, labels = simulate_groups([80, 3])
    x[labels == 1] = 0, 1, 2
    with pytest.raises(ValueError):
        fit_options = {name: value for name, value in options.items() if name != "deriv"}
        fit_single_curve(method, x[labels == 1], y[labels == 1], **fit_options)
    with pytest.warns(UserWarning, match="1 of 2 curves"):
        result = fs.smooth(x, y, method=method, groups=labels, full_output=True, **options)
    assert_array_equal(np.isnan(result.values), labels == 1)
    assert_array_equal(np.isnan([result.smoothing, result.df]), [[False, True]] * 2)


def test_empty_inputs_give_empty_results():
    x, y = simulate_columns()
    assert fs.smooth(x, y[:, :0], lam=1).shape == (60, 0)
    assert fs.smooth(x, y, at=[], lam=1).shape == fs.smooth(x, y, at=[]).shape == (0, 6)
    assert fs.smooth([], [], groups=[], shared=True).shape == (0,)


# Shapes, types and times.


@pytest.mark.parametrize("axis", [0, 1, -1])
@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("options", [{}, {"lam": 1e-3}])
def test_smooths_along_any_axis(axis, order, options):
    x, y = simulate_columns()
    x, w = np.sort(x), 1 + y**2 if not options else None
    flat = fs.smooth(x, y, weights=w, full_output=True, **options)

    def make_cube(a):
        return a if a is None else np.moveaxis(a.reshape(-1, 2, 3), 0, axis).copy(order)

    result = fs.smooth(
        x, make_cube(y), axis=axis, weights=make_cube(w), full_output=True, **options
    )
    assert_array_equal(result.values, make_cube(flat.values))
    assert_array_equal(result.df, flat.df.reshape(2, 3))
    assert fs.smooth(x, make_cube(y), axis=axis, at=1.0, **options).shape == (2, 3)


@pytest.mark.parametrize("options", [{}, {"lam": 1e-3}])
def test_accepts_other_dtypes_and_read_only_arrays(options):
    x, y = simulate_columns()
    x, y = np.sort(x), np.round(50 * y)
    x.flags.writeable = y.flags.writeable = False
    expected = fs.smooth(x, y, **options)
    for other in (
        y.astype("f4"),
        y.astype(">i2"),
        y.astype(">f8"),
        y.tolist(),
        y.repeat(2, 1)[:, ::2],
    ):
        assert_array_equal(fs.smooth(x, other, **options), expected)
    masked = np.ma.masked_greater(y, 45)
    assert_array_equal(
        fs.smooth(x, masked, **options), fs.smooth(x, masked.filled(np.nan), **options)
    )


def test_missing_x_and_weights_follow_nan_policy():
    x, y = simulate_columns(curve_count=2)
    w = np.ones(60)
    x[3], w[8] = np.nan, np.nan
    with pytest.raises(ValueError, match=r"x has 1 missing value \(first at row 3\)"):
        fs.smooth(x, y)
    for options in ({}, {"lam": 1e-3}, {"groups": np.zeros(60)}):
        result = fs.smooth(x, y, weights=w, nan_policy="omit", **options)
        fit = fs.smoothing_spline(x, y[:, 1], weights=w, nan_policy="omit", lam=options.get("lam"))
        assert_allclose(result[:, 1], fit.predict(x), atol=1e-12)


@pytest.mark.parametrize("as_integers", [False, True])
def test_groups_years_apart_keep_their_nanoseconds(as_integers):
    u, y, labels = simulate_groups()
    x = np.datetime64("2001-01-01", "ns") + (u * 1e5 + labels * 3e17).astype("m8[ns]")
    x = x.view(np.int64) if as_integers else x
    at = x[labels == 2][:3]
    call = {"method": "local_polynomial", "groups": labels}
    result, resampled = fs.smooth(x, y, full_output=True, **call), fs.smooth(x, y, at=at, **call)
    fit = fs.local_polynomial(x[labels == 2], y[labels == 2])
    assert_allclose(result.values[labels == 2], fit.fitted, atol=1e-12)
    assert_allclose(resampled[6:], fit.predict(at), atol=1e-12)
    assert result.smoothing[2] == fit.bandwidth


def test_times_take_timedelta_bandwidths_and_keep_their_zone():
    times = pd.date_range("2024-03-01", periods=60, freq="D", tz="Europe/Paris", name="day")
    y = pd.DataFrame(simulate_columns(curve_count=2)[1], times, ["a", "b"]).assign(c=np.nan)
    options = {"bandwidth": dt.timedelta(days=4)}
    call = {"method": "local_polynomial", "at": times[::7], "deriv": 1, "full_output": True}
    with pytest.warns(UserWarning, match="1 of 3"):
        result = fs.smooth(y.index, y, **call, **options)
    assert result.values.index.equals(times[::7])
    assert_allclose(
        result.values.b, fs.local_polynomial(times, y.b, **options).predict(times[::7], 1)
    )
    assert result.smoothing.b == options["bandwidth"] and result.smoothing.c is pd.NaT
    with pytest.raises(TypeError, match="bare number for bandwidth is ambiguous"):
        fs.smooth(times, y, method="nadaraya_watson", bandwidth=4)


# Labels and containers.

NAMES = np.array(["pear", "apple", "fig"])


@pytest.mark.parametrize(
    "convert",
    [
        list,
        np.array,
        pd.Series,
        pd.Categorical,
        pl.Series,
        lambda names: pd.Series(names, dtype=pd.CategoricalDtype(["apple", "fig", "kiwi", "pear"])),
        lambda names: pd.Series(names, dtype="string").to_numpy(),
        lambda names: pl.Series(names, dtype=pl.Categorical),
        lambda names: pl.Series(names, dtype=pl.Enum(["apple", "fig", "pear"])),
        lambda names: [np.nan if name is None else name for name in names],
        lambda names: np.ma.masked_equal([name or "" for name in names], ""),
    ],
)
def test_group_labels_of_any_type_give_same_result(convert):
    x, y, labels = simulate_groups()
    names = [None if row % 20 == 0 else str(name) for row, name in enumerate(NAMES[labels])]
    result = fs.smooth(x, y, groups=convert(names), full_output=True)
    numbers = np.array([2.0, 0, 1])[labels]
    numbers[::20] = np.nan
    for other in (numbers, pl.Series(numbers)):
        expected = fs.smooth(x, y, groups=other, full_output=True)
        assert_array_equal(result.values, expected.values)
        assert_array_equal(result.df, expected.df)
    assert list(result.groups) == sorted(NAMES)
    assert_array_equal(np.flatnonzero(np.isnan(result.values)), np.arange(0, len(x), 20))


def test_groups_by_several_keys():
    x, y, labels = simulate_groups([20, 30, 25, 35])
    keys = {"site": NAMES[1 + labels // 2], "run": labels % 2}
    expected, columns = fs.smooth(x, y, groups=labels), list(keys.values())
    rows = list(zip(*columns, strict=True))
    for groups in (pd.DataFrame(keys), pl.DataFrame(keys), columns, np.array(columns).T, rows):
        assert_array_equal(fs.smooth(x, y, groups=groups), expected)
    result = fs.smooth(x, pd.Series(y), groups=pd.DataFrame(keys), full_output=True)
    assert result.df.index.names == ["site", "run"] and result.df.index[1] == ("apple", 1)
    assert_array_equal(result.groups[1], [0, 1, 0, 1])


def test_keeps_pandas_labels():
    x, y = simulate_columns(curve_count=3)
    frame = pd.DataFrame(y, np.arange(60)[::-1], pd.Index(NAMES, name="fruit"))
    from_numpy, result = fs.smooth(x, y, full_output=True), fs.smooth(x, frame, full_output=True)
    expected = pd.DataFrame(from_numpy.values, frame.index, frame.columns)
    pd.testing.assert_frame_equal(result.values, expected)
    pd.testing.assert_series_equal(result.df, pd.Series(from_numpy.df, frame.columns))
    pd.testing.assert_frame_equal(fs.smooth(x, frame.T, axis=1), expected.T)
    pd.testing.assert_series_equal(fs.smooth(x, frame.fig), expected.fig)
    assert fs.smooth(x, frame.fig, full_output=True).df == from_numpy.df[2]
    assert list(fs.smooth(x, frame.T, axis=1, at=[2, 1]).columns) == [2, 1]
    nullable = frame.astype("Float64").mask(frame > 1)
    pd.testing.assert_frame_equal(fs.smooth(x, nullable), fs.smooth(x, frame.mask(frame > 1)))
    assert_array_equal(fs.smooth(x, frame, weights=frame**2), fs.smooth(x, y, weights=y**2))
    for name in ("x", "groups", "weights"):
        with pytest.raises(ValueError, match="different pandas indexes"):
            fs.smooth(y=frame, **{"x": x, name: pd.Series(x)})
    with pytest.raises(ValueError, match="different pandas indexes"):
        fs.smooth(x, frame, weights=frame.iloc[:, ::-1] ** 2)


def test_pandas_groups_resample_as_apply_does():
    x, y, labels = simulate_groups()
    frame = pd.DataFrame({"t": x, "v": y, "fruit": pd.Categorical(NAMES[labels])})
    at = pd.Index([0.7, 0.2], name="t")
    expected = frame.groupby("fruit", observed=True)[["t", "v"]].apply(
        lambda part: pd.DataFrame({"v": fs.smoothing_spline(part.t, part.v).predict(at)}, at)
    )
    result = fs.smooth(frame.t, frame[["v"]], groups=frame.fruit, at=[0.7, 0.2])
    pd.testing.assert_frame_equal(result, expected)


def test_keeps_polars_names():
    x, y = simulate_columns(curve_count=3)
    y[4, 1] = np.nan
    frame = pl.DataFrame(y, list(NAMES)).fill_nan(None)
    from_numpy, result = (
        fs.smooth(x, y, full_output=True),
        fs.smooth(pl.Series(x), frame, full_output=True),
    )
    assert result.values.equals(pl.DataFrame(from_numpy.values, list(NAMES)))
    assert result.df.equals(pl.DataFrame(from_numpy.df[None], list(NAMES)))
    assert fs.smooth(x, frame["apple"]).equals(result.values["apple"], check_names=True)
    wide = fs.smooth(x, frame.transpose(), axis=1, at=[0.5, 1], full_output=True)
    assert wide.values.columns == ["0.5", "1.0"] and wide.df.to_list() == from_numpy.df.tolist()
    with pytest.raises(TypeError, match="lazy dataframe"):
        fs.smooth(x, frame.lazy())


def test_keeps_xarray_coordinates():
    x, y = simulate_columns()
    coords = {"t": x, "lat": [10, 20], "phase": ("t", -x)}
    cube = xr.DataArray(y.reshape(60, 2, 3), coords, ("t", "lat", "lon"), "heat", {"units": "K"})
    from_numpy = fs.smooth(x, y, full_output=True)
    expected = cube.copy(data=from_numpy.values.reshape(cube.shape)).transpose("lat", "t", "lon")
    cube = cube.transpose("lat", "t", "lon")
    for result in (
        fs.smooth(x, cube, axis="t"),
        fs.smooth(x, cube, axis=1),
        fs.smooth(cube.t, cube),
    ):
        xr.testing.assert_identical(result, expected)

    result = fs.smooth(cube.t, cube, at=[1.0, 2.0], deriv=1, full_output=True)
    assert result.values.t.values.tolist() == [1, 2] and not result.values.attrs
    assert result.df.dims == ("lat", "lon") and list(result.df.coords) == ["lat"]
    assert_allclose(result.df.values.ravel(), from_numpy.df)
    weights = (1 + cube.t * cube.lat).drop_vars("phase")
    full = weights.broadcast_like(cube).transpose(*cube.dims).values
    by_position = fs.smooth(x, cube.values, axis=1, weights=full)
    assert_array_equal(fs.smooth(cube.t, cube, weights=weights), by_position)
    halves = fs.smooth(cube.t, cube, groups=(cube.t > 1.5).rename("late"), full_output=True)
    assert halves.df.late.values.tolist() == [False, True]

    dataset = xr.Dataset({"heat": cube, "height": cube.lat * 2}, attrs={"source": "test"})
    xr.testing.assert_identical(fs.smooth(dataset.t, dataset), dataset.assign(heat=expected))
    assert list(fs.smooth(x, dataset, axis="t", full_output=True).df) == ["heat"]
    for call, message in [
        ({"x": x, "axis": "time"}, "no dimension 'time'"),
        ({"x": cube.t, "axis": "lat"}, "x runs along 't'"),
        ({"x": cube.t[::-1]}, "different coordinates"),
    ]:
        with pytest.raises(ValueError, match=message):
            fs.smooth(y=cube, **call)


# Errors and resources.


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("smoothing_spline", {"lam": -1}),
        ("smoothing_spline", {"lam": 1, "df": 4}),
        ("smoothing_spline", {"criterion": "bic"}),
        ("smoothing_spline", {"weights": -np.ones(60)}),
        ("smoothing_spline", {"weights": np.ones(7)}),
        ("smoothing_spline", {"nan_policy": "drop"}),
        ("local_polynomial", {"degree": 6}),
        ("local_polynomial", {"bandwidth": [1, 2]}),
        ("nadaraya_watson", {"kernel": "box"}),
        ("nadaraya_watson", {"candidates": []}),
        ("loess", {"span": 0}),
        ("loess", {"robust_iterations": 0.5}),
    ],
)
def test_invalid_option_raises_same_error_as_single_fit(method, options):
    x, y = simulate_columns()
    with pytest.raises(ValueError) as expected:
        getattr(fs, method)(x, y[:, 0], **options)
    with pytest.raises(ValueError) as raised:
        fs.smooth(x, y, method=method, **options)
    assert str(raised.value) == str(expected.value)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ({"method": "lowess"}, "unknown method 'lowess'"),
        ({"bandwidth": 1}, "smoothing_spline has no option 'bandwidth'"),
        ({"method": "nadaraya_watson", "deriv": 1}, "deriv=1.*degree 0"),
        ({"deriv": 4}, "deriv.*4"),
        ({"axis": 1}, "x has 60 rows but y has 6 along axis 1"),
        ({"axis": "time"}, "axis.*-2 to 1"),
        ({"x": np.ones((60, 2))}, "one predictor"),
        ({"y": np.full((60, 2), np.inf)}, "y has 120 infinite values"),
        ({"y": np.full((60, 2), np.inf), "lam": 1}, "y has 120 infinite values"),
        ({"y": np.full(60, "a")}, "y holds text"),
        ({"y": np.zeros(60, "M8[s]")}, "y holds dates"),
        ({"at": [np.inf]}, "at has infinite values"),
        ({"at": [np.datetime64("2020")]}, "at holds datetimes"),
        ({"weights": np.ones((60, 5))}, r"or y's shape, \(60, 6\)"),
        ({"weights": np.full((60, 6), np.nan)}, "weights has 360 missing values"),
        ({"groups": [1, 2]}, "groups has 2"),
        ({"groups": "site"}, "pass the column"),
        ({"groups": [1, "a"] * 30}, "cannot be ordered"),
    ],
)
def test_rejects_invalid_arguments(call, message):
    x, y = simulate_columns()
    with pytest.raises((TypeError, ValueError), match=message):
        fs.smooth(**{"x": x, "y": y} | call)


def test_progress_counts_curves(capsys):
    fs.smooth(*simulate_columns(), progress=True)
    assert "6/6" in capsys.readouterr().err


@pytest.mark.slow
def test_progress_leaves_start_method_unset():
    script = (
        "import multiprocessing, numpy as np, fastsmooth as fs\n"
        "fs.smooth(np.arange(9.0), np.eye(9, 2), progress=True)\n"
        "print(multiprocessing.get_start_method(allow_none=True))"
    )
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, check=True)
    assert process.stdout.strip() == b"None"


@pytest.mark.slow
@pytest.mark.parametrize("options", [{}, {"lam": 1e-3}, {"shared": True}])
def test_peak_memory_is_close_to_result_size(options, monkeypatch):
    monkeypatch.setattr(blocks, "MAX_BLOCK_SIZE", 2**13)
    x, y = simulate_columns(200, 2500)
    y = y.astype(np.float32)
    fs.smooth(x, y[:, :100], **options)
    tracemalloc.start()
    result = fs.smooth(x, y, **options)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.4 * result.nbytes
