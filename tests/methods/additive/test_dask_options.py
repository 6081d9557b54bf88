"""`quantile`, `groups` and `time_column` on Dask, compared with the same rows in memory."""

from itertools import pairwise

import dask
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pytest
from distributed import Client, LocalCluster
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline
from tests.internals import partition_schema, row_partitions, row_table

from .models import D, X, assert_fits_close
from .test_dask import SERIES, record_block_lengths

pytestmark = pytest.mark.slow
# Under GEE, partitions give the sandwich the working model at the fit, and not one step before it.
GEE_TOLERANCE = 0.01


@pytest.fixture(autouse=True)
def keep_partitions(monkeypatch):
    monkeypatch.setattr(row_table, "MAX_GATHERED_ROWS", 0)
    with dask.config.set(scheduler="synchronous"):
        yield


def split_unevenly(table):
    """Return six partitions, of which two are empty and one has a single row."""
    boundaries = [0, 0, 1, 70, 70, 410, len(table)]
    frames = [table[start:stop] for start, stop in pairwise(boundaries)]
    return dd.from_map(frames.__getitem__, range(len(frames)), meta=table[:0])


def fit_table(table, columns, y, options):
    vectors = {key: table[options[key]] for key in ("weights", "offset") if key in options}
    return fs.additive_model(table[columns], table[y], **options | vectors)


def assert_matches_in_memory(table, columns, y, options, tolerance):
    actual, expected = (fit_table(t, columns, y, options) for t in (split_unevenly(table), table))
    if tolerance < GEE_TOLERANCE:
        assert_fits_close(actual, expected, table.dropna(), tolerance)
    assert_allclose(actual.predict(table), expected.predict(table), atol=1e-6)
    assert_allclose(actual.standard_error(table), expected.standard_error(table), rtol=tolerance)
    for name in "correlation", "log_likelihood", "aic":
        assert getattr(actual, name) == pytest.approx(getattr(expected, name), rel=tolerance)
    return expected


QUANTILE_MODELS = {
    "defaults": (["a", "g", "few"], "amount", {"quantile": 0.9}),
    "weights": (X, "y", {"quantile": 0.2, "terms": [spline("a")], "weights": "w", "offset": "o"}),
    "ties": (X, "count", {"quantile": 0.75, "terms": [factor("g"), factor("few")]}),
    "random": (X, "y", {"quantile": 0.5, "terms": [spline("a"), random("id")]}),
    "monotone": (X, "y", {"quantile": 0.99, "terms": [spline("a", monotone="decreasing")]}),
}


@pytest.mark.parametrize("name", QUANTILE_MODELS)
def test_quantile_matches_in_memory_fit(name):
    assert_matches_in_memory(D, *QUANTILE_MODELS[name], 1e-7)


def test_quantile_of_a_series_matches_in_memory_fit():
    expected = assert_matches_in_memory(SERIES, ["u", "day"], "y", {"quantile": 0.8}, GEE_TOLERANCE)
    assert expected.correlation > 0.3


def test_quantile_of_repeated_rows_matches_single_rows():
    model = QUANTILE_MODELS["weights"]
    actual = fit_table(split_unevenly(D.iloc[np.arange(1800) % 900]), *model)
    assert_allclose(actual.interval(D), fit_table(D, *model).interval(D), atol=1e-6)


def test_large_quantile_takes_few_passes_and_ignores_order_and_units():
    rng, block_lengths = np.random.default_rng(0), []
    x = rng.random(90_000)
    y = np.sin(6 * x) + (1 + x) * rng.standard_t(2, len(x))
    lazy = record_block_lengths(da.from_array(x, ((50_000, 0, 30_000, 10_000),)), block_lengths)
    actual = fs.additive_model(lazy, y, quantile=0.9, correlation=0)
    assert sum(block_lengths) <= 20 * len(x)
    expected = fs.additive_model(3 * x[::-1] + 5, 7 * y[::-1] - 2, quantile=0.9, correlation=0)
    assert_allclose(7 * np.array(actual.interval(x)) - 2, expected.interval(3 * x + 5), atol=1e-5)
    assert 7 * actual.null_deviance == pytest.approx(expected.null_deviance, rel=1e-6)
    assert np.mean(expected.residuals < 0) == pytest.approx(0.9, abs=0.001)


