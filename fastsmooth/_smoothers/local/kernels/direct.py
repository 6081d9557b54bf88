"""Direct kernel sums: the O(n²) leave-one-out loop, and the fallback of the linear-time sums.

    for i in prange(n):
        k = K((x - x[i]) / h) * w
        k[i] = 0                                   # leave the row out
        error[i] = y[i] - sum(k * y) / sum(k)      # or a local polynomial with the weights k

Eight evaluation points share each pass over the data; `_runtime.threads` supplies the ``prange``.

The basis is Newton's, and its nodes are the unique x nearest to each point. They have the largest
weights, and every later basis function is exactly zero at them. So the Gram matrix stays well
conditioned even where weights fall by many orders from one x to the next, and too few x give exact
zeros. Where it is still ill conditioned, as for a cluster and one distant row, the sums are
recomputed in the orthogonal basis that the first solve gives.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._data.curves import search_sorted
from ...._runtime.jit import Floats, entry_point, inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    any_of,
    get_lane,
    lane_indices,
    load,
    load_where,
    maximum,
    minimum,
    pointer,
    reduce_max,
    reduce_min,
    splat,
    sqrt,
    stack_floats,
    stack_lanes,
    store,
    where,
)
from .solve import (
    MAX_SIZE,
    MAX_SYSTEM_LENGTH,
    Basis,
    LocalSolution,
    add_segment,
    clear_system,
    compute_sandwich_variance,
    fill_evaluation_row,
    orthogonalise_if_ill_conditioned,
    record_term_magnitudes,
    solve_in_one_predictor,
)
from .unique_x import CurveData, Segment
from .weights import GAUSSIAN_RATE, Kernel, evaluate_compact_kernel, evaluate_gaussian_kernel
from .windows import (
    COMPRESS_INTERIOR,
    COMPRESS_NONE,
    COMPRESS_OFF_CENTRE,
    MAX_RADIUS,
    MAX_SEGMENT_SIZE,
    MIN_RADIUS,
    LocalModel,
    Window,
    find_covered_range,
    find_next_segment,
    make_window,
)

_MIN_COMPRESSED_WINDOW = 2048  # Above degree 0, a window with fewer unique x is not compressed.
_MAX_NEIGHBOURS = 2 * MAX_SIZE * WIDTH


class CurveProblem(NamedTuple):
    """One curve's data and model, and the constants that follow from them."""

    data: CurveData
    model: LocalModel
    x_range: float
    weight_sum: float
    squared_truncation: float  # the u² beyond which a Gaussian's weights are rounding error


@inline
def compute_squared_truncation(weight_ratio: float, degree: int) -> float:
    """Return the u² at which weight_ratio·exp(3·degree − u²/2) = 1e-14.

    `weight_ratio` is the total weight over the smallest.
    """
    return 2.0 * math.log(1e14 * weight_ratio) + 6.0 * degree


@inline
def bound_truncation_error(problem: CurveProblem, distance: float) -> float:
    """Bound the Gaussian moments of all the data that lie `distance` bandwidths away or more.

    The bound is multiplied by 1e16, which gives the magnitude of terms with that rounding error.
    """
    exponent = 3.0 * problem.model.degree - distance * distance / 2
    return 1e16 * problem.weight_sum * math.exp(exponent)


@inline
def _are_consecutive(data: CurveData, z: Lanes, index: int, margin: int) -> bool:
    """Whether `z` are the unique x from `index` on, with `margin` weighted x beyond each side."""
    if not margin <= index <= data.size - WIDTH - margin:
        return False
    is_irregular = load(data.x, index) != z
    for start in (index - margin, index, index + margin):
        is_irregular |= load(data.w, start) == 0.0
    return not any_of(is_irregular)


