"""The rounds of the search for a criterion's minimum on one curve:

    begin_search(...)
    while advance_curve(...):
        score the pending candidates

A candidate's position is its `neg_log_bandwidth`, log(largest bandwidth / its bandwidth), so 0 is
the smoothest. A round **records** the scores of the pending candidates, and proposes new ones by
the first of these steps that has any:

1. **Descend** two octaves of bandwidth at a time, until less smoothing cannot win.
2. **Split** every interval between two candidates that could contain a lower loss.
3. **Refine** every local minimum that could be the global one, by parabolic interpolation.
4. **Average**: for the default criterion, `averaging` may replace the minimum by a last candidate.
"""

import math
from typing import Any, NamedTuple

import numpy as np

from .._data.statistics import CurveStatistics
from .._runtime.jit import Floats, entry_point, inline, inner
from .averaging import find_stable_position
from .criteria import AUTO, compute_loss
from .leave_one_out import DF, LOO, RESIDUAL_DF, SQUARES

# The records are structured arrays, which cost less to pass to compiled code than named tuples.
Record = Any
Records = Any


class Settings(NamedTuple):
    """What all curves share. `search.SearchRange` describes all but the first field."""

    criterion: int
    power: int
    resolution: float
    lanes: int
    min_stride_count: int


# Each curve has one record of state.
STATE_DTYPE = np.dtype(
    [
        ("smoothest", "f8"),  # the largest value of the smoothing parameter
        ("roughest", "f8"),  # the smallest
        ("count", "i8"),  # the number of scored candidates
        ("best", "i8"),  # the index of the winner
        ("pending_count", "i8"),  # the number of candidates proposed in this round
        ("max_pending_count", "i8"),
        ("is_averaged", "i8"),  # 1 once the last candidate has been proposed
    ]
)
# Each curve has an array of candidates: the scored ones from smooth to rough, then the pending.
_CANDIDATE_FIELDS = "neg_log_bandwidth", "value", "loss", "loo", "squares", "df", "residual_df"
CANDIDATE_DTYPE = np.dtype([(name, "f8") for name in _CANDIDATE_FIELDS])
MAX_CANDIDATES = 161  # The last is reserved for averaging.
MAX_CANDIDATES_PER_ROUND = 16

_OCTAVE = math.log(2)
_TIE_TOLERANCE = 1e-12  # Losses this close, relatively, are equal, and the smoother candidate wins.
_ROUND_POINTS = 1200  # A round may fit this many points to sample the loss more densely.
_KINKED_BELOW = _OCTAVE / 4  # A finer `resolution` means that the loss has kinks.

# Thresholds of the descent.
_MAX_STRIDE = 2 * _OCTAVE
_MAX_LAST_STRIDE = 1.25  # The last stride is up to this much longer, to leave no tiny remainder.
# A round of the descent fits more points than `_ROUND_POINTS`, because the loss may fall again
# where a dense cluster of x is resolved.
_DESCENT_POINTS = 20_000

# Thresholds of splitting.
_MIN_SPLIT_GAIN = 1e-3  # An interval is split if its loss could be lower by this fraction.
_VARIANCE_PER_DF = 2 / 3  # A fit's variance is σ²·tr(SᵀS), and tr(SᵀS)/tr(S) is about this.
# These widths are in units of `resolution`. They lie off the powers of 2, which the widths of the
# intervals often equal, so that rounding does not decide a split.
_MIN_WIDTH_TO_HALVE = 1.3
_MIN_WIDTH_TO_QUARTER = 2.1
_MIN_CHEAP_COUNT_TO_QUARTER = 8  # Quartering saves a round, but needs three candidates, not one.

