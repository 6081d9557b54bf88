"""Additive models on Dask collections, compared with the same rows in memory."""

import pickle

import dask
import dask.array as da
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import xarray as xr
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline
from tests.internals import ColumnValues, InMemoryTable, Observations, design_fit, links, row_table

from .models import MODELS, D, assert_fits_close, make_arguments

LAZY_TABLE = dd.from_pandas(D, npartitions=5)
X_ARRAY = D[["a", "b", "c"]].to_numpy()


@pytest.fixture(autouse=True)
def use_synchronous_scheduler():
    with dask.config.set(scheduler="synchronous"):
        yield


@pytest.fixture(autouse=True)
def keep_partitions(request, monkeypatch):
    """Fit by partition, however small the table is, unless a test has `gathered` in its name."""
    if "gathered" not in request.node.name:
        monkeypatch.setattr(row_table, "MAX_GATHERED_ROWS", 0)


def fit_lazy_and_in_memory(lazy, y, options):
    return (
        fs.additive_model(**make_arguments(table, y, options)) for table in (lazy, lazy.compute())
    )


def record_block_lengths(array, block_lengths):
    return array.map_blocks(
        lambda block: block_lengths.append(len(block)) or block, meta=array._meta
    )


@pytest.mark.slow
@pytest.mark.parametrize("name", MODELS)
def test_matches_in_memory_fit(name):
    y, options = MODELS[name]
    options = options | {"correlation": 0}  # Tied dates straddle the partitions.
    assert_fits_close(*fit_lazy_and_in_memory(LAZY_TABLE, y, options), D, 1e-7)


def test_pilot_fit_samples_same_rows_as_in_memory(monkeypatch):
    monkeypatch.setattr(design_fit, "_MIN_PILOT_ROWS", 1)
    monkeypatch.setattr(design_fit, "_MIN_PILOT_ROWS_PER_PARAMETER", 0)
    assert_fits_close(*fit_lazy_and_in_memory(LAZY_TABLE, *MODELS["share"]), D, 1e-9)


def test_accepts_missing_rows_and_empty_or_single_row_partitions():
    table = D.assign(w=D.w.where(D.g != "q", 0), o=D.o.mask(D.b > 0.9), y=D.y.mask(D.index < 99))
    table = table.assign(when=D.when.mask(D.index < 40), g=D.g.mask(D.c > 0.9))
    boundaries = [0, 40, 40, 100, 101, 350, 400, 900]
    lazy = dd.from_map(lambda i: table[boundaries[i] : boundaries[i + 1]], range(7), meta=table[:0])
    terms = [spline("a"), spline("when", period=np.timedelta64(1, "W")), factor("g"), random("id")]
    options = {"terms": terms, "weights": "w", "offset": "o", "nan_policy": "omit"}
    assert_fits_close(*fit_lazy_and_in_memory(lazy, "y", options), D[D.g != "q"], 1e-7)


def test_merges_categories_that_differ_by_partition():
    lazy = LAZY_TABLE.assign(g=LAZY_TABLE.g.astype("category"))
    assert_fits_close(*fit_lazy_and_in_memory(lazy, "y", {"terms": [factor("g")]}), D, 1e-7)


@pytest.mark.slow
def test_random_terms_match_after_filter_and_shuffle():
    assert_fits_close(
        *fit_lazy_and_in_memory(LAZY_TABLE[LAZY_TABLE.b > 0.2].shuffle("id"), *MODELS["random"]),
        D,
        1e-7,
    )


