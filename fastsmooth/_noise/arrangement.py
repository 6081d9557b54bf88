"""Arrange tied rows so that a robust fit depends neither on their order nor on their repetition."""

import math
from typing import NamedTuple

import numpy as np

from .._data.curves import Curves, mark_unique_x
from .._runtime.jit import Floats, Ints, entry_point, inline
from .._runtime.lanes import Pointer, pointer

GOLDEN_RATIO = 0.6180339887498949  # The fractional parts of k² times this are pseudo-random.


class ArrangedRows(NamedTuple):
    curves: Curves  # If any rows are tied, all the weights are 1.
    indices: Ints | slice  # This maps each original row to its arranged row.
    # This is each y's distance from the median of its replicates, or infinity if it has none.
    replicate_distances: Floats


def arrange_rows(curves: Curves) -> ArrangedRows:
    """Undo any repetition of all rows, and shuffle ties so that differences estimate the noise."""
    x, y, _, bounds = curves
    n = len(x)
    if np.count_nonzero(mark_unique_x(curves)) == n:
        return ArrangedRows(curves, slice(None), np.full(n, np.inf))
    sorted_indices, sorted_y = _sort_within_ties(x, bounds, y), np.empty(n)
    sorted_y[sorted_indices] = y
    table, kept_indices, kept_bounds = np.empty((4, n)), np.empty(n, np.int64), bounds.copy()
    count = _drop_copies(x, sorted_y, bounds, table, kept_indices, kept_bounds)
    x, sorted_y, sorted_distances, keys = table[:, :count]

    shuffled_indices = _sort_within_ties(x, kept_bounds, keys)
    y, distances = np.empty(count), np.empty(count)
    y[shuffled_indices], distances[shuffled_indices] = sorted_y, sorted_distances
    indices = shuffled_indices[kept_indices[sorted_indices]]
    return ArrangedRows(Curves(x, y, np.ones(count), kept_bounds), indices, distances)


def _sort_within_ties(x: Floats, bounds: Ints, keys: Floats) -> Ints:
    """Return each row's index once ties are sorted by `keys`, in a fifth of `np.lexsort`'s time."""
    indices = np.empty(len(x), np.int64)
    _distribute_rows(x, bounds, keys.argsort(), np.empty(len(x), np.int64), indices)
    return indices


@entry_point
def _distribute_rows(x: Floats, bounds: Ints, order: Ints, next_indices: Ints, out: Ints) -> None:
    """Give each row, in `order`, the next free index of its tie."""
    for c in range(len(bounds) - 1):
        first = bounds[c]
        for i in range(bounds[c], bounds[c + 1]):
            first = i if x[i] > x[first] else first
            out[i] = next_indices[first] = first
    for row in order:
        first = out[row]
        out[row], next_indices[first] = next_indices[first], next_indices[first] + 1


@inline
def _find_run_end(x: Floats, y: Floats, start: int, stop: int) -> int:
    """Return the first row after `start` that differs from it in x or y, or else `stop`."""
    end = start + 1
    while end < stop and x[end] == x[start] and y[end] == y[start]:
        end += 1
    return end


@entry_point
def _drop_copies(
    x: Floats, y: Floats, bounds: Ints, table: Floats, indices: Ints, out_bounds: Ints
) -> int:
    """Keep one copy in k, if a curve has at least k copies of each row. Return the kept count.

    y is sorted within ties. `table` receives the kept rows' x, y, replicate distance and
    pseudo-random key, and `indices` maps every row to its first kept copy.
    """
    count = 0
    for c in range(len(bounds) - 1):
        row, stop = bounds[c], bounds[c + 1]
        repeat_count = stop - row
        while row < stop and repeat_count > 1:
            end = _find_run_end(x, y, row, stop)
            row, repeat_count = end, min(repeat_count, end - row)
        row, tie_start = bounds[c], count
        while row < stop:
            end, first_copy = _find_run_end(x, y, row, stop), count
            next_kept_row = row
            for i in range(row, end):
                indices[i] = first_copy
                if i == next_kept_row:
                    table[0, count], table[1, count] = x[i], y[i]
                    count, next_kept_row = count + 1, i + repeat_count
            if end == stop or x[end] > x[row]:
                values, distances = pointer(table[1], tie_start), pointer(table[2], tie_start)
                _describe_tie(values, count - tie_start, distances, pointer(table[3], tie_start))
                tie_start = count
            row = end
        out_bounds[c + 1] = count
    return count


@inline
def _describe_tie(y: Pointer, size: int, distances: Pointer, keys: Pointer) -> None:
    # Of two middle values, the farther counts, so each row of a pair is compared with the other.
    lower, upper = y[(size - 1) // 2], y[size // 2]
    # A row that is alone at its x has no replicates, even if it was entered twice.
    is_alone = size <= 2 and lower == upper
    for k in range(size):
        distances[k] = math.inf if is_alone else max(y[k] - lower, upper - y[k])
        keys[k] = k * k * GOLDEN_RATIO - math.floor(k * k * GOLDEN_RATIO)
