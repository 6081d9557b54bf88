"""The rows on which a smoothing is scored, with the model of their noise."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from .._data.curves import Curves, mark_unique_x
from .._data.cycles import snap_to_cells
from .._data.statistics import CurveStatistics, compute_statistics, is_any_set
from .._noise.model import estimate_noise
from .._noise.screening import drop_influential_rows, merge_duplicates
from .._select.criteria import DF_PENALTY
from .method import Method

# On a short series, an estimate cannot tell strong correlation from a wandering curve, which users
# want followed. At 36, the error in the gaps of real series is 3% higher.
_MIN_EFFECTIVE_SIZE = 50
_SUMMED_FIELDS = "row_count", "point_count", "unique_x_count", "weight_sum"
_RESPONSE_FIELDS = "variance", "score_floor", "score_rounding", "rounding_variance", "df_penalty"
_NOISE_FIELDS = (
    "correlation",
    "selection_correlation",
    "innovation_variance",
    "excess_kurtosis",
    "cluster_variance",
    "cycle_variance",
)


class SelectionSample(NamedTuple):
    curves: Curves
    statistics: CurveStatistics

    def take_curves(self, mask: NDArray[np.bool_]) -> SelectionSample:
        """The curves for which `mask` is true."""
        curves = self.curves.take_curves(mask)
        return self if curves is self.curves else SelectionSample(curves, self.statistics[mask])


def screen_rows(method: Method, curves: Curves, statistics: CurveStatistics) -> SelectionSample:
    """The curves with their duplicate rows merged, and without their influential rows."""
    if not is_any_set(statistics, "needs_screening"):
        return SelectionSample(curves, statistics)
    merged = merge_duplicates(curves, statistics)
    if merged is not curves:
        statistics = compute_statistics(merged)
    kept = drop_influential_rows(
        merged, statistics, drop_isolated=method.is_sensitive_to_isolated_rows
    )
    return SelectionSample(kept, statistics if kept is merged else compute_statistics(kept))


def model_noise(method: Method, sample: SelectionSample) -> None:
    """Fill in the noise fields. A series that spans several cycles is examined by phase cell."""
    curves, statistics = sample
    if method.cell_widths is not None:
        curves = snap_to_cells(curves, method.cell_widths)
        statistics["unique_x_count"] = np.add.reduceat(mark_unique_x(curves), curves.bounds[:-1])
    estimate_noise(curves, statistics, method.correlation)


def prepare_statistics(method: Method, sample: SelectionSample) -> CurveStatistics:
    """Fill in the sample's noise model, and return the statistics of the default criterion."""
    model_noise(method, sample)
    if method.extrapolates:
        sample.statistics["df_penalty"] = DF_PENALTY
    return clip_correlation(method, sample.statistics)


def clip_correlation(method: Method, statistics: CurveStatistics) -> CurveStatistics:
    """Return statistics with selection's ρ, limited so that n(1 − ρ)/(1 + ρ) ≥ _MIN_EFFECTIVE_SIZE.

    The limit shortens the memory of the noise, and keeps its variance σ²/(1 − ρ²).
    """
    if method.correlation is None and is_any_set(statistics, "correlation"):
        statistics = statistics.copy()
        ratio = _MIN_EFFECTIVE_SIZE / statistics["unique_x_count"]
        rho = statistics["selection_correlation"]
        limited = statistics["correlation"] = rho.clip(0, np.maximum((1 - ratio) / (1 + ratio), 0))
        statistics["innovation_variance"] *= (1 - limited**2) / (1 - rho**2)
    return statistics


def pool_statistics(statistics: CurveStatistics) -> CurveStatistics:
    """The statistics of many curves whose rows are scored as one set."""
    pooled = np.zeros(1, statistics.dtype)
    for name in _SUMMED_FIELDS:
        pooled[name] = statistics[name].sum()
    for name in _RESPONSE_FIELDS:
        pooled[name] = np.average(statistics[name], weights=statistics["weight_sum"])
    for name in _NOISE_FIELDS:
        pooled[name] = np.average(statistics[name], weights=statistics["unique_x_count"])
    if pooled["cycle_variance"].item():
        frequencies, variances = statistics["cycle_frequency"], statistics["cycle_variance"]
        pooled["cycle_frequency"] = np.average(frequencies, weights=variances)
    return pooled
