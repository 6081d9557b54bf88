"""The conventions of R's smooth.spline: its ties, knots, criteria and search, and exact refits."""

import math
from typing import NamedTuple

import numpy as np

from ..._runtime import threads
from ..._runtime.jit import Floats, Ints, entry_point, inline, inner
from ..._runtime.lanes import WIDTH, Pointer, load, pointer, stack_floats, stack_lanes, store
from .binning import compute_grid_point
from .bspline import (
    Problem,
    Solution,
    assemble_equations,
    assemble_penalty,
    combine_coefficients,
    compute_quadratic_form,
    evaluate_basis_at,
    fill_fitted_and_leverage,
    invert_factor,
    solve_equations,
)

GCV, CV, DF = range(3)  # The criteria that a search can minimise.
MIN_UNIQUE_X = 4
WORKSPACE_PER_COEFFICIENT = 14  # `fit_groups` needs this many doubles for each coefficient.

_MAX_COEFFICIENTS = 288  # This is enough for the default knots of up to 4e9 unique x.
_KNOTS_SIZE = _MAX_COEFFICIENTS + 4
_EQUATIONS_SIZE = 9 * _MAX_COEFFICIENTS
_FACTOR_SIZE = 4 * _MAX_COEFFICIENTS
_ONE_THIRD = 0.333  # This is R's value in the penalty. Using 1/3 would move the fit by up to 1e-3.
# R's last leverage is that of a point this far before the end. Near interpolation, the difference
# exceeds 1 − leverage, and so determines the path of a search.
_END_OFFSET = 1e-11
_GOLDEN_FRACTION = (3 - math.sqrt(5)) / 2
# These are the defaults of R's search over spar.
_MIN_SPAR, _MAX_SPAR = -1.5, 1.5
_RELATIVE_TOLERANCE, _ABSOLUTE_TOLERANCE = 2e-8, 1e-4
_MAX_ITERATIONS = 500


@inline
def _compute_quantile(sorted_x: Floats, fraction: float) -> float:
    position = (len(sorted_x) - 1) * fraction
    i = int(position)
    return sorted_x[i] + (position - i) * (sorted_x[i + 1] - sorted_x[i])


@entry_point
def pool_ties(
    x: Floats, y: Floats, w: Floats, mean: float, tol: float, groups: Floats, counts: Ints
) -> tuple[int, float]:
    """Merge the sorted rows with equal round((x − mean)/tol). A NaN `tol` means 1e-6·IQR(x).

    The rows of `groups` (4, n) receive each group's minimum x, that x scaled to [0, 1], its mean y
    and its weight sum, and `counts` receives its size. Returns the number of groups, or 0 if `tol`
    is 0, and the weighted sum of squares within the groups.
    """
    if math.isnan(tol):
        tol = 1e-6 * (_compute_quantile(x, 0.75) - _compute_quantile(x, 0.25))
    if tol == 0:
        return 0, 0.0
    unique_x, t, means, weights = groups[0], groups[1], groups[2], groups[3]
    j, key, within_squares = -1, math.nan, 0.0
    for i in range(len(x)):
        previous_key, key = key, np.rint((x[i] - mean) / tol)
        if key != previous_key:
            j += 1
            unique_x[j], means[j], weights[j], counts[j] = x[i], y[i], w[i], 1
            continue
        counts[j] += 1
        if w[i] > 0:  # This is Welford's update, with weights.
            deviation, fraction = y[i] - means[j], w[i] / (weights[j] + w[i])
            within_squares += weights[j] * fraction * deviation * deviation
            means[j] = means[j] + fraction * deviation if weights[j] else y[i]
            weights[j] += w[i]
    for i in range(j + 1):
        t[i] = (unique_x[i] - unique_x[0]) / (unique_x[j] - unique_x[0])
    return j + 1, within_squares


