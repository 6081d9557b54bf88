"""The pilot of a robust fit: a cubic spline with the same bandwidth, in rows, at every x.

Compiled code refits it many times with new weights, so Python prepares its arrays only once.
"""

from typing import Any, NamedTuple

import numpy as np

from .._data.curves import Curves, Design
from .._runtime import threads
from .._runtime.jit import Floats, Ints, entry_point, inline, inner
from .._runtime.lanes import WIDTH, Pointer, pointer
from .._select.leave_one_out import ScoreTerms
from .spline.kernels import sweep
from .spline.kernels.information_filter import CurveView, get_gap, invert_lam
from .spline.kernels.scoring import score_lanes
from .spline.periodic import PeriodicSpline
from .spline.smoother import SplineSmoother

# The spacing of x is a mean over this many rows on each side. Without a local spacing, the pilot
# interpolates the outliers wherever x is sparse.
_SPACING_ROWS = 32
_MAX_SPACING_RATIO = 1e30  # This keeps the cube of a ratio of spacings finite.
_BLOCK_SIZE = sweep.LANES_BLOCK_SIZE * WIDTH
_PADDING = 2 * WIDTH  # Each array in a workspace is this much longer than the longest curve.
_NO_TIES = np.empty(0)  # The rows have the form of `PooledCurves`, but ties stay apart.

type PilotFields = tuple[Any, ...]  # `Pilot.run_tasks` packs these for `get_pilot_curve`.


class PilotCurve(NamedTuple):
    """One curve of a `Pilot`, as compiled code sees it."""

    periodic_flag: sweep.PeriodicFlag
    rows: CurveView  # The caller writes `rows.w` before each fit. It may end with a closing row.
    row_count: int  # This excludes a closing row.
    first_row: int  # This is the curve's start in the arrays of the batch.
    unit_lam: float  # This lam gives a bandwidth of one row, if the weights are 1.
    states: Floats
    workspace: Floats  # Its arrays are uninitialised, and free for the caller's use.


class Pilot:
    """The pilot splines of a batch, whose penalty after each row is lam over a flexibility.

    A `min_flexibility` limits the penalty where x is sparse, and makes it ignore single long gaps.
    """

    def __init__(self, curves: Curves, period: float | None, min_flexibility: float = 0.0) -> None:
        x, y, _, bounds = self.curves = curves
        self._period, self._flexibility = period, np.empty(len(x))
        self.unit_lam, w = np.empty(len(bounds) - 1), np.empty(len(x))
        self._max_row_count = _equalise_bandwidth(
            x, bounds, period or 0.0, min_flexibility, self._flexibility, self.unit_lam, w
        )
        self._smoother = self.make_smoother(w)
        rows = self._smoother._make_curves(y)
        self._rows = *rows, self._smoother.process_variance, _NO_TIES, _NO_TIES

    def make_smoother(self, w: Floats) -> SplineSmoother:
        design = Design(self.curves.x, w, self.curves.bounds)
        if self._period:
            return PeriodicSpline(design, self._flexibility, self._period)
        return SplineSmoother(design, self._flexibility)

    def run_tasks(self, worker: Any, pass_count: int, array_count: int, *args: Any) -> None:
        """Call ``worker(start, stop, step, fields, *args)``, with one task for each curve.

        A task takes as long as `pass_count` fits, and gets a workspace of `array_count` arrays.
        """
        periodic_flag, state_size, _, seconds_per_row = self._smoother._boundary
        curve_count, length = len(self.unit_lam), self._max_row_count + _PADDING
        states = sweep.allocate_workspace(
            length, curve_count, state_size * WIDTH, sweep.LANES_BLOCK_SIZE
        )
        workspace = np.empty((len(states), array_count, length))
        fields = periodic_flag, self._rows, self.unit_lam, states, workspace
        seconds = len(self.curves.x) * pass_count * seconds_per_row
        threads.run_tasks(worker, curve_count, seconds, fields, *args)


