"""The loops of `residual_patterns.py`. A bin has four moments: Σs, Σs², Σs⁴ and its information."""

import math

from ..._runtime.jit import Floats, entry_point, inline, inner
from ..._runtime.lanes import Pointer, pointer
from ..basis.kernels import SparseRows

MOMENT_COUNT = 4
_MIN_INFORMATION = 1e-100  # A bin with less is empty.


@entry_point
def add_moments(
    start: int,
    stop: int,
    step: int,
    bins: SparseRows,
    scores: Floats,
    information: Floats,
    moments: Floats,
) -> None:
    """Add each row to its bins. The values of `bins` are 1, unless a term multiplies a column."""
    width = bins.values.shape[1]
    for task in range(start, stop, step):
        for i in range(bins.bounds[task], bins.bounds[task + 1]):
            columns, values = pointer(bins.columns, i * width), pointer(bins.values, i * width)
            for a in range(width):
                sums = pointer(moments, (task * moments.shape[1] + columns[a]) * MOMENT_COUNT)
                score, weight = values[a] * scores[i], values[a] * values[a] * information[i]
                sums[0] += score
                sums[1] += score * score
                sums[2] += (score * score) * (score * score)
                sums[3] += weight


@inline
def _merge_pairs(source: Pointer, target: Pointer, size: int, width: int) -> None:
    """Add each pair of adjacent runs of `width` values, of which `source` has `size` in all."""
    for run in range(size // (2 * width)):
        for e in range(width):
            target[run * width + e] = (
                source[2 * run * width + e] + source[(2 * run + 1) * width + e]
            )


@inner
def _test_scale(
    moments: Pointer, count: int, resolved_df: float, leverage: float, pairs: Pointer
) -> tuple[float, float, float]:
    """Return the z-score of `count` bins, the mean χ² that noise gives one, and the number filled.

    Each bin's statistic is written to `pairs`. The fit has `resolved_df` degrees of freedom at this
    scale, and this mean `leverage`.
    """
    statistic = variance = chi_squared = filled_count = 0.0
    for b in range(count):
        total, squares = moments[MOMENT_COUNT * b], moments[MOMENT_COUNT * b + 1]
        fourth_powers, information = moments[MOMENT_COUNT * b + 2], moments[MOMENT_COUNT * b + 3]
        precision = (information > _MIN_INFORMATION) / max(information, _MIN_INFORMATION)
        pairs[b] = (total * total - squares) * precision
        statistic += pairs[b]
        variance += 2 * (squares * squares - fourth_powers) * precision * precision
        chi_squared += squares * precision
        filled_count += information > _MIN_INFORMATION
    filled_count = max(filled_count, 1.0)
    # The fit has absorbed this part of the noise in the bins' sums. It has also shrunk each row's
    # square, which the statistic subtracts, by the leverage.
    absorbed = min(resolved_df / filled_count, 0.5)
    bias = -max(absorbed - leverage, 0.0) * chi_squared
    # The estimated variance takes a narrow peak for a burst of noise, and caps its z-score at about
    # 0.7 a row. Its geometric mean with the variance for even noise lifts that cap.
    variance = math.sqrt(max(variance, 0.0) * 2 / filled_count) * chi_squared
    null_sd = math.sqrt(variance * (1 - absorbed)) if variance > 0 else math.inf
    return (statistic - bias) / null_sd, chi_squared / filled_count, filled_count


@entry_point
def find_clearest_scale(
    moments: Floats,
    first_knot_count: int,
    second_knot_count: int,
    df: float,
    row_count: int,
    workspace: Floats,
    pairs: Floats,
) -> tuple[float, int, int, float, float]:
    """Return the greatest z-score, its numbers of bins along both columns, and its other results.

    `moments` has the shape (levels, bins along the second column, bins along the first, 4), and is
    overwritten. A curve has one bin and one knot along the second. With m bins at some scale,
    their statistics are left in pairs[m : 2m].
    """
    level_count, second_count, finest_count, _ = moments.shape
    best = 0.0, 1, 1, 0.0, 1.0
    while second_count:
        source, first_count = pointer(moments, 0), finest_count
        while first_count >= first_knot_count or (
            first_count and second_count >= max(second_knot_count, 2)
        ):
            count = level_count * second_count * first_count
            # The bins resolve this fraction of the term's parameters.
            resolved = min(first_count / first_knot_count, 1.0)
            resolved *= min(second_count / second_knot_count, 1.0)
            z_score, noise, filled_count = _test_scale(
                source, count, df * resolved, df / row_count, pointer(pairs, count)
            )
            if z_score >= best[0]:
                best = z_score, first_count, second_count, noise, filled_count
            _merge_pairs(source, pointer(workspace, 0), MOMENT_COUNT * count, MOMENT_COUNT)
            source, first_count = pointer(workspace, 0), first_count // 2
        width, source = MOMENT_COUNT * finest_count, pointer(moments, 0)
        _merge_pairs(source, source, level_count * second_count * width, width)
        second_count //= 2
    return best
