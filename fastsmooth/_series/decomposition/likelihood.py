"""The structural model's likelihoods, with their gradients and information matrices.

Both have the form Σ cᵢ·(log Fᵢ + sᵢ/Fᵢ). In the exact restricted likelihood, s is a
squared innovation of the filter and F its variance. In Whittle's approximation, which a long and
evenly spaced series uses, s is the periodogram and F the model's spectrum.
"""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, entry_point
from ..._runtime.lanes import WIDTH
from .model import (
    AR_INNOVATION,
    AR_TIME,
    DECAYS,
    DRIFTS,
    FIRST_SEASON,
    LEVEL_DRIFT,
    MIN_SCALE,
    SIZES,
    SLOPE_DRIFT,
    WHITE,
    Filter,
    Seasons,
    Series,
    make_variance_mask,
)
from .periodogram import TAPER_EFFICIENCY, Periodogram

_DIFFERENCE_STEP = 1e-5
# Whittle's likelihood pools frequencies into groups whose width is this fraction of their distance
# from the nearest peak of the model's spectrum.
_GROUP_WIDTH = 0.25


class Score(NamedTuple):
    """The negative log likelihood with the common scale of the variances profiled out."""

    value: float
    gradient: Floats
    information: Floats
    scale: float
    row_count: float  # This is the effective number of observations, 2·Σc.


type Likelihood = Callable[[Floats], Score]


@entry_point
def _sum_terms(
    counts: Floats, squares: Floats, variances: Floats, log_derivatives: Floats, gradient: Floats,
    information: Floats,
) -> tuple[float, float, float]:  # fmt: skip
    """Write `gradient` and `information`. Return the value, the scale and 2·Σc.

    Profiling the scale out centres `log_derivatives`, which are overwritten.
    """
    value = total = ratio_sum = 0.0
    for i in range(len(counts)):
        total += counts[i]
        ratio_sum += counts[i] * squares[i] / variances[i]
        value += counts[i] * math.log(variances[i])
    scale = max(ratio_sum / total, MIN_SCALE)
    for j in range(len(gradient)):
        derivative_sum = ratio_sum = 0.0
        for i in range(len(counts)):
            derivative_sum += counts[i] * log_derivatives[j, i]
            ratio_sum += counts[i] * log_derivatives[j, i] * squares[i] / variances[i]
        gradient[j] = derivative_sum - ratio_sum / scale
        for i in range(len(counts)):
            log_derivatives[j, i] -= derivative_sum / total
        for k in range(j + 1):
            product = 0.0
            for i in range(len(counts)):
                product += counts[i] * log_derivatives[j, i] * log_derivatives[k, i]
            information[j, k] = information[k, j] = product
    return value + total * math.log(scale), scale, 2 * total


def _compute_score(
    counts: Floats, squares: Floats, variances: Floats, log_derivatives: Floats
) -> Score:
    """Return the score of c, s and F, given the (parameters, terms) derivatives of log F."""
    count = len(log_derivatives)
    gradient, information = np.empty(count), np.empty((count, count))
    value, scale, row_count = _sum_terms(
        counts, squares, variances, log_derivatives, gradient, information
    )
    return Score(value, gradient, information, scale, row_count)


