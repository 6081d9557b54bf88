import calendar
import json
import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests.internals import read_sample

from ..conftest import read_data

R = json.loads((Path(__file__).parents[1] / "reference" / "contrasts.json").read_text())
LABELS = ["fig", "pear", None, "apple", "fig", "pear", "apple"]
Y = np.array([2.0, 7, 100, 0, 4, 9, 2])
CONTAINERS = {
    "list": list,
    "list with NaN": lambda v: [item or np.nan for item in v],
    "objects": lambda v: np.array(v, object),
    "masked": lambda v: np.ma.masked_equal([item or "?" for item in v], "?"),
    "strings": lambda v: np.array(v, np.dtypes.StringDType(na_object=None)),
    "pandas": pd.Series,
    "pandas objects": lambda v: pd.Series(v, dtype=object),
    "pandas array": lambda v: pd.array(v, dtype="string"),
    "pandas index": pd.Index,
    "categorical": pd.Categorical,
    "polars": pl.Series,
    "polars categorical": lambda v: pl.Series(v, dtype=pl.Categorical),
    "polars enum": lambda v: pl.Series(v, dtype=pl.Enum(["apple", "fig", "kiwi", "pear"])),
    "arrow": lambda v: pa.chunked_array([v]),
    "arrow dictionary": lambda v: pa.chunked_array([v]).dictionary_encode(),
    "xarray": lambda v: xr.DataArray(np.array(v, object)),
}


@pytest.mark.parametrize("model", R)
def test_contrasts_equal_r(model):
    air, expected = pd.DataFrame(read_data("airquality")), R[model]
    months = list(calendar.month_abbr)[1:]
    air["Season"] = pd.Categorical.from_codes(air["Month"].astype(int) - 1, months)
    air["Part"] = np.array(["early", "middle", "late", "late"])[(air["Day"].astype(int) - 1) // 10]
    fit = fs.linear_regression(
        air[["Part", "Wind", "Season"]],
        air["Ozone"],
        intercept=model != "no_intercept",
        weights=air["Day"] if model == "weighted" else None,
        nan_policy="omit",
    )
    fit = pickle.loads(pickle.dumps(fit))
    table = fit.coef_table()
    assert list(table.name) == expected["name"]
    assert_allclose(table.estimate, expected["estimate"], 1e-11)
    assert_allclose(table.standard_error, expected["standard_error"], 1e-11)
    frame = pl.DataFrame({"Season": ["Sep", "May"], "Wind": [20, 5], "Part": ["late", "early"]})
    for new in frame, [["late", 20, "Sep"], ["early", 5, "May"]]:
        assert_allclose(fit.predict(new), expected["prediction"], 1e-11)
        assert_allclose(fit.interval(new)[0], expected["lower"], 1e-9)
    assert fit.predict(["late", 20, "Sep"]) == pytest.approx(expected["prediction"][0])


@pytest.mark.parametrize("container", CONTAINERS)
def test_every_container_of_labels_gives_the_group_means(container):
    labels = CONTAINERS[container](LABELS)
    fit = fs.linear_regression(labels, Y, nan_policy="omit")
    assert fit.coef_table().name == ("(Intercept)", "xfig", "xpear")
    assert_allclose([fit.intercept, *fit.coef], [1, 2, 7])
    assert_allclose(fit.predict(labels), [3, 8, np.nan, 1, 3, 8, 1])
    assert fit.predict("pear") == pytest.approx(8)
    with pytest.raises(ValueError, match=r"x has 1 missing value \(first at row 2\)"):
        fs.linear_regression(labels, Y)
    with pytest.raises(TypeError, match="additive_model"):
        fs.local_polynomial(labels, Y)


def test_level_of_excluded_rows_is_dropped():
    frame = pd.DataFrame({"fruit": ["a", "b", "c", "c", "d", "d", "d"]})
    y, w = [np.nan, 5, 1, 3, 6, 8, 0], [1, 0, 1, 1, 1, 1, 0]
    fit = fs.linear_regression(frame, y, weights=w, nan_policy="omit")
    assert fit.coef_table().name == ("(Intercept)", "fruitd")
    assert_allclose(fit.fitted, [np.nan, np.nan, 2, 2, 7, 7, 7])
    with pytest.raises(ValueError, match=r"column 'fruit' has the level 'b'.*'c', 'd'"):
        fit.predict(frame[1:])


def test_listed_numeric_columns_are_factors():
    frame = pd.DataFrame({"u": [0.5, 0.1, 0.2], "id": [2**60 + 1, 2**60, 2**60 + 1]})
    for factors in ["id"], [1]:
        sample = read_sample(frame, [1, 2, 3], None, "raise", factors)
        assert [axis.levels for axis in sample.predictors.axes] == [(), (2**60, 2**60 + 1)]
        assert_array_equal(sample.x, [[0.5, 1], [0.1, 0], [0.2, 1]])
        assert_array_equal(sample.predictors.encode(frame)[0], sample.x)


@pytest.mark.parametrize(
    ("x", "message"),
    [
        ([1.5, "n/a", 2.5, 3.5], "mixes"),
        (pd.Series([1.5, "n/a", 2.5, 3.5]), "mixes"),
        (pd.DataFrame({"u": [1, 2, 3, 5], "g": "a"}), "'ga' is constant"),
        (pd.DataFrame({"g": list("aabb"), "h": list("ccdd")}), "'hd' follows from column 'gb'"),
        (np.arange(1001).astype(str), "1,001 levels"),
    ],
)
def test_rejects_invalid_labels(x, message):
    with pytest.raises((TypeError, ValueError), match=message):
        fs.linear_regression(x, np.arange(len(x)) ** 2)


@pytest.mark.parametrize("container", [np.asarray, pd.Series, pl.Series])
@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        ([-3, 0, 7], np.int8),
        ([0, 1, 260], np.int64),  # The range is just within the table that ranks six rows.
        ([0, 1, 263], np.int64),
        ([-(2**63), 0, 2**63 - 1], np.int64),
        ([2**63 - 3, 2**63 - 2, 2**63 - 1], np.int64),
        ([0, 2**63, 2**64 - 1], np.uint64),
    ],
)
def test_integer_groups_are_sorted_at_any_range(container, values, dtype):
    ranks = np.array([2, 0, 1, 2, 0, 1])
    labels = container(np.array(values, dtype)[ranks])
    result = fs.smooth([0, 0, 0, 1, 1, 1], ranks, groups=labels, at=0.5, full_output=True)
    assert_allclose(result.values, [0, 1, 2])
    assert result.groups.tolist() == values


def test_polars_objects_are_group_labels():
    labels = pl.Series(["b", "a", None, "b", "a"], dtype=pl.Object)
    result = fs.smooth([0, 0, 0, 1, 1], [2, 1, 9, 2, 1], groups=labels, at=0.5, full_output=True)
    assert_allclose(result.values, [1, 2])
    assert list(result.groups) == ["a", "b"]
