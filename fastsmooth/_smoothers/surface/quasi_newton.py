"""A BFGS minimiser with box constraints and a trust radius, for a costly objective.

SciPy's L-BFGS-B finds the same minima, but its small triangular solves wake the BLAS threads, which
then spin against ours and treble the time of a search. It also cannot start from the Hessian that
was estimated on a cheaper version of the objective.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats, entry_point, inline
from ..._runtime.lanes import stack_floats
from ..._runtime.linear_algebra import solve_positive_definite
from .kernels.weights import MAX_PREDICTORS

_MAX_STEP = 0.75  # along any axis
_MIN_STEP = 1e-3
_MAX_GRADIENT = 10.0  # A steeper slope holds over too short a distance to estimate the Hessian.
_MAX_HESSIAN_LENGTH = MAX_PREDICTORS * MAX_PREDICTORS


class Iterate(NamedTuple):
    """A position, with the objective's value and an estimate of its Hessian there."""

    value: float
    position: Floats
    hessian: Floats | None = None  # None or zeros mean that there is no estimate yet.


class Stopping(NamedTuple):
    """The conditions that end a descent."""

    tolerance: float  # A Newton step predicts a smaller decrease than this,
    merge_distance: float = 0.0  # or it ends this close to a known minimum along every axis.


def minimise_in_box(
    evaluate: Callable[[Floats], tuple[float, Floats]],
    start: Iterate,
    box: tuple[Floats, Floats],
    stopping: Stopping,
    known_minima: Sequence[Iterate] = (),
) -> Iterate:
    """Descend from `start` until a condition of `stopping` holds.

    `evaluate` returns the value and the gradient, which is 0 where the value is infinite. A descent
    that approaches one of the `known_minima` returns that object.
    """
    position, radius, d = start.position, _MAX_STEP, len(start.position)
    hessian = np.zeros((d, d)) if start.hessian is None else start.hessian.copy()
    value, gradient = evaluate(position)
    for _ in range(40 + 5 * d):
        candidate = np.empty(d)
        decrease, step_length = _propose_step(position, gradient, hessian, *box, radius, candidate)
        if not decrease >= stopping.tolerance or radius < _MIN_STEP:
            break
        for known in known_minima:
            distance = max(map(abs, (known.position - candidate).tolist()))
            if known.value <= value and distance < stopping.merge_distance:
                return known
        new_value, new_gradient = evaluate(candidate)
        if new_value < np.inf and step_length:
            _update_hessian(hessian, position, candidate, gradient, new_gradient)
        if new_value < value:
            value, position, gradient = new_value, candidate, new_gradient
            radius = min(2 * radius, _MAX_STEP)
        else:
            radius = step_length / 3
    return Iterate(value, position, hessian)


@inline
def _clip_slope(slope: float) -> float:
    return min(max(slope, -_MAX_GRADIENT), _MAX_GRADIENT)


@entry_point
def _propose_step(
    position: Floats, gradient: Floats, hessian: Floats, low: Floats, high: Floats, radius: float,
    candidate: Floats,
) -> tuple[float, float]:  # fmt: skip
    """Step by −H⁻¹g in the free coordinates; without a Hessian, by −g scaled to `radius`.

    Write the end of the step, within the radius and the box, to `candidate`. Return the decrease
    that the whole step predicts, and the largest change of a coordinate.
    """
    d, step, is_free = len(position), stack_floats(MAX_PREDICTORS), stack_floats(MAX_PREDICTORS)
    matrix, trace, has_hessian = stack_floats(_MAX_HESSIAN_LENGTH), 0.0, hessian[0, 0] != 0
    for a in range(d):
        is_free[a] = position[a] > low[a] if gradient[a] > 0 else position[a] < high[a]
        step[a] = -_clip_slope(gradient[a]) * is_free[a]
        trace += hessian[a, a] * is_free[a]
    if has_hessian:
        for a in range(d):
            for b in range(d):
                matrix[a * d + b] = hessian[a, b] * is_free[a] * is_free[b]
            matrix[a * d + a] += 1e-10 * trace  # Rounding cannot make it singular.
        solve_positive_definite(matrix, step, d)

    max_step = decrease = step_length = 0.0
    for a in range(d):
        max_step = max(max_step, abs(step[a]))
        decrease -= _clip_slope(gradient[a]) * step[a] / 2
    factor = min(1.0, radius / max_step) if has_hessian else radius / max_step
    for a in range(d):
        candidate[a] = min(max(position[a] + step[a] * factor, low[a]), high[a])
        step_length = max(step_length, abs(candidate[a] - position[a]))
    return decrease if has_hessian else decrease * factor, step_length


@entry_point
def _update_hessian(
    hessian: Floats, position: Floats, new_position: Floats, gradient: Floats, new_gradient: Floats
) -> None:
    """Apply the BFGS update H + yyᵀ/sᵀy − HssᵀH/sᵀHs, for a step s and a change of gradient y.

    Powell's damping keeps sᵀy ≥ 0.2·sᵀHs, so that the result is positive definite.
    """
    d, hs = len(position), stack_floats(MAX_PREDICTORS)
    s, y = stack_floats(MAX_PREDICTORS), stack_floats(MAX_PREDICTORS)
    sy = ss = shs = 0.0
    for a in range(d):
        s[a] = new_position[a] - position[a]
        y[a] = _clip_slope(new_gradient[a]) - _clip_slope(gradient[a])
        sy, ss = sy + s[a] * y[a], ss + s[a] * s[a]
    if hessian[0, 0] == 0:
        if not sy > 0:
            return
        for a in range(d):
            hessian[a, a] = sy / ss
    for a in range(d):
        hs[a] = 0.0
        for b in range(d):
            hs[a] += hessian[a, b] * s[b]
        shs += s[a] * hs[a]
    if sy < 0.2 * shs:
        for a in range(d):
            y[a] = hs[a] + (y[a] - hs[a]) * (0.8 * shs / (shs - sy))
        sy = 0.2 * shs
    for a in range(d):
        for b in range(d):
            hessian[a, b] += y[a] * y[b] / sy - hs[a] * hs[b] / shs
