"""Rows and columns are paired by their labels, or the call is refused."""

import dask
import dask.array as da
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

rng = np.random.default_rng(0)
TABLE = pd.DataFrame({"a": rng.random(200), "b": rng.random(200), "k": rng.integers(0, 4, 200)})
TABLE["y"] = np.sin(6 * TABLE.a) + TABLE.b + rng.normal(0, 0.2, 200)
TABLE["w"] = 1 + TABLE.b
NAMED_CONTAINERS = {
    "pandas": lambda table: table,
    "polars": pl.from_pandas,
    "arrow table": pa.Table.from_pandas,
    "record batch": pa.RecordBatch.from_pandas,
    "dask": lambda table: dd.from_pandas(table, npartitions=2),
    "dataset": lambda table: table.to_xarray(),
    "data array": xr.DataArray,
    "transposed data array": lambda table: xr.DataArray(table).T,
    "structured array": lambda table: table.to_records(index=False),
    "dict": dict,
}


def merge_keys(frame):
    keys = pd.DataFrame({"k": range(4), "label": list("abcd")})
    return frame.merge(dd.from_pandas(keys, npartitions=2), on="k")


shuffles = pytest.mark.parametrize("shuffle", [merge_keys, lambda frame: frame.set_index("k")])


@pytest.fixture
def plane():
    return fs.linear_regression(TABLE[["a", "b"]], TABLE.y)


@pytest.mark.parametrize("container", NAMED_CONTAINERS)
def test_predict_matches_columns_by_name(plane, container):
    convert = NAMED_CONTAINERS[container]
    assert_allclose(plane.predict(convert(TABLE[["b", "w", "a"]])), plane.fitted)
    with pytest.raises(ValueError, match="lacks the fitted column"):
        plane.predict(convert(TABLE[["b", "w"]]))


def test_predict_matches_one_row_by_name(plane):
    swapped = TABLE[["b", "a"]]
    record, named_tuple = swapped.to_records()[0], next(swapped.itertuples())
    for row in swapped.iloc[0], xr.DataArray(swapped)[0], record, named_tuple:
        assert plane.predict(row) == pytest.approx(plane.fitted[0])
    with pytest.raises(ValueError, match="lacks the fitted column 'a'"):
        plane.predict(TABLE[["b", "w"]].iloc[0])


def test_rejects_reordered_rows(plane):
    x, y = TABLE.a.to_xarray(), TABLE.y.to_xarray()
    for function in fs.smoothing_spline, fs.linear_regression, fs.additive_model, fs.smooth:
        for first, second in (x, y[::-1]), (TABLE.a, y[::-1]), (x, TABLE.y[::-1]):
            with pytest.raises(ValueError, match=r"x and y have different coordinates"):
                function(first, second)
        with pytest.raises(ValueError, match=r"weights.* different coordinates"):
            function(x, y, weights=TABLE.w.to_xarray()[::-1])
    with pytest.raises(ValueError, match="x and y have different coordinates"):
        r.ksmooth(x, y[::-1])
    with pytest.raises(ValueError, match=r"'a' and x_new column 'b' have different"):
        plane.predict({"a": TABLE.a, "b": TABLE.b[::-1]})
    with pytest.raises(ValueError, match="x_new has columns along different dimensions"):
        plane.predict(xr.Dataset({"a": ("i", [0.1, 0.2]), "b": ("j", [0.3, 0.4])}))


def test_default_row_numbers_pair_with_any_coordinate():
    y = xr.DataArray(TABLE.y.to_numpy(), {"time": pd.date_range("2024", periods=200)})
    expected = fs.linear_regression(TABLE.a, TABLE.y).coef
    assert_allclose(fs.linear_regression(TABLE.a, y).coef, expected)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_rejects_reordered_weight_columns(convert):
    y = TABLE[["y", "w"]]
    with pytest.raises(ValueError, match=r"weights has the columns \['w', 'y'\]"):
        fs.smooth(TABLE.a, convert(y), weights=pl.from_pandas(y[["w", "y"]].abs()))


@pytest.mark.slow
@shuffles
def test_shuffled_dask_columns_stay_paired(shuffle):
    frame = shuffle(dd.from_pandas(TABLE, npartitions=5))
    expected = fs.smoothing_spline(TABLE.a, TABLE.y, weights=TABLE.w, df=6).sigma
    # An opaque function stops Dask from selecting the same columns for y as for x.
    for y in frame.y, frame.map_partitions(lambda partition: partition.y):
        fit = fs.smoothing_spline(frame.a, y, weights=frame.w, df=6)
        assert fit.sigma == pytest.approx(expected)
    expected = fs.linear_regression(TABLE[["a", "b"]], TABLE.y).coef
    values = frame[["a", "b", "y"]].values
    for x, y in [
        (frame[["a", "b"]], frame.y),
        ({"a": frame.a, "b": frame.b}, frame.y),
        (values[:, :2], values[:, 2]),
    ]:
        assert_allclose(fs.linear_regression(x, y).coef, expected)


