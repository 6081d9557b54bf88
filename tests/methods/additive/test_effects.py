"""What an effect means: group differences, names, points, and which columns `by` accepts."""

import io

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from fastsmooth.terms import factor, linear, random, spline, tensor


def simulate_groups():
    """Return a table whose groups differ in a skewed x, and y."""
    rng = np.random.default_rng(0)
    g = rng.integers(1, 4, 300)
    table = pd.DataFrame({"x": rng.gamma(g + 1), "z": rng.normal(size=300), "g": g})
    return table, g * np.sin(table.x) + table.z + rng.normal(0, 0.3, 300)


TABLE, Y = simulate_groups()


@pytest.mark.parametrize(
    "terms",
    [
        [spline("x", by="g", k=4)],
        [spline("x", by="g", k=30)],
        [spline("x", by="g", period=7)],
        [spline("x", by="g", monotone="increasing")],
        [spline("x", by="g"), spline("x")],
        [linear("x", by="g")],
        [tensor("x", "z", by="g")],
        [tensor("x", "z", by="g", main_effects=False)],
        [tensor("x", "z", by="g", k=5, isotropic=True)],
    ],
)
def test_factor_effect_is_mean_difference_of_predictions(terms):
    weights = 1 + np.arange(len(Y)) % 4
    fit = fs.additive_model(TABLE, Y, terms=terms, weights=weights)
    means = np.average([fit.predict(TABLE.assign(g=g)) for g in (1, 2, 3)], 1, weights)
    assert_allclose(fit.effect("g").estimate, means - means[0], atol=1e-8)


@pytest.mark.parametrize("is_time", [False, True])
def test_two_periods_have_their_own_names_and_effects(is_time):
    hours = np.arange(24 * 56)
    y = np.sin(np.pi * hours / 12) + 3 * np.cos(np.pi * hours / 84)
    y += np.random.default_rng(0).normal(0, 0.3, len(y))
    unit = np.timedelta64(1, "h") if is_time else 1
    terms = [spline(0, period=24 * unit), spline(0, period=168 * unit)]
    fit = fs.additive_model(hours * unit, y, terms=terms)
    fit.save(file := io.BytesIO())
    for each in fit, fs.load(file):
        periods = [name.partition("period=")[2] for name in each.terms]
        assert periods == (["1D)", "7D)"] if is_time else ["24)", "168)"])
        ranges = [np.ptp(each.effect(term).estimate) for term in (*terms, *each.terms)]
        assert_allclose(ranges, [2, 6, 2, 6], atol=0.15)
    with pytest.raises(ValueError, match="no term matches"):
        fit.effect(spline(0, period=12 * unit))


@pytest.mark.parametrize("at", [2.0, [2], [2, 3], (2, 3), [2, 3, 1], [[2], [3]], {"x": [2, 3]}])
@pytest.mark.parametrize("term", [spline("x", by="g"), spline("x", multiplier="z", by="g")])
def test_values_of_first_column_are_crossed_with_levels(term, at):
    fit = fs.additive_model(TABLE, Y, terms=[term])
    values = np.ravel(at["x"] if isinstance(at, dict) else at)
    points = {"x": np.tile(values, 3), "z": 1, "g": np.repeat([1, 2, 3], len(values))}
    effect = fit.effect(term, at=at)
    assert_array_equal([effect.at[0], effect.at[-1]], [points["x"], points["g"]])
    assert_allclose(effect.estimate, fit.effect(term, at=points).estimate)
    assert_allclose(effect.estimate, fit.effect(term, at=effect.at).estimate)


def test_rows_and_mixed_pairs_are_points():
    fit = fs.additive_model(TABLE.astype({"g": str}), Y, terms=[spline("x", by="g")])
    expected = fit.effect("x", at={"x": 2.0, "g": "3"}).estimate
    assert fit.effect("x", at=[2.0, "3"]).estimate == expected
    assert_array_equal(fit.effect("x", at=[[2.0, "3"]]).estimate, [expected])


@pytest.mark.parametrize("by", [TABLE.z, TABLE.g / 2, (20 + 10 * TABLE.x).round(), TABLE.index])
@pytest.mark.parametrize(
    "term", [spline("x", by="g"), linear("x", by="g"), tensor("x", "z", by="g")]
)
def test_rejects_numeric_by(term, by):
    with pytest.raises(ValueError, match=r"by=g.*multiplier='g'"):
        fs.additive_model(TABLE.assign(g=by), Y, terms=[term])


@pytest.mark.parametrize(
    ("by", "others"),
    [
        (TABLE.g > 1, []),
        (TABLE.g + 2000.0, []),
        (TABLE.index % 50, []),
        ((TABLE.g / 2).astype("category"), []),
        (TABLE.g / 2, [factor("g")]),
        (TABLE.g / 2, [random("g")]),
    ],
)
def test_accepts_codes_and_declared_labels(by, others):
    actual, expected = (
        fs.additive_model(TABLE.assign(g=labels), Y, terms=[linear("x", by="g"), *others]).fitted
        for labels in (by, by.astype(str))
    )
    assert_allclose(actual, expected, atol=1e-6)