@inline
def _collect_neighbours(problem: CurveProblem, z: Lanes, hint: int, neighbours: Pointer) -> int:
    """Store degree + 1 unique x of positive weight from each side of each point, or infinity.

    The search starts at `hint`, and returns the last point's index.
    """
    data, size = problem.data, problem.model.degree + 1
    for i in range(WIDTH):
        point = get_lane(z, i)
        if problem.model.leave_out and i:
            hint += data.x[hint] < point
        else:
            hint = search_sorted(data.x, data.size, point, hint)
        if i == 0 and problem.model.leave_out and _are_consecutive(data, z, hint, size):
            for k in range(size):
                store(neighbours, 2 * k * WIDTH, load(data.x, hint - 1 - k))
                store(neighbours, (2 * k + 1) * WIDTH, load(data.x, hint + 1 + k))
            return hint + WIDTH - 1
        left, right = hint - 1, hint + problem.model.leave_out
        for k in range(size):
            while left >= 0 and data.w[left] == 0.0:
                left -= 1
            while right < data.size and data.w[right] == 0.0:
                right += 1
            neighbours[2 * k * WIDTH + i] = data.x[left] if left >= 0 else np.inf
            neighbours[(2 * k + 1) * WIDTH + i] = data.x[right] if right < data.size else np.inf
            left -= 1
            right += 1
    return hint


