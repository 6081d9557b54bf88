"""The weighted least-squares problem at each evaluation point, and its rank-deficient cases.

With the Gram matrix G = Σ K w φφᵀ, the fitted value at z is φ(z)ᵀG⁻¹Σ K w y φ, and its precision is
1/(φ(z)ᵀG⁻¹φ(z)). Both come from an LDLᵀ factorisation of G.

A *system* for `size` basis functions φ is a matrix of lanes with `size` columns. Its rows hold:

=============  ======================================================================
0 … size − 1   the lower triangle of the Gram matrix, Σ K w φₐ φ_b
size           the right-hand side, Σ K w y φ_b
size + 1       the evaluation row: φ_b(z), or its derivative
size + 2       the magnitude of the terms in each diagonal entry, which scales its error
=============  ======================================================================
"""

from typing import NamedTuple

import numpy as np

from ...._runtime.jit import inline, inner
from ...._runtime.lanes import (
    Lanes,
    Pointer,
    any_of,
    maximum,
    minimum,
    pointer,
    splat,
    stack_lanes,
    where,
)
from .unique_x import Segment

MAX_DEGREE = 5
MAX_SIZE = MAX_DEGREE + 1
MAX_MOMENTS = 3 * MAX_SIZE
MAX_SYSTEM_LENGTH = MAX_SIZE * (MAX_SIZE + 3)

_RANK_TOLERANCE = 1e-12  # A pivot below this fraction of its terms is rounding error.
_MAX_CANCELLATION = 1e4  # A pivot this many times smaller than its terms has lost four digits.
_MIN_RELATIVE_VARIANCE = 1e-18  # x that spreads over under 1e-9 of the window counts as one value.
_MAX_ERROR_GROWTH = 3e4  # This keeps the relative error of a fit near 1e-11.


class Basis(NamedTuple):
    """φₖ(x) = Π_{j<k} (x − nodeⱼ); if `orthogonal`, less Σ_{j<k} factors[k·size + j]·φⱼ(x)."""

    nodes: Pointer
    factors: Pointer
    orthogonal: bool


class LocalSolution(NamedTuple):
    """The fit at eight evaluation points."""

    value: Lanes  # NaN if the window is empty
    precision: Lanes  # 1/(φᵀG⁻¹φ); 0 where a row at z would raise the degree of the fit
    used_size: Lanes  # the number of basis functions in the value
    error_growth: Lanes  # the factor by which the solve may have amplified errors in the sums


@inline
def _eliminate_function(system: Pointer, size: int, k: int, inverse_pivot: Lanes) -> None:
    """Eliminate basis function k from the later rows of a system."""
    for a in range(k + 1, size + 2):
        factor = system[a * size + k] * inverse_pivot
        for b in range(k + 1, min(a + 1, size)):
            system[a * size + b] -= factor * system[b * size + k]


@inline
def solve_local_system(
    system: Pointer, size: int, predictor_count: int, scale: Lanes
) -> LocalSolution:
    """Factor G = LDLᵀ in place, and accumulate value = Σₖ (L⁻¹φ)ₖ·(L⁻¹b)ₖ/Dₖ on the way.

    Basis functions come in order of degree. `scale` is the window's width in the units of φ. A
    function that the data do not determine is skipped. If the value depends on that function, the
    fit falls back to the degree before. On return, the diagonal holds 1/D, the entries below it
    hold LD, and the next two rows hold L⁻¹b and L⁻¹φ.
    """
    rhs, evaluation, magnitudes = size * size, (size + 1) * size, (size + 2) * size
    weight_sum = system[0]
    value, used_size = splat(np.nan), splat(0.0)
    partial_value = variance = error_growth = spread_threshold = splat(0.0)
    min_pivot, is_truncated = splat(np.inf), weight_sum < 0.0
    for k in range(size):
        # Decide whether the data determine function k, and if not, whether the value needs it.
        pivot, phi = system[k * size + k], system[evaluation + k]
        threshold = maximum(_RANK_TOLERANCE * system[magnitudes + k], spread_threshold)
        is_determined = pivot > threshold
        is_truncated |= ~is_determined & (phi * phi * weight_sum >= 1e4 * threshold) & (phi != 0.0)
        if k == 0:
            is_truncated = ~is_determined

        # Add its term to the fit.
        inverse = where(is_determined, 1.0 / pivot, 0.0)
        system[k * size + k] = inverse
        partial_value += phi * inverse * system[rhs + k]
        variance += phi * inverse * phi
        error_growth = where(
            is_determined, maximum(error_growth, system[magnitudes + k] * inverse), np.inf
        )
        min_pivot = where(is_determined, minimum(min_pivot, pivot), min_pivot)

        # Accept the partial value whenever a degree is complete.
        if predictor_count == 1 or k == 0 or k == predictor_count or k == size - 1:
            value = where(is_truncated, value, partial_value)
            used_size = where(is_truncated, used_size, k + 1)
            unscaled = where(
                min_pivot < np.inf, _MIN_RELATIVE_VARIANCE * min_pivot, spread_threshold
            )
            spread_threshold = unscaled * scale * scale
            min_pivot = splat(np.inf)

        _eliminate_function(system, size, k, inverse)
    # Extrapolation amplifies errors too.
    error_growth = maximum(error_growth, system[magnitudes] * variance)
    return LocalSolution(value, where(is_truncated, 0.0, 1.0 / variance), used_size, error_growth)


