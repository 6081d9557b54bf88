"""Fit one design by penalised iteratively reweighted least squares (PIRLS).

The coefficients β minimise the penalised deviance D(β) + βᵀSβ, where η = Xβ + offset, μ = g⁻¹(η),
and S = Σλⱼ·Sⱼ. Each iteration of `run_pirls` replaces D by a weighted least-squares problem, the
working model, and chooses the smoothing parameters λ on that model by REML (see `reml.py`).

References
----------
Nelder, J. A. and Wedderburn, R. W. M. (1972). Generalized linear models. Journal of the Royal
Statistical Society, Series A. This introduces IRLS for these models.

Wood, S. N. (2017). Generalized Additive Models: An Introduction with R, second edition. This
describes PIRLS, and the choice of λ on the working model.
"""

import warnings
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..design import ModelDesign
from ..families import Family
from .estimate import Estimate
from .priors import (
    CellPrior,
    compute_sparsity,
    estimate_slope_precisions,
    expand_cell_prior,
)
from .problem import build_quadratic, build_reml_problem
from .reml import Solution
from .sums import Sums, accumulate_sums
from .trust_region import MAX_RADIUS, TrustRegion

_MAX_ITERATIONS = 200
# Later iterations keep λ fixed. Each must then lower D + βᵀSβ by a fraction of its step's length
# δᵀXᵀWXδ (Armijo's condition), so that no cycle persists where W understates the curvature.
_MAX_REML_ITERATIONS = 40
_MIN_DESCENT_FRACTION = 0.5
# PIRLS has converged when its step δ has δᵀXᵀWXδ/φ below this tolerance. The step is then a tenth
# of a standard error, and the remaining error is far smaller.
STEP_TOLERANCE = 0.01
# The tolerance is at most this for each row, so that the last step changes η, and with it the
# weights behind the standard errors, by about 0.001. A provisional fit, which serves only as a
# start or for a comparison, is spared this.
_STEP_TOLERANCE_PER_ROW = 3e-7
_SPARSE_CELL_ROWS = 10  # A cell with hardly any events has the information of about this many rows.
MIN_SCALE = 1e-10  # This replaces φ in the convergence test if the data have no noise.
# REML starts once a step reduces the deviance by less than this fraction. On earlier working
# models, it could shrink a curve to a line and stay there.
_NEAR_OPTIMUM_FRACTION = 0.02

# After a pilot, a step up to this size is the last if, at the same rate of convergence, the next
# would meet the tolerance. At 100,000 binary rows, three steps were about 200, 0.2 and 3e-6.
_MAX_EXTRAPOLATED_DECREMENT = 0.5


def run_pirls(
    estimate: Estimate,
    family: Family,
    *,
    choose_penalties: bool = True,
    is_provisional: bool = False,
    is_restart: bool = False,
    constrain: Callable[[Solution], Solution] | None = None,
    tolerance: float = STEP_TOLERANCE,
    follows_pilot: bool = False,
) -> Estimate:
    """Iterate PIRLS for `family` to convergence, starting from `estimate`.

    `constrain` projects each iteration's solution onto the feasible coefficients. A restart begins
    where an earlier run converged, so its first step needs no check. A run that `follows_pilot`
    begins so near the optimum that its first step in λ needs no limit.
    """
    design, row_count = estimate.design, estimate.table.row_count
    # The working model of least squares is exact, so REML needs no safeguards there.
    is_exact = family.is_least_squares
    final_tolerance = min(tolerance, STEP_TOLERANCE, _STEP_TOLERANCE_PER_ROW * row_count)
    is_provisional = is_provisional and not is_exact and final_tolerance < tolerance
    tolerance = tolerance if is_provisional else final_tolerance
    solution = constrain(estimate.solution) if constrain else estimate.solution
    estimate = estimate._replace(family=family, solution=solution, is_provisional=is_provisional)
    is_near_optimum = is_exact or not choose_penalties
    radius = np.inf if is_exact or follows_pilot else MAX_RADIUS
    trust_region = TrustRegion(len(estimate.solution.log_lam), radius)
    beta, last_decrement, step_fraction = estimate.solution.beta, 0.0, 1.0
    accepted = _Iterate(np.zeros(len(beta)), deviance=np.inf)
    accepted.beta[0] = family.baseline_intercept

    for iteration in range(_MAX_ITERATIONS):
        use_reml = choose_penalties and iteration < _MAX_REML_ITERATIONS
        log_lam = estimate.solution.log_lam

        # 1. Form the working model at β: weights W = μ′²/V(μ), response z = η + (y − μ)/μ′.
        centre = design.to_basis(beta)
        is_first_step = iteration == 0 and not (is_exact or is_restart)
        sums = _sum_working_model(estimate, centre, for_reml=use_reml, with_baseline=is_first_step)
        prior = expand_cell_prior(design, family, estimate.table, centre, sums)

        # 2. Halve the step if it raised D + βᵀSβ. The first step is compared with a constant.
        if sums.baseline_deviance is not None:
            accepted = accepted._replace(deviance=sums.baseline_deviance)
        candidate = _Iterate(beta, sums.deviance, prior.penalty)
        is_strict, slope = iteration >= _MAX_REML_ITERATIONS, step_fraction * last_decrement
        max_increase = -_MIN_DESCENT_FRACTION * slope if is_strict else STEP_TOLERANCE
        if not _is_descent(candidate, accepted, estimate, max_increase):
            if is_strict and 0 < slope <= tolerance:  # The minimum is at a kink in D.
                return estimate._replace(solution=estimate.solution._replace(beta=accepted.beta))
            beta, step_fraction = (beta + accepted.beta) / 2, step_fraction / 2
            continue
        accepted, step_fraction = candidate, 1.0

        # 3. Add the priors that a discrete family needs if it has few events (see `priors.py`).
        design, sums = _apply_priors(estimate, sums, prior, update_slopes=use_reml)

        # 4. Solve the working model at the current λ: β = (XᵀWX + S)⁻¹XᵀWz.
        quadratic = build_quadratic(design, sums, beta)
        problem = build_reml_problem(design, family, quadratic, row_count)
        if not (is_near_optimum and use_reml):
            solution = problem.solve_stabilised(log_lam)
            max_decrement = _NEAR_OPTIMUM_FRACTION * sums.deviance + tolerance
            is_near_optimum = is_near_optimum or solution.decrement <= max_decrement

        # 5. Near the optimum, choose λ by REML on the working model, and solve at that λ instead.
        if is_near_optimum and use_reml:
            solution = problem.optimise_penalties(log_lam, trust_region.radii)
        if constrain:
            solution = constrain(solution)
            decrement = quadratic.compute_quadratic_form(solution.beta - beta)
            solution = solution._replace(decrement=decrement)
        trust_region.update_radii((solution.log_lam - log_lam).tolist())
        estimate = estimate._replace(
            design=design, sums=sums, problem=problem, solution=solution, centre=centre
        )

        # 6. Stop when the step δ is small beside the standard errors: δᵀXᵀWXδ ≤ tolerance·φ.
        if prior.penalty and not is_provisional:
            tolerance = min(tolerance, _STEP_TOLERANCE_PER_ROW * _SPARSE_CELL_ROWS)
        decrement = solution.decrement / max(estimate.scale, MIN_SCALE)
        is_small = decrement <= tolerance
        if follows_pilot and not prior.penalty and decrement <= _MAX_EXTRAPOLATED_DECREMENT:
            is_small = is_small or decrement * decrement <= tolerance * last_decrement
        if is_exact or (is_near_optimum and is_small):
            return estimate
        beta, last_decrement = solution.beta, decrement

    warnings.warn(
        f"the additive model did not converge in {_MAX_ITERATIONS} PIRLS iterations",
        RuntimeWarning,
        stacklevel=2,
    )
    return estimate


