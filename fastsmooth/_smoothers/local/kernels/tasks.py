"""Fit many points of many curves at many bandwidths, choosing the cheapest sum for each block.

    for refit in range(1 + robust_iterations):
        for curve in curves:                                    # one task each
            pool_by_x(curve, reweight(curve) if refit else w)
        for chunk, h in product(chunks, candidates):            # one task each
            value, precision = local_polynomial(chunk.z, h)     # directly, or by shared sums
            sums[chunk, h] = compute_row_terms(y - value, w, precision)    # if leaving out

The tasks are numbered in that order. One call can run them all, and threads can share each loop.
"""

from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any, NamedTuple

import numpy as np

from ...._data.curves import Curves, search_sorted
from ...._runtime.jit import Floats, Ints, dispatch_by_type, entry_point, inline
from ...._runtime.lanes import WIDTH, Pointer, lane_indices, load, load_where, pointer, splat, store
from ...._select.leave_one_out import SUM_COUNT
from .direct import CurveProblem, compute_squared_truncation, fit_directly
from .gridding import MAX_GRID_DEGREE, fit_by_gridding
from .pairwise import fit_by_pairs
from .radii import compute_span_radii
from .robustness import reweight_curve
from .rows import record_rows, record_tied_rows
from .sliding_sums import fit_by_sliding_sums
from .taylor_series import fit_by_taylor_series
from .unique_x import MIN_WEIGHT, WEIGHT_SUM, UniqueX, get_curve_data, pool_curve
from .weights import KERNELS, Kernel
from .windows import MAX_RADIUS, MIN_RADIUS, Block, LocalModel, has_unfitted_point

BLOCK_BITS = 12
BLOCK_SIZE = 1 << BLOCK_BITS
BLOCK_ROW_COUNT = 4  # the arrays of a `Block`
_MAX_UNROLLED_DEGREE = 2  # Each degree up to this one has its own code, and higher ones share it.
_ANY_DEGREE = -1
_MIN_GRID_SPAN = 1.0  # In bandwidths. A Taylor series is faster for a narrower block.


class LocalJob(NamedTuple):
    """What to fit, and the arrays that receive it.

    Each curve's points are cut into chunks of 2**chunk_bits. Those of curve c are numbered from
    ``c + (point_bounds[c] >> chunk_bits)``, which may leave it an empty last chunk.
    """

    points: Floats  # ascending within each curve; empty to leave out each unique x instead
    point_bounds: Ints  # the curves' own bounds, when leaving out
    point_ranges: Ints  # (curves, 2): the start and stop of each curve's points; empty for all
    chunk_bits: int
    smoothing: Floats  # (curves, m); NaN skips a task
    results: Floats  # if m = 1: the points' values and precisions, or `RowResults`; or empty
    sums: Floats  # (chunks, m, SUM_COUNT), when leaving out without `results`; or empty
    prior_weights: Floats  # If there are refits, they overwrite the curves' own weights.


class UnbinnedRows(NamedTuple):
    """The rows before binning, whose x sets the LOESS radii. Without bins, the curves' own rows."""

    x: Floats
    bounds: Ints
    scatter: Floats  # `Bins.scatter`, or empty without bins


# A strategy says how nearby points share their sums. Only the one that a worker names is compiled.
class Gridding(NamedTuple):
    """A grid, and Taylor series for the points that it leaves."""


class TaylorSeries(NamedTuple):
    """Taylor series alone."""


class SlidingSums(NamedTuple):
    """Sliding power sums."""


class PairwiseSums(NamedTuple):
    """Direct sums that evaluate the kernel once for each pair."""


Strategy = Gridding | TaylorSeries | SlidingSums | PairwiseSums


@inline
def _use_grid(_: Strategy, problem: CurveProblem, block: Block, hint: int, work: Pointer) -> None:
    if block.z[block.size - 1] - block.z[0] > _MIN_GRID_SPAN * block.radius[0]:
        fit_by_gridding(problem, block, hint)
    fit_by_taylor_series(problem, block, hint)


@inline
def _use_series(_: Strategy, problem: CurveProblem, block: Block, hint: int, work: Pointer) -> None:
    fit_by_taylor_series(problem, block, hint)


