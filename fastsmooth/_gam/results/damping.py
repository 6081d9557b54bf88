"""The damping lengths and the wide gaps of each smooth term, which `extrapolation.py` applies."""

import math
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._data.curves import Points
from ..._results.extrapolation import Curve, Extrapolation
from ..._runtime.jit import Floats
from ..basis.margins import compute_centre_and_scale, interpolate_quantiles
from ..basis.matrix import TermBasis
from ..fitting.sums import Predictor
from .model import DerivativeOrders, TermModel

_SLICE_COUNT = 5  # A tensor's τ along one column is the median over this many values of the other.
# Values closer than this fraction of the typical gap count as one. Otherwise rounding errors in x
# would dominate the divided differences that give τ, and make ordinary gaps look wide.
_NEAR_TIE_FRACTION = 0.01
_ROTATED_SUPPORT_SIZE = 200  # This many quantiles of its knots stand in for a rotated axis' rows.

# For a column and its period, this gives the unique values or their quantiles, and then the minima
# and the maxima of ascending intervals that contain every row.
type SupportGetter = Callable[[int, float | None], tuple[Floats, Floats, Floats]]


class Damping(NamedTuple):
    """What a smooth term needs to know of the rows. A file stores it.

    A spline has a curve for each level of `by`, and a tensor has one for each column.
    """

    term_index: int
    lengths: Floats  # τ of each curve. A periodic curve with no gap has its period instead.
    gaps: Floats  # (gaps, 2): the left and right edges, ascending
    blends: Floats  # (curves, gaps): the weight of the bridge, which is 0 if the curve has none


def estimate_dampings(model: TermModel, get_support: SupportGetter) -> list[Damping]:
    """Return the damping of each term that has a damped column."""
    return [
        (_estimate_spline_damping if term.is_curve else _estimate_tensor_damping)(
            model, t, get_support
        )
        for t, term in enumerate(model.terms)
        if term.damped_columns
    ]


def count_curves(model: TermModel, term_index: int) -> int:
    """Return the number of curves in the `Damping` of a smooth term."""
    term = model.terms[term_index]
    if not term.is_curve or len(term.columns) == 1:
        return len(term.damped_columns)
    return math.prod(margin.size for margin in model.get_fitted_term(term_index).margins[1:])


def make_term_predictor(model: TermModel, term_index: int) -> Predictor:
    """Return one term's part of the linear predictor, as a function of the term's own axes."""
    fitted, columns = model.get_fitted_term(term_index), model.terms[term_index].columns
    margins = [m._replace(column=columns.index(m.column), rotation=None) for m in fitted.margins]
    return Predictor(TermBasis.from_products([margins], has_gram=False), fitted.coefficients)


def evaluate_term(predictor: Predictor, x: Floats, orders: DerivativeOrders) -> Floats:
    return Predictor(predictor.basis.differentiate_margins(orders), predictor.coefficients)(x)


def _evaluate_slices(
    predictor: Predictor, axis: int, base_points: Floats, points: Points, deriv: int
) -> Floats:
    """A `Curve` along the term's column `axis`. Curve c passes through ``base_points[c]``."""
    x = base_points.repeat(points.bounds[1:] - points.bounds[:-1], axis=0)
    x[:, axis] = points.z
    return evaluate_term(predictor, x, {axis: deriv} if deriv else None)


def make_level_curves(predictor: Predictor, level_count: int) -> Curve:
    """Return a spline's curve for each level of `by`, which is its second column if it has one."""
    base_points = np.zeros((level_count, 2))
    base_points[:, 1] = range(level_count)
    return partial(_evaluate_slices, predictor, 0, base_points)


def _find_regions(
    curve: Curve, support: tuple[Floats, Floats, Floats], df: Floats, period: float | None
) -> Extrapolation:
    """Find the regions of curves that share a column. Its quantiles stand in for its rows."""
    values, minima, maxima = support
    x = minima
    if minima is not maxima:  # Otherwise every unique value is listed.
        is_supported = minima.searchsorted(values, "right") > maxima.searchsorted(values)
        x = np.unique(np.concatenate([values[is_supported], minima, maxima]))
    typical_gap = 1 / compute_centre_and_scale(x)[1] / len(x)
    is_separate = np.ones(len(x) + 1, bool)
    is_separate[1:-1] = x[1:] - x[:-1] > _NEAR_TIE_FRACTION * typical_gap
    firsts, lasts = x[is_separate[:-1]], x[is_separate[1:]]
    rows = Points(np.concatenate([firsts] * len(df)), len(firsts) * np.arange(len(df) + 1))
    result = Extrapolation.from_curve(curve, rows, df, period=period)
    lefts = result.regions["left"]  # A region starts after the last of some nearly tied values.
    lefts[:] = np.where(lefts > -np.inf, lasts[firsts.searchsorted(lefts)], lefts)
    return result


