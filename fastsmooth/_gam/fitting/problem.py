"""Turn the sums of a working model into a REML problem for the parameters of a design."""

import numpy as np

from ..._runtime.jit import Floats
from ..design import ModelDesign
from ..families import Family
from .elimination import Quadratic, write_transformed
from .priors import compute_ridge, make_amplitude_prior
from .reml import AmplitudePrior, RemlProblem
from .rotation import CorrelatedPair
from .sums import Sums

_GRAM_ROUNDING_ERROR = 1e-12  # relative to the sums before they cancel in the eigenbasis
_NO_BLOCKS = np.empty((0, 1, 1))


def build_quadratic(design: ModelDesign, sums: Sums, beta: Floats | None = None) -> Quadratic:
    """Express the working model at `beta`, which defaults to 0, in the penalty eigenbasis."""
    transform, (column_count, size) = design.transform, design.transform.shape
    gram, cross, blocks = np.empty((size, size)), np.empty((0, size)), _NO_BLOCKS
    write_transformed(transform, sums.half_gram, 1.0, gram)
    if design.basis.eliminated_count:
        _, cross, blocks = design.basis.unpack_half_gram(sums.half_gram)
        cross = cross.dot(transform)
    magnitudes = np.sqrt(abs(sums.half_gram.diagonal()[:column_count])).dot(abs(transform))
    return Quadratic(
        np.zeros(len(design.term_indices)) if beta is None else beta,
        sums.deviance,
        design.to_eigenbasis(sums.score),
        gram,
        cross,
        blocks,
        None if sums.log_det_gradient is None else design.to_eigenbasis(sums.log_det_gradient),
        2 * _GRAM_ROUNDING_ERROR * magnitudes * magnitudes,
    )


def build_reml_problem(
    design: ModelDesign, family: Family, quadratic: Quadratic, row_count: int
) -> RemlProblem:
    """Build the REML problem for a working model, with the priors on its coefficients."""
    ridge = compute_ridge(design, family, quadratic.centre)
    # Below the rounding errors of G, a penalty would leave H indefinite, and the df negative.
    size, is_unpenalised = len(quadratic.gram), design.is_unpenalised
    ridge[:size] += quadratic.gram_errors * ~is_unpenalised[:size]
    residual_df = row_count * family.df_per_row - int(np.count_nonzero(is_unpenalised))
    # With no more rows than parameters, REML may find no noise and interpolate. A prior on φ that
    # vanishes at 0 prevents that. It costs one residual df, and fades by two rows per parameter.
    # Random effects do not count, so that their variances stay those of the analysis of variance.
    fixed_count, pairs = len(is_unpenalised), []
    for t, term in enumerate(design.terms):
        if term.is_random:
            fixed_count -= int(np.count_nonzero(design.term_indices == t))
            if term.is_correlated:
                first_index = int(design.get_lam_mask(t).argmax())
                pairs.append(CorrelatedPair(*design.get_level_layout(t), first_index))
    prior_df = min(max(2 - row_count / fixed_count, 0.0), 1.0)
    residual_df -= min(prior_df, max(residual_df, 0) / 2)
    prior = None
    if design.sparsity:
        weights, log_lam = make_amplitude_prior(design, family.dispersion or 1.0)
        prior = AmplitudePrior(design.sparsity * weights, log_lam)
    return RemlProblem(
        quadratic, design.penalties, ridge, family.dispersion, residual_df, prior, pairs
    )