def test_accepts_any_chunks_and_mixed_containers():
    y, terms = D.y.to_numpy(), [spline(2), spline(0)]
    x, frame = da.from_array(X_ARRAY, (250, 2)), LAZY_TABLE[["a", "b", "c"]]
    expected = fs.additive_model(X_ARRAY, y, terms=terms)
    for inputs in [
        (x, da.from_array(y, 77)),
        (x, y),
        (xr.DataArray(x), xr.DataArray(da.from_array(y[:, None], 300))),
        (frame.to_dask_array(), LAZY_TABLE.y),
    ]:
        assert_fits_close(fs.additive_model(*inputs, terms=terms), expected, X_ARRAY, 1e-7)
    actual = fs.additive_model(frame, LAZY_TABLE.y.to_dask_array(), terms=terms)
    assert_allclose(actual.predict(D), expected.fitted, atol=1e-7)
    assert_fits_close(
        fs.additive_model(LAZY_TABLE.a, LAZY_TABLE.y), fs.additive_model(D.a, D.y), D.a, 1e-7
    )


def simulate_columns(n=60_000):
    rng = np.random.default_rng(1)
    u = rng.random(n)
    return {
        "normal": rng.standard_normal(n),
        "lognormal": rng.lognormal(0, 3, n),
        "outlier": np.append(u[1:], -1e9),
        "mostly zero": np.where(rng.random(n) < 0.6, 0, u),
        "rounded": rng.lognormal(4, 1, n).round(2),
        "even": rng.permutation(n) / 7,
    }


@pytest.mark.slow
@pytest.mark.parametrize("name", simulate_columns(2))
def test_approximates_knots_for_many_unique_values(name):
    x = simulate_columns()[name]
    unique_x = np.unique(x)

    def compute_quantiles(x):
        return ColumnValues(InMemoryTable(Observations(x[:, None], x, x)), [(0, 0.0)])(0)

    ranks = unique_x.searchsorted(result := compute_quantiles(x)) / len(unique_x)
    assert_allclose(ranks, np.linspace(0, 1, len(ranks)), atol=0.15 if name == "rounded" else 0.01)
    assert_allclose(compute_quantiles(x[::-1] * 1e-9), result * 1e-9, rtol=1e-9, atol=1e-20)

    y = np.random.default_rng(0).normal(np.sin(9 * unique_x.searchsorted(x) / len(unique_x)))
    options = {
        "correlation": 0,
        "terms": [spline(0), spline(0, period=2.5)][: 1 + (name == "normal")],
    }
    actual = fs.additive_model(da.from_array(x, 9000), da.from_array(y, 9000), **options)
    assert_allclose(actual.predict(x), fs.additive_model(x, y, **options).fitted, atol=1e-6)


@pytest.mark.slow
@pytest.mark.parametrize(("family", "max_pass_count"), [("gaussian", 5), ("binomial", 12)])
def test_limits_pass_count_and_keeps_no_rows(family, max_pass_count):
    rng, block_lengths = np.random.default_rng(0), []
    x = rng.random((150_000, 2))
    y = rng.random(len(x)) < 0.5 + np.sin(6 * x[:, 0]) / 3
    fit = fs.additive_model(
        record_block_lengths(da.from_array(x, (50_000, 2)), block_lengths), y, family=family
    )
    assert sum(block_lengths) <= max_pass_count * len(x)
    assert len(pickle.dumps(fit)) < 2 * len(x)  # One column of the rows would take 8 bytes a row.
    assert_allclose(fit.predict(x), fs.additive_model(x, y, family=family).fitted, atol=1e-6)


@pytest.mark.slow
def test_schedulers_agree():
    inputs = make_arguments(LAZY_TABLE, *MODELS["random"])
    expected = fs.additive_model(**inputs).predict(D)
    with dask.config.set(scheduler="threads"):
        assert_array_equal(fs.additive_model(**inputs).predict(D), expected)
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        assert dask.config.get("scheduler") == "dask.distributed"
        assert_array_equal(fs.additive_model(**inputs).predict(LAZY_TABLE).compute(), expected)


