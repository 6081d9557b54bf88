"""REML's objective and its derivatives, in the notation of `reml.py`.

The loops here serve the p dense parameters. Where `levels` is not None, `block_kernels.py` and
`pair_kernels.py` add the terms of the other parameters. That test is made while compiling.
"""

import math
from typing import NamedTuple

from ..._runtime.jit import Floats, entry_point, inner
from ..._runtime.lanes import Pointer, pointer
from . import block_kernels, pair_kernels
from .block_kernels import Levels
from .dense_kernels import (
    clear_values,
    compute_dot,
    invert_positive_definite,
    multiply_symmetric,
)

_RELATIVE_ROUNDING_ERROR = 1e-14


class Problem(NamedTuple):
    """A `RemlProblem`, as compiled code takes it."""

    size: int  # p
    total: int  # the number of all parameters, which is the length of each vector
    rho_count: int  # of REML's parameters ρ
    gram: Pointer
    score: Pointer  # The next two vectors follow this one in memory, and rotate with it.
    centre: Pointer
    log_det_gradient: Pointer
    ridge: Pointer
    penalties: Pointer  # (total, rho_count)
    prior: Pointer  # the weights of an `AmplitudePrior`, and then its log λ₀
    deviance: float
    dispersion: float  # 0 if it is unknown
    residual_df: float


class Fit(NamedTuple):
    """The arrays of the solution at one ρ, in rotated coordinates."""

    log_lam: Pointer
    lam: Pointer
    smoothing: Pointer  # s without the ridge
    penalty: Pointer  # s
    beta: Pointer
    inverse: Pointer  # the dense block of V
    variances: Pointer  # diag(V), from `compute_derivatives`
    workspace: Pointer


@inner
def _multiply_inverse(
    problem: Problem, levels: Levels | None, inverse: Pointer, vectors: Pointer, out: Pointer,
    count: int,
) -> None:  # fmt: skip
    """Write V times each of `count` vectors to `out`. This may overwrite the `vectors`."""
    if levels is not None:
        block_kernels.reduce_vectors(levels, vectors, count)
    for r in range(count):
        start = r * problem.total
        multiply_symmetric(inverse, pointer(vectors, start), pointer(out, start), problem.size)
    if levels is not None:
        block_kernels.complete_products(
            levels.routines,
            -1.0,
            levels.elimination,
            levels.block_inverse,
            out,
            vectors,
            out,
            count,
        )


@inner
def _compute_quadratic_form(
    problem: Problem, levels: Levels | None, step: Pointer, workspace: Pointer
) -> float:
    """Return δᵀGδ."""
    multiply_symmetric(problem.gram, step, workspace, problem.size)
    if levels is not None:
        block_kernels.complete_products(
            levels.routines, 2.0, levels.cross, levels.blocks, step, step, workspace, 1
        )
    return compute_dot(step, workspace, problem.total)


@inner
def estimate_rounding_error(problem: Problem, levels: Levels | None, workspace: Pointer) -> float:
    """Return how much of P rounding leaves, in the sums and in the residuals."""
    fitted_squares = _compute_quadratic_form(problem, levels, problem.centre, workspace)
    residual_error = _RELATIVE_ROUNDING_ERROR * fitted_squares
    # The deviance of an exact fit may be negative by rounding.
    return _RELATIVE_ROUNDING_ERROR * (abs(problem.deviance) + residual_error) + 1e-300


