"""The pilot fits of a plug-in bandwidth: ``polyfit(x[block], y[block], 4)`` for blocks of rows."""

import math

from ..._runtime.jit import Floats, entry_point, inner
from ..._runtime.lanes import (
    WIDTH,
    Pointer,
    lane_indices,
    load_where,
    pointer,
    reduce_sum,
    splat,
    stack_floats,
    where,
)

# A basis polynomial whose squared norm shrinks by this factor is zero at every row, to rounding.
_MIN_NORM_RATIO = 1e-24


@inner
def _fit_quartic(x: Pointer, y: Pointer, n: int, offset: float) -> tuple[float, float]:
    """Σ residual², and Σq″q⁗, which is NaN if the n sorted rows have fewer than 5 unique x.

    The basis is orthogonal on the rows, pₖ₊₁ = (s − αₖ)pₖ − βₖpₖ₋₁ with s in [−1, 1], so there is
    no system to solve, however skewed x is. Pass k finds the k-th term from the residuals so far.
    """
    alpha, beta, coef = stack_floats(6), stack_floats(6), stack_floats(6)
    middle = (x[0] + x[n - 1]) / 2
    scale = 2 / (x[n - 1] - x[0]) if x[n - 1] > x[0] else 0.0
    previous_norm = 1.0
    for k in range(6):
        norm = moment = product = squares = splat(0.0)
        for i in range(0, n, WIDTH):
            is_active = lane_indices() < n - i
            s = (load_where(is_active, x, i, middle) - middle) * scale
            residual = load_where(is_active, y, i, offset) - offset
            previous_p, p = splat(0.0), where(is_active, 1.0, 0.0)
            for j in range(k):
                residual -= coef[j] * p
                previous_p, p = p, (s - alpha[j]) * p - beta[j] * previous_p
            norm, moment = norm + p * p, moment + s * p * p
            product, squares = product + residual * p, squares + residual * residual
        squared_norm = reduce_sum(norm)
        alpha[k] = reduce_sum(moment) / squared_norm
        beta[k] = squared_norm / previous_norm
        coef[k] = reduce_sum(product) / squared_norm
        if k < 5 and beta[k] < _MIN_NORM_RATIO:
            return reduce_sum(squares), math.nan
        previous_norm = squared_norm

    # The mean of each pₖ″ follows from the leading terms of pₖ, and the mean and variance of s.
    a0, a1, a2, a3 = alpha[0], alpha[1], alpha[2], alpha[3]
    pairs = a0 * (a1 + a2 + a3) + a1 * (a2 + a3) + a2 * a3 - beta[1] - beta[2] - beta[3]
    cubic = 6 * a0 - 2 * (a0 + a1 + a2)
    quartic = 12 * (a0 * a0 + beta[1]) - 6 * (a0 + a1 + a2 + a3) * a0 + 2 * pairs
    mean_second_derivative = 2 * coef[2] + cubic * coef[3] + quartic * coef[4]
    return reduce_sum(squares), n * mean_second_derivative * 24 * coef[4] * scale**6


@entry_point
def fit_blocks(x: Floats, y: Floats, table: Floats) -> None:
    """Add to row N − 1 of `table` the sums of `_fit_quartic` over N blocks of the sorted rows.

    The blocks have equal lengths, except that the last takes the remainder.
    """
    for block_count in range(1, len(table) + 1):
        length = len(x) // block_count
        for block in range(block_count):
            start = block * length
            n = length if block < block_count - 1 else len(x) - start
            squares, products = _fit_quartic(pointer(x, start), pointer(y, start), n, y[start])
            table[block_count - 1, 0] += squares
            table[block_count - 1, 1] += products