@inline
def clear_system(system: Pointer, size: int) -> None:
    """Set the Gram matrix and the right-hand side to zero."""
    for i in range((size + 1) * size):
        system[i] = splat(0.0)


@inline
def record_term_magnitudes(system: Pointer, size: int, basis: Basis, rounding: float) -> None:
    """Record the magnitude of the terms in each diagonal entry, before a solve.

    Orthogonalising a linearly dependent function leaves a fraction `rounding` of its magnitude.
    """
    magnitudes = pointer(system, (size + 2) * size)
    for k in range(size):
        remainder = rounding * magnitudes[k] if basis.orthogonal else splat(0.0)
        magnitudes[k] = system[k * size + k] + remainder


@inline
def orthogonalise_if_ill_conditioned(solved: Pointer, size: int, basis: Basis) -> bool:
    """If a first solve lost four digits in a pivot, set `basis.factors` to L and return True.

    Normal equations square the condition number, which is large where weights fall steeply or
    functions are nearly dependent. The basis L⁻¹φ is still close to orthogonal, and a second sum
    in it is as accurate as a QR factorisation. The evaluation row is already in that basis.
    """
    is_ill_conditioned = False
    for k in range(1, 1 if basis.orthogonal else size):
        inverse, magnitude = solved[k * size + k], solved[(size + 2) * size + k]
        is_ill_conditioned |= any_of(
            (magnitude * inverse > _MAX_CANCELLATION) | ((inverse == 0.0) & (magnitude > 0.0))
        )
    for a in range(size if is_ill_conditioned else 0):
        for k in range(a):
            basis.factors[a * size + k] = solved[a * size + k] * solved[k * size + k]
    return is_ill_conditioned


@inline
def back_substitute(solved: Pointer, size: int, used_size: Lanes, row: Pointer) -> None:
    """Turn `row` from L⁻¹v into G⁻¹v in place, within the first `used_size` basis functions."""
    for k in range(size - 1, -1, -1):
        remainder = row[k]
        for b in range(k + 1, size):
            remainder -= solved[b * size + k] * row[b]
        row[k] = where(used_size > k, remainder * solved[k * size + k], 0.0)


@inner
def compute_sandwich_variance(solved: Pointer, meat: Pointer, size: int, used_size: Lanes) -> Lanes:
    """Return the variance aᵀMa of a fitted value, where a = G⁻¹φ replaces the evaluation row.

    `meat` is a system whose Gram matrix is M = Σ K² w² σ² φφᵀ.
    """
    a = pointer(solved, (size + 1) * size)
    back_substitute(solved, size, used_size, a)
    variance = splat(0.0)
    for k in range(size - 1, -1, -1):
        off_diagonal = splat(0.0)
        for b in range(k + 1, size):
            off_diagonal += meat[b * size + k] * a[b]
        variance += a[k] * (a[k] * meat[k * size + k] + 2.0 * off_diagonal)
    return where(used_size > 0.0, maximum(variance, 0.0), np.nan)


@inline
def fill_evaluation_row(
    system: Pointer, size: int, offsets: Pointer, deriv: int, scale: Lanes
) -> None:
    """Evaluate the basis at z, where φₖ(x) = Π_{j<k} (x − nodeⱼ) and offsets[j] = z − nodeⱼ.

    A derivative is per unit of `scale`, so that the rank test does not depend on the units of x.
    """
    row = (size + 1) * size
    system[row] = splat(1.0)
    for k in range(1, size):
        system[row + k] = system[row + k - 1] * offsets[k - 1]
    # By Leibniz's rule, φₖ⁽ᵐ⁾ = φₖ₋₁⁽ᵐ⁾·offsets[k − 1] + m·φₖ₋₁⁽ᵐ⁻¹⁾.
    for order in range(1, deriv + 1):
        lower_order = system[row]
        system[row] = splat(0.0)
        for k in range(1, size):
            derivative = system[row + k - 1] * offsets[k - 1] + lower_order * scale * order
            lower_order = system[row + k]
            system[row + k] = derivative


