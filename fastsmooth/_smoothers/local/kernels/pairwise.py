"""The direct leave-one-out Gaussian sum, which evaluates the kernel once for each pair of unique x.

    for i, j in pairs with i < j:
        k = exp(-((x[i] - x[j]) / h) ** 2 / 2)
        moment[i] += k * w[j]; moment[j] += k * w[i]   # and likewise for w·y and higher powers

The kernel is symmetric. So each x sums over the later x within the truncation radius, and adds its
own terms to their moments, which are therefore complete when the loop arrives at them.

Eight rows z form a tile with 128 columns x. In bandwidths from the middle of the rows, and with c
the middle of the columns, the kernel is a product of three factors:

    exp(-(x - z)**2 / 2) = exp(-(c - z)**2 / 2) * exp((c**2 - x**2) / 2) * exp((x - c) * z)

Only the last differs for each pair, and where its argument is small a short polynomial is exact.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._runtime.jit import inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Pointer,
    exp2,
    lane_indices,
    load,
    load_where,
    pointer,
    reduce_sum,
    splat,
    stack_floats,
    stack_lanes,
    store,
    where,
)
from .direct import CurveProblem, bound_truncation_error
from .solve import MAX_MOMENTS, MAX_SIZE, add_moment_terms, solve_moments
from .taylor_series import INVERSE_FACTORIALS
from .unique_x import CurveData, Segment, get_segment
from .weights import GAUSSIAN_RATE
from .windows import Block

MAX_PAIRWISE_DEGREE = 1
_TILE_VECTORS = 16  # A tile of 8 rows by this many vectors of columns stays in the L1 cache.
_TILE_LENGTH = WIDTH * _TILE_VECTORS
_MAX_ROW_SPAN = 8.0  # In bandwidths. Rows that lie further apart share too few columns.
_MAX_TRUNCATION = 24.0  # In bandwidths. This keeps the arguments of `exp2` within its range.
_MAX_ROW_SUMS = WIDTH * (3 * MAX_PAIRWISE_DEGREE + 2)

_MAX_TERMS = 13  # A longer polynomial is slower than `exp2`.
# The series of exp(a) is as accurate as `exp2` with k terms, while |a| is below entry k.
_MAX_ARGUMENTS = np.array(
    [0.0] + [(5e-16 * math.factorial(k)) ** (1 / k) for k in range(1, _MAX_TERMS + 1)]
)
_SERIES_LENGTH = _MAX_TERMS * WIDTH
_ROWS_PER_PASS = 4  # The polynomials of this many rows fit in the registers.


class Tile(NamedTuple):
    """Eight rows z, and vectors of columns x. Rows and columns past the end have no weight.

    The kernel of row r and vector g is ``kernel[8g + r] * factors[g]``.
    """

    z: Pointer
    row_count: int
    x: Pointer
    vector_count: int
    kernel: Pointer
    factors: Pointer


@inline
def _evaluate_kernel(tile: Tile) -> None:
    """Evaluate an exponential for each pair."""
    for g in range(tile.vector_count):
        tile.factors[g] = splat(1.0)
        for r in range(WIDTH):
            distance = tile.x[g] - tile.z[r]
            tile.kernel[g * WIDTH + r] = exp2(GAUSSIAN_RATE * distance * distance)


@inline
def _evaluate_factored_kernel(tile: Tile, centre: float, term_count: int) -> None:
    """Evaluate an exponential for each row and each column, and a polynomial for each pair."""
    series, values = stack_floats(_SERIES_LENGTH), stack_lanes(_ROWS_PER_PASS)
    z, x = load(tile.z, 0), tile.x
    term = exp2(GAUSSIAN_RATE * (centre - z) * (centre - z))
    for k in range(term_count):
        store(series, k * WIDTH, term * INVERSE_FACTORIALS[k])
        term *= z
    for g in range(tile.vector_count):
        tile.factors[g] = exp2(GAUSSIAN_RATE * (x[g] - centre) * (x[g] + centre))
    for row in range(0, WIDTH, _ROWS_PER_PASS):
        for g in range(tile.vector_count):
            offset = x[g] - centre
            for r in range(_ROWS_PER_PASS):
                values[r] = splat(series[(term_count - 1) * WIDTH + row + r])
            for k in range(term_count - 2, -1, -1):
                for r in range(_ROWS_PER_PASS):
                    values[r] = values[r] * offset + series[k * WIDTH + row + r]
            for r in range(_ROWS_PER_PASS):
                tile.kernel[g * WIDTH + row + r] = values[r]


@inline
def _sum_along_rows(tile: Tile, size: int, columns: Segment, row_sums: Pointer) -> None:
    """Add the columns' terms to the moments of each row, whose lanes the caller adds."""
    w, wy, sums = stack_lanes(_TILE_VECTORS), stack_lanes(_TILE_VECTORS), stack_lanes(MAX_MOMENTS)
    for g in range(tile.vector_count):
        is_valid = lane_indices() < columns.size - g * WIDTH
        w[g] = load_where(is_valid, columns.w, g * WIDTH, 0.0) * tile.factors[g]
        wy[g] = load_where(is_valid, columns.wy, g * WIDTH, 0.0) * tile.factors[g]
    # At degree 0, one row has too few sums to hide the latency of their additions.
    step, moment_count = 2 if size == 1 else 1, 3 * size - 1
    for r in range(0, tile.row_count, step):
        for m in range(step * moment_count):
            sums[m] = row_sums[r * moment_count + m]
        for g in range(tile.vector_count):
            for k in range(step):
                kernel, v = tile.kernel[g * WIDTH + r + k], tile.x[g] - tile.z[r + k]
                add_moment_terms(pointer(sums, k * moment_count), size, kernel, v, w[g], wy[g])
        for m in range(step * moment_count):
            row_sums[r * moment_count + m] = sums[m]


