"""The distribution of each numeric column. With the levels, it is all that a design knows of x.

Knots lie at quantiles of the distinct values. Up to 16,385 of those are listed. To bound the memory
for more, the range is split into bins, each with its minimum, maximum and count, and bins with too
many values are split again. Both the list and the bins merge exactly. So the knots depend neither
on the order of the rows nor on their partitions, and they follow a change of units.
"""

import weakref
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._data.limits import check_magnitude, check_range_ratio
from ..._data.zones import WallClockPeriod
from ..._runtime.jit import Floats, Ints
from ..families import Observations
from .table import RowTable, merge_each

_MAX_LISTED_VALUES = 2**14 + 1
_BIN_COUNT = 2**12
_QUANTILE_COUNT = 2**11 + 1  # in place of values that are too many to list; twice the maximum knots
# A bin with a larger fraction of the values is split, which bounds the error of every quantile.
# Normal or exponential values need no second split; lognormal ones, or an outlier, need one.
_MAX_BIN_FRACTION = 1 / 128
_MAX_SPLITS = 12  # Each narrows a bin at least 32 times, and 32¹² exceeds a double's precision.
_EDGE_OFFSET = 0.381966  # of a bin's width, so that evenly spaced values do not fall on the edges
_PHASE_DIGITS = 9  # Phases that agree to this many digits differ only by the rounding of x.
# A column whose range is within this fraction of its values is constant. It is 16 to 32 units in
# the last place, which covers a short calculation, such as a sum of proportions.
_CONSTANT_TOLERANCE = 2**-48
_MAX_SCALE_STEP = 1e6  # between successive distances from the median
_MAX_SCALE_SPAN = 1e60  # The fourth power of a range this wide is finite.

type ColumnKey = tuple[int, float]  # a column, and its period or 0
type _Columns = dict[ColumnKey, Floats]


def is_nearly_constant(minimum: float, maximum: float) -> bool:
    """Whether the extremes of a column differ by no more than rounding."""
    return maximum - minimum <= _CONSTANT_TOLERANCE * min(abs(minimum), abs(maximum))