@entry_point
def count_default_knots(m: int) -> int:
    """The number of knots for m unique x. R's logarithms round down at m = 50 and m = 200."""
    if m < 50:
        return m
    if m < 200:
        return int(50 * 2 ** ((m - 50) / 150)) - (m == 50)
    if m < 800:
        return int(100 * 1.4 ** ((m - 200) / 600)) - (m == 200)
    if m < 3200:
        return int(140 * (200 / 140) ** ((m - 800) / 2400))
    return int(200 + (m - 3200) ** 0.2)


class _Criterion(NamedTuple):
    """The function of spar that a search minimises."""

    kind: int  # GCV, CV or DF
    target_df: float
    df_offset: float
    df_penalty: float
    weight_sum: float
    within_squares: float  # The sum of squares within the groups of ties.
    lam_scale: float  # lam at spar = 1/3


@inner
def _build_problem(
    groups: Floats, group_count: int, knots: Pointer, size: int, workspace: Pointer
) -> tuple[Problem, float]:
    """Select the knots, and assemble the normal equations in 9·size doubles of `workspace`.

    Also returns lam at spar = 1/3, the ratio of the inner diagonal sums of BᵀWB and Ω.
    """
    t, y, w = pointer(groups[1], 0), pointer(groups[2], 0), pointer(groups[3], 0)
    step = (group_count - 1) / (size - 3)
    for j in range(size - 3):
        knots[j + 3] = t[int(compute_grid_point(1.0, step, j)) - 1]
    for j in range(4):
        knots[j], knots[size + j] = 0.0, 1.0
    gram, penalty, rhs = workspace, pointer(workspace, 4 * size), pointer(workspace, 8 * size)
    problem = Problem(t, y, w, group_count, knots, size, gram, penalty, rhs)
    assemble_equations(problem)
    assemble_penalty(knots, size, _ONE_THIRD, penalty)
    gram_trace = penalty_trace = 0.0
    for i in range(2, size - 3):
        gram_trace += gram[4 * i]
        penalty_trace += penalty[4 * i]
    return problem, gram_trace / penalty_trace


@inner
def _compute_end_correction(problem: Problem, solution: Solution) -> float:
    """R's last leverage minus the exact one."""
    k, basis = evaluate_basis_at(problem.knots, problem.size, 1 - _END_OFFSET, 0)
    at_end = solution.inverse[4 * problem.size - 4]
    before_end = compute_quadratic_form(basis, solution.inverse, k)
    return problem.w[problem.row_count - 1] * (before_end - at_end)


@inner
def _solve_at_lam(problem: Problem, solution: Solution, lam: float) -> float:
    """Fill in the coefficients and the inverse, and return the effective degrees of freedom."""
    solve_equations(problem, lam, solution.inverse, solution.coef)
    df = invert_factor(solution.inverse, problem.gram, problem.size)
    return df + _compute_end_correction(problem, solution)


@inner
def _evaluate_rows(problem: Problem, solution: Solution) -> tuple[float, float]:
    """Fill in the rest of `solution`, and return Σw·residual² and Σw·(leave-one-out residual)²."""
    fill_fitted_and_leverage(problem, solution)
    solution.leverage[problem.row_count - 1] += _compute_end_correction(problem, solution)
    residual_sum = loo_sum = 0.0
    for i in range(problem.row_count):
        square = problem.w[i] * (problem.y[i] - solution.fitted[i]) ** 2
        residual_sum += square
        loo_sum += square / (1 - solution.leverage[i]) ** 2
    for i in range(problem.size):
        solution.reference[i] = solution.coef[i]
    solution.reference[problem.size] = residual_sum
    return residual_sum, loo_sum


@inner
def _compute_residual_sum(problem: Problem, solution: Solution) -> float:
    """Σw·residual², usually without a pass over the rows.

    From the reference coefficients a to the current ones c, the sum changes by
    (c − a)ᵀ(gram·(c + a) − 2·rhs). The rows are evaluated only if that change would cancel most of
    the reference sum, or if there is no reference yet.
    """
    gram, size, coef, reference = problem.gram, problem.size, solution.coef, solution.reference
    change = 0.0
    for i in range(size):
        gradient = gram[4 * i] * (coef[i] + reference[i]) - 2 * problem.rhs[i]
        for d in range(1, 4):
            if i + d < size:
                gradient += gram[4 * i + d] * (coef[i + d] + reference[i + d])
            if i >= d:
                gradient += gram[4 * (i - d) + d] * (coef[i - d] + reference[i - d])
        change += (coef[i] - reference[i]) * gradient
    updated = reference[size] + change
    return updated if updated > reference[size] / 4 else _evaluate_rows(problem, solution)[0]


