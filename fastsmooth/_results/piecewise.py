"""Approximate a curve by a continuous piecewise cubic with few pieces, within a tolerance.

    pending = [the intervals to cover]
    while pending:
        piece = the cubic through the curve at four points of pending.pop()
        keep it if it is close to the curve, or else split it

A piece is tested on an even grid, which detects any broad error, and then at the check points that
it spans. These lie at and between the unique x and the curve's breakpoints, because only there can
the curve have a feature too narrow for the grid. The tests use the user's units, so they apply to
the exact coefficients that are returned.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
lazy from scipy.interpolate import PPoly

from .._data.units import Axis
from .._runtime.jit import Floats, Ints, entry_point

MAX_PIECES = 1_000_000  # They take 40 MB.
_GRID = np.linspace(0, 1, 17)
_LEFT_NODE, _RIGHT_NODE, _LAST_NODE = 4, 12, 16  # With 0, these index Chebyshev's extreme points.
# Tested points must meet this fraction of the tolerance. Between them, the measured error was up
# to a tenth larger.
_SAFETY_FACTOR = 0.8
_MAX_SUBDIVIDED_GAPS = 50_000  # This many of the widest gaps each get three more check points.
# This many pieces are tested at a time, depth first, so that one jump among many is found early.
_BATCH_SIZE = 2048
_MIN_WIDTH_ULPS = 64  # A change within this many floating-point spacings is a jump.
_MIN_RANGE_IN_WIDTHS = 100  # A shorter range of x leaves too few such widths to split.
_MIN_RELATIVE_TOLERANCE = 1e-13  # A smaller fraction of the curve's magnitude is rounding error.
_MAX_X_RANGE = 1e80  # Cubic coefficients scale as range⁻³, so they could overflow beyond 1e±80.


class Piecewise(NamedTuple):
    breaks: Floats  # (m + 1,)
    coefficients: Floats  # (4 or more, m): those of the powers of x − start, from the highest

    def to_ppoly(self, *, extrapolate: bool | str) -> PPoly:
        return PPoly(self.coefficients, self.breaks, extrapolate)

    def with_pieces(self, other: Piecewise) -> Piecewise:
        """Add the pieces of `other`, in place of any that start at the same x."""
        starts, indices = np.unique(
            np.append(other.breaks[:-1], self.breaks[:-1]), return_index=True
        )
        breaks = np.append(starts, max(other.breaks[-1], self.breaks[-1]))
        return Piecewise(breaks, np.hstack([other.coefficients, self.coefficients])[:, indices])

    def to_linear_ends_ppoly(self, tangents: Floats | None) -> PPoly:
        """Add a piece beyond each end, with the (k, 2) derivatives of orders 0 to k − 1 there.

        By default it is a line, with the value and the slope of the outermost piece.
        """
        ends = self.breaks[[0, -1]]
        if tangents is None:
            inside = self.to_ppoly(extrapolate=True)
            tangents = np.array([inside(ends), inside(ends, 1)])
        # A short margin keeps the left line as accurate next to the data as the fit itself.
        margin = np.diff(self.breaks).min(initial=np.ptp(ends))
        margin = max(margin, 2 * np.spacing(np.abs(ends).max()))
        breaks = np.concatenate([ends[:1] - margin, self.breaks, ends[1:] + margin])
        polynomials = np.zeros((len(self.coefficients), 2))
        shifts = np.array([breaks[0] - breaks[1], 0.0])  # A piece is expanded about its left end.
        for order, derivative in enumerate(tangents):
            for power in range(order + 1):
                divisor = math.factorial(power) * math.factorial(order - power)
                polynomials[-1 - power] += derivative * shifts ** (order - power) / divisor
        return PPoly(np.hstack([polynomials[:, :1], self.coefficients, polynomials[:, 1:]]), breaks)


class Tolerance(NamedTuple):
    absolute: float | None  # This is in the units of y.
    relative: float  # This fraction of the curve's range at `x` applies if `absolute` is None.
    resolution: float = 0.0  # If it is not 0, jumps are allowed, as chords of this width in x.


def approximate_curve(
    curve: Callable[[Floats], Floats],
    axis: Axis,
    intervals: Floats,
    x: Floats,
    breakpoints: Floats,
    requested: Tolerance,
) -> Piecewise:
    """Approximate `curve` over the (2, m) starts and stops of ascending, disjoint `intervals`.

    `curve` takes internal x. The `intervals`, the ascending `x`, and the `breakpoints` at which the
    curve's formula changes, are in internal units too.
    """
    start, stop = intervals[0, 0], intervals[1, -1]
    pending = axis.to_numbers(intervals)
    low, high = pending[0, 0], pending[1, -1]
    x_limits = axis.to_numbers(
        x[[0, 0]] + [0, axis.period / axis.unit] if axis.period else x[[0, -1]]
    )
    min_width = _MIN_WIDTH_ULPS * np.spacing(max(-low, high))
    _check_range(np.ptp(x_limits), min_width)

    def to_user_points(internal_x: Floats) -> Floats:
        if axis.period:
            internal_x = start + (internal_x - start) % (axis.period / axis.unit)
        points = axis.to_numbers(internal_x)
        return _sort_unique(np.append(points[(low < points) & (points < high)], [low, high]))

    def evaluate_curve(points: Floats) -> Floats:
        # Rounding must not move an end beyond the rows, where the curve may be NaN.
        internal_x = ((points - axis.origin) / axis.unit).clip(start, stop)
        values = curve(internal_x.reshape(-1, 1)).reshape(points.shape)
        is_finite = np.isfinite(values)
        if np.count_nonzero(is_finite) < is_finite.size:
            raise ValueError(
                f"the curve has no value at x = {_format_x(axis, points[~is_finite][0])}, "
                "where no row is in its window; use a wider bandwidth, the Gaussian kernel or "
                "smoothing_spline"
            )
        return values

    check_points = _subdivide_gaps(to_user_points(np.append(x, breakpoints)))
    breakpoints = to_user_points(breakpoints)
    check_values = evaluate_curve(check_points)
    curve_range = np.ptp(curve(x[:, None]))
    tolerance = _resolve_tolerance(requested, curve_range, np.abs(check_values).max())

    accepted, count = [], 0
    pending, min_width = pending.T.copy(), max(min_width, requested.resolution)
    max_jump = np.inf if requested.resolution else tolerance
    while len(pending):
        pending, batch = pending[:-_BATCH_SIZE], pending[-_BATCH_SIZE:]
        starts, stops = batch[:, :1], batch[:, 1:]
        points = np.minimum(starts + (stops - starts) * _GRID, stops)
        points[:, -1:] = stops
        values = evaluate_curve(points)
        cubics, errors = np.empty((len(batch), 5)), np.empty(len(batch))
        spans = check_points.searchsorted(batch)
        _fit_cubics(points, values, check_points, check_values, spans, min_width, cubics, errors)
        is_narrow = (stops - starts <= min_width)[:, 0]
        if np.count_nonzero(is_narrow):
            jumps = np.ptp(values, axis=1) * is_narrow
            _check_jump(jumps.max(), max_jump, axis, batch[jumps.argmax(), 0])
        passed = (errors <= _SAFETY_FACTOR * tolerance) | is_narrow
        accepted.append(cubics[passed])
        pending = np.concatenate([pending, _split_pieces(batch[~passed], breakpoints)])
        count += len(accepted[-1])
        if count > MAX_PIECES:
            raise ValueError(
                f"a tolerance of {tolerance:.3g} needs over {MAX_PIECES:,} pieces; raise it"
            )
    table = np.concatenate(accepted)
    table = table[table[:, 0].argsort()].T
    return Piecewise(np.append(table[0], high), table[1:])


def _check_jump(jump: float, tolerance: float, axis: Axis, point: float) -> None:
    if jump > tolerance:
        raise ValueError(
            f"the curve jumps by {jump:.3g} at x = {_format_x(axis, point)}, so no continuous "
            f"pieces come within {tolerance:.3g} of it; a uniform kernel jumps, and so can any "
            "window with too few distinct x: use smoothing_spline, more smoothing or a larger "
            "tolerance"
        )


def _check_range(x_range: float, min_width: float) -> None:
    if x_range < _MIN_RANGE_IN_WIDTHS * min_width:
        raise ValueError(
            "x is so far from 0, or dates from 1970, that doubles cannot tell its values apart; "
            "subtract its first value, and fit again"
        )
    if not 1 / _MAX_X_RANGE < x_range < _MAX_X_RANGE:
        raise ValueError(
            f"x has a range of {x_range:.3g}, past the limit of 1e±80 for cubic pieces; rescale x"
        )


def _resolve_tolerance(requested: Tolerance, curve_range: float, magnitude: float) -> float:
    """Return the absolute tolerance, and reject one below the rounding error of `magnitude`."""
    tolerance, min_tolerance = requested.absolute, _MIN_RELATIVE_TOLERANCE * magnitude
    if tolerance is None:
        return max(requested.relative * curve_range, min_tolerance)
    if tolerance < min_tolerance:
        raise ValueError(
            f"a tolerance of {tolerance:.3g} is lost in the curve's rounding; "
            f"pass {2 * min_tolerance:.0e} or more"
        )
    return tolerance


def _format_x(axis: Axis, point: float) -> str:
    x = axis.decode(np.array([(point - axis.origin) / axis.unit]))[0]
    return f"{x:.9g}" if isinstance(x, float) else str(x)


def _sort_unique(values: Floats) -> Floats:
    values = np.sort(values, kind="stable")  # The stable sort is fast on presorted parts.
    return values[np.append(True, values[1:] > values[:-1])]


def _subdivide_gaps(points: Floats) -> Floats:
    """Return the ascending `points`, with the quarter points of their widest gaps inserted."""
    gaps = np.diff(points)
    wide = np.sort(
        gaps.argpartition(max(len(gaps) - _MAX_SUBDIVIDED_GAPS, 0))[-_MAX_SUBDIVIDED_GAPS:]
    )
    quarters = points[wide, None] + gaps[wide, None] * [0.25, 0.5, 0.75]
    return np.insert(points, wide.repeat(3) + 1, quarters.ravel())


@entry_point
def _fit_cubics(
    points: Floats, values: Floats, check_points: Floats, check_values: Floats, spans: Ints,
    min_width: float, cubics: Floats, errors: Floats,
) -> None:  # fmt: skip
    """Interpolate each row of `values` at its nodes, by a chord if it is within `min_width`.

    A row of `cubics` receives the piece's start and its coefficients. `errors` receives its largest
    error at its `points`, and at the check points whose indices lie between its `spans`.
    """
    for p in range(len(points)):
        start, y0 = points[p, 0], values[p, 0]
        t1, y1 = points[p, _LEFT_NODE] - start, values[p, _LEFT_NODE]
        t2, y2 = points[p, _RIGHT_NODE] - start, values[p, _RIGHT_NODE]
        t3, y3 = points[p, _LAST_NODE] - start, values[p, _LAST_NODE]
        cube, square, slope = 0.0, 0.0, (y3 - y0) / t3
        if t3 > min_width:  # These are Newton's divided differences.
            left, middle, right = (y1 - y0) / t1, (y2 - y1) / (t2 - t1), (y3 - y2) / (t3 - t2)
            second = (middle - left) / t2
            cube = ((right - middle) / (t3 - t1) - second) / t3
            square, slope = second - cube * (t1 + t2), left - t1 * (second - cube * t2)
        cubics[p, 0], cubics[p, 1], cubics[p, 2] = start, cube, square
        cubics[p, 3], cubics[p, 4] = slope, y0
        max_error, first = 0.0, spans[p, 0]
        for i in range(first - _LAST_NODE, spans[p, 1]):
            t = (points[p, first - i] if i < first else check_points[i]) - start
            y = values[p, first - i] if i < first else check_values[i]
            error = abs(((cube * t + square) * t + slope) * t + y0 - y)
            max_error = error if error > max_error or error != error else max_error
        errors[p] = max_error


def _split_pieces(pieces: Floats, breakpoints: Floats) -> Floats:
    """Return the (2m, 2) halves, split at the breakpoint nearest the middle if there is one."""
    starts, stops = pieces[:, 0], pieces[:, 1]
    middles = starts + (stops - starts) / 2
    after = breakpoints.searchsorted(middles)
    left, right = breakpoints[after - 1], breakpoints[after]
    nearest = np.where(middles - left < right - middles, left, right)
    halves = pieces.repeat(2, axis=0)
    is_inside = (starts < nearest) & (nearest < stops)
    halves[::2, 1] = halves[1::2, 0] = np.where(is_inside, nearest, middles)
    return halves
