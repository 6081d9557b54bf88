"""The smoothing spline as a linear map, f(z) = Σ lᵢ(z)·yᵢ, and its variance Σ lᵢ(z)²·σᵢ².

The information matrices depend only on x, the weights and lam, so they are computed once. The
recursion for the information vector is linear in y, and propagates either many curves or the
covariance of one.
"""

from typing import Literal, NamedTuple

import numpy as np

from ...._runtime import threads
from ...._runtime.jit import Floats, Ints, entry_point, inline
from ...._runtime.lanes import WIDTH, Pointer, load, pointer, splat, store
from .information_filter import (
    CurveView,
    Gap,
    InformationMatrix,
    InformationVector,
    Real,
    compute_contribution,
    compute_determinant,
    create_diffuse_state,
    get_gap,
    invert_lam,
    predict_matrix,
    predict_vector,
    scale_matrix,
    scale_vector,
    update_matrix,
    update_vector,
)

type Covariance = tuple[InformationVector, InformationVector, InformationVector, InformationVector]

_SECONDS_PER_VALUE = 3e-9  # The time for one row or one point of one curve.


class SplineMap(NamedTuple):
    """The precomputed sweeps from the left (side 0) and from the right (side 1).

    An evaluation point is computed from the last row that each sweep visits before it, which is
    its *anchor*. Rows at the point itself belong to side 0.
    """

    x: Floats  # (n,)
    process_variance: Floats  # (n,), or (1,) if it is constant
    omega: Floats  # (n,)
    matrices: Floats  # (2, n, 5): a, b, c and d before each row, with s = 1, and the next rescaling
    left_counts: Ints  # (m,): the number of rows on side 0 of each point
    coefficients: Floats  # (2, m, 5): of the information vector before the anchor, and of its y


class Transition(NamedTuple):
    """All that takes the information vector from one row to the next."""

    matrix: InformationMatrix  # This is from before the update with the row.
    omega: float
    gap: Gap
    factor: float  # This rescales s to 1 after the gap.


def build_map(
    x: Floats, w: Floats, process_variance: Floats, lam: float, points: Floats, deriv: int
) -> SplineMap:
    """The map to a derivative at ascending points, for ascending x and positive weights."""
    spline_map = SplineMap(
        x,
        process_variance,
        omega=np.empty(len(x)),
        matrices=np.empty((2, len(x), 5)),
        left_counts=np.empty(len(points), np.int64),
        coefficients=np.zeros((2, len(points), 5)),
    )
    _fill_map(spline_map, w, lam, points, deriv)
    return spline_map


@inline
def _get_index(position: int, count: int, side: int) -> int:
    """The index of the row or point that a sweep visits at `position`, among `count`."""
    return count - 1 - position if side else position


@inline
def _get_next_gap(spline_map: SplineMap, i: int, side: int) -> Gap:
    """The gap from row i to the next row of a sweep. Its length is 0 after the last row."""
    x, variance = spline_map.x, spline_map.process_variance
    rows = pointer(x, 0)  # `get_gap` reads neither y nor w.
    curve = CurveView(rows, rows, rows, len(x), pointer(variance, 0), int(len(variance) > 1))
    return get_gap(curve, i - side)


@inline
def _get_transition(spline_map: SplineMap, i: int, side: int) -> Transition:
    stored = pointer(spline_map.matrices, 5 * (side * len(spline_map.x) + i))
    matrix = InformationMatrix(1.0, stored[0], stored[1], stored[2], stored[3])
    omega = pointer(spline_map.omega, i)[0]
    return Transition(matrix, omega, _get_next_gap(spline_map, i, side), stored[4])


@inline
def _predict_at_point(spline_map: SplineMap, z: float, anchor: int, side: int) -> InformationMatrix:
    """One sweep's information matrix at z. It is diffuse if that side has no rows."""
    if not 0 <= anchor < len(spline_map.x):
        return create_diffuse_state(0.0).matrix
    matrix, omega, gap, _ = _get_transition(spline_map, anchor, side)
    partial_gap = Gap(abs(z - spline_map.x[anchor]), gap.process_variance)
    return predict_matrix(update_matrix(matrix, omega), partial_gap)


@inline
def _store_and_advance(
    matrix: InformationMatrix, spline_map: SplineMap, i: int, side: int
) -> InformationMatrix:
    """Store the matrix before row i, and return the matrix before the next row."""
    gap = _get_next_gap(spline_map, i, side)
    predicted = predict_matrix(update_matrix(matrix, spline_map.omega[i]), gap)
    factor = 1.0 / predicted.s
    stored = pointer(spline_map.matrices, 5 * (side * len(spline_map.x) + i))
    stored[0], stored[1], stored[2], stored[3] = matrix.a, matrix.b, matrix.c, matrix.d
    stored[4] = factor
    return scale_matrix(predicted, factor)


