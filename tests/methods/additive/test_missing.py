"""Missing predictors under nan_policy="indicator"."""

import io
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor
from tests.internals import row_table

ROW_COUNT = 400
MODELS = {
    "default": None,
    "by": [spline("a", by="g"), linear("b", by="g")],
    "multiplier": [spline("a", multiplier="b"), factor("g", by="subject")],
    "tensor": [tensor("a", "date", period=(1, None))],
    "isotropic": [tensor("a", "b", isotropic=True)],
    "random": [spline("a"), random("subject", slope="b"), random("g")],
}


def fit_with_indicators(x, y, **options):
    return fs.additive_model(x, y, nan_policy="indicator", **options)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def complete(rng):
    return pd.DataFrame(
        {
            "a": rng.random(ROW_COUNT),
            "b": rng.random(ROW_COUNT),
            "date": pd.Timestamp("2020") + pd.to_timedelta(rng.permutation(ROW_COUNT), "D"),
            "g": rng.choice(["u", "v", "w"], ROW_COUNT, p=[0.2, 0.5, 0.3]),
            "subject": rng.choice(list("abcdef"), ROW_COUNT),
        }
    )


@pytest.fixture
def x(complete, rng):
    return complete.mask(rng.random(complete.shape) < 0.15)


@pytest.fixture
def y(complete, x, rng):
    mean = np.sin(6 * complete.a) + complete.b + (complete.g == "v") + 2 * x.a.isna()
    return pd.Series(rng.normal(mean, 0.2), name="y")


def test_matches_mgcv():
    table = pd.read_csv(Path(__file__).parents[2] / "reference" / "families.csv")
    fit = fit_with_indicators(table, "gaussian", terms=[spline("incomplete", k=8), linear("b")])
    assert abs((fit.fitted - table.indicator_fit) / table.indicator_error).max() < 0.02
    assert fit.terms[-1] == "missing(incomplete)"


def test_lines_and_factors_match_least_squares(x, y):
    fit = fit_with_indicators(x, y, terms=[linear("a"), factor("g")])
    median = x.a.quantile(interpolation="lower")
    columns = [x.a.fillna(median), x.a.isna(), pd.get_dummies(x.g, dummy_na=True)]
    design = np.column_stack(columns).astype(float)
    coefficients = np.linalg.lstsq(design, y)[0]
    assert_allclose(fit.fitted, design @ coefficients, atol=1e-10)
    assert_allclose(fit.effect("missing(a)").estimate, [0, coefficients[1]])
    assert_allclose(fit.effect("g", at=[None]).estimate, coefficients[-1] - coefficients[2])
    assert "missing(a)" in fit.coef_table().name


@pytest.mark.parametrize("name", MODELS)
def test_every_term_keeps_its_rows_and_survives_saving(name, x, y):
    fit = fit_with_indicators(x, y, terms=MODELS[name])
    assert_allclose(fit.predict(x), fit.fitted, equal_nan=False, atol=1e-9)
    assert abs(fit.residuals[x.a.isna()].mean()) < 1e-6
    fit.save(file := io.BytesIO())
    loaded, points = fs.load(file), x.assign(a=3 * x.a - 1)
    assert loaded.summary() == fit.summary()
    for kind in "confidence", "prediction":
        expected = fit.interval(points, kind=kind)
        assert_allclose(loaded.interval(points, kind=kind), expected, equal_nan=False)
    assert np.isfinite(fit.sample_curves(points, size=3, rng=0)).all()
    assert all(np.isfinite(fit.effect(term).estimate).all() for term in fit.terms)


@pytest.mark.slow
@pytest.mark.parametrize("name", ["default", "by"])
def test_plots_each_term(name, x, y):
    fit = fit_with_indicators(x, y, terms=MODELS[name])
    assert len(fit.plot().child_axes) >= len(fit.terms)


