"""The windows |x − z| ≤ radius of eight evaluation points z, and the segments that cover them."""

from typing import NamedTuple

import numpy as np

from ...._data.curves import search_sorted
from ...._runtime.jit import inline
from ...._runtime.lanes import (
    Lanes,
    Pointer,
    any_of,
    load,
    maximum,
    pointer,
    reduce_max,
    reduce_min,
    splat,
)
from .unique_x import LEAF_SIZE, NODE_COUNT, CurveData, Segment, get_chebyshev_nodes, get_segment
from .weights import Kernel

MAX_SEGMENT_SIZE = 2 * LEAF_SIZE
MIN_RADIUS, MAX_RADIUS = 1e-100, 1e100  # Their squares and reciprocals stay finite.

# The compression rule says which cells may be replaced by their Chebyshev nodes.
COMPRESS_NONE = 0
COMPRESS_NARROW = 1  # Cells that are narrow relative to the bandwidth.
COMPRESS_OFF_CENTRE = 2  # Those that also exclude z, where a row is left out or K has a kink.
COMPRESS_INTERIOR = 3  # Those that also exclude the edges of the windows.


class LocalModel(NamedTuple):
    """A local polynomial, and what to compute from it. A job sets the last three fields."""

    kernel: Kernel
    degree: int
    cutoff: float = 0.0  # If positive, a window is |x − z| ≤ cutoff × bandwidth.
    uses_span: bool = False  # The smoothing is a fraction of the rows, which sets each radius.
    direct: bool = False  # Use neither Chebyshev nodes nor series.
    leave_out: bool = False  # Evaluate at each unique x, and leave it out of its own fit.
    deriv: int = 0
    variance: bool = False  # Compute the variances of the fit; see `direct.fit_directly`.


class Block(NamedTuple):
    """Ascending evaluation points and their results. The arrays are padded to whole lanes.

    A value is NaN until its point is fitted accurately.
    """

    z: Pointer
    radius: Pointer
    value: Pointer
    precision: Pointer
    size: int


@inline
def slice_block(block: Block, start: int, count: int) -> Block:
    z, radius = pointer(block.z, start), pointer(block.radius, start)
    return Block(z, radius, pointer(block.value, start), pointer(block.precision, start), count)


@inline
def has_unfitted_point(block: Block, i: int) -> bool:
    """Return whether any of the eight values from index i on is NaN."""
    value = load(block.value, i)
    return any_of(value != value)


class Window(NamedTuple):
    """Each lane's window holds the x with −below ≤ x − z ≤ above."""

    z: Lanes
    radius: Lanes  # the bandwidth
    below: Lanes
    above: Lanes


@inline
def make_window(z: Lanes, radius: Lanes, cutoff: float) -> Window:
    """Return the window that ends at `radius`, or at cutoff × radius if `cutoff` is positive."""
    if cutoff > 0.0:
        return Window(z, radius, z - (z - cutoff * radius), (z + cutoff * radius) - z)
    return Window(z, radius, radius, radius)


@inline
def make_unbounded_window(z: float, radius: float) -> Window:
    """Return one window without edges in all the lanes, to choose the cells for a shared sum."""
    return Window(splat(z), splat(radius), splat(np.inf), splat(np.inf))


@inline
def bound_edge_error(window: Window) -> Lanes:
    """Return a bound on the rounding error in the position of a window's edge."""
    return 5e-16 * (abs(window.z) + window.above)


@inline
def find_covered_range(data: CurveData, window: Window, first: int, stop: int) -> tuple[int, int]:
    """Return the range of unique x that the eight windows cover, given a guess at each end."""
    error = bound_edge_error(window)
    first = search_sorted(data.x, data.size, reduce_min(window.z - window.below - error), first)
    return first, search_sorted(
        data.x, data.size, reduce_max(window.z + window.above + error), stop
    )


@inline
def _can_compress(left: float, right: float, window: Window, scale: Lanes, rule: int) -> bool:
    """Return whether `rule` lets nodes replace the cell from `left` to `right`, in every lane."""
    start, end = left - window.z, right - window.z
    # At distance d, a Gaussian changes over a length scale²/d. Cells no wider than three such
    # lengths keep a relative accuracy of 1e-15, even in the tails.
    distance = maximum(maximum(-start, end), 3.0 * scale)
    is_inaccurate = (right - left) * distance > 3.0 * scale * scale
    if rule >= COMPRESS_OFF_CENTRE:
        is_inaccurate |= (start <= 0.0) & (end >= 0.0)
    if rule == COMPRESS_INTERIOR:
        is_inaccurate |= (start <= -window.below) | (end >= window.above)
    return not any_of(is_inaccurate & (start <= window.above) & (end >= -window.below))


@inline
def find_next_segment(
    data: CurveData, model: LocalModel, first: int, stop: int, window: Window, rule: int
) -> tuple[Segment, int]:
    """Return the segment that covers the longest prefix of first:stop, and the index after it."""
    cell_size = 0
    if rule != COMPRESS_NONE:
        is_exact = model.kernel.a * model.kernel.b + 2 * model.degree < NODE_COUNT
        scale = window.radius * (1.0 if is_exact else 0.33)
        next_size = LEAF_SIZE
        while first & (next_size - 1) == 0 and first + next_size <= stop:
            if not _can_compress(data.x[first], data.x[first + next_size - 1], window, scale, rule):
                break
            cell_size = next_size
            next_size *= 2
    if cell_size:
        return get_chebyshev_nodes(data, first, cell_size), first + cell_size
    # If compression is allowed, the segment ends where the next leaf starts.
    limit = first + MAX_SEGMENT_SIZE if rule == COMPRESS_NONE else (first | (LEAF_SIZE - 1)) + 1
    stop = min(stop, limit)
    return get_segment(data, first, stop - first, 0.0), stop
