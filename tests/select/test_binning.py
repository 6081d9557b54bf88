"""The search on bins of a long curve's rows."""

import copy
import pickle
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import pytest

import fastsmooth as fs
from tests import simulations
from tests.internals import (
    DF,
    LOO,
    SQUARES,
    SearchRange,
    bin_rows,
    binned_search,
    compute_statistics,
    minimise_criterion,
    read_sample,
    score_candidates,
    standardise_sample,
)

methods = pytest.mark.parametrize(
    "method", [fs.smoothing_spline, fs.local_polynomial, fs.nadaraya_watson, fs.loess]
)


def simulate_curve(design, n, seed=0):
    """Return x, y, the true curve, and the options of a fit."""
    rng, options = np.random.default_rng(seed), {}
    x, noise = rng.random(n), 0.1 * rng.standard_normal(n)
    if design in ("correlated", "short cycle"):
        x = np.arange(n) / n
    elif design == "ties":
        x = x.round(3)
    truth = (
        simulations.SHARP_CURVES["narrow peaks"](x) if design == "peaks" else simulations.sine(x)
    )
    if design == "short cycle":  # Its period is shorter than two bins.
        truth = truth + 0.3 * simulations.sine(x * n / 14)
    elif design == "correlated":
        noise = 0.3 * simulations.simulate_arma_noise(rng, n, 0.6)
    elif design == "uneven noise":
        noise *= 0.2 + 5 * x**4
    elif design in ("survey weights", "precision weights"):
        options["weights"] = rng.lognormal(size=n)
        noise /= np.sqrt(options["weights"]) if design == "precision weights" else 1
    elif design == "periodic":
        options["period"] = 1.0
    return x, truth + noise, truth, options


@pytest.mark.slow
@methods
@pytest.mark.parametrize(
    "design",
    [
        *("uniform", "ties", "peaks", "short cycle", "correlated", "uneven noise"),
        *("survey weights", "precision weights", "periodic"),
    ],
)
def test_binned_selection_is_as_accurate_as_exact_selection(method, design, monkeypatch):
    def compute_errors():
        samples = (simulate_curve(design, 6000, seed) for seed in range(3))
        return [
            np.mean((method(x, y, **options).fitted - truth) ** 2)
            for x, y, truth, options in samples
        ]

    binned_errors = compute_errors()
    monkeypatch.setattr(binned_search, "is_worth_binning", lambda *_: False)
    assert (
        np.median(np.divide(binned_errors, compute_errors())) < 1.05
    )  # A flat score may have two minima.


@pytest.mark.parametrize("period", [None, 1.0])
@pytest.mark.parametrize(
    ("method", "smoothing"),
    [(fs.smoothing_spline, {"lam": 1e-4}), (fs.local_polynomial, {"bandwidth": 0.02})],
)
def test_bin_scores_match_rows_moved_to_bin_means(method, smoothing, period):
    x, y, _, _ = simulate_curve("uniform", 400)
    fit = method(x, y, period=period, **smoothing)
    sample = standardise_sample(read_sample(x, y, None, "raise"), period)
    bins = bin_rows(sample.curves, compute_statistics(sample.curves), np.array([5])).bins
    scorer = fit._method.make_smoother(bins.curves.design).make_bin_scorer(bins)
    sums = scorer(fit._values[None])[0, 0]
    moved = bins.curves.x.repeat(bins.curves.w.astype(int)) * sample.axis.unit
    reference = method(moved, sample.y, period=period, **smoothing)
    expected = [np.sum(reference.loo_residuals**2), np.sum(reference.residuals**2), reference.df]
    assert sums[[LOO, SQUARES, DF]] == pytest.approx(expected, rel=1e-9)


def test_best_score_is_exact_and_near_the_minimum():
    x, y, _, _ = simulate_curve("uniform", 5000)
    fit = fs.nadaraya_watson(x, y)
    for selection in (pickle.loads(pickle.dumps(fit)).selection, fit.selection):
        assert selection.scores.argmin() == selection.index
        assert selection.scores.min() == pytest.approx(fit.loocv, rel=1e-12)
    assert fit.loocv < (1 + 5e-5) * fs.nadaraya_watson(x, y, criterion="loocv").loocv


@methods
def test_deferred_selection_is_consistent_across_threads_and_copies(method):
    x, y, _, options = simulate_curve("periodic", 3000)
    fit, expected = method(x, y, **options), method(x, y, **options).selection.scores
    with ThreadPoolExecutor(4) as pool:
        pool.submit(fit.interval, 0.5)
        for clone in pool.map(lambda make: make(fit), [copy.copy, copy.deepcopy] * 2):
            assert np.array_equal(clone.selection.scores, expected)


@methods
def test_binning_is_invariant_to_tie_order_and_units(method):
    x, y, _, _ = simulate_curve("ties", 4000)
    order = np.lexsort((y, x))
    other = method(1e6 * x[order], 1e-3 * y[order])
    assert 1e3 * other.fitted == pytest.approx(method(x, y).fitted[order], abs=1e-7)


@pytest.mark.slow
@methods
@pytest.mark.parametrize("df", [None, 6])
def test_batch_matches_separate_fits(method, df):
    sizes = {"uniform": 3000, "peaks": 900, "ties": 50, "short cycle": 2000, "correlated": 1000}
    parts = [simulate_curve(design, n)[:2] for design, n in sizes.items()]
    parts.append((parts[0][0] + (parts[0][0] > 0.7) / 8, parts[0][1]))  # with a gap
    x, y = np.concatenate(parts, axis=1)
    groups = np.arange(len(parts)).repeat([len(part[0]) for part in parts])
    expected = np.concatenate([method(*part, df=df).fitted for part in parts])
    actual = fs.smooth(x, y, groups=groups, method=method.__name__, df=df)
    assert actual == pytest.approx(expected, abs=1e-8)


@methods
@pytest.mark.parametrize("design", ["uniform", "ties", "survey weights", "periodic"])
def test_target_df_is_exact_on_unbinned_rows(method, design):
    x, y, _, options = simulate_curve(design, 5000)
    tolerance = 3e-3 if method is fs.loess else 1e-9  # A span holds an integer number of rows.
    assert method(x**3, y, df=7, **options).df == pytest.approx(7, rel=tolerance)


@pytest.mark.parametrize("candidates", [None, np.array([0.3, 0.01, 0.1])])
def test_search_result_holds_the_df_of_every_candidate(candidates):
    x, y, _, _ = simulate_curve("uniform", 100)
    sample = standardise_sample(read_sample(x, y, None, "raise"), None)
    statistics = compute_statistics(sample.curves)
    fit = fs.local_polynomial(x, y, bandwidth=0.1)
    scorer = partial(fit._smoother.score_candidates, sample.curves.y)
    if candidates is None:
        search_range = SearchRange(np.array([1.0]), np.array([0.01]))
        result = minimise_criterion(scorer, statistics, "loocv", search_range)
        assert (np.diff(result.values) < 0).all()
    else:
        result = score_candidates(scorer, statistics, "loocv", candidates)
    bandwidths = result.values[0] * sample.axis.unit
    expected = [fs.local_polynomial(x, y, bandwidth=bandwidth).df for bandwidth in bandwidths]
    mask = np.array([False, True])
    for copied in (result, result.merge_curves(mask, result).take_curves(mask)):
        assert copied.candidate_df[0] == pytest.approx(expected, rel=1e-7)
        assert copied.df[0] == copied.candidate_df[0, copied.best[0]]
