"""Evaluate natural splines of any odd degree from their derivatives at the knots."""

import math

from ...._data.curves import search_sorted
from ...._runtime.jit import Floats, Ints, entry_point
from ...._runtime.lanes import pointer


@entry_point
def evaluate_polynomials(
    x: Floats, bounds: Ints, derivatives: Floats, points: Floats, point_bounds: Ints, deriv: int,
    out: Floats,
) -> None:  # fmt: skip
    """Fill `out` with a derivative of each curve at its ascending evaluation points.

    `derivatives` is (degree + 1, n), and the upper half of them are 0 outside the knots. Taylor's
    formula is taken about the nearer knot, because a long gap would amplify rounding errors.
    """
    degree = len(derivatives) - 1
    for index in range(len(bounds) - 1):
        start = bounds[index]
        knots, knot_count = pointer(x, start), bounds[index + 1] - start
        left_count = 0  # This is the number of knots at or before the point.
        for j in range(point_bounds[index], point_bounds[index + 1]):
            z = points[j]
            left_count = search_sorted(knots, knot_count, math.nextafter(z, math.inf), left_count)
            i, is_inside = max(left_count - 1, 0), 0 < left_count < knot_count
            total = derivatives[degree, start + i] if is_inside else 0.0
            i += is_inside and knots[i + 1] - z < z - knots[i]
            for k in range(degree - 1 if is_inside else degree // 2, deriv - 1, -1):
                total = derivatives[k, start + i] + total * ((z - knots[i]) / (k - deriv + 1))
            out[j] = total
