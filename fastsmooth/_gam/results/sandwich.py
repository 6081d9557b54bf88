"""The sandwich covariance of the coefficients: V = H⁻¹(B + φS)H⁻¹.

B is the variance of the score, and φS allows for smoothing bias. The classical B = φXᵀWX gives the
posterior covariance φH⁻¹. Two steps replace it:

1. The model of the variance multiplies each row's part of B. A row whose weight lets it determine
   its own fitted value has no useful residual, so its leave-one-out residual checks that weight.
2. The residuals correct what that model missed. Their own sandwich, summed by row or by cluster, is
   compared with the first step's in each direction. A ratio that is within its sampling error of 1
   becomes 1, except that clusters always keep an excess.

The work is done for whitened coefficients, whose classical covariance is φI. Given those, the
errors of eliminated levels are independent, so no step is quadratic in the levels.

References
----------
Bell, R. M. and McCaffrey, D. F. (2002). Bias reduction in standard errors for linear regression
with multi-stage samples. Survey Methodology 28. This corrects residuals for a cluster's leverage.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from ..._runtime.jit import Floats, Ints
from ..basis.matrix import BlockMatrix, DesignMatrix
from ..basis.roots import compute_root, diagonalise_matrix
from ..basis.sparse import (
    LabelSums,
    convert_to_sparse,
    find_first_rows,
    make_membership,
    renumber_codes,
)
from ..families import Family, Observations
from ..families.records import sum_products
from ..fitting.elimination import Inverse
from ..fitting.rotation import (
    invert_rotations,
    multiply_block_rows,
    multiply_blocks,
    rotate_rows,
    rotate_symmetric,
)
from ..fitting.series import has_nested_levels
from ..fitting.sums import Chunks, add_offset
from ..rows.table import RowTable
from .model import TermModel

# The eigenvalues of a noise matrix reach twice its root mean square (the semicircle law).
_EIGENVALUE_RANGE = 2.0
_MIN_VARIANCE_RATIO = 1e-8  # Rounding could otherwise make a variance negative.
_MAX_CLUSTER_LEVERAGE = 0.9
# A row's weight is checked fully above the second leverage, and not at all below the first.
_INFLUENTIAL_LEVERAGES = 0.2, 0.5
# A squared studentised residual beyond this, its 90% point, adds to the variance of its row.
_MAX_SQUARED_RESIDUAL = 2.7
_MAX_BLOCK_SIZE = 2**21  # A dense block of rows takes at most 16 MB.


class Bread(NamedTuple):
    """The penalised Hessian H of the last IRLS step, in the penalty's eigenbasis."""

    transform: Floats
    inverse: Inverse
    penalty: Floats  # the diagonal of S, after the rotations of `inverse`


class RowSums(NamedTuple):
    """Differences between versions of B/φ, each as `DesignMatrix.add_half_gram` sums it."""

    modelled: Floats  # the variance model's, less the classical one
    empirical: Floats  # the residuals', less the variance model's
    df: float  # the sum of the leverages, without the eliminated levels
    squared_error: float  # the sampling variance of `empirical`, summed over all its entries
    # These are the variance of the sum of squared residuals, and its value for even, normal noise.
    deviance_variances: Floats
    influential: Floats | float  # the covariance of z that rows of doubtful weight add


class Whitening(NamedTuple):
    """For whitened errors z, those of the dense columns are Rz, and each level's is e − Ez."""

    root: Floats  # R
    elimination: Floats  # E
    level_covariances: Floats  # of each level's e, over φ; the levels are independent
    dense_prior: Floats  # RᵀSR
    level_prior_root: Floats  # Q, such that QᵀQ is the penalty of one eliminated level

    @classmethod
    def from_bread(cls, bread: Bread) -> Whitening:
        transform, inverse, penalty = bread
        dense, elimination, block_size = inverse.dense, inverse.elimination, inverse.block_size
        size, root = len(dense), compute_root(dense, np.sqrt(dense.diagonal()))
        rotations = invert_rotations(inverse.rotations)
        rotated = rotate_rows(np.concatenate([root, elimination @ root]), rotations)
        level_rotation = next(
            (matrix for span, matrix in inverse.rotations if span.start >= size), np.eye(block_size)
        )
        return cls(
            transform @ rotated[:size],
            rotated[size:],
            rotate_symmetric(dense, elimination[:0], inverse.block_inverse, rotations)[2],
            root.T @ (penalty[:size, None] * root),
            np.sqrt(penalty[-block_size:, None]) * level_rotation,
        )

    def compute_loadings(self) -> Floats:
        """Return the coefficients of z in the error of each column of X."""
        return np.vstack([self.root, -self.elimination])


