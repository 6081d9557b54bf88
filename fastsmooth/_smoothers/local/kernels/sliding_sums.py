"""Compact kernel sums from power sums that slide along with the evaluation points.

On each side of z, the kernel (1 − |u|ᵃ)ᵇ is a polynomial in v = (x − c)/h, where c is the centre
of a block of points. With its coefficients p, the moments are exactly

    power_sum[side, k] = sum(w * v**k for the x on that side of z, within the window)
    moment[m] = sum(p[side, k] * power_sum[side, k + m] for side in (left, right) for k in powers)

Eight points share two *interiors*: the x inside all eight windows that lie to the left of all the
points, and those to the right. The few x near the points and near the edges are summed directly.

    edges[0]    edges[1]        edges[2]    edges[3]         edges[4]    edges[5]
       | direct    | left interior | direct    | right interior | direct    |

Windows that hold few x are summed directly from end to end.
"""

import math

import numpy as np

from ...._data.curves import search_sorted
from ...._runtime.jit import inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    load,
    maximum,
    minimum,
    pointer,
    reduce_max,
    reduce_min,
    reduce_sums,
    splat,
    stack_floats,
    stack_ints,
    stack_lanes,
    store,
    where,
)
from .direct import CurveProblem
from .power_sums import (
    MAX_POWER_SUMS,
    add_power_sums,
    count_close_points,
    count_power_sums,
    locate_power_sum,
)
from .solve import MAX_MOMENTS, MAX_SIZE, add_moment_terms, solve_moments
from .unique_x import get_segment
from .weights import evaluate_compact_kernel
from .windows import (
    Block,
    LocalModel,
    Window,
    bound_edge_error,
    find_covered_range,
    make_window,
    slice_block,
)

# Entry [b, j, a, k] of this flattened (4, 4, 4, 10) table is the coefficient of vᵏ in
# C(b, j)·(−(1 + v)ᵃ)ʲ.
_EXPANSION = np.array(
    [(-1.0) ** j * math.comb(b, j) * math.comb(a * j, k) for b, j, a, k in np.ndindex(4, 4, 4, 10)]
)
_B_STRIDE, _J_STRIDE, _A_STRIDE = 160, 40, 10

_MAX_SHORT_RANGE = 88  # Up to this many x in eight windows, direct sums are faster than sliding.


@inline
def _add_terms(
    problem: CurveProblem, first: int, stop: int, window: Window, origin: Lanes, moments: Pointer
) -> None:
    """Add the terms of the unique x first:stop to the moments about `origin`."""
    data, model, size = problem.data, problem.model, problem.model.degree + 1
    inverse_radius, half_width = 1.0 / window.radius, model.cutoff * window.radius
    excluded_distance, kernel = 0.0 if model.leave_out else -1.0, stack_lanes(_MAX_SHORT_RANGE)
    for start in range(first, stop, _MAX_SHORT_RANGE):
        # Two short loops keep their values in registers, as one long loop could not.
        x, w, wy, count, _ = get_segment(data, start, min(stop - start, _MAX_SHORT_RANGE), 0.0)
        for j in range(count):
            distance = abs(x[j] - window.z)
            margin = (window.radius - distance) * inverse_radius
            weight = evaluate_compact_kernel(maximum(margin, 0.0), model.kernel)
            if model.cutoff > 0.0:  # As in `add_range`, x is compared with the edges.
                is_inside = (window.z - half_width <= x[j]) & (window.z + half_width >= x[j])
                weight *= where(is_inside, 1.0, 0.0)
            elif model.kernel.b == 0:  # The other kernels vanish on the edge.
                weight = where(margin >= 0.0, 1.0, 0.0)
            kernel[j] = where(distance > excluded_distance, weight, 0.0)
        for j in range(count):
            add_moment_terms(moments, size, kernel[j], x[j] - origin, w[j], wy[j])


@inline
def _solve_and_store(
    problem: CurveProblem,
    moments: Pointer,
    magnitudes: Pointer,
    origin: Lanes,
    block: Block,
    i: int,
) -> None:
    """Fit the eight points from index i on. `magnitudes` adds to those of the moments."""
    size, totals = problem.model.degree + 1, stack_lanes(MAX_SIZE)
    for k in range(size):
        totals[k] = moments[2 * k] + magnitudes[k]
    offset, scale = load(block.z, i) - origin, minimum(load(block.radius, i), problem.x_range)
    value, precision = solve_moments(moments, size, totals, offset, problem.model.deriv, scale)
    store(block.value, i, value)
    store(block.precision, i, precision)


@inline
def _compute_interior_moments(
    model: LocalModel, size: int, sums: Pointer, slope: Lanes, shift: Lanes, moments: Pointer
) -> None:
    """Expand the kernel Σⱼ C(b, j)·(−|u|ᵃ)ʲ in powers of v, where u = slope·v + shift.

    `sums` holds the power sums right + left, for even powers of |u|, then right − left, for odd.
    """
    kernel_degree = model.kernel.a * model.kernel.b
    odd_sums = pointer(sums, count_power_sums(kernel_degree + 2 * size - 1))
    table = pointer(_EXPANSION, _B_STRIDE * model.kernel.b + _A_STRIDE * model.kernel.a)
    shift_powers, totals = stack_lanes(_A_STRIDE), stack_lanes(MAX_MOMENTS)
    slope_power = shift_powers[0] = splat(1.0)
    for k in range(kernel_degree):
        shift_powers[k + 1] = shift_powers[k] * shift
    for m in range(3 * size - 1):
        totals[m] = splat(0.0)
    for k in range(kernel_degree + 1):
        even = odd = splat(0.0)
        u_power = kernel_degree
        for j in range(model.kernel.b, -1, -1):
            if u_power < k:
                break
            term = shift_powers[u_power - k] * table[_J_STRIDE * j + k]
            even, odd = (even, odd + term) if u_power & 1 else (even + term, odd)
            u_power -= model.kernel.a
        even, odd = even * slope_power, odd * slope_power
        slope_power *= slope
        for m in range(3 * size - 1):
            index = locate_power_sum(m, size, k)
            totals[m] += even * sums[index]
            if model.kernel.a & 1:
                totals[m] += odd * odd_sums[index]
    for m in range(3 * size - 1):
        moments[m] = totals[m]


