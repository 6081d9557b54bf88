"""Order statistics of a table's values, from histograms that merge exactly.

A bin holds the values whose doubles share their leading bits, and as many bits are kept as the
limit on bins allows. So a histogram needs no range in advance, and depends neither on the order of
the values nor on their partitions. Up to that limit, each distinct value has a bin of its own.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, Ints
from ..families import Observations
from ..families.records import sum_products
from .table import RowTable, merge_each

# On 100 million normal values, a bin is then 0.4% as wide as its distance from 0, or less.
# Interpolation within it moves a quantile by about a hundredth of its standard error.
_MAX_BIN_COUNT = 2**15


class Histogram(NamedTuple):
    """The bins that hold any values, in order."""

    minima: Floats
    maxima: Floats
    sums: Floats  # (3, bins): the number of values, Σw, and Σw·value
    ignored_bits: int = 0  # The values in one bin differ only in this many trailing bits.

    @classmethod
    def from_values(cls, values: Floats, w: Floats | None = None) -> Histogram:
        sums = np.ones((3, len(values)))
        if w is None:
            values = np.sort(values)
        else:
            order = values.argsort()
            values, sums[1] = values[order], w[order]
        values += 0.0  # This turns −0 into 0.
        sums[2] = sums[1] * values
        return cls(values, values, sums)._join_bins()

    def merge_summary(self, other: Histogram) -> Histogram:
        minima, maxima, sums = map(np.hstack, zip(self[:3], other[:3], strict=True))
        order = minima.argsort(kind="stable")
        ignored_bits = max(self.ignored_bits, other.ignored_bits)
        return Histogram(minima[order], maxima[order], sums[:, order], ignored_bits)._join_bins()

    def _join_bins(self) -> Histogram:
        """Join the bins that share their leading bits, and ignore more bits if too many remain."""
        bits, ignored_bits = self.minima.view(np.uint64), self.ignored_bits
        changes = bits[1:] ^ bits[:-1]
        if len(bits) > _MAX_BIN_COUNT:
            largest_ignored = np.partition(changes, -_MAX_BIN_COUNT).item(-_MAX_BIN_COUNT)
            ignored_bits = max(ignored_bits, largest_ignored.bit_length())
        is_boundary = changes >= 1 << ignored_bits
        if is_boundary.all():
            return self
        starts = np.flatnonzero(np.append(True, is_boundary))
        maxima = np.maximum.reduceat(self.maxima, starts)
        sums = np.add.reduceat(self.sums, starts, axis=1)
        return Histogram(self.minima[starts], maxima, sums, ignored_bits)

    @property
    def weights(self) -> Floats:
        return self.sums[1]

    @property
    def means(self) -> Floats:
        """The weighted mean of each bin."""
        return self.sums[2] / self.sums[1] if self.ignored_bits else self.minima

    def compute_average(self, values: Floats) -> float:
        """Return the weighted mean over the rows of `values`, which has one for each bin."""
        return sum_products(self.weights, values) / float(self.weights.sum())

    def compute_predictive_quantiles(self, levels: Floats) -> Floats:
        """Return the values below which a new one falls with the probabilities `levels`.

        At equal weights, it falls below the kth of n values with the probability k/(n + 1). The
        values in one bin count as evenly spaced, and as equal in weight.
        """
        counts, count = self.sums[0], self.sums[0].sum()
        w = self.weights * (count / self.weights.sum())
        ranks, values = np.empty((2, len(w), 2))
        ranks[:, 1] = w.cumsum() + (1 - w / counts) / 2
        ranks[:, 0] = ranks[:, 1] - w * (1 - 1 / counts)
        values[:, 0], values[:, 1] = self.minima, self.maxima
        return np.interp(levels * (count + 1), ranks.ravel(), values.ravel())


class _Window(NamedTuple):
    """The range of a column that holds some of its order statistics."""

    column: int
    minimum: float = -np.inf
    maximum: float = np.inf


def select_by_rank(columns: RowTable, targets: Sequence[tuple[int, int]]) -> list[float]:
    """Return the exact value for each of the `targets`, which are a column and a rank from 0.

    Each partition of `columns` is a sequence of arrays, and NaN has no rank. Each pass narrows the
    search to one bin, so two passes serve about 100 million rows.
    """
    if (arrays := columns.partition) is not None:  # One partition has nothing to merge.
        ordered = {j: np.sort(arrays[j]) for j in {column for column, _ in targets}}
        return [ordered[column].item(rank) for column, rank in targets]
    results = [np.nan] * len(targets)
    pending = {index: (_Window(column), rank) for index, (column, rank) in enumerate(targets)}
    while pending:
        windows = list(dict.fromkeys(window for window, _ in pending.values()))
        histograms = columns.reduce(_bin_windows, windows, merge=merge_each)
        for index, (window, rank) in list(pending.items()):
            histogram = histograms[window]
            ends = histogram.sums[0].cumsum()
            b = ends.searchsorted(rank, "right")
            window = _Window(window.column, histogram.minima.item(b), histogram.maxima.item(b))
            pending[index] = window, rank - int(ends[b] - histogram.sums[0, b])
            if window.minimum == window.maximum:
                results[index] = window.minimum
                del pending[index]
    return results


def _bin_windows(columns: Sequence[Floats], windows: list[_Window]) -> dict[_Window, Histogram]:
    histograms = {}
    for window in windows:
        values = columns[window.column]
        is_inside = (values >= window.minimum) & (values <= window.maximum)
        histograms[window] = Histogram.from_values(values[is_inside])
    return histograms


def compute_medians(
    table: RowTable, columns: Sequence[int], observed_counts: Ints
) -> dict[int, float]:
    """Return the lower median of each of the `columns` of x, without its NaN.

    `observed_counts` has the number of other values in every column of x.
    """
    targets = [(j, (observed_counts.item(j) - 1) // 2) for j in columns]
    return dict(zip(columns, select_by_rank(table.map(_list_columns), targets), strict=True))


def _list_columns(rows: Observations) -> list[Floats]:
    return list(rows.x.T)
