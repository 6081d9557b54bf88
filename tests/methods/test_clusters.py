"""Cluster-robust linear regression, against dense formulas and the analysis of cluster means."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import ttest_ind

import fastsmooth as fs


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    school = rng.integers(0, 15, 120)
    a, b = rng.normal(size=120), rng.normal(size=15)[school]
    y = a + rng.normal(size=15)[school] + rng.normal(size=120)
    return pd.DataFrame({"a": a, "school": [f"s{k}" for k in school], "b": b, "y": y})


def test_covariance_matches_dense_formula(table):
    w = np.random.default_rng(1).uniform(1, 4, len(table))
    fit = fs.linear_regression(table, "y", groups="school", weights=w)
    x = np.c_[np.ones(len(w)), table.a, table.b] * np.sqrt(w)[:, None]
    bread, meat = np.linalg.inv(x.T @ x), np.zeros((3, 3))
    for rows in table.groupby("school").indices.values():
        values, vectors = np.linalg.eigh(np.eye(len(rows)) - x[rows] @ bread @ x[rows].T)
        score = x[rows].T @ (vectors / np.sqrt(values)) @ vectors.T @ (fit.residuals * w**0.5)[rows]
        meat += np.outer(score, score)
    expected = bread @ meat @ bread
    assert_allclose(fit.coef_table().standard_error, np.sqrt(expected.diagonal()))
    assert_allclose(fit.coef_covariance, expected[1:, 1:])
    assert_allclose(fit.coef, fs.linear_regression(table[["a", "b"]], table.y, weights=w).coef)
    assert "from 15 groups" in fit.summary()


def test_covariance_of_wide_clusters_matches_dense_formula():
    rng, cluster = np.random.default_rng(0), np.arange(7).repeat([1, 5, 42, 45, 46, 47, 120])
    x, y = rng.normal(size=(len(cluster), 45)), rng.normal(size=len(cluster))
    fit, inverse = fs.linear_regression(x, y, groups=cluster, intercept=False), np.linalg.pinv(x)
    expected = np.zeros((45, 45))
    for rows in cluster == np.arange(7)[:, None]:
        values, vectors = np.linalg.eigh(np.eye(rows.sum()) - x[rows] @ inverse[:, rows])
        score = inverse[:, rows] @ (vectors / np.sqrt(values)) @ vectors.T @ fit.residuals[rows]
        expected += np.outer(score, score)
    assert_allclose(fit.coef_covariance, expected, atol=1e-14)


def test_balanced_arms_give_the_t_test_of_cluster_means():
    rng, cluster = np.random.default_rng(0), np.arange(6).repeat(20)
    y = rng.normal(size=6)[cluster] + rng.normal(size=120)
    fit = fs.linear_regression(cluster % 2, y, groups=cluster)
    means = y.reshape(6, 20).mean(axis=1)
    assert_allclose(
        [fit.coef_table().p[1], fit.f_pvalue], ttest_ind(means[::2], means[1::2]).pvalue
    )


@pytest.mark.slow
def test_tests_keep_their_size_with_unequal_clusters():
    rng, cluster = np.random.default_rng(0), np.arange(10).repeat([3, 3, 5, 5, 8, 8, 9, 20, 30, 60])
    p_values = []
    for _ in range(500):
        x, y = np.split(rng.normal(size=(10, 3))[cluster] + rng.normal(size=(151, 3)) / 2, [2], 1)
        fit = fs.linear_regression(x, y, groups=cluster)
        p_values.append([fit.coef_table().p[1], fit.f_pvalue])
    assert (np.mean(np.array(p_values) < 0.05, axis=0) <= 0.08).all()


def test_cluster_intercepts_keep_classical_errors(table):
    x = table[["a", "school"]]
    robust = fs.linear_regression(x, table.y, groups=table.school).coef_table()
    classical = fs.linear_regression(x, table.y).coef_table()
    assert_allclose(robust.standard_error[2:], classical.standard_error[2:], rtol=0.1)


def test_missing_label_is_an_error_or_omitted(table):
    table.loc[3, "school"] = None
    with pytest.raises(ValueError, match=r"groups.*row 3"):
        fs.linear_regression(table, "y", groups="school")
    fit = fs.linear_regression(table, "y", groups="school", nan_policy="omit")
    expected = fs.linear_regression(table.dropna(), "y", groups="school")
    assert_allclose(fit.interval(table), expected.interval(table))


def test_saved_fit_keeps_its_clusters(table):
    weights = np.arange(len(table)) % 7
    fit, file = fs.linear_regression(table, "y", groups="school", weights=weights), io.BytesIO()
    fit.save(file)
    assert fs.load(file).summary() == fit.summary()


def test_column_of_an_array_may_hold_the_groups(table):
    x = np.c_[table.a, pd.factorize(table.school)[0], table.b]
    expected = fs.linear_regression(table, "y", groups="school").interval(table)
    assert_allclose(fs.linear_regression(x, table.y, groups=1).interval(x[:, [0, 2]]), expected)


@pytest.mark.parametrize(
    ("options", "pattern"),
    [
        ({"groups": [1] * 120}, "groups has one label"),
        ({"groups": "town"}, "groups='town'"),
        ({"groups": "school", "covariance": "hc3"}, "covariance='hc3'"),
    ],
)
def test_rejects_invalid_groups(table, options, pattern):
    with pytest.raises(ValueError, match=pattern):
        fs.linear_regression(table.drop(columns="b"), "y", **options)
