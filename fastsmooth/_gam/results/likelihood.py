"""The log likelihood of an additive model, and the number of parameters that its AIC counts.

The likelihood is that of independent rows, given the fitted effects of any random terms. If it is
only a working likelihood, for dependent rows or for a quantile, the df would understate how much
the fit gains from its own rows. Takeuchi's count replaces them: the sum over the rows of the
likelihood's curvature in η, times the variance of the fitted η. For GEE, AIC is then Pan's QIC.
"""

import math

import numpy as np

from ..._runtime.jit import Floats
from ..families import Family, Observations
from .model import TermModel


def choose_dispersion(family: Family, deviance: float, row_count: int) -> float:
    """Return the φ of the likelihood. As in R, an unknown one is the mean deviance."""
    return family.dispersion or deviance / row_count


def count_parameters(model: TermModel, information: float, dispersion: float) -> float:
    """Return the parameters of the mean and of the noise. If `information` is 0, use the df."""
    family, count = model.family, 1 + float(model.df.sum())
    if information > 0 and dispersion > 0 and model.scale > 0:
        count = information * model.scale / dispersion
    return float(count + family.parameter_count)


def sum_log_densities(rows: Observations, family: Family, eta: Floats, dispersion: float) -> float:
    """Return the log likelihood of `rows`, which is infinite for an exact fit."""
    if not dispersion > 0:
        return math.inf
    return float(family.compute_log_density(rows, eta, dispersion).sum())


def sum_information(rows: Observations, model: TermModel, eta: Floats) -> float:
    """Return Takeuchi's count for `rows`, times the dispersion of the likelihood over φ."""
    weights = model.family.compute_expected_weight(rows, eta)
    if rows.noise_scale is not None:  # The exact pinball loss is not divided by this scale.
        weights = weights * rows.noise_scale
    return float(np.sum(weights * model.compute_quadratic_forms(rows.x, model.covariance)))


def compute_quantile_log_likelihood(w: Floats, mean_loss: float, quantile: float) -> float:
    """Maximise the asymmetric Laplace likelihood over its scale, which is then the `mean_loss`."""
    if not mean_loss > 0:
        return math.inf
    return float(np.log(w).sum() + len(w) * (math.log(quantile * (1 - quantile) / mean_loss) - 1))
