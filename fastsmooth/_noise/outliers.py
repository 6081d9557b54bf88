"""Judge each row by its residual from a pilot curve, against the noise and the bias near it.

    scale[i] = max(robust_sd(residuals), robust_sd(diff(residuals[i - 8 : i + 9])) / sqrt(2))
    bias[i] = the largest residual that 5 consecutive rows near row i all reach
    weight[i] = bisquare(residuals[i] / (4.5 * scale[i] + 20 * max(bias[i] - scale[i], 0)))

`_smoothers.robust` fits the pilot curve. Below, σ is the noise's standard deviation.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._runtime.jit import Floats, inline, inner
from .._runtime.lanes import (
    WIDTH,
    Pointer,
    load,
    maximum,
    minimum,
    pointer,
    splat,
    stack_floats,
    stack_lanes,
    store,
    where,
)
from .._runtime.quantiles import select_quantile

# The local scale comes from this many differences on each side of a row. Without a local scale,
# ordinary rows are rejected wherever the noise is larger than elsewhere.
_HALF_WINDOW = 8
_WINDOW_SIZE = 2 * _HALF_WINDOW
# The local scale is the lower quartile of the absolute differences. Each outlier makes two of them
# large, so their median breaks down: with it, 11% of outliers were missed at 10% contamination.
_QUARTILE_RANK = _HALF_WINDOW // 2
# The scale of a whole curve is the upper quartile of the absolute residuals. Their median collapses
# to 0 on discrete y: on real 0/1 outcomes it rejected 14% of the rows, and the quartile 5%.
_SCALE_QUANTILE = 0.75
# For normal noise, these are σ over each of those two statistics.
_LOCAL_TO_SD, _QUANTILE_TO_SD = 1.9, 1 / 1.15
# This many consecutive rows on one side of the curve are a feature that the pilot curve misses.
_MIN_FEATURE_ROWS = 5
# Towards an end, a residual may be this multiple of that of its inner neighbour. Without it, the
# last rows of a steep trend are rejected, each because the one before it was.
_MAX_END_GROWTH = 8.0
# The last rows' limits also widen, to double. Without that, a steep trend can lose them.
_END_ROWS, _END_WIDENING = 4, 1.0
# A run of rows is a burst if it starts and ends with a jump of this fraction of its height. The
# steepest step of a Gaussian peak that spans five rows is under half of its height.
_MIN_BURST_JUMP = 2 / 3
# A cutoff is at least this fraction of the size of y, or rounding would set exact data's weights.
MIN_RELATIVE_CUTOFF = 1e-12


class Residuals(NamedTuple):
    """Pointers to the arranged rows of one curve, and to their residuals from a pilot curve."""

    x: Pointer
    y: Pointer
    replicate_distances: Pointer
    values: Pointer
    local_scales: Pointer  # These estimate σ from differences, which a smooth bias hardly affects.
    row_count: int
    is_periodic: bool


class Outliers(NamedTuple):
    weights: Floats  # These multiply the prior weights, and are 0 at a rejected row.
    is_inlier: NDArray[np.bool_]  # The row is neither rejected nor part of a long burst.


@inline
def compute_bisquare(ratio: float) -> float:
    """Return (1 − ratio²)². As in R, that is 1 below 0.001 and 0 above 0.999."""
    weight = 1.0 if ratio <= 0.001 else (1.0 - ratio * ratio) * (1.0 - ratio * ratio)
    return weight if ratio <= 0.999 else 0.0


@inner
def _compute_running_quartile(values: Pointer, n: int, out: Pointer) -> None:
    """Set ``out[i] = sorted(values[i : i + 16])[4]`` for i below n, with no branch.

    Each lane keeps a sorted window that slides along its own eighth of the values.
    """
    size = _WINDOW_SIZE
    window, new, old = stack_lanes(_WINDOW_SIZE), stack_floats(WIDTH), stack_floats(WIDTH)
    for k in range(size):
        window[k] = splat(np.inf)
    lane_length = (n + WIDTH - 1) // WIDTH
    for i in range(1 - size, lane_length):
        for j in range(WIDTH):
            start = min(j * lane_length, n - lane_length) + i
            new[j], old[j] = values[start + size - 1], values[start - 1] if i > 0 else np.inf
        entering, leaving = load(new, 0), load(old, 0)
        for k in range(size - 1):
            kept = where(window[k] < leaving, window[k], window[k + 1])
            window[k], entering = minimum(kept, entering), maximum(kept, entering)
        window[size - 1] = entering
        store(new, 0, window[_QUARTILE_RANK])
        for j in range(WIDTH if i >= 0 else 0):
            out[min(j * lane_length, n - lane_length) + i] = new[j]


@inner
def estimate_scales(residuals: Residuals, workspace: Pointer) -> float:
    """Write the `local_scales`, and return the σ of the whole curve, which includes any bias.

    `workspace` has 16 more values than rows. Beyond the ends, differences wrap or are reflected.
    """
    values, n, is_periodic = residuals.values, residuals.row_count, residuals.is_periodic
    differences = pointer(workspace, _HALF_WINDOW)
    for i in range(n - 1):
        differences[i] = _LOCAL_TO_SD * abs(values[i + 1] - values[i])
    differences[n - 1] = _LOCAL_TO_SD * abs(values[0] - values[n - 1])
    count = n if is_periodic else n - 1
    for k in range(_HALF_WINDOW):
        from_start, from_end = differences[k % count], differences[count - 1 - k % count]
        differences[-1 - k] = from_end if is_periodic else from_start
        differences[count + k] = from_start if is_periodic else from_end
    _compute_running_quartile(workspace, n, residuals.local_scales)
    for i in range(n):
        workspace[i] = abs(values[i])
    return _QUANTILE_TO_SD * select_quantile(workspace, n, _SCALE_QUANTILE, workspace)


@inline
def _get_residual(values: Pointer, n: int, index: int, is_periodic: bool) -> float:
    """Beyond the ends of a curve, its residuals wrap around or are 0."""
    if 0 <= index < n:
        return values[index]
    return values[index % n] if is_periodic else 0.0


@inner
def weigh_rows(
    residuals: Residuals, curve_scale: float, cutoff: float, bias_factor: float, weights: Pointer,
    is_inlier: NDArray[np.bool_],
) -> None:  # fmt: skip
    """Replace the pilot's `weights` by ones that reach 0 at `cutoff`·scale + `bias_factor`·bias.

    With a `bias_factor`, the rows of long bursts are also cleared in `is_inlier`.
    """
    x, y, distances, values, local_scales, n, is_periodic = residuals
    # One array holds each row's bias, then the residual at which it is rejected, then its weight.
    biases = limits = weights
    max_fitted = 0.0
    for i in range(n):  # A rejected y may be so large that y minus its residual is rounding error.
        max_fitted, biases[i] = max(max_fitted, abs(y[i] - values[i]) * (weights[i] > 0)), 0.0
    min_scale = max(curve_scale, MIN_RELATIVE_CUTOFF * max_fitted, 1e-300)
    if bias_factor:
        _estimate_bias(values, n, min_scale, is_periodic, biases)
        for i in range(n):
            limit = cutoff * max(local_scales[i], min_scale)
            if min(abs(values[i]), distances[i]) <= limit:
                continue
            # A short burst is no part of a feature, even on top of one. A long burst keeps its
            # weight, but must not affect the smoothing of the whole curve.
            length = _measure_burst(values, n, i, limit, is_periodic)
            for k in range(length):
                if length < _MIN_FEATURE_ROWS:
                    biases[(i + k) % n] = 0.0
                else:
                    is_inlier[(i + k) % n] = False
    for i in range(n):
        scale = max(local_scales[i], min_scale)
        # A row with replicates is compared with them, and needs no allowance for bias.
        bias = max(biases[i] - scale, 0.0)
        limits[i] = cutoff * scale + (bias_factor * bias if distances[i] == np.inf else 0.0)
    if not is_periodic:
        _widen_end_limits(values, n, limits)
    for i in range(n):
        weights[i] = compute_bisquare(min(abs(values[i]), distances[i]) / limits[i])
    _keep_two_unique_x(x, n, weights)


@inner
def _widen_end_limits(values: Pointer, n: int, limits: Pointer) -> None:
    """Allow for a natural spline's bias at its ends, which grows gradually from row to row."""
    for depth in range(min(_WINDOW_SIZE, n // 2) - 1, -1, -1):
        for row, neighbour in ((depth, depth + 1), (n - 1 - depth, n - 2 - depth)):
            limits[row] *= 1 + _END_WIDENING * max(1 - depth / _END_ROWS, 0.0)
            if values[row] * values[neighbour] > 0 and abs(values[neighbour]) < limits[neighbour]:
                limits[row] += _MAX_END_GROWTH * abs(values[neighbour])


@inner
def _keep_two_unique_x(x: Pointer, n: int, weights: Pointer) -> None:
    """If the weights leave fewer than the two unique x that a curve needs, set them all to 1."""
    first, last = 0, n - 1
    while first < last and weights[first] == 0:
        first += 1
    while first < last and weights[last] == 0:
        last -= 1
    if x[first] == x[last]:
        for i in range(n):
            weights[i] = 1.0


@inner
def _estimate_bias(
    values: Pointer, n: int, min_bias: float, is_periodic: bool, out: Pointer
) -> None:
    """Raise `out` to the residual that all rows of a feature reach, where that exceeds `min_bias`.

    This extends by a feature's length to each side, where the curve overshoots the other way.
    """
    for start in range(n):
        low = high = values[start]
        for k in range(1, _MIN_FEATURE_ROWS):
            value = _get_residual(values, n, start + k, is_periodic)
            low, high = min(low, value), max(high, value)
        bias = max(low, -high)
        if bias > min_bias:
            for i in range(start + 1 - _MIN_FEATURE_ROWS, start + 2 * _MIN_FEATURE_ROWS - 1):
                if 0 <= i < n:
                    out[i] = max(out[i], bias)
                elif is_periodic:
                    out[i % n] = max(out[i % n], bias)


@inner
def _measure_burst(values: Pointer, n: int, start: int, limit: float, is_periodic: bool) -> int:
    """Return the length of the burst that begins at row `start`, or 0 if none does.

    A burst is a run of residuals beyond `limit`, of one sign, that starts and ends with a jump.
    """
    sign = 1.0 if values[start] > 0 else -1.0
    before = abs(_get_residual(values, n, start - 1, is_periodic))
    length, height, last, after = 0, 0.0, 0.0, abs(values[start])
    if after - before < _MIN_BURST_JUMP * after:
        return 0
    while after > max(limit, (1 - _MIN_BURST_JUMP) * height) and length < n:
        length, height, last = length + 1, max(height, after), after
        after = sign * _get_residual(values, n, start + length, is_periodic)
    jump = min(abs(values[start]) - before, last - abs(after))
    return length if jump >= _MIN_BURST_JUMP * height else 0
