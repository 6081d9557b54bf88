"""Find the exact minimum of a textbook criterion near its minimum on bins.

A search on bins costs little, and covers the whole range. If its minimum is the only one that could
win, the rows need to be scored only in a narrow bracket around it. The choice is then the minimum
of the exact criterion, to the tolerance of a search that scores the rows throughout.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from .._data.statistics import CurveStatistics
from .._runtime.jit import Floats
from .search import SearchRange, SearchResult
from .step import MIN_GAIN

# In log bandwidth, binning moves a minimum by about a quarter of this.
_MIN_RADIUS = 0.05
# Binning changes the difference between two losses by about one noise variance in total. A second
# minimum is a rival unless it is higher by this many.
_RIVAL_MARGIN = 5.0


def mark_sole_minima(binned: SearchResult, statistics: CurveStatistics) -> NDArray[np.bool_]:
    """Mark the curves whose binned minimum has no rival, among the candidates or below a bin."""
    row_counts = statistics["row_count"]
    losses = np.full((len(row_counts), binned.losses.shape[1] + 2), np.inf)
    np.fmin(binned.losses, np.inf, out=losses[:, 1:-1])
    inner, min_losses = losses[:, 1:-1], losses.min(axis=1)
    is_minimum = (inner < losses[:, :-2]) & (inner <= losses[:, 2:])
    is_contender = inner < (min_losses * (1 + _RIVAL_MARGIN / row_counts))[:, None]
    # A higher loss means that neighbouring rows share something that the bins hide.
    is_noise = min_losses < statistics["score_ceiling"]
    return is_noise & ((is_minimum & is_contender).sum(axis=1) == 1)


def compute_bracket(
    binned: SearchResult, statistics: CurveStatistics, search_range: SearchRange
) -> SearchRange:
    """Return the part of `search_range` around each binned minimum, for one round of candidates."""
    # The relative curvature of a loss is about 2·df/n, so a search ends within 0.7 times this.
    tolerances = np.sqrt(MIN_GAIN * statistics["row_count"] / binned.df)
    factors = np.exp(search_range.power * (_MIN_RADIUS + 2 * tolerances))
    return replace(
        search_range,
        smoothest=np.minimum(binned.chosen * factors, search_range.smoothest),
        roughest=np.maximum(binned.chosen / factors, search_range.roughest),
        min_stride_count=max(search_range.lanes - 2, 2),  # An even count scores the centre.
    )


def mark_bracketed(
    result: SearchResult, bracket: SearchRange, search_range: SearchRange
) -> NDArray[np.bool_]:
    """Mark the curves whose minimum is inside `bracket`, or at an end of the whole range."""
    last = np.count_nonzero(result.values > 0, axis=1) - 1
    is_too_smooth = (result.best == 0) & (bracket.smoothest < search_range.smoothest)
    is_too_rough = (result.best == last) & (bracket.roughest > search_range.roughest)
    return ~(is_too_smooth | is_too_rough)


def list_values_outside(binned: SearchResult, bracket: SearchRange) -> Floats:
    """Return the binned candidates, with NaN for those in `bracket`."""
    values = binned.values
    is_outside = (values > bracket.smoothest[:, None]) | (values < bracket.roughest[:, None])
    return np.where(is_outside, values, np.nan)