def _iterate_scores(
    chunks: Chunks, family: Family, model: TermModel
) -> Iterator[tuple[slice, DesignMatrix, Floats, Floats]]:
    """Yield each chunk's indices, rows of X, scores and working weights."""
    start = 0
    for matrix, chunk in chunks:
        eta = add_offset(matrix.multiply_vector(model.coefficients), chunk)
        working = family.compute_working_values(chunk, eta)
        yield slice(start, start + len(eta)), matrix, working.score, working.weight
        start += len(eta)


def sum_rows(
    chunks: Chunks,
    family: Family,
    model: TermModel,
    whitening: Whitening,
    multipliers: Floats,
    relative_weights: Floats,
    copy_count: float = 1.0,
) -> RowSums:
    """Sum over the rows, whose scores have `multipliers` times their classical variance.

    `relative_weights` are the rows' weights over their median, and limit the multiplier of an
    influential row. `copy_count` equal rows share the weight of each observation.
    """
    if (cluster := chunks.rows.cluster) is not None:  # B stays positive only with one for each.
        means = np.bincount(cluster, multipliers) / np.bincount(cluster)
        multipliers = np.concatenate([means[cluster], means])
    p, k = model.basis.dense_count, model.basis.block_size
    modelled, empirical = chunks.allocate_gram(), chunks.allocate_gram()
    level_blocks = np.vstack([np.zeros((p, k)), whitening.level_covariances.reshape(-1, k)])
    df, squared_error, deviance_variances = 0.0, 0.0, np.zeros(2)
    influential: Floats | float = 0.0
    scores = _iterate_scores(chunks, family, model)
    if cluster is not None and (multipliers == 1).all():  # Clustered rows give only `modelled`.
        scores = iter(())
    for indices, matrix, score, weight in scores:
        multiplier = multipliers[indices]
        if np.count_nonzero(multiplier - 1):
            matrix.add_half_gram((multiplier - 1) * weight, modelled)
        if cluster is not None:
            continue
        variances = matrix.compute_quadratic_forms(model.inverse)
        leverage = copy_count * weight * variances  # The fit takes this from a squared score.
        kept = 1 - leverage
        expected = multiplier * weight * kept
        excess = copy_count / model.scale * score**2 - expected
        matrix.add_half_gram(excess, empirical)
        if leverage.max() > _INFLUENTIAL_LEVERAGES[0]:
            max_increase = weight * (relative_weights[indices] - np.maximum(multiplier, 1))
            surplus = excess - (_MAX_SQUARED_RESIDUAL - 1) * expected
            influential += _sum_influential_rows(matrix, whitening, leverage, surplus, max_increase)
        is_weighted = slice(None) if weight.min() > 0 else weight > 0
        relative, kept = excess[is_weighted] / weight[is_weighted], kept[is_weighted]
        deviance_variances += sum_products(relative, relative), 2 * sum_products(kept, kept)
        if model.basis.eliminated_count:
            width = matrix.rows.values.shape[1]
            variances -= matrix.select_slots(width - k, width).compute_quadratic_forms(level_blocks)
        df += sum_products(weight, variances)
        errors = excess * variances / multiplier
        squared_error += copy_count * sum_products(errors, errors)
    modelled, empirical = modelled.sum(axis=0), empirical.sum(axis=0)
    return RowSums(modelled, empirical, df, squared_error, deviance_variances, influential)


def _sum_influential_rows(
    matrix: DesignMatrix,
    whitening: Whitening,
    leverage: Floats,
    surplus: Floats,
    max_increase: Floats,
) -> Floats | float:
    """Return the covariance of z that is due to the `surplus` in the rows' squared scores.

    A squared score shows only (1 − h)² of any extra variance in its row, as in the jackknife. The
    rows are whitened before they are squared, since a huge weight would otherwise leave no digits.
    """
    is_selected = (leverage > _INFLUENTIAL_LEVERAGES[0]) & (surplus > 0) & (max_increase > 0)
    if not is_selected.any():
        return 0.0
    leverage, loadings = leverage[is_selected], whitening.compute_loadings()
    increase = surplus[is_selected] / (1 - leverage).clip(np.finfo(float).eps) ** 2
    increase *= np.interp(leverage, _INFLUENTIAL_LEVERAGES, (0, 1))
    columns, values = matrix.rows.columns[is_selected], matrix.rows.values[is_selected]
    rows = np.zeros((len(values), loadings.shape[1]))
    for slot_columns, slot_values in zip(columns.T, values.T, strict=True):
        rows += slot_values[:, None] * loadings[slot_columns]
    return rows.T * np.minimum(increase, max_increase[is_selected]) @ rows