# Thresholds of refinement.
_GRID_SIZE = 3  # The vertex of a parabola and a point on each side bracket a minimum.
MIN_GAIN = 1e-7  # A minimum has converged when a parabola predicts a smaller relative decrease.
# The default loss, if penalised or binned, is itself uncertain by several noise variances in total,
# so it has converged when the predicted decrease is under this many. The bandwidth is then within a
# few percent.
_MIN_GAIN_IF_NOISY = 0.03
# A narrower bracket is not refined. The widths are 0.1% and 2% of the bandwidth.
_MIN_BRACKET = 1e-3
_MIN_BRACKET_IF_NOISY = _OCTAVE / 32
_MIN_BRACKET_IF_KINKED = 1 / 8  # This one is in units of `resolution`.
_MIN_BOUNDARY_BRACKET = _OCTAVE / 2  # A loss that still falls this near the boundary ends there.
# The default criterion ignores deeper relative dips between candidates, which are due to one row.
_MAX_DIP = 0.2
# A bracket is unbalanced if one side is wide and several times the other. This happens after a
# grid has missed the minimum, and more parabolas would then converge slowly.
_MAX_BALANCED_SIDE = _OCTAVE / 2
_MAX_SIDE_RATIO = 3
# If a very unbalanced bracket rises by this fraction, the loss jumps, and parabolas do not apply.
_MIN_JUMP = 1e-3
_MIN_JUMP_SIDE_RATIO = 30
# A parabola's vertex is wrong by about (left side)·(right side) over this length, if the curvature
# changes by a few times its size in an octave.
_CURVATURE_LENGTH = 2 * _OCTAVE
_MAX_GRID_RADIUS = 0.8  # This fraction of the distance to the bracket's end keeps a grid inside.
# A candidate this near the minimum, absolutely plus in grid spacings, would only repeat its score.
_DUPLICATE_DISTANCE = 1e-9
_DUPLICATE_SPACINGS = 0.01


class Search(NamedTuple):
    """The search of a batch. Compiled code takes it as a plain tuple, which dispatches faster."""

    settings: tuple[int, int, float, int, int]  # the fields of `Settings`
    smoothest: Floats
    roughest: Floats
    statistics: CurveStatistics
    states: Records
    history: Records  # (curves, MAX_CANDIDATES)
    chosen: Floats  # each curve's best value so far


@entry_point
def advance_search(fields: tuple[Any, ...], sums: Floats, values: Floats) -> int:
    """Take one round of every curve's search, for a scorer that Python calls.

    `sums` scores the last round's candidates, and has none at the start. Write the next candidates
    to `values`, padded with NaN, and return the largest number that any curve proposes.
    """
    search, max_pending_count = Search(*fields), 0
    for c in range(len(values)):
        state, candidates = search.states[c], search.history[c]
        if not sums.shape[1]:
            begin_search(search, c)
        for j in range(state.pending_count):
            pending = candidates[state.count + j]
            pending.loo, pending.squares = sums[c, j, LOO], sums[c, j, SQUARES]
            pending.df, pending.residual_df = sums[c, j, DF], sums[c, j, RESIDUAL_DF]
        if state.pending_count or not state.count:
            max_pending_count = max(max_pending_count, advance_curve(search, c))
        for j in range(values.shape[1]):
            values[c, j] = candidates[state.count + j].value if j < state.pending_count else np.nan
    return max_pending_count


@inline
def begin_search(search: Search, c: int) -> None:
    """Initialise the state of curve c."""
    state = search.states[c]
    state.smoothest, state.roughest = search.smoothest[c], search.roughest[c]
    state.count = state.pending_count = state.is_averaged = 0


@inline
def advance_curve(search: Search, c: int) -> int:
    """Record the pending candidates of curve c, whose sums are filled in, and propose the next.

    Return their number, which is 0 once the search has ended.
    """
    settings, state = Settings(*search.settings), search.states[c]
    curve, candidates = search.statistics[c], search.history[c]
    _record_scores(settings, state, curve, candidates)
    search.chosen[c] = candidates[state.best].value
    if not state.is_averaged:
        _propose_round(settings, state, curve, candidates)
    return state.pending_count


