"""The radii of LOESS windows: ``radius = sorted(abs(x - z))[q - 1]``, with q = ⌊span·n⌋.

The q nearest rows are consecutive, so they form a range that slides right as z increases.
"""

import math

from ...._data.curves import search_sorted
from ...._runtime.jit import inline, inner
from ...._runtime.lanes import WIDTH, Lanes, Pointer, any_of, load, maximum, minimum, store
from .unique_x import CurveData
from .windows import MIN_RADIUS, Block

SPAN_TOLERANCE = 1e-5  # R's results show that it adds this to span·n before rounding down.
_MAX_SCANNED_RANGES = 64  # If eight points pass more ranges, a search for each point is faster.


@inline
def _measure_range(x: Pointer, first: int, q: int, z: Lanes) -> Lanes:
    """Return the distance to the furthest of the rows first:first + q. The least is the radius."""
    return maximum(z - x[first], x[first + q - 1] - z)


@inline
def _find_nearest_range(x: Pointer, n: int, q: int, point: float, first: int) -> int:
    """Advance the range first:first + q while x[first + q] is nearer to `point` than x[first].

    An exponential search overshoots that position, and a bisection then finds it.
    """
    step = 2
    while first + step + q <= n and point - x[first + step - 1] > x[first + step - 1 + q] - point:
        first += step
        step *= 2
    while step > 1:
        step >>= 1
        last = min(first + step, n - q) - 1
        if last >= first:
            first = last + 1 if point - x[last] > x[last + q] - point else first
    return first


@inline
def _include_nearest_x(
    data: CurveData, point: float, distance: float, hint: int
) -> tuple[float, int]:
    """Enlarge `distance` if no other x lies strictly within it. Also return the next search hint.

    The kernel vanishes on the edge. A window of ties then has their mean, and no other fit changes.
    """
    index = search_sorted(data.x, data.size, point, hint)
    after = index + (index < data.size and data.x[index] == point)
    has_left = index > 0 and point - data.x[index - 1] < distance
    if has_left or (after < data.size and data.x[after] - point < distance):
        return distance, index
    return distance * (1.0 + 1e-7), index


@inner
def compute_span_radii(x: Pointer, n: int, span: float, data: CurveData, block: Block) -> None:
    """Fill in a block's radii, from the sorted `x` of all n rows, with ties."""
    q = max(1, int(min(n, n * span + SPAN_TOLERANCE)))
    enlargement = math.sqrt(max(span, 1.0))
    first = hint = 0
    for i in range(0, block.size, WIDTH):
        z, max_z, start = load(block.z, i), block.z[i + WIDTH - 1], first
        distance = _measure_range(x, first, q, z)
        scan_stop = min(first + _MAX_SCANNED_RANGES, n - q)
        while first < scan_stop and max_z - x[first] > x[first + q] - max_z:
            first += 1
            distance = minimum(distance, _measure_range(x, first, q, z))
        for j in range(i, i + WIDTH if first == start + _MAX_SCANNED_RANGES else i):
            first = _find_nearest_range(x, n, q, block.z[j], first)
            distance = minimum(distance, _measure_range(x, first, q, z))
        store(block.radius, i, distance)

        # Call `_include_nearest_x` only if a window could lack a row that is neither at z nor on an
        # edge. Four distinct rows include one, and two rows from its middle usually reveal one.
        if (q < 4 or data.size < n) and enlargement == 1.0:
            middle = (start + first + q) >> 1
            near, far = abs(x[middle - (q >> 3)] - z), abs(x[middle + (q >> 3)] - z)
            if any_of((maximum(near, far) >= distance) | (near == far)):
                for j in range(i, i + WIDTH):
                    block.radius[j], hint = _include_nearest_x(
                        data, block.z[j], block.radius[j], hint
                    )
        store(block.radius, i, maximum(load(block.radius, i) * enlargement, MIN_RADIUS))
