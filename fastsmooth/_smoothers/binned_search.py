"""Select the smoothing of long curves on the largest adequate bins of their rows; see `binning`."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from .._runtime.jit import Floats, Ints
from .._select import bracketing
from .._select.binning import Bins, bin_rows, choose_bin_sizes, compute_min_row_count
from .._select.df_matching import match_df
from .._select.search import (
    SMOOTH_RESOLUTION,
    Scorer,
    SearchRange,
    SearchResult,
    minimise_criterion,
)
from .method import Method, Smoother
from .selection_sample import SelectionSample

# With this many bins for each df, the selected bandwidth is within a few percent of the exact one.
_MIN_BINS_PER_DF = 4
_BIN_SIZE_DIVISOR = 4  # Inadequate bins are retried at a size that is smaller by this factor.
# Bracketing scores the rows too, so it saves time only on bins that are larger by this factor.
_BRACKETING_SIZE_FACTOR = 3
# With this many bins for each df, the bandwidth for a given df is well within `_BRACKET_FACTOR`.
_MIN_BINS_PER_TARGET_DF = 20
_BRACKET_FACTOR = 1.05
# A root is interpolated only within this fraction of the logarithmic bracket, because one round's
# candidates span seven ninths of it.
_INTERPOLATED_FRACTION = 0.7


def is_worth_binning(method: Method, sample: SelectionSample) -> bool:
    """Return whether `minimise_on_bins` applies and could save time."""
    return method.candidates is None and _has_enough_rows(sample, _get_min_bin_size(method))


def _get_min_bin_size(method: Method) -> float:
    if method.criterion == "auto":
        return method.min_bin_size
    return _BRACKETING_SIZE_FACTOR * method.min_bin_size if method.has_smooth_score else np.inf


def minimise_on_bins(
    method: Method, smoother: Smoother, sample: SelectionSample, bin_sizes: Ints | None = None
) -> SearchResult:
    """Minimise the criterion, shrinking each curve's bins until they are adequate.

    Only the default criterion takes the minimum on the bins. The others confirm it on the rows.
    """
    curves, statistics = sample
    sizes = choose_bin_sizes(statistics) if bin_sizes is None else bin_sizes

    def search_subset(mask: NDArray[np.bool_], sizes: Ints) -> SearchResult:
        return minimise_on_bins(method, *_take_curves(method, smoother, sample, mask), sizes[mask])

    min_size: Any = _get_min_bin_size(method)
    if method.criterion != "auto":  # The exact scorers pool ties, so the bins must save more.
        min_size = min_size * statistics["row_count"] / statistics["unique_x_count"]
    is_adequate = sizes >= min_size
    adequate_count = np.count_nonzero(is_adequate)
    if not adequate_count:
        return _minimise_on_rows(method, smoother, sample, method.get_search_range(statistics))
    if adequate_count == len(sizes):
        bins, binned_statistics, is_exact, is_adequate = bin_rows(curves, statistics, sizes)
        adequate_count = np.count_nonzero(is_adequate)
    if adequate_count < len(sizes):
        finer = search_subset(~is_adequate, sizes // _BIN_SIZE_DIVISOR)
        if not adequate_count:
            return finer
        return search_subset(is_adequate, sizes).merge_curves(is_adequate, finer)

    search_range = method.get_search_range(binned_statistics)
    scorer = _make_bin_scorer(method, bins)
    result = minimise_criterion(scorer, binned_statistics, method.criterion, search_range)
    is_resolved = is_exact | (result.df * _MIN_BINS_PER_DF < binned_statistics["point_count"])
    is_default = method.criterion == "auto"
    if is_default:
        result = result._replace(exact=False)
    else:
        is_resolved &= bracketing.mark_sole_minima(result, statistics)
        result = _confirm_on_rows(method, smoother, sample, result, is_resolved)
    if np.count_nonzero(is_resolved) == len(sizes):
        return result
    finer_sizes = sizes // _BIN_SIZE_DIVISOR if is_default else np.zeros_like(sizes)
    finer = search_subset(~is_resolved, finer_sizes)
    if not np.count_nonzero(is_resolved):
        return finer
    return result.take_curves(is_resolved).merge_curves(is_resolved, finer)


def _minimise_on_rows(
    method: Method, smoother: Smoother, sample: SelectionSample, search_range: SearchRange
) -> SearchResult:
    scorer = smoother.make_scorer(sample.curves.y)
    return minimise_criterion(scorer, sample.statistics, method.criterion, search_range)


def _confirm_on_rows(
    method: Method,
    smoother: Smoother,
    sample: SelectionSample,
    binned: SearchResult,
    mask: NDArray[np.bool_],
) -> SearchResult:
    """Search the rows of the curves in `mask` near their `binned` minima.

    A curve is removed from `mask`, in place, if its exact minimum lies further away.
    """
    if not np.count_nonzero(mask):
        return binned
    smoother, sample = _take_curves(method, smoother, sample, mask)
    selected, search_range = binned.take_curves(mask), method.get_search_range(sample.statistics)
    bracket = bracketing.compute_bracket(selected, sample.statistics, search_range)
    result = _minimise_on_rows(method, smoother, sample, bracket)
    is_bracketed = bracketing.mark_bracketed(result, bracket, search_range)
    result = result.append_unscored(bracketing.list_values_outside(selected, bracket))
    if len(is_bracketed) < len(mask):
        result = result.merge_curves(mask, binned.take_curves(~mask))
    mask[mask.copy()] = is_bracketed
    return result


def match_df_on_bins(
    method: Method, smoother: Smoother, sample: SelectionSample, df: float
) -> Floats:
    """Return the smoothing that gives each curve exactly `df`. Bins only narrow the bracket."""
    if not _has_enough_rows(sample, method.min_bin_size):
        return _match_df_on_rows(method, smoother, sample, df)
    statistics = sample.statistics
    max_sizes = statistics["row_count"] // (_MIN_BINS_PER_TARGET_DF * df)
    sizes = np.minimum(choose_bin_sizes(statistics), max_sizes).astype(np.int64)
    values = np.full(len(statistics), np.nan)
    is_binned = sizes >= method.min_bin_size
    if np.count_nonzero(is_binned):
        subset = _take_curves(method, smoother, sample, is_binned)
        values[is_binned] = _match_df_near_binned_root(method, *subset, df, sizes[is_binned])
    is_unsolved = np.isnan(values)
    if np.count_nonzero(is_unsolved):
        subset = _take_curves(method, smoother, sample, is_unsolved)
        values[is_unsolved] = _match_df_on_rows(method, *subset, df)
    return values


def _has_enough_rows(sample: SelectionSample, bin_size: float) -> bool:
    return len(sample.curves.x) >= compute_min_row_count(bin_size)


def _make_bin_scorer(method: Method, bins: Bins) -> Scorer:
    return method.make_smoother(bins.curves.design).make_bin_scorer(bins)


def _take_curves(
    method: Method, smoother: Smoother, sample: SelectionSample, mask: NDArray[np.bool_]
) -> tuple[Smoother, SelectionSample]:
    """Return the smoother and the sample of the curves in `mask`."""
    subset = sample.take_curves(mask)
    return smoother if subset is sample else method.make_smoother(subset.curves.design), subset


def _match_df_on_rows(
    method: Method, smoother: Smoother, sample: SelectionSample, df: float
) -> Floats:
    scorer = smoother.make_scorer(sample.curves.y)
    return match_df(scorer, *method.get_df_bracket(sample.statistics), df)


def _match_df_near_binned_root(
    method: Method, smoother: Smoother, sample: SelectionSample, df: float, bin_sizes: Ints
) -> Floats:
    """Solve on the bins, then on the rows nearby. Return NaN where the two roots are far apart."""
    curves, statistics = sample
    bracket = method.get_df_bracket(statistics)
    bins = bin_rows(curves, statistics, bin_sizes).bins
    # Where the bins have no root, the rows are tried at the rough end of the bracket.
    estimates = np.fmax(match_df(_make_bin_scorer(method, bins), *bracket, df), bracket[0])

    factor = _BRACKET_FACTOR**method.bandwidth_exponent
    rounds = 1 if method.get_search_range(statistics).resolution == SMOOTH_RESOLUTION else 2
    scorer = smoother.make_scorer(curves.y)
    roots = match_df(scorer, estimates / factor, estimates * factor, df, rounds=rounds)
    is_interpolated = np.abs(np.log(roots / estimates)) < _INTERPOLATED_FRACTION * np.log(factor)
    return np.where(is_interpolated, roots.clip(*bracket), np.nan)
