"""Score a spline's candidates, eight at a time in the lanes, by the two filters of `sweep`."""

import math
from typing import Any

import numpy as np

from ...._runtime import threads
from ...._runtime.jit import Floats, entry_point, inner
from ...._runtime.lanes import WIDTH, Pointer, get_lane, load, splat, stack_floats
from ...._select.leave_one_out import SUM_COUNT, ScoreTerms, add_terms, make_zero_terms
from ...._select.search import CompiledScorer
from ...._select.step import Search, advance_curve, begin_search
from .information_filter import get_gap, invert_lam
from .pooling import PooledCurves
from .sweep import (
    LANES_BLOCK_SIZE,
    Boundary,
    PeriodicFlag,
    advance_state,
    allocate_workspace,
    create_state,
    get_curve,
    get_forward_state,
    leave_one_out,
    sweep_forward,
)

_PASSES_PER_SEARCH = 5  # This typical count decides whether a batch is worth several threads.
_MAX_SEARCH_ROW_COUNT = 50_000  # A longer curve returns to Python after each round, for Ctrl-C.


class SplineScorer(CompiledScorer):
    """Maps (curves, m) values of lam to their (curves, m, SUM_COUNT) `ScoreTerms`."""

    __slots__ = "_boundary", "_pooled"

    def __init__(self, boundary: Boundary, pooled: PooledCurves) -> None:
        self._boundary, self._pooled = boundary, pooled

    def __call__(self, lams: Floats) -> Floats:
        pass_count, sums = -(-lams.shape[1] // WIDTH), np.zeros((*lams.shape, SUM_COUNT))
        self._run_passes(_score_candidates, len(lams) * pass_count, pass_count, lams, sums)
        return sums

    def complete_search(self, search: Search) -> bool:
        pooled = self._pooled
        is_long = len(pooled.x) > _MAX_SEARCH_ROW_COUNT
        if is_long and np.diff(pooled.bounds).max() > _MAX_SEARCH_ROW_COUNT:
            return False
        self._run_passes(_search_curves, len(search.chosen), _PASSES_PER_SEARCH, search[:])
        return True

    def _run_passes(self, worker: Any, task_count: int, pass_count: int, *args: Any) -> None:
        """Run tasks that together take about `pass_count` passes over each curve."""
        periodic_flag, state_size, _, seconds_per_row = self._boundary
        row_count = len(self._pooled.x)
        workspace = allocate_workspace(row_count, task_count, state_size * WIDTH, LANES_BLOCK_SIZE)
        seconds = row_count * pass_count * seconds_per_row
        threads.run_tasks(
            worker, task_count, seconds, periodic_flag, self._pooled[:], workspace, *args
        )


@entry_point
def _search_curves(
    start: int, stop: int, stride: int, periodic_flag: PeriodicFlag, pooled: tuple[Any, ...],
    workspace: Floats, fields: tuple[Any, ...],
) -> None:  # fmt: skip
    """A task is the whole search of one curve."""
    search, lams = Search(*fields), stack_floats(WIDTH)
    for c in range(start, stop, stride):
        begin_search(search, c)
        state, candidates = search.states[c], search.history[c]
        while advance_curve(search, c):
            end = state.count + state.pending_count
            for first in range(state.count, end, WIDTH):
                for lane in range(WIDTH):
                    lams[lane] = candidates[min(first + lane, end - 1)].value
                sums = score_lanes(periodic_flag, pooled, c, lams, workspace[start % stride])
                for lane in range(min(WIDTH, end - first)):
                    out = candidates[first + lane]
                    out.loo, out.squares = get_lane(sums.loo, lane), get_lane(sums.squares, lane)
                    out.df = get_lane(sums.df, lane)
                    out.residual_df = get_lane(sums.residual_df, lane)


@entry_point
def _score_candidates(
    start: int, stop: int, stride: int, periodic_flag: PeriodicFlag, pooled: tuple[Any, ...],
    workspace: Floats, candidates: Floats, out: Floats,
) -> None:  # fmt: skip
    """A task scores eight of one curve's candidates, which end at the first NaN.

    The first eight of every curve come first, which balances the threads when few have more.
    """
    (curve_count, end), lams = candidates.shape, stack_floats(WIDTH)
    for task in range(start, stop, stride):
        c, first = task % curve_count, task // curve_count * WIDTH
        if math.isnan(candidates[c, first]):
            continue
        for lane in range(WIDTH):
            lams[lane] = candidates[c, min(first + lane, end - 1)]
        sums = score_lanes(periodic_flag, pooled, c, lams, workspace[start % stride])
        for lane in range(min(WIDTH, end - first)):
            for k in range(SUM_COUNT):
                out[c, first + lane, k] = get_lane(sums[k], lane)


@inner
def score_lanes(
    periodic_flag: PeriodicFlag, pooled: tuple[Any, ...], c: int, lams: Pointer, workspace: Floats
) -> ScoreTerms:
    """Return the sums of curve c at eight `lams`, which are overwritten."""
    x, y, w, bounds, process_variance, group_sizes, within_squares = pooled
    closing_row_count = 0 if periodic_flag is None else 1
    for lane in range(WIDTH):
        lams[lane] = invert_lam(lams[lane])
    inverse_lam = load(lams, 0)
    curve = get_curve(x, y, w, bounds, process_variance, c)
    forward_states, constraint = sweep_forward(
        periodic_flag, curve, inverse_lam, workspace, LANES_BLOCK_SIZE
    )
    totals = make_zero_terms()
    right, first_row = create_state(periodic_flag, splat(0.0), -1.0), bounds[c]
    for i in range(curve.row_count - 1, -1, -1):
        left = get_forward_state(curve, inverse_lam, forward_states, LANES_BLOCK_SIZE, i)
        row, weight = np.uint64(first_row + i), curve.w[i]
        omega = weight * inverse_lam
        if i < curve.row_count - closing_row_count:
            residual, leverage, one_minus_leverage, loo_residual = leave_one_out(
                left, right, constraint, omega, curve.y[i]
            )
            squares = weight * residual * residual
            if len(group_sizes) and group_sizes[row] > 1:
                # Each of the group's rows has an equal fraction of its leverage.
                squares += within_squares[row]
                one_minus_leverage += group_sizes[row] - 1
                inflation = group_sizes[row] / one_minus_leverage
                loo_squares = squares * inflation * inflation
            else:
                loo_squares = weight * loo_residual * loo_residual
            terms = ScoreTerms(loo_squares, squares, leverage, one_minus_leverage)
            totals = add_terms(totals, terms)
        right = advance_state(right, omega, curve.y[i], get_gap(curve, i - 1))
    return totals
