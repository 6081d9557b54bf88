"""Missing values survive every container, and do not round the values beside them."""

import dask.array as da
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastsmooth as fs

X = np.arange(9.0)
WITH_NULL = [0, 1, 2, 3, None, 5, 6, 7, 8]


def mask_nulls(values):
    return np.ma.masked_equal([999 if value is None else value for value in values], 999)


def encode_dictionary(values):
    return pa.chunked_array([pa.array(values).dictionary_encode()])


def wrap_in_xarray(values):
    return xr.DataArray(CONTAINERS["masked in dask"](values))


CONTAINERS = {
    "list with None": list,
    "list with NaN": lambda v: [np.nan if item is None else item for item in v],
    "list with masked": lambda v: list(mask_nulls(v)),
    "masked": mask_nulls,
    "masked in dask": lambda v: da.from_array(mask_nulls(v), 4, asarray=False),
    "pandas": lambda v: pd.Series(v, dtype="Int64"),
    "pandas with arrow": lambda v: pd.Series(v, dtype="int64[pyarrow]"),
    "polars": pl.Series,
    "polars frame": lambda v: pl.DataFrame({"v": v}),
    "arrow": pa.array,
    "chunked arrow": lambda v: pa.chunked_array([v]),
}


@pytest.mark.parametrize("convert", [*CONTAINERS.values(), encode_dictionary, wrap_in_xarray])
def test_missing_y_is_detected(convert):
    y = convert(WITH_NULL)
    with pytest.raises(ValueError, match=r"y has 1 missing value \(first at row 4\)"):
        fs.smoothing_spline(X, y)
    assert fs.smoothing_spline(X, y, df=2, nan_policy="omit").predict(4) == pytest.approx(4)
    assert_allclose(np.ravel(fs.smooth(X, y, df=2)), X, atol=1e-9)
    with pytest.raises(ValueError, match="weights has 1 missing value"):
        fs.smooth(X, X, weights=y)


def test_masks_survive_in_nested_lists():
    y = mask_nulls(WITH_NULL)
    assert_allclose(fs.smooth(X, [y, y], axis=1, df=2), [X, X], atol=1e-9)
    assert_allclose(fs.smooth(X, [[y], [list(y)]], axis=2, df=2), [[X], [X]], atol=1e-9)


@pytest.mark.parametrize("container", CONTAINERS)
def test_null_does_not_round_large_integers(container):
    values = [None if item is None else 17 * 10**17 + 100 * item for item in WITH_NULL]
    x, expected = CONTAINERS[container](values), np.array(WITH_NULL, float)
    fit = fs.smoothing_spline(x, X, df=2, nan_policy="omit")
    assert_allclose(fit.fitted, expected, atol=1e-9)
    assert_allclose(fit.predict(x), expected, atol=1e-9)
    for options in {}, {"groups": np.zeros(9)}, {"at": pl.Series(values)}:
        assert_allclose(fs.smooth(x, X, df=2, nan_policy="omit", **options), expected, atol=1e-9)
    assert_allclose(np.ravel(fs.smooth(X, x, df=2)), 1.7e18)


@pytest.mark.filterwarnings("error")
def test_smooth_accepts_masked_constant_in_at():
    values = fs.smooth([0, 1, 2], [0, 2, 4], at=[0.5, np.ma.masked])
    np.testing.assert_allclose(values, [1, np.nan])
