"""The error that a binomial model's curves owe to the estimation of each λ.

The posterior takes λ as known. But a 0/1 outcome says so little, above all in a correlated series,
that REML often shrinks a real curve to a line, whose narrow band then misses it. So bands take the
mean squared error of the estimate over the posterior of λ:

    E[H(λ)⁻¹·φ + (β(λ) − β̂)(β(λ) − β̂)ᵀ].

That posterior is the restricted likelihood times a flat prior on the effective degrees of freedom.
Each λ varies on its own. On a weak sine, this raises the coverage from 85% to 92%. Tests leave it
out, as their null hypothesis fixes λ.
"""

import numpy as np

from ..._runtime.jit import Floats
from .identification import PenalisedFit, profile_lam
from .model import TermModel

_LAM_FACTORS = np.exp(np.arange(6, -30, -0.25))  # The posterior of log λ is wider than a step.
_MIN_VARIANCE = 1e-6  # A direction that adds less than this fraction of the largest is dropped.


def add_smoothing_factor(model: TermModel, fit: PenalisedFit) -> TermModel:
    """Return a binomial `model` with its `smoothing_factor`, and any other as it is."""
    if model.family.name != "binomial" or not model.scale > 0:
        return model
    design, size = fit.design, fit.design.transform.shape[1]
    is_fixed = np.array([*(not term.is_random for term in model.terms), True])
    transform = design.transform * is_fixed[design.term_indices[:size]]
    factors = [
        _compute_factor(fit, j, model.scale)
        for j, t in enumerate(design.parameters.lam_terms.tolist())
        if t >= 0 and is_fixed[t] and not model.terms[t].is_parametric
    ]
    if not any(factor.size for factor in factors):
        return model
    return model._replace(smoothing_factor=transform @ np.hstack(factors))


def _compute_factor(fit: PenalisedFit, lam_index: int, scale: float) -> Floats:
    """Return a factor of the mean squared error, over φ, that one λ adds to the parameters."""
    inverse, lam = fit.solution.inverse.dense, fit.lam[lam_index]
    part, t = fit.design.penalties[: len(inverse), lam_index] * lam, _LAM_FACTORS[:, None]
    if not part.any():
        return np.empty((len(inverse), 0))
    b, z, loadings, changes = profile_lam(fit, part, scale, _LAM_FACTORS)
    if fit.prior is not None:
        log_ratios = fit.prior.log_lam[lam_index] - np.log(lam * _LAM_FACTORS)
        changes += fit.prior.weights[lam_index] * np.logaddexp(0, log_ratios)
    remaining = 1 - b + t * b
    df_slopes = (t * b * (1 - b) / remaining**2).sum(axis=1)
    weights = np.exp((changes.min() - changes) / 2) * df_slopes
    if not weights.sum() > 0:
        return np.empty((len(inverse), 0))
    # With L = `loadings` and g = `gains`, H⁻¹ gains L·diag(g)·Lᵀ, and β gains L·(g·z).
    weights, gains = weights / weights.sum(), (1 - t) / remaining
    moments = np.diag(weights @ gains) + (gains * z).T * weights @ (gains * z) / scale
    variances, vectors = np.linalg.eigh(moments)
    is_kept = variances > _MIN_VARIANCE * abs(variances[-1])
    return loadings @ (vectors[:, is_kept] * np.sqrt(variances[is_kept]))
