"""The smoothing spline by Reinsch's equations, with enough digits to offset their conditioning."""

from bisect import bisect_right
from decimal import Decimal, localcontext

import numpy as np

DIGITS = 100


def _solve_pentadiagonal(bands, rhs):
    """Gaussian elimination on a symmetric system, given as the diagonal and two upper bands."""
    count = len(rhs)
    bands, rhs = [*bands, [0] * 3, [0] * 3], [*rhs, 0, 0]
    for i in range(count):
        pivot, first_band, second_band = bands[i]
        bands[i + 1][0] -= first_band * first_band / pivot
        bands[i + 1][1] -= first_band * second_band / pivot
        bands[i + 2][0] -= second_band * second_band / pivot
        rhs[i + 1] -= first_band * rhs[i] / pivot
        rhs[i + 2] -= second_band * rhs[i] / pivot
    rhs[count:] = 0, 0
    for i in reversed(range(count)):
        pivot, first_band, second_band = bands[i]
        rhs[i] = (rhs[i] - first_band * rhs[i + 1] - second_band * rhs[i + 2]) / pivot
    return rhs[:count]


def _pool_ties(x, y, w):
    """The distinct x, with the weighted mean and the total weight of the rows at each."""
    totals = {}
    for row in zip(x, y, w, strict=True):
        knot, value, weight = (Decimal(float(number)) for number in row)
        previous = totals.get(knot, (0, 0))
        totals[knot] = previous[0] + weight * value, previous[1] + weight
    knots = sorted(totals)
    return knots, [totals[t][0] / totals[t][1] for t in knots], [totals[t][1] for t in knots]


def solve_exact_spline(x, y, lam, points, w=None):
    """The value and three derivatives, as a (4, m) array. The third is continuous to the right."""
    with localcontext(prec=DIGITS):
        t, y, w = _pool_ties(x, y, np.ones(len(x)) if w is None else w)
        n, variances = len(t), [Decimal(float(lam)) / weight for weight in w]
        h = [t[i + 1] - t[i] for i in range(n - 1)]
        r = [1 / gap for gap in h] + [0]
        # (R + lam·QᵀW⁻¹Q)·f″ = Qᵀy at the inner knots, where Q takes second divided differences.
        bands, rhs = [], []
        for i in range(1, n - 1):
            a, b, c = r[i - 1], -r[i - 1] - r[i], r[i]
            diagonal = a * a * variances[i - 1] + b * b * variances[i] + c * c * variances[i + 1]
            first_band = c * (b * variances[i] - (c + r[i + 1]) * variances[i + 1])
            second_band = c * r[i + 1] * variances[i + 1]
            bands.append([(h[i - 1] + h[i]) / 3 + diagonal, h[i] / 6 + first_band, second_band])
            rhs.append(a * y[i - 1] + b * y[i] + c * y[i + 1])
        second_derivative = [0, *_solve_pentadiagonal(bands, rhs), 0]
        third_derivative = [
            (second_derivative[i + 1] - second_derivative[i]) * r[i] for i in range(n - 1)
        ] + [0]
        f = [
            y[i] - variances[i] * (third_derivative[i] - third_derivative[i - 1]) for i in range(n)
        ]

        table = []
        for z in (Decimal(float(point)) for point in points):
            clipped = min(max(z, t[0]), t[-1])
            i = min(bisect_right(t, clipped), n - 1) - 1
            d, slope = (
                clipped - t[i],
                (f[i + 1] - f[i]) * r[i]
                - h[i] * (2 * second_derivative[i] + second_derivative[i + 1]) / 6,
            )
            value = f[i] + d * (
                slope + d * (second_derivative[i] + d * third_derivative[i] / 3) / 2
            )
            slope += d * (second_derivative[i] + d * third_derivative[i] / 2)
            third = third_derivative[i] if t[0] <= z < t[-1] else 0
            table.append(
                [
                    value + (z - clipped) * slope,
                    slope,
                    second_derivative[i] + d * third_derivative[i],
                    third,
                ]
            )
        return np.array(table, dtype=float).T


def compute_exact_weights(x, lam, points, w=None):
    """The (4, m, n) weight of each y in the value and the derivatives at each point."""
    return np.stack(
        [solve_exact_spline(x, unit, lam, points, w) for unit in np.eye(len(x))], axis=-1
    )