@inline
def get_pilot_curve(fields: PilotFields, c: int, thread: int) -> PilotCurve:
    periodic_flag, (x, y, w, bounds, flexibility, _, _), unit_lam, states, workspace = fields
    rows = sweep.get_curve(x, y, w, bounds, flexibility, c)
    closing_row_count = 0 if periodic_flag is None else 1
    row_count, first_row = rows.row_count - closing_row_count, bounds[c] - c * closing_row_count
    return PilotCurve(
        periodic_flag, rows, row_count, first_row, unit_lam[c], states[thread], workspace[thread]
    )


@inner
def fit_pilot(curve: PilotCurve, lam: float, residuals: Pointer, leverage: Pointer | None) -> None:
    """Write the residuals. If there is a `leverage` to write, they are the leave-one-out ones."""
    rows, inverse_lam = curve.rows, invert_lam(lam)
    forward_states, constraint = sweep.sweep_forward(
        curve.periodic_flag, rows, inverse_lam, curve.states, _BLOCK_SIZE
    )
    right = sweep.create_state(curve.periodic_flag, 0.0, -1.0)
    for i in range(rows.row_count - 1, -1, -1):
        left = sweep.get_forward_state(rows, inverse_lam, forward_states, _BLOCK_SIZE, i)
        omega = rows.w[i] * inverse_lam
        if i < curve.row_count:
            results = sweep.leave_one_out(left, right, constraint, omega, rows.y[i])
            if leverage is None:
                residuals[i] = results[0]
            else:
                leverage[i], residuals[i] = results[1], results[3]
        right = sweep.advance_state(right, omega, rows.y[i], get_gap(rows, i - 1))


@inline
def score_pilot(fields: PilotFields, c: int, curve: PilotCurve, lams: Pointer) -> ScoreTerms:
    """Return the sums of `curve`, which has the index c, at eight `lams` that are overwritten."""
    return score_lanes(curve.periodic_flag, fields[1], c, lams, curve.states)


@entry_point
def _equalise_bandwidth(
    xs: Floats, bounds: Ints, period: float, min_flexibility: float, flexibility: Floats,
    unit_lam: Floats, workspace: Floats,
) -> int:  # fmt: skip
    """Write each row's process variance and each curve's `unit_lam`; return the most rows."""
    max_row_count = 0
    for c in range(len(unit_lam)):
        start, n = bounds[c], bounds[c + 1] - bounds[c]
        x, out = pointer(xs, start), pointer(flexibility, start)
        if min_flexibility and not period:
            _shorten_gaps(x, n, pointer(workspace, 0))
            x = pointer(workspace, 0)
        spacing = (period or x[n - 1] - x[0]) / n
        unit_lam[c], max_row_count = spacing * spacing * spacing, max(max_row_count, n)
        for i in range(n):
            first, last = i - _SPACING_ROWS, i + 1 + _SPACING_ROWS
            if period and (first < 0 or last >= n):
                width = x[last % n] - x[first % n] + (last // n - first // n) * period
            else:
                first, last = max(first, 0), min(last, n - 1)
                width = x[last] - x[first]
            # Among ties the width can be 0, and there the penalty has no effect.
            ratio = min(spacing * (last - first) / width, _MAX_SPACING_RATIO)
            out[i] = max(ratio * ratio * ratio, min_flexibility)
    return max_row_count


@inline
def _shorten_gaps(x: Pointer, n: int, out: Pointer) -> None:
    """Limit each gap in x to half the width of the rows around it, unless those are all tied.

    One long gap would otherwise set the spacing near it, and make the spline straight there.
    """
    excess = 0.0
    for i in range(n):
        gap = x[i] - x[max(i - 1, 0)]
        limit = (x[min(i + _SPACING_ROWS, n - 1)] - x[max(i - _SPACING_ROWS, 0)] - gap) / 2
        excess += gap - limit if gap > limit > 0 else 0.0
        out[i] = x[i] - excess
