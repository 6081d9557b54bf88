"""A Gaussian local polynomial on a circle, so wide that a window covers many cycles.

With u = (xᵢ + m·period − z)/h for row i in cycle m, the fit at z needs the moments

    M[k] = sum(w[i] * exp(-u**2 / 2) * u**k for i in rows for m in integers)

and the same with w·y. Write θ = 2πx/period and s = 2πh/period. By Poisson's summation formula,

    M[k] ∝ Σⱼ Heₖ(js)·exp(−j²s²/2)·(−i)ᵏ·Cⱼ·exp(−ijθ(z)),   Cⱼ = Σᵢ wᵢ·exp(ijθᵢ),

where He are the Hermite polynomials. The harmonics C serve every bandwidth, and few are needed.
A row's periodic images add the same moments to its fit at any x, so one subtraction leaves it out.
"""

import math
from typing import NamedTuple

from ...._runtime.jit import Floats, Ints, entry_point, inline, inner
from ...._runtime.lanes import (
    WIDTH,
    Lanes,
    Pointer,
    get_lane,
    lane_indices,
    load_where,
    pointer,
    reduce_sum,
    splat,
    stack_floats,
    stack_lanes,
    where,
)
from ...._select.leave_one_out import (
    SUM_COUNT,
    ScoreTerms,
    add_lane_totals,
    add_terms,
    make_zero_terms,
)
from .solve import MAX_MOMENTS, MAX_SIZE

# Below this bandwidth, in periods, a row's nearest periodic image has a weight under 3e-18.
MIN_FOURIER_BANDWIDTH = 1 / 9
_MAX_FREQUENCY = 11.2  # At this value of js, the Gaussian's tenth moment has fallen to 1e-16.
HARMONIC_COUNT = 17  # This many include `_MAX_FREQUENCY` at `MIN_FOURIER_BANDWIDTH`.
_RANK_TOLERANCE = 1e-13  # A pivot below this fraction of its mean over the circle is rounding.
_MAX_GAINS = (2 * MAX_SIZE - 1) * HARMONIC_COUNT
_MAX_FACTORS = MAX_SIZE * MAX_SIZE
_CURVE_STRIDE = 4 * HARMONIC_COUNT  # the real and imaginary parts, for w and for wy


class Angles(NamedTuple):
    """Curve c's rows or points are ``bounds[c]:bounds[c + 1]``."""

    cos: Floats
    sin: Floats
    bounds: Ints


class Spectrum(NamedTuple):
    """One curve at one bandwidth."""

    w: Pointer  # the real and imaginary parts of each harmonic
    wy: Pointer
    gains: Pointer  # at [k, j], the real factor of harmonic j in moment k
    term_count: int  # the number of harmonics that are not negligible
    size: int  # the degree, plus 1


@entry_point
def fill_harmonics(rows: Angles, values: Floats, out: Floats) -> None:
    """Set ``out[c, j]`` to Σ values·exp(ijθ), as (real, imaginary), for j < 2·HARMONIC_COUNT."""
    sums, count = stack_lanes(_CURVE_STRIDE), out.shape[1]
    for c in range(len(out)):
        stop = rows.bounds[c + 1]
        for j in range(2 * count):
            sums[j] = splat(0.0)
        for i in range(rows.bounds[c], stop, WIDTH):
            cos, sin = _load_padded(rows.cos, i, stop), _load_padded(rows.sin, i, stop)
            real, imaginary = _load_padded(values, i, stop), splat(0.0)
            for j in range(count):
                sums[2 * j] += real
                sums[2 * j + 1] += imaginary
                real, imaginary = real * cos - imaginary * sin, real * sin + imaginary * cos
        for j in range(count):
            out[c, j, 0], out[c, j, 1] = reduce_sum(sums[2 * j]), reduce_sum(sums[2 * j + 1])


@inline
def _load_padded(values: Floats, i: int, stop: int) -> Lanes:
    return load_where(lane_indices() < stop - i, values, i, 0.0)


@inner
def _make_spectrum(harmonics: Floats, c: int, width: float, size: int, gains: Pointer) -> Spectrum:
    """Fill in gains[k, j] = ±Heₖ(js)·exp(−j²s²/2), for a bandwidth of `width` periods.

    `harmonics` has shape (curves, 2, HARMONIC_COUNT, 2). Gains with j > 0 are doubled, to count −j.
    """
    s = 2 * math.pi * width
    term_count = min(int(_MAX_FREQUENCY / s) + 1, HARMONIC_COUNT)
    for j in range(term_count):
        previous, current = 0.0, math.exp(-0.5 * (j * s) * (j * s)) * (2.0 if j else 1.0)
        for k in range(2 * size - 1):
            gains[k * HARMONIC_COUNT + j] = -current if k & 2 else current
            previous, current = current, j * s * current - k * previous
    w = pointer(harmonics, c * _CURVE_STRIDE)
    return Spectrum(w, pointer(w, 2 * HARMONIC_COUNT), gains, term_count, size)


@inline
def _sum_fourier_series(
    spectrum: Spectrum, parts: Pointer, count: int, cos: Lanes, sin: Lanes, out: Pointer
) -> None:
    """Compute the first `count` moments at eight points, from the harmonics of w or of wy."""
    for k in range(count):
        out[k] = splat(parts[0] * spectrum.gains[k * HARMONIC_COUNT])
    cos_j, sin_j = cos, sin
    for j in range(1, spectrum.term_count):
        real = parts[2 * j] * cos_j + parts[2 * j + 1] * sin_j
        imaginary = parts[2 * j + 1] * cos_j - parts[2 * j] * sin_j
        for k in range(count):
            out[k] += spectrum.gains[k * HARMONIC_COUNT + j] * (imaginary if k & 1 else real)
        cos_j, sin_j = cos_j * cos - sin_j * sin, cos_j * sin + sin_j * cos


