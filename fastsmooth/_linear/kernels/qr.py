"""The QR factorisation of a tall matrix, and the passes that prepare its columns.

    R = qr(sqrt(w) * ([1, X, y] - shifts) * scales)   # one tile of rows at a time

There are n rows, and q columns including y. Task t covers the rows from ``t·rows_per_task`` on,
and `rows_per_task` is a multiple of TILE.
"""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, entry_point, inline, inner
from ..._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    lane_indices,
    load,
    load_where,
    maximum,
    minimum,
    pointer,
    reduce_max,
    reduce_min,
    reduce_sum,
    splat,
    sqrt,
    stack_floats,
    store,
)

TILE = 128  # This many rows are processed at once, so that 30 columns fit in the L1 cache.
_PANEL = 4  # This many reflections are applied to a column in one pass.
_GROUP = 8  # The passes over this many columns alternate, to hide the latency between them.
_GROUP_ENTRIES = _GROUP * _PANEL
_MIN_COLUMN_MAGNITUDE = 1e-300  # The scale of a smaller column would overflow.
_MIN_SQUARED_NORM = 1e-280  # A smaller sum of squares may have lost its digits to underflow.


class ScaledColumns(NamedTuple):
    """The columns of a least-squares problem: ones for an intercept, the predictors, and y.

    Entries are used as ``(columns[j, i] − shifts[j])·scales[j]``, which is exact and at most 1 in
    magnitude. Entry points take the three fields separately, because passing a named tuple from
    Python adds 0.8 µs to each call, which is about 2% of a small fit in all.
    """

    columns: Floats  # The shape is (q, n).
    shifts: Floats
    scales: Floats


@entry_point
def copy_columns(
    start: int,
    stop: int,
    step: int,
    rows_per_task: int,
    x: Floats,
    row_stride: int,
    column_stride: int,
    intercept_count: int,
    columns: Floats,
    extremes: Floats,
) -> None:
    """Copy x into ``columns[intercept_count:-1]``, and find every column's minimum and maximum.

    `x` is flat, and its strides are in elements. `extremes` is (tasks, 2, q).
    The transposition goes tile by tile, so that it reads memory only once.
    """
    q, n = columns.shape
    for task in range(start, stop, step):
        for first_row in range(task * rows_per_task, min((task + 1) * rows_per_task, n), TILE):
            row_count = min(TILE, n - first_row)
            for j in range(q):
                column = pointer(columns, j * n + first_row)
                if intercept_count <= j < q - 1:
                    offset = first_row * row_stride + (j - intercept_count) * column_stride
                    source = pointer(x, offset)
                    for i in range(row_count):
                        column[i] = source[i * row_stride]
            for j in range(q):
                column = pointer(columns, j * n + first_row)
                low = high = splat(column[0])
                for i in range(0, row_count, WIDTH):
                    values = load_where(lane_indices() < row_count - i, column, i, column[0])
                    low, high = minimum(low, values), maximum(high, values)
                if first_row > task * rows_per_task:
                    low = minimum(low, extremes[task, 0, j])
                    high = maximum(high, extremes[task, 1, j])
                extremes[task, 0, j], extremes[task, 1, j] = reduce_min(low), reduce_max(high)


@entry_point
def choose_scales(extremes: Floats, intercept_count: int, shifts: Floats, scales: Floats) -> None:
    """Fill the `shifts` and the `scales` of `ScaledColumns`, from `copy_columns`' extremes."""
    for j in range(len(shifts)):
        low, high = math.inf, -math.inf
        for task in range(len(extremes)):
            low, high = min(low, extremes[task, 0, j]), max(high, extremes[task, 1, j])
        # Numbers within a factor of two subtract exactly. Any other column needs no centring.
        needs_centring = intercept_count > 0 and j > 0 and high - low <= min(abs(low), abs(high))
        shifts[j] = shift = low + (high - low) / 2 if needs_centring else 0.0
        magnitude = max(high - shift, shift - low) if high > low else abs(high)
        exponent = math.frexp(max(magnitude, _MIN_COLUMN_MAGNITUDE))[1] if magnitude else 0
        scales[j] = math.ldexp(1.0, -min(exponent, 1023))


