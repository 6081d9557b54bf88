"""Factors of small symmetric matrices, without the overhead of NumPy's and SciPy's checks."""

import numpy as np
lazy from scipy.linalg.lapack import dpstrf, dsyevd

from ..._runtime.jit import Floats


def diagonalise_matrix(matrix: Floats) -> tuple[Floats, Floats]:
    """Return ``np.linalg.eigh(matrix)``."""
    values, vectors, status = dsyevd(matrix, lower=True)
    if status:
        raise np.linalg.LinAlgError(f"the eigenvalues did not converge; dsyevd returned {status}")
    return values, vectors


def compute_root(matrix: Floats, scales: Floats) -> Floats:
    """Return a square L with L·Lᵀ = `matrix`, by Cholesky's method with pivoting.

    Its rows and columns are first divided by the positive `scales`, so that rounding is judged in
    each one's own units. Columns of L beyond the rank are zero.
    """
    factor, pivots, rank, _ = dpstrf(matrix / scales / scales[:, None], lower=True)
    indices = np.arange(len(matrix))
    root = np.empty(matrix.shape)
    root[pivots - 1] = factor * ((indices[:, None] >= indices) & (indices < rank))
    return scales[:, None] * root
