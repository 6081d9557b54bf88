"""The steps of `sweep` for the natural spline, whose ends are free.

`periodic` defines the same steps. Here there is no constraint, so `constraint` is always None.
"""

from ...._runtime.jit import Floats, inline
from ...._runtime.lanes import any_of
from .information_filter import (
    RESCALE_THRESHOLD,
    CurveView,
    FilterState,
    Gap,
    Real,
    combine_sweeps,
    compute_contribution,
    compute_determinant,
    create_diffuse_state,
    predict_matrix,
    predict_vector,
    scale_matrix,
    scale_vector,
    update_matrix,
    update_vector,
)

type RowValues = tuple[Real, Real, Real, Real]  # The fields of `RowResults`, at one row.


@inline
def create_state(periodic_flag: None, zero: Real, direction: float) -> FilterState:
    return create_diffuse_state(zero)


@inline
def advance_state(state: FilterState, omega: Real, y: float, gap: Gap) -> FilterState:
    """Update with a row, and predict across the gap to the next row.

    Rescaling is rare, so its division is not on the critical path.
    """
    vector = predict_vector(update_vector(state.vector, state.matrix, omega, y), gap)
    matrix = predict_matrix(update_matrix(state.matrix, omega), gap)
    if any_of(matrix.s > RESCALE_THRESHOLD):
        factor = 1.0 / matrix.s
        return FilterState(scale_matrix(matrix, factor), scale_vector(vector, factor))
    return FilterState(matrix, vector)


@inline
def solve_constraint(last: FilterState, curve: CurveView, inverse_lam: Real) -> None:
    """Return None, as free ends have no Lagrange multipliers."""


@inline
def leave_one_out(
    left: FilterState, right: FilterState, constraint: None, omega: Real, y: float
) -> RowValues:
    """A row's residual, leverage, 1 − leverage and leave-one-out residual.

    `left` and `right` exclude the row. With the slope eliminated, they predict its value with the
    precision P = det(J₁ + J₂)/(J₁ + J₂)₁₁, and the fit is the weighted mean of that prediction and
    y, so leverage = ω/(ω + P). If the other rows cannot predict it, the last result is 0/0.
    """
    # These are P, ω and P·(y − prediction), each multiplied by (J₁ + J₂)₁₁·s₁·s₂.
    precision = compute_determinant(left.matrix, right.matrix)
    weight = omega * (left.matrix.c * right.matrix.s + left.matrix.s * right.matrix.c)
    error = (
        y * precision
        - compute_contribution(left.vector, right.matrix)[0]
        - compute_contribution(right.vector, left.matrix)[0]
    )
    scale = 1.0 / (precision + weight)
    return error * scale, weight * scale, precision * scale, error / precision


@inline
def write_derivatives(
    left: FilterState, right: FilterState, constraint: None, omega: float, y: float,
    process_variance: float, derivatives: Floats, row: int,
) -> None:  # fmt: skip
    """Store f to f‴ just right of a row, from the states that exclude that row."""
    matrix = update_matrix(left.matrix, omega)
    vector = update_vector(left.vector, left.matrix, omega, y)
    numerators = combine_sweeps(vector, matrix, right.vector, right.matrix)
    scale = 1.0 / compute_determinant(matrix, right.matrix)
    for k in range(4):
        derivatives[0, row, k] = numerators[k] * scale * (process_variance if k > 1 else 1.0)
