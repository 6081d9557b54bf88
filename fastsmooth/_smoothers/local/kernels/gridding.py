"""Gaussian kernel sums through an even grid, at a fixed cost for each x and evaluation point.

A Gaussian is the convolution of two narrower ones, and the trapezoidal rule gives that integral to
rounding. In units of the bandwidth, with nodes g that are 0.35 apart and a nearby centre c,

    grid[g] = sum(w * exp(-(x - g) ** 2))                               # spread, once for all z
    moment[m] = sum(grid[g] * exp(-(z - g) ** 2) * hermite(m, 2 * (g - c)) for g in nodes)

is proportional to Σ w·K(x − z)·(x + z − 2c)ᵐ. Eight points share a *stencil* of about 40 nodes. At
its k-th node from c, the Gaussian is a·ρᵏ·exp(−(0.35k)²), so two exponentials serve all the nodes.

Where the points are dense, the same sums at z = c are the power sums of a short Taylor series.
"""

import math
from typing import NamedTuple

import numpy as np

from ...._data.curves import search_sorted
from ...._runtime.jit import inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    exp2,
    fma,
    get_lane,
    lane_indices,
    load,
    load_where,
    maximum,
    pointer,
    reduce_max,
    reduce_sum,
    splat,
    stack_floats,
    stack_lanes,
    store,
)
from .direct import CurveProblem, bound_truncation_error
from .power_sums import MAX_POWER_SUMS, count_power_sums
from .solve import MAX_MOMENTS, MAX_SIZE, add_moment_terms, solve_moments
from .taylor_series import Expansion, count_series_terms, fit_from_expansion
from .windows import COMPRESS_NARROW, Block, find_next_segment, make_unbounded_window, slice_block

MAX_GRID_DEGREE = 2  # The Hermite polynomials of a higher degree cancel too much.

# These lengths are in bandwidths.
_SPACING = 0.35  # The trapezoidal rule has a relative error of 2·exp(−π²/(2·0.35²)) = 6e-18.
_MAX_SPAN = 8.0  # The direct sum is faster for eight points that lie further apart.
_MAX_CELL_WIDTH = 0.7  # Chebyshev nodes then have a smaller error than a stencil's truncation.
_MIN_POINTS = 4 * WIDTH  # Fewer points do not repay the nodes beyond their ends.

# These lengths are in nodes.
_BASE_RADIUS = 17  # A stencil extends this far beyond its points, plus one node for each degree.
_MAX_OFFSET = 40  # This bounds the distance from a stencil's centre to the end of its last vector.
_TABLE_STRIDE = 2 * _MAX_OFFSET
_RING_SIZE = 128  # This power of two exceeds two stencils.
_RING_LENGTH = 2 * _RING_SIZE  # The sums of w and of wy are interleaved.
_GRID_SIZE = 1024
_MAX_MARGIN = 80  # This bounds the nodes on each side that only the x beyond the points reach.
_MAX_COEFFICIENTS = (3 * MAX_GRID_DEGREE + 2) * _TABLE_STRIDE

# A Taylor series about a node serves points up to 0.4 bandwidths away, if there are enough of them.
_SERIES_RADIUS, _SERIES_STENCIL_SIZE = 1.15, 6 * WIDTH  # in nodes
_MIN_SERIES_POINTS = 3 * WIDTH
_MAX_SERIES_POWERS = 28  # Such a series needs 27 at degree 2.

_LOG2_E = 1 / math.log(2)
_OFFSETS = _SPACING * np.arange(-_MAX_OFFSET, _MAX_OFFSET)
_SPREAD_FACTORS = np.exp(-(_OFFSETS**2))


def _tabulate_gather_factors() -> np.ndarray:
    """Return Heₘ(2d)·exp(−d²) at row m, for the `_OFFSETS` d, scaled so that K(0) = 1."""
    rows = [0 * _OFFSETS, _SPREAD_FACTORS * _SPACING / math.sqrt(math.pi / 2)]
    for m in range(_MAX_SERIES_POWERS - 1):
        rows.append(2 * _OFFSETS * rows[-1] - m * rows[-2])
    return np.array(rows[1:])


_GATHER_FACTORS = _tabulate_gather_factors()


