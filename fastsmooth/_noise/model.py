"""The model of a curve's noise: all that its rows share with their neighbours.

Leave-one-out cross-validation takes whatever the neighbours can predict for signal. Three kinds of
noise are predictable so, and `_select.criteria` corrects the score for each:

    AR(1) noise       along x, which also stands for noise that passed a low-pass filter
    a cluster effect  that the rows at one x share
    a short cycle     such as a week in daily rows

Each estimate is shrunk by its evidence, so none switches on when one row is added.
"""

import math
import sys
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.curves import Curves
from .._data.statistics import CurveStatistics
from .._runtime import threads
from .._runtime.jit import Floats, Ints, entry_point, inline, inner
from .._runtime.lanes import Pointer, pointer
from .likelihood import (
    MAX_CORRELATION,
    MAX_ROW_COUNT,
    MIN_ROW_COUNT,
    Ar1Estimate,
    Series,
    compute_fade,
    compute_shrinkage,
    fit_ar1,
)
from .seasonality import SEGMENT_SIZE, remove_cycles
from .shape import estimate_noise_fraction, measure_evenness, measure_excess_kurtosis

# The differences of white noise have a lag-one correlation of −0.5. Below this value, the search
# for a cycle and for a second maximum of the likelihood are skipped, to save time.
_PREDICTABLE_STEP_CORRELATION = -0.35
# A chord over this many more gaps on each side spans a week, so its slope has no weekly cycle.
_CHORD_RADIUS = 3
# Where the curve is rough in nearly all blocks, the noise is hidden, and its estimate only mimics a
# curve that is smoother than the model's. The estimate fades out between these fractions.
_HIDDEN_FRACTIONS = 0.8, 0.95
# An effect that many rows at one x confirm is signal, as in a lookup table, so it counts as noise
# by half at this many rows. Otherwise real scatterplots lose 0.4%.
_LARGE_TIE = 6.0
_BIN_SIZE = 4  # The rows in a mean, on which strongly correlated noise is measured again.
# AR(1) overstates how long a moving average persists, and a filter hides the noise altogether. So
# the means take over between these correlations, and from this many rows to twice as many.
# Without them, a moving average of 5 has 1.8 times the best error, and filtered noise 50 times.
_BINNING_CORRELATIONS, _MIN_BINNED_ROW_COUNT = (0.7, 0.85), 200
# Smooth detail that makes up much of the variance of y, as the sunspot cycle does, is signal.
_SIGNAL_FRACTIONS = 0.3, 0.5
# So is detail that has a cycle, or whose `measure_evenness` is this far from the Gaussian 2/π.
_EVENNESS_DISTANCES = 0.06, 0.12
_SECONDS_PER_ROW, _SECONDS_PER_SUSPECT_ROW = 5e-8, 3e-7
_TINY = sys.float_info.min


class _PooledCurve(NamedTuple):
    series: Series  # The weighted mean of y at each unique x that is examined
    tie_squares: float  # The sum of squares about those means
    tie_df: int


def estimate_noise(curves: Curves, statistics: CurveStatistics, correlation: float | None) -> None:
    """Fill in the noise fields of `statistics`.

    A given `correlation` replaces the estimate and nothing else, except that 0 means no model.
    Most curves need only the first of the two stages, so a script seldom compiles the second.
    """
    min_row_count = MIN_ROW_COUNT if correlation is None else 0
    if correlation == 0 or len(curves.x) < min_row_count:
        return
    curve_count = len(statistics)
    row_count = min(len(curves.x), curve_count * MAX_ROW_COUNT)
    is_suspect = np.empty(curve_count, np.bool_)
    tables = np.empty((threads.MAX_THREADS, 3 * min(row_count, MAX_ROW_COUNT)))
    arguments = *curves, statistics, is_suspect, tables
    seconds = _SECONDS_PER_ROW * row_count
    threads.run_tasks(_screen_curves, curve_count, seconds, *arguments, min_row_count)
    if suspect_count := is_suspect.tobytes().count(1):
        seconds = _SECONDS_PER_SUSPECT_ROW * row_count * suspect_count / curve_count
        threads.run_tasks(_examine_suspects, curve_count, seconds, *arguments)
    if correlation is not None:
        statistics["correlation"] = statistics["selection_correlation"] = correlation