SUBJECTS = D.assign(
    subject=D.id.astype(str).mask(D.b > 0.95).mask(D.id == 3),
    y=(D.y + np.sin(D.id)).mask(D.id == 5),
    ward=D.id // 2,
)
GROUP_OPTIONS = {"groups": "subject", "nan_policy": "omit"}
GROUP_MODELS = {
    "defaults": (["a", "subject", "g"], "y", GROUP_OPTIONS, 1e-7),
    "counts": (["a", "subject"], "count", GROUP_OPTIONS | {"family": "poisson"}, GEE_TOLERANCE),
    "quantile": (["a", "subject"], "y", GROUP_OPTIONS | {"quantile": 0.7}, GEE_TOLERANCE),
    "own intercepts": (X, "y", {"groups": "id", "terms": [spline("a"), random("id")]}, 1e-7),
    "nested levels": (["a", "id", "ward"], "y", {"groups": "ward", "terms": [random("id")]}, 1e-7),
    "crossed levels": (X, "y", {"groups": "id", "terms": [linear("a"), random("few")]}, 1e-7),
}


@pytest.mark.parametrize("name", GROUP_MODELS)
def test_groups_match_in_memory_fit(name):
    columns, y, options, tolerance = GROUP_MODELS[name]
    assert_matches_in_memory(SUBJECTS, columns, y, options | {"nan_policy": "omit"}, tolerance)


@pytest.mark.parametrize("order", ["step", "id"])
def test_groups_form_series_along_an_unused_time_column(order):
    options = {"terms": [linear("u")], "groups": "id", "time_column": "day"}
    table = SERIES.sort_values(order).assign(panel=lambda rows: rows.panel - rows.id / 3)
    expected = assert_matches_in_memory(table, ["w", "day", "u", "id"], "panel", options, 1e-6)
    assert expected.correlation > 0.4


def test_unused_time_column_orders_a_single_series():
    table = SERIES.assign(day=SERIES.day.mask(SERIES.w > 1.9))
    options = {"terms": [spline("u")], "time_column": "day", "nan_policy": "indicator"}
    assert assert_matches_in_memory(table, ["day", "u"], "y", options, 1e-6).correlation > 0.4


@pytest.mark.parametrize("max_gathered_rows", [0, 1000])
def test_groups_may_be_labels_in_any_container(monkeypatch, max_gathered_rows):
    monkeypatch.setattr(row_table, "MAX_GATHERED_ROWS", max_gathered_rows)
    x, y, labels = D.a.to_numpy(), (D.y + np.sin(D.id)).to_numpy(), D.id.to_numpy()
    expected, lazy = fs.additive_model(x, y, groups=labels), split_unevenly(D.assign(y=y))
    for actual in (
        fs.additive_model(da.from_array(x, 400), y, groups=[f"{k:02}" for k in labels]),
        fs.additive_model(da.from_array(x, 400), y, groups=da.from_array(labels, 250)),
        fs.additive_model(lazy.a, lazy.y, groups=lazy.id.astype("category")),
        fs.additive_model(lazy, "y", terms=[spline("a")], groups="id"),
    ):
        assert_allclose(actual.interval(D[["a"]]), expected.interval(x), atol=1e-7)


def test_shuffle_gives_the_same_fit_on_every_scheduler(monkeypatch):
    inputs = split_unevenly(SUBJECTS), *GROUP_MODELS["defaults"][:3]
    expected = fit_table(*inputs).interval(D)
    with dask.config.set(scheduler="threads"):
        assert_array_equal(fit_table(*inputs).interval(D), expected)
        monkeypatch.setattr(row_partitions, "_ROWS_PER_SHUFFLED_TASK", 500)  # This uses the disk.
        assert_allclose(fit_table(*inputs).interval(D), expected, atol=1e-9)
    options = {"host": "127.0.0.1", "dashboard_address": None, "protocol": "tcp"}
    options["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=2, threads_per_worker=1, **options) as cluster, Client(cluster):
        assert_allclose(fit_table(*inputs).interval(D), expected, atol=1e-9)


def test_rejects_a_group_that_no_task_can_hold(monkeypatch):
    monkeypatch.setattr(partition_schema, "_MAX_GROUP_SIZE", 200)
    x = da.from_array(D.a.to_numpy(), 100)
    with pytest.raises(ValueError, match=r"groups has a label with 300 rows.*limit is 200"):
        fs.additive_model(x, D.y.to_numpy(), groups=D.g.to_numpy())