class Grid(NamedTuple):
    """The sums of w and wy at consecutive nodes. Node j lies at exactly j·spacing."""

    w: Pointer
    wy: Pointer
    first_node: int
    spacing: float
    radius: int  # of a stencil, in nodes
    term_count: int  # of a Taylor series
    # These count omitted terms as the rounding errors of terms that are 1e16 times as large.
    tail: float  # the Gaussian beyond a stencil
    truncation_error: float  # the x beyond the grid


class Stencil(NamedTuple):
    """The nodes first:first + size, whose Gaussians are amplitude·ratioᵏ times a tabled factor."""

    first: int
    size: int
    table_index: int  # of the first node
    offset: Lanes  # from the centre to each point, in bandwidths
    amplitude: Lanes
    ratio: Lanes


@inline
def _make_stencil(grid: Grid, origin: float, x: Lanes, low: float, high: float) -> Stencil:
    """Return the stencil of the points origin + x, where x lies between `low` and `high`."""
    inverse_spacing = 1.0 / grid.spacing
    first = math.ceil((origin + low) * inverse_spacing) - grid.radius
    last = math.floor((origin + high) * inverse_spacing) + grid.radius
    centre = (first + last) >> 1
    # The node's position is never rounded, as it may be large relative to the bandwidth.
    distance = fma(-centre, grid.spacing, origin) + x if origin else fma(-centre, grid.spacing, x)
    offset = distance * (_SPACING * inverse_spacing)
    amplitude = exp2(_LOG2_E * offset * (2 * _SPACING * (first - centre) - offset))
    ratio = exp2(2 * _SPACING * _LOG2_E * offset)
    return Stencil(first, last + 1 - first, _MAX_OFFSET + first - centre, offset, amplitude, ratio)


@inner
def _flush_ring(ring: Pointer, grid: Grid, first_node: int, stop_node: int) -> None:
    """Move the sums of complete nodes from the lanes of the ring buffer to the grid."""
    for node in range(first_node, stop_node):
        slot = 2 * (node & (_RING_SIZE - 1))
        grid.w[node - grid.first_node] = reduce_sum(ring[slot])
        grid.wy[node - grid.first_node] = reduce_sum(ring[slot + 1])
        ring[slot] = ring[slot + 1] = splat(0.0)


@inline
def _spread_onto_grid(
    problem: CurveProblem,
    first: int,
    stop: int,
    h: float,
    ring: Pointer,
    grid: Grid,
    stop_node: int,
) -> None:
    """Fill the grid up to `stop_node` from the unique x first:stop. `ring` starts and ends at 0."""
    flushed = grid.first_node
    while first < stop:
        cell = make_unbounded_window(problem.data.x[first], _MAX_CELL_WIDTH * h)
        segment, first = find_next_segment(
            problem.data, problem.model, first, stop, cell, COMPRESS_NARROW
        )
        j = 0
        while j < segment.size:
            count, x = min(WIDTH, segment.size - j), pointer(segment.x, j)
            while x[count - 1] - x[0] > _MAX_SPAN * h:
                count -= 1
            is_valid = lane_indices() < count
            low, high = min(x[0], x[count - 1]), max(x[0], x[count - 1])
            stencil = _make_stencil(
                grid, segment.origin, load_where(is_valid, x, 0, low), low, high
            )
            if flushed + _RING_SIZE < stencil.first + stencil.size:
                # A cell's nodes descend, so a later stencil may start a little before this one.
                _flush_ring(ring, grid, flushed, stencil.first - WIDTH)
                flushed = stencil.first - WIDTH
            w = stencil.amplitude * load_where(is_valid, segment.w, j, 0.0)
            wy = stencil.amplitude * load_where(is_valid, segment.wy, j, 0.0)
            factors = pointer(_SPREAD_FACTORS, stencil.table_index)
            for k in range(stencil.size):
                slot = 2 * ((stencil.first + k) & (_RING_SIZE - 1))
                ring[slot] += w * factors[k]
                ring[slot + 1] += wy * factors[k]
                w, wy = w * stencil.ratio, wy * stencil.ratio
            j += count
    _flush_ring(ring, grid, flushed, stop_node)


