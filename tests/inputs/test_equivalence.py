"""One random table gives the same fits in every container, with its columns in any dtype."""

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth import r

ROW_COUNT = 80
START_SECONDS = 1_700_000_000
TIME_TYPES = [pa.timestamp(unit, zone) for unit in ("ms", "ns") for zone in (None, "Asia/Tokyo")]
DTYPES = {
    "number": [pa.float64(), pa.float32(), pa.int16(), pa.uint8(), pa.decimal128(22, 2)],
    "integer": [pa.int64(), pa.uint64()],
    "time": TIME_TYPES,
    "label": [
        pa.string(),
        pa.large_string(),
        pa.string_view(),
        pa.dictionary(pa.int8(), pa.utf8()),
    ],
    "y": [pa.float64(), pa.float32()],
    "weight": [pa.float64(), pa.float32(), pa.int8()],
}


def to_nullable_pandas(table):
    nullable_types = {pa.int64(): pd.Int64Dtype(), pa.uint64(): pd.UInt64Dtype()}
    return table.to_pandas(types_mapper=(nullable_types | {pa.float32(): pd.Float32Dtype()}).get)


def to_objects(table):
    return {key: np.array(values, object) for key, values in table.to_pydict().items()}


def to_records(table):
    return np.rec.fromarrays(to_objects(table).values(), names=table.column_names)


CONTAINERS = {
    "arrow table": lambda table: table,
    "record batch": lambda table: table.combine_chunks().to_batches()[0],
    "polars": pl.from_arrow,
    "pandas": to_nullable_pandas,
    "pandas with arrow": lambda table: table.to_pandas(types_mapper=pd.ArrowDtype),
    "dask": lambda table: dd.from_pandas(to_nullable_pandas(table), npartitions=3),
    "dataset": lambda table: xr.Dataset({k: ("row", v) for k, v in to_objects(table).items()}),
    "dict of lists": lambda table: table.to_pydict(),
    "structured array": to_records,
}


def simulate_columns(rng):
    """Return NumPy columns that every dtype holds exactly, with 3 missing values in each."""
    columns = {key: rng.integers(0, 100, ROW_COUNT) * 1.0 for key in ("number", "integer", "time")}
    columns["label"] = rng.choice(np.array(["fig", "apple", "pear"], object), ROW_COUNT)
    signal = sum(np.sin(columns[key] / 20) for key in ("number", "integer", "time"))
    noisy = signal + (columns["label"] == "fig") + rng.normal(0, 0.2, ROW_COUNT)
    columns["y"] = np.round(noisy * 64) / 64
    columns["weight"] = rng.integers(1, 4, ROW_COUNT) * 1.0
    for column in columns.values():
        column[rng.choice(ROW_COUNT, 3, replace=False)] = np.nan
    return columns


def make_arrow_table(columns, rng):
    """Cast each column to a random dtype, after shifting the integers and times far from 0."""
    arrays = {}
    for key, column in columns.items():
        array = pa.array(column, from_pandas=True)
        if key in ("integer", "time"):
            offset = 2**60 if key == "integer" else START_SECONDS
            array = pa.array([v if v is None else int(v) + offset for v in array.to_pylist()])
        if key == "time":
            array = array.cast(pa.timestamp("s"))
        array = array.cast(DTYPES[key][rng.integers(len(DTYPES[key]))])
        arrays[key] = pa.chunked_array([array[:30], array[30:]])
    return pa.table(arrays)


def compute_results(select):
    """Return each method's values. `select` gives a table of the named columns, or one column."""
    y, options = select("y"), {"weights": select("weight"), "nan_policy": "omit"}
    results = {}
    for key in "number", "integer", "time":
        for method in fs.smoothing_spline, fs.local_polynomial, fs.nadaraya_watson, fs.loess:
            fit = method(select(key), y, **options)
            results[key, method.__name__] = fit.predict(select(key))
        values = np.asarray(y.compute() if isinstance(y, dd.Series) else y, object)
        results[key, "smooth"] = fs.smooth(select(key), values, groups=select("label"), **options)
    predictors = ["number", "integer", "time", "label"]
    for method in fs.linear_regression, fs.additive_model:
        fit = method(select(predictors), y, **options)
        results[method.__name__] = fit.interval(select(predictors[::-1]))
    results["compare"] = list(fs.compare(select("time"), y, **options).scores.values())
    return results


def make_selector(table, convert):
    def select(keys):
        return convert(table.select(keys)) if isinstance(keys, list) else full_table[keys]

    full_table = convert(table)
    return select


@pytest.mark.slow
@pytest.mark.parametrize(("seed", "container"), list(enumerate(CONTAINERS)))
def test_every_container_gives_the_same_fits(seed, container):
    rng = np.random.default_rng(seed)
    columns = simulate_columns(rng)
    expected = compute_results(
        lambda keys: {k: columns[k] for k in keys} if isinstance(keys, list) else columns[keys]
    )
    for _ in range(1 if container == "dask" else 4):
        table = make_arrow_table(columns, rng)
        actual = compute_results(make_selector(table, CONTAINERS[container]))
        for key, values in actual.items():
            assert_allclose(values, expected[key], atol=1e-6, err_msg=f"{key}\n{table.schema}")


@pytest.mark.slow
@pytest.mark.parametrize("container", CONTAINERS)
def test_r_functions_take_every_container(container):
    x, y = np.random.default_rng(0).random((2, 30))
    table = CONTAINERS[container](pa.table({"x": x, "y": y}))
    assert_allclose(r.ksmooth(table["x"], table["y"]).y, r.ksmooth(x, y).y)
