"""The uncertainty in what the rows do not determine.

The posterior takes each λ at its estimate, and a linearly dependent coefficient as zero. Where the
rows determine a function, that does little harm. Where they do not, the band rests on the prior
alone, and a large λ may only mean that nothing contradicted it. So an undetermined direction gets
the widest prior that the rows do not reject.

A direction v is undetermined if κ = vᵀGv/vᵀMv is small. G = XᵀWX is the rows' information, and M
is what they would give if the terms were orthogonal, if each term's columns were independent, and
if each period were covered. That finds concurvity, a season from part of a period, and a level or
a surface that is seen over part of its columns. A single curve has κ = 1, so its band is unchanged.

A dependent coefficient has κ = 0 and no penalty. Its direction is an *alias*: it changes no fitted
value, and it adds to the error only at points that break the relation among the rows.
"""

import math
from functools import reduce
from typing import NamedTuple

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..basis.margins import Margin
from ..basis.matrix import TermBasis
from ..basis.roots import diagonalise_matrix
from ..design import ModelDesign
from ..fitting.estimate import Estimate
from ..fitting.reml import AmplitudePrior, Solution
from .joint import evaluate_design
from .model import TermModel

# The wider prior fades out as κ rises to this. Two linear terms reach it at a correlation of 0.9.
_MAX_UNDETERMINED_RATIO = 0.1
# The rows reject a λ that raises −2 times the restricted log likelihood by more than this, which is
# the 95% quantile of χ² on 1 degree of freedom.
_MAX_CRITERION_INCREASE = 3.84
# No prior is wider than this many standard deviations of the working response. That is the root
# mean square of a curve, or the size of a coefficient between levels or between quartiles.
_MAX_AMPLITUDE = 5.0
_LAM_FACTORS = np.exp(-np.arange(0, 30, 0.1))  # The search for a λ's lower limit tries these.
_ROUNDING_ERROR = 1e-10  # of a normalised Gram matrix in the penalty's eigenbasis
_MIN_ALIAS_ENTRY = 1e-7  # Relative to an alias' largest entry, a smaller one is rounding error.
_PHASES_PER_KNOT = 4


class PenalisedFit(NamedTuple):
    """What remains of an `Estimate` without its rows."""

    design: ModelDesign
    solution: Solution
    gram: Floats  # G, for the dense columns of X
    row_count: int
    prior: AmplitudePrior | None

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> PenalisedFit:
        gram = estimate.design.basis.unpack_half_gram(estimate.sums.half_gram).dense
        return cls(
            estimate.design,
            estimate.solution,
            gram,
            estimate.table.row_count,
            estimate.problem.prior,
        )

    @property
    def lam(self) -> Floats:
        """Every λ, without REML's other parameters."""
        return np.exp(self.solution.log_lam[: self.design.penalties.shape[1]])


def _compute_max_variance(model: TermModel, fit: PenalisedFit) -> float:
    """Return the variance of the widest prior, in the units of η²."""
    gram, intercept = fit.gram, fit.design.intercept_column
    weight_sum, beta = gram[intercept, intercept], model.coefficients[: len(gram)].copy()
    beta[intercept] -= gram[intercept] @ beta / weight_sum
    return (
        _MAX_AMPLITUDE**2 * abs(beta @ gram @ beta + fit.row_count * model.reml_scale) / weight_sum
    )


def compute_aliases(model: TermModel, fit: PenalisedFit) -> Floats | None:
    """Return a factor of the aliases' covariance, as rows over the dense columns of X, or None."""
    design, dropped = fit.design, fit.design.dropped_transform
    if dropped is None:
        return None
    dropped = dropped[:, dropped.any(axis=0)]
    # The transform of a constant column is zero, but it is an alias too.
    for t in design.dependent:
        span = model.get_span(t)
        if span.stop == span.start + 1 and not (
            design.transform[span].any() or dropped[span].any()
        ):
            dropped = np.column_stack([dropped, np.arange(len(dropped)) == span.start])
    if not dropped.size:
        return None
    kept = design.transform[:, design.is_unpenalised[: design.transform.shape[1]]]
    kept = kept / np.sqrt(np.einsum("ij,ij->j", kept, fit.gram @ kept))
    cross = kept.T @ fit.gram
    aliases = (dropped - kept @ np.linalg.lstsq(cross @ kept, cross @ dropped)[0]).T
    aliases[abs(aliases) < _MIN_ALIAS_ENTRY * abs(aliases).max(axis=1, keepdims=True)] = 0.0
    return np.ascontiguousarray(math.sqrt(_compute_max_variance(model, fit)) * aliases)