@inline
def _convert_spar_to_lam(lam_scale: float, spar: float) -> float:
    return lam_scale * 256.0 ** (3 * spar - 1)


@inner
def _score_spar(problem: Problem, solution: Solution, criterion: _Criterion, spar: float) -> float:
    """The value of the criterion, or infinity if rounding errors make the solve fail."""
    df = _solve_at_lam(problem, solution, _convert_spar_to_lam(criterion.lam_scale, spar))
    if criterion.kind == DF:
        score = 3 + (criterion.target_df - df) ** 2
    elif criterion.kind == CV:
        score = _evaluate_rows(problem, solution)[1] / problem.row_count
    else:
        squares = criterion.within_squares + _compute_residual_sum(problem, solution)
        mean_leverage = (criterion.df_offset + criterion.df_penalty * df) / criterion.weight_sum
        score = squares / criterion.weight_sum / (1 - mean_leverage) ** 2
    return math.inf if math.isnan(score + df) else score


@inner
def _search_spar(
    problem: Problem, solution: Solution, criterion: _Criterion
) -> tuple[float, float]:
    """Minimise over spar by Brent's method, and return the best candidate and the last one."""
    low, high = _MIN_SPAR, _MAX_SPAR
    best = second = third = candidate = low + _GOLDEN_FRACTION * (high - low)
    f_best = f_second = f_third = _score_spar(problem, solution, criterion, candidate)
    step = previous_step = 0.0
    for _ in range(_MAX_ITERATIONS):
        middle = (low + high) / 2
        min_step = _RELATIVE_TOLERANCE * abs(best) + _ABSOLUTE_TOLERANCE / 3
        if abs(best - middle) <= 2 * min_step - (high - low) / 2:
            break
        # Step to the vertex of the parabola through the three best candidates, if it lies in the
        # bracket and the steps are shrinking. Otherwise take a golden-section step.
        a, b = (best - second) * (f_best - f_third), (best - third) * (f_best - f_second)
        to_vertex = ((best - third) * b - (best - second) * a) / (2 * (a - b))
        if abs(previous_step) > max(min_step, 2 * abs(to_vertex)) and low < best + to_vertex < high:
            previous_step, step = step, to_vertex
            if min(best + to_vertex - low, high - best - to_vertex) < 2 * min_step:
                step = math.copysign(min_step, middle - best)
        else:
            previous_step = (low if best >= middle else high) - best
            step = _GOLDEN_FRACTION * previous_step
        candidate = best + math.copysign(max(abs(step), min_step), step)
        f_candidate = _score_spar(problem, solution, criterion, candidate)
        if f_candidate <= f_best:
            low, high = (best, high) if candidate >= best else (low, best)
            third, second, best = second, best, candidate
            f_third, f_second, f_best = f_second, f_best, f_candidate
            continue
        low, high = (candidate, high) if candidate < best else (low, candidate)
        if f_candidate <= f_second or second == best:
            third, second = second, candidate
            f_third, f_second = f_second, f_candidate
        elif f_candidate <= f_third or third in (best, second):
            third, f_third = candidate, f_candidate
    return best, candidate


