"""The likelihood of AR(1) noise that is present everywhere, whatever the curve does locally.

The unique x of a curve are cut into blocks. In each block y = f + u, where f is an integrated
Wiener process of roughness q, which is the model behind the smoothing spline. The noise is
uᵢ = ρ·uᵢ₋₁ + eᵢ, with Var eᵢ = σ²/wᵢ. All blocks share ρ and σ², but each has its own q:

    likelihood(ρ, σ²) = Π over blocks of Σ over q of prior(q) · REML(block | q, ρ, σ²)

A peak, a step or a chirp is therefore explained by the q of its own blocks, and is no evidence for
ρ. A Kalman filter on (f, f′) gives REML for eight values of q at once, and EM finds σ².

The likelihood of ρ is often flat, or has one maximum at 0 and another near 1. The estimate is
therefore its mean over a grid of ρ, which moves continuously with the data where a maximum jumps.
"""

import math
from typing import NamedTuple

import numpy as np

from .._runtime.jit import inline, inner
from .._runtime.lanes import (
    WIDTH,
    Pointer,
    exp2,
    lane_indices,
    load,
    pointer,
    reduce_min,
    reduce_sum,
    splat,
    sqrt,
    stack_floats,
    store,
    where,
)

# Blocks of 48 rows take 38% of stepped curves for correlated noise, and blocks of 24 take 2%.
BLOCK_SIZE = 24
MIN_ROW_COUNT = BLOCK_SIZE + BLOCK_SIZE // 2  # Noise that is everywhere needs two blocks to show.
MAX_ROW_COUNT = 160 * BLOCK_SIZE  # This many rows give the correlation to about 0.02.
# An estimate is 0 up to this likelihood-ratio statistic, which independent noise exceeds in about
# 1% of samples. See `compute_shrinkage`.
MIN_EVIDENCE = 5.0
# This much more evidence keeps 63% of an estimate. At 10, df jumps in more of the real series.
_EVIDENCE_SCALE = 16.0
# Selection is sensitive to the correlation, and needs an estimate that grows slowly with its
# evidence. A band needs one that is not too low, so it takes the whole estimate from this shrinkage
# on. With selection's estimate, a 95% band on 80 rows of AR(1) 0.6 noise covers 85%.
_FULL_BAND_SHRINKAGE = 0.1
# The values of q, in units of σ² and of the block's spacing, run from a line to interpolation.
_ROUGHNESS = np.array([1e-7, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 30.0, 1e4])
# With half of the prior on the line, and not an eighth, ρ is almost unbiased. With nine tenths,
# chirps are taken for correlated noise.
_PRIOR = np.array([7.0, 1, 1, 1, 1, 1, 1, 1])
_FIRST_ROUGH_INDEX = 5  # From this q on, the curve changes more than the noise from row to row.
_CORRELATIONS = np.array([0.0, 0.15, 0.3, 0.45, 0.6, 0.73, 0.84, 0.92])
MAX_CORRELATION = _CORRELATIONS.item(-1)  # A block cannot tell a higher one from its curve.
# The mean over the grid takes the likelihood to the power 1/(2 + n/200). The first term allows for
# noise that is not AR(1), and the second keeps the peak of a long curve as wide as the grid's step.
_MIN_TEMPERATURE, _ROWS_PER_TEMPERATURE = 2.0, 200.0
RESIDUAL_LAG = 3  # At this lag, the second differences at neighbouring rows share no row.
_DIFFUSE_VARIANCE = 1e7  # The prior variance of a block's slope.
_MAX_EM_ITERATIONS = 30
_EM_TOLERANCE = 0.05  # EM stops when its step is worth less than this in log likelihood.
_WORKSPACE_SIZE = 2 * WIDTH * MAX_ROW_COUNT // BLOCK_SIZE
# These are the offsets in a row's gains, which have one lane for each q, or else a scalar.
_INVERSE, _F_GAIN, _G_GAIN, _PRODUCT, _GAP, _LAG_COEFFICIENT = range(0, 6 * WIDTH, WIDTH)
_GAINS_STRIDE = 6 * WIDTH
_GAINS_SIZE = _GAINS_STRIDE * MIN_ROW_COUNT
_GAP_TOLERANCE = 1e-9  # Gaps this close, relatively, differ only by rounding.


class Series(NamedTuple):
    """Pointers to the rows of one curve."""

    x: Pointer
    y: Pointer
    w: Pointer
    row_count: int


class Ar1Estimate(NamedTuple):
    correlation: float  # ρ, shrunk towards 0 as selection needs it
    band_correlation: float  # ρ, shrunk less
    innovation_variance: float  # σ²
    rough_fraction: float  # The fraction of σ² that comes from blocks whose curve hides the noise


class _Likelihood(NamedTuple):
    """The likelihood of one ρ, maximised over σ²."""

    value: float  # Twice its logarithm, less a constant
    innovation_variance: float
    rough_fraction: float