def _cover_period(gram: Floats, margin: Margin) -> Floats:
    """Average a periodic margin's `gram` with that of as much weight, spread over the period."""
    period = float(margin.period)
    basis = TermBasis.from_products([[margin._replace(column=0, period=period)]], has_gram=False)
    phases = np.linspace(0, period, _PHASES_PER_KNOT * margin.size, endpoint=False)
    design = evaluate_design(basis, phases[:, None])
    even = (design.T @ design).toarray()
    return (gram + even * (gram.sum() / even.sum())) / 2


def _compute_reference_gram(gram: Floats, margins: list[Margin]) -> Floats:
    """Return a term's block of M: the Kronecker product of the partial traces of its `gram`."""
    total, sizes, factors = gram.trace(), [margin.size for margin in margins], []
    if not total > 0:
        return gram
    for index, margin in enumerate(margins):
        shape = math.prod(sizes[index + 1 :]), margin.size, math.prod(sizes[:index])
        factor = np.einsum("aibajb->ij", gram.reshape(*shape, *shape)) / total
        factors.append(_cover_period(factor, margin) if margin.period else factor)
    return total * reduce(np.kron, factors[::-1])


class LamProfile(NamedTuple):
    """How the fit changes as one λ is multiplied by t, with the other λ fixed."""

    b: Floats  # the eigenvalues of S^½·H⁻¹·S^½, for that λ's part S of the penalty
    z: Floats  # S^½·β, in their eigenvectors
    loadings: Floats  # H⁻¹·S^½ times those eigenvectors
    changes: Floats  # in REML's criterion, for each t


def profile_lam(fit: PenalisedFit, part: Floats, scale: float, factors: Floats) -> LamProfile:
    """Return the profile at the `factors` t of the λ that has this `part` of the penalty s.

    With u = 1 − t, REML's criterion changes by

        Σ log(1 − u·b) − Σ log(1 − u·part/s) − u·Σ z²/(1 − u·b)/φ.
    """
    indices, solution = np.flatnonzero(part), fit.solution
    root = np.sqrt(part[indices])
    columns = solution.inverse.dense[:, indices] * root
    b, vectors = diagonalise_matrix(root[:, None] * columns[indices])
    z, b = root * solution.beta[indices] @ vectors, b.clip(0, 1)
    # Each factor has a column, as NumPy is slow on short rows.
    fractions = (part[indices] / solution.penalty[indices]).clip(0, 1)[:, None]
    remaining = (1 - b)[:, None] + b[:, None] * factors
    changes = np.log(remaining / (1 - fractions + fractions * factors)).sum(axis=0)
    changes -= (1 - factors) / scale * (z**2 @ (1 / remaining))
    return LamProfile(b, z, columns @ vectors, changes)


def _find_lam_factor(fit: PenalisedFit, part: Floats, scale: float, min_factor: float) -> float:
    """Return the least factor of the λ with this `part` of the penalty that the rows allow."""
    # The running maximum keeps the limit in the region around the estimate.
    increases = np.maximum.accumulate(profile_lam(fit, part, scale, _LAM_FACTORS).changes)
    factor = np.interp(_MAX_CRITERION_INCREASE, increases, _LAM_FACTORS)
    return min(max(float(factor), min_factor), 1.0)