@inner
def _compute_moments(spectrum: Spectrum, angles: Angles, i: int, stop: int, out: Pointer) -> None:
    """Compute the moments of `solve.fill_system` at the eight angles from index i on."""
    cos, sin = _load_padded(angles.cos, i, stop), _load_padded(angles.sin, i, stop)
    w_count = 2 * spectrum.size - 1
    _sum_fourier_series(spectrum, spectrum.w, w_count, cos, sin, out)
    _sum_fourier_series(spectrum, spectrum.wy, spectrum.size, cos, sin, pointer(out, w_count))


@inner
def _solve_coefficient(spectrum: Spectrum, moments: Pointer, deriv: int, row: Pointer) -> Lanes:
    """Return the coefficient of ``u**deriv``, at the highest determined degree.

    `row` receives row `deriv` of the inverse Gram matrix, which comes from its LDLᵀ factorisation.
    """
    size, factors, inverses = spectrum.size, stack_lanes(_MAX_FACTORS), stack_lanes(MAX_SIZE)
    for a in range(size):
        row[a] = splat(1.0 if a == deriv else 0.0)
        for b in range(a + 1):
            remainder = moments[a + b]
            for k in range(b):
                remainder -= factors[a * size + k] * factors[b * size + k] * inverses[k]
            factors[a * size + b] = remainder
            if b < a:
                row[a] -= remainder * row[b]
        pivot, mean = factors[a * size + a], spectrum.w[0] * spectrum.gains[2 * a * HARMONIC_COUNT]
        inverses[a] = where(pivot > _RANK_TOLERANCE * mean, 1.0 / pivot, 0.0)
        if a:
            inverses[a] = where(inverses[a - 1] > 0.0, inverses[a], 0.0)
        row[a] *= inverses[a]
    coefficient = splat(0.0)
    for a in range(size - 1, -1, -1):
        for b in range(a + 1, size):
            row[a] -= factors[b * size + a] * inverses[a] * row[b]
        coefficient += row[a] * moments[2 * size - 1 + a]
    return coefficient


@entry_point
def fit_rows(
    start: int, stop: int, step: int, rows: Angles, y: Floats, w: Floats, harmonics: Floats,
    widths: Floats, degree: int, sums: Floats, table: Floats,
) -> None:  # fmt: skip
    """Add to the score sums for (curves, m) `widths`, and skip those that are NaN.

    Unless `table` is empty, its rows receive the fields of `RowResults`.
    """
    gains, self_moments, size = stack_floats(_MAX_GAINS), stack_floats(MAX_MOMENTS), degree + 1
    moments, row = stack_lanes(MAX_MOMENTS), stack_lanes(MAX_SIZE)
    for task in range(start, stop, step):
        c, width = task // widths.shape[1], pointer(widths, task)[0]
        if math.isnan(width):
            continue
        spectrum, end = _make_spectrum(harmonics, c, width, size, gains), rows.bounds[c + 1]
        # A row of unit weight and its periodic images add these moments to its own fit.
        for k in range(2 * size - 1):
            self_moments[k] = 0.0
            for j in range(0 if k & 1 else spectrum.term_count):
                self_moments[k] += gains[k * HARMONIC_COUNT + j]
        totals = make_zero_terms()
        for i in range(rows.bounds[c], end, WIDTH):
            value, weight = _load_padded(y, i, end), _load_padded(w, i, end)
            _compute_moments(spectrum, rows, i, end, moments)
            residual, leverage = value - _solve_coefficient(spectrum, moments, 0, row), splat(0.0)

            # Leave the row out, and solve again.
            for k in range(2 * size - 1):
                own_moment = weight * self_moments[k]
                moments[k] -= own_moment
                if k < size:
                    moments[2 * size - 1 + k] -= own_moment * value
                    leverage += own_moment * row[k]
            error = value - _solve_coefficient(spectrum, moments, 0, row)

            loo, squares = weight * error * error, weight * residual * residual
            residual_df = where(weight > 0.0, 1.0 - leverage, 0.0)
            totals = add_terms(totals, ScoreTerms(loo, squares, leverage, residual_df))
            for j in range(min(WIDTH, end - i) if table.size else 0):
                out, stride = pointer(table, i + j), table.shape[1]
                out[0], out[3 * stride] = get_lane(residual, j), get_lane(error, j)
                out[stride], out[2 * stride] = get_lane(leverage, j), 1.0 - get_lane(leverage, j)
        add_lane_totals(pointer(sums, task * SUM_COUNT), totals)


@entry_point
def fit_points(
    points: Angles, harmonics: Floats, widths: Floats, degree: int, deriv: int, out: Floats
) -> None:
    """Compute the coefficient of ``u**deriv`` at the points of curves whose width is not NaN."""
    gains, size = stack_floats(_MAX_GAINS), degree + 1
    moments, row = stack_lanes(MAX_MOMENTS), stack_lanes(MAX_SIZE)
    for c in range(len(widths)):
        if math.isnan(widths[c]):
            continue
        spectrum, end = _make_spectrum(harmonics, c, widths[c], size, gains), points.bounds[c + 1]
        for i in range(points.bounds[c], end, WIDTH):
            _compute_moments(spectrum, points, i, end, moments)
            value = _solve_coefficient(spectrum, moments, deriv, row)
            for j in range(min(WIDTH, end - i)):
                out[i + j] = get_lane(value, j)
