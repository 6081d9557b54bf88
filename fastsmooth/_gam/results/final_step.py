"""What the tests and the leverages keep from the last IRLS step."""

from typing import NamedTuple

import numpy as np

from ..._runtime.jit import Floats
from ..fitting.estimate import Estimate
from ..fitting.pirls import run_pirls

# A working model gives little weight to rows that are fitted well, and so may show no evidence for
# a strong term. Below this statistic, whose p is under 1e-6, the null model is refitted.
_MIN_DECISIVE_STATISTIC = 30.0


class FinalStep(NamedTuple):
    """What the tests and the leverages need from the last IRLS step, beside the model."""

    gram: Floats  # XᵀWX, without the eliminated levels
    centre: Floats  # the coefficients at which W was evaluated
    constrained_inverse: (
        Floats | None
    )  # H⁻¹ given the active monotonicity constraints, if there are any
    reference_df: Floats  # for each term, tr(2F − F²), where its df is tr(F)
    likelihood_ratios: Floats  # for each random term, twice the log of the ratio; otherwise NaN

    @classmethod
    def from_estimate(cls, estimate: Estimate) -> FinalStep:
        design, solution = estimate.design, estimate.solution
        # As F = I − VS, the diagonal of 2F − F² is that of I − VSVS.
        inverse, reference_df = solution.inverse.dense, estimate.df.copy()
        penalty = solution.penalty[: len(inverse)]
        reference_df[: len(inverse)] = 1 - (inverse * inverse) @ penalty * penalty
        reference_df[design.is_unpenalised] = 1.0  # A prior on a slope does not reduce the rank.
        likelihood_ratios = [
            _test_random_term(estimate, t) if term.is_random else np.nan
            for t, term in enumerate(design.terms)
        ]
        return cls(
            gram=design.basis.unpack_half_gram(estimate.sums.half_gram).dense,
            centre=estimate.centre,
            constrained_inverse=None
            if estimate.constrained_inverse is None
            else estimate.constrained_inverse.pack_for_kernels(design.transform),
            reference_df=design.sum_by_term(reference_df),
            likelihood_ratios=np.array(likelihood_ratios),
        )


def _test_random_term(estimate: Estimate, term_index: int) -> float:
    """Return the restricted likelihood-ratio statistic against a variance of zero."""
    null_fit = estimate._replace(solution=estimate.solve_without_term(term_index))
    is_approximate = not (estimate.family.is_least_squares or estimate.is_whitened)
    if is_approximate and null_fit.criterion - estimate.criterion < _MIN_DECISIVE_STATISTIC:
        null_fit = run_pirls(null_fit, estimate.family, choose_penalties=False)
    return max(null_fit.criterion - estimate.criterion, 0.0)
