"""Randomised quantile residuals, which are standard normal if y follows the family.

Each is Φ⁻¹(u), where u is uniform between P(Y < y) and P(Y ≤ y). The distribution of Y has a given
mean and variance, as in the family's prediction intervals.

References
----------
Dunn, P. K. and Smyth, G. K. (1996). Randomized quantile residuals. Journal of Computational and
Graphical Statistics 5.
"""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..families import Family

_MIN_TAIL, _MIN_MEAN, _MIN_PRECISION = 1e-15, 1e-100, 0.01
_MAX_TWEEDIE_RATE = 8
_MIN_RELATIVE_EXCESS = 1e-8  # A negative binomial needs a variance above its mean.


def compute_count_cdf(count: Floats, mean: Floats, variance: Floats) -> Floats:
    """Return P(Y ≤ count) for the negative binomial, which is Poisson's at the least variance."""
    excess = np.maximum(variance / mean.clip(_MIN_MEAN) - 1, _MIN_RELATIVE_EXCESS)
    cdf = scipy.special.betainc(mean / excess, count.clip(0) + 1, 1 / (1 + excess))
    return np.where(count < 0, 0.0, cdf)


def _compute_success_cdf(count: Floats, trials: Floats, mu: Floats, variance: Floats) -> Floats:
    """Return P(Y ≤ count), where the proportion has the `variance` of fewer independent trials."""
    fraction = (mu * (1 - mu) / variance).clip(1, trials) / trials
    middle = count.clip(0, trials - 1) + 0.5
    cdf = scipy.special.betainc(fraction * (trials - middle) + 0.5, fraction * middle + 0.5, 1 - mu)
    return np.where(count < 0, 0.0, np.where(count < trials, cdf, 1.0))


def _compute_gamma_cdf(y: Floats, mu: Floats, variance: Floats) -> Floats:
    return scipy.special.gammainc(mu**2 / variance, y * mu / variance)


def _compute_tweedie_cdf(y: Floats, mu: Floats, variance: Floats, power: float) -> Floats:
    """Sum over the Poisson number of gamma amounts. A sum of many is itself nearly gamma."""
    rates, cdf = mu**2 / ((2 - power) * variance), _compute_gamma_cdf(y, mu, variance)
    is_small = rates < _MAX_TWEEDIE_RATE
    rates, shape = rates[is_small], (2 - power) / (power - 1)
    scaled_y, probabilities = y[is_small] / mu[is_small] * rates * shape, np.exp(-rates)
    total = probabilities.copy()
    for count in range(1, 4 * _MAX_TWEEDIE_RATE):
        probabilities *= rates / count
        total += probabilities * scipy.special.gammainc(count * shape, scaled_y)
    cdf[is_small] = total
    return cdf


def _compute_cdf_limits(
    family: Any, y: Floats, mu: Floats, variance: Floats, trials: Floats
) -> Sequence[Floats] | Floats | None:
    """Return P(Y < y) and P(Y ≤ y), or None for a quasi-likelihood."""
    if family.name == "student_t":
        return [
            scipy.special.stdtr(family.df, (y - mu) / np.sqrt(variance * family.deviance_unit))
        ] * 2
    mu = mu.clip(_MIN_MEAN)
    if family.name == "gamma":
        return [_compute_gamma_cdf(y, mu, variance)] * 2
    if family.name == "tweedie":
        cdf = _compute_tweedie_cdf(y, mu, variance, family.power)
        return [cdf * (y > 0), cdf]
    if family.name == "beta":  # A 0 or a 1 stands for anything within the margin of it.
        precision = (mu * (1 - mu) / variance - 1).clip(_MIN_PRECISION)
        ends = np.array([y.clip(0, 1 - family.margin), y.clip(family.margin, 1)])
        return scipy.special.betainc(precision * mu, precision * (1 - mu).clip(_MIN_MEAN), ends)
    if not family.is_discrete or family.response_type == "amounts":
        return None
    counts = np.rint(y * trials) - [[1], [0]]
    if family.name == "binomial":
        return _compute_success_cdf(counts, np.rint(trials).clip(1), mu, variance)
    return compute_count_cdf(counts, trials * mu, trials**2 * variance)


def compute_quantile_residuals(
    family: Family, y: Floats, mu: Floats, variance: Floats, trials: Floats
) -> Floats | None:
    """Return the residuals, or None if the family gives y no distribution."""
    if (limits := _compute_cdf_limits(family, y, mu, variance, trials)) is None:
        return None
    lower, upper = limits
    # The seed is fixed by y. With one seed for all data, an extreme draw would always recur.
    rng = np.random.default_rng(zlib.crc32(y.tobytes()))
    u = lower + rng.random(len(y)) * (upper - lower)
    return scipy.special.ndtri(u.clip(_MIN_TAIL, 1 - _MIN_TAIL))
