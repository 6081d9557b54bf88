"""The variance Σlᵢ²σᵢ² of a spline of any odd degree, or of a derivative, in O(n).

Only the column z of a filter state depends on y, and it is linear in y. So the lanes can hold a
factor of its covariance: each lane filters the response to one independent source of noise. A row
adds a source, and an orthogonal transformation then reduces the sources to `order` again. The
forward filter keeps them in the first four lanes and the backward filter in the last four, so the
variance of anything that is computed from both states is its sum of squares over the lanes.
"""

import math

import numpy as np

from ...._data.curves import Design
from ...._runtime.jit import Floats, Ints, entry_point, inner
from ...._runtime.lanes import (
    WIDTH,
    Pointer,
    lane_indices,
    pointer,
    reduce_sum,
    splat,
    stack_lanes,
    view_as,
    where,
)
from .square_root_filter import (
    MAX_DERIVATIVE_COUNT,
    MAX_ORDER,
    MAX_STATE_SIZE,
    advance_state,
    compute_derivatives,
    compute_row_variance,
    copy_state,
    count_entries,
    get_equation,
    get_state_size,
    reset_state,
)
from .square_root_sweep import clip_lams

_MAX_POINT_COUNT = 2**16  # The states at this many points take up to 60 MB.


def compute_variance(
    order: int, design: Design, noise: Floats, lams: Floats, points: Floats, deriv: int
) -> Floats:
    """Return the variance at ascending `points`, for one curve whose y have variances `noise`."""
    variance, lam = np.empty(len(points)), clip_lams(order, lams).item()
    rows = np.array([design.x, design.w, np.sqrt(noise) * (design.w > 0)])
    for start in range(0, len(points), _MAX_POINT_COUNT):
        z = points[start : start + _MAX_POINT_COUNT]
        # Each point becomes a row of weight 0, after any rows that it ties with.
        indices = design.x.searchsorted(z, side="right")
        x, w, noise_sd = np.insert(rows, indices, z * [[1], [0], [0]], axis=1).copy()
        workspace = np.empty((len(z) * count_entries(order) + 1) * WIDTH)
        point_rows, out = indices + np.arange(len(z)), variance[start : start + len(z)]
        _fill_variance(order, x, w, noise_sd, lam, point_rows, deriv, out, workspace)
    return variance


@inner
def _advance_factor(
    order: int, state: Pointer, first_lane: int, lam: float, w: float, noise_sd: float, gap: float
) -> None:
    """Add a row's noise in a free lane, and triangularise the factor by modified Gram-Schmidt."""
    source = where(lane_indices() == (first_lane + MAX_ORDER) % WIDTH, noise_sd, 0.0)
    advance_state(order, state, state, source, compute_row_variance(splat(lam), w), splat(gap))
    remainders = stack_lanes(MAX_ORDER)
    for j in range(order):
        equation = get_equation(order, state, j)
        remainders[j], equation[order] = equation[order], splat(0.0)
    for j in range(order):
        norm = math.sqrt(reduce_sum(remainders[j] * remainders[j]))
        direction = remainders[j] * (1.0 / norm if norm > 0 else 0.0)
        for k in range(j, order):
            projection = reduce_sum(remainders[k] * direction)
            remainders[k] -= projection * direction
            entry = where(lane_indices() == first_lane + j, projection, 0.0)
            get_equation(order, state, k)[order] += entry


@entry_point
def _fill_variance(
    order: int, x: Floats, w: Floats, noise_sd: Floats, lam: float, point_rows: Ints, deriv: int,
    out: Floats, workspace: Floats,
) -> None:  # fmt: skip
    size, zero = get_state_size(order), splat(0.0)
    state, derivatives = stack_lanes(MAX_STATE_SIZE), stack_lanes(MAX_DERIVATIVE_COUNT)
    left_states = view_as(workspace, zero)
    reset_state(order, state, splat(lam))
    i = 0
    for point in range(len(point_rows)):
        while i < point_rows[point]:
            _advance_factor(order, state, 0, lam, w[i], noise_sd[i], x[i + 1] - x[i])
            i += 1
        copy_state(order, state, pointer(left_states, point * size))

    reset_state(order, state, splat(lam))
    i, point_variance = len(x) - 1, compute_row_variance(splat(lam), 0.0)
    for point in range(len(point_rows) - 1, -1, -1):
        while i > point_rows[point]:
            _advance_factor(order, state, MAX_ORDER, lam, w[i], noise_sd[i], x[i] - x[i - 1])
            i -= 1
        left = pointer(left_states, point * size)
        compute_derivatives(order, left, state, zero, point_variance, derivatives)
        out[point] = reduce_sum(derivatives[deriv] * derivatives[deriv])
