"""Rows pooled by unique x, and a tree of Chebyshev nodes that compresses long ranges of them.

A *cell* is an aligned range of 32·2ᵏ unique x. Its 16 Chebyshev nodes tₘ have the weights

    W[m] = sum(w[i] * lagrange_basis(m, x[i]) for i in cell)      # and likewise for w·y

so that Σ Wₘ·p(tₘ) = Σ wᵢ·p(xᵢ) for every polynomial p up to degree 15. The same holds, to rounding,
for any kernel that is smooth across the cell. Cells are defined by the ranks of x, not its values,
so gaps and outliers cost nothing. O(log n) cells cover any window.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._data.curves import Curves
from ...._runtime.jit import Floats, Ints, inline, inner
from ...._runtime.lanes import WIDTH, Pointer, load, pointer, reduce_sum, splat, stack_lanes, store

NODE_COUNT = 16
LEAF_SIZE = 2 * NODE_COUNT
# The reciprocal of a smaller width could overflow. Every kernel is constant across such a cell.
_MIN_CELL_WIDTH = 1e-300

_ANGLES = (np.arange(NODE_COUNT) + 0.5) * math.pi / NODE_COUNT
_UNIT_NODES = (1 + np.cos(_ANGLES)) / 2  # The Chebyshev nodes of [0, 1].
# Row k holds the contribution of the k-th Chebyshev moment to each node's weight.
_MOMENTS_TO_WEIGHTS = np.cos(np.outer(np.arange(NODE_COUNT), _ANGLES)) * 2 / NODE_COUNT
_MOMENTS_TO_WEIGHTS[0] /= 2


# The columns of `UniqueX.summaries`. The smallest weight is the least positive Σw at one x.
UNIQUE_COUNT, WEIGHT_SUM, MIN_WEIGHT = range(3)


class UniqueX(NamedTuple):
    """A batch pooled by x. Each curve's entries start at its first row's index.

    The first three rows of `table` hold x, Σw and Σwy, and in their second halves those of the
    Chebyshev nodes. In a tied curve, the halves of the last row hold Σw and Σwy of the other rows
    at each row's x.
    """

    table: Floats  # (4, 2·rows)
    summaries: Floats  # (curves, 3)


class CurveData(NamedTuple):
    """One curve's part of `UniqueX`."""

    x: Pointer
    w: Pointer
    wy: Pointer
    size: int
    node_offset: int  # the index at which the Chebyshev nodes start


class Segment(NamedTuple):
    """Consecutive unique x, or one cell's Chebyshev nodes. Their positions are origin + x."""

    x: Pointer
    w: Pointer
    wy: Pointer
    size: int
    origin: float


@inline
def get_curve_data(unique: UniqueX, bounds: Ints, curve_index: int) -> CurveData:
    start, stride = bounds[curve_index], unique.table.shape[1]
    x = pointer(unique.table, start)
    w = pointer(unique.table, stride + start)
    wy = pointer(unique.table, 2 * stride + start)
    return CurveData(x, w, wy, int(unique.summaries[curve_index, UNIQUE_COUNT]), stride >> 1)


@inline
def get_segment(data: CurveData, first: int, count: int, origin: float) -> Segment:
    x, w, wy = pointer(data.x, first), pointer(data.w, first), pointer(data.wy, first)
    return Segment(x, w, wy, count, origin)