@inline
def _use_sliding(
    _: Strategy, problem: CurveProblem, block: Block, hint: int, work: Pointer
) -> None:
    fit_by_sliding_sums(problem, block, hint)


@inline
def _use_pairs(_: Strategy, problem: CurveProblem, block: Block, hint: int, work: Pointer) -> None:
    fit_by_pairs(problem, block, hint, work)


_fit_by_strategy = dispatch_by_type(
    {
        Gridding: _use_grid,
        TaylorSeries: _use_series,
        SlidingSums: _use_sliding,
        PairwiseSums: _use_pairs,
    }
)


@inline
def _locate_chunk(job: LocalJob, chunk: int) -> tuple[int, int]:
    """Return a chunk's curve, and the index of its first point among those of that curve."""
    bounds, bits = pointer(job.point_bounds, 0), job.chunk_bits
    low, high = 0, len(job.point_bounds) - 1
    while high - low > 1:
        middle = (low + high) >> 1
        low, high = (middle, high) if middle + (bounds[middle] >> bits) <= chunk else (low, middle)
    return low, (chunk - low - (bounds[low] >> bits)) << bits


@inline
def _load_block(
    points: Pointer, count: int, smoothing: float, workspace: Pointer, stride: int
) -> Block:
    """Copy the points to the workspace, with the radius `smoothing` and no values."""
    z, radius = workspace, pointer(workspace, stride)
    value, precision = pointer(workspace, 2 * stride), pointer(workspace, 3 * stride)
    for i in range(0, count, WIDTH):
        store(z, i, load_where(lane_indices() < count - i, points, i, points[count - 1]))
        store(radius, i, splat(min(max(smoothing, MIN_RADIUS), MAX_RADIUS)))
        store(value, i, splat(np.nan))
    return Block(z, radius, value, precision, count)


@inline
def _fit_remaining_points(problem: CurveProblem, block: Block, hint: int) -> None:
    for i in range(0, block.size, WIDTH):
        if has_unfitted_point(block, i):
            solution, hint = fit_directly(problem, load(block.z, i), load(block.radius, i), hint)
            store(block.value, i, solution.value)
            store(block.precision, i, solution.precision)


@inline
def _store_points(problem: CurveProblem, block: Block, start: int, results: Floats) -> None:
    """Store the results, with derivatives converted from the scale of the solve to that of x."""
    for _ in range(problem.model.deriv * (1 + problem.model.variance)):
        for i in range(block.size):
            block.value[i] /= min(block.radius[i], problem.x_range)
    values, precisions = pointer(results, start), pointer(results, results.shape[1] + start)
    for i in range(block.size):
        values[i], precisions[i] = block.value[i], block.precision[i]


@lru_cache(64)
def get_worker(model: LocalModel, *, is_pairwise: bool) -> Callable[..., None]:
    """Return the worker of `run_tasks` for the model's kernel and degree.

    Its arguments are ``(first_task, fields, workspace)``. `fields` holds plain tuples, because each
    named one takes Numba a microsecond to dispatch on. `workspace` has a matrix for each thread,
    whose rows hold a `Block` and then any pairwise moments.
    """
    degree = model.degree if model.degree <= _MAX_UNROLLED_DEGREE else _ANY_DEGREE
    if not model.kernel.gaussian:
        return _define_worker(SlidingSums, degree, uses_span=model.uses_span)
    strategy = Gridding if model.degree <= MAX_GRID_DEGREE else TaylorSeries
    return _define_worker(PairwiseSums if is_pairwise else strategy, degree, uses_span=False)


