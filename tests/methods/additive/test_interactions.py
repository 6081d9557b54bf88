"""Interactions, varying coefficients and isotropic surfaces."""

import io
from itertools import permutations
from pathlib import Path

import dask
import dask.dataframe as dd
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth.sklearn import AdditiveRegressor
from fastsmooth.terms import factor, linear, spline, tensor

D = pd.read_csv(Path(__file__).parents[2] / "reference" / "interactions.csv")
X = D[["a", "b", "z", "hour", "f", "g"]]
# For each response: the terms, and the largest difference from mgcv in its standard errors.
MODELS = {
    "curves": ([spline("a", k=8, by="g")], 0.02),
    "varying": ([spline("a", k=8, multiplier="z")], 0.02),
    "counts": ([spline("a", k=8, multiplier="z")], 0.02),
    "slopes": ([linear("a", by="g")], 0.001),
    "cells": ([factor("f", by="g", reference="v")], 0.001),
    "cycle": ([tensor("a", "hour", k=6, period=(None, 24))], 0.02),
    "surfaces": ([tensor("a", "b", k=5, by="g")], 0.02),
    # mgcv sums the roughness over constrained coefficients, and not over the knots.
    "pure": ([spline("a", k=8), spline("b", k=8), tensor("a", "b", k=5, main_effects=False)], 0.5),
    # The two bases are different approximations to one thin-plate spline.
    "terrain": ([tensor("a", "b", isotropic=True)], 0.5),
}
NEW_TERMS = [
    spline("a", multiplier="z"),
    spline("hour", multiplier="z", period=24, by="g"),
    linear("a", by="g"),
    factor("f", by="g", reference="w"),
    tensor("hour", "a", period=(24, None), by="g"),
    tensor("a", "hour", period=(1, 24)),
    tensor("a", "b", main_effects=False),
    tensor("a", "b", isotropic=True),
    tensor("a", "b", k=6, isotropic=True, by="g"),
]
each_new_term = pytest.mark.parametrize("term", NEW_TERMS, ids=lambda term: term.title())


def reload_fit(fit):
    fit.save(file := io.BytesIO())
    return fs.load(file)


@pytest.mark.parametrize("name", MODELS)
def test_matches_mgcv(name):
    terms, tolerance = MODELS[name]
    family = "poisson" if name == "counts" else "gaussian"
    fit = fs.additive_model(X, D[name], terms=terms, family=family)
    errors = D[f"{name}_error"]
    assert abs((fit.fitted - D[f"{name}_fit"]) / errors).max() < tolerance
    assert np.median(fit.standard_error() / errors) == pytest.approx(1, abs=0.1)


def test_group_difference_matches_mgcv():
    fit = fs.additive_model(X, D.curves, terms=MODELS["curves"][0])
    assert_allclose(fit.effect("g").estimate, [0, D.curves_difference[0]], atol=1e-3)


@each_new_term
def test_effects_add_up_beyond_the_data_and_survive_saving(term):
    weights = 1 + np.arange(len(D)) % 3
    fit = fs.additive_model(X, D.pure + D.cycle, terms=[term], weights=weights)
    points = X[:40].assign(a=3 * X.a - 1, b=2 * X.b - 0.5, hour=X.hour + 100)
    effects = [fit.effect(name, at=points).estimate for name in fit.terms]
    assert_allclose(fit.intercept + sum(effects), fit.predict(points), atol=1e-9)
    loaded = reload_fit(fit)
    assert loaded.summary() == fit.summary()
    assert_allclose(loaded.interval(points), fit.interval(points), atol=1e-12)
    assert_allclose(loaded.effect(term).upper, fit.effect(term).upper, atol=1e-12)


@pytest.mark.parametrize("term", NEW_TERMS[:3] + NEW_TERMS[4:], ids=lambda term: term.title())
def test_derivatives_match_differences_inside_and_beyond_the_data(term):
    fit = fs.additive_model(X, D.pure + D.cycle, terms=[term])
    points, columns, step = X[:40].assign(a=1.4 * X.a - 0.2), term.numeric_columns, 1e-6
    for column, unit in zip(columns, np.eye(len(columns), dtype=int), strict=True):
        for orders in [0 * unit, np.eye(len(columns), dtype=int)[0]]:
            upper, lower = (
                fit.effect(term, points.assign(**{column: points[column] + h}), deriv=orders)
                for h in (step, -step)
            )
            actual = fit.effect(term, points, deriv=orders + unit).estimate
            assert_allclose(actual, (upper.estimate - lower.estimate) / (2 * step), atol=1e-4)


