"""What the rows cannot identify gets a wide band, and all else keeps its own."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import fastsmooth as fs
from fastsmooth.terms import factor, linear, spline
from tests.simulations import compute_coverage
from tests.storage.kinds import round_trip

YEAR = 365.25


@pytest.mark.slow
@pytest.mark.parametrize("trend", [[spline(0)], [linear(0)], []])
@pytest.mark.parametrize("day_count", [20, 90, 240])
def test_band_holds_a_season_from_part_of_a_period(day_count, trend):
    t, unseen = np.arange(float(day_count)), np.linspace(day_count, YEAR, 6)[1:-1]
    coverages = []
    for seed in range(10):
        noise = np.random.default_rng(seed).normal(0, 0.3, day_count)
        y, truth = (np.sin(2 * np.pi * days / YEAR + seed) for days in (t, unseen))
        fit = fs.additive_model(t, y + noise, terms=[*trend, spline(0, period=YEAR)])
        coverages.append(compute_coverage(fit.interval(unseen), truth))
    assert np.mean(coverages) >= 0.9


@pytest.mark.slow
def test_band_holds_concurved_terms_off_their_relation():
    coverages, points = [], np.array([[0.25, 0.75], [0.5, 0.1], [0.9, 0.4]])
    for seed in range(15):
        rng = np.random.default_rng(seed)
        x = rng.random((300, 1)) + rng.normal(0, 0.003, (300, 2))
        y, truth = (np.sin(6 * rows[:, 0]) + np.sin(5 * rows[:, 1]) for rows in (x, points))
        fit = fs.additive_model(x, y + rng.normal(0, 0.1, 300))
        coverages.append(compute_coverage(fit.interval(points), truth))
    assert np.mean(coverages) >= 0.9


@pytest.mark.slow
@pytest.mark.parametrize("fraction", [0.15, 0.4])
def test_band_holds_a_level_beyond_its_own_rows(fraction):
    coverages, unseen = [], np.array([0.5, 0.7, 0.9])
    for seed in range(15):
        rng = np.random.default_rng(seed)
        is_partial = np.arange(300) < 100
        x = rng.random(300) * np.where(is_partial, fraction, 1)
        table = pd.DataFrame({"x": x, "g": np.where(is_partial, "b", "a")})
        y = np.sin(6 * x + seed) + rng.normal(0, 0.3, 300)
        fit = fs.additive_model(table, y, terms=[spline("x", by="g")])
        limits = fit.interval({"x": unseen, "g": "b"})
        coverages.append(compute_coverage(limits, np.sin(6 * unseen + seed)))
    assert np.mean(coverages) >= 0.9


@pytest.mark.parametrize("unseen", [("a", "u"), ("b", "v")])
def test_unseen_cell_has_a_band_as_wide_as_y(unseen):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"f": rng.choice(list("abc"), 200), "g": rng.choice(list("uv"), 200)})
    table = table[(table.f != unseen[0]) | (table.g != unseen[1])]
    y = rng.normal(size=len(table))
    fit = fs.additive_model(table, y, terms=[factor("f"), factor("f", by="g")])
    point = dict(zip("fg", unseen, strict=True))
    assert fit.standard_error().max() < 0.3
    assert fit.standard_error(point) > 4 * y.std()
    assert_allclose(round_trip(fit).standard_error(point), fit.standard_error(point))
    assert_allclose(fit.sample_curves(point, rng=0).std(), fit.standard_error(point), rtol=0.1)


def test_aliased_columns_widen_the_band_only_off_their_relation():
    rng = np.random.default_rng(0)
    free = rng.random((200, 2))
    x, y = np.column_stack([free, free.sum(axis=1), np.ones(200)]), rng.normal(free[:, 0])
    fit = fs.additive_model(x, y, terms=[*map(linear, range(4))])
    expected = fs.additive_model(free, y, terms=[linear(0), linear(1)])
    assert_allclose(fit.standard_error(), expected.standard_error(), rtol=1e-6)
    assert_allclose(fit.coef_covariance, expected.coef_covariance, rtol=1e-6)
    assert (fit.standard_error([[0.5, 0.5, 1.5, 1], [0.5, 0.5, 1, 2]]) > 2 * y.std()).all()


@pytest.mark.parametrize("correlation", [0.0, 0.7])
def test_ordinary_band_is_the_classical_one(correlation):
    """Plain counts have no sandwich, so only undetermined directions could change their band."""
    rng = np.random.default_rng(0)
    x = rng.multivariate_normal([0, 0], [[1, correlation], [correlation, 1]], 500)
    y = rng.poisson(np.exp(np.sin(x[:, 0]) + x[:, 1] / 4))
    errors = [
        fs.additive_model(x, y, family="poisson", variance=variance).standard_error()
        for variance in ("auto", "constant")
    ]
    assert_allclose(*errors, rtol=0.01)
