"""A square-root information filter for a curve whose penalty is ∫(f⁽ᵐ⁾)², of order m from 1 to 4.

That penalty makes f⁽ᵐ⁻¹⁾ a Brownian motion, and a row an observation of f with variance lam/w. What
the rows on one side of a point say about θ = (f, f′, …, f⁽ᵐ⁻¹⁾) there is held as m equations,

    θⱼ + Σₖ Uⱼₖ·θₖ = zⱼ + eⱼ,    k > j,

whose errors eⱼ are independent, with variances vⱼ. So the information matrix is Uᵀ·diag(1/v)·U, but
it is never formed. Nor is the mean U⁻¹z, which is huge after a wide gap or a near tie, and would
cancel later. Nothing is divided by a gap, so ties are no special case.

A state is the upper triangle of an m × (m + 1) table, with v on its diagonal and z in its last
column. Each entry is lanes, so a state holds eight filters. Derivatives are taken in the direction
of the rows that the filter has seen, so the same code runs forwards and backwards.
"""

from collections.abc import Callable
from math import factorial
from typing import Any

import numpy as np

from ...._runtime.jit import inline, inner
from ...._runtime.lanes import (
    Lanes,
    Pointer,
    lane_indices,
    minimum,
    pointer,
    splat,
    stack_lanes,
    where,
)

MAX_ORDER = 4
MAX_STATE_SIZE = MAX_ORDER * (MAX_ORDER + 3) // 2
MAX_DERIVATIVE_COUNT = 2 * MAX_ORDER
_MAX_EQUATION_SIZE = MAX_ORDER + 1

# The prior variance of each derivative is the first constant plus the second times lam. For x and
# weights within the limits of `_data.limits`, its effect is below rounding, and nothing overflows.
_DIFFUSE_VARIANCE, _DIFFUSE_VARIANCE_PER_LAM = 1e60, 1e130
_MIN_DIFFUSE_FRACTION = 1e-25  # A variance above this fraction of the prior's is due to the prior.
_ZERO_WEIGHT_VARIANCE = 1e200

# Across a gap h, the Brownian motion adds ∫sᵖ/p! dW(s) to the derivative of order m − 1 − p. In the
# Legendre polynomials on the gap, that is Σₖ loading[p, k]·hᵖ⁻ᵏ·ξₖ for k ≤ p, where the ξₖ are
# independent, with variances _NOISE_VARIANCES[k]·h²ᵏ⁺¹.
_LEGENDRE_MOMENTS = np.array(
    [
        [
            factorial(p) / factorial(p - k) / factorial(p + k + 1) if k <= p else 0.0
            for k in range(MAX_ORDER)
        ]
        for p in range(MAX_ORDER)
    ]
)
_NOISE_LOADINGS = (_LEGENDRE_MOMENTS / _LEGENDRE_MOMENTS.diagonal()).ravel()
_NOISE_VARIANCES = (2 * np.arange(MAX_ORDER) + 1) * _LEGENDRE_MOMENTS.diagonal() ** 2
_INVERSE_FACTORIALS = np.array([1 / factorial(k) for k in range(MAX_ORDER)])


def count_entries(order: int) -> int:
    """Return the number of entries in a state."""
    return order * (order + 3) // 2


get_state_size = inline(count_entries)


@inline
def get_equation(order: int, state: Pointer, j: int) -> Pointer:
    """Return row j of the table: vⱼ at index j, Uⱼₖ at each k > j, and zⱼ at index `order`."""
    return pointer(state, j * order - (j * (j - 1) >> 1))


@inline
def copy_state(order: int, source: Pointer, target: Pointer) -> None:
    for k in range(get_state_size(order)):
        target[k] = source[k]


@inline
def compute_diffuse_variance(lam: Lanes) -> Lanes:
    return _DIFFUSE_VARIANCE + _DIFFUSE_VARIANCE_PER_LAM * lam


