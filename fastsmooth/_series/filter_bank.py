"""Smoothing without look-ahead: the weighted mean of a bank of Kalman filters.

    for row in rows:
        weights = (1 - switching) * weights + switching / len(filters)
        for k, filter in enumerate(filters):
            innovation, variance = filter.update(row)
            weights[k] *= student_density(innovation, variance * noise_scales[k]) ** 0.5
        weights /= sum(weights)
        value = sum(weights * levels)

The filters are those of the linear and the cubic smoothing spline, which are exponential smoothing
without and with a trend. Each comes in a range of bandwidths, for independent and for AR(1) noise.
Mixing the weights with equal ones (the fixed-share rule) forgets old evidence, so the smoothing
follows a series that changes its character.

Gaps and weights are divided by their running means, so nothing depends on units or on later rows.
The comments below cite the real and simulated series of `benchmarks/causal.py`.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._data.curves import Curves, Points
from .._data.limits import MAX_RATIO
from .._runtime import threads
from .._runtime.jit import Floats, Ints, entry_point, inline, inner
from .._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    load,
    maximum,
    minimum,
    pointer,
    reduce_sum,
    splat,
    sqrt,
    stack_lanes,
    store,
    where,
)
from .._smoothers.spline.kernels.square_root_filter import (
    add_equation,
    copy_state,
    count_entries,
    observe_value,
    predict_state,
    reset_state,
)

# This is the lag-one correlation of the AR(1) filters. They cut the error on a noisy ramp by a
# factor of 10 if its noise is correlated, and on real series by 2%.
_CORRELATION = 0.7
_FULL_CORRELATION_GAP = 0.01  # Below this many mean gaps, the correlation fades to 0, as for ties.
# The filters form groups of eight, each with an order, a correlation and bandwidths in mean gaps.
_GROUPS = (
    (1, 0.0, np.geomspace(0.2, 100, WIDTH)),
    (1, _CORRELATION, np.geomspace(3, 500, WIDTH)),
    (2, 0.0, np.array([0.5, 1, 2, 4, 8, 16, 40, 150])),
    (2, _CORRELATION, np.geomspace(5, 500, WIDTH)),
)
_GROUP_COUNT = len(_GROUPS)
_ORDERS = np.array([order for order, _, _ in _GROUPS])
_IS_CORRELATED = np.array([float(rho > 0) for _, rho, _ in _GROUPS])
_LAMS = np.ravel([(1 - rho) / (1 + rho) * widths ** (2 * order) for order, rho, widths in _GROUPS])
_LINEAR_FILTER_COUNT = WIDTH * int(np.count_nonzero(_ORDERS == 1))

# The weights are mixed with equal ones at this rate per row. From 1e-4 to 4e-3, the mean error on
# real series changes by 0.1%, and the higher rates do better on the worst of them.
_SWITCHING_RATE = 2e-3
# The predictive density is Student's, and is raised to the power ½ because no filter is the true
# model. Without that, the worst error on real series is 28% higher.
_STUDENT_DOF = 7.0
NOISE_MEMORY = 30.0  # A filter's noise scale is a mean over about this many rows.
_MAX_SCALE_RATIO = 400.0  # A row counts as at most 20 sd in it, so that one spike soon fades.
WARM_UP_COUNT = 2  # The innovations of this many rows are undefined for a cubic filter.

# A running unit is a mean over about this many rows. So that one extreme row has only a brief
# effect, it can at most double in a row, and is at most a multiple of a quickly decaying maximum.
_UNIT_MEMORY, _MAX_UNIT_GROWTH = 50.0, 2.0
_PEAK_DECAY, _MAX_PEAK_MULTIPLE = 0.7, 4.0

# These limits keep the densities finite and positive. Innovations are in units of `y_unit`.
_MAX_INNOVATION, _MIN_NOISE_SCALE, _MIN_DENSITY_FACTOR = 1e80, 1e-200, 1e-30
_RELATIVE_ROUNDING = 1e-14  # A smaller fraction of y is rounding error, and is no evidence.
_SECONDS_PER_ROW = 2e-7

# A group is a filter state of order up to 2, followed by its weights and its noise scales.
_MAX_STATE_SIZE = count_entries(2)
_WEIGHT, _NOISE_SCALE, _GROUP_SIZE = range(_MAX_STATE_SIZE, _MAX_STATE_SIZE + 3)
_BANK_SIZE = _GROUP_COUNT * _GROUP_SIZE

type Record = Any
_HISTORY_DTYPE = np.dtype(
    [
        ("row_count", "f8"),  # This counts the rows that have a y and a positive weight.
        ("x", "f8"),  # These three describe the last such row.
        ("y", "f8"),
        ("w", "f8"),
        ("gap_count", "f8"),  # This counts the positive gaps.
        ("gap_unit", "f8"),
        ("gap_peak", "f8"),
        ("weight_unit", "f8"),
        ("weight_peak", "f8"),
        ("y_unit", "f8"),  # This is the size of the first change of y, or 0 until there is one.
    ]
)


class Banks(NamedTuple):
    """The state of one bank for each curve."""

    histories: Record  # This is an array of records.
    filters: Floats

    @classmethod
    def create(cls, curve_count: int) -> Banks:
        """Return the state before any row."""
        filters = np.zeros((curve_count, _BANK_SIZE * WIDTH))
        return cls(np.zeros(curve_count, _HISTORY_DTYPE), filters)


def run_banks(
    banks: Banks, curves: Curves, points: Points | None, deriv: int, *, with_errors: bool = False
) -> Floats:
    """Add the rows to `banks` in place, and evaluate each curve after each row, or at `points`.

    A point uses the rows at or before it. Rows with a missing y or weight, or a weight of 0, are
    skipped. The result is (1, m). `with_errors`, it is (3, m), and the further two are the standard
    errors for the curve and for a new y of the mean weight.
    """
    z, point_bounds = points or (curves.x, curves.bounds)
    out = np.empty((3 if with_errors else 1, len(z)))
    threads.run_tasks(
        _run_banks, len(banks.filters), (len(curves.x) + len(z)) * _SECONDS_PER_ROW, *banks,
        *curves, z, point_bounds, points is None, deriv, out,
    )  # fmt: skip
    return out


@entry_point
def _run_banks(
    start: int, stop: int, stride: int, histories: Record, filters: Floats, x: Floats, y: Floats,
    w: Floats, bounds: Ints, points: Floats, point_bounds: Ints, at_rows: bool, deriv: int,
    out: Floats,
) -> None:  # fmt: skip
    bank = stack_lanes(_BANK_SIZE)
    for index in range(start, stop, stride):
        history, stored = histories[index], pointer(filters, index * _BANK_SIZE * WIDTH)
        for k in range(_BANK_SIZE):
            bank[k] = load(stored, k * WIDTH)
        i = bounds[index]
        for j in range(point_bounds[index], point_bounds[index + 1]):
            while i < bounds[index + 1] and (i <= j if at_rows else x[i] <= points[j]):
                if w[i] > 0 and not math.isnan(y[i]):
                    _add_row(history, bank, x[i], y[i], w[i])
                i += 1
            value = out[0, j] = _forecast_value(history, bank, points[j], deriv)
            if len(out) > 1:
                out[1, j], out[2, j] = _compute_errors(history, bank, points[j], deriv, value)
        for k in range(_BANK_SIZE if i > bounds[index] else 0):
            store(stored, k * WIDTH, bank[k])


@inline
def _update_unit(unit: float, peak: float, value: float, count: float) -> tuple[float, float]:
    """Return the running mean and the decaying maximum, after the `count`-th positive value."""
    if count == 1:
        return value, value
    peak = max(value, _PEAK_DECAY * peak)
    mean = unit + (value - unit) * (1.0 / min(count, _UNIT_MEMORY))
    return min(mean, _MAX_UNIT_GROWTH * unit, _MAX_PEAK_MULTIPLE * peak), peak


@inline
def _measure_gap(history: Record, x: float) -> float:
    """Return the distance from the last row to x, in mean gaps. It is 0 until there is a gap."""
    return min((x - history.x) / history.gap_unit, MAX_RATIO) if history.gap_count else 0.0


@inline
def _compute_correlation(gap: float) -> float:
    """Return the correlation of the AR(1) noise across `gap`. A gap under 1 counts as one row."""
    if gap > 1:
        return math.exp(math.log(_CORRELATION) * gap)
    return _CORRELATION * min(gap * (1 / _FULL_CORRELATION_GAP), 1.0)


class _Row(NamedTuple):
    """A row in the running units. With AR(1) noise, y − carry·previous_y has independent noise."""

    y: float
    previous_y: float
    gap: float
    variance: float  # This is the inverse of its weight.
    correlation: float
    carry: float


@inner
def _add_row(history: Record, bank: Pointer, x: float, y: float, w: float) -> None:
    if not history.row_count:
        _start_bank(history, bank, x, y, w)
        return
    history.row_count += 1
    gap_ratio = 1.0
    if x > history.x:
        history.gap_count += 1
        unit, history.gap_peak = _update_unit(
            history.gap_unit, history.gap_peak, x - history.x, history.gap_count
        )
        gap_ratio = unit / history.gap_unit if history.gap_count > 1 else 1.0
        history.gap_unit = unit
    unit, history.weight_peak = _update_unit(
        history.weight_unit, history.weight_peak, w, history.row_count
    )
    weight_ratio, history.weight_unit = unit / history.weight_unit, unit
    if not history.y_unit:
        history.y_unit = abs(y - history.y)
    if gap_ratio != 1 or weight_ratio != 1:
        _change_units(bank, gap_ratio, weight_ratio)

    # Rows of unequal weight have unequal noise, so they can share only the smaller part of it.
    gap, variance = _measure_gap(history, x), min(max(unit / w, 1 / MAX_RATIO), MAX_RATIO)
    correlation = carry = _compute_correlation(gap)
    if w != history.w:
        carry *= min(history.w / w, 1.0)
        correlation *= math.sqrt(min(history.w / w, w / history.w))
    _update_filters(history, bank, _Row(y, history.y, gap, variance, correlation, carry))
    history.x, history.y, history.w = x, y, w


@inner
def _start_bank(history: Record, bank: Pointer, x: float, y: float, w: float) -> None:
    """Add the first row. The linear filters have all the weight until a row has been scored."""
    history.row_count, history.x, history.y, history.w = 1.0, x, y, w
    history.weight_unit = history.weight_peak = w
    for g in range(_GROUP_COUNT):
        group, order = pointer(bank, g * _GROUP_SIZE), _ORDERS[g]
        reset_state(order, group, splat(0.0))
        observe_value(order, group, splat(y), load(_LAMS, g * WIDTH))
        group[_WEIGHT] = splat(1 / _LINEAR_FILTER_COUNT if order == 1 else 0.0)


@inline
def _change_units(bank: Pointer, gap_ratio: float, weight_ratio: float) -> None:
    """Restate each filter after its units of x and of weight have grown by these ratios."""
    for g in range(_GROUP_COUNT):
        group = pointer(bank, g * _GROUP_SIZE)
        group[0] *= weight_ratio
        group[_NOISE_SCALE] *= 1.0 / weight_ratio
        if _ORDERS[g] == 2:  # The state is v₀, U₀₁, z₀, v₁ and z₁.
            group[1] *= 1.0 / gap_ratio
            group[3] *= weight_ratio * gap_ratio * gap_ratio
            group[4] *= gap_ratio


@inline
def _observe_row(order: int, state: Pointer, g: int, row: _Row) -> tuple[Lanes, Lanes]:
    """Advance the filters of group g to a row and add it. Return the innovations and variances.

    The previous f is taken as f + gap·θ₁. That omits the process noise over one gap, which is
    small for the bandwidths of the AR(1) filters.
    """
    carry, correlation = _IS_CORRELATED[g] * row.carry, _IS_CORRELATED[g] * row.correlation
    equation = stack_lanes(3)
    equation[0], equation[1] = splat(1.0 - carry), splat(-carry * row.gap)
    equation[order] = splat(row.y - carry * row.previous_y)
    variance = load(_LAMS, g * WIDTH) * (row.variance * (1.0 - correlation * correlation))
    predict_state(order, state, splat(row.gap))
    return add_equation(order, state, equation, variance, 0)


@inline
def _update_filters(history: Record, bank: Pointer, row: _Row) -> None:
    """Add a row to every filter, and update their weights and noise scales by its innovations."""
    estimate_count = history.row_count - WARM_UP_COUNT  # This counts the defined innovations.
    noise_rate = 1.0 / min(estimate_count, NOISE_MEMORY) if estimate_count > 0 else 0.0
    switching = max(1.0 / max(estimate_count - 1, 1.0) ** 2, _SWITCHING_RATE)
    inverse_unit = 1.0 / history.y_unit if history.y_unit else 0.0
    rounding = min(_RELATIVE_ROUNDING * abs(row.y) * inverse_unit, _MAX_INNOVATION)
    min_scale, total = rounding * rounding + _MIN_NOISE_SCALE, splat(0.0)
    for g in range(_GROUP_COUNT):
        group = pointer(bank, g * _GROUP_SIZE)
        if _ORDERS[g] == 1:
            innovation, variance = _observe_row(1, group, g, row)
        else:
            innovation, variance = _observe_row(2, group, g, row)
        innovation = minimum(abs(innovation) * inverse_unit, _MAX_INNOVATION)
        square, scale = innovation * innovation, group[_NOISE_SCALE]
        limit = where(scale > min_scale, _MAX_SCALE_RATIO * scale, np.inf)
        group[_NOISE_SCALE] += noise_rate * (minimum(square * (1.0 / variance), limit) - scale)
        if estimate_count > 1:
            variance = variance * scale + min_scale
            factor = variance / (variance + square * (1 / _STUDENT_DOF))
            factor = maximum(factor, _MIN_DENSITY_FACTOR)
            prior = (1.0 - switching) * group[_WEIGHT] + switching * (1 / (_GROUP_COUNT * WIDTH))
            # The density is factor^((dof + 1)/2)/√variance, and this is its square root.
            group[_WEIGHT] = prior * factor * factor / sqrt(sqrt(variance))
        total += group[_WEIGHT]
    normaliser = 1.0 / reduce_sum(total)
    for g in range(_GROUP_COUNT):
        bank[g * _GROUP_SIZE + _WEIGHT] *= normaliser


@inline
def _get_level_and_slope(g: int, group: Pointer) -> tuple[Lanes, Lanes]:
    """Return f and its slope per mean gap. The filter's θ₁ points back in time."""
    if _ORDERS[g] == 1:
        return group[1], splat(0.0)
    return group[2] - group[1] * group[4], -group[4]