def test_missing_rows_do_not_bend_an_interaction(rng):
    a, b = rng.random((2, 3000))
    truth = 4 * np.cos(6 * a) * (b - 0.5)
    x = np.column_stack([np.where(rng.random(3000) < 0.4, np.nan, a), b])
    fit = fit_with_indicators(x, rng.normal(truth, 0.2), terms=[tensor(0, 1)])
    assert_allclose(fit.predict([[0.5, 0.9], [np.nan, 0.9]]), [1.6 * np.cos(3), 0], atol=0.2)


def test_containers_give_one_fit(x, y):
    expected = fit_with_indicators(x, y).fitted
    assert_allclose(fit_with_indicators(pl.from_pandas(x), y.to_numpy()).fitted, expected)
    assert_allclose(fit_with_indicators(x.convert_dtypes(), y).fitted, expected)
    numbers = x[["a", "b"]]
    expected = fit_with_indicators(numbers, y).fitted
    masked = np.ma.masked_array(numbers.fillna(9), numbers.isna())
    for table in numbers.to_numpy(), masked, masked.tolist():
        fit = fit_with_indicators(table, y)
        assert_allclose(fit.predict(table), expected)
    assert fit.terms[-1] == "missing(x1)"


def test_single_column_predicts_the_mean_of_the_missing_rows(x, y):
    fit = fit_with_indicators(x.a.to_numpy(), y)
    assert fit.terms == ("spline(x)", "missing(x)")
    assert fit.predict(np.nan) == pytest.approx(y[x.a.isna()].mean())


@pytest.mark.slow
@pytest.mark.parametrize("max_gathered_rows", [0, 1000])
def test_partitions_give_the_fit_in_memory(x, y, max_gathered_rows, monkeypatch):
    monkeypatch.setattr(row_table, "MAX_GATHERED_ROWS", max_gathered_rows)
    x.loc[: ROW_COUNT // 2, ["b", "g"]] = None  # One partition has no value of these.
    table = dd.from_pandas(x.assign(y=y), npartitions=2)
    fit, expected = fit_with_indicators(table, "y"), fit_with_indicators(x, y)
    assert fit.terms == expected.terms
    assert_allclose(fit.predict(table).compute(), expected.fitted, atol=1e-5)


def test_complete_column_takes_a_typical_value_at_new_points(complete, y):
    terms = [spline("a"), factor("g"), random("subject")]
    fit = fit_with_indicators(complete, y, terms=terms)
    assert_array_equal(fit.fitted, fs.additive_model(complete, y, terms=terms).fitted)
    typical = {"a": complete.a.quantile(interpolation="lower"), "g": "v", "subject": "new"}
    assert fit.interval(dict.fromkeys(typical)) == fit.interval(typical)


def test_excluded_terms_need_no_columns(x, y):
    fit = fit_with_indicators(x, y, terms=[spline("a"), spline("b")])
    options = {"exclude_terms": ["spline(a)", "missing(a)"]}
    expected = fit.predict(x, **options)
    assert_allclose(fit.predict(x[["b"]], **options), expected, equal_nan=False)


@pytest.mark.parametrize("name", ["y", "weights", "offset", "groups"])
def test_skips_row_whose_other_input_is_missing(name, x, y, rng):
    inputs = {"y": y.to_numpy(copy=True), "weights": rng.uniform(1, 2, ROW_COUNT)}
    inputs |= {"offset": rng.random(ROW_COUNT), "groups": np.arange(ROW_COUNT) // 4.0}
    expected = fit_with_indicators(x[5:], **{key: values[5:] for key, values in inputs.items()})
    inputs[name][:5] = np.nan
    assert_allclose(fit_with_indicators(x, **inputs).fitted, np.r_[[np.nan] * 5, expected.fitted])


def test_rejects_column_without_values(x, y):
    with pytest.raises(ValueError, match="b is missing in every row"):
        fit_with_indicators(x.assign(b=np.nan), y)


@pytest.mark.parametrize("method", [fs.smoothing_spline, fs.loess, fs.linear_regression, fs.smooth])
def test_other_methods_reject_the_policy(method):
    with pytest.raises(ValueError, match=r"nan_policy.*'indicator'.*'omit'"):
        method(np.arange(9.0), np.arange(9.0), nan_policy="indicator")