@pytest.mark.slow
@each_new_term
def test_dask_matches_memory_with_weights_and_offset(term):
    table = D.assign(w=1.0 + np.arange(len(D)) % 3, offset=D.b / 5)
    with dask.config.set(scheduler="synchronous"):
        lazy, expected = (
            fs.additive_model(
                rows[list(X)], rows.counts, terms=[term], family="poisson",
                weights=rows.w, offset=rows.offset,
            )
            for rows in (dd.from_pandas(table, npartitions=2), table)
        )  # fmt: skip
    assert_allclose(lazy.predict(X), expected.predict(X), rtol=1e-6)


@pytest.mark.slow
def test_plots_a_panel_for_each_term_and_each_level_of_a_surface():
    fit = fs.additive_model(X, D.pure, terms=[NEW_TERMS[i] for i in (0, 1, 2, 3, 4, 7)])
    for each in fit, reload_fit(fit):
        assert len(each.plot().child_axes) == len(fit.terms) + 1
    plt.close("all")


def test_estimator_takes_new_terms():
    terms = [NEW_TERMS[0], NEW_TERMS[3], NEW_TERMS[7]]
    expected = fs.additive_model(X, D.varying, terms=terms).fitted
    assert_allclose(AdditiveRegressor(terms=terms).fit(X, D.varying).predict(X), expected)


@pytest.mark.parametrize(
    ("interaction", "others"),
    [
        (linear("a", by="f"), [linear("a"), factor("f")]),
        (linear("a", by="f"), [spline("a"), linear("a", by="g")]),
        (linear("a", by="f"), [linear("a", by="g")]),
        (factor("g", by="f"), [factor("g"), factor("f")]),
        (spline("a", by="f"), [spline("a"), factor("f")]),
        (spline("a", multiplier="z"), [linear("z"), spline("a")]),
        (tensor("a", "b"), [spline("a"), linear("b")]),
        (tensor("a", "b", by="f"), [tensor("a", "b")]),
        (tensor("a", "b", main_effects=False), [spline("a"), spline("b")]),
    ],
)
@pytest.mark.slow
def test_interaction_test_ignores_order_of_terms_and_of_levels(interaction, others):
    results = []
    for terms, labels in zip(permutations([interaction, *others]), ["uvw", "wuv", "vwu"] * 2):  # noqa: B905
        table = X.assign(f=pd.Categorical(X.f, list(labels)))
        tests = fs.additive_model(table, D.slopes + D.terrain, terms=terms).term_table()
        results.append(
            [tests.statistic[terms.index(interaction)], tests.p[terms.index(interaction)]]
        )
    statistics, p_values = np.transpose(results)
    assert_allclose(statistics, statistics[0], rtol=1e-3, atol=0.01)  # A null χ² is near 0.
    assert_allclose(p_values, p_values[0], rtol=1e-3, atol=1e-6)


@pytest.mark.parametrize("reference", ["u", "w"])
def test_factor_interaction_matches_least_squares_with_an_empty_cell(reference):
    rows = D[(D.f != "u") | (D.g != "q")]
    terms = [factor("f", by="g"), factor("f", reference=reference)]
    fit = fs.additive_model(rows, rows.cells, terms=terms)
    assert_allclose(fit.fitted, rows.groupby(["f", "g"]).cells.transform("mean"), atol=1e-9)
    assert_allclose(fit.term_table().df, [1, 2, 1], atol=1e-6)


def test_reference_sets_the_zero_effect():
    fit = fs.additive_model(X, D.cells, terms=[factor("f", reference="v")])
    means = D.groupby("f").cells.mean()
    assert_allclose(fit.effect("f").estimate, means - means["v"], atol=1e-9)
    assert fit.intercept == pytest.approx(means["v"])
    assert [name in fit.summary() for name in ("fu", "fv", "fw")] == [True, False, True]


def test_pure_interaction_averages_zero_along_each_column():
    terms = MODELS["pure"][0]
    fit = fs.additive_model(X, D.pure, terms=terms)
    for name in "ab":
        first, second = (fit.effect(terms[2], X.assign(**{name: v})).estimate for v in (0.2, 0.7))
        assert first.mean() == pytest.approx(second.mean(), abs=1e-9)


