"""The product kernel's weights, wⱼ·Πₖ K((xⱼₖ − zₖ)/hₖ), for eight evaluation points z at a time.

The rows are grouped in *tiles* of neighbours. A tile is skipped if its bounding box lies outside
all eight windows. A row's *similarity* to a point is the product kernel, or for the Gaussian its
base-2 logarithm.
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.jit import Floats, inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    any_of,
    get_lane,
    load,
    maximum,
    minimum,
    pointer,
    splat,
    stack_floats,
    where,
)
from ...local.kernels.weights import (
    GAUSSIAN_RATE,
    Kernel,
    evaluate_compact_kernel,
    evaluate_gaussian_kernel,
)

MAX_PREDICTORS = 32
TILE_SIZE = 32  # rows

_MAX_COORDINATES = MAX_PREDICTORS * WIDTH
_MIN_ACCURATE_SIMILARITY = -200.0  # Below this, its rounding error would show in the weights.


class TrainingData(NamedTuple):
    """The rows, in an order that keeps neighbours together, and the local model."""

    x: Floats  # (d, n)
    y: Floats
    w: Floats
    boxes: Floats  # (tiles, d, 2): the minimum and the maximum x of each tile
    kernel: Kernel
    degree: int
    size: int  # the number of basis functions
    truncation_bits: float  # Gaussian weights below 2 ** −this of the nearest row's are dropped


class PointGroup(NamedTuple):
    """Eight evaluation points, and the results of `compute_weights` for them."""

    h: Pointer  # d bandwidths
    z: Pointer  # d vectors
    centre: Pointer  # d vectors: the nearest row
    tile_starts: Pointer  # the first row of each tile that overlaps a window
    weights: Pointer  # K·w, in TILE_SIZE vectors for each of those tiles


@inline
def get_tile_size(data: TrainingData, first: int) -> int:
    return min(TILE_SIZE, len(data.y) - first)


@inline
def get_column(data: TrainingData, k: int, first: int) -> Pointer:
    return pointer(data.x, k * len(data.y) + first)


@inline
def _evaluate_compact_factor(data: TrainingData, offset: Lanes, h: float) -> Lanes:
    margin = (h - abs(offset)) * (1.0 / h)
    return where(margin >= 0.0, evaluate_compact_kernel(margin, data.kernel), 0.0)


@inline
def _overlaps_windows(data: TrainingData, group: PointGroup, tile: int, best: Lanes) -> bool:
    """Return whether a tile's box has any weight, given the largest similarity so far, `best`."""
    box = pointer(data.boxes, 2 * len(data.x) * tile)
    squared_distance, is_inside = splat(0.0), best == best
    for k in range(len(data.x)):
        gap = abs(minimum(maximum(group.z[k], box[2 * k]), box[2 * k + 1]) - group.z[k])
        is_inside &= gap <= group.h[k]
        gap *= 1.0 / group.h[k]
        squared_distance += gap * gap
    if not data.kernel.gaussian:
        return any_of(is_inside)
    return any_of(GAUSSIAN_RATE * squared_distance >= best * (1.0 + 1e-14) - data.truncation_bits)


@inline
def _compute_similarities(data: TrainingData, group: PointGroup, first: int, out: Pointer) -> None:
    """Compute the similarities of a tile's rows; for the Gaussian, minus that of the centre."""
    row_count = get_tile_size(data, first)
    for k in range(len(data.x)):
        x, h, centre = get_column(data, k, first), group.h[k], group.centre[k]
        if not data.kernel.gaussian:
            for j in range(row_count):
                factor = _evaluate_compact_factor(data, x[j] - centre, h)
                out[j] = factor * (out[j] if k else splat(1.0))
        else:
            rate = GAUSSIAN_RATE / (h * h)
            slope = 2.0 * rate * (centre - group.z[k])
            for j in range(row_count):
                v = x[j] - centre
                out[j] = v * (rate * v + slope) + (out[j] if k else splat(0.0))


@inner
def _find_neighbours(
    data: TrainingData, group: PointGroup, start: int, left_out: Lanes, centre_similarity: Lanes
) -> tuple[int, Lanes]:
    """List the overlapping tiles with their similarities, and move the centre to the nearest row.

    Returns the number of tiles listed, and the largest similarity.
    """
    count, total, d = 0, len(data.boxes), len(data.x)
    no_similarity = -np.inf if data.kernel.gaussian else 0.0
    best, best_slot = splat(no_similarity), splat(0.0)
    for position in range(start, start + total):
        tile = position if position < total else position - total
        if count and not _overlaps_windows(data, group, tile, centre_similarity + best):
            continue
        first, out = tile * TILE_SIZE, pointer(group.weights, count * TILE_SIZE)
        _compute_similarities(data, group, first, out)
        if any_of((left_out >= first) & (left_out < first + TILE_SIZE)):
            for j in range(get_tile_size(data, first)):
                out[j] = where(left_out == first + j, no_similarity, out[j])
        new_best = best
        for j in range(get_tile_size(data, first)):
            new_best = maximum(new_best, out[j])
        best_slot = where(new_best > best, count, best_slot)
        best = new_best
        group.tile_starts[count] = first
        count += 1

    # Find each lane's nearest row within its best tile.
    nearest = stack_floats(_MAX_COORDINATES)
    for i in range(WIDTH):
        slot = int(get_lane(best_slot, i))
        first = group.tile_starts[slot]
        j = get_tile_size(data, first) - 1
        while j and get_lane(group.weights[slot * TILE_SIZE + j], i) != get_lane(best, i):
            j -= 1
        for k in range(d):
            nearest[k * WIDTH + i] = get_column(data, k, first)[j]
    for k in range(d):
        group.centre[k] = load(nearest, k * WIDTH)
    return count, best


@inner
def compute_weights(
    data: TrainingData, group: PointGroup, start: int, left_out: Lanes
) -> tuple[int, Lanes]:
    """Fill in a group's centre, tiles and weights, without the rows `left_out` (−1 for none).

    The search is quickest if the tile `start` is near the points. Gaussian weights are relative to
    the nearest row's, so that they cannot all underflow. Returns the number of tiles, and the
    factor that would make the weights absolute.
    """
    for k in range(len(data.x)):
        group.centre[k] = group.z[k]
    tile_count, best = _find_neighbours(data, group, start, left_out, splat(0.0))
    weight_scale = evaluate_gaussian_kernel(best) if data.kernel.gaussian else splat(1.0)
    if any_of(best < _MIN_ACCURATE_SIMILARITY):
        # A second pass measures from the nearest row, so that the differences do not cancel.
        tile_count, best = _find_neighbours(data, group, start, left_out, best)
    for slot in range(tile_count):
        first, out = group.tile_starts[slot], pointer(group.weights, slot * TILE_SIZE)
        w = pointer(data.w, first)
        if not data.kernel.gaussian:
            for j in range(get_tile_size(data, first)):
                out[j] *= w[j]
        else:
            for j in range(get_tile_size(data, first)):
                out[j] = evaluate_gaussian_kernel(out[j] - best) * w[j]
    return tile_count, weight_scale
