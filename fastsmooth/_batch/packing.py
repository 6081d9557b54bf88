"""Compiled loops that sort groups, and copy curves into a batch without their unused rows.

Each takes the fields of its records as plain arrays, as a named tuple adds 1 µs to a call.
"""

import math
from typing import NamedTuple

import numpy as np

from .._data.curves import Curves, Points
from .._runtime.jit import Floats, Ints, entry_point, inline
from .._runtime.lanes import Pointer, pointer

_EXPONENT_COUNT = 4096  # A double has fewer binary exponents than this.


class RawCurves(NamedTuple):
    """Curves in the user's units. Curve c has rows ``bounds[c]:bounds[c + 1]``.

    Within a curve, x and the evaluation points are finite and ascend. A row is *unused*, and takes
    no part in the fit, if its y is NaN or its weight is not positive.
    """

    x: Floats
    y: Floats
    w: Floats
    bounds: Ints
    points: Points

    @property
    def is_at_rows(self) -> bool:
        """Whether the evaluation points are the rows themselves."""
        return self.points.z is self.x


class PackedCurves(NamedTuple):
    """A subset of some `RawCurves`, without the unused rows."""

    curves: Curves
    row_indices: Ints  # the index of each row in the raw curves
    points: Points
    point_indices: Ints  # the index of each point in the raw curves


class CurveSizes(NamedTuple):
    """Measurements of the used rows, with one value for each curve."""

    row_count: Ints
    unique_x_count: Ints
    point_count: Ints  # the points at which the curve must be evaluated
    unit_key: Ints  # Curves with the same key have the same `Units`.
    x_range: Floats
    max_weight: Floats
    # These three summarise all curves.
    min_row_count: int
    min_unique_x_count: int
    has_one_key: bool


@inline
def is_unused(y: Pointer, w: Pointer, i: int) -> bool:
    """Whether row i takes no part in the fit."""
    return math.isnan(y[i]) or not w[i] > 0.0


def measure_curves(raw: RawCurves, *, unused_only: bool, is_periodic: bool) -> CurveSizes:
    """Measure the raw curves. `unused_only` is as for `pack_curves`."""
    x, y, w, bounds, (_, point_bounds) = raw
    counts, extents = np.empty((4, len(bounds) - 1), np.int64), np.empty((2, len(bounds) - 1))
    summary = _measure_curves(
        x, y, w, bounds, point_bounds, unused_only, is_periodic, counts, extents
    )
    return CurveSizes(counts[0], counts[1], counts[2], counts[3], extents[0], extents[1], *summary)


@entry_point
def _measure_curves(
    x: Floats, y: Floats, w: Floats, bounds: Ints, point_bounds: Ints, unused_only: bool,
    is_periodic: bool, counts: Ints, extents: Floats,
) -> tuple[int, int, bool]:  # fmt: skip
    x, y, w = pointer(x, 0), pointer(y, 0), pointer(w, 0)
    min_row_count = min_unique_x_count = bounds[len(bounds) - 1]
    has_one_key = True
    for c in range(len(bounds) - 1):
        row_count = unique_x_count = 0
        min_x = max_x = max_weight = 0.0
        for i in range(bounds[c], bounds[c + 1]):
            if not is_unused(y, w, i):
                min_x = min_x if row_count else x[i]
                unique_x_count += row_count == 0 or x[i] > max_x
                row_count += 1
                max_x, max_weight = x[i], max(max_weight, w[i])
        x_exponent = 0 if is_periodic else math.frexp(max_x - min_x)[1]
        counts[0, c], counts[1, c] = row_count, unique_x_count
        counts[2, c] = point_bounds[c + 1] - point_bounds[c] - unused_only * row_count
        counts[3, c] = _EXPONENT_COUNT * x_exponent + math.frexp(max_weight)[1]
        extents[0, c], extents[1, c] = max_x - min_x, max_weight
        min_row_count = min(min_row_count, row_count)
        min_unique_x_count = min(min_unique_x_count, unique_x_count)
        has_one_key &= counts[3, c] == counts[3, 0]
    return min_row_count, min_unique_x_count, has_one_key


