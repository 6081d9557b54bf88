"""Find the smoothing at which a fit has given effective degrees of freedom."""

import math

import numpy as np
from numpy.typing import NDArray

from .._runtime.jit import Floats, entry_point
from .._runtime.lanes import WIDTH, stack_floats
from .leave_one_out import DF
from .search import Scorer

_GRID = np.arange(1, WIDTH + 1)
# At an end of the bracket, df is at its limit. It meets a target within this relative tolerance.
_END_TOLERANCE = 1e-3


def match_df(
    scorer: Scorer, lower: Floats, upper: Floats, target_df: float, *, rounds: int = 4
) -> Floats:
    """Solve df(value) = `target_df` between `lower` and `upper`, for each curve.

    The df is monotonic, so each round of `WIDTH` candidates divides the bracket by `WIDTH` + 1.
    The result is NaN if df stays on one side of the target over the whole bracket.
    """
    log_lower, spacing = np.log(lower), np.log(upper / lower) / (WIDTH + 1)
    # These flags say whether any candidate has had at least, and at most, the target df.
    is_bracketed = np.zeros((len(log_lower), 2), np.bool_)
    candidates, roots = np.exp(log_lower[:, None] + spacing[:, None] * _GRID), np.empty(len(lower))
    for _ in range(rounds):
        sums = np.ascontiguousarray(scorer(candidates))
        _shrink_brackets(
            sums, float(target_df), log_lower, spacing, is_bracketed, candidates, roots
        )
    return roots


@entry_point
def _shrink_brackets(
    sums: Floats, target_df: float, log_lower: Floats, spacing: Floats,
    is_bracketed: NDArray[np.bool_], candidates: Floats, roots: Floats,
) -> None:  # fmt: skip
    """Shrink each bracket to where df crosses its target. Write the root and the next candidates.

    The last round's candidates are so close that Neville's inverse interpolation is exact to
    rounding. It fails only where df is flat, and there any point of the bracket is a root.
    """
    estimates, excess_df = stack_floats(WIDTH), stack_floats(WIDTH)
    for c in range(len(log_lower)):
        interval = 0
        for j in range(WIDTH):
            estimates[j], excess_df[j] = j + 1.0, sums[c, j, DF] / target_df - 1
            interval += excess_df[j] > 0
            is_bracketed[c, 0] |= excess_df[j] > -_END_TOLERANCE
            is_bracketed[c, 1] |= excess_df[j] < _END_TOLERANCE
        for k in range(1, WIDTH):
            for j in range(WIDTH - k):
                first, last = excess_df[j], excess_df[j + k]
                estimates[j] += (estimates[j + 1] - estimates[j]) * first / (first - last)
        root = min(estimates[0], interval + 1.0) if estimates[0] > interval else interval
        has_root = is_bracketed[c, 0] and is_bracketed[c, 1]
        roots[c] = math.exp(log_lower[c] + spacing[c] * root) if has_root else np.nan
        log_lower[c] += spacing[c] * interval
        spacing[c] /= WIDTH + 1
        for j in range(WIDTH):
            candidates[c, j] = math.exp(log_lower[c] + spacing[c] * (j + 1))
