"""The test of a smoother against a smaller fit, under uneven and correlated noise.

Let S₀(ρ) and S₁(ρ) be the two fits' sums of squared residuals, after whitening for AR(1) noise. If
the smaller fit is right, S₀ − S₁ on ν degrees of freedom and S₁ on ν₁ estimate the same variance.
At a known ρ, their ratio is the classical F. But a bend looks like correlation in the smaller fit's
residuals, and the smoother hides correlation in its own, so neither gives a fair estimate of ρ.

So each hypothesis gets its own best ρ. Twice their negative log likelihoods are

    one variance:   (ν + ν₁)·log(S₀/(ν + ν₁))
    two variances:  ν·log((S₀ − S₁)/ν) + ν₁·log(S₁/ν₁)

and the statistic is the F that would give the same difference between their minima at a known ρ.
"""

import math
from typing import NamedTuple

import numpy as np
lazy from scipy.fft import dct, idct
lazy from scipy.optimize import brentq

from .._results.likelihood import UNTESTED, Significance, compute_f_test
from .._runtime.jit import Floats

# A smoother H reduces the sum of squares by tr(2H − HᵀH). That is 1.25 times its df for a cubic
# spline, and 1.29 times for the Gaussian kernel; the factor falls to 1 at interpolation.
_EXCESS_DF_FRACTION = 0.3
# A short random walk and a real bend look alike, so n(1 − ρ)/(1 + ρ) is kept above this.
_MIN_EFFECTIVE_SIZE = 10.0
# Nor may atanh ρ exceed the smoother's estimate by more than this over √n. Without that limit,
# sin³(2πx³) on 200 rows passes for a random walk.
_CORRELATION_MARGIN = 8.0
_MIN_SPLIT_DF, _LOW_FREQUENCY_FRACTION = 8.0, 0.25  # From this ν, this part gets its own test.
_CORRELATION_COUNT = 200  # The likelihoods are profiled over this many values of ρ.
_MAX_LOG_STATISTIC = 600.0  # A larger statistic would overflow.


class Comparison(NamedTuple):
    """Two fits to the same rows."""

    residuals: Floats  # This is (2, n): each fit's, times √w, with the smaller fit first.
    row_count: int  # This is the number of rows that are not duplicates.
    smaller_df: float
    df: float
    tuned_count: float  # Each smoothing parameter chosen from the rows counts as one more df.
    variances: Floats  # These are local estimates for the weighted residuals.
    leverage: Floats  # This is the smoother's, at the same rows as `variances`.
    correlation: float | None  # It is None if it is unknown.
    estimated_correlation: float


def compute_smoother_test(comparison: Comparison) -> Significance:
    """Return the F statistic and its p-value."""
    n = comparison.row_count
    gained_df = comparison.df - comparison.smaller_df
    gained_df *= 1 + _EXCESS_DF_FRACTION * (1 - comparison.df / n)
    df = max(gained_df + comparison.tuned_count, 1.0)
    result = _test_gain(comparison, df)
    if df < _MIN_SPLIT_DF or comparison.correlation is not None or math.isnan(result.p):
        return result
    # A strong, simple bend puts its gain into few of the ν directions, which one variance for all
    # of them fits no better than a random walk does. So the lowest frequencies are tested too.
    count, null_residuals = math.ceil(_LOW_FREQUENCY_FRACTION * df), comparison.residuals[0]
    coefficients = dct(null_residuals, norm="ortho")
    coefficients[: count + int(comparison.smaller_df)] = 0.0
    residuals = np.array([null_residuals, idct(coefficients, norm="ortho")])
    statistic, p = min(
        result, _test_gain(comparison._replace(residuals=residuals), count), key=lambda test: test.p
    )
    return Significance(statistic, min(2 * p, 1.0))


def _test_gain(comparison: Comparison, df: float) -> Significance:
    """Test the reduction in the sum of squares, on `df` degrees of freedom."""
    n = comparison.row_count
    residual_df = n - comparison.smaller_df - df
    if not residual_df > 0:
        return UNTESTED

    # Uneven noise scales each sum of squares, and reduces its df as in Satterthwaite's formula.
    variances = comparison.variances
    mean, dispersion = _measure_variances(variances, comparison.leverage)
    residual_mean, residual_dispersion = _measure_variances(variances, np.ones(len(variances)))
    correlations = _list_correlations(comparison)
    null_squares, squares = (_sum_whitened_squares(e, correlations) for e in comparison.residuals)
    gains = (null_squares - squares).clip(0) / (df * mean / residual_mean)
    df, remainders = max(df / dispersion, 1.0), squares / residual_df
    residual_df /= residual_dispersion
    if not gains.any():
        return Significance(0.0, 1.0)
    if not remainders.all():
        return Significance(math.inf, 0.0)

    # The smaller fit removes the lowest frequencies, whose variance leaves the likelihood (REML).
    frequency = math.pi * comparison.smaller_df / n
    spectrum = (1 - correlations) ** 2 + correlations * frequency**2 / 3
    pooled = (df * gains + residual_df * remainders) / (df + residual_df)
    null_losses = (df + residual_df) * np.log(pooled) + comparison.smaller_df * np.log(spectrum)
    ratios = gains / remainders
    losses = null_losses - _compute_likelihood_ratio(np.maximum(ratios, 1), df, residual_df)
    statistic = ratios[null_losses.argmin()]
    if (target := null_losses.min() - losses.min()) > 0:

        def compute_excess(log_ratio: float) -> float:
            return _compute_likelihood_ratio(np.exp(log_ratio), df, residual_df) - target

        statistic = math.exp(brentq(compute_excess, 0, _MAX_LOG_STATISTIC))
    return compute_f_test(float(statistic), df, residual_df)


def _compute_likelihood_ratio(statistic: Floats, df: float, residual_df: float) -> Floats:
    """Return twice the log likelihood ratio of two variances to one, given the F `statistic`."""
    total_df = df + residual_df
    return total_df * np.log1p(df / total_df * (statistic - 1)) - df * np.log(statistic)


def _measure_variances(variances: Floats, weights: Floats) -> tuple[float, float]:
    """Return the weighted mean of `variances`, and their mean square over its square."""
    mean = float(np.average(variances, weights=weights))
    if not mean > 0:
        return 1.0, 1.0
    return mean, float(np.average((variances / mean) ** 2, weights=weights))


def _list_correlations(comparison: Comparison) -> Floats:
    """Return the values of ρ to consider, evenly spaced in log((1 + ρ)/(1 − ρ))."""
    if comparison.correlation is not None:
        return np.array([comparison.correlation])
    n = comparison.row_count
    limit = min(
        max(math.log(n / _MIN_EFFECTIVE_SIZE), 0.0) / 2,
        math.atanh(comparison.estimated_correlation) + _CORRELATION_MARGIN / math.sqrt(n),
    )
    return np.tanh(np.linspace(0, limit, _CORRELATION_COUNT))


def _sum_whitened_squares(e: Floats, rho: Floats) -> Floats:
    """Return (1 − ρ²)e₁² + Σ(eᵢ − ρeᵢ₋₁)² for each ρ, as terms that cannot cancel."""
    steps, end_squares = np.diff(e), e[0] ** 2 + e[-1] ** 2
    return (1 - rho) ** 2 * (e @ e) + rho * (steps @ steps + (1 - rho) * end_squares)
