"""The two-filter smoother that scores and fits a natural spline of any odd degree, 2·order − 1.

    for i in range(n):
        left[i + 1] = advance_state(left[i], row[i])
    for i in reversed(range(n)):
        results[i] = leave_one_out(left[i], right, row[i])
        right = advance_state(right, row[i])

As in `sweep`, a first pass stores a checkpoint for each block of rows, and the states within a
block are recomputed from it. Scoring has eight candidates in the lanes. A fit has only one, so its
first pass runs both directions at once, and it then has eight blocks in the lanes.
"""

import math

import numpy as np

from ...._data.curves import Curves
from ...._runtime import threads
from ...._runtime.jit import Floats, Ints, entry_point, inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    get_lane,
    lane_indices,
    load,
    pointer,
    splat,
    stack_floats,
    stack_lanes,
    view_as,
    where,
)
from ...._select.leave_one_out import (
    SUM_COUNT,
    add_terms,
    compute_bin_terms,
    compute_row_terms,
    make_zero_terms,
)
from .information_filter import MAX_LAM
from .square_root_filter import (
    MAX_DERIVATIVE_COUNT,
    MAX_STATE_SIZE,
    advance_half_state,
    advance_state,
    compute_derivatives,
    compute_row_variance,
    copy_state,
    count_entries,
    get_state_size,
    leave_one_out,
    reset_state,
)

# A spline interpolates, to rounding, if lam is below this length raised to its degree.
_MIN_BANDWIDTH = 1e-30
_SCORE_BLOCK_SIZE = 512
_MAX_FIT_BLOCK_SIZE = 64
_SECONDS_PER_ENTRY = 1e-8  # A pass takes about this long for each row and each entry of the state.


def get_min_lam(degree: int) -> float:
    """Return the lam that stands for 0."""
    return _MIN_BANDWIDTH**degree


def clip_lams(order: int, lams: Floats) -> Floats:
    """Limit lam to the range in which the filter neither overflows nor underflows."""
    return np.minimum(np.maximum(lams, get_min_lam(2 * order - 1)), MAX_LAM)


