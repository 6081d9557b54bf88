"""Standardise curves for a smoother. A single sample and a batch take the same steps:

1. Sort the rows by x (`find_sort_order`).
2. With a period, replace x by its phases and sort again (`fold_curves`).
3. Divide x and the weights by powers of two (`compute_units` and `scale_curves`). That changes no
   digit of any result, and keeps high powers of either from overflowing.
4. Start a periodic curve at its cut point, and centre y (`cut_and_centre_curves`).

For a single curve, `_standardise_rows` copies, scales and centres the rows in one compiled call.

Every sort is stable. The search and the robustness weights compare neighbouring rows, so a curve
equals its single fit only if its tied rows have the same order in both.
"""

from functools import cache

import numpy as np

from .._runtime.jit import Floats, Ints, entry_point, inline
from .._runtime.lanes import pointer
from .curves import Curves, centre_curves, make_bounds, make_y_magnitude_error, subtract_offset
from .limits import (
    MAX_ABS_X,
    check_magnitude,
    check_range_ratio,
    find_extreme_outlier,
    scan_values,
)
from .periodic import (
    compute_phase_tolerances,
    compute_phases,
    merge_close_phases,
    rotate_to_cut_point,
    round_to_grid,
)
from .sample import NUMERIC_AXIS, NUMERIC_VECTOR, Sample
from .sorting import argsort_packed
from .units import Axis, Predictors, Units, ceil_power_of_two, compute_weight_unit
from .zones import WallClockPeriod

_MIN_PACKED_SIZE = 300  # Below this many values, packing saves too little to be worth compiling.
_IDENTITY_ORDER = np.empty(0, np.int64)

_ceil_power_of_two, _compute_weight_unit = inline(ceil_power_of_two), inline(compute_weight_unit)


def find_sort_order(values: Floats) -> Ints | None:
    """Return the stable permutation that sorts finite values, or None if they are sorted."""
    values = np.ascontiguousarray(values, np.float64)
    _, _, is_ascending = scan_values(values)
    if is_ascending:
        return None
    if len(values) < _MIN_PACKED_SIZE:
        return values.argsort(kind="stable")
    return argsort_packed(values)


def fold_curves(x: Floats, bounds: Ints, period: float) -> tuple[Floats, Ints]:
    """Return the ascending phases of sorted, non-empty curves, and the index in `x` of each.

    Phases that differ only by the rounding of their own curve's x are made equal.
    """
    tolerances = compute_phase_tolerances(x, bounds, period)
    phases = compute_phases(x, period)
    lengths = bounds[1:] - bounds[:-1]
    phases[phases >= (period - tolerances).repeat(lengths)] = 0.0
    if len(lengths) > 1:
        order = np.lexsort((phases, np.arange(len(lengths)).repeat(lengths)))
    else:
        order = phases.argsort(kind="stable")  # It merges the cycles, which are sorted already.
    phases = phases.take(order)
    merge_close_phases(phases, bounds, tolerances)
    return phases, order


def compute_units(x_range: float, max_weight: float, period: float | None) -> Units:
    """Return the powers of two by which `scale_curves` divides x and the weights."""
    return Units(ceil_power_of_two(period or x_range), compute_weight_unit(max_weight))


def scale_curves(curves: Curves, units: Units, period: float | None) -> None:
    """Convert x and the weights to internal units in place, and check the range of x."""
    x, _, w, bounds = curves
    if not period:
        check_range_ratio(x, bounds, 1.0)
    x /= units.x
    if units.w != 1:
        w /= units.w


def cut_and_centre_curves(
    curves: Curves, row_indices: Ints | None, units: Units, period: float | None
) -> Floats:
    """Centre y in scaled curves, in place, and return each curve's offset.

    With a `period`, first rotate each curve and its `row_indices` to start at its cut point.
    """
    if period:
        assert row_indices is not None
        rotate_to_cut_point(*curves, row_indices, round_to_grid(period / units.x))
    return centre_curves(curves.y, curves.bounds)


def convert_to_wall_clock(sample: Sample, period: float) -> Sample:
    """Return a sample of one predictor with x on its wall clock, if `period` follows that."""
    period = sample.axis.attach_wall_clock(period)
    if not isinstance(period, WallClockPeriod):
        return sample
    zero_weight = sample.zero_weight
    return sample._replace(
        x=period.to_wall_clock(sample.x),
        predictors=sample.predictors._replace(axes=(sample.axis.with_wall_clock(period),)),
        zero_weight=zero_weight and zero_weight._replace(x=period.to_wall_clock(zero_weight.x)),
    )


def standardise_sample(sample: Sample, period: float | None = None) -> Sample:
    """Return a smoother's own copy of a sample, sorted by its first column, scaled and centred."""
    if sample.x.shape[1] > 1:
        return _standardise_table(sample)
    return standardise_curve(sample, period)[0]


