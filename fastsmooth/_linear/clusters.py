"""The cluster-robust covariance of a linear fit, with Bell and McCaffrey's correction (CR2).

With Q an orthonormal basis of the weighted columns, cluster g has the rows Q_g, the weighted
residuals e_g and the hat matrix H_g = Q_g·Q_gᵀ. The covariance of Qᵀy is Σu_g·u_gᵀ, where
u_g = Q_gᵀ(I − H_g)^(−1/2)·e_g. It is unbiased if the noise is in fact independent and even.
"""

from bisect import bisect
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from .._data.codes import count_levels, sort_by_code
from .._runtime import threads
from .._runtime.jit import Floats, Ints
from .._runtime.lanes import WIDTH
from .kernels.clusters import count_singular_values, decompose_clusters
from .kernels.qr import TILE
from .solve import ChunkedColumns, compute_r_factor, count_chunk_rows, factorise_matrix

# The batches are cached if that takes at most this many more numbers per row than x does.
_MAX_CACHED_CONTRASTS = 32
_MAX_JACOBI_SIZE = 40  # With more singular values in a cluster, LAPACK is faster than rotations.


class _Batch(NamedTuple):
    """Consecutive clusters, each with the singular value decomposition Q_g = U·diag(s)·Vᵀ."""

    starts: Ints  # each cluster's first row in the next two arrays
    loadings: Floats  # diag(s)·Vᵀ, with a row for each singular value
    inflations: Floats  # 1/(1 − s²), or 0 if s is 1
    scores: Floats  # u_g, with a row for each cluster


class ClusterBatches:
    """An iterable of batches, each of at most one chunk of rows, or else of one cluster.

    ``compute_columns(rows)`` must return [Q, e]ᵀ at `rows`, where Q has `column_count` columns.
    """

    def __init__(
        self,
        compute_columns: Callable[[Ints], Floats],
        clusters: Ints,
        column_count: int,
        predictor_count: int,
    ):
        self.column_count, self._compute_columns = column_count, compute_columns
        self._rows_per_chunk = count_chunk_rows(column_count)
        self._order, self._bounds = sort_by_code(clusters, count_levels(clusters))
        is_small = (
            len(clusters) <= self._rows_per_chunk
            or column_count <= predictor_count + _MAX_CACHED_CONTRASTS
        )
        self._cache = [*self._compute_batches()] if is_small else None

    def __iter__(self) -> Iterator[_Batch]:
        return iter(self._cache or self._compute_batches())

    def _compute_batches(self) -> Iterator[_Batch]:
        bounds, first = self._bounds, 0
        while first < len(bounds) - 1:
            start = bounds.item(first)
            stop = max(bisect(bounds.data, start + self._rows_per_chunk) - 1, first + 1)
            rows = self._order[start : bounds.item(stop)]
            if len(rows) <= self._rows_per_chunk:
                yield _decompose_batch(
                    self._compute_columns(rows), bounds[first : stop + 1] - start
                )
            else:
                yield self._decompose_large_cluster(rows)
            first = stop

    def _decompose_large_cluster(self, rows: Ints) -> _Batch:
        """Decompose the R factor of [Q_g, e_g], which has the same s, V and Uᵀe_g."""
        q = self.column_count + 1
        columns = ChunkedColumns.from_unscaled(lambda chunk: self._compute_columns(rows[chunk]), q)
        return _decompose_batch(
            compute_r_factor(columns, np.ones(len(rows))).T.copy(), np.array([0, q])
        )


def _decompose_batch(columns: Floats, bounds: Ints) -> _Batch:
    """Decompose each cluster g, which is ``columns[:, bounds[g]:bounds[g + 1]]`` of [Q, e]ᵀ."""
    p, cluster_count = len(columns) - 1, len(bounds) - 1
    if p > _MAX_JACOBI_SIZE and np.diff(bounds).max() > _MAX_JACOBI_SIZE:
        blocks = [_orthogonalise_block(block) for block in np.hsplit(columns, bounds[1:-1])]
        bounds = np.cumsum([0, *(block.shape[1] for block in blocks)])
        columns = np.ascontiguousarray(np.hstack(blocks))
    row_bounds = np.empty(cluster_count + 1, np.int64)
    rows = np.zeros((count_singular_values(bounds, p, row_bounds), WIDTH * -(-p // WIDTH)))
    inflations, scores = np.empty(len(rows)), np.zeros((cluster_count, p))
    workspace = np.empty(min(threads.MAX_THREADS, cluster_count) * (p + 1) * (p + 1 + TILE))
    seconds = 1e-10 * p * columns.size + 2e-9 * (p + 60) * len(rows) ** 2 / cluster_count
    arguments = columns, bounds, row_bounds, workspace, rows, inflations, scores
    threads.run_tasks(decompose_clusters, cluster_count, seconds, *arguments)
    return _Batch(row_bounds[:-1], rows[:, :p], inflations, scores)


def _orthogonalise_block(block: Floats) -> Floats:
    """Return [Q_g, e_g]ᵀ·U for a large cluster, so that the Jacobi rotations only confirm it."""
    if min(block.shape) <= _MAX_JACOBI_SIZE:
        return block
    if block.shape[1] >= len(block):  # The R factor has the same s, V and Uᵀe_g, in fewer rows.
        block = factorise_matrix(block.T.copy())[:-1].T
    return block @ np.linalg.eigh(block[:-1].T @ block[:-1]).eigenvectors


class ClusterCovariance(NamedTuple):
    """The covariance, and the clusters from which its degrees of freedom follow."""

    factor: Floats  # S, such that SᵀS is the covariance of Qᵀy
    batches: ClusterBatches

    def compute_df(self, directions: Floats, *, pooled: bool = False) -> Floats:
        """Return Satterthwaite's df for each column of `directions`, or for their summed variance.

        If cluster g supplies γ_g of a variance and has the leverage h_g there, the df is about
        (Σγ_g)²/Σ(γ_g²/(1 − h_g)). That is exact for the means of balanced arms.
        """
        totals, denominators = np.zeros((2, 1 if pooled else directions.shape[1]))
        for starts, loadings, inflations, _ in self.batches:
            squares = (loadings @ directions) ** 2
            if pooled:
                squares = squares.sum(axis=1, keepdims=True)
            parts = np.add.reduceat(squares, starts)
            totals += parts.sum(axis=0)
            inflated_parts = np.add.reduceat(inflations[:, None] * squares, starts)
            denominators += (parts * inflated_parts).sum(axis=0)
        df = np.full(len(totals), np.inf)
        return np.divide(totals**2, denominators, out=df, where=denominators > 0).clip(1)


def estimate_cluster_covariance(batches: ClusterBatches, sigma: float) -> ClusterCovariance:
    """Estimate the covariance of Qᵀy.

    No residual shows the error of a direction that one cluster alone determines, such as its own
    intercept. That direction keeps the classical variance, `sigma` squared.
    """
    scores: list[Floats] = []
    for batch in batches:
        scores.append(batch.scores)
        if np.count_nonzero(batch.inflations) < len(batch.inflations):
            scores.append(sigma * batch.loadings[batch.inflations == 0])
        if sum(map(len, scores)) > count_chunk_rows(batches.column_count):
            scores = [factorise_matrix(np.concatenate(scores))]
    stacked = np.concatenate(scores) if len(scores) > 1 else scores[0]
    return ClusterCovariance(factorise_matrix(stacked), batches)
