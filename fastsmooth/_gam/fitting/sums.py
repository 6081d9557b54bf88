"""The passes over one partition of the rows. Each returns sums, which add across partitions."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..basis.kernels import VECTOR_WIDTH, SparseRows
from ..basis.matrix import DesignMatrix, TermBasis
from ..basis.sparse import LabelSums, convert_to_sparse
from ..families import Family, Observations
from ..families.records import LogDetSensitivity, sum_products

_MAX_CACHED_CHUNKS = 3  # These take 36 MB.
_CLUSTERS_PER_CHUNK = 512  # Their sums are dense, and take 12 MB at 2,000 coefficients.


class Predictor(NamedTuple):
    """A linear predictor without its offset, as a function of x."""

    basis: TermBasis
    coefficients: Floats

    def __call__(self, x: Floats) -> Floats:
        parts = [
            self.basis.evaluate_matrix(x[rows]).multiply_vector(self.coefficients)
            for rows in self.basis.split_rows(len(x))
        ]
        return parts[0] if len(parts) == 1 else np.concatenate(parts)


type InitialEta = Predictor | Callable[[Floats], Floats]  # It maps x to η without the offset.


class Chunks:
    """An iterable of chunks of rows, each with its rows of X. Dependent rows are whitened.

    Clustered rows are followed by one row for each cluster, as `_iterate_cluster_sums` explains.
    A partition of a few chunks joins them and caches the result, which saves a third of the work of
    each pass. One large allocation also takes fewer page faults than several.
    """

    def __init__(self, rows: Observations, basis: TermBasis):
        self.basis = basis
        self.rows = rows
        self._slices = list(basis.split_rows(len(rows.y)))
        self._cache = None
        if 0 < len(self._slices) <= _MAX_CACHED_CHUNKS:
            self._slices = [slice(0, len(rows.y))]
            self._cache = [self._build_chunk(self._slices[0])]

    def drop_cache(self) -> None:
        """Free the cached rows of X. Later passes evaluate them again."""
        self._cache = None

    def __iter__(self) -> Iterator[tuple[DesignMatrix, Observations]]:
        chunks = iter(self._cache or map(self._build_chunk, self._slices))
        return chunks if self.rows.cluster is None else self._iterate_cluster_sums(chunks)

    def _iterate_cluster_sums(
        self, chunks: Iterator[tuple[DesignMatrix, Observations]]
    ) -> Iterator[tuple[DesignMatrix, Observations]]:
        """Yield the rows and then each cluster's sum, weighted to make the deviance eᵀR⁻¹e.

        If R has the intraclass correlation c in a cluster of m rows, that deviance is
        (Σe² − a·(Σe)²)/(1 − c), where a = c/(1 + (m − 1)·c). No term may be eliminated.
        """
        cluster, intraclass = self.rows.cluster, self.rows.intraclass_correlation
        assert cluster is not None
        assert intraclass is not None
        sizes, c, width = np.bincount(cluster), intraclass[0], self.basis.size
        x_sums = LabelSums(len(sizes), width, len(cluster) * self.basis.slots.item(-1))
        y_parts = []
        for indices, (matrix, chunk) in zip(self._slices, chunks, strict=True):
            yield matrix, chunk._replace(w=chunk.w / (1 - c))
            x_sums.add_rows(
                convert_to_sparse(matrix, width), cluster[indices], np.ones(len(chunk.y))
            )
            y_parts.append(chunk.y)
        y_sums = np.bincount(cluster, np.concatenate(y_parts))
        weights = -c / (1 + (sizes - 1) * c) / (1 - c)
        for start in range(0, len(sizes), _CLUSTERS_PER_CHUNK):
            indices = slice(start, start + _CLUSTERS_PER_CHUNK)
            values = x_sums.select_sums(indices)
            values = values if isinstance(values, np.ndarray) else values.toarray()
            columns = np.tile(np.arange(width, dtype=np.uint32), (len(values), 1))
            vectorised_count, bounds = width - width % VECTOR_WIDTH, np.array([0, len(values)])
            matrix = DesignMatrix(SparseRows(columns, values, vectorised_count, bounds, width))
            yield matrix, Observations(values[:, :0], y_sums[indices], weights[indices])

    def _build_chunk(self, indices: slice) -> tuple[DesignMatrix, Observations]:
        if self.rows.lag_correlation is not None:
            return self._build_whitened_chunk(indices, self.rows.lag_correlation[indices])
        chunk = self.rows.select_rows(indices) if len(self._slices) > 1 else self.rows
        return self.basis.evaluate_matrix(chunk.x), chunk

    def _build_whitened_chunk(self, indices: slice, r: Floats) -> tuple[DesignMatrix, Observations]:
        """Whiten AR(1) noise, given each row's correlation `r` with the previous row.

        With e = √w·(y − η), the values (eᵢ − rᵢ·eᵢ₋₁)/√(1 − rᵢ²) are independent. An r of NaN
        marks an overlap row, which another partition counts, and which becomes a row of zeros.
        """
        if not r.any():  # Clusters alone need no lagged rows, which would double the non-zeros.
            rows = self.rows.select_rows(indices)
            matrix, root_w = self.basis.evaluate_matrix(rows.x), np.sqrt(rows.w)
            matrix.rows.values[:] *= root_w[:, None]
            y = rows.y if rows.offset is None else rows.y - rows.offset
            return matrix, Observations(rows.x, root_w * y, np.ones(len(r)))
        rows = self.rows.select_rows(np.arange(indices.start - 1, indices.stop).clip(0))
        y = rows.y if rows.offset is None else rows.y - rows.offset
        root_w = np.sqrt(rows.w)
        innovation_sd = np.sqrt(1 - r**2)
        current = root_w[1:] / innovation_sd
        previous = r * root_w[:-1] / innovation_sd
        current[np.isnan(r)] = previous[np.isnan(r)] = 0.0
        eliminated_width = self.basis.block_size if self.basis.eliminated_count else 0
        matrix = self.basis.evaluate_matrix(rows.x).difference_rows(
            current, previous, eliminated_width
        )
        whitened_y = current * y[1:] - previous * y[:-1]
        return matrix, Observations(rows.x[1:], whitened_y, np.ones(len(r)))

    def allocate_sums(self, *shape: int) -> Floats:
        """Return zeros of shape (parallel tasks, columns of X, *shape)."""
        return np.zeros((self.basis.count_tasks(len(self.rows.y) + 1), self.basis.size, *shape))

    def allocate_gram(self) -> Floats:
        """Return the zeros to which `DesignMatrix.add_half_gram` adds."""
        return self.allocate_sums(self.basis.dense_count + self.basis.block_size)


def add_offset(eta: Floats, rows: Observations) -> Floats:
    return eta if rows.offset is None else eta + rows.offset


def _add_tasks(sums: Floats) -> Floats:
    """Return the total of the tasks' sums."""
    return sums.sum(axis=0) if len(sums) > 1 else sums[0]