def test_lazy_predictions_match_in_memory():
    fit = fs.additive_model(**make_arguments(D, *MODELS["poisson"]))
    result = fit.predict(LAZY_TABLE, offset=LAZY_TABLE.o).compute()
    pd.testing.assert_series_equal(result, pd.Series(fit.fitted, name="predicted"))
    assert_array_equal(
        dask.compute(*fit.interval(LAZY_TABLE, 0.8, offset=1)), fit.interval(D, 0.8, offset=1)
    )
    assert_array_equal(dask.compute(*fit.effect("a", LAZY_TABLE.a)[1:]), fit.effect("a", D.a)[1:])
    with pytest.raises(ValueError, match="lacks the fitted column 'g'"):
        fit.predict(LAZY_TABLE[["a"]])

    fit, block_lengths = fs.additive_model(X_ARRAY, D.y), []
    x = record_block_lengths(da.from_array(X_ARRAY, (200, 2)), block_lengths)
    lazy = fit.predict(x, offset=D.o), fit.standard_error(x), fit.effect(1, x[:, 1], deriv=1).upper
    assert not block_lengths
    assert lazy[0].chunks == x.chunks[:1]
    eager = (
        fit.predict(X_ARRAY, offset=D.o),
        fit.standard_error(),
        fit.effect(1, D.b, deriv=1).upper,
    )
    assert_allclose(dask.compute(*lazy), eager, rtol=1e-12)
    assert_array_equal(fit.predict(LAZY_TABLE[["a", "b", "c"]].to_dask_array()), fit.predict())
    with pytest.raises(ValueError, match="has 2 columns"):
        fit.predict(x[:, :2])


def test_rejects_per_row_values_but_plots_effects():
    fit = fs.additive_model(**make_arguments(LAZY_TABLE, *MODELS["surface"]))
    for name in ("fitted", "residuals", "leverage", "loo_residuals"):
        with pytest.raises(ValueError, match="holds no rows"):
            getattr(fit, name)
    with pytest.raises(ValueError, match="holds no rows"):
        fit.interval()
    line = fit.plot().child_axes[2].lines[0]
    assert_allclose(
        line.get_ydata(), fit.effect("a", pd.DataFrame({"a": line.get_xdata(), "g": "p"})).estimate
    )
    plt.close("all")


