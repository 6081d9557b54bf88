"""The cubic B-splines at their knots, and the matrices that `splines.py` builds from them.

At knot i, only the B-splines i, i + 1 and i + 2 are non-zero. An array of `derivatives` has the
shape (knots, 3, 3): their values, their slopes and their second derivatives.
"""

import math

from ..._runtime.jit import Floats, Ints, entry_point, inline, inner
from ..._runtime.lanes import Pointer, pointer

_VALUE, _SLOPE, _SECOND = range(3)


@entry_point
def fill_quantiles(sorted_values: Floats, quantiles: Floats) -> None:
    """Write evenly spaced quantiles, from the minimum to the maximum."""
    last = len(sorted_values) - 1
    for i in range(len(quantiles)):
        rank = i * last / max(len(quantiles) - 1, 1)
        lower, upper = sorted_values[int(rank)], sorted_values[min(int(rank) + 1, last)]
        quantiles[i] = lower + (rank - int(rank)) * (upper - lower)


@entry_point
def copy_separate_values(
    sorted_values: Floats, min_gap: float, min_relative_gap: float, out: Floats
) -> int:
    """Copy each value whose gap to the next exceeds both limits, and return the number copied."""
    values, kept, count = pointer(sorted_values, 0), pointer(out, 0), 0
    for i in range(len(out) - 1):
        gap, kept[count] = values[i + 1] - values[i], values[i]
        count += (gap > min_gap) & (gap > min_relative_gap * abs(values[i + 1]))
    kept[count] = values[len(out) - 1]
    return count + 1


@inline
def _get_gap(knots: Floats, i: int, periodic: bool) -> float:
    """Return the gap after knot i. Beyond the ends, gaps repeat if `periodic`, and are else 0."""
    count = len(knots) - 1
    if not (periodic or 0 <= i < count):
        return 0.0
    return knots[i % count + 1] - knots[i % count]


@entry_point
def evaluate_at_knots(
    knots: Floats, scale: float, periodic: bool, derivatives: Floats, cubics: Floats, first: Ints
) -> None:
    """Fill in `derivatives`, and the `cubics` and `first` of a `Margin`. `cubics` must hold zeros.

    A spline's derivative is a spline whose coefficients are divided differences of its own.
    """
    last = len(knots) - 1
    for i in range(last + 1):
        before = _get_gap(knots, i - 1, periodic) * scale
        after = _get_gap(knots, i, periodic) * scale
        left = 3 / (_get_gap(knots, i - 2, periodic) * scale + before + after)
        right = 3 / (before + after + _get_gap(knots, i + 1, periodic) * scale)
        for b in range(3):
            left_slope = left * ((b == 1) - (b == 0))  # These are coefficients of f′.
            right_slope = right * ((b == 2) - (b == 1))
            second = (right_slope - left_slope) * (2 / (before + after))
            slope = left_slope + second * (before / 2)
            value = (b == 1) - slope * ((after - before) / 3) + second * (before * after / 6)
            derivatives[i, _VALUE, b] = value
            derivatives[i, _SLOPE, b] = slope
            derivatives[i, _SECOND, b] = second

    # These are Taylor coefficients. The first and last pieces are the tangents at the ends.
    for piece in range(last + 2):
        i = max(piece - 1, 0)
        first[piece] = min(i, last - 1)
        for b in range(3):
            cubics[piece, 0, i - first[piece] + b] = derivatives[i, _VALUE, b]
            cubics[piece, 1, i - first[piece] + b] = derivatives[i, _SLOPE, b]
            if 0 < piece <= last:
                gap = (knots[i + 1] - knots[i]) * scale
                cubics[piece, 2, b] = derivatives[i, _SECOND, b] / 2
                cubics[piece, 3, b] -= derivatives[i, _SECOND, b] / (6 * gap)
                cubics[piece, 3, b + 1] += derivatives[i + 1, _SECOND, b] / (6 * gap)


@inner
def _subtract_multiple(target: Pointer, source: Pointer, factor: float, count: int) -> None:
    for i in range(count):
        target[i] -= factor * source[i]


@inner
def _solve_sparse_system(system: Pointer, size: int, width: int) -> None:
    """Reduce the (size, width) matrix [A B] to [U A⁻¹B] by Gaussian elimination with pivoting.

    Zeros are skipped, so a band matrix with a few full rows takes O(size·width) time.
    """
    for j in range(size):
        pivot, largest = pointer(system, j * width + j), 0
        for i in range(1, size - j):
            if abs(pivot[i * width]) > abs(pivot[largest]):
                largest = i * width
        for e in range(width - j):
            pivot[e], pivot[largest + e] = pivot[largest + e], pivot[e]
        for i in range(1, size - j):
            if pivot[i * width] != 0:
                factor = pivot[i * width] / pivot[0]
                _subtract_multiple(pointer(pivot, i * width), pivot, factor, width - j)
    for i in range(size - 1, -1, -1):
        row = pointer(system, i * width)
        for j in range(i + 1, size):
            if row[j] != 0:
                solved = pointer(system, j * width + size)
                _subtract_multiple(pointer(row, size), solved, row[j], width - size)
        for e in range(size, width):
            row[e] /= row[i]


@entry_point
def factor_penalty(derivatives: Floats, lengths: Floats, system: Floats, root: Floats) -> None:
    """Find the cardinal splines, each 1 at one knot and 0 at the others, and a root of their ∫f″².

    Both outputs must hold zeros. `root` has a row for each knot and a column for each spline; with
    one column fewer, the splines are periodic. `system` has a row for each B-spline, and a column
    for each B-spline and then for each cardinal spline. The latter receive the coefficients.
    """
    size, width, count, last = len(system), system.shape[1], root.shape[1], len(lengths)
    cells = pointer(system, 0)
    for i in range(count):
        cells[i * width + size + i] = 1.0
        for b in range(3):
            cells[i * width + i + b] = pointer(derivatives, 9 * i + 3 * _VALUE)[b]
    left, right = pointer(derivatives, 3 * _SECOND), pointer(derivatives, 9 * last + 3 * _SECOND)
    for b in range(3):
        if count == last:  # The last three coefficients repeat the first three.
            cells[(last + b) * width + b] = 1.0
            cells[(last + b) * width + last + b] = -1.0
        else:  # f″ is zero at both ends. The middle entry is the largest.
            cells[(last + 1) * width + b] = left[b] / left[1]
            cells[(last + 2) * width + last + b] = right[b] / right[1]
    _solve_sparse_system(cells, size, width)

    # In each gap, f″ is a line from a to b, and ∫f″² = length·(a² + ab + b²)/3. So the penalty is
    # mᵀRm for the second derivatives m at the knots, where R = LLᵀ is tridiagonal. The root is Lᵀm.
    before = subdiagonal = 0.0
    for i in range(last + 1):
        after = pointer(lengths, i)[0] if i < last else 0.0
        diagonal = math.sqrt((before + after) / 3 - subdiagonal * subdiagonal)
        row, previous_row = pointer(root, i * count), pointer(root, (i - 1) * count)
        for b in range(3):
            second = pointer(derivatives, 9 * i + 3 * _SECOND)[b]
            _subtract_multiple(row, pointer(cells, (i + b) * width + size), -second, count)
        if i:
            _subtract_multiple(previous_row, row, -subdiagonal, count)
        for e in range(count):
            row[e] *= diagonal
        before, subdiagonal = after, after / 6 / diagonal