@inline
def _compute_coefficients(grid: Grid, stencil: Stencil, size: int, coefficients: Pointer) -> float:
    """Write each moment's polynomial in `stencil.ratio`. Return the largest weight of a node."""
    max_weight = splat(0.0)
    for k in range(0, stencil.size, WIDTH):
        w = load(grid.w, stencil.first - grid.first_node + k)
        wy = load(grid.wy, stencil.first - grid.first_node + k)
        max_weight = maximum(max_weight, w)
        for m in range(2 * size - 1):
            factor = load(_GATHER_FACTORS, m * _TABLE_STRIDE + stencil.table_index + k)
            store(coefficients, m * _TABLE_STRIDE + k, w * factor)
            if m < size:
                store(coefficients, (2 * size - 1 + m) * _TABLE_STRIDE + k, wy * factor)
    return reduce_max(max_weight)


@inline
def _bound_grid_errors(
    grid: Grid, size: int, weight: Lanes, max_weight: float, magnitudes: Pointer
) -> None:
    """Set the magnitudes whose rounding errors equal the grid's errors in the diagonal moments.

    `weight` bounds the moment of power 0, and `max_weight` the nodes of the stencil.
    """
    omitted, hermite_bound = grid.tail * max_weight, 4.0 * weight
    diameter = 2 * _SPACING * grid.radius + _MAX_SPAN
    for a in range(size):
        magnitudes[a] = hermite_bound + omitted + grid.truncation_error
        omitted *= diameter * diameter
        hermite_bound *= 2 + 10 * a  # The mean of |He₂| is under 2, and that of |He₄| under 24.


@inline
def _fit_vector(problem: CurveProblem, grid: Grid, block: Block, i: int, first: int) -> None:
    """Fit the eight points from index i on. When leaving out, point 0 is the unique x `first`."""
    model, size = problem.model, problem.model.degree + 1
    coefficients, moments = stack_floats(_MAX_COEFFICIENTS), stack_lanes(MAX_MOMENTS)
    stencil = _make_stencil(grid, 0.0, load(block.z, i), block.z[i], block.z[i + WIDTH - 1])
    max_weight = _compute_coefficients(grid, stencil, size, coefficients)
    for m in range(3 * size - 1):
        moments[m] = splat(0.0)
    for k in range(stencil.size - 1, -1, -1):
        for m in range(3 * size - 1):
            moments[m] = moments[m] * stencil.ratio + coefficients[m * _TABLE_STRIDE + k]
    for m in range(3 * size - 1):
        moments[m] *= stencil.amplitude

    magnitudes, v = stack_lanes(MAX_SIZE), 2.0 * stencil.offset
    _bound_grid_errors(grid, size, moments[0], max_weight, magnitudes)
    for a in range(size):
        magnitudes[a] += 4.0 * moments[2 * a]
    if model.leave_out:
        is_valid = lane_indices() < block.size - i
        w = load_where(is_valid, problem.data.w, first + i, 0.0)
        wy = load_where(is_valid, problem.data.wy, first + i, 0.0)
        add_moment_terms(moments, size, splat(-1.0), v, w, wy)
        magnitudes[0] += 100.0 * w  # The powers of the ratio gave K(0) an error of 1e-14.
    scale = splat(min(1.0, problem.x_range / block.radius[0]))
    value, precision = solve_moments(moments, size, magnitudes, v, model.deriv, scale)
    store(block.value, i, value)
    store(block.precision, i, precision)