@inner
def _forecast_group(
    history: Record, g: int, group: Pointer, gap: float, deriv: int
) -> tuple[Lanes, Lanes]:
    """Return the curves of group g at `gap` after the last row, and the noise that persists there.

    A slope s decays over the time in which its random walk would change it by as much, which is
    s²/(noise scale). So a clear trend continues, and a doubtful one levels off. At 20 rows ahead,
    this cuts the error on real series by 14%.
    """
    level, slope = _get_level_and_slope(g, group)
    relative_slope = minimum(abs(slope) / history.y_unit, _MAX_INNOVATION)
    square = relative_slope * relative_slope + _MIN_NOISE_SCALE
    damping = square / (square + gap * group[_NOISE_SCALE])
    if deriv:
        return slope * damping * damping, splat(0.0)
    noise = _IS_CORRELATED[g] * _compute_correlation(gap) * (history.y - level)
    return level + slope * gap * damping, noise * min(history.w / history.weight_unit, 1.0)


@inline
def _forecast_value(history: Record, bank: Pointer, x: float, deriv: int) -> float:
    """Return the mean of the filters' forecasts at x. At the last row, it is the smoothed value."""
    if not history.row_count:
        return np.nan
    gap, total = _measure_gap(history, x), splat(0.0)
    for g in range(_GROUP_COUNT):
        group = pointer(bank, g * _GROUP_SIZE)
        if gap:
            curve, noise = _forecast_group(history, g, group, gap, deriv)
            total += group[_WEIGHT] * (curve + noise)
        else:
            level, slope = _get_level_and_slope(g, group)
            total += group[_WEIGHT] * (slope if deriv else level)
    if deriv:
        return reduce_sum(total) / history.gap_unit if history.gap_count else 0.0
    return reduce_sum(total) if history.y_unit else history.y


