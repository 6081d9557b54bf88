"""Sorted, concatenated curves: the form in which every smoother on one predictor takes its data."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime.jit import Floats, Ints, entry_point, inner
from .._runtime.lanes import WIDTH, Pointer, count_true, lane_indices, load_where, pointer

# Sums of squares neither overflow nor underflow while the largest centred |y| of a curve lies
# between this limit and its inverse.
MAX_ABS_Y = 1e140


def make_bounds(size: int) -> Ints:
    """Return the bounds of a batch of one, in half the time of ``np.array([0, size])``."""
    bounds = np.empty(2, np.int64)
    bounds[0], bounds[1] = 0, size
    return bounds


class Curves(NamedTuple):
    """A batch in which curve c is rows ``bounds[c]:bounds[c + 1]``. A single fit is a batch of one.

    Within a curve, x ascends and takes at least two values, y is finite and roughly centred, and
    weights are positive. The arrays are contiguous and writable, so that they have one Numba type.
    """

    x: Floats
    y: Floats
    w: Floats
    bounds: Ints

    @property
    def design(self) -> Design:
        return Design(self.x, self.w, self.bounds)

    @property
    def row_counts(self) -> Ints:
        return self.bounds[1:] - self.bounds[:-1]

    @property
    def curve_indices(self) -> Ints:
        """The index of each row's curve."""
        return np.arange(len(self.bounds) - 1).repeat(self.row_counts)

    def take(self, rows: Ints) -> Curves:
        """Select `rows`, which must ascend. A curve that has none of them is dropped."""
        bounds = rows.searchsorted(self.bounds)
        if np.count_nonzero(bounds[1:] == bounds[:-1]):
            bounds = np.unique(bounds)
        return Curves(self.x[rows], self.y[rows], self.w[rows], bounds)

    def take_curves(self, mask: NDArray[np.bool_]) -> Curves:
        """Select the curves for which `mask` is true. If that is all of them, return this batch."""
        if np.count_nonzero(mask) == len(mask):
            return self
        return self.take(mask.repeat(self.row_counts).nonzero()[0])


class Design(NamedTuple):
    """`Curves` without y: all that a smoother matrix depends on. Weights may be zero here."""

    x: Floats
    w: Floats
    bounds: Ints

    def with_y(self, y: Floats) -> Curves:
        return Curves(self.x, y, self.w, self.bounds)


class Points(NamedTuple):
    """Evaluation points. Those of curve c are ``z[bounds[c]:bounds[c + 1]]``, and they ascend."""

    z: Floats
    bounds: Ints

    @classmethod
    def for_one_curve(cls, z: Floats) -> Points:
        """Return the evaluation points `z` for a batch of one."""
        return cls(z, make_bounds(len(z)))


def mark_unique_x(curves: Curves | Design) -> NDArray[np.bool_]:
    """Return a mask of the first row at each unique x of each curve."""
    is_first = np.empty(len(curves.x), bool)
    is_first[1:] = curves.x[1:] != curves.x[:-1]
    is_first[curves.bounds[:-1]] = True
    return is_first


@inner
def search_sorted(x: Pointer, size: int, bound: float, hint: int) -> int:
    """Count the sorted x below `bound`, by an exponential search that starts at index `hint`."""
    low, width = min(hint, size), 2 * WIDTH
    while low > 0 and x[low - 1] >= bound:
        low, width = max(low - width, 0), 2 * width
    while low + width <= size and x[low + width - 1] < bound:
        low, width = low + width, 2 * width
    while width > 2 * WIDTH:
        width >>= 1
        probe = min(low + width, size)
        low = probe if x[probe - 1] < bound else low
    # Counting the last sixteen has no branch to mispredict.
    first = load_where(lane_indices() < size - low, x, low, np.inf)
    second = load_where(lane_indices() < size - low - WIDTH, x, low + WIDTH, np.inf)
    return low + count_true(first < bound) + count_true(second < bound)


def centre_curves(y: Floats, bounds: Ints) -> Floats:
    """Subtract from each curve the median of three of its values, and return these offsets.

    A data value, unlike a mean, leaves constant y exactly zero and is unaffected by one outlier.
    """
    offsets = np.empty(len(bounds) - 1)
    if magnitude := _subtract_offsets(y, bounds, offsets):
        raise make_y_magnitude_error(magnitude)
    return offsets


def make_y_magnitude_error(magnitude: float) -> ValueError:
    """Return the error for a centred y whose largest `magnitude` violates `MAX_ABS_Y`."""
    return ValueError(f"y varies by {magnitude:.0e}, so its squares are beyond a double; rescale y")


@entry_point
def _subtract_offsets(y: Floats, bounds: Ints, offsets: Floats) -> float:
    """Return 0, or the largest centred |y| of the first curve that violates `MAX_ABS_Y`."""
    for curve in range(len(offsets)):
        start, n = bounds[curve], bounds[curve + 1] - bounds[curve]
        offsets[curve], excess = subtract_offset(pointer(y, start), n)
        if excess:
            return excess
    return 0.0


@inner
def subtract_offset(y: Pointer, n: int) -> tuple[float, float]:
    """Centre one curve. Return its offset, and its largest |y| if that is out of range, or 0."""
    a, b, c = y[n // 4], y[n // 2], y[3 * n // 4]
    offset, magnitude = max(min(a, b), min(max(a, b), c)), 0.0
    for i in range(n):
        y[i] -= offset
        magnitude = max(magnitude, abs(y[i]))
    return offset, 0.0 if 1 / MAX_ABS_Y <= magnitude <= MAX_ABS_Y else magnitude
