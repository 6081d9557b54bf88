"""Monotone terms. A spline is increasing if its B-spline coefficients are, which gives Cβ ≥ 0.

The penalties are those of the unconstrained fit. So are the standard errors, which the constraints
could only reduce. The degrees of freedom and the leverages allow for the active constraints.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..design import ModelDesign
from .elimination import Inverse
from .estimate import Estimate
from .pirls import run_pirls
from .reml import Solution

_MIN_EIGENVALUE = 1e-14  # A smaller eigenvalue of a correlation matrix is a rounding error.
_RANK_TOLERANCE = 1e-12  # Active constraints may be linearly dependent.


def enforce_monotonicity(estimate: Estimate) -> Estimate:
    """Refit at the same penalties, subject to the constraints of the monotone terms."""
    if not any(term.monotone for term in estimate.design.terms):
        return estimate
    dense_constraints = _build_constraints(estimate.design)
    dense_beta = estimate.solution.beta[: dense_constraints.shape[1]]
    if not (dense_constraints @ dense_beta < 0).any():
        return estimate
    constraints = np.pad(dense_constraints, [(0, 0), (0, estimate.design.basis.eliminated_count)])
    is_active = np.zeros(len(constraints), bool)

    def project_solution(solution: Solution) -> Solution:
        """Return the feasible point nearest to β in the norm of H: β + VCᵀν, where V = H⁻¹."""
        directions = solution.inverse.multiply_vectors(constraints.T)
        multipliers = _solve_multipliers(constraints @ directions, constraints @ solution.beta)
        is_active[:] = multipliers > 0
        return solution._replace(beta=solution.beta + directions @ multipliers)

    estimate = run_pirls(
        estimate, estimate.family, choose_penalties=False, constrain=project_solution
    )
    # Rounding may have left adjacent coefficients out of order.
    coefficients = estimate.predictor.coefficients
    for columns, sign in _iterate_monotone_curves(estimate.design):
        coefficients[columns] = sign * np.maximum.accumulate(sign * coefficients[columns])
    return estimate._replace(
        constrained_inverse=_condition_inverse(
            estimate.solution.inverse, dense_constraints[is_active]
        ),
        constrained_coefficients=coefficients,
    )


def _iterate_monotone_curves(design: ModelDesign) -> Iterator[tuple[slice, int]]:
    """Yield the columns of X for each monotone curve, with 1 if it increases and −1 if not."""
    for term, index in zip(design.terms, design.positions, strict=False):
        if term.monotone:
            span = design.basis.get_span(index)
            curve_size = design.basis.get_margins(index)[0].size
            for start in range(span.start, span.stop, curve_size):
                yield slice(start, start + curve_size), 1 if term.monotone == "increasing" else -1


def _build_constraints(design: ModelDesign) -> Floats:
    """Return C for the dense coefficients. Natural boundary conditions order the outer pairs."""
    differences = [
        sign * np.diff(design.transform[columns], axis=0)[1:-1]
        for columns, sign in _iterate_monotone_curves(design)
    ]
    return np.concatenate([design.transform[:0], *differences])


def _solve_multipliers(covariance: Floats, differences: Floats) -> Floats:
    """Return the Lagrange multipliers ν ≥ 0 that minimise νᵀ(CVCᵀ)ν/2 + νᵀCβ.

    `covariance` is CVCᵀ and `differences` is Cβ. This is Lawson and Hanson's reduction of least
    distance programming to non-negative least squares.
    """
    errors = np.sqrt(covariance.diagonal())
    violations = -differences / errors
    max_violation = violations.max()
    if max_violation <= 0:
        return np.zeros(len(differences))
    eigenvalues, eigenvectors = np.linalg.eigh(covariance / errors / errors[:, None])
    factor = eigenvectors * np.sqrt(eigenvalues.clip(_MIN_EIGENVALUE))
    system = np.vstack([factor.T, violations / max_violation])
    last_unit_vector = np.eye(len(system))[-1]
    solution, _ = scipy.optimize.nnls(system, last_unit_vector, maxiter=30 * len(differences))
    return solution * max_violation / (1 - system[-1] @ solution) / errors


def _condition_inverse(inverse: Inverse, active: Floats) -> Inverse:
    """Return V − VAᵀ(AVAᵀ)⁺AV, which is V conditional on the `active` constraints A."""
    directions = inverse.dense @ active.T
    errors = np.sqrt(np.einsum("ij,ji->i", active, directions))
    directions = directions / errors
    correlation = (active / errors[:, None]) @ directions
    precision = np.linalg.pinv(correlation, _RANK_TOLERANCE, hermitian=True)
    return replace(inverse, dense=inverse.dense - directions @ precision @ directions.T)