def pack_curves(
    raw: RawCurves, curve_indices: Ints, sizes: CurveSizes, *, unused_only: bool
) -> PackedCurves:
    """Copy the curves at `curve_indices`.

    With `unused_only`, the raw points must be the rows, and only the unused ones are copied.
    """
    bound_count = len(curve_indices) + 1
    n, m = _sum_sizes(curve_indices, sizes.row_count, sizes.point_count)
    curves = Curves(np.empty(n), np.empty(n), np.empty(n), np.empty(bound_count, np.int64))
    points = Points(np.empty(m), np.empty(bound_count, np.int64))
    row_indices, point_indices = np.empty(n, np.int64), np.empty(m, np.int64)
    _copy_used_rows(*raw[:4], curve_indices, *curves, row_indices)
    _copy_points(raw.y, raw.w, *raw.points, curve_indices, unused_only, *points, point_indices)
    return PackedCurves(curves, row_indices, points, point_indices)


@entry_point
def _sum_sizes(curve_indices: Ints, row_counts: Ints, point_counts: Ints) -> tuple[int, int]:
    n = m = 0
    for curve in curve_indices:
        n, m = n + row_counts[curve], m + point_counts[curve]
    return n, m


@entry_point
def _copy_used_rows(
    x: Floats, y: Floats, w: Floats, bounds: Ints, curve_indices: Ints, new_x: Floats,
    new_y: Floats, new_w: Floats, new_bounds: Ints, indices: Ints,
) -> None:  # fmt: skip
    x, y, w, indices = pointer(x, 0), pointer(y, 0), pointer(w, 0), pointer(indices, 0)
    new_x, new_y, new_w = pointer(new_x, 0), pointer(new_y, 0), pointer(new_w, 0)
    new_bounds[0] = row = 0
    for k, curve in enumerate(curve_indices):
        for i in range(bounds[curve], bounds[curve + 1]):
            if not is_unused(y, w, i):
                new_x[row], new_y[row], new_w[row], indices[row] = x[i], y[i], w[i], i
                row += 1
        new_bounds[k + 1] = row


@entry_point
def _copy_points(
    y: Floats, w: Floats, z: Floats, bounds: Ints, curve_indices: Ints, unused_only: bool,
    new_z: Floats, new_bounds: Ints, indices: Ints,
) -> None:  # fmt: skip
    new_bounds[0] = point = 0
    for k, curve in enumerate(curve_indices):
        for j in range(bounds[curve], bounds[curve + 1] if len(new_z) else 0):
            if not unused_only or is_unused(pointer(y, 0), pointer(w, 0), j):
                new_z[point], indices[point] = z[j], j
                point += 1
        new_bounds[k + 1] = point


@entry_point
def unpack_values(
    values: Floats, offsets: Floats, bounds: Ints, indices: Ints, out: Floats
) -> None:
    """Add each curve's offset to its `values`, and write them to ``out[indices]``."""
    values, indices, out = pointer(values, 0), pointer(indices, 0), pointer(out, 0)
    for curve, offset in enumerate(offsets):
        for i in range(bounds[curve], bounds[curve + 1]):
            out[indices[i]] = values[i] + offset


@entry_point
def sort_groups(x: Floats, rows: Ints, bounds: Ints, x_buffer: Floats, row_buffer: Ints) -> None:
    """Sort x and `rows` in place by x, within each group. The buffers are as long as x.

    This merge sort is stable, so the order is the one that `find_sort_order` gives a group alone.
    """
    buffers = pointer(x_buffer, 0), pointer(row_buffer, 0)
    for group in range(len(bounds) - 1):
        first, end = bounds[group], bounds[group + 1]
        width = 1
        while width < end - first:
            for start in range(first, end - width, 2 * width):
                size = min(2 * width, end - start)
                _merge_runs(pointer(x, start), pointer(rows, start), width, size, buffers)
            width *= 2


@inline
def _merge_runs(
    x: Pointer, rows: Pointer, middle: int, size: int, buffers: tuple[Pointer, Pointer]
) -> None:
    """Merge the sorted ``x[:middle]`` and ``x[middle:size]`` in place, together with `rows`."""
    if x[middle - 1] <= x[middle]:
        return
    left_x, left_rows = buffers
    for i in range(middle):
        left_x[i], left_rows[i] = x[i], rows[i]
    i, j = 0, middle
    while i < middle:
        right = min(j, size - 1)
        takes_right = (j < size) & (x[right] < left_x[i])
        value, row, left_value, left_row = x[right], rows[right], left_x[i], left_rows[i]
        x[i + j - middle] = value if takes_right else left_value
        rows[i + j - middle] = row if takes_right else left_row
        i += not takes_right
        j += takes_right
