"""The smoothing spline's recursion: a division-free information filter for the state (f, f′).

Divide the objective by lam, so that a row has the weight ω = w/lam. Minimised over the curve on
one side of a point, the objective of the rows on that side is ½·θᵀJθ − ηᵀθ + constant, where
θ = (f, f′) at the point. The filter stores J and η in homogeneous coordinates:

    J = [[a, −b], [−b, c]]/s        det J = d/s
    η = (u, −v)/s                   adj(J)·η = (p, q)/s

The redundant entries d, p and q make the measurement update and the prediction step linear. Neither
step divides by a gap or by anything else, so ties and near ties are not special cases. The matrix
depends on x and ω alone, and is built from sums of positive terms, so it keeps full relative
accuracy for any gaps and any penalty. Only ratios matter, so a state may be rescaled freely.

Slopes are measured in the direction of the sweep, so the same code runs forwards and backwards.
Every function accepts scalars or lanes.
"""

from typing import Any, NamedTuple

from ...._runtime.jit import inline
from ...._runtime.lanes import Pointer

type Real = Any  # A double, or lanes of doubles.
type Derivatives = tuple[Real, Real, Real, Real]  # The orders 0 to 3.

# Outside these limits of lam, the spline interpolates or is straight, to rounding. Inside them, a
# state that is rescaled when s exceeds RESCALE_THRESHOLD neither overflows nor underflows.
MIN_LAM, MAX_LAM = 1e-90, 1e40
RESCALE_THRESHOLD = 1e30


class InformationMatrix(NamedTuple):
    """J and its determinant, which do not depend on y."""

    s: Real
    a: Real
    b: Real
    c: Real
    d: Real


class InformationVector(NamedTuple):
    """η and adj(J)·η, which are linear in y."""

    u: Real
    v: Real
    p: Real
    q: Real


class FilterState(NamedTuple):
    """The information about (f, f′) at a point, from the rows on one side of it."""

    matrix: InformationMatrix
    vector: InformationVector


STATE_SIZE = len(InformationMatrix._fields) + len(InformationVector._fields)


class Gap(NamedTuple):
    """The interval from one row to the next."""

    length: float  # This is 0 between tied rows.
    process_variance: float  # The penalty over the gap is lam/process_variance.


class CurveView(NamedTuple):
    """Pointers to the sorted rows of one curve."""

    x: Pointer
    y: Pointer
    w: Pointer
    row_count: int
    process_variance: Pointer
    variance_stride: int  # This is 1 if each gap has its own process variance, and otherwise 0.


@inline
def get_gap(curve: CurveView, i: int) -> Gap:
    """The gap after row i. Its length is 0 before the first row and after the last."""
    first, second = max(i, 0), min(i + 1, curve.row_count - 1)
    variance = curve.process_variance[first * curve.variance_stride]
    return Gap(curve.x[second] - curve.x[first], variance)


@inline
def invert_lam(lam: float) -> float:
    """1/lam, with lam clipped to its limits. NaN, which marks an unused lane, counts as MAX_LAM."""
    return 1.0 / (max(lam, MIN_LAM) if lam < MAX_LAM else MAX_LAM)


@inline
def create_diffuse_state(zero: Real) -> FilterState:
    """The state before any row, J = 0 and η = 0. `zero` selects scalars or lanes."""
    return FilterState(
        InformationMatrix(zero + 1.0, zero, zero, zero, zero),
        InformationVector(zero, zero, zero, zero),
    )


@inline
def update_matrix(matrix: InformationMatrix, omega: Real) -> InformationMatrix:
    """The measurement update J₀₀ += ω, for a row at the position of the state."""
    s, a, b, c, d = matrix
    return InformationMatrix(s, a + omega * s, b, c, d + omega * c)


@inline
def update_vector(
    vector: InformationVector, matrix: InformationMatrix, omega: Real, y: Real
) -> InformationVector:
    """The measurement update η₀ += ω·y. `matrix` may be from before or after `update_matrix`."""
    u, v, p, q = vector
    weighted_y = omega * y
    return InformationVector(
        u + weighted_y * matrix.s,
        v,
        p + weighted_y * matrix.c,
        q + weighted_y * matrix.b - omega * v,
    )


@inline
def predict_matrix(matrix: InformationMatrix, gap: Gap) -> InformationMatrix:
    """The prediction step across a gap whose process variance is φ.

    In homogeneous coordinates, the Riccati equation is the linear system s′ = φc, c′ = 2b, b′ = a,
    a′ = φd and d′ = 0. It is nilpotent, so this Taylor polynomial solves it exactly.
    """
    s, a, b, c, d = matrix
    h = gap.length
    g = h * gap.process_variance
    return InformationMatrix(
        s + g * (c + h * (b + h * (1 / 3) * (a + 0.25 * g * d))),
        a + g * d,
        b + h * (a + 0.5 * g * d),
        c + 2.0 * h * (b + 0.5 * h * (a + g * (1 / 3) * d)),
        d,
    )


@inline
def predict_vector(vector: InformationVector, gap: Gap) -> InformationVector:
    """The prediction step for η: the exact solution of v′ = u, u′ = φp, p′ = q and q′ = 0."""
    u, v, p, q = vector
    h = gap.length
    g = h * gap.process_variance
    return InformationVector(
        u + g * (p + 0.5 * h * q), v + h * (u + 0.5 * g * (p + h * (1 / 3) * q)), p + h * q, q
    )


@inline
def scale_matrix(matrix: InformationMatrix, factor: Real) -> InformationMatrix:
    """Multiply every coordinate by `factor`. The vector of the state needs the same factor."""
    s, a, b, c, d = matrix
    return InformationMatrix(factor * s, factor * a, factor * b, factor * c, factor * d)


@inline
def scale_vector(vector: InformationVector, factor: Real) -> InformationVector:
    u, v, p, q = vector
    return InformationVector(factor * u, factor * v, factor * p, factor * q)


@inline
def compute_determinant(left: InformationMatrix, right: InformationMatrix) -> Real:
    """det(J₁ + J₂)·s₁·s₂, for the states of two opposite sweeps at one point."""
    one_sided = left.d * right.s + left.s * right.d
    return one_sided + left.a * right.c + left.c * right.a + 2.0 * left.b * right.b


@inline
def compute_contribution(vector: InformationVector, opposite: InformationMatrix) -> Derivatives:
    """One sweep's term in f, f′, f″/φ and f‴/φ, multiplied by `compute_determinant`.

    f and f′ solve (J₁ + J₂)·θ = η₁ + η₂. The higher derivatives follow from the gradient of one
    side's quadratic, which is (−f‴, f″)/φ. Differences across a tiny gap would be rounding noise.
    """
    u, v, p, q = vector
    s, a, b, c, d = opposite
    return (
        s * p + c * u + b * v,
        s * q - b * u - a * v,
        d * v - b * p - c * q,
        d * u + a * p + b * q,
    )


@inline
def combine_sweeps(
    left_vector: InformationVector,
    left_matrix: InformationMatrix,
    right_vector: InformationVector,
    right_matrix: InformationMatrix,
) -> Derivatives:
    """The two-filter smoother: the sum of both sweeps' `compute_contribution`.

    The odd derivatives from the right change sign, because that sweep runs backwards.
    """
    left = compute_contribution(left_vector, right_matrix)
    right = compute_contribution(right_vector, left_matrix)
    return left[0] + right[0], left[1] - right[1], left[2] + right[2], left[3] - right[3]
