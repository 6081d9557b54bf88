"""Penalised least squares in cubic B-splines, by the banded equations (BᵀWB + lam·Ω)c = BᵀWy.

A spline with `size` coefficients has ``size + 4`` knots, whose ends are fourfold. Interval k runs
from ``knots[k + 3]`` to ``knots[k + 4]``, and only B-splines k to k + 3 are non-zero on it.
A symmetric matrix is stored flat as a band: entry (i, i + d) is at ``4*i + d``, for d up to 3.
"""

import math
from typing import Any, NamedTuple

from ..._runtime.jit import Floats, entry_point, inline, inner
from ..._runtime.lanes import Pointer, pointer

type BasisValues = tuple[float, float, float, float]
type Interval = tuple[tuple[float, ...], tuple[float, ...]]


class Problem(NamedTuple):
    """Rows with ascending t within the knots, and their normal equations in `size` B-splines."""

    t: Pointer
    y: Pointer
    w: Pointer
    row_count: int
    knots: Pointer
    size: int
    gram: Pointer  # BᵀWB
    penalty: Pointer  # Ω
    rhs: Pointer  # BᵀWy


class Solution(NamedTuple):
    """The results at one value of lam."""

    coef: Pointer
    inverse: Pointer  # The band of Σ = (gram + lam·penalty)⁻¹.
    fitted: Pointer
    leverage: Pointer
    reference: Pointer  # The coefficients behind `fitted`, followed by their Σw·residual².


@inline
def _get_interval(knots: Pointer, k: int) -> Interval:
    """The six knots about interval k, and the reciprocals of the spans that cover it."""
    a, b, c = knots[k + 1], knots[k + 2], knots[k + 3]
    d, e, f = knots[k + 4], knots[k + 5], knots[k + 6]
    inverse_spans = 1 / (d - c), 1 / (d - b), 1 / (e - c), 1 / (d - a), 1 / (e - b), 1 / (f - c)
    return (a, b, c, d, e, f), inverse_spans


@inline
def _evaluate_basis(interval: Interval, t: float, deriv: int) -> BasisValues:
    """The four B-splines at t, or a derivative up to the third, by de Boor's recurrence.

    Each step raises the degree by one, and the last `deriv` steps differentiate as well.
    """
    (a, b, c, d, e, f), inverse_spans = interval
    u = inverse_spans[0]
    p0, p1 = (-u, u) if deriv > 2 else ((d - t) * u, (t - c) * u)
    u, v = p0 * inverse_spans[1], p1 * inverse_spans[2]
    if deriv > 1:
        p0, p1, p2 = -2 * u, 2 * (u - v), 2 * v
    else:
        p0, p1, p2 = (d - t) * u, (t - b) * u + (e - t) * v, (t - c) * v
    u, v, w = p0 * inverse_spans[3], p1 * inverse_spans[4], p2 * inverse_spans[5]
    if deriv > 0:
        return -3 * u, 3 * (u - v), 3 * (v - w), 3 * w
    return (d - t) * u, (t - a) * u + (e - t) * v, (t - b) * v + (f - t) * w, (t - c) * w


@inline
def combine_coefficients(b: BasisValues, coef: Pointer, k: int) -> Any:
    """Σ bⱼ·coef[k + j], where the coefficients are numbers or lanes."""
    return b[0] * coef[k] + b[1] * coef[k + 1] + b[2] * coef[k + 2] + b[3] * coef[k + 3]


@inline
def compute_quadratic_form(b: BasisValues, band: Pointer, k: int) -> float:
    """bᵀSb, where S is the block whose first row is k."""
    (b0, b1, b2, b3), s = b, pointer(band, 4 * k)
    diagonal = b0 * b0 * s[0] + b1 * b1 * s[4] + b2 * b2 * s[8] + b3 * b3 * s[12]
    off_diagonal = b0 * (b1 * s[1] + b2 * s[2] + b3 * s[3]) + b1 * (b2 * s[5] + b3 * s[6])
    return diagonal + 2 * (off_diagonal + b2 * b3 * s[9])


