"""REML's whole search over ρ = log λ, by Newton's method, in one compiled call."""

import math
from typing import NamedTuple

from ..._runtime.jit import Floats, Ints, entry_point, inline, inner
from ..._runtime.lanes import WIDTH, Pointer, pointer, view_as
from ..._runtime.lapack import diagonalise_symmetric, sort_values
from . import block_kernels, pair_kernels
from .block_kernels import Levels
from .dense_kernels import add_multiple, clear_values, compute_dot, count_inversion_workspace
from .reml_kernels import (
    Fit,
    Problem,
    compute_derivatives,
    count_derivative_workspace,
    estimate_rounding_error,
    solve_problem,
)

# log λ may exceed the value that halves a term's smoothest component by this much, which leaves
# that component 1e-4 degrees of freedom.
_UPPER_MARGIN = 9.0
_LOWER_MARGIN = 23.0  # log λ may fall this far below its default start.
ROUGH_MARGIN = 10.0  # This far below that start, a penalty shrinks hardly at all.
# REML often has a second optimum where a term is a line. Short steps from the rough side avoid it:
# in 120 simulated models they found the optimum that mgcv does.
_MAX_STEP = 2.0
# A penalty whose coefficients have under _VANISHING_DF degrees of freedom may take longer steps.
# So may one of an eliminated term with under _VANISHING_LEVEL_DF for each level.
_MAX_VANISHING_STEP = 5.0
_VANISHING_DF = 0.3
_VANISHING_LEVEL_DF = 0.1
# If that limit exceeds this many df, the levels are so many that the criterion is quadratic in 1/λ.
_MIN_QUADRATIC_DF = 100.0
_STEP_TOLERANCE = 0.03  # Newton's method leaves an error of about the square of its last step.
_BACKTRACKING_DIVISOR = 3
_CRITERION_TOLERANCE = 1e-7  # Rounding can change the criterion or its derivatives by this much.
# A log λ this near its bound is at the bound. Otherwise rounding decides whether to take one more
# step, and the order of the rows moves a fit by 1e-5.
_BOUND_TOLERANCE = 1e-6
# While H is indefinite at the start, log λ rises by this much, up to this many times.
_STABILISING_SHIFT, _MAX_SHIFTS = 3.0, 20


class _Search(NamedTuple):
    """The arrays with an entry for each ρⱼ."""

    routines: Pointer
    lower: Pointer
    upper: Pointer
    vanishing_df: Pointer
    previous: Pointer  # ρ before the step
    step: Pointer
    gradient: Pointer
    hessian: Pointer


def count_workspace(size: int, total: int, count: int) -> int:
    """Return the length of the workspace of `minimise_objective`, for the sizes of a `Problem`."""
    shared = max(count_inversion_workspace(size), count_derivative_workspace(total, count))
    return shared + 2 * total + (count + 5) * count + WIDTH


@inner
def _find_ranges(problem: Problem, levels: Levels | None, fit: Fit, search: _Search) -> None:
    """Write the bounds on ρ, and to `search.step` a start that barely shrinks 3/4 of β.

    They follow from the λⱼ = Gᵢᵢ/(Sⱼ)ᵢᵢ at which penalty j about halves each parameter i.
    """
    information, candidates, level_count = fit.variances, fit.workspace, 0
    for i in range(problem.size):
        information[i] = problem.gram[i * problem.size + i]
    if levels is not None:
        block_kernels.copy_block_diagonals(levels.blocks, pointer(information, problem.size))
        level_count = len(levels.blocks)
    for j in range(problem.rho_count):
        rank = absent_count = last = 0
        for i in range(problem.total):
            if problem.penalties[i * problem.rho_count + j]:
                # A sample of the rows may lack most levels of a random term. The start skips those.
                rank, absent_count, last = rank + 1, absent_count + (information[i] == 0), i
        index, largest = 0, 0.0
        for i in range(problem.total):
            penalty = problem.penalties[i * problem.rho_count + j]
            if penalty:
                value = max(information[i], 1e-16 * information[0])
                largest = max(largest, value / penalty)
                # A basis function may be huge at a few rows between distant knots. For the start,
                # its information is capped at an equal fraction of the intercept's.
                candidates[index] = min(value, information[0] / rank) / penalty
                index += 1
        sort_values(search.routines, candidates, rank)
        quartile = max(min((rank + 3 * absent_count) >> 2, rank - 1), 0)
        search.step[j] = math.log(candidates[quartile])
        search.lower[j] = search.step[j] - _LOWER_MARGIN
        search.upper[j] = math.log(largest) + _UPPER_MARGIN
        level_df = _VANISHING_LEVEL_DF * level_count * (last >= problem.size)
        search.vanishing_df[j] = max(_VANISHING_DF, level_df) * (rank > 0)  # An angle has no rank.
    if levels is not None:
        pair_kernels.set_pair_ranges(levels, search.lower, search.step, search.upper)


