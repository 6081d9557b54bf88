"""Pool tied rows of equal weight. The spline is unchanged, and its scores still cover every row."""

from typing import NamedTuple

import numpy as np

from ...._data.curves import Curves
from ...._runtime.jit import Floats, Ints, entry_point
from ...._runtime.lanes import pointer

_NO_GROUPS = np.empty(0)


class PooledCurves(NamedTuple):
    """Curves in which each row replaces a group of tied rows of equal weight, by their mean y."""

    x: Floats
    y: Floats
    w: Floats
    bounds: Ints
    process_variance: Floats  # One value for the gap after each row, or one for all gaps.
    group_sizes: Floats  # This is empty if there are no ties.
    within_squares: Floats  # Σw·(y − mean)² over each group.


def pool_ties(curves: Curves, process_variance: Floats) -> PooledCurves:
    """Return the groups of tied rows, or the rows themselves if there are no ties."""
    x, y, w, bounds = curves
    if not _has_ties(x):
        return PooledCurves(x, y, w, bounds, process_variance, _NO_GROUPS, _NO_GROUPS)
    table, group_bounds = np.empty((6, len(x))), np.empty(len(bounds), np.int64)
    count = _fill_groups(x, y, w, bounds, process_variance, table, group_bounds)
    table = table[:, :count]
    if len(process_variance) > 1:
        process_variance = table[3]
    return PooledCurves(
        table[0], table[1], table[2], group_bounds, process_variance, table[4], table[5]
    )


@entry_point
def _has_ties(x: Floats) -> bool:
    values, has_ties = pointer(x, 0), False
    for i in range(1, len(x)):
        has_ties |= values[i] == values[i - 1]
    return has_ties


@entry_point
def _fill_groups(
    xs: Floats, ys: Floats, ws: Floats, bounds: Ints, process_variance: Floats, table: Floats,
    group_bounds: Ints,
) -> int:  # fmt: skip
    """Write each group's fields of `PooledCurves` to a column of `table`, and count the groups."""
    x, y, w, stride = pointer(xs, 0), pointer(ys, 0), pointer(ws, 0), table.shape[1]
    group_bounds[0] = count = 0
    for c in range(len(bounds) - 1):
        start, end = bounds[c], bounds[c + 1]
        while start < end:
            stop, total, squares = start + 1, y[start], 0.0
            while stop < end and x[stop] == x[start] and w[stop] == w[start]:
                stop, total = stop + 1, total + y[stop]
            size = stop - start
            mean = total / size
            for i in range(start, stop):
                squares += (y[i] - mean) * (y[i] - mean)
            out = pointer(table, count)
            out[0], out[stride], out[2 * stride] = x[start], mean, w[start] * size
            out[3 * stride] = process_variance[min(stop, len(process_variance)) - 1]
            out[4 * stride], out[5 * stride] = size, w[start] * squares
            start, count = stop, count + 1
        group_bounds[c + 1] = count
    return count