@inline
def load_scaled(problem: ScaledColumns, j: int, i: int) -> Lanes:
    """Column j from row i on, shifted and scaled, with zeros past the last row."""
    n, shift = problem.columns.shape[1], problem.shifts[j]
    if i + WIDTH <= n:
        values = load(problem.columns, j * n + i)
    else:
        values = load_where(lane_indices() < n - i, problem.columns, j * n + i, shift)
    return (values - shift) * problem.scales[j]


@inline
def _round_up_tile_rows(row_count: int) -> int:
    """The number of rows to fill in a tile, when `row_count` remain: a multiple of 2·WIDTH."""
    return min(TILE, (row_count + 2 * WIDTH - 1) & -2 * WIDTH)


@inline
def _compute_dot_product(a: Pointer, b: Pointer, row_count: int) -> float:
    """The dot product of two columns of a tile. Two accumulators hide each other's latency."""
    even = odd = splat(0.0)
    for i in range(0, row_count, 2 * WIDTH):
        even += load(a, i) * load(b, i)
        odd += load(a, i + WIDTH) * load(b, i + WIDTH)
    return reduce_sum(even + odd)


@inline
def _project_on_panel(panel: Pointer, column: Pointer, row_count: int, out: Pointer) -> None:
    """Write the dot products of a column with the four columns of a panel."""
    a = b = c = d = splat(0.0)
    for i in range(0, row_count, WIDTH):
        values = load(column, i)
        a, b = a + values * load(panel, i), b + values * load(panel, i + TILE)
        c, d = c + values * load(panel, i + 2 * TILE), d + values * load(panel, i + 3 * TILE)
    out[0], out[1], out[2], out[3] = reduce_sum(a), reduce_sum(b), reduce_sum(c), reduce_sum(d)


@inline
def _add_panel(panel: Pointer, multipliers: Pointer, row_count: int, column: Pointer) -> None:
    """Add a combination of the four columns of a panel to a column."""
    a, b, c, d = multipliers[0], multipliers[1], multipliers[2], multipliers[3]
    for i in range(0, row_count, WIDTH):
        values = load(column, i) + a * load(panel, i) + b * load(panel, i + TILE)
        store(column, i, values + c * load(panel, i + 2 * TILE) + d * load(panel, i + 3 * TILE))


@inner
def _update_r_factor(r_factor: Pointer, tile: Pointer, q: int, row_count: int) -> None:
    """Replace a (q, q) R factor by that of itself stacked on a tile, by Householder reflections.

    The Householder vector of column j is v = (head, column j), and its reflection is I + tau·vvᵀ.
    The reflections of a panel reach the later columns together, as in LAPACK's compact WY form.
    """
    heads, taus = stack_floats(_PANEL), stack_floats(_PANEL)
    for first in range(0, q, _PANEL):
        stop = min(first + _PANEL, q)
        for j in range(first, stop):
            pivot = pointer(tile, j * TILE)
            squared_norm = _compute_dot_product(pivot, pivot, row_count)
            heads[j - first] = taus[j - first] = 0.0
            if squared_norm < _MIN_SQUARED_NORM:
                continue
            diagonal = r_factor[j * q + j]
            new_diagonal = -math.copysign(math.sqrt(diagonal * diagonal + squared_norm), diagonal)
            heads[j - first] = head = diagonal - new_diagonal
            taus[j - first] = tau = 1.0 / (new_diagonal * head)
            r_factor[j * q + j] = new_diagonal
            for k in range(j + 1, stop):
                column = pointer(tile, k * TILE)
                product = _compute_dot_product(pivot, column, row_count)
                multiplier = tau * (head * r_factor[j * q + k] + product)
                r_factor[j * q + k] += multiplier * head
                for i in range(0, row_count, WIDTH):
                    store(column, i, load(column, i) + multiplier * load(pivot, i))
        if stop < q:
            r_rows, panel = pointer(r_factor, first * q + first), pointer(tile, first * TILE)
            _apply_panel(r_rows, q, panel, q - first, row_count, heads, taus)


