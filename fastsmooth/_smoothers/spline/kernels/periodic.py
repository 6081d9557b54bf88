"""The steps of `sweep` for the periodic spline: the natural spline with a constraint on its ends.

Each curve has a *closing row* of zero weight, one period after its first row. The constraint is
c = 0, where c is (f, f′) at the first row minus (f, f′) at the closing row. In the spline's
Gaussian model, let m be the natural fit, c̄ its value of c, C the covariance of c, and k(x) the
covariance of f(x) with c. Conditioning on c = 0 gives

    f(x) = m(x) − k(x)ᵀ·C⁻¹·c̄
    leverage[i] = natural_leverage[i] − ω[i]·k(x[i])ᵀ·C⁻¹·k(x[i])

C⁻¹·c̄ holds the two Lagrange multipliers. The *constraint responses* k are the changes in the
natural spline per unit of each multiplier, so the filter carries them as two more information
vectors. One extra sweep finds C and c̄ first. The constraint only adds to 1 − leverage, so the
leave-one-out residuals are as accurate as those of the natural spline.
"""

import math
from typing import NamedTuple

from ...._runtime.jit import Floats, inline
from ...._runtime.lanes import any_of
from . import natural
from .information_filter import (
    RESCALE_THRESHOLD,
    STATE_SIZE,
    CurveView,
    Gap,
    InformationMatrix,
    InformationVector,
    Real,
    combine_sweeps,
    compute_determinant,
    create_diffuse_state,
    get_gap,
    predict_matrix,
    predict_vector,
    scale_matrix,
    scale_vector,
    update_matrix,
    update_vector,
)

# A response that decays far below this is flushed to 0, before it can become subnormal and slow.
_FLUSH = 1e-100
# In a stiff spline the slopes at the two ends are almost equal, and the variance of their
# difference is lost in rounding. Adding this fraction of their own variance keeps it positive,
# and costs no more than that rounding.
_NUGGET = 1e-15

PERIODIC_STATE_SIZE = STATE_SIZE + 2 * len(InformationVector._fields)


class PeriodicState(NamedTuple):
    """A filter state, with the responses to unit multipliers of the value and the slope."""

    matrix: InformationMatrix
    vector: InformationVector
    value_response: InformationVector
    slope_response: InformationVector


class Constraint(NamedTuple):
    """The factorisation C = L·D·Lᵀ, and the Lagrange multipliers C⁻¹·c̄."""

    lower: Real  # L₁₀
    value_precision: Real  # 1/D₀₀
    slope_precision: Real  # 1/D₁₁
    value_multiplier: Real
    slope_multiplier: Real


@inline
def create_state(periodic_flag: int, zero: Real, direction: float) -> PeriodicState:
    """The initial state of the forward (`direction` = 1) or backward (−1) sweep."""
    matrix, vector = create_diffuse_state(zero)
    value_response = InformationVector(zero + direction, zero, zero, zero)
    slope_response = InformationVector(zero, zero - 1, zero, zero)
    return PeriodicState(matrix, vector, value_response, slope_response)


@inline
def _update_response(response: InformationVector, omega: Real) -> InformationVector:
    """`update_vector` for y = 0."""
    u, v, p, q = response
    return InformationVector(u, v, p, q - omega * v)


@inline
def _scale_response(response: InformationVector, factor: Real) -> InformationVector:
    """`scale_vector`, with negligible entries flushed to 0."""
    u, v, p, q = scale_vector(response, factor)
    return InformationVector(
        u + _FLUSH - _FLUSH, v + _FLUSH - _FLUSH, p + _FLUSH - _FLUSH, q + _FLUSH - _FLUSH
    )


@inline
def _update_state(state: PeriodicState, omega: Real, y: float) -> PeriodicState:
    return PeriodicState(
        update_matrix(state.matrix, omega),
        update_vector(state.vector, state.matrix, omega, y),
        _update_response(state.value_response, omega),
        _update_response(state.slope_response, omega),
    )


@inline
def advance_state(state: PeriodicState, omega: Real, y: float, gap: Gap) -> PeriodicState:
    """Update with a row, and predict across the gap to the next row."""
    matrix, vector, value_response, slope_response = _update_state(state, omega, y)
    matrix, vector = predict_matrix(matrix, gap), predict_vector(vector, gap)
    value_response = predict_vector(value_response, gap)
    slope_response = predict_vector(slope_response, gap)
    if any_of(matrix.s > RESCALE_THRESHOLD):
        factor = 1.0 / matrix.s
        return PeriodicState(
            scale_matrix(matrix, factor),
            scale_vector(vector, factor),
            _scale_response(value_response, factor),
            _scale_response(slope_response, factor),
        )
    return PeriodicState(matrix, vector, value_response, slope_response)


