"""Priors on the unpenalised coefficients of a discrete family, for data with few events.

With few events for each coefficient, maximum likelihood overstates the slopes, and under separation
it has no finite solution. Each prior here fades as the information ΣW grows, and is exactly flat
from a fixed amount on, so that well-determined fits are those of maximum likelihood. For counts, ΣW
is the expected number of events; for binary outcomes, it is Σμ(1 − μ).

Slopes, including the linear part of each smooth term, have a Student's t prior whose scale is
estimated. Its heavy tails leave a strong effect almost unshrunk, so that the effect does not leak
into correlated columns and their tests.

A smooth term's amplitude has a prior too, which is almost flat at ordinary sizes. It makes a steep
line between separated classes more probable than a steep curve, which could turn back.

A cell is a level of a factor, or one value of a two-valued column. With information m, it has a log
prior of slope (1 − m/M)₊² in log m. That adds up to one pseudo-event, as Firth's (1993) correction
adds a half. A cell without events then has about its median-unbiased estimate, and finite limits.
"""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..design import ModelDesign
from ..families import Family, Observations
from ..rows.table import RowTable
from .reml import AmplitudePrior, Solution
from .sums import Chunks, Sums, add_offset

_PENALISED_RIDGE_FRACTION = 1e-3
# This is the usual rule of ten events for each variable.
_SUFFICIENT_INFORMATION_PER_SLOPE = 10.0
# A row beyond the number of unpenalised coefficients counts as at most this many events.
_MAX_INFORMATION_PER_ROW = 3.0
_PRIOR_DF = 3.0
# The prior's variance is at least this, in η between the quartiles of x. A smaller one would give
# an ordinary effect among many null ones an interval that misses it: among ten collinear
# columns, a 95% interval covered 89% with a floor of 1, 91% with this one and 94% with 2.5. Higher
# floors predict worse on most real tables.
_MIN_PRIOR_VARIANCE = 1.25
_SCALE_ITERATIONS = 3
# A curve's prior amplitude in η is penalised beyond this scale. The weight exceeds _PRIOR_DF, so
# that a steep line is more probable than a steep curve.
_AMPLITUDE_SCALE = 10.0
_AMPLITUDE_WEIGHT = 2 * _PRIOR_DF
# This is M for a large cell. Counts of 0, 1 and 2 are then fitted as 0.63, 1.31 and 2.09, and the
# first has a 95% upper limit of 4.6, where the exact one is 3.7.
_SUFFICIENT_CELL_INFORMATION = 3.0


def compute_sparsity(design: ModelDesign, sums: Sums, scale: float, row_count: int) -> float:
    """Return the weight of the slopes' prior: 1 without information, and 0 with enough."""
    intercept, free_count = design.intercept_column, int(np.count_nonzero(design.is_unpenalised))
    information = 2 * sums.half_gram.item(intercept, intercept) / scale
    information = min(information, _MAX_INFORMATION_PER_ROW * max(row_count - free_count, 0))
    sufficient_count = information / _SUFFICIENT_INFORMATION_PER_SLOPE
    if sufficient_count >= free_count:  # This test is the faster.
        return 0.0
    return max(1 - sufficient_count / max(int(np.count_nonzero(design.is_slope)), 1), 0.0) ** 2


def compute_ridge(design: ModelDesign, family: Family, beta: Floats) -> Floats:
    """Return each coefficient's prior precision times φ, apart from the smoothing penalties.

    The family's weak prior has heavy tails, so its precision falls as the coefficients `beta` grow.
    Otherwise it would limit a line between separated classes, and a curve would replace the line.
    """
    if not family.ridge:
        return np.zeros(len(beta))
    # Penalised coefficients and the intercept, which may be far from 0, get a far weaker prior.
    # They need one only where y is almost constant.
    weaker = 1 / (1 / (_PENALISED_RIDGE_FRACTION * family.ridge) + float(beta.dot(beta)))
    ridge = np.where(design.is_unpenalised, 1 / (1 / family.ridge + beta * beta), weaker)
    ridge[0] = weaker
    if design.slope_precisions is not None:
        ridge[design.is_slope] += design.slope_precisions
    return ridge


def estimate_slope_precisions(design: ModelDesign, solution: Solution, scale: float) -> Floats:
    """Return each slope's prior precision times φ, by one step of expectation maximisation.

    A t distribution is a normal one with a random precision. Given E β², that precision has the
    mean (ν + 1)/(ν·τ² + E β²). The scale τ² is the slopes' mean square for each degree of freedom
    (MacKay 1992), with the same weights.
    """
    slopes = design.is_slope.nonzero()[0]
    squares, variances = solution.beta[slopes] ** 2, solution.inverse.compute_diagonal()[slopes]
    df = max(len(slopes) - float(variances.dot(solution.penalty[slopes])), 1.0)
    # The slopes of one term share a precision, so that a rotation of its columns changes nothing.
    terms = design.term_indices[slopes]
    totals = np.bincount(terms, squares + scale * variances)
    posterior_squares = totals[terms] / np.bincount(terms)[terms]
    variance = _MIN_PRIOR_VARIANCE
    for _ in range(_SCALE_ITERATIONS):
        precisions = (_PRIOR_DF + 1) / (_PRIOR_DF * variance + posterior_squares)
        variance = _MIN_PRIOR_VARIANCE + variance * float(precisions.dot(squares)) / df
    return scale * (_PRIOR_DF + 1) / (_PRIOR_DF * variance + posterior_squares)


def make_amplitude_prior(design: ModelDesign, scale: float) -> AmplitudePrior:
    """Return the prior on the λ of the smooth terms, at its full weight."""
    variances = design.parameters.curve_variances
    is_smooth = variances > 0
    log_lam = np.log((variances + ~is_smooth) * (scale / _AMPLITUDE_SCALE**2))
    return AmplitudePrior(np.where(is_smooth, _AMPLITUDE_WEIGHT, 0.0), log_lam)


