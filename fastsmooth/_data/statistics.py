"""The statistics of a curve that selection needs: sums over its rows and over its gaps in x."""

import math
from typing import Any

import numpy as np

from .._runtime.jit import Floats, Ints, entry_point, inner
from .._runtime.lanes import Pointer, get_bits, pointer, stack_ints
from .._runtime.records import allocate_records
from .curves import Curves

type CurveStatistics = Any  # An array of these records, one for each curve.
STATISTICS_DTYPE = np.dtype(
    [
        ("row_count", "f8"),
        ("unique_x_count", "f8"),
        ("point_count", "f8"),  # The rows, or their bins, at which a candidate is fitted
        ("weight_sum", "f8"),
        ("min_weight", "f8"),
        ("max_weight", "f8"),
        ("has_uneven_weights", "f8"),  # 1 if one weight exceeds `row_count` times another
        ("x_range", "f8"),
        ("spacing", "f8"),  # About the lower quartile of the gaps between unique x
        ("near_tie_gap", "f8"),  # Narrower gaps are rounding or jitter; 0 if there are none
        ("isolated_left_count", "f8"),  # Rows that lie far beyond the others
        ("isolated_right_count", "f8"),
        ("repeat_count", "f8"),  # Rows whose y equals that of the row before, at a smaller x
        ("has_duplicates", "f8"),  # 1 if most tied rows are duplicates of each other
        ("needs_screening", "f8"),  # Positive with uneven weights, isolated rows or duplicates
        ("variance", "f8"),  # Of y
        ("score_floor", "f8"),  # No smoothing scores lower, except by chance
        ("score_ceiling", "f8"),  # The best one scores lower, if the noise is independent
        ("score_rounding", "f8"),  # A lower score is floating-point error
        ("rounding_variance", "f8"),  # Of readings that were rounded more coarsely than their noise
        ("smoothness", "f8"),  # On few rows, 1 without noise; else 0. See `_MAX_RELATIVE_NOISE`.
        # `_select.criteria` and `_noise.model` define the rest, which start at 0.
        ("df_penalty", "f8"),
        ("correlation", "f8"),
        ("selection_correlation", "f8"),
        ("innovation_variance", "f8"),
        ("excess_kurtosis", "f8"),
        ("cluster_variance", "f8"),
        ("cycle_variance", "f8"),
        ("cycle_frequency", "f8"),
    ]
)
NO_STATISTICS = np.zeros(1, STATISTICS_DTYPE)  # This record is never changed.

# An end row is isolated if its gap exceeds this fraction of the others' range, and twice their mean
# gap. At 0.5, the spline's 95th percentile on 8 clean rows is 2,500 times the best error, not 2.
_ISOLATED_GAP_FRACTION = 0.15
_GAP_TOLERANCE = 1e-9  # Lengths this close, relatively, are equal, whatever the units of x.
# Near ties are a tenth of the gaps or more, lie this many octaves below all the other gaps, and
# add up to less than this fraction of the range.
_NEAR_TIE_OCTAVES, _NEAR_TIE_RANGE_FRACTION = 6, 3e-3
_OCTAVE_COUNT = 200
# In standard deviations of y. Duplicates may differ by the rounding of single precision.
DUPLICATE_TOLERANCE = 1e-6
# Readings rounded to a step s have errors of variance s²/12. The errors linger at a peak, and then
# their mean square is up to a fifth higher.
_ROUNDING_VARIANCE = 1.2 / 12
# On this many rows, the leave-one-out errors of any curve are bias. The default criterion allows
# for that, less and less up to twice as many rows.
FEW_ROW_COUNT = 12
# `smoothness` falls to 0 as the noise reaches this fraction of the variance of y. At 0.1, the local
# line has 0.7% more error on ten rows of real scatterplots.
_MAX_RELATIVE_NOISE = 0.04


def is_any_set(statistics: CurveStatistics, field: str) -> bool:
    """Return whether `field` is nonzero for any curve. NumPy's `any` is slow on a batch of one."""
    return any(statistics[field].tolist())


def compute_statistics(curves: Curves) -> CurveStatistics:
    """One record for each curve."""
    statistics = allocate_records(STATISTICS_DTYPE, len(curves.bounds) - 1)
    if _fill_statistics(*curves, statistics):
        _examine_repeats(curves.x, curves.y, curves.bounds, statistics)
    return statistics


