"""Kernel smoothers whose sums are convolutions, and so need no weight for each pair of points.

On a grid, a local polynomial's moments at node j are Σ K(u)·uᵏ·weights[j + u], with one table of
K(u)·uᵏ for all nodes. With a box kernel, the sum over a window slides.
"""

import math

import numpy as np

from ..._runtime.jit import Floats, entry_point, inner
from ..._runtime.lanes import WIDTH, Pointer, load, pointer, splat, stack_lanes, store
from ..._smoothers.local.kernels.solve import (
    MAX_MOMENTS,
    MAX_SIZE,
    MAX_SYSTEM_LENGTH,
    compute_sandwich_variance,
    fill_evaluation_row,
    fill_system,
    mask_inaccurate,
    solve_in_one_predictor,
)


def fit_on_grid(
    nodes: Floats, means: Floats, weights: Floats, node_count: int, radius: int, bandwidth: float,
    degree: int, deriv: int, *, with_variance: bool,
) -> Floats:  # fmt: skip
    """Fit a Gaussian local polynomial at every node, from the occupied `nodes` within `radius`.

    Return rows of values, precisions and any variances, whose columns are padded to whole lanes. A
    value is NaN where the normal equations are too ill-conditioned. Lengths are in grid steps.
    """
    length = WIDTH * -(-node_count // WIDTH)
    bins, results = np.zeros((2, length + 2 * radius)), np.empty((2 + with_variance, length))
    tables = np.empty((2, 2 * degree + 2, radius + 1))
    _fit_on_grid(nodes, means, weights, bandwidth, deriv, bins, tables, results)
    return results


@entry_point
def _fit_on_grid(
    nodes: Floats, means: Floats, weights: Floats, bandwidth: float, deriv: int, bins: Floats,
    tables: Floats, results: Floats,
) -> None:  # fmt: skip
    size, radius, length = tables.shape[1] // 2, tables.shape[2] - 1, results.shape[1]
    for i in range(len(nodes)):
        node = radius + int(nodes[i])
        bins[0, node], bins[1, node] = weights[i], weights[i] * means[i]
    unit = min(bandwidth, radius)  # The polynomial's variable is u/unit.
    for u in range(radius + 1):
        kernel = math.exp(-0.5 * (u / bandwidth) * (u / bandwidth))
        term = kernel if u else 0.5  # `_convolve_moments` counts the centre twice.
        for k in range(2 * size):
            tables[0, k, u], tables[1, k, u] = term, term * kernel
            term *= u / unit
    system, meat = stack_lanes(MAX_SYSTEM_LENGTH), stack_lanes(MAX_SYSTEM_LENGTH)
    offsets, derivative_scale = stack_lanes(MAX_SIZE), 1.0
    for k in range(size):
        offsets[k] = splat(0.0)
        derivative_scale /= unit if k < deriv else 1.0
    for j in range(0, length, WIDTH):
        w, wy = pointer(bins, radius + j), pointer(bins, bins.shape[1] + radius + j)
        _convolve_moments(w, wy, pointer(tables, 0), radius, size, system)
        fill_evaluation_row(system, size, offsets, deriv, splat(1.0))
        solution = solve_in_one_predictor(system, size, splat(1.0))
        # Every degree has the error limit of a quadratic, as the limit loosens above that.
        store(results, j, mask_inaccurate(solution, min(size, 3)) * derivative_scale)
        store(results, length + j, solution.precision)
        if len(results) > 2:
            _convolve_moments(w, wy, pointer(tables, tables.size // 2), radius, size, meat)
            variance = compute_sandwich_variance(system, meat, size, solution.used_size)
            store(results, 2 * length + j, variance)


@inner
def _convolve_moments(
    w: Pointer, wy: Pointer, table: Pointer, radius: int, size: int, system: Pointer
) -> None:
    """Fill the `system` of eight nodes. Row k of `table` holds K(u)·uᵏ for u = 0 … `radius`."""
    moments = stack_lanes(MAX_MOMENTS)
    y_moments = pointer(moments, 2 * size - 1)
    for k in range(0, 2 * size, 2):
        even, odd = pointer(table, k * (radius + 1)), pointer(table, (k + 1) * (radius + 1))
        w_even = w_odd = y_even = y_odd = splat(0.0)
        for u in range(radius + 1):
            w_even += even[u] * (load(w, u) + load(w, -u))
            w_odd += odd[u] * (load(w, u) - load(w, -u))
            y_even += even[u] * (load(wy, u) + load(wy, -u))
            y_odd += odd[u] * (load(wy, u) - load(wy, -u))
        moments[k] = w_even
        if k + 2 < 2 * size:
            moments[k + 1] = w_odd
        if k < size:
            y_moments[k], y_moments[k + 1] = y_even, y_odd
    fill_system(system, size, moments)
    for k in range(size):  # A diagonal entry has no cancellation, so it is its own magnitude.
        system[(size + 2) * size + k] = system[k * size + k]


@entry_point
def average_in_boxes(
    x: Floats, y: Floats, points: Floats, half_width: float, suffix_sums: Floats, out: Floats
) -> None:
    """Write the mean y within `half_width` of each point, or NaN. x and the points must ascend.

    A window's sum is that of its rows before `split`, from `suffix_sums`, plus that of the others.
    Nothing is subtracted, so a huge y leaves no rounding error in the windows that lack it.
    """
    n, offset = len(x), y[len(y) // 2]
    x, y, sums = pointer(x, 0), pointer(y, 0), pointer(suffix_sums, 0)
    first = split = stop = 0
    recent_sum = 0.0
    for j, z in enumerate(points):
        while stop < n and x[stop] <= z + half_width:
            recent_sum += y[stop] - offset
            stop += 1
        while first < stop and x[first] < z - half_width:
            first += 1
        if first >= split:
            split, recent_sum, total = stop, 0.0, 0.0
            for i in range(stop - 1, first - 1, -1):
                sums[i] = total = total + (y[i] - offset)
        out[j] = (sums[first] + recent_sum) / (stop - first) + offset if first < stop else np.nan
