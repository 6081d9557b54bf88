"""The two-filter smoother that fits and scores the natural and the periodic smoothing spline.

Minimising Σ wᵢ(yᵢ − f(xᵢ))² + lam·∫f″² is a block tridiagonal system in (f, f′) at the rows.
Eliminating it from both ends gives each row the information from all the other rows:

    for i in range(n):
        left[i + 1] = advance_state(left[i], row[i])
    constraint = solve_constraint(left[n])
    for i in reversed(range(n)):
        results[i] = leave_one_out(left[i], right, constraint, row[i])
        right = advance_state(right, row[i])

`natural` and `periodic` each define these steps. The type of `periodic_flag` selects between them
at compile time, so each kernel is compiled only for the boundary conditions that are used.

The forward states are needed in reverse order. Storing them all would take 576 bytes a row for
eight candidates, so the forward sweep stores one checkpoint per block of rows, and the backward
sweep recomputes each block from its checkpoint. The working set then stays in the cache.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from ...._data.curves import Curves
from ...._runtime import threads
from ...._runtime.jit import (
    Floats,
    Ints,
    dispatch_by_type,
    dispatch_on_none,
    entry_point,
    inline,
    inner,
)
from ...._runtime.lanes import WIDTH, Pointer, pointer, view_as
from . import natural, periodic
from .information_filter import (
    STATE_SIZE,
    CurveView,
    FilterState,
    Real,
    get_gap,
    invert_lam,
)
from .periodic import PERIODIC_STATE_SIZE, PeriodicState

# It is None for a natural spline. Numba takes microseconds longer to dispatch on a named tuple.
type PeriodicFlag = int | None


class Boundary(NamedTuple):
    """A spline's boundary conditions, with their cost."""

    periodic_flag: PeriodicFlag
    state_size: int
    closing_row_count: int
    seconds_per_row: float


NATURAL = Boundary(None, STATE_SIZE, closing_row_count=0, seconds_per_row=4e-8)
PERIODIC = Boundary(1, PERIODIC_STATE_SIZE, closing_row_count=1, seconds_per_row=8e-8)

# `forward_states` holds the states at the rows of the current block, and then the checkpoints.
# A block takes 300 kB, whether its states hold lanes or scalars.
LANES_BLOCK_SIZE, _SCALAR_BLOCK_SIZE = 512, 512 * WIDTH
_NO_DERIVATIVES = np.empty((0, 0, 4))

create_state = dispatch_on_none(natural.create_state, periodic.create_state)
advance_state = dispatch_by_type(
    {FilterState: natural.advance_state, PeriodicState: periodic.advance_state}
)
solve_constraint = dispatch_by_type(
    {FilterState: natural.solve_constraint, PeriodicState: periodic.solve_constraint}
)
leave_one_out = dispatch_by_type(
    {FilterState: natural.leave_one_out, PeriodicState: periodic.leave_one_out}
)
write_derivatives = dispatch_by_type(
    {FilterState: natural.write_derivatives, PeriodicState: periodic.write_derivatives}
)


def allocate_workspace(row_count: int, task_count: int, state_size: int, block_size: int) -> Floats:
    """Each thread's `forward_states`, with WIDTH more doubles for alignment."""
    state_count = block_size + row_count // block_size + 2
    return np.empty((min(task_count, threads.MAX_THREADS), state_count * state_size + WIDTH))


@inline
def get_curve(
    x: Floats, y: Floats, w: Floats, bounds: Ints, process_variance: Floats, index: int
) -> CurveView:
    start, stride = bounds[index], int(len(process_variance) > 1)
    return CurveView(
        pointer(x, start),
        pointer(y, start),
        pointer(w, start),
        bounds[index + 1] - start,
        pointer(process_variance, start * stride),
        stride,
    )


@inner
def _sweep_block(
    curve: CurveView,
    inverse_lam: Real,
    forward_states: Pointer,
    block_size: int,
    block: int,
    keep_states: bool,
) -> None:
    """From the checkpoint of a block, compute the next one, and optionally keep the states."""
    start = block * block_size
    state = forward_states[block_size + block]
    for i in range(start, min(start + block_size, curve.row_count)):
        if keep_states:
            forward_states[i - start] = state
        state = advance_state(state, curve.w[i] * inverse_lam, curve.y[i], get_gap(curve, i))
    forward_states[block_size + block + 1] = state