@inline
def _apply_panel(
    r_rows: Pointer, q: int, panel: Pointer, column_count: int, row_count: int, heads: Pointer,
    taus: Pointer,
) -> None:  # fmt: skip
    """Reflect the columns after the panel. Both they and `r_rows` count from its first column."""
    gram, multipliers = stack_floats(_GROUP_ENTRIES), stack_floats(_GROUP_ENTRIES)
    for a in range(1, _PANEL):
        _project_on_panel(panel, pointer(panel, a * TILE), row_count, pointer(gram, a * _PANEL))
    for first in range(_PANEL, column_count, _GROUP):
        size, columns = min(_GROUP, column_count - first), pointer(panel, first * TILE)
        for k in range(size):
            products = pointer(multipliers, k * _PANEL)
            _project_on_panel(panel, pointer(columns, k * TILE), row_count, products)
        for k in range(size):
            products = pointer(multipliers, k * _PANEL)
            for a in range(_PANEL):
                product = products[a] + heads[a] * r_rows[a * q + first + k]
                for b in range(a):  # The earlier reflections have changed the column.
                    product += gram[a * _PANEL + b] * products[b]
                products[a] = taus[a] * product
                r_rows[a * q + first + k] += products[a] * heads[a]
        for k in range(size):
            products = pointer(multipliers, k * _PANEL)
            _add_panel(panel, products, row_count, pointer(columns, k * TILE))


@entry_point
def factorise_rows(
    start: int,
    stop: int,
    step: int,
    rows_per_task: int,
    columns: Floats,
    shifts: Floats,
    scales: Floats,
    w: Floats,
    workspace: Floats,
    r_factors: Floats,
) -> None:
    """Compute the R of a QR factorisation of each task's rows, weighted by √w.

    `r_factors` is (tasks, q, q). On entry it holds the factors of any earlier rows, or else zeros.
    `workspace` is (tasks, (q + 1)·TILE).
    """
    problem = ScaledColumns(columns, shifts, scales)
    q, n = columns.shape
    for task in range(start, stop, step):
        # The tile starts on a cache line, so that no load straddles two.
        padding = -np.int64(workspace.ctypes.data) // 8 % WIDTH
        tile = pointer(workspace, task * workspace.shape[1] + padding)
        sqrt_w = pointer(tile, (q - 1) * TILE)  # The last column overwrites it after using it.
        for first_row in range(task * rows_per_task, min((task + 1) * rows_per_task, n), TILE):
            row_count = _round_up_tile_rows(n - first_row)
            for i in range(0, row_count, WIDTH):
                row = first_row + i
                store(sqrt_w, i, sqrt(load_where(lane_indices() < n - row, w, row, 0.0)))
            for j in range(q):
                for i in range(0, row_count, WIDTH):
                    values = load_scaled(problem, j, first_row + i)
                    store(tile, j * TILE + i, values * load(sqrt_w, i))
            _update_r_factor(pointer(r_factors, task * q * q), tile, q, row_count)


@inner
def factorise_strided(
    matrix: Pointer, row_stride: int, column_stride: int, n: int, q: int, r_factor: Pointer,
    tile: Pointer,
) -> None:  # fmt: skip
    """Write the (q, q) R factor of an (n, q) `matrix`. `tile` holds q·TILE entries."""
    for i in range(q * q):
        r_factor[i] = 0.0
    for first in range(0, n, TILE):
        row_count = _round_up_tile_rows(n - first)
        for j in range(q):
            column = pointer(matrix, first * row_stride + j * column_stride)
            for i in range(row_count):
                tile[j * TILE + i] = column[i * row_stride] if first + i < n else 0.0
        _update_r_factor(r_factor, tile, q, row_count)


@entry_point
def factorise_dense(matrix: Floats, r_factor: Floats, tile: Floats) -> None:
    """`factorise_strided` for a C-contiguous `matrix`."""
    n, q = matrix.shape
    factorise_strided(pointer(matrix, 0), q, 1, n, q, pointer(r_factor, 0), pointer(tile, 0))