def test_periodic_margin_follows_the_wall_clock():
    times = pd.date_range("2024-03-01", "2024-05-01", freq="97min", tz="Europe/Paris")
    table = pd.DataFrame({"t": times, "a": np.random.default_rng(0).random(len(times))})
    y = (1 + table.a) * np.sin(np.pi * (times.hour + times.minute / 60) / 12)
    term = tensor("a", "t", k=12, period=(None, pd.Timedelta(days=1)))
    fit = fs.additive_model(table, y, terms=[term], correlation=0)
    noon = pd.to_datetime(["2024-01-10 12:00", "2024-07-10 12:00"]).tz_localize("Europe/Paris")
    for each in fit, reload_fit(fit):
        assert_allclose(each.predict({"t": noon, "a": [0.5, 1.2]}), 0, atol=0.01)


def make_map(layout):
    rng, steps = np.random.default_rng(0), np.arange(-8, 9)
    square = (steps + 1j * steps[:, None]).ravel()
    hexagonal = square.real + square.imag * np.exp(1j * np.pi / 3)
    return {
        "scattered": rng.normal(0, 4, 300) + 2j * rng.normal(size=300),
        "remote": np.append(square, 900 + 400j),
        "square": square,
        "rectangle": square[abs(square.imag) < 5],
        "hexagonal": hexagonal[abs(hexagonal) < 6.9],
        "polar": (np.arange(1, 9)[:, None] * np.exp(2j * np.pi * np.arange(24) / 24)).ravel(),
    }[layout]


@pytest.mark.parametrize(
    "layout", ["scattered", "remote", "square", "rectangle", "hexagonal", "polar"]
)
@pytest.mark.slow
def test_isotropic_fit_ignores_rotation_reflection_shift_and_scale(layout):
    z, rng = make_map(layout), np.random.default_rng(1)
    y = np.sin(z.real / 2) * np.cos(z.imag / 3 + 1) + rng.normal(0, 0.2, len(z))

    def compute_limits(move):
        x, x_new = (np.c_[move(points).real, move(points).imag] for points in (z, 1.5 * z))
        return fs.additive_model(x, y, terms=[tensor(0, 1, isotropic=True)]).interval(x_new)

    expected = compute_limits(lambda z: z)
    for move in lambda z: z * np.exp(0.7j), lambda z: 1e3 * z.conj() * np.exp(2j) + 5e6 - 1e5j:
        assert_allclose(compute_limits(move), expected, atol=1e-7)


@pytest.mark.parametrize("distance", [30, 3000])
@pytest.mark.slow
def test_remote_row_does_not_spoil_isotropic_fit(distance):
    rng = np.random.default_rng(0)
    x = rng.random((1000, 2))
    truth = np.sin(6 * x[:, 0]) * np.cos(5 * x[:, 1])
    y, errors = rng.normal(truth, 0.3), []
    for x[0] in (0.5, 0.5), (distance, distance / 2):
        fit = fs.additive_model(x, y, terms=[tensor(0, 1, isotropic=True)])
        errors.append(np.mean((fit.fitted - truth)[1:] ** 2))
    assert errors[1] < 1.5 * errors[0]


def test_isotropic_fit_has_no_missing_value_at_its_rows():
    terms = [tensor("a", "b", isotropic=True)]
    fit = fs.additive_model(X, D.terrain, terms=terms, extrapolation="nan")
    assert_allclose(fit.predict(X), fit.fitted)
    assert np.isnan(fit.predict({"a": 3, "b": 3}))


@pytest.mark.parametrize(
    ("make_terms", "match"),
    [
        (lambda: spline("a", multiplier="z", monotone="increasing"), "multiplier='z'"),
        (lambda: spline("a", multiplier="g"), "multiplier=g"),
        (lambda: spline("a", multiplier="t"), "multiplier.* t "),
        (lambda: tensor("a", "b", period=24), "period.*24"),
        (lambda: tensor("a", "t", period=(None, 24)), "period"),
        (lambda: tensor("a", "b", main_effects="no"), "main_effects.*'no'"),
        (lambda: tensor("a", "b", period=(1, None), isotropic=True), r"period=\(1, None\)"),
        (lambda: tensor("a", "b", main_effects=False, isotropic=True), "main_effects=False"),
        (lambda: tensor("a", "t", isotropic=True), "isotropic.* t "),
        (lambda: tensor("a", "double", isotropic=True), "a, double.*line"),
        (lambda: factor("f", reference="x"), "reference='x'.*'u'"),
        (lambda: [factor("f", reference="u"), factor("f", by="g", reference="v")], "reference"),
    ],
)
def test_rejects_impossible_combinations(make_terms, match):
    table = X.assign(t=pd.date_range("2024", periods=len(X)), double=2 * X.a)
    with pytest.raises((TypeError, ValueError), match=match):
        fs.additive_model(table, D.terrain, terms=make_terms())