class Sums(NamedTuple):
    """The working model of IRLS: the deviance and its derivatives in the coefficients of X."""

    deviance: float
    score: Floats  # XᵀW(z − η), for the working response z
    half_gram: Floats  # M such that XᵀWX = M + Mᵀ, as `DesignMatrix.add_half_gram` accumulates it
    log_det_gradient: Floats | None  # c, the gradient of log|H|
    statistics: Floats  # from `Family.compute_statistics`
    baseline_deviance: float | None = None  # with only the family's baseline intercept


def accumulate_initial_sums(chunks: Chunks, family: Family, start: InitialEta | None) -> Sums:
    """Sum the working model at an initial η, from `start` or else from y.

    That η need not be Xβ for any β, so the model is expanded about β = 0, where its score is XᵀWz.
    """
    deviance = 0.0
    score = chunks.allocate_sums()
    half_gram = chunks.allocate_gram()
    for matrix, chunk in chunks:
        if family.is_least_squares:  # The model is the same at any η.
            eta = add_offset(np.zeros(len(chunk.y)), chunk)
        elif start is None:
            eta = family.compute_initial_eta(chunk.y, chunk.w)
        else:
            eta = add_offset(start(chunk.x), chunk)
        working = family.compute_working_values(chunk, eta)
        deviance += working.deviance
        weighted_response = working.score  # Wz
        if not family.is_least_squares:
            eta_less_offset = eta if chunk.offset is None else eta - chunk.offset
            weighted_response = working.score + working.weight * eta_less_offset
            deviance += sum_products(weighted_response + working.score, eta_less_offset)
        matrix.add_projection(weighted_response, score)
        matrix.add_half_gram(working.weight, half_gram)
    return Sums(deviance, _add_tasks(score), _add_tasks(half_gram), None, np.zeros(0))


