"""What joint inference needs to know of the covariance's packed layout."""

from typing import NamedTuple

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..basis.matrix import DesignMatrix
from ..fitting.rotation import multiply_block_rows
from .model import TermModel

_MIN_EIGENVALUE = 1e-14  # Relative to the largest of a correlation matrix, this is rounding error.


class CovarianceFactor(NamedTuple):
    """The coefficients' errors are loadings·z + remainder·z′, for independent standard normals."""

    loadings: Floats  # (columns of X, k)
    remainder: scipy.sparse.csr_array | None  # Only eliminated levels have one.


def factorise_covariance(model: TermModel) -> CovarianceFactor:
    """Factorise the covariance, φ included. Given the dense block, the levels are independent."""
    covariance, p, size = model.covariance, model.basis.dense_count, model.basis.size
    sds = np.sqrt(covariance.diagonal()[:p].clip(0))
    reciprocals = np.divide(1, sds, out=np.zeros(p), where=sds > 0)
    variances, vectors = np.linalg.eigh(covariance[:p, :p] * reciprocals * reciprocals[:, None])
    is_kept = variances > _MIN_EIGENVALUE * variances[-1]
    # The symmetric root does not depend on the arbitrary signs of the eigenvectors.
    roots, vectors, sigma = np.sqrt(variances[is_kept]), vectors[:, is_kept], np.sqrt(model.scale)
    dense = sds[:, None] * (vectors * roots @ vectors.T)
    if size == p:
        return CovarianceFactor(sigma * dense, None)
    levels = covariance[p:, :p] * reciprocals @ (vectors / roots @ vectors.T)
    width = covariance.shape[1] - p
    blocks = covariance[p:, p:].reshape(-1, width, width) - multiply_block_rows(
        levels, levels, width
    )
    variances, vectors = np.linalg.eigh(blocks)
    roots = sigma * (vectors * np.sqrt(variances.clip(0))[:, None]) @ vectors.mT
    columns = np.arange(size - p).reshape(-1, width).repeat(width, axis=0).ravel()
    starts = width * np.arange(-p, size - p + 1).clip(0)
    remainder = scipy.sparse.csr_array((roots.ravel(), columns, starts), shape=(size, size - p))
    return CovarianceFactor(sigma * np.vstack([dense, levels]), remainder)


def compute_step_variances(model: TermModel, matrix: DesignMatrix) -> Floats:
    """Return the variance over φ of the change in η from each row to the next, within a level."""
    ones = np.ones(len(matrix.rows.values) - 1)
    basis = model.basis
    width = basis.count_nonzeros(len(basis.slots) - 2) if basis.eliminated_count else 0
    steps = matrix.difference_rows(ones, ones, width)
    return steps.compute_quadratic_forms(model.covariance)