@inner
def reset_state(order: int, state: Pointer, lam: Lanes) -> None:
    """Write the state before any row."""
    for j in range(order):
        equation = get_equation(order, state, j)
        equation[j] = compute_diffuse_variance(lam)
        for k in range(j + 1, order + 1):
            equation[k] = splat(0.0)


@inline
def compute_row_variance(lam: Lanes, w: Lanes) -> Lanes:
    """Return lam/w, or for a weight of 0 a finite variance that leaves the state unchanged."""
    return minimum(lam * (1.0 / w), _ZERO_WEIGHT_VARIANCE)


@inline
def add_equation(
    order: int, state: Pointer, new: Pointer, variance: Lanes, first: int
) -> tuple[Lanes, Lanes]:
    """The measurement update, for Σₖ new[k]·θₖ = new[order] + e, where k starts at `first`.

    Each step is a Givens rotation without square roots, which eliminates one coefficient of `new`.
    What remains is the innovation, which is returned with its variance.
    """
    for j in range(first, order):
        equation, coefficient = get_equation(order, state, j), new[j]
        covariance = equation[j] * coefficient
        total_variance = variance + covariance * coefficient
        inverse = 1.0 / total_variance
        retained, gain = variance * inverse, covariance * inverse
        equation[j] *= retained
        for k in range(j + 1, order + 1):
            previous = equation[k]
            equation[k] = retained * previous + gain * new[k]
            new[k] -= coefficient * previous
        variance = total_variance
    return new[order], variance


@inline
def observe_value(order: int, state: Pointer, y: Lanes, variance: Lanes) -> tuple[Lanes, Lanes]:
    """Apply `add_equation` to f = y + e."""
    new = stack_lanes(_MAX_EQUATION_SIZE)
    for k in range(order):
        new[k] = splat(1.0 if k == 0 else 0.0)
    new[order] = y
    return add_equation(order, state, new, variance, 0)


def _unroll_over_equations(step: Callable[..., None]) -> Callable[..., None]:
    """Compile ``for j in range(order): step(order, j, *args)`` without a loop.

    LLVM would not unroll so large a loop, and the loops within it would then have unknown lengths.
    """
    inline_step = inline(step)

    def apply_steps(order: int, args: tuple[Any, ...]) -> None:
        inline_step(order, 0, *args)
        if order > 1:
            inline_step(order, 1, *args)
        if order > 2:
            inline_step(order, 2, *args)
        if order > 3:
            inline_step(order, 3, *args)

    return inline(apply_steps)


@inline
def predict_state(order: int, state: Pointer, gap: Lanes) -> None:
    """The prediction step: restate the equations at a point that is `gap` further from the rows.

    Substituting Taylor's formula keeps U triangular. Its remainder adds A·ξ to the errors, which
    elimination then makes independent again. Their covariance S = diag(v) + A·Var(ξ)·Aᵀ is well
    conditioned once it is scaled, as v includes the process noise over the distances in U.
    """
    powers, noise_variances = stack_lanes(MAX_ORDER), stack_lanes(MAX_ORDER)
    loadings, covariances = stack_lanes(MAX_STATE_SIZE), stack_lanes(MAX_STATE_SIZE)
    power = splat(1.0)
    for k in range(order):
        powers[k] = power
        noise_variances[order - 1 - k] = pointer(_NOISE_VARIANCES, 0)[k] * gap * power * power
        power *= gap
    _shift_equations(order, (state, powers, loadings))
    _compute_covariances(order, (state, noise_variances, loadings, covariances))
    _decorrelate_equations(order, (state, covariances))


