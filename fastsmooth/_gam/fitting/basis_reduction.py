"""Basis reduction: remove the knots that a large table started with, but does not need.

With very many rows, REML gives a smooth curve too many degrees of freedom: at a million rows, sines
on 58 knots had up to 1.5 times their error on 20. A spline on half the knots lies almost exactly in
the span of the full basis, so it is fitted from the existing sums, with no pass over the rows.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..basis.resolution import get_layout
from ..basis.splines import embed_eigenbasis
from ..design import DesignBuilder, ModelDesign, Parameters
from .elimination import Quadratic
from .estimate import Estimate
from .problem import build_reml_problem

_MIN_REDUCIBLE_KNOTS = 40  # With fewer knots, there is little to gain.
_MIN_KNOTS = 12
_MIN_DF_FRACTION = 0.7  # If a term's df are below this fraction of the fewer knots, no fit changes.


def compute_aic(estimate: Estimate, scale: float) -> float:
    """Return Akaike's criterion at the dispersion `scale`, up to a constant."""
    totals = estimate.totals
    return totals.deviance / scale + 2 * totals.df


def reduce_basis(designer: DesignBuilder, estimate: Estimate) -> Estimate:
    """Halve the knots of each reducible term as often as minimises the AIC."""
    best, excluded = estimate, estimate.design.dependent + estimate.design.reduced
    for t, term in enumerate(designer.terms):
        if not term.is_reducible or t in excluded:
            continue
        is_default = get_layout(estimate.design.knots[t], term.columns[0]).is_default
        if is_default and (halvings := [*_generate_halvings(designer, best, t)]):
            best = min([best, *halvings], key=lambda fit: compute_aic(fit, estimate.scale))
    if best is estimate:
        return estimate
    return best._replace(solution=best.problem.optimise_penalties(best.solution.log_lam))


def _generate_halvings(designer: DesignBuilder, estimate: Estimate, t: int) -> Iterator[Estimate]:
    """Yield the fits at the same λ with ever fewer knots in term t."""
    term, summary = designer.terms[t], designer.summary
    knots = min(estimate.design.knots[t], *term.count_unique_values(summary))
    if knots < _MIN_REDUCIBLE_KNOTS:
        return
    while (halved := (knots + 1) // 2) >= _MIN_KNOTS:
        if not estimate.design.sum_by_term(estimate.df)[t] > _MIN_DF_FRACTION * halved:
            return
        fine = summary.get_eigenbasis(term.columns[0], term.period, knots)
        coarse = summary.get_eigenbasis(term.columns[0], term.period, halved)
        embedding = embed_eigenbasis(coarse, fine)[1:, 1:]  # The intercept has the constant.
        design, quadratic = _restrict_term(estimate, t, embedding, coarse.penalty[1:])
        problem = build_reml_problem(design, estimate.family, quadratic, estimate.table.row_count)
        solution = problem.solve_stabilised(estimate.solution.log_lam)
        estimate = estimate._replace(design=design, problem=problem, solution=solution)
        yield estimate
        knots = halved


def _restrict_term(
    estimate: Estimate, t: int, embedding: Floats, penalty: Floats
) -> tuple[ModelDesign, Quadratic]:
    """Substitute `embedding` times new parameters, with this `penalty`, for those of term t."""
    design, old = estimate.design, estimate.problem.quadratic
    old_count, new_count = embedding.shape
    start = int(np.argmax(design.term_indices == t))
    span = slice(start, start + old_count)

    def splice_rows(array: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return np.concatenate([array[:start], rows, array[span.stop :]])

    def project_rows(array: Floats) -> Floats:
        return splice_rows(array, embedding.T @ array[span])

    # The quadratic is expanded about the nearest point that the new parameters can reach.
    centre = scipy.linalg.lstsq(embedding, old.centre[span], lapack_driver="gelsy")[0]
    shift = np.zeros(len(old.centre))
    shift[span] = embedding @ centre - old.centre[span]
    score_change = np.concatenate([old.gram[:, span], old.cross[:, span]]) @ shift[span]
    quadratic = Quadratic(
        splice_rows(old.centre, centre),
        old.compute_deviance(shift),
        project_rows(old.score - score_change),
        project_rows(project_rows(old.gram).T),
        project_rows(old.cross.T).T,
        old.blocks,
        None if old.log_det_gradient is None else project_rows(old.log_det_gradient),
    )
    parameters = Parameters(
        design.terms,
        splice_rows(design.penalties, np.outer(penalty, design.get_lam_mask(t))),
        splice_rows(design.term_indices, np.full(new_count, t)),
    )
    restricted = design._replace(
        transform=project_rows(design.transform.T).T,
        parameters=parameters,
        reduced=(*design.reduced, t),
    )
    return restricted, quadratic
