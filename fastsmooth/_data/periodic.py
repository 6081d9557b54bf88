"""A periodic predictor: its phases, and the cut point at which its circle of rows is unrolled.

A periodic curve's x ascends from its cut point through less than one period. The cut point depends
on the data alone, so code that reads the rows in order is invariant to a shift of x.
"""

import math
from typing import Any

import numpy as np

from .._runtime.jit import Floats, Ints, entry_point, inline, inner
from .._runtime.lanes import Pointer, pointer
from .curves import Design, Points

MAX_CYCLES = 1e12  # This far from the origin of x, a double holds four digits of a phase.
# Phases that differ by less than this fraction of the largest |x| differ only by its rounding.
_PHASE_TOLERANCE = 4 * 2.0**-52
_GAP_TOLERANCE = 1e-6  # Gaps whose relative difference is less than this are equally wide.
# The local variation of y is a sum of its absolute differences, each of which decays by
# _VARIATION_DECAY per unique x. After _WARM_UP_COUNT of them, the initial value is below rounding.
_VARIATION_DECAY = 0.7
_WARM_UP_COUNT = 100


def round_to_grid(x: Any) -> Any:
    """Round internal x in [0, 2) to a grid on which whole periods add and subtract exactly."""
    return (x + 4.0) - 4.0


_round_to_grid_compiled = inline(round_to_grid)


def compute_phase_tolerances(x: Floats, bounds: Ints, period: float) -> Floats:
    """Return the rounding error in each sorted curve's phases. Raise if it leaves no digits."""
    max_abs_x = np.maximum(-x[bounds[:-1]], x[bounds[1:] - 1])
    largest = max_abs_x.item(max_abs_x.argmax())
    if largest / MAX_CYCLES > period:
        raise ValueError(
            f"x reaches {largest:.3g}, over {MAX_CYCLES:.0e} periods, so rounding hides its phase; "
            "check the units of period, or make that x NaN if it is a fill value"
        )
    return _PHASE_TOLERANCE * np.maximum(max_abs_x, period)


def compute_phases(x: Floats, period: float) -> Floats:
    """Return x modulo the period. Missing and infinite x are unchanged."""
    phases = x.flatten()
    _reduce_modulo_period(phases, period, math.ldexp(1.0, math.frexp(period)[1]))
    return phases.reshape(x.shape)


@entry_point
def _reduce_modulo_period(x: Floats, period: float, unit: float) -> None:
    scaled_period = _round_to_grid_compiled(period / unit)
    for i in range(len(x)):
        if math.isfinite(x[i]):
            remainder = x[i] if 0 <= x[i] < period else x[i] % period
            phase = _round_to_grid_compiled(remainder / unit)
            x[i] = phase * unit if phase < scaled_period else 0.0


@entry_point
def merge_close_phases(x: Floats, bounds: Ints, tolerances: Floats) -> None:
    """Make each sorted curve's phases equal where they are within its tolerance, in place.

    January of one year and January of the next then have the same x, as the user meant.
    """
    for curve in range(len(bounds) - 1):
        unique_x = -np.inf
        for i in range(np.uint64(bounds[curve]), np.uint64(bounds[curve + 1])):
            if x[i] - unique_x > tolerances[curve]:
                unique_x = x[i]
            x[i] = unique_x


def wrap_into_period(z: Floats, start: Floats | float, period: float) -> Floats:
    """Shift points by whole periods into [start, start + period)."""
    return z - period * np.floor((z - start) / period)


def wrap_points(points: Points, design: Design, period: float) -> tuple[Points, Ints]:
    """Shift the points into the period that starts at their curve's first row, and sort them.

    Return the new points, and the index of each in `points`.
    """
    curve_indices = np.arange(len(points.bounds) - 1).repeat(np.diff(points.bounds))
    z = wrap_into_period(points.z, design.x[design.bounds[:-1]][curve_indices], period)
    order = np.lexsort((z, curve_indices))
    return Points(z.take(order), points.bounds), order


@entry_point
def rotate_to_cut_point(
    x: Floats, y: Floats, w: Floats, bounds: Ints, row_indices: Ints, period: float
) -> None:
    """Rotate each curve and its `row_indices` in place, so that it starts at its cut point."""
    for curve in range(len(bounds) - 1):
        start, n = bounds[curve], bounds[curve + 1] - bounds[curve]
        curve_x, curve_y, curve_w = pointer(x, start), pointer(y, start), pointer(w, start)
        indices = pointer(row_indices, start)
        cut = _find_cut_point(curve_x, curve_y, curve_w, n, period)
        for i in range(cut):
            curve_x[i] += period
        for low, high in ((0, cut), (cut, n), (0, n)):  # Three reversals make a rotation.
            for i in range(low, (low + high) // 2):
                j = low + high - 1 - i
                curve_x[i], curve_x[j] = curve_x[j], curve_x[i]
                curve_y[i], curve_y[j] = curve_y[j], curve_y[i]
                curve_w[i], curve_w[j] = curve_w[j], curve_w[i]
                indices[i], indices[j] = indices[j], indices[i]


@inner
def _find_cut_point(x: Pointer, y: Pointer, w: Pointer, n: int, period: float) -> int:
    """Return the index of the row after the widest gap in x.

    Among equally wide gaps, take the one at which the local variation of y is smallest.
    """
    cut, max_gap, second_gap = 0, x[0] + period - x[n - 1], 0.0
    for i in range(1, n):
        gap = x[i] - x[i - 1]
        second_gap = max(second_gap, min(gap, max_gap))
        if gap > max_gap:
            cut, max_gap = i, gap
    min_tied_gap = max_gap * (1 - _GAP_TOLERANCE)
    if second_gap < min_tied_gap:
        return cut

    variation, min_variation, previous_mean = 0.0, np.inf, 0.0
    visited_count, is_last_cycle = 0, False
    while not is_last_cycle:  # The cycles before the last only warm up `variation`.
        is_last_cycle = visited_count >= _WARM_UP_COUNT
        row, previous_x = 0, x[n - 1] - period
        while row < n:
            first, weight_sum, weighted_sum = row, 0.0, 0.0
            while row < n and x[row] == x[first]:
                weight_sum += w[row]
                weighted_sum += w[row] * y[row]
                row += 1
            mean = weighted_sum / weight_sum
            variation = _VARIATION_DECAY * variation + abs(mean - previous_mean)
            is_widest = x[first] - previous_x >= min_tied_gap
            if is_last_cycle and is_widest and variation < min_variation:
                cut, min_variation = first, variation
            previous_x, previous_mean = x[first], mean
            visited_count += 1
    return cut