@cache
def _define_worker(
    strategy_type: type, known_degree: int, *, uses_span: bool
) -> Callable[..., None]:
    """Define a worker in which the arguments are constants.

    LLVM propagates them to every function that the worker calls, which unrolls loops and removes
    dead code. It cannot follow a returned tuple, so the worker itself must build `CurveProblem`.
    """
    strategy, is_gaussian = strategy_type(), strategy_type is not SlidingSums
    is_pairwise, has_known_degree = strategy_type is PairwiseSums, known_degree != _ANY_DEGREE
    _, tricube_a, tricube_b = KERNELS["tricube"]

    def run_local_tasks(
        start: int, stop: int, step: int, first_task: int, fields: Any, workspace: Floats
    ) -> None:
        curves, rows = Curves(*fields[0]), UnbinnedRows(*fields[1])
        unique, job = UniqueX(*fields[2]), LocalJob(*fields[3])
        a, b, given_degree, given_cutoff, direct, leave_out, deriv, variance = fields[4]
        kernel = Kernel(is_gaussian, tricube_a if uses_span else a, tricube_b if uses_span else b)
        degree = known_degree if has_known_degree else given_degree
        cutoff = 0.0 if uses_span else given_cutoff
        model = LocalModel(kernel, degree, cutoff, uses_span, direct, leave_out, deriv, variance)
        shares_sums = is_pairwise | ~(direct | variance | (is_gaussian & (cutoff > 0.0)))
        _, row_count, stride = workspace.shape
        work = pointer(workspace, start % step * row_count * stride)
        moments = pointer(work, BLOCK_ROW_COUNT * stride)

        curve_count, candidate_count = job.smoothing.shape
        chunk_count = curve_count + (job.point_bounds[curve_count] >> job.chunk_bits)
        pass_length = curve_count + chunk_count * candidate_count
        for task in range(first_task + start, first_task + stop, step):
            index = task % pass_length - curve_count
            if index < 0:
                c = index + curve_count
                if uses_span and task >= pass_length:
                    reweight_curve(
                        curves.y, job.prior_weights, job.results, curves.bounds, c, curves.w
                    )
                pool_curve(curves, unique, c, with_nodes=not direct)
                continue

            sums = pointer(job.sums, index * SUM_COUNT)
            for k in range(SUM_COUNT if job.sums.size else 0):
                sums[k] = 0.0
            chunk = index // candidate_count
            c, first = _locate_chunk(job, chunk)
            smoothing = job.smoothing[c, index - chunk * candidate_count]
            data = get_curve_data(unique, curves.bounds, c)
            weight_sum = unique.summaries[c, WEIGHT_SUM]
            min_weight = unique.summaries[c, MIN_WEIGHT]
            truncation = compute_squared_truncation(weight_sum / min_weight, degree)
            x_range = data.x[data.size - 1] - data.x[0]
            problem = CurveProblem(data, model, x_range, weight_sum, truncation)

            offset = job.point_bounds[c]
            point_count = job.point_bounds[c + 1] - offset
            points = data.x if leave_out else pointer(job.points, offset)
            end = data.size if leave_out else point_count
            if job.point_ranges.size:
                first, end = first + job.point_ranges[c, 0], job.point_ranges[c, 1]
            end = min(end, first + (1 << job.chunk_bits)) if smoothing == smoothing else 0
            for i in range(first, end, BLOCK_SIZE):
                count = min(end - i, BLOCK_SIZE)
                block = _load_block(pointer(points, i), count, smoothing, work, stride)
                if uses_span:
                    row, n = rows.bounds[c], rows.bounds[c + 1] - rows.bounds[c]
                    compute_span_radii(pointer(rows.x, row), n, smoothing, data, block)
                hint = i if leave_out else search_sorted(data.x, data.size, block.z[0], 0)
                if shares_sums:
                    _fit_by_strategy(strategy, problem, block, hint, moments)
                _fit_remaining_points(problem, block, hint)
                if not leave_out:
                    _store_points(problem, block, offset + i, job.results)
                elif data.size == point_count:
                    record_rows(curves, rows.scatter, offset + i, block, job.results, sums)
                else:
                    record_tied_rows(curves, rows.scatter, unique, c, block, job.results, sums)

    # The name identifies the machine code, in the cache and among the loaded symbols.
    family = "Loess" if uses_span else strategy_type.__name__
    suffix = f"{family}_degree_{known_degree if has_known_degree else 'any'}"
    run_local_tasks.__name__ = run_local_tasks.__qualname__ = f"run_local_tasks_{suffix}"
    return entry_point(run_local_tasks)
