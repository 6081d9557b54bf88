"""The record of one design's fit, which each step of a selection takes and returns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..design import ModelDesign
from ..families import Family
from ..families.records import Totals
from ..rows.table import RowTable
from .elimination import Inverse
from .reml import RemlProblem, Solution
from .rotation import rotate_symmetric
from .sums import Predictor, Sums

_REMOVING_LOG_LAM_SHIFT = 40  # Adding this to log λ removes a term's penalised part.


class Estimate(NamedTuple):
    """A fit of one design."""

    design: ModelDesign
    family: Family
    table: RowTable  # of `Chunks`
    sums: Sums
    problem: RemlProblem
    solution: Solution
    centre: Floats  # the coefficients of X at which the sums were taken
    is_whitened: bool = False  # whether `table` holds a working model with dependent noise
    is_provisional: bool = False  # whether PIRLS stopped at the tolerance of a provisional fit
    constrained_inverse: Inverse | None = None  # H⁻¹, given the active constraints
    constrained_coefficients: Floats | None = None  # of X, meeting those constraints exactly

    @property
    def predictor(self) -> Predictor:
        coefficients = self.constrained_coefficients
        if coefficients is None:
            coefficients = self.design.to_basis(self.solution.beta)
        return Predictor(self.design.basis, coefficients)

    @property
    def criterion(self) -> float:
        """−2 times the restricted log likelihood, up to a constant that all knots share."""
        return self.solution.criterion

    def guess_log_lam(self, knots: Sequence[int]) -> Floats:
        """Return log λ for a design with these `knots`, with NaN for the terms that differ."""
        is_changed = [new != old for new, old in zip(knots, self.design.knots, strict=True)]
        changed = np.array([*is_changed, False])[self.design.parameters.lam_terms]
        return np.where(changed, np.nan, self.solution.log_lam)

    def solve_without_term(self, term_index: int) -> Solution:
        """Return the working model's solution without a term's penalised part."""
        term_mask, log_lam = self.design.get_lam_mask(term_index), self.solution.log_lam
        removing_log_lam = log_lam.max(where=term_mask, initial=-np.inf) + _REMOVING_LOG_LAM_SHIFT
        log_lam = np.where(term_mask, removing_log_lam, log_lam)
        if not self.design.penalties[self.design.term_indices != term_index].any():
            return self.problem.solve_stabilised(log_lam)
        return self.problem.optimise_penalties(log_lam, radius=np.where(term_mask, 0, np.inf))

    def compute_likelihood_ratio(self, term_index: int) -> float:
        """Return the restricted likelihood-ratio statistic for a term's penalised part."""
        return max(self.solve_without_term(term_index).criterion - self.criterion, 0.0)

    @property
    def totals(self) -> Totals:
        quadratic = self.problem.quadratic
        deviance = quadratic.compute_deviance(self.solution.beta - quadratic.centre)
        df = float(self.df.sum())
        return Totals(self.sums.statistics, self.table.row_count, df, deviance, self.scale)

    @property
    def scale(self) -> float:
        """The dispersion φ that REML used."""
        return self.problem.estimate_scale(self.solution)

    @property
    def inverse(self) -> Floats:
        """H⁻¹ for the columns of X, as the kernels store it."""
        return self.solution.inverse.pack_for_kernels(self.design.transform)

    @property
    def df(self) -> Floats:
        """The effective degrees of freedom of each coefficient. An active constraint costs 1."""
        if self.constrained_inverse is None:
            return self.solution.compute_df()
        quadratic, inverse = self.problem.quadratic, self.constrained_inverse
        df = 1 - inverse.compute_diagonal() * self.solution.penalty
        gram, cross, _ = rotate_symmetric(
            quadratic.gram, quadratic.cross, quadratic.blocks, inverse.rotations
        )
        df[: len(gram)] = (inverse.dense * (gram - inverse.elimination.T @ cross)).sum(axis=1)
        # A term that the constraints hold flat has 0 df, which rounding may make negative.
        df[np.append(self.design.sum_by_term(df) < 0, False)[self.design.term_indices]] = 0.0
        return df
