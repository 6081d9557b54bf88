"""Quantiles of amounts, counts and proportions, from their means and variances."""

from collections.abc import Callable

import numpy as np
import scipy

from ..._runtime.jit import Floats

# A count whose mean or standard deviation exceeds this is treated as continuous.
_MAX_DISCRETE_COUNT = 1e6
_MIN_EFFECTIVE_TRIALS, _MAX_EFFECTIVE_TRIALS = 1 + 1e-9, 1e12
# A Tweedie quantile is interpolated between logs of the expected number of amounts that are this
# far apart. Beyond the maximum number, a gamma distribution of the same skewness stands in.
_LOG_RATE_STEP, _MAX_SUMMED_RATE = 1 / 64, 30.0
_AMOUNT_COUNTS = np.arange(1.0, 71.0)
_LOG_QUANTILE_RANGE, _BISECTION_COUNT = (-40.0, 20.0), 20


def compute_gamma_quantiles(
    probabilities: Floats, mean: Floats | float, relative_variance: Floats
) -> Floats:
    """Return quantiles of the gamma distribution whose variance is relative_variance·mean²."""
    shape = 1 / relative_variance.clip(1e-30, 1e30)
    return scipy.special.gammaincinv(shape, probabilities) / shape * mean


def compute_tweedie_quantiles(
    probabilities: Floats, relative_variance: Floats, power: float
) -> Floats:
    """Return quantiles of the Tweedie distribution of mean 1. `probabilities` is a column."""
    relative_variance = relative_variance.clip(1e-30, 1e30)
    rates = 1 / ((2 - power) * relative_variance)
    quantiles = compute_gamma_quantiles(probabilities, 2 / power, relative_variance * power**2 / 4)
    quantiles += 1 - 2 / power
    is_summed = (rates < _MAX_SUMMED_RATE) & (np.exp(-rates) < probabilities.max())
    if is_summed.any():
        positions = np.log(rates[is_summed]) / _LOG_RATE_STEP
        nodes = np.unique([np.floor(positions), np.ceil(positions)])
        table = _invert_tweedie(probabilities, np.exp(nodes * _LOG_RATE_STEP), power)
        quantiles[:, is_summed] = [np.interp(positions, nodes, values) for values in table]
    return np.where(np.exp(-rates) >= probabilities, 0.0, quantiles)


def _invert_tweedie(probabilities: Floats, rates: Floats, power: float) -> Floats:
    """Invert a Poisson mixture of gamma distribution functions, by bisection of the logarithm."""
    shape, j = (2 - power) / (power - 1), _AMOUNT_COUNTS
    masses = np.exp(np.outer(np.log(rates), j) - rates[:, None] - scipy.special.gammaln(j + 1))
    lower, upper = _LOG_QUANTILE_RANGE
    log_quantiles, width = np.full((len(probabilities), len(rates)), lower), upper - lower
    for _ in range(_BISECTION_COUNT):
        width /= 2
        totals = shape * rates * np.exp(log_quantiles + width)
        cdf = (masses * scipy.special.gammainc(shape * j, totals[..., None])).sum(axis=-1)
        log_quantiles += width * (np.exp(-rates) + cdf < probabilities)
    return np.exp(log_quantiles + width / 2)


def compute_count_quantiles(probabilities: Floats, mean: Floats, excess: Floats) -> Floats:
    """Return quantiles of the negative binomial distribution whose variance is mean + excess."""
    probabilities, mean, excess = np.broadcast_arrays(probabilities, mean, excess)
    with np.errstate(over="ignore"):
        quantiles = compute_gamma_quantiles(probabilities, mean, (mean + excess) / mean**2)
    discrete = (mean < _MAX_DISCRETE_COUNT) & (excess < _MAX_DISCRETE_COUNT**2)
    quantiles[discrete] = _invert_negative_binomial(
        probabilities[discrete], mean[discrete], excess[discrete]
    )
    return quantiles.round()


def _invert_negative_binomial(probabilities: Floats, mean: Floats, excess: Floats) -> Floats:
    """Invert the negative binomial's distribution function. SciPy's inverse can hang."""
    variance = mean + excess
    size = mean * (mean / excess)
    success_probability = mean / variance
    # Cantelli's inequality gives an upper bound.
    upper = np.ceil(mean + np.sqrt(variance * probabilities / (1 - probabilities)))
    return _bisect_cdf(
        lambda k: scipy.special.betainc(size, k + 1, success_probability), probabilities, upper
    )


def compute_proportion_quantiles(
    probabilities: Floats, mean: Floats, variance: Floats, trials: Floats | None
) -> Floats:
    """Return quantiles of the proportion of successes in `trials`, or of a continuous proportion.

    The variance is that of m = mean·(1 − mean)/variance independent trials. The binomial's
    distribution function is an incomplete beta function, which is taken at that m.
    """
    size = mean * (1 - mean) / variance.clip(np.finfo(float).tiny)
    size = size.clip(_MIN_EFFECTIVE_TRIALS, _MAX_EFFECTIVE_TRIALS)
    if trials is None:
        shapes = (size - 1) * np.array([mean, 1 - mean]).clip(np.finfo(float).eps)
        limits = scipy.special.betaincinv(*shapes, probabilities)
        # A limit is the end of the range if m trials would reach it often enough.
        is_at_end = np.array([1 - mean, mean]) ** size > probabilities[0]
        return np.where(is_at_end, [[0.0], [1.0]], limits)
    fraction = np.minimum(size / trials, 1.0)

    def compute_cdf(k: Floats) -> Floats:
        failures, successes = fraction * (trials - k - 0.5), fraction * (k + 0.5)
        return np.where(
            k < trials, scipy.special.betainc(failures + 0.5, successes + 0.5, 1 - mean), 1
        )

    return _bisect_cdf(compute_cdf, probabilities, trials + np.zeros((2, len(mean)))) / trials


def _bisect_cdf(cdf: Callable[[Floats], Floats], probabilities: Floats, upper: Floats) -> Floats:
    """Return the least whole numbers, from 0 to `upper`, where `cdf` reaches `probabilities`."""
    lower = np.full(upper.shape, -1.0)
    for _ in range(int(upper.max(initial=0)).bit_length() + 1):
        middle = np.ceil((lower + upper) / 2)
        is_above = cdf(middle) >= probabilities
        lower = np.where(is_above, lower, middle)
        upper = np.where(is_above, middle, upper)
    return upper + 0.0  # This turns −0 into 0.