@inline
def compute_shrinkage(statistic: float) -> float:
    """The fraction to keep of an estimate that has this χ² statistic against 0.

    A test would switch the estimate on at full size. This fraction rises continuously from 0 to 1.
    """
    excess = statistic - MIN_EVIDENCE
    return -math.expm1(-excess / _EVIDENCE_SCALE) if excess > 0 else 0.0


@inline
def compute_fade(value: float, limits: tuple[float, float]) -> float:
    """Return 1 up to the lower limit and 0 from the upper one, and interpolate between them."""
    return min(max((limits[1] - value) / (limits[1] - limits[0]), 0.0), 1.0)


@inline
def slice_series(series: Series, index: int, count: int) -> Series:
    """Return the part with this `index`, of `count` consecutive parts of nearly equal length."""
    x, y, w, n = series
    start, stop = index * n // count, (index + 1) * n // count
    return Series(pointer(x, start), pointer(y, start), pointer(w, start), stop - start)


@inner
def fit_ar1(series: Series, is_predictable: bool, noise_fraction: float) -> Ar1Estimate:
    """Average the estimates over the grid of ρ, and shrink them towards those at ρ = 0.

    The series has no tied x, and at most `MAX_ROW_COUNT` rows. Unless it `is_predictable`, the grid
    ends at the first ρ that is less likely than 0. `noise_fraction` shrinks the estimates further.

    A series of under `MIN_ROW_COUNT` rows gets only a variance, and one under half a block none.
    """
    n = series.row_count
    if n < BLOCK_SIZE // 2:
        return Ar1Estimate(0.0, 0.0, 0.0, 0.0)
    null = current = _maximise_over_variance(series, 0.0, 0.0)
    temperature = _MIN_TEMPERATURE + n / _ROWS_PER_TEMPERATURE
    evidence, weight_sum, rho_sum, variance_sum, rough_sum = 0.0, 1.0, 0.0, 0.0, 0.0
    for k in range(1, len(_CORRELATIONS) if n >= MIN_ROW_COUNT else 0):
        current = _maximise_over_variance(series, _CORRELATIONS[k], current.innovation_variance)
        statistic = current.value - null.value
        if not statistic > -np.inf or (statistic < 0 and not is_predictable):
            break
        # The weights are relative to the largest so far, so that they cannot overflow.
        previous_evidence, evidence = evidence, max(evidence, statistic)
        decay = math.exp((previous_evidence - evidence) / (2 * temperature))
        weight = math.exp((statistic - evidence) / (2 * temperature))
        weight_sum = decay * weight_sum + weight
        rho_sum = decay * rho_sum + weight * _CORRELATIONS[k]
        variance_change = current.innovation_variance - null.innovation_variance
        variance_sum = decay * variance_sum + weight * variance_change
        rough_sum = decay * rough_sum + weight * (current.rough_fraction - null.rough_fraction)
    if evidence <= MIN_EVIDENCE:
        return Ar1Estimate(0.0, 0.0, null.innovation_variance, null.rough_fraction)

    band_kept = noise_fraction * min(compute_shrinkage(evidence) / _FULL_BAND_SHRINKAGE, 1.0)
    kept = noise_fraction * compute_shrinkage(evidence * _estimate_effective_fraction(series))
    return Ar1Estimate(
        kept * rho_sum / weight_sum,
        band_kept * rho_sum / weight_sum,
        null.innovation_variance + kept * variance_sum / weight_sum,
        null.rough_fraction + band_kept * rough_sum / weight_sum,
    )


@inner
def _estimate_effective_fraction(series: Series) -> float:
    """The fraction of the rows that in effect carry the evidence for ρ, as a sandwich estimate.

    With p the product of neighbouring residuals e, Gaussian noise has E p² = (E e²)² + 2(E p)². A
    few peaks or a burst raise the left side far more than the right, but a lone outlier does not.
    """
    _, y, w, n = series
    squares = products = product_squares = previous = 0.0
    for i in range(RESIDUAL_LAG, n - RESIDUAL_LAG):
        residual = (2 * y[i] - y[i - RESIDUAL_LAG] - y[i + RESIDUAL_LAG]) * math.sqrt(w[i])
        product, previous = residual * previous, residual
        squares, products = squares + residual * residual, products + product
        product_squares += product * product
    expected = (squares * squares + 2 * products * products) / (n - 2 * RESIDUAL_LAG)
    return expected / product_squares if product_squares > expected else 1.0


