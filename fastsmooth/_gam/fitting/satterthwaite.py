"""Satterthwaite's degrees of freedom, for effects that vary between clusters.

A variance v that is estimated with d degrees of freedom has Var(log v) = 2/d. A coefficient's v
depends on the dispersion φ, and on the variance φ/λⱼ of each random term or set of
clusters:

    d log v = d log φ − Σuⱼ·d log λⱼ,

where uⱼ is the fraction of v that comes from term j. The delta method gives Var(log v), from the
errors in `variance_errors.py`. In a balanced design, d is that of the analysis of variance: the
clusters less the coefficients that vary between them.
"""

import numpy as np

from ..._runtime.jit import Floats
from .estimate import Estimate
from .variance_errors import VarianceErrors

_MIN_FRACTION = 1e-12  # This keeps a quotient finite for a parameter that is shrunk to zero.


def compute_cluster_df(estimate: Estimate, errors: VarianceErrors | None) -> Floats:
    """Return d for each term, and lastly for the intercept. Without clusters, d is infinite."""
    design, solution = estimate.design, estimate.solution
    term_count, size = len(design.terms), len(solution.inverse.dense)
    if errors is None:
        return np.full(term_count + 1, np.inf)

    # With V = H⁻¹, the diagonal of VSⱼV is the part of each variance that penalty j causes. The
    # smoothing penalties' part is bias, which the variance components do not affect.
    parts, variances = errors.sandwich_diagonals, solution.inverse.dense.diagonal()
    bias = np.delete(parts, errors.indices, axis=1).sum(axis=1)
    sampling = np.maximum(variances - bias, _MIN_FRACTION * variances)
    fractions = (parts[:, errors.indices] / sampling[:, None]).clip(-1, 1)
    # A term takes the mean of its parameters' fractions, weighted by their degrees of freedom.
    indices = design.term_indices[:size] % (term_count + 1)
    weights = (indices == np.arange(term_count + 1)[:, None]) * solution.compute_df()[:size]
    fractions = weights @ fractions / np.maximum(weights.sum(axis=1), _MIN_FRACTION)[:, None]

    reciprocal_df = ((fractions @ errors.root[:-1] + errors.root[-1]) ** 2).sum(axis=1)
    df = np.maximum(1 / np.maximum(reciprocal_df, _MIN_FRACTION), 1.0)
    df[[t for t, term in enumerate(design.terms) if term.is_random]] = np.inf
    return df