def standardise_curve(sample: Sample, period: float | None) -> tuple[Sample, Curves, Units]:
    """Return `standardise_sample` for one predictor, with its `curves` and its `units`."""
    x, y, w, predictors, input_size, indices, zero_weight, x_name, y_name, _, _ = sample
    x, y, w, n = x.ravel(), y.ravel(), w.ravel(), len(y)
    order = find_sort_order(x)
    if period:
        sorted_x = x if order is None else x[order]
        predictors = _add_period(predictors, sorted_x.item(0), sorted_x.item(-1), period)
        phases, phase_order = fold_curves(sorted_x, make_bounds(n), period)
        order, x = phase_order if order is None else order[phase_order], np.empty(n)
        x[order] = phases
    if order is not None:
        indices = order if indices is None else indices[order]

    rows = np.empty(n), np.empty(n), np.empty(n), np.empty(2, np.int64)
    x_unit, w_unit, y_offset, y_excess = _standardise_rows(
        x, y, w, _IDENTITY_ORDER if order is None else order, period or 0.0, *rows
    )
    curves, units = Curves(*rows), Units(x_unit, w_unit)
    if not x_unit:
        _check_columns([curves.x], period)
    if y_excess:
        raise make_y_magnitude_error(y_excess)
    if period:
        y_offset = cut_and_centre_curves(curves, indices, units, period).item()

    if predictors is NUMERIC_VECTOR:
        predictors = _make_numeric_vector(x_unit)
    else:
        predictors = Predictors((predictors.axes[0].with_unit(x_unit),), predictors.names)
    if zero_weight is not None:
        zero_weight_x = compute_phases(zero_weight.x, period) if period else zero_weight.x
        zero_weight = zero_weight._replace(x=zero_weight_x / x_unit)
    sample = Sample(
        curves.x[:, None], curves.y, curves.w, predictors, input_size, indices, zero_weight,
        x_name, y_name, y_offset, w_unit,
    )  # fmt: skip
    return sample, curves, units


@entry_point
def _standardise_rows(
    input_x: Floats, input_y: Floats, input_w: Floats, order: Ints, period: float, x: Floats,
    y: Floats, w: Floats, bounds: Ints,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Copy one curve's rows in `order`, unless that is empty. Scale them, and centre y.

    Return the units of x and of the weights, and the results of `subtract_offset`. The units are 0
    if x fails `_check_columns`. A periodic curve is not centred, as it must be rotated first.
    """
    n, min_weight, max_weight = len(x), np.inf, 0.0
    bounds[0], bounds[1] = 0, n
    for i in range(n):
        min_weight, max_weight = min(min_weight, input_w[i]), max(max_weight, input_w[i])
    for i in range(n):
        row = np.uint64(order[i] if len(order) else i)
        x[i], y[i] = input_x[row], input_y[row]
        w[i] = input_w[row] if min_weight < max_weight else max_weight  # It saves a random read.

    low, high = x[0], x[n - 1]
    is_extreme = max(-low, high) > MAX_ABS_X or find_extreme_outlier(x, bounds) >= 0
    if low == high or (is_extreme and period == 0):
        return 0.0, 0.0, 0.0, 0.0
    x_unit = _ceil_power_of_two(period if period else high - low)
    w_unit = _compute_weight_unit(max_weight)
    for i in range(n):
        x[i], w[i] = x[i] / x_unit, w[i] / w_unit
    y_offset, y_excess = (0.0, 0.0) if period else subtract_offset(pointer(y, 0), n)
    return x_unit, w_unit, y_offset, y_excess


@cache
def _make_numeric_vector(unit: float) -> Predictors:
    """Return the encoding of a vector of plain numbers. There is one for each power of two."""
    return Predictors((NUMERIC_AXIS.with_unit(unit),), None)


def _check_columns(sorted_columns: list[Floats], period: float | None) -> None:
    """Raise ValueError if every column is constant, or if one is past the limits of a double."""
    for column in () if period else sorted_columns:
        check_magnitude(column.item(0), column.item(-1))
        check_range_ratio(column, make_bounds(len(column)), 1.0)
    if all(column[0] == column[-1] for column in sorted_columns):
        detail = " modulo the period" if period else ""
        raise ValueError(f"x is constant{detail}; a curve needs at least 2 distinct values of x")


def scale_single_curve(curve: Curves, predictors: Predictors) -> tuple[Predictors, Units]:
    """Choose the units of one sorted curve, and scale it in place. Return the scaled axes too.

    With several predictors, x has shape (n, d). If the axis has a period, x must hold phases.
    """
    x, _, w, _ = curve
    axes, period = predictors.axes, predictors.axes[0].period
    columns = [x] if x.ndim == 1 else [np.sort(column) for column in x.T]
    _check_columns(columns, period)
    x_units = [ceil_power_of_two(period or c.item(-1) - c.item(0)) for c in columns]
    units = Units(x_units[0], compute_weight_unit(scan_values(w)[1]))
    x /= x_units
    w /= units.w
    axes = tuple(map(Axis.with_unit, axes, x_units, strict=True))
    return Predictors(axes, predictors.names), units


def _standardise_table(sample: Sample) -> Sample:
    """Return `standardise_sample` for several predictors."""
    x, y, w, predictors, _, indices, zero_weight, *_ = sample
    order = find_sort_order(x[:, 0])
    # Ties are broken by y, as the search would otherwise depend on the order of the rows.
    if not np.diff(x[:, 0] if order is None else x[order, 0]).all():
        order = np.lexsort((y, x[:, 0]))
    if order is None:
        x, y, w = x.copy(), y.copy(), w.copy()
    else:
        x, y, w = x.take(order, axis=0), y[order], w[order]
        indices = order if indices is None else indices[order]
    curve = Curves(x, y, w, make_bounds(len(y)))
    predictors, units = scale_single_curve(curve, predictors)
    if zero_weight is not None:
        zero_weight = zero_weight._replace(x=zero_weight.x / [a.unit for a in predictors.axes])
    return sample._replace(
        x=x, y=y, w=w, predictors=predictors, input_indices=indices, zero_weight=zero_weight,
        y_offset=centre_curves(y, curve.bounds).item(), w_unit=units.w,
    )  # fmt: skip


def _add_period(predictors: Predictors, min_x: float, max_x: float, period: float) -> Predictors:
    # Plots keep the user's own numbers, such as months from 1 or longitudes from −180.
    is_shifted = max_x - min_x <= period and not 0 <= min_x <= max_x < period
    axis = predictors.axes[0]._replace(period=period, period_start=min_x if is_shifted else 0.0)
    return Predictors((axis,), predictors.names)