@inner
def _propose_round(settings: Settings, state: Record, curve: Record, candidates: Records) -> None:
    """Append the candidates of the first step that has any."""
    _descend_range(settings, state, curve, candidates)
    if not state.pending_count:
        _split_intervals(settings, state, curve, candidates)
    if not state.pending_count:
        _refine_minima(settings, state, curve, candidates)
    if not state.pending_count and settings.criterion == AUTO:
        position = find_stable_position(curve, candidates, state.count, state.best)
        candidates[state.count].neg_log_bandwidth = position
        state.is_averaged = state.pending_count = not math.isnan(position)
    for i in range(state.count, state.count + state.pending_count):
        pending = candidates[i]
        pending.value = state.smoothest * math.exp(-settings.power * pending.neg_log_bandwidth)


@inner
def _record_scores(settings: Settings, state: Record, curve: Record, candidates: Records) -> None:
    """Insert the pending candidates among the scored ones, find the best, and start a new round."""
    for j in range(state.pending_count):
        i = state.count + j
        new = candidates[i]
        position, value = new.neg_log_bandwidth, new.value
        sums = new.loo, new.squares, new.df, new.residual_df
        while i > 0 and candidates[i - 1].neg_log_bandwidth > position:
            candidates[i] = candidates[i - 1]
            i -= 1
        new = candidates[i]
        state.best, new.neg_log_bandwidth, new.value = i, position, value
        new.loo, new.squares, new.df, new.residual_df = sums
        loss = _compute_candidate_loss(settings, curve, new, new.loo, new.squares)
        new.loss = max(loss, curve.score_rounding)
    state.count += state.pending_count
    state.pending_count = 0
    state.max_pending_count = min(MAX_CANDIDATES_PER_ROUND, MAX_CANDIDATES - 1 - state.count)
    if state.is_averaged:  # The candidate that was just inserted wins.
        return
    state.best = 0
    for i in range(state.count):
        if candidates[i].loss < candidates[state.best].loss * (1 - _TIE_TOLERANCE):
            state.best = i


@inner
def _compute_candidate_loss(
    settings: Settings, curve: Record, candidate: Record, loo: float, squares: float
) -> float:
    """Return the loss of a fit with the candidate's df, and with these sums of squares."""
    return compute_loss(
        settings.criterion, loo, squares, candidate.df, candidate.residual_df, curve
    )


@inner
def _count_affordable(settings: Settings, state: Record, curve: Record, point_budget: int) -> int:
    """Return how many candidates can be fitted within `point_budget`, or in one SIMD pass."""
    return min(max(int(point_budget / curve.point_count), settings.lanes), state.max_pending_count)


@inner
def _propose_candidate(state: Record, candidates: Records, position: float) -> None:
    """Append a pending candidate, unless the round is full."""
    if state.pending_count < state.max_pending_count:
        candidates[state.count + state.pending_count].neg_log_bandwidth = position
        state.pending_count += 1


@inner
def _descend_range(settings: Settings, state: Record, curve: Record, candidates: Records) -> None:
    """Propose candidates beyond the roughest so far, unless none of them could win."""
    end = max(math.log(state.smoothest / state.roughest) / settings.power, 0.0)
    is_narrow = 0 < end < settings.min_stride_count * _MAX_STRIDE
    stride = end / settings.min_stride_count if is_narrow else _MAX_STRIDE
    position = -stride
    if state.count:
        # Less smoothing can gain at most the best loss's excess over the noise, so the descent ends
        # once the loss has risen by that. One isolated row can raise LOOCV over a range of
        # bandwidths, so GCV must have risen too.
        last, min_loss = candidates[state.count - 1], candidates[state.best].loss
        gcv = last.squares * (curve.row_count / last.residual_df) ** 2
        loss = _compute_candidate_loss(settings, curve, last, min(last.loo, gcv), last.squares)
        if np.inf > loss > min_loss + abs(min_loss - curve.score_floor):
            return
        position = last.neg_log_bandwidth

    max_count = _count_affordable(settings, state, curve, _DESCENT_POINTS)
    while state.pending_count < max_count and position < end:
        is_last = position >= 0 and position + _MAX_LAST_STRIDE * stride >= end
        position = end if is_last else position + stride
        _propose_candidate(state, candidates, position)
    if state.pending_count > settings.lanes > 1 and state.pending_count % settings.lanes == 1:
        state.pending_count -= 1  # The last would cost a SIMD pass alone, and is seldom needed.


