import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.sklearn import LinearRegression, SmoothingSpline

X = np.arange(12.0)
Y = np.sin(X / 2)
DATES = np.datetime64("2024-01-01") + np.arange(12).astype("m8[D]")


@pytest.mark.parametrize("dtype", ["Float64", "Int64", "boolean", "float64[pyarrow]"])
def test_nullable_pandas_arrays_equal_floats(dtype):
    values = pd.array([0, 1, None, 1, 0, 1, 1, 0, 0, 1, 0, 0], dtype=dtype)
    floats = values.to_numpy(float, na_value=np.nan)
    assert_array_equal(fs.smooth(X, values, df=4), fs.smooth(X, floats, df=4))
    fits = [fs.linear_regression(x, Y, nan_policy="omit") for x in (values, floats)]
    assert_array_equal(fits[0].predict(values), fits[1].predict(floats))


@pytest.mark.parametrize("frame", [pl.DataFrame, pd.DataFrame, pa.table])
@pytest.mark.parametrize("column", [DATES, DATES - DATES[0], list("abcdefghijkl")])
def test_rejects_non_numeric_y_column_by_name(frame, column):
    if isinstance(column, np.ndarray) and column.dtype.kind == "m":
        column = column.astype("m8[ms]")
    with pytest.raises(TypeError, match="y column 'when' holds"):
        fs.smooth(X, frame({"v": Y, "when": column}))


def test_dataset_keeps_unsmoothed_variables():
    data = xr.Dataset(
        {
            "time_bnds": (("time", "side"), np.c_[DATES, DATES + np.timedelta64(1, "D")]),
            "v": ("time", Y),
            "note": ("time", list("abcdefghijkl")),
            "edges": (("time", "side"), np.c_[Y, Y]),
        },
        {"time": DATES, "depth": [5, 10], "phase": ("time", X, {"bounds": "edges"})},
        {"title": "buoy"},
    )
    result = fs.smooth(data.time, data, df=4)
    xr.testing.assert_identical(result, data.assign(v=("time", fs.smooth(DATES, Y, df=4))))
    resampled = fs.smooth(data.time, data, df=4, at=DATES[:3])
    assert set(resampled.variables) == {"v", "time", "depth"}
    assert_allclose(resampled.v, result.v[:3])


@pytest.mark.parametrize(
    "convert",
    [list, pl.Series, lambda v: pd.Series(v, dtype="Int64"), lambda v: pa.chunked_array([v])],
)
def test_large_integer_labels_with_null_stay_distinct(convert):
    labels = [2**53, 2**53 + 1] * 5 + [None] * 2
    result = fs.smooth(X, pd.Series(Y), groups=convert(labels), at=[1.0], df=2, full_output=True)
    assert result.groups.tolist() == result.df.index.tolist() == labels[:2]
    assert_allclose(
        result.values, [np.polyval(np.polyfit(X[k:10:2], Y[k:10:2], 1), 1) for k in (0, 1)]
    )


def test_rejects_int128_and_lazy_frames():
    wide, lazy = pl.Series(range(12), dtype=pl.Int128), pl.LazyFrame({"v": X})
    for value, message in (wide, "128-bit"), (wide.to_frame(), "128-bit"), (lazy, "collect"):
        for function in fs.smooth, fs.linear_regression:
            for x, y, weights in (value, Y, None), (X, value, None), (X, Y, value):
                with pytest.raises(TypeError, match=message):
                    function(x, y, weights=weights)
        with pytest.raises(TypeError, match=message):
            fs.linear_regression(X, Y).predict(value)
    with pytest.raises(TypeError, match="collect"):
        fs.smooth(X, Y, groups=lazy)


def test_rejects_dask_weights_of_unknown_shape():
    y = da.from_array(np.c_[Y, Y])
    unknown = da.ones((12, 2))[da.ones(12) > 0]
    with pytest.raises(ValueError, match="compute_chunk_sizes"):
        fs.smooth(X, y, weights=unknown)
    assert_allclose(fs.smooth(X, y, weights=unknown.compute_chunk_sizes()), fs.smooth(X, y))


def test_estimators_pair_unnamed_columns_by_position():
    frame = pd.DataFrame(np.c_[X, Y])
    model = LinearRegression().fit(frame, 2 * X + Y)
    assert_allclose(model.predict(frame[[1, 0]]), 2 * Y + X, atol=1e-12)
    assert_allclose(model.predict(frame.set_axis([7, 3], axis=1)), 2 * X + Y, atol=1e-12)


def test_scalar_sample_weight_rescales_lam():
    weighted = SmoothingSpline(lam=6.0).fit(X[:, None], Y, sample_weight=3)
    assert_allclose(weighted.predict(X[:, None]), fs.smoothing_spline(X, Y, lam=2).fitted)


def test_rejects_nested_polars_series():
    with pytest.raises(TypeError, match="y has the nested type Array"):
        fs.smooth(X, pl.Series(np.c_[Y, Y]))