def score_candidates(
    order: int, curves: Curves, group_sizes: Floats, within_squares: Floats, lams: Floats
) -> Floats:
    """Return the sums that `sweep.score_candidates` returns for the cubic."""
    row_count, size = len(curves.x), count_entries(order)
    tasks_per_curve = -(-lams.shape[1] // WIDTH)
    task_count = len(lams) * tasks_per_curve
    state_count = min(row_count, _SCORE_BLOCK_SIZE) + row_count // _SCORE_BLOCK_SIZE + 2
    workspace = np.empty((min(task_count, threads.MAX_THREADS), (state_count * size + 1) * WIDTH))
    sums = np.zeros((*lams.shape, SUM_COUNT))
    threads.run_tasks(
        _score_candidates, task_count, row_count * tasks_per_curve * size * _SECONDS_PER_ENTRY,
        order, *curves, group_sizes, within_squares, clip_lams(order, lams), sums, workspace,
    )  # fmt: skip
    return sums


@inner
def _sweep_block(
    order: int, x: Pointer, y: Pointer, w: Pointer, row_count: int, lam: Lanes, block: int,
    checkpoints: Pointer, states: Pointer,
) -> None:  # fmt: skip
    """From the checkpoint of a block, compute the states at its rows and the next checkpoint."""
    size, first = get_state_size(order), block * _SCORE_BLOCK_SIZE
    state = states
    copy_state(order, pointer(checkpoints, block * size), state)
    for i in range(first, min(first + _SCORE_BLOCK_SIZE, row_count - 1)):
        following, variance = pointer(state, size), compute_row_variance(lam, w[i])
        if i == first + _SCORE_BLOCK_SIZE - 1:
            following = pointer(checkpoints, (block + 1) * size)
        advance_state(order, state, following, _get_y(y, w, i), variance, splat(x[i + 1] - x[i]))
        state = following


@inline
def _get_y(y: Pointer, w: Pointer, i: int) -> Lanes:
    """Return y[i], or 0 for a row of weight 0, which may be a huge outlier."""
    return splat(y[i] if w[i] > 0 else 0.0)


@entry_point
def _score_candidates(
    start: int, stop: int, stride: int, order: int, xs: Floats, ys: Floats, ws: Floats,
    bounds: Ints, group_sizes: Floats, within_squares: Floats, lams: Floats, sums: Floats,
    workspace: Floats,
) -> None:  # fmt: skip
    """A task scores one curve, with eight of its candidates in the lanes."""
    curve_count, candidate_count = lams.shape
    size = get_state_size(order)
    lane_values, right = stack_floats(WIDTH), stack_lanes(MAX_STATE_SIZE)
    for task in range(start, stop, stride):
        index, first = task % curve_count, task // curve_count * WIDTH
        if math.isnan(lams[index, first]):
            continue
        for lane in range(WIDTH):
            lane_values[lane] = lams[index, min(first + lane, candidate_count - 1)]
        lam, offset, n = load(lane_values, 0), bounds[index], bounds[index + 1] - bounds[index]
        x, y, w = pointer(xs, offset), pointer(ys, offset), pointer(ws, offset)
        last_block = (n - 1) // _SCORE_BLOCK_SIZE
        checkpoints = view_as(workspace[start % stride], lam)
        states = pointer(checkpoints, (last_block + 1) * size)
        reset_state(order, checkpoints, lam)
        for block in range(last_block):
            _sweep_block(order, x, y, w, n, lam, block, checkpoints, states)

        reset_state(order, right, lam)
        totals = make_zero_terms()
        for i in range(n - 1, -1, -1):
            position = i % _SCORE_BLOCK_SIZE
            if i == n - 1 or position == _SCORE_BLOCK_SIZE - 1:
                _sweep_block(order, x, y, w, n, lam, i // _SCORE_BLOCK_SIZE, checkpoints, states)
            left, value, weight = pointer(states, position * size), _get_y(y, w, i), splat(w[i])
            error, precision = leave_one_out(order, left, right, value, lam)
            gap = splat(x[i] - x[max(i - 1, 0)])
            advance_state(order, right, right, value, compute_row_variance(lam, w[i]), gap)
            if len(group_sizes):
                group_size, within = group_sizes[offset + i], within_squares[offset + i]
                terms = compute_bin_terms(
                    error, weight, precision, splat(group_size), splat(within)
                )
            else:
                terms = compute_row_terms(error, weight, precision)
            totals = add_terms(totals, terms)
        for lane in range(min(WIDTH, candidate_count - first)):
            for k in range(SUM_COUNT):
                sums[index, first + lane, k] = get_lane(totals[k], lane)


def solve_curves(order: int, curves: Curves, lams: Floats, *, with_derivatives: bool) -> Floats:
    """Fit each curve at its own lam.

    The result is (2, n): the leave-one-out residuals and their precisions. `with_derivatives`, it
    is (2·order, n): the derivatives just right of each row, or of the last of tied rows.
    """
    row_count, size = len(curves.x), count_entries(order)
    results = np.empty((2 * order if with_derivatives else 2, row_count))
    group_count = row_count // (WIDTH * _MAX_FIT_BLOCK_SIZE) + 1
    lane_count = (2 * group_count + _MAX_FIT_BLOCK_SIZE + 1) * size + 3 * _MAX_FIT_BLOCK_SIZE + 2
    workspace = np.empty((min(len(lams), threads.MAX_THREADS), lane_count * WIDTH))
    threads.run_tasks(
        _solve_curves, len(lams), row_count * size * _SECONDS_PER_ENTRY, order, *curves,
        clip_lams(order, lams), with_derivatives, results, workspace,
    )  # fmt: skip
    return results


@inner
def _store_checkpoints(
    order: int, x: Pointer, y: Pointer, w: Pointer, n: int, lam: Lanes, block_size: int,
    block_count: int, left_checkpoints: Pointer, right_checkpoints: Pointer,
) -> None:  # fmt: skip
    """Store the states at the first and at the last row of each block b, in lane b % 8.

    Lane 0 runs forwards and lane 1 backwards. Rows of weight 0 pad the last blocks.
    """
    size, state = get_state_size(order), stack_lanes(MAX_STATE_SIZE)
    is_forward = lane_indices() == 0.0
    reset_state(order, state, lam)
    for block in range(block_count):
        opposite = block_count - 1 - block
        for k in range(size):
            left, right = block // WIDTH * size + k, opposite // WIDTH * size + k
            left_checkpoints[left] = _set_lane(left_checkpoints[left], block, state[k], 0)
            right_checkpoints[right] = _set_lane(right_checkpoints[right], opposite, state[k], 1)
        for step in range(block_size if opposite else 0):
            i, j = block * block_size + step, (opposite + 1) * block_size - 1 - step
            forward, backward = _get_row(x, y, w, n, i), _get_row(x, y, w, n, j)
            value = where(is_forward, forward[0], backward[0])
            variance = compute_row_variance(lam, where(is_forward, forward[1], backward[1]))
            gap = where(is_forward, _get_row(x, y, w, n, i + 1)[2], backward[2])
            advance_half_state(order, state, value, variance, gap)


@inline
def _set_lane(target: Lanes, block: int, source: Lanes, source_lane: int) -> Lanes:
    return where(lane_indices() == block % WIDTH, get_lane(source, source_lane), target)


@inline
def _get_row(x: Pointer, y: Pointer, w: Pointer, n: int, i: int) -> tuple[float, float, float]:
    """Return the y and the weight of row i, and the gap before it. They are 0 after the last."""
    if i >= n:
        return 0.0, 0.0, 0.0
    return y[i] if w[i] > 0 else 0.0, w[i], x[i] - x[max(i - 1, 0)]


@entry_point
def _solve_curves(
    start: int, stop: int, stride: int, order: int, xs: Floats, ys: Floats, ws: Floats,
    bounds: Ints, lams: Floats, with_derivatives: bool, results: Floats, workspace: Floats,
) -> None:  # fmt: skip
    """A task fits one curve, in groups of eight blocks of equal size."""
    size, outputs = get_state_size(order), stack_lanes(MAX_DERIVATIVE_COUNT)
    for index in range(start, stop, stride):
        lam, offset, n = splat(lams[index]), bounds[index], bounds[index + 1] - bounds[index]
        x, y, w = pointer(xs, offset), pointer(ys, offset), pointer(ws, offset)
        group_count = (n - 1) // (WIDTH * _MAX_FIT_BLOCK_SIZE) + 1
        block_size = (n - 1) // (WIDTH * group_count) + 1
        # The workspace starts with the rows of a group, transposed so that a block is a lane.
        rows = view_as(workspace[start % stride], 0.0)
        states = pointer(view_as(workspace[start % stride], lam), 3 * block_size)
        left_checkpoints = pointer(states, block_size * size)
        right_checkpoints = pointer(left_checkpoints, group_count * size)
        _store_checkpoints(
            order, x, y, w, n, lam, block_size, group_count * WIDTH, left_checkpoints,
            right_checkpoints,
        )  # fmt: skip
        for group in range(group_count):
            first = group * WIDTH * block_size
            for lane in range(WIDTH):
                for step in range(block_size):
                    row = pointer(rows, 3 * WIDTH * step + lane)
                    values = _get_row(x, y, w, n, first + lane * block_size + step)
                    row[0], row[WIDTH], row[2 * WIDTH] = values

            copy_state(order, pointer(left_checkpoints, group * size), states)
            for step in range(block_size - 1):
                row, left = pointer(rows, 3 * WIDTH * step), pointer(states, step * size)
                variance, gap = compute_row_variance(lam, load(row, WIDTH)), load(row, 5 * WIDTH)
                advance_state(order, left, pointer(left, size), load(row, 0), variance, gap)

            right = pointer(right_checkpoints, group * size)
            for step in range(block_size - 1, -1, -1):
                row, left = pointer(rows, 3 * WIDTH * step), pointer(states, step * size)
                value, variance = load(row, 0), compute_row_variance(lam, load(row, WIDTH))
                if with_derivatives:
                    compute_derivatives(order, left, right, value, variance, outputs)
                else:
                    outputs[0], outputs[1] = leave_one_out(order, left, right, value, lam)
                advance_state(order, right, right, value, variance, load(row, 2 * WIDTH))
                for k in range(len(results)):
                    out = pointer(results, k * results.shape[1] + offset)
                    for lane in range(WIDTH):
                        i = first + lane * block_size + step
                        if i < n:
                            out[i] = get_lane(outputs[k], lane)
        for i in range(0 if with_derivatives else n):
            if w[i] == 0:  # The filter has replaced this y by 0.
                results[0, offset + i] += y[i]
