"""Gaussian kernel sums by a Taylor series about the centre c of a block of evaluation points.

With v = (x − c)/h and t = (z − c)/h, the kernel is exp(−t²/2)·exp(−v²/2)·exp(tv). The first factor
cancels from the fit, and the series of the last converges quickly. So each moment is a polynomial:

    power_sum[k] = sum(w * exp(-v**2 / 2) * v**k)                        # once for the block
    moment[m] = sum(t**k / factorial(k) * power_sum[k + m] for k in range(term_count))
"""

import math
from typing import NamedTuple

import numpy as np

from ...._data.curves import search_sorted
from ...._runtime.jit import inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Pointer,
    exp2,
    lane_indices,
    load,
    load_where,
    pointer,
    reduce_sums,
    splat,
    stack_floats,
    stack_lanes,
    store,
)
from .direct import CurveProblem, bound_truncation_error
from .power_sums import (
    MAX_POWER_SUMS,
    MAX_POWERS,
    add_power_sums,
    count_close_points,
    count_power_sums,
    locate_power_sum,
)
from .solve import MAX_MOMENTS, MAX_SIZE, add_moment_terms, solve_moments
from .weights import GAUSSIAN_RATE
from .windows import Block, has_unfitted_point, slice_block

_MAX_COEFFICIENTS = MAX_POWERS * MAX_MOMENTS
INVERSE_FACTORIALS = np.array([1 / math.factorial(k) for k in range(MAX_POWERS)])


class Expansion(NamedTuple):
    """A Taylor series in t = (z − centre)/h + shift, for |t| up to `max_t`."""

    centre: float
    shift: float
    max_t: float
    term_count: int
    lane_sums: Pointer  # the term_count + 2·size − 1 power sums of w and of wy, interleaved
    magnitudes: Pointer  # Each diagonal entry has the rounding error of a further term this large.


@inline
def count_series_terms(max_t: float, size: int) -> int:
    """Term k is at most max_tᵏ/√k!. An even count makes the first omitted term positive."""
    fourth_power = max_t * max_t * max_t * max_t
    term_count, squared_remainder = 2, fourth_power / 2
    for _ in range(1, size):
        squared_remainder *= 30.0
    while squared_remainder > 1e-32:
        squared_remainder *= fourth_power / ((term_count + 1) * (term_count + 2))
        term_count += 2
    return term_count


@inner
def fit_from_expansion(problem: CurveProblem, block: Block, first: int, series: Expansion) -> None:
    """Evaluate the moments at each point by Horner's rule, and solve for the fit.

    When leaving out, the points are the unique x from index `first` on.
    """
    size, term_count, h = problem.model.degree + 1, series.term_count, block.radius[0]
    sums, coefficients = stack_floats(MAX_POWER_SUMS), stack_floats(_MAX_COEFFICIENTS)
    moment_count, inverse_factorials = 3 * size - 1, pointer(INVERSE_FACTORIALS, 0)
    for k in range(0, 2 * (term_count + 2 * size - 1), WIDTH):
        store(sums, k, reduce_sums(pointer(series.lane_sums, k)))
    for k in range(term_count):
        for m in range(moment_count):
            index = locate_power_sum(m, size, k)
            coefficients[k * moment_count + m] = sums[index] * inverse_factorials[k]

    # The first omitted term counts as the rounding error of a term 1e16 times as large.
    moments, magnitudes = stack_lanes(MAX_MOMENTS), stack_lanes(MAX_SIZE)
    for a in range(size):
        magnitude, t_power = 0.0, 1.0
        for k in range(0, term_count + 1, 2):
            term = sums[2 * (k + 2 * a)] * inverse_factorials[k] * t_power
            magnitude += term * (2.0 if k < term_count else 1e16)
            t_power *= series.max_t * series.max_t
        magnitudes[a] = series.magnitudes[a] + magnitude

    scale = splat(min(1.0, problem.x_range / h))
    for i in range(0, block.size, WIDTH):
        t = (load(block.z, i) - series.centre) * (1.0 / h) + series.shift
        for m in range(moment_count):
            moments[m] = splat(0.0)
        for k in range(term_count - 1, -1, -1):
            for m in range(moment_count):
                moments[m] = moments[m] * t + coefficients[k * moment_count + m]
        weight_scale = exp2(-GAUSSIAN_RATE * t * t)  # The series overstates K by exp(t²/2).
        if problem.model.leave_out:
            is_valid = lane_indices() < block.size - i
            w = load_where(is_valid, problem.data.w, first + i, 0.0)
            wy = load_where(is_valid, problem.data.wy, first + i, 0.0)
            add_moment_terms(moments, size, -weight_scale, t, w, wy)
        value, precision = solve_moments(moments, size, magnitudes, t, problem.model.deriv, scale)
        store(block.value, i, value)
        store(block.precision, i, precision / weight_scale)


@inner
def _fit_about_centre(problem: CurveProblem, block: Block, hint: int) -> None:
    """Fit a block that spans at most 2 bandwidths. `hint` is the first point's index in x."""
    data, size, h = problem.data, problem.model.degree + 1, block.radius[0]
    min_z, max_z = block.z[0], block.z[block.size - 1]
    centre, max_t = min_z / 2 + max_z / 2, (max_z - min_z) / (2 * h)
    term_count = count_series_terms(max_t, size)

    # Compute the power sums within the truncation radius.
    radius = math.sqrt(problem.squared_truncation) * h
    first = search_sorted(data.x, data.size, min_z - radius, hint)
    stop = search_sorted(data.x, data.size, max_z + radius, hint)
    lane_sums, power_count = stack_lanes(MAX_POWER_SUMS), term_count + 2 * size - 1
    for k in range(count_power_sums(power_count)):
        lane_sums[k] = splat(0.0)
    add_power_sums(problem, first, stop, centre, h, 1.0, power_count, lane_sums)

    gap = min_z - data.x[first - 1] if first else np.inf
    gap = min(gap, data.x[stop] - max_z if stop < data.size else np.inf) / h
    magnitudes, truncation_error = stack_lanes(MAX_SIZE), bound_truncation_error(problem, gap)
    for a in range(size):
        magnitudes[a] = splat(truncation_error)
    series = Expansion(centre, 0.0, max_t, term_count, lane_sums, magnitudes)
    fit_from_expansion(problem, block, hint, series)


@inline
def fit_by_taylor_series(problem: CurveProblem, block: Block, hint: int) -> None:
    """Fit the unfitted points of a block that can share a series. `hint` is the first's index."""
    width = (2.0 if problem.model.degree < 3 else 1.0) * block.radius[0]
    i = 0
    while i < block.size:
        count = count_close_points(block, i, width) if has_unfitted_point(block, i) else 0
        if count:
            _fit_about_centre(problem, slice_block(block, i, count), hint + i)
        i += count or WIDTH