@inline
def get_chebyshev_nodes(data: CurveData, first: int, cell_size: int) -> Segment:
    """Return a cell's nodes. They are stored at its middle index, which no other cell shares."""
    return get_segment(data, data.node_offset + first + cell_size // 2, NODE_COUNT, data.x[first])


@inline
def get_tie_sums(unique: UniqueX) -> tuple[Pointer, Pointer]:
    """Return Σw and Σwy of the other rows at each row's x."""
    stride = unique.table.shape[1]
    return pointer(unique.table, 3 * stride), pointer(unique.table, 3 * stride + (stride >> 1))


@inner
def pool_curve(curves: Curves, unique: UniqueX, c: int, with_nodes: bool) -> None:
    """Pool the tied rows of curve c, and optionally compress its cells. Weights may be zero."""
    x, y, w = pointer(curves.x, 0), pointer(curves.y, 0), pointer(curves.w, 0)
    tie_w, tie_wy = get_tie_sums(unique)
    row, stop = curves.bounds[c], curves.bounds[c + 1]
    data = get_curve_data(unique, curves.bounds, c)
    count, weight_sum, min_weight, has_ties = 0, 0.0, np.inf, False
    for i in range(row + 1, stop):
        has_ties |= x[i] == x[i - 1]
    while row < stop:
        # The other rows at the same x are summed forwards and then backwards, because subtracting
        # a row's own term from the total can cancel.
        first = row
        sum_w = sum_wy = 0.0
        while row < stop and x[row] == x[first]:
            if has_ties:
                tie_w[row], tie_wy[row] = sum_w, sum_wy
            sum_w += w[row]
            sum_wy += w[row] * y[row]
            row += 1
        data.x[count], data.w[count], data.wy[count] = x[first], sum_w, sum_wy
        count += 1
        weight_sum += sum_w
        min_weight = min(min_weight, sum_w or np.inf)
        sum_w = sum_wy = 0.0
        for i in range(row - 1, first, -1):
            sum_w += w[i]
            sum_wy += w[i] * y[i]
            tie_w[i - 1] += sum_w
            tie_wy[i - 1] += sum_wy
    summary = pointer(unique.summaries, 3 * c)
    summary[UNIQUE_COUNT], summary[WEIGHT_SUM], summary[MIN_WEIGHT] = count, weight_sum, min_weight

    cell_size = LEAF_SIZE
    while with_nodes and cell_size <= count:
        for first in range(0, count - cell_size + 1, cell_size):
            _compress_cell(data, first, cell_size)
        cell_size *= 2


@inner
def _compress_cell(data: CurveData, first: int, cell_size: int) -> None:
    """Compute a cell's Chebyshev nodes from 32 points: a leaf's own, or its two halves' nodes.

    With the points mapped to t in [−1, 1], the weights are a cosine transform of the moments
    Σ w·Tₖ(t), which the recurrence Tₖ₊₁ = 2t·Tₖ − Tₖ₋₁ gives.
    """
    nodes = get_chebyshev_nodes(data, first, cell_size)
    width = data.x[first + cell_size - 1] - nodes.origin
    inverse_half_width = 2.0 / max(width, _MIN_CELL_WIDTH)
    two_t, previous, current = stack_lanes(4), stack_lanes(4), stack_lanes(4)
    w, wy = stack_lanes(4), stack_lanes(4)
    for i in range(4):
        half_start, offset = first + i // 2 * (cell_size // 2), i % 2 * WIDTH
        half = get_segment(data, half_start, NODE_COUNT, 0.0)
        if cell_size > LEAF_SIZE:
            half = get_chebyshev_nodes(data, half_start, cell_size // 2)
        t = (load(half.x, offset) + (half.origin - nodes.origin)) * inverse_half_width - 1.0
        two_t[i] = 2.0 * t
        previous[i], current[i] = t, splat(1.0)  # T₋₁ equals T₁.
        w[i], wy[i] = load(half.w, offset), load(half.wy, offset)

    # The 16 weights fill two vectors, which are named low and high.
    w_low = w_high = wy_low = wy_high = splat(0.0)
    for k in range(NODE_COUNT):
        w_moment = wy_moment = splat(0.0)
        for i in range(4):
            w_moment += w[i] * current[i]
            wy_moment += wy[i] * current[i]
            previous[i], current[i] = current[i], two_t[i] * current[i] - previous[i]
        low = load(_MOMENTS_TO_WEIGHTS, k * NODE_COUNT)
        high = load(_MOMENTS_TO_WEIGHTS, k * NODE_COUNT + WIDTH)
        w_low += low * reduce_sum(w_moment)
        w_high += high * reduce_sum(w_moment)
        wy_low += low * reduce_sum(wy_moment)
        wy_high += high * reduce_sum(wy_moment)
    for offset in (0, WIDTH):
        store(nodes.x, offset, load(_UNIT_NODES, offset) * width)
        store(nodes.w, offset, w_high if offset else w_low)
        store(nodes.wy, offset, wy_high if offset else wy_low)