def _spans_scales(unique_x: Floats) -> bool:
    """Whether the extremes are reached in small steps on a log scale, as by saturated scores.

    A fill value, such as 1e20, lies many orders of magnitude beyond the other values instead.
    """
    count = len(unique_x)
    quartile_range = unique_x.item(3 * count // 4) - unique_x.item(count // 4)
    if unique_x.item(-1) - unique_x.item(0) <= _MAX_SCALE_STEP * quartile_range:
        return False  # This is the usual case, which passes the check of its range anyway.
    distances = np.sort(abs(unique_x - unique_x[count // 2]))[count // 2 :]
    is_gradual = (distances[1:] / _MAX_SCALE_STEP <= distances[:-1]).all()
    return bool(is_gradual and distances[-1] / _MAX_SCALE_SPAN <= quartile_range)


class _Bins(NamedTuple):
    minimum: Floats  # infinite if the bin is empty
    maximum: Floats
    row_count: Ints

    def merge_summary(self, other: _Bins) -> _Bins:
        return _Bins(
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            self.row_count + other.row_count,
        )


class _Histogram(NamedTuple):
    """The distribution of one column, in some partitions."""

    smallest: Floats  # the smallest distinct values, up to one more than may be listed
    has_ties: bool  # Beyond those values, a tie between two partitions is not detected.
    bins: _Bins | None  # None if the table is so small that every value is listed

    @property
    def is_listed(self) -> bool:
        return len(self.smallest) <= _MAX_LISTED_VALUES

    def merge_summary(self, other: _Histogram) -> _Histogram:
        smallest = np.union1d(self.smallest, other.smallest)
        overlap = len(smallest) < len(self.smallest) + len(other.smallest)
        bins = self.bins and other.bins and self.bins.merge_summary(other.bins)
        has_ties = self.has_ties or other.has_ties or overlap
        return _Histogram(smallest[: _MAX_LISTED_VALUES + 1], has_ties, bins)


class ColumnValues:
    """The sorted distinct values of some columns, or their quantiles if they are very many.

    A table that is not in memory comes with the `extent` of x: the columns' minima and maxima, as
    two rows. A column that is constant but for rounding has a single value.
    """

    def __init__(self, table: RowTable, keys: Sequence[ColumnKey], extent: Floats | None = None):
        # Terms that need the rows' joint distribution run their own passes. The reference is weak,
        # as a fit keeps this object for its supports and must not keep the table alive.
        self.rows: RowTable = weakref.proxy(table)
        self._histograms: dict[ColumnKey, _Histogram] = {}
        self._values: _Columns = {}
        self._spans_scales: dict[ColumnKey, bool] = {}
        self.columns = [column for column, period in keys if not period]
        if not keys:
            return
        columns, edges = table.map(_sort_columns, keys), {}
        for key in keys:
            column, period = key
            if period:
                minimum, maximum = 0.0, period
            elif extent is None:
                minimum, maximum = columns.partition[key].item(0), columns.partition[key].item(-1)
            else:
                minimum, maximum = extent[:, column]
            check_magnitude(minimum, maximum)
            if table.row_count > _MAX_LISTED_VALUES:
                edges[key] = _make_edges(minimum, maximum, _BIN_COUNT)
        self._histograms = columns.reduce(_compute_histograms, edges, merge=merge_each)
        quantiles = _compute_quantiles(columns, self._histograms) if edges else {}
        for key, histogram in self._histograms.items():
            (column, period), values = key, quantiles.get(key, histogram.smallest)
            smallest = self._histograms[column, 0.0].smallest
            if is_nearly_constant(smallest.item(0), smallest.item(-1)):
                values = values[:1]
            if period:
                values = np.union1d(values, [0, period])
            self._spans_scales[key] = _spans_scales(values)
            if not self._spans_scales[key]:
                check_range_ratio(values, np.array([0, len(values)]), 1.0)
            self._values[key] = values

    def __call__(self, column: int, period: float | None = None) -> Floats:
        """Return a column's values; with a `period`, its phases and both ends of the period."""
        return self._values[column, period or 0.0]

    def get_support(self, column: int, period: float | None) -> tuple[Floats, Floats, Floats]:
        """Return a column's values, and the minima and maxima of intervals that hold every row."""
        histogram, values = self._histograms[column, period or 0.0], self(column, period)
        if histogram.is_listed or histogram.bins is None:
            return values, histogram.smallest, histogram.smallest
        is_filled = histogram.bins.row_count > 0
        return values, histogram.bins.minimum[is_filled], histogram.bins.maximum[is_filled]

    def spans_scales(self, column: int) -> bool:
        """Whether a column's values are spread over too many scales for a curve in x."""
        return self._spans_scales[column, 0.0]

    def is_listed(self, column: int) -> bool:
        """Whether all of a column's distinct values are held, and not only quantiles."""
        return self._histograms[column, 0.0].is_listed

    def get_smallest(self, column: int) -> Floats:
        """Return a column's smallest distinct values, which are all of them if it is listed."""
        return self._histograms[column, 0.0].smallest

    def has_ties(self, column: int) -> bool:
        """Whether a value is known to repeat. Labels have no histogram, and count as tied."""
        return (column, 0.0) not in self._histograms or self._histograms[column, 0.0].has_ties


def _sort_columns(rows: Observations, keys: Sequence[ColumnKey]) -> _Columns:
    """Sort each column, or its phases if it has a period."""
    columns = {}
    for column, period in keys:
        values = rows.x[:, column]
        if isinstance(period, WallClockPeriod):
            values = period.to_wall_clock(values)
        if period:
            cycles = values / period  # `cycles % 1` would take longer than the sort.
            values = (cycles - np.floor(cycles)).round(_PHASE_DIGITS) * period
        columns[column, period] = values = values.copy()
        values.sort()
    return columns


def _make_edges(minimum: float, maximum: float, count: int) -> Floats:
    return minimum + (np.arange(1, count + 1) - _EDGE_OFFSET) * ((maximum - minimum) / count)


def _bin_column(sorted_values: Floats, edges: Floats) -> _Bins:
    bounds = np.concatenate([[0], sorted_values.searchsorted(edges), [len(sorted_values)]])
    row_count = bounds[1:] - bounds[:-1]
    minimum = np.where(row_count, sorted_values.take(bounds[:-1], mode="clip"), np.inf)
    maximum = np.where(row_count, sorted_values[bounds[1:] - 1], -np.inf)
    return _Bins(minimum, maximum, row_count)


def _bin_columns(columns: _Columns, edges: _Columns) -> dict[ColumnKey, _Bins]:
    return {key: _bin_column(columns[key], edges[key]) for key in edges}


def _compute_histograms(columns: _Columns, edges: _Columns) -> dict[ColumnKey, _Histogram]:
    histograms, bins = {}, _bin_columns(columns, edges)
    for key, values in columns.items():
        is_tie = values[1:] == values[:-1]
        has_ties = np.count_nonzero(is_tie) > 0
        smallest = values[np.append(True, ~is_tie)] if has_ties else values
        if len(smallest) > _MAX_LISTED_VALUES:  # A view would keep the whole column in memory.
            smallest = smallest[: _MAX_LISTED_VALUES + 1].copy()
        histograms[key] = _Histogram(smallest, bool(has_ties), bins.get(key))
    return histograms


def _compute_quantiles(columns: RowTable, histograms: dict[ColumnKey, _Histogram]) -> _Columns:
    """Return the quantiles of the columns that are not listed, with a pass for each split."""
    quantiles = {}
    pending = {key: h.bins for key, h in histograms.items() if h.bins and not h.is_listed}
    for split_count in range(_MAX_SPLITS + 1):
        edges = {}
        for key, bins in pending.items():
            minima, maxima, counts = _estimate_unique_counts(bins, histograms[key].smallest)
            fractions = counts / counts.sum()
            overfull = np.flatnonzero((fractions > _MAX_BIN_FRACTION) & (minima < maxima))
            if len(overfull) and split_count < _MAX_SPLITS:
                finer = [
                    _make_edges(minima[b], maxima[b], round(fractions[b] * _BIN_COUNT))
                    for b in overfull
                ]
                edges[key] = np.sort(np.concatenate([minima[1:], *finer]))
            else:
                quantiles[key] = _interpolate_bins(minima, maxima, counts)
        if not edges:
            break
        pending = columns.reduce(_bin_columns, edges, merge=merge_each)
    return quantiles


def _estimate_unique_counts(bins: _Bins, smallest: Floats) -> tuple[Floats, Floats, Floats]:
    """Return the minimum, maximum and approximate number of distinct values of each filled bin.

    That number is its rows or, if x is rounded, as many values as fit at the smallest known step.
    """
    is_filled = bins.row_count > 0
    minima, maxima = bins.minimum[is_filled], bins.maximum[is_filled]
    step = (minima[1:] - maxima[:-1]).min(initial=(smallest[1:] - smallest[:-1]).min())
    counts = np.minimum(maxima - minima, (bins.row_count[is_filled] - 1) * step) / step + 1
    return minima, maxima, counts


def _interpolate_bins(minima: Floats, maxima: Floats, counts: Floats) -> Floats:
    """Return quantiles, as if the values in each bin were evenly spaced."""
    ranks, ends = np.empty((2, 2 * len(minima)))
    ranks[1::2] = counts.cumsum() - 1
    ranks[::2] = ranks[1::2] - (counts - 1)
    ends[::2], ends[1::2] = minima, maxima
    quantile_ranks = np.arange(_QUANTILE_COUNT) * (ranks[-1] / (_QUANTILE_COUNT - 1))
    quantiles = np.interp(quantile_ranks, ranks, ends)
    quantiles[0], quantiles[-1] = minima[0], maxima[-1]
    return quantiles