@inline
def sweep_forward(
    periodic_flag: PeriodicFlag,
    curve: CurveView,
    inverse_lam: Real,
    workspace: Floats,
    block_size: int,
) -> tuple[Pointer, periodic.Constraint | None]:
    """Run the forward filter, and return `forward_states` and the solved constraint."""
    initial = create_state(periodic_flag, 0.0 * inverse_lam, 1.0)
    forward_states = view_as(workspace, initial)
    forward_states[block_size] = initial
    block_count = (curve.row_count - 1) // block_size + 1
    for block in range(block_count):
        _sweep_block(
            curve, inverse_lam, forward_states, block_size, block, block == block_count - 1
        )
    final = forward_states[block_size + block_count]
    return forward_states, solve_constraint(final, curve, inverse_lam)


@inline
def get_forward_state(
    curve: CurveView, inverse_lam: Real, forward_states: Pointer, block_size: int, i: int
) -> FilterState | PeriodicState:
    """The state from the rows before row i. Successive calls must take i in descending order."""
    if i % block_size == block_size - 1 and i < curve.row_count - 1:
        _sweep_block(
            curve, inverse_lam, forward_states, block_size, i // block_size, keep_states=True
        )
    return forward_states[i % block_size]


@dataclass(slots=True)
class Solution:
    """The fitted splines of a batch of curves."""

    df: Floats  # The effective degrees of freedom of each curve.
    row_results: Floats  # (fields, n): the first fields of `RowResults`, without any closing rows.
    # (functions, n, 4): the derivatives of orders 0 to 3 just right of each row. Among tied rows,
    # only the last has the true third derivative.
    derivatives: Floats


def solve_curves(
    boundary: Boundary,
    curves: Curves,
    process_variance: Floats,
    lams: Floats,
    *,
    field_count: int = 0,
    function_count: int = 0,
) -> Solution:
    """Fit each curve at its own lam.

    `function_count` is 0 for no derivatives, 1 for those of the spline, or 3 for those of a
    periodic spline and its two whitened constraint responses.
    """
    n, curve_count = len(curves.x), len(lams)
    periodic_flag, state_size, closing_row_count, seconds_per_row = boundary
    df = np.empty(curve_count)
    row_results = np.empty((field_count, n - curve_count * closing_row_count))
    derivatives = np.empty((function_count, n, 4)) if function_count else _NO_DERIVATIVES
    workspace = allocate_workspace(n, curve_count, state_size, _SCALAR_BLOCK_SIZE)
    x, y, w, bounds = curves
    threads.run_tasks(
        _solve_curves, curve_count, n * seconds_per_row, periodic_flag, x, y, w, bounds,
        process_variance, lams, df, row_results, derivatives, workspace,
    )  # fmt: skip
    return Solution(df, row_results, derivatives)


@entry_point
def _solve_curves(
    start: int, stop: int, stride: int, periodic_flag: PeriodicFlag, x: Floats, y: Floats,
    w: Floats, bounds: Ints, process_variance: Floats, lams: Floats, dfs: Floats,
    row_results: Floats, derivatives: Floats, workspace: Floats,
) -> None:  # fmt: skip
    """A task fits one curve. Unsigned row indices avoid Numba's test for negative ones."""
    closing_row_count = 0 if periodic_flag is None else 1
    for index in range(start, stop, stride):
        inverse_lam = invert_lam(lams[index])
        curve = get_curve(x, y, w, bounds, process_variance, index)
        forward_states, constraint = sweep_forward(
            periodic_flag, curve, inverse_lam, workspace[start % stride], _SCALAR_BLOCK_SIZE
        )
        first_row = bounds[index]
        first_result = first_row - index * closing_row_count
        right, df = create_state(periodic_flag, 0.0, -1.0), 0.0
        for i in range(curve.row_count - 1, -1, -1):
            left = get_forward_state(curve, inverse_lam, forward_states, _SCALAR_BLOCK_SIZE, i)
            omega = curve.w[i] * inverse_lam
            if i < curve.row_count - closing_row_count:
                results = leave_one_out(left, right, constraint, omega, curve.y[i])
                df += results[1]
                for k in range(4):
                    if k < len(row_results):
                        row_results[k, np.uint64(first_result + i)] = results[k]
            if len(derivatives):
                variance, row = get_gap(curve, i).process_variance, np.uint64(first_row + i)
                write_derivatives(
                    left, right, constraint, omega, curve.y[i], variance, derivatives, row
                )
            right = advance_state(right, omega, curve.y[i], get_gap(curve, i - 1))
        dfs[index] = df
