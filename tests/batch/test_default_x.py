"""`smooth(y)`, which takes x from y's labels."""

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs

RNG = np.random.default_rng(0)
STEPS = np.sort(RNG.choice(200, 40, replace=False))
Y = np.sin(STEPS / 20) + RNG.normal(0, 0.1, 40)
DATES = pd.date_range("2024-01-01", periods=200, name="time")[STEPS]
MONTHS = pd.period_range("2000-01", periods=200, freq="M")[STEPS]
INTERVALS = pd.IntervalIndex.from_arrays(STEPS, 3 * STEPS + 1)
NAMES = [f"site {k}" for k in range(40)]


@pytest.mark.parametrize(
    ("index", "x"),
    [
        (None, np.arange(40)),
        (STEPS[::-1], STEPS[::-1]),
        (pd.array(STEPS, "Int64"), STEPS),
        (DATES, DATES),
        (DATES.tz_localize("Europe/London"), DATES.tz_localize("Europe/London")),
        (DATES.date, DATES),
        (DATES - DATES[0], DATES),
        (MONTHS, MONTHS.to_timestamp()),
        (INTERVALS, 2 * STEPS + 0.5),
        (pd.CategoricalIndex(INTERVALS), 2 * STEPS + 0.5),
        (pd.CategoricalIndex(STEPS), STEPS),
        (NAMES, np.arange(40)),
        (pd.CategoricalIndex(NAMES), np.arange(40)),
    ],
)
def test_x_is_the_index(index, x):
    series, expected = pd.Series(Y, index, name="level"), fs.smooth(x, Y)
    pd.testing.assert_series_equal(
        series.pipe(fs.smooth), pd.Series(expected, series.index, name="level")
    )
    assert_allclose(series.to_frame().pipe(fs.smooth)["level"], expected)
    assert_allclose(fs.smooth(series.to_frame().T, axis=1).iloc[0], expected)


@pytest.mark.parametrize("labels", [DATES.astype(str), STEPS.astype(str)])
def test_rejects_dates_and_numbers_as_text(labels):
    with pytest.raises(TypeError, match=f"index.*{labels[0]}"):
        fs.smooth(pd.Series(Y, labels))


@pytest.mark.parametrize(
    "convert", [list, np.array, pl.Series, lambda y: pa.chunked_array([y]), da.from_array]
)
def test_x_is_the_position_without_an_index(convert):
    y = convert(Y)
    result = fs.smooth(y)
    assert type(result) is type(Y if convert is list else y)
    assert_array_equal(np.asarray(result), fs.smooth(np.arange(40), Y))


def test_keyword_forms():
    assert_array_equal(fs.smooth(y=Y, x=STEPS), fs.smooth(STEPS, Y))
    assert_array_equal(fs.smooth(y=Y), fs.smooth(Y))
    assert_array_equal(fs.smooth(Y[None], axis=-1)[0], fs.smooth(None, Y))
    with pytest.raises(TypeError, match="needs y"):
        fs.smooth()
    with pytest.raises(ValueError, match="y is one number"):
        fs.smooth(STEPS, None)
    with pytest.raises(ValueError, match="axis"):
        fs.smooth(pd.Series(Y), axis=1)


def test_groupby_transform():
    table = pd.DataFrame({"site": np.arange(40) % 2, "a": Y, "b": Y**2}, DATES)
    expected = fs.smooth(DATES, table[["a", "b"]], groups=table["site"])
    pd.testing.assert_frame_equal(table.groupby("site").transform(fs.smooth), expected)
    pd.testing.assert_series_equal(table.groupby("site")["a"].transform(fs.smooth), expected["a"])


@pytest.mark.parametrize(
    ("sites", "x"), [(["a", "b"] * 20, STEPS), ([1, 2] * 20, DATES), ([1, 2] * 20, MONTHS)]
)
@pytest.mark.parametrize("order", [[0, 1], [1, 0]])
def test_other_levels_of_a_multiindex_are_groups(sites, x, order):
    series = pd.Series(Y, pd.MultiIndex.from_arrays([sites, x], names=["site", "x"]))
    series = series.reorder_levels(order)
    expected = fs.smooth(x.to_timestamp() if x is MONTHS else x, Y, groups=sites)
    assert_allclose(series.pipe(fs.smooth), expected)
    assert_allclose(series.groupby(level="site").transform(fs.smooth), expected)


def test_a_multiindex_needs_one_candidate_for_x():
    series = pd.Series(Y, pd.MultiIndex.from_arrays([[1, 2] * 20, STEPS], names=["id", "year"]))
    with pytest.raises(ValueError, match=r"MultiIndex.*'id', 'year'"):
        fs.smooth(series)
    expected = fs.smooth(STEPS, Y, groups=[1, 2] * 20)
    assert_allclose(series.groupby(level="id").transform(fs.smooth), expected)


def test_at_is_labelled_by_the_levels():
    series = pd.Series(Y, pd.MultiIndex.from_arrays([["a", "b"] * 20, DATES], names=["site", "t"]))
    result = fs.smooth(series, at=["2024-02-01", "2024-03-01"])
    assert result.index.names == ["site", "t"] and len(result) == 4


@pytest.mark.parametrize("calendar", ["standard", "noleap"])
def test_xarray_defaults_to_the_dimension_of_time(calendar):
    times = xr.date_range("2001", periods=200, calendar=calendar)[STEPS]
    array = xr.DataArray([Y, -Y], {"lat": [10, 20], "date": times}, ("lat", "date"))
    expected = fs.smooth(array["date"], array)
    xr.testing.assert_identical(array.pipe(fs.smooth), expected)
    xr.testing.assert_identical(array.chunk(lat=1).pipe(fs.smooth).compute(), expected)
    xr.testing.assert_equal(array.to_dataset(name="v").pipe(fs.smooth)["v"], expected)
    xr.testing.assert_identical(fs.smooth(array, axis=0), fs.smooth(array["lat"], array))


def test_xarray_without_time():
    array = xr.DataArray(np.c_[Y, -Y], dims=("depth", "site"))
    assert_array_equal(fs.smooth(array), fs.smooth(array.values))
    assert_array_equal(fs.smooth(array.T, axis="depth").T, fs.smooth(array.values))
    assert_array_equal(fs.smooth(array.assign_coords(depth=STEPS))[:, 0], fs.smooth(STEPS, Y))
    with pytest.raises(ValueError, match=r"dimensions.*axis"):
        fs.smooth(array.to_dataset(name="v"))
    with pytest.raises(ValueError, match="no dimension 'height'"):
        fs.smooth(array, axis="height")


def test_polars_expressions():
    frame = pl.DataFrame({"site": np.arange(40) // 20, "y": Y})
    smoothed = pl.col("y").map_batches(fs.smooth, return_dtype=pl.Float64).over("site")
    assert_allclose(frame.select(smoothed)["y"], fs.smooth(Y, groups=frame["site"]))
    with pytest.raises(TypeError, match=r"expression.*map_batches"):
        pl.col("y").pipe(fs.smooth)


def test_dask_series_is_smoothed_by_partition():
    series = pd.Series(Y, DATES, name="y")
    lazy = dd.from_pandas(series, npartitions=1)
    assert_allclose(lazy.map_partitions(fs.smooth, meta=series).compute(), fs.smooth(series))
    with pytest.raises(TypeError, match="map_partitions"):
        lazy.pipe(fs.smooth)
