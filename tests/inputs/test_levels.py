"""Labels match the levels of a fit by value."""

import datetime as dt
import io
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth.terms import factor, random
from tests.internals import decode_names, encode_levels, factorise_labels

DATES = [dt.date(2020, 1, 1), dt.date(2020, 1, 2)]
ZONED = pd.date_range("2020", periods=2, tz="Europe/Paris")
NANOSECONDS = pd.Timestamp("2020") + pd.to_timedelta([0, 1], "ns")
ZONED_NANOSECONDS = NANOSECONDS.tz_localize("Asia/Tokyo")
# Each list holds the same two values in different types and libraries.
EQUIVALENT_COLUMNS = {
    "decimals": [
        [0.1, 0.3],
        np.float32([0.1, 0.3]),
        np.float16([0.1, 0.3]),
        pl.Series([0.1, 0.3], dtype=pl.Float32),
        [Decimal("0.1"), Decimal("0.3")],
    ],
    "thirds": [[1 / 3, 2 / 3], np.float32([1 / 3, 2 / 3])],
    "booleans": [[False, True], [0, 1], [0.0, 1.0], pd.array([False, True]), pa.array([0, 1])],
    "dates": [
        DATES,
        np.array(DATES, "M8[D]"),
        pd.to_datetime(DATES).as_unit("ns"),
        list(pd.to_datetime(DATES)),
        pl.Series(DATES),
        pa.array(DATES),
        pd.Series(DATES, dtype="date32[pyarrow]"),
    ],
    "zoned": [
        ZONED,
        ZONED.tz_convert("dateutil/Asia/Tokyo"),
        list(ZONED.to_pydatetime()),
        pl.Series(ZONED.to_series()),
        pa.array(ZONED),
    ],
    "nanoseconds": [NANOSECONDS, list(NANOSECONDS), pl.Series(NANOSECONDS.to_numpy())],
    "zoned nanoseconds": [ZONED_NANOSECONDS, pl.Series(ZONED_NANOSECONDS.to_series())],
    "durations": [pd.to_timedelta([1, 2], "ns"), list(pd.to_timedelta([1, 2], "ns"))],
    "text": [
        ["a", "a\0"],
        pd.Series(["a", "a\0"]),
        pl.Series(["a", "a\0"]),
        pa.array(["a", "a\0"], pa.string_view()),
        pd.Series(pd.arrays.ArrowExtensionArray(pa.array(["a", "a\0"], pa.string_view()))),
    ],
}


def find_codes(levels_column, labels):
    levels = factorise_labels(levels_column, "x")[1]
    return encode_levels(levels, labels, "x_new", allow_new=True).tolist()


def save_and_load(fit):
    file = io.BytesIO()
    fit.save(file)
    file.seek(0)
    return fs.load(file)


@pytest.mark.parametrize("kind", EQUIVALENT_COLUMNS)
def test_equal_values_match_in_any_type(kind):
    for fitted in EQUIVALENT_COLUMNS[kind]:
        for new in EQUIVALENT_COLUMNS[kind]:
            assert find_codes(fitted, new) == [0, 1], (fitted, new)


@pytest.mark.parametrize("kind", EQUIVALENT_COLUMNS)
def test_levels_survive_saving(kind):
    columns = EQUIVALENT_COLUMNS[kind]
    x = {"g": pd.Series(columns[0]).repeat(2).array}
    fit = save_and_load(fs.additive_model(x, [0, 2, 8, 10], terms=[factor("g")]))
    for new in columns:
        assert_allclose(fit.predict({"g": new}), [1, 9])


@pytest.mark.parametrize(
    ("levels", "label"),
    [
        ([2, 3], "3"),
        ([2.0, 3.0], "3"),
        (["2", "3"], 3),
        (np.float32([0.1, 0.3]), "0.3"),
        ([False, True], "True"),
        (["a", "b"], b"a"),
        (["2020-01-01", "2020-01-02"], DATES[0]),
        (ZONED, DATES[0]),
        (DATES, ZONED[0]),
        (pd.period_range("2020", periods=2, freq="M"), "2020-01"),
    ],
)
def test_rejects_known_level_in_another_type(levels, label):
    with pytest.raises(TypeError, match="x_new has the level"):
        find_codes(levels, [label])


@pytest.mark.parametrize(
    ("levels", "label"),
    [
        ([2, 3], "new"),
        (["2", "3"], "03"),
        ([0.1, 0.3], 0.3 + 1e-12),
        ([0.0, 0.5], 0.5 + 1e-12),
        (np.float32([1, 2**24]), 2**24 + 1),
        (DATES, NANOSECONDS[1]),
    ],
)
def test_different_value_is_a_new_level(levels, label):
    assert find_codes(levels, [label]) == [2]


def test_iso_text_matches_date_levels():
    assert find_codes(DATES, ["2020-01-02", "20200101", "2020-01-03"]) == [1, 0, 2]


def test_random_effect_never_takes_a_known_level_for_a_new_one():
    rng = np.random.default_rng(0)
    k = rng.integers(0, 4, 100)
    y = k + rng.normal(0, 0.1, 100)
    fit = fs.additive_model({"k": np.float32(k / 10)}, y, terms=[random("k")])
    assert fit.predict({"k": 0.3}) == fit.predict({"k": np.float32(0.3)}) == pytest.approx(3, 0.05)
    with pytest.raises(TypeError, match=r"column 'k'.*'0\.3'"):
        fit.predict({"k": "0.3"})


def test_version_1_levels_match_what_they_were_made_from():
    """Those files hold polars' zoned times as naive UTC, and all times to the microsecond."""
    stored = [{"datetime": [f"{day}T23:00:00", None]} for day in ("2019-12-31", "2020-01-01")]
    levels = decode_names(stored, "levels")
    naive = ZONED.tz_convert(None)
    for labels in naive, naive + pd.Timedelta(1, "ns"), pl.Series(ZONED.to_series()):
        assert encode_levels(levels, labels, "x_new", truncate=True).tolist() == [0, 1]


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame,
        pl.from_pandas,
        pa.Table.from_pandas,
        pa.RecordBatch.from_pandas,
        xr.Dataset.from_dataframe,
        lambda table: pa.Table.from_pandas(table).to_pandas(types_mapper=pd.ArrowDtype),
    ],
)
def test_ordered_categories_keep_their_order(convert):
    labels = pd.Categorical(["low", "high"] * 3, ["low", "high"], ordered=True)
    table = pd.DataFrame({"g": labels})
    if convert is pl.from_pandas:  # polars declares an order with an Enum.
        x = convert(table).cast(pl.Enum(labels.categories))
    else:
        x = convert(table)
    fit = fs.linear_regression(x, [0, 9] * 3)
    assert fit.coef_table().name == ("(Intercept)", "ghigh")
    assert_allclose(fit.coef, [9])