def accumulate_sums(
    chunks: Chunks,
    family: Family,
    coefficients: Floats,
    inverse: Floats | None,
    log_det_direction: Floats | None,
    *,
    with_baseline: bool,
    with_gram: bool = True,
) -> Sums:
    """Sum the working model at `coefficients`.

    Given H⁻¹ as `inverse`, this also sums c = Σᵢ (dWᵢ/dηᵢ)·(xᵢᵀH⁻¹xᵢ)·xᵢ, the gradient of log|H|.
    `log_det_direction` is H⁻¹c, which the statistics for a family's parameters need.
    Without `with_gram`, the result's `half_gram` is empty.
    """
    deviance = 0.0
    score = chunks.allocate_sums()
    half_gram = chunks.allocate_gram() if with_gram else np.zeros((1, 0))
    log_det_gradient = chunks.allocate_sums()
    has_log_det_gradient = False
    statistics = []
    for matrix, chunk in chunks:
        eta = add_offset(matrix.multiply_vector(coefficients), chunk)
        working = family.compute_working_values(chunk, eta)
        deviance += working.deviance
        matrix.add_projection(working.score, score)
        if with_gram:
            matrix.add_half_gram(working.weight, half_gram)
        sensitivity = None
        if inverse is not None and working.weight_derivative is not None:
            has_log_det_gradient = True
            quadratic_form = matrix.compute_quadratic_forms(inverse)
            matrix.add_projection(working.weight_derivative * quadratic_form, log_det_gradient)
            if log_det_direction is not None:
                sensitivity = LogDetSensitivity(
                    quadratic_form, matrix.multiply_vector(log_det_direction)
                )
        statistics.append(family.compute_statistics(chunk, eta, working, sensitivity))
    return Sums(
        deviance,
        _add_tasks(score),
        _add_tasks(half_gram),
        _add_tasks(log_det_gradient) if has_log_det_gradient else None,
        sum(statistics[1:], statistics[0]),
        _compute_baseline_deviance(chunks, family) if with_baseline else None,
    )


def _compute_baseline_deviance(chunks: Chunks, family: Family) -> float:
    """Return the deviance where η is the offset plus the family's baseline intercept."""
    deviance = 0.0
    for chunk in map(chunks.rows.select_rows, chunks.basis.split_rows(len(chunks.rows.y))):
        eta = add_offset(np.array([family.baseline_intercept]), chunk)  # One η broadcasts.
        deviance += family.compute_working_values(chunk, eta).deviance
    return deviance


def sum_columns(basis: TermBasis, rows: Observations) -> Floats:
    """Return Xᵀw."""
    chunks = Chunks(rows, basis)
    sums = chunks.allocate_sums()
    for matrix, chunk in chunks:
        matrix.add_projection(chunk.w, sums)
    return _add_tasks(sums)


def iterate_leave_one_out_deviances(
    chunks: Chunks, family: Family, coefficients: Floats, inverse: Floats
) -> Iterator[Floats]:
    """Yield the leave-one-out deviances of each chunk's rows."""
    for matrix, chunk in chunks:
        eta = add_offset(matrix.multiply_vector(coefficients), chunk)
        yield family.compute_leave_one_out_deviances(
            chunk, eta, matrix.compute_quadratic_forms(inverse)
        )