def simulate_series(row_count=600):
    """Return one daily series, which is also a panel of six subjects in order of their visits."""
    rng, step = np.random.default_rng(0), np.arange(row_count)
    innovations, day = rng.normal(0, 0.3, row_count), np.datetime64("2020-01-01") + step
    table = pd.DataFrame({"step": step, "day": day, "visit": step // 6, "id": step % 6})
    table["u"], table["w"] = rng.random(row_count), rng.uniform(1, 2, row_count)
    table["y"] = np.sin(6 * step / row_count) + table.u / 5 + lfilter([1], [1, -0.6], innovations)
    table["count"] = rng.poisson(np.exp(3 + table.y))
    table["panel"] = table.id / 3 + lfilter([1], [1, 0, 0, 0, 0, 0, -0.6], innovations)
    return table


SERIES = simulate_series()
SERIES_MODELS = {
    "dates": (["day"], "y", {}),
    "numbers": (["u", "step"], "y", {}),
    "line": (["u", "day"], "y", {"terms": [linear("u"), linear("day")]}),
    "given": (["u", "step"], "y", {"correlation": 0.3, "time_column": "step"}),
    "counts": (["u", "day"], "count", {"family": "poisson"}),
    "clumped": (["day"], "count", {"family": "negative_binomial"}),
    "panel": (["visit", "id"], "panel", {"terms": [spline("visit"), random("id")]}),
    "mixed levels": (["day", "id"], "y", {"terms": [spline("day"), random("id")]}),
}


def fit_series(table, name):
    columns, y, options = SERIES_MODELS[name]
    return fs.additive_model(table[columns], table[y], weights=table.w, **options)


def split_unsorted(table, partition_count):
    """Return contiguous partitions in reverse order, each with its rows shuffled."""
    parts = np.array_split(np.arange(len(table)), partition_count)[::-1]
    frames = [table.iloc[indices].sample(frac=1, random_state=0) for indices in parts]
    return dd.from_map(frames.__getitem__, range(partition_count), meta=table[:0])


@pytest.mark.slow
@pytest.mark.parametrize("name", SERIES_MODELS)
def test_series_matches_in_memory_fit(name):
    actual, expected = fit_series(split_unsorted(SERIES, 3), name), fit_series(SERIES, name)
    assert expected.correlation >= 0.3
    assert actual.correlation == pytest.approx(expected.correlation, abs=1e-6)
    assert_allclose(actual.interval(SERIES), expected.interval(SERIES), rtol=3e-5, atol=1e-5)
    for score in "df", "sigma", "deviance", "null_deviance", "loocv":
        assert getattr(actual, score) == pytest.approx(getattr(expected, score), rel=1e-3)


@pytest.mark.slow
def test_long_series_is_sampled_as_in_memory():
    table = simulate_series(20_000)
    actual, expected = (fit_series(t, "numbers") for t in (split_unsorted(table, 3), table))
    assert expected.correlation == pytest.approx(0.6, abs=0.06)
    assert_fits_close(actual, expected, table, 1e-6)


def test_partitions_may_hold_whole_subjects():
    lazy = split_unsorted(SERIES.sort_values("id"), 3)
    assert_fits_close(fit_series(lazy, "panel"), fit_series(SERIES, "panel"), SERIES, 1e-6)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["dates", "counts", "panel"])
def test_interleaved_series_matches_in_memory_fit(name):
    actual = fit_series(split_unsorted(SERIES.sample(frac=1, random_state=0), 3), name)
    expected = fit_series(SERIES, name)
    assert actual.correlation == pytest.approx(expected.correlation, abs=1e-6)
    assert_allclose(actual.interval(SERIES), expected.interval(SERIES), rtol=3e-5, atol=1e-5)


@pytest.mark.slow
def test_series_that_are_split_too_often_are_shuffled(monkeypatch):
    monkeypatch.setattr(links, "_MAX_BOUNDARY_ROWS", 10)
    actual = fit_series(split_unsorted(SERIES, 5), "panel")
    assert_fits_close(actual, fit_series(SERIES, "panel"), SERIES, 1e-6)


@pytest.mark.parametrize("name", ["dates", "counts", "panel"])
def test_gathered_table_may_be_shuffled_and_repeated(name):
    table = pd.concat([SERIES, SERIES]).sample(frac=1, random_state=0)
    actual = fit_series(split_unsorted(table, 3), name)
    assert_fits_close(actual, fit_series(table, name), SERIES, 1e-6)
    with pytest.raises(ValueError, match="holds no rows"):
        actual.predict()


@pytest.mark.slow
@pytest.mark.parametrize("name", ["growing", "poisson"])
@pytest.mark.parametrize("repetition", ["copies", "bootstrap"])
@pytest.mark.parametrize("arrange", [np.sort, np.asarray], ids=["adjacent", "scattered"])
def test_merges_duplicates(name, repetition, arrange):
    indices = np.arange(2700) % 900
    if repetition == "bootstrap":
        indices = np.random.default_rng(0).integers(0, 900, 1500)
    lazy, (y, options) = split_unsorted(D.iloc[arrange(indices)], 3), MODELS[name]
    if repetition == "bootstrap":  # Partitions do not keep how often each merged row was repeated.
        options = options | {"variance": "constant"}
    actual, expected = fit_lazy_and_in_memory(lazy, y, options)
    assert actual.df == pytest.approx(expected.df, rel=0.01)
    assert_allclose(actual.standard_error(D), expected.standard_error(D), rtol=0.01)


@pytest.mark.slow
@pytest.mark.parametrize("indices", [np.arange(1200) // 2, np.arange(1200) % 600])
def test_duplicates_do_not_hide_correlation(indices):
    actual = fit_series(split_unsorted(SERIES.iloc[indices], 3), "numbers")
    assert_allclose(
        actual.interval(SERIES), fit_series(SERIES, "numbers").interval(SERIES), atol=1e-6
    )


@pytest.mark.slow
@pytest.mark.parametrize("max_gathered_rows", [0, 100])
def test_merges_clustered_rows(monkeypatch, max_gathered_rows):
    monkeypatch.setattr(row_table, "MAX_GATHERED_ROWS", max_gathered_rows)
    rng = np.random.default_rng(0)
    towns = rng.random((60, 3))[rng.integers(0, 60, 500)]
    x, y = np.c_[towns[:, :2], rng.random(500)], towns[:, 2] + np.sin(4 * towns[:, 0])
    actual, expected = fs.additive_model(da.from_array(x, (200, 3)), y), fs.additive_model(x, y)
    assert actual._model.residual_df + actual.df == pytest.approx(60)
    # Each cluster is represented by one of its rows, which need not be the same one as in memory.
    assert np.mean(((actual.predict(x) - expected.fitted) / expected.standard_error()) ** 2) < 1


def test_recognises_a_frequency_table():
    rng, x = np.random.default_rng(0), np.arange(60.0).repeat(2)
    events = rng.binomial(40, 0.2 + x[::2] / 100)
    options = {"y": np.tile([1, 0], 60), "weights": np.c_[events, 40 - events].ravel()}
    actual, expected = (
        fs.additive_model(each, **options, family="binomial", correlation=0)
        for each in (da.from_array(x, 25), x)
    )
    assert_allclose(actual.interval(x), expected.interval(x), atol=1e-6)


LAZY_VECTOR = da.from_array(D.a.to_numpy(), 300)
ONE_MISSING = np.where(np.arange(900) == 307, np.nan, 1.0)
INVALID_INPUTS = {
    "x has 900 rows but groups has 899": {"groups": np.arange(899)},
    "partition 1,.*groups has 1 missing value": {"groups": ONE_MISSING},
    "groups=0 is the only column": {"groups": 0},
    r"partition 1,.*y has 1 missing value \(first at row 7\)": {"y": ONE_MISSING},
    "partition 1,.*y is -1 at row 7": {
        "y": np.nan_to_num(ONE_MISSING, nan=-1),
        "family": "poisson",
    },
    "at least 2 rows": {"weights": 0 * LAZY_VECTOR},
    "times as large as most": {"weights": np.nan_to_num(ONE_MISSING, nan=1e20)},
    "x has 900 rows but y has 899": {"y": LAZY_VECTOR[1:]},
    "x has 5 partitions but y has 3": {"x": LAZY_TABLE.a, "y": dd.from_pandas(D.y, 3)},
    "y is in memory": {"x": LAZY_TABLE.a, "y": D.y},
    "x and y have different": {"x": LAZY_TABLE.a, "y": LAZY_TABLE.y.reset_index(drop=True)},
    "x has 3 dimensions": {"x": LAZY_VECTOR[:, None, None]},
    "pass a Dask array or dataframe": {"x": dask.delayed(X_ARRAY)},
    "x is constant": {"x": 0 * LAZY_VECTOR},
    "x has no column 'z'": {"x": LAZY_TABLE, "terms": [linear("z")]},
    "nan_policy": {"nan_policy": "skip"},
}


@pytest.mark.parametrize("message", INVALID_INPUTS)
def test_rejects_invalid_input(message):
    with pytest.raises((ValueError, TypeError), match=message):
        fs.additive_model(**{"x": LAZY_VECTOR, "y": LAZY_VECTOR} | INVALID_INPUTS[message])


@pytest.mark.slow
def test_rough_columns_share_one_pass_for_their_noise():
    rng, block_lengths = np.random.default_rng(0), []
    x = rng.random((150_000, 3))
    y = rng.normal(np.sin(40 * x).sum(axis=1))
    terms = [spline(j, k=50) for j in range(3)]
    lazy_x = record_block_lengths(da.from_array(x, (50_000, 3)), block_lengths)
    fit = fs.additive_model(lazy_x, y, terms=terms)
    assert (fit.term_table().df > 25).all()
    assert sum(block_lengths) <= 6 * len(x)