def _reduce_gram(change: BlockMatrix, whitening: Whitening) -> tuple[Floats, Floats]:
    """Return the covariances that a `change` in B/φ adds: of z, and of each level's e with z."""
    root, elimination, level_covariances, *_ = whitening
    cross, weighted = change.cross @ root, multiply_blocks(change.blocks, elimination)
    half = root.T @ change.dense @ root / 2 - elimination.T @ (cross - weighted / 2)
    return half + half.T, multiply_blocks(level_covariances, cross - weighted)


class _Correction(NamedTuple):
    """The residuals' own sandwich for z, over φ."""

    covariance: Floats
    error: float  # the sampling error of its eigenvalues, relative to the variance model's
    keeps_excess: bool


class ClusterSums(NamedTuple):
    """Sums over the user's groups, each of which lies in one partition."""

    outer_products: Floats  # of the groups' scores for z, over φ
    max_leverage: float
    group_count: int
    is_nested: bool  # whether each eliminated level lies within one group

    def merge_summary(self, other: ClusterSums) -> ClusterSums:
        return self._replace(
            outer_products=self.outer_products + other.outer_products,
            max_leverage=max(self.max_leverage, other.max_leverage),
            group_count=self.group_count + other.group_count,
        )


def sum_clusters(
    table: RowTable, family: Family, model: TermModel, whitening: Whitening
) -> ClusterSums:
    """Sum the scores by group, for the rows as the last IRLS step fitted them."""
    basis, is_nested = model.basis, False
    if basis.eliminated_count:
        t = next(t for t in range(len(model.terms)) if model.get_span(t).start >= basis.dense_count)
        level_count = basis.eliminated_count // basis.block_size
        is_nested = has_nested_levels(table, model.terms[t].label_columns[0], level_count)
    loadings = whitening.compute_loadings()
    prior_root = whitening.level_prior_root if is_nested else None
    return table.reduce(
        _sum_groups, family, model, loadings, prior_root, merge=ClusterSums.merge_summary
    )


def _list_group_rows(
    rows: Observations, family: Family, model: TermModel, prior_root: Floats | None
) -> tuple[scipy.sparse.csr_array, Floats, Floats, Ints]:
    """Return the rows of X, with their scores, working weights and groups.

    With a `prior_root`, the prior of each eliminated level adds rows to that level's group.
    """
    assert rows.group is not None
    labels = renumber_codes(rows.group)
    size, p, k = model.basis.size, model.basis.dense_count, model.basis.block_size
    if rows.cluster is not None:  # `Chunks` adds a row for each of these clusters.
        labels = np.concatenate([labels, labels[find_first_rows(rows.cluster)]])
    blocks, levels = [], []
    for indices, matrix, score, weight in _iterate_scores(Chunks(rows, model.basis), family, model):
        blocks.append((convert_to_sparse(matrix, size), score, weight, labels[indices]))
        levels.append(matrix.rows.columns[:, -1].astype(np.int64))
    if prior_root is not None:
        row_levels = (np.concatenate(levels) - p) // k
        present = row_levels[first_rows := find_first_rows(row_levels)]
        columns = (p + k * present[:, None] + np.arange(k)).repeat(k, axis=0)
        values = np.tile(prior_root, (len(present), 1))
        entries = values.ravel(), columns.ravel(), k * np.arange(len(values) + 1)
        x = scipy.sparse.csr_array(entries, shape=(len(values), size))
        blocks.append(
            (x, -(x @ model.coefficients), np.ones(len(values)), labels[first_rows].repeat(k))
        )
    matrices, scores, weights, groups = zip(*blocks, strict=True)
    x = scipy.sparse.vstack(matrices, format="csr")
    return x, np.concatenate(scores), np.concatenate(weights), np.concatenate(groups)