@entry_point
def _screen_curves(
    start: int, stop: int, step: int, x: Floats, y: Floats, w: Floats, bounds: Ints,
    statistics: CurveStatistics, is_suspect: NDArray[np.bool_], tables: Floats, min_row_count: int,
) -> None:  # fmt: skip
    """Model the curves that are not predictable, and mark all whose noise may be dependent."""
    table = pointer(tables[start % step], 0)
    for c in range(start, stop, step):
        is_suspect[c] = False
        if bounds[c + 1] - bounds[c] < min_row_count:
            continue
        pooled = _pool_ties(_get_rows(x, y, w, bounds, c), statistics[c].unique_x_count, table)
        is_suspect[c] = is_predictable = _is_predictable(pooled.series)
        if not is_predictable:
            estimate = fit_ar1(pooled.series, is_predictable, 1.0)
            _record_estimate(estimate, pooled, statistics[c])
            is_suspect[c] = estimate.band_correlation > 0


@entry_point
def _examine_suspects(
    start: int, stop: int, step: int, x: Floats, y: Floats, w: Floats, bounds: Ints,
    statistics: CurveStatistics, is_suspect: NDArray[np.bool_], tables: Floats,
) -> None:  # fmt: skip
    """Remove each suspect curve's cycles, and model the noise that remains."""
    table = pointer(tables[start % step], 0)
    for c in range(start, stop, step):
        if not is_suspect[c]:
            continue
        out = statistics[c]
        pooled = _pool_ties(_get_rows(x, y, w, bounds, c), out.unique_x_count, table)
        is_modelled = not _is_predictable(pooled.series)
        cycles = remove_cycles(pooled.series)
        if is_modelled and not cycles.certainty:
            continue
        # Replicates that agree confirm a cycle, so it is noise only without them.
        untied_fraction = out.unique_x_count / out.row_count
        out.cycle_variance = cycles.noise_variance * untied_fraction * untied_fraction
        out.cycle_frequency = cycles.frequency
        noise_fraction = estimate_noise_fraction(pooled.series)
        estimate = fit_ar1(pooled.series, _is_predictable(pooled.series), noise_fraction)
        _record_estimate(estimate, pooled, out)
        _refine_on_means(estimate, pooled.series, out, noise_fraction)


@inline
def _pool_group(rows: Series, start: int, stop: int, out: Series, index: int) -> float:
    """Write the weighted mean of these rows to `out`, and return their sum of squares about it."""
    x, y, w, _ = rows
    weight_sum, x_shift, y_shift, squares = w[start], 0.0, 0.0, 0.0
    for i in range(start + 1, stop):
        deviation, weight_sum = y[i] - y[start], weight_sum + w[i]
        x_shift, y_shift = x_shift + w[i] * (x[i] - x[start]), y_shift + w[i] * deviation
        squares += w[i] * deviation * deviation
    if stop > start + 1:
        x_shift, y_shift = x_shift / weight_sum, y_shift / weight_sum
    out.x[index], out.y[index], out.w[index] = x[start] + x_shift, y[start] + y_shift, weight_sum
    return squares - weight_sum * y_shift * y_shift


@inline
def _get_rows(x: Floats, y: Floats, w: Floats, bounds: Ints, c: int) -> Series:
    start = bounds[c]
    return Series(pointer(x, start), pointer(y, start), pointer(w, start), bounds[c + 1] - start)


@inner
def _pool_ties(rows: Series, unique_x_count: float, table: Pointer) -> _PooledCurve:
    """Take all the unique x of a short curve, or evenly spread segments of a long one."""
    x, n, capacity = rows.x, rows.row_count, min(rows.row_count, MAX_ROW_COUNT)
    out = Series(table, pointer(table, capacity), pointer(table, 2 * capacity), capacity)
    gap_length = max(int(unique_x_count) - capacity, 0) // (MAX_ROW_COUNT // SEGMENT_SIZE - 1)
    row = count = skip_count = df = 0
    squares = 0.0
    while row < n and count < capacity:
        first, row = row, row + 1
        while row < n and x[row] == x[first]:
            row += 1
        if skip_count:
            skip_count -= 1
            continue
        squares += _pool_group(rows, first, row, out, count)
        count, df = count + 1, df + row - first - 1
        skip_count = 0 if count % SEGMENT_SIZE else gap_length
    return _PooledCurve(Series(out.x, out.y, out.w, count), squares, df)