@inner
def _compute_errors(
    history: Record, bank: Pointer, x: float, deriv: int, mean: float
) -> tuple[float, float]:
    """Return the mixture's root mean square distances from `mean`, of the curve and of a new y."""
    if history.row_count <= WARM_UP_COUNT + 1 or not history.gap_count:
        return np.nan, np.nan
    if not history.y_unit:
        return 0.0, 0.0
    gap, state = _measure_gap(history, x), stack_lanes(_MAX_STATE_SIZE)
    correlation, x_unit = _compute_correlation(gap), history.gap_unit if deriv else 1.0
    curve_total = y_total = splat(0.0)
    for g in range(_GROUP_COUNT):
        group, order = pointer(bank, g * _GROUP_SIZE), _ORDERS[g]
        copy_state(2, group, state)
        _, y_variance = _observe_row(
            order, state, g, _Row(0.0, 0.0, gap, 1.0, correlation, correlation)
        )
        copy_state(2, group, state)
        predict_state(order, state, splat(gap))
        if deriv:
            curve_variance = state[3] if order == 2 else splat(0.0)
        else:
            _, curve_variance = observe_value(order, state, splat(0.0), splat(0.0))
        curve, noise = _forecast_group(history, g, group, gap, deriv)
        curve_offset = (curve - mean * x_unit) / history.y_unit
        y_offset = curve_offset + noise / history.y_unit
        weight, scale = group[_WEIGHT], group[_NOISE_SCALE]
        curve_total += weight * (scale * curve_variance + curve_offset * curve_offset)
        y_total += weight * (scale * y_variance + y_offset * y_offset)
    unit = history.y_unit / x_unit
    return unit * math.sqrt(reduce_sum(curve_total)), unit * math.sqrt(reduce_sum(y_total))