@_unroll_over_equations
def _shift_equations(
    order: int, j: int, state: Pointer, powers: Pointer, loadings: Pointer
) -> None:
    """Multiply row j of U by the Taylor matrix, and write row j of A."""
    taylor, noise = pointer(_INVERSE_FACTORIALS, 0), pointer(_NOISE_LOADINGS, 0)
    equation, row_loadings = get_equation(order, state, j), get_equation(order, loadings, j)
    row_loadings[j] = splat(1.0)
    for k in range(order - 1, j, -1):
        shifted = loading = equation[k]
        for i in range(j, k):
            term = powers[k - i] if i == j else powers[k - i] * equation[i]
            shifted += taylor[k - i] * term
            loading += noise[(order - 1 - i) * MAX_ORDER + order - 1 - k] * term
        equation[k], row_loadings[k] = shifted, loading


@_unroll_over_equations
def _compute_covariances(
    order: int, j: int, state: Pointer, noise_variances: Pointer, loadings: Pointer,
    covariances: Pointer,
) -> None:  # fmt: skip
    """Write column j of S, down to the diagonal."""
    row_loadings, variance = get_equation(order, loadings, j), get_equation(order, state, j)[j]
    for i in range(j + 1):
        total, other = variance if i == j else splat(-0.0), get_equation(order, loadings, i)
        for k in range(j, order):
            total += noise_variances[k] * row_loadings[k] * other[k]
        get_equation(order, covariances, i)[j] = total


@_unroll_over_equations
def _decorrelate_equations(order: int, step: int, state: Pointer, covariances: Pointer) -> None:
    """From the last equation back, subtract from each earlier one its regression on this one."""
    j = order - 1 - step
    pivot = get_equation(order, state, j)
    pivot[j] = get_equation(order, covariances, j)[j]
    inverse = 1.0 / pivot[j]
    for i in range(j):
        equation, covariance = get_equation(order, state, i), get_equation(order, covariances, i)
        slope = covariance[j] * inverse
        equation[j] -= slope
        for k in range(j + 1, order + 1):
            equation[k] -= slope * pivot[k]
        for k in range(i, j):
            covariance[k] -= slope * get_equation(order, covariances, k)[j]


@_unroll_over_equations
def _add_opposite_equations(order: int, j: int, state: Pointer, opposite: Pointer) -> None:
    """Add equation j of a filter that runs the other way, so its odd derivatives change sign."""
    equation, new = get_equation(order, opposite, j), stack_lanes(_MAX_EQUATION_SIZE)
    new[j] = splat(1.0)
    for k in range(j + 1, order):
        new[k] = -equation[k] if (k - j) & 1 else equation[k]
    new[order] = -equation[order] if j & 1 else equation[order]
    add_equation(order, state, new, equation[j], j)


@inline
def _combine_states(order: int, left: Pointer, right: Pointer, combined: Pointer) -> None:
    copy_state(order, right, combined)
    _add_opposite_equations(order, (combined, left))


@inline
def solve_state(order: int, state: Pointer, theta: Pointer) -> None:
    """Write the mean U⁻¹z, by back substitution."""
    for j in range(order - 1, -1, -1):
        equation = get_equation(order, state, j)
        theta[j] = equation[order]
        for k in range(j + 1, order):
            theta[j] -= equation[k] * theta[k]


@inner
def _append_upper_derivatives(order: int, state: Pointer, derivatives: Pointer) -> None:
    """Given θ in `derivatives`, write those of orders m to 2m − 1 on the side of `state`.

    They are the gradient of that side's sum of squares, with alternating signs:
    f⁽²ᵐ⁻¹⁻ᵏ⁾ = (−1)ᵐ⁻ᵏ·[Uᵀ·diag(1/v)·(Uθ − z)]ₖ. Differences across a small gap would be noise.
    """
    for j in range(order - 1, -1, -1):
        equation = get_equation(order, state, j)
        error = derivatives[j] - equation[order]
        for k in range(j + 1, order):
            error += equation[k] * derivatives[k]
        error /= equation[j]
        derivatives[2 * order - 1 - j] = error
        for k in range(j + 1, order):
            derivatives[2 * order - 1 - k] += equation[k] * error
    for k in range(order, 2 * order, 2):
        derivatives[k] = -derivatives[k]