@inner
def _split_intervals(settings: Settings, state: Record, curve: Record, candidates: Records) -> None:
    """Halve or quarter each interval whose lower bound is below the best loss."""
    cheap_count = _count_affordable(settings, state, curve, _ROUND_POINTS)
    can_quarter = cheap_count >= _MIN_CHEAP_COUNT_TO_QUARTER
    threshold = candidates[state.best].loss * (1 - _MIN_SPLIT_GAIN)
    for i in range(1, state.count):
        smooth, rough = candidates[i - 1], candidates[i]
        width = rough.neg_log_bandwidth - smooth.neg_log_bandwidth
        parts = 4 if can_quarter and width > _MIN_WIDTH_TO_QUARTER * settings.resolution else 2
        if (
            width > _MIN_WIDTH_TO_HALVE * settings.resolution
            and state.pending_count + parts - 1 <= state.max_pending_count
            and smooth.loss < np.inf
            and _compute_lower_bound(settings, curve, smooth, rough) < threshold
        ):
            for j in range(1, parts):
                _propose_candidate(state, candidates, smooth.neg_log_bandwidth + j * width / parts)


@inner
def _compute_lower_bound(settings: Settings, curve: Record, smooth: Record, rough: Record) -> float:
    """Bound the loss between two candidates by the rough one's, less the variance that it adds.

    A kinked loss may also dip by chance, but never below the rough candidate's residual error.
    """
    ratio = rough.residual_df / smooth.residual_df
    reduction = ratio ** (2.0 if settings.resolution < _KINKED_BELOW else _VARIANCE_PER_DF)
    squares = rough.squares * reduction / (ratio * ratio)
    bound = _compute_candidate_loss(settings, curve, smooth, rough.loo * reduction, squares)
    noise_bound = curve.score_floor * (1 + smooth.df / curve.row_count)
    return max(bound if bound < np.inf else 0.0, noise_bound)


@inner
def _refine_minima(settings: Settings, state: Record, curve: Record, candidates: Records) -> None:
    """Propose a grid around each local minimum that has not converged and could be the lowest."""
    cheap_count = _count_affordable(settings, state, curve, _ROUND_POINTS)
    # The loss on bins is smooth, so one vertex at a time reaches its minimum in the fewest fits.
    is_binned = curve.point_count < curve.row_count
    grid_size = max(min(cheap_count, 1 if is_binned else _GRID_SIZE), settings.lanes - 1)
    min_gain, min_bracket = MIN_GAIN, _MIN_BRACKET
    if curve.df_penalty > 0 or (is_binned and settings.criterion == AUTO):
        min_gain = max(MIN_GAIN, _MIN_GAIN_IF_NOISY / curve.row_count)
        min_bracket = _MIN_BRACKET_IF_NOISY
    elif settings.resolution < _KINKED_BELOW:
        min_bracket = _MIN_BRACKET_IF_KINKED * settings.resolution

    for i in range(state.count):
        left, right = candidates[max(i - 1, 0)], candidates[min(i + 1, state.count - 1)]
        loss, rise = candidates[i].loss, max(left.loss, right.loss) - candidates[i].loss
        # A flat interval counts as one minimum, at its smooth end.
        falls = i == 0 or loss < left.loss * (1 - _TIE_TOLERANCE)
        is_minimum = falls and right.loss >= loss * (1 - _TIE_TOLERANCE)
        dip = min(rise / 2, _MAX_DIP * loss if curve.df_penalty else np.inf)
        could_win = loss - dip <= candidates[state.best].loss
        width = right.neg_log_bandwidth - left.neg_log_bandwidth
        has_converged = width < min_bracket or rise <= loss * min_gain
        if is_minimum and could_win and not has_converged:
            start, spacing, count = _plan_grid(candidates, state.count, i, grid_size, min_gain)
            min_distance = _DUPLICATE_DISTANCE + _DUPLICATE_SPACINGS * spacing
            for j in range(count):
                position = start + j * spacing
                if abs(position - candidates[i].neg_log_bandwidth) > min_distance:
                    _propose_candidate(state, candidates, position)