@inline
def _slide_interiors(
    problem: CurveProblem,
    window: Window,
    centre: float,
    h: float,
    edges: Pointer,
    power_count: int,
    lane_sums: Pointer,
    is_empty: bool,
) -> None:
    """Move the six `edges` to `window`, and add or subtract the x that the inner four pass.

    `lane_sums` holds the power sums of the left interior and then the right, about `centre`.
    """
    z, margin = window.z, bound_edge_error(window)
    left, right = z - window.below, z + window.above
    positions = (
        reduce_min(left - margin),
        reduce_max(left + margin),
        reduce_min(z),
        reduce_max(z + margin),
        reduce_min(right - margin),
        reduce_max(right + margin),
    )
    for k in range(6):
        old = edges[k]
        edges[k] = new = search_sorted(problem.data.x, problem.data.size, positions[k], old)
        if 0 < k < 5:
            is_start = k & 1 == 1
            if is_empty:
                old = new if is_start else edges[k - 1]
            sign = 1.0 if (new > old) != is_start else -1.0
            side = pointer(lane_sums, count_power_sums(power_count) * (k > 2))
            add_power_sums(
                problem, min(old, new), max(old, new), centre, h, sign, power_count, side
            )


@inner
def _fit_about_centre(problem: CurveProblem, block: Block, hint: int) -> None:
    """Fit a block that spans under half a radius. `hint` is the first point's index in x."""
    model, size = problem.model, problem.model.degree + 1
    power_count = model.kernel.a * model.kernel.b + 2 * size - 1
    side_length = count_power_sums(power_count)
    centre, h = block.z[0] / 2 + block.z[block.size - 1] / 2, block.radius[0]
    lane_sums, sums = stack_lanes(MAX_POWER_SUMS), stack_floats(MAX_POWER_SUMS)
    moments, magnitudes, edges = stack_lanes(MAX_MOMENTS), stack_floats(MAX_SIZE), stack_ints(6)
    for k in range(2 * side_length):
        lane_sums[k] = splat(0.0)
    for k in range(size):
        magnitudes[k] = 0.0
    for k in range(6):
        edges[k] = hint

    for i in range(0, block.size, WIDTH):
        window = make_window(load(block.z, i), load(block.radius, i), model.cutoff)
        _slide_interiors(problem, window, centre, h, edges, power_count, lane_sums, i == 0)
        for k in range(0, side_length, WIDTH):
            left = reduce_sums(pointer(lane_sums, k))
            right = reduce_sums(pointer(lane_sums, side_length + k))
            store(sums, k, right + left)
            store(sums, side_length + k, right - left)
        slope, shift = h / window.radius, (centre - window.z) / window.radius
        _compute_interior_moments(model, size, sums, slope, shift, moments)

        # Convert the moments from powers of v to powers of x − c, and add the other x directly.
        h_power = 1.0
        for m in range(2 * size - 1):
            moments[m] *= h_power
            if m < size:
                moments[2 * size - 1 + m] *= h_power
            if m & 1 == 0:
                magnitudes[m >> 1] = max(magnitudes[m >> 1], 16.0 * sums[2 * m] * h_power)
            h_power *= h
        for k in range(0, 6, 2):
            _add_terms(problem, edges[k], edges[k + 1], window, splat(centre), moments)
        _solve_and_store(problem, moments, magnitudes, splat(centre), block, i)


@inner
def fit_by_sliding_sums(problem: CurveProblem, block: Block, hint: int) -> None:
    """Fit a block, but for sparse points with long windows. `hint` is the first's index in x."""
    data, size = problem.data, problem.model.degree + 1
    moments, no_magnitudes = stack_lanes(MAX_MOMENTS), stack_floats(MAX_SIZE)
    for k in range(size):
        no_magnitudes[k] = 0.0
    i, first, stop = 0, hint, hint
    while i < block.size:
        window = make_window(load(block.z, i), load(block.radius, i), problem.model.cutoff)
        first, stop = find_covered_range(data, window, first, stop)
        count = 0
        if stop - first <= _MAX_SHORT_RANGE:
            for m in range(3 * size - 1):
                moments[m] = splat(0.0)
            _add_terms(problem, first, stop, window, window.z, moments)
            _solve_and_store(problem, moments, no_magnitudes, window.z, block, i)
        else:
            count = count_close_points(block, i, 0.45 * block.radius[i])
        if count:
            # Sliding visits every x that it passes, so Chebyshev nodes suit sparse points better.
            hint = search_sorted(data.x, data.size, block.z[i], hint)
            if hint + 8 * count >= data.size or data.x[hint + 8 * count] > block.z[i + count - 1]:
                _fit_about_centre(problem, slice_block(block, i, count), hint)
        i += count or WIDTH
