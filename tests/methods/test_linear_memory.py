"""The memory of a linear regression, and its results when the design matrix has several chunks."""

import pickle
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.sklearn import LinearRegression
from tests.internals import linear_solve


@pytest.fixture
def small_chunks(monkeypatch):
    """Give a chunk 128 rows at any number of columns."""
    monkeypatch.setattr(linear_solve, "_MAX_CHUNK_ENTRIES", 1)


def measure_peak_bytes(function):
    tracemalloc.start()
    try:
        function()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def simulate_levels(row_count, level_count):
    """Return a table with a factor, y, and weights."""
    rng = np.random.default_rng(0)
    labels = pd.Categorical(np.arange(row_count) % level_count)
    table = pd.DataFrame({"g": labels, "x": rng.random(row_count)})
    return table, rng.normal(table.x), rng.uniform(1, 2, row_count)


@pytest.mark.slow
@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize("errors", ["classical", "hc3", "small clusters", "large clusters"])
def test_memory_does_not_grow_with_rows_times_levels(errors):
    level_count = 64

    def measure_fit(row_count):
        table, y, w = simulate_levels(row_count, level_count)
        options = {"covariance": errors}
        if "clusters" in errors:
            options = {
                "groups": np.arange(row_count) // (2 if "small" in errors else row_count // 2)
            }

        def fit_and_evaluate():
            fit = fs.linear_regression(table, y, weights=w, **options)
            return fit.leverage, fit.coef_table(), fit.interval(table, 0.9, "prediction")

        return measure_peak_bytes(fit_and_evaluate)

    measure_fit(300)  # This loads the compiled code.
    extra_bytes = measure_fit(3000) - measure_fit(1000)
    assert extra_bytes < 0.5 * 8 * 2000 * level_count


@pytest.mark.usefixtures("small_chunks")
@pytest.mark.parametrize(("n", "cluster_size"), [(9000, None), (1000, 3), (1000, 450)])
def test_chunks_match_dense_formulas(n, cluster_size):
    level_count = 40
    table, y, w = simulate_levels(n, level_count)
    table.loc[n - 1, "x"] = 1e3  # This row of the last chunk has a leverage above 0.9.
    design = np.column_stack([np.ones(n), np.eye(level_count)[table.g.cat.codes, 1:], table.x])
    q, r = np.linalg.qr(design * np.sqrt(w)[:, None])
    beta = np.linalg.solve(r, q.T @ (np.sqrt(w) * y))
    residuals, leverage = np.sqrt(w) * (y - design @ beta), (q**2).sum(axis=1)
    if cluster_size is None:
        fit = fs.linear_regression(table, y, weights=w, covariance="hc3")
        scores = q * (residuals / (1 - leverage))[:, None]
    else:
        fit = fs.linear_regression(table, y, weights=w, groups=np.arange(n) // cluster_size)
        scores = []
        for start in range(0, n, cluster_size):
            rows = slice(start, start + cluster_size)
            u, s, vt = np.linalg.svd(q[rows], full_matrices=False)
            scores.append((residuals[rows] @ u * s / np.sqrt(1 - s**2)) @ vt)
    covariance = np.transpose(scores) @ scores
    assert_allclose([fit.intercept, *fit.coef], beta, atol=1e-10)
    assert_allclose(fit.predict(table), design @ beta, atol=1e-9)
    assert_allclose(fit.leverage, leverage, 1e-9)
    assert_allclose(fit.standard_error(table) ** 2, (q @ covariance * q).sum(axis=1) / w, 1e-7)
    assert_array_equal(pickle.loads(pickle.dumps(fit)).coef_table().p, fit.coef_table().p)


def test_long_label_is_not_copied_to_every_row():
    labels = ["x" * 2000] + ["a", "b"] * 2000
    y = np.arange(len(labels))
    fs.linear_regression(labels[:9], y[:9]).predict(labels[:9])

    def fit_and_predict():
        fs.linear_regression({"g": labels}, y).predict({"g": labels})
        fs.linear_regression([[label] for label in labels], y).predict(labels)

    assert measure_peak_bytes(fit_and_predict) < 500 * len(labels)


def test_ragged_labels_are_an_error():
    with pytest.raises(ValueError, match="x is ragged"):
        fs.linear_regression([["a", "b"], ["a"], "b"], [1, 2, 3])


@pytest.mark.parametrize("rank", [10, 50])
def test_wide_table_needs_memory_in_proportion_to_its_size(rank):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(50, rank)) @ rng.normal(size=(rank, 3000)), rng.random(50)
    LinearRegression().fit(x[:, :2], y)
    assert measure_peak_bytes(lambda: LinearRegression().fit(x, y).predict(x)) < 5 * x.nbytes


@pytest.mark.parametrize("intercept", [True, False])
def test_wide_table_keeps_its_first_independent_columns(intercept):
    rng = np.random.default_rng(0)
    columns, y, indices = rng.normal(size=(20, 4)), rng.random(20), [70, 71, 150, 299]
    x = np.zeros((20, 300))
    for index, column in zip(indices, columns.T, strict=True):
        x[:, index:] += column[:, None]
    wide = LinearRegression(intercept=intercept).fit(x, y).result_
    expected = fs.linear_regression(x[:, indices], y, intercept=intercept)
    assert_array_equal(np.flatnonzero(wide.coef), indices)
    assert_allclose(wide.coef[indices], expected.coef)
    assert_allclose(wide.coef_covariance[np.ix_(indices, indices)], expected.coef_covariance)
    errors = wide.coef_table().standard_error
    assert_allclose(errors[errors > 0], expected.coef_table().standard_error)
    assert_allclose(wide.predict(x + 1), expected.predict(x[:, indices] + 1))
    assert_allclose(wide.f_statistic, expected.f_statistic)