@entry_point
def _fill_statistics(
    xs: Floats, ys: Floats, ws: Floats, bounds: Ints, statistics: CurveStatistics
) -> bool:
    """Return whether any curve needs `_examine_repeats`, which is compiled only then."""
    has_repeats = False
    for c in range(len(statistics)):
        start, n = bounds[c], bounds[c + 1] - bounds[c]
        statistics[c] = NO_STATISTICS[0]
        x, y, w, out = pointer(xs, start), pointer(ys, start), pointer(ws, start), statistics[c]
        _measure_gaps(x, n, out)
        _count_isolated_rows(x, n, out)
        _measure_response(x, y, w, n, out)
        has_ties = out.unique_x_count < n
        has_repeats |= has_ties | (out.repeat_count > n / 2)
        if FEW_ROW_COUNT // 2 <= n < 2 * FEW_ROW_COUNT and out.variance > 0 and not has_ties:
            noise = estimate_chord_variance(x, y, w, n) * n / out.weight_sum
            out.smoothness = max(1 - noise / (_MAX_RELATIVE_NOISE * out.variance), 0.0)
        isolated_count = out.isolated_left_count + out.isolated_right_count
        out.needs_screening = out.has_uneven_weights + isolated_count
    return has_repeats


@entry_point
def _examine_repeats(xs: Floats, ys: Floats, bounds: Ints, statistics: CurveStatistics) -> None:
    """Find duplicates among tied rows, and the rounding of a y that mostly repeats."""
    for c in range(len(statistics)):
        start, n = bounds[c], bounds[c + 1] - bounds[c]
        y, out = pointer(ys, start), statistics[c]
        if out.unique_x_count < n:
            out.has_duplicates = _has_duplicates(pointer(xs, start), y, n, out)
            out.needs_screening += out.has_duplicates
        if out.repeat_count > n / 2 and out.variance > 0:
            out.rounding_variance = _estimate_rounding_variance(y, n, out)


@inner
def estimate_chord_variance(x: Pointer, y: Pointer, w: Pointer, n: int) -> float:
    """The noise variance implied by each row's distance from its neighbours' chord; x is unique."""
    total = 0.0
    for i in range(1, n - 1):
        a = (x[i + 1] - x[i]) / (x[i + 1] - x[i - 1])
        residual = y[i] - a * y[i - 1] - (1 - a) * y[i + 1]
        total += residual * residual / (1 / w[i] + a * a / w[i - 1] + (1 - a) * (1 - a) / w[i + 1])
    return total / (n - 2)


@inner
def _measure_gaps(x: Pointer, n: int, out: Any) -> None:
    """Find the spacing and the near ties from a histogram of the gaps by octave."""
    histogram, x_range = stack_ints(_OCTAVE_COUNT), x[n - 1] - x[0]
    unit = 1.2345 * x_range  # An odd unit keeps the gaps of even x off the edges of the octaves.
    gap_count = 0
    for k in range(_OCTAVE_COUNT):
        histogram[k] = 0
    for i in range(1, n):
        if x[i] > x[i - 1]:
            exponent = get_bits((x[i] - x[i - 1]) * (1.0 / unit)) >> 52
            histogram[min(1022 - exponent, _OCTAVE_COUNT - 1)] += 1
            gap_count += 1
    out.row_count = out.point_count = n
    out.unique_x_count, out.x_range = gap_count + 1, x_range

    trimmed_count = n // 20 + (n > 4)
    negligible_width = _NEAR_TIE_RANGE_FRACTION * (x[n - 1 - trimmed_count] - x[trimmed_count])
    gap = unit * 0.5 ** (_OCTAVE_COUNT - 1.0)
    narrower_count, narrower_width, empty_count = 0, 0.0, 0
    for k in range(_OCTAVE_COUNT - 1, -1, -1):
        is_separated = histogram[k] > 0 and empty_count >= _NEAR_TIE_OCTAVES
        are_common = 10 * narrower_count >= max(gap_count, 20)
        if is_separated and are_common and narrower_width < negligible_width:
            out.near_tie_gap = gap / 4
        if 4 * narrower_count < gap_count:
            out.spacing = gap / 2
        narrower_count += histogram[k]
        narrower_width += histogram[k] * gap
        gap, empty_count = 2 * gap, 0 if histogram[k] else empty_count + 1


