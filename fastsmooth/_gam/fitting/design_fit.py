"""Start PIRLS for a design, from y or from a pilot fit, and finish it for a family's parameters."""

import math
from dataclasses import replace

import numpy as np

from ..._runtime.jit import Floats
from ..design import ModelDesign
from ..families import Family
from ..rows.table import RowTable
from .estimate import Estimate
from .pirls import STEP_TOLERANCE, run_pirls
from .priors import (
    make_amplitude_prior,
)
from .problem import build_quadratic, build_reml_problem
from .sums import Chunks, InitialEta, accumulate_initial_sums
from .trust_region import TrustRegion

_MAX_PARAMETER_UPDATES = 40
_PARAMETER_TOLERANCE = 0.001  # on the relative change in each of a family's fields

# A pilot fit to a subsample initialises the fit to a large table, and halves its passes.
_MIN_PILOT_ROWS, _MAX_PILOT_ROWS = 8000, 30_000
_MIN_PILOT_STRIDE = 8
_PILOT_STEP_TOLERANCE = 5.0  # A pilot's own sampling error is about 1 for each degree of freedom.
_MIN_PILOT_ROWS_PER_PARAMETER = 5  # With fewer, a pilot fit says little about a random term.
# A least-squares fit is refined with its true residuals if its penalised deviance is below this
# fraction of the sums that cancelled to give it.
_CANCELLATION_THRESHOLD = 1e-6
# The classes are nearly separated if a fit leaves less than this fraction of the initial ΣW.
_SEPARATED_INFORMATION_FRACTION = 0.02
# Each step then moves the η of a well-fitted row by only 1, so that row constrains the curve until
# its weight is below the tiny penalty. This tolerance is under that penalty.
_SEPARATED_STEP_TOLERANCE = 1e-12


def fit_design(
    design: ModelDesign,
    family: Family,
    rows: RowTable,
    start: InitialEta | None = None,
    log_lam: Floats | None = None,
    *,
    choose_penalties: bool = True,
    is_provisional: bool = False,
    tolerance: float = STEP_TOLERANCE,
) -> Estimate:
    """Fit `design` with the family's parameters fixed.

    `start` gives the initial η at any x. `log_lam` is the initial log λ, with NaN for the default,
    and is kept if `choose_penalties` is false. A provisional fit stops at `tolerance`, and
    `complete_fit` finishes it.
    """
    table = rows.map(Chunks, design.basis)
    is_exact = family.is_least_squares
    has_good_weights = is_exact or start is not None
    if choose_penalties and not has_good_weights and (pilot := _fit_pilot(design, family, rows)):
        pilot = pilot._replace(table=table)
        return run_pirls(pilot, family, is_provisional=is_provisional, follows_pilot=True)

    sums = table.reduce(accumulate_initial_sums, family, None if is_exact else start)
    quadratic = build_quadratic(design, sums)
    if (full_rank := design.drop_dependent_parameters(quadratic.gram)) is not design:
        design = full_rank
        quadratic = build_quadratic(design, sums)

    problem = build_reml_problem(design, family, quadratic, rows.row_count)
    initial = np.nan if log_lam is None else log_lam
    use_reml = choose_penalties and has_good_weights
    solution = (
        problem.optimise_penalties(initial) if use_reml else problem.solve_stabilised(initial)
    )
    estimate = Estimate(design, family, table, sums, problem, solution, np.zeros(design.basis.size))
    if is_exact and choose_penalties and _is_accurate(estimate):
        return estimate
    fitted = run_pirls(
        estimate, family, choose_penalties=choose_penalties, is_provisional=is_provisional,
        tolerance=tolerance,
    )  # fmt: skip
    return _compare_smooth_start(fitted, estimate) if choose_penalties else fitted


