"""What a fit reports about its likelihood, and the classical test between two nested fits."""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.special import chdtrc, fdtrc

from .._runtime.jit import Floats


class Likelihood(NamedTuple):
    """All values are in the user's units."""

    log_likelihood: float
    deviance: float
    parameter_count: float  # This is df, plus the estimated parameters of the noise.
    scale: float  # This is φ, the expected deviance per residual degree of freedom.
    residual_df: float  # It is infinite if φ is known.
    family: str = "gaussian"
    tuned_count: float = 0.0  # This many smoothing parameters were chosen from the same rows.

    @property
    def aic(self) -> float:
        return 2 * (self.parameter_count - self.log_likelihood)


class Significance(NamedTuple):
    statistic: float
    p: float


UNTESTED = Significance(math.nan, math.nan)


def compute_gaussian_likelihood(
    residual_norm: float, w: Floats, w_unit: float, df: float
) -> Likelihood:
    """Maximise the likelihood of independent noise of variance φ/w. `residual_norm` is √Σwe²."""
    n = len(w)
    log_norm = math.log(residual_norm) if residual_norm else -math.inf
    log_likelihood = (np.log(w).sum() - n * (math.log(2 * math.pi / n) + 2 * log_norm + 1)) / 2
    deviance = residual_norm * residual_norm * w_unit
    scale = deviance / (n - df) if n > df else math.nan
    return Likelihood(float(log_likelihood), deviance, df + 1, scale, n - df)


def compute_f_test(statistic: float, df: float, residual_df: float) -> Significance:
    """Refer `statistic` to the F distribution, or to χ²/df if `residual_df` is infinite."""
    if math.isinf(residual_df):
        return Significance(statistic, float(chdtrc(df, df * statistic)))
    return Significance(statistic, float(fdtrc(df, residual_df, statistic)))


def compute_deviance_test(reduction: float, df: float, largest: Likelihood) -> Significance:
    """Test a `reduction` in the deviance on `df` degrees of freedom, as R's ``anova`` does."""
    if not df > 0:
        return UNTESTED
    df = max(df, 1.0)  # A fraction of a degree of freedom can still free one whole direction.
    with np.errstate(divide="ignore"):
        statistic = np.divide(reduction / df, largest.scale) if reduction > 0 else 0.0
    return compute_f_test(float(statistic), df, largest.residual_df)
