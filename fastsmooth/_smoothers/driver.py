"""Select the smoothing parameter for a batch of curves. A single fit is a batch of one."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from .._data.curves import Curves, mark_unique_x
from .._data.cycles import compute_sampling_steps, snap_to_cells
from .._data.sample import Sample
from .._data.standardise import convert_to_wall_clock, standardise_curve
from .._data.statistics import CurveStatistics, compute_statistics
from .._data.units import Units, scale_by_power_of_two
from .._noise.screening import merge_near_ties
from .._runtime.jit import Floats, Ints
from .._runtime.threads import show_progress
from .._select import search
from .._select.df_matching import match_df
from .._select.search import Scorer, SearchRange, SearchResult
from .._select.selection import Selection
from . import binned_search
from .method import Method, Smoother
from .robust import discount_outliers, find_outliers, keep_inliers
from .selection_sample import (
    SelectionSample,
    clip_correlation,
    pool_statistics,
    prepare_statistics,
    screen_rows,
)
from .smooth_fit import SmoothFit


# The records that every fit creates have slots, as a named tuple takes three times as long to make.
@dataclass(slots=True)
class Problem:
    """A batch of standardised curves, and their smoother."""

    smoother: Smoother
    curves: Curves

    @classmethod
    def from_curves(cls, method: Method, curves: Curves) -> Problem:
        return cls(method.make_smoother(curves.design), curves)


@dataclass(slots=True)
class Choice:
    """The selected smoothing, and the search that found it, if there was one."""

    values: Floats  # one per curve, in internal units; NaN where no value is valid
    # This returns the candidates of the search, which may cost passes over the rows.
    load_result: Callable[[], SearchResult] | None = None
    # The default criterion's rows and noise model, which a fit's band and summary need too.
    sample: SelectionSample | None = None
    # If some of those candidates have no score, this returns them all with one, for a single curve.
    load_complete_result: Callable[[], SearchResult] | None = None


def fit_curve[Result: SmoothFit](
    fit_type: type[Result],
    method: Method,
    sample: Sample,
    *,
    progress: bool,
    tune: Callable[..., tuple[Method, Problem, Choice]] | None = None,
) -> Result:
    """Fit one curve, given as a sample from `read_sample`. `tune` may replace `tune_method`."""
    if sample.x.shape[1] > 1:
        raise ValueError(
            f"x has {sample.x.shape[1]} columns, but {method.name} takes one predictor; "
            "pass one column, or use local_polynomial"
        )
    unfolded_x = None
    if method.period:
        sample = convert_to_wall_clock(sample, method.period)
        unfolded_x = sample.x[:, 0]
    sample, curves, units = standardise_curve(sample, method.period)
    # Standardising guarantees two unique x, so they are counted only if the method needs more.
    row_count = len(curves.x)
    if method.df is not None or not method.can_fit(row_count, 2):
        unique_x_count = int(np.count_nonzero(mark_unique_x(curves)))
        if not method.can_fit(row_count, unique_x_count):
            raise ValueError(method.explain_unfittable(row_count, unique_x_count))
    if method.fixed_smoothing is None:
        method.compute_unit_exponent(units)  # This raises if a selected smoothing could overflow.
    tune = tune or tune_method
    if progress:
        with show_progress(show=True):
            method, problem, choice = tune(method, curves, units, unfolded_x)
    else:
        method, problem, choice = tune(method, curves, units, unfolded_x)
    if math.isnan(choice.values.item()):
        if choice.load_result is not None:
            given = method.candidates is not None
            search.check_finite_score(
                choice.load_result(), method.parameter, method.criterion, given=given
            )
        raise ValueError(
            f"df={method.df:g} cannot be met: no {method.parameter} gives it on these x and "
            f"weights; pass another df, or pass {method.parameter}"
        )
    make_selection = choice.load_result and partial(
        _make_selection, method, sample, choice.load_complete_result or choice.load_result
    )
    # A one-sided fit selects on thinned rows, whose noise is not that of its own rows.
    modelled = choice.sample if method.outlier_side == "both" else None
    return fit_type.from_smoother(
        method, sample, choice.values, make_selection, problem.smoother, modelled
    )


def _make_selection(
    method: Method, sample: Sample, load_result: Callable[[], SearchResult]
) -> Selection:
    """Build a fit's `selection`, on its first use."""
    return search.make_selection(
        load_result(),
        method.parameter,
        method.criterion,
        given=method.candidates is not None,
        decode=lambda candidates: method.decode(candidates, sample.predictors, sample.units),
    )