@inner
def _find_newton_nodes(problem: CurveProblem, z: Lanes, hint: int, nodes: Pointer) -> int:
    """Set `nodes` to the degree + 1 nearest unique x of positive weight, nearest first.

    Missing nodes are set to z. The search starts at `hint`, and returns the last point's index.
    """
    size, neighbours = problem.model.degree + 1, stack_floats(_MAX_NEIGHBOURS)
    hint = _collect_neighbours(problem, z, hint, neighbours)

    # Keep the nearest of them, by an insertion sort in every lane.
    for k in range(size):
        nodes[k] = splat(np.inf)
    for j in range(2 * size):
        x = load(neighbours, j * WIDTH)
        for k in range(j // 2, size):
            is_nearer = abs(x - z) < abs(nodes[k] - z)
            nodes[k], x = where(is_nearer, x, nodes[k]), where(is_nearer, nodes[k], x)
    for k in range(size):
        nodes[k] = where(nodes[k] < np.inf, nodes[k], z)
    return hint


@inner
def add_range(
    problem: CurveProblem,
    first: int,
    stop: int,
    window: Window,
    rule: int,
    basis: Basis,
    system: Pointer,
    squared: bool,
) -> None:
    """Add Σ K w φφᵀ and Σ K wy φ over the unique x first:stop to a system.

    With `squared`, the Gram matrix receives Σ K² wy φφᵀ instead. Gaussian weights are relative to
    that of the first node, so that they cannot all underflow. `rule` is the compression rule.
    """
    model, kernel = problem.model, stack_lanes(MAX_SEGMENT_SIZE)
    inverse_radius = 1.0 / window.radius
    # With v = x − node, (x − z)² − (node − z)² = v·(v + 2·(node − z)), which does not cancel.
    rate = GAUSSIAN_RATE * inverse_radius * inverse_radius
    slope = 2.0 * rate * (basis.nodes[0] - window.z)
    min_z, max_z = reduce_min(window.z), reduce_max(window.z)
    while first < stop:
        segment, first = find_next_segment(problem.data, problem.model, first, stop, window, rule)
        x, count, origin = segment.x, segment.size, segment.origin
        z = window.z - origin

        # Evaluate the kernel. Several short loops pipeline better than one long loop.
        if model.kernel.gaussian:
            nearest = basis.nodes[0] - origin
            for j in range(count):
                v = x[j] - nearest
                kernel[j] = v * (rate * v + slope)
            for j in range(count):
                kernel[j] = evaluate_gaussian_kernel(kernel[j])
        else:
            for j in range(count):
                margin = (window.radius - abs(x[j] - z)) * inverse_radius
                weight = evaluate_compact_kernel(margin, model.kernel)
                kernel[j] = where(margin >= -model.cutoff, weight, 0.0)

        # Apply the cut-off. x is compared with the edges, because a distance could round onto one.
        if model.cutoff > 0.0:
            half_width = model.cutoff * window.radius
            left, right = window.z - half_width - origin, window.z + half_width - origin
            min_x, max_x = min(x[0], x[count - 1]), max(x[0], x[count - 1])
            for j in range(count if any_of((left > min_x) | (right < max_x)) else 0):
                kernel[j] *= where((left <= x[j]) & (right >= x[j]), 1.0, 0.0)

        if model.leave_out and x[0] + origin <= max_z and x[count - 1] + origin >= min_z:
            for j in range(count):  # A selection would compile to a masked store, which is slow.
                kernel[j] *= where(z == x[j], 0.0, 1.0)
        if squared:
            for j in range(count):
                kernel[j] *= kernel[j]
            segment = Segment(x, segment.wy, segment.wy, count, origin)
        add_segment(system, model.degree + 1, kernel, segment, basis)


@inner
def fit_directly(
    problem: CurveProblem, z: Lanes, radius: Lanes, hint: int
) -> tuple[LocalSolution, int]:
    """Fit at eight ascending points. `hint` is the index of a nearby x; the next one is returned.

    If `model.variance` is set, ``data.wy`` must hold Σw²σ², and the values are sandwich variances.
    """
    data, model, size = problem.data, problem.model, problem.model.degree + 1
    nodes, offsets = stack_lanes(MAX_SIZE), stack_lanes(MAX_SIZE)
    hint = _find_newton_nodes(problem, z, hint, nodes)
    for k in range(size):
        offsets[k] = z - nodes[k]

    # Find the range of unique x that the windows cover.
    window, rule = make_window(z, radius, model.cutoff), COMPRESS_INTERIOR
    if model.kernel.gaussian and model.cutoff == 0.0:
        # The truncation is measured from the last node, unless that node's weight is negligible.
        first_square, last_square = offsets[0] * offsets[0], offsets[size - 1] * offsets[size - 1]
        last_square = minimum(last_square, first_square + 100.0 * size * radius * radius)
        last_square = maximum(first_square, last_square)
        half_width = sqrt(last_square + problem.squared_truncation * radius * radius)
        window, rule = Window(z, radius, half_width, half_width), COMPRESS_OFF_CENTRE
    first, stop = find_covered_range(data, window, hint, hint)
    if model.direct or (size > 1 and stop - first < _MIN_COMPRESSED_WINDOW):
        rule = COMPRESS_NONE

    # Sum and solve in Newton's basis, and once more in an orthogonal basis if necessary.
    system, factors = stack_lanes(MAX_SYSTEM_LENGTH), stack_lanes(MAX_SYSTEM_LENGTH)
    scale = minimum(radius, problem.x_range)
    basis = Basis(nodes, factors, orthogonal=False)
    fill_evaluation_row(system, size, offsets, model.deriv, scale)
    while True:
        clear_system(system, size)
        add_range(problem, first, stop, window, rule, basis, system, squared=False)
        record_term_magnitudes(system, size, basis, 1e-14)
        value, precision, used_size, error_growth = solve_in_one_predictor(system, size, scale)
        if not orthogonalise_if_ill_conditioned(system, size, basis):
            break
        basis = Basis(nodes, factors, orthogonal=True)

    if model.variance:
        meat = stack_lanes(MAX_SYSTEM_LENGTH)
        clear_system(meat, size)
        add_range(problem, first, stop, window, rule, basis, meat, squared=True)
        value = compute_sandwich_variance(system, meat, size, used_size)
    if model.kernel.gaussian:  # The weights were relative to that of the first node.
        u = offsets[0] / radius
        precision *= evaluate_gaussian_kernel(GAUSSIAN_RATE * u * u)
    return LocalSolution(value, precision, used_size, error_growth), hint


@entry_point
def fit_without_pooling(
    x: Floats, w: Floats, wy: Floats, points: Floats, radius: float, gaussian: bool, a: int,
    b: int, degree: int, cutoff: float, deriv: int, results: Floats,
) -> None:  # fmt: skip
    """Fit with a positive `cutoff` and no pooling, for a job that is quicker than its set-up.

    `x` ascends, and may hold ties only at degree 0. The two rows of `results` receive the values
    and the precisions.
    """
    data = CurveData(pointer(x, 0), pointer(w, 0), pointer(wy, 0), len(x), 0)
    model = LocalModel(
        Kernel(gaussian, a, b), degree, cutoff,
        uses_span=False, direct=True, leave_out=False, deriv=deriv, variance=False,
    )  # fmt: skip
    problem = CurveProblem(data, model, x[-1] - x[0], 1.0, compute_squared_truncation(1.0, degree))
    hint, count = 0, len(points)
    radius = min(max(radius, MIN_RADIUS), MAX_RADIUS)
    derivative_scale = min(radius, problem.x_range) ** -float(deriv)
    for i in range(0, count, WIDTH):
        z = load_where(lane_indices() < count - i, points, i, points[count - 1])
        solution, hint = fit_directly(problem, z, splat(radius), hint)
        for j in range(min(WIDTH, count - i)):
            results[0, i + j] = get_lane(solution.value, j) * derivative_scale
            results[1, i + j] = get_lane(solution.precision, j)