@inner
def _count_isolated_rows(x: Pointer, n: int, out: Any) -> None:
    """Peel isolated rows off the ends, up to a quarter of all the rows."""
    first, last = 0, n - 1
    for _ in range(n // 4):
        left_gap, right_gap = x[first + 1] - x[first], x[last] - x[last - 1]
        gap = max(left_gap, right_gap)
        limit = max(_ISOLATED_GAP_FRACTION, 2 / (last - first)) * (x[last] - x[first] - gap)
        if not gap > limit * (1 + _GAP_TOLERANCE):
            break
        if left_gap >= right_gap * (1 - _GAP_TOLERANCE):
            first += 1
        else:
            last -= 1
    out.isolated_left_count, out.isolated_right_count = first, n - 1 - last


@inner
def _measure_response(x: Pointer, y: Pointer, w: Pointer, n: int, out: Any) -> None:
    """Sum y and the weights, and bound the best score.

    The product of a row's differences from its two neighbours has the row's noise variance as its
    mean, less the effect of any slope. The bounds are three standard errors from their sum.
    """
    weight_sum = y_sum = squares = product_sum = product_squares = max_weight = 0.0
    min_weight, repeat_count = np.inf, 0
    for i in range(n):
        step = y[i] - y[max(i - 1, 0)]
        product = w[i] * step * (y[i] - y[min(i + 1, n - 1)])
        weight_sum, y_sum = weight_sum + w[i], y_sum + w[i] * y[i]
        squares += w[i] * y[i] * y[i]
        product_sum, product_squares = product_sum + product, product_squares + product * product
        min_weight, max_weight = min(min_weight, w[i]), max(max_weight, w[i])
        repeat_count += (step == 0) & (x[i] > x[max(i - 1, 0)])
    out.weight_sum, out.min_weight, out.max_weight = weight_sum, min_weight, max_weight
    out.has_uneven_weights = max_weight > n * min_weight
    out.variance = max(squares - y_sum * y_sum / weight_sum, 0.0) / weight_sum
    margin = 3 * math.sqrt(product_squares)
    out.score_floor = max(product_sum - margin, 0.0) / weight_sum
    out.score_ceiling = (product_sum + margin) / weight_sum
    out.score_rounding = 1e-26 * squares / weight_sum
    out.repeat_count = repeat_count


@inner
def _estimate_rounding_variance(y: Pointer, n: int, statistics: Any) -> float:
    """The variance of the rounding errors, if y is a staircase of rounded readings.

    A staircase mostly repeats its last value, takes steps of one size, and climbs many of them.
    The variance fades as any of these fails, as for a ramp, for counts, or for a few true steps.
    """
    min_step, step_sum, step_count = np.inf, 0.0, 0
    for i in range(1, n):
        step = abs(y[i] - y[i - 1])
        min_step, step_sum = min(min_step, step if step else np.inf), step_sum + step
        step_count += step > 0
    repetition = min(4 * (statistics.repeat_count / n - 0.5), 1.0)
    regularity = (step_count * min_step / step_sum) ** 4.0
    height = min(max(math.sqrt(statistics.variance) / min_step - 1, 0.0), 1.0)
    return repetition * regularity * height * _ROUNDING_VARIANCE * min_step * min_step


@inner
def _has_duplicates(x: Pointer, y: Pointer, n: int, statistics: Any) -> bool:
    """Whether tied rows repeat their y more often than by chance.

    Counts and 0/1 outcomes repeat by chance, as often between neighbours as within a tie. Ties are
    duplicates if y varies within them less than half as often, and they hold 5% of the rows.
    """
    tolerance = DUPLICATE_TOLERANCE * math.sqrt(statistics.variance)
    tie_count = mixed_count = change_count = duplicate_count = 0
    first, previous = 0, np.nan
    while first < n:
        stop, low, high = first + 1, y[first], y[first]
        while stop < n and x[stop] == x[first]:
            stop, low, high = stop + 1, min(low, y[stop]), max(high, y[stop])
        tie_count += stop - first > 1
        mixed_count += high - low > tolerance
        duplicate_count += (stop - first - 1) * (high - low <= tolerance)
        change_count += low != previous
        first, previous = stop, low
    # Many rows at each x, with one y over long stretches of x, are a lookup table without noise.
    unique_x_count = statistics.unique_x_count
    is_lookup_table = 2 * change_count < unique_x_count and n > 4 * unique_x_count
    exceeds_chance = 2 * mixed_count * unique_x_count < tie_count * change_count
    return exceeds_chance and 20 * duplicate_count >= n and not is_lookup_table