class _Iterate(NamedTuple):
    beta: Floats
    deviance: float
    cell_penalty: float | None = None  # from `CellPrior`; None if it was not computed


def _sum_working_model(
    estimate: Estimate, coefficients: Floats, *, for_reml: bool, with_baseline: bool
) -> Sums:
    """Sum the deviance, XᵀWX and XᵀW(z − η) at `coefficients`, in one pass over the rows.

    REML also needs the gradient c of log|H| in β, and a family's parameters need H⁻¹c. Both use H
    from the previous iteration, which saves a pass. In least squares, c is 0 and XᵀWX is known.
    """
    family, is_exact = estimate.family, estimate.family.is_least_squares
    inverse = estimate.inverse if for_reml and not is_exact else None
    log_det_gradient = estimate.problem.quadratic.log_det_gradient
    log_det_direction = None
    if family.parameter_names and log_det_gradient is not None:
        direction = estimate.solution.inverse.multiply_vectors(log_det_gradient)
        log_det_direction = estimate.design.to_basis(direction)
    accumulate = partial(accumulate_sums, with_baseline=with_baseline, with_gram=not is_exact)
    sums = estimate.table.reduce(accumulate, family, coefficients, inverse, log_det_direction)
    return sums._replace(half_gram=estimate.sums.half_gram) if is_exact else sums


def _apply_priors(
    estimate: Estimate, sums: Sums, cell_prior: CellPrior, *, update_slopes: bool
) -> tuple[ModelDesign, Sums]:
    """Return the design with the slopes' prior, and the working model with the cells' prior."""
    design, scale = estimate.design, estimate.scale
    if not (update_slopes and estimate.family.has_sparse_priors):
        return design, cell_prior.add_to(sums)
    if (
        sparsity := compute_sparsity(design, sums, scale, estimate.table.row_count)
    ) or design.sparsity:
        precisions = None
        if sparsity:
            precisions = sparsity * estimate_slope_precisions(design, estimate.solution, scale)
        design = design._replace(sparsity=sparsity, slope_precisions=precisions)
        # With few events the Laplace approximation fails: it rewards a rough curve for the weights
        # that it sends to zero. So the gradient of log|H| fades as the priors grow.
        if sparsity and sums.log_det_gradient is not None:
            sums = sums._replace(log_det_gradient=(1 - sparsity) * sums.log_det_gradient)
    return design, cell_prior.add_to(sums)


def _is_descent(
    candidate: _Iterate, accepted: _Iterate, estimate: Estimate, max_increase: float
) -> bool:
    """Return whether D + βᵀSβ rises by at most `max_increase`·φ at `candidate`. NaN gives False."""
    new, old = map(estimate.solution.rotate_parameters, (candidate.beta, accepted.beta))
    penalty_change = estimate.solution.penalty.dot(new * new - old * old)
    if accepted.cell_penalty is not None and candidate.cell_penalty is not None:
        penalty_change += candidate.cell_penalty - accepted.cell_penalty
    increase = candidate.deviance - accepted.deviance + penalty_change
    return bool(increase <= max_increase * estimate.scale)
