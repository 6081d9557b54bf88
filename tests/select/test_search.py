"""The shortcuts of the search must give the answer of a plain search on the rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import fastsmooth as fs
from tests import simulations
from tests.internals import (
    binned_search,
    compute_statistics,
    find_sort_order,
    minimise_criterion,
)

ROW_COUNT = 10_000  # The minimum of a textbook criterion is bracketed on bins at this size.
methods = pytest.mark.parametrize("method", [fs.smoothing_spline, fs.local_polynomial])


def simulate_curve(design, n=ROW_COUNT):
    rng = np.random.default_rng(1)
    x, noise = rng.random(n), 0.1 * rng.standard_normal(n)
    if design == "fine cycle":  # Its lag-one correlation is slightly negative, as in binned noise.
        x = np.arange(n) / n
        noise += np.sin(0.52 * np.pi * np.arange(n))
    elif design == "duplicates":
        x, noise = x[: n // 2].repeat(2), noise[: n // 2].repeat(2)
    elif design == "two minima":
        noise += 0.04 * simulations.sine(60 * x)
    elif design == "far row":
        x[0] = 3.0
    return x, noise + (x if design == "line" else simulations.sine(x))


@pytest.mark.slow
@methods
@pytest.mark.parametrize("criterion", ["loocv", "aicc"])
@pytest.mark.parametrize(
    "design", ["sine", "line", "fine cycle", "duplicates", "two minima", "far row"]
)
def test_bracketing_finds_the_exact_minimum(method, criterion, design, monkeypatch):
    x, y = simulate_curve(design)
    actual = getattr(method(x, y, criterion=criterion), criterion)
    monkeypatch.setattr(binned_search, "is_worth_binning", lambda *_: False)
    expected = getattr(method(x, y, criterion=criterion), criterion)
    assert actual <= expected + 1e-6 * abs(expected)


@methods
def test_bracketed_selection_reports_exact_scores_over_the_whole_range(method):
    x, y = simulate_curve("sine")
    fit = method(x, y, criterion="loocv")
    selection = pickle.loads(pickle.dumps(fit)).selection
    expected = method(x, y, criterion="loocv", candidates=selection.candidates).selection
    assert_allclose(selection.scores, expected.scores, rtol=1e-10)
    assert selection.index == expected.index
    assert not selection.at_boundary
    assert (np.diff(selection.candidates) > 0).all()
    assert min(selection.scores[[0, -1]]) > 1.01 * fit.loocv


@pytest.mark.slow
@methods
def test_bracketing_in_a_batch_matches_separate_fits(method):
    designs = "sine", "two minima", "duplicates", "line", "fine cycle"
    parts = [*map(simulate_curve, designs), simulate_curve("sine", 200)]
    x, y = np.concatenate(parts, axis=1)
    groups = np.arange(len(parts)).repeat([len(part[0]) for part in parts])
    expected = np.concatenate([method(*part, criterion="loocv").fitted for part in parts])
    actual = fs.smooth(x, y, groups=groups, method=method.__name__, criterion="loocv")
    assert_allclose(actual, expected, atol=1e-8)


@pytest.mark.parametrize("period", [None, 1.0])
@pytest.mark.parametrize("decimals", [2, 15])
def test_compiled_search_takes_the_rounds_of_the_python_loop(period, decimals):
    x, y = simulate_curve("two minima", 300)
    fit = fs.smoothing_spline(x.round(decimals), y, lam=1.0, period=period)
    statistics = compute_statistics(fit._sample.curves)
    scorer = fit._smoother.make_scorer(fit._sample.y)
    arguments = statistics, "loocv", fit._method.get_search_range(statistics)
    actual = minimise_criterion(scorer, *arguments)
    expected = minimise_criterion(scorer.__call__, *arguments)  # A bound method is a plain scorer.
    assert_allclose(actual.values, expected.values, rtol=1e-6)
    assert_allclose(actual.losses, expected.losses, rtol=1e-9)


@pytest.mark.parametrize("cluster_size", [5, 2000])
def test_sort_resolves_values_that_differ_only_in_their_last_bits(cluster_size):
    rng = np.random.default_rng(0)
    x = rng.random(5000)
    x[:cluster_size] = 1000 + np.spacing(1000.0) * rng.integers(50, size=cluster_size)
    assert_array_equal(find_sort_order(x), np.argsort(x, kind="stable"))
