"""Bin neighbouring rows, so that a search on a long curve scores few points.

    for rows in bins:                      # about √n/8 rows each, with ties kept together
        x[rows] = mean(x[rows])

A smoother then fits one point for each bin, and computes its rows' exact leave-one-out errors from
their number and their scatter. That is as accurate as scoring the rows, unless the curve has detail
that is nearly as fine as a bin, or finer. The selected df reveals the first case, and the tests in
this module the second.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.curves import Curves, Design
from .._data.statistics import CurveStatistics, estimate_chord_variance
from .._runtime.jit import Floats, Ints, entry_point, inner
from .._runtime.lanes import Pointer, pointer
from .._runtime.records import allocate_records

_BINS_PER_ROOT_N = 8.0
# Smaller bins are inadequate. They are used once there are this many, although that is under 8√n.
_MIN_BIN_SIZE, _MIN_BIN_COUNT = 3, 125
_ROUND_UP_MARGIN = 0.15  # A bin size this near the next integer is rounded up.
# Signal inside the bins is worth its df only if it exceeds one noise variance for each bin. With
# 8√n bins, this fraction of that is four standard errors of its estimate.
_MAX_HIDDEN_SIGNAL = 0.5
# Bins whose means are rougher than their noise by this factor are too wide to be worth a search.
_MAX_ROUGHNESS = 1.5
# Below this mean effective size of a bin, uneven weights raise the selected fit's error by 2 to 4%.
_MIN_EFFECTIVE_SIZE = 2.5
# A bin is at most this many times `spacing` wide for each unique x in it. Random x seldom reach the
# limit, and sparse x stay in separate bins.
_MAX_WIDTH = 8.0
_VARIANCE_MARGIN = 1.05  # This covers the error in the estimated variance of correlated noise.
_MIN_LEFT_OUT_WEIGHT = 1e-9  # This fraction of a bin's weight keeps a single row's terms finite.


class Bins(NamedTuple):
    """Curves in which each point stands for a bin of tied rows of equal weight."""

    curves: Curves  # each bin's mean x, mean y and total weight
    scatter: Floats  # (2, bins): the effective number of rows, and Σw·(y − mean)²
    rows: Design  # the rows before binning


class Binning(NamedTuple):
    """The bins of a batch, and how well they represent each curve."""

    bins: Bins
    statistics: CurveStatistics  # those of the rows, with the bins' `point_count` and `spacing`
    is_exact: NDArray[np.bool_]  # Each bin is one unique x, and all weights are equal.
    is_adequate: NDArray[np.bool_]  # The bins are exact, or hide nothing but noise.


class _BinSummary(NamedTuple):
    x: float
    y: float
    weight_sum: float
    effective_size: float
    squares: float  # Σw·(y − mean)²
    between_squares: float  # the part of `squares` that lies between the bin's unique x
    signal: float  # the part that neighbouring x share, whose mean is 0 for independent noise


def choose_bin_sizes(statistics: CurveStatistics) -> Ints:
    """Return the number of rows in a bin of each curve."""
    sizes = np.empty(len(statistics), np.int64)
    _fill_bin_sizes(statistics, sizes)
    return sizes


@entry_point
def _fill_bin_sizes(statistics: CurveStatistics, sizes: Ints) -> None:
    for c in range(len(sizes)):
        row_count = statistics[c].row_count
        size = int(math.sqrt(row_count) / _BINS_PER_ROOT_N + _ROUND_UP_MARGIN)
        sizes[c] = max(size, _MIN_BIN_SIZE * (row_count >= _MIN_BIN_SIZE * _MIN_BIN_COUNT))


def compute_min_row_count(bin_size: float) -> float:
    """Return the number of rows from which `choose_bin_sizes` gives at least `bin_size`."""
    if bin_size <= _MIN_BIN_SIZE:
        return bin_size * _MIN_BIN_COUNT
    return ((bin_size - _ROUND_UP_MARGIN) * _BINS_PER_ROOT_N) ** 2


def bin_rows(curves: Curves, statistics: CurveStatistics, bin_sizes: Ints) -> Binning:
    """Bin about `bin_sizes[c]` neighbouring rows at a time in each curve c."""
    curve_count = len(bin_sizes)
    table, bounds = np.empty((5, len(curves.x))), np.empty(curve_count + 1, np.int64)
    binned_statistics = allocate_records(statistics.dtype, curve_count)
    is_exact, is_adequate = np.empty(curve_count, np.bool_), np.empty(curve_count, np.bool_)
    _fill_bins(
        *curves, statistics, bin_sizes, table, bounds, binned_statistics, is_exact, is_adequate
    )
    table = table[:, : bounds.item(-1)].copy()
    bins = Bins(Curves(table[0], table[1], table[2], bounds), table[3:], curves.design)
    return Binning(bins, binned_statistics, is_exact, is_adequate)


@inner
def _summarise_bin(x: Pointer, y: Pointer, w: Pointer, n: int) -> _BinSummary:
    weight_sum = x_sum = y_sum = 0.0
    for i in range(n):
        weight_sum += w[i]
        x_sum += w[i] * (x[i] - x[0])
        y_sum += w[i] * y[i]
    mean_x, mean_y = min(x[0] + x_sum / weight_sum, x[n - 1]), y_sum / weight_sum

    squares = loo_squares = between_squares = lag_products = 0.0
    tie_weight = tie_sum = previous_weight = previous_mean = 0.0
    unique_x_count = 0
    for i in range(n):
        deviation = y[i] - mean_y
        square = w[i] * deviation * deviation
        loo_factor = weight_sum / max(weight_sum - w[i], _MIN_LEFT_OUT_WEIGHT * weight_sum)
        squares += square
        loo_squares += square * loo_factor * loo_factor
        tie_weight += w[i]
        tie_sum += w[i] * deviation
        if i == n - 1 or x[i + 1] > x[i]:
            tie_mean = deviation if tie_weight == w[i] else tie_sum / tie_weight
            between_squares += tie_mean * tie_sum
            lag_products += min(tie_weight, previous_weight) * tie_mean * previous_mean
            previous_weight, previous_mean = tie_weight, tie_mean
            tie_weight = tie_sum = 0.0
            unique_x_count += 1
    # Rows of uneven weight count as the number of equal rows with the same leave-one-out error.
    size = 1 / (1 - math.sqrt(squares / loo_squares)) if n > 1 and 0 < squares < loo_squares else n
    # Subtracting the mean biases the lag-one products, which the second term corrects.
    signal = lag_products + between_squares / unique_x_count
    return _BinSummary(mean_x, mean_y, weight_sum, size, squares, between_squares, signal)


@entry_point
def _fill_bins(
    xs: Floats, ys: Floats, ws: Floats, row_bounds: Ints, statistics: CurveStatistics,
    bin_sizes: Ints, table: Floats, bin_bounds: Ints, binned_statistics: CurveStatistics,
    is_exact: NDArray[np.bool_], is_adequate: NDArray[np.bool_],
) -> None:  # fmt: skip
    """Write the first five fields of each `_BinSummary` to a column of `table`, and test them."""
    x, stride = pointer(xs, 0), table.shape[1]
    bin_bounds[0] = 0
    for c in range(len(bin_sizes)):
        curve = statistics[c]
        max_width = _MAX_WIDTH * bin_sizes[c] * curve.spacing * curve.unique_x_count
        max_width /= curve.row_count
        start, end, column = row_bounds[c], row_bounds[c + 1], bin_bounds[c]
        squares = between_squares = signal = size_sum = 0.0
        while start < end:
            stop = min(start + bin_sizes[c], end)
            while x[stop - 1] - x[start] > max_width:
                stop = start + (stop - start) * 3 // 4
            while stop < end and x[stop] == x[stop - 1]:
                stop += 1
            summary = _summarise_bin(
                pointer(x, start), pointer(ys, start), pointer(ws, start), stop - start
            )
            out = pointer(table, column)
            out[0], out[stride], out[2 * stride] = summary.x, summary.y, summary.weight_sum
            out[3 * stride], out[4 * stride] = summary.effective_size, summary.squares
            squares += summary.squares
            between_squares += summary.between_squares
            signal += summary.signal
            size_sum += summary.effective_size
            start = stop
            column += 1
        bin_bounds[c + 1] = column
        bin_count = column - bin_bounds[c]
        binned_statistics[c] = curve
        binned = binned_statistics[c]
        # This spacing spares a search the fits that interpolate the bins, which it would reject.
        binned.spacing = curve.spacing * max(2 * curve.unique_x_count / bin_count - 1, 1.0)
        binned.point_count = bin_count

        if curve.correlation > 0:
            variance = curve.innovation_variance / (1 - curve.correlation * curve.correlation)
            hides_only_noise = between_squares < _VARIANCE_MARGIN * curve.unique_x_count * variance
        else:
            variance = squares / (curve.row_count - bin_count)
            first = bin_bounds[c]
            means, weights = pointer(table, stride + first), pointer(table, 2 * stride + first)
            roughness = estimate_chord_variance(pointer(table, first), means, weights, bin_count)
            hides_only_noise = (
                signal < _MAX_HIDDEN_SIGNAL * bin_count * variance
                and roughness < _MAX_ROUGHNESS * variance
            )
        is_exact[c] = bin_count == curve.unique_x_count and curve.min_weight == curve.max_weight
        is_adequate[c] = is_exact[c] or (
            hides_only_noise and bin_count > 2 and size_sum > _MIN_EFFECTIVE_SIZE * bin_count
        )