@inner
def _maximise_over_variance(series: Series, rho: float, initial_variance: float) -> _Likelihood:
    """Filter each block, and find σ² by EM. An `initial_variance` of 0 means none."""
    block_count = (series.row_count + BLOCK_SIZE // 2) // BLOCK_SIZE
    df, rough_squares = series.row_count - 2 * block_count, 0.0
    workspace, gains = stack_floats(_WORKSPACE_SIZE), stack_floats(_GAINS_SIZE)
    regular_count = 0  # If `gains` is from a regular block, it serves any of up to this many rows.
    for k in range(block_count):
        block = slice_series(series, k, block_count)
        is_regular = _is_regular(block)
        if not is_regular or block.row_count > regular_count:
            _compute_gains(block, rho, gains)
            regular_count = block.row_count * is_regular
        _filter_block(block, gains, pointer(workspace, 2 * k * WIDTH))
        rough_squares += workspace[2 * k * WIDTH + _FIRST_ROUGH_INDEX]

    variance, value, squares_by_q = initial_variance or rough_squares / df, 0.0, splat(0.0)
    for _ in range(_MAX_EM_ITERATIONS if variance > 0 else 0):
        rate, product = 0.5 / (variance * math.log(2)), 1.0
        value, squares_by_q = 0.0, splat(0.0)
        for k in range(block_count):
            squares = load(workspace, 2 * k * WIDTH)
            min_squares = reduce_min(squares)
            exponent = (min_squares - squares) * rate
            odds = where(exponent > -500.0, exp2(exponent), 0.0)
            odds *= load(workspace, (2 * k + 1) * WIDTH)
            odds_sum = reduce_sum(odds)
            squares_by_q += odds * squares * (1 / odds_sum)
            value, product = value - min_squares / variance, product * odds_sum
            if product < 1e-100:  # The logarithm is taken before the product underflows.
                value, product = value + 2 * math.log(product), 1.0
        change = reduce_sum(squares_by_q) / (df * variance)
        value += 2 * math.log(product) - df * (math.log(variance * change) + 1 - change)
        variance *= change
        if not df * (change - 1) * (change - 1) > _EM_TOLERANCE:
            break
    rough_squares = reduce_sum(where(lane_indices() >= _FIRST_ROUGH_INDEX, squares_by_q, 0.0))
    return _Likelihood(value, variance, rough_squares / (df * variance) if variance > 0 else 0.0)


@inline
def _is_regular(block: Series) -> bool:
    """Whether all gaps and all weights are equal, as they are in most series."""
    x, _, w, n = block
    gap = x[1] - x[0]
    for i in range(1, n):
        if abs(x[i] - x[i - 1] - gap) > _GAP_TOLERANCE * gap or w[i] != w[0]:
            return False
    return True


@inline
def _compute_gains(block: Series, rho: float, gains: Pointer) -> None:
    """Run the part of the Kalman filter that does not depend on y, for each q.

    The filter observes yᵢ − ρ·yᵢ₋₁, whose noise is independent. Its state is the value f and the
    slope g, with covariance [[a, b], [b, c]]. Variances are relative to that of the first row.
    """
    x, _, w, n = block
    q, inverse_spacing, product = load(_ROUGHNESS, 0), (n - 1) / (x[n - 1] - x[0]), splat(1.0)
    a, b, c = splat(1.0 / (1.0 - rho * rho)), splat(0.0), splat(_DIFFUSE_VARIANCE)
    for i in range(1, n):
        h, noise = min(max((x[i] - x[i - 1]) * inverse_spacing, 0.01), 100.0), w[0] / w[i]
        lag_coefficient = rho if w[i] == w[i - 1] else rho * math.sqrt(w[i - 1] / w[i])
        f_coefficient = 1.0 - lag_coefficient
        process_ff, process_fg = q * (h * h * h * (1 / 3)), q * (h * h / 2)
        with_old_f, with_old_g = f_coefficient * a + h * b, f_coefficient * b + h * c
        inverse = 1.0 / (f_coefficient * with_old_f + (h * with_old_g + (process_ff + noise)))
        with_f, with_g = with_old_f + h * with_old_g + process_ff, with_old_g + process_fg
        # `inverse` is the last value to be ready, so each update uses it last.
        a = a + process_ff + h * (2.0 * b + h * c) - with_f * with_f * inverse
        b = b + process_fg + h * c - with_f * with_g * inverse
        c = c + q * h - with_g * with_g * inverse
        row, product = pointer(gains, i * _GAINS_STRIDE), product * inverse * noise
        store(row, _INVERSE, inverse)
        store(row, _F_GAIN, with_f * inverse)
        store(row, _G_GAIN, with_g * inverse)
        store(row, _PRODUCT, product)
        row[_GAP], row[_LAG_COEFFICIENT] = h, lag_coefficient


@inline
def _filter_block(block: Series, gains: Pointer, out: Pointer) -> None:
    """Store Σv²/F and prior/√ΠF for each q, where the innovations v have variances σ²·F."""
    _, y, w, n = block
    f, g, squares = splat(y[0]), splat(0.0), splat(0.0)
    for i in range(1, n):
        row = pointer(gains, i * _GAINS_STRIDE)
        h, lag_coefficient = row[_GAP], row[_LAG_COEFFICIENT]
        v = y[i] - lag_coefficient * y[i - 1] - (1.0 - lag_coefficient) * f - h * g
        f, g = f + h * g + load(row, _F_GAIN) * v, g + load(row, _G_GAIN) * v
        squares += v * v * load(row, _INVERSE)
    store(out, 0, squares * w[0])
    store(out, WIDTH, load(_PRIOR, 0) * sqrt(load(gains, (n - 1) * _GAINS_STRIDE + _PRODUCT)))