@inner
def solve_problem(
    problem: Problem, levels: Levels | None, fit: Fit, rounding_error: float
) -> tuple[float, float, float, float]:
    """Fill in `fit` at its ρ. Return the objective, the same without cᵀδ, P, and δᵀGδ.

    They are NaN if rounding leaves H indefinite. P includes `rounding_error`, so that REML does
    not treat rounding errors as noise to be smoothed.
    """
    size, total, count = problem.size, problem.total, problem.rho_count
    criterion = 0.0
    for j in range(count):
        fit.lam[j] = math.exp(fit.log_lam[j])
        if problem.prior[j]:
            ratio = math.exp(problem.prior[count + j]) / fit.lam[j]
            criterion += problem.prior[j] * math.log1p(ratio)
    for i in range(total):
        smoothing = compute_dot(pointer(problem.penalties, i * count), fit.lam, count)
        fit.smoothing[i], fit.penalty[i] = smoothing, smoothing + problem.ridge[i]
        # The ridge completes S in its null space, as an estimated ridge differs between fits.
        if fit.penalty[i]:
            criterion -= math.log(smoothing if smoothing else problem.ridge[i])

    if levels is not None:
        pair_kernels.rotate_pairs(levels, fit.log_lam, problem.gram, problem.score, 3)
    for i in range(size * size):
        fit.inverse[i] = problem.gram[i]
    for i in range(size):
        fit.inverse[i * size + i] += fit.penalty[i]
    if levels is not None:
        criterion += block_kernels.eliminate_levels(levels, fit.log_lam, fit.penalty, fit.inverse)
    criterion += invert_positive_definite(fit.inverse, size, fit.workspace)

    step, temporary = fit.workspace, pointer(fit.workspace, total)
    for i in range(total):
        temporary[i] = problem.score[i] - fit.penalty[i] * problem.centre[i]
    _multiply_inverse(problem, levels, fit.inverse, temporary, step, 1)
    decrement = _compute_quadratic_form(problem, levels, step, temporary)
    deviance = problem.deviance - 2 * compute_dot(problem.score, step, total) + decrement
    roughness = 0.0
    for i in range(total):
        fit.beta[i] = problem.centre[i] + step[i]
        roughness += fit.penalty[i] * (fit.beta[i] * fit.beta[i])
    penalised_deviance = max(deviance, 0.0) + roughness + rounding_error

    if problem.dispersion:
        criterion += penalised_deviance / problem.dispersion
    else:
        criterion += problem.residual_df * math.log(penalised_deviance)
    objective = criterion + compute_dot(problem.log_det_gradient, step, total)
    return objective, criterion, penalised_deviance, decrement


@inner
def _multiply_penalties(
    shape: tuple[int, int, int], levels: Levels | None, inverse: Pointer, diagonals: Pointer,
    sandwiches: Pointer, traces: Pointer,
) -> None:  # fmt: skip
    """Write diag(V·Sⱼ·V) for the dense parameters, and tr(V·Sⱼ·V·Sₖ).

    Row j of `diagonals` is diag(Sⱼ). `shape` is the size, total and ρ count of a `Problem`.
    """
    size, total, count = shape
    clear_values(sandwiches, count * size)
    for j in range(count):
        sandwich = pointer(sandwiches, j * size)
        for i in range(size):
            weight, row = diagonals[j * total + i], pointer(inverse, i * size)
            if weight:
                for a in range(size):
                    sandwich[a] += weight * row[a] * row[a]
        for k in range(count):
            traces[j * count + k] = compute_dot(pointer(diagonals, k * total), sandwich, size)
    if levels is not None:
        block_kernels.multiply_general_penalties(levels, inverse, diagonals, sandwiches, traces)


@entry_point
def multiply_penalties(
    levels: Levels, inverse: Floats, diagonals: Floats, sandwiches: Floats, traces: Floats
) -> None:
    """Run `_multiply_penalties` for `Inverse.multiply_penalties`."""
    _multiply_penalties(
        (len(inverse), diagonals.shape[1], len(diagonals)), levels, pointer(inverse, 0),
        pointer(diagonals, 0), pointer(sandwiches, 0), pointer(traces, 0),
    )  # fmt: skip


@inner
def _apply_penalties(
    problem: Problem, levels: Levels | None, lam: Pointer, vector: Pointer, out: Pointer
) -> None:
    """Write λⱼSⱼ·vector to each row j of `out`."""
    total, count = problem.total, problem.rho_count
    for j in range(count):
        for i in range(total):
            out[j * total + i] = problem.penalties[i * count + j] * lam[j] * vector[i]
    if levels is not None:
        pair_kernels.apply_couplings(levels, lam, vector, out)


