"""Dense periodic smoothers, as oracles. This module never imports fastsmooth."""

import mpmath
import numpy as np

from .naive import compute_smoother_matrix

_CYCLES = np.arange(-12, 13)


def compute_tiled_weights(x, w, z, period, bandwidth, kernel="gaussian", degree=1, deriv=0):
    """The matrix from y to the local polynomial at z, with every row copied into 25 periods."""
    tiled_x = (x % period + period * _CYCLES[:, None]).ravel()
    tiled = compute_smoother_matrix(
        tiled_x, np.tile(w, len(_CYCLES)), z % period, bandwidth, kernel, degree, deriv
    )
    return tiled.reshape(len(z), len(_CYCLES), -1).sum(axis=1)


def compute_tiled_radii(x, z, period, span):
    """LOESS's radius at each z."""
    distances = np.abs((x % period + period * _CYCLES[:, None]).ravel() - z[:, None] % period)
    return np.sort(distances, axis=1)[:, int(span * len(x) + 1e-5) - 1]


def compute_spline_weights(x, w, z, period, lam, process_variance=None):
    """The (4, m, n) weights of y in the periodic spline and its derivatives at z, in 60 digits.

    The unknowns are the value and the slope at each knot, with a Hermite cubic between them. The
    penalty is lam/process_variance[k] after the k-th knot, in order of phase.
    """
    knots, knot_indices = np.unique(x % period, return_inverse=True)
    count = len(knots)
    with mpmath.workdps(60):
        ends = [*map(mpmath.mpf, knots), mpmath.mpf(knots[0]) + period]
        system, rhs = mpmath.zeros(2 * count), mpmath.zeros(2 * count, len(x))
        for i, k in enumerate(knot_indices.tolist()):
            system[2 * k, 2 * k] += w[i]
            rhs[2 * k, i] = w[i]

        def build_cubic(k):
            """The length of gap k, and the matrix from the unknowns to its cubic's coefficients."""
            h, cubic = ends[k + 1] - ends[k], mpmath.zeros(4, 2 * count)
            table = [[1, 0, 0, 0], [0, 1, 0, 0]]
            table += [[-3 / h**2, -2 / h, 3 / h**2, -1 / h], [2 / h**3, h**-2, -2 / h**3, h**-2]]
            for a, b in np.ndindex(4, 4):
                cubic[a, (2 * k + b) % (2 * count)] = table[a][b]
            return h, cubic

        for k in range(count):
            h, cubic = build_cubic(k)
            roughness = mpmath.matrix([[4 * h, 6 * h**2], [6 * h**2, 12 * h**3]])
            system += (
                cubic[2:, :].T
                * (roughness * cubic[2:, :])
                * lam
                / (1 if process_variance is None else process_variance[k])
            )
        solution, result = system**-1 * rhs, []
        for point in z % period:
            k = (int(knots.searchsorted(point, "right")) - 1) % count
            t = (mpmath.mpf(point) - ends[k]) % period
            powers = [[1, t, t**2, t**3], [0, 1, 2 * t, 3 * t**2], [0, 0, 2, 6 * t], [0, 0, 0, 6]]
            result.append((mpmath.matrix(powers) * (build_cubic(k)[1] * solution)).tolist())
    return np.array(result, float).transpose(1, 0, 2)