def _compute_widest_penalty(model: TermModel, fit: PenalisedFit, reference: Floats) -> Floats:
    """Return the diagonal of S with each λ at its lower limit. `reference` is that of M."""
    size, intercept = len(reference), fit.design.intercept_column
    parts = (fit.design.penalties[:size] * fit.lam).T
    penalty = fit.solution.penalty[:size]
    widest = (penalty - parts.sum(axis=0)).clip(0)
    # This is each parameter's part of the prior's mean square over the reference rows.
    mean_squares = np.divide(reference, penalty, out=np.zeros(size), where=penalty > 0)
    mean_squares *= model.reml_scale / fit.gram[intercept, intercept]
    max_variance = _compute_max_variance(model, fit)
    for part in parts:
        if min_factor := mean_squares[part > 0].sum() / max_variance:
            widest += part * _find_lam_factor(fit, part, model.reml_scale, min_factor)
    return widest


def widen_covariance(model: TermModel, fit: PenalisedFit) -> TermModel:
    """Return `model` with the variance that the widest prior adds in undetermined directions."""
    design, p = fit.design, len(fit.gram)
    # The prior of a random term is part of the model, so its parameters are left as they are.
    fixed_terms = [t for t, term in enumerate(model.terms) if not term.is_random]
    owners = design.term_indices[: design.transform.shape[1]]
    is_fixed = np.array([*(not term.is_random for term in model.terms), True])[owners]
    if design.is_unpenalised[: len(owners)][is_fixed].all():
        return model
    reference = np.diag(fit.gram.diagonal())
    for t in fixed_terms:
        span, term = model.get_span(t), model.terms[t]
        block = fit.gram[span, span]
        if (
            len(term.columns) > 1 or term.periodic_keys
        ):  # A single plain margin is its own reference.
            block = _compute_reference_gram(block, model.get_fitted_term(t).margins)
        reference[span, span] = block
    transform = design.transform[:, is_fixed]
    gram = transform.T @ fit.gram @ transform
    is_same_term = owners[is_fixed] == owners[is_fixed, None]
    reference = transform.T @ reference @ transform * is_same_term
    diagonal = np.zeros(len(owners))
    diagonal[is_fixed] = reference.diagonal()
    norms = np.sqrt(np.maximum(reference.diagonal(), gram.diagonal()).clip(np.finfo(float).tiny))
    gram, reference = (matrix / norms / norms[:, None] for matrix in (gram, reference))
    # An eigenvalue ν of G relative to G + M is κ/(1 + κ). That sum is the better conditioned.
    total = gram + reference + _ROUNDING_ERROR * np.eye(len(gram))
    limit = _MAX_UNDETERMINED_RATIO / (1 + _MAX_UNDETERMINED_RATIO)
    if not scipy.linalg.lapack.dpotrf(gram - limit * total)[1]:  # Every ν is above the limit.
        return model
    try:
        ratios, vectors = scipy.linalg.eigh(gram, total, subset_by_value=(-np.inf, limit))
    except np.linalg.LinAlgError:  # Rounding has left no digits in G.
        return model
    if not len(ratios):
        return model

    # Within those directions, compare the posterior under the widest prior with the fitted one.
    ratios = ratios.clip(_ROUNDING_ERROR)
    directions, duals = vectors / norms[:, None], total @ vectors * norms[:, None]
    penalty = _compute_widest_penalty(model, fit, diagonal)[is_fixed]
    fade = (1 - ratios / limit).clip(_ROUNDING_ERROR)
    penalised = np.sqrt(penalty)[:, None] * directions
    root = np.linalg.qr(np.vstack([np.diag(np.sqrt(ratios) / fade), penalised]), mode="r")
    duals = duals @ root.T  # In these coordinates, the wider posterior's covariance is I.
    inverse = fit.solution.inverse.dense[np.ix_(is_fixed, is_fixed)]
    variances, axes = diagonalise_matrix(duals.T @ inverse @ duals)
    if not (is_narrower := variances < 1).any():
        return model
    excess = axes[:, is_narrower] * np.sqrt(1 - variances[is_narrower].clip(0))
    factor = transform @ directions @ scipy.linalg.solve_triangular(root, excess)
    covariance = model.covariance.copy()
    covariance[:p, :p] += factor @ factor.T
    return model._replace(covariance=covariance)
