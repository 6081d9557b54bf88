"""Refuse the numbers in an additive model's file that no fit can have, up to rounding.

The evidence for the tolerances is 667 saved fits of random terms to degenerate tables.
"""

from collections.abc import Sequence

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..._storage.header import require
from ..basis.matrix import BlockMatrix
from ..design import INTERCEPT
from ..fitting.rotation import multiply_block_rows
from .damping import Damping, count_curves
from .model import TermModel

# The covariance is scaled by its variances, each increased by the floor times the largest one. The
# worst asymmetry was then 7e-9, and the lowest eigenvalue −1e-9.
_VARIANCE_FLOOR = 1e-8
_COVARIANCE_TOLERANCE = 1e-4
# The rounding error of the df grows with the condition number of H: at 1e16, a term had −7.3 df.
_MIN_DF_TOLERANCE = 0.01
_DF_TOLERANCE_PER_CONDITION = 1e-12


def check_model(model: TermModel, row_count: int) -> None:
    """Raise ValueError if the basis means, the covariance or the df are impossible."""
    intercept_mean = model.column_means[model.get_span(INTERCEPT)].item()
    require(intercept_mean == 1, f"basis_means must start with 1, not {intercept_mean:.3g}")
    with np.errstate(all="ignore"):
        _check_covariance(model.basis.unpack_matrix(model.inverse))
        for t in model.random_terms:
            _check_prior(model, t)
        # The file lacks H, so its condition number is estimated from the variances.
        variances = model.inverse.diagonal()[: model.basis.dense_count]
        condition = variances.max() * max(row_count, 1 / variances[variances > 0].min())
        tolerance = _MIN_DF_TOLERANCE + _DF_TOLERANCE_PER_CONDITION * condition
    sizes = np.diff(model.basis.columns)[model.positions[:-1]]
    for df, size in zip(model.df, sizes, strict=True):
        is_valid = -tolerance <= df <= size + tolerance
        require(is_valid, f"term_df must be from 0 to the term's {size} columns, not {df:.3g}")
    require(
        -tolerance <= model.residual_df <= row_count + tolerance,
        f"residual_df must be from 0 to the {row_count} fitted rows, not {model.residual_df:.3g}",
    )


def check_dampings(dampings: Sequence[Damping], model: TermModel, x_range: Floats) -> None:
    """Raise ValueError unless each smooth term has a damping whose gaps it can have."""
    expected = [t for t, term in enumerate(model.terms) if term.damped_columns]
    actual = [damping.term_index for damping in dampings]
    require(actual == expected, f"dampings must have the term_index {expected}, not {actual}")
    for t, lengths, gaps, blends in dampings:
        term, count = model.terms[t], count_curves(model, t)
        require(
            len(lengths) == count,
            f"damping_lengths of term {t} must have {count} values, not {len(lengths)}",
        )
        if not len(gaps):
            continue
        require(term.is_curve and not term.monotone, f"term {t} cannot have gaps")
        lower, upper = x_range[:, term.columns[0]]
        if term.period:  # The last gap may wrap around.
            lower, upper = 0.0, min(gaps.item(0), term.period) + term.period
        edges = np.concatenate([[lower], gaps.ravel(), [upper]])
        require(
            (edges[1:] >= edges[:-1]).all(),
            f"gaps of term {t} must ascend from {lower:.3g} to {upper:.3g}",
        )
        with np.errstate(over="ignore"):
            is_wide = gaps[:, 1] - gaps[:, 0] > lengths[:, None]
        require(
            is_wide[blends > 0].all(),
            f"blends of term {t} must be 0 in gaps that are narrower than damping_lengths",
        )


def _check_prior(model: TermModel, term_index: int) -> None:
    prior, size = model.priors[term_index], model.basis.count_nonzeros(model.positions[term_index])
    assert prior is not None
    shape = (prior.covariance if prior.errors is None else prior.errors).shape[-2:]
    require(
        prior.covariance.shape == shape == (size, size),
        f"prior_covariance and prior_errors of term {term_index} must have {size} columns",
    )
    require(
        size == 1 or _are_positive(prior.covariance[None], abs(prior.covariance.diagonal())[None]),
        f"prior_covariance of term {term_index} is not positive semi-definite",
    )


def _are_positive(blocks: Floats, variances: Floats) -> bool:
    """Whether all `blocks` are symmetric positive semi-definite, relative to their `variances`."""
    sds = np.sqrt(variances)
    scaled = blocks / sds[:, :, None] / sds[:, None]
    if not abs(scaled - scaled.mT).max() <= _COVARIANCE_TOLERANCE:
        return False
    try:
        np.linalg.cholesky(scaled + _COVARIANCE_TOLERANCE * np.eye(blocks.shape[1]))
    except np.linalg.LinAlgError:
        return False
    return True


def _check_covariance(covariance: BlockMatrix) -> None:
    """Require that the coefficients' covariance is symmetric positive semi-definite.

    The covariances between eliminated levels are not stored, so each level is checked alone.
    """
    dense, cross, blocks = covariance
    p, largest = len(dense), dense.diagonal().max()
    require(largest > 0, "covariance has no positive variance")
    sds = np.sqrt(abs(dense.diagonal()) + _VARIANCE_FLOOR * largest)
    correlation = dense / sds / sds[:, None]
    asymmetry = abs(correlation - correlation.T).max()
    require(asymmetry <= _COVARIANCE_TOLERANCE, "covariance is not symmetric")
    correlation.flat[:: p + 1] += _COVARIANCE_TOLERANCE
    factor, status = scipy.linalg.lapack.dpotrf(correlation, lower=True)
    require(status == 0, "covariance is not positive semi-definite")
    if len(blocks):
        whitened = scipy.linalg.solve_triangular(
            factor, (cross / sds).T, lower=True, check_finite=False
        ).T
        remainders = blocks - multiply_block_rows(whitened, whitened, blocks.shape[1])
        variances = abs(blocks.diagonal(axis1=1, axis2=2)) + _VARIANCE_FLOOR * largest
        name = "level_blocks" if blocks.shape[1] > 1 else "level_variance"
        require(
            _are_positive(remainders, variances),
            f"{name} and level_covariance are not positive semi-definite",
        )