@inner
def compute_derivatives(
    order: int, left: Pointer, right: Pointer, y: Lanes, variance: Lanes, derivatives: Pointer
) -> None:
    """Write the spline's 2m derivatives just right of a row, from the states that exclude it.

    All but the last are continuous, so they come from the side with the larger variance, which
    amplifies rounding errors less.
    """
    combined, mirrored = stack_lanes(MAX_STATE_SIZE), stack_lanes(MAX_DERIVATIVE_COUNT)
    _combine_states(order, left, right, combined)
    observe_value(order, combined, y, variance)
    solve_state(order, combined, derivatives)
    for k in range(order):
        mirrored[k] = -derivatives[k] if k & 1 else derivatives[k]
    _append_upper_derivatives(order, right, derivatives)
    _append_upper_derivatives(order, left, mirrored)
    for k in range(order, 2 * order - 1):
        from_left = -mirrored[k] if k & 1 else mirrored[k]
        derivatives[k] = where(left[0] > right[0], from_left, derivatives[k])


@inline
def _advance_state(
    order: int, source: Pointer, target: Pointer, y: Lanes, variance: Lanes, gap: Lanes
) -> None:
    state = stack_lanes(MAX_STATE_SIZE)
    copy_state(order, source, state)
    observe_value(order, state, y, variance)
    predict_state(order, state, gap)
    copy_state(order, state, target)


@inline
def _leave_one_out(order: int, left: Pointer, right: Pointer, y: Lanes) -> tuple[Lanes, Lanes]:
    combined = stack_lanes(MAX_STATE_SIZE)
    _combine_states(order, left, right, combined)
    return observe_value(order, combined, y, splat(0.0))


# The functions below take most of the time. Each branch passes a constant order, for which the
# compiler unrolls every loop above.


@inner
def advance_state(
    order: int, source: Pointer, target: Pointer, y: Lanes, variance: Lanes, gap: Lanes
) -> None:
    """Update `source` with a row, and write its prediction across the next gap to `target`."""
    if order == 4:
        _advance_state(4, source, target, y, variance, gap)
    elif order == 3:
        _advance_state(3, source, target, y, variance, gap)
    elif order == 2:
        _advance_state(2, source, target, y, variance, gap)
    else:
        _advance_state(1, source, target, y, variance, gap)


@inner
def advance_half_state(order: int, state: Pointer, y: Lanes, variance: Lanes, gap: Lanes) -> None:
    """Apply `advance_state` in place, for a caller that needs only the first four lanes.

    At order 4, the compiler then drops the other lanes, and far fewer values spill from registers.
    """
    if order < 4:
        advance_state(order, state, state, y, variance, gap)
        return
    advanced = stack_lanes(MAX_STATE_SIZE)
    _advance_state(4, state, advanced, y, variance, gap)
    for k in range(MAX_STATE_SIZE):
        state[k] = where(lane_indices() < 4.0, advanced[k], 1.0)


@inner
def leave_one_out(
    order: int, left: Pointer, right: Pointer, y: Lanes, lam: Lanes
) -> tuple[Lanes, Lanes]:
    """Return a row's leave-one-out residual, and its prediction's precision in units of weight.

    `left` and `right` exclude the row. If the other rows cannot predict it, these are NaN and 0.
    """
    if order == 4:
        error, variance = _leave_one_out(4, left, right, y)
    elif order == 3:
        error, variance = _leave_one_out(3, left, right, y)
    elif order == 2:
        error, variance = _leave_one_out(2, left, right, y)
    else:
        error, variance = _leave_one_out(1, left, right, y)
    is_defined = variance < _MIN_DIFFUSE_FRACTION * compute_diffuse_variance(lam)
    return where(is_defined, error, np.nan), where(is_defined, lam / variance, 0.0)
