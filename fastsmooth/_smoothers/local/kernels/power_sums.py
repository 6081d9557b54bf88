"""The power sums Σ w·vᵏ and Σ wy·vᵏ, with v = (x − c)/h, that points near a centre c can share.

`taylor_series` and `sliding_sums` derive each point's moments from them, in linear time overall.
Their errors are relative to the terms summed, not to the result. The solve reports how far it
amplified those errors, and an inaccurate value is set to NaN, which `fit_directly` then replaces.
"""

from ...._data.curves import search_sorted
from ...._runtime.jit import inline, inner
from ...._runtime.lanes import WIDTH, Lanes, Pointer, lane_indices, load_where, splat, where
from .direct import CurveProblem
from .unique_x import LEAF_SIZE, Segment
from .weights import GAUSSIAN_RATE, evaluate_gaussian_kernel
from .windows import COMPRESS_NARROW, COMPRESS_NONE, Block, find_next_segment, make_unbounded_window

MAX_POWERS = 52
MAX_POWER_SUMS = 2 * MAX_POWERS  # The sums of w and of wy are interleaved.


@inline
def count_power_sums(power_count: int) -> int:
    """Return the number of sums, rounded up for `reduce_sums`."""
    return (2 * power_count + WIDTH - 1) & -WIDTH


@inline
def locate_power_sum(moment: int, size: int, k: int) -> int:
    """Return the index of the power sum of a moment of `solve.fill_system`, times a further vᵏ."""
    w_moment_count = 2 * size - 1
    return 2 * (k + moment) if moment < w_moment_count else 2 * (k + moment - w_moment_count) + 1


@inline
def count_close_points(block: Block, i: int, width: float) -> int:
    """Count whole vectors of the points within `width` of point i; or 0, if under two vectors."""
    z = block.z[i]
    if i + 2 * WIDTH > block.size or block.z[i + 2 * WIDTH - 1] > z + width:
        return 0
    if width < 1e-12 * abs(z):  # The width is rounding error, as for a LOESS window of ties.
        return 0
    stop = max(search_sorted(block.z, block.size, z + width, i), i + 2 * WIDTH)
    return stop - i if stop == block.size else (stop - i) & -WIDTH


@inline
def _load_terms(
    problem: CurveProblem, segment: Segment, j: int, centre: float, inverse_h: float, sign: float
) -> tuple[Lanes, Lanes, Lanes]:
    """Return v and the two terms of power 0, for a segment's eight entries from index j on."""
    is_valid = lane_indices() < segment.size - j
    v = where(is_valid, (load_where(is_valid, segment.x, j, 0.0) - centre) * inverse_h, 0.0)
    factor = (
        evaluate_gaussian_kernel(GAUSSIAN_RATE * v * v)
        if problem.model.kernel.gaussian
        else splat(sign)
    )
    w, wy = load_where(is_valid, segment.w, j, 0.0), load_where(is_valid, segment.wy, j, 0.0)
    return v, factor * w, factor * wy


@inner
def add_power_sums(
    problem: CurveProblem,
    first: int,
    stop: int,
    origin: float,
    h: float,
    sign: float,
    power_count: int,
    sums: Pointer,
) -> None:
    """Add sign·w·vᵏ to sums[2k] and sign·wy·vᵏ to sums[2k + 1], over the unique x first:stop.

    The centre is `origin`. For a Gaussian, exp(−v²/2) replaces `sign`. The caller adds the lanes.
    """
    window, inverse_h = make_unbounded_window(origin, h), 1.0 / h
    while first < stop:
        rule = COMPRESS_NARROW if stop - first > LEAF_SIZE else COMPRESS_NONE
        segment, first = find_next_segment(problem.data, problem.model, first, stop, window, rule)
        centre = origin - segment.origin
        for j in range(0, segment.size, 2 * WIDTH):
            v, w, wy = _load_terms(problem, segment, j, centre, inverse_h, sign)
            if j + WIDTH >= segment.size:
                for k in range(power_count):
                    sums[2 * k] += w
                    sums[2 * k + 1] += wy
                    w, wy = w * v, wy * v
                break
            # Stores limit the speed of this loop, so two vectors share each store.
            v2, w2, wy2 = _load_terms(problem, segment, j + WIDTH, centre, inverse_h, sign)
            for k in range(power_count):
                sums[2 * k] += w + w2
                sums[2 * k + 1] += wy + wy2
                w, wy = w * v, wy * v
                w2, wy2 = w2 * v2, wy2 * v2
