"""Basis selection: change the knots for as long as that predicts left-out rows better.

`knot_proposals` says which bases are worth a fit. One rule decides between them: the leave-one-out
deviance must fall by more than the standard error of that fall. Unlike REML, this rule allows for
uneven noise, and compares penalties with different null spaces. No single row can satisfy it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..basis.resolution import KnotLayout, Resolution
from ..design import MAX_COEFFICIENTS, MAX_CROSS_BLOCK_SIZE, DesignBuilder
from ..families import Family
from ..families.records import sum_products
from ..rows.table import RowTable
from ..terms import Term
from .basis_reduction import compute_aic, reduce_basis
from .design_fit import complete_fit
from .estimate import Estimate
from .knot_proposals import KnotProposer
from .residual_patterns import BinnedResiduals, Pattern, ResidualBins
from .sums import Chunks, Predictor, iterate_leave_one_out_deviances

# From this many rows, a pass costs more than surplus knots do. A curve then starts with a multiple
# of the seventh root of the rows, 30 for 10,000 and 58 for a million, unless curves are very many.
_MIN_LARGE_TABLE_ROWS = 5000
_KNOTS_PER_SEVENTH_ROOT = 8.0
# A smaller table starts with a knot for this many rows, up to one doubling of a spline's minimum.
# The rows cannot tell those knots from 10, but 10 leave an error that the band does not allow for:
# under uneven noise, a simultaneous band on 300 rows covered 20% in place of 95%.
_ROWS_PER_INITIAL_KNOT = 15
_MAX_SMALL_TABLE_KNOTS = 19
_MAX_INITIAL_COEFFICIENTS = 400
_MAX_INITIAL_CROSS_BLOCK_SIZE = 2_000_000  # Beyond this, a step of REML costs more than a pass.
_MIN_GAIN_Z_SCORE = 1.0
# A smaller gain than this, in units of φ, is not worth the time that further rounds would take.
_MIN_GAIN_PER_PARAMETER = 0.02
# With this many rows for each parameter of a large table, the AIC is nearly the leave-one-out
# deviance. A rival that raises it is then rejected without a pass.
_MIN_AIC_ROWS_PER_PARAMETER = 100
# One that lowers it by this much for each degree of freedom is accepted without a pass, if a term
# that it changes has a pattern with this z-score. An outlier can give the gain, but no pattern.
_DECISIVE_GAIN_PER_DF, _DECISIVE_Z_SCORE = 3.0, 10.0
# A curve that could gain this much, in units of φ, has a pattern above this z-score: half of the
# gain, in the finest 512 bins, would give 6. The least gain exceeds it from 20,000 parameters on.
_MAX_HIDDEN_GAIN, _MAX_HIDDEN_Z_SCORE = 400.0, 3.0
_MAX_ROUNDS = 10  # Six doublings reach the maximum number of knots.


class SelectedFit(NamedTuple):
    """A fit whose knots are selected, with its residuals."""

    estimate: Estimate
    residuals: BinnedResiduals


class _Candidate:
    """A fit with its leave-one-out deviances, which are computed once if the rows are in memory."""

    def __init__(self, estimate: Estimate):
        self.estimate = estimate

    @cached_property
    def losses(self) -> Callable[[Chunks], Floats] | Floats:
        """The deviances; for a partitioned table, the function that gives those of a partition."""
        fit, chunks = self.estimate, self.estimate.table.partition
        compute = partial(_compute_losses, fit.family, fit.predictor, fit.inverse)
        return compute if chunks is None else compute(chunks)


def choose_initial_knots(
    designer: DesignBuilder, row_count: int, column_names: Sequence[str]
) -> list[int]:
    """Return each term's initial number of knots. Raise ValueError if they exceed the limits."""
    terms = designer.terms
    curve_count = sum(_count_curves(designer, term) for term in terms if term.is_curve) or 1
    if row_count >= _MIN_LARGE_TABLE_ROWS:
        curve_knots = round(_KNOTS_PER_SEVENTH_ROOT * row_count ** (1 / 7))
    else:
        curve_knots = min(
            row_count // (_ROWS_PER_INITIAL_KNOT * curve_count), _MAX_SMALL_TABLE_KNOTS
        )
    max_coefficients = _MAX_INITIAL_COEFFICIENTS
    if (t := designer.eliminated_term) is not None:
        size = designer.count_coefficients([term.k or term.initial_knots for term in terms])[t]
        max_coefficients = min(max_coefficients, _MAX_INITIAL_CROSS_BLOCK_SIZE // size)
    curve_knots = min(curve_knots, max_coefficients // curve_count)
    knots = []
    for term in terms:
        count = max(term.initial_knots, curve_knots if term.is_curve else 0)
        knots.append(term.k or _choose_initial_metric(designer, term, count))
    if not designer.is_within_limits(knots):
        counts = designer.count_coefficients(knots)
        largest = max(range(len(terms)), key=lambda t: counts[t] * (t != designer.eliminated_term))
        raise ValueError(
            f"the model has {sum(counts):,} coefficients, {counts[largest]:,} of them in "
            f"{terms[largest].title(column_names)}. The limit is {MAX_COEFFICIENTS:,} beside the "
            f"levels of the largest random term, and {MAX_CROSS_BLOCK_SIZE:,} for those levels' "
            "coefficients times the rest. Use fewer terms or knots, or random for a column of "
            "many labels"
        )
    return knots


def _count_curves(designer: DesignBuilder, term: Term) -> int:
    """Count a curve for each level of `by`, unless the levels differ only by rounding."""
    for j in term.by_columns:
        if not designer.summary.is_constant(j):
            return designer.level_counts[j]
    return 1


def _choose_initial_metric(designer: DesignBuilder, term: Term, knot_count: int) -> int:
    """Measure roughness by rank along each column where a curve in x is ill-conditioned."""
    spans_scales = designer.values.spans_scales
    by_rank = {j: spans_scales(j) and not term.get_period(j) for j in term.smooth_columns}
    if term.has_rotated_axes or not any(by_rank.values()):
        return knot_count
    # On such uneven knots a spline is nearly a step function, so the steps start half as wide.
    return Resolution({j: KnotLayout(2 * knot_count - 1, flag) for j, flag in by_rank.items()})


def select_basis(
    designer: DesignBuilder,
    estimate: Estimate,
    rows: RowTable,
    refit: Callable[[list[int], Estimate], Estimate],
) -> SelectedFit:
    """Select the knots, from a first `estimate`. `refit` fits other knots, from the current fit."""
    selectable = [t for t, term in enumerate(designer.terms) if term.knot_growth and not term.k]
    bins = ResidualBins(designer, estimate.design, selectable, rows.row_count)

    def reduce_if_large(fit: Estimate) -> Estimate:
        return reduce_basis(designer, fit) if rows.row_count >= _MIN_LARGE_TABLE_ROWS else fit

    def find_better_fit(current: _Candidate, residuals: BinnedResiduals) -> _Candidate | None:
        fit = current.estimate
        patterns = bins.find_patterns(residuals, fit)
        for proposals in KnotProposer(designer, fit, patterns).iterate_proposals():
            rivals = (
                _Candidate(reduce_if_large(refit(knots, fit)))
                for knots in proposals
                if _can_gain(designer, fit, patterns, knots)
            )
            # A rival that REML rates below the current fit is at a local optimum in λ, which a
            # later refit may leave. So it is chosen only if no other rival gains.
            ranked = (
                (rival.estimate.criterion < fit.criterion, gain, index, rival)
                for index, rival in enumerate(rivals)
                if (gain := _compute_assured_gain(rival, current, patterns)) > 0
            )
            if best := max(ranked, default=None):
                return best[-1]
        return None

    current = _Candidate(estimate)
    for remaining_rounds in reversed(range(_MAX_ROUNDS + 1)):
        estimate = reduce_if_large(complete_fit(current.estimate))
        current = current if estimate is current.estimate else _Candidate(estimate)
        residuals = bins.sum_residuals(estimate, rows)
        if not (
            remaining_rounds and selectable and (better := find_better_fit(current, residuals))
        ):
            break
        if (chunks := estimate.table.partition) is not None:
            chunks.drop_cache()  # The caller may still hold this fit, whose X is large.
        current = better
    return SelectedFit(estimate, residuals)


def _can_gain(
    designer: DesignBuilder, fit: Estimate, patterns: Mapping[int, Pattern], knots: list[int]
) -> bool:
    """Whether a rival with these `knots` could exceed its least gain."""
    least_gain = _MIN_GAIN_PER_PARAMETER * sum(designer.count_coefficients(knots))
    if least_gain > _MAX_HIDDEN_GAIN and all(
        len(designer.terms[t].columns) == 1 and pattern.z_score < _MAX_HIDDEN_Z_SCORE
        for t, pattern in patterns.items()
        if knots[t] != fit.design.knots[t]
    ):
        return False
    # Separated classes leave too little deviance.
    return not fit.family.has_sparse_priors or fit.totals.deviance > fit.scale * least_gain


def _compute_assured_gain(
    rival: _Candidate, current: _Candidate, patterns: Mapping[int, Pattern]
) -> float:
    """Return the fall in the leave-one-out deviance, less its standard error and a least gain."""
    new, old = rival.estimate, current.estimate
    parameter_count = len(new.design.term_indices)
    least_gain = _MIN_GAIN_PER_PARAMETER * parameter_count
    min_row_count = max(_MIN_LARGE_TABLE_ROWS, _MIN_AIC_ROWS_PER_PARAMETER * parameter_count)
    if new.table.row_count >= min_row_count:
        if (gain := compute_aic(old, old.scale) - compute_aic(new, old.scale)) < 0:
            return -math.inf
        if gain > _DECISIVE_GAIN_PER_DF * new.totals.df and any(
            pattern.z_score > _DECISIVE_Z_SCORE and new.design.knots[t] != old.design.knots[t]
            for t, pattern in patterns.items()
        ):  # Under normal noise, the gain has a variance of four times itself.
            return old.scale * (gain - _MIN_GAIN_Z_SCORE * math.sqrt(4 * gain) - least_gain)
    gain, squares = new.table.reduce(_sum_gains, current.losses, rival.losses)
    assured = gain - _MIN_GAIN_Z_SCORE * math.sqrt(squares) - old.scale * least_gain
    return assured if math.isfinite(assured) else -math.inf


def _compute_losses(
    family: Family, predictor: Predictor, inverse: Floats, chunks: Chunks
) -> Floats:
    """Return the leave-one-out deviance of each row of `chunks`, which may have another basis."""
    if chunks.basis is not predictor.basis or chunks.rows.cluster is not None:
        # A row's variance xᵀH⁻¹x already allows for its cluster, as if all of that were left out.
        chunks = Chunks(chunks.rows._replace(cluster=None), predictor.basis)
    losses = iterate_leave_one_out_deviances(chunks, family, predictor.coefficients, inverse)
    return np.concatenate([*losses])


def _sum_gains(chunks: Chunks, *losses: Callable[[Chunks], Floats] | Floats) -> Floats:
    """Return the sum of the falls from the first `losses` to the second, and of their squares."""
    old, new = (each(chunks) if callable(each) else each for each in losses)
    gains = old - new
    gains[np.isnan(gains)] = 0.0
    return np.array([gains.sum(), sum_products(gains, gains)])
