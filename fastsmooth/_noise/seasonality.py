"""Find the cycles in a series, which the likelihood would take for correlated noise.

A cycle is a peak of the periodogram of y, whitened by its own AR(1) fit. The periodogram and the
fit of the cycle both use the differences of y, which keeps the trend out of them.
"""

import math
import sys
from typing import NamedTuple

from .._runtime.jit import inner
from .._runtime.lanes import Pointer, pointer, stack_floats
from .._runtime.linear_algebra import solve_positive_definite
from .._runtime.quantiles import select_quantile
from .likelihood import Series, compute_fade, compute_shrinkage, slice_series
from .periodogram import MAX_FREQUENCY_COUNT, OVERSAMPLING, compute_periodogram, get_cosine

SEGMENT_SIZE = 480  # Each segment of this many rows has its own cycle, so that the phase may drift.
_MAX_PERIOD = 64  # In rows. A block of the likelihood explains a longer cycle by its curve.
# A smoother cannot follow a cycle of a week's rows or fewer without interpolating, so that cycle is
# noise. From the second period on, it is signal. The periods are in median gaps.
_SHORT_PERIODS = 7.2, 7.6
_MAX_CYCLE_COUNT = 8  # With one, a pulse's other harmonics are taken for noise and erase it.
_BASIS_SIZE = 4  # A cosine and a sine, and each times the drift.
_MAX_BASIS_LENGTH, _SYSTEM_LENGTH = _BASIS_SIZE * SEGMENT_SIZE, _BASIS_SIZE * (_BASIS_SIZE + 1)
_TINY = sys.float_info.min


class Cycles(NamedTuple):
    certainty: float  # The fraction that was removed of the clearest cycle
    noise_variance: float  # The mean w·y² of the cycles that are too short to follow
    frequency: float  # Of those cycles, as a fraction of the Nyquist frequency


@inner
def remove_cycles(series: Series) -> Cycles:
    """Subtract the cycles from y in place, one at a time, and each shrunk by its evidence."""
    times, cycle = stack_floats(SEGMENT_SIZE), stack_floats(SEGMENT_SIZE)
    segment_count = (series.row_count + SEGMENT_SIZE - 1) // SEGMENT_SIZE
    # This is Bonferroni's allowance for the frequencies that are tried on the whole series.
    allowance = 2 * math.log(OVERSAMPLING / 2 * series.row_count)
    certainty = total_squares = noise_squares = frequency_moment = 0.0
    for segment in range(segment_count):
        x, y, w, size = slice_series(series, segment, segment_count)
        _measure_times(x, size, times)
        for _ in range(_MAX_CYCLE_COUNT):
            frequency, statistic = _find_peak(times, y, size)
            fraction, squares = compute_shrinkage(statistic - allowance), 0.0
            if not fraction:
                break
            _fit_sinusoid(times, y, size, math.pi * frequency, cycle)
            for i in range(size):
                y[i] -= fraction * cycle[i]
                squares += w[i] * (fraction * cycle[i]) * (fraction * cycle[i])
            certainty, total_squares = max(certainty, fraction), total_squares + squares
            squares *= compute_fade(2 / frequency, _SHORT_PERIODS)
            noise_squares += squares
            frequency_moment += squares * frequency
    # Beside stronger long cycles, short ones are their harmonics, and so signal too.
    noise_fraction = noise_squares / (total_squares + _TINY)
    noise_variance = noise_fraction * noise_fraction * noise_squares / series.row_count
    return Cycles(certainty, noise_variance, frequency_moment / (noise_squares + _TINY))


@inner
def _measure_times(x: Pointer, size: int, out: Pointer) -> None:
    """Write x in units of its median gap, which an outage or a far row does not change.

    A gap that is longer than the segment has rows is shortened to that, as the phase is lost in it.
    """
    for i in range(1, size):
        out[i - 1] = x[i] - x[i - 1]
    median_gap, out[0] = select_quantile(out, size - 1, 0.5, out), 0.0
    for i in range(1, size):
        out[i] = out[i - 1] + min((x[i] - x[i - 1]) / median_gap, size)


@inner
def _find_peak(times: Pointer, y: Pointer, size: int) -> tuple[float, float]:
    """Return the most prominent frequency, as a fraction of Nyquist's, and its likelihood ratio.

    The spectra of a smooth curve and of AR(1) noise both fall with the frequency. A cycle must
    therefore rise above the octave below it, as well as above the mean of the whitened powers.
    """
    powers, sums = stack_floats(MAX_FREQUENCY_COUNT), stack_floats(MAX_FREQUENCY_COUNT)
    last = compute_periodogram(times, y, size, powers)
    first = 2 * last // _MAX_PERIOD
    power_sum, covariance = _TINY, 0.0
    for k in range(first, last + 1):
        power_sum, covariance = power_sum + powers[k], covariance + powers[k] * get_cosine(k, last)
    rho, total = max(covariance / power_sum, 0.0), 0.0
    for k in range(first // 2, last + 1):
        powers[k] *= 1 + rho * rho - 2 * rho * get_cosine(k, last)
        sums[k], total = total, total + powers[k]

    mean, lobe_width = (total - sums[first]) / (last + 1 - first) + _TINY, 2 * last // size + 1
    index, prominence = last, 0.0
    for k in range(first, last + 1):
        if powers[k] > prominence * mean:
            start, stop = k // 2, max(k - lobe_width, k // 2) + 1
            ratio = powers[k] / max(mean, (sums[stop] - sums[start]) / (stop - start))
            if ratio > prominence:
                index, prominence = k, ratio
    explained_fraction = min(2 / size * prominence, 1 - 1e-9)  # Of the whitened variance
    return index / last, -size * math.log1p(-explained_fraction)


@inner
def _fit_sinusoid(times: Pointer, y: Pointer, size: int, frequency: float, out: Pointer) -> None:
    """Fit the differences of y by those of a sinusoid whose amplitude and phase drift linearly."""
    basis, system = stack_floats(_MAX_BASIS_LENGTH), stack_floats(_SYSTEM_LENGTH)
    coefficients = pointer(system, _BASIS_SIZE * _BASIS_SIZE)
    for k in range(_SYSTEM_LENGTH):  # The sines are 0 at Nyquist's frequency, so it needs a ridge.
        system[k] = 1e-9 if k % (_BASIS_SIZE + 1) == 0 else 0.0
    mean_step = (y[size - 1] - y[0]) / (size - 1)
    for i in range(size):
        row, drift = pointer(basis, _BASIS_SIZE * i), times[i] / times[size - 1] - 0.5
        row[0], row[1] = math.cos(frequency * times[i]), math.sin(frequency * times[i])
        row[2], row[3] = row[0] * drift, row[1] * drift
    for i in range(1, size):
        row, previous = pointer(basis, _BASIS_SIZE * i), pointer(basis, _BASIS_SIZE * (i - 1))
        for a in range(_BASIS_SIZE):
            coefficients[a] += (row[a] - previous[a]) * (y[i] - y[i - 1] - mean_step)
            for b in range(_BASIS_SIZE):
                system[a * _BASIS_SIZE + b] += (row[a] - previous[a]) * (row[b] - previous[b])
    solve_positive_definite(system, coefficients, _BASIS_SIZE)
    for i in range(size):
        out[i] = 0.0
        for a in range(_BASIS_SIZE):
            out[i] += coefficients[a] * basis[_BASIS_SIZE * i + a]