@inner
def _plan_grid(
    candidates: Records, count: int, i: int, size: int, min_gain: float
) -> tuple[float, float, int]:
    """Return the start, spacing and size of a grid that refines the minimum at candidate `i`."""
    left, right = candidates[max(i - 1, 0)], candidates[min(i + 1, count - 1)]
    middle = candidates[i]
    low, high = left.neg_log_bandwidth, right.neg_log_bandwidth
    before, after = middle.neg_log_bandwidth - low, high - middle.neg_log_bandwidth
    short, long = min(before, after), max(before, after)
    rise = max(left.loss, right.loss) - middle.loss
    is_boundary = i == 0 or i == count - 1
    if is_boundary and high - low < _MIN_BOUNDARY_BRACKET:
        return 0.0, 0.0, 0

    # Where a parabola does not apply, the grid covers the whole bracket.
    is_unbalanced = long > max(_MAX_BALANCED_SIDE, _MAX_SIDE_RATIO * short)
    has_jump = long > _MIN_JUMP_SIDE_RATIO * short > 0 and rise > _MIN_JUMP * middle.loss
    if is_boundary or is_unbalanced or has_jump or rise == np.inf:
        spacing = (high - low) / (size + 1)
        return low + spacing, spacing, size

    # Otherwise it covers the uncertainty of the vertex. Within `tolerance` of the vertex, the
    # parabola is within `min_gain` of its minimum.
    curvature = _compute_curvature(candidates, i)
    offset = -((middle.loss - left.loss) / before / curvature + before) / 2
    uncertainty = before * after / _CURVATURE_LENGTH
    tolerance = math.sqrt(min_gain * middle.loss / curvature)
    if not abs(offset) + uncertainty > tolerance:
        return 0.0, 0.0, 0
    if high - low < _OCTAVE and 1 < i < count - 2:
        # The next candidates outwards give a cubic term, and so one Newton step from the vertex.
        # The step is rejected if it is implausibly long or leaves the bracket.
        span_ahead = candidates[i + 2].neg_log_bandwidth - low
        span_behind = high - candidates[i - 2].neg_log_bandwidth
        cubic = (_compute_curvature(candidates, i + 1) - curvature) / span_ahead
        cubic += (curvature - _compute_curvature(candidates, i - 1)) / span_behind
        slope = 3 * offset * offset + 2 * offset * (before - after) - before * after
        correction = cubic * slope / (4 * curvature)
        if abs(correction) < 2 * uncertainty and -before < offset - correction < after:
            offset -= correction
    vertex = middle.neg_log_bandwidth + offset
    if uncertainty < tolerance / 2:  # The vertex alone is accurate enough.
        return vertex, 0.0, 1
    radius = min(uncertainty, _MAX_GRID_RADIUS * min(vertex - low, high - vertex))
    spacing = radius / max(size // 2, 1)
    return vertex - spacing * (size // 2), spacing, size


@inner
def _compute_curvature(candidates: Records, i: int) -> float:
    """Return the leading coefficient of the parabola through candidate `i` and its neighbours."""
    left, middle, right = candidates[i - 1], candidates[i], candidates[i + 1]
    left_slope = (middle.loss - left.loss) / (middle.neg_log_bandwidth - left.neg_log_bandwidth)
    right_slope = (right.loss - middle.loss) / (right.neg_log_bandwidth - middle.neg_log_bandwidth)
    return (right_slope - left_slope) / (right.neg_log_bandwidth - left.neg_log_bandwidth)