@inline
def _apply_start(count: int, starts: Pointer, radii: Pointer, fit: Fit, search: _Search) -> None:
    """Set ρ to the start, and make the bounds include it and lie within the radius about it."""
    for j in range(count):
        start = starts[j]
        if start == math.inf:
            start = search.upper[j]
        elif not start > -math.inf:
            start = search.step[j] - ROUGH_MARGIN * (start < 0)
        fit.log_lam[j] = start
        search.lower[j] = min(max(search.lower[j], start - radii[j]), start)
        search.upper[j] = min(max(search.upper[j], start), start + radii[j])


@inner
def _compute_step(problem: Problem, fit: Fit, search: _Search) -> float:
    """Write a descent step, and return its largest absolute entry, or 0 if there is none."""
    count, gradient, hessian, step = problem.rho_count, search.gradient, search.hessian, search.step
    for j in range(count):  # Each ρⱼ that is stationary or at a bound loses its derivatives.
        log_lam = fit.log_lam[j]
        distance = log_lam - search.lower[j] if gradient[j] > 0 else search.upper[j] - log_lam
        if not (distance > _BOUND_TOLERANCE and abs(gradient[j]) > _CRITERION_TOLERANCE):
            gradient[j] = 0.0
            for k in range(count):
                hessian[j * count + k] = hessian[k * count + j] = 0.0
    if not compute_dot(gradient, gradient, count):
        return 0.0

    eigenvalues = fit.workspace  # The Hessian may be indefinite, so their signs are dropped.
    diagonalise_symmetric(search.routines, hessian, count, eigenvalues, pointer(eigenvalues, count))
    clear_values(step, count)
    for e in range(count):
        eigenvector = pointer(hessian, e * count)
        slope = compute_dot(eigenvector, gradient, count)
        length = -slope / max(abs(eigenvalues[e]), _CRITERION_TOLERANCE)
        add_multiple(min(max(length, -_MAX_STEP), _MAX_STEP), eigenvector, step, count)

    largest = 0.0
    for j in range(count):
        if not gradient[j]:
            step[j] = 0.0
        df = 0.0
        for i in range(problem.total):
            if problem.penalties[i * count + j]:
                df += max(1 - fit.variances[i] * fit.penalty[i], 0.0)
        # Where a term is vanishing, the criterion falls as exp(−ρ), and every Newton step would
        # be 1. The criterion is then linear in 1/λ, so upward steps are taken in 1/λ.
        is_quadratic = search.vanishing_df[j] > _MIN_QUADRATIC_DF
        if step[j] > 0.5 * (not is_quadratic) and df < search.vanishing_df[j]:
            ratio = 1 - step[j]  # of the new 1/λ to the old one
            if is_quadratic and ratio > 0:  # This is Newton's step in 1/λ.
                ratio = 1 - step[j] / ratio
            step[j] = max(step[j], -math.log(max(ratio, math.exp(-_MAX_VANISHING_STEP))))
        largest = max(largest, abs(step[j]))
    return largest if compute_dot(step, step, count) > 0 else 0.0  # NaN fails this test.


