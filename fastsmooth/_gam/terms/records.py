"""The records that a term and the rest of the model exchange."""

from typing import Any, NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..basis.margins import Margin, Product
from ..basis.matrix import TermBasis


class TermBlock(NamedTuple):
    """One term's part of the design: its columns of X, and its parameters β.

    The term contributes X·transform·β to the linear predictor, and Σβᵢ²(penalties·λ)ᵢ to the
    penalty. The transform excludes the constant, unless it is penalised: the intercept has it.
    """

    margins: Product
    transform: np.ndarray | None  # (columns of X, parameters); None if the term is eliminated
    penalties: np.ndarray  # (parameters, λ)


class KnotGrowth(NamedTuple):
    """How the model chooses a term's number of knots, when `k` does not fix it."""

    initial_knots: int
    max_knots: int


class LevelPrior(NamedTuple):
    """The estimated distribution of one level's parameters in a random term."""

    covariance: Floats  # Σ, over the φ with which λ was chosen
    # The error of that estimate is the sum of these matrices, each times an independent standard
    # normal. A version 1 file has none.
    errors: Floats | None
    df: float  # the effective number of levels

    def compute_variance(self, weights: Floats) -> float:
        """Return the sum of the variances of the combinations in the rows of `weights`."""
        return max(float(np.vdot(weights @ self.covariance, weights)), 0.0)

    def compute_correlation(self, first: Floats, second: Floats) -> float:
        """Return the correlation of two combinations, each given as one row of weights."""
        sds = np.sqrt([self.compute_variance(first), self.compute_variance(second)])
        covariance = np.vdot(first @ self.covariance, second)
        return float(np.clip(covariance / (sds.prod() or np.inf), -1, 1))


class FittedTerm(NamedTuple):
    """One term's part of a fitted model, for its columns of X and in internal units."""

    basis: TermBasis  # of the whole model
    position: int  # of the term in that basis
    coefficients: Floats
    inverse: Floats  # the term's block of `TermModel.covariance`, unless it is eliminated
    scale: float  # φ; the coefficients' covariance is φ times `inverse`
    df: float  # effective degrees of freedom
    lam: float  # the term's first λ, or NaN
    reml_scale: float  # the φ with which λ was chosen
    prior: LevelPrior | None  # None unless the term is random

    @property
    def margins(self) -> list[Margin]:
        return self.basis.get_margins(self.position)


class SignificanceInputs(NamedTuple):
    """What the test of a term needs from the last IRLS step."""

    gram: Floats  # XᵀWX for the term's columns
    column_sums: Floats  # XᵀW1
    weight_sum: float  # 1ᵀW1
    reference_df: float  # tr(2F − F²), where the effective degrees of freedom are tr(F)
    likelihood_ratio: float  # twice the log restricted likelihood ratio; NaN unless it is random
    denominator_df: float | None  # of the estimated covariance; None if that is known


class Coefficient(NamedTuple):
    """A row in the table of parametric coefficients."""

    name: str
    estimate: float
    unscaled_variance: float  # the variance divided by φ


class TermRecord(NamedTuple):
    """The source of the values in a term's `file_fields`."""

    term: Any  # the `Term`, whose module imports this one
    fitted: FittedTerm
    is_dependent: bool  # whether it is linearly dependent on other terms
