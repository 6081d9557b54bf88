"""The joint distribution of a fit's errors at some points, and the computations that rest on it.

The errors are F·z, where z holds independent standard normals and F is the covariance factor. A
column of F stands for the same normal whatever the points, so long jobs run in chunks of points,
and no points × points matrix is ever formed.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple, Protocol

import numpy as np
lazy from scipy.sparse import csr_array, hstack

from .._runtime.jit import Floats, Ints
from .simultaneous import Tube

type Factor = Any  # It is a (points, normals) NumPy array, or a SciPy `csr_array`.
type JointEvaluator = Callable[[Floats], JointDistribution]  # It takes points without NaN.

_FIRST_CHUNK_SIZE = 512  # The factor of this many points sets the size of later chunks.
_CHUNK_ENTRY_COUNT = 2**21  # A chunk's factor stores about this many entries.
_MAX_NORMAL_COUNT = 2**25  # Draws are made in blocks that hold at most this many normals.
_ESTIMATE_MARGIN = 1 / 8  # Limits stay this fraction of the half-width away from the estimate.


class InverseLink(Protocol):
    def compute_mean(self, eta: Floats) -> Floats: ...

    def compute_mean_derivative(self, eta: Floats) -> Floats: ...


class JointDistribution(NamedTuple):
    """Estimates at m points and their errors, in internal units."""

    estimate: Floats
    factor: Factor
    dof: float  # These are the degrees of freedom of the estimated covariance.
    bias: Floats  # Intervals are centred on the estimate minus this.
    standard_error: Floats | None = None  # It is set if draws need another than the factor's.
    link: InverseLink | None = None  # If it is set, the other fields are on the scale of the link.
    # With these (p, k) `loadings`, the first p columns of `factor` are a sparse design matrix, and
    # their product holds the first k columns of F. Sums and draws then need not form that product.
    loadings: Floats | None = None

    @property
    def normal_count(self) -> int:
        """The number of columns of F."""
        column_count, normal_count = (0, 0) if self.loadings is None else self.loadings.shape
        return self.factor.shape[1] - column_count + normal_count

    def expand_loadings(self) -> JointDistribution:
        """Return the distribution with F itself as `factor`."""
        if self.loadings is None:
            return self
        column_count = len(self.loadings)
        shared, own = self.factor[:, :column_count] @ self.loadings, self.factor[:, column_count:]
        if own.shape[1] > shared.shape[1]:
            factor = hstack([csr_array(shared), csr_array(own)], format="csr")
        else:
            factor = np.hstack([shared, to_dense(own)])
        return self._replace(factor=factor, loadings=None)

    def linearise_link(self) -> JointDistribution:
        """Return the distribution on the scale of y, by the delta method."""
        if self.link is None:
            return self
        slopes = self.link.compute_mean_derivative(self.estimate)
        mean = self.link.compute_mean(self.estimate)
        factor = scale_rows(self.factor, slopes)
        return JointDistribution(mean, factor, self.dof, slopes * self.bias, loadings=self.loadings)

    def combine_points(self, weights: Factor) -> JointDistribution:
        """Return the distribution of the linear combinations in the rows of `weights`."""
        estimate, factor, bias = weights @ self.estimate, weights @ self.factor, weights @ self.bias
        return JointDistribution(estimate, factor, self.dof, bias, loadings=self.loadings)


class Marginals(NamedTuple):
    """Estimates with their own errors, and the tube that joins them."""

    estimate: Floats
    bias: Floats
    error: Floats  # This is the standard error of the estimate minus the bias.
    tube: Tube

    def tabulate_estimates(self, critical_value: float) -> Floats:
        """Return the estimate, the standard error and the limits, as a (4, m) array."""
        centre, half_width = self.estimate - self.bias, critical_value * self.error
        limits = enclose_estimate(centre, half_width, self.estimate)
        return np.vstack([self.estimate, np.maximum(self.error, np.abs(self.bias)), limits])


def enclose_estimate(centre: Floats, half_width: Floats, estimate: Floats) -> Floats:
    """Return the (2, m) limits around `centre`, widened where necessary to contain `estimate`."""
    margin = _ESTIMATE_MARGIN * half_width
    lower = np.minimum(centre - half_width, estimate - margin)
    return np.array([lower, np.maximum(centre + half_width, estimate + margin)])


def to_dense(matrix: Factor) -> Floats:
    """Return a dense or sparse `matrix` as a NumPy array."""
    return matrix if isinstance(matrix, np.ndarray) else matrix.toarray()


def scale_rows(factor: Factor, scales: Floats) -> Factor:
    """Return `factor` with each row multiplied by its entry in `scales`."""
    if isinstance(factor, np.ndarray):
        return factor * scales[:, None]
    data = factor.data * scales.repeat(np.diff(factor.indptr))
    return type(factor)((data, factor.indices, factor.indptr), factor.shape)


def _compute_row_products(first: Factor, second: Factor) -> Floats:
    if isinstance(first, np.ndarray):
        return np.einsum("ij,ij->i", first, second)
    return (first * second).sum(axis=1)


def compute_row_norms(factor: Factor) -> Floats:
    """Return the standard errors that `factor` implies."""
    return np.sqrt(_compute_row_products(factor, factor))


def set_row_norms(factor: Factor, norms: Floats | float) -> Factor:
    """Return `factor` with its rows rescaled to `norms`. A row of zeros stays zero."""
    current = compute_row_norms(factor)
    scales = np.divide(norms, current, out=np.zeros(len(current)), where=current > 0)
    return scale_rows(factor, scales)


def _measure_path(factor: Factor, norms: Floats) -> float:
    """Return the sum of the angles between consecutive rows of `factor` that are not zero."""
    is_random = norms > 0
    if np.count_nonzero(is_random) < len(norms):
        factor, norms = factor[is_random], norms[is_random]
    return sum_angles(_compute_row_products(factor[1:], factor[:-1]) / (norms[1:] * norms[:-1]))


def sum_angles(correlations: Floats) -> float:
    """Return the length of a path, given the `correlations` of its consecutive points."""
    return float(np.add.reduce(np.arccos(np.minimum(np.abs(correlations), 1.0))))


def sort_complete_points(x: Floats) -> Ints:
    """Return the indices of the rows of `x` without NaN, in lexicographic order."""
    indices = np.lexsort(x.T[::-1])
    is_missing = np.isnan(x)
    return indices[~is_missing.any(axis=1)[indices]] if np.count_nonzero(is_missing) else indices


def _evaluate_chunks(
    evaluate: JointEvaluator, x: Floats, *, overlap: int = 0
) -> Iterator[tuple[Ints, JointDistribution]]:
    """Yield the indices and the distribution of chunks of the complete points, in sorted order."""
    indices = sort_complete_points(x)
    start, size = 0, _FIRST_CHUNK_SIZE
    while start < len(indices):
        chunk = indices[max(start - overlap, 0) : start + size]
        joint = evaluate(x[chunk])
        yield chunk, joint
        start += size
        size = _CHUNK_ENTRY_COUNT * len(chunk) // max(joint.factor.size, len(chunk)) + 1


def compute_marginals(evaluate: JointEvaluator, x: Floats) -> Marginals:
    """Return each point's estimate and error, or NaN if the point is missing."""
    estimate, bias, error = np.full((3, len(x)), np.nan)
    length, dof, rank = 0.0, math.inf, math.inf
    for chunk, joint in _evaluate_chunks(
        lambda points: evaluate(points).expand_loadings(), x, overlap=1
    ):
        norms = compute_row_norms(joint.factor)
        estimate[chunk], bias[chunk], error[chunk] = joint.estimate, joint.bias, norms
        length += _measure_path(joint.factor, norms)
        dof, rank = joint.dof, joint.factor.shape[1]
    count = int(np.count_nonzero(error > 0))
    return Marginals(estimate, bias, error, Tube(length, count, dof, rank))


