"""Measure the gap between used rows in which each evaluation point lies."""

from typing import NamedTuple

import numpy as np

from .._runtime.jit import Floats, Ints, entry_point
from .._runtime.lanes import pointer
from .packing import RawCurves, is_unused

# A gap that exceeds `max_gap` only by rounding, as 0.8 − 0.6 exceeds 0.2, is not longer than it.
_RELATIVE_TOLERANCE = 1e-9
_X_ROUNDING = 4 * 2.0**-52


class Gaps(NamedTuple):
    """The position of each point among the used rows: those with a y and a positive weight."""

    counts_before: Ints  # This includes the used rows at the point itself.
    lengths: Floats  # This is reduced by the rounding error of x. It is 0 at a used row.

    def mark_longer(self, max_gap: float) -> np.ndarray:
        """Return a mask of the points that lie strictly inside a gap longer than `max_gap`."""
        return self.lengths > max_gap * (1 + _RELATIVE_TOLERANCE)


def measure_gaps(raw: RawCurves, *, causal: bool) -> Gaps:
    """Measure the gap around each point, which runs from one used row to the next.

    At an end of the curve, it runs to the outermost row, or to the point if that is further out.
    With `causal`, it ends at the point.
    """
    gaps = Gaps(np.empty(len(raw.points.z), np.int64), np.empty(len(raw.points.z)))
    _measure_gaps(*raw[:4], *raw.points, raw.is_at_rows, causal, *gaps)
    return gaps


@entry_point
def _measure_gaps(
    x: Floats, y: Floats, w: Floats, bounds: Ints, points: Floats, point_bounds: Ints,
    at_rows: bool, causal: bool, counts_before: Ints, lengths: Floats,
) -> None:  # fmt: skip
    x, y, w = pointer(x, 0), pointer(y, 0), pointer(w, 0)
    for curve in range(len(bounds) - 1):
        first, stop = bounds[curve], bounds[curve + 1]
        count, previous_row, next_row = 0, first, first  # Both are used rows, if there are any.
        for j in range(point_bounds[curve], point_bounds[curve + 1]):
            z = points[j]
            while next_row < stop:
                if not is_unused(y, w, next_row):
                    if next_row > j if at_rows else x[next_row] > z:
                        break
                    count, previous_row = count + 1, next_row
                next_row += 1
            counts_before[j], lengths[j] = count, 0.0
            has_next = next_row < stop and not causal
            if first == stop or (count and x[previous_row] == z) or (has_next and x[next_row] == z):
                continue
            low = x[previous_row] if count else min(z, x[first])
            high = z if causal else x[next_row] if has_next else max(z, x[stop - 1])
            lengths[j] = high - low - _X_ROUNDING * max(abs(low), abs(high))
