"""Keep the default choice from jumping when the score is flat, or has two minima of equal depth.

One more row can then move the minimum from 3 df to 100. A mean over the candidates moves smoothly:

    weight = (loss / min(loss)) ** (-row_count / temperature)
    mean_df = exp(∫ weight · log(df) d log(df) / ∫ weight d log(df))

The minimum stands if its df is within limits close to that mean, as it is wherever the data are
clear. A df beyond a limit is reflected in that limit, on a log scale, but no further than the mean.
So the choice is continuous, and is the same whichever of two distant minima is the lower.
"""

import math
from typing import Any

import numpy as np

from .._runtime.jit import inner
from .criteria import compute_penalty_ramp

# A likelihood would have a temperature of 2. But the score is itself an estimate, which one row of
# a real series moves by several units. At 2, df jumps in more of those series.
_TEMPERATURE = 12.0
# The limits are this factor from the mean. The lower one is lower by one more df, so that pure
# noise still gets the smoothest fit.
_MAX_DF_RATIO, _DF_ALLOWANCE = 1.3, 1.0
# A weighted mean has plain LOOCV on independent noise. It is averaged in full once the noise has
# this correlation, or a cycle has this fraction of its standard deviation.
_FULL_DEPENDENCE = 0.2
_NEGLIGIBLE_LOG_WEIGHT = -100.0


@inner
def find_stable_position(curve: Any, candidates: Any, count: int, best: int) -> float:
    """Return the `neg_log_bandwidth` that replaces the minimum at `best`, or NaN if that stands.

    The first `count` of the `candidates`, which are records of `step`, run from smooth to rough.
    """
    min_loss, df = candidates[best].loss, candidates[best].df
    floor = max(curve.score_rounding, curve.rounding_variance) * (1 + 1e-9)
    cycle_fraction = curve.cycle_variance / (curve.cycle_variance + curve.innovation_variance)
    dependence = curve.selection_correlation + (cycle_fraction**0.5 if cycle_fraction > 0 else 0)
    strength = 1.0 if curve.df_penalty else min(dependence / _FULL_DEPENDENCE, 1.0)
    strength *= compute_penalty_ramp(curve.row_count)
    if not (strength > 0 and floor < min_loss < np.inf):
        return np.nan
    # Under heavy tails a few rows decide the score, and the standard error of a mean of squares is
    # this many times that of Gaussian noise.
    temperature = _TEMPERATURE * strength * math.sqrt(1 + curve.excess_kurtosis / 2)
    mean_df = _compute_mean_df(candidates, count, min_loss, -curve.row_count / temperature)
    low, high = mean_df / _MAX_DF_RATIO - _DF_ALLOWANCE, mean_df * _MAX_DF_RATIO
    if not (df < low or df > high):
        return np.nan
    limit = min(max(df, low), high)
    reflected = limit * limit / df
    chosen_df = min(reflected, mean_df) if df < low else max(reflected, mean_df)
    return _interpolate_position(candidates, count, chosen_df)


@inner
def _compute_mean_df(candidates: Any, count: int, min_loss: float, exponent: float) -> float:
    """Integrate exactly, with the log of the weight linear in log df between two candidates."""
    integral = moment = 0.0
    for j in range(1, count):
        smooth, rough = candidates[j - 1], candidates[j]
        if not (max(smooth.loss, rough.loss) < np.inf and rough.df > smooth.df > 0):
            continue
        start, width = math.log(smooth.df), math.log(rough.df / smooth.df)
        left = max(exponent * math.log(smooth.loss / min_loss), _NEGLIGIBLE_LOG_WEIGHT)
        right = max(exponent * math.log(rough.loss / min_loss), _NEGLIGIBLE_LOG_WEIGHT)
        rise = right - left if abs(right - left) > 1e-4 else 1e-4
        area = width * math.exp(left) * math.expm1(rise) / rise
        centroid = -1 / math.expm1(-rise) - 1 / rise
        integral, moment = integral + area, moment + area * (start + width * centroid)
    return math.exp(moment / integral)


@inner
def _interpolate_position(candidates: Any, count: int, df: float) -> float:
    """The position with about this df, between two candidates that have a score; else NaN."""
    for j in range(1, count):
        smooth, rough = candidates[j - 1], candidates[j]
        if smooth.df < df <= rough.df and max(smooth.loss, rough.loss) < np.inf:
            fraction = math.log(df / smooth.df) / math.log(rough.df / smooth.df)
            width = rough.neg_log_bandwidth - smooth.neg_log_bandwidth
            return smooth.neg_log_bandwidth + fraction * width
    return np.nan
