"""The sampling errors of the variances: the dispersion φ, and those of random terms and clusters.

Let ψⱼ change the penalty S by −Sⱼ·dψⱼ. For a smoothing parameter, ψⱼ is −log λⱼ. With V = H⁻¹,
twice the expected information of the restricted likelihood is

    tr((S⁻¹ − V)·Sⱼ·(S⁻¹ − V)·Sₖ)    between ψⱼ and ψₖ,
    tr((S⁻¹ − V)·Sⱼ)                 between ψⱼ and log φ.
"""

from typing import NamedTuple

import numpy as np
import scipy

from ..._runtime.jit import Floats, Ints
from ..terms.records import LevelPrior
from .elimination import Inverse
from .estimate import Estimate
from .rotation import transform_blocks
from .sums import Chunks

_MIN_INFORMATION = 1e-14  # A variance that the data cannot identify has this much, up to rounding.
_MIN_INTRACLASS_CORRELATION = 1e-6
_MIN_INFORMATION_RATIO = 0.25  # The squared scores of a few levels could give almost none.
_MAX_CLUSTERS = 2000  # With more, Student's t is within 0.1% of the normal, so a pass is saved.


class VarianceErrors(NamedTuple):
    """The errors of the ψⱼ and lastly of log φ are √2 times `root` times standard normals."""

    indices: Ints  # of the ψⱼ among REML's parameters, which that of any clusters follows
    root: Floats
    level_counts: Floats  # the effective number of levels that inform each ψⱼ
    sandwich_diagonals: Floats  # diag(V·Sⱼ·V) for the dense parameters, and all of REML's
    scale_df: float  # the degrees of freedom of the noise's variance; infinite if it is known


def estimate_variance_errors(estimate: Estimate) -> VarianceErrors | None:
    """Invert the information. Return None if there are no random terms and no clusters."""
    design, solution, pairs = estimate.design, estimate.solution, estimate.problem.pairs
    random_terms = [t for t, term in enumerate(design.terms) if term.is_random]
    clusters = None
    if estimate.is_whitened:
        clusters = estimate.table.reduce(_sum_cluster_rows, merge=_merge_clusters)
    has_clusters = clusters is not None
    if not (random_terms or has_clusters):
        return None
    inverse, lam = solution.inverse, np.exp(solution.log_lam)
    penalties, is_variance = design.penalties * lam, np.zeros(len(lam), bool)
    for t in random_terms:
        is_variance |= design.get_lam_mask(t)
    if clusters is not None:
        inverse, level_penalties = _restore_cluster_intercepts(estimate, clusters)
        penalties = scipy.linalg.block_diag(penalties, level_penalties[:, None])
        is_variance = np.append(is_variance, True)
    # In place of an angle, ψ is the correlation along the rotated axes, which never degenerates.
    sizes = {pair.angle_index: np.sqrt(lam[pair.lam_indices].prod()) for pair in pairs}
    couplings = {pair.angle_index: pair.make_coupling(sizes[pair.angle_index]) for pair in pairs}

    sandwich_diagonals, information = inverse.multiply_penalties(penalties, couplings)
    shrinkage = inverse.compute_diagonal() @ penalties
    level_df = np.count_nonzero(penalties, axis=0) - shrinkage
    information += np.diag(level_df - shrinkage)
    random_df = level_df @ is_variance
    for pair in pairs:
        j, variances = pair.angle_index, pair.lam_indices
        is_variance[j], level_df[j] = True, -2 * sizes[j] * inverse.sum_pair_blocks(pair)[0, 1]
        information[j, j] += (level_df - shrinkage)[variances].sum()
        information[j, variances] += level_df[j]
        information[variances, j] += level_df[j]
    indices = np.flatnonzero(is_variance)
    information, level_df = information[indices[:, None], indices], level_df[indices]
    level_counts = level_df**2 / np.maximum(information.diagonal(), _MIN_INFORMATION)

    reciprocal_df = 0.0
    if estimate.family.dispersion is None:  # A Schur complement eliminates log φ.
        totals = estimate.totals
        reciprocal_df = 1 / max(totals.row_count - totals.df + random_df, 1.0)
        information -= reciprocal_df * np.outer(level_df, level_df)
    eigenvalues, eigenvectors = np.linalg.eigh(information)
    root = np.zeros((len(indices) + 1, len(indices) + 1))
    root[:-1, :-1] = eigenvectors / np.sqrt(np.maximum(eigenvalues, _MIN_INFORMATION))
    root[-1] = -reciprocal_df * level_df @ root[:-1]
    root[-1, -1] = np.sqrt(reciprocal_df)
    # The noise includes the clusters' intercepts, which have the fraction 1/λ of its variance.
    noise_errors = root[-1] + root[-2] / level_penalties[0] if has_clusters else root[-1]
    scale_df = 1 / float(noise_errors @ noise_errors) if reciprocal_df else np.inf
    return VarianceErrors(indices, root, level_counts, sandwich_diagonals, scale_df)


