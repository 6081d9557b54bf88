"""The range of lam that a search covers. It is compiled, as NumPy takes 10 µs for one curve."""

import math

from ...._data.statistics import CurveStatistics
from ...._runtime.jit import Floats, entry_point


@entry_point
def fill_lam_ranges(
    statistics: CurveStatistics, degree: int, period: float, max_factor: float, min_factor: float,
    lower_limit: float, max_lams: Floats, min_lams: Floats,
) -> None:  # fmt: skip
    """Scale Σw·(range of x)^degree and min(w)·spacing^degree. A `period` replaces the range."""
    for c in range(len(statistics)):
        curve, power = statistics[c], 1.0 * degree
        x_range = period if period else curve.x_range
        max_lams[c] = max_factor * curve.weight_sum * math.pow(x_range, power)
        min_lam = min_factor * curve.min_weight * math.pow(curve.spacing, power)
        min_lams[c] = max(min_lam, lower_limit)