@inner
def _is_predictable(series: Series) -> bool:
    """Whether the differences of y, less its local slope, persist more than white noise's do."""
    x, y, _, n = series
    if n < MIN_ROW_COUNT:
        return False
    products, squares, previous = 0.0, _TINY, 0.0
    for i in range(1, n):
        first, last = max(i - 1 - _CHORD_RADIUS, 0), min(i + _CHORD_RADIUS, n - 1)
        step = y[i] - y[i - 1] - (y[last] - y[first]) * ((x[i] - x[i - 1]) / (x[last] - x[first]))
        products, squares, previous = products + step * previous, squares + step * step, step
    return products / squares > _PREDICTABLE_STEP_CORRELATION


@inner
def _record_estimate(estimate: Ar1Estimate, pooled: _PooledCurve, out: Any) -> None:
    """Copy the AR(1) estimate, and compare it with the variance within ties.

    If the means at the unique x vary more than their rows imply, those rows share an effect.
    """
    series, tie_squares, tie_df = pooled
    visibility = compute_fade(estimate.rough_fraction, _HIDDEN_FRACTIONS)
    out.correlation = visibility * estimate.band_correlation
    out.selection_correlation = visibility * estimate.correlation
    out.innovation_variance = estimate.innovation_variance
    out.excess_kurtosis, out.cluster_variance = measure_excess_kurtosis(series), 0.0
    between = estimate.innovation_variance / (1 - estimate.correlation * estimate.correlation)
    within = tie_squares / tie_df
    if between > within > 0:  # It is NaN without ties, and 0 in a lookup table.
        # The likelihood-ratio statistic for equal variances is Bartlett's. The curve takes about
        # half of the df between the unique x.
        between_df = series.row_count / 2
        mean = (between_df * between + tie_df * within) / (between_df + tie_df)
        statistic = between_df * math.log(mean / between) + tie_df * math.log(mean / within)
        tie_size = 1 + tie_df / series.row_count
        excess = (between - within) * (1 - 1 / tie_size)
        excess /= 1 + (tie_size / _LARGE_TIE) * (tie_size / _LARGE_TIE)
        # With few unique x and precise replicates, the effects are the curve itself.
        imprecision = min(series.row_count * within / between, 1.0)
        excess *= imprecision * imprecision
        out.cluster_variance = visibility * compute_shrinkage(statistic) * excess


@inner
def _refine_on_means(
    estimate: Ar1Estimate, series: Series, out: Any, noise_fraction: float
) -> None:
    """Measure persistent or hidden noise on means of neighbouring rows, where it is nearly white.

    The result is the AR(1) noise with the same variance and the same long-run variance, whose
    ratio is (1 + ρ)/(1 − ρ). It is blended into `out`. The means overwrite `series`.
    """
    x, y, w, n = series
    trust = compute_fade(estimate.rough_fraction, _HIDDEN_FRACTIONS)
    trust *= compute_fade(estimate.correlation, _BINNING_CORRELATIONS)
    blend = noise_fraction * (1 - trust) * min(n / _MIN_BINNED_ROW_COUNT - 1, 1.0)
    if not (blend > 0 and out.variance > 0):
        return
    means, squares = Series(x, y, w, (n + _BIN_SIZE - 1) // _BIN_SIZE), 0.0
    for k in range(means.row_count):
        squares += _pool_group(series, k * _BIN_SIZE, min((k + 1) * _BIN_SIZE, n), means, k)
    blend *= compute_fade(abs(measure_evenness(means) - 2 / math.pi), _EVENNESS_DISTANCES)
    binned = fit_ar1(means, _is_predictable(means), 1.0)
    blend *= 1 - remove_cycles(means).certainty

    binned_rho = compute_fade(binned.rough_fraction, _HIDDEN_FRACTIONS) * binned.correlation
    binned_variance = binned.innovation_variance / (1 - binned_rho * binned_rho)
    variance = (squares + means.row_count * binned_variance) / n
    long_run_variance = binned_variance * (1 + binned_rho) / (1 - binned_rho)
    rho = 1 - 2 * variance / max(long_run_variance + variance, _TINY)
    rho = min(max(rho, 0.0), MAX_CORRELATION)
    fraction_of_y = variance * out.unique_x_count / (out.weight_sum * out.variance)
    blend *= compute_fade(fraction_of_y, _SIGNAL_FRACTIONS)
    out.correlation += blend * (rho - out.correlation)
    out.selection_correlation += blend * (rho - out.selection_correlation)
    out.innovation_variance += blend * (variance * (1 - rho * rho) - out.innovation_variance)