@inline
def _add_outer_product(band: Pointer, k: int, scale: float, b: BasisValues) -> None:
    """Add scale·bbᵀ to the block whose first row is k."""
    for i in range(4):
        for j in range(i, 4):
            band[4 * (k + i) + j - i] += scale * b[i] * b[j]


@inner
def assemble_equations(problem: Problem) -> None:
    """Fill `gram` with BᵀWB and `rhs` with BᵀWy."""
    t, y, w, row_count, knots, size, gram, _, rhs = problem
    for i in range(size):
        rhs[i] = gram[4 * i] = gram[4 * i + 1] = gram[4 * i + 2] = gram[4 * i + 3] = 0.0
    i = 0
    for k in range(size - 3):
        interval = _get_interval(knots, k)
        while i < row_count and (t[i] < knots[k + 4] or k == size - 4):
            b = _evaluate_basis(interval, t[i], 0)
            _add_outer_product(gram, k, w[i], b)
            weighted = w[i] * y[i]
            for j in range(4):
                rhs[k + j] += weighted * b[j]
            i += 1


@inner
def assemble_penalty(knots: Pointer, size: int, one_third: float, penalty: Pointer) -> None:
    """Fill `penalty` with the band of ∫B″B″ᵀ, taking `one_third` for the value of ∫₀¹s² ds.

    B″ is linear on an interval of length h, with middle value μ and change δ, so that the
    interval adds h·[μμᵀ + (third − 1/4)·δδᵀ].
    """
    for i in range(4 * size):
        penalty[i] = 0.0
    for k in range(size - 3):
        interval, h = _get_interval(knots, k), knots[k + 4] - knots[k + 3]
        a, b = (
            _evaluate_basis(interval, knots[k + 3], 2),
            _evaluate_basis(interval, knots[k + 4], 2),
        )
        _add_outer_product(penalty, k, h / 4, (b[0] + a[0], b[1] + a[1], b[2] + a[2], b[3] + a[3]))
        change = b[0] - a[0], b[1] - a[1], b[2] - a[2], b[3] - a[3]
        _add_outer_product(penalty, k, h * (one_third - 0.25), change)


@inner
def solve_equations(problem: Problem, lam: Any, factor: Pointer, coef: Pointer) -> None:
    """Solve (gram + lam·penalty)·coef = rhs by Cholesky's method in the form LDLᵀ.

    `factor` receives the band of Lᵀ, with 1/D on its diagonal. `lam`, `factor` and `coef` hold
    numbers, or else lanes, for eight solves at once.
    """
    gram, penalty, rhs, size = problem.gram, problem.penalty, problem.rhs, problem.size
    # These are the pending Schur updates to the next three rows of the matrix (s) and of rhs (z).
    s00 = s01 = s02 = s11 = s12 = s22 = z0 = z1 = z2 = 0.0 * lam
    for i in range(size):
        a0 = gram[4 * i] + lam * penalty[4 * i] - s00
        a1 = gram[4 * i + 1] + lam * penalty[4 * i + 1] - s01
        a2 = gram[4 * i + 2] + lam * penalty[4 * i + 2] - s02
        a3 = gram[4 * i + 3] + lam * penalty[4 * i + 3]
        pivot, z = 1.0 / a0, rhs[i] - z0
        l1, l2, l3 = a1 * pivot, a2 * pivot, a3 * pivot
        s00, s01, s02 = s11 + l1 * a1, s12 + l1 * a2, l1 * a3
        s11, s12, s22 = s22 + l2 * a2, l2 * a3, l3 * a3
        z0, z1, z2 = z1 + l1 * z, z2 + l2 * z, l3 * z
        factor[4 * i], factor[4 * i + 1], factor[4 * i + 2], factor[4 * i + 3] = pivot, l1, l2, l3
        coef[i] = z * pivot
    c1 = c2 = c3 = 0.0 * lam
    for i in range(size - 1, -1, -1):
        c0 = coef[i] - factor[4 * i + 3] * c3 - factor[4 * i + 2] * c2 - factor[4 * i + 1] * c1
        coef[i], c1, c2, c3 = c0, c0, c1, c2