def _estimate_spline_damping(model: TermModel, t: int, get_support: SupportGetter) -> Damping:
    term, count = model.terms[t], count_curves(model, t)
    curve = make_level_curves(make_term_predictor(model, t), count)
    support = get_support(term.columns[0], term.period)
    df = np.full(count, model.df[t] / count)
    regions, bounds, _ = _find_regions(curve, support, df, term.period)
    curve_indices = np.arange(count).repeat(bounds[1:] - bounds[:-1])
    lengths = np.full(count, term.period or np.nan)
    lengths[curve_indices] = regions["damping_length"]

    widths = regions["right"] - regions["left"]
    is_gap = (widths > regions["damping_length"]) & (widths < np.inf)
    if term.monotone or not np.count_nonzero(is_gap):
        return Damping(t, lengths, np.empty((0, 2)), np.empty((count, 0)))
    # A region that starts inside an interval of the support contains rows.
    maxima = support[2]
    is_gap &= maxima.take(maxima.searchsorted(regions["left"]), mode="clip") == regions["left"]
    regions = regions[is_gap]
    lefts, first, gap_indices = np.unique(regions["left"], return_index=True, return_inverse=True)
    blends = np.zeros((count, len(lefts)))
    blends[curve_indices[is_gap], gap_indices] = regions["blend"]
    return Damping(t, lengths, np.column_stack([lefts, regions["right"][first]]), blends)


def _estimate_tensor_damping(model: TermModel, t: int, get_support: SupportGetter) -> Damping:
    term, predictor = model.terms[t], make_term_predictor(model, t)
    margins = {margin.column: margin for margin in model.get_fitted_term(t).margins}

    def get_own_support(column: int) -> tuple[Floats, Floats, Floats]:
        if not term.has_rotated_axes:
            return get_support(column, term.get_period(column))
        values = interpolate_quantiles(margins[column].start[1:], _ROTATED_SUPPORT_SIZE)
        return values, values, values

    base_points = np.ones((_SLICE_COUNT, len(term.columns)))  # A multiplier stays at 1.
    for column in term.by_columns:
        base_points[:, -1] = np.arange(_SLICE_COUNT) % margins[column].size
    for column in term.smooth_columns:
        values = get_own_support(column)[0]
        base_points[:, term.columns.index(column)] = interpolate_quantiles(values, _SLICE_COUNT)
    count = count_curves(model, t)
    level_df = abs(model.df[t]) / math.prod(margins[j].size for j in term.by_columns)
    df, lengths = np.full(_SLICE_COUNT, level_df ** (1 / len(term.smooth_columns))), np.empty(count)
    for c, column in enumerate(term.damped_columns):
        curve = partial(_evaluate_slices, predictor, term.columns.index(column), base_points)
        support = get_own_support(column)
        slice_lengths = [_estimate_lengths(curve, support, df)]
        if term.has_rotated_axes:  # Such an axis has no direction, but the samples along it do.
            mirrored = -support[0][::-1]
            curve = partial(_evaluate_mirrored, curve)
            slice_lengths.append(_estimate_lengths(curve, (mirrored, mirrored, mirrored), df))
        lengths[c] = np.median(slice_lengths)
    return Damping(t, lengths, np.empty((0, 2)), np.empty((count, 0)))


def _estimate_lengths(curve: Curve, support: tuple[Floats, Floats, Floats], df: Floats) -> Floats:
    """Return τ for each of some curves that share a column."""
    regions, bounds, _ = _find_regions(curve, support, df, None)
    return regions["damping_length"][bounds[:-1]]


def _evaluate_mirrored(curve: Curve, points: Points, deriv: int) -> Floats:
    return (-1) ** deriv * curve(Points(-points.z, points.bounds), deriv)