@inline
def solve_constraint(last: PeriodicState, curve: CurveView, inverse_lam: Real) -> Constraint:
    """Factorise C and solve for C⁻¹·c̄, given the final state of the forward sweep.

    A state that includes every row gives (f, f′) the mean (p, q)/d and the covariance
    [[c, b], [b, a]]/d. The responses at the last row are the covariances between the two ends.
    """
    first = create_diffuse_state(0.0 * inverse_lam)
    for i in range(curve.row_count - 1, -1, -1):
        omega = curve.w[i] * inverse_lam
        first = natural.advance_state(first, omega, curve.y[i], get_gap(curve, i - 1))
    start, end = first.matrix, last.matrix
    start_scale, end_scale = 1.0 / start.d, 1.0 / end.d
    value_response, slope_response = last.value_response, last.slope_response

    # These are the entries of c̄ and of C.
    value_mismatch = start_scale * first.vector.p - end_scale * last.vector.p
    slope_mismatch = -start_scale * first.vector.q - end_scale * last.vector.q
    value_variance = start_scale * start.c + end_scale * (end.c - 2.0 * value_response.p)
    slope_variance = start_scale * start.a + end_scale * (end.a - 2.0 * slope_response.q)
    covariance = end_scale * (end.b - value_response.q - slope_response.p) - start_scale * start.b

    value_precision = 1.0 / value_variance
    lower = covariance * value_precision
    slope_precision = 1.0 / (abs(slope_variance - lower * covariance) + _NUGGET * end_scale * end.a)
    slope_multiplier = (slope_mismatch - lower * value_mismatch) * slope_precision
    value_multiplier = value_mismatch * value_precision - lower * slope_multiplier
    return Constraint(lower, value_precision, slope_precision, value_multiplier, slope_multiplier)


@inline
def leave_one_out(
    left: PeriodicState, right: PeriodicState, constraint: Constraint, omega: Real, y: float
) -> natural.RowValues:
    """`natural.leave_one_out`, with the corrections in the module's docstring."""
    before, after = left.matrix, right.matrix
    precision = compute_determinant(before, after)
    weight = omega * (before.c * after.s + before.s * after.c)
    scale = 1.0 / (precision + weight)
    error = y * precision - combine_sweeps(left.vector, before, right.vector, after)[0]

    k0 = scale * combine_sweeps(left.value_response, before, right.value_response, after)[0]
    k1 = scale * combine_sweeps(left.slope_response, before, right.slope_response, after)[0]
    residual = scale * error + k0 * constraint.value_multiplier + k1 * constraint.slope_multiplier
    k1 = k1 - constraint.lower * k0  # Now (k0, k1) is L⁻¹·k.
    decrease = omega * (k0 * k0 * constraint.value_precision + k1 * k1 * constraint.slope_precision)
    one_minus_leverage = scale * precision + decrease
    return residual, scale * weight - decrease, one_minus_leverage, residual / one_minus_leverage


@inline
def write_derivatives(
    left: PeriodicState, right: PeriodicState, constraint: Constraint, omega: float, y: float,
    process_variance: float, derivatives: Floats, row: int,
) -> None:  # fmt: skip
    """Store the derivatives of f just right of a row and, if requested, those of D^(−½)·L⁻¹·k."""
    left = _update_state(left, omega, y)
    before, after = left.matrix, right.matrix
    natural_fit = combine_sweeps(left.vector, before, right.vector, after)
    k0 = combine_sweeps(left.value_response, before, right.value_response, after)
    k1 = combine_sweeps(left.slope_response, before, right.slope_response, after)
    inverse_determinant = 1.0 / compute_determinant(before, after)
    for order in range(4):
        scale = inverse_determinant * process_variance if order > 1 else inverse_determinant
        derivatives[0, row, order] = scale * (
            natural_fit[order]
            - k0[order] * constraint.value_multiplier
            - k1[order] * constraint.slope_multiplier
        )
        if len(derivatives) > 1:
            orthogonal = k1[order] - constraint.lower * k0[order]
            derivatives[1, row, order] = scale * k0[order] * math.sqrt(constraint.value_precision)
            derivatives[2, row, order] = scale * orthogonal * math.sqrt(constraint.slope_precision)
