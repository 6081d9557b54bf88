"""Reject extremes of x and of the weights at which double precision would give a wrong fit."""

import math

import numpy as np

from .._runtime.jit import Floats, Ints, entry_point, inner

MAX_ABS_X = 1e300  # The range of x, and bandwidths several times as wide, then cannot overflow.
# From a ratio of 2⁵³ = 9e15, a sum loses its smaller term entirely. With one x at 1e16 times the
# range of the others, LOESS fitted a line; with one weight of 1e20, a local polynomial dropped its
# degree. Both are correct at this ratio.
MAX_RATIO = 1e15
_MAX_LOG10_LAM_UNIT = 210  # In internal units, lam runs from 1e-90 to 1e40.
_MAX_LAM_UNIT_EXPONENT = int(_MAX_LOG10_LAM_UNIT * math.log2(10))
_TIE_TOLERANCE = 1e-12  # Values within this relative distance count as ties.


@entry_point
def scan_values(values: Floats) -> tuple[float, float, bool]:
    """Return the minimum and the maximum of a contiguous vector, and whether it ascends.

    Both are NaN if any value is. On a short vector, this is faster than any NumPy reduction.
    """
    low, high, previous, has_nan, descends = np.inf, -np.inf, -np.inf, False, False
    for i in range(len(values)):
        value = values[i]
        low, high = min(low, value), max(high, value)
        has_nan |= value != value
        descends |= value < previous
        previous = value
    return (np.nan, np.nan, False) if has_nan else (low, high, not descends)


def is_finite(array: Floats) -> bool:
    """Whether every entry of an array, in any layout, is finite."""
    low, high, _ = scan_values(np.asarray(array, np.float64).ravel("K"))
    return -math.inf < low and high < math.inf


def check_magnitude(low: float, high: float, *, name: str = "x") -> None:
    """Raise ValueError if the minimum `low` or the maximum `high` exceeds ±MAX_ABS_X."""
    if low < -MAX_ABS_X or high > MAX_ABS_X:
        raise ValueError(
            f"{name} reaches {max(low, high, key=abs):.3g}, past the limit of ±{MAX_ABS_X:.0e}; "
            "rescale x, or make it NaN if it is a fill value"
        )


def check_lam_unit(exponent: int, degree: int) -> None:
    """Raise ValueError if a spline's lam, in units of 2**exponent, could overflow a double."""
    if abs(exponent) > _MAX_LAM_UNIT_EXPONENT:
        raise ValueError(
            f"a spline's lam is in units of the weights times x to the power {degree}, which here "
            f"is past the limit of 1e±{_MAX_LOG10_LAM_UNIT}; rescale x or the weights"
        )


def check_range_ratio(x: Floats, bounds: Ints, unit: float) -> None:
    """Raise ValueError if a sorted curve's range of x exceeds MAX_RATIO interquartile ranges."""
    row = _find_extreme_outlier(x, bounds)
    if row >= 0:
        raise ValueError(
            f"x holds {x[row] * unit:.3g}, which makes its range over {MAX_RATIO:.0e} times that "
            "of its middle half; if that is a fill value, make it NaN and pass nan_policy='omit', "
            "or else transform x"
        )


def _search_extreme_outlier(x: Floats, bounds: Ints) -> int:
    """Return the row of the most distant x in the first curve that fails the check, or −1.

    The quartiles are those of the unique x, as a fill value may occupy most of the rows.
    """
    for curve in range(len(bounds) - 1):
        first, last = bounds[curve], bounds[curve + 1] - 1
        unique_x_count = 1
        for i in range(np.uint64(first), np.uint64(last)):
            unique_x_count += x[i + np.uint64(1)] > x[i]
        low, high = first, last
        for _ in range(unique_x_count // 4):
            low, high = low + 1, high - 1
            while x[low] == x[low - 1]:
                low += 1
            while x[high] == x[high + 1]:
                high -= 1
        interquartile_range = x[high] - x[low]
        if _TIE_TOLERANCE * abs(x[low]) < interquartile_range < (x[last] - x[first]) / MAX_RATIO:
            return first if x[low] - x[first] > x[last] - x[high] else last
    return -1


_find_extreme_outlier = entry_point(_search_extreme_outlier)
find_extreme_outlier = inner(_search_extreme_outlier)


def check_weight_ratio(w: Floats, bounds: Ints) -> None:
    """Raise ValueError if a minority of a curve's weights exceeds the rest by over MAX_RATIO.

    Weights that decay gradually, or a few that are nearly zero, are allowed.
    """
    min_weight, max_weight, _ = scan_values(w.ravel())
    if max_weight <= MAX_RATIO * min_weight:
        return
    starts = bounds[:-1]
    exceeds_ratio = np.maximum.reduceat(w, starts) / MAX_RATIO > np.minimum.reduceat(w, starts)
    for curve in exceeds_ratio.nonzero()[0]:
        sorted_weights = np.sort(w[bounds[curve] : bounds[curve + 1]])
        upper_half = sorted_weights[(len(sorted_weights) - 1) // 2 :]
        if (upper_half[1:] / MAX_RATIO > upper_half[:-1]).any():
            raise ValueError(
                f"weights has values over {MAX_RATIO:.0e} times as large as most of the others; "
                "lower them (1e8 times is enough to pin a curve), or give the others a weight of 0"
            )