class _Clusters(NamedTuple):
    sums: Floats  # of each cluster's rows of X
    sizes: Ints
    intraclass_correlation: float


def _sum_cluster_rows(chunks: Chunks) -> _Clusters | None:
    """Return None if there are no clusters, or too many."""
    cluster, intraclass = chunks.rows.cluster, chunks.rows.intraclass_correlation
    if cluster is None or intraclass is None or cluster.max() >= _MAX_CLUSTERS:
        return None
    # The chunks without columns of x hold the clusters' sums of the rows of X.
    sums = np.concatenate([matrix.rows.values for matrix, rows in chunks if not rows.x.shape[1]])
    return _Clusters(sums, np.bincount(cluster), intraclass[0])


def _merge_clusters(first: _Clusters | None, second: _Clusters | None) -> _Clusters | None:
    if first is None or second is None or len(first.sizes) + len(second.sizes) > _MAX_CLUSTERS:
        return None
    sums, sizes = np.vstack([first.sums, second.sums]), np.append(first.sizes, second.sizes)
    return first._replace(sums=sums, sizes=sizes)


def _restore_cluster_intercepts(estimate: Estimate, clusters: _Clusters) -> tuple[Inverse, Floats]:
    """Return H⁻¹ with a random intercept for each cluster, and the penalties of those intercepts.

    Noise with the intraclass correlation c is that model with λ = 1/c and row weights 1/(1 − c),
    after the intercepts are eliminated.
    """
    c = max(clusters.intraclass_correlation, _MIN_INTRACLASS_CORRELATION)
    sums = estimate.solution.rotate_parameters((clusters.sums @ estimate.design.transform).T).T
    block_inverse = 1 / (clusters.sizes / (1 - c) + 1 / c)
    elimination = sums * (block_inverse / (1 - c))[:, None]
    inverse = Inverse(estimate.solution.inverse.dense, elimination, block_inverse[:, None, None])
    return inverse, np.full(len(sums), 1 / c)


def estimate_level_prior(estimate: Estimate, errors: VarianceErrors, term_index: int) -> LevelPrior:
    """Return the covariance of one level of a random term, with its errors."""
    design, log_lam = estimate.design, estimate.solution.log_lam
    span, size = design.get_level_layout(term_index)
    penalties = design.penalties[span][:size]
    is_own = penalties.any(axis=0)[errors.indices[errors.indices < len(log_lam)]]
    df = max(errors.level_counts[: len(is_own)][is_own].min(), 1.0)

    # These are the derivatives of φS⁻¹ in each ψⱼ and lastly in log φ, over φ.
    variances, diagonal = 1 / (penalties @ np.exp(log_lam)), np.arange(size)
    derivatives = np.zeros((len(log_lam) + 2, size, size))
    derivatives[: len(log_lam), diagonal, diagonal] = (penalties > 0).T * variances
    derivatives[-1, diagonal, diagonal] = variances
    for pair in estimate.problem.pairs:
        if pair.span == span:
            derivatives[pair.angle_index] = pair.make_coupling(np.sqrt(variances[:2].prod())).matrix
            derivatives = transform_blocks(pair.make_rotation(log_lam).matrix.T, derivatives)
    if estimate.family.is_discrete:
        derivatives[: len(log_lam)] /= np.sqrt(_compare_score_variances(estimate))[:, None, None]
    flattened = derivatives[np.append(errors.indices, -1)].reshape(-1, size**2)
    covariance_errors = (np.sqrt(2) * errors.root.T @ flattened).reshape(-1, size, size)
    return LevelPrior(derivatives[-1], covariance_errors, float(df))


def _compare_score_variances(estimate: Estimate) -> Floats:
    """Return the information about each ψⱼ as a fraction of the working model's.

    The information is the variance of the score, to which a parameter adds λβ²/φ less its df. In
    the working model that has the variance 2·df². But a level whose outcomes are all alike has a
    bounded estimate, so the true variance is smaller.
    """
    solution, is_penalised = estimate.solution, estimate.design.penalties > 0
    df = solution.compute_df()
    scores = solution.penalty * solution.rotate_parameters(solution.beta) ** 2 / estimate.scale - df
    expected = np.maximum(2 * df**2 @ is_penalised, _MIN_INFORMATION)
    ratios = (scores**2 @ is_penalised / expected).clip(_MIN_INFORMATION_RATIO, 1)
    for pair in estimate.problem.pairs:
        ratios[pair.angle_index] = np.sqrt(ratios[pair.lam_indices].prod())
    return ratios
