"""Rows from one Dask dataframe stay paired through shuffles and fused Parquet partitions."""

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.terms import linear

ROW_COUNT = 600
TERMS = [linear(0)]


def make_table():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((ROW_COUNT, 4)), columns=["a", "b", "w", "unused"])
    table["key"], table["id"] = rng.integers(0, 4, ROW_COUNT), rng.permutation(ROW_COUNT)
    table["y"] = rng.normal(3 * table.a + table.b, 0.1)
    return table


TABLE = make_table()
LABELS = pd.DataFrame({"key": range(4), "label": list("abcd")})
SHUFFLES = {
    "merge": lambda frame: frame.merge(dd.from_pandas(LABELS, 2), on="key", broadcast=False),
    "set_index": lambda frame: frame.set_index("key"),
    "shuffle": lambda frame: frame.shuffle("key"),
    "sort_values": lambda frame: frame.sort_values("key"),
}


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(scope="module")
def expected():
    return fit_line(TABLE)


@pytest.fixture
def parquet_frame(tmp_path):
    dd.from_pandas(TABLE, 5).to_parquet(tmp_path)
    return dd.read_parquet(tmp_path)


def fit_line(frame, **inputs):
    defaults = {"x": frame[["a"]], "y": frame.y, "weights": frame.w, "offset": frame.b}
    return fs.additive_model(**defaults | inputs, terms=TERMS)


def assert_same_line(fit, expected):
    assert_allclose(fit.interval([0.0, 1.0]), expected.interval([0.0, 1.0]), atol=1e-9)


def assert_predictions_line_up(fit, frame):
    """Check each lazy result against the in-memory result for the row that it is assigned to."""
    residuals = frame.assign(residual=frame.y - fit.predict(frame)).residual.compute()
    assert_allclose(np.sort(residuals), np.sort(TABLE.y - fit.predict(TABLE)))
    residuals = fit.predict(frame, offset=-frame.y).compute()
    assert_allclose(np.sort(residuals), np.sort(fit.predict(TABLE) - TABLE.y))

    def compute_results(rows):
        return {
            "error": fit.standard_error(rows[["a"]]),
            "upper": fit.interval(rows, offset=rows.b)[1],
            "effect": fit.effect("a", rows.a).estimate,
        }

    rows = frame.assign(**compute_results(frame))[["a", "b", "error", "upper", "effect"]].compute()
    for name, values in compute_results(rows).items():
        assert_allclose(rows[name], values, atol=1e-12)


def assert_pairing_survives(frame, expected):
    assert_same_line(fit_line(frame), expected)
    assert_predictions_line_up(expected, frame)
    with pytest.raises(ValueError, match="x and y come from separate Dask shuffles"):
        fs.additive_model(frame[["a"]].values, frame.y.values)
    with pytest.raises(ValueError, match="x_new and offset come from separate Dask shuffles"):
        expected.predict(frame[["a"]].values, offset=frame.b)


@pytest.mark.slow
@pytest.mark.parametrize("method", ["disk", "tasks"])
@pytest.mark.parametrize("operation", SHUFFLES)
def test_pairing_survives_local_shuffle(operation, method, expected):
    with dask.config.set({"dataframe.shuffle.method": method, "scheduler": "threads"}):
        assert_pairing_survives(SHUFFLES[operation](dd.from_pandas(TABLE, 5)), expected)


@pytest.mark.slow
def test_pairing_survives_p2p_shuffle(expected):
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with (
        LocalCluster(n_workers=2, threads_per_worker=1, processes=False, **options) as cluster,
        Client(cluster),
        dask.config.set({"dataframe.shuffle.method": "p2p"}),
    ):
        for operation in ("merge", "set_index"):  # The other two shuffle as set_index does.
            assert_pairing_survives(SHUFFLES[operation](dd.from_pandas(TABLE, 5)), expected)


@pytest.mark.slow
def test_pairing_survives_merge_of_parquet_files(parquet_frame, expected):
    assert_pairing_survives(SHUFFLES["merge"](parquet_frame), expected)


@pytest.mark.slow
def test_accepts_arrays_that_share_one_shuffle(expected):
    frame = SHUFFLES["merge"](dd.from_pandas(TABLE, 5))
    array = frame[["a", "y", "w", "b"]].values
    fit = fs.additive_model(
        array[:, :1], array[:, 1], weights=array[:, 2], offset=array[:, 3], terms=TERMS
    )
    assert_same_line(fit, expected)
    persisted = frame.persist()
    assert_same_line(fit_line(persisted, x=persisted.a.values, y=persisted.y.values), expected)


def test_separate_shuffles_pair_only_by_unique_sorted_index():
    def fit_separately(index):
        divisions = [0, 2, int(TABLE[index].max())]
        frames = (dd.from_pandas(TABLE[[index, name]], 3) for name in "ay")
        x, y = (frame.set_index(index, divisions=divisions) for frame in frames)
        return fs.additive_model(x, y.y, terms=TERMS)

    assert_same_line(fit_separately("id"), fs.additive_model(TABLE.a, TABLE.y, terms=TERMS))
    with pytest.raises(ValueError, match="x and y come from separate Dask shuffles"):
        fit_separately("key")