def _compare_smooth_start(fitted: Estimate, initial: Estimate) -> Estimate:
    """If the classes are separated, refit with each huge curve started as a line. Keep the better.

    REML then has a second optimum, at which a curve is steep between the classes and turns back
    beyond them. On large tables, the iteration reaches that one first.
    """
    before, after = (fit.problem.quadratic.gram[0, 0] for fit in (initial, fitted))
    if not fitted.family.has_sparse_priors or after > _SEPARATED_INFORMATION_FRACTION * before:
        return fitted
    log_lam = fitted.solution.log_lam
    prior = make_amplitude_prior(fitted.design, fitted.scale)
    if not (is_huge := (prior.weights > 0) & (log_lam < prior.log_lam)).any():
        return fitted
    log_lam = np.where(is_huge, np.inf, log_lam)
    start = initial._replace(solution=initial.problem.solve_stabilised(log_lam))
    refitted = run_pirls(start, fitted.family, is_provisional=fitted.is_provisional)
    best = min(fitted, refitted, key=lambda estimate: estimate.criterion)
    best = run_pirls(best, best.family, choose_penalties=False, tolerance=_SEPARATED_STEP_TOLERANCE)
    return run_pirls(best, best.family, is_provisional=fitted.is_provisional)


def _is_accurate(estimate: Estimate) -> bool:
    """Return whether a least-squares solution from the sums at β = 0 has kept enough digits."""
    solution, gram = estimate.solution, estimate.problem.quadratic.gram
    variance_inflation = (solution.inverse.dense.diagonal() * gram.diagonal()).max()
    threshold = _CANCELLATION_THRESHOLD * variance_inflation * estimate.sums.deviance
    return bool(solution.penalised_deviance > threshold)


def _fit_pilot(design: ModelDesign, family: Family, rows: RowTable) -> Estimate | None:
    """Return a start for `run_pirls` from a subsample of a large table, or None."""
    stride = max(rows.row_count // _MAX_PILOT_ROWS, _MIN_PILOT_STRIDE)
    min_row_count = max(_MIN_PILOT_ROWS, _MIN_PILOT_ROWS_PER_PARAMETER * len(design.term_indices))
    if rows.row_count // stride < min_row_count:
        return None
    subsample = rows.take_strided(stride)
    pilot = fit_design(
        design, family, subsample, is_provisional=True, tolerance=_PILOT_STEP_TOLERANCE
    )
    # Only the full table can show which columns are dependent, or whether events are few.
    if pilot.design.dependent or pilot.design.sparsity:
        return None
    # H grows in proportion to the rows. λ starts afresh, as more rows may show a finer curve.
    old = pilot.solution.inverse
    inverse = replace(old, dense=old.dense / stride, block_inverse=old.block_inverse / stride)
    log_lam = pilot.problem.solve_stabilised(np.nan).log_lam
    return pilot._replace(solution=pilot.solution._replace(log_lam=log_lam, inverse=inverse))


def complete_fit(estimate: Estimate) -> Estimate:
    """Estimate the family's parameters and the coefficients in turn, until both converge.

    While the parameters change, each fit is provisional, and mostly takes one pass.
    """
    if not (estimate.is_provisional or estimate.sums.statistics.size):
        return estimate  # The family has nothing to estimate.
    trust_region = TrustRegion(len(estimate.family.parameter_names), np.inf)
    for remaining_updates in reversed(range(_MAX_PARAMETER_UPDATES)):
        totals = estimate.totals._replace(max_log_steps=trust_region.radii)
        family = estimate.family.update_parameters(totals)
        values = zip(family.parameters.values(), estimate.family.parameters.values(), strict=True)
        trust_region.update_radii([math.log(new / old) for new, old in values])
        pairs = zip(vars(family).values(), vars(estimate.family).values(), strict=True)
        changes = [abs(new / old - 1) if old else np.inf for new, old in pairs if new != old]
        has_changed = not all(change < _PARAMETER_TOLERANCE for change in changes)
        if not (has_changed or estimate.is_provisional):
            break
        is_provisional = has_changed and remaining_updates > 0
        estimate = run_pirls(estimate, family, is_provisional=is_provisional, is_restart=True)
    return estimate
