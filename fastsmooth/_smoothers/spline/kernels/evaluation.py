"""Evaluate fitted splines from their derivatives at the knots."""

import math

from ...._data.curves import search_sorted
from ...._runtime.jit import Floats, Ints, entry_point
from ...._runtime.lanes import pointer


@entry_point
def evaluate_cubics(
    x: Floats, bounds: Ints, process_variance: Floats, derivatives: Floats, points: Floats,
    point_bounds: Ints, deriv: int, out: Floats,
) -> None:  # fmt: skip
    """Fill `out` with a derivative of each curve at its ascending evaluation points.

    f(knot + h) = f + h·f′ + h²·f″/2 + h³·f‴/6, and f″ = f‴ = 0 outside the knots. The expansion
    is about the nearer knot, because a long gap would amplify rounding errors.
    """
    for index in range(len(bounds) - 1):
        start = bounds[index]
        knots, knot_count = pointer(x, start), bounds[index + 1] - start
        table = pointer(derivatives, 4 * start)
        left_count = 0  # The number of knots at or before the point.
        for j in range(point_bounds[index], point_bounds[index + 1]):
            z = points[j]
            left_count = search_sorted(knots, knot_count, math.nextafter(z, math.inf), left_count)
            i, is_inside = max(left_count - 1, 0), 0 < left_count < knot_count
            third = table[4 * i + 3] if is_inside else 0.0
            is_right_nearer = is_inside and knots[i + 1] - z < z - knots[i]
            i += is_right_nearer
            second = table[4 * i + 2] if is_inside else 0.0
            if is_right_nearer and len(process_variance) > 1:  # f″ jumps where the penalty does.
                second *= process_variance[start + i - 1] / process_variance[start + i]
            h = z - knots[i]
            if deriv == 0:
                slope = table[4 * i + 1] + 0.5 * h * (second + h * third * (1 / 3))
                out[j] = table[4 * i] + h * slope
            elif deriv == 1:
                out[j] = table[4 * i + 1] + h * (second + 0.5 * h * third)
            else:
                out[j] = second + h * third if deriv == 2 else third
