"""Solve a least-squares problem from its R factor, and refine the solution.

    beta = solve(R[:-1, :-1], R[:-1, -1])
    beta += solve(RᵀR, Xᵀ(w * (y - X @ beta)))   # in double-double precision, until it converges

The rows, the q columns and the tasks are those of `qr`.
"""

import math

from ..._runtime.jit import Floats, entry_point, inline
from ..._runtime.lanes import (
    WIDTH,
    Lanes,
    fma,
    get_lane,
    lane_indices,
    load,
    load_where,
    pointer,
    splat,
    stack_lanes,
    store,
)
from .qr import TILE, ScaledColumns, load_scaled

EPSILON = 2.0**-52
QR_ERROR = 128 * EPSILON  # This generously bounds the factorisation's error in a unit column.
_TILE_LANES = TILE // WIDTH


@entry_point
def solve_r_factor(
    r_factor: Floats, shifts: Floats, scales: Floats, column_errors: Floats, r_inverse: Floats,
    beta: Floats,
) -> float:  # fmt: skip
    """Fill `r_inverse` and ``beta[0]``, which hold zeros on entry.

    `column_errors` receives a bound on the norm of each column's rounding error. The result is the
    norm of the residuals that are only the rounding error of double-double precision.
    """
    p = len(r_inverse)
    for j in range(p):
        norm = 0.0
        for k in range(j + 1):
            norm = math.hypot(norm, r_factor[k, j])
        # A column was rounded before it was shifted, so its error grows with the shift.
        column_errors[j] = QR_ERROR * norm + EPSILON * abs(r_factor[0, 0] * (shifts[j] * scales[j]))
    _invert_r_factor(r_factor, column_errors, r_inverse)
    error = 0.0
    for i in range(p):
        for j in range(i, p):
            beta[0, i] += r_factor[j, p] * r_inverse[j, i]
        error += abs(beta[0, i]) * column_errors[i]
    return EPSILON * error


@inline
def _invert_r_factor(r_factor: Floats, column_errors: Floats, r_inverse: Floats) -> None:
    """Write the transposed inverse of the first q − 1 columns of `r_factor` to `r_inverse`.

    `r_inverse` is zero on entry. Column j is *dependent* if perturbing each column k by
    ``column_errors[k]`` could cancel its component orthogonal to the earlier columns. It is then
    dropped: its row and column of `r_inverse` stay zero, and Givens rotations merge its row of
    `r_factor` into the later rows.
    """
    q = len(r_factor)
    for j in range(q - 1):
        row = pointer(r_inverse, j * (q - 1))
        row[j] = 1.0
        for k in range(j):
            entry, earlier_row = r_factor[k, j], pointer(r_inverse, k * (q - 1))
            for i in range(k + 1):
                row[i] -= entry * earlier_row[i]
        error_bound = 0.0
        for i in range(j + 1):
            error_bound += abs(row[i]) * column_errors[i]
        is_independent = abs(r_factor[j, j]) > error_bound
        for i in range(j + 1):
            row[i] = row[i] / r_factor[j, j] if is_independent else 0.0
        if is_independent:
            continue
        for k in range(j + 1, q):
            norm = math.hypot(r_factor[k, k], r_factor[j, k])
            if norm > 0.0:
                cosine, sine = r_factor[k, k] / norm, r_factor[j, k] / norm
                for i in range(k, q):
                    a, b = r_factor[k, i], r_factor[j, i]
                    r_factor[k, i], r_factor[j, i] = cosine * a + sine * b, cosine * b - sine * a


@inline
def _add_product(high: Lanes, low: Lanes, a: Lanes, b: Lanes, b_low: Lanes) -> tuple[Lanes, Lanes]:
    """(high + low) + a·(b + b_low) in double-double precision, as a rounded sum and its error."""
    # A plain product could be fused into the sum below, which would spoil both error terms.
    product = fma(a, b, 0.0)
    rounded = high + product
    rounded_product = rounded - high
    sum_error = (high - (rounded - rounded_product)) + (product - rounded_product)
    return rounded, low + (sum_error + fma(a, b_low, fma(a, b, -product)))