def tune_method(
    method: Method, curves: Curves, units: Units, unfolded_x: Floats | None
) -> tuple[Method, Problem, Choice]:
    """Estimate the sampling steps, the adaptive penalty and the smoothing of standardised curves.

    `unfolded_x` holds each periodic curve's x before folding, in any order within the curve.
    """
    if unfolded_x is not None:
        method = add_cell_widths(method, unfolded_x, curves.bounds)
    if method.adaptive:
        method = _add_adaptive_penalty(method, curves, units)
    problem = Problem.from_curves(method, curves)
    return method, problem, select_smoothing(method, problem, units)


def add_cell_widths(method: Method, unfolded_x: Floats, bounds: Ints) -> Method:
    """Return a periodic method with the `cell_widths` that the curves' sampling steps imply."""
    assert method.period and method.scaled_period
    if method.correlation == 0:
        return method
    steps = compute_sampling_steps(unfolded_x, bounds, method.period)
    return method if steps is None else replace(method, cell_widths=steps * method.scaled_period)


def _add_adaptive_penalty(method: Method, curve: Curves, units: Units) -> Method:
    """Estimate a penalty that varies along x, from a pilot fit with a constant penalty."""
    pilot = replace(method, df=None, criterion="auto")
    if method.df is not None:  # The pilot merges near ties in place, but a given df must keep them.
        curve = curve._replace(x=curve.x.copy())
    problem = Problem.from_curves(method, curve)
    choice = select_smoothing(pilot, problem, units)
    sample = choice.sample
    assert sample is not None
    correlation = clip_correlation(pilot, sample.statistics)["correlation"].item()
    rows = snap_to_cells(sample.curves, method.cell_widths) if correlation else sample.curves
    return method.with_adaptive_penalty(rows, correlation, choice.values.item()) or method


def select_smoothing(method: Method, problem: Problem, units: Units) -> Choice:
    """Select each curve's smoothing. A search first merges near ties in place."""
    if method.fixed_smoothing is not None:
        if method.merges_near_ties:
            merge_near_ties(problem.curves)
        exponent = method.compute_unit_exponent(units)
        values = np.empty(len(problem.curves.bounds) - 1)
        values.fill(scale_by_power_of_two(method.fixed_smoothing, -exponent))
        return Choice(values)

    if method.df is not None:
        statistics = compute_statistics(problem.curves)
        smoother = discount_outliers(method, problem.smoother, problem.curves.y)
        rows = SelectionSample(smoother.design.with_y(problem.curves.y), statistics)
        values = binned_search.match_df_on_bins(method, smoother, rows, method.df)
        interpolates = statistics["unique_x_count"] <= method.df
        return Choice(np.where(interpolates, method.get_interpolating_values(statistics), values))

    smoother, sample = _select_rows(method, problem)
    statistics = _prepare_criterion(method, sample)
    modelled = sample if method.criterion == "auto" else None
    if binned_search.is_worth_binning(method, sample):
        scored = SelectionSample(sample.curves, statistics)
        return replace(_select_on_bins(method, smoother, scored), sample=modelled)
    scorer = smoother.make_scorer(sample.curves.y)
    search_range = method.get_search_range(statistics)
    return Choice(*_minimise_score(method, scorer, statistics, search_range, units), modelled)


def _select_on_bins(method: Method, smoother: Smoother, sample: SelectionSample) -> Choice:
    """Search on bins, and defer the passes over the rows that only the reported scores need."""
    y, statistics = sample.curves.y, sample.statistics
    result = binned_search.minimise_on_bins(method, smoother, sample)
    scorer = partial(smoother.score_candidates, y)
    if method.criterion == "auto":
        return Choice(result.chosen, partial(result.rescore_best, scorer, statistics))
    complete = partial(result.score_remaining, scorer, statistics, method.criterion)
    return Choice(_get_valid_choices(method, result), lambda: result, None, complete)


