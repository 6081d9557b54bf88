"""What all columns of y share: x, the groups and the evaluation points, checked and sorted once."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.codes import sort_by_code
from .._data.columns import to_array
from .._data.curves import make_bounds
from .._data.limits import MAX_ABS_X, check_magnitude, scan_values
from .._data.sample import check_no_missing, find_missing
from .._data.standardise import find_sort_order, fold_curves
from .._data.times import floor_to_seconds
from .._data.units import Axis, check_not_infinite
from .._data.zones import WallClockPeriod
from .._runtime.jit import Floats, Ints
from .groups import Groups
from .packing import sort_groups


class EvaluationPoints(NamedTuple):
    """The argument `at` of `smooth`: the points at which every curve is evaluated."""

    size: int  # including the missing points
    values: NDArray[Any]  # the non-missing points, ascending, as the user's numbers or times
    order: Ints  # the index of each value in `at`


class Layout(NamedTuple):
    """The rows that have an x and a group, sorted by both. Ungrouped rows form one group.

    A result has one row per input row or, with evaluation points, one per group and point.
    """

    axis: Axis  # Its unit is 1, and its origin is an array if each group has its own.
    input_size: int
    x: Floats
    order: Ints | None  # each row's index in the input; None if all rows are here, in order
    bounds: Ints  # Group g is rows bounds[g]:bounds[g + 1].
    points: EvaluationPoints | None
    unfolded_x: Floats | None = None  # each row's x before folding, if `x` holds phases

    @property
    def group_count(self) -> int:
        return len(self.bounds) - 1

    @property
    def result_size(self) -> int:
        return self.input_size if self.points is None else self.group_count * self.points.size

    def get_row_slice(self, groups: slice) -> slice:
        """Return the slice of `x` that holds consecutive groups."""
        return slice(self.bounds.item(groups.start), self.bounds.item(groups.stop))

    def get_input_rows(self, groups: slice) -> slice | Ints:
        """Return the input rows of consecutive groups, in the order of `x`."""
        rows = self.get_row_slice(groups)
        return rows if self.order is None else self.order[rows]

    def encode_points(self, groups: slice) -> tuple[Floats, Ints]:
        """Return the groups' ascending evaluation points, and the result row of each.

        Both arrays have shape (groups, points).
        """
        assert self.points is not None
        size, values, order = self.points
        axis, group_indices = self.axis, np.arange(groups.start, groups.stop)
        if np.ndim(axis.origin):
            axis = axis._replace(origin=axis.origin[groups].repeat(len(values)))
        result_rows = group_indices[:, None] * size + order
        z = axis.encode(np.tile(values, len(group_indices)), "at").reshape(result_rows.shape)
        if not axis.period:
            return z, result_rows
        phase_order = z.argsort(axis=1)
        return np.take_along_axis(z, phase_order), np.take_along_axis(result_rows, phase_order)


def read_column(value: Any, name: str) -> NDArray[Any]:
    """Convert `value` to a vector of numbers or times."""
    array = to_array(value, name)
    if array.ndim == 2 and array.shape[1] == 1:
        return array[:, 0]
    if array.ndim > 1:
        raise ValueError(f"{name} has shape {array.shape}; smooth takes one predictor, as a vector")
    return array if array.ndim else array.reshape(1)


def read_layout(
    column: NDArray[Any],
    axis: Axis,
    groups: Groups | None,
    at: Any,
    *,
    required: NDArray[np.bool_] | bool,
    period: float | None,
) -> Layout:
    """Check, sort and fold x, given as a `column` from `read_column`.

    A missing x is an error in the rows where it is `required`.
    """
    period = period and axis.attach_wall_clock(period)
    if isinstance(period, WallClockPeriod):
        axis = axis.with_wall_clock(period)
    points = None if at is None else _read_points(at, axis)
    x = axis.encode(column, "x")
    low, high, _ = scan_values(x := np.ascontiguousarray(x))
    missing = None
    if not -MAX_ABS_X <= low <= high <= MAX_ABS_X:
        if (missing := find_missing(x, "x")) is not None:
            check_no_missing("x", missing & required)
        check_magnitude(np.fmin.reduce(x, initial=0.0), np.fmax.reduce(x, initial=0.0))
    if groups is None:
        layout = _sort_rows(x, missing, axis, points)
    else:
        codes = groups.codes if missing is None else np.where(missing, -1, groups.codes)
        layout = _sort_grouped_rows(column, x, codes, groups.group_count, axis, points)
    return _fold_layout(layout, float(period)) if period and layout.x.size else layout


def _sort_rows(
    x: Floats, missing: NDArray[np.bool_] | None, axis: Axis, points: EvaluationPoints | None
) -> Layout:
    if missing is None:
        order = find_sort_order(x)
    else:
        order = x.argsort(kind="stable")[: len(x) - np.count_nonzero(missing)]  # NaN sorts last.
    sorted_x = x.copy() if order is None else x[order]
    return Layout(axis, len(x), sorted_x, order, make_bounds(len(sorted_x)), points)


def _sort_grouped_rows(
    column: NDArray[Any],
    x: Floats,
    codes: Ints,
    group_count: int,
    axis: Axis,
    points: EvaluationPoints | None,
) -> Layout:
    """Sort the rows by group and x, omitting those whose code is −1."""
    rows, bounds = sort_by_code(codes, group_count)
    if rows.size and (axis.origin or axis.kind != "f"):
        codes = codes[rows]
        axis = axis._replace(origin=_find_origins(axis, column[rows], codes, group_count))
        x = axis._replace(origin=axis.origin[codes]).encode(column[rows], "x")
    else:
        x = x[rows]
    sort_groups(x, rows, bounds, np.empty(len(x)), np.empty(len(x), np.int64))
    return Layout(axis, len(column), x, rows, bounds, points)


def _find_origins(axis: Axis, column: NDArray[Any], codes: Ints, group_count: int) -> NDArray[Any]:
    """Return the origin that `Axis.from_column` gives each group. A distant one loses digits."""
    if column.dtype.kind in "mM":
        column = floor_to_seconds(column) + axis.compute_wall_clock_offsets(column)
    origins = np.full(group_count, column.max())
    np.minimum.at(origins, codes, column)
    return origins


def _fold_layout(layout: Layout, period: float) -> Layout:
    phases, order = fold_curves(layout.x, np.unique(layout.bounds), period)
    return layout._replace(
        axis=layout.axis._replace(period=period),
        x=phases,
        order=order if layout.order is None else layout.order[order],
        unfolded_x=layout.x[order],
    )


def _read_points(at: Any, axis: Axis) -> EvaluationPoints:
    column = read_column(axis.read_new_points(at, "at"), "at")
    z = axis.encode(column, "at")
    check_not_infinite(z, "at")
    order = column.argsort(kind="stable")[: np.count_nonzero(~np.isnan(z))]  # NaN sorts last.
    return EvaluationPoints(len(column), column[order], order)
