"""Fit any family under dependent noise, by generalised estimating equations (GEE).

Each iteration replaces the deviance by its working model, and fits that by generalised least
squares.

References
----------
Liang, K.-Y. and Zeger, S. L. (1986). Longitudinal data analysis using generalized linear models.
Biometrika 73. This introduces the working correlation of Pearson's residuals.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..basis.matrix import TermBasis
from ..families import Family, Observations, make_working_family
from ..rows.table import RowTable
from .correlation import find_own_rows
from .design_fit import fit_design
from .estimate import Estimate
from .monotone import enforce_monotonicity
from .pirls import MIN_SCALE
from .priors import CellTotals, compute_response_shift
from .sums import Predictor, add_offset, sum_columns

_MAX_GEE_ITERATIONS = 200
_MAX_REML_ITERATIONS = 15  # Later iterations keep λ fixed, as it may alternate between two optima.
_GEE_TOLERANCE = 0.01  # on a step's squared length in standard errors, as in PIRLS
# On a log or logit scale, the working model fails this far beyond both the last fit and y.
_MAX_ETA_STEP = 2.0
# The iteration has diverged if the working model's penalised deviance has grown by this factor.
_MAX_DEVIANCE_GROWTH = 100.0
_DAMPING_RECOVERY, _MIN_DAMPING = 1.2, 0.05  # Without a minimum, the iteration can stall.


class _Iterate(NamedTuple):
    """A partition, and the η at which its working model is formed."""

    rows: Observations
    eta: Floats


class _StepSums(NamedTuple):
    statistics: Floats  # from `Family.compute_statistics`, before the step
    squared_length: float  # Σ W·(change in η)²


def linearise_table(table: RowTable, estimate: Estimate) -> RowTable:
    """Return the rows of the working model at `estimate`."""
    if estimate.family.is_least_squares:
        return table
    return table.map(_make_iterate, estimate.predictor).map(_linearise_iterate, estimate.family)


def solve_gee(estimate: Estimate, start: Estimate, annotated: RowTable) -> Estimate | None:
    """Iterate from an `estimate` on the working model at `start`, whose family the result has.

    Return None if it finds no solution. A strong correlation gives some rows negative weights, so
    there may be none, as when the weighted mean of a positive y is negative.
    """
    family, iterates = start.family, annotated.map(_make_iterate, start.predictor)
    damping, previous_length = 1.0, np.inf
    has_sparse_cells = family.has_sparse_priors and estimate.design.cells is not None
    min_deviance = annotated.row_count * (family.dispersion or MIN_SCALE)
    max_deviance = _MAX_DEVIANCE_GROWTH * max(estimate.solution.penalised_deviance, min_deviance)
    for iteration in range(_MAX_GEE_ITERATIONS):
        if not estimate.solution.penalised_deviance <= max_deviance:
            return None
        estimate = enforce_monotonicity(estimate)
        step = iterates.reduce(_measure_step, family, estimate.predictor)
        sums = estimate.sums._replace(statistics=step.statistics)
        result = estimate._replace(family=family, sums=sums, is_whitened=True)
        # A wild step inflates an estimated φ, beside which it would look small.
        scale = (
            min(estimate.scale, family.dispersion or np.inf)
            if family.is_discrete
            else estimate.scale
        )
        length = step.squared_length / max(scale, MIN_SCALE)
        if length < _GEE_TOLERANCE:
            break
        # These equations minimise no objective, so the steps are damped while they do not shrink.
        damping *= _DAMPING_RECOVERY if length < previous_length else 0.5
        damping, previous_length = min(max(damping, _MIN_DAMPING), 1.0), length
        iterates = iterates.map(_take_step, family, estimate.predictor, damping)
        family = family.update_parameters(result.totals)
        working_family = make_working_family(family)
        if iteration == 0:  # These parameters come from `start`, which may have missed a signal.
            working_family = replace(working_family, dispersion=None)
        shift = _compute_cell_shift(estimate, family, iterates) if has_sparse_cells else None
        has_sparse_cells = has_sparse_cells and (iteration > 0 or shift is not None)
        estimate = fit_design(
            estimate.design,
            working_family,
            iterates.map(_linearise_iterate, family, shift),
            log_lam=estimate.solution.log_lam,
            choose_penalties=iteration < _MAX_REML_ITERATIONS,
        )
    else:
        return None
    if family.is_discrete or family.dispersion is None:
        return result
    return result._replace(family=replace(family, dispersion=result.scale))


def _make_iterate(rows: Observations, predictor: Predictor) -> _Iterate:
    return _Iterate(rows, add_offset(predictor(rows.x), rows))


def _linearise_iterate(
    iterate: _Iterate, family: Family, shift: Predictor | None = None
) -> Observations:
    """Return the working model. `shift` comes from `_compute_cell_shift`."""
    rows = family.linearise_rows(*iterate)
    if shift is None:
        return rows
    working = family.compute_working_values(*iterate)
    assert working.weight_derivative is not None
    return rows._replace(y=rows.y + shift(rows.x) * working.weight_derivative / rows.w)


def _compute_cell_shift(estimate: Estimate, family: Family, iterates: RowTable) -> Predictor | None:
    """Return the cells' prior (see `priors.py`), or None if no cell has few events.

    Dependence divides the information of a cell by the design effect of the overall mean.
    """
    design, intercept = estimate.design, estimate.design.intercept_column
    totals = iterates.reduce(_sum_cells, family, design.basis)
    whitened_information = 2 * estimate.sums.half_gram[intercept, intercept]
    design_effect = max(totals.information[intercept] / whitened_information, 1.0)
    coefficients = compute_response_shift(design, family, totals, design_effect * estimate.scale)
    return None if coefficients is None else Predictor(design.basis, coefficients)


def _sum_cells(iterate: _Iterate, family: Family, basis: TermBasis) -> CellTotals:
    is_own = find_own_rows(iterate.rows)
    rows = iterate.rows.select_rows(is_own)._replace(lag_correlation=None, cluster=None)
    weights = family.compute_expected_weight(rows, iterate.eta[is_own])
    exposures = rows.w * family.link.compute_mean(add_offset(np.zeros(len(rows.y)), rows))
    information, exposures = (sum_columns(basis, rows._replace(w=w)) for w in (weights, exposures))
    return CellTotals(information, exposures, rows.w.sum(), float(rows.w @ rows.y))


def _measure_step(iterate: _Iterate, family: Family, target: Predictor) -> _StepSums:
    is_own = find_own_rows(iterate.rows)
    rows, eta = iterate.rows.select_rows(is_own), iterate.eta[is_own]
    new_eta = add_offset(target(rows.x), rows)
    # A row that had no weight may have moved to where it has much.
    weights = np.maximum(*(family.compute_expected_weight(rows, v) for v in (eta, new_eta)))
    statistics = family.compute_statistics(
        rows, eta, family.compute_working_values(rows, eta), None
    )
    return _StepSums(statistics, float(weights @ (new_eta - eta) ** 2))


def _take_step(iterate: _Iterate, family: Family, target: Predictor, damping: float) -> _Iterate:
    rows, eta = iterate
    new_eta = add_offset(target(rows.x), rows)
    if not family.link.is_identity:
        lower, upper = np.sort([eta, family.compute_initial_eta(rows.y, rows.w)], axis=0)
        new_eta = new_eta.clip(*family.link.widen_range(lower, upper, _MAX_ETA_STEP))
    return _Iterate(rows, eta + damping * (new_eta - eta))
