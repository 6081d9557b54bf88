"""Moments of the second differences of y, which tell noise from the detail of a curve."""

import math
import sys

from .._runtime.jit import inline, inner
from .._runtime.lanes import Pointer, stack_floats
from .._runtime.quantiles import select_quantile
from .likelihood import MAX_ROW_COUNT, MIN_ROW_COUNT, RESIDUAL_LAG, Series, compute_shrinkage

# Shorter blocks understate the skewness of dense peaks. In longer ones, one peak in each 100 rows
# hides much of the correlation of true AR(1) noise.
_SKEWNESS_BLOCK_SIZE = 48
_MAX_BLOCK_COUNT = MAX_ROW_COUNT // _SKEWNESS_BLOCK_SIZE
_MAX_MOMENT_RATIO = 27 / 7  # AR(1) noise approaches this as ρ → 1. A pulse of two rows has 3.
_TINY = sys.float_info.min


@inner
def estimate_noise_fraction(series: Series) -> float:
    """Return 1, less the evidence that smooth peaks cause the correlation between the rows.

    Let D and d be the second differences at lags 3 and 1. Noise gets its skewness from the steps
    between neighbours, so E D³ is at most about 4·E d²D, however skewed AR(1) noise is. Smooth
    peaks that all point one way exceed that. The moments are medians over blocks, so that a few
    peaks or outliers do not count.
    """
    count = series.row_count - 2 * RESIDUAL_LAG
    block_count = max(count // _SKEWNESS_BLOCK_SIZE, 1)
    skewnesses, step_moments = stack_floats(_MAX_BLOCK_COUNT), stack_floats(_MAX_BLOCK_COUNT)
    for k in range(block_count):
        start = RESIDUAL_LAG + k * count // block_count
        stop = RESIDUAL_LAG + (k + 1) * count // block_count
        skewnesses[k], step_moments[k] = _measure_third_moments(series.y, start, stop)
    excess = abs(select_quantile(skewnesses, block_count, 0.5, skewnesses))
    excess -= _MAX_MOMENT_RATIO * abs(select_quantile(step_moments, block_count, 0.5, step_moments))
    return 1 - compute_shrinkage(excess * abs(excess) * count / 6)  # Var(skewness) is 6/count.


@inline
def _get_difference(y: Pointer, i: int, lag: int) -> float:
    return 2 * y[i] - y[i - lag] - y[i + lag]


@inline
def _measure_third_moments(y: Pointer, start: int, stop: int) -> tuple[float, float]:
    """Return the central moments E D³ and E d²D, over the cube of the uncentred rms of D."""
    count, wide_sum, narrow_sum, squares = stop - start, 0.0, 0.0, 0.0
    for i in range(start, stop):
        wide = _get_difference(y, i, RESIDUAL_LAG)
        wide_sum, narrow_sum = wide_sum + wide, narrow_sum + _get_difference(y, i, 1)
        squares += wide * wide
    inverse_rms, cubes, products = 1 / math.sqrt(squares / count + _TINY), 0.0, 0.0
    for i in range(start, stop):
        wide = (_get_difference(y, i, RESIDUAL_LAG) - wide_sum / count) * inverse_rms
        narrow = (_get_difference(y, i, 1) - narrow_sum / count) * inverse_rms
        cubes, products = cubes + wide * wide * wide, products + narrow * narrow * wide
    return cubes / count, products / count


@inline
def measure_excess_kurtosis(series: Series) -> float:
    """The excess kurtosis of the second differences of y, or 0 if it is negative or uncertain."""
    _, y, w, n = series
    squares = fourth_powers = 0.0
    for i in range(1, n - 1):
        difference = _get_difference(y, i, 1)
        square = w[i] * difference * difference
        squares, fourth_powers = squares + square, fourth_powers + square * square
    kurtosis = (n - 2) * fourth_powers / (squares * squares)
    return kurtosis - 3 if kurtosis > 3 and n >= MIN_ROW_COUNT else 0.0


@inline
def measure_evenness(series: Series) -> float:
    """Return (mean |d|)²/mean d², for the second differences d of y.

    It is 2/π for Gaussian noise on any smooth trend, near 0 for sparse peaks, and 0.81 for a chirp.
    """
    _, y, _, n = series
    size_sum, squares = 0.0, _TINY
    for i in range(1, n - 1):
        size = abs(_get_difference(y, i, 1))
        size_sum, squares = size_sum + size, squares + size * size
    return size_sum * size_sum / (squares * (n - 2))