def _get_valid_choices(method: Method, result: SearchResult) -> Floats:
    """Return each curve's choice, or NaN if its search has failed."""
    if search.can_fail(method.criterion, given=method.candidates is not None):
        return np.where(result.mark_failures(), np.nan, result.chosen)
    return result.chosen


def select_shared_smoothing(
    method: Method, load_problems: Callable[[], Iterable[Problem]], units: Units
) -> Choice:
    """Select one smoothing for all the curves of several batches.

    It minimises the criterion of all their rows as one set, or gives the target df on average.
    Each pass calls `load_problems` again, so that only one batch is in memory at a time.
    """

    def load_samples() -> Iterator[tuple[Smoother, SelectionSample]]:
        for problem in load_problems():
            if method.df is None:
                yield _select_rows(method, problem)
            else:
                sample = SelectionSample(problem.curves, compute_statistics(problem.curves))
                yield discount_outliers(method, problem.smoother, problem.curves.y), sample

    def score_all_rows(candidates: Floats) -> Floats:
        batch_sums = []
        for smoother, sample in load_samples():
            repeated = candidates.repeat(len(sample.statistics), axis=0)
            batch_sums.append(smoother.score_candidates(sample.curves.y, repeated).sum(axis=0))
        return np.sum(batch_sums, axis=0)[None]

    if method.df is not None:
        statistics = np.concatenate([sample.statistics for _, sample in load_samples()])
        lower, upper = method.get_df_bracket(statistics)
        bracket = lower.min(keepdims=True), upper.max(keepdims=True)
        return Choice(match_df(lambda c: score_all_rows(c) / len(statistics), *bracket, method.df))

    statistics = np.concatenate([_prepare_criterion(method, rows) for _, rows in load_samples()])
    ranges = method.get_search_range(statistics)
    search_range = replace(
        ranges,
        smoothest=ranges.smoothest.max(keepdims=True),
        roughest=ranges.roughest.min(keepdims=True),
    )
    statistics = pool_statistics(statistics)
    return Choice(*_minimise_score(method, score_all_rows, statistics, search_range, units))


def _minimise_score(
    method: Method,
    scorer: Scorer,
    statistics: CurveStatistics,
    search_range: SearchRange,
    units: Units,
) -> tuple[Floats, Callable[[], SearchResult]]:
    """Minimise the criterion over the user's candidates, or else over `search_range`."""
    if not search.can_fail(method.criterion, given=method.candidates is not None):
        finished = search.run_search(scorer, statistics, method.criterion, search_range)
        return finished.chosen, partial(search.tabulate_search, finished)
    if method.candidates is None:
        result = search.minimise_criterion(scorer, statistics, method.criterion, search_range)
    else:
        candidates = scale_by_power_of_two(method.candidates, -method.compute_unit_exponent(units))
        result = search.score_candidates(scorer, statistics, method.criterion, candidates)
    return _get_valid_choices(method, result), lambda: result


def _select_rows(method: Method, problem: Problem) -> tuple[Smoother, SelectionSample]:
    """Return the smoother and the rows that a search scores. A robust method omits outliers.

    Near ties in the problem's own x are merged in place.
    """
    curves = all_curves = problem.curves
    statistics = merge_near_ties(curves)
    if method.robust_iterations:
        curves = keep_inliers(method, curves, find_outliers(method, problem.smoother, curves.y))
        statistics = compute_statistics(curves)
    if method.criterion == "auto":
        sample = screen_rows(method, curves, statistics)
    else:
        sample = SelectionSample(curves, statistics)
    if sample.curves is all_curves:
        return problem.smoother, sample
    return method.make_smoother(sample.curves.design), sample


def _prepare_criterion(method: Method, sample: SelectionSample) -> CurveStatistics:
    """Return the sample's statistics. The default criterion adds its noise model."""
    return prepare_statistics(method, sample) if method.criterion == "auto" else sample.statistics