@entry_point
def compute_residuals(
    start: int,
    stop: int,
    step: int,
    rows_per_task: int,
    columns: Floats,
    shifts: Floats,
    scales: Floats,
    w: Floats,
    beta: Floats,
    residuals: Floats,
    partial_sums: Floats,
) -> None:
    """Compute the residuals r = y − Xβ, and Xᵀ(wr), both in double-double precision.

    `beta` is (2, q − 1), with high-order and low-order parts. `residuals` is padded to a multiple
    of WIDTH. `partial_sums` is (tasks, q, 2·WIDTH), and accumulates over calls. On exit,
    ``partial_sums[:, j]`` adds up to entry j of Xᵀ(wr), and ``partial_sums[:, -1]`` to Σwr².
    """
    problem = ScaledColumns(columns, shifts, scales)
    q, n = columns.shape
    zero = splat(0.0)
    highs, lows = stack_lanes(_TILE_LANES), stack_lanes(_TILE_LANES)
    for task in range(start, stop, step):
        sums = pointer(partial_sums, task * q * 2 * WIDTH)
        for first in range(task * rows_per_task, min((task + 1) * rows_per_task, n), TILE):
            count = min(_TILE_LANES, (n - first + WIDTH - 1) // WIDTH)
            for k in range(count):
                highs[k], lows[k] = load_scaled(problem, q - 1, first + k * WIDTH), zero
            for j in range(q - 1):
                high, low = splat(-beta[0, j]), splat(-beta[1, j])
                for k in range(count):
                    x = load_scaled(problem, j, first + k * WIDTH)
                    highs[k], lows[k] = _add_product(highs[k], lows[k], x, high, low)
            for k in range(count):  # This replaces r by wr.
                i = first + k * WIDTH
                r, r_low = _add_product(highs[k], zero, splat(1.0), lows[k], zero)
                store(residuals, i, r)
                weights = load_where(lane_indices() < n - i, w, i, 0.0)
                highs[k], lows[k] = _add_product(zero, zero, weights, r, r_low)
            for j in range(q):
                high, low = load(sums, 2 * WIDTH * j), load(sums, 2 * WIDTH * j + WIDTH)
                for k in range(count):
                    i = first + k * WIDTH
                    x = load_scaled(problem, j, i) if j < q - 1 else load(residuals, i)
                    high, low = _add_product(high, low, x, highs[k], lows[k])
                store(sums, 2 * WIDTH * j, high)
                store(sums, 2 * WIDTH * j + WIDTH, low)


@entry_point
def correct_solution(
    partial_sums: Floats, r_inverse: Floats, gradient: Floats, beta: Floats
) -> tuple[float, float]:
    """Solve RᵀR·δ = Xᵀ(wr), and add δ to `beta`. Return Σwr², and the weighted |Xδ|².

    `partial_sums` comes from `compute_residuals`, and `gradient` receives its q totals.
    """
    p = len(r_inverse)
    for j in range(p + 1):
        high = low = splat(0.0)
        for task in range(len(partial_sums)):
            for i in range(WIDTH):
                term, term_low = partial_sums[task, j, i], partial_sums[task, j, i + WIDTH]
                high, low = _add_product(high, low, splat(1.0), splat(term), splat(term_low))
        gradient[j] = get_lane(high + low, 0)
    squared_change = 0.0
    for j in range(p):
        change = 0.0  # This is the change of the fitted values along column j of Q.
        for i in range(j + 1):
            change += r_inverse[j, i] * gradient[i]
        for i in range(j + 1):
            beta[1, i] += change * r_inverse[j, i]
        squared_change += change * change
    for i in range(p):
        rounded = beta[0, i] + beta[1, i]
        beta[0, i], beta[1, i] = rounded, beta[1, i] - (rounded - beta[0, i])
    return gradient[p], squared_change