@inner
def _take_step(
    problem: Problem, levels: Levels | None, fit: Fit, search: _Search, fraction: float,
    rounding_error: float,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Solve at a `fraction` of the step, within the bounds."""
    for j in range(problem.rho_count):
        moved = search.previous[j] + fraction * search.step[j]
        fit.log_lam[j] = min(max(moved, search.lower[j]), search.upper[j])
    return solve_problem(problem, levels, fit, rounding_error)


@entry_point
def minimise_objective(
    routines: Ints, gram: Floats, vectors: Floats, penalties: Floats, settings: Floats,
    levels: Levels | None, deviance: float, dispersion: float, residual_df: float, max_steps: int,
    is_resumed: bool, inverse: Floats, workspace: Floats,
) -> tuple[float, float, float, float, bool]:  # fmt: skip
    """Take up to `max_steps` Newton steps, and write the solution.

    The rows of `vectors` are g, β₀, c and the ridge, and then the results s and β. Those of
    `settings` are the prior's two, the start, the radius about it, and then the results: ρ and its
    lower and upper bounds. In the start, NaN stands for the default, ∞ for the upper bound, and −∞
    for the default less `ROUGH_MARGIN`. A resumed call takes the same arrays, and starts at ρ.

    Return P, the criterion, δᵀGδ, the rounding error of P, and whether the search has converged.
    """
    size, (total, count) = len(gram), penalties.shape
    problem = Problem(
        size, total, count, pointer(gram, 0), pointer(vectors, 0), pointer(vectors, total),
        pointer(vectors, 2 * total), pointer(vectors, 3 * total), pointer(penalties, 0),
        pointer(settings, 0), deviance, dispersion, residual_df,
    )  # fmt: skip
    small = pointer(workspace, len(workspace) - 2 * total - (count + 5) * count)
    search = _Search(
        pointer(routines, 0), pointer(settings, 5 * count), pointer(settings, 6 * count), small,
        pointer(small, count), pointer(small, 2 * count), pointer(small, 3 * count),
        pointer(small, 5 * count),
    )  # fmt: skip
    smoothing = pointer(search.hessian, count * count)
    fit = Fit(
        pointer(settings, 4 * count), pointer(small, 4 * count), smoothing,
        pointer(vectors, 4 * total), pointer(vectors, 5 * total), pointer(inverse, 0),
        pointer(smoothing, total), view_as(workspace, 0.0),
    )  # fmt: skip

    if not is_resumed:
        _find_ranges(problem, levels, fit, search)
        _apply_start(count, pointer(settings, 2 * count), pointer(settings, 3 * count), fit, search)
    rounding_error = estimate_rounding_error(problem, levels, fit.workspace)
    result = solve_problem(problem, levels, fit, rounding_error)
    for _ in range(1, _MAX_SHIFTS):
        if not math.isnan(result[0]):
            break
        for j in range(count):
            fit.log_lam[j] += _STABILISING_SHIFT
        result = solve_problem(problem, levels, fit, rounding_error)

    is_converged = math.isnan(result[0])
    while max_steps and not is_converged:
        max_steps -= 1
        compute_derivatives(problem, levels, fit, result[2], search.gradient, search.hessian)
        length, fraction = _compute_step(problem, fit, search), 1.0
        for j in range(count):
            search.previous[j] = fit.log_lam[j]
        limit = result[0] + _CRITERION_TOLERANCE
        while length:  # This shortens the step until it descends.
            result = _take_step(problem, levels, fit, search, fraction, rounding_error)
            if result[0] < limit:
                break
            if fraction * length < _STEP_TOLERANCE:
                for j in range(count):
                    fit.log_lam[j] = search.previous[j]
                result = solve_problem(problem, levels, fit, rounding_error)
                break
            fraction /= _BACKTRACKING_DIVISOR
        is_converged = fraction * length < _STEP_TOLERANCE
    return result[2], result[1], result[3], rounding_error, is_converged