def make_exact_likelihood(series: Series, seasons: Seasons) -> Likelihood:
    """The filter's lanes give finite differences. Scaling all variances gives WHITE's for free."""
    state_filter, count = Filter(series, seasons), FIRST_SEASON + 3 * len(seasons)
    steps = _DIFFERENCE_STEP * np.eye(count, -(-count // WIDTH) * WIDTH)
    steps[WHITE] = 0.0
    blocks = np.hsplit(steps, steps.shape[1] // WIDTH)
    # This matrix converts the differences from the first lane to derivatives.
    conversion = np.eye(count) / _DIFFERENCE_STEP
    conversion[WHITE] = make_variance_mask(count) / -_DIFFERENCE_STEP

    def evaluate(parameters: Floats) -> Score:
        passes = [state_filter.compute_innovations(parameters[:, None] + block) for block in blocks]
        innovations, variances = np.concatenate(passes, axis=2).mT[:, :count]
        errors, variance = innovations[0], variances[0].copy()
        log_derivatives = conversion @ np.log(variances / variance)
        log_derivatives[WHITE] += 1.0
        score = _compute_score(np.full(len(errors), 0.5), errors**2, variance, log_derivatives)
        derivatives = conversion @ (innovations - errors)
        weighted = derivatives / (score.scale * variance)
        return score._replace(
            gradient=score.gradient + weighted @ errors,
            information=score.information + weighted @ derivatives.T,
        )

    return evaluate


def _pool_periodogram(periodogram: Periodogram, seasons: Seasons) -> tuple[Floats, Floats, Floats]:
    """Return the mean frequency, the c and the mean power of each group of frequencies."""
    resolution, all_frequencies = 1 / periodogram.size, periodogram.frequencies
    first = all_frequencies.searchsorted(1.5 * resolution)  # Detrending distorts the lower ones.
    frequencies, power = all_frequencies[first:], periodogram.power[first:]
    lines = np.sort(np.concatenate([[0.0, 1.0], *(s.harmonics / s.period for s in seasons)]))
    midpoints = (lines[1:] + lines[:-1]) / 2
    distances = np.abs(frequencies - lines[midpoints.searchsorted(frequencies)])
    positions = (all_frequencies[1] / (_GROUP_WIDTH * (distances + resolution))).cumsum()
    starts = np.flatnonzero(np.diff(positions.astype(int), prepend=-1))
    sizes = np.diff(starts, append=len(power))
    counts = sizes * (TAPER_EFFICIENCY * all_frequencies[1] / resolution)
    means = np.add.reduceat(frequencies, starts) / sizes
    return means, counts, np.add.reduceat(power, starts) / sizes


def make_whittle_likelihood(periodogram: Periodogram, seasons: Seasons) -> Likelihood:
    """The spectrum is that of the differences of y, as the periodogram is."""
    frequencies, counts, power = _pool_periodogram(periodogram, seasons)
    gains, size = 4 * np.sin(np.pi * frequencies) ** 2, periodogram.size
    shapes = []
    for period, harmonics in seasons:
        lines = (harmonics / period)[:, None]
        offsets = ((frequencies - lines) * size) ** 2  # These are squares, in Fourier steps.
        # A fixed sinusoid leaks through the taper's spectral window, of which this is an envelope.
        fixed = size / 3 * gains / (1 + offsets * (1 + offsets * (0.5 + 1.5 * offsets)))
        sines = (np.sin(np.pi * (frequencies + sign * lines)) for sign in (-1, 1))
        drifting = gains / 8 * sum(1 / (sine**2 + (np.pi / size) ** 2) for sine in sines)
        shapes.append((np.log(harmonics), fixed, drifting))
    bases = np.zeros((FIRST_SEASON + 3 * len(seasons), len(gains)))
    bases[WHITE], bases[LEVEL_DRIFT], bases[SLOPE_DRIFT] = gains, 1.0, 1 / gains - 1 / 6
    is_variance = make_variance_mask(len(bases)).astype(float)

    def evaluate(parameters: Floats) -> Score:
        values = np.exp(parameters)
        derivatives = bases * values[:, None]
        rho = np.exp(-1 / values[AR_TIME])
        denominators = (1 - rho) ** 2 + rho * gains
        noise = derivatives[AR_INNOVATION] = values[AR_INNOVATION] * gains / denominators
        slopes = (2 * (1 - rho) - gains) * (rho / values[AR_TIME])
        derivatives[AR_TIME] = noise * slopes / denominators
        for k, (logs, fixed, drifting) in enumerate(shapes):
            roots = np.exp(logs * (parameters[DECAYS][k] / -2))
            sizes, drifts = values[SIZES][k] * roots**2, values[DRIFTS][k] * roots
            derivatives[SIZES][k], derivatives[DRIFTS][k] = sizes @ fixed, drifts @ drifting
            derivatives[DECAYS][k] = (sizes * -logs) @ fixed - (drifts * logs / 2) @ drifting
        spectrum = is_variance @ derivatives
        return _compute_score(counts, power, spectrum, derivatives / spectrum)

    return evaluate
