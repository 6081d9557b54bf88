"""Weighted least squares, to the last digit that the data determine.

A Householder QR factorisation gives a first solution. Iterative refinement, with the residuals
and Xᵀr in double-double precision, then removes its rounding error.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .._runtime import threads
from .._runtime.jit import Floats
from .._runtime.lanes import WIDTH
from .kernels import qr, refinement
from .kernels.qr import ScaledColumns

_MAX_REFINEMENTS = 12  # Each gains at least two digits, and usually more than ten.
# Refinement stops when the fitted values change by less than 1e-13 of the residuals' norm.
_SQUARED_TOLERANCE = 1e-26
_MAX_CHUNK_ENTRIES = 2**20  # A chunk of a matrix that is not stored takes about 8 MB.
_MAX_CHUNK_TASKS = 8  # Each task keeps an R factor from one chunk to the next.


class ChunkedColumns(NamedTuple):
    """`ScaledColumns` that are computed on demand, for `rows_per_chunk` rows at a time."""

    compute_columns: Callable[[slice], Floats]  # The result is C-contiguous, of shape (q, rows).
    shifts: Floats
    scales: Floats
    rows_per_chunk: int

    @classmethod
    def from_stored(cls, problem: ScaledColumns) -> ChunkedColumns:
        """Columns that are in memory already form one chunk."""
        columns, shifts, scales = problem
        return cls(lambda rows: columns, shifts, scales, columns.shape[1])

    @classmethod
    def from_unscaled(cls, compute_columns: Callable[[slice], Floats], q: int) -> ChunkedColumns:
        """The q columns need no shift and no scale."""
        return cls(compute_columns, np.zeros(q), np.ones(q), count_chunk_rows(q))


def count_chunk_rows(column_count: int) -> int:
    """The number of rows in a chunk of a matrix with `column_count` columns, in whole tiles."""
    return qr.TILE * (_MAX_CHUNK_ENTRIES // (qr.TILE * column_count) + 1)


def split_rows(row_count: int, rows_per_chunk: int) -> list[slice]:
    """The rows of each chunk. With no rows, there is one empty chunk."""
    if row_count <= rows_per_chunk:
        return [slice(0, rows_per_chunk)]
    return [slice(i, i + rows_per_chunk) for i in range(0, row_count, rows_per_chunk)]


class LeastSquaresSolution(NamedTuple):
    """The solution for `ChunkedColumns` with p coefficients, in their shifted and scaled units."""

    shifts: Floats
    scales: Floats
    r_factor: Floats  # This is R, of shape (p + 1, p + 1), with Qᵀy in its last column.
    r_inverse: Floats  # This is R⁻ᵀ, with a zero row and column for each dependent column.
    beta: Floats  # Row 0 has the p coefficients, and row 1 their low-order parts.
    residuals: Floats
    residual_sum_of_squares: float  # This is Σwr².


def _partition_rows(column_count: int, row_count: int) -> tuple[int, int]:
    """The number of tasks, and the rows per task, which far outnumber the rows of its R factor."""
    max_rows = qr.TILE * max(64, column_count // 16)
    if row_count <= max_rows:
        return 1, max_rows
    task_count = 2 * -(-row_count // (2 * max_rows))  # An even count loads two threads equally.
    rows_per_task = qr.TILE * -(-row_count // (qr.TILE * task_count))
    return -(-row_count // rows_per_task), rows_per_task


def _partition_chunk(problem: ChunkedColumns, row_count: int) -> tuple[int, int]:
    """`_partition_rows` for each chunk. A task accumulates its results over the chunks."""
    task_count, rows_per_task = _partition_rows(len(problem.shifts), row_count)
    if problem.rows_per_chunk >= row_count:
        return task_count, rows_per_task
    task_count = min(task_count, _MAX_CHUNK_TASKS)
    return task_count, qr.TILE * -(-problem.rows_per_chunk // (qr.TILE * task_count))


def make_scaled_columns(x: Floats, y: Floats, *, intercept: bool) -> ScaledColumns:
    """Copy (n, d) predictors in any memory layout, and y, and choose their shifts and scales."""
    (n, d), intercept_count = x.shape, int(intercept)
    q = intercept_count + d + 1
    columns = np.empty((q, n))
    columns[0].fill(1.0)  # Without an intercept, x overwrites this.
    columns[-1] = y
    flat_x = x.ravel("A") if x.flags.aligned else x.flatten("A")
    strides = (1, n) if x.flags.f_contiguous else (d, 1)
    task_count, rows_per_task = _partition_rows(q, n)
    extremes = np.empty((task_count, 2, q))
    arguments = rows_per_task, flat_x, *strides, intercept_count, columns, extremes
    threads.run_tasks(qr.copy_columns, task_count, 2e-9 * q * n, *arguments)
    shifts, scales = np.empty(q), np.empty(q)
    qr.choose_scales(extremes, intercept_count, shifts, scales)
    return ScaledColumns(columns, shifts, scales)


def compute_r_factor(problem: ChunkedColumns, w: Floats) -> Floats:
    """The R of a QR factorisation of the rows, weighted by √w.

    This is a tall-skinny QR: each task factorises its rows, and their R factors are stacked and
    factorised again.
    """
    q, n = len(problem.shifts), len(w)
    task_count, rows_per_task = _partition_chunk(problem, n)
    workspace = np.empty((task_count, (q + 1) * qr.TILE))
    r_factors = np.zeros((task_count, q, q))
    for rows in split_rows(n, problem.rows_per_chunk):
        columns = problem.compute_columns(rows)
        arguments = columns, problem.shifts, problem.scales, w[rows], workspace, r_factors
        seconds = 5e-11 * (q + 20) * columns.size
        threads.run_tasks(qr.factorise_rows, task_count, seconds, rows_per_task, *arguments)
    return r_factors[0] if task_count == 1 else factorise_matrix(r_factors.reshape(-1, q))


def factorise_matrix(matrix: Floats) -> Floats:
    """The R of a QR factorisation of a C-contiguous (n, q) `matrix` of about one chunk."""
    q = matrix.shape[1]
    r_factor = np.empty((q, q))
    qr.factorise_dense(matrix, r_factor, np.empty(q * qr.TILE))
    return r_factor


def solve_least_squares(problem: ChunkedColumns, w: Floats) -> LeastSquaresSolution:
    """Minimise Σw(y − Xβ)². A column that depends on earlier ones gets a zero coefficient."""
    r_factor, shifts, scales = compute_r_factor(problem, w), problem.shifts, problem.scales
    n, p = len(w), len(r_factor) - 1
    r_inverse, beta, workspace = np.zeros((p, p)), np.zeros((2, p)), np.empty(p + 1)
    rounding_norm = refinement.solve_r_factor(r_factor, shifts, scales, workspace, r_inverse, beta)
    residuals = np.empty(n + WIDTH)
    for _ in range(_MAX_REFINEMENTS):
        sums = _compute_residuals(problem, w, beta, residuals)
        squares, squared_change = refinement.correct_solution(sums, r_inverse, workspace, beta)
        if squares <= rounding_norm * rounding_norm:
            # The fit is exact. Remove rounding errors, which would pass for noise or an effect.
            beta[:, np.abs(beta[0]) <= rounding_norm * np.abs(r_inverse).sum(axis=0)] = 0.0
            residuals[:] = squares = 0.0
            break
        if squared_change <= _SQUARED_TOLERANCE * squares:
            break
    return LeastSquaresSolution(shifts, scales, r_factor, r_inverse, beta, residuals[:n], squares)


def _compute_residuals(
    problem: ChunkedColumns, w: Floats, beta: Floats, residuals: Floats
) -> Floats:
    """Fill `residuals` with r = y − Xβ, and return the partial sums of Xᵀ(wr) and of Σwr²."""
    q, n = len(problem.shifts), len(w)
    task_count, rows_per_task = _partition_chunk(problem, n)
    partial_sums = np.zeros((task_count, q, 2 * WIDTH))
    for rows in split_rows(n, problem.rows_per_chunk):
        columns, outputs = problem.compute_columns(rows), (residuals[rows.start :], partial_sums)
        arguments = rows_per_task, columns, problem.shifts, problem.scales, w[rows], beta, *outputs
        threads.run_tasks(refinement.compute_residuals, task_count, 2e-9 * columns.size, *arguments)
    return partial_sums
