import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

import fastsmooth as fs
from tests.internals import Table, make_coefficient_table


@pytest.mark.parametrize(
    ("table_type", "fields"),
    [
        (fs.CoefficientTable, "name estimate standard_error t p lower upper"),
        (fs.TermTable, "name df reference_df statistic p"),
        (fs.Effect, "at estimate standard_error lower upper"),
    ],
)
def test_tables_are_named_tuples(table_type, fields):
    columns = {name: [index] for index, name in enumerate(fields.split())}
    table = table_type(**columns)
    assert table._fields == table_type.__match_args__ == tuple(columns)
    assert [*table] == list(columns.values())
    assert table[-1] == getattr(table, table._fields[-1])
    assert table._asdict() == columns
    for copy in pickle.loads(pickle.dumps(table)), table._replace():
        assert (type(copy), copy) == (table_type, table)


def test_declared_columns_print_as_rows():
    class Columns(NamedTuple):
        name: tuple
        height: list

    class Peaks(Table, Columns):
        pass

    assert repr(Peaks(("a", "bcd"), [1 / 3, 20])) == "       height\na    0.333333\nbcd        20"


@pytest.mark.parametrize(
    ("at", "row_count", "headings"),
    [
        (None, 1, []),
        (0.5, 1, ["at"]),
        ((1, 2), 2, ["at"]),
        ((0, np.arange(3)), 3, ["at_0", "at_1"]),
        ([[1, "a"], [2, "b"]], 2, ["at_0", "at_1"]),
        ({"dose": [1, 2], "lower": "a"}, 2, ["dose", "at_lower"]),
        (pd.DataFrame({"dose": [1, 2]}, index=[7, 9]), 2, ["dose"]),
        ([], 0, ["at"]),
    ],
)
def test_effect_has_a_row_for_each_point(at, row_count, headings):
    effect = fs.Effect(at, *np.ones((4, row_count)))
    frame = effect.to_frame()
    assert (
        [*frame.columns] == repr(effect).splitlines()[0].split() == [*headings, *effect._fields[1:]]
    )
    assert len(frame) == effect._repr_html_().count("<tr>") - 1 == row_count


def test_long_table_is_abridged_and_shows_dates():
    days = np.arange("2024-01-01", "2025-01-01", dtype="M8[D]").astype("M8[ns]")
    lines = repr(fs.Effect(days, *np.ones((4, 366)))).splitlines()
    assert len(lines) < 30
    assert (lines[-2].split()[0], lines[-1]) == ("2024-12-31", "[366 rows]")


def test_names_are_escaped():
    name = "<b>a\nb\x1b[2J"
    fit = fs.linear_regression({name: [0, 1, 2, 3]}, [1, 3, 4, 8])
    for text in fit.summary(), repr(fit.coef_table()):
        assert r"<b>a\nb\x1b[2J" in text
    for markup in fit._repr_html_(), fit.coef_table()._repr_html_():
        assert r"&lt;b&gt;a\nb\x1b[2J" in markup
    assert fit.coef_table().to_frame()["name"][1] == name


def test_infinite_residual_df_gives_z_tests():
    estimates = np.array([0.5, -3.0, 30.0])
    table = make_coefficient_table(tuple("abc"), estimates, np.ones(3), np.inf)
    assert_allclose(table.p, 2 * stats.norm.sf(abs(estimates)), rtol=1e-12)
    assert_allclose([table.lower, table.upper], stats.norm.interval(0.95, estimates))


def test_effect_keeps_trailing_nuls_in_levels():
    levels = ["a", "a\0", "b\0\0"]
    y = np.tile([0.0, 1, 5], 4) + np.repeat([-0.1, 0.1], 6)
    fit = fs.additive_model(np.array(levels * 4, object), y)
    effect = fit.effect(0)
    assert effect.at.tolist() == levels
    assert_allclose(effect.estimate, [0, 1, 5], atol=1e-8)
    assert_allclose(fit.effect(0, effect.at).estimate, effect.estimate)
