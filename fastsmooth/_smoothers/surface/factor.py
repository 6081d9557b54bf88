"""The covariance factor of a surface: the weight of each cell of rows, times its noise."""

from typing import NamedTuple, Self

import numpy as np
lazy from scipy.spatial import KDTree
lazy from scipy.spatial.distance import cdist

from ..._runtime.jit import Floats, Ints
from .smoother import SurfaceSmoother

_MAX_CELL_COUNT = 2048  # More rows are pooled into this many cells, so a point's cost is bounded.
_MAX_QUADRATIC_COLUMNS = 5  # With more, a plane's correlations stand for those of a quadratic.
_RANK_TOLERANCE = 1e-12  # A local fit ignores directions with less than this relative weight.


class NoiseCells(NamedTuple):
    """Compact cells of rows, in the columns that vary."""

    columns: Ints
    origin: Floats
    scales: Floats
    h: Floats  # This is the bandwidth of each standardised column.
    degree: int
    x: Floats  # This is each cell's weighted mean, standardised.
    w: Floats
    sd: Floats  # This is that of each cell's weighted mean.

    @classmethod
    def from_rows(cls, smoother: SurfaceSmoother, h: Floats, variances: Floats) -> Self:
        """Pool equal runs of rows in the order of a balanced k-d tree, which are its subtrees."""
        columns, w = smoother.varying, smoother.design.w
        x = smoother.design.x[:, columns]
        origin, scales = np.median(x, axis=0), x.std(axis=0)
        x, h = (x - origin) / scales, h[columns] / scales
        order = KDTree(x / h, leafsize=1).indices
        count = min(len(w), _MAX_CELL_COUNT)

        def sum_cells(values: Floats) -> Floats:
            return np.add.reduceat(values[order], np.arange(count) * len(w) // count)

        totals = sum_cells(w)
        means = sum_cells(w[:, None] * x) / totals[:, None]
        sd = np.sqrt(sum_cells(w * w * variances)) / totals
        return cls(columns, origin, scales, h, smoother.degree, means, totals, sd)

    def _expand_monomials(self, x: Floats) -> Floats:
        linear = np.column_stack([np.ones(len(x)), x])
        if self.degree < 2 or x.shape[1] > _MAX_QUADRATIC_COLUMNS:
            return linear
        first, second = np.triu_indices(linear.shape[1])
        return linear[:, first] * linear[:, second]

    def compute_responses(self, points: Floats) -> Floats:
        """Return the (m, cells) factor of the Gaussian local polynomial at `points`."""
        z = (points[:, self.columns] - self.origin) / self.scales
        squares = cdist(z / self.h, self.x / self.h, "sqeuclidean")
        weights = self.w * np.exp((squares.min(axis=1, keepdims=True) - squares) / 2)
        basis = self._expand_monomials(self.x)
        size = basis.shape[1]
        moments = weights @ (basis[:, :, None] * basis[:, None]).reshape(len(basis), -1)
        inverses = np.linalg.pinv(moments.reshape(-1, size, size), _RANK_TOLERANCE, hermitian=True)
        coefficients = np.matvec(inverses, self._expand_monomials(z))
        return weights * (coefficients @ basis.T) * self.sd