@entry_point
def fit_groups(
    groups: Floats, spar: float, lam: float, kind: int, target_df: float, df_offset: float,
    df_penalty: float, weight_sum: float, within_squares: float, knots: Floats, coef: Floats,
    row_results: Floats, workspace: Floats,
) -> tuple[float, float, float, float]:  # fmt: skip
    """Fit the m groups from `pool_ties` at `lam`; if that is NaN, at `spar`; or else by a search.

    Fills `knots`, `coef`, and `row_results` (2, m) with the fitted values and the leverages.
    `workspace` has ``WORKSPACE_PER_COEFFICIENT*len(coef) + 1`` doubles. Returns spar, lam, df and
    the groups' Σw·residual². As in R, a search reports the spar of its best candidate, and every
    other result from its last candidate.
    """
    size = len(coef)
    problem, lam_scale = _build_problem(
        groups, row_results.shape[1], pointer(knots, 0), size, pointer(workspace, 0)
    )
    inverse, reference = pointer(workspace, 9 * size), pointer(workspace, 13 * size)
    fitted, leverage = pointer(row_results[0], 0), pointer(row_results[1], 0)
    solution = Solution(pointer(coef, 0), inverse, fitted, leverage, reference)
    for i in range(size + 1):
        reference[i] = math.nan
    if math.isnan(lam):
        last_spar = spar
        if math.isnan(spar):
            criterion = _Criterion(
                kind, target_df, df_offset, df_penalty, weight_sum, within_squares, lam_scale
            )
            spar, last_spar = _search_spar(problem, solution, criterion)
        lam = _convert_spar_to_lam(lam_scale, last_spar)
    df = _solve_at_lam(problem, solution, lam)
    return spar, lam, df, _evaluate_rows(problem, solution)[0]


def compute_refit_errors(x: Floats, y: Floats, spars: Floats) -> Floats:
    """The (n, spars) leave-one-out residuals of the sorted rows, each from a complete refit.

    A residual is NaN if the other rows have an interquartile range of 0, or too few unique x.
    """
    n, thread_count = len(x), threads.MAX_THREADS
    relative_lams = np.ones(-(-len(spars) // WIDTH) * WIDTH)
    relative_lams[: len(spars)] = _convert_spar_to_lam.py_func(1.0, spars)  # type: ignore[attr-defined]
    errors = np.full((n, len(relative_lams)), np.nan)
    workspace = np.ones((thread_count, 7, n - 1))
    counts = np.empty((thread_count, n - 1), np.int64)
    seconds = n * (3e-8 * n + 2e-9 * count_default_knots(n) * len(relative_lams))
    job = x, y, x.sum(), relative_lams, workspace, counts, errors
    threads.run_tasks(_refit_without_row, n, seconds, *job)
    return errors[:, : len(spars)]


@entry_point
def _refit_without_row(
    start: int, stop: int, step: int, x: Floats, y: Floats, x_sum: float, relative_lams: Floats,
    workspace: Floats, counts: Ints, errors: Floats,
) -> None:  # fmt: skip
    """A task assembles the equations without one row, and solves them for eight lams at a time."""
    buffers = workspace[start % step]
    other_x, other_y, ones, groups = buffers[0], buffers[1], buffers[2], buffers[3:]
    knots, equations = stack_floats(_KNOTS_SIZE), stack_floats(_EQUATIONS_SIZE)
    factor, coef = stack_lanes(_FACTOR_SIZE), stack_lanes(_MAX_COEFFICIENTS)
    for row in range(start, stop, step):
        for i in range(len(x) - 1):
            other_x[i], other_y[i] = x[i + (i >= row)], y[i + (i >= row)]
        mean = (x_sum - x[row]) / (len(x) - 1)
        m, _ = pool_ties(other_x, other_y, ones, mean, math.nan, groups, counts[start % step])
        if m < MIN_UNIQUE_X:
            continue
        problem, lam_scale = _build_problem(groups, m, knots, count_default_knots(m) + 2, equations)
        t = (x[row] - groups[0, 0]) / (groups[0, m - 1] - groups[0, 0])
        k, basis = evaluate_basis_at(knots, problem.size, t, 0)
        for j in range(0, len(relative_lams), WIDTH):
            solve_equations(problem, lam_scale * load(relative_lams, j), factor, coef)
            store(errors[row], j, y[row] - combine_coefficients(basis, coef, k))
