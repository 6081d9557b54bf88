"""The Wald test of a term, which is the default.

Let f be the term's values at the rows, with posterior covariance V. The penalty shrinks most
directions of f to zero, and testing those would only cost power. So the statistic is fᵀV⁻f, for a
pseudo-inverse whose rank r is the term's reference degrees of freedom (Wood 2013, Biometrika 100).

For r = k + ν, with an integer k and 0 ≤ ν < 1, let z be the standardised principal components of
f, in descending order of variance. Then

    T = z₁² + … + zₖ² + ν·zₖ₊₁² ± √(2ν(1 − ν))·zₖ·zₖ₊₁.

The last product gives T the mean r and the variance 2r of χ² on r degrees of freedom, which is its
reference distribution here. The sign of a component is arbitrary, so the p-values of both signs
are averaged.
"""

import numpy as np
import scipy

from ..._runtime.jit import Floats
from ..basis.roots import compute_root, diagonalise_matrix
from .records import FittedTerm, SignificanceInputs

_RANK_DECIMALS = 6  # A reference df this near an integer is that integer.
_MIN_RELATIVE_VARIANCE = 1e-15  # A component with less variance than this is a rounding error.
_MIN_INVERTIBLE_P = 1e-100


def compute_wald_test(fitted: FittedTerm, inputs: SignificanceInputs) -> tuple[float, float]:
    """Return χ² and its df, for the hypothesis that the term is zero at every row."""
    components = _compute_components(fitted, inputs)
    rank = min(max(round(inputs.reference_df, _RANK_DECIMALS), 1.0), len(components))
    count, fraction = int(rank), rank % 1
    sum_of_squares = float(components[:count] @ components[:count])
    if not sum_of_squares or np.isnan(fitted.scale):  # Interpolation leaves no evidence.
        return 0.0, rank
    if not fitted.scale:
        return np.inf, rank
    if not fraction:
        return sum_of_squares / fitted.scale, rank
    last, partial = components[count - 1 : count + 1]
    product = np.sqrt(2 * fraction * (1 - fraction)) * last * partial
    statistics = sum_of_squares + fraction * partial**2 + np.array([-product, product])
    return _average_statistics(statistics / fitted.scale, rank, inputs.denominator_df), rank


def _compute_components(fitted: FittedTerm, inputs: SignificanceInputs) -> Floats:
    """Return √φ times z, for the term's values less their weighted mean."""
    diagonal = inputs.gram.diagonal()
    norms = np.sqrt(diagonal) + (diagonal == 0)
    centred = inputs.gram - np.outer(inputs.column_sums, inputs.column_sums) / inputs.weight_sum
    root = compute_root(centred, norms).T
    variances, directions = diagonalise_matrix(root @ fitted.inverse @ root.T)
    is_kept = variances > _MIN_RELATIVE_VARIANCE * abs(variances[-1])
    values = (root @ fitted.coefficients) @ directions[:, is_kept]
    return (values / np.sqrt(variances[is_kept]))[::-1]


def _average_statistics(statistics: Floats, df: float, denominator_df: float | None) -> float:
    """Return the statistic whose p-value is the mean of those of `statistics`."""
    if denominator_df is None:
        p = scipy.special.chdtrc(df, statistics).mean()
    else:
        p = scipy.special.fdtrc(df, denominator_df, statistics / df).mean()
    if not p > _MIN_INVERTIBLE_P:
        return float(statistics.min())
    if denominator_df is None:
        return float(scipy.special.chdtri(df, p))
    return float(denominator_df * (1 / scipy.special.betaincinv(denominator_df / 2, df / 2, p) - 1))
