"""The design matrix of a linear model, and its product with the coefficients.

    design[j] = ((x[index] if level < 0 else x[index] == level) - shifts[j]) * scales[j]

Here x is (d, m), and row j of `regressors` holds the index and the level of `contrasts.Regressor`.
"""

from ..._runtime.jit import Floats, Ints, entry_point, inline
from ..._runtime.lanes import pointer

_BLOCK_SIZE = 1024  # The sums for this many points stay in the L1 cache.


@inline
def _compute_regressor(value: float, index: int, level: int) -> float:
    indicator = 1.0 if index < 0 or value == level else 0.0
    return value if level < 0 else indicator


@entry_point
def fill_design(x: Floats, regressors: Ints, shifts: Floats, scales: Floats, out: Floats) -> None:
    """Write the (p, m) design matrix to `out`."""
    m = x.shape[1]
    for j in range(len(regressors)):
        index, level, shift, scale = regressors[j, 0], regressors[j, 1], shifts[j], scales[j]
        values, column = pointer(x, max(index, 0) * m), pointer(out, j * m)
        for i in range(m):
            column[i] = (_compute_regressor(values[i], index, level) - shift) * scale


@entry_point
def evaluate_model(
    x: Floats, regressors: Ints, shifts: Floats, scales: Floats, beta: Floats, out: Floats
) -> None:
    """Write ``beta[0] @ design`` to `out`, and undo y's shift and scale, which come last."""
    m, p = len(out), len(regressors)
    for first in range(0, m, _BLOCK_SIZE):
        size, sums = min(_BLOCK_SIZE, m - first), pointer(out, first)
        for i in range(size):
            sums[i] = 0.0
        for j in range(p):
            index, level, shift, scale = regressors[j, 0], regressors[j, 1], shifts[j], scales[j]
            values, coefficient = pointer(x, max(index, 0) * m + first), beta[0, j]
            for i in range(size):
                entry = (_compute_regressor(values[i], index, level) - shift) * scale
                sums[i] += coefficient * entry
        shift, scale = shifts[p], scales[p]
        for i in range(size):
            sums[i] = sums[i] / scale + shift
