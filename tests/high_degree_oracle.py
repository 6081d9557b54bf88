"""The natural smoothing spline of any odd degree, by a dense solve with many digits.

With m = (degree + 1)/2, the spline is a polynomial of degree m − 1 plus Σ cᵢ·|x − xᵢ|^degree, where
c is orthogonal to such polynomials. The jump in its top derivative at xᵢ is (−1)ᵐ·wᵢ·residual/lam.
"""

from math import factorial, perm

import mpmath
import numpy as np

DIGITS = 150


def solve_dense_spline(x, y, w, lam, degree, points):
    """Return the derivatives of orders 0 to `degree`, continuous to the right, at `points`."""
    order = (degree + 1) // 2
    with mpmath.workdps(DIGITS):
        totals = {}
        for knot, value, weight in zip(x, y, w, strict=True):
            y_sum, weight_sum = totals.get(knot, (0, 0))
            weight = mpmath.mpf(float(weight))
            totals[knot] = y_sum + weight * float(value), weight_sum + weight
        knots = [mpmath.mpf(float(knot)) for knot in totals]
        count = len(knots)
        matrix, rhs = mpmath.zeros(count + order), mpmath.zeros(count + order, 1)
        for i, (y_sum, weight_sum) in enumerate(totals.values()):
            rhs[i] = y_sum / weight_sum
            for j in range(count):
                matrix[i, j] = abs(knots[i] - knots[j]) ** degree
            matrix[i, i] = (-1) ** order * 2 * factorial(degree) * mpmath.mpf(lam) / weight_sum
            for k in range(order):
                matrix[i, count + k] = matrix[count + k, i] = knots[i] ** k
        solution = list(mpmath.lu_solve(matrix, rhs))

        def evaluate(z, deriv):
            radial = sum(
                c * (z - knot) ** (degree - deriv) * (1 if z >= knot else -1)
                for c, knot in zip(solution, knots, strict=False)
            )
            polynomial = sum(
                solution[count + k] * perm(k, deriv) * z ** (k - deriv) for k in range(deriv, order)
            )
            return float(perm(degree, deriv) * radial + polynomial)

        points = [mpmath.mpf(float(z)) for z in points]
        return np.array([[evaluate(z, deriv) for z in points] for deriv in range(degree + 1)])