class CellPrior(NamedTuple):
    """The cells' prior near some coefficients of X, on the scale of the deviance."""

    penalty: float  # −2φ times the log prior
    score: Floats | float  # −½ times its gradient
    half_gram: Floats | float  # ½ times its Gauss-Newton Hessian, in the layout of `Sums`

    def add_to(self, sums: Sums) -> Sums:
        if not self.penalty:
            return sums
        return sums._replace(
            score=sums.score + self.score, half_gram=sums.half_gram + self.half_gram
        )


FLAT_PRIOR = CellPrior(0.0, 0.0, 0.0)


def expand_cell_prior(
    design: ModelDesign,
    family: Family,
    table: RowTable,
    coefficients: Floats,
    sums: Sums,
) -> CellPrior:
    """Expand the prior at `coefficients`, whose `sums` are given. Sparse cells cost one pass."""
    if design.cells is None or not family.has_sparse_priors:
        return FLAT_PRIOR
    scale = family.dispersion or 1.0  # It must not change while PIRLS compares penalties.
    size, intercept = design.basis.dense_count, design.intercept_column
    weight_sums = sums.half_gram[intercept, :size] + sums.half_gram[:size, intercept]
    information = design.sum_cells(weight_sums) / scale
    if not information.min() < _SUFFICIENT_CELL_INFORMATION:
        return FLAT_PRIOR
    cell_sums = table.reduce(_accumulate_cell_sums, family, coefficients)
    sufficient = _compute_sufficient_information(design, family, cell_sums, scale)
    is_sparse = (information > 0) & (information < sufficient)
    information, sufficient = information[is_sparse], sufficient[is_sparse]
    deficit = 1 - information / sufficient

    # Row j of `gradients` is the gradient of log mⱼ.
    products = cell_sums.half_gram[:, :size].T.copy()
    products[:, :size] += cell_sums.half_gram[:size, :size]
    gradients = design.sum_cells(products)[is_sparse] / (scale * information[:, None])
    score = scale * deficit**2 @ gradients
    # The Hessian omits the eliminated levels, whose block must stay block-diagonal.
    half_gram, dense = np.zeros_like(sums.half_gram), gradients[:, :size]
    half_gram[:size, :size] = dense.T * (scale * deficit * (1 - deficit)) @ dense
    log_prior = np.log(information / sufficient) + deficit + deficit**2 / 2
    return CellPrior(-2 * scale * float(log_prior.sum()), score, half_gram)


def compute_response_shift(
    design: ModelDesign, family: Family, sums: CellTotals, scale: float
) -> Floats | None:
    """Return the cells' prior as coefficients a of X, or None if no cell is sparse.

    Adding Xa·d(log W)/dη to the working response adds the prior's score to the working model.
    """
    assert design.cells is not None
    information = design.sum_cells(sums.information) / scale
    sufficient = _compute_sufficient_information(design, family, sums, scale)
    if not (is_sparse := (information > 0) & (information < sufficient)).any():
        return None
    information, sufficient = information[is_sparse], sufficient[is_sparse]
    shifts = (1 - information / sufficient) ** 2 / information
    columns, slopes, constants = design.cells
    coefficients = np.zeros(design.basis.size)
    np.add.at(coefficients, columns[is_sparse], slopes[is_sparse] * shifts)
    coefficients[design.intercept_column] += constants[is_sparse] @ shifts
    return coefficients


def _compute_sufficient_information(
    design: ModelDesign, family: Family, sums: _CellSums | CellTotals, scale: float
) -> Floats:
    """Return M for each cell.

    M is below a cell's information at the pooled mean, so that a cell with few rows is never moved
    past that mean. Firth's correction would move it towards a probability of one half.
    """
    with np.errstate(divide="ignore"):  # If every y is 0, no cell is sparser than the rest.
        pooled_eta = family.link.compute_eta(np.array([sums.observed / sums.weight_sum]))
    pooled_row = Observations(pooled_eta[:, None], pooled_eta, np.array([sums.weight_sum]))
    pooled = family.compute_expected_weight(pooled_row, pooled_eta) / scale
    pooled = pooled * design.sum_cells(sums.exposures) / sums.exposures[design.intercept_column]
    return pooled / (1 + pooled / _SUFFICIENT_CELL_INFORMATION)


class CellTotals(NamedTuple):
    """The sums over the rows that `compute_response_shift` needs."""

    information: Floats  # XᵀW·1
    exposures: Floats  # Xᵀ(w·exp(offset))
    weight_sum: float
    observed: float  # Σwy


class _CellSums(NamedTuple):
    half_gram: Floats  # as in `Sums`, with dW/dη in place of W
    exposures: Floats  # Xᵀ(w·exp(offset))
    weight_sum: float
    observed: float  # Σwy


def _accumulate_cell_sums(chunks: Chunks, family: Family, coefficients: Floats) -> _CellSums:
    half_gram = chunks.allocate_gram()
    exposures = chunks.allocate_sums()
    for matrix, chunk in chunks:
        working = family.compute_working_values(
            chunk, add_offset(matrix.multiply_vector(coefficients), chunk)
        )
        if working.weight_derivative is not None:
            matrix.add_half_gram(working.weight_derivative, half_gram)
        offset = add_offset(np.zeros(len(chunk.y)), chunk)
        matrix.add_projection(chunk.w * family.link.compute_mean(offset), exposures)
    w, y = chunks.rows.w, chunks.rows.y
    return _CellSums(half_gram.sum(axis=0), exposures.sum(axis=0), w.sum(), (w * y).sum())