@inner
def invert_factor(factor: Pointer, gram: Pointer, size: int) -> float:
    """Replace the LDLᵀ factor by the band of the inverse Σ, and return df = tr(Σ·gram).

    LᵀΣ = D⁻¹L⁻¹ is lower triangular, so each row of Σ follows from the three below it.
    The result is NaN if rounding has left the matrix indefinite.
    """
    s11 = s12 = s13 = s22 = s23 = s33 = df = 0.0
    for i in range(size - 1, -1, -1):
        row, g = pointer(factor, 4 * i), pointer(gram, 4 * i)
        pivot, l1, l2, l3 = row[0], row[1], row[2], row[3]
        s01 = -(l3 * s13 + l2 * s12 + l1 * s11)
        s02 = -(l3 * s23 + l2 * s22 + l1 * s12)
        s03 = -(l3 * s33 + l2 * s23 + l1 * s13)
        s00 = pivot - l3 * s03 - l2 * s02 - l1 * s01
        row[0], row[1], row[2], row[3] = s00, s01, s02, s03
        df += s00 * g[0] + 2 * (s01 * g[1] + s02 * g[2] + s03 * g[3]) if pivot > 0 else math.nan
        s11, s12, s13, s22, s23, s33 = s00, s01, s02, s11, s12, s22
    return df


@inner
def fill_fitted_and_leverage(problem: Problem, solution: Solution) -> None:
    """Fill in the fitted value bᵀ·coef and the leverage w·bᵀΣb at each row."""
    t, _, w, row_count, knots, size, _, _, _ = problem
    coef, inverse, fitted, leverage, _ = solution
    i = 0
    for k in range(size - 3):
        interval = _get_interval(knots, k)
        while i < row_count and (t[i] < knots[k + 4] or k == size - 4):
            b = _evaluate_basis(interval, t[i], 0)
            fitted[i] = combine_coefficients(b, coef, k)
            leverage[i] = w[i] * compute_quadratic_form(b, inverse, k)
            i += 1


@inner
def evaluate_basis_at(knots: Pointer, size: int, t: float, deriv: int) -> tuple[int, BasisValues]:
    """The interval of t, and the weights of its coefficients in the spline's derivative there.

    A knot belongs to the interval on its right, if any. Outside, the spline follows its tangent.
    """
    k, count = 0, size - 3
    while count > 1:
        half = count >> 1
        k, count = k + half * (knots[k + half + 3] <= t), count - half
    interval, clipped_t = _get_interval(knots, k), min(max(t, knots[0]), knots[size])
    b = _evaluate_basis(interval, clipped_t, deriv)
    if deriv > 3 or (deriv > 1 and t != clipped_t):
        b = 0.0, 0.0, 0.0, 0.0
    elif deriv == 0 and t != clipped_t:
        slope, distance = _evaluate_basis(interval, clipped_t, 1), t - clipped_t
        b = (
            b[0] + distance * slope[0],
            b[1] + distance * slope[1],
            b[2] + distance * slope[2],
            b[3] + distance * slope[3],
        )
    return k, b


@entry_point
def evaluate_spline(knots: Floats, coef: Floats, deriv: int, t: Floats) -> None:
    """Replace each t by the spline's derivative there. NaN stays NaN."""
    for i in range(len(t)):
        if not math.isnan(t[i]):
            k, b = evaluate_basis_at(pointer(knots, 0), len(coef), t[i], deriv)
            t[i] = combine_coefficients(b, pointer(coef, 0), k)