@inline
def _fit_about_node(problem: CurveProblem, grid: Grid, block: Block, first: int, node: int) -> None:
    """Fit a block within `_SERIES_RADIUS` of a node, by a Taylor series."""
    size, half = problem.model.degree + 1, _SERIES_STENCIL_SIZE // 2
    start = node - half - grid.first_node
    w, wy = pointer(grid.w, start), pointer(grid.wy, start)
    lane_sums, magnitudes = stack_lanes(MAX_POWER_SUMS), stack_lanes(MAX_SIZE)
    power_count = grid.term_count + 2 * size - 1
    for m in range(power_count):
        factors = pointer(_GATHER_FACTORS, m * _TABLE_STRIDE + _MAX_OFFSET - half)
        w_sum = wy_sum = splat(0.0)
        for k in range(0, _SERIES_STENCIL_SIZE, WIDTH):
            w_sum += load(factors, k) * load(w, k)
            wy_sum += load(factors, k) * load(wy, k)
        lane_sums[2 * m], lane_sums[2 * m + 1] = w_sum, wy_sum
    for k in range(2 * power_count, count_power_sums(power_count)):
        lane_sums[k] = splat(0.0)
    max_weight = splat(0.0)
    for k in range(0, _SERIES_STENCIL_SIZE, WIDTH):
        max_weight = maximum(max_weight, load(w, k))
    weight = splat(4.0 * reduce_sum(lane_sums[0]))  # Each term of the series has these errors.
    _bound_grid_errors(grid, size, weight, reduce_max(max_weight), magnitudes)
    centre = node * grid.spacing
    shift = get_lane(fma(-node, grid.spacing, centre), 0) / block.radius[0]
    max_t = _SERIES_RADIUS * _SPACING
    series = Expansion(centre, shift, max_t, grid.term_count, lane_sums, magnitudes)
    fit_from_expansion(problem, block, first, series)


@inline
def _gather_from_grid(problem: CurveProblem, grid: Grid, block: Block, first: int) -> None:
    """Fit a block from the grid. When leaving out, its points are the unique x from `first` on."""
    i = 0
    while i < block.size:
        node, stop = math.floor(block.z[i] / grid.spacing + _SERIES_RADIUS), i
        limit = (node + _SERIES_RADIUS) * grid.spacing
        while stop < block.size and block.z[stop + WIDTH - 1] <= limit:
            stop += WIDTH
        if stop - i >= _MIN_SERIES_POINTS:
            part = slice_block(block, i, min(stop, block.size) - i)
            _fit_about_node(problem, grid, part, first + i, node)
            i = stop
        else:
            _fit_vector(problem, grid, block, i, first)
            i += WIDTH


@inline
def _count_grid_points(block: Block, start: int, h: float) -> int:
    """Count the points from index `start` on that are close enough together to share a grid."""
    i, z = start, block.z
    limit = z[start] + (_GRID_SIZE - 2 * _MAX_MARGIN) * _SPACING * h
    while i < block.size and z[i + WIDTH - 1] <= min(limit, z[i] + _MAX_SPAN * h):
        i += WIDTH
        if i < block.size and z[i] - z[i - 1] > _MAX_SPAN * h:
            break
    return min(i, block.size) - start


@inner
def fit_by_gridding(problem: CurveProblem, block: Block, hint: int) -> None:
    """Fit the points of a block that can share a grid. `hint` is the first one's index in x."""
    data, h, radius = problem.data, block.radius[0], _BASE_RADIUS + problem.model.degree
    ring, w, wy = stack_lanes(_RING_LENGTH), stack_floats(_GRID_SIZE), stack_floats(_GRID_SIZE)
    for k in range(_RING_LENGTH):
        ring[k] = splat(0.0)
    truncation = min(2 * _SPACING * radius, math.sqrt(problem.squared_truncation))
    truncation_error = bound_truncation_error(problem, truncation)
    tail = 1e16 * math.exp(-_SPACING * _SPACING * radius * radius)
    term_count = count_series_terms(_SERIES_RADIUS * _SPACING, problem.model.degree + 1)
    i = 0
    while i < block.size:
        count = _count_grid_points(block, i, h)
        # A bandwidth near the rounding error of z would make the nodes' indices inexact.
        if count >= _MIN_POINTS and h > 1e-12 * abs(block.z[i]):
            low, high = block.z[i] - truncation * h, block.z[i + count - 1] + truncation * h
            first_node = math.floor(low / (_SPACING * h)) - radius - 1
            stop_node = math.ceil(high / (_SPACING * h)) + radius + 2
            grid = Grid(w, wy, first_node, _SPACING * h, radius, term_count, tail, truncation_error)
            first = search_sorted(data.x, data.size, low, hint + i)
            stop = search_sorted(data.x, data.size, high, hint + i + count)
            _spread_onto_grid(problem, first, stop, h, ring, grid, stop_node)
            _gather_from_grid(problem, grid, slice_block(block, i, count), hint + i)
        i += max(count, WIDTH)
