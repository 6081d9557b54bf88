"""Dense textbook formulas, as oracles. This module never imports fastsmooth."""

import math

import mpmath
import numpy as np

KERNELS = {
    "gaussian": lambda u: np.exp(-u * u / 2),
    "uniform": lambda u: 1.0 * (abs(u) <= 1),
    "triangular": lambda u: np.maximum(1 - abs(u), 0),
    "epanechnikov": lambda u: np.maximum(1 - u * u, 0),
    "biweight": lambda u: np.maximum(1 - u * u, 0) ** 2,
    "triweight": lambda u: np.maximum(1 - u * u, 0) ** 3,
    "tricube": lambda u: np.maximum(1 - abs(u) ** 3, 0) ** 3,
}


def compute_smoother_matrix(x, w, z, bandwidth, kernel="gaussian", degree=1, deriv=0):
    """Return the matrix that maps y to the local polynomial at z. `bandwidth` may vary with z."""
    matrix = np.full((len(z), len(x)), np.nan)
    for i, (point, h) in enumerate(zip(z, np.broadcast_to(bandwidth, len(z)), strict=True)):
        u = (x - point) / h
        sqrt_weights = np.sqrt(w * KERNELS[kernel](u))
        size = min(degree + 1, len(np.unique(x[sqrt_weights > 0])))
        if size:
            q, r = np.linalg.qr(sqrt_weights[:, None] * u[:, None] ** np.arange(size))
            rows = np.linalg.solve(r, q.T) * sqrt_weights
            matrix[i] = rows[deriv] * math.factorial(deriv) / h**deriv if deriv < size else 0
    return matrix


def compute_loo_predictions(x, y, w, bandwidth, kernel="gaussian", degree=1):
    """Return each row's leave-one-out prediction, from a refit without that row."""
    radii = np.broadcast_to(bandwidth, len(x))
    predictions = np.empty(len(x))
    for i, radius in enumerate(radii):
        other_weights = w * (np.arange(len(x)) != i)
        predictions[i] = (
            compute_smoother_matrix(x, other_weights, x[[i]], radius, kernel, degree)[0] @ y
        )
    return predictions


def fit_high_precision(x, y, w, z, bandwidth, degree):
    """Fit a Gaussian local polynomial at one point, in 150-digit arithmetic."""
    with mpmath.workdps(150):
        u = [(mpmath.mpf(v) - mpmath.mpf(z)) / bandwidth for v in x]
        k = [wi * mpmath.exp(-(ui**2) / 2) for wi, ui in zip(w, u, strict=True)]
        powers = range(degree + 1)
        moments = [mpmath.fdot(k, [ui**m for ui in u]) for m in range(2 * degree + 1)]
        rhs = [mpmath.fdot(k, [yi * ui**m for yi, ui in zip(y, u, strict=True)]) for m in powers]
        return float(mpmath.lu_solve([[moments[a + b] for b in powers] for a in powers], rhs)[0])


def compute_scores(y, w, hat, left_out):
    """Return LOOCV, GCV and AICc, from the hat matrix and the left-out predictions."""
    n, df = len(y), np.trace(hat)
    mse = np.average((y - hat @ y) ** 2, weights=w)
    return {
        "loocv": np.average((y - left_out) ** 2, weights=w),
        "gcv": mse / (1 - df / n) ** 2,
        "aicc": np.log(mse) + 1 + 2 * (df + 1) / (n - df - 2),
    }