@inner
def solve_in_one_predictor(system: Pointer, size: int, scale: Lanes) -> LocalSolution:
    """Call `solve_local_system`, with the loops of the common sizes unrolled."""
    if size == 1:
        return solve_local_system(system, 1, 1, scale)
    if size == 2:
        return solve_local_system(system, 2, 1, scale)
    return solve_local_system(system, size, 1, scale)


@inline
def _accumulate_moments(
    system: Pointer, size: int, kernel: Pointer, segment: Segment, basis: Basis, orthogonal: bool
) -> None:
    # These local copies stay in registers when `size` is a constant.
    sums, nodes, phi = stack_lanes(MAX_SYSTEM_LENGTH), stack_lanes(MAX_SIZE), stack_lanes(MAX_SIZE)
    for i in range((size + 1) * size):
        sums[i] = system[i]
    for a in range(size - 1):
        nodes[a] = basis.nodes[a] - segment.origin
    for j in range(segment.size):
        kw, kwy = kernel[j] * segment.w[j], kernel[j] * segment.wy[j]
        product = splat(1.0)
        for a in range(size):
            if a:
                product *= segment.x[j] - nodes[a - 1]
            phi[a] = product
            for b in range(a if orthogonal else 0):
                phi[a] -= basis.factors[a * size + b] * phi[b]
            sums[size * size + a] += kwy * phi[a]
            for b in range(a + 1):
                sums[a * size + b] += kw * phi[b] * phi[a]
    for i in range((size + 1) * size):
        system[i] = sums[i]


@inline
def add_segment(
    system: Pointer, size: int, kernel: Pointer, segment: Segment, basis: Basis
) -> None:
    """Add Σ K w φφᵀ and Σ K wy φ over a segment to a system. `kernel` holds the values of K."""
    if size > 3 or basis.orthogonal:
        _accumulate_moments(system, size, kernel, segment, basis, basis.orthogonal)
    elif size == 3:
        _accumulate_moments(system, 3, kernel, segment, basis, orthogonal=False)
    elif size == 2:
        _accumulate_moments(system, 2, kernel, segment, basis, orthogonal=False)
    else:
        _accumulate_moments(system, 1, kernel, segment, basis, orthogonal=False)


@inline
def fill_system(system: Pointer, size: int, moments: Pointer) -> None:
    """Fill a system from 2·size − 1 moments Σ K w vᵏ, followed by `size` moments Σ K wy vᵏ."""
    for a in range(size):
        system[size * size + a] = moments[2 * size - 1 + a]
        for b in range(size):
            system[a * size + b] = moments[a + b]


@inline
def add_moment_terms(
    moments: Pointer, size: int, kernel: Lanes, v: Lanes, w: Lanes | float, wy: Lanes | float
) -> None:
    """Add K·w·vᵏ and K·wy·vᵏ to the moments of `fill_system`."""
    for m in range(2 * size - 1):
        moments[m] += kernel * w
        if m < size:
            moments[2 * size - 1 + m] += kernel * wy
        kernel *= v


@inline
def solve_moments(
    moments: Pointer, size: int, magnitudes: Pointer, v: Lanes, deriv: int, scale: Lanes
) -> tuple[Lanes, Lanes]:
    """Return the fit at v from the moments of `fill_system`, and its precision.

    `magnitudes` holds the magnitude of the terms in each diagonal entry of the Gram matrix. This is
    `solve_local_system` without its rank-deficient cases, which give NaN as inaccurate ones do.
    """
    system, offsets = stack_lanes(MAX_SYSTEM_LENGTH), stack_lanes(MAX_SIZE)
    fill_system(system, size, moments)
    for k in range(size):
        offsets[k] = v
    fill_evaluation_row(system, size, offsets, deriv, scale)
    limit = _get_max_error_growth(size)
    value = variance = error_growth = spread_magnitude = splat(0.0)
    for k in range(size):
        pivot, phi = system[k * size + k], system[(size + 1) * size + k]
        inverse = 1.0 / maximum(pivot, 0.0)
        value += phi * inverse * system[size * size + k]
        variance += phi * inverse * phi
        error_growth += (magnitudes[k] + spread_magnitude) * inverse
        spread_magnitude = limit * _MIN_RELATIVE_VARIANCE * pivot * scale * scale
        _eliminate_function(system, size, k, inverse)
    error_growth = maximum(magnitudes[0] * variance, error_growth)
    return where(error_growth < limit, value, np.nan), 1.0 / variance


@inline
def _get_max_error_growth(size: int) -> float:
    """The limit is ten times larger for each degree above 2."""
    limit = _MAX_ERROR_GROWTH
    for _ in range(3, size):
        limit *= 10.0
    return limit


@inline
def mask_inaccurate(solution: LocalSolution, size: int) -> Lanes:
    """Return the value, or NaN where its relative error may exceed about 1e-11."""
    return where(solution.error_growth < _get_max_error_growth(size), solution.value, np.nan)