@entry_point
def _fill_map(spline_map: SplineMap, w: Floats, lam: float, points: Floats, deriv: int) -> None:
    n, inverse_lam = len(w), invert_lam(lam)
    for i in range(n):
        spline_map.omega[i] = w[i] * inverse_lam
    left = right = create_diffuse_state(0.0).matrix
    for i in range(n):  # Interleaving the two sweeps hides the latency of their divisions.
        left = _store_and_advance(left, spline_map, i, 0)
        right = _store_and_advance(right, spline_map, n - 1 - i, 1)

    # The result is linear in (u, v, p, q, y) at the anchor, so unit inputs give its coefficients.
    left_anchor = -1
    for j in range(len(points)):
        z = points[j]
        while left_anchor + 1 < n and spline_map.x[left_anchor + 1] <= z:
            left_anchor += 1
        spline_map.left_counts[j] = left_anchor + 1
        at_point = (
            _predict_at_point(spline_map, z, left_anchor, 0),
            _predict_at_point(spline_map, z, left_anchor + 1, 1),
        )
        determinant = compute_determinant(at_point[0], at_point[1])
        for side in range(left_anchor < 0, 1 + (left_anchor + 1 < n)):  # The sides that have rows.
            matrix, omega, gap, _ = _get_transition(spline_map, left_anchor + side, side)
            partial_gap = Gap(abs(z - spline_map.x[left_anchor + side]), gap.process_variance)
            sign = -1.0 if side and deriv % 2 else 1.0
            factor = sign * (gap.process_variance if deriv > 1 else 1.0)
            for k in range(5):
                unit = InformationVector(
                    1.0 * (k == 0), 1.0 * (k == 1), 1.0 * (k == 2), 1.0 * (k == 3)
                )
                vector = update_vector(unit, matrix, omega, 1.0 * (k == 4))
                vector = predict_vector(vector, partial_gap)
                contribution = compute_contribution(vector, at_point[1 - side])[deriv]
                spline_map.coefficients[side, j, k] = factor * contribution / determinant


@inline
def _advance_vector(
    vector: InformationVector, y: Real, transition: Transition
) -> InformationVector:
    """The information vector before the next row."""
    matrix, omega, gap, factor = transition
    return scale_vector(predict_vector(update_vector(vector, matrix, omega, y), gap), factor)


@inline
def _compute_dot_product(coefficients: Pointer, vector: InformationVector) -> Real:
    u, v, p, q = vector
    return coefficients[0] * u + coefficients[1] * v + coefficients[2] * p + coefficients[3] * q


@inline
def _is_point_due(spline_map: SplineMap, done_count: int, i: int, side: int) -> bool:
    """Whether a sweep that has evaluated `done_count` points is at the next one's anchor."""
    point_count = len(spline_map.left_counts)
    if done_count == point_count:
        return False
    left_count = pointer(spline_map.left_counts, _get_index(done_count, point_count, side))[0]
    return left_count >= i if side else left_count <= i + 1