@inline
def _sum_along_columns(
    tile: Tile, size: int, w: Pointer, wy: Pointer, moments: Pointer, stride: int
) -> None:
    """Add the terms of the rows, whose sums are `w` and `wy`, to the moments of each column."""
    sums = stack_lanes(MAX_MOMENTS)
    for g in range(tile.vector_count):
        for m in range(3 * size - 1):
            sums[m] = splat(0.0)
        for r in range(WIDTH):
            kernel, v = tile.kernel[g * WIDTH + r], tile.z[r] - tile.x[g]
            add_moment_terms(sums, size, kernel, v, w[r], wy[r])
        for m in range(3 * size - 1):
            j = m * stride + g * WIDTH
            store(moments, j, load(moments, j) + sums[m] * tile.factors[g])


@inline
def _add_pairs(
    data: CurveData, row: int, row_count: int, stop: int, h: float, size: int, moments: Pointer
) -> None:
    """Add the pairs (i, j) to the moments at both, for up to 8 i from `row` on and i < j < stop."""
    stride, moment_count = data.size + WIDTH, 3 * size - 1
    origin, inverse_h = data.x[row] / 2 + data.x[row + row_count - 1] / 2, 1.0 / h
    z, w, wy = stack_floats(WIDTH), stack_floats(WIDTH), stack_floats(WIDTH)
    is_row = lane_indices() < row_count
    store(z, 0, (load_where(is_row, data.x, row, origin) - origin) * inverse_h)
    store(w, 0, load_where(is_row, data.w, row, 0.0))
    store(wy, 0, load_where(is_row, data.wy, row, 0.0))
    max_z, row_sums = max(-z[0], z[row_count - 1]), stack_lanes(_MAX_ROW_SUMS)
    for k in range(WIDTH * moment_count):
        row_sums[k] = splat(0.0)

    x, factors = stack_lanes(_TILE_VECTORS), stack_lanes(_TILE_VECTORS)
    kernel = stack_lanes(_TILE_LENGTH)
    for first in range(row, stop, _TILE_LENGTH):
        columns = get_segment(data, first, min(_TILE_LENGTH, stop - first), 0.0)
        tile = Tile(z, row_count, x, (columns.size + WIDTH - 1) // WIDTH, kernel, factors)
        for g in range(tile.vector_count):
            is_valid = lane_indices() < columns.size - g * WIDTH
            x[g] = (load_where(is_valid, columns.x, g * WIDTH, columns.x[0]) - origin) * inverse_h

        half_width, term_count = (columns.x[columns.size - 1] - columns.x[0]) / 2 * inverse_h, 2
        while term_count <= _MAX_TERMS and max_z * half_width > _MAX_ARGUMENTS[term_count]:
            term_count += 1
        if term_count <= _MAX_TERMS:
            centre = (columns.x[0] - origin) * inverse_h + half_width
            _evaluate_factored_kernel(tile, centre, term_count)
        else:
            _evaluate_kernel(tile)

        # Each row pairs only with the later columns, up to `stop`.
        for r in range(WIDTH if first == row else 0):
            kernel[r] *= where(lane_indices() > r, 1.0, 0.0)
        last = tile.vector_count - 1
        factors[last] *= where(lane_indices() < columns.size - last * WIDTH, 1.0, 0.0)
        _sum_along_rows(tile, size, columns, row_sums)
        _sum_along_columns(tile, size, w, wy, pointer(moments, first), stride)
    for r in range(row_count):
        for m in range(moment_count):
            moments[m * stride + row + r] += reduce_sum(row_sums[r * moment_count + m])


@inner
def fit_by_pairs(problem: CurveProblem, block: Block, first: int, all_moments: Pointer) -> None:
    """Fit a block whose points are the unique x from index `first` on.

    One thread must fit a curve's blocks in order. `all_moments` has 3·degree + 2 rows, each of
    length (unique x count + WIDTH).
    """
    data, size, h = problem.data, problem.model.degree + 1, block.radius[0]
    stride = data.size + WIDTH
    truncation = min(_MAX_TRUNCATION, math.sqrt(problem.squared_truncation))
    for i in range(0 if first else (3 * size - 1) * stride):
        all_moments[i] = 0.0
    row = stop = first
    while row < first + block.size:
        last = min(row + WIDTH, first + block.size) - 1
        while data.x[last] - data.x[row] > _MAX_ROW_SPAN * h:
            last -= 1
        while stop < data.size and data.x[stop] - data.x[last] <= truncation * h:
            stop += 1
        if stop > row + 1:
            _add_pairs(data, row, last + 1 - row, stop, h, size, all_moments)
        row = last + 1

    moments, magnitudes = stack_lanes(MAX_MOMENTS), stack_lanes(MAX_SIZE)
    truncation_error = bound_truncation_error(problem, truncation)
    scale = splat(min(1.0, problem.x_range / h))
    for i in range(0, block.size, WIDTH):
        for m in range(3 * size - 1):
            moments[m] = load(all_moments, m * stride + first + i)
        for k in range(size):
            magnitudes[k] = moments[2 * k] + truncation_error
        value, precision = solve_moments(moments, size, magnitudes, splat(0.0), 0, scale)
        store(block.value, i, value)
        store(block.precision, i, precision)