@pytest.mark.slow
@shuffles
@pytest.mark.parametrize("method", ["disk", "tasks"])
def test_rejects_inputs_from_separate_shuffles(shuffle, method):
    with dask.config.set({"dataframe.shuffle.method": method}):
        frame = shuffle(dd.from_pandas(TABLE, npartitions=5))
        for x, y in (frame.a.values, frame.y.values), (frame.a, frame.y.compute().to_numpy()):
            for function in fs.smoothing_spline, fs.linear_regression, r.ksmooth:
                with pytest.raises(ValueError, match="x comes from a Dask shuffle"):
                    function(x, y)
        with pytest.raises(ValueError, match="groups comes from a Dask shuffle"):
            fs.smooth(TABLE.a.to_numpy(), TABLE.y.to_numpy(), groups=frame.b)


def test_parquet_and_indexed_arrays_stay_paired(tmp_path, plane):
    dd.from_pandas(TABLE, npartitions=5).to_parquet(tmp_path)
    frame = dd.read_parquet(tmp_path)
    order = np.random.default_rng(1).permutation(200)
    arrays = [da.from_array(TABLE[key].to_numpy(), 50)[order] for key in (["a", "b"], "y")]
    for x, y in (frame[["a", "b"]], frame.y), (frame[["a", "b"]], frame.y.values), arrays:
        assert_allclose(fs.linear_regression(x, y).coef, plane.coef)


@pytest.fixture
def counted_frame():
    """A Dask dataframe of two partitions, and the list of those that have been loaded."""
    calls = []

    def load_partition(index):
        calls.append(index)
        return TABLE[100 * index : 100 * (index + 1)]

    return dd.from_map(load_partition, [0, 1], meta=TABLE[:0]), calls


@pytest.mark.slow
@pytest.mark.parametrize(
    "compute_result",
    [
        lambda t: fs.linear_regression(t[["a", "b"]], t.y, weights=t.w).coef,
        lambda t: fs.smooth(t.a, TABLE.y, groups=t.k, weights=t.w, df=4),
        lambda t: list(fs.compare(t.a, t.y, weights=t.w).scores.values()),
        lambda t: r.ksmooth(t.a, t.y).y,
        lambda t: r.smooth_spline(t.a, t.y, w=t.w, df=5).y,
    ],
)
def test_dask_inputs_are_computed_in_one_pass(compute_result, counted_frame):
    frame, calls = counted_frame
    assert_allclose(compute_result(frame), compute_result(TABLE))
    assert sorted(calls) == [0, 1]


@pytest.mark.slow
@shuffles
def test_compare_and_r_smoothers_keep_shuffled_columns_paired(shuffle):
    frame = shuffle(dd.from_pandas(TABLE, npartitions=5))
    for compute_result in (
        lambda t: fs.compare(t.a, t.y, weights=t.w)["linear_regression"].coef,
        lambda t: r.ksmooth(t.a, t.y).y,
        lambda t: r.smooth_spline(t.a, t.y, w=t.w, spar=0.8).y,
    ):
        assert_allclose(compute_result(frame), compute_result(TABLE))


@pytest.mark.slow
@shuffles
def test_rejects_shuffled_input_beside_one_in_memory(shuffle):
    frame, x = shuffle(dd.from_pandas(TABLE, npartitions=5)), TABLE.a.to_numpy()
    for function in r.ksmooth, r.smooth_spline, fs.compare:
        with pytest.raises(ValueError, match="y comes from a Dask shuffle"):
            function(x, frame.y)
    with pytest.raises(ValueError, match="x comes from a Dask shuffle"):
        fs.smooth(frame.a, x, groups=frame.b)
    for y in x, da.from_array(np.c_[x, x]):
        with pytest.raises(ValueError, match="weights comes from a Dask shuffle"):
            fs.smooth(x, y, weights=frame.w)
        with pytest.raises(ValueError, match=r"groups\[0\] comes from a Dask shuffle"):
            fs.smooth(x, y, groups=[frame.b, frame.w])


def test_additive_model_with_unused_columns_matches_one_point_by_name():
    table = TABLE[["a", "w", "b"]]
    fit = fs.additive_model(table, TABLE.y, terms=[fs.terms.linear("a"), fs.terms.linear("b")])
    for point in {"a": table.a[0], "b": [table.b[0]]}, table[["b", "a", "w"]].iloc[0]:
        assert_allclose(fit.predict(point), fit.fitted[0])