@pytest.mark.slow
def test_pairing_survives_parquet_fusion(parquet_frame, expected):
    frame = parquet_frame
    assert frame.y.values.npartitions < frame.npartitions
    assert_same_line(fit_line(frame), expected)
    assert_same_line(fit_line(frame, y=frame.y.values), expected)
    assert_same_line(fit_line(frame, x=frame[["a", "b"]].values, y=frame.y.values), expected)
    assert_predictions_line_up(expected, frame)
    predicted = expected.predict(frame[["a"]].values, offset=frame.b)
    assert_allclose(predicted.compute(), expected.fitted)


def test_fit_does_not_depend_on_row_order_between_passes():
    rng = np.random.default_rng(0)
    frame = dd.from_pandas(TABLE, 3).map_partitions(
        lambda rows: rows.iloc[rng.permutation(len(rows))], meta=TABLE[:0], clear_divisions=True
    )
    fit, expected = (fs.additive_model(t[["a", "b"]], t.y, weights=t.w) for t in (frame, TABLE))
    assert_allclose(fit.interval(TABLE), expected.interval(TABLE), atol=1e-7)


def test_rejects_response_among_predictors():
    messages = []
    for table in (TABLE, dd.from_pandas(TABLE, 2)):
        with pytest.raises(ValueError, match="y is both y and a column of x") as error:
            fs.additive_model(table, table.y)
        messages.append(str(error.value))
    assert messages[0] == messages[1]


@pytest.mark.parametrize("name", ["x", "y", "weights", "offset"])
def test_masks_survive_rechunking(name):
    columns = {"x": ["a", "b"], "y": "y", "weights": "w", "offset": "b"}
    arrays = {key: TABLE[column].to_numpy(copy=True) for key, column in columns.items()}
    arrays[name].flat[8] = 999
    arrays[name] = np.ma.masked_equal(arrays[name], 999)
    chunks = {"x": (200, 1), "y": 170, "weights": 200, "offset": 250}
    lazy = {key: da.from_array(arrays[key], chunks[key], asarray=False) for key in arrays}
    options = {"terms": [linear(0), linear(1)], "nan_policy": "omit"}
    fit, expected = fs.additive_model(**lazy, **options), fs.additive_model(**arrays, **options)
    assert_allclose([fit.intercept, fit.sigma], [expected.intercept, expected.sigma], atol=1e-9)
    predicted = fit.predict(lazy["x"], offset=lazy["offset"]).compute()
    assert np.isnan(predicted).sum() == (name in ("x", "offset"))
    assert_allclose(predicted, expected.predict(arrays["x"], offset=arrays["offset"]))


def test_nulls_survive_in_lazy_series():
    table = TABLE.astype({"y": "Float64", "b": "double[pyarrow]"})
    table.loc[3, "y"] = table.loc[7, "b"] = pd.NA
    frame = dd.from_pandas(table, 3)
    fit = fit_line(frame, nan_policy="omit")
    assert_same_line(fit, fit_line(TABLE.drop([3, 7])))
    for x in (frame, frame.a.values):
        assert_array_equal(np.flatnonzero(np.isnan(fit.predict(x, offset=frame.b).compute())), [7])


def test_rejects_offset_with_different_index(expected):
    frame, reversed_offset = dd.from_pandas(TABLE, 3), TABLE.b[::-1]
    lazy_offset = dd.from_pandas(reversed_offset, 3, sort=False)
    for x, y, offset in ((TABLE.a, TABLE.y, reversed_offset), (frame.a, frame.y, lazy_offset)):
        with pytest.raises(ValueError, match="x and offset"):
            fs.additive_model(x, y, offset=offset)
        with pytest.raises(ValueError, match="x_new and offset"):
            dask.compute(expected.predict(x, offset=offset))


@pytest.mark.parametrize("wrap", [xr.DataArray.copy, xr.DataArray.chunk])
def test_rejects_offset_with_different_coordinates(wrap, expected):
    x, y, offset = (wrap(TABLE[name].rename_axis("row").to_xarray()) for name in "ayb")
    assert_allclose(expected.predict(x, offset=offset), expected.fitted)
    with pytest.raises(ValueError, match="x and offset"):
        fs.additive_model(x, y, offset=offset[::-1])
    with pytest.raises(ValueError, match="x_new and offset"):
        expected.predict(x, offset=offset[::-1])


def test_smoother_and_linear_fit_return_numpy_for_dask_array():
    x = TABLE.a.to_numpy()
    for fit in (fs.smoothing_spline(x, TABLE.y), fs.linear_regression(x, TABLE.y)):
        predicted = fit.predict(da.from_array(x, 200))
        assert type(predicted) is np.ndarray
        assert_array_equal(predicted, fit.predict(x))