def _sum_groups(
    rows: Observations,
    family: Family,
    model: TermModel,
    loadings: Floats,
    prior_root: Floats | None,
) -> ClusterSums:
    """Divide each group's score u by √(1 − h), where h is its leverage in the direction of u.

    For a single coefficient, that is Bell and McCaffrey's correction.
    """
    x, score, weight, labels = _list_group_rows(rows, family, model, prior_root)
    count, step = 1 + int(labels.max()), _MAX_BLOCK_SIZE // loadings.shape[1]
    scores = LabelSums(count, x.shape[1], x.nnz)
    scores.add_rows(x, labels, score)

    order = make_membership(labels, count, score).indices
    information = np.zeros(count)  # uᵀXᵀWXu, over the group's own rows
    for start in range(0, len(order), step):
        part = order[start : start + step]  # These rows belong to consecutive groups.
        first, last = labels[part[[0, -1]]].tolist()
        present, positions = slice(first, last + 1), labels[part] - first
        u = (scores.select_sums(present) @ loadings)[positions]
        projections = np.einsum("ij,ij->i", x[part] @ loadings, u)
        information[present] += np.bincount(positions, weight[part] * projections**2)

    outer_products, max_leverage = np.zeros((loadings.shape[1],) * 2), 0.0
    for start in range(0, count, step):
        u = scores.select_sums(slice(start, start + step)) @ loadings
        norms = np.einsum("ij,ij->i", u, u).clip(np.finfo(float).tiny)
        leverage = (information[start : start + step] / norms).clip(0, _MAX_CLUSTER_LEVERAGE)
        outer_products += u.T @ (u / (1 - leverage[:, None])) / model.scale
        max_leverage = max(max_leverage, leverage.max())
    return ClusterSums(outer_products, max_leverage, int(count), is_nested=prior_root is not None)


def _correct_by_clusters(sums: ClusterSums, whitening: Whitening) -> _Correction:
    """Return the cluster-robust sandwich, with the priors that belong to no group."""
    prior = whitening.dense_prior
    if len(whitening.elimination) and not sums.is_nested:
        prior_rows = multiply_blocks(whitening.level_prior_root, whitening.elimination)
        prior = prior + prior_rows.T @ prior_rows
    df = len(prior) - prior.trace()
    # With G equal clusters the leverage is 1/G, and this is the spread of a Wishart matrix.
    error = _EIGENVALUE_RANGE * np.sqrt(max(df, 1.0) * max(sums.max_leverage, 1 / sums.group_count))
    return _Correction(prior + sums.outer_products, error, keeps_excess=True)


def _shrink_ratios(ratios: Floats, correction: _Correction) -> Floats:
    """Move each ratio of two variances towards 1, according to its sampling error."""
    if correction.keeps_excess:
        return np.maximum(ratios, np.minimum(ratios + correction.error, 1.0))
    excess = ratios - 1
    is_clear = abs(excess) > correction.error
    return np.where(is_clear, ratios - correction.error**2 / np.where(is_clear, excess, 1.0), 1.0)


def compute_covariance(
    model: TermModel, whitening: Whitening, sums: RowSums | None, clusters: ClusterSums | None
) -> Floats:
    """Return V/φ in the layout of `model.inverse`. Without `sums`, the first step is skipped."""
    root, elimination, blocks, *_ = whitening
    covariance, level_covariance = np.eye(root.shape[1]), np.zeros(elimination.shape)
    is_classical = sums is None or not (sums.modelled.any() or np.any(sums.influential))
    if sums is not None and not is_classical:
        modelled = model.basis.unpack_half_gram(sums.modelled)
        change, level_covariance = _reduce_gram(modelled, whitening)
        covariance += change + sums.influential
        blocks = blocks + blocks @ modelled.blocks @ blocks
    if clusters is not None:
        correction = _correct_by_clusters(clusters, whitening)
    else:
        assert sums is not None
        empirical = _reduce_gram(model.basis.unpack_half_gram(sums.empirical), whitening)[0]
        error = _EIGENVALUE_RANGE * np.sqrt(sums.squared_error / max(sums.df, 1.0))
        correction = _Correction(covariance + empirical, error, keeps_excess=False)

    # In the basis of `directions`, the variance model gives I and the residuals give the `ratios`.
    sds, vectors = np.ones(len(covariance)), covariance
    if not is_classical:
        variances, vectors = diagonalise_matrix(covariance)
        sds = np.sqrt(variances.clip(_MIN_VARIANCE_RATIO))
    ratios, rotation = diagonalise_matrix(
        (vectors / sds).T @ correction.covariance @ (vectors / sds)
    )
    directions, dual_directions = (vectors * sds) @ rotation, (vectors / sds) @ rotation
    min_ratio = 1.0 if model.family.is_discrete else _MIN_VARIANCE_RATIO
    ratios = _shrink_ratios(ratios, correction).clip(min_ratio)
    if is_classical and (ratios == 1).all():
        return model.inverse
    factor = directions * np.sqrt(ratios)

    # Each error is a combination of the same independent variables, so the result is positive.
    dense, shared = root @ factor, level_covariance @ dual_directions
    levels = shared - elimination @ factor
    p, k = len(root), model.basis.block_size
    packed = np.zeros(model.inverse.shape)
    packed[:p, :p], packed[p:, :p] = dense @ dense.T, levels @ dense.T
    blocks = blocks - multiply_block_rows(shared, shared, k)
    packed[p:, p:] = (blocks + multiply_block_rows(levels, levels, k)).reshape(-1, k)
    return packed
