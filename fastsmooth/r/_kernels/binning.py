"""Even grids, and linear binning on them, with R's rounding.

A row at j + t on the grid, with 0 ≤ t < 1, has the weight 1 − t at node j and t at node j + 1.
"""

import numpy as np

from ..._runtime import threads
from ..._runtime.jit import Floats, Ints, entry_point, inline
from ..._runtime.lanes import (
    WIDTH,
    lane_indices,
    load_where,
    pointer,
    reduce_sum,
    splat,
    stack_floats,
    store,
    where,
)

# Two bins after the last node receive dropped rows without a branch, and a third holds Σy².
_EXTRA_BINS = 3
_BATCH_SIZE = (
    256  # The positions of this many rows are computed in lanes, then accumulated serially.
)
_ROWS_PER_TASK = 2**16


@inline
def compute_grid_point(first: float, step: float, j: int) -> float:
    """first + j·step, for step ≥ 0. max() keeps the product from fusing with the sum."""
    return first + max(j * step, 0.0)


@entry_point
def fill_grid(first: float, last: float, points: Floats) -> None:
    """Space the points evenly from `first` up to `last`. A single point is `first`."""
    step = (last - first) / (len(points) - 1)
    for j in range(1, len(points) - 1):
        points[j] = compute_grid_point(first, step, j)
    points[len(points) - 1], points[0] = last, first


def bin_rows(
    x: Floats, y: Floats, offset: float, low: float, high: float, node_count: int, truncate: bool
) -> tuple[Floats, Floats, Floats, float]:
    """Bin the rows linearly on `node_count` points from `low` to `high`.

    Rows outside go to the nearer end, or with `truncate` are dropped. Returns the indices of the
    occupied nodes, their means of y − offset, their weight sums, and Σ(y − offset)², in which a
    dropped row counts as y².
    """
    task_count = max(1, len(x) // max(_ROWS_PER_TASK, 16 * node_count))
    bins, table = np.zeros((task_count, node_count + _EXTRA_BINS, 2)), np.empty((3, node_count))
    job = x, y, offset, low, high, truncate, bins
    if task_count == 1:
        _accumulate_bins(0, 1, 1, *job)
    else:
        threads.run_tasks(_accumulate_bins, task_count, 4e-9 * len(x), *job)
        bins = bins.sum(axis=0, keepdims=True)
    occupied_count = _compact_bins(bins, table)
    return (
        table[0, :occupied_count],
        table[1, :occupied_count],
        table[2, :occupied_count],
        bins.item(-1),
    )


@entry_point
def _accumulate_bins(
    start: int, stop: int, step: int, x: Floats, y: Floats, offset: float, low: float, high: float,
    truncate: bool, bins: Floats,
) -> None:  # fmt: skip
    """Each task adds Σweight and Σweight·(y − offset), for its rows, to its own bins."""
    task_count, node_count = len(bins), bins.shape[1] - _EXTRA_BINS
    spacing = (high - low) / (node_count - 1)
    below, above = (node_count + 1, node_count + 1) if truncate else (1, node_count)
    positions, values = stack_floats(_BATCH_SIZE), stack_floats(_BATCH_SIZE)
    for task in range(start, stop, step):
        task_bins, squares = pointer(bins[task], 0), splat(0.0)
        end = len(x) * (task + 1) // task_count
        for row in range(len(x) * task // task_count, end, _BATCH_SIZE):
            size = min(_BATCH_SIZE, end - row)
            for i in range(0, size, WIDTH):
                is_active = lane_indices() < size - i
                row_x = load_where(is_active, x, row + i, high)
                row_y = load_where(is_active, y, row + i, offset)
                # Counting from 1, and dividing, rounds as R does, and so keeps the same rows.
                position = (row_x - low) / spacing + 1
                position = where(position < node_count, where(position < 1, below, position), above)
                position = where(row_x == high, node_count, position)
                row_y = where(position > node_count, row_y, row_y - offset)
                squares += row_y * row_y
                store(positions, i, position)
                store(values, i, row_y)
            for i in range(size):
                node, value = int(positions[i]), values[i]
                fraction, pair = positions[i] - node, pointer(task_bins, 2 * node - 2)
                pair[0] += 1 - fraction
                pair[1] += (1 - fraction) * value
                pair[2] += fraction
                pair[3] += fraction * value
        bins[task, -1, -1] = reduce_sum(squares)


@entry_point
def _compact_bins(bins: Floats, table: Floats) -> int:
    """List the indices, means and weights of the occupied nodes in `table`, and count them."""
    count = 0
    for node in range(table.shape[1]):
        weight, weighted_sum = bins[0, node, 0], bins[0, node, 1]
        if weight > 0:
            table[0, count], table[1, count], table[2, count] = node, weighted_sum / weight, weight
            count += 1
    return count


@entry_point
def count_in_windows(occupied: Floats, radius: int, counts: Ints) -> None:
    """For every node of the grid, count the `occupied` ones that are at most `radius` away."""
    first = stop = 0
    for node in range(len(counts)):
        while stop < len(occupied) and occupied[stop] <= node + radius:
            stop += 1
        first += first < stop and occupied[first] < node - radius
        counts[node] = stop - first