def count_derivative_workspace(total: int, count: int) -> int:
    """Return the length of the workspace that `compute_derivatives` needs."""
    return (3 * count + 2) * total + count


@inner
def compute_derivatives(
    problem: Problem, levels: Levels | None, fit: Fit, penalised_deviance: float,
    gradient: Pointer, hessian: Pointer,
) -> None:  # fmt: skip
    """Write the objective's derivatives in ρ. They follow from dβ/dρⱼ = −V·Sⱼβ.

    With Sⱼ for λⱼSⱼ, u = β/φ − Vc and rⱼ = βᵀSⱼβ/P, they are

        gⱼ  = uᵀSⱼβ + tr(V·Sⱼ) − tr(S⁺Sⱼ),
        Hⱼₖ = δⱼₖgⱼ + tr(S⁺SⱼS⁺Sₖ) − tr(V·Sⱼ·V·Sₖ) − uᵀ(SⱼVSₖ + SₖVSⱼ)β − (n − m)·rⱼrₖ.

    The last term is absent if φ is known.
    """
    size, total, count = problem.size, problem.total, problem.rho_count
    diagonals, products = fit.workspace, pointer(fit.workspace, count * total)
    shrinkage, weighted = pointer(products, count * total), pointer(products, 2 * count * total)
    temporary, roughness = pointer(weighted, total), pointer(weighted, 2 * total)
    precision, curvature = problem.residual_df / penalised_deviance, problem.residual_df
    if problem.dispersion:
        precision, curvature = 1 / problem.dispersion, 0.0

    _apply_penalties(problem, levels, fit.lam, fit.beta, products)
    for j in range(count):
        roughness[j] = compute_dot(fit.beta, pointer(products, j * total), total)
        roughness[j] /= penalised_deviance
        for i in range(total):
            diagonals[j * total + i] = problem.penalties[i * count + j] * fit.lam[j]
    _multiply_inverse(problem, levels, fit.inverse, products, shrinkage, count)
    _multiply_penalties((size, total, count), levels, fit.inverse, diagonals, products, hessian)
    for i in range(size):
        fit.variances[i] = fit.inverse[i * size + i]
    if levels is not None:
        block_kernels.copy_block_diagonals(levels.level_blocks, pointer(fit.variances, size))

    for i in range(total):
        temporary[i] = weighted[i] = problem.log_det_gradient[i]
    if compute_dot(temporary, temporary, total):  # In least squares, c and Vc are 0.
        _multiply_inverse(problem, levels, fit.inverse, temporary, weighted, 1)
    for i in range(total):
        weighted[i] = precision * fit.beta[i] - weighted[i]
    _apply_penalties(problem, levels, fit.lam, weighted, products)

    for j in range(count):
        fractions, slope = pointer(diagonals, j * total), 0.0  # The row becomes diag(S⁺Sⱼ).
        for i in range(total):
            weight = fractions[i]
            if weight:
                fractions[i] = weight / fit.smoothing[i]
                slope += weight * (weighted[i] * fit.beta[i] + fit.variances[i]) - fractions[i]
        for k in range(j + 1):
            value = compute_dot(fractions, pointer(diagonals, k * total), total)
            value -= compute_dot(pointer(products, j * total), pointer(shrinkage, k * total), total)
            value -= compute_dot(pointer(products, k * total), pointer(shrinkage, j * total), total)
            value -= hessian[j * count + k] + curvature * roughness[j] * roughness[k]
            hessian[j * count + k] = hessian[k * count + j] = value
        prior_fraction = 1 / (1 + fit.lam[j] * math.exp(-problem.prior[count + j]))
        prior_slope = problem.prior[j] * prior_fraction
        gradient[j] = slope - prior_slope
        hessian[j * count + j] += slope + prior_slope * (1 - prior_fraction)
    if levels is not None:
        pair_kernels.add_angle_derivatives(
            levels, fit.lam, fit.inverse, fit.beta, weighted, gradient, hessian
        )
