"""Rows that would mislead the selection: near ties, duplicate rows and influential rows."""

import numpy as np
from numpy.typing import NDArray

from .._data.curves import Curves, mark_unique_x
from .._data.statistics import DUPLICATE_TOLERANCE, CurveStatistics, compute_statistics, is_any_set
from .._runtime.jit import Floats, Ints, entry_point

_TREND_STANDARD_ERRORS = 4  # Of von Neumann's ratio, by which y must follow the order of near ties.
# Clusters narrower than this fraction of the gaps between them are rounding error, whatever y does.
# Bursts of a tenth of a second, a year apart, are 30 times as wide.
_MIN_BURST_WIDTH = 1e-10


def merge_near_ties(curves: Curves) -> CurveStatistics:
    """Make near ties in x exact, in place, and return the curves' statistics.

    A curve that resolves jitter has enormous slopes. Bursts of readings that are far apart look the
    same in x, but their y follows the order of the rows, so they are not merged.
    """
    statistics = compute_statistics(curves)
    jittered = statistics["near_tie_gap"].nonzero()[0].tolist()
    for c in jittered:
        rows = slice(curves.bounds[c], curves.bounds[c + 1])
        x, y = curves.x[rows], curves.y[rows]
        gaps = np.diff(x)
        is_first = np.append(True, gaps >= statistics["near_tie_gap"][c])
        cluster = is_first.cumsum() - 1
        shifted = y - y[is_first][cluster]  # A constant cluster then has a mean of exactly 0.
        deviations = shifted - (np.bincount(cluster, shifted) / np.bincount(cluster))[cluster]
        variance = deviations @ deviations / np.count_nonzero(~is_first)
        steps = np.diff(y)[~is_first[1:] & (gaps > 0)]
        step_variance = np.mean(steps**2) / 2 + statistics["score_rounding"][c]
        has_trend = step_variance < variance * (1 - _TREND_STANDARD_ERRORS / np.sqrt(len(steps)))
        merged_x = x[is_first][cluster]
        if not has_trend or (x - merged_x).max() < _MIN_BURST_WIDTH * gaps[is_first[1:]].min():
            x[:] = merged_x
    return compute_statistics(curves) if jittered else statistics


def merge_duplicates(curves: Curves, statistics: CurveStatistics) -> Curves:
    """Merge each set of duplicate rows, with their weights, so that they are left out together."""
    if not is_any_set(statistics, "has_duplicates"):
        return curves
    curve_indices = curves.curve_indices
    is_merged = statistics["has_duplicates"][curve_indices] > 0
    x_rank = mark_unique_x(curves).cumsum()
    order = np.lexsort((curves.y * is_merged, x_rank))
    y = curves.y[order]
    tolerance = DUPLICATE_TOLERANCE * np.sqrt(statistics["variance"])[curve_indices]
    differs = np.append(True, (np.diff(x_rank) > 0) | (np.diff(y) > tolerance[1:]))
    starts = np.flatnonzero(differs | ~is_merged)
    w = np.add.reduceat(curves.w[order], starts)
    return Curves(curves.x[starts], y[starts], w, starts.searchsorted(curves.bounds))


def drop_influential_rows(
    curves: Curves, statistics: CurveStatistics, *, drop_isolated: bool
) -> Curves:
    """Leave out the rows whose leave-one-out error alone would decide the selection.

    Such a row outweighs all the rows together, if they had the typical weight. With
    `drop_isolated`, the rows that lie far beyond the others are left out too.
    """
    row_counts = statistics["row_count"]
    left, right = statistics["isolated_left_count"], statistics["isolated_right_count"]
    has_isolated = drop_isolated and bool(np.count_nonzero(left) or np.count_nonzero(right))
    has_heavy = is_any_set(statistics, "has_uneven_weights")
    if not (has_isolated or has_heavy):
        return curves
    curve_indices, starts = curves.curve_indices, curves.bounds[:-1]
    keep = np.ones(len(curve_indices), bool)
    if has_isolated:
        ranks = np.arange(len(keep)) - starts[curve_indices]
        keep &= (ranks >= left[curve_indices]) & (ranks < (row_counts - right)[curve_indices])
    if has_heavy:
        typical_weights = np.exp(np.add.reduceat(np.log(curves.w), starts) / row_counts)
        keep &= curves.w <= (row_counts * typical_weights)[curve_indices]
    return keep_rows(curves, keep)


def keep_rows(curves: Curves, keep: NDArray[np.bool_]) -> Curves:
    """The rows to `keep`. A curve that would be left with one unique x keeps all of its rows."""
    table, bounds = np.empty((3, len(keep))), np.empty(len(curves.bounds), np.int64)
    count = _copy_kept_rows(*curves, keep, table, bounds)
    if count == len(keep):
        return curves
    return Curves(table[0, :count], table[1, :count], table[2, :count], bounds)


@entry_point
def _copy_kept_rows(
    x: Floats, y: Floats, w: Floats, bounds: Ints, keep: NDArray[np.bool_], table: Floats,
    out_bounds: Ints,
) -> int:  # fmt: skip
    count = out_bounds[0] = 0
    for c in range(len(bounds) - 1):
        first, last = bounds[c], bounds[c + 1] - 1
        while first < last and not keep[first]:
            first += 1
        while first < last and not keep[last]:
            last -= 1
        keeps_all = x[first] == x[last]
        for i in range(np.uint64(bounds[c]), np.uint64(bounds[c + 1])):
            index = np.uint64(count)
            table[0, index], table[1, index], table[2, index] = x[i], y[i], w[i]
            count += keep[i] | keeps_all
        out_bounds[c + 1] = count
    return count