def compute_average(evaluate: JointEvaluator, x: Floats) -> Marginals:
    """Return the mean of the estimates at the points that are not missing, with its error."""
    estimate, bias, count = 0.0, 0.0, 0
    factor_sum: Any = 0.0
    for chunk, joint in _evaluate_chunks(evaluate, x):
        estimate, bias = estimate + joint.estimate.sum(), bias + joint.bias.sum()
        factor_sum, count = factor_sum + joint.factor.sum(axis=0), count + len(chunk)
    error, dof = math.nan, math.nan
    if count:
        total = joint._replace(factor=factor_sum[None]).expand_loadings()
        error, dof = float(np.linalg.norm(to_dense(total.factor))), joint.dof
    means = np.array([[estimate], [bias], [error]]) / (count or np.nan)
    return Marginals(means[0], means[1], means[2], Tube(0.0, 1, dof))


def evaluate_differences(evaluate: JointEvaluator, pairs: Floats) -> JointDistribution:
    """Return the distribution of f(x1) − f(x2) on the scale of y, for `pairs` = [x1, x2]."""
    count = len(pairs)
    joint = evaluate(np.vstack(np.hsplit(pairs, 2))).linearise_link()
    estimate, factor, bias = (
        values[:count] - values[count:] for values in (joint.estimate, joint.factor, joint.bias)
    )
    return JointDistribution(estimate, factor, joint.dof, bias, loadings=joint.loadings)


def draw_curves(evaluate: JointEvaluator, x: Floats, size: int, rng: np.random.Generator) -> Floats:
    """Return (size, m) draws around the estimates on the scale of y, with NaN at missing points."""
    draws = np.full((size, len(x)), np.nan)
    complete = np.flatnonzero(~np.isnan(x).any(axis=1))
    if not complete.size:
        return draws
    first = evaluate(x[complete[:1]])
    normal_count, loadings = first.normal_count, first.loadings
    block_size = _MAX_NORMAL_COUNT // first.factor.shape[1] + 1
    for start in range(0, size, block_size):
        block = draws[start : start + block_size]
        normals = np.ascontiguousarray(rng.standard_normal((len(block), normal_count)).T)
        if loadings is not None:  # The design matrix multiplies draws of the coefficients.
            shared, own = np.split(normals, [loadings.shape[1]])
            normals = np.vstack([loadings @ shared, own])
        for chunk, joint in _evaluate_chunks(evaluate, x):
            factor = joint.factor
            if joint.standard_error is not None:
                factor = set_row_norms(factor, joint.standard_error)
            values = (factor @ normals).T + joint.estimate
            block[:, chunk] = values if joint.link is None else joint.link.compute_mean(values)
    return draws