def apply_map(spline_map: SplineMap, y: Floats, *, restore_offset: bool) -> Floats:
    """The (m, curves) values for (n, curves) y, in the same memory order as y.

    Each curve is centred on its middle y. `restore_offset` adds that offset back, which is right
    for values and wrong for derivatives.
    """
    n, curve_count = y.shape
    m = len(spline_map.left_counts)
    is_column_major = abs(y.strides[0]) < abs(y.strides[1])
    order: Literal["C", "F"] = "F" if is_column_major else "C"
    values = np.empty((m, curve_count), order=order)
    # In row-major order, a wider tile uses entire cache lines.
    tile_width = WIDTH if is_column_major or curve_count < 16 * WIDTH else 4 * WIDTH
    task_count = -(-curve_count // tile_width)
    workspace = np.empty((min(task_count, threads.MAX_THREADS), (n + m) * tile_width))
    threads.run_tasks(
        _apply_map, task_count, _SECONDS_PER_VALUE * (n + m) * curve_count, spline_map,
        y.ravel(order), values.ravel(order), is_column_major, tile_width, restore_offset, workspace,
    )  # fmt: skip
    return values


@inline
def _apply_to_lanes(
    spline_map: SplineMap, y: Pointer, out: Pointer, stride: int, restore_offset: bool
) -> None:
    """Map eight curves. Their rows in `y`, and their points in `out`, are `stride` apart."""
    n, m = len(spline_map.x), len(spline_map.left_counts)
    offset = load(y, n // 2 * stride)
    for j in range(m):
        store(out, j * stride, offset * (1.0 * restore_offset))
    for side in range(2):
        vector, done_count = create_diffuse_state(splat(0.0)).vector, 0
        for position in range(n):
            i = _get_index(position, n, side)
            centred_y = load(y, i * stride) - offset
            while _is_point_due(spline_map, done_count, i, side):
                j = _get_index(done_count, m, side)
                coefficients = pointer(spline_map.coefficients, 5 * (side * m + j))
                contribution = (
                    _compute_dot_product(coefficients, vector) + coefficients[4] * centred_y
                )
                store(out, j * stride, load(out, j * stride) + contribution)
                done_count += 1
            vector = _advance_vector(vector, centred_y, _get_transition(spline_map, i, side))


@entry_point
def _apply_map(
    start: int, stop: int, stride: int, spline_map: SplineMap, y: Floats, values: Floats,
    is_column_major: bool, tile_width: int, restore_offset: bool, workspace: Floats,
) -> None:  # fmt: skip
    """A task copies `tile_width` curves into a tile, maps them, and copies the results out."""
    n, m = len(spline_map.x), len(spline_map.left_counts)
    curve_count = len(y) // n
    row_stride, y_stride, value_stride = (1, n, m) if is_column_major else (curve_count, 1, 1)
    tile = pointer(workspace[start % stride], 0)
    for first in range(start * tile_width, stop * tile_width, stride * tile_width):
        count = min(tile_width, curve_count - first)
        for i in range(n):
            row = pointer(y, i * row_stride + first * y_stride)
            for c in range(tile_width):  # Unused lanes repeat the last curve.
                tile[i * tile_width + c] = row[min(c, count - 1) * y_stride]
        for c in range(0, count, WIDTH):
            out = pointer(tile, n * tile_width + c)
            _apply_to_lanes(spline_map, pointer(tile, c), out, tile_width, restore_offset)
        for j in range(m):
            row = pointer(values, j * row_stride + first * value_stride)
            for c in range(count):
                row[c * value_stride] = tile[(n + j) * tile_width + c]


@inline
def _advance_and_transpose(columns: Covariance, transition: Transition) -> Covariance:
    """(T·columns)ᵀ, where T is `_advance_vector` for y = 0. Applied twice, it gives T·V·Tᵀ."""
    a = _advance_vector(columns[0], 0.0, transition)
    b = _advance_vector(columns[1], 0.0, transition)
    c = _advance_vector(columns[2], 0.0, transition)
    d = _advance_vector(columns[3], 0.0, transition)
    return (
        InformationVector(a.u, b.u, c.u, d.u),
        InformationVector(a.v, b.v, c.v, d.v),
        InformationVector(a.p, b.p, c.p, d.p),
        InformationVector(a.q, b.q, c.q, d.q),
    )


@inline
def _add_scaled(
    vector: InformationVector, factor: float, other: InformationVector
) -> InformationVector:
    """vector + factor·other."""
    u, v, p, q = other
    return InformationVector(
        vector.u + factor * u, vector.v + factor * v, vector.p + factor * p, vector.q + factor * q
    )


@entry_point
def add_variance(spline_map: SplineMap, noise: Floats, out: Floats) -> None:
    """Add Σ lᵢ(z)²·noiseᵢ to `out`, which is the variance of Σ lᵢ(z)·yᵢ at each point z.

    The two sides are independent. A sweep takes its information vector to T·vector + g·yᵢ, and so
    takes the covariance V of that vector, with columns u, v, p and q, to T·V·Tᵀ + noiseᵢ·g·gᵀ.
    """
    n, m = len(noise), len(out)
    zero = create_diffuse_state(0.0).vector
    for side in range(2):
        u = v = p = q = zero
        done_count = 0
        for position in range(n):
            i = _get_index(position, n, side)
            while _is_point_due(spline_map, done_count, i, side):
                j = _get_index(done_count, m, side)
                r = pointer(spline_map.coefficients, 5 * (side * m + j))
                product = InformationVector(
                    _compute_dot_product(r, u),
                    _compute_dot_product(r, v),
                    _compute_dot_product(r, p),
                    _compute_dot_product(r, q),
                )  # V·r
                out[j] += max(_compute_dot_product(r, product), 0.0) + r[4] * r[4] * noise[i]
                done_count += 1
            transition = _get_transition(spline_map, i, side)
            one_sided = _advance_and_transpose((u, v, p, q), transition)
            u, v, p, q = _advance_and_transpose(one_sided, transition)
            gain = _advance_vector(zero, 1.0, transition)
            noise_gain = scale_vector(gain, noise[i])
            u, v = _add_scaled(u, gain.u, noise_gain), _add_scaled(v, gain.v, noise_gain)
            p, q = _add_scaled(p, gain.p, noise_gain), _add_scaled(q, gain.q, noise_gain)
